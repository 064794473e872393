//! The misses of QEMU's emulated VT-d unit, from its trace. Only counts are kept: the trace grows by
//! megabytes a second.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use iommu_lab_counters::IommuRates;
use iommu_lab_types::EventRate;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio_util::task::AbortOnDropHandle;

use super::{Capture, Collector, Probed};
use crate::host::Machine;
use crate::testbed::TrialOutput;

struct Trace {
    misses: Arc<AtomicU64>,
    /// The counts at the last window's edges.
    edges: Vec<(Instant, u64)>,
    _reader: AbortOnDropHandle<io::Result<()>>,
}

pub(super) fn probe(trace: &Path, machine: &Machine) -> Probed {
    let nic = machine.pci().ok_or("the guest's NIC is no PCI device")?;
    let pipe = pipe::OpenOptions::new()
        .open_receiver(trace)
        .map_err(|error| format!("cannot read QEMU's trace: {error}"))?;
    let misses = Arc::new(AtomicU64::new(0));
    let (counter, wanted) = (Arc::clone(&misses), format!("page update sid {:#x} ", nic.requester_id()));
    let reader = tokio::spawn(async move {
        let mut lines = BufReader::with_capacity(1 << 16, pipe).lines();
        while let Some(line) = lines.next_line().await? {
            counter.fetch_add(line.contains(&wanted).into(), Ordering::Relaxed);
        }
        Ok(())
    });
    Ok(Box::new(Trace { misses, edges: Vec::new(), _reader: AbortOnDropHandle::new(reader) }))
}

impl Collector for Trace {
    fn name(&self) -> &'static str {
        "qemu-trace"
    }

    fn mark_edge(&mut self, place: usize) {
        self.edges.truncate(place);
        self.edges.push((Instant::now(), self.misses.load(Ordering::Relaxed)));
    }

    fn rates(&self, capture: &Capture<'_>, evidence: &mut TrialOutput) -> Result<IommuRates, String> {
        let [Some((opened, before)), Some((closed, after))] =
            capture.edges.map(|place| self.edges.get(place).copied())
        else {
            return Err("the trace has no window".into());
        };
        let (misses, seconds) = (after - before, (closed - opened).as_secs_f64());
        let edge = |(at, count): &(Instant, u64)| {
            format!("edge: {} {}\n", at.duration_since(opened).as_secs_f64(), count.saturating_sub(before))
        };
        evidence.raw.insert(
            "qemu-trace.txt".into(),
            format!(
                "vtd_iotlb_page_update: {misses}\nseconds: {seconds}\n{}",
                self.edges.iter().map(edge).collect::<String>()
            ),
        );
        Ok(IommuRates { misses: Some(EventRate(misses as f64 / seconds)), ..IommuRates::default() })
    }
}
