//! Follows the metrics of one experiment over many runs, and says where they step or slide.

mod inexact;
mod series;
mod shift;

use iommu_lab_model::trend::LEAST_RUNS;
use iommu_lab_types::catalogue::{self, Use};
use iommu_lab_types::{Source, column};
use itertools::{Itertools, chain};

use crate::{AnalysisError, Result, Side, words};
use inexact::Inexact;
pub use series::Series;
pub use shift::Shift;

/// The chance that noise alone gives any step or slide, however many metrics and points there are.
const FALSE_ALARMS: f64 = 0.05;
const MAX_NAMED: usize = 5;
/// A point whose figures differ by more than this is named, even if no step or slide explains that.
const ERRATIC_RATIO: f64 = 1.25;

pub struct Run<'a> {
    /// Its path, as it was given.
    pub name: String,
    /// Its value of the label that the runs go by, or else when it began.
    pub label: Option<String>,
    pub side: Side<'a>,
}

pub struct Trend {
    pub source: Option<Source>,
    pub metrics: Vec<MetricTrend>,
    pub steps: Vec<Shift>,
    pub slides: Vec<Shift>,
    pub warnings: Vec<String>,
    inexact: Inexact,
    run_count: usize,
}

pub struct MetricTrend {
    pub metric: String,
    pub points: Vec<Series>,
    /// What the points have in common, in percent, if there are enough of them.
    pub overall: Option<Series>,
}

impl Run<'_> {
    /// Returns its name, with its label.
    pub fn describe(&self) -> String {
        self.label.as_ref().map_or_else(|| self.name.clone(), |label| format!("{} ({label})", self.name))
    }
}

