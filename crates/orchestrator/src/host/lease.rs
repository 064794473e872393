//! The lock that keeps a second run off a host.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Host;
use crate::factor::Role;
use crate::process::ProcessId;
use crate::shell::Command;
use crate::trouble::fatal;
use crate::{run_folder, ui};

/// Added to the time that the next step is known to take.
const MARGIN: Duration = Duration::from_secs(10 * 60);

#[derive(Serialize, Deserialize)]
struct Holder {
    who: String,
    since: String,
    role: Role,
    process: Option<ProcessId>,
}

impl Holder {
    fn we(role: Role) -> Self {
        static SINCE: LazyLock<String> = LazyLock::new(run_folder::now);
        let user =
            nix::unistd::User::from_uid(nix::unistd::Uid::current()).ok().flatten().map(|user| user.name);
        let machine = nix::unistd::gethostname().unwrap_or_default();
        let who =
            format!("{}@{} (process {})", user.unwrap_or_default(), machine.display(), std::process::id());
        Self { who, since: SINCE.clone(), role, process: ProcessId::of(std::process::id()) }
    }
}

impl Host {
    /// Takes the lock, or renews it, for a step that lasts up to `span`.
    pub async fn hold(&mut self, span: Duration) -> Result<()> {
        self.take_lease(span, false).await
    }

    pub async fn take_lease(&mut self, span: Duration, force: bool) -> Result<()> {
        let (we, role) = (Holder::we(self.role()), self.role());
        let mut displace = String::new();
        loop {
            let command = Command::new("take the lock", include_str!("scripts/lease.sh"));
            let command = command
                .arg(&self.config.state_dir)
                .arg(serde_json::to_string(&we)?)
                .arg((span + MARGIN).as_secs());
            let answer = self.run(command.arg(&displace)).await?;
            self.holds_lease = answer.trim().is_empty();
            let Some((seconds, text)) = answer.trim().split_once('\n') else { return Ok(()) };
            let other = serde_json::from_str::<Holder>(text).ok();
            if other.as_ref().is_some_and(|other| (&other.who, &other.since) == (&we.who, &we.since)) {
                return Err(fatal(
                    "the DUT and the generator share their files; give each its own `state_dir`",
                ));
            }
            let is_stale =
                other.as_ref().and_then(|other| other.process.as_ref()).is_some_and(ProcessId::has_ended);
            if !displace.is_empty() || !(is_stale || force) {
                let holder = other
                    .map_or_else(|| text.to_owned(), |other| format!("{} since {}", other.who, other.since));
                let left = ui::roughly(Duration::from_secs(seconds.parse().unwrap_or_default()));
                return Err(fatal(format!(
                    "the {role} is in use by {holder}; if that run is dead, wait {left} for its lock to lapse, or run `iommu-lab restore --force`"
                )));
            }
            displace = text.to_owned();
        }
    }

    pub async fn release(&mut self) -> Result<()> {
        if self.holds_lease {
            let script = r#"rm -f "$1/lock"; rmdir "$1/jobs" "$1" 2>/dev/null; exit 0"#;
            self.run(Command::new("release the lock", script).arg(&self.config.state_dir)).await?;
            self.holds_lease = false;
        }
        Ok(())
    }
}
