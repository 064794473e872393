//! A fit in words and tables, for the terminal and the report alike.

use indexmap::IndexMap;
use iommu_lab_model::{Excluded, Fit, FittedPoint, Method};
use iommu_lab_types::{Nanos, Source, significant};
use itertools::Itertools;

use crate::DisplayTable;

/// The constants and their errors, each after its name.
pub fn headline(fit: &Fit) -> Vec<(&'static str, String)> {
    let constant = |value: Nanos, interval: Option<[f64; 2]>| match interval {
        Some([low, high]) => format!("{:.1} ns (95% interval {low:.1} to {high:.1})", value.0),
        None => format!("{:.1} ns", value.0),
    };
    let method = match fit.method {
        Method::Relative => "least relative error, with l0, lm >= 0",
        Method::TwoPoint => "through the first two points",
        Method::Given => "constants as given",
    };
    let source = fit.source.map_or_else(|| "source not stated".into(), |source| source.to_string());
    let mut lines = vec![
        ("model", format!("Gbps = 8p / (l0 + M·lm), p = {} bytes", fit.page_bytes)),
        ("method", method.to_owned()),
        ("points", format!("{} ({source})", fit.points_used)),
        ("l0", constant(fit.l0_ns, fit.l0_interval_ns)),
        ("lm", constant(fit.lm_ns, fit.lm_interval_ns)),
        ("mean error", format!("{:.2}%", fit.mape_pct)),
    ];
    lines.extend(fit.loo_mape_pct.map(|error| ("leave-one-out", format!("{error:.2}%"))));
    lines
}

pub fn measured_against_predicted(fit: &Fit) -> DisplayTable {
    let row = |point: &FittedPoint| {
        let figures =
            [point.m, point.measured_gbps.0, point.predicted_gbps.0].map(|figure| significant(figure, 4));
        [point.point.clone()].into_iter().chain(figures).chain([format!("{:+.1}", point.error_pct)]).collect()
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
