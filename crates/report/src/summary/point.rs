//! One point: what its runs agree on, their medians, and what is odd about them.

use std::sync::Arc;

use indexmap::IndexMap;
use iommu_lab_model::{Diagnosis, Estimate, Interval, Repeats, SamplingUnit, StandardError, doubts};
use iommu_lab_types::{IommuMode, Source, Status, Value, column, describe};
use itertools::Itertools;

use crate::dataset::{Cells, Row};
use crate::table::Numbers;
use crate::{Dataset, ReportError, Traces, words};

/// The metrics that get an interval.
pub(crate) const ESTIMATED: [&str; 12] = [
    column::THROUGHPUT_GBPS,
    column::MISSES_PER_MIB,
    column::MEM_READS_PER_PAGE,
    column::CPU_PCT,
    column::CYCLES_PER_PACKET,
    column::REQUESTS_PER_S,
    column::PACKETS_PER_S,
    column::LATENCY_PERCENTILES[0].1,
    column::LATENCY_PERCENTILES[1].1,
    column::LATENCY_PERCENTILES[2].1,
    column::LATENCY_PERCENTILES[3].1,
    column::LATENCY_PERCENTILES[4].1,
];
/// In the reason of a point that has lost some of its runs.
const NO_RESULT: &str = "runs gave no result";
/// Those whose runs are checked against each other.
const CHECKED: [&str; 3] =
    [column::THROUGHPUT_GBPS, column::MISSES_PER_MIB, column::LATENCY_PERCENTILES[0].1];

/// A fit takes the first of these that a point has.
const COUNTS: [&str; 3] = [column::MEM_READS_PER_PAGE, column::MISSES_PER_PAGE, column::MISSES_PER_MIB];

/// The median of a point's runs, their range, and how sure the median is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
    pub error: Option<StandardError>,
    pub interval: Option<Interval>,
}

#[derive(Debug, Clone)]
pub struct Point {
    pub source: Option<Source>,
    /// `ok` if any of its runs was.
    pub status: Status,
    /// What went wrong in the runs that were not `ok`.
    pub reason: Option<String>,
    /// The runs that its figures come from.
    pub runs: usize,
    /// The runs that failed, or gave no throughput.
    pub(crate) lost_runs: usize,
    /// How many boots its figures come from; 0 if that is not known.
    pub(crate) boots: usize,
    unit: SamplingUnit,
    /// Set if some runs lack a figure that a fit needs.
    pub(crate) for_fits: Option<Box<CompleteRuns>>,
    /// The settings and details on which those runs agree.
    pub(crate) cells: Cells,
    pub(crate) metrics: IndexMap<String, Spread>,
    /// For the metrics that the model is fitted to.
    pub(crate) repeats: IndexMap<&'static str, Repeats>,
    /// By run.
    pub(crate) traces: Vec<(String, Arc<Traces>)>,
    /// Outliers, drift, and runs that disagree.
    pub(crate) cautions: Vec<String>,
    pub(crate) diagnosis: Diagnosis,
    /// The place of the point that its drop is against.
    pub(crate) baseline: Option<usize>,
    pub(crate) is_baseline: bool,
}

/// A point without the runs that lack their throughput or their counts. A fit sets one against the other,
/// so both must come from the same runs.
#[derive(Debug, Clone)]
pub(crate) struct CompleteRuns {
    pub point: Point,
    /// Each run that is left out, with the column that it lacks.
    pub left_out: Vec<(String, &'static str)>,
}

impl Spread {
    pub fn estimate(self) -> Estimate {
        Estimate { value: self.median, error: self.error }
    }
}

impl Point {
    pub(crate) fn median(&self, metric: &str) -> Option<f64> {
        self.metrics.get(metric).map(|spread| spread.median)
    }

    pub(crate) fn estimate(&self, metric: &str) -> Option<Estimate> {
        self.metrics.get(metric).map(|spread| spread.estimate())
    }

    /// A figure that a run measures and that a CSV may give as a setting, such as the link's speed.
    pub(crate) fn number(&self, name: &str) -> Option<f64> {
        self.median(name).or_else(|| self.cells.get(name)?.as_f64())
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.cells.get(name)?.as_str()
    }

    pub(crate) fn iommu(&self) -> Option<IommuMode> {
        self.cells.get(column::IOMMU)?.as_name()
    }

    /// VFIO translates whatever the mode.
    pub(crate) fn uses_vfio(&self) -> bool {
        self.text(column::DPDK_DRIVER) == Some("vfio-pci")
    }

    pub(crate) fn translates(&self) -> bool {
        self.uses_vfio() || self.iommu().is_some_and(IommuMode::translates)
    }

    pub(crate) fn is_flagged(&self, flag: &str) -> bool {
        self.cells.get(flag) == Some(&Value::Bool(true))
    }

