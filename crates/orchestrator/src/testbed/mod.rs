//! Where trials run.

mod choice;
mod hosts;
pub mod sim;
pub mod vm;

#[cfg(any(test, feature = "fuzz"))]
pub use hosts::snapshot::CounterSnapshot;

use anyhow::Result;
use async_trait::async_trait;
use indexmap::IndexMap;
use iommu_lab_types::{Facts, Metrics, Seconds, Settings, Source, column};
use itertools::Itertools;

use crate::config::Experiment;
use crate::plan::{Group, Plan, Trial};

pub use choice::{Choice, DEFAULT_FILE, Lab};
pub use hosts::{Hosts, refuse_unsafe};

/// The steps of a run, in their order. An error that is no `RunError` fails one trial or one boot's.
#[async_trait(?Send)]
pub trait Testbed {
    /// Refuses what would be unsafe, then claims the hosts and notes how to restore them.
    async fn prepare(&mut self, plan: &Plan) -> Result<()>;
    fn source(&self) -> Source;
    fn facts(&self) -> IndexMap<String, Facts>;
    /// For each point of the plan, why this testbed cannot give it, as far as is known without a reboot.
    async fn preflight(&mut self, plan: &Plan, experiment: &Experiment) -> Result<Vec<Option<String>>>;
    async fn boot(&mut self, group: &Group) -> Result<()>;
    /// Hears of trials that were not in the plan, before it is asked for them.
    fn prefetch(&mut self, _: &[Trial], _: &Experiment) {}
    /// Fills in `evidence` as it goes, so that a failed trial keeps its raw output.
    async fn trial(
        &mut self,
        trial: &Trial,
        settings: &Settings,
        experiment: &Experiment,
        evidence: &mut TrialOutput,
    ) -> Result<()>;
    /// Goes on after a lost connection. True if a host has rebooted by itself.
    async fn reconnect(&mut self) -> Result<bool>;
    /// How many reboots in a row it may take to restore a host that has been rebooted.
    fn reboots_to_restore(&self) -> u32 {
        1
    }
    /// Called once, however the run ended.
    async fn restore(&mut self) -> Result<()>;
}

/// What a trial found.
#[derive(Debug, Default)]
pub struct TrialOutput {
    pub observed: Settings,
    pub boot_id: Option<String>,
    pub metrics: Metrics,
    pub details: Facts,
    pub warnings: Vec<String>,
    /// Tools' output by file name.
    pub raw: IndexMap<String, String>,
}

impl TrialOutput {
    /// Writes `series.csv`, given each step's middle. A single step is no series.
    fn keep_series(&mut self, source: Source, steps: &[(Seconds, Metrics)]) -> Result<()> {
        if steps.len() < 2 {
            return Ok(());
        }
        let names = steps.iter().flat_map(|(_, metrics)| metrics.keys()).unique().collect_vec();
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(
            ["time_s", column::SOURCE].into_iter().chain(names.iter().map(|name| name.as_str())),
        )?;
        for (time, metrics) in steps {
            let figures = names.iter().map(|name| metrics.get(*name).map(f64::to_string).unwrap_or_default());
            writer.write_record([time.0.to_string(), source.to_string()].into_iter().chain(figures))?;
        }
        self.raw.insert("series.csv".into(), String::from_utf8(writer.into_inner()?)?);
        Ok(())
    }
}
