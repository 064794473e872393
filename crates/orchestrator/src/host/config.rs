//! What the testbed file says of one host.

use std::time::Duration;

use iommu_lab_types::Role;

use super::Machine;
use crate::shell::{Destination, LoginSettings};

/// On a host that has no NIC under test, the loopback interface stands in for one. It is read, and never changed.
pub const NO_NIC: &str = "lo";

#[derive(Debug, Clone)]
pub struct HostConfig {
    pub role: Role,
    pub login: LoginSettings,
    /// The NIC under test, or [`NO_NIC`].
    pub nic: String,
    /// The disk under test, by its serial number or its device file.
    pub disk: Option<String>,
    /// Whether a run may read that disk while others use it.
    pub allow_busy_disk: bool,
    /// An IPv4 address with its prefix length, for a NIC that has none.
    pub address: Option<String>,
    pub counters: CounterChoice,
    /// The IIO stack above the NIC, if the user has named it.
    pub stack: Option<String>,
    pub pcm_iio: String,
    pub perf: String,
    pub state_dir: String,
    pub sysfs_root: String,
    pub boot: BootChoice,
    pub boot_timeout: Duration,
    /// A shell command that resets the host. It runs on the machine that runs iommu-lab.
    pub power_cycle: Option<String>,
    /// Whether a run may add rules to the firewall that let the peer reach our ports.
    pub open_firewall: bool,
    pub allow_local_changes: bool,
    /// Whether to reboot although others are logged in. This one comes from the command line.
    pub ignore_logins: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum BootChoice {
    /// Through the firmware and the host's own boot loader.
    Auto,
    Kexec,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum CounterChoice {
    Auto,
    PcmIio,
    Perf,
    None,
}

impl HostConfig {
    /// Gives every other key its default.
    pub fn new(role: Role, destination: Destination, nic: String) -> Self {
        Self {
            role,
            login: LoginSettings { destination, ..LoginSettings::default() },
            nic,
            disk: None,
            allow_busy_disk: false,
            address: None,
            counters: CounterChoice::Auto,
            stack: None,
            pcm_iio: "pcm-iio".into(),
            perf: "perf".into(),
            state_dir: "/var/lib/iommu-lab".into(),
            sysfs_root: "/sys".into(),
            boot: BootChoice::Auto,
            power_cycle: None,
            // Server firmware can take ten minutes.
            boot_timeout: Duration::from_secs(15 * 60),
            open_firewall: false,
            allow_local_changes: false,
            ignore_logins: false,
        }
    }

    /// Whether the device under test is the disk.
    pub fn tests_a_disk(&self) -> bool {
        self.disk.is_some() && self.nic == NO_NIC
    }

    /// Returns the folder on the host in which each job has a folder of its own.
    pub fn jobs_dir(&self) -> String {
        format!("{}/jobs", self.state_dir)
    }

    /// The machine that runs iommu-lab is changed host-wide only with the user's permission.
    pub(super) fn allows_host_wide_changes(&self, machine: &Machine) -> bool {
        !machine.is_local() || self.allow_local_changes
    }
}
