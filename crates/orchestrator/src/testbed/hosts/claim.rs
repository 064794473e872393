//! Keeps a host's own services from getting between the two NICs: its network manager, and its firewall.

use std::net::Ipv4Addr;

use anyhow::{Result, bail};

use super::session::InitialState;
use crate::host::{Firewall, Host, Knob, Nic, manager};

/// A run's hold on one host's NIC. A reboot ends it, and so does a driver that is bound again.
pub(super) struct Claim {
    peer: Ipv4Addr,
    /// The boot and the interface's number for which it was last made.
    made_for: Option<(String, Option<u32>)>,
    /// Whether the NIC has been taken from a manager, so that its lease is ours to keep up.
    pub has_taken_nic: bool,
}

impl Claim {
    pub fn new(peer: Ipv4Addr) -> Self {
        Self { peer, made_for: None, has_taken_nic: false }
    }

    /// Has the next `make` look again, as after a trial that may have failed for a service's restart.
    pub fn forget(&mut self) {
        self.made_for = None;
    }

    /// Takes the NIC from its manager, and opens the firewall if the testbed file allows that. Does nothing
    /// if that still holds. `nic` is the last reading, which it brings up to date. Returns true if the NIC changed.
    pub async fn make(&mut self, host: &mut Host, initial: &InitialState, nic: &mut Nic) -> Result<bool> {
        let interface = Some((host.machine.boot_id.clone(), nic.index));
        if self.made_for == interface {
            return Ok(false);
        }
        let is_taken = initial.may_change_nic() && manager::take_nic(host).await?;
        if is_taken {
            self.has_taken_nic = true;
            host.nic().keep_lease(&initial.nic.lease).await?;
            keep_zone(host, &initial.firewalls).await?;
            *nic = host.nic().read().await?;
        }
        if host.config.open_firewall {
            open_ports(host, self.peer).await?;
        }
        self.made_for = interface;
        Ok(is_taken)
    }
}

/// NetworkManager takes a NIC out of its profile's zone when it lets go of it. The default zone may be stricter.
async fn keep_zone(host: &mut Host, as_found: &[Firewall]) -> Result<()> {
    for firewall in as_found {
        if let Firewall::Firewalld { zone, is_default_zone: false, .. } = firewall {
            let binding = Knob::Zone(host.machine.interface.name.clone()).at(zone);
            host.knobs().set(&[binding]).await?;
        }
    }
    Ok(())
}

async fn open_ports(host: &mut Host, peer: Ipv4Addr) -> Result<()> {
    let nic = host.machine.interface.name.clone();
    for firewall in host.inspect().firewalls().await? {
        let opening = [firewall.opening(&nic, peer).at("open")];
        if let Some((_, problem)) = host.knobs().set(&opening).await?.mismatch(&opening) {
            bail!(
                "cannot open our ports in {firewall} on the {}: {problem}; run `iommu-lab provision`, or remove open_firewall and run there `{}`",
                host.role(),
                firewall.command_to_open(&nic, peer)
            );
        }
    }
    Ok(())
}
