//! Booting once with another kernel or other parameters. The default entry is never touched, so any
//! later reset brings the host back.

pub mod cmdline;
mod entries;
mod grub;
mod grub_menu;
mod kexec;
mod systemd_boot;

use std::time::Duration;

use anyhow::Result;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::base::diagnostic::Diagnostic;
use crate::config::BootChoice;
use crate::host::{Host, Machine};
use crate::shell::{Command, Sections};

const USE_KEXEC: &str = "set boot = \"kexec\" in the testbed file";

#[derive(Debug, Clone, PartialEq)]
pub struct BootEntry {
    /// As `uname -r` gives it.
    pub kernel: String,
    pub parameters: Vec<String>,
}

/// A host's boot loader. It is journalled, so that any controller can undo its changes.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Loader {
    Grub(grub::Grub),
    SystemdBoot(systemd_boot::SystemdBoot),
    Kexec,
}

/// How a host boots.
pub struct Scheme {
    /// Or why a boot cannot be made one-shot.
    pub loader: Result<Loader, Diagnostic>,
    /// The path of each kernel that it can boot, by release.
    pub kernels: IndexMap<String, String>,
    pub fallback: Fallback,
    /// The parameters that a reset boots with, where they can be read.
    default_parameters: Option<Vec<String>>,
    /// How a user makes the running kernel the default.
    how_to_set_default: String,
}

/// What a reset boots.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fallback {
    Kernel(String),
    OtherSystem,
    Unknown,
}

impl Scheme {
    /// Changes nothing.
    pub async fn of(host: &mut Host) -> Result<Self> {
        let command = Command::new("look at the boot loader", include_str!("survey.sh"));
        let output = host.run(command.arg(&host.config.state_dir)).await?;
        let (found, machine) = (Sections::of(&output), &host.machine);
        let mut scheme = if found.get("loader_info").contains("systemd-boot") {
            systemd_boot::scheme(&found, machine)
        } else {
            grub::scheme(&found, machine)
        };
        if host.config.boot == BootChoice::Kexec {
            (scheme.loader, scheme.kernels) = (kexec::loader(&found), kexec::kernels(&found));
        }
        let obstacle = if scheme.fallback == Fallback::OtherSystem {
            Some(Diagnostic::new(
                "its default entry is another system, so no reset would bring it back",
                &scheme.how_to_set_default,
            ))
        } else if !scheme.kernels.contains_key(&machine.kernel) {
            Some(Diagnostic::new(
                format!("it has no entry for the running kernel, {}, to return to", machine.kernel),
                "reinstall that kernel, or run `sudo reboot`",
            ))
        } else if !found.get("firmware_next").is_empty() {
            Some(Diagnostic::new(
                "someone has already chosen the next boot in its firmware",
                "reboot, or run `sudo efibootmgr --delete-bootnext`",
            ))
        } else if ["tmpfs", "ramfs"].contains(&found.get("state_file_system")) {
            Some(Diagnostic::new(
                format!("{} is in memory, so the reboot would lose the journal", host.config.state_dir),
                "set `state_dir` to a folder on a disk",
            ))
        } else {
            kexec::interference(&found, host.config.boot)
        };
        scheme.loader = scheme.loader.and_then(|loader| obstacle.map_or(Ok(loader), Err));
        Ok(scheme)
    }

    /// Whether a plain reboot is known to bring back the kernel and parameters that `machine` has.
    pub fn is_default(&self, machine: &Machine) -> bool {
        // Ubuntu's menu decides on this one as it runs.
        let is_fixed = |parameter: &&String| !parameter.starts_with("vt.handoff=");
        let running = cmdline::split(&machine.cmdline);
        let has_same_parameters = self
            .default_parameters
            .as_ref()
            .is_some_and(|default| default.iter().filter(is_fixed).eq(running.iter().filter(is_fixed)));
        has_same_parameters && self.fallback == Fallback::Kernel(machine.kernel.clone())
    }

    /// Changes when the kernel or its driver for the NIC is rebuilt. Empty if the image is not found.
    pub async fn fingerprint(&self, host: &mut Host, release: &str, driver: &str) -> Result<String> {
        let image = self.kernels.get(release).map_or("", String::as_str);
        let command = Command::new("checksum a kernel", include_str!("fingerprint.sh"));
        Ok(host.run(command.args([release, image, driver])).await?.trim().to_owned())
    }
}

impl Loader {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Grub(grub) => grub.name(),
            Self::SystemdBoot(_) => "systemd-boot",
            Self::Kexec => "kexec",
        }
    }

    /// What a boot needs so that the one after it can be chosen too.
    pub fn own_parameter(&self) -> Option<String> {
        // Real-time kernels hide the EFI variables otherwise.
        matches!(self, Self::SystemdBoot(_)).then(|| "efi=runtime".into())
    }

    /// Makes `entry` the next boot, and only the next.
    pub async fn arm(&self, host: &mut Host, entry: &BootEntry) -> Result<()> {
        let command = match self {
            Self::Grub(grub) => grub.arming(host, entry).await?,
            Self::SystemdBoot(loader) => loader.arming(host, entry).await?,
            Self::Kexec => kexec::arming(entry),
        };
        host.run(command).await.map(drop)
    }

    /// Leaves the boot files as they were before `arm`. Safe to repeat.
    pub async fn disarm(&self, host: &mut Host) -> Result<()> {
        let command = match self {
            Self::Grub(grub) => grub.disarming(),
            Self::SystemdBoot(loader) => loader.disarming(),
            Self::Kexec => kexec::disarming(),
        };
        host.run(command).await.map(drop)
    }

    /// The way back to the default is always through the firmware, which also resets the devices.
    pub fn reboot(&self, is_armed: bool, overrules_inhibitors: bool) -> Command {
        let through = if is_armed && matches!(self, Self::Kexec) { "kexec" } else { "firmware" };
        Command::new("reboot", include_str!("reboot.sh"))
            .arg(through)
            .arg(overrules_inhibitors)
            .limit(Duration::from_secs(30))
    }
}

fn arming(script: &'static str) -> Command {
    Command::new("add the boot entry", script)
}

fn disarming(script: &'static str) -> Command {
    Command::new("remove the boot entry", script)
}
