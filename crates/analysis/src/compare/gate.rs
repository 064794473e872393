//! Decides whether B is a regression from A.

use std::collections::HashSet;
use std::fmt;

use iommu_lab_model::{Estimate, LimitTest, Movement};
use iommu_lab_types::{LateWritesLanded, Source, Status, column};
use itertools::{Itertools, chain};
use serde::Serialize;

use super::Comparison;
use super::differences::{self, WallChange};
use super::pairs::{Matching, Pair};
use crate::findings::IOMMU_COUNTS;
use crate::{Point, words};

/// How far a metric may move one way. It reads `a fall of more than 5% in throughput_gbps`.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Threshold {
    pub metric: String,
    #[serde(rename = "direction")]
    pub feared: Movement,
    #[serde(rename = "limit_pct")]
    pub pct: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum GateVerdict {
    Pass,
    Regression,
    CannotTell,
}

/// The gate passes only if its three lists of messages are empty.
#[derive(Debug, Default, Serialize)]
pub struct Gate {
    /// The points that have no result any more, and then what moved by more than its limit and by more than noise.
    pub regressions: Vec<String>,
    /// How many of the regressions, from the first on, have no result in B.
    #[serde(skip)]
    pub lost: usize,
    /// Where noise, or a search's step, leaves such a change open.
    pub unclear: Vec<String>,
    /// What the data lacks.
    pub unjudged: Vec<String>,
    /// About how many runs of each point, on each side, would decide the points that lack runs.
    pub runs_needed: Option<usize>,
    limits: Vec<JudgedThreshold>,
    /// Set if B's figures do not come from hardware.
    #[serde(skip)]
    imitation: Option<Source>,
    /// The number of points at which no exposure can be worse than A's.
    #[serde(skip)]
    endless_in_a: usize,
}

#[derive(Debug, Serialize)]
struct JudgedThreshold {
    #[serde(flatten)]
    threshold: Threshold,
    /// The points, or the walls, that have its metric on both sides.
    points: usize,
}

impl fmt::Display for Threshold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a {} of more than {}% in {}", self.feared, self.pct, self.metric)
    }
}

fn share_of_runs_lost(point: &Point) -> f64 {
    point.lost_runs as f64 / (point.lost_runs + point.runs) as f64
}

fn share_of_runs_with(point: &Point, metric: &str) -> f64 {
    point.runs_with(metric) as f64 / point.runs as f64
}

fn imitation(point: &Point) -> Option<Source> {
    point.source.filter(|source| matches!(source, Source::Simulated | Source::Emulated))
}

/// A job that has lost its testbed file simulates. Its figures must neither pass nor fail against a lab's.
fn is_across_sources(Pair { a, b, .. }: &Pair<'_>) -> bool {
    imitation(a) != imitation(b) && !a.is_published() && !b.is_published()
}

/// Returns the mean where the runs are known. A summary's row has only their median, whose error is no smaller.
fn mean(metric: &str, point: &Point, other: &Point) -> Option<Estimate> {
    let median = point.estimate(metric)?;
    if point.is_published() && !other.is_published() {
        return Some(Estimate::exact(median.value));
    }
    point.repeats(metric).map_or(Some(median), |runs| runs.mean())
}

/// Returns the late writes' outcomes in A and B, where those decide and no percentage does. One write that lands
/// is proof, and an exposure without an end is more than any with one.
fn decisive_outcomes(pair: &Pair<'_>, metric: &str) -> Option<[LateWritesLanded; 2]> {
    use LateWritesLanded::{Always, Briefly};
    match [pair.a, pair.b].map(|point| point.late_writes(metric)) {
        [Some(Briefly), Some(Briefly)] => None,
        [Some(in_a), Some(in_b)] => Some([in_a, in_b]),
        // A figure that comes without an outcome has an end.
        [Some(Always), None] => Some([Always, Briefly]),
        [None, Some(Always)] => Some([Briefly, Always]),
        _ => None,
    }
}

/// Names a point for a message about a metric. Throughput goes without saying.
fn subject(point: &str, metric: &str) -> String {
    if metric == column::THROUGHPUT_GBPS { point.to_owned() } else { format!("{point}, {metric}") }
}

