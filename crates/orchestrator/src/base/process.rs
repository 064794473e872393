//! Processes of this machine, as `/proc` shows them.

use std::fs;

use serde::{Deserialize, Serialize};

/// Names one process for good: its number alone can be given to another.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: u32,
    started: String,
    /// The boot and the PID namespace within which `pid` means anything.
    scope: String,
}

impl ProcessId {
    /// `None` once the process has ended.
    pub fn of(pid: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        fields.next().filter(|state| *state != "Z")?;
        Some(Self { pid, started: fields.nth(18)?.to_owned(), scope: scope()? })
    }

    pub fn is_running(&self) -> bool {
        Self::of(self.pid).as_ref() == Some(self)
    }

    /// False for a process of another machine, of which nothing is known.
    pub fn has_ended(&self) -> bool {
        scope().as_ref() == Some(&self.scope) && !self.is_running()
    }
}

/// This process, as people would look for it.
pub fn who() -> String {
    let user = nix::unistd::User::from_uid(nix::unistd::Uid::current()).ok().flatten().map(|user| user.name);
    let machine = nix::unistd::gethostname().unwrap_or_default();
    format!("{}@{} (process {})", user.unwrap_or_default(), machine.display(), std::process::id())
}

pub fn boot_id() -> Option<String> {
    Some(fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().to_owned())
}

fn scope() -> Option<String> {
    Some(format!("{} {}", boot_id()?, fs::read_link("/proc/self/ns/pid").ok()?.display()))
}

pub fn ignores_hangup() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & 1 == 1)
}
