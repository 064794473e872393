//! What a reader should know before trusting a summary: weak intervals, odd runs and missing ones.

use std::fmt;

use iommu_lab_model::ENOUGH_UNITS;
use iommu_lab_types::catalogue::{self, Metric, Use};
use itertools::Itertools;
use strum::IntoEnumIterator;

use super::{Point, Sweep};
use crate::{RunContext, words};

const MAX_CAUTIONS_NAMED: usize = 4;

/// Why a point's interval is missing, or says less than it seems to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumIter)]
enum IntervalProblem {
    OneRun,
    FewRuns,
    FewBoots,
    OneBoot,
    BootsFromResuming,
    FewTestbeds,
}

/// Says how many points have one kind of weak interval.
#[derive(Debug, Clone, Copy)]
pub struct IntervalNote {
    problem: IntervalProblem,
    affected_points: usize,
    all_points: usize,
}

impl IntervalProblem {
    fn affects(self, point: &Point) -> bool {
        let is_few = |units: usize| (2..ENOUGH_UNITS).contains(&units);
        let testbeds = point.testbeds().count();
        match self {
            Self::FewTestbeds => is_few(testbeds),
            _ if testbeds > 1 => false,
            Self::OneRun => point.runs < 2,
            Self::FewRuns => point.sampled_boots() < 2 && is_few(point.runs),
            Self::FewBoots => is_few(point.sampled_boots()),
            Self::OneBoot => point.boots == 1 && point.runs > 1,
            Self::BootsFromResuming => point.boots > point.sampled_boots(),
        }
    }

    /// Returns the words that follow "the point has".
    fn describe(self) -> String {
        let too_few = |units| {
            format!(
                "too few {units} for a firm interval: under {ENOUGH_UNITS}, it is wide and assumes a normal spread"
            )
        };
        match self {
            Self::OneRun => format!("one run, too few for an interval; `runs = {ENOUGH_UNITS}` gives one"),
            Self::FewRuns => too_few("runs"),
            Self::FewBoots => too_few("boots"),
            Self::FewTestbeds => format!("runs from several testbeds, each of which is one sample, and {}", too_few("of them")),
            Self::OneBoot => "all its runs from one boot, so its interval leaves out how boots differ; `boots` spreads them over several".into(),
            Self::BootsFromResuming => "runs from further boots only because the run was resumed or extended, so its interval goes by runs, and leaves out how boots differ".into(),
        }
    }
}

impl IntervalNote {
    /// Whether the intervals rest on too few runs or boots. A fit's intervals then do too.
    pub fn is_about_few_samples(self) -> bool {
        matches!(
            self.problem,
            IntervalProblem::FewRuns | IntervalProblem::FewBoots | IntervalProblem::FewTestbeds
        )
    }
}

impl fmt::Display for IntervalNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let problem = self.problem.describe();
        match (self.affected_points, self.all_points) {
            (_, 1) => write!(f, "the point has {problem}"),
            (affected, all) if affected == all => write!(f, "every point has {problem}"),
            (1, all) => write!(f, "1 of {all} points has {problem}"),
            (affected, all) => write!(f, "{affected} of {all} points have {problem}"),
        }
    }
}

/// Returns what limits the intervals. A paper's points have no runs to judge.
pub fn interval_notes(sweep: &Sweep) -> Vec<IntervalNote> {
    let points =
        sweep.ok_points().map(|(_, point)| point).filter(|point| !point.is_published()).collect_vec();
    let note = |problem: IntervalProblem| IntervalNote {
        problem,
        affected_points: points.iter().filter(|point| problem.affects(point)).count(),
        all_points: points.len(),
    };
    IntervalProblem::iter().map(note).filter(|note| note.affected_points > 0).collect()
}

/// Returns a line for each point whose runs deserve a second look. None of its runs is dropped.
pub fn cautions(sweep: &Sweep) -> Vec<String> {
    let line = |point: &Point| {
        let label = point.describe(&sweep.varying);
        let cautions = words::some_of(&point.cautions, MAX_CAUTIONS_NAMED);
        if label.is_empty() { cautions } else { format!("{label}: {cautions}") }
    };
    sweep.points.iter().filter(|point| !point.cautions.is_empty()).map(line).collect()
}

/// Says, as a clause, where a metric comes from fewer runs than its point has. It names the point with the fewest.
pub fn from_only_some_runs(sweep: &Sweep, metric: &str) -> Option<String> {
    let points = sweep.ok_points().filter_map(|(_, point)| Some((point, point.only_some_runs(metric)?)));
    let points = points.collect_vec();
    let (point, runs) = points.iter().min_by_key(|(point, _)| point.runs_with(metric))?;
    let others = match points.len() - 1 {
        0 => String::new(),
        more => format!(", and from only some at {}", words::count(more, "other point")),
    };
    Some(format!(
        "{} is from {runs}{}{others}",
        words::noun(metric),
        words::at(&point.describe(&sweep.varying))
    ))
}

/// Returns the label of each point that has failed or unsupported runs, with the reason.
pub fn missing_runs(sweep: &Sweep) -> Vec<(String, &str)> {
    let with_reason = sweep.points.iter().filter_map(|point| Some((point, point.reason.as_deref()?)));
    with_reason.map(|(point, reason)| (sweep.label(point), reason)).collect()
}

/// Adds a caution to each point that has not reached the experiment's `precision`.
pub(super) fn note_missed_precision(sweep: &mut Sweep, context: &RunContext) {
    let Some(pct) = context.precision_pct else { return };
    for point in &mut sweep.points {
        for Metric { name, .. } in catalogue::metrics_for(Use::Precision) {
            if point.estimate(name).is_some_and(|estimate| !estimate.is_within(pct)) {
                let runs = words::count(point.runs_with(name), "run");
                point.cautions.push(format!("{name} is not within ±{pct}% after {runs}"));
            }
        }
    }
}
