//! Works out the commands that bring a NIC from its present settings to the wanted ones.

use std::collections::BTreeMap;

use iommu_lab_counters::ethtool::option_name;
use itertools::Itertools;

use super::{Nic, NicSettings};
use crate::shell::{join, quote};

const DIRECTIONS: [&str; 2] = ["rx", "tx"];

/// Returns the commands that lead from `now` to `wanted`. A setting that this driver lacks is passed over.
pub(super) fn steps(nic: &str, now: &NicSettings, wanted: &NicSettings) -> Vec<String> {
    let mut steps = Steps { nic: quote(nic), commands: Vec::new() };
    if wanted.up && !now.up {
        steps.link("up");
    }
    let flags = differing(&now.private_flags, &wanted.private_flags);
    steps.ethtool("--set-priv-flags", flags.map(|(name, on)| (name, on_off(on))));
    steps.ethtool("-L", differing(&now.channels, &wanted.channels));
    steps.ethtool("-G", differing(&now.rings, &wanted.rings));
    if wanted.mtu != now.mtu {
        steps.link(&format!("mtu {}", wanted.mtu));
    }
    let features = differing(&now.features, &wanted.features);
    steps.ethtool("-K", features.map(|(name, on)| (option_name(name), on_off(on))));
    steps.pause(now, wanted);
    steps.moderation(now, wanted);
    steps.addresses_and_routes(now, wanted);
    if !wanted.up && now.up {
        steps.link("down");
    }
    steps.commands
}

/// Returns the commands that start or stop irqbalance and move the NIC's interrupts.
pub(super) fn interrupt_steps(nic: &Nic, wanted: &NicSettings) -> Vec<String> {
    let mut steps = Vec::new();
    if wanted.irqbalance != nic.settings.irqbalance {
        let verb = if wanted.irqbalance { "start" } else { "stop" };
        steps.push(format!("systemctl {verb} irqbalance"));
    }
    for (irq, cpus) in nic.misplaced_irqs(wanted) {
        steps.push(format!("echo {} >/proc/irq/{irq}/smp_affinity_list", quote(&cpus)));
    }
    steps
}

struct Steps {
    /// The NIC's name, quoted for the shell.
    nic: String,
    commands: Vec<String>,
}

impl Steps {
    fn link(&mut self, words: &str) {
        self.commands.push(format!("ip link set dev {} {words}", self.nic));
    }

    /// Adds one call of ethtool with all of `options`, unless there are none.
    fn ethtool<'a>(&mut self, flag: &str, options: impl Iterator<Item = (&'a str, impl ToString)>) {
        let words = options.flat_map(|(name, value)| [name.to_owned(), value.to_string()]).collect_vec();
        if !words.is_empty() {
            self.commands.push(format!("ethtool {flag} {} {}", self.nic, join(words)));
        }
    }

    fn pause(&mut self, now: &NicSettings, wanted: &NicSettings) {
        if differing(&now.pause, &wanted.pause).next().is_none() {
            return;
        }
        let option = |key: &str, name: &'static str| wanted.pause.get(key).map(|on| [name, on_off(*on)]);
        let directions = DIRECTIONS.into_iter().filter_map(|name| option(name, name)).flatten().collect_vec();
        let all = option("autonegotiate", "autoneg").into_iter().flatten().chain(directions.clone());
        // Some drivers refuse any change of negotiation here, so the second call leaves it out.
        let nic = &self.nic;
        self.commands.push(format!(
            "ethtool -A {nic} {} || ethtool -A {nic} {}",
            join(all),
            join(directions)
        ));
    }

    fn moderation(&mut self, now: &NicSettings, wanted: &NicSettings) {
        // Drivers keep the last fixed figures under adaptive moderation, and take none while it is on.
        // So these go back before it is turned on.
        for direction in DIRECTIONS {
            if is_adaptive(now, direction) == Some(false) && is_adaptive(wanted, direction) == Some(true) {
                let figures = differing(&now.moderation, &wanted.resting_moderation);
                self.ethtool("-C", figures.filter(|(name, _)| name.starts_with(direction)));
            }
        }
        // The figures may have been hidden behind adaptive moderation, so all are sent together.
        if differing(&now.moderation, &wanted.moderation).next().is_some() {
            self.ethtool("-C", wanted.moderation.iter().map(|(name, value)| (name.as_str(), value)));
        }
    }

    fn addresses_and_routes(&mut self, now: &NicSettings, wanted: &NicSettings) {
        let nic = &self.nic;
        for address in now.addresses.iter().filter(|address| !wanted.addresses.contains(address)) {
            self.commands.push(format!("ip address del {} dev {nic}", quote(address)));
        }
        for address in wanted.addresses.iter().filter(|address| !now.addresses.contains(address)) {
            self.commands.push(format!("ip address add {} dev {nic}", quote(address)));
        }
        // A route through a gateway needs the route to that gateway first.
        let missing = wanted.routes.iter().filter(|route| !now.routes.contains(route));
        for route in missing.sorted_by_key(|route| route.contains(" via ")) {
            self.commands.push(format!("ip route add {} dev {nic}", join(route.split(' '))));
        }
    }
}

