//! Each metric against the swept factor: lines for numbers, and bars for anything else.

use iommu_lab_types::{Bottleneck, Source, Value, column};
use itertools::Itertools;

use super::layout::{Layout, Panel};
use super::{Figure, Gallery};
use crate::chart::{Axis, Chart, Datum, Scale, Series, Shape};
use crate::{Point, words};

const CHARTED: [&str; 11] = [
    column::THROUGHPUT_GBPS,
    column::THROUGHPUT_DROP_PCT,
    column::MISSES_PER_MIB,
    column::MEM_READS_PER_PAGE,
    column::REQUESTS_PER_S,
    column::PACKETS_PER_S,
    column::LATENCY_PERCENTILES[0].1,
    column::LATENCY_PERCENTILES[2].1,
    column::CPU_PCT,
    column::CYCLES_PER_PACKET,
    column::DROP_PCT,
];
pub(super) const MAX_BARS: usize = 32;
/// Or a drop of a tenth of a percent would fill its chart.
const LEAST_DROP_SHOWN_PCT: f64 = 10.0;
const MAX_DRAWN: usize = 400;

pub(super) fn galleries(layout: &Layout<'_>) -> Vec<Gallery> {
    let panels = layout.panels();
    let (total, panels) = (panels.len(), layout.filled(panels));
    let says_something = |metric: &&str| {
        let mut points = layout.summary.good().map(|(_, point)| point);
        match *metric {
            column::CYCLES_PER_PACKET => points.any(|point| point.diagnosis.limit == Some(Bottleneck::Cpu)),
            // A search tries other rates for each mode, so few of its points have a twin.
            column::THROUGHPUT_DROP_PCT if layout.summary.is_search() => false,
            column::DROP_PCT => points.any(|point| point.median(metric).is_some_and(|pct| pct > 0.0)),
            _ => points.any(|point| is_drawn(point, metric)),
        }
    };
    let metrics = CHARTED.into_iter().filter(says_something);
    let figures = |metric| {
        panels
            .iter()
            .map(move |panel| Figure { chart: chart(layout, panel, metric), points: panel.places.clone() })
    };
    let note =
        layout.followers.iter().map(|(name, leader)| format!("{name} changes with {leader}.")).join(" ");
    if let [panel] = &panels[..] {
        let heading = panel.x.map_or("By setting".into(), |x| format!("By {x}"));
        return vec![Gallery::of_multiples(&heading, &note, metrics.flat_map(figures).collect(), 1)];
    }
    metrics
        .map(|metric| Gallery::of_multiples(&words::label(metric), &note, figures(metric).collect(), total))
        .collect()
}

/// A baseline loses nothing against itself, and has no misses to draw.
fn is_drawn(point: &Point, metric: &str) -> bool {
    let Some(spread) = point.metrics.get(metric) else { return false };
    match metric {
        column::THROUGHPUT_DROP_PCT => !point.is_baseline,
        column::MISSES_PER_MIB | column::MEM_READS_PER_PAGE => spread.max > 0.0 || point.translates(),
        _ => true,
    }
}

