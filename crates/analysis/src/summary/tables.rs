//! A summary as tables for people, with its figures rounded for reading.

use iommu_lab_types::catalogue::{self, Unit};
use iommu_lab_types::{Source, Status, column, significant};
use itertools::{Itertools, chain};

use super::{Ceiling, Point, Summary, Sweep, Wall};
use crate::DisplayTable;
use crate::output::BASELINE_CELL;
use crate::words::{figure, tenths};

/// The metrics whose interval gets a column of its own.
const SHOWN_WITH_INTERVAL: [&str; 2] = [column::THROUGHPUT_GBPS, column::THROUGHPUT_DROP_PCT];

/// Where a table must be narrow, these stay longest, after the metric that was asked about.
const MOST_TELLING: [&str; 10] = [
    column::THROUGHPUT_GBPS,
    column::THROUGHPUT_DROP_PCT,
    column::MISSES_PER_MIB,
    column::REQUESTS_PER_S,
    column::LATENCY_P99_US,
    column::CPU_PER_REQUEST_US,
    column::CPU_CORES_PER_100_GBPS,
    column::BOTTLENECK,
    column::MEM_READS_PER_PAGE,
    column::INVALIDATIONS_PER_MIB,
];
/// A smaller figure reads `<0.001`.
const LEAST_SHOWN: f64 = 0.001;

/// A column of the table of points.
enum Column<'a> {
    Setting(&'a str),
    Source,
    Status,
    Runs,
    Median {
        metric: &'a str,
        heading: &'a str,
    },
    /// Half the width of the metric's interval.
    Margin(&'a str),
    Bottleneck,
}

/// Returns a row for each point, with the varying settings and the main medians.
pub fn points(summary: &Summary) -> DisplayTable {
    filled(&summary.sweep, &columns(summary))
}

/// Like [`points`], without the columns that matter least, until a line has no more than `width` characters.
/// The swept settings and the metric that was asked about always stay.
pub fn points_within(summary: &Summary, width: usize) -> DisplayTable {
    let columns = columns(summary);
    let mut table = filled(&summary.sweep, &columns);
    // A column that reads the same in every row tells no point from another, so it goes before those that do.
    let is_constant = |index: usize| table.rows.iter().map(|row| &row[index]).all_equal();
    let rank = |(index, column): (usize, &Column<'_>)| {
        let rank = column.rank(summary);
        (rank > 1 && is_constant(index), rank)
    };
    let mut ranks = columns.iter().enumerate().map(rank).collect_vec();
    while table.width() > width
        && let Some(least) = ranks.iter().position_max().filter(|index| ranks[*index].1 > 0)
    {
        ranks.remove(least);
        table.remove_column(least);
    }
    table
}

fn columns(summary: &Summary) -> Vec<Column<'_>> {
    let sweep = &summary.sweep;
    let asked = summary.main_metric();
    let mut metrics = catalogue::summary_headings()
        .into_iter()
        .map(|(metric, heading)| (metric.name, heading))
        .collect_vec();
    if !metrics.iter().any(|(metric, _)| *metric == asked) {
        metrics.insert(0, (asked, asked));
    }
    let mut columns = sweep.varying.iter().map(|name| Column::Setting(name)).collect_vec();
    if sweep.has_unswept_modes() {
        columns.push(Column::Setting(column::IOMMU));
    }
    columns.extend([Column::Source, Column::Status, Column::Runs]);
    for (metric, heading) in metrics.into_iter().filter(|(metric, _)| sweep.has_metric(metric)) {
        columns.push(Column::Median { metric, heading });
        let shows_interval = metric == asked || SHOWN_WITH_INTERVAL.contains(&metric);
        if shows_interval && sweep.points.iter().any(|point| margin(point, metric).is_some()) {
            columns.push(Column::Margin(metric));
        }
    }
    if sweep.has_results() {
        columns.push(Column::Bottleneck);
    }
    columns
}

fn filled(sweep: &Sweep, columns: &[Column<'_>]) -> DisplayTable {
    // Where all slowdowns are against one baseline, its own rows name it.
    let has_one_baseline = sweep.points.iter().any(|point| point.is_baseline)
        && sweep.points.iter().filter_map(|point| point.baseline_name.as_ref()).all_equal();
    let names_baseline =
        |column: &Column<'_>| matches!(column, Column::Median { metric: column::THROUGHPUT_DROP_PCT, .. });
    let cell = |column: &Column<'_>, point: &Point| match (column.cell(point), &point.baseline_name) {
        (Some(_), _) if names_baseline(column) && point.is_baseline => BASELINE_CELL.into(),
        (Some(pct), Some(name)) if names_baseline(column) && !has_one_baseline => {
            format!("{pct} vs {}", name.to_cell())
        }
        (cell, _) => cell.unwrap_or_default(),
    };
    let row = |point| columns.iter().map(|column| cell(column, point)).collect();
    let is_simulated = sweep.ok_points().all(|(_, point)| point.source == Some(Source::Simulated));
    let headings = columns.iter().map(|column| match column {
        Column::Margin(_) if is_simulated => "± seeds",
        _ => column.heading(),
    });
    DisplayTable::new(headings, sweep.points.iter().map(row).collect())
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
        chain!(values, wall_cells(sweep, wall)).map(Option::unwrap_or_default).collect()
    };
    let headings = [column::WALL_GBPS, "falls short at", "misses/MiB step", "limit"];
    let header = chain!(settings.iter().map(|name| name.as_str()), headings);
    Some(DisplayTable::new(header, walls.iter().map(row).collect()))
}

