//! The misses of the IOMMU that QEMU emulates, from QEMU's trace. Those of VT-d are also replayed through the
//! simulator's page-table caches. Only counts are kept, because the trace grows by megabytes a second.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use anyhow::Result;
use async_trait::async_trait;
use iommu_lab_counters::vtd_trace::VtdEvent;
use iommu_lab_counters::{IommuRates, MSource};
use iommu_lab_sim::Replay;
use iommu_lab_types::{EventRate, MIB, PciAddress, column};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio_util::task::AbortOnDropHandle;

use super::{Capture, ChosenBy, Collector, Notes, ProbeContext, Reading, Sampler, Timing};
use crate::base::raw_files::RawFiles;
use crate::host::IommuVendor;

/// It has a line `edge: SECONDS MISSES INVALIDATIONS L1 L2 L3` for each snapshot, counted from the window's opening.
const FILE: &str = "qemu-trace.txt";

/// How the names begin of VT-d's events that invalidate the IOTLB: by page, by domain, or all of it.
pub const INVALIDATION_EVENTS: &str = "vtd_inv_desc_iotlb_";

pub(super) struct QemuTrace;

#[derive(Clone, Copy, Default)]
struct Counts {
    misses: u64,
    invalidations: u64,
    /// The invalidations whose descriptor was traced. Guests that an earlier release started trace none.
    descriptors: u64,
    level_misses: [u64; 3],
}

/// Follows the trace for one device.
struct Tracer {
    marker: String,
    requester: u16,
    /// The domain of the device's last miss. Invalidations name only that.
    domain: Option<u16>,
    replay: Option<Replay>,
}

impl Tracer {
    fn note(&mut self, line: &str, counts: &mut Counts) {
        let Some((event, replay)) = VtdEvent::parse(line).zip(self.replay.as_mut()) else {
            counts.misses += u64::from(is_miss(line, &self.marker));
            // These name no device, and of the translated ones only the one under test is busy.
            counts.invalidations += u64::from(line.contains(INVALIDATION_EVENTS));
            return;
        };
        counts.descriptors += u64::from(!matches!(event, VtdEvent::Walk { .. }));
        match event {
            VtdEvent::Walk { requester, domain, page, is_superpage } if requester == self.requester => {
                self.domain = Some(domain);
                replay.walk(page, is_superpage);
                counts.misses += 1;
                counts.level_misses = replay.misses();
            }
            VtdEvent::InvalidatePages { domain, first, count, has_hint: false }
                if self.domain == Some(domain) =>
            {
                replay.invalidate(first, count);
            }
            VtdEvent::Flush { domain } if domain.is_none() || domain == self.domain => replay.flush(),
            _ => {}
        }
    }
}

struct TraceSampler {
    vendor: IommuVendor,
    counts: Arc<Mutex<Counts>>,
    /// The time and the counts at each snapshot of the latest window.
    marks: Vec<(Instant, Counts)>,
    _reader: AbortOnDropHandle<io::Result<()>>,
}

#[async_trait(?Send)]
impl Collector for QemuTrace {
    fn name(&self) -> &'static str {
        "qemu-trace"
    }

    fn chosen_by(&self) -> ChosenBy {
        ChosenBy::Guests
    }

    fn timing(&self) -> Timing {
        Timing::DuringWindow
    }

    fn columns(&self) -> Vec<&'static str> {
        let counts = [
            column::MISSES_PER_MIB,
            column::MISSES_PER_S,
            column::INVALIDATIONS_PER_MIB,
            column::MEM_READS_PER_PAGE,
        ];
        [&counts[..], &column::LEVEL_MISSES_PER_PAGE].concat()
    }

    async fn probe(&self, context: &mut ProbeContext<'_>) -> Result<Result<Box<dyn Sampler>, String>> {
        Ok(TraceSampler::start(context).map(|sampler| Box::new(sampler) as Box<dyn Sampler>))
    }

    fn read(&self, capture: &Capture<'_>, _: &mut Notes) -> Result<Reading, String> {
        let rate_of = |field: usize| rate(capture.files.text(FILE), field, capture.part.snapshots);
        let misses = rate_of(1).ok_or("the trace has no window")?;
        let invalidations = rate_of(2).and_then(|rate| rate.per_bytes(MIB, capture.part.traffic.goodput));
        let level_misses = [3, 4, 5].map(rate_of);
        let reads: Option<f64> = level_misses.iter().map(|rate| Some(rate.as_ref()?.0)).sum();
        let walk_reads = reads.map(|reads| (EventRate(misses.0 + reads), MSource::Replayed));
        Ok(Reading {
            iommu: IommuRates { misses: Some(misses), walk_reads, level_misses, ..IommuRates::default() },
            figures: invalidations
                .map(|figure| (column::INVALIDATIONS_PER_MIB.into(), figure))
                .into_iter()
                .collect(),
            ..Reading::default()
        })
    }
}

