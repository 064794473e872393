//! What changed on a host during a trial, from `ip -o monitor link address` and `nft monitor`.

use std::net::Ipv4Addr;

/// A change of the NIC under test that interrupts or reshapes its traffic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NicChange {
    LinkDown,
    AddressRemoved,
    /// The MTU was set to this size.
    Mtu(u32),
}

/// Returns the first such change of a NIC that was up, with this address and MTU. The kernel also
/// announces a link whose state stays the same, and IPv6's own addresses come and go; neither counts.
pub fn nic_change(events: &str, address: Ipv4Addr, mtu: u32) -> Option<NicChange> {
    let own_address = format!("{address}/");
    events.lines().find_map(|line| {
        let after = |label: &str| line.split_whitespace().skip_while(|word| *word != label).nth(1);
        let is_deleted = line.starts_with("Deleted ");
        if let Some(changed) = after("inet") {
            let is_ours = format!("{changed}/").starts_with(&own_address);
            return (is_deleted && is_ours).then_some(NicChange::AddressRemoved);
        }
        let flags = line.split_once('<')?.1.split_once('>')?.0;
        if is_deleted || !flags.split(',').any(|flag| flag == "LOWER_UP") {
            return Some(NicChange::LinkDown);
        }
        after("mtu")?.parse().ok().filter(|now| *now != mtu).map(NicChange::Mtu)
    })
}

/// Whether any of the firewall's rules or sets were changed, with nft or with iptables on top of it.
pub fn has_firewall_changed(events: &str) -> bool {
    events.contains("# new generation")
}

#[cfg(test)]
mod tests {
    use super::*;

    const UP: &str = "3: data@if2: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1500 qdisc noqueue state UP\n";

    #[test]
    fn only_what_bears_on_our_traffic_is_a_change() {
        let change = |events: &str| nic_change(events, Ipv4Addr::new(10, 0, 0, 1), 1500);
        let harmless = [
            UP,
            "Deleted 3: data    inet6 fe80::1/64 scope link \\       valid_lft forever\n",
            "Deleted 3: data    inet 10.0.0.11/24 scope global data\\       valid_lft forever\n",
            "3: data    inet 10.0.0.1/24 scope global dynamic data\\       valid_lft 600sec\n",
            "# new generation 7 by process 412 (nft)\n",
        ];
        assert_eq!(change(&harmless.concat()), None);
        assert!(has_firewall_changed(&harmless.concat()) && !has_firewall_changed(UP));

        let and_back = |event: String| change(&(event + UP));
        assert_eq!(and_back(UP.replace(",LOWER_UP", "")), Some(NicChange::LinkDown));
        assert_eq!(and_back(UP.replace("1500", "1400")), Some(NicChange::Mtu(1400)));
        assert_eq!(and_back(harmless[2].replace(".11/", ".1/")), Some(NicChange::AddressRemoved));
    }
}
