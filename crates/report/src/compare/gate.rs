//! Whether B is a regression from A.

use std::collections::HashSet;

use iommu_lab_model::{Difference, Estimate, Fall, Verdict};
use iommu_lab_types::{Source, Status, column};
use itertools::Itertools;
use serde::Serialize;

use super::{Comparison, Pair, name_of};
use crate::{Point, Summary, words};

/// The gate passes only if all three lists are empty.
#[derive(Debug, Default, Serialize)]
pub struct Gate {
    /// What fell by more than the limit and by more than noise, or has no result any more.
    pub regressions: Vec<String>,
    /// How many of the regressions, from the first on, have no result in B and so show no fall.
    #[serde(skip)]
    pub lost: usize,
    /// Where noise, or a search's step, leaves such a fall open.
    pub unclear: Vec<String>,
    /// What the data lacks.
    pub unjudged: Vec<String>,
    /// About how many runs of each point, on each side, would decide the points that lack runs.
    pub runs_needed: Option<usize>,
}

/// What the gate knows of one point of A.
#[derive(Debug)]
pub(super) enum Subject {
    Paired {
        name: String,
        fall: Fall,
        is_by_boots: bool,
    },
    /// It has a result in A and none in B.
    Lost(String),
    /// Something is missing, whatever the limit.
    Lacking(String),
}