/// Returns the rate of the count in one `field` of the edges, between the snapshots with these indices.
fn rate(file: &str, field: usize, [first, last]: [usize; 2]) -> Option<EventRate> {
    let mark = |index: usize| {
        let mut fields = file.lines().filter_map(|line| line.strip_prefix("edge: ")).nth(index)?.split(' ');
        Some((fields.next()?.parse::<f64>().ok()?, fields.nth(field - 1)?.parse::<u64>().ok()?))
    };
    let (start, before) = mark(first)?;
    let (end, after) = mark(last)?;
    let count = after.checked_sub(before)?;
    (end > start).then(|| EventRate(count as f64 / (end - start)))
}

/// Returns the trace event by which QEMU reports that it has put a translation into its IOTLB.
pub fn miss_event(vendor: IommuVendor) -> &'static str {
    match vendor {
        IommuVendor::Intel => "vtd_iotlb_page_update",
        IommuVendor::Amd => "amdvi_cache_update",
        IommuVendor::Arm => "smmu_iotlb_insert",
    }
}

/// Returns the words that such an event has if it is about this device.
fn miss_marker(vendor: IommuVendor, device: PciAddress) -> String {
    match vendor {
        IommuVendor::Intel => format!("page update sid {:#x} ", device.requester_id()),
        IommuVendor::Amd => format!("devid: {:02x}:{:02x}.{:x} ", device.bus, device.device, device.function),
        // The event names no device. The guests' other devices are virtio's, which pass the SMMU by.
        IommuVendor::Arm => "IOTLB ++ ".into(),
    }
}

fn is_miss(line: &str, marker: &str) -> bool {
    let page = |address: &str| Some(u64::from_str_radix(address.strip_prefix("0x")?, 16).ok()? >> 12);
    // QEMU's AMD unit also caches the pages of a device in passthrough, for which it walks no table.
    let addresses = line.split_once(" gpa ").and_then(|(_, rest)| rest.split_once(" hpa "));
    line.contains(marker) && addresses.is_none_or(|(input, output)| page(input) != page(output))
}

impl TraceSampler {
    /// Starts a task that counts the device's misses for as long as the sampler lives.
    fn start(context: &ProbeContext<'_>) -> Result<Self, String> {
        let path = context.qemu_trace.ok_or("the DUT is no guest of ours")?;
        let address = context.device.address().ok_or("the guest's device is no PCI device")?;
        let pipe = pipe::OpenOptions::new()
            .open_receiver(path)
            .map_err(|error| format!("cannot read QEMU's trace: {error}"))?;
        let counts = Arc::new(Mutex::new(Counts::default()));
        let shared = Arc::clone(&counts);
        let vendor = context.dut.machine.iommu_vendor.ok_or("the guest's IOMMU is of an unknown make")?;
        let marker = miss_marker(vendor, address);
        let mut tracer =
            Tracer { marker, requester: address.requester_id(), domain: None, replay: Replay::new() };
        let reader = tokio::spawn(async move {
            let mut lines = BufReader::with_capacity(1 << 16, pipe).lines();
            while let Some(line) = lines.next_line().await? {
                tracer.note(&line, &mut shared.lock().unwrap_or_else(PoisonError::into_inner));
            }
            Ok(())
        });
        Ok(Self { vendor, counts, marks: Vec::new(), _reader: AbortOnDropHandle::new(reader) })
    }
}

