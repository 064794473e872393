//! The fastest setting at each level of protection.

use std::collections::HashSet;

use iommu_lab_model::{Difference, Verdict};
use iommu_lab_types::column;
use itertools::Itertools;

use super::{Finding, grouped, protection, throughput};
use crate::words::{at, count};
use crate::{Point, Summary};

/// They say what is asked of the host. A setting is what one would choose in order to meet it.
const LOADS: [&str; 19] = [
    column::WORKLOAD,
    column::DIRECTION,
    column::FLOWS,
    column::RATE_GBPS,
    column::INDUCED_DROP_PCT,
    column::PACKET_BYTES,
    column::BULK_FLOWS,
    "protocol",
    "block_bytes",
    "value_bytes",
    "file_bytes",
    "message_bytes",
    "size_bytes",
    "set_pct",
    "pipeline",
    "queue_depth",
    "offered_requests_per_s",
    "time_s",
    "experiment",
];

type Placed<'a> = (usize, &'a Point);

pub(super) fn findings(summary: &Summary) -> Vec<Finding> {
    let is_load = |name: &&String| LOADS.contains(&name.as_str()) || name.starts_with("param.");
    let (loads, settings): (Vec<_>, Vec<_>) =
        summary.varying.iter().filter(|name| *name != column::IOMMU).partition(is_load);
    let loads =
        loads.into_iter().filter(|name| !summary.is_search() || *name != column::RATE_GBPS).collect_vec();
    let contenders: HashSet<usize> = summary.contenders().into_iter().map(|(at, _)| at).collect();
    let gbps = |(_, point): &Placed<'_>| point.median(column::THROUGHPUT_GBPS).unwrap_or_default();
    let best_of = |(mode, points): (String, Vec<Placed<'_>>)| {
        let who = points[0].1.iommu().map_or("Of all settings".into(), |_| format!("With {mode}"));
        let points =
            points.into_iter().filter(|it| contenders.contains(&it.0) && gbps(it) > 0.0).collect_vec();
        // Settings are compared under one load: the one where the choice matters most.
        let by_load =
            points.iter().copied().into_group_map_by(|(_, point)| point.describe(loads.iter().copied()));
        let stake = |rivals: &[Placed<'_>]| {
            rivals.iter().map(gbps).minmax().into_option().map_or(0.0, |(low, high)| 1.0 - low / high)
        };
        let contests = by_load
            .into_iter()
            .filter(|(_, rivals)| rivals.len() > 1)
            .sorted_by_key(|(_, rivals)| rivals[0].0);
        let (load, rivals) = contests.rev().max_by(|a, b| stake(&a.1).total_cmp(&stake(&b.1)))?;
        let (place, best) = *rivals.iter().rev().max_by(|a, b| gbps(a).total_cmp(&gbps(b)))?;
        let verdict = |(_, rival): &Placed<'_>| {
            let change = rival
                .estimate(column::THROUGHPUT_GBPS)?
                .change_from(best.estimate(column::THROUGHPUT_GBPS)?)?;
            Some(Difference::among(change, rivals.len() - 1).verdict)
        };
        let verdicts = rivals.iter().filter(|(at, _)| *at != place).filter_map(verdict).collect_vec();
        let ties = verdicts.iter().filter(|verdict| **verdict == Verdict::NoClearChange).count();
        let name = best.describe(settings.iter().copied());
        let text = match ties {
            _ if ties == rivals.len() - 1 => format!(
                "{who}, no setting is clearly the best{}; {name} gives {}.",
                at(&load),
                throughput(best)
            ),
            _ => format!(
                "{who}, the best{} is {name}: {}.{}",
                at(&load),
                throughput(best),
                match ties {
                    _ if verdicts.contains(&Verdict::TooFewRuns) =>
                        " There are too few runs to tell its lead from noise.".into(),
                    0 => String::new(),
                    _ => format!(" {} cannot be told from it.", count(ties, "other")),
                }
            ),
        };
        // Points of one mode differ in their protection, so it is the winner's that is stated.
        let text = [text].into_iter().chain(protection::of(summary, best)).join(" ");
        Some(Finding::shown(text, place, &[column::THROUGHPUT_GBPS]))
    };
    grouped(summary, &[column::IOMMU])
        .into_iter()
        .filter(|_| !settings.is_empty())
        .filter_map(best_of)
        .collect()
}
