//! Charts each metric against the swept factor: as lines if its values are numbers, and otherwise as bars.

use indexmap::IndexSet;
use iommu_lab_analysis::Point;
use iommu_lab_analysis::summary::{Ceiling, Wall};
use iommu_lab_types::catalogue::{self, Unit};
use iommu_lab_types::{Bottleneck, column};
use itertools::Itertools;

use super::layout::{Layout, Panel};
use super::{Figure, Gallery};
use crate::chart::{Axis, Chart, Datum, Scale, Series, Shape};

pub(super) const MAX_BARS: usize = 32;
/// The axis of a drop reaches at least this far, so that a tenth of a percent does not fill its chart.
const LEAST_DROP_SHOWN_PCT: f64 = 10.0;
const MAX_DRAWN: usize = 400;
/// Two lone values this far apart get bars, since a line would claim all that lies between them.
const FAR_APART: f64 = 16.0;
/// Latencies that span more than this factor get a log scale.
const WIDE_LATENCY_SPAN: f64 = 30.0;

pub(super) fn galleries(layout: &Layout<'_>) -> Vec<Gallery> {
    let panels = layout.panels();
    let total = panels.len();
    let panels = layout.filled(panels);
    let charted = catalogue::charted_metrics().into_iter().map(|metric| metric.name);
    let metrics = [layout.summary.main_metric()].into_iter().chain(charted).unique();
    let metrics = metrics.filter(|metric| is_worth_a_chart(layout, metric));
    let figures = |metric| {
        panels
            .iter()
            .map(move |panel| Figure { chart: chart(layout, panel, metric), points: panel.indices.clone() })
    };
    let note =
        layout.followers.iter().map(|(name, leader)| format!("{name} changes with {leader}.")).join(" ");
    if let [panel] = &panels[..] {
        let heading = panel.x.map_or("By setting".into(), |x| format!("By {x}"));
        return vec![Gallery::of_multiples(&heading, &note, metrics.flat_map(figures).collect(), 1)];
    }
    metrics
        .map(|metric| {
            Gallery::of_multiples(&catalogue::label(metric), &note, figures(metric).collect(), total)
        })
        .collect()
}

fn is_worth_a_chart(layout: &Layout<'_>, metric: &str) -> bool {
    let mut points = layout.sweep.ok_points().map(|(_, point)| point);
    match metric {
        _ if metric == layout.summary.main_metric() => true,
        column::CYCLES_PER_PACKET => points.any(|point| point.diagnosis.limit == Some(Bottleneck::Cpu)),
        // A search tries other rates for each mode, so few of its points have a twin.
        column::THROUGHPUT_DROP_PCT if layout.summary.context.is_search => false,
        column::DROP_PCT => points.any(|point| point.median(metric).is_some_and(|pct| pct > 0.0)),
        _ => points.any(|point| is_drawn(point, metric)),
    }
}

/// A baseline loses nothing against itself, and has no misses to draw.
fn is_drawn(point: &Point, metric: &str) -> bool {
    let Some(spread) = point.spread(metric) else { return false };
    match metric {
        column::THROUGHPUT_DROP_PCT => !point.is_baseline,
        column::MISSES_PER_MIB | column::MEM_READS_PER_PAGE | column::INVALIDATIONS_PER_MIB => {
            spread.max > 0.0 || point.translates()
        }
        _ => true,
    }
}

/// Returns a point's median with its interval, at `x`.
pub(super) fn datum(point: &Point, metric: &str, x: f64) -> Option<Datum> {
    let spread = point.spread(metric)?;
    Some(Datum { range: spread.interval, ..Datum::at(x, spread.median) })
}

fn chart(layout: &Layout<'_>, panel: &Panel<'_>, metric: &str) -> Chart {
    // A paper's points are drawn only beside the run's own.
    let mut points = Vec::new();
    if panel.own_points().any(|point| is_drawn(point, metric)) {
        points.extend(panel.points.iter().copied().filter(|point| is_drawn(point, metric)));
    }
    let mut title = panel.held.clone();
    let mut y = Axis::of_metric(metric);
    if metric == column::THROUGHPUT_DROP_PCT {
        y.covers.push(LEAST_DROP_SHOWN_PCT);
        let baselines = points.iter().filter_map(|point| point.baseline_name.as_ref()).unique().join(" or ");
        if !baselines.is_empty() {
            title += &format!("{}against {baselines}", if title.is_empty() { "" } else { ", " });
        }
    }
    match panel.x {
        Some(x) if suits_a_line(&points, x) => lines(layout, panel, x, &points, title, y),
        _ => bars(layout, title, y, rows_of_bars(layout, panel, &points, metric)),
    }
}

fn suits_a_line(points: &[&Point], x: &str) -> bool {
    let numbers: Option<Vec<f64>> =
        points.iter().filter_map(|point| point.setting(x)).map(|x| x.as_f64()).collect();
    let Some(numbers) = numbers else { return false };
    let distinct = numbers.into_iter().sorted_by(f64::total_cmp).dedup().collect_vec();
    !matches!(distinct[..], [low, high] if low > 0.0 && high >= FAR_APART * low)
}

