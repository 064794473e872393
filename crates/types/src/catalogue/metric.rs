//! What the catalogue says of a metric.

use super::Unit;

/// A figure that a trial measures, or that a summary derives.
#[derive(Debug, Clone, Copy)]
pub struct Metric {
    pub name: &'static str,
    pub group: MetricGroup,
    pub help: &'static str,
    pub unit: Unit,
    pub better: Better,
    /// How it reads on an axis. [`super::label`] also covers those that have none.
    pub label: Option<&'static str>,
    /// How it reads as the subject of a sentence, if not by its name.
    pub noun: Option<&'static str>,
    /// Its position and its heading in a summary for people, if it is shown there.
    pub(super) heading: Option<(u32, &'static str)>,
    /// Its position among the charts of a sweep, if it gets one.
    pub(super) chart: Option<u32>,
    uses: &'static [Use],
    pub plausible: Option<Plausible>,
    /// Whether only iommu-lab fills it in, and never a user's own client.
    pub is_reserved: bool,
    /// Whether a CSV from elsewhere gives it as a setting, although iommu-lab measures it.
    pub is_setting_elsewhere: bool,
}

/// Where a metric comes from. These are the sections of the reference page.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MetricGroup {
    /// The measured window of any trial.
    Window,
    /// A workload's client.
    Workload,
    /// A collector that the experiment asks for.
    Collector,
    Simulator,
    /// A summary, which sets a point against its baseline.
    Summary,
    /// A summary of a swept or searched rate. These have no range or interval of their own.
    Wall,
}

/// Which way a metric is better.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Better {
    Higher,
    Lower,
    /// It describes the trial, and does not rate it.
    Neither,
}

/// What the analysis does with a metric, besides taking its median and its range.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// Every table has its column, even when all the cells are empty.
    EveryTable,
    /// Its median gets a 95% interval, from the point's runs.
    Interval,
    /// The models are fitted to it.
    Fit,
    /// A point's runs are checked for outliers and for disagreement in it.
    OutlierCheck,
    /// `compare` shows how it changed.
    Compare,
    /// An experiment's `precision` is about it.
    Precision,
}

/// The values that a metric can have. One beyond them, in a CSV, is probably in another unit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Plausible {
    /// No more than a server's links carry.
    LinkRate,
    /// From 0 to this, which is far above what a miss for every descriptor and frame would give.
    CountUpTo(f64),
    /// From 0 to 100% of a CPU.
    CpuLoad,
    /// Up to 100% of the packets.
    ShareOfPackets,
    /// From 0 on.
    Duration,
}

impl Metric {
    pub fn is_for(&self, purpose: Use) -> bool {
        self.uses.contains(&purpose)
    }
}

/// The words that the table is written in.
impl Metric {
    pub(super) const fn new(unit: Unit, better: Better, help: &'static str) -> Self {
        Self {
            name: "",
            group: MetricGroup::Window,
            help,
            unit,
            better,
            label: None,
            noun: None,
            heading: None,
            chart: None,
            uses: &[],
            plausible: None,
            is_reserved: false,
            is_setting_elsewhere: false,
        }
    }

    pub(super) const fn declared_as(self, name: &'static str, group: MetricGroup) -> Self {
        let is_derived = matches!(group, MetricGroup::Summary | MetricGroup::Wall);
        Self { name, group, is_reserved: self.is_reserved || is_derived, ..self }
    }

    pub(super) const fn label(self, label: &'static str) -> Self {
        Self { label: Some(label), ..self }
    }

    pub(super) const fn noun(self, noun: &'static str) -> Self {
        Self { noun: Some(noun), ..self }
    }

    /// Shows it in a summary for people. Lower positions stand further to the left.
    pub(super) const fn heading(self, position: u32, heading: &'static str) -> Self {
        Self { heading: Some((position, heading)), ..self }
    }

    /// Gives it a chart in a sweep's report. Lower positions come first.
    pub(super) const fn chart(self, position: u32) -> Self {
        Self { chart: Some(position), ..self }
    }

    pub(super) const fn uses(self, uses: &'static [Use]) -> Self {
        Self { uses, ..self }
    }

    pub(super) const fn plausible(self, values: Plausible) -> Self {
        Self { plausible: Some(values), ..self }
    }

    pub(super) const fn reserved(self) -> Self {
        Self { is_reserved: true, ..self }
    }

    pub(super) const fn setting_elsewhere(self) -> Self {
        Self { is_setting_elsewhere: true, ..self }
    }
}
