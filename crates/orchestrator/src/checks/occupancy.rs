//! Who and what else is on a host.

use std::time::Duration;

use anyhow::Result;
use iommu_lab_types::Role;
use itertools::Itertools;

use super::{Finding, Level, Purpose};
use crate::host::{FOREIGN_LOAD_PCT, Host, holder_of};
use crate::shell::Sections;

const WATCH: Duration = Duration::from_secs(1);
/// For the journal, and a trial's output until it is fetched.
const MIN_FREE_KIB: u64 = 16 << 10;

pub(super) async fn others(host: &mut Host, purpose: &Purpose<'_>) -> Result<Vec<Finding>> {
    let before = host.activity().await?;
    tokio::time::sleep(WATCH).await;
    let load = host.activity().await?.foreign_since(&before, None).map(|usage| {
        let used = format!("other processes use {:.0}% of one CPU", usage.total_pct);
        match usage.busiest.filter(|_| usage.total_pct >= FOREIGN_LOAD_PCT) {
            Some((id, name)) => Finding::warning(
                "load",
                format!("{used}, most of all `{name}`"),
                format!("wait for it, or ask its owner: `ps -o user,etime,args -p {id}`"),
            ),
            None => Finding::ok("load", used),
        }
    });
    let is_rebooted = purpose.plan.map(|plan| plan.reboots_host(host.role()));
    let logins = match host.other_users().await?.join(", ") {
        nobody if nobody.is_empty() => Finding::ok("logins", "no other user"),
        users if !is_rebooted.unwrap_or(host.role() == Role::Dut) => {
            Finding::ok("logins", format!("{users}, whom no reboot will disturb"))
        }
        users => Finding::new(
            Level::blocking_if(is_rebooted.is_some()),
            "logins",
            format!("others are logged in ({users}), which stops a run before it reboots"),
            "wait for them, or add --ignore-logins",
        ),
    };
    let mut findings = load.into_iter().chain([logins]).collect_vec();
    if is_rebooted.unwrap_or(host.role() == Role::Dut) && !host.is_local() {
        findings.extend(host.reboot_blockers().await?.into_iter().map(|blocker| {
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

pub(super) fn state(host: &Host, health: &Sections<'_>) -> Finding {
    let (folder, holder) = (&host.config.state_dir, health.get("holder"));
    let disk = |field| health.words("state_disk").nth(field);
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
            format!("in use by {}", holder_of(holder)),
            "wait for that run, or run `iommu-lab restore --force`",
        )
    } else if !holder.is_empty() || !health.get("journal").is_empty() {
        let who = if holder.is_empty() {
            "an earlier run".into()
        } else {
            format!("the run of {}", holder_of(holder))
        };
        Finding::warning(
            "state",
            format!("{who} is not connected, and may have left the host changed"),
            "run `iommu-lab restore`",
        )
    } else if disk(4).and_then(|kib| kib.parse::<u64>().ok()).is_some_and(|kib| kib < MIN_FREE_KIB) {
        Finding::new(
            Level::Error,
            "state",
            format!("the disk of {folder} is full"),
            format!("free some space (`df -h {folder}`), or {elsewhere}"),
        )
    } else if disk(1) == Some("tmpfs") && !host.is_local() {
        Finding::warning("state", format!("{folder} is in memory, so a reboot loses the journal"), elsewhere)
    } else {
        Finding::ok("state", "no lock and no journal")
    }
}
