//! The CPU's ceiling, after Malka et al., *rIOMMU* (ASPLOS 2015): Gbps = 8·bytes·S / C, for a core of
//! S GHz that spends C cycles on a packet with that many bytes of payload.

use iommu_lab_types::{Bottleneck, Gbps, Source};
use itertools::Itertools;
use serde::Serialize;

use crate::estimate::{StandardError, deviation};
use crate::select::FOREIGN_LOAD;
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
    /// False where the number of cores is not known, so that S is their clocks' sum.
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

/// A CPU-bound point, and its Gbps at S / C = 1.
struct Bound<'a> {
    candidate: &'a Candidate,
    gbps: f64,
    payload_bytes: f64,
    busy_cores: f64,
}

impl Bound<'_> {
    /// Predicted over measured.
    fn ratio(&self, clock_ghz: f64, cycles: f64) -> f64 {
        8.0 * self.payload_bytes * self.busy_cores * clock_ghz / cycles / self.gbps
    }

    fn point(&self, clock_ghz: f64, cycles: f64) -> CpuPoint {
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

/// `None` if no point is CPU-bound. The error says what the points lack.
pub fn fit_cpu(candidates: &[Candidate]) -> Option<Result<CpuFit, String>> {
    let is_bound = |it: &&Candidate| {
        it.fault.is_none()
            && it.source != Some(Source::Emulated)
            && it.diagnose().limit == Some(Bottleneck::Cpu)
    };
    let (disturbed, all): (Vec<_>, Vec<_>) =
        candidates.iter().filter(is_bound).partition(|it| it.has_foreign_load);
    let left_out = (!disturbed.is_empty())
        .then(|| format!("left out ({FOREIGN_LOAD}): {}", disturbed.iter().map(|it| &it.label).join("; ")));
    if all.is_empty() {
        return left_out.map(|points| Err(format!("every CPU-bound point is {points}")));
    }
    if !all.iter().map(|it| (it.source, it.apparatus.get("cpu"))).all_equal() {
        return Some(
            Err("the CPU-bound points come from different machines; choose one with --where".into()),
        );
    }
    let bound = all.iter().filter_map(|candidate| {
        Some(Bound {
            candidate,
            gbps: positive(candidate.throughput.map(|gbps| gbps.0))?,
            payload_bytes: positive(candidate.work.payload_bytes)?,
            busy_cores: positive(Some(
                candidate.work.cores.unwrap_or(1.0) * candidate.dut.mean_pct.unwrap_or(100.0) / 100.0,
            ))?,
        })
    });
    let bound = bound.collect_vec();
    let lacking = || {
        format!(
            "the {} CPU-bound points need `mtu`, and either `cycles_per_packet` (collect = [\"cycles\"]) or both `cores` and `core_ghz`",
            all.len()
        )
    };
    let fit = fit_clock(&bound).or_else(|| fit_cycles(&bound)).filter(|fit| fit.mape_pct.is_finite());
    let warned = |mut fit: CpuFit| {
        let notes = [
            (
                fit.points.len() < all.len(),
                format!(
                    "{} CPU-bound points lack the figures for the CPU model",
                    all.len() - fit.points.len()
                ),
            ),
            (
                all.iter().any(|it| it.source == Some(Source::Simulated)),
                "the points are simulated with the CPU model too, so that fit is circular".into(),
            ),
        ];
        fit.warnings.extend(notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)));
        fit.warnings.extend(left_out);
        fit
    };
    Some(fit.map(warned).ok_or_else(lacking))
}

fn fit_clock(bound: &[Bound<'_>]) -> Option<CpuFit> {
    let counted = bound.iter().filter_map(|it| Some((it, positive(it.candidate.work.cycles_per_packet)?)));
    let mut counted = counted.collect_vec();
    // One core's clock and the sum over an unknown number of cores do not go into one fit.
    let is_per_core = counted.iter().any(|(it, _)| it.candidate.work.cores.is_some());
    counted.retain(|(it, _)| it.candidate.work.cores.is_some() == is_per_core);
    let ratios = counted.iter().map(|(it, cycles)| it.ratio(1.0, *cycles)).collect_vec();
    let (clock, count) = (best_scale(&ratios)?, ratios.len() as f64);
    let size = || clock * clock * deviation(&ratios) / count.sqrt();
    let error = (count > 1.0).then(|| StandardError { size: size(), freedom: count - 1.0 });
    let mut fit = CpuFit::of(counted.iter().map(|(it, cycles)| it.point(clock, *cycles)).collect());
    (fit.clock_ghz, fit.clock_interval_ghz) = (Some(clock), Estimate { value: clock, error }.interval());
    fit.warnings.push(
        "C is itself cycles over packets, so the fit checks that S is the clock, and little more".into(),
    );
    fit.clock_is_per_core = is_per_core;
    if !is_per_core {
        fit.warnings.push("`cores` is not known, so S is the sum over the cores in use".into());
    }
    Some(fit)
}

fn fit_cycles(bound: &[Bound<'_>]) -> Option<CpuFit> {
    let clocked = bound.iter().filter(|it| it.candidate.work.cores.is_some());
    let clocked = clocked.filter_map(|it| Some((it, positive(it.candidate.work.clock_ghz)?))).collect_vec();
    let by_mode =
        clocked.iter().map(|(it, clock)| (&it.candidate.work.mode, it.ratio(*clock, 1.0))).into_group_map();
    let scales: std::collections::HashMap<_, _> =
        by_mode.iter().map(|(mode, ratios)| (*mode, best_scale(ratios))).collect();
    let point =
        |(it, clock): &(&Bound<'_>, f64)| Some(it.point(*clock, 1.0 / scales[&it.candidate.work.mode]?));
    let mut fit = CpuFit::of(clocked.iter().filter_map(point).collect());
    if by_mode.values().any(|ratios| ratios.len() == 1) {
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

/// The factor that brings the ratios nearest to 1, by least squares.
fn best_scale(ratios: &[f64]) -> Option<f64> {
    positive(Some(ratios.iter().sum::<f64>() / ratios.iter().map(|ratio| ratio * ratio).sum::<f64>()))
}

fn positive(figure: Option<f64>) -> Option<f64> {
    figure.filter(|figure| *figure > 0.0 && figure.is_finite())
}