impl Gate {
    pub(super) fn of(matching: &Matching<'_>, comparison: &Comparison, thresholds: &[Threshold]) -> Self {
        let mut gate = Self::default();
        if thresholds.is_empty() {
            return gate;
        }
        gate.note_missing_points(matching, &comparison.walls);
        gate.imitation = matching.pairs.iter().find_map(|pair| imitation(pair.b));
        let mixes_sources = matching.pairs.iter().any(is_across_sources);
        if mixes_sources {
            gate.unjudged.push(format!("{}; run both on one testbed", comparison.sources()));
        }
        // A point of B would be set against those of other hardware.
        if mixes_sources
            || (matching.reuses_points_of_b && matching.a.summary.sweep.is_varying(column::TESTBED))
        {
            gate.limits.extend(
                thresholds
                    .iter()
                    .map(|threshold| JudgedThreshold { threshold: threshold.clone(), points: 0 }),
            );
            return gate;
        }
        let needs_throughput = thresholds.iter().any(|threshold| threshold.metric == column::THROUGHPUT_GBPS);
        let mut pairs = matching.pairs.iter().collect_vec();
        pairs.retain(|pair| gate.has_results(pair, needs_throughput));
        gate.lost = gate.regressions.len();
        for threshold in thresholds {
            let Threshold { metric, feared, pct } = threshold;
            let is_about_walls = metric == column::WALL_GBPS;
            let points = if is_about_walls {
                comparison.walls.len()
            } else {
                gate.judge_points(&pairs, comparison, threshold)
            };
            if points == 0 {
                gate.unjudged.push(format!("no point has {metric} on both sides"));
            }
            if is_about_walls || (metric == column::THROUGHPUT_GBPS && *feared == Movement::Fall) {
                let stands_alone = is_about_walls || matching.b.summary.context.is_search;
                comparison.walls.iter().for_each(|wall| gate.judge_wall(wall, *pct, stands_alone));
            }
            gate.limits.push(JudgedThreshold { threshold: threshold.clone(), points });
        }
        gate
    }

    pub fn verdict(&self) -> GateVerdict {
        if !self.regressions.is_empty() {
            GateVerdict::Regression
        } else if self.unclear.is_empty() && self.unjudged.is_empty() {
            GateVerdict::Pass
        } else {
            GateVerdict::CannotTell
        }
    }

    /// Says in one line what was judged, and with what outcome.
    pub fn conclusion(&self) -> String {
        let describe = |JudgedThreshold { threshold, points }: &JudgedThreshold| {
            format!("{threshold} ({})", words::count(*points, "point"))
        };
        let judged = words::listed(&self.limits.iter().map(describe).collect_vec());
        let outcome = match self.verdict() {
            GateVerdict::Pass => {
                let verb = if self.limits.len() == 1 { "is" } else { "are" };
                format!(
                    "no regression: {judged} {verb} ruled out at every point of A; no other metric was judged"
                )
            }
            GateVerdict::Regression => format!("a regression: B fails the check for {judged}"),
            GateVerdict::CannotTell => {
                format!("cannot tell: the data does not decide the check for {judged}")
            }
        };
        let endless = (self.endless_in_a > 0).then(|| {
            format!(
                "at {} A's late writes land at every delay already, so nothing in B counts as a rise",
                words::count(self.endless_in_a, "point")
            )
        });
        chain!([outcome], endless, self.imitation.map(|source| format!("B's figures are {source}")))
            .join("; ")
    }

    fn note_missing_points(&mut self, matching: &Matching<'_>, walls: &[WallChange]) {
        let [a, b] = [matching.a.summary, matching.b.summary];
        self.unjudged.extend(differences::of_thresholds(matching));
        for (side, summary) in [("A", a), ("B", b)] {
            if summary.context.is_unfinished {
                self.unjudged.push(format!("{side} is unfinished; resume it"));
            }
        }
        // A search chooses its own rates, so there the wall answers for the rates that B has not tried.
        let is_judged =
            |wall: &&WallChange| b.context.is_search && matches!(wall.brackets_gbps, Some([[Some(_), _], _]));
        let judged_lines: HashSet<_> = walls.iter().filter(is_judged).map(|wall| &wall.text.name).collect();
        for point in &matching.a.unmatched {
            // A point that A's testbed could not give has nothing to move from.
            if point.status != Status::Unsupported && !judged_lines.contains(&matching.line_of(point)) {
                let label = a.sweep.label(point);
                self.unjudged.push(format!("{label}: B has no such point; run it, or choose with --where"));
            }
        }
        if matching.reuses_points_of_b {
            let unstated = a.sweep.varying.iter().filter(|name| !b.sweep.table.has(name)).join(", ");
            let cause = if unstated.is_empty() {
                String::new()
            } else {
                format!(", since it does not state {unstated}")
            };
            self.unjudged.push(format!("B has one point for several of A{cause}; choose with --where"));
        }
    }

    /// Notes what a pair lacks whatever the limit, and returns true if both its points have a result.
    fn has_results(&mut self, Pair { name, a, b, .. }: &Pair<'_>, needs_throughput: bool) -> bool {
        let has_result = |point: &Point| {
            point.status == Status::Ok && (!needs_throughput || point.has_metric(column::THROUGHPUT_GBPS))
        };
        if !has_result(a) {
            if a.status != Status::Unsupported {
                self.unjudged.push(format!("{name}: A has no result; run it again, or choose with --where"));
            }
            return false;
        }
        if !has_result(b) {
            let cause = if b.status == Status::Ok { "no throughput".into() } else { b.status.to_string() };
            self.regressions.push(format!("{name}: no result ({cause} in B)"));
            return false;
        }
        // The runs that are left can be the lucky ones, since a change may itself make runs fail.
        if share_of_runs_lost(b) > share_of_runs_lost(a) {
            self.unjudged
                .push(format!("{name}: more of its runs gave no result in B than in A; run them again"));
        }
        true
    }

