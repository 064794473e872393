//! Where each line of offered rates stops being delivered.

use indexmap::IndexMap;
use iommu_lab_model::wall::{Bracket, DELIVERED_PCT};
use iommu_lab_types::column;
use itertools::Itertools;

use super::{Point, Summary};

/// Fewer rates are two loads, and no sweep.
const LEAST_RATES: usize = 3;

/// Of points that differ only in their offered rate.
#[derive(Debug, Clone)]
pub(crate) struct Wall {
    /// What sets its points apart from the others.
    pub label: String,
    /// By rising rate.
    pub members: Vec<usize>,
    /// The point with the highest rate that was delivered, and the next one with a result.
    pub below: Option<usize>,
    pub above: Option<usize>,
    /// False if a rate between the two has failed, or is still to be tried.
    pub is_settled: bool,
    /// A lower rate than `below` fell short too.
    pub is_ragged: bool,
}

impl Summary {
    pub(crate) fn delivered_pct(&self) -> f64 {
        self.aims.delivered_pct.unwrap_or(DELIVERED_PCT)
    }

    pub(crate) fn rate_of(&self, point: Option<usize>) -> Option<f64> {
        Some(self.points[point?].asked()?.0)
    }

    pub(crate) fn wall_gbps(&self, wall: &Wall) -> Option<f64> {
        self.rate_of(wall.below).filter(|_| wall.is_settled)
    }

    /// Where the wall lies.
    pub(crate) fn bracket_text(&self, wall: &Wall) -> String {
        match (self.rate_of(wall.below), self.rate_of(wall.above)) {
            (Some(below), Some(above)) => format!("{below} to {above} Gbps"),
            (Some(below), None) => format!("{below} Gbps or more"),
            (None, above) => format!("under {} Gbps", above.unwrap_or_default()),
        }
    }

    /// The points that settings are compared by. A search tries other rates for each, so there it is
    /// the first rate that fell short, whose throughput is the most that the setting gives.
    pub(crate) fn contenders(&self) -> Vec<(usize, &Point)> {
        if !self.is_search() {
            return self.good().collect();
        }
        let settled = self.walls.iter().filter(|wall| wall.is_settled);
        settled.filter_map(|wall| wall.above.or(wall.below)).map(|at| (at, &self.points[at])).collect()
    }

    pub(crate) fn is_search(&self) -> bool {
        self.aims.is_search
    }

    pub(super) fn find_walls(&self) -> Vec<Wall> {
        let mut lines: IndexMap<_, Vec<(f64, usize)>> = IndexMap::new();
        for (at, point) in
            self.points.iter().enumerate().filter(|(_, point)| point.cells.contains_key(column::RATE_GBPS))
        {
            let line = lines.entry((point.source, self.label_without(point, &[column::RATE_GBPS])));
            line.or_default().extend(point.asked().map(|rate| (rate.0, at)));
        }
        let least = if self.is_search() { 1 } else { LEAST_RATES };
        let wall = |((_, label), mut line): ((_, String), Vec<(f64, usize)>)| {
            line.sort_by(|a, b| a.0.total_cmp(&b.0));
            let is_sweep = line.len() >= least && line.iter().tuple_windows().all(|(a, b)| a.0 < b.0);
            is_sweep.then(|| self.wall(label, line.into_iter().map(|(_, at)| at).collect()))?
        };
        lines.into_iter().filter_map(wall).collect()
    }

    fn wall(&self, label: String, members: Vec<usize>) -> Option<Wall> {
        let verdict = |at: &usize| Some(self.points[*at].delivered_pct()? >= self.delivered_pct());
        let verdicts = members.iter().map(verdict).collect_vec();
        let bracket = Bracket::of(&verdicts);
        let [below, above] = [bracket.below, bracket.above].map(|place| Some(members[place?]));
        below.or(above)?;
        let (low, high) = (self.rate_of(below).unwrap_or(0.0), self.rate_of(above).unwrap_or(f64::INFINITY));
        let mut open = members
            .iter()
            .filter_map(|at| self.rate_of(Some(*at)))
            .chain(self.aims.pending_rates.iter().copied());
        Some(Wall {
            is_settled: !open.any(|rate| low < rate && rate < high),
            is_ragged: verdicts[..bracket.below.unwrap_or(0)].contains(&Some(false)),
            label,
            members,
            below,
            above,
        })
    }
}

impl Point {
    /// Its throughput in percent of its offered rate.
    pub(crate) fn delivered_pct(&self) -> Option<f64> {
        Some(100.0 * self.median(column::THROUGHPUT_GBPS)? / self.asked()?.0)
    }
}
