//! Follows each point of an experiment from one run to the next.

use indexmap::IndexMap;
use iommu_lab_model::median;
use iommu_lab_types::{Settings, Value, column, describe};
use itertools::Itertools;

use super::Run;
use crate::findings::IOMMU_COUNTS;
use crate::{Point, shared_factors};

/// The name of the one point of an experiment that sweeps nothing.
pub(super) const ONLY_POINT: &str = "the one point";
/// It stands for a kernel whose name changes from run to run, as a nightly build's does.
const OWN_KERNEL: &str = "each run's own";
/// With fewer points, their median says no more than each does.
const LEAST_FOR_A_MEDIAN: usize = 3;
/// A point that is missing from more of the runs would move the median by coming and going.
const LEAST_SHARE_OF_RUNS: f64 = 0.8;

/// One metric of one point, or of all of them.
#[derive(Debug, Clone)]
pub struct Series {
    pub name: String,
    /// The index of each run that has a figure above zero, with that figure.
    pub figures: Vec<(usize, f64)>,
}

impl Series {
    pub fn values(&self) -> Vec<f64> {
        self.figures.iter().map(|(_, figure)| *figure).collect()
    }
}

/// Returns for each run the name of each of its points. As in `compare`, points go by the factors that are swept.
/// The rate is left out of a wall's name, and of a search's, whose rates differ from run to run.
pub(super) fn point_names(runs: &[Run<'_>], is_of_walls: bool) -> Vec<Vec<String>> {
    let sweeps = runs.iter().map(|run| &run.side.summary.sweep).collect_vec();
    let factors = shared_factors(&sweeps.iter().copied().filter(|sweep| sweep.has_results()).collect_vec());
    let is_without_rate = is_of_walls || runs.iter().any(|run| run.side.summary.context.is_search);
    let kernels =
        sweeps.iter().map(|sweep| sweep.table.distinct_texts(column::KERNEL).collect_vec()).collect_vec();
    let is_in_every_run =
        |kernel: &&str| kernels.iter().all(|of_run| of_run.is_empty() || of_run.contains(kernel));
    let mut names = Vec::new();
    for (sweep, own_kernels) in sweeps.iter().zip(&kernels) {
        let own_kernel =
            own_kernels.iter().copied().filter(|kernel| !is_in_every_run(kernel)).exactly_one().ok();
        let name = |point: &Point| {
            let swept = factors
                .iter()
                .chain(&sweep.varying)
                .filter(|name| !is_without_rate || *name != column::RATE_GBPS);
            let mut settings: Settings =
                swept.filter_map(|name| Some((name.clone(), point.setting(name)?))).collect();
            if let Some(kernel) = settings.get_mut(column::KERNEL)
                && own_kernel.is_some_and(|own| kernel.as_str() == Some(own))
            {
                *kernel = Value::text(OWN_KERNEL);
            }
            if settings.is_empty() { ONLY_POINT.to_owned() } else { describe(&settings) }
        };
        names.push(sweep.points.iter().map(name).collect());
    }
    names
}

/// Returns each point of a run that has the metric, with its index and its median.
pub(super) fn figures_of<'a>(run: &Run<'a>, metric: &str) -> impl Iterator<Item = (usize, &'a Point, f64)> {
    let is_zero_by_design = move |point: &Point| IOMMU_COUNTS.contains(&metric) && point.is_untranslated();
    let points =
        run.side.summary.comparable_points().into_iter().filter(move |(_, point)| !is_zero_by_design(point));
    points.filter_map(move |(index, point)| Some((index, point, point.median(metric)?)))
}

/// Returns a series for each point that has the metric. A logarithm needs figures above zero, so others are left out.
/// So are lower bounds, whose changes say nothing of the figure.
pub(super) fn of_points(runs: &[Run<'_>], names: &[Vec<String>], metric: &str) -> Vec<Series> {
    let mut by_name: IndexMap<&String, Vec<(usize, f64)>> = IndexMap::new();
    for (index, (run, names)) in runs.iter().zip(names).enumerate() {
        let summary = run.side.summary;
        let figures = if metric == column::WALL_GBPS {
            let settled = summary.walls.iter().filter(|wall| wall.is_settled);
            settled.filter_map(|wall| Some((*wall.points.first()?, wall.below?.gbps))).collect_vec()
        } else {
            let exact = figures_of(run, metric).filter(|(_, point, _)| !point.is_lower_bound(metric));
            exact.map(|(index, _, figure)| (index, figure)).collect_vec()
        };
        for (point, figure) in
            figures.into_iter().filter(|(_, figure)| *figure > 0.0).unique_by(|(point, _)| &names[*point])
        {
            by_name.entry(&names[point]).or_default().push((index, figure));
        }
    }
    by_name.into_iter().map(|(name, figures)| Series { name: name.clone(), figures }).collect()
}

/// Returns what the points have in common: for each run the median of their figures, each in percent of its own
/// mean. Noise cancels in it, so it shows a small change that all points share.
pub(super) fn of_all(points: &[Series], runs: usize) -> Option<Series> {
    let is_steady = |series: &&Series| series.figures.len() as f64 >= LEAST_SHARE_OF_RUNS * runs as f64;
    let steady = points.iter().filter(is_steady).collect_vec();
    if steady.len() < LEAST_FOR_A_MEDIAN {
        return None;
    }
    let mut by_run = vec![Vec::new(); runs];
    for series in &steady {
        let mean = series.values().iter().sum::<f64>() / series.figures.len() as f64;
        for (run, figure) in &series.figures {
            by_run[*run].push(100.0 * figure / mean);
        }
    }
    let figures =
        by_run.into_iter().enumerate().filter_map(|(run, shares)| Some((run, median(shares)?))).collect();
    Some(Series { name: format!("the median of {} points", steady.len()), figures })
}