    /// What its intervals are resampled from: its boots if it has several, else its runs.
    pub(crate) fn units(&self) -> usize {
        if self.sampled_boots() > 1 { self.boots } else { self.runs }
    }

    /// The boots that count as samples of how boots differ; 0 if that is not known.
    pub(crate) fn sampled_boots(&self) -> usize {
        if self.unit == SamplingUnit::Boot { self.boots } else { self.boots.min(1) }
    }

    /// The named settings as `iommu=strict mtu=1500`.
    pub(crate) fn describe<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> String {
        describe(names.into_iter().filter_map(|name| self.cells.get_key_value(name)))
    }

    /// Whether `key` has one of the values in `V[,V...]`, however it is spelt.
    pub(crate) fn meets(&self, key: &str, wanted: &str) -> bool {
        let value = self.setting(key);
        wanted.split(',').chain([wanted]).map(str::trim).any(|wanted| match &value {
            None => wanted.is_empty(),
            Some(Value::Bool(on)) => Value::parse_switch(wanted) == Some(*on),
            Some(Value::Text(text)) => text.eq_ignore_ascii_case(wanted),
            Some(number) => wanted.parse().ok() == number.as_f64(),
        })
    }

    pub(crate) fn setting(&self, key: &str) -> Option<Value> {
        if key == column::SOURCE { self.source.map(Value::text) } else { self.cells.get(key).cloned() }
    }

    pub(super) fn of(
        dataset: &Dataset,
        group: &[usize],
        numbers: &IndexMap<String, Numbers>,
    ) -> Result<Self, ReportError> {
        let rows = group.iter().map(|row| &dataset.rows[*row]).collect_vec();
        let (good, bad): (Vec<&Row>, Vec<&Row>) = rows.iter().partition(|row| row.status == Status::Ok);
        let reasons = bad
            .iter()
            .map(|row| row.cells.get(column::REASON).map_or(row.status.to_string(), Value::to_string));
        let reasons = reasons.unique().join("; ");
        let mut counted = good.clone();
        if good.iter().any(|row| row.number(column::THROUGHPUT_GBPS).is_some()) {
            counted.retain(|row| row.number(column::THROUGHPUT_GBPS).is_some());
        }
        let boots = counted.iter().filter_map(|row| row.text(column::BOOT_ID)).unique().count();
        let mut point = Self {
            source: rows.first().and_then(|row| row.source),
            status: rows.iter().map(|row| row.status).min().unwrap_or(Status::Failed),
            reason: match (good.len(), bad.len()) {
                (_, 0) => good.iter().find_map(|row| row.cells.get(column::REASON)).map(Value::to_string),
                (0, _) => Some(reasons),
                (_, lost) => Some(format!("{lost} of {} {NO_RESULT}: {reasons}", rows.len())),
            },
            runs: counted.iter().map(|row| row.count(column::RUNS).unwrap_or(1)).sum(),
            lost_runs: rows.len() - counted.len()
                + good.iter().filter_map(|row| lost_runs(row)).sum::<usize>(),
            unit: dataset.setup.sampling_unit(),
            for_fits: CompleteRuns::of(dataset, group, numbers)?.map(Box::new),
            boots: good.iter().filter_map(|row| row.count(column::BOOTS)).max().unwrap_or(boots),
            cells: agreed_cells(dataset, if good.is_empty() { &bad } else { &good }),
            metrics: IndexMap::new(),
            repeats: IndexMap::new(),
            traces: named(&good).filter_map(|(run, row)| Some((run, row.traces.clone()?))).collect(),
            cautions: cautions(&good),
            diagnosis: Diagnosis::default(),
            baseline: None,
            is_baseline: false,
        };
        for (name, numbers) in numbers {
            let Some([median, min, max]) = numbers.median_and_range(group)? else { continue };
            let mut spread = Spread { median, min, max, error: None, interval: None };
            if let [row] = good[..] {
                point.read_back(name, row, &mut spread);
            } else {
                point.resample(name, &good, &mut spread);
            }
            point.metrics.insert(name.clone(), spread);
        }
        point.review_tool_limit();
        Ok(point)
    }

    /// A summary's row brings the range and the interval of the runs that it stands for.
    fn read_back(&self, name: &str, row: &Row, spread: &mut Spread) {
        let [min, max, low, high] =
            column::RANGE_ENDINGS.map(|ending| row.number(&format!("{name}{ending}")));
        (spread.min, spread.max) = (min.unwrap_or(spread.min), max.unwrap_or(spread.max));
        spread.interval = low.zip(high).map(Into::into);
        spread.error = high.and_then(|high| Estimate::reaching(spread.median, high, self.units()).error);
    }