fn chart(layout: &Layout<'_>, panel: &Panel<'_>, metric: &str) -> Chart {
    let has_own = panel.points.iter().take(panel.places.len()).any(|point| is_drawn(point, metric));
    let points =
        panel.points.iter().copied().filter(|point| has_own && is_drawn(point, metric)).collect_vec();
    let x_of = |point: &Point| point.cells.get(panel.x?).cloned();
    let datum = |x: f64, point: &Point| {
        let spread = point.metrics.get(metric)?;
        Some(Datum { range: spread.interval, ..Datum::at(x, spread.median) })
    };
    let baselines = points
        .iter()
        .filter_map(|point| point.text(column::BASELINE))
        .filter(|_| metric == column::THROUGHPUT_DROP_PCT);
    let against = baselines
        .unique()
        .map(|name| if name.contains('=') { name.into() } else { format!("iommu={name}") })
        .join(" or ");
    let against = if against.is_empty() { against } else { format!("against {against}") };
    let title = [&panel.held, &against].into_iter().filter(|part| !part.is_empty()).join(", ");
    let mut y = Axis::of_metric(metric);
    let (low, high) =
        points.iter().filter_map(|point| point.median(metric)).minmax().into_option().unwrap_or_default();

    if metric == column::THROUGHPUT_DROP_PCT {
        y.covers.push(LEAST_DROP_SHOWN_PCT);
    }
    let xs: Option<Vec<f64>> = points.iter().filter_map(|point| x_of(point)).map(|x| x.as_f64()).collect();
    // A line between two sizes that are far apart would claim all that lies between them.
    let is_line = |xs: &Vec<f64>| !matches!(xs.iter().copied().sorted_by(f64::total_cmp).dedup().collect_vec()[..], [low, high] if low > 0.0 && high >= 16.0 * low);
    let Some((x, xs)) = panel.x.zip(xs.filter(is_line)) else {
        let row = |point: &Point| {
            let setting = panel.x.map(|x| point.describe([x]));
            setting.into_iter().chain([layout.series_name(point)]).filter(|part| !part.is_empty()).join(": ")
        };
        // A paper's bar lies under the run's own.
        let kind = |point: &Point| {
            (x_of(point).as_ref().map(Value::to_string), point.iommu(), layout.variant(point))
        };
        let order = points.iter().map(|point| kind(point)).unique().collect_vec();
        let rank = |point: &&&Point| {
            let kind = kind(point);
            (
                order.iter().position(|other| other.0 == kind.0),
                kind.1,
                order.iter().position(|other| *other == kind),
            )
        };
        let rows = points
            .iter()
            .sorted_by_cached_key(rank)
            .filter_map(|point| Some((row(point), *point, datum(0.0, point)?)));
        return bars(layout, title, y, rows.collect());
    };
    if metric.ends_with("_us") && low > 0.0 && high > 30.0 * low {
        y.scale = Scale::Log;
    }
    let step = points.len().div_ceil(MAX_DRAWN).max(1);
    let mut series =
        layout.series(points.iter().copied(), Shape::Line, |point| datum(x_of(point)?.as_f64()?, point));
    series.iter_mut().for_each(|series| series.data = series.data.drain(..).step_by(step).collect());
    let title = if step > 1 { format!("{title} (one point in {step})") } else { title };
    // The ticks are the run's own values, and a paper's only where they go further.
    let own =
        panel.points.iter().take(panel.places.len()).filter_map(|point| x_of(point)?.as_f64()).collect_vec();
    let (first, last) = own.iter().copied().minmax().into_option().unwrap_or_default();
    let further = xs.into_iter().filter(|x| *x < 0.9 * first || *x > 1.1 * last);
    let axis = Axis::of_factor(x, own.into_iter().chain(further));
    if x == column::RATE_GBPS && metric == column::THROUGHPUT_GBPS {
        let rates = series
            .iter()
            .flat_map(|series| &series.data)
            .map(|datum| datum.x)
            .sorted_by(f64::total_cmp)
            .dedup();
        series.push(Series::derived(
            "offered",
            Shape::Guide,
            rates.map(|rate| Datum::at(rate, rate)).collect(),
        ));
    }
    Chart::new(title, axis, y, series)
}

/// One bar for each row, which names it.
fn bars(layout: &Layout<'_>, title: String, y: Axis, mut rows: Vec<(String, &Point, Datum)>) -> Chart {
    let title = if rows.len() > MAX_BARS {
        format!("{title} (the first {MAX_BARS} of {})", rows.len())
    } else {
        title
    };
    rows.truncate(MAX_BARS);
    let x = Axis::of_names("setting", "", rows.iter().map(|(name, ..)| name.clone()));
    let mut data = (0..).zip(&rows).map(|(row, (.., datum))| Datum { x: f64::from(row), ..datum.clone() });
    let series = layout.series(rows.iter().map(|(_, point, _)| *point), Shape::Bars, |_| data.next());
    Chart { has_legend: false, ..Chart::new(title, x, y, series) }
}

pub(super) fn walls(layout: &Layout<'_>) -> Option<Gallery> {
    let summary = layout.summary;
    let walls = summary.walls.iter().filter(|wall| wall.is_settled).collect_vec();
    let row = |wall: &&crate::summary::Wall| {
        let (point, below) = (&summary.points[wall.below.or(wall.above)?], summary.wall_gbps(wall)?);
        let range = summary.rate_of(wall.above).map(|above| [below, above]);
        let source = Some(" (published)").filter(|_| point.source == Some(Source::Published));
        let open = if range.is_none() { " (no rate fell short)" } else { "" };
        Some((
            format!("{}{}{open}", wall.label, source.unwrap_or_default()),
            point,
            Datum { range, ..Datum::at(0.0, below) },
        ))
    };
    let title = format!("The highest offered rate of which {}% arrives", summary.delivered_pct());
    let mut chart =
        bars(layout, title, Axis::of_metric(column::WALL_GBPS), walls.iter().filter_map(row).collect());
    chart.range_meaning = Some("up to the rate that fell short");
    let points = walls.iter().flat_map(|wall| wall.members.iter().copied()).collect();
    (walls.len() > 1).then(|| Gallery::of_multiples("The wall", "", vec![Figure { chart, points }], 1))
}