impl Trend {
    /// Takes the runs in order. Without `chosen` metrics, it follows those that `compare` shows, and the CPU's cost.
    pub fn of(runs: &[Run<'_>], chosen: &[String]) -> Result<Self> {
        let source = common_source(runs)?;
        let [of_points, of_walls] = [false, true].map(|is_of_walls| series::point_names(runs, is_of_walls));
        let (mut metrics, mut inexact) = (Vec::new(), Inexact::default());
        for metric in
            if chosen.is_empty() { usual_metrics(runs) } else { chosen.iter().unique().cloned().collect() }
        {
            let points = series::of_points(
                runs,
                if metric == column::WALL_GBPS { &of_walls } else { &of_points },
                &metric,
            );
            inexact.add(runs, &of_points, &metric);
            if !points.is_empty() {
                metrics.push(MetricTrend { overall: series::of_all(&points, runs.len()), metric, points });
            }
        }
        let longest = metrics.iter().flat_map(|trend| &trend.points).map(|series| series.figures.len()).max();
        if longest.is_none_or(|longest| longest < runs.len().min(2)) && inexact.is_empty() {
            let problem = "no point has such a figure in two of the runs; name runs of one experiment that have results";
            return Err(AnalysisError::Input(problem.into()));
        }
        let mut shifts = Vec::new();
        for (position, trend) in metrics.iter().enumerate() {
            // The first metric matters most, and gets half of the chance.
            let share = match (position, metrics.len()) {
                (_, 1) => 1.0,
                (0, _) => 0.5,
                (_, all) => 0.5 / (all - 1) as f64,
            };
            shifts.extend(shift::find(trend, runs, FALSE_ALARMS * share));
        }
        let warnings = warnings(runs, &metrics, &shifts, &inexact);
        let (steps, slides) = shifts.into_iter().partition(|shift| shift.is_step);
        Ok(Self { source, metrics, steps, slides, warnings, inexact, run_count: runs.len() })
    }

    /// Whether any point has enough runs for a step or a slide to be found.
    fn has_enough_runs(&self) -> bool {
        self.metrics.iter().flat_map(|trend| &trend.points).any(|series| series.figures.len() >= LEAST_RUNS)
    }

    /// Counts the points whose first metric has no figure in the last run.
    fn points_lost(&self) -> usize {
        let points = self.metrics.iter().take(1).flat_map(|trend| &trend.points);
        points.filter(|series| series.figures.last().is_some_and(|(run, _)| run + 1 < self.run_count)).count()
    }

    /// Whether finding nothing says that nothing has changed.
    pub fn can_tell(&self) -> bool {
        (self.has_enough_runs() || self.is_all_zero())
            && self.points_lost() == 0
            && self.inexact.risen.is_empty()
    }

    /// Whether there is nothing to follow because the cost is 0 throughout, as the exposure of strict mode is.
    fn is_all_zero(&self) -> bool {
        self.metrics.is_empty() && self.inexact.risen.is_empty() && self.inexact.bounded.is_empty()
    }

    /// Says in one sentence what was found, and in what.
    pub fn headline(&self) -> String {
        let mark = match self.source {
            None | Some(Source::Measured) => String::new(),
            Some(source) => format!("{}: ", words::capitalised(&source.to_string())),
        };
        let runs = words::count(self.run_count, "run");
        if self.is_all_zero() {
            let points = words::some_of(&self.inexact.always_zero, MAX_NAMED);
            return format!("{mark}In {runs}, these stay at 0: {points}.");
        }
        let (risen, in_others) = match &self.inexact.risen[..] {
            [] => (String::new(), ""),
            risen => (format!("{}. ", words::some_of(risen, MAX_NAMED)), " in the figures above zero"),
        };
        if !self.has_enough_runs() {
            return format!(
                "{mark}{risen}Too few runs to look for a step or a slide: that takes {LEAST_RUNS} exact figures above zero of one point. `iommu-lab compare` judges two."
            );
        }
        let count = |shifts: &[Shift], noun| {
            if shifts.is_empty() { format!("no {noun}") } else { words::count(shifts.len(), noun) }
        };
        let metrics = words::listed(&self.metrics.iter().map(|trend| trend.metric.clone()).collect_vec());
        let lost = match self.points_lost() {
            0 => String::new(),
            points => format!(
                " But the last run has no result above zero, or only a lower bound, at {} that earlier runs have.",
                words::count(points, "point")
            ),
        };
        format!(
            "{mark}{risen}In {runs}, {} and {} stand out from the noise{in_others}.{lost} Followed: {metrics}.",
            count(&self.steps, "step"),
            count(&self.slides, "slide")
        )
    }
}

fn common_source(runs: &[Run<'_>]) -> Result<Option<Source>> {
    let of_run = |run: &'_ Run<'_>| {
        run.side.summary.sweep.ok_points().map(|(_, point)| (point.source, run.name.clone())).collect_vec()
    };
    let sources = runs.iter().flat_map(of_run).unique_by(|(source, _)| *source).collect_vec();
    if sources.len() > 1 {
        let listed =
            sources.iter().map(|(source, name)| format!("{name}: {}", words::source(*source))).join("; ");
        return Err(AnalysisError::Input(format!(
            "the runs have different sources ({listed}); name only those of one"
        )));
    }
    Ok(sources.first().and_then(|(source, _)| *source))
}

fn usual_metrics(runs: &[Run<'_>]) -> Vec<String> {
    let last = runs.iter().map(|run| run.side.summary).rfind(|summary| summary.sweep.has_results());
    let wall = last.filter(|summary| !summary.walls.is_empty()).map(|_| column::WALL_GBPS);
    let main = last.map(|summary| summary.main_metric());
    let compared = catalogue::metrics_for(Use::Compare).map(|metric| metric.name).collect_vec();
    let cpu = [column::CPU_CORES_PER_100_GBPS, column::CPU_PCT_PER_100_GBPS];
    chain!(main, wall, compared, cpu).unique().map(String::from).collect()
}

fn warnings(runs: &[Run<'_>], metrics: &[MetricTrend], shifts: &[Shift], inexact: &Inexact) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut warn = |text: &str, names: Vec<String>| {
        if !names.is_empty() {
            warnings.push(format!("{text}: {}", words::some_of(&names, MAX_NAMED)));
        }
    };
    let series_where = |is_wanted: &dyn Fn(&Series) -> bool| {
        let of_metric = |trend: &MetricTrend| {
            let wanted = trend.points.iter().filter(|series| is_wanted(series));
            wanted.map(|series| format!("{} at {}", trend.metric, series.name)).collect_vec()
        };
        metrics.iter().flat_map(of_metric).collect_vec()
    };
    warn("lower bounds are left out", inexact.bounded.clone());
    let without_result = runs.iter().filter(|run| !run.side.summary.sweep.has_results());
    warn("these runs have no result", without_result.map(|run| run.name.clone()).collect());
    let with_result = runs.iter().filter(|run| run.side.summary.sweep.has_results()).count();
    warn(
        "some runs have no exact figure above zero, and are left out, for",
        series_where(&|series| series.figures.len() < with_result),
    );
    let mut erratic = Vec::new();
    for trend in metrics.iter().filter(|trend| shifts.iter().all(|shift| shift.metric != trend.metric)) {
        for series in &trend.points {
            let (least, most) = series.values().into_iter().minmax().into_option().unwrap_or_default();
            if most > ERRATIC_RATIO * least {
                erratic.push(format!(
                    "{} at {}, from {} to {}",
                    trend.metric,
                    series.name,
                    words::figure(least),
                    words::figure(most)
                ));
            }
        }
    }
    warn("these vary widely, through odd runs or changes that so few runs cannot place", erratic);
    if runs.len() >= LEAST_RUNS {
        warn(
            "not judged, since too few runs have it",
            series_where(&|series| series.figures.len() < LEAST_RUNS),
        );
    }
    let machines = runs
        .iter()
        .map(|run| run.side.origin.testbed())
        .filter(|name| !name.is_empty())
        .unique()
        .collect_vec();
    if machines.len() > 1 {
        warn(
            "the runs come from several testbeds, whose differences can pass for a step or hide one",
            machines,
        );
    }
    warnings
}
