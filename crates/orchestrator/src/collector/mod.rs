//! Collectors: the sources of a trial's figures besides its traffic. IOMMU counters are one kind.
//!
//! A collector has two sides. Its [`Sampler`] works on the DUT and leaves raw files. Its
//! [`Collector::read`] turns those files into figures, and touches nothing else.

mod cycles;
mod device_traffic;
mod pcm;
mod perf;
mod perf_events;
mod qemu;
mod reading;
mod sampler;
mod tracepoints;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;

use crate::config::{Experiment, Extra};
use crate::host::{CounterChoice, Host};

pub use device_traffic::DeviceTraffic;
pub use reading::{Capture, Notes, Reading, WindowPart};
pub use sampler::{ProbeContext, ProbeMode, RunningLoad, Sampler};
pub use tracepoints::REUSE_FILE;

/// Every collector. `counters = "auto"` tries the IOMMU counters in this order: pcm-iio goes first,
/// because its byte counts show whether the misses are the device's.
const COLLECTORS: &[&dyn Collector] =
    &[&pcm::PcmIio, &perf::Perf, &qemu::QemuTrace, &tracepoints::Tracepoints, &cycles::Cycles];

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
        !matches!(self.chosen_by(), ChosenBy::Collect(_))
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
        ChosenBy::Counters(_) | ChosenBy::Guests => false,
    };
    COLLECTORS.iter().copied().filter(is_requested).collect()
}

pub async fn probe(collector: &'static dyn Collector, context: &mut ProbeContext<'_>) -> Result<Probed> {
    let sampler = collector.probe(context).await?;
    Ok(sampler.map(|sampler| ReadyCollector { collector, sampler }))
}

/// Finds the IOMMU counters for a run. `qemu_trace` is the pipe on which QEMU reports a guest's misses.
pub async fn choose(dut: &mut Host, qemu_trace: Option<&Path>) -> Result<Probed> {
    if qemu_trace.is_none() {
        return on_host(dut, ProbeMode::Prepare).await;
    }
    let mut context = ProbeContext { qemu_trace, ..ProbeContext::new(dut, ProbeMode::Prepare) };
    first_that_works(&mut context, |chosen_by| chosen_by == ChosenBy::Guests).await
}

/// Finds IOMMU counters that work on the DUT itself, among those that its testbed file allows.
pub async fn on_host(dut: &mut Host, mode: ProbeMode) -> Result<Probed> {
    let allowed = dut.config.counters;
    if allowed == CounterChoice::None {
        return Ok(Err("the testbed file says counters = \"none\"".into()));
    }
    let is_allowed = |chosen_by| match chosen_by {
        ChosenBy::Counters(choice) => allowed == choice || allowed == CounterChoice::Auto,
        ChosenBy::Guests | ChosenBy::Collect(_) => false,
    };
    first_that_works(&mut ProbeContext::new(dut, mode), is_allowed).await
}

async fn first_that_works(
    context: &mut ProbeContext<'_>,
    is_candidate: impl Fn(ChosenBy) -> bool,
) -> Result<Probed> {
    let mut causes = Vec::new();
    for collector in COLLECTORS.iter().filter(|collector| is_candidate(collector.chosen_by())) {
        match probe(*collector, context).await? {
            Ok(ready) => return Ok(Ok(ready)),
            Err(cause) => causes.push(cause),
        }
    }
    Ok(Err(causes.join(". ")))
}

/// Explains a tool's failure that no table of ours knows, by the last line of its standard error.
fn last_error_line(tool: &str, stderr: &str) -> Option<String> {
    let line = stderr.lines().rfind(|line| !line.trim().is_empty())?;
    Some(format!("{tool} failed: {}", line.trim()))
}
