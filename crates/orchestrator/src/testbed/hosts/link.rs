//! Applies a point to both ends, and checks the link between them.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Result, bail};
use iommu_lab_types::{Settings, column};
use tokio::join;

use super::LabSession;
use super::session::HostSession;
use crate::base::error::{both, unsupported};
use crate::host::Reach;

/// A switch that runs spanning tree blocks a port for up to 50 s after its link comes up.
const AFTER_A_CHANGE: Duration = Duration::from_secs(60);
const WHEN_UNCHANGED: Duration = Duration::from_secs(5);
const MAX_SETTLINGS: usize = 3;
const SMALLEST_MTU: u32 = 68;

impl LabSession<'_> {
    /// Fails if the two NICs do not reach each other at all.
    pub(super) async fn check_reach(&mut self) -> Result<()> {
        let changed = self.apply(&Settings::new()).await?;
        let patience = if changed { AFTER_A_CHANGE } else { WHEN_UNCHANGED };
        self.check_link(SMALLEST_MTU, patience).await
    }

    pub(super) async fn configure(&mut self, point: &Settings) -> Result<()> {
        both(join!(self.dut.retune_host(), self.generator.retune_host()))?;
        both(join!(self.dut.tune_cpus(point), self.generator.tune_cpus(point)))?;
        *self.is_link_checked &= self.check_speed(point).is_ok();
        self.apply(point).await?;
        both(join!(self.dut.tune(point), self.generator.tune(point)))?;
        for _ in 0..MAX_SETTLINGS {
            if *self.is_link_checked {
                break;
            }
            self.check_link(self.path_mtu(), AFTER_A_CHANGE).await?;
            *self.is_link_checked = true;
            // A link that comes up can change what either end has set, as it does to pause frames.
            both(join!(self.dut.refresh(), self.generator.refresh()))?;
            self.apply(point).await?;
        }
        self.check_speed(point).map_err(unsupported)
    }

    fn check_speed(&self, point: &Settings) -> Result<(), String> {
        self.dut.check_speed(point).and(self.generator.check_speed(point))
    }

    /// The smaller of the two ends' MTUs, as last read.
    pub(super) fn path_mtu(&self) -> u32 {
        self.dut.base.nic.settings.mtu.min(self.generator.base.nic.settings.mtu)
    }

    async fn apply(&mut self, point: &Settings) -> Result<bool> {
        let was_checked = std::mem::take(self.is_link_checked);
        let (dut, generator) = both(join!(self.dut.configure(point), self.generator.configure(point)))?;
        *self.is_link_checked = was_checked && !dut && !generator;
        Ok(dut || generator)
    }

    async fn check_link(&mut self, mtu: u32, patience: Duration) -> Result<()> {
        let (dut, generator) = (self.dut.base.address, self.generator.base.address);
        both(join!(
            ping(&mut self.dut, generator, mtu, patience),
            ping(&mut self.generator, dut, mtu, patience)
        ))
        .map(drop)
    }
}

async fn ping(session: &mut HostSession<'_>, peer: Ipv4Addr, mtu: u32, patience: Duration) -> Result<()> {
    let (role, nic) = (session.role(), session.host.machine.nic.clone());
    if std::mem::take(&mut session.base.has_changed_mtu) {
        session.host.forget_path_mtus().await?;
    }
    match session.host.reach(peer, mtu, patience).await? {
        Reach::Ok => Ok(()),
        Reach::SmallOnly => Err(unsupported(format!(
            "{}={mtu}: the path from the {role} drops packets of that size; raise the MTU of the switch",
            column::MTU
        ))),
        Reach::Unrouted => bail!(
            "the {role} does not route {peer} through {nic}; give the two NICs addresses in a subnet of their own"
        ),
        Reach::Silent => bail!(
            "{peer} does not answer pings from {nic} on the {role}; check the cable, the addresses and the firewall"
        ),
    }
}
