//! One row per point: medians over its runs, and its loss against the IOMMU being off.

use std::collections::HashMap;

use indexmap::IndexMap;
use iommu_lab_types::{IommuMode, Source, Status, Value, column, describe, significant};
use itertools::Itertools;

use crate::dataset::{Cells, Row};
use crate::table::{self, Numbers, Spread};
use crate::{Dataset, DisplayTable, ReportError};

/// In Gbps. A baseline below it moved nothing.
const ONE_BIT_A_SECOND: f64 = 1e-9;
/// The metrics that a summary for people shows, with their headings.
const SHOWN: [(&str, &str); 14] = [
    (column::THROUGHPUT_GBPS, "Gbps"),
    (column::THROUGHPUT_DROP_PCT, "% lost"),
    (column::REQUESTS_PER_S, "requests/s"),
    (column::PACKETS_PER_S, "packets/s"),
    (column::LATENCY_PERCENTILES[0].1, "p50 µs"),
    (column::LATENCY_PERCENTILES[2].1, "p99 µs"),
    (column::LOSS_PCT, "packets lost %"),
    (column::MISSES_PER_MIB, "misses/MiB"),
    (column::MEM_READS_PER_PAGE, "M"),
    (column::CPU_PCT, "CPU %"),
    (column::CPU_MAX_CORE_PCT, "top core %"),
    (column::DROP_PCT, "NIC drops %"),
    (column::EXPOSURE_US, "exposed µs"),
    (column::EXPOSURE_KIB, "exposed KiB"),
];

#[derive(Debug, Clone)]
pub struct Point {
    pub source: Option<Source>,
    /// `ok` if any of its runs was.
    pub status: Status,
    /// What went wrong in the runs that were not `ok`.
    pub reason: Option<String>,
    /// The runs that its figures come from.
    pub runs: usize,
    /// How many boots they come from; 0 if that is not known.
    pub(crate) boots: usize,
    /// The settings and details on which those runs agree.
    pub(crate) cells: Cells,
    pub(crate) metrics: IndexMap<String, Spread>,
}

#[derive(Debug, Clone)]
pub struct Summary {
    pub points: Vec<Point>,
    pub warnings: Vec<String>,
    /// The key settings that differ between points.
    pub(crate) varying: Vec<String>,
    pub(crate) key: Vec<String>,
    pub(crate) settings: Vec<String>,
    metrics: Vec<String>,
}

impl Point {
    pub(crate) fn median(&self, metric: &str) -> Option<f64> {
        self.metrics.get(metric).map(|spread| spread.median)
    }

    /// A figure that a run measures and that a CSV may give as a setting, such as the link's speed.
    pub(crate) fn number(&self, name: &str) -> Option<f64> {
        self.median(name).or_else(|| self.cells.get(name)?.as_f64())
    }

    pub(crate) fn iommu(&self) -> Option<IommuMode> {
        self.cells.get(column::IOMMU)?.as_name()
    }

    /// Where its runs differ, each one's, as in `cpu+link`.
    pub(crate) fn bottleneck(&self) -> Option<&str> {
        self.cells.get(column::BOTTLENECK)?.as_str()
    }

    pub(crate) fn is_flagged(&self, flag: &str) -> bool {
        self.cells.get(flag) == Some(&Value::Bool(true))
    }

    /// The named settings as `iommu=strict mtu=1500`.
    pub(crate) fn describe<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> String {
        describe(names.into_iter().filter_map(|name| self.cells.get_key_value(name)))
    }
}

impl Summary {
    pub fn of(dataset: &Dataset) -> Result<Self, ReportError> {
        let identity = |(index, row): (usize, &Row)| {
            // A published row is a point already, and may differ from the next in ways no column says.
            let alone = (row.source == Some(Source::Published)).then_some(index);
            format!(
                "{:?}",
                (row.source, alone, dataset.key.iter().map(|name| row.cells.get(name)).collect_vec())
            )
        };
        let groups = table::groups(dataset.rows.iter().enumerate().map(identity).collect())?;
        let numbers = |name: &String| {
            let usable = |row: &Row| row.cells.get(name).filter(|_| row.status == Status::Ok)?.as_f64();
            (name.clone(), Numbers::new(dataset.rows.iter().map(usable)))
        };
        let numbers: IndexMap<String, Numbers> = dataset.metrics.iter().map(numbers).collect();
        let points: Vec<Point> =
            groups.iter().map(|group| point_of(dataset, group, &numbers)).try_collect()?;

        let varies = |name: &&String| {
            let counts = |point: &&Point| point.status == Status::Ok || point.cells.contains_key(*name);
            !points.iter().filter(counts).map(|point| point.cells.get(*name)).all_equal()
        };
        let mut summary = Self {
            varying: dataset.key.iter().filter(varies).cloned().collect(),
            key: dataset.key.clone(),
            settings: dataset.settings.clone(),
            metrics: dataset
                .metrics
                .iter()
                .filter(|name| *name != column::THROUGHPUT_DROP_PCT)
                .cloned()
                .collect(),
            warnings: dataset.warnings.clone(),
            points,
        };
        summary.add_throughput_drop();
        Ok(summary)
    }

