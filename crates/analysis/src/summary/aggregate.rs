//! Groups a dataset's rows into points, and takes each point's medians, intervals and cautions.

use std::sync::Arc;

use indexmap::IndexMap;
use iommu_lab_model::{Diagnosis, Estimate, Repeats, SamplingUnit, anomalies};
use iommu_lab_types::catalogue::{self, Metric, Use};
use iommu_lab_types::{Source, Status, column};
use itertools::{Itertools, chain};
use rayon::prelude::*;

use super::batches::BatchColumns;
use super::point::CompleteRuns;
use super::{BaselineName, Limit, Point, RunName, Spread, Sweep, cpu_load, equal_work, late_writes};
use crate::table::{Cells, Group, Statistics, Table};
use crate::{Dataset, Result, words};

/// These are not settings, but a point keeps them beside its settings if its runs agree on them.
const KEPT_DETAILS: [&str; 13] = [
    column::SIM_ERROR_THROUGHPUT,
    column::SIM_ERROR_MISSES,
    column::EXTRAPOLATION,
    column::SWITCH,
    column::KERNEL_IMPLEMENTATION,
    column::RX_MAPPING,
    column::INVALIDATION_HINT,
    column::PAGE_TABLE_STAGE,
    column::SOURCE,
    column::M_SOURCE,
    column::REFERENCE,
    column::BASELINE,
    column::BOTTLENECK_EVIDENCE,
];
/// A fit takes the first of these that a point has.
const IOMMU_COUNTS: [&str; 3] = [column::MEM_READS_PER_PAGE, column::MISSES_PER_PAGE, column::MISSES_PER_MIB];
/// The reason of a point that has lost some of its runs begins `1 of 4 runs gave no result`.
const NO_RESULT: &str = "runs gave no result";
/// The caution for a metric that some runs lack reads `cpu_pct is from only 1 of 3 runs`.
const FROM_ONLY: &str = " is from only ";
const MAX_OUTLIERS_NAMED: usize = 5;

pub(super) fn sweep_of(dataset: &Dataset) -> Result<Sweep> {
    let (table, metrics) = equal_work::added_to(dataset)?;
    let dataset = &Dataset { table, metrics, ..dataset.clone() };
    let groups = group_into_points(dataset)?;
    let batches = BatchColumns::of(dataset)?;
    let batches = batches.as_ref();
    let (mut points, table) = points_of(dataset, batches, &groups)?;
    add_complete_runs(dataset, batches, &groups, &mut points)?;
    if let Some(batches) = batches {
        add_parts(dataset, batches, &groups, &mut points)?;
    }
    let mut sweep = Sweep::new(points, table, dataset.key.clone());
    sweep.settings = dataset.settings.clone();
    sweep.metrics =
        dataset.metrics.iter().filter(|name| *name != column::THROUGHPUT_DROP_PCT).cloned().collect();
    Ok(sweep)
}

/// The rows of one point.
struct Runs {
    ok: Vec<usize>,
    not_ok: Vec<usize>,
}

impl Runs {
    /// Returns the rows that the point's settings are read from. There is at least one.
    fn representative(&self) -> &Group {
        if self.ok.is_empty() { &self.not_ok } else { &self.ok }
    }
}

fn group_into_points(dataset: &Dataset) -> Result<Vec<Runs>> {
    let identity = chain!([column::SOURCE], dataset.key.iter().map(String::as_str));
    let mut groups = Vec::new();
    for rows in dataset.table.groups(&dataset.table.all_rows(), identity)? {
        if dataset.source(rows[0]) == Some(Source::Published) {
            // A published row is a point already, and may differ from the next in ways that no column says.
            groups.extend(rows.into_iter().map(|row| vec![row]));
        } else {
            groups.push(rows);
        }
    }
    groups.sort_by_key(|rows| rows[0]);
    let by_status = |rows: Group| {
        let (ok, not_ok) = rows.into_iter().partition(|row| dataset.status(*row) == Status::Ok);
        Runs { ok, not_ok }
    };
    Ok(groups.into_iter().map(by_status).collect())
}

/// Returns a point for each group, and the table of their settings.
fn points_of(
    dataset: &Dataset,
    batches: Option<&BatchColumns<'_>>,
    groups: &[Runs],
) -> Result<(Vec<Point>, Arc<Table>)> {
    let representatives = groups.iter().map(|runs| runs.representative().clone()).collect_vec();
    let kept = chain!(dataset.settings.iter().map(String::as_str), KEPT_DETAILS);
    let mut settings = dataset.table.agreed(&representatives, kept)?;
    late_writes::keep_worst_outcomes(&mut settings, &dataset.table, &representatives)?;
    let settings = Arc::new(settings);
    let statistics = dataset.table.statistics(&representatives, &dataset.metrics)?;
    let metrics = statistics.medians.names().map(|name| MetricColumns::new(name, dataset, &statistics));
    let builder = PointBuilder { dataset, batches, settings: &settings, metrics: metrics.collect() };
    let points = groups.par_iter().enumerate().map(|(index, runs)| builder.point(index, runs)).collect();
    Ok((points, settings))
}

