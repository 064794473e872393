//! Questions to a host. Nothing here changes it, so none of it needs the lock or the journal.

mod activity;
mod blockers;

use anyhow::Result;
use iommu_lab_types::PAGE_BYTES;
use itertools::Itertools;

use super::boot::BootSetup;
use super::device::Disk;
use super::{Firewall, HostConfig, Machine, Remote, scripts};
use crate::shell::{Command, Sections};

pub use activity::{Activity, FOREIGN_LOAD_PCT};
pub use blockers::RebootBlocker;

/// How many pages of a disk are read to tell whether it has been written.
const DISK_SAMPLES: u32 = 32;

pub struct Inspector<'a> {
    pub(super) remote: &'a mut Remote,
    pub(super) config: &'a HostConfig,
    pub(super) machine: &'a Machine,
}

impl Inspector<'_> {
    pub async fn activity(&mut self) -> Result<Activity> {
        let command = Command::new("list the processes", scripts::LIST_TASKS).arg(self.config.jobs_dir());
        let output = self.remote.run(command).await?;
        let controller_pid = self.machine.is_local().then(std::process::id);
        Ok(Activity::parse(&output, &self.machine.boot_id, controller_pid))
    }

    /// Returns the accounts that are logged in, apart from the one that we use.
    pub async fn other_users(&mut self) -> Result<Vec<String>> {
        let output = self.remote.run(Command::new("list the logins", scripts::LIST_LOGINS)).await?;
        let sections = Sections::of(&output);
        let own = sections.get("own");
        Ok(sections.words("accounts").filter(|name| *name != own).unique().map(Into::into).collect())
    }

    pub async fn reboot_blockers(&mut self) -> Result<Vec<RebootBlocker>> {
        let command = Command::new("look for work that blocks a reboot", scripts::LIST_REBOOT_BLOCKERS)
            .args(blockers::PACKAGE_LOCKS);
        let output = self.remote.run(command).await?;
        Ok(RebootBlocker::all_in(&Sections::of(&output)))
    }

    /// Returns every TCP and UDP socket, one to a line, as `ss` shows them.
    pub async fn sockets(&mut self) -> Result<String> {
        self.remote.run(Command::new("list the sockets", scripts::LIST_SOCKETS)).await
    }

    /// Returns whatever filters the connections that come in by the NIC.
    pub async fn firewalls(&mut self) -> Result<Vec<Firewall>> {
        let command =
            Command::new("look at the firewall", scripts::LIST_FIREWALLS).arg(&self.machine.interface.name);
        Ok(Firewall::all_in(&Sections::of(&self.remote.run(command).await?)))
    }

    /// Describes each use of a disk, such as `nvme0n1p1 is mounted on /data`.
    pub async fn disk_users(&mut self, name: &str) -> Result<Vec<String>> {
        let command = Command::new("look for the disk's users", scripts::LIST_DISK_USERS)
            .arg(format!("/sys/block/{name}"));
        Ok(self.remote.run(command).await?.lines().map(String::from).collect())
    }

    /// Whether most of a disk reads as zeros. A flash disk answers for such blocks without reading its flash.
    pub async fn is_mostly_unwritten(&mut self, disk: &Disk) -> Result<bool> {
        let command = Command::new("sample the disk", scripts::SAMPLE_DISK)
            .arg(disk.file())
            .arg(disk.bytes / PAGE_BYTES as u64)
            .arg(DISK_SAMPLES);
        Ok(self.remote.run(command).await?.trim().parse::<u32>().is_ok_and(|blank| blank > DISK_SAMPLES / 2))
    }

    /// Returns those of these modules that the running kernel neither has nor can load.
    pub async fn absent_modules(&mut self, modules: &[&str]) -> Result<Vec<String>> {
        if modules.is_empty() {
            return Ok(Vec::new());
        }
        let command = Command::new("look for modules", scripts::LIST_ABSENT_MODULES).args(modules);
        Ok(self.remote.run(command).await?.lines().map(String::from).collect())
    }

    pub async fn boot_setup(&mut self) -> Result<BootSetup> {
        let command =
            Command::new("look at the boot loader", scripts::SURVEY_BOOT).arg(&self.config.state_dir);
        let output = self.remote.run(command).await?;
        Ok(BootSetup::parse(&Sections::of(&output), self.config, self.machine))
    }

    /// Returns a checksum that changes when a kernel, or its module `driver`, is rebuilt. It is empty if
    /// the kernel's image is not found.
    pub async fn kernel_checksum(
        &mut self,
        setup: &BootSetup,
        release: &str,
        driver: &str,
    ) -> Result<String> {
        let image = setup.image_of(release).unwrap_or_default();
        let command =
            Command::new("checksum a kernel", scripts::CHECKSUM_KERNEL).args([release, &image, driver]);
        Ok(self.remote.run(command).await?.trim().to_owned())
    }
}
