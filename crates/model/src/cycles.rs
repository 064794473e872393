//! The CPU's ceiling, after Malka et al., *rIOMMU* (ASPLOS 2015): Gbps = 8·bytes·S / C, for a core of
//! S GHz that spends C cycles on a packet with that many bytes of payload.

use std::collections::HashMap;

use iommu_lab_types::{Bottleneck, Gbps, Source, column};
use itertools::Itertools;
use serde::Serialize;

use crate::candidate::FOREIGN_LOAD;
use crate::estimate::{StandardError, standard_deviation};
use crate::{Candidate, Estimate, Interval};

/// What is known of a point's packets and cores.
#[derive(Debug, Clone, Default)]
pub struct CpuWork {
    /// The points of one mode are taken to have one C.
    pub mode: String,
    pub payload_bytes: Option<f64>,
    pub cycles_per_packet: Option<f64>,
    pub cores: Option<f64>,
    pub clock_ghz: Option<f64>,
}

/// Its field names are the JSON keys.
#[derive(Debug, Clone, Serialize)]
pub struct CpuFit {
    /// Where C was counted, S is fitted. Otherwise S is the known clock, and each mode's C is fitted.
    pub clock_ghz: Option<f64>,
    pub clock_interval_ghz: Option<Interval>,
    /// This is false where the number of cores is not known, so that S is their clocks' sum.
    pub clock_is_per_core: bool,
    pub mape_pct: f64,
    pub points: Vec<CpuPoint>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct CpuPoint {
    pub point: String,
    pub payload_bytes: f64,
    pub busy_cores: f64,
    pub cycles_per_packet: f64,
    pub measured_gbps: Gbps,
    pub predicted_gbps: Gbps,
    pub error_pct: f64,
}

/// A CPU-bound point that has the figures which the model needs.
struct BoundPoint<'a> {
    candidate: &'a Candidate,
    gbps: f64,
    payload_bytes: f64,
    busy_cores: f64,
}

impl<'a> BoundPoint<'a> {
    fn of(candidate: &'a Candidate) -> Option<Self> {
        let busy_cores =
            candidate.work.cores.unwrap_or(1.0) * candidate.dut.mean_pct.unwrap_or(100.0) / 100.0;
        Some(Self {
            candidate,
            gbps: positive(candidate.throughput?.0)?,
            payload_bytes: positive(candidate.work.payload_bytes?)?,
            busy_cores: positive(busy_cores)?,
        })
    }

    fn work(&self) -> &'a CpuWork {
        &self.candidate.work
    }

    /// Returns the predicted throughput divided by the measured one.
    fn ratio(&self, clock_ghz: f64, cycles: f64) -> f64 {
        8.0 * self.payload_bytes * self.busy_cores * clock_ghz / cycles / self.gbps
    }

    fn predicted(&self, clock_ghz: f64, cycles: f64) -> CpuPoint {
        let ratio = self.ratio(clock_ghz, cycles);
        CpuPoint {
            point: self.candidate.label.clone(),
            payload_bytes: self.payload_bytes,
            busy_cores: self.busy_cores,
            cycles_per_packet: cycles,
            measured_gbps: Gbps(self.gbps),
            predicted_gbps: Gbps(self.gbps * ratio),
            error_pct: 100.0 * (ratio - 1.0),
        }
    }
}

/// Returns `None` if no point is CPU-bound. The error says what the points lack.
pub fn fit_cpu(candidates: &[Candidate]) -> Option<Result<CpuFit, String>> {
    let is_cpu_bound = |candidate: &&Candidate| {
        candidate.unusable_reason.is_none()
            && candidate.source != Some(Source::Emulated)
            && candidate.diagnose().limit == Some(Bottleneck::Cpu)
    };
    let (disturbed, undisturbed): (Vec<_>, Vec<_>) =
        candidates.iter().filter(is_cpu_bound).partition(|candidate| candidate.has_foreign_load);
    let labels = disturbed.iter().map(|candidate| &candidate.label).join("; ");
    let left_out = format!("left out ({FOREIGN_LOAD}): {labels}");
    match (undisturbed.is_empty(), disturbed.is_empty()) {
        (true, true) => None,
        (true, false) => Some(Err(format!("every CPU-bound point is {left_out}"))),
        (false, true) => Some(fit_bound_points(&undisturbed)),
        (false, false) => Some(fit_bound_points(&undisturbed).map(|mut fit| {
            fit.warnings.push(left_out);
            fit
        })),
    }
}