/// Gives each point that has both complete and incomplete runs a second point, made of the complete ones.
fn add_complete_runs(
    dataset: &Dataset,
    batches: Option<&BatchColumns<'_>>,
    groups: &[Runs],
    points: &mut [Point],
) -> Result<()> {
    let mut affected = Vec::new();
    let mut complete_groups = Vec::new();
    for (index, runs) in groups.iter().enumerate() {
        let has = |name: &str, row: usize| dataset.table.column(name).number(row).is_some();
        let count = IOMMU_COUNTS.into_iter().find(|name| runs.ok.iter().any(|row| has(name, *row)));
        let mut complete = Vec::new();
        let mut left_out = Vec::new();
        for (run, row) in named(dataset, &runs.ok) {
            match chain!([column::THROUGHPUT_GBPS], count).find(|name| !has(name, row)) {
                Some(missing) => left_out.push((run, missing)),
                None => complete.push(row),
            }
        }
        if !complete.is_empty() && !left_out.is_empty() {
            affected.push((index, left_out));
            complete_groups.push(Runs { ok: complete, not_ok: Vec::new() });
        }
    }
    if affected.is_empty() {
        return Ok(());
    }
    let (complete_points, _) = points_of(dataset, batches, &complete_groups)?;
    for ((index, left_out), point) in affected.into_iter().zip(complete_points) {
        points[index].complete_runs = Some(Box::new(CompleteRuns { point, left_out }));
    }
    Ok(())
}

/// Gives each point that has runs from several batches a further point for each of them.
fn add_parts(
    dataset: &Dataset,
    batches: &BatchColumns<'_>,
    groups: &[Runs],
    points: &mut [Point],
) -> Result<()> {
    let mut owners = Vec::new();
    let mut part_groups = Vec::new();
    for (index, runs) in groups.iter().enumerate().filter(|(index, _)| points[*index].batches.len() > 1) {
        let mut by_batch: IndexMap<_, Vec<usize>> = IndexMap::new();
        for row in &runs.ok {
            by_batch.entry(batches.batch(*row)).or_default().push(*row);
        }
        for ok in by_batch.into_values() {
            owners.push(index);
            part_groups.push(Runs { ok, not_ok: Vec::new() });
        }
    }
    if owners.is_empty() {
        return Ok(());
    }
    let (parts, _) = points_of(dataset, Some(batches), &part_groups)?;
    for (owner, part) in owners.into_iter().zip(parts) {
        points[owner].parts.push(part);
    }
    Ok(())
}

/// Names each of a point's rows by its `repeat`, or else by its position among them.
fn named(dataset: &Dataset, rows: &[usize]) -> impl Iterator<Item = (RunName, usize)> {
    let repeats = dataset.table.column(column::REPEAT);
    rows.iter().zip(1..).map(move |(row, position)| (RunName(repeats.count(*row).unwrap_or(position)), *row))
}

/// The columns that one metric's spreads are made from.
struct MetricColumns<'a> {
    name: Arc<str>,
    /// Whether the catalogue gives it an interval, or the experiment or a gate asks about it.
    has_interval: bool,
    /// Whether its single runs are needed, by a fit or by a gate.
    keeps_runs: bool,
    /// The metric's value in each row of the dataset.
    values: Cells<'a>,
    /// Each row's cell for each of `column::RANGE_ENDINGS`. Only a `summary.csv` has them.
    stated_ranges: [Cells<'a>; 4],
    /// Its median at each point.
    medians: Cells<'a>,
    minima: Cells<'a>,
    maxima: Cells<'a>,
}

impl<'a> MetricColumns<'a> {
    fn new(name: &str, dataset: &'a Dataset, statistics: &'a Statistics) -> Self {
        let trials = &dataset.table;
        let entry_for = |purpose| catalogue::metric(name).filter(|metric| metric.is_for(purpose));
        let is_gated = dataset.context.gated_metrics.iter().any(|gated| gated == name);
        Self {
            name: name.into(),
            has_interval: entry_for(Use::Interval).is_some()
                || dataset.context.question.asks_about(name)
                || is_gated,
            keeps_runs: entry_for(Use::Fit).is_some() || is_gated,
            values: trials.column(name),
            stated_ranges: column::RANGE_ENDINGS.map(|ending| trials.column(&format!("{name}{ending}"))),
            medians: statistics.medians.column(name),
            minima: statistics.minima.column(name),
            maxima: statistics.maxima.column(name),
        }
    }

