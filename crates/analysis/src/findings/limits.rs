//! What holds each mode back.

use std::cmp::Reverse;
use std::collections::HashSet;

use iommu_lab_types::{Bottleneck, column};
use itertools::{Itertools, chain};

use super::{Finding, IOMMU_COUNTS, Indexed, MODE, gbps, group_by, sentence};
use crate::Point;
use crate::summary::{Limit, Sweep};

/// Returns how a limit reads in a sentence.
pub(super) fn name_of(limit: &Limit) -> String {
    match limit {
        Limit::One(Bottleneck::Offered) => "the offered rate".into(),
        Limit::One(Bottleneck::Link) => "the link".into(),
        Limit::One(Bottleneck::Cpu) => "the CPU".into(),
        Limit::One(Bottleneck::Generator) => "the generator".into(),
        Limit::One(Bottleneck::Disk) => "the disk itself".into(),
        Limit::One(Bottleneck::Invalidation) => "the queue for invalidations, which the cores wait at".into(),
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
        Finding::at(column::THROUGHPUT_GBPS, sentence(&mode, &format!("the limit is {limits}.")), points[0].0)
    };
    let mut findings = chain!(untranslated, others).map(finding).collect_vec();
    let has_counts = IOMMU_COUNTS.iter().any(|metric| sweep.has_metric(metric));
    if !has_counts && sweep.ok_points().any(|(_, point)| !point.is_published()) {
        findings.push(Finding::plain(column::MISSES_PER_MIB, "There are no IOMMU counts, so misses and M are not shown and the translation model is not fitted. `iommu-lab doctor` says what counting needs."));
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
