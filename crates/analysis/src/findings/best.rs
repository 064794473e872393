//! The fastest setting at each level of protection.

use std::collections::HashSet;

use iommu_lab_model::{Difference, Estimate, RESOLUTION_PCT, Verdict};
use iommu_lab_types::{catalogue, column};
use itertools::Itertools;

use super::{Finding, Indexed, describe_throughput, gbps, group_by, protection};
use crate::words::{at, count};
use crate::{Point, Summary};

pub(super) fn findings(summary: &Summary) -> Vec<Finding> {
    // A load says what is asked of the host. A setting is what one would choose in order to meet it.
    let (mut loads, settings): (Vec<_>, Vec<_>) = summary
        .sweep
        .varying_without(&[column::IOMMU])
        .into_iter()
        .partition(|name| catalogue::is_load(name));
    if settings.is_empty() {
        return Vec::new();
    }
    loads.retain(|name| !summary.is_searched(name));
    let comparable: HashSet<usize> =
        summary.comparable_points().into_iter().map(|(index, _)| index).collect();
    let best_of = |(mode, mut points): (String, Vec<Indexed<'_>>)| {
        let opening =
            if points[0].1.iommu().is_some() { format!("With {mode}") } else { "Of all settings".into() };
        points.retain(|(index, point)| comparable.contains(index) && gbps(point) > 0.0);
        let (load, rivals) = load_that_matters_most(points, &loads)?;
        // `max_by` takes the last of equals, and the first is wanted.
        let (index, best) = *rivals.iter().rev().max_by(|a, b| gbps(a.1).total_cmp(&gbps(b.1)))?;
        let others =
            rivals.iter().filter(|(other, _)| *other != index).map(|(_, point)| *point).collect_vec();
        // The lead of a point on another testbed may be that testbed's.
        if !others.iter().all(|other| other.is_comparable_with(best)) {
            return None;
        }
        let name = best.describe(settings.iter().copied());
        let mut text = format!("{opening}, {}", describe_lead(best, &name, &load, &others));
        // Points of one mode differ in their protection, so it is the winner's that is stated.
        if let Some(protection) = protection::of(best, &summary.context) {
            text += &format!(" {protection}");
        }
        Some(Finding::at(column::THROUGHPUT_GBPS, text, index))
    };
    group_by(&summary.sweep, &[column::IOMMU]).into_iter().filter_map(best_of).collect()
}

/// Settings are compared under one load. Returns the one where they differ most, and its points.
fn load_that_matters_most<'a>(
    points: Vec<Indexed<'a>>,
    loads: &[&String],
) -> Option<(String, Vec<Indexed<'a>>)> {
    let share_at_stake = |points: &[Indexed<'_>]| {
        let range = points.iter().map(|(_, point)| gbps(point)).minmax().into_option();
        range.map_or(0.0, |(slowest, fastest)| 1.0 - slowest / fastest)
    };
    let by_load = points.into_iter().into_group_map_by(|(_, point)| point.describe(loads.iter().copied()));
    let in_order =
        by_load.into_iter().filter(|(_, points)| points.len() > 1).sorted_by_key(|(_, points)| points[0].0);
    in_order.rev().max_by(|a, b| share_at_stake(&a.1).total_cmp(&share_at_stake(&b.1)))
}

/// Says whether the best point's lead over the others is more than noise.
fn describe_lead(best: &Point, name: &str, load: &str, others: &[&Point]) -> String {
    let changes = others.iter().filter_map(|other| other.change_from(best, column::THROUGHPUT_GBPS));
    // However few the runs are, equal figures show no lead.
    let verdict = |change: Estimate| {
        if change.value.abs() < RESOLUTION_PCT {
            Verdict::NoClearChange
        } else {
            Difference::among(change, others.len()).verdict
        }
    };
    let verdicts = changes.map(verdict).collect_vec();
    let ties = verdicts.iter().filter(|verdict| **verdict == Verdict::NoClearChange).count();
    if ties == others.len() {
        return format!(
            "no setting is clearly the best{}; {name} gives {}.",
            at(load),
            describe_throughput(best)
        );
    }
    let caveat = if verdicts.contains(&Verdict::TooFewRuns) {
        " There are too few runs to tell its lead from noise.".into()
    } else if ties > 0 {
        format!(" {} {} within noise.", count(ties, "other"), if ties == 1 { "is" } else { "are" })
    } else {
        String::new()
    };
    format!("the best{} is {name}: {}.{caveat}", at(load), describe_throughput(best))
}
