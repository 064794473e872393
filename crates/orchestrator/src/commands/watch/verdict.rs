//! Says in plain words what the IOMMU costs a watched host, and what strict mode would add.
//!
//! The constants are other people's measurements on other machines, so whatever follows from them is called an
//! estimate, and docs/watch.md gives their sources.

use std::ops::Add;

use iommu_lab_model::Ceiling;
use iommu_lab_types::{IommuMode, MIB, Nanos, PAGE_BYTES, Source, significant};
use itertools::Itertools;

use crate::host::inventory::DeviceKind;
use crate::measure::watch::{Deep, Observed, WatchedDevice};

/// The model of Rubin et al., with the page size that reproduces their constants.
const PUBLISHED_CEILING: Ceiling = Ceiling { page_bytes: 4000.0, l0: Nanos(65.0), lm: Nanos(197.0) };
const CEILING_BASIS: &str = "the model of Rubin et al. (SOSP 2024) for a Cascade Lake Xeon";
/// From this share of the ceiling on, translation counts as near its limit.
const NEAR_SHARE: f64 = 0.7;

/// CPU time from Table 1 of the rIOMMU paper, at 3.1 GHz: a lazy map with its unmap, and one invalidation.
const LAZY_PAIR: Nanos = Nanos(630.0);
const INVALIDATION: Nanos = Nanos(690.0);
/// What strict mode added to each request of two SSDs on a Skylake Xeon, whose cores queued for invalidations.
const QUEUED_INVALIDATION: Nanos = Nanos(8300.0);
/// The requests a second at which that machine stopped in strict mode.
const QUEUE_LIMIT_PER_S: f64 = 652_000.0;

/// A NIC unmaps at least once for each send of this size, and once for the acknowledgement of so many packets.
const LARGEST_SEND_BYTES: f64 = 65_536.0;
const MOST_PACKETS_PER_UNMAP: f64 = 64.0;
/// Where a disk is translated, newer kernels cut its requests to this size.
const LARGEST_TRANSLATED_REQUEST_BYTES: f64 = 131_072.0;

pub(super) struct Watched<'a> {
    pub device: &'a WatchedDevice,
    pub observed: Observed,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Range {
    low: f64,
    high: f64,
}

impl Add for Range {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { low: self.low + other.low, high: self.high + other.high }
    }
}

impl Range {
    /// Turns a rate of unmaps into CPUs, given the least and the most time for each.
    fn in_cores(self, least: Nanos, most: Nanos) -> Self {
        Self { low: self.low * least.0 / 1e9, high: self.high * most.0 / 1e9 }
    }

    fn text(self) -> String {
        [self.low, self.high].map(|bound| significant(bound, 2)).iter().dedup().join(" to ")
    }
}

impl Watched<'_> {
    /// Returns the unmaps a second that its traffic takes under translation. The range is that of the drivers.
    fn likely_unmaps(&self) -> Range {
        let Observed { moved, length, .. } = self.observed;
        let bytes = (moved.rx_bytes as f64 + moved.tx_bytes as f64) / length.0;
        let transfers = self.observed.transfers().0;
        match self.device.kind {
            DeviceKind::Disk => {
                Range { low: transfers, high: transfers.max(bytes / LARGEST_TRANSLATED_REQUEST_BYTES) }
            }
            DeviceKind::Nic => {
                let sends = moved.tx_bytes as f64 / length.0 / LARGEST_SEND_BYTES;
                let high = transfers.max(bytes / PAGE_BYTES);
                Range { low: sends.max(transfers / MOST_PACKETS_PER_UNMAP), high }
            }
        }
    }

    fn limit(&self) -> String {
        let name = &self.device.name;
        let counts = &self.observed.iommu;
        // Each miss takes at least one read.
        let least_m = counts.iotlb_misses_per_mib.map(|misses| misses * PAGE_BYTES / MIB);
        let share = |m: f64| self.observed.throughput().0 / PUBLISHED_CEILING.predict(m).0;
        let judged = |m: f64, how_much: &str| {
            let state = if share(m) >= NEAR_SHARE { "is probably near its limit" } else { "has room" };
            format!(
                "Translation for {name} {state}: the traffic is {how_much}{}% of what its page walks allow (an estimate, by {CEILING_BASIS}).",
                significant(100.0 * share(m), 2)
            )
        };
        match (self.device.iommu, counts.mem_reads_per_page, least_m) {
            _ if !self.device.is_pci => format!("{name} is no PCI device, so no IOMMU is above it."),
            _ if self.device.bypasses_iommu => {
                format!("{name} is a virtio device that bypasses the IOMMU, so no mode applies to it.")
            }
            (Some(mode), ..) if !mode.translates() => {
                format!("{name} is not translated ({mode}), so translation does not limit it.")
            }
            (_, Some(m), _) => judged(m, ""),
            (_, None, Some(m)) if share(m) >= NEAR_SHARE => judged(m, "at least "),
            _ => format!(
                "Without a count of page walks, it cannot be told whether translation is near a limit for {name}."
            ),
        }
    }
}

