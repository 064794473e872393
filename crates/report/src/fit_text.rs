//! A fit in words and tables, for the terminal and the report alike.

use indexmap::IndexMap;
use iommu_lab_model::{CpuFit, CpuPoint, Excluded, Fit, FittedPoint, Method};
use iommu_lab_types::{Nanos, Source};
use itertools::Itertools;

use crate::DisplayTable;
use crate::words::{self, figure, signed, tenths, within};

/// The constants and their errors, each after its name.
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
    lines.extend(fit.loo_mape_pct.map(|error| ("leave-one-out", format!("{error:.2}%"))));
    lines.extend(fit.interval_method.map(|method| ("intervals", method.to_string())));
    for it in &fit.predictions {
        let answer =
            it.gbps.map(|gbps| format!("{} Gbps{}", figure(gbps.0), within(it.interval_gbps, figure)));
        lines.push(("prediction", format!("M = {} allows {}", it.m, answer.unwrap_or("any rate".into()))));
    }
    for it in &fit.targets {
        let answer = match it.m {
            Some(m) => format!("needs M of at most {}{}", figure(m), within(it.interval_m, figure)),
            None if fit.ceiling().predict(0.0) >= it.gbps => "is allowed at any M".into(),
            None => format!("is out of reach: l0 alone allows {} Gbps", figure(fit.ceiling().predict(0.0).0)),
        };
        lines.push(("target", format!("{} Gbps {answer}", it.gbps.0)));
    }
    lines
}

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
    let row = |it: &CpuPoint| {
        let figures =
            [it.payload_bytes, it.busy_cores, it.cycles_per_packet, it.measured_gbps.0, it.predicted_gbps.0];
        [it.point.clone()].into_iter().chain(figures.map(figure)).chain([signed(it.error_pct)]).collect()
    };
    DisplayTable {
        header: ["point", "bytes", "busy cores", "C (cycles)", "Gbps", "predicted Gbps", "error %"]
            .map(Into::into)
            .into(),
        rows: fit.points.iter().map(row).collect(),
    }
}

pub fn measured_against_predicted(fit: &Fit) -> DisplayTable {
    let row = |point: &FittedPoint| {
        let figures = [point.m, point.measured_gbps.0, point.predicted_gbps.0].map(figure);
        [point.point.clone()].into_iter().chain(figures).chain([signed(point.error_pct)]).collect()
    };
    let found = if fit.source == Some(Source::Simulated) { "simulated Gbps" } else { "measured Gbps" };
    DisplayTable {
        header: ["point", "M", found, "predicted Gbps", "error %"].map(Into::into).into(),
        rows: fit.points.iter().map(row).collect(),
    }
}

/// The points that were left out, under each reason.
pub fn left_out(excluded: &[Excluded]) -> Vec<(&str, String)> {
    let mut by_reason: IndexMap<&str, Vec<&str>> = IndexMap::new();
    for point in excluded {
        by_reason.entry(&point.reason).or_default().push(&point.point);
    }
    by_reason.into_iter().map(|(reason, points)| (reason, points.iter().join("; "))).collect()
}
