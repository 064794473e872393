//! A summary as `summary.csv`, and as tables for people.

use iommu_lab_types::{Source, Value, column};
use itertools::Itertools;

use super::point::ESTIMATED;
use super::{Point, Summary, Wall};
use crate::dataset::Cells;
use crate::words::{self, figure, tenths};
use crate::{DisplayTable, ReportError, context, table};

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

type Column<'a> = (String, Box<dyn Fn(&Point) -> Option<String> + 'a>);

impl Summary {
    /// The content of `summary.csv`.
    pub fn to_csv(&self) -> Result<Vec<u8>, ReportError> {
        let metrics = self.metrics.iter().map(String::as_str).chain([column::THROUGHPUT_DROP_PCT]);
        let estimated =
            metrics.clone().filter(|name| ESTIMATED.contains(name) || *name == column::THROUGHPUT_DROP_PCT);
        let [min, max, low, high] = column::RANGE_ENDINGS;
        let mut columns = self.settings.clone();
        columns.extend([column::SOURCE, column::STATUS, column::REASON, column::RUNS].map(Into::into));
        columns.extend(metrics.flat_map(|name| ["", min, max].map(|ending| format!("{name}{ending}"))));
        columns.extend([column::BASELINE, column::M_SOURCE].into_iter().chain(column::FLAGS).map(Into::into));
        columns.extend(
            [column::BOTTLENECK, column::BOTTLENECK_EVIDENCE, column::BOOTS, column::CAUTIONS]
                .map(Into::into),
        );
        columns.extend(estimated.flat_map(|name| [low, high].map(|ending| format!("{name}{ending}"))));
        columns.extend(column::OF_THE_WALL.into_iter().filter(|_| !self.walls.is_empty()).map(Into::into));

        let mut rows = self.points.iter().map(Point::csv_cells).collect_vec();
        for wall in &self.walls {
            let figures = column::OF_THE_WALL.into_iter().zip(self.wall_figures(wall));
            let cells = figures.filter_map(|(name, figure)| Some((name.to_owned(), Value::Float(figure?))));
            wall.members.iter().for_each(|at| rows[*at].extend(cells.clone()));
        }
        table::to_csv(
            &columns,
            &rows.iter().collect_vec(),
            &context::cells(&self.key, &self.aims, &self.setup),
        )
    }

    /// In the order of `column::OF_THE_WALL`.
    fn wall_figures(&self, wall: &Wall) -> [Option<f64>; 5] {
        let misses = |at: Option<usize>| self.points[at?].median(column::MISSES_PER_MIB);
        let upper = self.rate_of(wall.above);
        [self.wall_gbps(wall), upper, misses(wall.below), misses(wall.above), Some(self.delivered_pct())]
            .map(|figure| figure.filter(|_| wall.is_settled))
    }

    /// The varying settings and the main medians, rounded for reading.
    pub fn display(&self) -> DisplayTable {
        let columns = self.columns();
        let row = |point| columns.iter().map(|(_, cell)| cell(point).unwrap_or_default()).collect();
        DisplayTable {
            rows: self.points.iter().map(row).collect(),
            header: columns.into_iter().map(|(heading, _)| heading).collect(),
        }
    }

    /// Each point's bottleneck, and what shows it.
    pub(crate) fn display_evidence(&self) -> DisplayTable {
        let row = |(_, point): (usize, &Point)| {
            vec![self.label(point), point.bottleneck().unwrap_or_default(), point.diagnosis.evidence.clone()]
        };
        DisplayTable {
            header: ["point", column::BOTTLENECK, "evidence"].map(Into::into).into(),
            rows: self.good().map(row).collect(),
        }
    }

    /// `None` unless the offered rate was swept or searched.
    pub fn display_walls(&self) -> Option<DisplayTable> {
        let settings = self.varying.iter().filter(|name| *name != column::RATE_GBPS).collect_vec();
        let row = |wall: &Wall| {
            let first = &self.points[wall.members[0]];
            let values = settings.iter().map(|name| first.cells.get(*name).map(Value::to_string));
            let [below, above, fewer, more, _] = self.wall_figures(wall);
            let rates = match (below, above) {
                _ if !wall.is_settled => [Some("not settled".into()), None],
                (below, above) => {
                    [below, above].map(|rate| Some(rate.map_or("none".into(), |rate| rate.to_string())))
                }
            };
            let limit = wall.above.filter(|_| wall.is_settled).and_then(|at| self.points[at].bottleneck());
            let rest = [fewer.map(figure), more.map(figure), limit, Some(wall.members.len().to_string())];
            values.chain(rates).chain(rest).map(Option::unwrap_or_default).collect()
        };
        let headings = [
            column::WALL_GBPS,
            "falls short at",
            "misses/MiB below",
            "misses/MiB above",
            "limit above",
            "rates tried",
        ];
        (!self.walls.is_empty()).then(|| DisplayTable {
            header: settings.iter().copied().cloned().chain(headings.map(Into::into)).collect(),
            rows: self.walls.iter().map(row).collect(),
        })
    }