/// Returns one paragraph each on the limit, the present cost and strict mode. `is_everything` says that no busy
/// device is left out of `devices`, so that the whole host's figures in `deep` are theirs.
pub(super) fn verdict(devices: &[Watched<'_>], deep: Option<&Deep>, is_everything: bool) -> String {
    let busy = devices.iter().filter(|watched| watched.observed.transfers().0 > 0.0).collect_vec();
    if busy.is_empty() {
        return "Nothing was busy, so the IOMMU's cost cannot be told. Watch again under load, or for longer.".into();
    }
    let mut paragraphs = vec![busy.iter().map(|watched| watched.limit()).join(" ")];
    let with_mode = busy.iter().copied().filter(|watched| watched.device.iommu.is_some()).collect_vec();
    if with_mode.is_empty() {
        paragraphs.push(
            "Without an IOMMU mode, neither the cost in cores nor that of strict mode can be told.".into(),
        );
    } else {
        paragraphs.push(present_cost(&with_mode, deep));
        paragraphs
            .push(strict_mode(&with_mode, deep.filter(|_| is_everything && with_mode.len() == busy.len())));
    }
    let software =
        busy.iter().filter(|watched| watched.device.source == Source::Emulated && watched.device.is_pci);
    let software = software.map(|watched| &watched.device.name).join(" and ");
    if !software.is_empty() {
        paragraphs.push(format!("The figures of {software} are emulated, and say nothing of hardware."));
    }
    paragraphs.join("\n")
}

fn in_mode<'a>(devices: &[&'a Watched<'a>], is_wanted: fn(IommuMode) -> bool) -> Vec<&'a Watched<'a>> {
    devices.iter().copied().filter(|watched| watched.device.iommu.is_some_and(is_wanted)).collect()
}

