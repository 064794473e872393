//! The simulator's error on published points, beside that of a constant.

use iommu_lab_model::median;
use iommu_lab_sim::{CheckedPoints, ErrorPct};
use iommu_lab_types::{IommuMode, Metrics, Settings, Source, Value, column};
use itertools::Itertools;
use serde::Serialize;

use crate::commands::published::{Published, Role};

pub struct Target {
    pub metric: &'static str,
    pub heading: &'static str,
    /// The limit for the median error on the held-out points.
    pub most_pct: f64,
}

pub const TARGETS: [Target; 4] = [
    Target { metric: column::THROUGHPUT_GBPS, heading: "Gbps", most_pct: 10.0 },
    Target { metric: column::REQUESTS_PER_S, heading: "requests/s", most_pct: 10.0 },
    Target { metric: column::MISSES_PER_MIB, heading: "misses/MiB", most_pct: 15.0 },
    Target { metric: column::MEM_READS_PER_PAGE, heading: "M", most_pct: 15.0 },
];

/// The name under which the points of all workloads with requests are scored together.
const APPLICATIONS: &str = "all applications";

#[derive(Serialize)]
pub struct Comparison {
    #[serde(flatten)]
    pub published: Published,
    pub simulated: Metrics,
    /// Every setting that was in force.
    #[serde(skip)]
    pub in_force: Settings,
    #[serde(skip)]
    pub has_requests: bool,
}

#[derive(Debug, Serialize)]
pub struct Score {
    /// This is `None` for all published points of iperf and DPDK together.
    pub experiment: Option<String>,
    pub metric: &'static str,
    pub role: Role,
    pub points: usize,
    pub median_error_pct: f64,
    pub worst_error_pct: f64,
    /// The error of a constant for each experiment, which is the median of these very points.
    pub constant_error_pct: f64,
}

pub fn error_pct(estimate: f64, published: f64) -> f64 {
    100.0 * (estimate / published - 1.0)
}

impl Comparison {
    /// Returns the simulated figure and the published one.
    pub fn pair(&self, metric: &str) -> Option<(f64, f64)> {
        Some((*self.simulated.get(metric)?, *self.published.metrics.get(metric)?))
    }
}

/// Returns each experiment's scores, and then those of all published points together.
pub fn scores(comparisons: &[Comparison]) -> Vec<Score> {
    let experiments = comparisons
        .iter()
        .map(|point| Some(point.published.experiment.as_str()))
        .unique()
        .chain([Some(APPLICATIONS), None]);
    let cases = itertools::iproduct!(experiments, [Role::HeldOut, Role::Calibration], &TARGETS);
    cases
        .filter_map(|(experiment, role, target)| score(comparisons, experiment, role, target.metric))
        .collect()
}

/// Returns the span of one sweep's points, and the errors that simulated rows like them state. Those are of the
/// translated points, since the others are easy. The median leaves out those that the machine was calibrated on.
pub fn checked(sweep: &[Comparison]) -> CheckedPoints {
    let error_in_one = |metric: &str| {
        let is_translated = |point: &&Comparison| {
            point.in_force.get(column::IOMMU).and_then(Value::as_name).is_some_and(IommuMode::translates)
        };
        let errors = |is_wanted: fn(Role) -> bool| {
            let points = sweep.iter().filter(is_translated).filter(|point| is_wanted(point.published.role));
            let pairs = points.filter_map(|point| point.pair(metric));
            ErrorPct::of(pairs.map(|(simulated, published)| error_pct(simulated, published)))
        };
        let all = errors(|_| true)?;
        Some(ErrorPct { median: errors(|role| role == Role::HeldOut).unwrap_or(all).median, ..all })
    };
    let error_in =
        |metrics: [&str; 2]| metrics.into_iter().filter_map(error_in_one).reduce(ErrorPct::or_larger);
    let (preset, of) = sweep
        .first()
        .map(|point| (point.published.preset.clone(), point.published.experiment.clone()))
        .unwrap_or_default();
    CheckedPoints {
        preset,
        of,
        throughput_error: error_in([column::THROUGHPUT_GBPS, column::REQUESTS_PER_S]),
        misses_error: error_in([column::MISSES_PER_MIB, column::MEM_READS_PER_PAGE]),
        ..CheckedPoints::spanning(&sweep.iter().map(|point| &point.in_force).collect_vec())
    }
}

fn score(all: &[Comparison], experiment: Option<&str>, role: Role, metric: &'static str) -> Option<Score> {
    let chosen = all.iter().filter(|point| {
        point.published.role == role
            && match experiment {
                None => point.published.source == Source::Published && !point.has_requests,
                Some(APPLICATIONS) => point.has_requests,
                Some(name) => point.published.experiment == name,
            }
    });
    let sweeps =
        chosen.filter_map(|point| Some((&point.published.experiment, point.pair(metric)?))).into_group_map();
    let mut errors = Vec::new();
    let mut constant_errors = Vec::new();
    for pairs in sweeps.values() {
        let constant = median(pairs.iter().map(|(_, published)| *published))?;
        errors.extend(pairs.iter().map(|(simulated, published)| error_pct(*simulated, *published).abs()));
        constant_errors.extend(pairs.iter().map(|(_, published)| error_pct(constant, *published).abs()));
    }
    Some(Score {
        experiment: experiment.map(Into::into),
        metric,
        role,
        points: errors.len(),
        worst_error_pct: errors.iter().copied().reduce(f64::max)?,
        median_error_pct: median(errors)?,
        constant_error_pct: median(constant_errors)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calibration_points_stay_out_and_each_experiment_has_its_own_constant() {
        let point = |(experiment, role, simulated, published): (&str, Role, f64, f64)| {
            let metrics = |gbps| Metrics::from([(column::THROUGHPUT_GBPS.to_owned(), gbps)]);
            let (preset, settings, time_s, reference) = Default::default();
            let (experiment, simulated, metrics) =
                (experiment.into(), metrics(simulated), metrics(published));
            Comparison {
                published: Published {
                    experiment,
                    preset,
                    settings,
                    time_s,
                    role,
                    source: Source::Published,
                    reference,
                    metrics,
                },
                simulated,
                in_force: Settings::new(),
                has_requests: false,
            }
        };
        let points = [
            ("a", Role::HeldOut, 125.0, 100.0),
            ("a", Role::HeldOut, 150.0, 300.0),
            ("a", Role::Calibration, 900.0, 100.0),
            ("b", Role::HeldOut, 8.0, 8.0),
        ];
        let all = score(&points.map(point), None, Role::HeldOut, column::THROUGHPUT_GBPS).unwrap();
        assert_eq!((all.points, all.median_error_pct, all.worst_error_pct), (3, 25.0, 50.0));
        assert_eq!(all.constant_error_pct.round(), 33.0);
    }
}
