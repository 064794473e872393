//! A NIC's settings and limits, as read from the host.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use indexmap::IndexMap;
use iommu_lab_counters::ethtool::{self, Feature};
use iommu_lab_types::{Gbps, IommuMode};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::host::{HostConfig, Machine};
use crate::shell::Sections;

/// Below this MTU the kernel takes IPv6 off an interface, with its addresses, routes and sysctls.
pub const IPV6_MIN_MTU: u32 = 1280;

/// What can be set. It is journalled whole, so a change here is a change of the journal's format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NicSettings {
    pub up: bool,
    pub mtu: u32,
    /// The addresses, with their prefix lengths. Leased ones are left to their DHCP client.
    pub addresses: Vec<String>,
    /// The routes that were added by hand, as `ip route` shows them.
    pub routes: Vec<String>,
    /// The requested state of each feature that can change, by its name in `ethtool -k`.
    pub features: BTreeMap<String, bool>,
    pub rings: BTreeMap<String, u32>,
    pub channels: BTreeMap<String, u32>,
    pub pause: BTreeMap<String, bool>,
    /// Interrupt moderation, by the options of `ethtool -C`.
    pub moderation: BTreeMap<String, String>,
    /// The figures that adaptive moderation hides, which hold again once it is off. Since format 4.
    #[serde(default)]
    pub resting_moderation: BTreeMap<String, String>,
    pub private_flags: BTreeMap<String, bool>,
    /// The CPUs of each interrupt, by position, since their numbers differ from boot to boot.
    pub irq_cpus: Vec<String>,
    pub irqbalance: bool,
    /// The CPUs to spread the interrupts over, in place of `irq_cpus`.
    #[serde(skip)]
    pub pinned_to: Option<Vec<u32>>,
}

/// What a DHCP client has given a NIC. It ends with the client, so a run that takes the NIC keeps it up.
#[derive(Debug, Clone, Default)]
pub struct Lease {
    /// The IPv4 addresses, with their prefix lengths.
    pub addresses: Vec<String>,
    /// The routes, as `ip route` shows them.
    pub routes: Vec<String>,
}

/// One reading of a NIC.
#[derive(Debug, Clone)]
pub struct Nic {
    /// The kernel's number for the interface, which is new after its driver was bound again.
    pub index: Option<u32>,
    pub settings: NicSettings,
    pub features: IndexMap<String, Feature>,
    pub mtu_range: RangeInclusive<u32>,
    pub max_rings: BTreeMap<String, u32>,
    pub max_channels: BTreeMap<String, u32>,
    pub rx_queues: u32,
    pub irqs: Vec<u32>,
    pub ipv4: Vec<Ipv4Addr>,
    pub lease: Lease,
    pub mac: String,
    pub has_carrier: bool,
    pub speed: Option<Gbps>,
    pub top_speed: Option<Gbps>,
    /// The mode of the device under test, be that the NIC or a disk, when this was read.
    pub iommu: Option<IommuMode>,
    /// Whether the NIC is software, and so has no physical port whose settings could be hidden from us.
    pub is_software: bool,
    /// The output that all this was read from.
    pub raw: String,
}

