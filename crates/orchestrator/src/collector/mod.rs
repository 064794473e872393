//! Sources of IOMMU counts, and the choice between them.

mod nic_traffic;
mod pcm;
mod perf;
pub mod profile;
mod qemu;
pub mod tracepoints;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use iommu_lab_counters::{IommuRates, LineWindow};
use iommu_lab_types::{EventRate, Metrics};

use crate::config::CounterChoice;
use crate::host::{Host, JobOutput};
use crate::testbed::TrialOutput;

pub use nic_traffic::NicTraffic;

/// How long a trial run of a tool may take; pcm-iio scans every PCI bus first.
const PROBE_LIMIT: Duration = Duration::from_secs(120);

pub trait Collector {
    /// The value of the `counters` column.
    fn name(&self) -> &'static str;

    /// The job that appends a sample to `output` every `interval`, if the collector runs on the DUT.
    fn command(&self, _output: &str, _interval: Duration, _limit: Duration) -> Option<Vec<String>> {
        None
    }

    /// Called at each edge of a window, with its place from 0.
    fn mark_edge(&mut self, _place: usize) {}

    /// The mean rates within the window, or why there are none.
    fn rates(&self, capture: &Capture<'_>, evidence: &mut TrialOutput) -> Result<IommuRates, String>;
}

/// What a collector found in a short window of its own, after the measured one.
pub struct Collected {
    pub figures: Metrics,
    /// In the load's directions meanwhile, if the kernel counted them.
    pub packets: Option<EventRate>,
}

/// What a trial hands its collector.
pub struct Capture<'a> {
    pub job: &'a JobOutput,
    pub window: LineWindow,
    /// The places of the edges that bound those lines.
    pub edges: [usize; 2],
    pub nic: NicTraffic,
}

/// A collector that works on the DUT as it is booted now, or why none does.
pub type Probed = Result<Box<dyn Collector>, String>;

/// `trace` is the pipe on which QEMU reports the emulated IOMMU's misses.
pub async fn choose(dut: &mut Host, trace: Option<&Path>) -> Result<Probed> {
    if let Some(trace) = trace {
        return Ok(qemu::probe(trace, &dut.machine));
    }
    on_host(dut, ProbeMode::Prepare).await
}

/// What trying a collector may do to the DUT.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProbeMode {
    /// Load modules, through the journal.
    Prepare,
    /// Nothing that lasts.
    ReadOnly,
}

pub async fn on_host(dut: &mut Host, probe_mode: ProbeMode) -> Result<Probed> {
    Ok(match dut.config.counters {
        CounterChoice::None => Err("the testbed file says counters = \"none\"".into()),
        CounterChoice::PcmIio => pcm::probe(dut, probe_mode).await?,
        CounterChoice::Perf => perf::probe(dut).await?,
        // pcm-iio goes first, because its byte counts show whether the misses are the NIC's.
        CounterChoice::Auto => match pcm::probe(dut, probe_mode).await? {
            Ok(collector) => Ok(collector),
            Err(first) => perf::probe(dut).await?.map_err(|second| format!("{first}. {second}")),
        },
    })
}

/// The last thing that a tool said, for a failure that no table knows.
fn last_words(tool: &str, stderr: &str, otherwise: impl ToString) -> String {
    stderr
        .lines()
        .rfind(|line| !line.trim().is_empty())
        .map_or_else(|| otherwise.to_string(), |line| format!("{tool} failed: {}", line.trim()))
}
