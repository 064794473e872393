//! Booting once with another kernel or other parameters. The default entry is never touched, so any
//! later reset brings the host back.

pub mod cmdline;
mod entries;
mod grub;
mod grub_menu;
mod installed;
mod kexec;
mod systemd_boot;

use std::time::Duration;

use anyhow::Result;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::base::diagnostic::Diagnostic;
use crate::host::{BootChoice, HostConfig, Machine, Remote, scripts};
use crate::shell::{Command, Sections};

pub use installed::{InstalledKernel, KernelFiles, KernelRecord, how_to_get_kernel};

const USE_KEXEC: &str = "set boot = \"kexec\" in the testbed file";

#[derive(Debug, Clone, PartialEq)]
pub struct BootEntry {
    /// The kernel's release, as `uname -r` gives it.
    pub kernel: String,
    pub parameters: Vec<String>,
    /// Where the kernel lies, if the boot loader has no entry for it.
    pub files: Option<KernelFiles>,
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
pub struct BootSetup {
    /// Its boot loader, or why a boot cannot be made one-shot.
    pub loader: Result<Loader, Diagnostic>,
    /// The path of each kernel that it can boot, by release.
    pub kernels: IndexMap<String, String>,
    /// The kernels that `kernel install` has added.
    pub installed: Vec<InstalledKernel>,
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

impl BootSetup {
    /// Reads the output of `survey.sh`.
    pub(super) fn parse(survey: &Sections<'_>, config: &HostConfig, machine: &Machine) -> Self {
        let mut setup = if survey.get("loader_info").contains("systemd-boot") {
            systemd_boot::setup(survey, machine)
        } else {
            grub::setup(survey, machine)
        };
        if config.boot == BootChoice::Kexec {
            setup.loader = kexec::loader(survey);
            setup.kernels = kexec::kernels(survey);
        }
        setup.installed = survey.raw("installed").lines().filter_map(InstalledKernel::parse).collect();
        if setup.loader.is_ok()
            && let Err(problem) = setup.check_way_back(survey, config, machine)
        {
            setup.loader = Err(problem);
        }
        setup
    }

    /// Fails if the host might not come back as it is now, whatever its boot loader.
    fn check_way_back(
        &self,
        survey: &Sections<'_>,
        config: &HostConfig,
        machine: &Machine,
    ) -> Result<(), Diagnostic> {
        if self.fallback == Fallback::OtherSystem {
            return Err(Diagnostic::new(
                "its default entry is another system, so no reset would bring it back",
                &self.how_to_set_default,
            ));
        }
        if !self.kernels.contains_key(&machine.kernel) {
            return Err(Diagnostic::new(
                format!("it has no entry for the running kernel, {}, to return to", machine.kernel),
                "reinstall that kernel, or run `sudo reboot`",
            ));
        }
        if !survey.get("firmware_next").is_empty() {
            return Err(Diagnostic::new(
                "someone has already chosen the next boot in its firmware",
                "reboot, or run `sudo efibootmgr --delete-bootnext`",
            ));
        }
        if ["tmpfs", "ramfs"].contains(&survey.get("state_file_system")) {
            return Err(Diagnostic::new(
                format!("{} is in memory, so the reboot would lose the journal", config.state_dir),
                "set `state_dir` to a folder on a disk",
            ));
        }
        kexec::check_unused(survey, config.boot)
    }

    /// Returns the release that a value of the `kernel` factor stands for. The testbed file's names, in `named`,
    /// win over those of `kernel install`.
    pub fn release_of<'a>(&'a self, name: &'a str, named: &'a IndexMap<String, String>) -> &'a str {
        named
            .get(name)
            .or(self.installed_as(name).map(|kernel| &kernel.record.release))
            .map_or(name, String::as_str)
    }

    pub fn installed_as(&self, name: &str) -> Option<&InstalledKernel> {
        self.installed.iter().find(|kernel| kernel.record.names.contains_key(name))
    }

    pub fn installed_release(&self, release: &str) -> Option<&InstalledKernel> {
        self.installed.iter().find(|kernel| kernel.record.release == release)
    }

    pub fn can_boot(&self, release: &str) -> bool {
        self.image_of(release).is_some()
    }

    /// Returns the path of a kernel's image.
    pub fn image_of(&self, release: &str) -> Option<String> {
        let ours = self.installed_release(release).map(|kernel| format!("{}/linux", kernel.files.folder));
        ours.or(self.kernels.get(release).cloned())
    }

    /// Returns the releases that the boot loader knows, and the names of the installed kernels.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.kernels.keys().chain(self.installed.iter().flat_map(|kernel| kernel.record.names.keys()))
    }

    /// Whether a plain reboot is known to bring back the kernel and parameters that `machine` has.
    pub fn is_default(&self, machine: &Machine) -> bool {
        // Ubuntu's menu adds this parameter or not while it runs, so its file does not tell.
        let is_fixed = |parameter: &&String| !parameter.starts_with("vt.handoff=");
        let running = cmdline::split(&machine.cmdline);
        let has_same_parameters = self
            .default_parameters
            .as_ref()
            .is_some_and(|default| default.iter().filter(is_fixed).eq(running.iter().filter(is_fixed)));
        has_same_parameters && self.fallback == Fallback::Kernel(machine.kernel.clone())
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

    /// Returns the folder for further kernels: one that this loader can read, and does not search.
    pub fn folder_for_kernels(&self, running: &str) -> String {
        let partition = match self {
            Self::SystemdBoot(loader) => loader.partition_of(running),
            Self::Grub(_) | Self::Kexec => None,
        };
        format!("{}/iommu-lab", partition.unwrap_or("/boot"))
    }

    /// Returns the parameter that a boot needs so that the one after it can be chosen too.
    pub fn own_parameter(&self) -> Option<String> {
        // Real-time kernels hide the EFI variables otherwise.
        matches!(self, Self::SystemdBoot(_)).then(|| "efi=runtime".into())
    }

    /// Makes `entry` the next boot, and only the next.
    pub async fn arm(&self, remote: &mut Remote, entry: &BootEntry, running_cmdline: &str) -> Result<()> {
        let command = match self {
            Self::Grub(grub) => grub.arming(remote, entry, running_cmdline).await?,
            Self::SystemdBoot(loader) => loader.arming(remote, entry).await?,
            Self::Kexec => kexec::arming(entry),
        };
        remote.run(command).await.map(drop)
    }

    /// Leaves the boot files as they were before `arm`. It is safe to repeat.
    pub async fn disarm(&self, remote: &mut Remote) -> Result<()> {
        let command = match self {
            Self::Grub(grub) => grub.disarming(),
            Self::SystemdBoot(loader) => loader.disarming(),
            Self::Kexec => kexec::disarming(),
        };
        remote.run(command).await.map(drop)
    }

    /// Returns the command that reboots. The way back to the default is always through the firmware, which
    /// also resets the devices.
    pub fn reboot_command(&self, is_armed: bool, overrules_inhibitors: bool) -> Command {
        let through = if is_armed && matches!(self, Self::Kexec) { "kexec" } else { "firmware" };
        Command::new("reboot", scripts::REBOOT)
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