/// `unmatched` are the points of A that B does not have, but for those that a wall stands in for.
pub(super) fn subjects(a: &Summary, b: &Summary, pairs: &[Pair<'_>], unmatched: &[&Point]) -> Vec<Subject> {
    let mut subjects = Vec::new();
    for (side, summary) in [("A", a), ("B", b)] {
        if summary.aims.is_unfinished {
            subjects.push(Subject::Lacking(format!("{side} is unfinished; resume it")));
        }
    }
    // A point that A's testbed could not give has nothing to fall from.
    for point in unmatched.iter().filter(|point| point.status != Status::Unsupported) {
        let label = a.label(point);
        subjects
            .push(Subject::Lacking(format!("{label}: B has no such point; run it, or choose with --where")));
    }
    if !pairs.iter().map(|(_, _, new)| std::ptr::from_ref(*new)).all_unique() {
        let is_unstated = |name: &&String| !b.points.iter().any(|point| point.cells.contains_key(*name));
        let unstated = a.varying.iter().filter(is_unstated).join(", ");
        let cause =
            if unstated.is_empty() { String::new() } else { format!(", since it does not state {unstated}") };
        subjects
            .push(Subject::Lacking(format!("B has one point for several of A{cause}; choose with --where")));
    }
    for (settings, old, new) in pairs {
        let name = name_of(settings, pairs);
        let Some(before) = throughput(old, new) else {
            let lacking = format!("{name}: A has no result; run it again, or choose with --where");
            subjects.extend((old.status != Status::Unsupported).then_some(Subject::Lacking(lacking)));
            continue;
        };
        let Some(after) = throughput(new, old) else {
            let cause =
                if new.status == Status::Ok { "no throughput".into() } else { new.status.to_string() };
            subjects.push(Subject::Lost(format!("{name}: no result ({cause} in B)")));
            continue;
        };
        if before.value <= 0.0 {
            let lacking =
                format!("{name}: A has 0 Gbps, so it shows no fall; run it again, or choose with --where");
            subjects.push(Subject::Lacking(lacking));
            continue;
        }
        // The runs that are left can be the lucky ones, since a change may itself make runs fail.
        if share_lost(new) > share_lost(old) {
            let lacking = format!("{name}: more of its runs gave no result in B than in A; run them again");
            subjects.push(Subject::Lacking(lacking));
        }
        let is_by_boots = old.sampled_boots() > 1 || new.sampled_boots() > 1;
        subjects.push(Subject::Paired { name, fall: Fall { before, after }, is_by_boots });
    }
    subjects
}

fn share_lost(point: &Point) -> f64 {
    point.lost_runs as f64 / (point.lost_runs + point.runs) as f64
}

/// The mean where the runs are known. A summary's row has only their median, whose error is no smaller.
fn throughput(point: &Point, other: &Point) -> Option<Estimate> {
    let median = point.estimate(column::THROUGHPUT_GBPS)?;
    if point.source == Some(Source::Published) && other.source != Some(Source::Published) {
        return Some(Estimate::fixed(median.value));
    }
    point.repeats.get(column::THROUGHPUT_GBPS).map_or(Some(median), |runs| runs.mean())
}

impl Comparison {
    pub fn gate(&self, limit_pct: f64) -> Gate {
        let lost = self.subjects.iter().filter_map(|subject| match subject {
            Subject::Lost(what) => Some(what.clone()),
            _ => None,
        });
        let regressions = lost.collect_vec();
        let mut gate = Gate { lost: regressions.len(), regressions, ..Gate::default() };
        self.judge_points(limit_pct, &mut gate);
        self.judge_walls(limit_pct, &mut gate);
        gate
    }

    fn judge_points(&self, limit_pct: f64, gate: &mut Gate) {
        let changes = self.differences.iter().filter(|change| change.metric == column::THROUGHPUT_GBPS);
        let changes = changes.collect_vec();
        if changes.is_empty() {
            gate.unjudged.push("no point has a throughput on both sides".into());
        }
        let mut regressed = HashSet::new();
        for change in &changes {
            let Difference { change_pct, verdict, .. } = change.difference;
            if verdict == Verdict::Lower && change_pct < -limit_pct {
                gate.regressions.push(format!("{}: {change_pct:+.1}%", change.point));
                regressed.insert(&change.point);
            }
        }
        for subject in &self.subjects {
            let (name, fall, is_by_boots) = match subject {
                Subject::Paired { name, fall, is_by_boots } => (name, fall, is_by_boots),
                Subject::Lost(_) => continue,
                Subject::Lacking(what) => {
                    gate.unjudged.push(what.clone());
                    continue;
                }
            };
            if regressed.contains(name) || fall.is_ruled_out(limit_pct) {
                continue;
            }
            let change = format!("{name}: {:+.1}%", 100.0 * (fall.after.value / fall.before.value - 1.0));
            let needed = fall.units_to_decide(limit_pct, changes.len());
            gate.runs_needed = gate.runs_needed.max(needed);
            let unit = if *is_by_boots { "boots" } else { "runs" };
            match needed {
                Some(runs) if fall.before.error.is_none() || fall.after.error.is_none() => {
                    gate.unjudged.push(format!(
                        "{change}, but one run cannot tell that from noise; give both sides `runs = {runs}`"
                    ))
                }
                Some(count) => {
                    gate.unclear
                        .push(format!("{change} in the mean; about {count} {unit} on each side would tell"));
                }
                None => gate.unclear.push(format!("{change} in the mean; even 1000 {unit} may not tell")),
            }
        }
    }

    /// Two searches share few rates, and those can all be below both walls.
    fn judge_walls(&self, limit_pct: f64, gate: &mut Gate) {
        for wall in &self.walls {
            let fall =
                format!("the wall{}: from {} to {}", words::at(&wall.text.name), wall.text.a, wall.text.b);
            let Some([[Some(old), _], [delivered, short]]) = wall.brackets else {
                gate.unjudged.extend(wall.brackets.is_none().then(|| fall + ", but it is not settled"));
                continue;
            };
            let least = old * (1.0 - limit_pct / 100.0);
            if short.is_some_and(|short| short < least) {
                gate.regressions.push(fall);
            } else if self.b_is_search && delivered.is_none_or(|rate| rate < least) {
                // A sweep needs no such doubt, since each of its rates is judged as a point.
                gate.unclear.push(fall + "; search with finer steps, or up to a higher rate");
            }
        }
    }
}
