//! One point: the settings that its runs agree on, their medians, and what is odd about them.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;
use iommu_lab_model::{Diagnosis, Estimate, Interval, Repeats, SamplingUnit, StandardError};
use iommu_lab_types::{
    Bottleneck, DpdkDriver, Gbps, IommuMode, LateWritesLanded, PAGE_BYTES, Source, Status, Value,
    WorkloadName, column, describe,
};
use itertools::Itertools;

use super::BaselineName;
use super::batches::Batch;
use crate::Traces;
use crate::table::Table;

#[derive(Debug, Clone)]
pub struct Point {
    pub source: Option<Source>,
    /// `ok` if any of its runs was.
    pub status: Status,
    /// What went wrong in the runs that were not `ok`.
    pub reason: Option<String>,
    /// The number of runs that its figures come from.
    pub runs: usize,
    /// The metrics that come from another number of runs, with that number.
    pub(super) runs_by_metric: Vec<(Arc<str>, usize)>,
    /// The number of runs that failed, or gave no throughput.
    pub(crate) lost_runs: usize,
    /// The number of boots that its figures come from, or 0 if that is not known.
    pub(crate) boots: usize,
    pub(super) sampling_unit: SamplingUnit,
    /// The table of all points' settings, and this point's row in it.
    pub(super) settings: Arc<Table>,
    pub(super) row: usize,
    pub(super) metrics: IndexMap<Arc<str>, Spread>,
    /// The single runs, of the metrics that the models are fitted to or that a gate judges.
    pub(super) repeats: Vec<(Arc<str>, Repeats)>,
    /// The batches that its figures come from. It is empty if the dataset has only one.
    pub(super) batches: Vec<Batch>,
    /// A point for each of those batches, if there are several.
    pub(super) parts: Vec<Point>,
    /// The flags that any of its runs states.
    pub(super) flags: Vec<(&'static str, bool)>,
    /// The runs that have traces.
    pub traces: Vec<(RunName, Arc<Traces>)>,
    /// Outliers, drift, runs that disagree, and figures that some runs lack.
    pub(crate) cautions: Vec<String>,
    /// What its rows say held it back.
    pub(super) stated_limit: Limit,
    /// What its figures show to have held it back.
    pub diagnosis: Diagnosis,
    /// The index of the point that its drop in throughput is against.
    pub(crate) baseline: Option<usize>,
    /// A row of a `summary.csv` can have this without `baseline`.
    pub baseline_name: Option<BaselineName>,
    pub is_baseline: bool,
    /// Present if some of its runs lack a figure that a fit needs.
    pub(crate) complete_runs: Option<Box<CompleteRuns>>,
}

/// The median of a point's runs, their range, and how sure the median is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
    pub error: Option<StandardError>,
    pub interval: Option<Interval>,
}

/// A run of a point, by its number. It reads `run 3`.
#[derive(Debug, Clone, Copy)]
pub struct RunName(pub(super) usize);

/// What held a point back.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Limit {
    Unknown,
    One(Bottleneck),
    /// Its runs met different limits. They are text, since a CSV can name any. It reads `cpu+link`.
    Several(Vec<String>),
}

/// A point without the runs that lack their throughput or their counts. A fit sets one against the other,
/// so both must come from the same runs.
#[derive(Debug, Clone)]
pub(crate) struct CompleteRuns {
    pub point: Point,
    /// Each run that is left out, with the column that it lacks.
    pub left_out: Vec<(RunName, &'static str)>,
}

impl Spread {
    pub fn estimate(self) -> Estimate {
        Estimate { value: self.median, error: self.error }
    }
}

impl fmt::Display for RunName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "run {}", self.0)
    }
}

impl Limit {
    const SEPARATOR: &str = "+";

