//! Who and what else is on a host.

use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;

use super::{Finding, Level, Purpose};
use crate::host::{FOREIGN_LOAD_PCT, Host, describe_holder};
use crate::shell::Sections;

/// How long the host's load is measured.
const WATCH: Duration = Duration::from_secs(1);
/// The room that the journal needs, and a trial's output until it is fetched.
const MIN_FREE_KIB: u64 = 16 << 10;

pub(super) async fn others(host: &mut Host, purpose: &Purpose<'_>) -> Result<Vec<Finding>> {
    let before = host.inspect().activity().await?;
    tokio::time::sleep(WATCH).await;
    let load = host.inspect().activity().await?.foreign_since(&before, None).map(|usage| {
        let used = format!("other processes use {:.0}% of one CPU", usage.total_pct);
        match usage.busiest {
            Some((id, name)) if usage.total_pct >= FOREIGN_LOAD_PCT => Finding::warning(
                "load",
                format!("{used}, most of all `{name}`"),
                format!("wait for it, or ask its owner: `ps -o user,etime,args -p {id}`"),
            ),
            _ => Finding::ok("load", used),
        }
    });
    let may_reboot = purpose.may_reboot(host);
    let users = host.inspect().other_users().await?.join(", ");
    let logins = if users.is_empty() {
        Finding::ok("logins", "no other user")
    } else if !may_reboot {
        Finding::ok("logins", format!("{users}, whom no reboot will disturb"))
    } else {
        Finding::new(
            purpose.level_if_not_rebootable(host.role()),
            "logins",
            format!("others are logged in ({users}), which stops a run before it reboots"),
            "wait for them, or add --ignore-logins",
        )
    };
    let mut findings = load.into_iter().chain([logins]).collect_vec();
    if may_reboot && !host.is_local() {
        findings.extend(host.inspect().reboot_blockers().await?.into_iter().map(|blocker| {
            let or_overrule = if blocker.belongs_to_a_login() { ", or add --ignore-logins" } else { "" };
            Finding::warning(
                "busy",
                format!("{blocker}, so a reboot would wait up to `boot_timeout`"),
                format!("let it end{or_overrule}"),
            )
        }));
    }
    Ok(findings)
}

/// Checks the folder that holds the lock and the journal.
pub(super) fn state(host: &Host, health: &Sections<'_>) -> Finding {
    let folder = &host.config.state_dir;
    let holder = health.get("holder");
    // This is a line of `df`: the device, the file system, the size, the space used and the space left.
    let file_system = health.words("state_disk").nth(1);
    let free_kib = health.words("state_disk").nth(4).and_then(|kib| kib.parse::<u64>().ok());
    let elsewhere = "set `state_dir` to a folder on another disk";
    if !health.get("foreign").is_empty() {
        Finding::new(
            Level::Error,
            "state",
            format!("{} is not iommu-lab's, and has a name that a run needs", health.get("foreign")),
            "set `state_dir` to a folder of its own",
        )
    } else if !holder.is_empty() && !health.get("connected").is_empty() {
        Finding::new(
            Level::Error,
            "state",
            format!("in use by {}", describe_holder(holder)),
            "wait for that run, or run `iommu-lab restore --force`",
        )
    } else if !holder.is_empty() || !health.get("journal").is_empty() {
        let who = if holder.is_empty() {
            "an earlier run".into()
        } else {
            format!("the run of {}", describe_holder(holder))
        };
        Finding::warning(
            "state",
            format!("{who} is not connected, and may have left the host changed"),
            super::RESTORE,
        )
    } else if free_kib.is_some_and(|kib| kib < MIN_FREE_KIB) {
        Finding::new(
            Level::Error,
            "state",
            format!("the disk of {folder} is full"),
            format!("free some space (`df -h {folder}`), or {elsewhere}"),
        )
    } else if file_system == Some("tmpfs") && !host.is_local() {
        Finding::warning("state", format!("{folder} is in memory, so a reboot loses the journal"), elsewhere)
    } else {
        Finding::ok("state", "no lock and no journal")
    }
}