    fn resample(&mut self, name: &str, good: &[&Row], spread: &mut Spread) {
        let Some(name) = ESTIMATED.into_iter().find(|known| *known == name) else { return };
        let repeats = Repeats::by(
            self.unit,
            good.iter().filter_map(|row| Some((row.number(name)?, row.text(column::BOOT_ID)))),
        );
        spread.error = repeats.estimate().and_then(|estimate| estimate.error);
        let floor = if spread.min >= 0.0 { 0.0 } else { f64::NEG_INFINITY };
        spread.interval = spread.estimate().interval().map(|[low, high]| [low.max(floor), high]);
        if ESTIMATED[..3].contains(&name) {
            self.repeats.insert(name, repeats);
        }
    }
}

impl CompleteRuns {
    /// `None` if all of the group's runs are complete, or none is.
    fn of(
        dataset: &Dataset,
        group: &[usize],
        numbers: &IndexMap<String, Numbers>,
    ) -> Result<Option<Self>, ReportError> {
        let places =
            group.iter().copied().filter(|place| dataset.rows[*place].status == Status::Ok).collect_vec();
        let good = places.iter().map(|place| &dataset.rows[*place]).collect_vec();
        let count = COUNTS.into_iter().find(|name| good.iter().any(|row| row.number(name).is_some()));
        let (mut complete, mut left_out) = (Vec::new(), Vec::new());
        for (place, (run, row)) in places.iter().zip(named(&good)) {
            match [column::THROUGHPUT_GBPS].into_iter().chain(count).find(|name| row.number(name).is_none()) {
                Some(lacking) => left_out.push((run, lacking)),
                None => complete.push(*place),
            }
        }
        if complete.is_empty() || left_out.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self { point: Point::of(dataset, &complete, numbers)?, left_out }))
    }
}

/// A summary's row states its lost runs only in its reason.
fn lost_runs(row: &Row) -> Option<usize> {
    let reason = row.text(column::REASON).filter(|reason| reason.contains(NO_RESULT))?;
    reason.split(' ').next()?.parse::<u32>().ok().map(|count| count as usize)
}

fn agreed_cells(dataset: &Dataset, rows: &[&Row]) -> Cells {
    let agreed = |name: &str| {
        let value = rows.iter().filter_map(|row| row.cells.get(name)).all_equal_value().ok()?;
        Some((name.to_owned(), value.clone()))
    };
    let good = || rows.iter().filter(|row| row.status == Status::Ok);
    let flag = |name: &str| {
        let states = good().filter_map(|row| Value::parse_switch(&row.cells.get(name)?.to_string()));
        Some((name.to_owned(), Value::Bool(states.max()?)))
    };
    let bottlenecks = good().filter_map(|row| row.text(column::BOTTLENECK)).sorted().dedup().join("+");
    let notes = [column::M_SOURCE, column::REFERENCE, column::BASELINE, column::BOTTLENECK_EVIDENCE];
    (dataset.settings.iter().map(String::as_str).chain(notes).filter_map(agreed))
        .chain(column::FLAGS.into_iter().filter_map(flag))
        .chain((!bottlenecks.is_empty()).then(|| (column::BOTTLENECK.into(), Value::Text(bottlenecks))))
        .collect()
}

fn named<'a>(rows: &[&'a Row]) -> impl Iterator<Item = (String, &'a Row)> {
    let name = |place: usize, row: &Row| format!("run {}", row.count(column::REPEAT).unwrap_or(place + 1));
    rows.iter().enumerate().map(move |(place, row)| (name(place, row), *row))
}

fn cautions(good: &[&Row]) -> Vec<String> {
    let mut cautions =
        good.iter().filter_map(|row| row.text(column::CAUTIONS)).map(String::from).collect_vec();
    for metric in CHECKED.into_iter().filter(|_| good.len() > 1) {
        let (runs, values): (Vec<_>, Vec<_>) =
            named(good).filter_map(|(run, row)| Some((run, row.number(metric)?))).unzip();
        let outliers =
            doubts::outliers(&values).into_iter().map(|(at, pct)| format!("{} ({pct:+.0}%)", runs[at]));
        let outliers = outliers.collect_vec();
        if !outliers.is_empty() {
            cautions.push(format!("outlier in {metric}: {}", words::some_of(&outliers, 5).replace(';', ",")));
        }
        cautions.extend(
            doubts::disagreement(&values)
                .map(|pct| format!("the runs disagree: {metric} spans {pct:.0}% of its median")),
        );
    }
    for (run, traces) in named(good).filter_map(|(run, row)| Some((run, row.traces.as_ref()?))) {
        cautions.extend(
            traces.drifts().map(|(metric, pct)| format!("drift in {run}: {metric} moves {pct:+.0}%")),
        );
    }
    cautions
}