    /// Reads the `bottleneck` cells of a point's rows.
    pub(super) fn from_cells<'a>(cells: impl Iterator<Item = &'a str>) -> Self {
        let names = cells.flat_map(|cell| cell.split(Self::SEPARATOR)).sorted().dedup().collect_vec();
        match names[..] {
            [] => Self::Unknown,
            [name] => name.parse().map_or(Self::Unknown, Self::One),
            _ => Self::Several(names.into_iter().map(String::from).collect()),
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => f.write_str("unknown"),
            Self::One(bottleneck) => bottleneck.fmt(f),
            Self::Several(names) => f.write_str(&names.join(Self::SEPARATOR)),
        }
    }
}

/// Its figures.
impl Point {
    pub fn spread(&self, metric: &str) -> Option<Spread> {
        self.metrics.get(metric).copied()
    }

    /// Returns the number of runs that a metric's figures come from.
    pub fn runs_with(&self, metric: &str) -> usize {
        self.runs_by_metric.iter().find(|(name, _)| **name == *metric).map_or(self.runs, |(_, runs)| *runs)
    }

    /// Returns `only 2 of 10 runs` if some of the point's runs lack a metric that others have.
    pub(crate) fn only_some_runs(&self, metric: &str) -> Option<String> {
        let runs_with_it = self.runs_with(metric);
        (runs_with_it < self.runs).then(|| format!("only {runs_with_it} of {} runs", self.runs))
    }

    pub fn median(&self, metric: &str) -> Option<f64> {
        Some(self.spread(metric)?.median)
    }

    pub(crate) fn estimate(&self, metric: &str) -> Option<Estimate> {
        Some(self.spread(metric)?.estimate())
    }

    pub fn has_metric(&self, metric: &str) -> bool {
        self.metrics.contains_key(metric)
    }

    /// Whether the figure is only where the trying stopped. No change in percent can be stated with it.
    pub fn is_lower_bound(&self, metric: &str) -> bool {
        self.late_writes(metric) == Some(LateWritesLanded::Always)
    }

    /// Returns the outcome that goes with the exposure, and `None` for any other metric.
    pub(crate) fn late_writes(&self, metric: &str) -> Option<LateWritesLanded> {
        if metric == column::EXPOSURE_US { self.named(column::LATE_WRITES_LANDED) } else { None }
    }

    /// Returns a packet's cycles in IOTLB invalidation, in the IOVA allocator, in the rest of mapping, and in all else.
    pub fn cycles_by_purpose(&self) -> Option<[f64; 4]> {
        let sum = |metrics: &[&str]| metrics.iter().map(|metric| self.median(metric)).sum::<Option<f64>>();
        let invalidation = self.median(column::IOTLB_INV_CYCLES_PER_PACKET)?;
        let allocator = sum(&[
            column::IOVA_ALLOC_CYCLES_PER_PACKET,
            column::IOVA_FIND_CYCLES_PER_PACKET,
            column::IOVA_FREE_CYCLES_PER_PACKET,
        ])?;
        let mapping = sum(&[
            column::MAP_PAGE_TABLE_CYCLES_PER_PACKET,
            column::UNMAP_PAGE_TABLE_CYCLES_PER_PACKET,
            column::MAP_OTHER_CYCLES_PER_PACKET,
            column::UNMAP_OTHER_CYCLES_PER_PACKET,
        ])?;
        let rest = self.median(column::CYCLES_PER_PACKET)? - invalidation - allocator - mapping;
        Some([invalidation, allocator, mapping, rest.max(0.0)])
    }

    pub(crate) fn repeats(&self, metric: &str) -> Option<&Repeats> {
        self.repeats.iter().find(|(name, _)| **name == *metric).map(|(_, repeats)| repeats)
    }

    /// Returns `None` if none of its runs states the flag.
    pub(super) fn flag(&self, flag: &str) -> Option<bool> {
        self.flags.iter().find(|(name, _)| *name == flag).map(|(_, is_set)| *is_set)
    }

    pub(crate) fn is_flagged(&self, flag: &str) -> bool {
        self.flag(flag) == Some(true)
    }

    /// Whether the generator or the traffic tool set its throughput, and not the DUT.
    pub fn is_held_back_by_the_test(&self) -> bool {
        self.is_flagged(column::TOOL_LIMITED) || self.diagnosis.limit == Some(Bottleneck::Generator)
    }

