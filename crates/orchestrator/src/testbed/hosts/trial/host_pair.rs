//! The two hosts, as far as starting tools and reading counters needs them.

use std::time::Duration;

use anyhow::Result;
use iommu_lab_types::Role;
use tokio::join;
use tokio::time::Instant;

use super::LabSession;
use crate::base::error::both;
use crate::base::interrupt;
use crate::host::{Host, KEEPALIVE};
use crate::shell::Command;

pub(super) struct HostPair<'a> {
    pub dut: &'a mut Host,
    pub generator: &'a mut Host,
}

impl<'a> HostPair<'a> {
    pub fn of(lab: &'a mut LabSession<'_>) -> Self {
        Self { dut: lab.dut.host, generator: lab.generator.host }
    }

    pub fn host(&mut self, role: Role) -> &mut Host {
        match role {
            Role::Dut => self.dut,
            Role::Generator => self.generator,
        }
    }

    /// Does the same work on both hosts at once, and returns the DUT's result first.
    pub async fn on_both<T>(&mut self, work: impl AsyncFn(&mut Host) -> Result<T>) -> Result<(T, T)> {
        both(join!(work(self.dut), work(self.generator)))
    }

    /// Waits, and meanwhile lets the hosts hear from us, since they stop their jobs after a long silence.
    pub async fn idle_until(&mut self, end: Instant) -> Result<()> {
        while end.saturating_duration_since(Instant::now()) > KEEPALIVE + KEEPALIVE / 4 {
            interrupt::sleep(KEEPALIVE).await?;
            self.on_both(async |host| keep_alive(host, Duration::from_secs(20)).await).await?;
        }
        interrupt::sleep(end.saturating_duration_since(Instant::now())).await
    }
}

/// Runs a command that does nothing, and may take up to `limit`.
pub(super) async fn keep_alive(host: &mut Host, limit: Duration) -> Result<()> {
    host.run(Command::new("keep the connection", "true").limit(limit)).await.map(drop)
}