fn fit_bound_points(candidates: &[&Candidate]) -> Result<CpuFit, String> {
    if !candidates
        .iter()
        .map(|candidate| (candidate.source, candidate.apparatus.get(column::CPU)))
        .all_equal()
    {
        return Err("the CPU-bound points come from different machines; choose one with --where".into());
    }
    let points = candidates.iter().filter_map(|candidate| BoundPoint::of(candidate)).collect_vec();
    let Some(mut fit) =
        fit_clock(&points).or_else(|| fit_cycles(&points)).filter(|fit| fit.mape_pct.is_finite())
    else {
        return Err(format!(
            "the {} CPU-bound points need `mtu`, and either `cycles_per_packet` (collect = [\"cycles\"]) or both `cores` and `core_ghz`",
            candidates.len()
        ));
    };
    let unused = candidates.len() - fit.points.len();
    if unused > 0 {
        fit.warnings.push(format!("{unused} CPU-bound points lack the figures for the CPU model"));
    }
    if candidates.iter().any(|candidate| candidate.source == Some(Source::Simulated)) {
        fit.warnings.push("the points are simulated with the CPU model too, so that fit is circular".into());
    }
    Ok(fit)
}

/// Fits S to the points whose C was counted.
fn fit_clock(points: &[BoundPoint<'_>]) -> Option<CpuFit> {
    let counted = points.iter().filter_map(|point| Some((point, positive(point.work().cycles_per_packet?)?)));
    let mut counted = counted.collect_vec();
    // One core's clock and the sum over an unknown number of cores do not go into one fit.
    let is_per_core = counted.iter().any(|(point, _)| point.work().cores.is_some());
    counted.retain(|(point, _)| point.work().cores.is_some() == is_per_core);
    let ratios = counted.iter().map(|(point, cycles)| point.ratio(1.0, *cycles)).collect_vec();
    let clock_ghz = best_scale(&ratios)?;
    let count = ratios.len() as f64;
    let error = (count > 1.0).then(|| StandardError {
        size: clock_ghz * clock_ghz * standard_deviation(&ratios) / count.sqrt(),
        freedom: count - 1.0,
    });

    let mut fit =
        CpuFit::of(counted.iter().map(|(point, cycles)| point.predicted(clock_ghz, *cycles)).collect());
    fit.clock_ghz = Some(clock_ghz);
    fit.clock_interval_ghz = Estimate { value: clock_ghz, error }.interval();
    fit.clock_is_per_core = is_per_core;
    fit.warnings.push(
        "C is itself cycles over packets, so the fit checks that S is the clock, and little more".into(),
    );
    if !is_per_core {
        fit.warnings.push("`cores` is not known, so S is the sum over the cores in use".into());
    }
    Some(fit)
}

/// Fits one C for each mode to the points whose cores and clock are known.
fn fit_cycles(points: &[BoundPoint<'_>]) -> Option<CpuFit> {
    let with_cores = points.iter().filter(|point| point.work().cores.is_some());
    let clocked =
        with_cores.filter_map(|point| Some((point, positive(point.work().clock_ghz?)?))).collect_vec();
    let ratios_by_mode = clocked
        .iter()
        .map(|(point, clock_ghz)| (&point.work().mode, point.ratio(*clock_ghz, 1.0)))
        .into_group_map();
    let scales: HashMap<_, _> =
        ratios_by_mode.iter().map(|(mode, ratios)| (*mode, best_scale(ratios))).collect();
    let predicted = |(point, clock_ghz): &(&BoundPoint<'_>, f64)| {
        Some(point.predicted(*clock_ghz, 1.0 / scales[&point.work().mode]?))
    };
    let mut fit = CpuFit::of(clocked.iter().filter_map(predicted).collect());
    if ratios_by_mode.values().any(|ratios| ratios.len() == 1) {
        fit.warnings
            .push("a mode with one point gives its C exactly, and does not test the CPU model".into());
    }
    (!fit.points.is_empty()).then_some(fit)
}

impl CpuFit {
    fn of(points: Vec<CpuPoint>) -> Self {
        let mape_pct = points.iter().map(|point| point.error_pct.abs()).sum::<f64>() / points.len() as f64;
        Self {
            clock_ghz: None,
            clock_interval_ghz: None,
            clock_is_per_core: true,
            mape_pct,
            points,
            warnings: Vec::new(),
        }
    }
}

/// Returns the factor that brings the ratios nearest to 1, by least squares.
fn best_scale(ratios: &[f64]) -> Option<f64> {
    positive(ratios.iter().sum::<f64>() / ratios.iter().map(|ratio| ratio * ratio).sum::<f64>())
}

fn positive(figure: f64) -> Option<f64> {
    (figure > 0.0 && figure.is_finite()).then_some(figure)
}
