//! A host's firewalls, and how each lets the peer reach our ports.

use std::fmt;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use itertools::Itertools;

use super::Knob;
use crate::shell::{Sections, join};

/// The ports that a firewall must let through between the two NICs.
pub const PORTS: RangeInclusive<u16> = 5201..=5712;
/// firewalld's services that distributions turn on, none of which has a port of ours.
const USUAL_SERVICES: [&str; 7] =
    ["cockpit", "dhcpv6-client", "http", "https", "mdns", "samba-client", "ssh"];
/// A zone that has one of these settings may let anything in.
const OPEN_ENDED_SETTINGS: [&str; 4] = ["ACCEPT", "protocols", "rules_str", "source_ports"];

/// Something that filters what comes in by the NIC.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Firewall {
    Firewalld {
        /// The NIC's zone.
        zone: String,
        is_default_zone: bool,
        /// Whether its settings alone show that it keeps our ports closed.
        is_closed: bool,
    },
    /// iptables' chain `INPUT`, which ufw fills too.
    Iptables { is_ufw: bool },
    /// A chain on the input hook, as its family, its table and its name.
    Nftables(String),
}

impl Firewall {
    /// Reads the output of `list-firewalls.sh`.
    pub(super) fn all_in(listing: &Sections<'_>) -> Vec<Self> {
        let mut firewalls = Vec::new();
        if let Some(zone) = listing.words("zone").next() {
            firewalls.push(Self::Firewalld {
                zone: zone.into(),
                is_default_zone: zone == listing.get("default_zone"),
                is_closed: is_zone_closed(listing),
            });
        }
        if !listing.get("iptables").is_empty() {
            firewalls.push(Self::Iptables { is_ufw: listing.get("iptables").contains("-j ufw-") });
        }
        let chains = listing.get("chains").lines().filter(|chain| chain.split(' ').count() == 3);
        firewalls.extend(chains.map(|chain| Self::Nftables(chain.into())));
        firewalls
    }

    pub fn is_known_to_be_closed(&self) -> bool {
        matches!(self, Self::Firewalld { is_closed: true, .. })
    }

    /// Returns the knob that opens our ports to `peer` on `nic`, with runtime rules.
    pub fn opening(&self, nic: &str, peer: Ipv4Addr) -> Knob {
        let kind = match self {
            Self::Firewalld { zone, .. } => format!("firewalld {zone}"),
            Self::Iptables { .. } => "iptables".into(),
            Self::Nftables(chain) => format!("nftables {chain}"),
        };
        Knob::OpenPorts { firewall: kind, nic: nic.into(), peer }
    }

    /// Returns the command with which the user opens them.
    pub fn command_to_open(&self, nic: &str, peer: Ipv4Addr) -> String {
        let (first, last) = (PORTS.start(), PORTS.end());
        let for_both =
            |separator: &str, command: &dyn Fn(&str) -> String| ["tcp", "udp"].map(command).join(separator);
        match self {
            Self::Firewalld { zone, .. } => {
                let rules = for_both(" ", &|protocol| {
                    format!(
                        "--add-rich-rule='rule family=ipv4 source address={peer} port port={first}-{last} protocol={protocol} accept'"
                    )
                });
                format!(
                    "sudo firewall-cmd --permanent --zone={} {rules} && sudo firewall-cmd --reload",
                    join([zone])
                )
            }
            Self::Iptables { is_ufw: true } => for_both(" && ", &|protocol| {
                format!("sudo ufw allow in on {nic} from {peer} to any port {first}:{last} proto {protocol}")
            }),
            Self::Iptables { is_ufw: false } => for_both(" && ", &|protocol| {
                format!(
                    "sudo iptables -I INPUT -i {nic} -s {peer} -p {protocol} --dport {first}:{last} -j ACCEPT"
                )
            }),
            Self::Nftables(chain) => format!(
                "sudo nft insert rule {} 'iifname \"{nic}\" ip saddr {peer} meta l4proto {{ tcp, udp }} th dport {first}-{last} accept'",
                join(chain.split(' '))
            ),
        }
    }
}

impl fmt::Display for Firewall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Firewalld { zone, .. } => write!(f, "firewalld's zone {zone}"),
            Self::Iptables { is_ufw: true } => f.write_str("ufw"),
            Self::Iptables { is_ufw: false } => f.write_str("iptables"),
            Self::Nftables(chain) => write!(f, "nftables' chain \"{chain}\""),
        }
    }
}

/// Whether nothing in firewalld's answers could let the first of our ports through.
fn is_zone_closed(listing: &Sections<'_>) -> bool {
    // busctl prints each string in quotes.
    let strings = |section: &str| listing.get(section).split('"').skip(1).step_by(2).collect_vec();
    let has_our_port = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        matches!((first.parse(), last.parse()), (Ok(first), Ok(last)) if (first..=last).contains(PORTS.start()))
    };
    let settings = strings("zone_settings");
    // A zone that is bound to the peer's address comes before the NIC's.
    let has_zone_by_source =
        listing.get("active_zones").split("\"sources\" ").skip(1).any(|rest| !rest.starts_with('0'));
    !settings.is_empty()
        && !settings.iter().any(|text| OPEN_ENDED_SETTINGS.contains(text) || has_our_port(text))
        && strings("services").iter().all(|service| USUAL_SERVICES.contains(service))
        && !has_zone_by_source
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::shell::testing::sections;

    fn is_closed(settings: &str, services: &str, sources: &str) -> bool {
        let listing = sections(&[
            ("zone", "public"),
            ("zone_settings", &format!(r#"a{{sv}} 10 "short" s "Public" {settings} "masquerade" b false"#)),
            ("services", &format!(r#"as 2 "ssh" {services}"#)),
            (
                "active_zones",
                &format!(r#"a{{sa{{sas}}}} 1 "public" 2 "interfaces" 1 "ens1" "sources" {sources}"#),
            ),
        ]);
        Firewall::all_in(&Sections::of(&listing))[0].is_known_to_be_closed()
    }

    #[test]
    fn a_zone_counts_as_closed_only_if_nothing_in_it_could_open_our_ports() {
        assert!(is_closed(r#""target" s "default""#, r#""cockpit""#, "0"));
        assert!(!is_closed(r#""target" s "ACCEPT""#, "", "0"));
        assert!(!is_closed(r#""rules_str" as 1 "rule family=\"ipv4\" accept""#, "", "0"));
        assert!(!is_closed("", r#""our-lab""#, "0"));
        assert!(!is_closed("", "", r#"1 "10.0.0.0/8""#));
    }

    proptest! {
        #![proptest_config(crate::base::testing::seeded())]

        #[test]
        fn a_range_of_ports_counts_if_it_has_ours(first in 5100..5300_u16, length in 0..200_u16) {
            let last = first + length;
            let settings = format!(r#""ports" a(ss) 1 "{first}-{last}" "tcp""#);
            prop_assert_eq!(is_closed(&settings, "", "0"), first > 5201 || last < 5201);
        }
    }
}
