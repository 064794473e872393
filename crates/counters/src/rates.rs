//! From a collector's rates to misses per MiB and M.

use iommu_lab_types::{ByteRate, EventRate, MIB, PAGE_BYTES};
use serde::{Deserialize, Serialize};

/// No IOMMU counts this fast. Some AMD units report a wrapped counter as 1e14 and more.
pub(crate) const MAX_PLAUSIBLE_RATE: f64 = 1e10;
/// Two misses for every 64-byte write would still be fewer.
const MAX_PLAUSIBLE_MISSES_PER_MIB: f64 = 40_000.0;
/// Events are counted one after another, so a part can come out a little above its whole.
pub(crate) const SAMPLING_SLACK: f64 = 1.25;

/// How M was obtained. Counts from different sources are not known to be comparable.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum MSource {
    /// The hardware's own count of memory reads.
    HardwareReads,
    /// A count of reads that nobody has validated against the papers' M.
    HardwareReadsUnvalidated,
    /// IOTLB misses plus the misses of the three page-table caches.
    MissSum,
    /// The same sum, where the page-table caches are the simulator's, and the misses and invalidations a guest's.
    Replayed,
}

/// Mean rates at one IOMMU. What was not counted is `None`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct IommuRates {
    pub lookups: Option<EventRate>,
    pub misses: Option<EventRate>,
    /// The memory reads of page walks, with how they were counted.
    pub walk_reads: Option<(EventRate, MSource)>,
    /// The misses of the three page-table caches, which only the Skylake family counts.
    pub level_misses: [Option<EventRate>; 3],
    /// DMA into memory, which is what a NIC receives.
    pub inbound_write: Option<ByteRate>,
    /// DMA out of memory, which is what a NIC sends.
    pub inbound_read: Option<ByteRate>,
}

/// The figures that follow from those rates. The field names are JSON keys of `iommu-lab counters`.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct IommuMetrics {
    pub iotlb_misses_per_s: Option<f64>,
    pub iotlb_misses_per_mib: Option<f64>,
    pub mem_reads_per_page: Option<f64>,
    pub m_source: Option<MSource>,
    pub level_misses_per_page: [Option<f64>; 3],
}

impl IommuRates {
    /// Divides the rates by `traffic`. An implausible count gives no figure, and a warning.
    pub fn metrics(&self, traffic: Option<ByteRate>, warnings: &mut Vec<String>) -> IommuMetrics {
        let per = |rate: EventRate, bytes| rate.per_bytes(bytes, traffic?);
        let misses_per_mib = self.misses.and_then(|misses| per(misses, MIB));
        if let Some(cause) = self.implausibility(misses_per_mib) {
            warnings.push(format!("the IOMMU counts are implausible and were left out: {cause}"));
            return IommuMetrics::default();
        }
        let mem_reads_per_page = self.walk_reads.and_then(|(reads, _)| per(reads, PAGE_BYTES));
        let m_source = mem_reads_per_page.and(self.walk_reads).map(|(_, source)| source);
        if m_source == Some(MSource::HardwareReadsUnvalidated) {
            warnings
                .push("M comes from a count of table reads that is unvalidated on this kind of IOMMU".into());
        }
        IommuMetrics {
            iotlb_misses_per_s: self.misses.map(|misses| misses.0),
            iotlb_misses_per_mib: misses_per_mib,
            mem_reads_per_page,
            m_source,
            level_misses_per_page: self.level_misses.map(|misses| per(misses?, PAGE_BYTES)),
        }
    }

    /// Whether the IOMMU was counted and did nothing.
    pub fn is_silent(&self) -> bool {
        self.misses.is_some_and(|misses| misses.0 == 0.0) && self.lookups.is_none_or(|all| all.0 == 0.0)
    }

    /// Says why these counts cannot be true, if they cannot.
    fn implausibility(&self, misses_per_mib: Option<f64>) -> Option<&'static str> {
        let rates = [self.lookups, self.misses, self.walk_reads.map(|(reads, _)| reads)];
        if rates.iter().flatten().any(|rate| rate.0 > MAX_PLAUSIBLE_RATE) {
            Some("more than 1e10 events a second")
        } else if self.misses.is_some_and(|misses| misses.0 < 0.0) {
            Some("more hits than lookups")
        } else if self.misses.zip(self.lookups).is_some_and(|(misses, all)| misses.0 > all.0 * SAMPLING_SLACK)
        {
            Some("more misses than lookups")
        } else if misses_per_mib.is_some_and(|misses| misses > MAX_PLAUSIBLE_MISSES_PER_MIB) {
            Some("more than 40,000 misses per MiB")
        } else {
            None
        }
    }
}

/// Returns M's numerator: the hardware's count where there is one, else the sum of the four miss counts.
pub(crate) fn walk_reads(counted: Option<f64>, miss_terms: [Option<f64>; 4]) -> Option<(EventRate, MSource)> {
    let summed = || Some((EventRate(miss_terms.into_iter().sum::<Option<f64>>()?), MSource::MissSum));
    counted.map(|reads| (EventRate(reads), MSource::HardwareReads)).or_else(summed)
}
