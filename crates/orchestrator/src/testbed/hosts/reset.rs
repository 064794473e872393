//! Renews the DUT's buffer pools, which stay shuffled after drops and would raise the next trial's misses.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use iommu_lab_counters::ethtool;

use super::session::HostSession;
use crate::factor::Reset;
use crate::shell::Command;

/// The smallest ring that common drivers take.
const MIN_RING: u32 = 64;

impl HostSession<'_> {
    /// Makes the driver free its buffers. `configure` must follow, and brings new ones.
    pub async fn renew_buffers(&mut self, reset: Reset) -> Result<()> {
        match reset {
            Reset::None => Ok(()),
            Reset::Queues => self.resize_rings().await,
            Reset::Driver => self.rebind().await,
        }
    }

    async fn resize_rings(&mut self) -> Result<()> {
        let Some(size) = self.base.nic.settings.rings.get_mut("rx") else {
            bail!("the driver has no rings to resize")
        };
        let other = if *size / 2 >= MIN_RING { *size / 2 } else { *size * 2 };
        let command = Command::new("resize the rings", r#"ethtool -G "$1" rx "$2" >&2; ethtool -g "$1""#);
        let output = self.host.attempt(command.arg(&self.host.machine.nic).arg(other)).await?;
        match ethtool::sizes(&output.stdout).current.get("rx") {
            Some(now) if now != size => *size = *now,
            _ => bail!("the driver did not resize its rings ({})", output.stderr.trim()),
        }
        Ok(())
    }

    async fn rebind(&mut self) -> Result<()> {
        let command =
            Command::new("rebind the driver", include_str!("rebind.sh")).limit(Duration::from_secs(180));
        let output =
            self.host.attempt(command.args([&self.host.config.sysfs_root, &self.host.machine.nic])).await?;
        self.host.survey().await?;
        self.refresh().await?;
        ensure!(output.status == 0, "cannot rebind the driver: {}", output.stderr.trim());
        Ok(())
    }
}
