//! What `--testbed` names.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use iommu_lab_sim::preset_text;
use iommu_lab_types::did_you_mean;

use super::vm::{GuestKind, Guests};
use crate::base::error::bad_input;
use crate::config::{Experiment, SimulatedMachine, TestbedConfig};
use crate::host::BootChoice;
use crate::plan::TimeEstimates;
use crate::plan::time_budget::Allowance;
use crate::shell::Destination;

pub const DEFAULT_FILE: &str = "testbed.toml";

pub enum Choice {
    Lab(Lab),
    Sim(Box<SimulatedMachine>),
}

/// One host, or two.
pub enum Lab {
    File(Box<TestbedConfig>),
    Vm(GuestKind),
}

impl Choice {
    /// Contacts no host. Returns `None` if nothing is named and there is no `testbed.toml`.
    pub fn of(argument: Option<&Path>) -> Result<Option<Self>> {
        let path = argument.unwrap_or(Path::new(DEFAULT_FILE));
        let named = path.to_string_lossy();
        if named == "vm" || (named.starts_with("vm:") && !path.is_file()) {
            let kind = GuestKind::named(&named)
                .map_err(|hint| bad_input(format!("there is no testbed `{named}`; {hint}")))?;
            return Ok(Some(Self::Lab(Lab::Vm(kind))));
        }
        // A testbed file that happens to be called `sim` still means its hosts.
        if !path.is_file()
            && let Some(machine) = SimulatedMachine::named_by(&named)
        {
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
        let as_guests = GuestKind::named(&format!("vm:{named}")).ok().map(|kind| kind.to_string());
        let near = preset_text(&named).map(|_| format!("sim:{named}")).or(as_guests);
        let hint = match near.or_else(|| did_you_mean(&named, ["vm", "sim"]).map(Into::into)) {
            Some(name) => format!("did you mean `{name}`?"),
            None => "name a testbed file, `vm`, `vm:NAME`, `sim` or `sim:PRESET`".into(),
        };
        Err(bad_input(format!("there is no testbed `{named}`; {hint}")))
    }

    /// Like `of`, for a command that works on hosts. Returns `None` if the simulator is named, which has none.
    pub fn lab(argument: Option<&Path>) -> Result<Option<Lab>> {
        match Self::of(argument)? {
            Some(Self::Lab(lab)) => Ok(Some(lab)),
            Some(Self::Sim(_)) => Ok(None),
            None => Err(bad_input(
                "there is no testbed.toml here; write one with `iommu-lab init --dut HOST --generator HOST`, or try two emulated hosts with --testbed vm",
            )),
        }
    }

    /// Returns every host that a testbed file names, as `[user@]host`.
    pub fn logins(choice: Option<&Self>) -> Vec<String> {
        let Some(Self::Lab(Lab::File(config))) = choice else { return Vec::new() };
        config
            .hosts()
            .map(|host| &host.login)
            .filter(|login| !login.is_local)
            .flat_map(|login| login.jump.iter().chain([&login.destination]))
            .map(Destination::user_and_host)
            .collect()
    }

    /// Returns what `--until` must allow for a reboot before one has been timed.
    pub fn allowance(choice: Option<&Self>) -> Allowance {
        let Some(Self::Lab(Lab::File(config))) = choice else {
            return Allowance { untimed_reboot: Self::time_estimates(choice).reboot * 3, uses_kexec: false };
        };
        Allowance {
            untimed_reboot: config.hosts().map(|host| host.boot_timeout).max().unwrap_or_default(),
            uses_kexec: config.hosts().any(|host| host.boot == BootChoice::Kexec),
        }
    }

    /// Returns a guess, which the run's own times replace as it goes. Without a choice, it is for two servers.
    pub fn time_estimates(choice: Option<&Self>) -> TimeEstimates {
        let on_hosts = |overhead_s, reboot_s| TimeEstimates {
            trial_overhead: Duration::from_secs(overhead_s),
            reboot: Duration::from_secs(reboot_s),
            is_real_time: true,
        };
        match choice {
            Some(Self::Sim(_)) => TimeEstimates {
                trial_overhead: Duration::from_millis(50),
                reboot: Duration::ZERO,
                is_real_time: false,
            },
            Some(Self::Lab(Lab::Vm(GuestKind::Server))) => on_hosts(10, 90),
            Some(Self::Lab(Lab::Vm(_))) => on_hosts(8, 20),
            Some(Self::Lab(Lab::File(_))) | None => TimeEstimates::OF_TWO_SERVERS,
        }
    }
}

impl Lab {
    /// Returns the configuration of the hosts that an experiment uses. For `vm` it starts the guests, which may
    /// end when their value is dropped.
    pub async fn start(self, experiment: Option<&Experiment>) -> Result<(TestbedConfig, Option<Guests>)> {
        match self {
            Self::File(config) => Ok((config.for_experiment(experiment)?, None)),
            Self::Vm(kind) => {
                let guests = Guests::for_one_run(kind).await?;
                Ok((guests.config()?.for_experiment(experiment)?, Some(guests)))
            }
        }
    }
}
