//! Where the wall is, and what holds each mode back.

use iommu_lab_types::{Source, column};
use itertools::Itertools;

use super::{Finding, grouped, with};
use crate::summary::Wall;
use crate::words::{figure, tenths};
use crate::{Point, Summary};

const BY_THROUGHPUT: &[&str] = &[column::THROUGHPUT_GBPS];
const MODE: [&str; 3] = [column::IOMMU, column::KERNEL, column::DPDK_DRIVER];

pub(super) fn walls(summary: &Summary) -> Vec<Finding> {
    let finding = |wall: &Wall| {
        let text = with(&wall.label, &wall_clause(summary, wall));
        Some(Finding::shown(text, wall.below.or(wall.above)?, BY_THROUGHPUT))
    };
    let is_baseline = |wall: &&Wall| !summary.points[wall.members[0]].translates();
    summary.walls.iter().sorted_by_key(is_baseline).filter_map(finding).collect()
}

fn wall_clause(summary: &Summary, wall: &Wall) -> String {
    let [below, above] =
        [wall.below, wall.above].map(|at| Some((&summary.points[at?], summary.rate_of(at)?)));
    let short = |(point, rate): (&Point, f64)| {
        let limit =
            point.diagnosis.limit.map(|limit| format!(", held back by {}", limit_name(&limit.to_string())));
        format!(
            "of {rate} Gbps, {}% arrives{}",
            tenths(point.delivered_pct().unwrap_or_default()),
            limit.unwrap_or_default()
        )
    };
    let clause = match (below, above) {
        _ if !wall.is_settled => {
            return format!(
                "the wall is not settled, since rates near it have no result. So far it is at {}.",
                summary.bracket_text(wall)
            );
        }
        (Some((under, rate)), Some(above)) => {
            let misses = [under, above.0]
                .map(|point| point.median(column::MISSES_PER_MIB).filter(|_| point.translates()));
            let misses = match misses {
                [Some(fewer), Some(more)] => {
                    format!(" Across it, misses go from {} to {} per MiB.", figure(fewer), figure(more))
                }
                _ => String::new(),
            };
            format!("the wall is between {rate} and {} Gbps: {}.{misses}", above.1, short(above))
        }
        (Some((_, rate)), None) => format!("there is no wall up to {rate} Gbps, the highest rate tried."),
        (None, above) => {
            format!("even the lowest rate falls short: {}.", above.map(short).unwrap_or_default())
        }
    };
    clause + if wall.is_ragged { " Some lower rates fell short too." } else { "" }
}

fn limit_name(bottleneck: &str) -> &str {
    match bottleneck {
        "offered" => "the offered rate",
        "link" => "the link",
        "cpu" => "the CPU",
        "generator" => "the generator",
        "pcie" => "the DMA itself",
        "loss" => "packet loss",
        other => other,
    }
}

pub(super) fn bottlenecks(summary: &Summary) -> Vec<Finding> {
    // Without translation the kernel's IOMMU code does not run, so one sentence covers its variants.
    let untranslated = grouped(summary, &MODE[..1])
        .into_iter()
        .filter(|(_, points)| points.iter().all(|(_, it)| !it.translates()));
    let untranslated = untranslated.collect_vec();
    let is_covered =
        |place: usize| untranslated.iter().any(|(_, points)| points.iter().any(|(at, _)| *at == place));
    let others =
        grouped(summary, &MODE).into_iter().filter(|(_, points)| !is_covered(points[0].0)).collect_vec();
    let finding = |(mode, points): &(String, Vec<(usize, &Point)>)| {
        let kinds = points.iter().into_group_map_by(|(_, point)| point.bottleneck().unwrap_or_default());
        let kinds = kinds
            .into_iter()
            .sorted_by_key(|(name, members)| (usize::MAX - members.len(), name.clone()))
            .collect_vec();
        let gbps = |point: &Point| point.median(column::THROUGHPUT_GBPS).unwrap_or_default();
        let kind = |(name, members): &(String, Vec<&(usize, &Point)>)| {
            let (_, slowest) = members.iter().min_by(|a, b| gbps(a.1).total_cmp(&gbps(b.1)))?;
            let share = match (members.len(), points.len()) {
                (_, 1) => String::new(),
                (some, all) if some == all => format!(" at all {all} points"),
                (some, all) => format!(" at {some} of {all} points"),
            };
            let example = Some(summary.label_without(slowest, &MODE)).filter(|label| !label.is_empty());
            let example = example.map(|label| format!("at {label}: ")).unwrap_or_default();
            // A rate that was asked for and met needs no proof.
            let evidence = if name == "offered" {
                String::new()
            } else {
                format!(" ({example}{})", slowest.diagnosis.evidence)
            };
            Some(format!("{}{share}{evidence}", limit_name(name)))
        };
        let text = with(mode, &format!("the limit is {}.", kinds.iter().filter_map(kind).join(", and ")));
        Finding::shown(text, points[0].0, BY_THROUGHPUT)
    };
    let mut findings = untranslated.iter().chain(&others).map(finding).collect_vec();
    let counted = [column::MISSES_PER_MIB, column::MISSES_PER_PAGE, column::MEM_READS_PER_PAGE];
    if !counted.iter().any(|metric| summary.has(metric))
        && summary.good().any(|(_, it)| it.source != Some(Source::Published))
    {
        findings.push(Finding::plain("There are no IOMMU counts, so misses and M are not shown and the translation model is not fitted. `iommu-lab doctor` says what counting needs."));
    }
    findings
}
