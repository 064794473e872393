//! What the pure side of a collector is given, and what it returns.

use iommu_lab_counters::{IommuRates, LineWindow};
use iommu_lab_types::{Direction, EventRate, Facts, Metrics};

use super::DeviceTraffic;
use crate::base::raw_files::RawFiles;

/// All that a collector's figures may follow from.
pub struct Capture<'a> {
    pub files: &'a RawFiles,
    /// What [`super::Sampler::facts`] returned.
    pub facts: &'a Facts,
    /// The name under which the device under test has its counts.
    pub nic: &'a str,
    /// The directions in which the load went.
    pub directions: &'a [Direction],
    /// The packets that the NIC moved in those directions during the measured window.
    pub window_packets: Option<EventRate>,
    /// This is empty for a collector that samples after the window.
    pub part: WindowPart<'a>,
}

/// The part of the window for which figures are wanted: all of it, or one step of the series.
#[derive(Default)]
pub struct WindowPart<'a> {
    /// What the collector's job appended to its file.
    pub samples: &'a str,
    /// The job's standard error.
    pub stderr: &'a str,
    /// The lines of `samples` on which this part's samples begin.
    pub lines: LineWindow,
    /// The indices of the snapshots that bound this part.
    pub snapshots: [usize; 2],
    /// What the device under test moved meanwhile, by its own count.
    pub traffic: DeviceTraffic,
}

/// What a collector counted.
#[derive(Debug, Default)]
pub struct Reading {
    /// The rates at the device's IOMMU, from which misses per MiB and M follow.
    pub iommu: IommuRates,
    /// Any other columns.
    pub figures: Metrics,
    /// The NIC's packets in the load's directions while a collector sampled after the window.
    pub packets: Option<EventRate>,
    /// The times that the rates leave out, each by the lines of the capture that were written meanwhile.
    pub gaps: Vec<LineWindow>,
    /// Set if a sample's meaning shows only in the whole capture, so that no excerpt may be read.
    pub needs_all_samples: bool,
}

/// What is recorded beside the figures, even if there turn out to be none.
#[derive(Debug, Default)]
pub struct Notes {
    /// Columns that hold text.
    pub details: Facts,
    pub warnings: Vec<String>,
    /// Files that are derived from the raw ones.
    pub files: RawFiles,
    /// Set if the IOMMU's counters saw none of the device's bytes, so that another tool should be tried.
    pub are_counters_dead: bool,
}
