//! A fit in words and tables, for the terminal and the report alike.

use indexmap::IndexMap;
use iommu_lab_model::{CpuFit, CpuPoint, Excluded, Fit, FittedPoint, Method};
use iommu_lab_types::Nanos;
use itertools::Itertools;

use crate::DisplayTable;
use crate::words::{self, figure, signed, tenths, within};

/// Returns the constants, their errors and the answers to any questions, each with its name.
pub fn headline(fit: &Fit) -> Vec<(&'static str, String)> {
    let constant = |value: Nanos, interval| format!("{:.1} ns{}", value.0, within(interval, tenths));
    let method = match fit.method {
        Method::Relative => "least relative error, with l0, lm >= 0",
        Method::TwoPoint => "through the first two points",
        Method::Given => "constants as given",
    };
    let source = words::source(fit.source);
    let mut lines = vec![
        ("model", format!("Gbps = 8p / (l0 + M·lm), p = {} bytes", fit.page_bytes)),
        ("method", method.to_owned()),
        ("points", format!("{} ({source})", fit.points_used)),
        ("l0", constant(fit.l0_ns, fit.l0_interval_ns)),
        ("lm", constant(fit.lm_ns, fit.lm_interval_ns)),
        ("mean error", format!("{:.2}%", fit.mape_pct)),
    ];
    if let Some(error) = fit.loo_mape_pct {
        lines.push(("leave-one-out", format!("{error:.2}%")));
    }
    if let Some(method) = fit.interval_method {
        lines.push(("intervals", method.to_string()));
    }
    for prediction in &fit.predictions {
        let answer = match prediction.gbps {
            Some(gbps) => format!("{} Gbps{}", figure(gbps.0), within(prediction.interval_gbps, figure)),
            None => "any rate".into(),
        };
        lines.push(("prediction", format!("M = {} allows {answer}", prediction.m)));
    }
    for target in &fit.targets {
        let answer = match target.m {
            Some(m) => format!("needs M of at most {}{}", figure(m), within(target.interval_m, figure)),
            None if fit.ceiling().predict(0.0) >= target.gbps => "is allowed at any M".into(),
            None => format!("is out of reach: l0 alone allows {} Gbps", figure(fit.ceiling().predict(0.0).0)),
        };
        lines.push(("target", format!("{} Gbps {answer}", target.gbps.0)));
    }
    lines
}

/// Returns the same of the CPU model.
pub fn cpu_headline(fit: &CpuFit) -> Vec<(&'static str, String)> {
    let clock = match fit.clock_ghz {
        Some(ghz) => {
            let scope = if fit.clock_is_per_core { "a core" } else { "over all cores in use" };
            format!("{} GHz {scope}, fitted{}", figure(ghz), within(fit.clock_interval_ghz, figure))
        }
        None => "the cores' clock; each mode's C is fitted".into(),
    };
    vec![
        ("CPU model", "Gbps = 8·bytes·S / C for each busy core".into()),
        ("points", format!("{} CPU-bound", fit.points.len())),
        ("S", clock),
        ("mean error", format!("{:.2}%", fit.mape_pct)),
    ]
}

pub fn cpu_points(fit: &CpuFit) -> DisplayTable {
    let row = |point: &CpuPoint| {
        let figures = [
            point.payload_bytes,
            point.busy_cores,
            point.cycles_per_packet,
            point.measured_gbps.0,
            point.predicted_gbps.0,
        ];
        [point.point.clone()]
            .into_iter()
            .chain(figures.map(figure))
            .chain([signed(point.error_pct)])
            .collect()
    };
    let header = ["point", "bytes", "busy cores", "C (cycles)", "Gbps", "predicted Gbps", "error %"];
    DisplayTable::new(header, fit.points.iter().map(row).collect())
}

pub fn measured_against_predicted(fit: &Fit) -> DisplayTable {
    let row = |point: &FittedPoint| {
        let figures = [point.m, point.measured_gbps.0, point.predicted_gbps.0].map(figure);
        [point.point.clone()].into_iter().chain(figures).chain([signed(point.error_pct)]).collect()
    };
    let found = fit.source.map_or("Gbps".into(), |source| format!("{source} Gbps"));
    DisplayTable::new(
        ["point", "M", &found, "predicted Gbps", "error %"],
        fit.points.iter().map(row).collect(),
    )
}

/// Returns each reason for leaving points out, with a list of those points.
pub fn left_out(excluded: &[Excluded]) -> Vec<(&str, String)> {
    let mut by_reason: IndexMap<&str, Vec<&str>> = IndexMap::new();
    for point in excluded {
        by_reason.entry(&point.reason).or_default().push(&point.point);
    }
    by_reason.into_iter().map(|(reason, points)| (reason, points.iter().join("; "))).collect()
}
