//! Decides whether B is a regression from A.

use std::collections::HashSet;

use iommu_lab_model::{Estimate, Fall};
use iommu_lab_types::{Status, column};
use itertools::Itertools;
use serde::Serialize;

use super::Comparison;
use super::differences::WallChange;
use super::pairs::{Matching, Pair};
use crate::{Point, words};

/// The gate passes only if all three lists are empty.
#[derive(Debug, Default, Serialize)]
pub struct Gate {
    /// The points that have no result any more, and then what fell by more than the limit and by more than noise.
    pub regressions: Vec<String>,
    /// How many of the regressions, from the first on, have no result in B.
    #[serde(skip)]
    pub lost: usize,
    /// Where noise, or a search's step, leaves such a fall open.
    pub unclear: Vec<String>,
    /// What the data lacks.
    pub unjudged: Vec<String>,
    /// About how many runs of each point, on each side, would decide the points that lack runs.
    pub runs_needed: Option<usize>,
}

/// One thing that the gate has to decide. The texts are messages.
#[derive(Debug)]
pub(super) enum Check {
    Throughput {
        point: String,
        fall: Fall,
        is_by_boots: bool,
    },
    /// A point has a result in A and none in B.
    Lost(String),
    /// Something is missing, whatever the limit.
    Missing(String),
}

pub(super) fn checks(matching: &Matching<'_>, walls: &[WallChange]) -> Vec<Check> {
    let [a, b] = [matching.a.summary, matching.b.summary];
    let mut checks = Vec::new();
    for (side, summary) in [("A", a), ("B", b)] {
        if summary.context.is_unfinished {
            checks.push(Check::Missing(format!("{side} is unfinished; resume it")));
        }
    }
    // A search chooses its own rates, so there the wall answers for the rates that B has not tried.
    let is_judged =
        |wall: &&WallChange| b.context.is_search && matches!(wall.brackets_gbps, Some([[Some(_), _], _]));
    let judged_lines: HashSet<_> = walls.iter().filter(is_judged).map(|wall| &wall.text.name).collect();
    for point in &matching.a.unmatched {
        // A point that A's testbed could not give has nothing to fall from.
        if point.status != Status::Unsupported && !judged_lines.contains(&matching.line_of(point)) {
            let label = a.sweep.label(point);
            checks.push(Check::Missing(format!(
                "{label}: B has no such point; run it, or choose with --where"
            )));
        }
    }
    if matching.reuses_points_of_b {
        let unstated = a.sweep.varying.iter().filter(|name| !b.sweep.table.has(name)).join(", ");
        let cause =
            if unstated.is_empty() { String::new() } else { format!(", since it does not state {unstated}") };
        checks.push(Check::Missing(format!("B has one point for several of A{cause}; choose with --where")));
    }
    for pair in &matching.pairs {
        add_checks_of(pair, &mut checks);
    }
    checks
}

fn add_checks_of(Pair { name, a, b, .. }: &Pair<'_>, checks: &mut Vec<Check>) {
    let missing = |problem: &str| Check::Missing(format!("{name}: {problem}"));
    match (throughput(a, b), throughput(b, a)) {
        (None, _) if a.status == Status::Unsupported => {}
        (None, _) => checks.push(missing("A has no result; run it again, or choose with --where")),
        (Some(_), None) => {
            let cause = if b.status == Status::Ok { "no throughput".into() } else { b.status.to_string() };
            checks.push(Check::Lost(format!("{name}: no result ({cause} in B)")));
        }
        (Some(before), Some(_)) if before.value <= 0.0 => {
            checks.push(missing("A has 0 Gbps, so it shows no fall; run it again, or choose with --where"));
        }
        (Some(before), Some(after)) => {
            // The runs that are left can be the lucky ones, since a change may itself make runs fail.
            if share_of_runs_lost(b) > share_of_runs_lost(a) {
                checks.push(missing("more of its runs gave no result in B than in A; run them again"));
            }
            let is_by_boots = a.sampled_boots() > 1 || b.sampled_boots() > 1;
            checks.push(Check::Throughput { point: name.clone(), fall: Fall { before, after }, is_by_boots });
        }
    }
}

