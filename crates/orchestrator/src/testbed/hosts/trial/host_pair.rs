//! The DUT and its generator, as far as starting tools and reading counters needs them.

use std::time::Duration;

use anyhow::{Context, Result};
use iommu_lab_types::Role;
use tokio::time::Instant;

use super::LabSession;
use crate::base::each_host::{OfEach, try_on_each};
use crate::base::interrupt;
use crate::host::{Host, KEEPALIVE};
use crate::shell::Command;

pub(super) struct HostPair<'a> {
    pub dut: &'a mut Host,
    pub generator: Option<&'a mut Host>,
}

impl<'a> HostPair<'a> {
    pub fn of(lab: &'a mut LabSession<'_>) -> Self {
        Self { dut: lab.dut.host, generator: lab.generator.as_mut().map(|session| &mut *session.host) }
    }

    pub fn host(&mut self, role: Role) -> Result<&mut Host> {
        match role {
            Role::Dut => Ok(self.dut),
            Role::Generator => self.generator.as_deref_mut().context("the testbed has no generator"),
        }
    }

    /// Does the same work on each host at once.
    pub async fn on_each<T>(&mut self, work: impl AsyncFn(&mut Host) -> Result<T>) -> Result<OfEach<T>> {
        try_on_each(&mut *self.dut, self.generator.as_deref_mut(), work).await
    }

    /// Waits, and meanwhile lets the hosts hear from us, since they stop their jobs after a long silence.
    pub async fn idle_until(&mut self, end: Instant) -> Result<()> {
        while end.saturating_duration_since(Instant::now()) > KEEPALIVE + KEEPALIVE / 4 {
            interrupt::sleep(KEEPALIVE).await?;
            self.on_each(async |host| keep_alive(host, Duration::from_secs(20)).await).await?;
        }
        interrupt::sleep(end.saturating_duration_since(Instant::now())).await
    }
}

/// Runs a command that does nothing, and may take up to `limit`.
pub(super) async fn keep_alive(host: &mut Host, limit: Duration) -> Result<()> {
    host.run(Command::new("keep the connection", "true").limit(limit)).await.map(drop)
}
