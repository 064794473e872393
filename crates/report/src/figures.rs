//! Turns panels and fits into charts with their legends.

use indexmap::IndexMap;
use iommu_lab_model::Fit;
use iommu_lab_types::{IommuMode, Value, column};
use itertools::Itertools;
use plotters::style::RGBColor;

use crate::Point;
use crate::chart::{self, Chart, Series};
use crate::panels::Panel;
use crate::table::Spread;

const CHARTED: [(&str, &str); 8] = [
    (column::THROUGHPUT_GBPS, "Throughput (Gbps)"),
    (column::THROUGHPUT_DROP_PCT, "Throughput drop (%)"),
    (column::MISSES_PER_MIB, "IOTLB misses per MiB"),
    (column::MEM_READS_PER_PAGE, "M (memory reads per page)"),
    (column::REQUESTS_PER_S, "Requests a second"),
    (column::PACKETS_PER_S, "Packets a second"),
    (column::LATENCY_PERCENTILES[0].1, "Median latency (µs)"),
    (column::LATENCY_PERCENTILES[2].1, "99th percentile of latency (µs)"),
];
const CURVE_STEPS: u32 = 60;

pub(crate) type Legend = IndexMap<String, RGBColor>;

/// A colour for each series of any panel.
pub(crate) fn legend(panels: &[Panel<'_>]) -> Legend {
    let mut legend = Legend::new();
    let mut modes = Vec::new();
    for (name, points) in panels.iter().flat_map(|panel| &panel.series) {
        if !legend.contains_key(name) {
            let mode = points.first().and_then(|point| point.iommu());
            let spare = modes.contains(&mode).then(|| modes.len() - modes.iter().unique().count());
            legend.insert(name.clone(), chart::colour(mode, spare));
            modes.push(mode);
        }
    }
    legend
}

/// One chart for each metric that the panel's points have.
pub(crate) fn sweep_charts(panel: &Panel<'_>, legend: &Legend) -> Vec<Chart> {
    let x_of = |point: &Point| point.cells.get(panel.x).cloned().unwrap_or(Value::text(""));
    let values =
        panel.series.values().flatten().map(|point| x_of(point)).unique_by(Value::to_string).collect_vec();
    let is_numeric = values.iter().all(|value| value.as_f64().is_some());
    let place = |value: &Value| {
        let category = || values.iter().position(|other| other == value).unwrap_or_default() as f64;
        value.as_f64().filter(|_| is_numeric).unwrap_or_else(category)
    };
    let ticks = values
        .iter()
        .map(|value| (place(value), value.to_string()))
        .sorted_by(|a, b| a.0.total_cmp(&b.0))
        .collect_vec();
    let chart = |(metric, y_label): (&str, &str)| {
        let series = |(name, points): (&String, &Vec<&Point>)| {
            let placed =
                points.iter().filter_map(|point| Some((place(&x_of(point)), *point.metrics.get(metric)?)));
            let points = placed.sorted_by(|a, b| a.0.total_cmp(&b.0)).collect();
            Series {
                colour: legend.get(name).copied().unwrap_or(chart::INK),
                line: is_numeric,
                markers: true,
                points,
            }
        };
        let series = panel.series.iter().map(series).filter(|series| !series.points.is_empty()).collect_vec();
        (!series.is_empty()).then(|| Chart {
            x_label: axis_label(panel.x),
            y_label: y_label.into(),
            ticks: ticks.clone(),
            series,
        })
    };
    CHARTED.into_iter().filter_map(chart).collect()
}

fn axis_label(factor: &str) -> String {
    match factor {
        column::MTU => "MTU (bytes)".into(),
        column::RATE_GBPS => "Offered rate (Gbps)".into(),
        "rx_ring" | "tx_ring" => format!("{factor} (descriptors)"),
        other => other.into(),
    }
}

/// The fitted curve over the span of its points.
pub(crate) fn fit_chart(fit: &Fit) -> (Chart, Legend) {
    let exact = |gbps: f64| Spread { median: gbps, min: gbps, max: gbps };
    let (low, high) = fit.points.iter().map(|point| point.m).minmax().into_option().unwrap_or_default();
    let steps = (0..=CURVE_STEPS).map(|step| low + (high - low) * f64::from(step) / f64::from(CURVE_STEPS));
    let curve = steps.map(|m| (m, exact(fit.ceiling().predict(m).0))).collect();
    let points = fit.points.iter().map(|point| (point.m, exact(point.measured_gbps.0))).collect();
    let marker = chart::colour(Some(IommuMode::Strict), Some(0));
    let counted = if fit.m_is_mem_reads { "memory reads" } else { "IOTLB misses" };
    let chart = Chart {
        x_label: format!("M ({counted} per {} bytes)", fit.page_bytes),
        y_label: "Throughput (Gbps)".into(),
        ticks: Vec::new(),
        series: vec![
            Series { colour: chart::INK, line: true, markers: false, points: curve },
            Series { colour: marker, line: false, markers: true, points },
        ],
    };
    (chart, Legend::from([("model".into(), chart::INK), ("points fitted".into(), marker)]))
}