    fn columns(&self) -> Vec<Column<'_>> {
        let mut columns: Vec<Column<'_>> = Vec::new();
        for name in &self.varying {
            columns.push((name.clone(), Box::new(move |point| point.cells.get(name).map(Value::to_string))));
        }
        columns
            .push((column::SOURCE.into(), Box::new(|point| point.source.map(|source| source.to_string()))));
        columns.push((column::STATUS.into(), Box::new(|point| Some(point.status_with_flags()))));
        // A paper's point is one row here, however many runs it stands for.
        let runs = |point: &Point| (point.source != Some(Source::Published)).then(|| point.runs.to_string());
        columns.push((column::RUNS.into(), Box::new(runs)));
        for (name, heading) in SHOWN.into_iter().filter(|(name, _)| self.has(name)) {
            columns.push((heading.into(), Box::new(move |point| point.shown(name))));
            let reach = move |point: &Point| point.reach(name);
            if SHOWN[..2].contains(&(name, heading)) && self.points.iter().any(|point| reach(point).is_some())
            {
                columns.push(("± 95%".into(), Box::new(reach)));
            }
        }
        if self.good().next().is_some() {
            columns.push((column::BOTTLENECK.into(), Box::new(Point::bottleneck)));
        }
        columns
    }
}

impl Point {
    fn csv_cells(&self) -> Cells {
        let mut cells = self.cells.clone();
        let texts = [
            (column::STATUS, Some(self.status.to_string())),
            (column::RUNS, Some(self.runs.to_string())),
            (column::BOOTS, (self.boots > 0).then(|| self.boots.to_string())),
            (column::SOURCE, self.source.map(|source| source.to_string())),
            (column::REASON, self.reason.clone()),
            (column::BOTTLENECK, self.bottleneck()),
            (column::BOTTLENECK_EVIDENCE, Some(self.diagnosis.evidence.clone())),
            (column::CAUTIONS, Some(self.cautions.join("; "))),
        ];
        cells
            .extend(texts.into_iter().filter_map(|(name, text)| Some((name.to_owned(), Value::Text(text?)))));
        for (name, spread) in &self.metrics {
            let figures = [spread.median, spread.min, spread.max]
                .into_iter()
                .chain(spread.interval.into_iter().flatten());
            let named = [""].into_iter().chain(column::RANGE_ENDINGS).zip(figures);
            cells.extend(named.map(|(ending, figure)| (format!("{name}{ending}"), Value::Float(figure))));
        }
        cells
    }

    fn status_with_flags(&self) -> String {
        let flags =
            column::FLAGS.iter().filter(|flag| self.is_flagged(flag)).map(|flag| flag.replace('_', "-"));
        let caution = (!self.cautions.is_empty()).then(|| "caution".into());
        [self.status.to_string()].into_iter().chain(flags).chain(caution).join(", ")
    }

    fn shown(&self, metric: &str) -> Option<String> {
        let median = self.median(metric)?;
        Some(match self.cells.get(column::BASELINE) {
            Some(baseline) if metric == column::THROUGHPUT_DROP_PCT => {
                format!("{} vs {baseline}", tenths(median))
            }
            _ if metric.ends_with("_pct") && metric != column::DROP_PCT => tenths(median),
            _ => words::figure(median),
        })
    }

    /// Half the width of the interval, before its ends are held to what is possible.
    fn reach(&self, metric: &str) -> Option<String> {
        let spread = self.metrics.get(metric)?;
        let [low, high] = spread.interval?;
        let reach = f64::max(high - spread.median, spread.median - low);
        Some(if metric.ends_with("_pct") { tenths(reach) } else { iommu_lab_types::significant(reach, 2) })
    }
}
