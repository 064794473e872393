//! Charts of what lies within a point: its latency percentiles, its time series and its IOVA reuse distances.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use iommu_lab_analysis::summary::RunName;
use iommu_lab_analysis::{Point, Traces};
use iommu_lab_types::column;
use itertools::Itertools;

use super::layout::{Layout, Panel};
use super::{Figure, Gallery, sweeps};
use crate::chart::{Axis, Chart, Datum, Scale, Series, Shape};

/// Time series are many and mostly flat, so only a few are drawn.
const MAX_TIME_SERIES: usize = 3;
const MAX_SAMPLES: usize = 240;
/// A step of the distribution's curve is drawn if it is at least this high, in percent.
const LEAST_RISE: f64 = 0.5;

pub(super) fn galleries(layout: &Layout<'_>) -> Vec<Gallery> {
    vec![percentiles(layout), time_series(layout), reuse(layout)]
}

fn figure(panel: &Panel<'_>, x: Axis, y: Axis, series: Vec<Series>) -> Figure {
    Figure { chart: Chart::of_axes(&panel.held, x, y, series), points: panel.indices.clone() }
}

fn percentiles(layout: &Layout<'_>) -> Gallery {
    let known = |point: &Point| {
        let metrics = (0..).zip(column::LATENCY_PERCENTILES);
        metrics
            .filter_map(|(position, (_, metric))| sweeps::datum(point, metric, f64::from(position)))
            .collect_vec()
    };
    let panels = layout.combinations(|point| known(point).len() > 2);
    let draw = |panel: &Panel<'_>| {
        let ranks = column::LATENCY_PERCENTILES.map(|(rank, _)| rank.to_string());
        let x = Axis::of_names("percentile", "Percentile (%)", ranks);
        let y = Axis::new("latency_us", "Latency (µs)", Scale::Log);
        figure(panel, x, y, layout.series(panel.points.iter().copied(), Shape::Line, known))
    };
    let total = panels.len();
    Gallery::of_multiples("Latency percentiles", "", layout.filled(panels).iter().map(draw).collect(), total)
}

/// The run of a point whose time series are drawn.
struct ShownRun<'a> {
    name: RunName,
    traces: &'a Traces,
    drift_pct: f64,
}

fn has_time_series(traces: &Traces) -> bool {
    Traces::METRICS.iter().any(|metric| traces.series(metric).len() > 1)
}

/// Returns the run that drifts most, or else the first.
fn shown_run(point: &Point) -> Option<ShownRun<'_>> {
    let runs =
        point.traces.iter().filter(|(_, traces)| has_time_series(traces)).map(|(name, traces)| ShownRun {
            name: *name,
            traces,
            drift_pct: traces.drifts().map(|(_, pct)| pct.abs()).fold(0.0, f64::max),
        });
    runs.reduce(|most, next| if next.drift_pct > most.drift_pct { next } else { most })
}

fn time_series(layout: &Layout<'_>) -> Gallery {
    let mut note = "One run of each point: the one that drifts most, else the first.".to_owned();
    let mut panels =
        layout.combinations(|point| point.traces.iter().any(|(_, traces)| has_time_series(traces)));
    if panels.len() > MAX_TIME_SERIES {
        note += &format!(" These are {MAX_TIME_SERIES} of {} settings, any that drift first.", panels.len());
        let largest_drift = |panel: &Panel<'_>| {
            let runs = panel.indices.iter().filter_map(|index| shown_run(&layout.sweep.points[*index]));
            runs.map(|run| run.drift_pct as u64).max()
        };
        panels.sort_by_cached_key(|panel| Reverse(largest_drift(panel)));
        panels.truncate(MAX_TIME_SERIES);
    }
    let panels = layout.filled(panels);
    let draw = |(metric, panel): (&str, &Panel<'_>)| {
        // A paper's series are drawn only beside the run's own.
        let mut series = Vec::new();
        if panel.own_points().any(|point| !samples(point, metric).is_empty()) {
            series =
                layout.series(panel.points.iter().copied(), Shape::Curve, |point| samples(point, metric));
        }
        figure(panel, Axis::new(column::TIME_S, "Time (s)", Scale::FromZero), Axis::of_metric(metric), series)
    };
    let figures = Traces::METRICS.into_iter().cartesian_product(&panels).map(draw).collect();
    Gallery::of_multiples("Over time", &note, figures, 0)
}

fn samples(point: &Point, metric: &str) -> Vec<Datum> {
    let Some(run) = shown_run(point) else { return Vec::new() };
    let series = run.traces.series(metric);
    let shown = series.iter().step_by(series.len().div_ceil(MAX_SAMPLES).max(1));
    shown.map(|(time_s, value)| Datum { point: run.name.to_string(), ..Datum::at(*time_s, *value) }).collect()
}

fn reuse(layout: &Layout<'_>) -> Gallery {
    let panels = layout.combinations(|point| point.traces.iter().any(|(_, traces)| traces.has_reuse()));
    let total = panels.len();
    let panels = layout.filled(panels);
    let draw = |((kib, unit), panel): ((u64, &str), &Panel<'_>)| {
        let series =
            layout.series(panel.points.iter().copied(), Shape::Curve, |point| distribution(point, kib));
        let x = Axis::new("distinct_units", format!("Reuse distance + 1 ({unit})"), Scale::Log);
        let y = Axis { covers: vec![100.0], ..Axis::new("maps_pct", "Share of maps (%)", Scale::FromZero) };
        let mut figure = figure(panel, x, y, series);
        figure.chart.title = [format!("IOVA reuse distance in {unit}"), panel.held.clone()]
            .iter()
            .filter(|part| !part.is_empty())
            .join(", ");
        figure
    };
    let figures =
        [(2048, "2 MiB regions"), (4, "4 KiB pages")].into_iter().cartesian_product(&panels).map(draw);
    let note = "A cache with that many entries would hold that share of the maps. The rest up to 100% lie beyond the trace.";
    Gallery::of_multiples("IOVA reuse distance", note, figures.collect(), total)
}

/// Returns the cumulative distribution of the reuse distances in all of a point's runs, as steps.
fn distribution(point: &Point, unit_kib: u64) -> Vec<Datum> {
    let mut maps_by_distance = BTreeMap::<u64, f64>::new();
    let mut all_maps = 0.0;
    for (distance, maps) in point.traces.iter().flat_map(|(_, traces)| traces.reuse(unit_kib)) {
        if let Some(distance) = distance {
            *maps_by_distance.entry(*distance).or_default() += maps;
        }
        all_maps += maps;
    }
    let mut steps = Vec::new();
    let mut share_pct = 0.0;
    let mut drawn_pct = 0.0;
    for (index, (distance, maps)) in maps_by_distance.iter().enumerate() {
        let x = *distance as f64 + 1.0;
        let before_pct = share_pct;
        share_pct += 100.0 * maps / all_maps;
        if share_pct - drawn_pct >= LEAST_RISE || index + 1 == maps_by_distance.len() {
            steps.extend([Datum::at(x, before_pct), Datum::at(x, share_pct)]);
            drawn_pct = share_pct;
        }
    }
    steps
}