    /// Returns the number of points that were judged.
    fn judge_points(&mut self, pairs: &[&Pair<'_>], comparison: &Comparison, threshold: &Threshold) -> usize {
        let Threshold { metric, feared, pct } = threshold;
        let changes = comparison.differences.iter().filter(|change| change.metric == *metric);
        let mut regressed = HashSet::new();
        for change in changes.filter(|change| change.is_regression(*feared, *pct)) {
            self.regressions.push(format!(
                "{}: {:+.1}%",
                subject(&change.point, metric),
                change.difference.change_pct
            ));
            regressed.insert(&change.point);
        }
        let mut judged = 0;
        for pair in pairs {
            let Some(test) = self.test_of(pair, threshold) else { continue };
            judged += 1;
            let subject = subject(&pair.name, metric);
            // As with failed runs, a change may itself empty the figure in its worst runs.
            if share_of_runs_with(pair.b, metric) < share_of_runs_with(pair.a, metric) {
                self.unjudged
                    .push(format!("{subject}: more runs lack the figure in B than in A; run them again"));
            }
            if let Some(outcomes) = decisive_outcomes(pair, metric) {
                self.judge_late_writes(&subject, outcomes, *feared);
            } else if test.before.value <= 0.0 {
                self.judge_from_zero(&subject, test, metric);
            } else if !regressed.contains(&pair.name) && !test.is_ruled_out(*pct) {
                let is_by_boots = pair.a.sampled_boots() > 1 || pair.b.sampled_boots() > 1;
                self.leave_open(&subject, test, is_by_boots, test.units_to_decide(*pct, pairs.len()));
            }
        }
        judged
    }

    /// Returns `None` if the pair has nothing to judge, or lacks a figure. It notes the latter.
    fn test_of(
        &mut self,
        pair: &Pair<'_>,
        Threshold { metric, feared, .. }: &Threshold,
    ) -> Option<LimitTest> {
        let Pair { name, a, b, .. } = pair;
        if IOMMU_COUNTS.contains(&metric.as_str()) && a.is_untranslated() && b.is_untranslated() {
            return None;
        }
        let problem = match (mean(metric, a, b), mean(metric, b, a)) {
            (Some(_), Some(_)) if !pair.is_comparable_in(metric) => "A and B do not count M alike".to_owned(),
            (Some(before), Some(after)) => return Some(LimitTest { before, after, feared: *feared }),
            (None, _) => format!("A has no {metric}"),
            (_, None) => format!("B has no {metric}"),
        };
        self.unjudged.push(format!("{name}: {problem}; run it again, or choose with --where"));
        None
    }

    fn judge_late_writes(&mut self, subject: &str, [in_a, in_b]: [LateWritesLanded; 2], feared: Movement) {
        let when = |worse| if worse == LateWritesLanded::Always { " at every delay" } else { "" };
        match feared {
            Movement::Rise if in_b > in_a => {
                self.regressions
                    .push(format!("{subject}: late writes land{} in B, and not in A", when(in_b)));
            }
            Movement::Fall if in_a > in_b => {
                self.regressions
                    .push(format!("{subject}: late writes land{} in A, and not in B", when(in_a)));
            }
            Movement::Rise if in_a == LateWritesLanded::Always => self.endless_in_a += 1,
            _ => {}
        }
    }

    /// No percentage applies to a figure that was zero, such as the drops of a healthy link. Any rise is too much.
    fn judge_from_zero(
        &mut self,
        subject: &str,
        LimitTest { before, after, feared }: LimitTest,
        metric: &str,
    ) {
        let change =
            format!("{subject}: from {} to {}", words::figure(before.value), words::figure(after.value));
        if metric == column::THROUGHPUT_GBPS {
            self.unjudged.push(format!(
                "{subject}: A has 0 Gbps, so it shows no {feared}; run it again, or choose with --where"
            ));
        } else if before.value < 0.0 || after.value < 0.0 {
            self.unjudged.push(format!("{change}, and no percentage applies to a figure below zero"));
        } else if feared == Movement::Rise && after.interval().is_some_and(|[low, _]| low > 0.0) {
            self.regressions.push(change);
        } else if feared == Movement::Rise && (after.value > 0.0 || after.error.is_none()) {
            self.unclear.push(format!("{change}; more runs would tell"));
        }
    }

    /// Notes a point whose change is neither shown nor ruled out. `needed` runs or boots would decide it.
    fn leave_open(&mut self, point: &str, test: LimitTest, is_by_boots: bool, needed: Option<usize>) {
        self.runs_needed = self.runs_needed.max(needed);
        let change = format!("{point}: {:+.1}%", 100.0 * (test.after.value / test.before.value - 1.0));
        let units = if is_by_boots { "boots" } else { "runs" };
        let has_one_run = test.before.error.is_none() || test.after.error.is_none();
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
    fn judge_wall(&mut self, wall: &WallChange, limit_pct: f64, stands_alone: bool) {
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
        } else if stands_alone && delivered_in_b.is_none_or(|rate| rate < least_allowed) {
            // A sweep of throughput leaves nothing open here, since each of its rates is judged as a point.
            self.unclear.push(change + "; search with finer steps, or up to a higher rate");
        }
    }
}