/// Returns the rates on both sides of the wall, the step in misses, and the limit above it.
fn wall_cells(sweep: &Sweep, wall: &Wall) -> [Option<String>; 4] {
    if !wall.is_settled {
        return [Some("not settled".into()), None, None, None];
    }
    let [below, above] = wall.bracket_gbps().map(|gbps| Some(gbps?.to_string()));
    let step = wall.step.map(|rates| {
        let misses = rates.iter().filter_map(|rate| sweep.points[rate.point].median(column::MISSES_PER_MIB));
        misses.map(figure).join(" to ")
    });
    let limit = wall.above.map(|rate| sweep.points[rate.point].limit().to_string());
    let no_wall = Some("no wall".into());
    match wall.ceiling {
        Ceiling::Wall => [below.or(Some("lower".into())), above, step, limit],
        Ceiling::FullLink { gbps } => [no_wall, None, None, Some(format!("link, {} Gbps", figure(gbps)))],
        Ceiling::Other | Ceiling::NotReached => [no_wall, above, None, limit],
    }
}

impl Column<'_> {
    fn heading(&self) -> &str {
        match self {
            Self::Setting(name) => name,
            Self::Source => column::SOURCE,
            Self::Status => column::STATUS,
            Self::Runs => column::RUNS,
            Self::Median { heading, .. } => heading,
            Self::Margin(_) => "± 95%",
            Self::Bottleneck => column::BOTTLENECK,
        }
    }

    /// Says how soon it goes from a table that is too wide: the highest first, and 0 never.
    fn rank(&self, summary: &Summary) -> usize {
        let points = &summary.sweep.points;
        let of_name = |name: &str| {
            2 + MOST_TELLING.iter().position(|other| *other == name).unwrap_or(MOST_TELLING.len() + 1)
        };
        let is_asked = |metric: &str| metric == summary.main_metric();
        match self {
            Self::Setting(_) => 0,
            Self::Source if !points.iter().map(|point| point.source).all_equal() => 0,
            Self::Status if points.iter().any(|point| status_with_flags(point) != Status::Ok.to_string()) => {
                0
            }
            Self::Median { metric, .. } if is_asked(metric) => 0,
            Self::Margin(metric) if is_asked(metric) => 1,
            Self::Median { metric, .. } => of_name(metric),
            Self::Bottleneck => of_name(column::BOTTLENECK),
            Self::Margin(_) | Self::Runs => 2 + MOST_TELLING.len(),
            Self::Source | Self::Status => 4 + MOST_TELLING.len(),
        }
    }

    fn cell(&self, point: &Point) -> Option<String> {
        match self {
            Self::Setting(name) => Some(point.setting(name)?.to_string()),
            Self::Source => Some(point.source?.to_string()),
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

fn median(point: &Point, metric: &str) -> Option<String> {
    let median = point.median(metric)?;
    if point.is_lower_bound(metric) {
        return Some(format!(">{}", rounded(median, 4)));
    }
    // Far less than a tenth of a percent of dropped packets matters to TCP.
    let is_coarse = is_percent(metric) && metric != column::DROP_PCT;
    Some(if is_coarse { tenths(median) } else { rounded(median, if is_percent(metric) { 2 } else { 4 }) })
}

/// Returns the interval's longer half, since the other may have been cut off at what is possible.
fn margin(point: &Point, metric: &str) -> Option<String> {
    let spread = point.spread(metric)?;
    let [low, high] = spread.interval?;
    let margin = f64::max(high - spread.median, spread.median - low);
    Some(if is_percent(metric) { tenths(margin) } else { rounded(margin, 2) })
}

fn is_percent(metric: &str) -> bool {
    catalogue::unit(metric) == Some(Unit::Percent)
}

fn rounded(number: f64, digits: i32) -> String {
    if number > 0.0 && number < LEAST_SHOWN { format!("<{LEAST_SHOWN}") } else { significant(number, digits) }
}