impl Sampler for TraceSampler {
    fn mark_snapshot(&mut self, index: usize) {
        self.marks.truncate(index);
        self.marks.push((Instant::now(), *self.counts.lock().unwrap_or_else(PoisonError::into_inner)));
    }

    fn keep_samples(&self, files: &mut RawFiles) {
        let (Some(first), Some(last)) = (self.marks.first(), self.marks.last()) else { return };
        let seconds = |time: Instant| (time - first.0).as_secs_f64();
        let misses = last.1.misses - first.1.misses;
        let mut text = format!("{}: {misses}\nseconds: {}\n", miss_event(self.vendor), seconds(last.0));
        for (time, counts) in &self.marks {
            text += &format!("edge: {} {}", seconds(*time), counts.misses - first.1.misses);
            if self.vendor == IommuVendor::Intel {
                text += &format!(" {}", counts.invalidations - first.1.invalidations);
            }
            if self.vendor == IommuVendor::Intel && (last.1.descriptors > 0 || last.1.invalidations == 0) {
                for (now, at_first) in counts.level_misses.into_iter().zip(first.1.level_misses) {
                    text += &format!(" {}", now - at_first);
                }
            }
            text.push('\n');
        }
        files.insert(FILE.into(), text);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_a_table_walk_for_the_device_is_a_miss() {
        use IommuVendor::*;
        let amd = "amdvi_cache_update  update iotlb domid 0x3 devid:";
        for (vendor, line, expected) in [
            (
                Intel,
                "vtd_iotlb_page_update IOTLB page update sid 0x18 iova 0xffe0 slpte 0x3 domain 0x4".into(),
                true,
            ),
            (
                Intel,
                "vtd_iotlb_page_update IOTLB page update sid 0x180 iova 0xffe0 slpte 0x3 domain 0x4".into(),
                false,
            ),
            (Amd, format!("{amd} 00:03.0 gpa 0xfffe1040 hpa 0x5a3000"), true),
            (Amd, format!("{amd} 00:1f.2 gpa 0xfffe1040 hpa 0x5a3000"), false),
            (Amd, format!("{amd} 00:03.0 gpa 0x5a3040 hpa 0x5a3000"), false),
            (Arm, "smmu_iotlb_insert IOTLB ++ asid=1 addr=0xfffe1000 tg=1 level=3".into(), true),
        ] {
            let marker = miss_marker(vendor, "0000:00:03.0".parse().unwrap());
            assert_eq!(is_miss(&line, &marker), expected, "{line}");
        }
    }

    #[test]
    fn only_an_invalidation_of_the_devices_domain_without_the_hint_costs_its_next_walk() {
        let reads_after = |high: &str, low: &str| {
            let mut tracer =
                Tracer { marker: "none".into(), requester: 0x18, domain: None, replay: Replay::new() };
            let mut counts = Counts::default();
            let walk =
                "vtd_iotlb_page_update IOTLB page update sid 0x18 iova 0xffe00000 slpte 0x3 domain 0x4";
            for line in
                [walk, &format!("vtd_inv_desc invalidate desc type iotlb high {high} low {low}"), walk]
            {
                tracer.note(line, &mut counts);
            }
            counts.misses + counts.level_misses.iter().sum::<u64>()
        };
        assert_eq!([reads_after("0xffe00000", "0x400f2"), reads_after("0x0", "0x400e2")], [8, 8]);
        assert_eq!([reads_after("0xffe00040", "0x400f2"), reads_after("0xffe00000", "0x500f2")], [5, 5]);
    }

    proptest! {
        #![proptest_config(crate::base::testing::seeded())]

        #[test]
        fn the_stored_counts_give_the_rate_between_any_two_snapshots(first in 0..1000u64, second in 0..1000u64) {
            let total = first + second;
            let file = format!("seconds: 4\nedge: 0 0\nedge: 2 {first}\nedge: 4 {total}\n");
            prop_assert_eq!(rate(&file, 1, [0, 2]), Some(EventRate(total as f64 / 4.0)));
            prop_assert_eq!(rate(&file, 1, [1, 2]), Some(EventRate(second as f64 / 2.0)));
            prop_assert_eq!([rate(&file, 1, [1, 1]), rate(&file, 1, [0, 3])], [None, None]);
        }
    }
}
