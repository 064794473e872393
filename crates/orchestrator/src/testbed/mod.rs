//! Where trials run.

mod choice;
#[cfg(test)]
pub mod fake;
mod hosts;
pub mod sim;
pub mod vm;

use anyhow::Result;
use async_trait::async_trait;
use indexmap::IndexMap;
use iommu_lab_types::{Facts, Metrics, Seconds, Settings, Source};

use crate::base::raw_files::RawFiles;
use crate::config::Experiment;
use crate::measure::series;
use crate::plan::{Group, Plan, Trial};

pub use choice::{Choice, DEFAULT_FILE, Lab};
pub use hosts::{Hosts, Leave, Preflight, refuse_unsafe};

/// The steps of a run, in their order. An error that is no `RunError` fails only the trial at hand, or
/// the trials of the boot at hand.
#[async_trait(?Send)]
pub trait Testbed {
    /// Refuses what would be unsafe, then claims the hosts and notes how to restore them.
    async fn prepare(&mut self, plan: &Plan) -> Result<()>;

    fn source(&self) -> Source;

    /// Returns the facts about each host, as it was found.
    fn facts(&self) -> IndexMap<String, Facts>;

    /// Returns for each point of the plan why this testbed does not support it, as far as that is known
    /// without a reboot.
    async fn preflight(&mut self, plan: &Plan, experiment: &Experiment) -> Result<Vec<Option<String>>>;

    async fn boot(&mut self, group: &Group) -> Result<()>;

    /// Announces trials that were not in the plan, so that the testbed can work on them ahead.
    fn prefetch(&mut self, _: &[Trial], _: &Experiment) {}

    /// Runs one trial. It fills in `output` as it goes, so that a failed trial keeps its raw files.
    async fn trial(
        &mut self,
        trial: &Trial,
        settings: &Settings,
        experiment: &Experiment,
        output: &mut TrialOutput,
    ) -> Result<()>;

    /// Goes on after a lost connection. Returns true if a host has rebooted by itself.
    async fn reconnect(&mut self) -> Result<bool>;

    /// Returns how many reboots in a row it may take to restore a host that has been rebooted.
    fn reboots_to_restore(&self) -> u32 {
        1
    }

    /// Puts the hosts back. It is called once, however the run ended.
    async fn restore(&mut self) -> Result<()>;
}

/// What a trial found.
#[derive(Debug, Default)]
pub struct TrialOutput {
    /// The factors in force, as read back from the hosts.
    pub observed: Settings,
    pub boot_id: Option<String>,
    pub metrics: Metrics,
    pub details: Facts,
    pub warnings: Vec<String>,
    /// The files for the trial's folder.
    pub raw: RawFiles,
}

impl TrialOutput {
    /// Adds `series.csv` to the files, given the middle and the metrics of each step.
    fn keep_series(&mut self, source: Source, steps: &[(Seconds, Metrics)]) -> Result<()> {
        self.raw.extend(series::file(source, steps));
        Ok(())
    }
}
