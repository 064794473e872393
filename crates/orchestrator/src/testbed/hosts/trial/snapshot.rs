//! Reads one host's counters, with `snapshot.sh`.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use iommu_lab_types::{Role, column};
use tokio::time::Instant;

use super::monitors::SOCKET_WORDS;
use super::traffic::Traffic;
use crate::host::{Host, ending};
use crate::measure::file_names::Moment;
use crate::measure::snapshot::{ANSWER_TIME, CounterSnapshot};
use crate::shell::{Command, Sections};

/// How often `snapshot.sh` looks for a collector's next sample.
const POLL_MS: u128 = 10;

/// Returns a host's snapshot with the time that its answer took, which includes how `overdue` the question was.
pub(super) async fn read_counters(
    host: &mut Host,
    traffic: &Traffic,
    moment: Moment,
    sample_wait: Duration,
    overdue: Duration,
) -> Result<String> {
    let role = host.role();
    let point_sets = |factor| traffic.load.point.contains_key(&role.key(factor));
    let cpu_folder = if role == Role::Dut && point_sets(column::CORE_GHZ) {
        format!("{}/devices/system/cpu", host.config.sysfs_root)
    } else {
        String::new()
    };
    let command = Command::new("read the counters", include_str!("snapshot.sh"))
        .arg(host.config.jobs_dir())
        .arg(host.machine.device().counter_name())
        .arg(role)
        .arg(&traffic.goodput_filter)
        .arg(traffic.transport().ss_option())
        .arg(sample_wait.as_millis() / POLL_MS)
        .arg(if moment == Moment::Within { "brief" } else { "full" })
        .arg(point_sets(column::INDUCED_DROP_PCT))
        .arg(cpu_folder)
        .arg(SOCKET_WORDS)
        .arg(&host.machine.device().pci().folder);
    let asked_at = Instant::now();
    let text = host.run(command.limit(Duration::from_secs(60) + sample_wait * 3)).await?;
    // A sample is expected within half of the wait that it is allowed.
    let answer_time = overdue + asked_at.elapsed().saturating_sub(sample_wait / 2);
    Ok(text + &Sections::write(ANSWER_TIME, &format!("{:.3}\n", answer_time.as_secs_f64())))
}

/// Ends the trial early if its window can no longer count.
pub(super) fn check_snapshot(host: &Host, text: &str) -> Result<CounterSnapshot> {
    let role = host.role();
    let snapshot = CounterSnapshot::parse(text, host.machine.device().counter_name())
        .with_context(|| format!("cannot read the {role}'s clock"))?;
    if let Some((job, status)) = snapshot.ended_jobs.iter().find(|(job, _)| job.starts_with("traffic")) {
        bail!("{job} on the {role} ended {} before the window closed", ending(status));
    }
    Ok(snapshot)
}
