//! What `--testbed` names.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use iommu_lab_sim::preset_text;
use iommu_lab_types::did_you_mean;

use super::vm::Guests;
use crate::base::error::bad_input;
use crate::config::{BootChoice, SimulatedMachine, TestbedConfig};
use crate::plan::TimeEstimates;
use crate::plan::time_budget::Allowance;

pub const DEFAULT_FILE: &str = "testbed.toml";

pub enum Choice {
    Lab(Lab),
    Sim(Box<SimulatedMachine>),
}

/// Two hosts.
pub enum Lab {
    File(Box<TestbedConfig>),
    Vm,
}

impl Choice {
    /// Contacts no host. `None` if nothing is named and there is no `testbed.toml`.
    pub fn of(argument: Option<&Path>) -> Result<Option<Self>> {
        let path = argument.unwrap_or(Path::new(DEFAULT_FILE));
        let named = path.to_string_lossy();
        if named == "vm" {
            return Ok(Some(Self::Lab(Lab::Vm)));
        }
        // A testbed file that happens to be called `sim` still means its hosts.
        if let Some(machine) = (!path.is_file()).then(|| SimulatedMachine::named_by(&named)).flatten() {
            return Ok(Some(Self::Sim(Box::new(machine?))));
        }
        // A link to a file that has gone is an error, and no reason to simulate.
        if path.symlink_metadata().is_ok() {
            return Ok(Some(if SimulatedMachine::is_described_by(path)? {
                Self::Sim(Box::new(SimulatedMachine::load(path)?))
            } else {
                Self::Lab(Lab::File(Box::new(TestbedConfig::load(path)?)))
            }));
        }
        if argument.is_none() {
            return Ok(None);
        }
        let near = preset_text(&named).map(|_| format!("sim:{named}"));
        let hint = match near.or_else(|| did_you_mean(&named, ["vm", "sim"]).map(Into::into)) {
            Some(name) => format!("did you mean `{name}`?"),
            None => "name a testbed file, `vm`, `sim` or `sim:PRESET`".into(),
        };
        Err(bad_input(format!("there is no testbed `{named}`; {hint}")))
    }

    /// For a command that works on hosts. `None` if the simulator is named, which has none.
    pub fn lab(argument: Option<&Path>) -> Result<Option<Lab>> {
        match Self::of(argument)? {
            Some(Self::Lab(lab)) => Ok(Some(lab)),
            Some(Self::Sim(_)) => Ok(None),
            None => Err(bad_input(
                "there is no testbed.toml here; write one with `iommu-lab init --dut HOST --generator HOST`, or try two emulated hosts with --testbed vm",
            )),
        }
    }

    /// Every host that a testbed file names, as `[user@]host`.
    pub fn logins(choice: Option<&Self>) -> Vec<String> {
        let Some(Self::Lab(Lab::File(config))) = choice else { return Vec::new() };
        let all =
            [&config.dut, &config.generator].into_iter().flat_map(|host| host.jump.iter().chain([&host.ssh]));
        all.map(|it| it.user.iter().map(|user| format!("{user}@")).chain([it.host.clone()]).collect())
            .collect()
    }

    /// For `--until`.
    pub fn allowance(choice: Option<&Self>) -> Allowance {
        let Some(Self::Lab(Lab::File(config))) = choice else {
            return Allowance { untimed_reboot: Self::pace(choice).reboot * 3, uses_kexec: false };
        };
        let TestbedConfig { dut, generator, .. } = &**config;
        Allowance {
            untimed_reboot: dut.boot_timeout.max(generator.boot_timeout),
            uses_kexec: [dut.boot, generator.boot].contains(&BootChoice::Kexec),
        }
    }

    /// A guess, which the run's own times replace as it goes. Without a choice, that for two servers.
    pub fn pace(choice: Option<&Self>) -> TimeEstimates {
        let (overhead_ms, reboot_s, is_real_time) = match choice {
            Some(Self::Sim(_)) => (50, 0, false),
            Some(Self::Lab(Lab::Vm)) => (8000, 20, true),
            _ => (3000, 180, true),
        };
        TimeEstimates {
            trial_overhead: Duration::from_millis(overhead_ms),
            reboot: Duration::from_secs(reboot_s),
            is_real_time,
        }
    }
}

impl Lab {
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
}
