//! Fits the translation ceiling to a sweep's points, and says how far the result can be trusted.

use iommu_lab_types::{ByteRate, Gbps, Nanos, Source, column, significant};
use itertools::Itertools;
use serde::Serialize;

use crate::candidate::MissCount;
use crate::least_squares::Problem;
use crate::uncertainty::Uncertainty;
use crate::{Candidate, Ceiling, Excluded, Interval, IntervalMethod, Prediction, Sample, Target};

const MIN_POINTS: usize = 3;
/// M must span at least this share of its largest value.
const MIN_M_SPREAD: f64 = 0.1;
/// Leave-one-out fits once per point, so its cost is quadratic.
const MAX_LEAVE_ONE_OUT: usize = 300;
/// Constants are printed with this resolution.
const RESOLUTION_NS: f64 = 0.1;
const POOR_FIT_PCT: f64 = 10.0;
const WHAT_TO_SWEEP: &str =
    "sweep `flows`, `rx_ring` or `mtu` with iommu=strict at an unlimited rate, on a DUT with IOMMU counters";

#[derive(Debug, Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Method {
    /// Least squares on the relative error, with l0, lm >= 0.
    Relative,
    /// The curve goes through the first two points, as in the paper.
    TwoPoint,
    /// Nothing is fitted, and the given constants are only scored.
    Given,
}

#[derive(Debug, Clone, Copy)]
pub enum Request {
    Relative,
    TwoPoint,
    Given { l0: Nanos, lm: Nanos },
}

/// The answer of `iommu-lab fit-model`. Its field names are the JSON keys.
#[derive(Debug, Clone, Serialize)]
pub struct Fit {
    pub method: Method,
    pub source: Option<Source>,
    pub page_bytes: f64,
    pub l0_ns: Nanos,
    pub lm_ns: Nanos,
    /// Only the default method gives 95% intervals.
    pub l0_interval_ns: Option<Interval>,
    pub lm_interval_ns: Option<Interval>,
    pub interval_method: Option<IntervalMethod>,
    pub mape_pct: f64,
    pub loo_mape_pct: Option<f64>,
    /// The error of the best throughput that ignores M.
    pub constant_mape_pct: f64,
    /// The mean over the points of M times pages a second.
    pub mem_reads_per_s: f64,
    /// This is false when IOTLB misses stand in for M.
    pub m_is_mem_reads: bool,
    pub points_used: usize,
    pub points: Vec<FittedPoint>,
    pub excluded: Vec<Excluded>,
    pub predictions: Vec<Prediction>,
    pub targets: Vec<Target>,
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub(crate) uncertainty: Option<Uncertainty>,
    /// The most that these points could reach without translation.
    #[serde(skip)]
    pub(crate) other_limit: Option<Gbps>,
}

#[derive(Debug, Clone, Serialize)]
pub struct FittedPoint {
    pub point: String,
    pub m: f64,
    pub measured_gbps: Gbps,
    pub predicted_gbps: Gbps,
    pub error_pct: f64,
}

/// The data cannot support a fit.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{cause}")]
pub struct FitError {
    pub cause: String,
    pub excluded: Vec<Excluded>,
}

