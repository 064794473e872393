//! The link between the two NICs.

use std::time::Duration;

use anyhow::Result;

use super::{Finding, Level};
use crate::host::{Host, Nic, Reachability, manager};

const PATIENCE: Duration = Duration::from_secs(3);

/// Checks the link as `host` sees it. `peer` is the other end, if that could be read.
pub async fn between(host: &mut Host, nic: &Nic, peer: Option<(&Host, &Nic)>) -> Result<Vec<Finding>> {
    let name = host.machine.interface.name.clone();
    if !nic.settings.up {
        return Ok(vec![Finding::warning(
            "link",
            format!("{name} is down, so its link is untested; a run brings it up"),
            "run `iommu-lab provision`",
        )]);
    }
    let is_real = |host: &Host| !host.machine.interface.is_software;
    let peer_speed = peer.filter(|(peer, _)| is_real(peer) && is_real(host)).and_then(|(_, nic)| nic.speed);
    let check_cable =
        format!("check the cable and the switch's port; `sudo ethtool {name}` shows what was agreed");
    let mut findings = vec![match (nic.speed, peer_speed) {
        _ if !nic.has_carrier => {
            // A cable between two NICs has no carrier while either is down.
            let level = Level::blocking_if(peer.is_some_and(|(_, nic)| nic.settings.up));
            return Ok(vec![Finding::new(level, "link", format!("{name} has no carrier"), check_cable)]);
        }
        (Some(own), Some(other)) if own < other => Finding::warning(
            "link",
            format!("{name} runs at {} Gbps, and the other end at {}", own.0, other.0),
            check_cable,
        ),
        (Some(own), _) if is_real(host) && nic.top_speed.is_some_and(|top| own < top) => {
            let top = nic.top_speed.unwrap_or(own);
            Finding::warning(
                "link",
                format!("{name} runs at {} Gbps, and can do {}", own.0, top.0),
                check_cable,
            )
        }
        (Some(own), _) => Finding::ok("link", format!("{} Gbps, MTU {}", own.0, nic.settings.mtu)),
        (None, _) => Finding::ok("link", format!("up, MTU {}; the driver gives no speed", nic.settings.mtu)),
    }];
    let Some((peer, peer_nic)) = peer else { return Ok(findings) };
    let is_ready = !nic.ipv4.is_empty()
        && !peer_nic.ipv4.is_empty()
        && peer_nic.settings.up
        && host.machine.tools.contains("ping");
    let (Some(address), true) = (peer_nic.traffic_address(&peer.config, &peer.machine), is_ready) else {
        // `provision` gives no address to a NIC that a manager has. The preflight lists that link as untested.
        let waits_for_a_run = nic.ipv4.is_empty() && manager::of_nic(host).await?.is_some();
        if waits_for_a_run || (!nic.ipv4.is_empty() && peer_nic.ipv4.is_empty()) {
            return Ok(findings);
        }
        findings.push(Finding::warning(
            "reach",
            "untested, until both NICs are up with addresses",
            "run `iommu-lab provision`",
        ));
        return Ok(findings);
    };
    let mtu = nic.settings.mtu.min(peer_nic.settings.mtu);
    let role = peer.role();
    let error = |message: String, fix: String| Finding::new(Level::Error, "reach", message, fix);
    findings.push(match host.nic().ping(address, mtu, PATIENCE).await? {
        Reachability::Ok => Finding::ok("reach", format!("the {role} answers at {address}, to packets of {mtu} bytes")),
        Reachability::SmallOnly => Finding::warning(
            "reach",
            format!("the path drops packets of {mtu} bytes"),
            format!("raise the MTU of the switch, or run `sudo ip link set {name} mtu 1500`"),
        ),
        Reachability::Unrouted => error(
            format!("{address} is not routed through {name}"),
            format!("give the two NICs a subnet of their own, or run `sudo ip route add {address} dev {name}`"),
        ),
        Reachability::Silent if peer.config.open_firewall => Finding::warning(
            "reach",
            format!("the {role} does not answer pings at {address}, which a run may cure when it opens the firewall"),
            format!("if it does not, check that these two ports are joined (`sudo ethtool -p {name}` blinks this one)"),
        ),
        Reachability::Silent => error(
            format!("the {role} does not answer pings at {address}"),
            format!("check that these two ports are joined (`sudo ethtool -p {name}` blinks this one), and the firewall"),
        ),
    });
    Ok(findings)
}