fn lines(
    layout: &Layout<'_>,
    panel: &Panel<'_>,
    x: &str,
    points: &[&Point],
    mut title: String,
    mut y: Axis,
) -> Chart {
    let metric = y.column.as_str();
    let x_of = |point: &Point| point.setting(x)?.as_f64();
    let (low, high) =
        points.iter().filter_map(|point| point.median(metric)).minmax().into_option().unwrap_or_default();
    if catalogue::unit(metric) == Some(Unit::Microseconds) && low > 0.0 && high > WIDE_LATENCY_SPAN * low {
        y.scale = Scale::Log;
    }

    let mut series =
        layout.series(points.iter().copied(), Shape::Line, |point| datum(point, metric, x_of(point)?));
    if points.iter().any(|point| point.is_lower_bound(metric)) {
        title += " (a lower bound where writes always land)";
    }
    let step = points.len().div_ceil(MAX_DRAWN);
    if step > 1 {
        title += &format!(" (one point in {step})");
        for series in &mut series {
            series.data = series.data.drain(..).step_by(step).collect();
        }
    }
    if x == column::RATE_GBPS && metric == column::THROUGHPUT_GBPS {
        let rates = series.iter().flat_map(|series| &series.data).map(|datum| datum.x);
        let diagonal = rates.sorted_by(f64::total_cmp).dedup().map(|rate| Datum::at(rate, rate));
        series.push(Series::derived("offered", Shape::Guide, diagonal.collect()));
    }

    // The ticks are the run's own values, and a paper's only where they go further.
    let own = panel.own_points().filter_map(x_of).collect_vec();
    let (first, last) = own.iter().copied().minmax().into_option().unwrap_or_default();
    let further =
        points.iter().filter_map(|point| x_of(point)).filter(|x| *x < 0.9 * first || *x > 1.1 * last);
    Chart::of_axes(&title, Axis::of_factor(x, own.into_iter().chain(further)), y, series)
}

struct Bar<'a> {
    /// The value of the factor, which may be empty.
    value: String,
    name: String,
    point: &'a Point,
    datum: Datum,
}

/// Orders the bars by the factor's value and then by mode, with a paper's bar under the run's own.
fn rows_of_bars<'a>(
    layout: &Layout<'_>,
    panel: &Panel<'_>,
    points: &[&'a Point],
    metric: &str,
) -> Vec<Bar<'a>> {
    let mut values = IndexSet::new();
    let mut kinds = IndexSet::new();
    let mut ranked = Vec::new();
    for point in points {
        let value = panel.x.and_then(|x| point.setting(x)).map(|value| value.to_string());
        let (value_rank, _) = values.insert_full(value);
        let (kind_rank, _) = kinds.insert_full((value_rank, point.iommu(), layout.variant(point)));
        ranked.push(((value_rank, point.iommu(), kind_rank), *point));
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    let bar = |(_, point): (_, &'a Point)| {
        let datum = datum(point, metric, 0.0)?;
        let name =
            layout.series_name(point) + if point.is_lower_bound(metric) { " (a lower bound)" } else { "" };
        Some((point, Bar { value: point.describe(panel.x), name: name.trim_start().into(), point, datum }))
    };
    let mut bars = ranked.into_iter().filter_map(bar).collect_vec();
    let coincide = |a: &Bar<'_>, b: &Bar<'_>| a.datum.coincides_with(&b.datum);
    layout.merge_controls(&mut bars, |point| point.describe(panel.x), coincide, |bar, name| bar.name = name);
    bars.into_iter().map(|(_, bar)| bar).collect()
}

fn bars(layout: &Layout<'_>, mut title: String, y: Axis, mut bars: Vec<Bar<'_>>) -> Chart {
    if bars.len() > MAX_BARS {
        title += &format!(" (the first {MAX_BARS} of {})", bars.len());
        bars.truncate(MAX_BARS);
    }
    let label =
        |bar: &Bar<'_>| [&bar.value, &bar.name].into_iter().filter(|part| !part.is_empty()).join(": ");
    let x = Axis::of_names("setting", "", bars.iter().map(label));
    let mut data = (0..).zip(&bars).map(|(row, bar)| Datum { x: f64::from(row), ..bar.datum.clone() });
    let series = layout.series(bars.iter().map(|bar| bar.point), Shape::Bars, |_| data.next());
    Chart { has_legend: false, ..Chart::of_axes(&title, x, y, series) }
}

/// Returns a chart that sets the settled walls side by side, if there are several.
pub(super) fn walls(layout: &Layout<'_>) -> Option<Gallery> {
    let walls = layout.summary.walls.iter().filter(|wall| wall.is_settled).collect_vec();
    if walls.len() < 2 {
        return None;
    }
    let bar = |wall: &&Wall| {
        let point = &layout.sweep.points[wall.nearest_point()?];
        let [delivered, short] = wall.bracket_gbps();
        let (delivered, short, remark) = match wall.ceiling {
            Ceiling::FullLink { gbps } => (gbps, None, " (no wall: the link is full)"),
            Ceiling::NotReached => (delivered?, None, " (no rate fell short)"),
            Ceiling::Other => (delivered?, short, " (no IOTLB wall)"),
            Ceiling::Wall => (delivered?, short, ""),
        };
        let source = if point.is_published() { " (published)" } else { "" };
        let datum = Datum { range: short.map(|short| [delivered, short]), ..Datum::at(0.0, delivered) };
        Some(Bar { value: String::new(), name: format!("{}{source}{remark}", wall.label), point, datum })
    };
    let title = format!("at least {}% of what is offered", layout.summary.context.delivered_pct());
    let mut chart =
        bars(layout, title, Axis::of_metric(column::WALL_GBPS), walls.iter().filter_map(bar).collect());
    chart.range_meaning = Some("up to the rate that fell short");
    let points = walls.iter().flat_map(|wall| wall.points.iter().copied()).collect();
    Some(Gallery::of_multiples("The wall", "", vec![Figure { chart, points }], 1))
}
