//! Finds where each line of offered rates stops being delivered, and whether that is an IOTLB wall.

use iommu_lab_model::wall::Bracket;
use iommu_lab_model::{Difference, Verdict};
use iommu_lab_types::{Bottleneck, column};
use itertools::Itertools;

use super::{Point, Sweep};
use crate::words::figure;
use crate::{Result, RunContext};

/// Fewer rates than this are separate loads, and no sweep.
const LEAST_RATES: usize = 3;
/// A smaller rise in misses from one rate to the next is no step.
const LEAST_STEP_PCT: f64 = 5.0;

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
    /// The two neighbouring rates between which the misses step up, if they do.
    pub(crate) step: Option<[OfferedRate; 2]>,
    pub ceiling: Ceiling,
}

/// Why a line's rates stop being delivered.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ceiling {
    /// Every rate was delivered.
    NotReached,
    /// The misses step up, or other figures show translation to be the limit.
    Wall,
    FullLink {
        gbps: f64,
    },
    /// Something else is the limit, or the figures do not tell.
    Other,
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
        if let Ceiling::FullLink { gbps } = self.ceiling {
            return format!("{} Gbps (a full link)", figure(gbps));
        }
        match self.bracket_gbps() {
            [Some(below), Some(above)] => format!("{below} to {above} Gbps"),
            [Some(below), None] => format!("{below} Gbps or more"),
            [None, above] => format!("under {} Gbps", above.unwrap_or_default()),
        }
    }

    /// Returns `None` if no rate of the line has a result.
    fn of(sweep: &Sweep, label: String, line: &[OfferedRate], context: &RunContext) -> Option<Self> {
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
        let step = bracket.above.and_then(|above| step_in_misses(sweep, &line[..=above]));
        Some(Self {
            step,
            ceiling: above
                .map_or(Ceiling::NotReached, |rate| ceiling_at(&sweep.points[rate.point], step.is_some())),
            label,
            points: line.iter().map(|rate| rate.point).collect(),
            below,
            above,
            is_settled: !planned_rates.any(|gbps| low < *gbps && *gbps < high),
            is_ragged: verdicts[..bracket.below.unwrap_or(0)].contains(&Some(false)),
        })
    }
}

/// Returns the largest rise in misses between neighbours that is more than noise. The misses can step up at a rate
/// that is still delivered, so all rates up to the first that falls short are searched.
fn step_in_misses(sweep: &Sweep, rates: &[OfferedRate]) -> Option<[OfferedRate; 2]> {
    let counted = rates.iter().filter(|rate| sweep.points[rate.point].has_metric(column::MISSES_PER_MIB));
    let rises = counted.tuple_windows().filter_map(|(lower, higher)| {
        let rise = sweep.points[higher.point]
            .pooled_change_from(&sweep.points[lower.point], column::MISSES_PER_MIB)?;
        let is_step =
            rise.value >= LEAST_STEP_PCT && Difference::among(rise, 1).verdict != Verdict::NoClearChange;
        is_step.then_some((rise.value, [*lower, *higher]))
    });
    rises.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, rates)| rates)
}

/// Takes the first point that falls short.
fn ceiling_at(point: &Point, do_misses_step_up: bool) -> Ceiling {
    match (point.diagnosis.limit, point.median(column::THROUGHPUT_GBPS)) {
        (Some(Bottleneck::Link), Some(gbps)) => Ceiling::FullLink { gbps },
        (Some(Bottleneck::Generator), _) => Ceiling::Other,
        _ if point.is_untranslated() => Ceiling::Other,
        (Some(Bottleneck::Translation), _) => Ceiling::Wall,
        _ if do_misses_step_up => Ceiling::Wall,
        _ => Ceiling::Other,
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
            walls.extend(Wall::of(sweep, label, &line, context));
        }
    }
    Ok(walls)
}