    /// Each point's twin, as its mode and throughput: the one with `iommu=off`, else `passthrough`, and the rest of its key the same
    /// but for the settings in `ignoring`.
    pub(crate) fn baselines(&self, ignoring: &[&str]) -> Vec<Option<(IommuMode, f64)>> {
        let rest = |point: &Point| {
            // DPDK's driver follows from the mode.
            let is_free = |name: &str| {
                [column::IOMMU, column::DPDK_DRIVER].iter().chain(ignoring).any(|free| *free == name)
            };
            let names = self.key.iter().filter(|name| !is_free(name));
            (point.source, point.describe(names))
        };
        let twins: HashMap<_, Vec<f64>> = self
            .points
            .iter()
            // It translates whatever the mode.
            .filter(|point| point.cells.get(column::DPDK_DRIVER).and_then(Value::as_str) != Some("vfio-pci"))
            .filter_map(|point| Some(((point.iommu()?, rest(point)), point.median(column::THROUGHPUT_GBPS)?)))
            .into_group_map();
        let baseline = |point| {
            let modes = [IommuMode::Off, IommuMode::Passthrough];
            let (mode, twins) =
                modes.into_iter().find_map(|mode| Some((mode, twins.get(&(mode, rest(point)))?)))?;
            Some((mode, twins.iter().copied().exactly_one().ok().filter(|gbps| *gbps >= ONE_BIT_A_SECOND)?))
        };
        self.points.iter().map(baseline).collect()
    }

    fn add_throughput_drop(&mut self) {
        for (baseline, point) in self.baselines(&[]).into_iter().zip(&mut self.points) {
            let Some((own, (mode, baseline))) =
                point.metrics.get(column::THROUGHPUT_GBPS).copied().zip(baseline)
            else {
                continue;
            };
            let lost = |gbps: f64| 100.0 * (1.0 - gbps / baseline);
            let drop = Spread { median: lost(own.median), min: lost(own.max), max: lost(own.min) };
            point.metrics.insert(column::THROUGHPUT_DROP_PCT.into(), drop);
            point.cells.insert(column::BASELINE.into(), Value::text(mode));
        }
    }

    pub(crate) fn label(&self, point: &Point) -> String {
        let label = point.describe(&self.varying);
        if label.is_empty() { point.describe(&self.key) } else { label }
    }

    fn bottleneck_column(&self) -> Option<&'static str> {
        self.points.iter().any(|point| point.bottleneck().is_some()).then_some(column::BOTTLENECK)
    }

    /// The content of `summary.csv`.
    pub fn to_csv(&self) -> Result<Vec<u8>, ReportError> {
        let mut columns = self.settings.clone();
        columns.extend([column::SOURCE, column::STATUS, column::REASON, column::RUNS].map(Into::into));
        for name in self.metrics.iter().map(String::as_str).chain([column::THROUGHPUT_DROP_PCT]) {
            columns.extend([name.to_owned(), format!("{name}_min"), format!("{name}_max")]);
        }
        columns.extend([column::BASELINE, column::M_SOURCE].into_iter().chain(column::FLAGS).map(Into::into));
        columns.extend(self.bottleneck_column().map(Into::into));
        let row = |point: &Point| {
            let mut cells = point.cells.clone();
            cells.insert(column::STATUS.into(), Value::text(point.status));
            cells.insert(column::RUNS.into(), Value::text(point.runs));
            cells.extend(point.source.map(|source| (column::SOURCE.into(), Value::text(source))));
            cells.extend(point.reason.clone().map(|reason| (column::REASON.into(), Value::Text(reason))));
            for (name, spread) in &point.metrics {
                let figures = [("", spread.median), ("_min", spread.min), ("_max", spread.max)];
                cells.extend(
                    figures.map(|(suffix, figure)| (format!("{name}{suffix}"), Value::Float(figure))),
                );
            }
            cells
        };
        table::to_csv(&columns, &self.points.iter().map(row).collect_vec().iter().collect_vec())
    }

    /// The varying settings and the main medians, rounded for reading.
    pub fn display(&self) -> DisplayTable {
        let is_known =
            |(name, _): &(&str, &str)| self.points.iter().any(|point| point.metrics.contains_key(*name));
        let shown = SHOWN.into_iter().filter(is_known).collect_vec();
        let row = |point: &Point| {
            let settings = self
                .varying
                .iter()
                .map(|name| point.cells.get(name).map(Value::to_string).unwrap_or_default());
            let source = point.source.map(|source| source.to_string()).unwrap_or_default();
            let figures = shown.iter().map(|(name, _)| match point.median(name) {
                Some(pct) if *name == column::THROUGHPUT_DROP_PCT => {
                    match point.cells.get(column::BASELINE) {
                        Some(mode) => format!("{pct:.1} vs {mode}"),
                        None => format!("{pct:.1}"),
                    }
                }
                Some(pct) if name.ends_with("_pct") && *name != column::DROP_PCT => format!("{pct:.1}"),
                Some(figure) => significant(figure, 4),
                None => String::new(),
            });
            // A paper's point is one row here, however many runs it stands for.
            let runs =
                if point.source == Some(Source::Published) { String::new() } else { point.runs.to_string() };
            let flags =
                column::FLAGS.iter().filter(|flag| point.is_flagged(flag)).map(|flag| flag.replace('_', "-"));
            let status = [point.status.to_string()].into_iter().chain(flags).join(", ");
            let bottleneck =
                self.bottleneck_column().map(|_| point.bottleneck().unwrap_or_default().to_owned());
            settings.chain([source, status, runs]).chain(figures).chain(bottleneck).collect()
        };
        let headings = [column::SOURCE, column::STATUS, column::RUNS]
            .into_iter()
            .chain(shown.iter().map(|(_, heading)| *heading))
            .chain(self.bottleneck_column());
        DisplayTable {
            header: self.varying.iter().cloned().chain(headings.map(Into::into)).collect(),
            rows: self.points.iter().map(row).collect(),
        }
    }

    /// Each point that lacks runs, with the reason.
    pub fn problems(&self) -> Vec<(String, &str)> {
        self.points.iter().filter_map(|point| Some((self.label(point), point.reason.as_deref()?))).collect()
    }
}

