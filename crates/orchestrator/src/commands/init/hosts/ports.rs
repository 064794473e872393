//! Guesses which two ports are joined for testing.

use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use iommu_lab_counters::ethtool;
use ipnet::Ipv4Net;
use itertools::Itertools;

use crate::host::Host;
use crate::shell::{Command, Sections};

#[derive(Debug, Clone, Default)]
pub struct Port {
    pub name: String,
    driver: String,
    /// The link's speed or, without a link, the port's highest.
    megabits: u32,
    is_up: bool,
    has_carrier: bool,
    /// It has the default route, or is part of a bond or bridge.
    is_busy: bool,
    pub addresses: Vec<Ipv4Net>,
}

/// What `init` learns of a host.
pub struct Inventory {
    /// The host's ports, except those that carry SSH.
    pub ports: Vec<Port>,
    routes: Vec<Ipv4Net>,
    pub kernels: Vec<String>,
}

impl Inventory {
    pub async fn of(host: &mut Host) -> Result<Self> {
        let role = host.role();
        ensure!(
            host.machine.tools.contains("ip"),
            "the {role} lacks ip; run `sudo apt-get install iproute2` there"
        );
        let output = host.run(Command::new("list the NICs", include_str!("ports.sh"))).await?;
        let found = Sections::of(&output);
        let port = |name: &str| {
            let part = |part: &str| found.get(&format!("{name}.{part}"));
            let has = |flag| part("link").split([' ', '<', ',', '>']).contains(&flag);
            Port {
                name: name.into(),
                driver: part("driver").into(),
                megabits: ethtool::megabits(part("speed"))
                    .or(ethtool::top_megabits(part("speed")))
                    .unwrap_or(0),
                is_up: has("UP"),
                has_carrier: has("LOWER_UP"),
                is_busy: has("master") || found.words("default").contains(&name),
                addresses: part("addresses").lines().filter_map(|address| address.parse().ok()).collect(),
            }
        };
        let ports = found
            .words("names")
            .filter(|name| !host.machine.ssh_nics.iter().any(|ssh| ssh == name))
            .map(port)
            .collect_vec();
        ensure!(
            !ports.is_empty(),
            "the {role} has no NIC but the one that carries SSH; connect a second, or load its driver"
        );
        Ok(Self {
            ports,
            routes: found.words("routes").filter_map(|route| route.parse().ok()).collect(),
            kernels: found.words("kernels").map(Into::into).collect(),
        })
    }
}

impl Port {
    pub fn describe(&self) -> String {
        let speed = (self.megabits > 0).then(|| format!("{} Gbps", f64::from(self.megabits) / 1000.0));
        let state = if self.has_carrier {
            "link up"
        } else if self.is_up {
            "no carrier"
        } else {
            "down"
        };
        let words =
            [Some(self.driver.clone()), speed, Some(state.into()), self.is_busy.then(|| "in use".into())];
        words.into_iter().flatten().chain(self.addresses.iter().map(ToString::to_string)).join(", ")
    }

    pub fn shares_subnet(&self, other: &Self) -> bool {
        self.addresses
            .iter()
            .cartesian_product(&other.addresses)
            .any(|(a, b)| a.trunc() == b.trunc() && a != b)
    }
}

/// Returns the likeliest pair: free, not known to be unplugged, and as fast as can be.
pub fn likeliest<'a>(dut: &'a Inventory, generator: &'a Inventory) -> Option<(&'a Port, &'a Port)> {
    let score = |(a, b): &(&Port, &Port)| {
        let is_free = !a.is_busy && !b.is_busy;
        let has_links = a.has_carrier && b.has_carrier;
        let may_be_joined = has_links || !a.is_up || !b.is_up;
        (
            is_free,
            may_be_joined,
            a.megabits.min(b.megabits),
            a.shares_subnet(b),
            has_links,
            a.driver == b.driver,
        )
    };
    dut.ports.iter().cartesian_product(&generator.ports).max_set_by_key(score).first().copied()
}

/// Returns two addresses in a private subnet that neither host uses.
pub fn free_addresses(hosts: [&Inventory; 2]) -> Option<[Ipv4Net; 2]> {
    let used = || {
        hosts
            .iter()
            .flat_map(|host| host.routes.iter().chain(host.ports.iter().flat_map(|port| &port.addresses)))
    };
    let candidates = [[10, 200], [172, 30], [192, 168]].into_iter().cartesian_product(0..=u8::MAX);
    let mut pairs = candidates.filter_map(|([a, b], c)| {
        let address = |d| Ipv4Net::new(Ipv4Addr::new(a, b, c, d), 24).ok();
        Some([address(1)?, address(2)?])
    });
    pairs.find(|[first, _]| !used().any(|net| net.contains(&first.addr()) || first.contains(&net.addr())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(ports: &[(&str, u32, bool, bool, &str)]) -> Inventory {
        let port = |&(name, megabits, is_up, has_carrier, address): &(&str, u32, bool, bool, &str)| Port {
            name: name.into(),
            megabits,
            is_up,
            has_carrier,
            addresses: address.parse().into_iter().collect(),
            ..Port::default()
        };
        Inventory { ports: ports.iter().map(port).collect(), routes: Vec::new(), kernels: Vec::new() }
    }

    #[test]
    fn fast_ports_that_are_down_beat_slow_ones_in_use_and_unplugged_ones() {
        let mut dut =
            host(&[("eno2", 1000, true, true, "10.200.0.7/16"), ("ens1f0", 100_000, false, false, "")]);
        let generator = host(&[
            ("eno2", 1000, true, true, "10.200.0.8/16"),
            ("ens2f0", 100_000, true, false, ""),
            ("ens2f1", 100_000, true, true, ""),
        ]);
        assert_eq!(likeliest(&dut, &generator).unwrap().0.name, "ens1f0");
        assert_eq!(free_addresses([&dut, &generator]).unwrap()[1].to_string(), "172.30.0.2/24");
        (dut.ports[1].is_up, dut.ports[1].has_carrier) = (true, true);
        assert_eq!(likeliest(&dut, &generator).unwrap().1.name, "ens2f1");
    }
}
