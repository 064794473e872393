//! Waits for a host that is away, and power-cycles one that stays away.

use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tokio::time::{Instant, sleep};

use super::lock::Lease;
use super::machine::is_boot_id;
use super::remote::TIMED_OUT;
use super::survey::Surveyor;
use super::{Host, HostConfig, Lock, Machine, Remote, scripts};
use crate::base::error::{RunError, fatal, is_disconnection};
use crate::base::{text_file, ui};
use crate::shell::Command;

const POLL: Duration = Duration::from_secs(1);
/// From OpenSSH 9.8 on, sshd shuts a client out whose logins fail more often than this.
const POLL_AFTER_A_REFUSAL: Duration = Duration::from_secs(5);
/// A key that is simply wrong should not take a whole `boot_timeout` to show.
const MAX_REFUSED_LOGINS: u32 = 30;
const POWER_CYCLE_LIMIT: Duration = Duration::from_secs(180);

/// A host that comes back is locked again and surveyed again. Its journal is not touched here.
pub struct Presence<'a> {
    pub(super) remote: &'a mut Remote,
    pub(super) config: &'a HostConfig,
    pub(super) machine: &'a mut Machine,
    pub(super) surveyor: &'a mut Surveyor,
    pub(super) lease: &'a mut Option<Lease>,
    pub(super) has_watcher: &'a mut bool,
    pub(super) is_given_up: &'a mut bool,
}

/// Why a host is not back.
enum Absence {
    /// It still shows the boot id that it should have left.
    StillUp,
    /// It runs and gives us no shell, so cutting its power would cure nothing.
    Refusing(anyhow::Error),
    /// The way to it is broken, so it may well be running.
    CutOff(anyhow::Error),
    Silent(anyhow::Error),
}

/// How a host came back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Comeback {
    ByItself,
    AfterPowerCycle,
}

/// Like [`Host::over_ssh`], for a host that may be in the middle of a boot.
pub async fn connect_when_up(
    config: HostConfig,
    programs: impl IntoIterator<Item = &'static str>,
) -> Result<Host> {
    let programs = Vec::from_iter(programs);
    let deadline = Instant::now() + config.boot_timeout;
    let mut refused_logins = 0;
    loop {
        let error = match Host::over_ssh(config.clone(), programs.clone()).await {
            Ok(host) => return Ok(host),
            Err(error) => error,
        };
        if matches!(RunError::of(&error), Some(RunError::LoginRefused(_))) {
            refused_logins += 1;
        }
        if !is_disconnection(&error) || refused_logins > MAX_REFUSED_LOGINS || Instant::now() >= deadline {
            return Err(error);
        }
        ui::warn(format_args!(
            "the {} does not answer, and may be rebooting; waiting up to {}",
            config.role,
            ui::roughly(config.boot_timeout)
        ));
        sleep(POLL).await;
    }
}

impl HostConfig {
    /// Returns the longest time that the host is waited for, with its power cycle if it has one.
    pub fn longest_absence(&self) -> Duration {
        if self.power_cycle.is_some() { self.boot_timeout * 2 + POWER_CYCLE_LIMIT } else { self.boot_timeout }
    }
}

