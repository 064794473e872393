//! One late write that lands disproves safety, so a median must not hide it.

use iommu_lab_types::{LateWritesLanded, Value, column};
use itertools::Itertools;

use super::{Point, Spread};
use crate::Result;
use crate::table::{Group, Table};

fn outcomes(trials: &Table, rows: &[usize]) -> Vec<LateWritesLanded> {
    let cells = trials.column(column::LATE_WRITES_LANDED);
    rows.iter().filter_map(|row| cells.text(*row)?.parse().ok()).collect()
}

/// Gives each point the worst outcome of its group of runs.
pub(super) fn keep_worst_outcomes(points: &mut Table, trials: &Table, groups: &[Group]) -> Result<()> {
    let worst = groups.iter().map(|rows| outcomes(trials, rows).into_iter().max().map(Value::text));
    points.set_column(column::LATE_WRITES_LANDED, &worst.collect_vec())
}

/// Where the outcomes of a point's runs differ, makes the longest exposure its figure. That has no interval.
pub(super) fn keep_longest_exposure(point: &mut Point, trials: &Table, rows: &[usize]) {
    let outcomes = outcomes(trials, rows);
    let worst = outcomes.iter().max_set();
    if worst.len() < outcomes.len()
        && let Some(spread) = point.metrics.get_mut(column::EXPOSURE_US)
    {
        *spread = Spread { median: spread.max, error: None, interval: None, ..*spread };
        point.repeats.retain(|(name, _)| **name != *column::EXPOSURE_US);
        point.cautions.push(format!(
            "late writes landed {} in {} of {} runs, so {} is the longest and not the median",
            worst[0],
            worst.len(),
            outcomes.len(),
            column::EXPOSURE_US
        ));
    }
}
