//! Keeps a run's reads off a disk that others use, and says what else bears on a disk's figures.

use anyhow::Result;

use super::session::HostSession;
use crate::base::error::fatal;
use crate::checks;

/// Returns the warnings for a trial on the disk under test, if there is one. Fails if the disk is in use and the
/// testbed file does not allow that.
pub(super) async fn check(dut: &mut HostSession<'_>) -> Result<Vec<String>> {
    let Some(disk) = dut.host.machine.tested_disk().cloned() else { return Ok(Vec::new()) };
    let mut warnings = Vec::new();
    if let Some(finding) = checks::disk_users(dut.host, &disk).await? {
        if !dut.host.config.allow_busy_disk {
            return Err(fatal(finding.to_string()));
        }
        warnings.push(finding.message);
    }
    if dut.initial().has_unwritten_disk() {
        warnings.push(checks::unwritten_disk().to_string());
    }
    Ok(warnings)
}