impl Presence<'_> {
    /// Connects again, waiting as long as a boot may take. Returns true if the host has booted meanwhile.
    pub async fn reconnect(&mut self) -> Result<bool> {
        let old_boot_id = self.machine.boot_id.clone();
        self.await_boot(None).await?;
        Ok(self.machine.boot_id != old_boot_id)
    }

    /// Waits until the host answers with a boot id other than `old_boot_id`. An interrupt does not end the
    /// wait, since a host that is away cannot be restored.
    pub(super) async fn await_boot(&mut self, old_boot_id: Option<&str>) -> Result<Comeback> {
        let config = self.config;
        let role = config.role;
        let waited = ui::roughly(config.boot_timeout);
        let Some(mut absence) = self.poll(old_boot_id).await? else { return Ok(Comeback::ByItself) };
        let mut tried = format!("after {waited}");

        // Only a host whose lock we hold is ours to reset.
        let may_cycle = self.lease.is_some() && !*self.is_given_up && !self.machine.is_local();
        if let Some(command) = &config.power_cycle
            && may_cycle
            && matches!(absence, Absence::Silent(_))
        {
            ui::alert(format_args!("the {role} has been away for {waited}; running its power_cycle command"));
            if let Err(error) = power_cycle(command).await {
                tried += &format!(" and a power_cycle command that failed ({error:#})");
            } else {
                let Some(still_away) = self.poll(old_boot_id).await? else {
                    return Ok(Comeback::AfterPowerCycle);
                };
                absence = still_away;
                tried += &format!(", a power cycle and {waited} more");
            }
        }
        if *self.is_given_up {
            return Err(fatal(format!("the {role} is still out of reach")));
        }
        *self.is_given_up = true;
        let message = format!("{tried}, the {role} {}", absence.describe(config));
        let is_lost_in_boot = old_boot_id.is_some() && matches!(absence, Absence::Silent(_));
        Err(if is_lost_in_boot { RunError::LostInBoot(message).into() } else { fatal(message) })
    }

    /// Tries for up to `boot_timeout`, or once for a host that is given up. Returns `None` if it is back.
    async fn poll(&mut self, old_boot_id: Option<&str>) -> Result<Option<Absence>> {
        let deadline = Instant::now() + self.config.boot_timeout;
        loop {
            let absence = match self.try_to_resume(old_boot_id).await {
                Ok(true) => return Ok(None),
                Ok(false) => Absence::StillUp,
                Err(error) => match RunError::of(&error) {
                    Some(RunError::Fatal(_) | RunError::Busy(_)) => return Err(error),
                    Some(RunError::Disconnected(_)) => Absence::Silent(error),
                    Some(RunError::NoRoute(_)) => Absence::CutOff(error),
                    _ => Absence::Refusing(error),
                },
            };
            if *self.is_given_up || Instant::now() >= deadline {
                return Ok(Some(absence));
            }
            sleep(if matches!(absence, Absence::Refusing(_)) { POLL_AFTER_A_REFUSAL } else { POLL }).await;
        }
    }

    /// Returns false if the host still shows `old_boot_id`. Otherwise renews the lock and surveys the host.
    async fn try_to_resume(&mut self, old_boot_id: Option<&str>) -> Result<bool> {
        let command = Command::new("read the boot id", scripts::READ_BOOT_ID).limit(Duration::from_secs(2));
        // The old connection is used until it breaks, since a login to a host that is going down can hang.
        let answer = match self.remote.run(command.clone()).await {
            Ok(answer) => answer,
            Err(_) => {
                // A watcher ends with the connection that it watches.
                *self.has_watcher = false;
                self.remote.connect().await?;
                self.remote.run(command).await?
            }
        };
        let boot_id = answer.trim();
        if !is_boot_id(boot_id) {
            bail!("it gave no boot id");
        }
        if Some(boot_id) == old_boot_id {
            return Ok(false);
        }
        // The lock comes first, because one whose holder is not connected soon counts as stale.
        let mut lock = Lock { remote: self.remote, state_dir: &self.config.state_dir, lease: self.lease };
        if lock.is_held() {
            lock.hold(Duration::ZERO).await?;
        }
        *self.machine = self.surveyor.survey(self.remote, self.config).await?;
        Ok(true)
    }
}

impl Absence {
    /// Returns the words that follow the host's name in the error.
    fn describe(&self, config: &HostConfig) -> String {
        match self {
            Self::StillUp => "never went down: it still shows its old boot id".to_owned(),
            Self::Refusing(error) => format!("is up and refuses us ({error:#})"),
            Self::CutOff(error) => format!("cannot be reached from here ({error:#})"),
            Self::Silent(error) => {
                let hint = if config.power_cycle.is_none() {
                    " (`power_cycle` in the testbed file does so)"
                } else {
                    ""
                };
                format!(
                    "did not come back ({error:#}); check its console, or reset it{hint}: it then boots its own default"
                )
            }
        }
    }
}

/// Runs the user's `power_cycle` command on this machine.
async fn power_cycle(line: &str) -> Result<()> {
    let output = tempfile::tempfile()?;
    let mut command = std::process::Command::new("timeout");
    command.args(["-k", "5", &POWER_CYCLE_LIMIT.as_secs().to_string(), "sh", "-c", line]);
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
    // It gets a process group of its own, so that Ctrl-C cannot stop it between off and on.
    let status = tokio::task::spawn_blocking(move || command.process_group(0).status()).await??;
    ensure!(status.code() != Some(TIMED_OUT), "it did not end in {}", ui::roughly(POWER_CYCLE_LIMIT));
    ensure!(status.success(), "{status}: {}", text_file::excerpt(&output));
    Ok(())
}