/// Fits the candidates that translation held back. `page_bytes` are the bytes that M is counted per.
pub fn fit(candidates: &[Candidate], page_bytes: f64, request: Request) -> Result<Fit, FitError> {
    let has_reads = candidates.iter().any(|candidate| candidate.sample(MissCount::MemoryReads).is_ok());
    let count = if has_reads { MissCount::MemoryReads } else { MissCount::IotlbMisses };
    let (used, excluded): (Vec<_>, Vec<_>) = candidates
        .iter()
        .map(|candidate| match candidate.sample(count) {
            Ok(sample) => Ok((candidate, sample)),
            Err(reason) => Err(Excluded { point: candidate.label.clone(), reason }),
        })
        .partition_result();
    let (used, samples): (Vec<&Candidate>, Vec<Sample>) = used.into_iter().unzip();
    let problem = Problem::new(&samples, page_bytes);
    let ceiling = check_points(candidates, &used, request)
        .and_then(|()| constants(&problem, &samples, page_bytes, request));
    let ceiling = ceiling.map_err(|cause| FitError { cause, excluded: excluded.clone() })?;

    let method = match request {
        Request::Relative => Method::Relative,
        Request::TwoPoint => Method::TwoPoint,
        Request::Given { .. } => Method::Given,
    };
    let uncertainty =
        (method == Method::Relative).then(|| Uncertainty::of(&problem, ceiling, &used, &samples));
    let interval = |constant: fn(&Ceiling) -> f64| uncertainty.as_ref()?.interval(constant);
    let points = used.iter().zip(&samples).map(|(candidate, sample)| FittedPoint {
        point: candidate.label.clone(),
        m: sample.m,
        measured_gbps: sample.throughput,
        predicted_gbps: ceiling.predict(sample.m),
        error_pct: ceiling.error_pct(sample),
    });
    let mut fit = Fit {
        method,
        source: used.first().and_then(|candidate| candidate.source),
        page_bytes,
        l0_ns: ceiling.l0,
        lm_ns: ceiling.lm,
        l0_interval_ns: interval(|ceiling| ceiling.l0.0),
        lm_interval_ns: interval(|ceiling| ceiling.lm.0),
        interval_method: uncertainty.as_ref().map(Uncertainty::method),
        mape_pct: ceiling.mean_error_pct(&samples),
        loo_mape_pct: (method == Method::Relative).then(|| leave_one_out(&samples, page_bytes)).flatten(),
        constant_mape_pct: problem.constant().mean_error_pct(&samples),
        mem_reads_per_s: samples.iter().map(|sample| read_rate(sample, page_bytes)).sum::<f64>()
            / samples.len() as f64,
        m_is_mem_reads: has_reads,
        points_used: samples.len(),
        points: points.collect(),
        excluded,
        predictions: Vec::new(),
        targets: Vec::new(),
        warnings: Vec::new(),
        uncertainty,
        other_limit: (used.iter().filter_map(|point| point.untranslated.or(point.link_goodput)))
            .max_by(|a, b| a.0.total_cmp(&b.0)),
    };
    fit.warnings = warnings_about(&fit, &used, &samples);
    Ok(fit)
}

impl Fit {
    pub fn ceiling(&self) -> Ceiling {
        Ceiling { page_bytes: self.page_bytes, l0: self.l0_ns, lm: self.lm_ns }
    }
}

/// Refuses points that are too few, or that do not belong in one fit.
fn check_points(all: &[Candidate], used: &[&Candidate], request: Request) -> Result<(), String> {
    let needed = if matches!(request, Request::Given { .. }) { 1 } else { MIN_POINTS };
    if !all.is_empty() && all.iter().all(|candidate| candidate.source == Some(Source::Emulated)) {
        Err("the data is emulated: its throughput measures the emulator, not an IOMMU, and is never fitted; run the experiment on real hardware".into())
    } else if used.len() < needed {
        Err(format!(
            "{} of {} points may be limited by translation, and it takes {needed}; {WHAT_TO_SWEEP}",
            used.len(),
            all.len()
        ))
    } else if !used.iter().map(|candidate| candidate.direction).all_equal() {
        Err("the points differ in direction, and Rx and Tx have constants of their own; choose with --where direction=rx".into())
    } else if !used.iter().map(|candidate| candidate.source).all_equal() {
        Err("the points come from different sources; choose with --where source=measured".into())
    } else if let Some(name) =
        [column::CPU, column::NIC, column::M_SOURCE].into_iter().find(|name| differ_in(used, name))
    {
        Err(format!(
            "the points differ in `{name}`, and constants do not carry over between machines or kinds of count; choose with --where {name}=VALUE"
        ))
    } else {
        Ok(())
    }
}

fn differ_in(points: &[&Candidate], name: &str) -> bool {
    !points.iter().filter_map(|point| point.apparatus.get(name)).all_equal()
}

