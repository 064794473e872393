//! Collectors: the sources of a trial's figures besides its traffic. IOMMU counters are one kind.
//!
//! A collector has two sides. Its [`Sampler`] works on the DUT and leaves raw files. Its
//! [`Collector::read`] turns those files into figures, and touches nothing else.

mod counters;
mod cycles;
mod device_traffic;
mod kernel_traits;
mod late_writes;
mod pcm;
mod perf;
mod perf_events;
pub mod qemu;
mod reading;
mod sampler;
mod tracepoints;

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;

use crate::config::{Experiment, Extra};
use crate::host::CounterChoice;

pub use counters::{Counters, of_device, on_host};
pub use cycles::CALL_CHAINS;
pub use device_traffic::DeviceTraffic;
pub use reading::{Capture, Notes, Reading, WindowPart};
pub use sampler::{ProbeContext, ProbeMode, RunningLoad, Sampler};
pub use tracepoints::REUSE_FILE;

/// Every collector. `counters = "auto"` tries the IOMMU counters in this order: pcm-iio goes first,
/// because its byte counts show whether the misses are the device's.
const COLLECTORS: &[&dyn Collector] = &[
    &pcm::PcmIio,
    &perf::Perf,
    &qemu::QemuTrace,
    &tracepoints::Tracepoints,
    &cycles::Cycles,
    &late_writes::LateWrites,
    KERNEL_TRAITS,
];
pub const KERNEL_TRAITS: &dyn Collector = &kernel_traits::KernelTraits;

/// The name of the job that samples the IOMMU's counters. The window's edges wait for its samples.
pub const COUNTERS_JOB: &str = "collector";
/// How long trying a tool out may take. pcm-iio scans every PCI bus first.
const PROBE_LIMIT: Duration = Duration::from_secs(120);

#[async_trait(?Send)]
pub trait Collector {
    /// Its name in raw files and messages. For IOMMU counters, this is also the `counters` column.
    fn name(&self) -> &'static str;

    fn chosen_by(&self) -> ChosenBy;

    fn timing(&self) -> Timing;

    /// The columns that it can fill.
    fn columns(&self) -> Vec<&'static str>;

    /// Returns a sampler that works on the DUT as it is booted now, or the reason why none does.
    async fn probe(&self, context: &mut ProbeContext<'_>) -> Result<Result<Box<dyn Sampler>, String>>;

    /// Turns what the sampler left into figures, or says why there are none. It must be a pure
    /// function, since `recompute` calls it without any host.
    fn read(&self, capture: &Capture<'_>, notes: &mut Notes) -> Result<Reading, String>;
}

/// What makes a trial use a collector.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChosenBy {
    /// This value of `counters` in the testbed file, or `auto`.
    Counters(CounterChoice),
    /// The `vm` testbed, whose IOMMU is counted from outside the guest.
    Guests,
    /// This value of `collect` in the experiment.
    Collect(Extra),
    /// A boot of which no trial has used it yet.
    NewBoot,
}

/// When a collector samples.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Timing {
    /// Throughout the measured window, beside any others that do so.
    DuringWindow,
    /// In a short window of its own under the same load, because it slows the DUT.
    AfterWindow,
}

impl dyn Collector {
    /// Whether it counts the IOMMU's misses. A trial uses at most one such collector.
    pub fn counts_iommu(&self) -> bool {
        matches!(self.chosen_by(), ChosenBy::Counters(_) | ChosenBy::Guests)
    }

    /// The name of its job on the DUT, after which the job's raw files are named too.
    pub fn job_name(&self) -> String {
        if self.counts_iommu() { COUNTERS_JOB.into() } else { format!("{COUNTERS_JOB}-{}", self.name()) }
    }
}

/// A collector that has been tried on the DUT, and works there.
pub struct ReadyCollector {
    pub collector: &'static dyn Collector,
    pub sampler: Box<dyn Sampler>,
}

impl ReadyCollector {
    pub fn name(&self) -> &'static str {
        self.collector.name()
    }
}

/// A collector that is ready, or the reason why it cannot work.
pub type Probed = Result<ReadyCollector, String>;

pub fn named(name: &str) -> Option<&'static dyn Collector> {
    COLLECTORS.iter().copied().find(|collector| collector.name() == name)
}

/// Returns the collectors that an experiment asks for with `collect`.
pub fn requested_by(experiment: &Experiment) -> Vec<&'static dyn Collector> {
    let is_requested = |collector: &&dyn Collector| match collector.chosen_by() {
        ChosenBy::Collect(extra) => experiment.collect.contains(&extra),
        ChosenBy::Counters(_) | ChosenBy::Guests | ChosenBy::NewBoot => false,
    };
    COLLECTORS.iter().copied().filter(is_requested).collect()
}

pub async fn probe(collector: &'static dyn Collector, context: &mut ProbeContext<'_>) -> Result<Probed> {
    let sampler = collector.probe(context).await?;
    Ok(sampler.map(|sampler| ReadyCollector { collector, sampler }))
}

/// Explains a tool's failure that no table of ours knows, by the last line of its standard error.
fn last_error_line(tool: &str, stderr: &str) -> Option<String> {
    let line = stderr.lines().rfind(|line| !line.trim().is_empty())?;
    Some(format!("{tool} failed: {}", line.trim()))
}
