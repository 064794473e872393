//! A point as the models take it. The model is a ceiling, so only points that translation held back are fitted.

use iommu_lab_types::{Bottleneck, Direction, Gbps, IommuMode, Settings, Source, significant};
use serde::Serialize;

use crate::cpu_load::Saturation;
use crate::{CpuLoad, CpuWork, Estimate, Repeats, Sample};

/// A point this close to another limit may have been held back by it.
pub(crate) const NEAR: f64 = 0.97;
pub(crate) const FOREIGN_LOAD: &str = "foreign load: other processes were busy during its runs";

/// One point of a sweep, with whatever is known of its other limits.
#[derive(Debug, Clone, Default)]
pub struct Candidate {
    pub label: String,
    pub source: Option<Source>,
    /// Why the point has no result.
    pub unusable_reason: Option<String>,
    /// What it ran on and how M was counted, by column: `cpu`, `nic`, `m_source` and `kernel`.
    pub apparatus: Settings,
    pub iommu: Option<IommuMode>,
    pub direction: Option<Direction>,
    pub throughput: Option<Gbps>,
    pub mem_reads_per_page: Option<f64>,
    pub iotlb_misses_per_page: Option<f64>,
    pub link_goodput: Option<Gbps>,
    /// The runs behind the throughput and behind M, where they are known.
    pub throughput_runs: Repeats,
    pub m_runs: Repeats,
    /// The rate that was sent where that is known, and otherwise the one that was requested.
    pub offered: Option<Gbps>,
    pub requested: Option<Gbps>,
    pub sent: Option<Gbps>,
    /// The same point's throughput without translation.
    pub untranslated: Option<Gbps>,
    /// Whether that twin is in passthrough, and does not have the IOMMU off.
    pub twin_is_passthrough: bool,
    /// The change in throughput from that twin, in percent.
    pub change_from_twin: Option<Estimate>,
    /// The bottleneck, where the source of the point states one.
    pub bottleneck: Option<Bottleneck>,
    pub has_foreign_load: bool,
    /// Whether the DUT is a virtual machine, whose hypervisor translates whatever the mode.
    pub is_guest: bool,
    /// Whether its cores are always busy, as DPDK's are.
    pub is_polling: bool,
    /// Whether VFIO holds the NIC. It translates whatever the mode.
    pub uses_vfio: bool,
    pub work: CpuWork,
    pub dut: CpuLoad,
    pub generator: CpuLoad,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Excluded {
    pub point: String,
    pub reason: String,
}

/// Which count serves as M. One fit never mixes the two.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MissCount {
    MemoryReads,
    IotlbMisses,
}

impl Candidate {
    /// Returns the point as the fit takes it, or why it is left out.
    pub(crate) fn sample(&self, count: MissCount) -> Result<Sample, String> {
        if let Some(reason) = &self.unusable_reason {
            return Err(reason.clone());
        }
        if self.source == Some(Source::Emulated) {
            return Err("emulated: its throughput measures the emulator".into());
        }
        if let Some(mode) = self.iommu.filter(|mode| !mode.translates()) {
            let place = if self.is_guest { " within the guest" } else { "" };
            return Err(format!("a baseline: iommu={mode} translates nothing{place}"));
        }
        if self.direction == Some(Direction::Both) {
            return Err("it mixes Rx and Tx, which have constants of their own".into());
        }
        let throughput = self.throughput.filter(|gbps| gbps.0 > 0.0).ok_or("it has no throughput")?;
        if self.has_foreign_load {
            return Err(FOREIGN_LOAD.into());
        }
        if let Some(limit) = self.other_limit(throughput) {
            return Err(limit);
        }
        if let Some(limit) = self.bottleneck.filter(|limit| *limit != Bottleneck::Translation) {
            return Err(format!("its bottleneck is `{limit}`"));
        }
        if self.dut.is_tool_limited || self.generator.is_tool_limited {
            return Err("tool-limited: the traffic tool filled a CPU".into());
        }
        if let Some(evidence) = self.evidence_for(Bottleneck::Generator) {
            return Err(format!("held back by the generator: {evidence}"));
        }
        let m = match count {
            MissCount::MemoryReads => self.mem_reads_per_page.ok_or("it has no mem_reads_per_page")?,
            MissCount::IotlbMisses => self.iotlb_misses_per_page.ok_or("it has no IOMMU counts")?,
        };
        if m < 0.0 { Err("its M is negative".into()) } else { Ok(Sample { m, throughput }) }
    }

    /// Whether anything shows that the link did not limit this point.
    pub(crate) fn has_known_link_limit(&self) -> bool {
        self.link_goodput.is_some() || self.untranslated.is_some()
    }

    pub(crate) fn twin_name(&self) -> &'static str {
        if self.twin_is_passthrough { "passthrough" } else { "IOMMU off" }
    }

    /// Names a limit other than translation that the point has reached.
    fn other_limit(&self, throughput: Gbps) -> Option<String> {
        let rates = [
            (self.link_goodput, "the link's goodput"),
            (self.offered, "the offered rate"),
            (self.untranslated, self.twin_name()),
        ];
        let by_rate = rates.into_iter().find_map(|(limit, name)| {
            let limit = limit.filter(|limit| throughput.0 >= limit.0 * NEAR)?;
            Some(format!("within 3% of {name} ({} Gbps)", significant(limit.0, 4)))
        });
        by_rate.or_else(|| {
            Some(match self.dut.saturation()? {
                Saturation::AllCores { mean_pct } => format!("CPU-bound: cpu_pct is {mean_pct:.0}"),
                Saturation::SomeCores { busiest_pct } => {
                    format!("CPU-bound: cpu_max_core_pct is {busiest_pct:.0}")
                }
            })
        })
    }
}