fn point_of(
    dataset: &Dataset,
    group: &[usize],
    numbers: &IndexMap<String, Numbers>,
) -> Result<Point, ReportError> {
    let rows = group.iter().map(|row| &dataset.rows[*row]).collect_vec();
    let (good, bad): (Vec<&Row>, Vec<&Row>) = rows.iter().partition(|row| row.status == Status::Ok);
    let witnesses = if good.is_empty() { &bad } else { &good };
    let agreed = |name: &String| {
        let value = witnesses.iter().filter_map(|row| row.cells.get(name)).all_equal_value().ok()?;
        Some((name.clone(), value.clone()))
    };
    let m_source = column::M_SOURCE.to_owned();
    let mut metrics = IndexMap::new();
    for (name, numbers) in numbers {
        let Some(mut spread) = numbers.spread(group)? else { continue };
        // A summary read back from its CSV brings the range of the runs that it stands for.
        if let [row] = good[..] {
            let given = |suffix| row.cells.get(&format!("{name}{suffix}")).and_then(Value::as_f64);
            (spread.min, spread.max) =
                (given("_min").unwrap_or(spread.min), given("_max").unwrap_or(spread.max));
        }
        metrics.insert(name.clone(), spread);
    }
    let reasons =
        bad.iter().map(|row| row.cells.get(column::REASON).map_or(row.status.to_string(), Value::to_string));
    let reasons = reasons.unique().join("; ");
    let runs_of = |row: &&Row| {
        row.cells.get(column::RUNS).and_then(|runs| runs.to_string().parse::<u32>().ok()).unwrap_or(1)
            as usize
    };
    let flag = |name: &str| {
        let states = good.iter().filter_map(|row| Value::parse_switch(&row.cells.get(name)?.to_string()));
        Some((name.to_owned(), Value::Bool(states.max()?)))
    };
    let bottlenecks = good.iter().filter_map(|row| row.cells.get(column::BOTTLENECK)?.as_str());
    let bottleneck = Some(bottlenecks.sorted().dedup().join("+")).filter(|names| !names.is_empty());
    Ok(Point {
        source: rows.first().and_then(|row| row.source),
        status: rows.iter().map(|row| row.status).min().unwrap_or(Status::Failed),
        reason: match (good.len(), bad.len()) {
            (_, 0) => good.iter().find_map(|row| row.cells.get(column::REASON)).map(Value::to_string),
            (0, _) => Some(reasons),
            (_, lost) => Some(format!("{lost} of {} runs gave no result: {reasons}", rows.len())),
        },
        runs: good.iter().map(runs_of).sum(),
        boots: good.iter().filter_map(|row| row.cells.get(column::BOOT_ID)?.as_str()).unique().count(),
        cells: dataset
            .settings
            .iter()
            .chain([&m_source])
            .filter_map(agreed)
            .chain(column::FLAGS.into_iter().filter_map(flag))
            .chain(bottleneck.map(|names| (column::BOTTLENECK.into(), Value::Text(names))))
            .collect(),
        metrics,
    })
}
