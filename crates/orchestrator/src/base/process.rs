//! Processes of this machine, as `/proc` shows them.

use std::fs;

use serde::{Deserialize, Serialize};

/// Identifies one process for good. A PID alone does not, since the kernel reuses it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: u32,
    started: String,
    /// The boot and the PID namespace within which `pid` means anything.
    scope: String,
}

impl ProcessId {
    /// Returns `None` if the process has ended.
    pub fn of(pid: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        fields.next().filter(|state| *state != "Z")?;
        Some(Self { pid, started: fields.nth(18)?.to_owned(), scope: scope()? })
    }

    pub fn is_running(&self) -> bool {
        Self::of(self.pid).as_ref() == Some(self)
    }

    /// Whether it is known to have ended. Of a process on another machine that cannot be known.
    pub fn has_ended(&self) -> bool {
        scope().as_ref() == Some(&self.scope) && !self.is_running()
    }
}

/// Describes this process by user, machine and PID, so that a person can find it.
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

/// Whether this process was started with SIGHUP ignored, as by `nohup`.
pub fn ignores_hangup() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & 1 == 1)
}