fn on_off(on: bool) -> &'static str {
    if on { "on" } else { "off" }
}

/// Returns `None` if the driver has no adaptive moderation in this direction.
fn is_adaptive(settings: &NicSettings, direction: &str) -> Option<bool> {
    match settings.moderation.get(&format!("adaptive-{direction}"))?.as_str() {
        "on" => Some(true),
        "off" => Some(false),
        _ => None,
    }
}

/// Returns the wanted value of each setting that both sides have, with different values.
fn differing<'a, T: Clone + PartialEq>(
    now: &'a BTreeMap<String, T>,
    wanted: &'a BTreeMap<String, T>,
) -> impl Iterator<Item = (&'a str, T)> {
    wanted
        .iter()
        .filter(|(name, value)| now.get(*name).is_some_and(|now| now != *value))
        .map(|(name, value)| (name.as_str(), value.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_differences_are_sent_and_offloads_go_together() {
        let features = |lro, gro| {
            [
                ("large-receive-offload".into(), lro),
                ("generic-receive-offload".into(), gro),
                ("rx-all".into(), false),
            ]
            .into()
        };
        let now = NicSettings {
            mtu: 1500,
            features: features(false, false),
            rings: [("rx".into(), 256), ("tx".into(), 256)].into(),
            ..NicSettings::default()
        };
        assert_eq!(steps("eth1", &now, &now), Vec::<String>::new());

        let mut wanted = NicSettings { up: true, mtu: 9000, features: features(true, true), ..now.clone() };
        wanted.rings.insert("rx".into(), 1024);
        wanted.features.insert("from-another-kernel".into(), true);
        let expected = [
            "ip link set dev eth1 up",
            "ethtool -G eth1 rx 1024",
            "ip link set dev eth1 mtu 9000",
            "ethtool -K eth1 gro on lro on",
        ];
        assert_eq!(steps("eth1", &now, &wanted), expected);
    }

    #[test]
    fn pause_moderation_addresses_and_routes_go_back_in_an_order_that_works() {
        let words =
            |pairs: &[(&str, &str)]| pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let pause = |on| [("autonegotiate".into(), on), ("rx".into(), on), ("tx".into(), true)].into();
        let now = NicSettings {
            up: true,
            pause: pause(false),
            moderation: words(&[("adaptive-rx", "off"), ("rx-usecs", "8")]),
            addresses: vec!["10.200.0.1/24".into()],
            ..NicSettings::default()
        };
        let wanted = NicSettings {
            pause: pause(true),
            moderation: words(&[("adaptive-rx", "on")]),
            resting_moderation: words(&[("rx-usecs", "50")]),
            addresses: vec!["10.0.0.1/24".into()],
            routes: vec!["10.9.0.0/24 via 10.8.0.1".into(), "10.8.0.1 scope link".into()],
            ..NicSettings::default()
        };
        let expected = [
            "ethtool -A eth1 autoneg on rx on tx on || ethtool -A eth1 rx on tx on",
            "ethtool -C eth1 rx-usecs 50",
            "ethtool -C eth1 adaptive-rx on",
            "ip address del 10.200.0.1/24 dev eth1",
            "ip address add 10.0.0.1/24 dev eth1",
            "ip route add 10.8.0.1 scope link dev eth1",
            "ip route add 10.9.0.0/24 via 10.8.0.1 dev eth1",
            "ip link set dev eth1 down",
        ];
        assert_eq!(steps("eth1", &now, &wanted), expected);
    }
}
