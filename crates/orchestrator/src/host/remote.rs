//! Runs commands on a host, and turns their failures into messages.

use anyhow::{Result, bail};
use iommu_lab_types::Role;

use crate::shell::{Command, Output, Shell};

/// The exit status of `timeout` when its command ended on SIGTERM.
pub(super) const TIMED_OUT: i32 = 124;
/// The exit status of `timeout` when its command had to be killed.
const KILLED: i32 = 137;

/// The connection to a host.
pub struct Remote {
    role: Role,
    shell: Box<dyn Shell>,
}

impl Remote {
    pub(super) fn new(role: Role, shell: Box<dyn Shell>) -> Self {
        Self { role, shell }
    }

    pub fn role(&self) -> Role {
        self.role
    }

    /// Drops any connection and makes a new one.
    pub(super) async fn connect(&mut self) -> Result<()> {
        self.shell.connect().await
    }

    /// Runs a command, and returns its output whatever its exit status.
    pub async fn attempt(&mut self, command: Command) -> Result<Output> {
        self.shell.run(&command).await
    }

    /// Runs a command that must succeed, and returns its standard output.
    pub async fn run(&mut self, command: Command) -> Result<String> {
        let Output { status, stdout, stderr } = self.shell.run(&command).await?;
        let cause = match status {
            0 => return Ok(stdout),
            TIMED_OUT | KILLED => format!("it was ended at its limit of {} s", command.limit.as_secs()),
            _ if stderr.trim().is_empty() => format!("exit status {status}"),
            _ => stderr.trim().replace('\n', "; "),
        };
        bail!("cannot {} on the {}: {cause}", command.purpose, self.role)
    }
}
