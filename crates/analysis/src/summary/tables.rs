//! A summary as tables for people, with its figures rounded for reading.

use iommu_lab_types::catalogue::{self, Metric, Unit};
use iommu_lab_types::{Status, column, significant};
use itertools::{Itertools, chain};

use super::{OfferedRate, Point, Summary, Sweep, Wall};
use crate::DisplayTable;
use crate::words::{figure, tenths};

/// The metrics whose interval gets a column of its own.
const SHOWN_WITH_INTERVAL: [&str; 2] = [column::THROUGHPUT_GBPS, column::THROUGHPUT_DROP_PCT];

/// A column of the table of points.
enum Column<'a> {
    Setting(&'a str),
    Status,
    Runs,
    Median {
        metric: &'static Metric,
        heading: &'static str,
    },
    /// Half the width of the metric's interval.
    Margin(&'static Metric),
    Bottleneck,
}

/// Returns a row for each point, with the varying settings and the main medians.
pub fn points(sweep: &Sweep) -> DisplayTable {
    let mut columns = sweep.varying.iter().map(|name| Column::Setting(name)).collect_vec();
    columns.extend([Column::Setting(column::SOURCE), Column::Status, Column::Runs]);
    for (metric, heading) in catalogue::summary_headings() {
        if sweep.has_metric(metric.name) {
            columns.push(Column::Median { metric, heading });
        }
        if SHOWN_WITH_INTERVAL.contains(&metric.name)
            && sweep.points.iter().any(|point| margin(point, metric).is_some())
        {
            columns.push(Column::Margin(metric));
        }
    }
    if sweep.has_results() {
        columns.push(Column::Bottleneck);
    }
    let row = |point| columns.iter().map(|column| column.cell(point).unwrap_or_default()).collect();
    DisplayTable::new(columns.iter().map(Column::heading), sweep.points.iter().map(row).collect())
}

/// Returns each point's bottleneck, and the figures that show it.
pub fn bottlenecks(sweep: &Sweep) -> DisplayTable {
    let row = |(_, point): (usize, &Point)| {
        vec![sweep.label(point), point.limit().to_string(), point.diagnosis.evidence.clone()]
    };
    DisplayTable::new(["point", column::BOTTLENECK, "evidence"], sweep.ok_points().map(row).collect())
}

/// Returns a row for each wall, or `None` unless the offered rate was swept or searched.
pub fn walls(Summary { sweep, walls, .. }: &Summary) -> Option<DisplayTable> {
    if walls.is_empty() {
        return None;
    }
    let settings = sweep.varying_without(&[column::RATE_GBPS]);
    let row = |wall: &Wall| {
        let first = &sweep.points[wall.points[0]];
        let values = settings.iter().map(|name| Some(first.setting(name)?.to_string()));
        let cells = chain!(values, wall_cells(sweep, wall), [Some(wall.points.len().to_string())]);
        cells.map(Option::unwrap_or_default).collect()
    };
    let headings = [
        column::WALL_GBPS,
        "falls short at",
        "misses/MiB below",
        "misses/MiB above",
        "limit above",
        "rates tried",
    ];
    let header = chain!(settings.iter().map(|name| name.as_str()), headings);
    Some(DisplayTable::new(header, walls.iter().map(row).collect()))
}

/// Returns the rates on both sides of the wall, the misses at each, and the limit above it.
fn wall_cells(sweep: &Sweep, wall: &Wall) -> [Option<String>; 5] {
    if !wall.is_settled {
        return [Some("not settled".into()), None, None, None, None];
    }
    let gbps = |side: Option<OfferedRate>| Some(side.map_or("none".into(), |rate| rate.gbps.to_string()));
    let misses =
        |side: Option<OfferedRate>| sweep.points[side?.point].median(column::MISSES_PER_MIB).map(figure);
    let limit = wall.above.map(|rate| sweep.points[rate.point].limit().to_string());
    [gbps(wall.below), gbps(wall.above), misses(wall.below), misses(wall.above), limit]
}

impl Column<'_> {
    fn heading(&self) -> &str {
        match self {
            Self::Setting(name) => name,
            Self::Status => column::STATUS,
            Self::Runs => column::RUNS,
            Self::Median { heading, .. } => heading,
            Self::Margin(_) => "± 95%",
            Self::Bottleneck => column::BOTTLENECK,
        }
    }

    fn cell(&self, point: &Point) -> Option<String> {
        match self {
            Self::Setting(name) => Some(point.setting(name)?.to_string()),
            Self::Status => Some(status_with_flags(point)),
            // A paper's point is one row here, however many runs it stands for.
            Self::Runs if point.is_published() => None,
            Self::Runs => Some(point.runs.to_string()),
            Self::Median { metric, .. } => median(point, metric),
            Self::Margin(metric) => margin(point, metric),
            Self::Bottleneck if point.status == Status::Ok => Some(point.limit().to_string()),
            Self::Bottleneck => None,
        }
    }
}

fn status_with_flags(point: &Point) -> String {
    let mut words = vec![point.status.to_string()];
    words.extend(catalogue::flags().filter(|flag| point.is_flagged(flag)).map(|flag| flag.replace('_', "-")));
    if !point.cautions.is_empty() {
        words.push("caution".into());
    }
    words.join(", ")
}

fn median(point: &Point, metric: &Metric) -> Option<String> {
    let median = point.median(metric.name)?;
    Some(match &point.baseline_name {
        Some(baseline) if metric.name == column::THROUGHPUT_DROP_PCT => {
            format!("{} vs {}", tenths(median), baseline.to_cell())
        }
        // Far less than a tenth of a percent of dropped packets matters to TCP.
        _ if metric.unit == Unit::Percent && metric.name != column::DROP_PCT => tenths(median),
        _ => figure(median),
    })
}

/// Returns the interval's longer half, since the other may have been cut off at what is possible.
fn margin(point: &Point, metric: &Metric) -> Option<String> {
    let spread = point.spread(metric.name)?;
    let [low, high] = spread.interval?;
    let margin = f64::max(high - spread.median, spread.median - low);
    Some(if metric.unit == Unit::Percent { tenths(margin) } else { significant(margin, 2) })
}
