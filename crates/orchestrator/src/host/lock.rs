//! The lock that keeps a second run off a host. It lapses unless its holder renews it.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use iommu_lab_types::Role;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::{HostConfig, Remote, scripts};
use crate::base::error::{RunError, fatal};
use crate::base::process::{self, ProcessId};
use crate::base::{clock, interrupt, ui};
use crate::shell::{Command, Ssh};

/// The lock is taken for this much longer than the next step is known to take.
const MARGIN: Duration = Duration::from_secs(10 * 60);
/// `keep` lets a renewal stand for this long, which is a small part of the margin.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(60);
/// A live run notices a lost connection and is back within this time, if it can reach the host at all.
const RECONNECT_LIMIT: Duration = Duration::from_secs(45);
const RECONNECT_POLL: Duration = Duration::from_secs(1);
/// No command of an earlier connection runs for longer than this.
const LONGEST_COMMAND: Duration = Duration::from_secs(240);
const BUSY_POLL: Duration = Duration::from_millis(50);

pub struct Lock<'a> {
    pub(super) remote: &'a mut Remote,
    pub(super) state_dir: &'a str,
    pub(super) lease: &'a mut Option<Lease>,
}

/// When we last renewed the lock, and for how long a step.
#[derive(Clone, Copy)]
pub(super) struct Lease {
    renewed: Instant,
    span: Duration,
}

/// The content of the lock's file.
#[derive(Serialize, Deserialize)]
struct Holder {
    who: String,
    since: String,
    role: Role,
    process: Option<ProcessId>,
}

impl Holder {
    fn this_process(role: Role) -> Self {
        static SINCE: LazyLock<String> = LazyLock::new(clock::now);
        Self { who: process::who(), since: SINCE.clone(), role, process: ProcessId::of(std::process::id()) }
    }
}

/// What `take-lock.sh` answers.
pub enum LockAnswer<'a> {
    Taken,
    /// An earlier connection still runs a command.
    Busy,
    /// The file at this path has a name that we need, and is not ours.
    ForeignFile(&'a str),
    HeldByOther(OtherLock<'a>),
}

pub struct OtherLock<'a> {
    time_left: Duration,
    is_holder_connected: bool,
    /// The content of the lock's file.
    pub text: &'a str,
}

impl<'a> LockAnswer<'a> {
    pub fn parse(answer: &'a str) -> Self {
        match answer.trim() {
            "" => Self::Taken,
            "busy" => Self::Busy,
            answer if let Some(path) = answer.strip_prefix("foreign ") => Self::ForeignFile(path),
            answer => {
                let (seconds, presence, text) =
                    answer.splitn(3, ' ').collect_tuple().unwrap_or(("", "", answer));
                Self::HeldByOther(OtherLock {
                    time_left: Duration::from_secs(seconds.parse().unwrap_or_default()),
                    is_holder_connected: presence != "gone",
                    text,
                })
            }
        }
    }
}

/// Says in words who holds a lock whose file has this content.
pub fn describe_holder(text: &str) -> String {
    match serde_json::from_str(text) {
        Ok(Holder { who, since, .. }) => format!("{who} since {since}"),
        Err(_) => text.to_owned(),
    }
}

/// Returns who holds a host's lock and is connected to it, if anyone. It makes one login and runs one short command,
/// so that it hardly disturbs the other's trial.
pub async fn connected_holder(config: &HostConfig) -> Result<Option<String>> {
    let mut remote = Remote::new(config.role, Box::new(Ssh::new(config.role, &config.login)));
    remote.connect().await?;
    let holder = remote.run(Command::new("read the lock", scripts::READ_LOCK).arg(&config.state_dir)).await?;
    Ok((!holder.trim().is_empty()).then(|| describe_holder(holder.trim())))
}

