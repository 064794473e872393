//! Applies a point to both hosts, and checks the link between them.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Result, bail};
use iommu_lab_types::{Role, Settings, column};

use super::session::HostSession;
use crate::base::each_host::{OfEach, try_on_each};
use crate::base::error::unsupported;
use crate::host::Reachability;

/// A switch that runs spanning tree blocks a port for up to 50 s after its link comes up.
const PATIENCE_AFTER_A_CHANGE: Duration = Duration::from_secs(60);
const PATIENCE_WHEN_UNCHANGED: Duration = Duration::from_secs(5);
/// How often a point is applied again because the link, in coming up, changed it.
const MAX_PASSES: usize = 3;
/// Every IPv4 path carries packets of this size.
const SMALLEST_MTU: u32 = 68;

pub(super) struct Link<'a, 'session> {
    pub dut: &'a mut HostSession<'session>,
    /// Without one there is no link, and only the DUT is given the point.
    pub generator: Option<&'a mut HostSession<'session>>,
    /// Whether packets of the present MTU have crossed the link since it last changed.
    pub is_checked: &'a mut bool,
}

impl<'session> Link<'_, 'session> {
    /// Notes that the link may have gone down, so that the next `configure` checks it.
    pub fn mark_unchecked(&mut self) {
        *self.is_checked = false;
    }

    /// Brings both NICs up, and fails if they do not reach each other at all.
    pub async fn check_reachable(&mut self) -> Result<()> {
        let has_changed = self.apply_to_nics(&Settings::new()).await?;
        let patience = if has_changed { PATIENCE_AFTER_A_CHANGE } else { PATIENCE_WHEN_UNCHANGED };
        self.ping_both_ways(SMALLEST_MTU, patience).await
    }

    /// Applies all of a point that takes no reboot, and returns once packets of its MTU cross the link.
    pub async fn configure(&mut self, point: &Settings) -> Result<()> {
        self.on_each(async |session| session.tuner().retune_after_boot().await).await?;
        self.on_each(async |session| session.tuner().apply_smt(point).await).await?;
        if self.check_speed(point).is_err() {
            // The link is about to be trained at another speed.
            self.mark_unchecked();
        }
        self.apply_to_nics(point).await?;
        self.on_each(async |session| session.tuner().apply(point).await).await?;
        for _ in 0..MAX_PASSES {
            let (Some(generator), false) = (&self.generator, *self.is_checked) else { break };
            let mtu = self.dut.nic().settings.mtu.min(generator.nic().settings.mtu);
            self.ping_both_ways(mtu, PATIENCE_AFTER_A_CHANGE).await?;
            *self.is_checked = true;
            // A link that comes up can change what either end has set, as it does to pause frames.
            self.on_each(async |session| session.refresh().await).await?;
            self.apply_to_nics(point).await?;
        }
        self.check_speed(point).map_err(unsupported)
    }

    fn check_speed(&self, point: &Settings) -> Result<(), String> {
        self.dut.readback().check_speed(point)?;
        self.generator.iter().try_for_each(|generator| generator.readback().check_speed(point))
    }

    async fn on_each<T>(
        &mut self,
        work: impl AsyncFn(&mut HostSession<'session>) -> Result<T>,
    ) -> Result<OfEach<T>> {
        try_on_each(&mut *self.dut, self.generator.as_deref_mut(), work).await
    }

    /// Returns true if either NIC changed.
    async fn apply_to_nics(&mut self, point: &Settings) -> Result<bool> {
        // If this fails halfway, the link stays marked as unchecked.
        let was_checked = std::mem::take(self.is_checked);
        let (dut_changed, generator_changed) =
            self.on_each(async |session| session.nic_setup().apply(point).await).await?;
        let has_changed = dut_changed || generator_changed == Some(true);
        *self.is_checked = was_checked && !has_changed;
        Ok(has_changed)
    }

    async fn ping_both_ways(&mut self, mtu: u32, patience: Duration) -> Result<()> {
        let dut_address = self.dut.initial().address;
        let Some(generator_address) = self.generator.as_ref().map(|generator| generator.initial().address)
        else {
            return Ok(());
        };
        let ping_peer = async |session: &mut HostSession<'session>| {
            let peer = if session.role() == Role::Dut { generator_address } else { dut_address };
            ping(session, peer, mtu, patience).await
        };
        self.on_each(ping_peer).await.map(drop)
    }
}

async fn ping(session: &mut HostSession<'_>, peer: Ipv4Addr, mtu: u32, patience: Duration) -> Result<()> {
    session.nic_setup().forget_stale_path_mtus().await?;
    let reachability = session.host.nic().ping(peer, mtu, patience).await?;
    let role = session.role();
    let nic = &session.host.machine.interface.name;
    match reachability {
        Reachability::Ok => Ok(()),
        Reachability::SmallOnly => Err(unsupported(format!(
            "{}={mtu}: the path from the {role} drops packets of that size; raise the MTU of the switch",
            column::MTU
        ))),
        Reachability::Unrouted => bail!(
            "the {role} does not route {peer} through {nic}; give the two NICs addresses in a subnet of their own"
        ),
        Reachability::Silent => bail!(
            "{peer} does not answer pings from {nic} on the {role}; check the cable, the addresses and the firewall"
        ),
    }
}
