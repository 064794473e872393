//! Where the wall is, and what holds each mode back.

use std::cmp::Reverse;
use std::collections::HashSet;

use iommu_lab_types::{Bottleneck, column};
use itertools::{Itertools, chain};

use super::{Finding, Indexed, MODE, gbps, group_by, sentence};
use crate::summary::{Limit, OfferedRate, Sweep, Wall};
use crate::words::{figure, tenths};
use crate::{Point, Summary};

const IOMMU_COUNTS: [&str; 3] = [column::MISSES_PER_MIB, column::MISSES_PER_PAGE, column::MEM_READS_PER_PAGE];

/// Returns a finding for each wall, those with translation first.
pub(super) fn walls(Summary { sweep, walls, .. }: &Summary) -> Vec<Finding> {
    let finding = |wall: &Wall| {
        let text = sentence(&wall.label, &describe_wall(sweep, wall));
        Some(Finding::with_example(text, wall.nearest_point()?, &[column::THROUGHPUT_GBPS]))
    };
    let is_untranslated = |wall: &&Wall| !sweep.points[wall.points[0]].translates();
    walls.iter().sorted_by_key(is_untranslated).filter_map(finding).collect()
}

fn describe_wall(sweep: &Sweep, wall: &Wall) -> String {
    if !wall.is_settled {
        return format!(
            "the wall is not settled, since rates near it have no result. So far it is at {}.",
            wall.describe_bracket()
        );
    }
    let shortfall = |rate: OfferedRate| {
        let arrives =
            format!("of {} Gbps, {}% arrives", rate.gbps, tenths(rate.delivered_pct.unwrap_or_default()));
        match sweep.points[rate.point].diagnosis.limit {
            Some(bottleneck) => format!("{arrives}, held back by {}", name_of(&Limit::One(bottleneck))),
            None => arrives,
        }
    };
    let misses = |rate: OfferedRate| {
        let point = &sweep.points[rate.point];
        if point.translates() { point.median(column::MISSES_PER_MIB) } else { None }
    };
    let mut text = match (wall.below, wall.above) {
        (Some(below), Some(above)) => {
            let mut text =
                format!("the wall is between {} and {} Gbps: {}.", below.gbps, above.gbps, shortfall(above));
            if let (Some(fewer), Some(more)) = (misses(below), misses(above)) {
                text += &format!(" Across it, misses go from {} to {} per MiB.", figure(fewer), figure(more));
            }
            text
        }
        (Some(below), None) => format!("there is no wall up to {} Gbps, the highest rate tried.", below.gbps),
        (None, above) => {
            format!("even the lowest rate falls short: {}.", above.map(shortfall).unwrap_or_default())
        }
    };
    if wall.is_ragged {
        text += " Some lower rates fell short too.";
    }
    text
}

/// Returns how a limit reads in a sentence.
fn name_of(limit: &Limit) -> String {
    match limit {
        Limit::One(Bottleneck::Offered) => "the offered rate".into(),
        Limit::One(Bottleneck::Link) => "the link".into(),
        Limit::One(Bottleneck::Cpu) => "the CPU".into(),
        Limit::One(Bottleneck::Generator) => "the generator".into(),
        Limit::One(Bottleneck::Pcie) => "the DMA itself".into(),
        Limit::One(Bottleneck::Loss) => "packet loss".into(),
        Limit::One(Bottleneck::Translation) | Limit::Unknown | Limit::Several(_) => limit.to_string(),
    }
}

pub(super) fn bottlenecks(sweep: &Sweep) -> Vec<Finding> {
    // Without translation the kernel's IOMMU code does not run, so one sentence covers all kernels.
    let mut untranslated = group_by(sweep, &[column::IOMMU]);
    untranslated.retain(|_, points| points.iter().all(|(_, point)| !point.translates()));
    let covered: HashSet<usize> = untranslated.values().flatten().map(|(index, _)| *index).collect();
    let mut others = group_by(sweep, &MODE);
    others.retain(|_, points| !covered.contains(&points[0].0));

    let finding = |(mode, points): (String, Vec<Indexed<'_>>)| {
        let by_limit = points.iter().map(|(_, point)| *point).into_group_map_by(|point| point.limit());
        let commonest_first =
            by_limit.into_iter().sorted_by_key(|(limit, held)| (Reverse(held.len()), limit.to_string()));
        let limits = commonest_first
            .filter_map(|(limit, held)| describe_limit(sweep, &limit, &held, points.len()))
            .join(", and ");
        Finding::with_example(
            sentence(&mode, &format!("the limit is {limits}.")),
            points[0].0,
            &[column::THROUGHPUT_GBPS],
        )
    };
    let mut findings = chain!(untranslated, others).map(finding).collect_vec();
    let has_counts = IOMMU_COUNTS.iter().any(|metric| sweep.has_metric(metric));
    if !has_counts && sweep.ok_points().any(|(_, point)| !point.is_published()) {
        findings.push(Finding::plain("There are no IOMMU counts, so misses and M are not shown and the translation model is not fitted. `iommu-lab doctor` says what counting needs."));
    }
    findings
}

/// Names a limit, says how many of a mode's `all` points it holds back, and gives the slowest as evidence.
fn describe_limit(sweep: &Sweep, limit: &Limit, held: &[&Point], all: usize) -> Option<String> {
    let slowest = held.iter().min_by(|a, b| gbps(a).total_cmp(&gbps(b)))?;
    let share = match held.len() {
        _ if all == 1 => String::new(),
        some if some == all => format!(" at all {all} points"),
        some => format!(" at {some} of {all} points"),
    };
    let label = sweep.label_without(slowest, &MODE);
    let evidence = if *limit == Limit::One(Bottleneck::Offered) {
        // A rate that was asked for and met needs no proof.
        String::new()
    } else if label.is_empty() {
        format!(" ({})", slowest.diagnosis.evidence)
    } else {
        format!(" (at {label}: {})", slowest.diagnosis.evidence)
    };
    Some(format!("{}{share}{evidence}", name_of(limit)))
}