impl Lock<'_> {
    pub(super) fn is_held(&self) -> bool {
        self.lease.is_some()
    }

    /// Takes the lock, or renews it, for a step that lasts up to `span`.
    pub async fn hold(&mut self, span: Duration) -> Result<()> {
        self.take(span, false).await
    }

    /// Like `hold`, but lets a recent renewal stand. That is safe, since whoever takes the lock over also
    /// ends our connection.
    pub async fn renew_if_due(&mut self, span: Duration) -> Result<()> {
        match *self.lease {
            Some(lease) if lease.span >= span && lease.renewed.elapsed() < RENEWAL_INTERVAL => Ok(()),
            _ => self.hold(span).await,
        }
    }

    /// Takes the lock. Another run's lock is taken over if that run is dead, or if `force` is set.
    pub(super) async fn take(&mut self, span: Duration, force: bool) -> Result<()> {
        let role = self.remote.role();
        let we = Holder::this_process(role);
        let began = Instant::now();
        // The content of the lock that we have decided to take over. We do so at most once.
        let mut to_replace = String::new();
        let mut disconnected_since: Option<Instant> = None;
        loop {
            let command = Command::new("take the lock", scripts::TAKE_LOCK)
                .arg(self.state_dir)
                .arg(serde_json::to_string(&we)?)
                .arg((span + MARGIN).as_secs())
                .arg(&to_replace);
            let answer = self.remote.run(command).await?;
            let other = match LockAnswer::parse(&answer) {
                LockAnswer::Taken => {
                    *self.lease = Some(Lease { renewed: began, span });
                    return Ok(());
                }
                LockAnswer::Busy if began.elapsed() > LONGEST_COMMAND => {
                    return Err(fatal(format!(
                        "an earlier connection to the {role} still runs a command; try again later"
                    )));
                }
                LockAnswer::Busy => {
                    sleep(BUSY_POLL).await;
                    continue;
                }
                LockAnswer::ForeignFile(path) => {
                    *self.lease = None;
                    return Err(fatal(format!(
                        "{path} on the {role} is not iommu-lab's, and is left alone; set `state_dir` to a folder of its own"
                    )));
                }
                LockAnswer::HeldByOther(other) => other,
            };
            *self.lease = None;

            let holder: Option<Holder> = serde_json::from_str(other.text).ok();
            if holder.as_ref().is_some_and(|holder| holder.who == we.who && holder.since == we.since) {
                return Err(fatal(
                    "the DUT and the generator share their files; give each its own `state_dir`",
                ));
            }
            // Of a process on another machine, neither of these is known.
            let process = holder.and_then(|holder| holder.process);
            let is_alive = process.as_ref().is_some_and(ProcessId::is_running);
            let has_ended = process.as_ref().is_some_and(ProcessId::has_ended);
            let has_stayed_away = !other.is_holder_connected
                && disconnected_since.is_some_and(|since| since.elapsed() > RECONNECT_LIMIT);
            let is_stale = has_ended || has_stayed_away;
            let who = describe_holder(other.text);

            if to_replace.is_empty() && (is_stale || force) {
                let what = if is_stale { "stale lock" } else { "lock" };
                ui::note(format_args!("taking over the {what} on the {role}, held by {who}"));
                to_replace = other.text.to_owned();
            } else if to_replace.is_empty() && !other.is_holder_connected && !is_alive {
                if disconnected_since.is_none() {
                    let wait = ui::roughly(RECONNECT_LIMIT);
                    ui::note(format_args!(
                        "the {role} is held by {who}, who is not connected; waiting {wait} to see if that lasts"
                    ));
                    disconnected_since = Some(Instant::now());
                }
                interrupt::sleep(RECONNECT_POLL).await?;
            } else {
                let wait = if other.time_left.is_zero() {
                    String::new()
                } else {
                    format!("wait {} for its lock to expire, or ", ui::roughly(other.time_left))
                };
                return Err(RunError::Busy(format!(
                    "the {role} is in use by {who}; wait for it, or let `run --wait D` do so for long enough. If that run is dead, {wait}run `iommu-lab restore --force`"
                ))
                .into());
            }
        }
    }

    /// Gives the lock up, if we hold it.
    pub async fn release(&mut self) -> Result<()> {
        if self.is_held() {
            let we = serde_json::to_string(&Holder::this_process(self.remote.role()))?;
            let command = Command::new("release the lock", scripts::RELEASE_LOCK).arg(self.state_dir).arg(we);
            self.remote.run(command).await?;
            *self.lease = None;
        }
        Ok(())
    }
}
