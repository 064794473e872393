//! Holds a reboot back while it would end other people's logins or the host's own work.

use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use tokio::time::{Instant, sleep};

use crate::base::error::fatal;
use crate::base::{interrupt, ui};
use crate::host::Host;
use crate::host::inspect::RebootBlocker;

/// A brief login, such as a monitor's or a backup's, gets this long to end.
const LOGOUT_PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_secs(2);

/// What a reboot is for, which decides whether Ctrl-C and `--until` end the wait for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum RebootPurpose {
    Measuring,
    Restoring,
}

impl RebootPurpose {
    /// Sleeps until it is time to look at the host again.
    pub(super) async fn pause(self) -> Result<()> {
        match self {
            Self::Measuring => interrupt::sleep(POLL).await?,
            Self::Restoring => sleep(POLL).await,
        }
        Ok(())
    }
}

/// Fails if a reboot would end another user's login, unless `--ignore-logins` was given.
pub async fn fail_if_others_logged_in(host: &mut Host) -> Result<()> {
    if host.config.ignore_logins {
        return Ok(());
    }
    let mut users = host.inspect().other_users().await?;
    if !users.is_empty() {
        // Another user's `run --wait` logs in for a moment now and then, to look at the lock.
        sleep(2 * POLL).await;
        users = host.inspect().other_users().await?;
    }
    if users.is_empty() {
        return Ok(());
    }
    Err(fatal(format!(
        "the {} is not rebooted while others are logged in ({}); wait for them, or add --ignore-logins",
        host.role(),
        users.join(", ")
    )))
}

/// Like `fail_if_others_logged_in`, but first gives them some time to log out.
pub(super) async fn wait_for_logouts(host: &mut Host) -> Result<()> {
    let deadline = Instant::now() + LOGOUT_PATIENCE;
    while !host.config.ignore_logins && Instant::now() < deadline {
        if host.inspect().other_users().await?.is_empty() {
            break;
        }
        ui::warn(format_args!(
            "another user is logged in to the {}; waiting up to {}",
            host.role(),
            ui::roughly(LOGOUT_PATIENCE)
        ));
        sleep(POLL).await;
    }
    fail_if_others_logged_in(host).await
}

/// Waits up to `boot_timeout` until no package manager or inhibitor blocks a reboot.
pub async fn wait_until_unblocked(host: &mut Host) -> Result<()> {
    wait_for_blockers(host, RebootPurpose::Measuring).await.map(drop)
}

/// Waits up to `boot_timeout` until the only blockers left are those that `--ignore-logins` overrules, and
/// returns those.
pub(super) async fn wait_for_blockers(host: &mut Host, purpose: RebootPurpose) -> Result<Vec<RebootBlocker>> {
    let role = host.role();
    let patience = ui::roughly(host.config.boot_timeout);
    let deadline = Instant::now() + host.config.boot_timeout;
    let lock_span = host.config.longest_absence();
    loop {
        let blockers = host.inspect().reboot_blockers().await?;
        let (overruled, binding): (Vec<_>, Vec<_>) = blockers
            .into_iter()
            .partition(|blocker| host.config.ignore_logins && blocker.belongs_to_a_login());
        if binding.is_empty() {
            return Ok(overruled);
        }
        let causes = binding.iter().join(" and ");
        if Instant::now() >= deadline {
            let can_overrule = binding.iter().all(RebootBlocker::belongs_to_a_login);
            let or_overrule = if can_overrule { ", or add --ignore-logins" } else { "" };
            return Err(fatal(format!(
                "the {role} is not rebooted while {causes}, which has lasted {patience}; wait for it to end{or_overrule}"
            )));
        }
        ui::warn(format_args!("on the {role}, {causes}; waiting up to {patience} before rebooting"));
        host.lock().renew_if_due(lock_span).await?;
        purpose.pause().await?;
    }
}
