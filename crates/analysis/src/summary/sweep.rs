//! The points of a summary, and the settings that tell them apart.

use std::sync::Arc;

use iommu_lab_types::{Source, Status, Value, column};
use itertools::Itertools;

use super::Point;
use crate::table::{NewColumn, Table};
use crate::{Result, words};

#[derive(Debug, Clone, Default)]
pub struct Sweep {
    pub points: Vec<Point>,
    /// The names of all settings.
    pub(crate) settings: Vec<String>,
    /// The settings that identify a point. The others were only read from the hosts.
    pub key: Vec<String>,
    /// The settings of the key that differ between points.
    pub varying: Vec<String>,
    /// The names of the measured metrics.
    pub(super) metrics: Vec<String>,
    /// The settings and the source of each point, in the order of `points`.
    pub(crate) table: Arc<Table>,
}

impl Sweep {
    /// The setting that says which input a point of [`Self::overlay`] comes from.
    pub const INPUT: &str = "report.input";

    pub(super) fn new(points: Vec<Point>, table: Arc<Table>, key: Vec<String>) -> Self {
        let varies = |name: &&String| {
            // A trial that failed early may not have read this setting, and that is no difference.
            let values = points.iter().zip(table.values(name));
            let known = values.filter(|(point, value)| point.status == Status::Ok || value.is_some());
            !known.map(|(_, value)| value).all_equal()
        };
        let varying = key.iter().filter(varies).cloned().collect();
        Self { points, key, varying, table, ..Self::default() }
    }

    /// Joins the `ok` points of several named inputs into one sweep, for drawing them together.
    pub fn overlay(inputs: &[(&str, &Self)]) -> Result<Self> {
        let sweeps = inputs.iter().map(|(_, sweep)| *sweep).collect_vec();
        let swept = sweeps.iter().flat_map(|sweep| sweep.varying.iter().cloned());
        let key =
            crate::shared_factors(&sweeps).into_iter().chain(swept).chain([Self::INPUT.into()]).unique();

        let mut points = Vec::new();
        let mut input_names = Vec::new();
        for (name, sweep) in inputs {
            points.extend(sweep.ok_points().map(|(_, point)| point.clone()));
            input_names.resize(points.len(), Some(Value::text(name)));
        }
        let names = sweeps.iter().flat_map(|sweep| sweep.table.names()).unique();
        let column =
            |name| NewColumn::new(name, &points.iter().map(|point| point.setting(name)).collect_vec());
        let mut table = Table::new(points.len(), names.map(column))?;
        table.set_column(Self::INPUT, &input_names)?;
        let table = Arc::new(table);

        let with_m = points.iter().filter(|point| point.has_metric(column::MEM_READS_PER_PAGE));
        let is_m_comparable = matches!(with_m.map(Point::page_bytes).all_equal_value(), Ok(Some(_)));
        for (row, point) in points.iter_mut().enumerate() {
            point.settings = Arc::clone(&table);
            point.row = row;
            if !is_m_comparable {
                point.metrics.shift_remove(column::MEM_READS_PER_PAGE);
            }
        }
        Ok(Self::new(points, table, key.collect()))
    }

    /// Returns each point that has figures, with its index.
    pub fn ok_points(&self) -> impl Iterator<Item = (usize, &Point)> + Clone {
        self.points.iter().enumerate().filter(|(_, point)| point.status == Status::Ok)
    }

    /// Whether the points differ in their mode although it was not swept, as when each kernel has its own default.
    pub(crate) fn has_unswept_modes(&self) -> bool {
        !self.is_varying(column::IOMMU)
            && !self.ok_points().filter_map(|(_, point)| point.iommu()).all_equal()
    }

    /// Returns the sources that the `ok` points state, each once.
    pub fn sources(&self) -> Vec<Source> {
        self.ok_points().filter_map(|(_, point)| point.source).unique().collect()
    }

    pub fn has_results(&self) -> bool {
        self.ok_points().next().is_some()
    }

    /// Whether any point has this metric.
    pub fn has_metric(&self, metric: &str) -> bool {
        self.points.iter().any(|point| point.has_metric(metric))
    }

    pub fn is_varying(&self, setting: &str) -> bool {
        self.varying.iter().any(|name| name == setting)
    }

    pub(crate) fn varying_without(&self, left_out: &[&str]) -> Vec<&String> {
        self.varying.iter().filter(|name| !left_out.contains(&name.as_str())).collect()
    }

    /// Returns the columns in which two points agree if they differ only in the `free` settings.
    pub(super) fn identity_without(&self, free: &[&str]) -> Vec<&str> {
        self.varying_without(free).into_iter().map(String::as_str).chain([column::SOURCE]).collect()
    }

    /// Names a point by its varying settings, or by all of the key if none varies. It is never empty.
    pub(crate) fn label(&self, point: &Point) -> String {
        let mut labels = [&self.varying, &self.key].into_iter().map(|names| point.describe(names));
        labels.find(|label| !label.is_empty()).unwrap_or_else(|| words::NO_SETTINGS.into())
    }

    /// Names a point by its varying settings, except for some. It may be empty.
    pub(crate) fn label_without(&self, point: &Point, left_out: &[&str]) -> String {
        point.describe(self.varying_without(left_out))
    }

    /// Counts the different combinations of these settings among the `ok` points.
    pub fn count_combinations(&self, names: &[&str]) -> Result<usize> {
        let rows = self.ok_points().map(|(index, _)| index).collect_vec();
        Ok(self.table.groups(&rows, names)?.len())
    }
}
