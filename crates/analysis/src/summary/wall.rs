//! Finds where each line of offered rates stops being delivered.

use iommu_lab_model::wall::Bracket;
use iommu_lab_types::column;
use itertools::Itertools;

use super::Sweep;
use crate::{Result, RunContext};

/// Fewer rates than this are separate loads, and no sweep.
const LEAST_RATES: usize = 3;

/// The wall of a line of points that differ only in their offered rate. It has `below`, `above` or both.
#[derive(Debug, Clone)]
pub struct Wall {
    /// The settings that tell its points from the others.
    pub label: String,
    /// The indices of its points, by rising rate.
    pub points: Vec<usize>,
    /// The highest rate that was delivered.
    pub below: Option<OfferedRate>,
    /// The next rate that has a result.
    pub above: Option<OfferedRate>,
    /// A wall is not settled while a rate between the two has failed, or is still to be tried.
    pub is_settled: bool,
    /// Whether a lower rate than `below` fell short too.
    pub(crate) is_ragged: bool,
}

/// One point of a line.
#[derive(Debug, Clone, Copy)]
pub struct OfferedRate {
    /// Its index in the sweep.
    pub point: usize,
    pub gbps: f64,
    /// Its throughput in percent of the rate, if it has a result.
    pub(crate) delivered_pct: Option<f64>,
}

impl Wall {
    /// Returns the rates of `below` and `above`.
    pub fn bracket_gbps(&self) -> [Option<f64>; 2] {
        [self.below, self.above].map(|rate| Some(rate?.gbps))
    }

    /// Returns the index of the point that best shows the wall.
    pub fn nearest_point(&self) -> Option<usize> {
        Some(self.below.or(self.above)?.point)
    }

    /// Says where the wall lies, as in `40 to 50 Gbps`.
    pub(crate) fn describe_bracket(&self) -> String {
        match self.bracket_gbps() {
            [Some(below), Some(above)] => format!("{below} to {above} Gbps"),
            [Some(below), None] => format!("{below} Gbps or more"),
            [None, above] => format!("under {} Gbps", above.unwrap_or_default()),
        }
    }

    /// Returns `None` if no rate of the line has a result.
    fn of(label: String, line: &[OfferedRate], context: &RunContext) -> Option<Self> {
        let verdicts =
            line.iter().map(|rate| Some(rate.delivered_pct? >= context.delivered_pct())).collect_vec();
        let bracket = Bracket::of(&verdicts);
        let below = bracket.below.map(|index| line[index]);
        let above = bracket.above.map(|index| line[index]);
        if below.is_none() && above.is_none() {
            return None;
        }
        let low = below.map_or(0.0, |rate| rate.gbps);
        let high = above.map_or(f64::INFINITY, |rate| rate.gbps);
        let mut planned_rates = line.iter().map(|rate| &rate.gbps).chain(&context.pending_rates);
        Some(Self {
            label,
            points: line.iter().map(|rate| rate.point).collect(),
            below,
            above,
            is_settled: !planned_rates.any(|gbps| low < *gbps && *gbps < high),
            is_ragged: verdicts[..bracket.below.unwrap_or(0)].contains(&Some(false)),
        })
    }
}

pub(super) fn find(sweep: &Sweep, context: &RunContext) -> Result<Vec<Wall>> {
    let offered_rate = |index: &usize| {
        let point = &sweep.points[*index];
        let gbps = point.requested_rate()?.0;
        let delivered_pct = point.median(column::THROUGHPUT_GBPS).map(|throughput| 100.0 * throughput / gbps);
        Some(OfferedRate { point: *index, gbps, delivered_pct })
    };
    let least_rates = if context.is_search { 1 } else { LEAST_RATES };
    let with_rate = sweep.table.filter(&sweep.table.all_rows(), column::RATE_GBPS, |rate| rate.is_some())?;
    let mut walls = Vec::new();
    for members in sweep.table.groups(&with_rate, sweep.identity_without(&[column::RATE_GBPS]))? {
        let line =
            members.iter().filter_map(offered_rate).sorted_by(|a, b| a.gbps.total_cmp(&b.gbps)).collect_vec();
        let are_rates_distinct = line.iter().tuple_windows().all(|(lower, higher)| lower.gbps < higher.gbps);
        if line.len() >= least_rates && are_rates_distinct {
            let label = sweep.label_without(&sweep.points[members[0]], &[column::RATE_GBPS]);
            walls.extend(Wall::of(label, &line, context));
        }
    }
    Ok(walls)
}