fn share_of_runs_lost(point: &Point) -> f64 {
    point.lost_runs as f64 / (point.lost_runs + point.runs) as f64
}

/// Returns the mean where the runs are known. A summary's row has only their median, whose error is no smaller.
fn throughput(point: &Point, other: &Point) -> Option<Estimate> {
    let median = point.estimate(column::THROUGHPUT_GBPS)?;
    if point.is_published() && !other.is_published() {
        return Some(Estimate::exact(median.value));
    }
    point.repeats(column::THROUGHPUT_GBPS).map_or(Some(median), |runs| runs.mean())
}

impl Gate {
    /// Judges whether throughput fell by more than `limit_pct` at any point or wall.
    pub fn of(comparison: &Comparison, limit_pct: f64) -> Self {
        let mut gate = Self::default();
        for check in &comparison.gate_checks {
            if let Check::Lost(message) = check {
                gate.regressions.push(message.clone());
            }
        }
        gate.lost = gate.regressions.len();
        gate.judge_points(comparison, limit_pct);
        for wall in &comparison.walls {
            gate.judge_wall(wall, limit_pct, comparison.b_is_search);
        }
        gate
    }

    fn judge_points(&mut self, comparison: &Comparison, limit_pct: f64) {
        let changes = comparison.differences.iter().filter(|change| change.metric == column::THROUGHPUT_GBPS);
        let points = changes.clone().count();
        if points == 0 {
            self.unjudged.push("no point has a throughput on both sides".into());
        }
        let mut regressed = HashSet::new();
        for change in changes.filter(|change| change.is_regression(limit_pct)) {
            self.regressions.push(format!("{}: {:+.1}%", change.point, change.difference.change_pct));
            regressed.insert(&change.point);
        }
        for check in &comparison.gate_checks {
            match check {
                Check::Throughput { point, fall, is_by_boots } => {
                    if !regressed.contains(point) && !fall.is_ruled_out(limit_pct) {
                        self.leave_open(point, *fall, *is_by_boots, fall.units_to_decide(limit_pct, points));
                    }
                }
                Check::Missing(message) => self.unjudged.push(message.clone()),
                Check::Lost(_) => {}
            }
        }
    }

    /// Notes a point whose fall is neither shown nor ruled out. `needed` runs or boots would decide it.
    fn leave_open(&mut self, point: &str, fall: Fall, is_by_boots: bool, needed: Option<usize>) {
        self.runs_needed = self.runs_needed.max(needed);
        let change = format!("{point}: {:+.1}%", 100.0 * (fall.after.value / fall.before.value - 1.0));
        let units = if is_by_boots { "boots" } else { "runs" };
        let has_one_run = fall.before.error.is_none() || fall.after.error.is_none();
        match needed {
            Some(runs) if has_one_run => self.unjudged.push(format!(
                "{change}, but one run cannot tell that from noise; give both sides `runs = {runs}`"
            )),
            Some(count) => self
                .unclear
                .push(format!("{change} in the mean; about {count} {units} on each side would tell")),
            None => self.unclear.push(format!("{change} in the mean; even 1000 {units} may not tell")),
        }
    }

    /// The points alone are not enough, since two searches share few rates, and those can all be below both walls.
    fn judge_wall(&mut self, wall: &WallChange, limit_pct: f64, b_is_search: bool) {
        let change = format!(
            "the highest rate delivered{}: from {} to {}",
            words::at(&wall.text.name),
            wall.text.a,
            wall.text.b
        );
        let Some([[delivered_in_a, _], [delivered_in_b, short_in_b]]) = wall.brackets_gbps else {
            self.unjudged.push(change + ", but it is not settled");
            return;
        };
        let Some(delivered_in_a) = delivered_in_a else { return };
        let least_allowed = delivered_in_a * (1.0 - limit_pct / 100.0);
        if short_in_b.is_some_and(|rate| rate < least_allowed) {
            self.regressions.push(change);
        } else if b_is_search && delivered_in_b.is_none_or(|rate| rate < least_allowed) {
            // A sweep leaves nothing open here, since each of its rates is judged as a point.
            self.unclear.push(change + "; search with finer steps, or up to a higher rate");
        }
    }
}
