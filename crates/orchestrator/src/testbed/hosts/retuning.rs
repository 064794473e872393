//! Gives a host back, between trials, the tuning that a boot or a point has cost it, and keeps the record.

use std::collections::BTreeMap;

use anyhow::Result;
use iommu_lab_types::Settings;
use itertools::Itertools;

use super::bench::Bench;
use crate::host::snapshot::{Difference, Occasion, Outcome, Part, listed};
use crate::host::{IPV6_MIN_MTU, Machine, Nic};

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

    /// For a trial's raw files: a line for each setting that was lost, with the value that it has.
    pub fn record(&self) -> String {
        let shown = |value: &Option<String>| match value.as_deref() {
            None => "absent".to_owned(),
            Some("") => "present".to_owned(),
            Some(value) => value.to_owned(),
        };
        let set_again = self.host.set_again.iter().chain(&self.nic.set_again).map(|lost| {
            format!("{}: {} (set again, from {})\n", lost.name, shown(&lost.found), shown(&lost.now))
        });
        let left = self.left().map(|lost| {
            format!("{}: {} (before the run, {})\n", lost.name, shown(&lost.now), shown(&lost.found))
        });
        set_again.chain(left).collect()
    }
}

impl Bench<'_> {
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
