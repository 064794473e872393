//! A summary as the table of `summary.csv`.

use std::sync::Arc;

use iommu_lab_types::catalogue::{self, Use};
use iommu_lab_types::{Status, Value, column};
use itertools::{Itertools, chain};

use super::{Point, Spread, Summary, Wall};
use crate::{DataColumn, DataTable};

/// What one row is made from.
struct Row<'a> {
    point: &'a Point,
    /// The wall of the point's line, once it is settled.
    wall: Option<&'a Wall>,
}

type CellOf<'a> = dyn Fn(&Row<'_>) -> Option<Value> + Sync + 'a;

/// A column's name, and how its cell follows from a row.
struct Column<'a> {
    name: String,
    cell: Box<CellOf<'a>>,
}

impl<'a> Column<'a> {
    fn new(name: &str, cell: impl Fn(&Row<'_>) -> Option<Value> + Sync + 'a) -> Self {
        Self { name: name.to_owned(), cell: Box::new(cell) }
    }

    fn of_setting(name: &'a str) -> Self {
        Self::new(name, move |row| row.point.setting(name))
    }

    fn of_text(name: &str, text: fn(&Point) -> Option<String>) -> Self {
        Self::new(name, move |row| text(row.point).map(Value::Text))
    }

    fn of_metric(metric: &'a str, ending: &str, figure: fn(Spread) -> Option<f64>) -> Self {
        Self::new(&format!("{metric}{ending}"), move |row| {
            figure(row.point.spread(metric)?).map(Value::Float)
        })
    }

    fn of_wall(name: &str, figure: impl Fn(&Wall) -> Option<f64> + Sync + 'a) -> Self {
        Self::new(name, move |row| figure(row.wall?).map(Value::Float))
    }
}

pub fn data(summary: &Summary) -> DataTable<'_> {
    let mut rows = summary.sweep.points.iter().map(|point| Row { point, wall: None }).collect_vec();
    for wall in summary.walls.iter().filter(|wall| wall.is_settled) {
        for index in &wall.points {
            rows[*index].wall = Some(wall);
        }
    }
    let rows = Arc::new(rows);
    let by_row = |Column { name, cell }| {
        let rows = Arc::clone(&rows);
        DataColumn::new(&name, move |row| cell(&rows[row]))
    };
    DataTable { height: rows.len(), columns: columns(summary).into_iter().map(by_row).collect() }
}

fn columns(summary: &Summary) -> Vec<Column<'_>> {
    let sweep = &summary.sweep;
    let metrics = chain!(sweep.metrics.iter().map(String::as_str), [column::THROUGHPUT_DROP_PCT]);
    let [min, max, low, high] = column::RANGE_ENDINGS;

    let mut columns = sweep.settings.iter().map(|name| Column::of_setting(name)).collect_vec();
    columns.extend([
        Column::of_setting(column::SOURCE),
        Column::of_text(column::STATUS, |point| Some(point.status.to_string())),
        Column::of_text(column::REASON, |point| point.reason.clone()),
        Column::of_text(column::RUNS, |point| Some(point.runs.to_string())),
    ]);
    for metric in metrics.clone() {
        columns.push(Column::of_metric(metric, "", |spread| Some(spread.median)));
        columns.push(Column::of_metric(metric, min, |spread| Some(spread.min)));
        columns.push(Column::of_metric(metric, max, |spread| Some(spread.max)));
    }
    columns.push(Column::of_text(column::BASELINE, |point| Some(point.baseline_name.as_ref()?.to_cell())));
    columns.push(Column::of_setting(column::M_SOURCE));
    for flag in catalogue::flags() {
        columns.push(Column::new(flag, move |row| row.point.flag(flag).map(Value::Bool)));
    }
    columns.extend([
        Column::of_text(column::BOTTLENECK, |point| {
            (point.status == Status::Ok).then(|| point.limit().to_string())
        }),
        Column::of_text(column::BOTTLENECK_EVIDENCE, |point| Some(point.diagnosis.evidence.clone())),
        Column::of_text(column::BOOTS, |point| (point.boots > 0).then(|| point.boots.to_string())),
        Column::of_text(column::CAUTIONS, |point| Some(point.cautions.join("; "))),
    ]);
    for metric in metrics.filter(|name| has_interval(name) || summary.context.question.asks_about(name)) {
        columns.push(Column::of_metric(metric, low, |spread| Some(spread.interval?[0])));
        columns.push(Column::of_metric(metric, high, |spread| Some(spread.interval?[1])));
    }
    for name in [
        column::KERNEL_IMPLEMENTATION,
        column::LATE_WRITES_LANDED,
        column::RX_MAPPING,
        column::INVALIDATION_HINT,
        column::PAGE_TABLE_STAGE,
        column::SWITCH,
        column::SIM_ERROR_THROUGHPUT,
        column::SIM_ERROR_MISSES,
        column::EXTRAPOLATION,
    ] {
        if sweep.points.iter().any(|point| point.has_setting(name)) {
            columns.push(Column::of_setting(name));
        }
    }
    if sweep.points.iter().any(|point| !point.batches.is_empty()) {
        columns.push(Column::of_text(column::TESTBED_BATCHES, |point| Some(point.describe_batches())));
    }
    if !summary.walls.is_empty() {
        let misses = move |point: usize| sweep.points[point].median(column::MISSES_PER_MIB);
        columns.extend([
            Column::of_wall(column::WALL_GBPS, |wall| Some(wall.below?.gbps)),
            Column::of_wall(column::WALL_UPPER_GBPS, |wall| Some(wall.above?.gbps)),
            Column::of_wall(column::WALL_MISSES_PER_MIB, move |wall| misses(wall.below?.point)),
            Column::of_wall(column::WALL_UPPER_MISSES_PER_MIB, move |wall| misses(wall.above?.point)),
            Column::of_wall(column::WALL_DELIVERED_PCT, |_| Some(summary.context.delivered_pct())),
        ]);
    }
    for (name, value) in summary.context.cells(&sweep.key) {
        columns.push(Column::new(&name, move |_| Some(value.clone())));
    }
    columns
}

fn has_interval(name: &str) -> bool {
    name == column::THROUGHPUT_DROP_PCT
        || catalogue::metric(name).is_some_and(|metric| metric.is_for(Use::Interval))
}