impl Nic {
    /// Reads the output of `read-nic.sh`. Returns `None` if it lacks the link's flags or its MTU.
    pub fn parse(raw: &str, machine: &Machine) -> Option<Self> {
        let sections = Sections::of(raw);
        let link =
            |key: &str| sections.words("link").skip_while(|word| *word != key).nth(1)?.parse::<u32>().ok();
        let address =
            |line: &str| line.split_whitespace().nth(3).filter(|word| word.contains('/')).map(String::from);
        let addresses = || sections.raw("addresses").lines();
        let is_by_hand = |route: &&str| {
            // `ip route add ... dev` takes neither several next hops nor a next-hop object as they are shown.
            let is_plain =
                !route.trim().is_empty() && !route.contains("nexthop ") && !route.contains(" nhid ");
            is_plain && (!route.contains(" proto ") || route.contains(" proto static"))
        };
        let features = ethtool::features(sections.raw("features"));
        let changeable = features.iter().filter(|(_, feature)| !feature.fixed && !feature.is_group);
        let mut rings = ethtool::sizes(sections.raw("rings"));
        rings.current.retain(|name, _| name == "rx" || name == "tx");
        let mut channels = ethtool::sizes(sections.raw("channels"));
        channels.current.retain(|name, _| ["rx", "tx", "combined"].contains(&name.as_str()));
        let mut pause = ethtool::pause(sections.raw("pause"));
        pause.retain(|name, _| !name.ends_with("negotiated"));
        let irqs = sections
            .words("irqs")
            .tuples()
            .filter_map(|(irq, cpus)| Some((irq.parse::<u32>().ok()?, cpus.to_owned())));
        let (irqs, irq_cpus) = irqs.sorted().unzip();
        let gbps = |megabits| Gbps(f64::from(megabits) / 1000.0);
        let flags = sections.words("link").nth(2)?.split(['<', ',', '>']).collect_vec();
        let moderation = ethtool::moderation(sections.raw("moderation"));
        let resting_moderation = ethtool::pairs(sections.raw("moderation"))
            .filter(|(name, _)| ["rx-usecs", "rx-frames", "tx-usecs", "tx-frames"].contains(name))
            .filter(|(name, figure)| !moderation.contains_key(*name) && figure.parse::<u32>().is_ok())
            .map(|(name, figure)| (name.to_owned(), figure.to_owned()))
            .collect();
        let routes = |is_wanted: &dyn Fn(&&str) -> bool| {
            let without_state =
                |route: &str| route.split_whitespace().filter(|word| *word != "linkdown").join(" ");
            sections.raw("routes").lines().filter(is_wanted).map(without_state).collect_vec()
        };
        let leased = addresses().filter(|line| line.contains(" inet ") && line.contains(" dynamic "));
        let lease = Lease {
            addresses: leased.filter_map(address).collect(),
            routes: routes(&|route| route.contains(" proto dhcp")),
        };
        Some(Self {
            lease,
            index: sections.get("link").split(':').next().and_then(|index| index.parse().ok()),
            settings: NicSettings {
                up: flags.contains(&"UP"),
                mtu: link("mtu")?,
                addresses: addresses()
                    .filter(|line| !line.contains(" dynamic "))
                    .filter_map(address)
                    .collect(),
                routes: routes(&is_by_hand),
                features: changeable.map(|(name, feature)| (name.clone(), feature.requested)).collect(),
                rings: rings.current,
                channels: channels.current,
                pause,
                moderation,
                resting_moderation,
                private_flags: ethtool::private_flags(sections.raw("private_flags")),
                irq_cpus,
                irqbalance: sections.get("irqbalance") == "active",
                pinned_to: None,
            },
            features,
            mtu_range: link("minmtu").unwrap_or(0)
                ..=link("maxmtu").filter(|max| *max > 0).unwrap_or(u32::MAX),
            max_rings: rings.max,
            max_channels: channels.max,
            rx_queues: sections.words("queues").filter(|name| name.starts_with("rx-")).count() as u32,
            irqs,
            ipv4: addresses().filter_map(|line| address(line)?.split('/').next()?.parse().ok()).collect(),
            mac: sections
                .words("link")
                .skip_while(|word| *word != "link/ether")
                .nth(1)
                .unwrap_or_default()
                .into(),
            has_carrier: flags.contains(&"LOWER_UP"),
            speed: ethtool::megabits(sections.raw("speed")).map(gbps),
            top_speed: ethtool::top_megabits(sections.raw("speed")).map(gbps),
            iommu: machine.device().pci().iommu_mode(sections.words("iommu_group").next()),
            is_software: machine.interface.is_software,
            raw: raw.to_owned(),
        })
    }

    /// Returns the address that traffic uses: the NIC's own, or else the one that the testbed file gives it.
    pub fn traffic_address(&self, config: &HostConfig, machine: &Machine) -> Option<Ipv4Addr> {
        let configured = config.address.as_ref().and_then(|address| address.split('/').next()?.parse().ok());
        if let Some(first) = self.ipv4.first() {
            return Some(configured.filter(|address| self.ipv4.contains(address)).unwrap_or(*first));
        }
        // No address is ever added to the NIC that carries SSH.
        if machine.interface.carries_ssh { None } else { configured }
    }

    /// Returns the number of receive queues in use. Some drivers show more in sysfs, for AF_XDP.
    pub fn receive_queues(&self) -> u32 {
        let channels = ["combined", "rx"]
            .iter()
            .filter_map(|name| self.settings.channels.get(*name).copied())
            .fold(0, u32::saturating_add);
        if channels > 0 { channels } else { self.rx_queues.max(1) }
    }

    /// Returns each interrupt that is not on the CPUs that `wanted` asks for, with those CPUs.
    pub fn misplaced_irqs(&self, wanted: &NicSettings) -> Vec<(u32, String)> {
        let cpus = match &wanted.pinned_to {
            Some(cpus) => cpus.iter().cycle().take(self.irqs.len()).map(ToString::to_string).collect(),
            // irqbalance chooses the CPUs itself.
            None if wanted.irqbalance => Vec::new(),
            None => wanted.irq_cpus.clone(),
        };
        let irqs = self.irqs.iter().zip(&self.settings.irq_cpus).zip(cpus);
        irqs.filter(|((_, now), wanted)| *now != wanted).map(|((irq, _), wanted)| (*irq, wanted)).collect()
    }
}