    /// Returns the median and the range of a point, without an interval.
    fn spread(&self, point: usize) -> Option<Spread> {
        Some(Spread {
            median: self.medians.number(point)?,
            min: self.minima.number(point)?,
            max: self.maxima.number(point)?,
            error: None,
            interval: None,
        })
    }

    /// Takes over what a summary's row states of the `units` runs or boots that it stands for.
    fn read_back(&self, spread: &mut Spread, row: usize, units: usize) {
        let [min, max, low, high] = self.stated_ranges.map(|cells| cells.number(row));
        spread.min = min.unwrap_or(spread.min);
        spread.max = max.unwrap_or(spread.max);
        spread.interval = low.zip(high).map(Into::into);
        spread.error = high.and_then(|high| Estimate::from_upper_end(spread.median, high, units).error);
    }
}

struct PointBuilder<'a> {
    dataset: &'a Dataset,
    batches: Option<&'a BatchColumns<'a>>,
    settings: &'a Arc<Table>,
    metrics: Vec<MetricColumns<'a>>,
}

impl PointBuilder<'_> {
    fn column(&self, name: &str) -> Cells<'_> {
        self.dataset.table.column(name)
    }

    fn point(&self, index: usize, runs: &Runs) -> Point {
        let dataset = self.dataset;
        let ok = &runs.ok;
        let counted = self.counted(ok);
        // A row of a `summary.csv` stands for several runs, and states how many.
        let [stated_runs, stated_boots, boot_ids, bottlenecks] =
            [column::RUNS, column::BOOTS, column::BOOT_ID, column::BOTTLENECK].map(|name| self.column(name));
        let boots = ok.iter().filter_map(|row| stated_boots.count(*row)).max();
        let lost_earlier: usize = ok.iter().filter_map(|row| self.stated_lost_runs(*row)).sum();
        let traces =
            named(dataset, ok).filter_map(|(run, row)| Some((run, dataset.traces.get(row)?.clone()?)));
        let flag = |name| {
            let cells = self.column(name);
            Some((name, ok.iter().filter_map(|row| cells.switch(*row)).max()?))
        };
        let mut point = Point {
            source: dataset.source(runs.representative()[0]),
            status: runs
                .representative()
                .iter()
                .map(|row| dataset.status(*row))
                .min()
                .unwrap_or(Status::Failed),
            reason: self.reason(runs),
            runs: counted.iter().map(|row| stated_runs.count(*row).unwrap_or(1)).sum(),
            runs_by_metric: Vec::new(),
            lost_runs: runs.not_ok.len() + (ok.len() - counted.len()) + lost_earlier,
            boots: boots
                .unwrap_or_else(|| counted.iter().filter_map(|row| boot_ids.text(*row)).unique().count()),
            sampling_unit: dataset.context.sampling_unit(),
            settings: Arc::clone(self.settings),
            row: index,
            metrics: IndexMap::new(),
            repeats: Vec::new(),
            batches: self.batches.map_or_else(Vec::new, |batches| {
                runs.representative().iter().map(|row| batches.batch(*row)).unique().collect()
            }),
            parts: Vec::new(),
            flags: catalogue::flags().filter_map(flag).collect(),
            traces: traces.collect(),
            cautions: self.cautions(ok),
            stated_limit: Limit::from_cells(ok.iter().filter_map(|row| bottlenecks.text(*row))),
            diagnosis: Diagnosis::default(),
            baseline: None,
            baseline_name: self.settings.column(column::BASELINE).text(index).map(BaselineName::from_cell),
            is_baseline: false,
            complete_runs: None,
        };
        if !ok.is_empty() {
            self.add_metrics(&mut point, ok);
            late_writes::keep_longest_exposure(&mut point, &dataset.table, ok);
        }
        // Where the change over time is the result, it is no cause for caution.
        for (run, traces) in point.traces.iter().filter(|_| !dataset.context.question.is_over_time()) {
            let drifts =
                traces.drifts().map(|(metric, pct)| format!("drift in {run}: {metric} moves {pct:+.0}%"));
            point.cautions.extend(drifts);
        }
        cpu_load::review_tool_limit(&mut point);
        point
    }

    /// Returns the `ok` rows that have a throughput, or all of them if none has.
    fn counted(&self, ok: &[usize]) -> Vec<usize> {
        let throughputs = self.column(column::THROUGHPUT_GBPS);
        let with_throughput =
            ok.iter().copied().filter(|row| throughputs.number(*row).is_some()).collect_vec();
        if with_throughput.is_empty() { ok.to_vec() } else { with_throughput }
    }

    fn reason(&self, Runs { ok, not_ok }: &Runs) -> Option<String> {
        let reasons = self.column(column::REASON);
        if not_ok.is_empty() {
            return ok.iter().find_map(|row| reasons.text(*row)).map(String::from);
        }
        let reason_of = |row: &usize| {
            reasons.text(*row).map_or_else(|| self.dataset.status(*row).to_string(), String::from)
        };
        let listed = not_ok.iter().map(reason_of).unique().join("; ");
        if ok.is_empty() {
            Some(listed)
        } else {
            Some(format!("{} of {} {NO_RESULT}: {listed}", not_ok.len(), ok.len() + not_ok.len()))
        }
    }

    /// A `summary.csv` has no column for a point's lost runs, and states them only in its reason.
    fn stated_lost_runs(&self, row: usize) -> Option<usize> {
        let reason = self.column(column::REASON).text(row).filter(|reason| reason.contains(NO_RESULT))?;
        let count: u32 = reason.split(' ').next()?.parse().ok()?;
        Some(count as usize)
    }

    /// A `summary.csv` states the runs of a metric that some runs lack only in its cautions.
    fn stated_runs_with(&self, metric: &str, row: usize) -> Option<usize> {
        let cautions = self.column(column::CAUTIONS).text(row)?;
        let counts =
            cautions.split("; ").find_map(|caution| caution.strip_prefix(metric)?.strip_prefix(FROM_ONLY))?;
        counts.split(' ').next()?.parse::<u32>().ok().map(|count| count as usize)
    }

    fn add_metrics(&self, point: &mut Point, ok: &[usize]) {
        // The runs of one testbed are alike in ways that another's are not, so there each testbed is one sample.
        let (sampling_unit, unit_names) = if point.testbeds().count() > 1 {
            (SamplingUnit::Boot, self.column(column::TESTBED))
        } else {
            (point.sampling_unit, self.column(column::BOOT_ID))
        };
        let stated_runs = self.column(column::RUNS);
        // One more is for the drop in throughput.
        point.metrics.reserve_exact(self.metrics.len() + 1);
        for metric in &self.metrics {
            let Some(mut spread) = metric.spread(point.row) else { continue };
            let rows_with_it = ok.iter().filter(|row| metric.values.number(**row).is_some());
            let runs_of = |row: &usize| {
                stated_runs
                    .count(*row)
                    .map_or(1, |all| self.stated_runs_with(&metric.name, *row).unwrap_or(all))
            };
            let runs_with_it = rows_with_it.map(runs_of).sum();
            if runs_with_it != point.runs {
                point.runs_by_metric.push((Arc::clone(&metric.name), runs_with_it));
            }
            if let [row] = ok {
                let units =
                    if point.sampled_boots() > 1 { point.boots.min(runs_with_it) } else { runs_with_it };
                metric.read_back(&mut spread, *row, units);
            } else if metric.has_interval {
                if runs_with_it < point.runs {
                    point
                        .cautions
                        .push(format!("{}{FROM_ONLY}{runs_with_it} of {} runs", metric.name, point.runs));
                }
                let runs =
                    ok.iter().filter_map(|row| Some((metric.values.number(*row)?, unit_names.text(*row))));
                let repeats = Repeats::by(sampling_unit, runs);
                spread.error = repeats.estimate().and_then(|estimate| estimate.error);
                let floor = if spread.min >= 0.0 { 0.0 } else { f64::NEG_INFINITY };
                spread.interval = spread.estimate().interval().map(|[low, high]| [low.max(floor), high]);
                if metric.keeps_runs {
                    point.repeats.push((Arc::clone(&metric.name), repeats));
                }
            }
            point.metrics.insert(Arc::clone(&metric.name), spread);
        }
    }

    /// Returns the cautions that the rows state, their outliers, and the metrics in which they disagree.
    fn cautions(&self, ok: &[usize]) -> Vec<String> {
        let stated = self.column(column::CAUTIONS);
        let mut cautions = ok.iter().filter_map(|row| stated.text(*row)).map(String::from).collect_vec();
        if ok.len() < 2 {
            return cautions;
        }
        for Metric { name, .. } in catalogue::metrics_for(Use::OutlierCheck) {
            let cells = self.column(name);
            let (runs, values): (Vec<_>, Vec<_>) =
                named(self.dataset, ok).filter_map(|(run, row)| Some((run, cells.number(row)?))).unzip();
            let outliers = anomalies::outliers(&values);
            if !outliers.is_empty() {
                let outliers = outliers.iter().map(|(index, pct)| format!("{} ({pct:+.0}%)", runs[*index]));
                // A semicolon separates one caution from the next.
                let listed = words::some_of(&outliers.collect_vec(), MAX_OUTLIERS_NAMED).replace(';', ",");
                cautions.push(format!("outlier in {name}: {listed}"));
            }
            if let Some(pct) = anomalies::disagreement(&values) {
                cautions.push(format!("the runs disagree: {name} spans {pct:.0}% of its median"));
            }
        }
        cautions
    }
}
