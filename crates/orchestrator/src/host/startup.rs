//! Waits for a host to finish its start-up. sshd answers long before cloud-init, tuned and the timers that
//! a boot sets off are done, and they would change the host's settings and load it during the first trial.

use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use tokio::time::{Instant, sleep};

use super::{Host, scripts};
use crate::base::{interrupt, ui};
use crate::shell::Command;

/// Some units never finish starting, as one that waits for a console or for a file server.
const LIMIT: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_secs(2);
/// How many units a message names.
const MAX_NAMED: usize = 5;

/// Returns once systemd has no jobs left, but for those that were waited for in vain before. An interrupt
/// only ends the wait, since a host that is being restored must go on to its end.
pub async fn wait_until_finished(host: &mut Host) -> Result<()> {
    if !host.machine.has_systemd {
        return Ok(());
    }
    let role = host.role();
    let deadline = Instant::now() + LIMIT;
    let mut has_waited = false;
    loop {
        let listed = host.run(Command::new("look at the start-up", scripts::LIST_STARTUP_JOBS)).await?;
        let jobs =
            listed.lines().map(String::from).filter(|job| !host.endless_jobs.contains(job)).collect_vec();
        if jobs.is_empty() || interrupt::check().is_err() {
            break;
        }
        if Instant::now() >= deadline {
            ui::warn(format_args!(
                "the {role} has not finished starting after {}, and is not waited for again; `systemctl list-jobs` there shows {}",
                ui::roughly(LIMIT),
                jobs.iter().take(MAX_NAMED).join(", ")
            ));
            host.endless_jobs.extend(jobs);
            break;
        }
        if !std::mem::replace(&mut has_waited, true) {
            ui::note(format_args!("waiting for the {role} to finish starting"));
        }
        sleep(POLL).await;
    }
    // Those jobs may have changed what the last survey found.
    if has_waited { host.survey().await } else { Ok(()) }
}
