//! Where trials run.

mod hosts;
pub mod vm;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use indexmap::IndexMap;
use iommu_lab_types::{Facts, Metrics, Settings, Source, did_you_mean};

use crate::booking::Allowance;
use crate::config::{BootChoice, Experiment, TestbedConfig};
use crate::plan::{Group, Pace, Plan};
use crate::trouble::bad_input;

pub use hosts::{Hosts, refuse_unsafe};
use vm::Guests;

pub const DEFAULT_FILE: &str = "testbed.toml";

/// The steps of a run, in their order. An error that is no `Trouble` fails one trial or one boot's.
#[async_trait(?Send)]
pub trait Testbed {
    /// Refuses what would be unsafe, then claims the hosts and notes how to restore them.
    async fn prepare(&mut self, plan: &Plan) -> Result<()>;
    fn source(&self) -> Source;
    fn facts(&self) -> IndexMap<String, Facts>;
    /// For each point of the plan, why this testbed cannot give it, as far as is known without a reboot.
    async fn screen(&mut self, plan: &Plan, experiment: &Experiment) -> Result<Vec<Option<String>>>;
    async fn boot(&mut self, group: &Group) -> Result<()>;
    /// Fills in `evidence` as it goes, so that a failed trial keeps its raw output.
    async fn trial(
        &mut self,
        settings: &Settings,
        experiment: &Experiment,
        evidence: &mut Evidence,
    ) -> Result<()>;
    /// Goes on after a lost connection. True if a host has rebooted by itself.
    async fn reconnect(&mut self) -> Result<bool>;
    /// Called once, however the run ended.
    async fn restore(&mut self) -> Result<()>;
}

/// What a trial found.
#[derive(Debug, Default)]
pub struct Evidence {
    pub observed: Settings,
    pub boot_id: Option<String>,
    pub metrics: Metrics,
    pub details: Facts,
    pub warnings: Vec<String>,
    /// Tools' output by file name.
    pub raw: IndexMap<String, String>,
}

/// What `--testbed` names.
pub enum Choice {
    File(Box<TestbedConfig>),
    Vm,
}

impl Choice {
    /// Contacts no host. `None` if nothing is named and there is no `testbed.toml`.
    pub fn of(argument: Option<&Path>) -> Result<Option<Self>> {
        let path = argument.unwrap_or(Path::new(DEFAULT_FILE));
        if path == "vm" {
            return Ok(Some(Self::Vm));
        }
        if path.exists() {
            return Ok(Some(Self::File(Box::new(TestbedConfig::load(path)?))));
        }
        let Some(named) = argument.map(Path::to_string_lossy) else { return Ok(None) };
        let hint =
            did_you_mean(&named, ["vm"]).map_or("name a testbed file, or `vm`", |_| "did you mean `vm`?");
        Err(bad_input(format!("there is no testbed `{named}`; {hint}")))
    }

    pub fn require(choice: Option<Self>) -> Result<Self> {
        choice.ok_or_else(|| bad_input("there is no testbed.toml here; write one with `iommu-lab init --dut HOST --generator HOST`, or try two emulated hosts with --testbed vm"))
    }

    /// The hosts, and the guests that they are, which may last only as long as that value.
    pub async fn start(self) -> Result<(TestbedConfig, Option<Guests>)> {
        match self {
            Self::File(config) => Ok((*config, None)),
            Self::Vm => {
                let guests = Guests::for_one_run().await?;
                Ok((guests.config()?, Some(guests)))
            }
        }
    }

    /// For `--until`.
    pub fn allowance(choice: Option<&Self>) -> Allowance {
        let Some(Self::File(config)) = choice else {
            return Allowance { untimed_reboot: Self::pace(choice).reboot * 3, uses_kexec: false };
        };
        let TestbedConfig { dut, generator, .. } = &**config;
        Allowance {
            untimed_reboot: dut.boot_timeout.max(generator.boot_timeout),
            uses_kexec: [dut.boot, generator.boot].contains(&BootChoice::Kexec),
        }
    }

    /// A guess, which the run's own times replace as it goes.
    pub fn pace(choice: Option<&Self>) -> Pace {
        let (overhead, reboot) = if matches!(choice, Some(Self::Vm)) { (8, 20) } else { (3, 180) };
        Pace { trial_overhead: Duration::from_secs(overhead), reboot: Duration::from_secs(reboot) }
    }
}
