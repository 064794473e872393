//! Charts of what lies within a point: its latency, its course, its IOVAs.

use std::collections::BTreeMap;

use iommu_lab_types::column;
use itertools::Itertools;

use super::layout::{Layout, Panel};
use super::{Figure, Gallery};
use crate::chart::{Axis, Chart, Datum, Scale, Series, Shape};
use crate::traces::FOLLOWED;
use crate::{Point, Traces};

/// Series over time are many and mostly flat, so only a few are drawn.
const MAX_COURSES: usize = 3;
const MAX_STEPS: usize = 240;
/// A step of the distribution's curve is drawn if it is at least this high, in percent.
const LEAST_RISE: f64 = 0.5;

pub(super) fn galleries(layout: &Layout<'_>) -> Vec<Gallery> {
    vec![percentiles(layout), courses(layout), reuse(layout)]
}

fn figure(panel: &Panel<'_>, x: Axis, y: Axis, series: Vec<Series>) -> Figure {
    Figure { chart: Chart::new(panel.held.clone(), x, y, series), points: panel.places.clone() }
}

fn percentiles(layout: &Layout<'_>) -> Gallery {
    let known = |point: &Point| {
        let ranks = (0..).zip(column::LATENCY_PERCENTILES);
        let datum = |(at, (_, name))| {
            let spread = point.metrics.get::<str>(name)?;
            Some(Datum { range: spread.interval, ..Datum::at(f64::from(at), spread.median) })
        };
        ranks.filter_map(datum).collect_vec()
    };
    let panels = layout.cells(|point| known(point).len() > 2);
    let draw = |panel: &Panel<'_>| {
        let ranks = column::LATENCY_PERCENTILES.map(|(rank, _)| rank.to_string());
        let series = layout.series(panel.points.iter().copied(), Shape::Line, known);
        figure(
            panel,
            Axis::of_names("percentile", "Percentile (%)", ranks),
            Axis::new("latency_us", "Latency (µs)", Scale::Log),
            series,
        )
    };
    let total = panels.len();
    Gallery::of_multiples("Latency percentiles", "", layout.filled(panels).iter().map(draw).collect(), total)
}

/// The run that drifts most, or else the first.
fn telling_run(point: &Point) -> Option<(&String, &Traces, f64)> {
    let runs = point.traces.iter().filter(|(_, traces)| traces.series.iter().any(|series| series.len() > 1));
    let runs = runs
        .map(|(run, traces)| (run, &**traces, traces.drifts().map(|(_, pct)| pct.abs()).fold(0.0, f64::max)));
    runs.reduce(|most, next| if next.2 > most.2 { next } else { most })
}

fn courses(layout: &Layout<'_>) -> Gallery {
    let mut panels = layout.cells(|point| telling_run(point).is_some());
    let total = panels.len();
    if total > MAX_COURSES {
        let drift = |panel: &Panel<'_>| {
            panel
                .places
                .iter()
                .filter_map(|at| Some(telling_run(&layout.summary.points[*at])?.2 as u64))
                .max()
        };
        panels.sort_by_cached_key(|panel| std::cmp::Reverse(drift(panel)));
        panels.truncate(MAX_COURSES);
    }
    let panels = layout.filled(panels);
    let draw = |((place, metric), panel): ((usize, &str), &Panel<'_>)| {
        let course = |point: &Point| {
            let Some((run, traces, _)) = telling_run(point) else { return Vec::new() };
            let series = &traces.series[place];
            let steps = series.iter().step_by(series.len().div_ceil(MAX_STEPS).max(1));
            steps.map(|(time, value)| Datum { point: run.clone(), ..Datum::at(*time, *value) }).collect()
        };
        let has_own = panel.points.iter().take(panel.places.len()).any(|point| !course(point).is_empty());
        let series = layout.series(panel.points.iter().copied().filter(|_| has_own), Shape::Curve, course);
        figure(panel, Axis::new("time_s", "Time (s)", Scale::FromZero), Axis::of_metric(metric), series)
    };
    let figures = FOLLOWED.into_iter().enumerate().cartesian_product(&panels).map(draw).collect();
    let chosen = if total > MAX_COURSES {
        format!(" These are {MAX_COURSES} of {total} settings, any that drift first.")
    } else {
        String::new()
    };
    Gallery::of_multiples(
        "Over time",
        &format!("One run of each point: the one that drifts most, else the first.{chosen}"),
        figures,
        0,
    )
}

fn reuse(layout: &Layout<'_>) -> Gallery {
    let panels = layout.cells(|point| point.traces.iter().any(|(_, traces)| !traces.reuse.is_empty()));
    let (total, panels) = (panels.len(), layout.filled(panels));
    let draw = |((kib, unit), panel): ((u64, &str), &Panel<'_>)| {
        let series =
            layout.series(panel.points.iter().copied(), Shape::Curve, |point| distribution(point, kib));
        let x = Axis::new("distinct_units", format!("Reuse distance + 1 ({unit})"), Scale::Log);
        let y = Axis { covers: vec![100.0], ..Axis::new("maps_pct", "Maps within it (%)", Scale::FromZero) };
        figure(panel, x, y, series)
    };
    let figures =
        [(2048, "2 MiB regions"), (4, "4 KiB pages")].into_iter().cartesian_product(&panels).map(draw);
    let note = "A cache with that many entries would hold that share of the maps. The rest up to 100% lie beyond the trace.";
    Gallery::of_multiples("IOVA reuse distance", note, figures.collect(), total)
}

/// Cumulative, over all of the point's runs, as steps.
fn distribution(point: &Point, kib: u64) -> Vec<Datum> {
    let (mut by_distance, mut total) = (BTreeMap::<u64, f64>::new(), 0.0);
    for (distance, maps) in point.traces.iter().filter_map(|(_, traces)| traces.reuse.get(&kib)).flatten() {
        distance.iter().for_each(|distance| *by_distance.entry(*distance).or_default() += maps);
        total += maps;
    }
    let (mut steps, mut share, mut drawn) = (Vec::new(), 0.0, 0.0);
    for (place, (distance, maps)) in by_distance.iter().enumerate() {
        let (x, before) = (*distance as f64 + 1.0, share);
        share += 100.0 * maps / total;
        if share - drawn >= LEAST_RISE || place + 1 == by_distance.len() {
            steps.extend([Datum::at(x, before), Datum::at(x, share)]);
            drawn = share;
        }
    }
    steps
}
