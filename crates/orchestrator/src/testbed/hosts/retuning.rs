//! Gives a host back, between trials, the tuning that a boot or a point has cost it, and keeps the record.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;

use crate::host::snapshot::{Difference, Occasion, Outcome, Part};
use crate::host::{Host, IPV6_MIN_MTU, Knob, Machine, Nic, Setting};

/// Everything whose change can cost a NIC its routes, flow rules and the like. While it stays the same,
/// nothing there is lost.
#[derive(Debug, Clone, PartialEq)]
struct InterfaceIdentity {
    boot_id: String,
    index: Option<u32>,
    has_ipv6: bool,
    has_flow_rules: bool,
    channels: BTreeMap<String, u32>,
}

impl InterfaceIdentity {
    fn of(machine: &Machine, nic: &Nic) -> Self {
        Self {
            boot_id: machine.boot_id.clone(),
            index: nic.index,
            has_ipv6: nic.settings.mtu >= IPV6_MIN_MTU,
            has_flow_rules: nic.features.get("ntuple-filters").is_some_and(|feature| feature.on),
            channels: nic.settings.channels.clone(),
        }
    }
}

/// How the present boot compares with the host as it was found.
pub(super) struct Retuning {
    /// The boot in which the host was last compared, and what came of that.
    boot_id: String,
    host: Outcome,
    /// The interface on which the NIC was last compared, and what came of that.
    interface: InterfaceIdentity,
    nic: Outcome,
}

impl Retuning {
    pub fn new(machine: &Machine, nic: &Nic) -> Self {
        Self {
            boot_id: machine.boot_id.clone(),
            host: Outcome::default(),
            interface: InterfaceIdentity::of(machine, nic),
            nic: Outcome::default(),
        }
    }

    /// Sets the host's own tuning again, if it has booted since the last call.
    pub async fn retune_host(&mut self, host: &mut Host, nic: &Nic) -> Result<()> {
        if self.boot_id == host.machine.boot_id {
            return Ok(());
        }
        let occasion = Occasion::Trial { nic: &nic.settings, knobs: &[] };
        let outcome = host.snapshots().put_back(Part::Host, occasion).await?;
        if !outcome.set_again.is_empty() {
            // The survey holds the CPUs, the hugepages and the congestion control, which may have changed.
            host.survey().await?;
        }
        self.host = outcome;
        self.boot_id.clone_from(&host.machine.boot_id);
        Ok(())
    }

    /// Whether the host has booted, or the driver was bound again, since `retune_nic` last looked.
    pub fn is_new_interface(&self, machine: &Machine, nic: &Nic) -> bool {
        self.interface.boot_id != machine.boot_id || self.interface.index != nic.index
    }

    /// Sets again what depends on the NIC, if its last reading `nic` shows that some may be lost. The point
    /// sets `own_knobs` itself. If anything was set, this reads the NIC again and returns true.
    pub async fn retune_nic(&mut self, host: &mut Host, nic: &mut Nic, own_knobs: &[Knob]) -> Result<bool> {
        let interface = InterfaceIdentity::of(&host.machine, nic);
        if interface == self.interface {
            return Ok(false);
        }
        let occasion = Occasion::Trial { nic: &nic.settings, knobs: own_knobs };
        let mut outcome = host.snapshots().put_back(Part::Nic, occasion).await?;
        let has_set = !outcome.set_again.is_empty();
        if !self.is_new_interface(&host.machine, nic) {
            // What was set again earlier on this interface stays in the record.
            let earlier = self.nic.set_again.iter().cloned();
            outcome.set_again =
                earlier.chain(outcome.set_again).unique_by(|lost| lost.name.clone()).collect();
        }
        if has_set {
            *nic = host.nic().read().await?;
        }
        self.nic = outcome;
        self.interface = interface;
        Ok(has_set)
    }

    /// Returns what is not as it was found, and could not be set again.
    pub fn still_lost(&self) -> impl Iterator<Item = &Difference> {
        self.host.left.iter().chain(&self.nic.left)
    }

    /// Returns the text for a trial's raw files: first the settings that were lost, then the others. The
    /// point's `own_settings` are left out, since they were applied later.
    pub fn record(&self, own_settings: &[Setting]) -> String {
        let shown = |value: &Option<String>| match value.as_deref() {
            None => "absent".to_owned(),
            Some("") => "present".to_owned(),
            Some(value) => value.to_owned(),
        };
        let mut lines: IndexMap<&str, String> = IndexMap::new();
        for Difference { name, found, now, .. } in self.still_lost() {
            lines.insert(name, format!("{} (before the run, {})", shown(now), shown(found)));
        }
        for Difference { name, found, now, .. } in self.host.set_again.iter().chain(&self.nic.set_again) {
            lines.entry(name).or_insert(format!("{} (set again, from {})", shown(found), shown(now)));
        }
        for (name, value) in self.host.values.iter().chain(&self.nic.values) {
            lines.entry(name).or_insert_with(|| value.clone());
        }
        let own: HashSet<String> = own_settings.iter().map(|setting| setting.knob.to_string()).collect();
        lines.retain(|name, _| !own.contains(*name));
        if lines.is_empty() {
            return String::new();
        }
        let body = lines.iter().map(|(name, line)| format!("{name}: {line}\n")).join("");
        format!("\n# Before the point's own settings were applied:\n{body}")
    }
}
