//! Gives a host back, between trials, the tuning that a boot or a point has cost it, and keeps the record.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use indexmap::IndexMap;
use iommu_lab_types::Settings;
use itertools::Itertools;

use super::session::HostSession;
use crate::host::snapshot::{Difference, Occasion, Outcome, Part, listed};
use crate::host::{IPV6_MIN_MTU, Machine, Nic, Setting};

/// Differences that a trial's warning names. Its raw files have them all.
const MAX_NAMED: usize = 5;

/// All that decides what can hang on a NIC. While none of it changes, nothing there is lost.
#[derive(Debug, Clone, PartialEq)]
struct Interface {
    boot_id: String,
    index: Option<u32>,
    has_ipv6: bool,
    has_flow_rules: bool,
    channels: BTreeMap<String, u32>,
}

impl Interface {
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
    /// The boot that `host` is of.
    boot_id: String,
    host: Outcome,
    /// The interface that `nic` is of.
    interface: Interface,
    nic: Outcome,
}

impl Retuning {
    pub fn new(machine: &Machine, nic: &Nic) -> Self {
        Self {
            boot_id: machine.boot_id.clone(),
            host: Outcome::default(),
            interface: Interface::of(machine, nic),
            nic: Outcome::default(),
        }
    }

    fn left(&self) -> impl Iterator<Item = &Difference> {
        self.host.left.iter().chain(&self.nic.left)
    }

    /// For a trial's raw files: first the settings that were lost, then the others. `own` are the point's,
    /// which came later.
    pub fn record(&self, own: &[Setting]) -> String {
        let shown = |value: Option<&String>| match value.map(String::as_str) {
            None => "absent".to_owned(),
            Some("") => "present".to_owned(),
            Some(value) => value.to_owned(),
        };
        let mut lines: IndexMap<&str, String> = IndexMap::new();
        for Difference { name, found, now, .. } in self.left() {
            lines
                .insert(name, format!("{} (before the run, {})", shown(now.as_ref()), shown(found.as_ref())));
        }
        for Difference { name, found, now, .. } in self.host.set_again.iter().chain(&self.nic.set_again) {
            let line = format!("{} (set again, from {})", shown(found.as_ref()), shown(now.as_ref()));
            lines.entry(name).or_insert(line);
        }
        for (name, value) in self.host.values.iter().chain(&self.nic.values) {
            lines.entry(name).or_insert_with(|| value.clone());
        }
        let own: HashSet<String> = own.iter().map(|setting| setting.knob.to_string()).collect();
        lines.retain(|name, _| !own.contains(*name));
        let heading =
            (!lines.is_empty()).then(|| "\n# Before the point's own settings were applied:\n".to_owned());
        heading.into_iter().chain(lines.iter().map(|(name, line)| format!("{name}: {line}\n"))).collect()
    }
}

impl HostSession<'_> {
    /// Does nothing unless the host has booted since the last call. A point's own tuning comes after it.
    pub async fn retune_host(&mut self) -> Result<()> {
        if self.base.retuning.boot_id == self.host.machine.boot_id {
            return Ok(());
        }
        let occasion = Occasion::Trial { nic: &self.base.nic.settings, knobs: &[] };
        let outcome = self.host.return_to_snapshot(Part::Host, occasion).await?;
        if !outcome.set_again.is_empty() {
            // The survey has the CPUs, the hugepages and the congestion control.
            self.host.survey().await?;
        }
        self.base.retuning.host = outcome;
        self.base.retuning.boot_id.clone_from(&self.host.machine.boot_id);
        Ok(())
    }

    /// Whether the host has booted, or the driver was bound again, since `retune_nic` last looked.
    pub fn has_new_interface(&self) -> bool {
        let known = &self.base.retuning.interface;
        known.boot_id != self.host.machine.boot_id || known.index != self.base.nic.index
    }

    /// Does nothing unless the NIC, as last read, may have lost something. True if anything was set.
    pub async fn retune_nic(&mut self, point: &Settings) -> Result<bool> {
        let interface = Interface::of(&self.host.machine, &self.base.nic);
        if interface == self.base.retuning.interface {
            return Ok(false);
        }
        // A point that cannot be tuned is refused when that is tried.
        let own = self.tuning(point).unwrap_or_default().settings;
        let knobs = own.into_iter().map(|setting| setting.knob).collect_vec();
        let occasion = Occasion::Trial { nic: &self.base.nic.settings, knobs: &knobs };
        let mut outcome = self.host.return_to_snapshot(Part::Nic, occasion).await?;
        let has_set = !outcome.set_again.is_empty();
        if !self.has_new_interface() {
            let earlier = self.base.retuning.nic.set_again.iter().cloned();
            outcome.set_again =
                earlier.chain(outcome.set_again).unique_by(|lost| lost.name.clone()).collect();
        }
        if has_set {
            self.refresh().await?;
        }
        self.base.retuning.nic = outcome;
        self.base.retuning.interface = interface;
        Ok(has_set)
    }

    /// A warning for each trial on a host that is not as it was found.
    pub fn lost_tuning(&self) -> Option<String> {
        let (role, retuning) = (self.role(), &self.base.retuning);
        retuning.left().next()?;
        let kernel = &self.host.machine.kernel;
        let cause = if *kernel == self.base.machine.kernel {
            String::new()
        } else {
            format!(", since kernel {kernel} keeps its own defaults")
        };
        Some(format!(
            "the {role} is not tuned as before the run{cause}: {}; see {role}.tuning.txt",
            listed(retuning.left(), MAX_NAMED)
        ))
    }
}
