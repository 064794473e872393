//! Brings a NIC to given settings. Applying a point and restoring the host are both this.

use std::collections::BTreeMap;

use anyhow::Result;
use iommu_lab_counters::ethtool::option_name;
use itertools::Itertools;

use super::{Host, Nic, NicSettings};
use crate::shell::{Command, join, quote};

/// One change can block or undo another, as a new queue count does to interrupts.
const MAX_PASSES: usize = 3;

pub struct Converged {
    /// As read back. The tools' exit statuses prove nothing, so callers judge by this.
    pub nic: Nic,
    pub changed: bool,
    /// What the tools said to the last attempt.
    pub complaints: String,
}

impl Host {
    /// Sends only what differs from `nic`, which must be a current reading.
    pub async fn converge(&mut self, nic: Nic, wanted: &NicSettings) -> Result<Converged> {
        let mut state = Converged { nic, changed: false, complaints: String::new() };
        for _ in 0..MAX_PASSES {
            let mut steps = steps(&self.machine.nic, &state.nic.settings, wanted);
            if self.allows_host_wide_changes() {
                if wanted.pinned_to.is_some() {
                    let irqs = state.nic.misplaced_irqs(wanted).into_iter().map(|(irq, _)| irq);
                    self.guard_interrupts(irqs.collect()).await?;
                }
                steps.extend(interrupt_steps(&state.nic, wanted));
            }
            if steps.is_empty() {
                break;
            }
            let complaints = self.change_nic(&steps).await?;
            let before = state.nic.settings;
            let nic = self.read_nic().await?;
            let has_moved = nic.settings != before;
            state = Converged { nic, changed: state.changed || has_moved, complaints };
            if !has_moved {
                break;
            }
        }
        Ok(state)
    }

    /// Runs shell commands that change the NIC, and returns what they said.
    pub(super) async fn change_nic(&mut self, steps: &[String]) -> Result<String> {
        let output = self.attempt(self.nic_change().args(steps)).await?;
        Ok(output.stderr.lines().map(str::trim).unique().join("; "))
    }

    /// Gives a link that was just brought up the time to come.
    pub async fn await_carrier(&mut self) -> Result<()> {
        self.run(self.nic_change()).await.map(drop)
    }

    fn nic_change(&self) -> Command {
        Command::new("change the NIC's settings", include_str!("scripts/change-nic.sh"))
            .arg(&self.machine.nic)
    }
}

/// The commands that lead from `now` to `wanted`. A setting that this driver lacks is passed over.
pub(super) fn steps(nic: &str, now: &NicSettings, wanted: &NicSettings) -> Vec<String> {
    let on_nic = |tool: &str, words: &[String]| format!("{tool} {} {}", quote(nic), join(words));
    let ethtool = |flag: &str, words: Vec<String>| {
        (!words.is_empty()).then(|| on_nic(&format!("ethtool {flag}"), &words))
    };
    let link = |words: &str| format!("ip link set dev {} {words}", quote(nic));
    let sizes = |now, wanted| {
        differing(now, wanted)
            .flat_map(|(name, size): (&str, u32)| [name.to_owned(), size.to_string()])
            .collect()
    };
    let switch = |name: &str, on: bool| [name.to_owned(), if on { "on" } else { "off" }.to_owned()];
    let address =
        |verb: &str, address: &String| format!("ip address {verb} {} dev {}", quote(address), quote(nic));

    let mut steps = Vec::new();
    steps.extend((wanted.up && !now.up).then(|| link("up")));
    let flags = differing(&now.private_flags, &wanted.private_flags);
    steps.extend(ethtool("--set-priv-flags", flags.flat_map(|(name, on)| switch(name, on)).collect()));
    steps.extend(ethtool("-L", sizes(&now.channels, &wanted.channels)));
    steps.extend(ethtool("-G", sizes(&now.rings, &wanted.rings)));
    steps.extend((wanted.mtu != now.mtu).then(|| link(&format!("mtu {}", wanted.mtu))));
    steps.extend(ethtool(
        "-K",
        differing(&now.features, &wanted.features)
            .flat_map(|(name, on)| switch(option_name(name), on))
            .collect(),
    ));
    if differing(&now.pause, &wanted.pause).next().is_some() {
        let ways = ["rx", "tx"]
            .into_iter()
            .filter_map(|way| Some(switch(way, *wanted.pause.get(way)?)))
            .flatten()
            .collect_vec();
        let negotiation = wanted.pause.get("autonegotiate").map(|on| switch("autoneg", *on));
        let all = negotiation.into_iter().flatten().chain(ways.clone()).collect_vec();
        // Some drivers refuse any change of negotiation here.
        steps.push(format!("{} || {}", on_nic("ethtool -A", &all), on_nic("ethtool -A", &ways)));
    }
    // Drivers keep the last fixed figures under adaptive moderation, and take none while it is on.
    for way in ["rx", "tx"] {
        let adaptive = format!("adaptive-{way}");
        let is =
            |settings: &NicSettings, state| settings.moderation.get(&adaptive).is_some_and(|is| is == state);
        if is(now, "off") && is(wanted, "on") {
            let figures = differing(&now.moderation, &wanted.resting_moderation);
            let figures = figures.filter(|(name, _)| name.starts_with(way));
            steps.extend(ethtool(
                "-C",
                figures.flat_map(|(name, figure)| [name.to_owned(), figure]).collect(),
            ));
        }
    }
    // The figures may have been hidden behind adaptive moderation, so all are sent together.
    if differing(&now.moderation, &wanted.moderation).next().is_some() {
        steps.extend(ethtool(
            "-C",
            wanted.moderation.clone().into_iter().flat_map(<[String; 2]>::from).collect(),
        ));
    }
    steps.extend(
        now.addresses.iter().filter(|old| !wanted.addresses.contains(old)).map(|old| address("del", old)),
    );
    steps.extend(
        wanted.addresses.iter().filter(|new| !now.addresses.contains(new)).map(|new| address("add", new)),
    );
    // A route through a gateway needs the route to that gateway first.
    let routes = wanted
        .routes
        .iter()
        .filter(|route| !now.routes.contains(route))
        .sorted_by_key(|route| route.contains(" via "));
    steps.extend(routes.map(|route| format!("ip route add {} dev {}", join(route.split(' ')), quote(nic))));
    steps.extend((!wanted.up && now.up).then(|| link("down")));
    steps
}

pub(super) fn interrupt_steps(nic: &Nic, wanted: &NicSettings) -> Vec<String> {
    let verb = if wanted.irqbalance { "start" } else { "stop" };
    let balancer =
        (wanted.irqbalance != nic.settings.irqbalance).then(|| format!("systemctl {verb} irqbalance"));
    let moves = nic
        .misplaced_irqs(wanted)
        .into_iter()
        .map(|(irq, cpus)| format!("echo {} >/proc/irq/{irq}/smp_affinity_list", quote(&cpus)));
    balancer.into_iter().chain(moves).collect()
}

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
}
