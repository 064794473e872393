//! Hands a summary's points to the models.

use iommu_lab_model::{Candidate, CpuWork, Estimate};
use iommu_lab_types::{Gbps, MIB, PAGE_BYTES, Status, Value, column};
use itertools::Itertools;

use super::{Point, Summary};
use crate::Setup;

/// IPv4, and TCP with timestamps.
const HEADER_BYTES: f64 = 52.0;
const UDP_HEADER_BYTES: f64 = 28.0;

impl Summary {
    /// Each point's throughput without translation. The kernel's IOMMU code does not run then, so
    /// another kernel's twin will do.
    pub(crate) fn untranslated(&self) -> Vec<Option<Estimate>> {
        let twins = self.untranslated_twins(&[]).into_iter().zip(self.untranslated_twins(&[column::KERNEL]));
        twins.map(|(same, any)| self.points[same.or(any)?].estimate(column::THROUGHPUT_GBPS)).collect()
    }

    pub(super) fn add_diagnoses(&mut self) {
        let twins = self.untranslated();
        for (point, twin) in self.points.iter_mut().zip(twins).filter(|(point, _)| point.status == Status::Ok)
        {
            point.diagnosis = point.candidate(String::new(), twin, PAGE_BYTES, &self.setup).diagnose();
            if let Some(evidence) = point.text(column::BOTTLENECK_EVIDENCE) {
                point.diagnosis.evidence = evidence.into();
            } else if point.text(column::BOTTLENECK).is_some_and(|names| names.contains('+')) {
                (point.diagnosis.limit, point.diagnosis.evidence) =
                    (None, "its runs met different limits".into());
            }
        }
    }
}

impl Point {
    /// Where its runs differ, each one's, as in `cpu+link`.
    pub(crate) fn bottleneck(&self) -> Option<String> {
        let stated = self.text(column::BOTTLENECK).filter(|names| names.contains('+')).map(String::from);
        (self.status == Status::Ok).then(|| stated.unwrap_or_else(|| self.diagnosis.name()))
    }

    pub(crate) fn candidate(
        &self,
        label: String,
        twin: Option<Estimate>,
        page_bytes: f64,
        setup: &Setup,
    ) -> Candidate {
        let rate = |name| self.number(name).filter(|gbps| *gbps > 0.0).map(Gbps);
        let misses_from_mib = || Some(self.median(column::MISSES_PER_MIB)? * page_bytes / MIB);
        let mtu = [column::MTU, column::GENERATOR_MTU]
            .into_iter()
            .filter_map(|name| self.number(name))
            .reduce(f64::min);
        let frame_bytes = self.number(column::PACKET_BYTES).filter(|_| self.is_forwarding());
        let headers = if self.text("protocol") == Some("udp") { UDP_HEADER_BYTES } else { HEADER_BYTES };
        let ways =
            if self.text(column::DIRECTION) == Some("both") && !self.is_forwarding() { 2.0 } else { 1.0 };
        let link_goodput = rate(column::LINK_GBPS).and_then(|link| match frame_bytes {
            Some(bytes) => Some(link.frame_goodput(bytes)),
            None => Some(Gbps(link.tcp_goodput(mtu?).0 * ways)),
        });
        let apparatus = ["cpu", "nic", column::M_SOURCE, column::KERNEL]
            .into_iter()
            .filter_map(|name| Some((name.to_owned(), self.cells.get(name)?.clone())));
        let runs = |metric| self.repeats.get(metric).cloned();
        let [dut, generator] = self.cpu_loads();
        let mode = [column::IOMMU, column::KERNEL, column::DIRECTION, column::WORKLOAD];
        Candidate {
            apparatus: apparatus.collect(),
            label,
            source: self.source,
            fault: (self.status != Status::Ok)
                .then(|| format!("{}: {}", self.status, self.reason.as_deref().unwrap_or_default()))
                .or((self.number(column::BULK_FLOWS) == Some(0.0))
                    .then(|| "one request at a time, so the round trip sets the throughput".into())),
            iommu: self.iommu(),
            direction: self.cells.get(column::DIRECTION).and_then(Value::as_name),
            throughput: self.median(column::THROUGHPUT_GBPS).map(Gbps),
            throughput_runs: runs(column::THROUGHPUT_GBPS).unwrap_or_default(),
            m_runs: runs(column::MEM_READS_PER_PAGE).unwrap_or_default(),
            mem_reads_per_page: self.median(column::MEM_READS_PER_PAGE),
            iotlb_misses_per_page: self.median(column::MISSES_PER_PAGE).or_else(misses_from_mib),
            link_goodput,
            offered: rate(column::OFFERED_GBPS).or(rate(column::RATE_GBPS)),
            asked: self.asked(),
            sent: rate(column::OFFERED_GBPS),
            untranslated: twin.map(|twin| Gbps(twin.value)),
            change_interval: twin
                .and_then(|twin| self.estimate(column::THROUGHPUT_GBPS)?.change_from(twin)?.interval()),
            bottleneck: self.text(column::BOTTLENECK).and_then(|name| name.parse().ok()),
            has_foreign_load: self.is_flagged(column::FOREIGN_LOAD),
            is_guest: setup.hypervisor.is_some(),
            is_polling: self.is_forwarding(),
            has_own_mappings: self.uses_vfio(),
            dut,
            generator,
            work: CpuWork {
                mode: mode.iter().filter_map(|name| self.cells.get(*name)).join(" "),
                payload_bytes: frame_bytes.or(mtu.map(|mtu| mtu - headers)),
                cycles_per_packet: self.median(column::CYCLES_PER_PACKET),
                cores: self.number(column::CORES),
                clock_ghz: self.number("slowest_core_ghz").or(self.number("core_ghz")),
            },
        }
    }

    /// A paper that gives both plots the nominal rate, and states the true one apart.
    pub(crate) fn asked(&self) -> Option<Gbps> {
        let is_published = self.source == Some(iommu_lab_types::Source::Published);
        let stated = self.number(column::OFFERED_GBPS).filter(|_| is_published);
        stated.or(self.number(column::RATE_GBPS)).filter(|gbps| *gbps > 0.0).map(Gbps)
    }

    pub(crate) fn is_forwarding(&self) -> bool {
        self.text(column::WORKLOAD)
            .map_or(self.cells.contains_key(column::PACKET_BYTES), |name| name == "testpmd")
    }
}
