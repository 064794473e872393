//! The uncertainty of the fitted constants, and of any figure that follows from them.

use itertools::Itertools;
use serde::Serialize;
use statrs::distribution::{ContinuousCDF, FisherSnedecor};

use crate::estimate::{ALPHA, standard_deviation, t_quantile};
use crate::least_squares::Problem;
use crate::resampling::{SEED, draw, resamples};
use crate::{Candidate, Ceiling, Interval, Repeats, Sample};

/// A resample is fitted in about this many passes over its points.
const PASSES: usize = 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
pub enum IntervalMethod {
    #[strum(to_string = "bootstrap")]
    Bootstrap,
    /// The interval follows from the points' scatter about the curve, since they were not repeated.
    #[strum(to_string = "profile likelihood")]
    Profile,
    /// The wider ends of the two are taken, where the repeats do not explain the scatter or a constant is at 0.
    #[strum(to_string = "bootstrap, widened to the profile likelihood")]
    Both,
}

#[derive(Debug, Clone)]
pub(crate) struct Uncertainty {
    best: Ceiling,
    /// The fit to each resample.
    replicas: Vec<Ceiling>,
    /// Half the interval's width, in standard deviations of the replicas.
    margin: f64,
    /// The edge of the constants that the scatter allows.
    region: Vec<Ceiling>,
}

/// A point's runs. M was counted in the same ones as the throughput, or is taken as it stands.
struct Runs<'a> {
    throughput: &'a Repeats,
    m: Option<&'a Repeats>,
    sample: Sample,
}

impl Uncertainty {
    pub fn of(problem: &Problem<'_>, best: Ceiling, used: &[&Candidate], samples: &[Sample]) -> Self {
        let runs = used.iter().zip(samples).map(|(point, sample)| {
            let throughput = &point.throughput_runs;
            let is_paired = |m: &&Repeats| m.runs() == throughput.runs() && m.boots == throughput.boots;
            Runs { throughput, m: Some(&point.m_runs).filter(is_paired), sample: *sample }
        });
        let runs = runs.collect_vec();
        if runs.iter().any(|point| point.throughput.units() < 2) {
            return Self { best, replicas: Vec::new(), margin: 0.0, region: problem.region() };
        }
        let strata = strata(&runs);
        let freedoms =
            strata.iter().map(|points| runs[points[0]].throughput.units() as f64 - 1.0).collect_vec();
        let freedom: f64 = freedoms.iter().sum();
        let least_freedom = freedoms.iter().copied().fold(f64::INFINITY, f64::min);
        let Bootstrap { replicas, noise } = Bootstrap::of(best, &runs, &strata);

        // An F test tells whether the points scatter about the curve more than their repeats explain.
        let scatter_freedom = samples.len() as f64 - 2.0;
        let scatter =
            samples.iter().map(|sample| best.error_pct(sample).powi(2)).sum::<f64>() / scatter_freedom;
        let allowed_ratio = FisherSnedecor::new(scatter_freedom.min(1000.0), freedom.min(1000.0))
            .map_or(1.0, |f| f.inverse_cdf(1.0 - ALPHA));
        let needs_region = scatter > allowed_ratio * noise || best.l0.0 == 0.0 || best.lm.0 == 0.0;
        // Resampling k units gives (k - 1) / k of their variance.
        let margin = t_quantile(ALPHA, freedom) * (1.0 + 1.0 / least_freedom).sqrt();
        Self { best, replicas, margin, region: if needs_region { problem.region() } else { Vec::new() } }
    }

    pub fn method(&self) -> IntervalMethod {
        match (self.replicas.is_empty(), self.region.is_empty()) {
            (true, _) => IntervalMethod::Profile,
            (false, true) => IntervalMethod::Bootstrap,
            (false, false) => IntervalMethod::Both,
        }
    }

    /// Returns the 95% interval of a figure that is never negative.
    pub fn interval(&self, figure: impl Fn(&Ceiling) -> f64) -> Option<Interval> {
        let best = figure(&self.best);
        let replicas = self.replicas.iter().map(&figure).collect_vec();
        let margin = if replicas.is_empty() { 0.0 } else { self.margin * standard_deviation(&replicas) };
        let ends = self.region.iter().map(&figure).chain([best - margin, best + margin]);
        let (low, high) = ends.minmax_by(f64::total_cmp).into_option()?;
        (margin.is_finite() && !low.is_nan() && high.is_finite()).then_some([low.max(0.0), high.max(0.0)])
    }
}

/// Groups the indices of the points that shared their boots. Those are resampled together, since a slow boot
/// slows them all. A point whose units are runs is a group of its own.
fn strata(runs: &[Runs<'_>]) -> Vec<Vec<usize>> {
    let key = |index: &usize| {
        let boots = &runs[*index].throughput.boots;
        (boots.is_empty().then_some(*index), boots)
    };
    (0..runs.len()).into_group_map_by(key).into_values().sorted().collect()
}

struct Bootstrap {
    /// The fit to each resample.
    replicas: Vec<Ceiling>,
    /// The mean square of how far resampling moves a point's error, which is in percent.
    noise: f64,
}

impl Bootstrap {
    fn of(best: Ceiling, runs: &[Runs<'_>], strata: &[Vec<usize>]) -> Self {
        let mut random = fastrand::Rng::with_seed(SEED);
        let draws = runs.iter().map(|point| point.throughput.runs() + PASSES).sum();
        let mut resampled = runs.iter().map(|point| point.sample).collect_vec();
        let mut counts = Vec::new();
        let mut replicas = Vec::new();
        let mut total_noise = 0.0;
        for _ in 0..resamples(draws) {
            for points in strata {
                counts.resize(runs[points[0]].throughput.units(), 0);
                draw(&mut random, &mut counts);
                for index in points {
                    resampled[*index] = runs[*index].resampled(&counts);
                }
            }
            let moves = resampled
                .iter()
                .zip(runs)
                .map(|(new, old)| best.error_pct(new) - best.error_pct(&old.sample));
            total_noise += moves.map(|pct| pct * pct).sum::<f64>() / runs.len() as f64;
            replicas.push(Problem::new(&resampled, best.page_bytes).solve_quickly());
        }
        Self { noise: total_noise / replicas.len() as f64, replicas }
    }
}

impl Runs<'_> {
    /// Returns the point when each of its units counts as often as `counts` says.
    fn resampled(&self, counts: &[u32]) -> Sample {
        let throughput = self.throughput.median_with(counts).filter(|gbps| *gbps > 0.0);
        Sample {
            m: self.m.and_then(|m| m.median_with(counts)).unwrap_or(self.sample.m),
            throughput: throughput.map_or(self.sample.throughput, iommu_lab_types::Gbps),
        }
    }
}
