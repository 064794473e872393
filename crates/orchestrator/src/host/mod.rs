//! One Linux host: what it is, how it is changed, and how it is put back.

mod activity;
pub mod boot;
mod converge;
mod jobs;
mod journal;
mod knob;
mod lease;
mod logins;
mod machine;
mod nic;
mod presence;
mod reach;
mod reboot;
pub mod snapshot;
mod tunables;

use anyhow::{Result, bail};
use iommu_lab_types::{PciAddress, Role};

use crate::base::process;
use crate::config::HostConfig;
use crate::shell::{Command, Output, Shell, Ssh};

pub use activity::{Activity, FOREIGN_LOAD_PCT};
pub use jobs::{Job, JobOutput, KEEPALIVE, STOP_GRACE, StopSignal, ending};
pub use knob::{Knob, Setting};
#[cfg(any(test, feature = "fuzz"))]
pub use lease::Claim;
pub use lease::holder_of;
pub use machine::{IommuVendor, Machine, PcieLink, cpu_list};
pub use nic::{IPV6_MIN_MTU, Nic, NicSettings};
pub use reach::Reach;
pub use tunables::{FrequencyDomain, Tunables};

/// The statuses with which `timeout` reports its limit.
const TIMED_OUT: [i32; 2] = [124, 137];

pub struct Host {
    pub config: HostConfig,
    /// As of this boot.
    pub machine: Machine,
    /// Where the NIC was last seen; finds it again when a kernel names it otherwise.
    nic_pci: Option<PciAddress>,
    shell: Box<dyn Shell>,
    /// Our copy of the journal on the host.
    journal: Option<journal::Journal>,
    lease: Option<lease::Lease>,
    /// A job on the host stops the others when this connection ends.
    has_watcher: bool,
    /// It has already stayed away for a whole `boot_timeout`.
    is_given_up: bool,
}

impl Host {
    pub async fn over_ssh(config: HostConfig) -> Result<Self> {
        let shell = Box::new(Ssh::new(&config));
        Self::connect(config, shell).await
    }

    /// Logs in and looks around. Changes nothing.
    pub async fn connect(config: HostConfig, mut shell: Box<dyn Shell>) -> Result<Self> {
        shell.connect().await?;
        let mut host = Self {
            machine: Machine::default(),
            nic_pci: None,
            config,
            shell,
            journal: None,
            lease: None,
            has_watcher: false,
            is_given_up: false,
        };
        host.survey().await?;
        Ok(host)
    }

    pub fn role(&self) -> Role {
        self.config.role
    }

    /// Whether this is the machine that iommu-lab runs on.
    pub fn is_local(&self) -> bool {
        process::boot_id().is_some_and(|own| own == self.machine.boot_id)
    }

    /// Whether modules, interrupts and the like may be changed.
    pub fn allows_host_wide_changes(&self) -> bool {
        !self.is_local() || self.config.allow_local_changes
    }

    /// The command's output, whatever its status.
    pub async fn attempt(&mut self, command: Command) -> Result<Output> {
        self.shell.run(&command).await
    }

    /// The standard output of a command that must succeed.
    pub async fn run(&mut self, command: Command) -> Result<String> {
        let Output { status, stdout, stderr } = self.shell.run(&command).await?;
        let cause = match stderr.trim() {
            _ if status == 0 => return Ok(stdout),
            _ if TIMED_OUT.contains(&status) => {
                format!("it was ended at its limit of {} s", command.limit.as_secs())
            }
            "" => format!("exit status {status}"),
            message => message.replace('\n', "; "),
        };
        bail!("cannot {} on the {}: {cause}", command.purpose, self.role())
    }
}
