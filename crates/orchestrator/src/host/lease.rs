//! The lock that keeps a second run off a host.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use iommu_lab_types::Role;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::Host;
use crate::base::clock;
use crate::base::error::fatal;
use crate::base::process::{self, ProcessId};
use crate::base::{interrupt, ui};
use crate::shell::Command;

/// Added to the time that the next step is known to take.
const MARGIN: Duration = Duration::from_secs(10 * 60);
/// A small part of that margin.
const RENEWAL_LASTS: Duration = Duration::from_secs(60);
/// A live run notices a lost connection and is back within this, if the host can be reached at all.
const RETURN_LIMIT: Duration = Duration::from_secs(45);
const RETURN_POLL: Duration = Duration::from_secs(1);
const LONGEST_COMMAND: Duration = Duration::from_secs(240);
const BUSY_POLL: Duration = Duration::from_millis(50);
const TAKE_SCRIPT: &str = concat!(include_str!("scripts/state-dir.sh"), include_str!("scripts/lease.sh"));
const RELEASE_SCRIPT: &str =
    concat!(include_str!("scripts/state-dir.sh"), include_str!("scripts/release.sh"));

/// Our own hold on the lock.
#[derive(Clone, Copy)]
pub(super) struct Lease {
    renewed: Instant,
    span: Duration,
}

#[derive(Serialize, Deserialize)]
struct Holder {
    who: String,
    since: String,
    role: Role,
    process: Option<ProcessId>,
}

impl Holder {
    fn we(role: Role) -> Self {
        static SINCE: LazyLock<String> = LazyLock::new(clock::now);
        Self { who: process::who(), since: SINCE.clone(), role, process: ProcessId::of(std::process::id()) }
    }
}

/// The lock as the host reports another's.
pub struct Claim<'a> {
    left: Duration,
    /// Its holder's connection has ended.
    is_deserted: bool,
    pub text: &'a str,
    holder: Option<Holder>,
}

impl<'a> Claim<'a> {
    pub fn parse(answer: &'a str) -> Self {
        let (seconds, presence, text) = answer.splitn(3, ' ').collect_tuple().unwrap_or(("", "", answer));
        let left = Duration::from_secs(seconds.parse().unwrap_or_default());
        Self { left, is_deserted: presence == "gone", text, holder: serde_json::from_str(text).ok() }
    }
}

/// Who holds a lock with this content, in words.
pub fn holder_of(text: &str) -> String {
    serde_json::from_str(text)
        .map_or_else(|_| text.to_owned(), |Holder { who, since, .. }| format!("{who} since {since}"))
}

impl Host {
    /// Takes the lock, or renews it, for a step that lasts up to `span`.
    pub async fn hold(&mut self, span: Duration) -> Result<()> {
        self.take_lease(span, false).await
    }

    /// Like `hold`, but lets a recent renewal stand. Whoever takes the lock over also ends our
    /// connection, so that does not go unseen.
    pub async fn keep_hold(&mut self, span: Duration) -> Result<()> {
        match self.lease {
            Some(lease) if lease.span >= span && lease.renewed.elapsed() < RENEWAL_LASTS => Ok(()),
            _ => self.hold(span).await,
        }
    }

    pub(super) fn holds_lease(&self) -> bool {
        self.lease.is_some()
    }

    pub async fn take_lease(&mut self, span: Duration, force: bool) -> Result<()> {
        let (we, role, began) = (Holder::we(self.role()), self.role(), Instant::now());
        let (mut displace, mut deserted_since) = (String::new(), None);
        loop {
            let command = Command::new("take the lock", TAKE_SCRIPT)
                .arg(&self.config.state_dir)
                .arg(serde_json::to_string(&we)?)
                .arg((span + MARGIN).as_secs());
            let answer = self.run(command.arg(&displace)).await?;
            match answer.trim() {
                "" => {
                    self.lease = Some(Lease { renewed: began, span });
                    return Ok(());
                }
                "busy" if began.elapsed() > LONGEST_COMMAND => {
                    return Err(fatal(format!(
                        "an earlier connection to the {role} still runs a command; try again later"
                    )));
                }
                "busy" => {
                    sleep(BUSY_POLL).await;
                    continue;
                }
                answer if let Some(path) = answer.strip_prefix("foreign ") => {
                    self.lease = None;
                    return Err(fatal(format!(
                        "{path} on the {role} is not iommu-lab's, and is left alone; set `state_dir` to a folder of its own"
                    )));
                }
                _ => self.lease = None,
            }
            let claim = Claim::parse(answer.trim());
            if claim.holder.as_ref().is_some_and(|other| (&other.who, &other.since) == (&we.who, &we.since)) {
                return Err(fatal(
                    "the DUT and the generator share their files; give each its own `state_dir`",
                ));
            }
            let (holder, process) = (holder_of(claim.text), claim.holder.and_then(|other| other.process));
            let is_alive = process.as_ref().is_some_and(ProcessId::is_running);
            let is_stale = process.as_ref().is_some_and(ProcessId::has_ended)
                || deserted_since
                    .is_some_and(|since: Instant| claim.is_deserted && since.elapsed() > RETURN_LIMIT);
            if displace.is_empty() && (is_stale || force) {
                let how = if is_stale { "stale lock" } else { "lock" };
                ui::note(format_args!("taking over the {how} on the {role}, held by {holder}"));
                displace = claim.text.to_owned();
            } else if displace.is_empty() && claim.is_deserted && !is_alive {
                if deserted_since.is_none() {
                    let wait = ui::roughly(RETURN_LIMIT);
                    ui::note(format_args!(
                        "the {role} is held by {holder}, who is not connected; waiting {wait} to see if that lasts"
                    ));
                    deserted_since = Some(Instant::now());
                }
                interrupt::sleep(RETURN_POLL).await?;
            } else {
                let wait = if claim.left.is_zero() {
                    String::new()
                } else {
                    format!("wait {} for its lock to lapse, or ", ui::roughly(claim.left))
                };
                return Err(fatal(format!(
                    "the {role} is in use by {holder}; if that run is dead, {wait}run `iommu-lab restore --force`"
                )));
            }
        }
    }

    pub async fn release(&mut self) -> Result<()> {
        if self.holds_lease() {
            let command = Command::new("release the lock", RELEASE_SCRIPT).arg(&self.config.state_dir);
            self.run(command.arg(serde_json::to_string(&Holder::we(self.role()))?)).await?;
            self.lease = None;
        }
        Ok(())
    }
}