fn unmaps_of(devices: &[&Watched<'_>]) -> Range {
    devices.iter().map(|watched| watched.likely_unmaps()).fold(Range::default(), Add::add)
}

fn present_cost(devices: &[&Watched<'_>], deep: Option<&Deep>) -> String {
    if let Some(Deep { iommu_cores: Some(cores), iommu_cpu_pct: Some(pct), is_by_clock, .. }) = deep {
        let caveat = if *is_by_clock {
            ", not counting what runs with interrupts off, since the host has no cycle counter"
        } else {
            ""
        };
        return format!(
            "The IOMMU's code takes {} cores on this host, {}% of its busy CPU time (sampled{caveat}).",
            significant(*cores, 2),
            significant(*pct, 2)
        );
    }
    if in_mode(devices, IommuMode::translates).is_empty() {
        return "Without translation the kernel maps nothing, so the IOMMU takes no CPU time now.".into();
    }
    let lazy = unmaps_of(&in_mode(devices, |mode| mode == IommuMode::Lazy)).in_cores(LAZY_PAIR, LAZY_PAIR);
    let strict = unmaps_of(&in_mode(devices, |mode| mode == IommuMode::Strict));
    let cores = lazy + strict.in_cores(Nanos(LAZY_PAIR.0 + INVALIDATION.0), QUEUED_INVALIDATION);
    format!(
        "Mapping takes about {} cores now (an estimate, from the packets or requests and published times for each; --deep measures it).",
        cores.text()
    )
}

fn strict_mode(devices: &[&Watched<'_>], deep: Option<&Deep>) -> String {
    let lazy = in_mode(devices, |mode| mode == IommuMode::Lazy);
    let untranslated = in_mode(devices, |mode| !mode.translates());
    if lazy.is_empty() && untranslated.is_empty() {
        return "Strict mode is on already, so it would add nothing more.".into();
    }
    // The count is the whole host's. An untranslated device adds nothing to it, and a strict one is in it already.
    let has_strict = lazy.len() + untranslated.len() < devices.len();
    let counted = deep.and_then(|deep| deep.unmaps_per_s).filter(|_| !lazy.is_empty() && !has_strict);
    let of_lazy = counted.map_or(unmaps_of(&lazy), |rate| Range { low: rate, high: rate });
    let of_untranslated = unmaps_of(&untranslated);
    let cores = of_lazy.in_cores(INVALIDATION, QUEUED_INVALIDATION)
        + of_untranslated.in_cores(Nanos(LAZY_PAIR.0 + INVALIDATION.0), QUEUED_INVALIDATION);
    let unmaps = of_lazy + of_untranslated;
    let origin = match (counted, untranslated.is_empty()) {
        (Some(_), true) => "as counted",
        (Some(_), false) => "partly counted, and partly judged by packets or requests",
        (None, _) => "judged by the packets or requests",
    };
    let queue = if unmaps.high >= QUEUE_LIMIT_PER_S {
        format!(
            " It may also cost throughput: a Skylake Xeon stopped at {QUEUE_LIMIT_PER_S} unmaps a second."
        )
    } else {
        String::new()
    };
    format!(
        "Strict mode for {} would add about {} cores (an estimate: {} unmaps a second, {origin}, at {} to {} µs each as published for other machines).{queue} `nic_cost` and `disk_cost` measure it.",
        lazy.iter().chain(&untranslated).map(|watched| &watched.device.name).join(" and "),
        cores.text(),
        unmaps.text(),
        (if lazy.is_empty() { LAZY_PAIR.0 + INVALIDATION.0 } else { INVALIDATION.0 }) / 1e3,
        QUEUED_INVALIDATION.0 / 1e3,
    )
}

#[cfg(test)]
mod tests {
    use iommu_lab_counters::IommuMetrics;
    use iommu_lab_counters::net_dev::NicCounts;
    use iommu_lab_types::Seconds;

    use super::*;

    /// Judges a device that received so many transfers of `bytes` each in a second.
    fn of(
        kind: DeviceKind,
        mode: IommuMode,
        (transfers, bytes): (u64, u64),
        m: Option<f64>,
        deep: Option<&Deep>,
    ) -> String {
        let device = WatchedDevice {
            name: "dev0".into(),
            kind,
            counter_name: String::new(),
            source: Source::Measured,
            is_pci: true,
            bypasses_iommu: false,
            iommu: Some(mode),
            counted_with: None,
            counters: Err(String::new()),
        };
        let moved =
            NicCounts { rx_bytes: transfers * bytes, rx_packets: transfers, tx_bytes: 0, tx_packets: 0 };
        let iommu = IommuMetrics { mem_reads_per_page: m, ..IommuMetrics::default() };
        let observed = Observed { length: Seconds(1.0), moved, iommu, warnings: Vec::new() };
        verdict(&[Watched { device: &device, observed }], deep, true)
    }

    #[test]
    fn an_untranslated_device_gets_a_range_although_it_counts_no_unmaps() {
        let deep = Deep { unmaps_per_s: Some(0.0), ..Deep::default() };
        for mode in [IommuMode::Off, IommuMode::Passthrough] {
            let text = of(DeviceKind::Disk, mode, (1_000_000, 4096), None, Some(&deep));
            assert!(
                text.contains("would add about 1.3 to 8.3 cores (an estimate")
                    && text.contains("may also cost throughput"),
                "{text}"
            );
            let text = of(DeviceKind::Nic, mode, (640_000, 1500), None, Some(&deep));
            assert!(
                text.contains("would add about 0.013 to 5.3 cores") && !text.contains("may also"),
                "{text}"
            );
        }
    }

    #[test]
    fn a_lazy_devices_own_unmaps_are_used_where_they_were_counted() {
        let deep = Deep { unmaps_per_s: Some(100_000.0), ..Deep::default() };
        let text = of(DeviceKind::Nic, IommuMode::Lazy, (8_000_000, 1500), None, Some(&deep));
        assert!(text.contains("0.069 to 0.83 cores") && text.contains("as counted"), "{text}");
    }

    #[test]
    fn the_limit_is_judged_only_by_page_walks() {
        // The paper's first point is 80 Gbps at M = 1.7, which is what its model allows.
        let at = |packets, m| of(DeviceKind::Nic, IommuMode::Strict, (packets, 4000), m, None);
        assert!(at(2_500_000, Some(1.7)).contains("is probably near its limit: the traffic is 100% of"));
        assert!(at(500_000, Some(1.7)).contains("has room: the traffic is 20% of"));
        assert!(at(2_500_000, None).contains("cannot be told whether translation is near a limit"));
        assert!(at(0, Some(1.7)).starts_with("Nothing was busy"));
    }
}
