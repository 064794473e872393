//! The host's own services that come between the two NICs: its network manager and its firewall.

use std::net::Ipv4Addr;

use anyhow::Result;

use super::Finding;
use crate::host::{Host, PORTS, manager};

pub(super) async fn manager(host: &mut Host) -> Result<Option<Finding>> {
    let Some(manager) = manager::of_nic(host).await? else { return Ok(None) };
    let interface = &host.machine.interface;
    let during_a_run =
        if interface.carries_ssh { "keeps it, since it carries SSH" } else { "gets it back after a run" };
    Ok(Some(Finding::ok("manager", format!("{manager} has {}, and {during_a_run}", interface.name))))
}

/// Names each firewall that stands before our ports. Whether a flow gets through is the preflight's to find.
pub async fn firewalls(host: &mut Host, peer: Ipv4Addr) -> Result<Vec<Finding>> {
    let ports = format!("ports {} to {}", PORTS.start(), PORTS.end());
    let mut findings = Vec::new();
    for firewall in host.inspect().firewalls().await? {
        let command = firewall.command_to_open(&host.machine.interface.name, peer);
        findings.push(if host.config.open_firewall {
            Finding::ok(
                "firewall",
                format!("a run opens {ports} to {peer} in {firewall}, and closes them again"),
            )
        } else if firewall.is_known_to_be_closed() {
            Finding::warning(
                "firewall",
                format!("{firewall} keeps {ports} closed, so no workload can listen on this host"),
                format!("put open_firewall = true at the top of the testbed file, or run there `{command}`"),
            )
        } else {
            Finding::ok("firewall", format!("{firewall} filters what comes in"))
        });
    }
    Ok(findings)
}
