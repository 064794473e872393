//! The disk that the testbed file names.

use anyhow::Result;

use super::{Finding, Level};
use crate::host::Host;
use crate::host::device::{Device, Disk};

pub(super) async fn examine(host: &mut Host) -> Result<Vec<Finding>> {
    let Some(disk) = host.machine.disk.clone() else { return Ok(Vec::new()) };
    // Beside a NIC that is under test, the disk stops no run.
    let worst = Level::blocking_if(host.config.tests_a_disk());
    if let Some(reason) = disk.unusable_reason() {
        return Ok(vec![Finding::new(worst, "disk", reason, "correct `disk` in the testbed file")]);
    }
    let place = disk.pci.address().map(|address| format!(", at {address}")).unwrap_or_default();
    let remark = if disk.is_software() { "; it is software, so results are `emulated`" } else { "" };
    let described =
        format!("{} has {:.1} GB{place}, and is only read{remark}", disk.name, disk.bytes as f64 / 1e9);
    let mut findings = vec![Finding::ok("disk", described)];
    findings.extend(users(host, &disk).await?.map(|used| Finding { level: used.level.min(worst), ..used }));
    if host.inspect().is_mostly_unwritten(&disk).await? {
        findings.push(unwritten());
    }
    Ok(findings)
}

/// Returns a finding if others use the disk.
pub async fn users(host: &mut Host, disk: &Disk) -> Result<Option<Finding>> {
    let users = host.inspect().disk_users(&disk.name).await?.join(", ");
    if users.is_empty() {
        return Ok(None);
    }
    let message = format!(
        "the disk is in use ({users}), so our reads slow its users down, and theirs enter the figures"
    );
    Ok(Some(if host.config.allow_busy_disk {
        Finding::warning("disk", message, "test a disk that nothing else uses")
    } else {
        Finding::new(
            Level::Error,
            "disk",
            message,
            "end that use, or put `allow_busy_disk = true` under [dut], where a mode then takes a reboot (switch=boot)",
        )
    }))
}

pub fn unwritten() -> Finding {
    Finding::warning(
        "disk",
        "the disk is mostly unwritten, and such blocks read unrealistically fast",
        "test one that is full of data",
    )
}