    pub(crate) fn limit(&self) -> Limit {
        match (&self.stated_limit, self.diagnosis.limit) {
            (Limit::Several(_), _) => self.stated_limit.clone(),
            (_, Some(bottleneck)) => Limit::One(bottleneck),
            (_, None) => Limit::Unknown,
        }
    }

    /// Returns the number of boots that count as samples of how boots differ, or 0 if that is not known.
    pub(crate) fn sampled_boots(&self) -> usize {
        if self.sampling_unit == SamplingUnit::Boot { self.boots } else { self.boots.min(1) }
    }
}

/// Its settings.
impl Point {
    pub fn setting(&self, name: &str) -> Option<Value> {
        self.settings.column(name).value(self.row)
    }

    pub fn has_setting(&self, name: &str) -> bool {
        self.settings.column(name).is_filled(self.row)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.settings.column(name).text(self.row)
    }

    /// Reads a setting that is one of a closed set of names.
    pub fn named<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.text(name)?.parse().ok()
    }

    /// Returns a number that may be a metric or a setting. A run measures the link's speed, and a CSV may state it.
    pub fn number(&self, name: &str) -> Option<f64> {
        self.median(name).or_else(|| self.settings.column(name).number(self.row))
    }

    /// Returns the named settings as `iommu=strict mtu=1500`.
    pub fn describe<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> String {
        let settings = names.into_iter().filter_map(|name| Some((name, self.setting(name)?))).collect_vec();
        describe(settings.iter().map(|(name, value)| (*name, value)))
    }

    /// Whether each of the named settings that this point states is the same in `other`.
    pub fn agrees_with<'a>(&self, other: &Self, names: impl IntoIterator<Item = &'a String>) -> bool {
        names
            .into_iter()
            .all(|name| self.setting(name).is_none_or(|value| other.setting(name) == Some(value)))
    }

    pub fn is_published(&self) -> bool {
        self.source == Some(Source::Published)
    }

    pub fn iommu(&self) -> Option<IommuMode> {
        self.named(column::IOMMU)
    }

    /// Whether DPDK holds the NIC through VFIO, which translates whatever the mode.
    pub(crate) fn uses_vfio(&self) -> bool {
        self.named(column::DPDK_DRIVER) == Some(DpdkDriver::VfioPci)
    }

    pub fn translates(&self) -> bool {
        self.uses_vfio() || self.iommu().is_some_and(IommuMode::translates)
    }

    /// Whether its mode is stated, and nothing is translated.
    pub fn is_untranslated(&self) -> bool {
        self.iommu().is_some() && !self.translates()
    }

    /// Whether the DUT forwards frames with DPDK. Rows that name no workload show that by their `packet_bytes`.
    pub(crate) fn is_forwarding(&self) -> bool {
        match self.text(column::WORKLOAD) {
            Some(name) => name.parse().is_ok_and(WorkloadName::forwards_frames),
            None => self.has_setting(column::PACKET_BYTES),
        }
    }

    pub(crate) fn is_of_a_disk(&self) -> bool {
        self.text(column::WORKLOAD).is_some_and(|name| name.parse().is_ok_and(WorkloadName::tests_a_disk))
    }

    /// Returns the rate that the sender was asked for. A paper may plot a nominal rate, and state the true one apart.
    pub(crate) fn requested_rate(&self) -> Option<Gbps> {
        let stated = if self.is_published() { self.number(column::OFFERED_GBPS) } else { None };
        stated.or(self.number(column::RATE_GBPS)).filter(|gbps| *gbps > 0.0).map(Gbps)
    }

    /// Returns the bytes that M is counted per. A paper's are not assumed.
    pub fn page_bytes(&self) -> Option<f64> {
        let is_counted_by_us = !self.is_published() || self.has_setting(column::M_SOURCE);
        self.number(column::PAGE_BYTES).or(is_counted_by_us.then_some(PAGE_BYTES))
    }
}
