//! How far a machine's figures are from the given ones.

use std::time::Duration;

use iommu_lab_types::{Metrics, column};
use rayon::prelude::*;

use super::Observation;
use crate::machine::Machine;
use crate::outcome::Outcome;
use crate::scenario::Scenario;
use crate::trial::{Schedule, TranslationFault, simulate, simulate_briefly};

/// Every trial has the same seed, so that two machines differ by their values and not by chance.
const SCHEDULE: Schedule =
    Schedule { warmup: Duration::from_secs(5), duration: Duration::from_secs(10), seed: 1 };
/// An error beyond this counts by its size and not by its square, so that one odd point cannot bend the fit.
const OUTLIER: f64 = 0.05;
/// No figure is taken to be surer than this.
const LEAST_NOISE: f64 = 0.01;
/// A larger misfit is the model's own, and no noise.
const MOST_NOISE: f64 = 0.03;
/// A change is real if it moves the misfit by the square of two standard deviations.
const SIGNIFICANT: f64 = 4.0;

/// A figure that is fitted.
struct Figure {
    metric: &'static str,
    weight: f64,
    /// It is added to both sides, so that the ratio of two tiny figures counts for little.
    floor: f64,
    is_a_count: bool,
}

/// The CPU's load and the drops are modelled less well than the rest, and only settle what those leave open.
const BESIDE_WORK: [Figure; 4] = [
    Figure { metric: column::MISSES_PER_MIB, weight: 1.0, floor: 5.0, is_a_count: true },
    Figure { metric: column::MEM_READS_PER_PAGE, weight: 1.0, floor: 0.02, is_a_count: true },
    Figure { metric: column::CPU_BUSY_CORES, weight: 0.3, floor: 0.05, is_a_count: false },
    Figure { metric: column::DROP_PCT, weight: 0.05, floor: 0.1, is_a_count: false },
];

#[derive(Clone)]
pub struct Misfit {
    /// One for each given figure, in an order that depends on the points alone.
    pub residuals: Vec<f64>,
    /// The part of the total that is of misses and M.
    pub in_counts: f64,
}

/// Returns the figure that says how much work a point did.
pub fn work_metric(point: &Observation) -> &'static str {
    if point.figures.contains_key(column::REQUESTS_PER_S) {
        column::REQUESTS_PER_S
    } else {
        column::THROUGHPUT_GBPS
    }
}

pub fn figures_in_full(machine: &Machine, points: &[&Observation]) -> Option<Vec<Metrics>> {
    figures(machine, points, simulate)
}

fn figures(
    machine: &Machine,
    points: &[&Observation],
    run: fn(&Scenario, Schedule) -> Result<Outcome, TranslationFault>,
) -> Option<Vec<Metrics>> {
    let of_point = |point: &&Observation| {
        Some(run(&Scenario::of(machine, &point.settings).ok()?, SCHEDULE).ok()?.metrics)
    };
    points.par_iter().map(of_point).collect()
}

impl Misfit {
    pub fn of(machine: &Machine, points: &[&Observation]) -> Option<Self> {
        let mut misfit = Self { residuals: Vec::new(), in_counts: 0.0 };
        for (point, simulated) in points.iter().zip(figures(machine, points, simulate_briefly)?) {
            let work = Figure { metric: work_metric(point), weight: 1.0, floor: 1e-6, is_a_count: false };
            for figure in [&work].into_iter().chain(&BESIDE_WORK) {
                let Some((own, given)) = simulated.get(figure.metric).zip(point.figures.get(figure.metric))
                else {
                    continue;
                };
                let error = figure.weight * ((own + figure.floor) / (given + figure.floor)).ln();
                let residual = (2.0 * OUTLIER * (OUTLIER.hypot(error) - OUTLIER)).sqrt().copysign(error);
                misfit.residuals.push(residual);
                misfit.in_counts += if figure.is_a_count { residual * residual } else { 0.0 };
            }
        }
        Some(misfit)
    }

    pub fn total(&self) -> f64 {
        self.residuals.iter().map(|residual| residual * residual).sum()
    }

    /// Returns the least change of the misfit that is more than noise.
    pub fn tolerance(&self) -> f64 {
        SIGNIFICANT
            * (self.total() / self.residuals.len() as f64).clamp(LEAST_NOISE.powi(2), MOST_NOISE.powi(2))
    }
}
