//! One Linux host: what it is, how it is changed, and how it is put back.
//!
//! A [`Host`] owns the connection and all state, and lends them out to parts. Each part borrows only
//! what its job needs, so its fields say what it may touch.
//!
//! | Part | Job | What it changes on the host |
//! |---|---|---|
//! | [`Inspector`] | Processes, logins, sockets, firewalls and the boot loader | Nothing |
//! | [`Lock`] | Keeps a second run off the host | The lock's files |
//! | [`Jobs`] | Background processes | The jobs' folder |
//! | [`Journal`] | The record of what to put back | The journal's file |
//! | [`Knobs`] | Single settings, such as sysctls | Each knob, after journalling it |
//! | [`Modules`] | Kernel modules | Loads them, after journalling them |
//! | [`NicControl`] | The NIC's settings and its link | The NIC |
//! | [`Snapshots`] | Tuning that no factor names | Only back to how it was found |
//! | [`Presence`] | Waits for a host that is away | Its power, as a last resort |
//!
//! [`reboot`], [`startup`], [`manager`], [`switch`], [`lasting`] and [`restore`] are procedures that use several parts in a fixed order.

pub mod boot;
mod config;
pub mod device;
mod firewall;
mod inspect;
pub mod inventory;
mod jobs;
mod journal;
mod knob;
pub mod lasting;
mod lock;
mod machine;
pub mod manager;
mod modules;
mod nic;
mod platform;
mod presence;
pub mod reboot;
mod remote;
pub mod restore;
#[cfg(test)]
pub mod scripted;
pub mod scripts;
pub mod snapshot;
pub mod startup;
mod survey;
pub mod switch;
mod tunables;

use anyhow::Result;
use iommu_lab_types::Role;

use crate::shell::{Command, Output, Shell, Ssh};
use journal::JournalFile;
use lock::Lease;
use snapshot::Snapshots;
use survey::Surveyor;

pub use config::{BootChoice, CounterChoice, HostConfig, NO_NIC};
pub use firewall::{Firewall, PORTS};
pub use inspect::{Activity, FOREIGN_LOAD_PCT, Inspector};
pub use jobs::{Job, JobOutput, Jobs, KEEPALIVE, STOP_GRACE, StopSignal, ending};
pub use journal::Journal;
pub use knob::{Knob, Knobs, Setting};
#[cfg(any(test, feature = "fuzz"))]
pub use lock::LockAnswer;
pub use lock::{Lock, connected_holder, describe_holder};
pub use machine::{IommuVendor, Machine, cpu_list};
pub use modules::Modules;
pub use nic::{IPV6_MIN_MTU, Nic, NicControl, NicSettings, Reachability};
pub use presence::{Presence, connect_when_up};
pub use remote::Remote;
pub use tunables::{FrequencyDomain, Tunables};

pub struct Host {
    pub config: HostConfig,
    /// What the last survey found. It holds until the host boots or a driver is bound again.
    pub machine: Machine,
    remote: Remote,
    surveyor: Surveyor,
    /// Our copy of the journal on the host, if there is one.
    journal: Option<JournalFile>,
    /// Our hold on the host's lock, if we have it.
    lease: Option<Lease>,
    /// Whether the job runs that stops all other jobs when this connection ends.
    has_watcher: bool,
    /// Whether the host has already stayed away for a whole `boot_timeout`.
    is_given_up: bool,
    /// The jobs of its start-up that were waited for in vain.
    endless_jobs: Vec<String>,
}

impl Host {
    /// Logs in over SSH and surveys the host, as [`Host::connect`] does.
    pub async fn over_ssh(
        config: HostConfig,
        programs: impl IntoIterator<Item = &'static str>,
    ) -> Result<Self> {
        let shell = Box::new(Ssh::new(config.role, &config.login));
        Self::connect(config, shell, programs).await
    }

    /// Logs in and surveys the host, which changes nothing. Every survey looks for `programs`.
    pub async fn connect(
        config: HostConfig,
        shell: Box<dyn Shell>,
        programs: impl IntoIterator<Item = &'static str>,
    ) -> Result<Self> {
        let mut remote = Remote::new(config.role, shell);
        remote.connect().await?;
        let mut surveyor = Surveyor::new(programs);
        let machine = surveyor.survey(&mut remote, &config).await?;
        Ok(Self {
            config,
            machine,
            remote,
            surveyor,
            journal: None,
            lease: None,
            has_watcher: false,
            is_given_up: false,
            endless_jobs: Vec::new(),
        })
    }

    /// Brings `machine` up to date.
    pub async fn survey(&mut self) -> Result<()> {
        self.machine = self.surveyor.survey(&mut self.remote, &self.config).await?;
        Ok(())
    }

    pub fn role(&self) -> Role {
        self.config.role
    }

    /// Whether this is the machine that iommu-lab runs on.
    pub fn is_local(&self) -> bool {
        self.machine.is_local()
    }

    /// Whether modules, interrupts and the like may be changed.
    pub fn allows_host_wide_changes(&self) -> bool {
        self.config.allows_host_wide_changes(&self.machine)
    }

    /// Runs a command that must succeed, and returns its standard output.
    pub async fn run(&mut self, command: Command) -> Result<String> {
        self.remote.run(command).await
    }

    /// Runs a command, and returns its output whatever its exit status.
    pub async fn attempt(&mut self, command: Command) -> Result<Output> {
        self.remote.attempt(command).await
    }

    /// Undoes the knobs that were set for one trial. Returns true if the NIC has got its own driver back,
    /// and with it that driver's default settings.
    pub async fn undo_trial_knobs(&mut self) -> Result<bool> {
        let has_rebound = self.knobs().undo_per_trial().await?;
        if has_rebound {
            self.survey().await?;
        }
        Ok(has_rebound)
    }

    pub fn remote(&mut self) -> &mut Remote {
        &mut self.remote
    }

    pub fn inspect(&mut self) -> Inspector<'_> {
        Inspector { remote: &mut self.remote, config: &self.config, machine: &self.machine }
    }

    pub fn lock(&mut self) -> Lock<'_> {
        Lock { remote: &mut self.remote, state_dir: &self.config.state_dir, lease: &mut self.lease }
    }

    pub fn jobs(&mut self) -> Jobs<'_> {
        Jobs {
            remote: &mut self.remote,
            state_dir: &self.config.state_dir,
            has_watcher: &mut self.has_watcher,
        }
    }

    pub fn journal(&mut self) -> Journal<'_> {
        Journal { remote: &mut self.remote, state_dir: &self.config.state_dir, file: &mut self.journal }
    }

    pub fn knobs(&mut self) -> Knobs<'_> {
        Knobs { journal: self.journal() }
    }

    pub fn modules(&mut self) -> Modules<'_> {
        Modules { may_load: self.allows_host_wide_changes(), journal: self.journal() }
    }

    pub fn nic(&mut self) -> NicControl<'_> {
        NicControl {
            remote: &mut self.remote,
            config: &self.config,
            machine: &self.machine,
            journal: &mut self.journal,
        }
    }

    pub fn snapshots(&mut self) -> Snapshots<'_> {
        Snapshots {
            remote: &mut self.remote,
            config: &self.config,
            machine: &self.machine,
            journal: self.journal.as_ref(),
        }
    }

    pub fn presence(&mut self) -> Presence<'_> {
        Presence {
            remote: &mut self.remote,
            config: &self.config,
            machine: &mut self.machine,
            surveyor: &mut self.surveyor,
            lease: &mut self.lease,
            has_watcher: &mut self.has_watcher,
            is_given_up: &mut self.is_given_up,
        }
    }
}
