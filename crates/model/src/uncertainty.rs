//! How sure the constants are, and so whatever follows from them.

use itertools::Itertools;
use serde::Serialize;
use statrs::distribution::{ContinuousCDF, FisherSnedecor};

use crate::estimate::{ALPHA, SEED, deviation, draw, resamples, t_quantile};
use crate::least_squares::Problem;
use crate::{Candidate, Ceiling, Interval, Repeats, Sample};

/// A resample is fitted in about this many passes over its points.
const PASSES: usize = 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
pub enum IntervalMethod {
    #[strum(to_string = "bootstrap")]
    Bootstrap,
    /// From the points' scatter about the curve, where they were not repeated.
    #[strum(to_string = "profile likelihood")]
    Profile,
    /// The wider ends of the two, where the repeats do not explain the scatter or a constant is at 0.
    #[strum(to_string = "bootstrap, widened to the profile likelihood")]
    Both,
}

#[derive(Debug, Clone)]
pub(crate) struct Uncertainty {
    best: Ceiling,
    /// The fit to each resample.
    replicas: Vec<Ceiling>,
    /// The interval's reach, in standard deviations of the replicas.
    reach: f64,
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
            return Self { best, replicas: Vec::new(), reach: 0.0, region: problem.region() };
        }
        // Points that shared their boots are resampled together, since a slow boot slows them all.
        let alone = |at: usize| runs[at].throughput.boots.is_empty().then_some(at);
        let strata = (0..runs.len()).into_group_map_by(|at| (alone(*at), &runs[*at].throughput.boots));
        let strata = strata.into_values().sorted().collect_vec();
        let freedoms =
            strata.iter().map(|points| runs[points[0]].throughput.units() as f64 - 1.0).collect_vec();
        let (freedom, least) =
            (freedoms.iter().sum(), freedoms.iter().copied().fold(f64::INFINITY, f64::min));

        let mut random = fastrand::Rng::with_seed(SEED);
        let draws = runs.iter().map(|point| point.throughput.runs() + PASSES).sum();
        let (mut again, mut counts, mut noise) = (samples.to_vec(), Vec::new(), 0.0);
        let replica = |_| {
            for points in &strata {
                counts.resize(runs[points[0]].throughput.units(), 0);
                draw(&mut random, &mut counts);
                points.iter().for_each(|at| again[*at] = runs[*at].resampled(&counts));
            }
            let moved = again.iter().zip(samples).map(|(new, old)| best.error_pct(new) - best.error_pct(old));
            noise += moved.map(|pct| pct * pct).sum::<f64>() / samples.len() as f64;
            Problem::new(&again, best.page_bytes).solve_quickly()
        };
        let replicas = (0..resamples(draws)).map(replica).collect_vec();

        let spare = samples.len() as f64 - 2.0;
        let scatter = samples.iter().map(|sample| best.error_pct(sample).powi(2)).sum::<f64>() / spare;
        let allowed = FisherSnedecor::new(spare.min(1000.0), f64::min(freedom, 1000.0))
            .map_or(1.0, |f| f.inverse_cdf(1.0 - ALPHA));
        let needs_region =
            scatter > allowed * noise / replicas.len() as f64 || best.l0.0 == 0.0 || best.lm.0 == 0.0;
        // Resampling k units gives (k - 1) / k of their variance.
        let reach = t_quantile(ALPHA, freedom) * (1.0 + 1.0 / least).sqrt();
        Self { best, replicas, reach, region: if needs_region { problem.region() } else { Vec::new() } }
    }

    pub fn method(&self) -> IntervalMethod {
        match (self.replicas.is_empty(), self.region.is_empty()) {
            (true, _) => IntervalMethod::Profile,
            (false, true) => IntervalMethod::Bootstrap,
            (false, false) => IntervalMethod::Both,
        }
    }

    /// The 95% interval of a figure that is never negative.
    pub fn interval(&self, figure: impl Fn(&Ceiling) -> f64) -> Option<Interval> {
        let (best, replicas) = (figure(&self.best), self.replicas.iter().map(&figure).collect_vec());
        let reach = if replicas.is_empty() { 0.0 } else { self.reach * deviation(&replicas) };
        let ends = self.region.iter().map(&figure).chain([best - reach, best + reach]);
        let (low, high) = ends.minmax_by(f64::total_cmp).into_option()?;
        (reach.is_finite() && !low.is_nan() && high.is_finite()).then_some([low.max(0.0), high.max(0.0)])
    }
}

impl Runs<'_> {
    fn resampled(&self, counts: &[u32]) -> Sample {
        let throughput = self.throughput.median_with(counts).filter(|gbps| *gbps > 0.0);
        Sample {
            m: self.m.and_then(|m| m.median_with(counts)).unwrap_or(self.sample.m),
            throughput: throughput.map_or(self.sample.throughput, iommu_lab_types::Gbps),
        }
    }
}
