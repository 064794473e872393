//! Waiting for a host that is away, and power-cycling one that stays so.

use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tokio::time::{Instant, sleep};

use super::machine::is_boot_id;
use super::{Host, TIMED_OUT};
use crate::base::error::{RunError, fatal, is_disconnection};
use crate::base::{text_file, ui};
use crate::config::HostConfig;
use crate::shell::Command;

const POLL: Duration = Duration::from_secs(1);
/// A key that is simply wrong should not take a whole `boot_timeout` to show.
const MAX_EARLY_REFUSALS: u32 = 30;
const POWER_CYCLE_LIMIT: Duration = Duration::from_secs(180);

/// How a wait for a host ended in vain.
enum Absence {
    StillUp,
    /// It runs, so cutting its power would cure nothing.
    Refusing(anyhow::Error),
    /// It may well run.
    CutOff(anyhow::Error),
    Silent(anyhow::Error),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Comeback {
    ByItself,
    AfterPowerCycle,
}

impl Host {
    /// Logs in to a host that may be in the middle of a boot.
    pub async fn once_it_answers(config: HostConfig) -> Result<Self> {
        let (began, mut refusals) = (Instant::now(), 0);
        let mut may_pass = |error: &anyhow::Error| {
            refusals += u32::from(matches!(RunError::of(error), Some(RunError::LoginRefused(_))));
            is_disconnection(error) && refusals <= MAX_EARLY_REFUSALS && began.elapsed() < config.boot_timeout
        };
        loop {
            match Self::over_ssh(config.clone()).await {
                Err(error) if may_pass(&error) => {
                    let (role, patience) = (config.role, ui::roughly(config.boot_timeout));
                    ui::warn(format_args!(
                        "the {role} does not answer, and may be rebooting; waiting up to {patience}"
                    ));
                    sleep(POLL).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// Connects afresh, waiting as long as a boot may take. True if the host has booted meanwhile.
    pub async fn reconnect(&mut self) -> Result<bool> {
        let before = self.machine.boot_id.clone();
        self.await_boot(None).await?;
        Ok(self.machine.boot_id != before)
    }

    /// The longest that `await_boot` takes.
    pub fn longest_absence(&self) -> Duration {
        let wait = self.config.boot_timeout;
        if self.config.power_cycle.is_some() { wait * 2 + POWER_CYCLE_LIMIT } else { wait }
    }

    /// Waits until the host answers with a boot id other than `old`. An interrupt does not end the
    /// wait, since a host that is away cannot be restored.
    pub(super) async fn await_boot(&mut self, old: Option<&str>) -> Result<Comeback> {
        let (role, waited) = (self.role(), ui::roughly(self.config.boot_timeout));
        let Some(mut absence) = self.poll(old).await? else { return Ok(Comeback::ByItself) };
        let mut tried = format!("after {waited}");
        // Only a host that we hold is ours to reset.
        let may_cycle = self.holds_lease() && !self.is_given_up && !self.is_local();
        match self.config.power_cycle.clone().filter(|_| matches!(absence, Absence::Silent(_))) {
            Some(line) if may_cycle => {
                ui::alert(format_args!(
                    "the {role} has been away for {waited}; running its power_cycle command"
                ));
                match power_cycle(&line).await {
                    Err(error) => tried += &format!(" and a power_cycle command that failed ({error:#})"),
                    Ok(()) => {
                        let Some(again) = self.poll(old).await? else { return Ok(Comeback::AfterPowerCycle) };
                        (absence, tried) = (again, format!("{tried}, a power cycle and {waited} more"));
                    }
                }
            }
            _ => {}
        }
        let outcome = match absence {
            Absence::StillUp => "never went down: it still shows its old boot id".to_owned(),
            Absence::Refusing(error) => format!("is up and refuses us ({error:#})"),
            Absence::CutOff(error) => format!("cannot be reached from here ({error:#})"),
            Absence::Silent(error) => {
                let hint = self
                    .config
                    .power_cycle
                    .as_ref()
                    .map_or(" (`power_cycle` in the testbed file does so)", |_| "");
                format!(
                    "did not come back ({error:#}); check its console, or reset it{hint}: it then boots its own default"
                )
            }
        };
        if std::mem::replace(&mut self.is_given_up, true) {
            return Err(fatal(format!("the {role} is still out of reach")));
        }
        Err(fatal(format!("{tried}, the {role} {outcome}")))
    }

    /// `None` once the host is back, within `boot_timeout`.
    async fn poll(&mut self, old: Option<&str>) -> Result<Option<Absence>> {
        let deadline = Instant::now() + self.config.boot_timeout;
        loop {
            let absence = match self.probe_boot(old).await {
                Ok(true) => return Ok(None),
                Ok(false) => Absence::StillUp,
                Err(error) => match RunError::of(&error) {
                    Some(RunError::Fatal(_)) => return Err(error),
                    Some(RunError::Disconnected(_)) => Absence::Silent(error),
                    Some(RunError::NoRoute(_)) => Absence::CutOff(error),
                    _ => Absence::Refusing(error),
                },
            };
            if self.is_given_up || Instant::now() >= deadline {
                return Ok(Some(absence));
            }
            sleep(POLL).await;
        }
    }

    async fn probe_boot(&mut self, old: Option<&str>) -> Result<bool> {
        let command = Command::new("read the boot id", "cat /proc/sys/kernel/random/boot_id")
            .limit(Duration::from_secs(2));
        // The old connection is used until it breaks, since a login to a host that is going down can hang.
        let boot_id = match self.run(command.clone()).await {
            Ok(boot_id) => boot_id,
            Err(_) => {
                // A watcher ends with the connection that it watches.
                self.has_watcher = false;
                self.shell.connect().await?;
                self.run(command).await?
            }
        };
        if !is_boot_id(boot_id.trim()) {
            bail!("it gave no boot id");
        }
        if Some(boot_id.trim()) == old {
            return Ok(false);
        }
        // At once, because a lock whose holder is not connected soon counts as stale.
        if self.holds_lease() {
            self.hold(Duration::ZERO).await?;
        }
        self.survey().await.map(|()| true)
    }
}

async fn power_cycle(line: &str) -> Result<()> {
    let output = tempfile::tempfile()?;
    let mut command = std::process::Command::new("timeout");
    command.args(["-k", "5", &POWER_CYCLE_LIMIT.as_secs().to_string(), "sh", "-c", line]);
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
    // In a group of its own, Ctrl-C cannot stop it between off and on.
    let status = tokio::task::spawn_blocking(move || command.process_group(0).status()).await??;
    ensure!(status.code() != Some(TIMED_OUT[0]), "it did not end in {}", ui::roughly(POWER_CYCLE_LIMIT));
    ensure!(status.success(), "{status}: {}", text_file::excerpt(&output));
    Ok(())
}