fn constants(
    problem: &Problem<'_>,
    samples: &[Sample],
    page_bytes: f64,
    request: Request,
) -> Result<Ceiling, String> {
    let (low, high) = samples.iter().map(|sample| sample.m).minmax().into_option().unwrap_or_default();
    let ceiling = match (request, samples) {
        (Request::Given { l0, lm }, _) => Ceiling { page_bytes, l0, lm },
        _ if high - low <= MIN_M_SPREAD * high => {
            let (low, high) = (significant(low, 4), significant(high, 4));
            return Err(format!(
                "M hardly varies ({low} to {high}), so l0 and lm cannot be told apart; {WHAT_TO_SWEEP}"
            ));
        }
        (Request::TwoPoint, [first, second, ..]) => Ceiling::through(first, second, page_bytes),
        _ => problem.solve(),
    };
    if matches!(request, Request::TwoPoint) && !(ceiling.l0.0 >= 0.0 && ceiling.lm.0 >= 0.0) {
        return Err("the line through the first two points gives a negative or undefined latency; use the default method".into());
    }
    if !ceiling.mean_error_pct(samples).is_finite() {
        return Err(
            "the constants predict no finite throughput for these points; check the units of the data".into(),
        );
    }
    Ok(ceiling)
}

/// Returns the mean error in percent of predicting each point from a fit to the others.
fn leave_one_out(samples: &[Sample], page_bytes: f64) -> Option<f64> {
    let error = |(held_out, sample)| {
        let mut rest = samples.to_vec();
        rest.remove(held_out);
        Problem::new(&rest, page_bytes).solve().error_pct(sample).abs()
    };
    let mean = || samples.iter().enumerate().map(error).sum::<f64>() / samples.len() as f64;
    (samples.len() <= MAX_LEAVE_ONE_OUT).then(mean).filter(|mean| mean.is_finite())
}

/// Returns the memory reads per second.
fn read_rate(sample: &Sample, page_bytes: f64) -> f64 {
    sample.m * ByteRate::from(sample.throughput).0 / page_bytes
}

fn warnings_about(fit: &Fit, used: &[&Candidate], samples: &[Sample]) -> Vec<String> {
    let mut warnings = Vec::new();
    for (name, value, interval) in
        [("l0", fit.l0_ns, fit.l0_interval_ns), ("lm", fit.lm_ns, fit.lm_interval_ns)]
    {
        if fit.method == Method::Relative && interval.is_none() {
            warnings.push(format!("this data does not pin {name} down: it has no upper bound"));
        } else if let Some([low, high]) =
            interval.filter(|[low, high]| high - low > RESOLUTION_NS && (*low == 0.0 || high - low > value.0))
        {
            warnings.push(format!("this data does not pin {name} down: anything from {low:.1} to {high:.1} ns fits it (95% interval)"));
        }
    }
    if fit.method == Method::Relative && fit.l0_ns.0 < RESOLUTION_NS {
        let off_mean = |sample| (read_rate(sample, fit.page_bytes) / fit.mem_reads_per_s - 1.0).abs();
        warnings.push(format!(
            "M is itself reads over throughput, so l0 = 0 says only that page walks ran at a constant rate: {} million reads a second, within {:.0}%. A constant throughput would err by {:.1}%",
            significant(fit.mem_reads_per_s / 1e6, 2),
            (100.0 * samples.iter().map(off_mean).fold(0.0, f64::max)).ceil(),
            fit.constant_mape_pct,
        ));
    }
    let unchecked = used.iter().filter(|candidate| !candidate.has_known_link_limit()).count();
    let mut warn = |text: &str| warnings.push(text.to_owned());
    let pooled = |name| {
        format!(
            "the points differ in `{name}`, which can change the constants; --by {name} fits each kind apart"
        )
    };
    if !used.iter().map(|candidate| candidate.iommu).all_equal() {
        warn(&pooled(column::IOMMU));
    }
    if differ_in(used, column::KERNEL) {
        warn(&pooled(column::KERNEL));
    }
    if fit.lm_ns.0 < RESOLUTION_NS {
        warn("lm = 0: throughput does not fall as M rises, so translation does not seem to be the limit");
    }
    if !fit.m_is_mem_reads {
        warn(
            "only IOTLB misses are known, so they stand in for M: lm is the time per miss, not per memory read",
        );
    }
    if fit.source == Some(Source::Simulated) {
        warn("the points are simulated with this same model, so the fit is circular");
    }
    if fit.method == Method::TwoPoint {
        warn("two points decide these constants; the others only score them");
    }
    if fit.mape_pct > POOR_FIT_PCT {
        warn(&format!("the mean error is {:.0}%: the model describes these points poorly", fit.mape_pct));
    }
    if unchecked > 0 {
        warn(&format!(
            "{unchecked} points have neither a baseline with iommu=off nor link_gbps and mtu, so the link may be what limited them"
        ));
    }
    warnings
}
