//! Checks of the hosts that change nothing. `doctor` makes them all.

mod boot;
mod disk;
mod hardware;
mod link;
mod occupancy;
mod services;
mod software;

use std::fmt;

use anyhow::Result;
use indexmap::IndexMap;
use iommu_lab_types::Role;
use serde::Serialize;

use crate::config::Experiment;
use crate::host::{Host, Nic};
use crate::plan::Plan;
use crate::shell::{Command, Sections};

pub use boot::fallback;
pub use disk::{unwritten as unwritten_disk, users as disk_users};
pub use hardware::pcie_slot;
pub use link::between;
pub use services::firewalls;
pub use software::login_failure;

const HEALTH_SCRIPT: &str = concat!(include_str!("../host/scripts/state-dir.sh"), include_str!("health.sh"));

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Level {
    Ok,
    /// It skews results, or rules some experiments out.
    Warning,
    /// `run` would refuse, or fail.
    Error,
}

#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub level: Level,
    pub message: String,
    pub fix: Option<String>,
}

const RESTORE: &str = "run `iommu-lab restore`";

/// A run that was killed can leave a NIC down or without its address, so restoring comes before every other fix.
pub fn put_restoring_first(findings: &mut [Finding]) {
    if findings.iter().any(|finding| finding.fix.as_deref() == Some(RESTORE)) {
        for fix in
            findings.iter_mut().filter_map(|finding| finding.fix.as_mut()).filter(|fix| *fix != RESTORE)
        {
            *fix = format!("first {RESTORE}; if that does not help: {fix}");
        }
    }
}

/// What the hosts are checked for.
pub struct Purpose<'a> {
    pub experiment: Option<&'a Experiment>,
    pub plan: Option<&'a Plan>,
    /// The testbed file's names for kernels.
    pub kernels: &'a IndexMap<String, String>,
    /// Whether QEMU counts the misses, so that the DUT needs no counters.
    pub is_traced: bool,
}

impl Finding {
    pub fn ok(check: &'static str, message: impl Into<String>) -> Self {
        Self { check, level: Level::Ok, message: message.into(), fix: None }
    }

    pub fn new(
        level: Level,
        check: &'static str,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self { check, level, message: message.into(), fix: Some(fix.into()) }
    }

    pub fn warning(check: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Level::Warning, check, message, fix)
    }

    /// Makes a finding of an error. Our messages end in their fix, and `otherwise` is for one that does not.
    pub fn from_error(check: &'static str, error: &anyhow::Error, otherwise: &str) -> Self {
        let text = format!("{error:#}");
        let cured = text.rsplit_once("; ").filter(|(_, cure)| cure.contains('`') || cure.contains("--"));
        let (message, fix) = cured.unwrap_or((&text, otherwise));
        Self::new(Level::Error, check, message, fix)
    }

    pub fn is_problem(&self) -> bool {
        self.level > Level::Ok
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some(fix) = &self.fix {
            write!(f, "; {fix}")?;
        }
        Ok(())
    }
}

impl Purpose<'_> {
    /// Whether the plan reboots this host. Without a plan, a DUT that is reached over SSH is taken to be rebooted.
    fn may_reboot(&self, host: &Host) -> bool {
        let role = host.role();
        self.plan.map_or(role == Role::Dut && !host.config.login.is_local, |plan| plan.reboots_host(role))
    }

    /// Returns the level of whatever keeps this host from being rebooted.
    fn level_if_not_rebootable(&self, role: Role) -> Level {
        Level::blocking_if(self.plan.is_some_and(|plan| plan.reboots_host(role)))
    }
}

impl Level {
    fn blocking_if(blocks: bool) -> Self {
        if blocks { Self::Error } else { Self::Warning }
    }
}

/// Adds one host's findings as they come, and returns its NIC if that can be read.
pub async fn examine(
    host: &mut Host,
    purpose: &Purpose<'_>,
    findings: &mut Vec<Finding>,
) -> Result<Option<Nic>> {
    let command = Command::new("look at the host", HEALTH_SCRIPT);
    let output = host.run(command.args([&host.config.state_dir, &host.config.sysfs_root])).await?;
    let health = Sections::of(&output);
    findings.extend(software::access(host, &health));
    findings.extend(software::tools(host, purpose.experiment).await?);
    let is_readable = host.machine.device().unusable_reason().is_none() && host.machine.tools.contains("ip");
    let nic = if is_readable { Some(host.nic().read().await?) } else { None };
    let has_nic = !host.config.tests_a_disk();
    if has_nic {
        findings.extend(hardware::nic(host, nic.as_ref()));
    }
    findings.extend(disk::examine(host).await?);
    if let Some(nic) = &nic {
        findings.push(pcie_slot(host.machine.device(), nic.speed));
        findings.push(hardware::numa(&host.machine, &health));
        findings.push(hardware::iommu(host, nic, purpose));
        if has_nic {
            findings.extend(services::manager(host).await?);
        }
    }
    findings.extend(boot::one_shot(host, purpose).await?);
    findings.push(boot::lockdown(host, &health));
    let is_in_use = !health.get("connected").is_empty();
    findings.extend(software::counters(host, nic.as_ref(), purpose, is_in_use).await?);
    findings.extend(occupancy::others(host, purpose).await?);
    findings.push(occupancy::state(host, &health));
    Ok(nic)
}

#[cfg(test)]
mod tests;
