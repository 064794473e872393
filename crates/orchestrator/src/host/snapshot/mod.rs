//! The state of a host that no factor names and that a run can lose all the same: a reboot forgets what
//! was tuned by hand, and a rebound driver, a link that goes down or a small MTU drops what depended on the NIC.
//!
//! It is noted in the journal before the first change, compared later, and set again where that is safe.

mod difference;
mod entry;
mod ip;
mod qdisc;
mod state;
mod steering;
#[cfg(test)]
mod tests;
mod tuning_list;

use anyhow::{Result, bail};
use difference::{Boot, Comparison, Intended, Remedy, Severity};
use iommu_lab_types::Role;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::journal::JournalFile;
use super::{HostConfig, Knob, Machine, NicSettings, Remote, knob, nic, scripts};
use crate::base::ui;
use crate::host::boot::cmdline;
use crate::shell::Command;
pub use difference::{Difference, listed};
use state::State;

/// One setting can bring others to light, as a VLAN does its sysctls, and those its addresses.
const MAX_PASSES: usize = 4;
/// How many settings go in one command, so that none meets its time limit or the limit on arguments.
const BATCH: usize = 500;
/// How many differences one message names.
const MAX_NAMED: usize = 50;

/// A host as it was found. It is journalled whole, so a change here is a change of the journal's format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Snapshot {
    boot_id: String,
    kernel: String,
    cmdline: String,
    host: State,
    nic: State,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// Sysctls, CPUs and memory.
    Host,
    /// What depends on the NIC beyond its `NicSettings`: routes, qdiscs, flow rules, VLANs and the like.
    Nic,
}

/// When a host is compared with its snapshot.
#[derive(Clone, Copy)]
pub enum Occasion<'a> {
    /// Before a trial, whose point gives the NIC these settings and sets these knobs itself.
    Trial { nic: &'a NicSettings, knobs: &'a [Knob] },
    /// At the end of the run, when everything should be as it was found.
    End,
}

/// What came of putting a part of the host back.
#[derive(Debug, Clone, Default)]
pub struct Outcome {
    /// What had been lost, and is back.
    pub set_again: Vec<Difference>,
    /// What is not as it was found.
    pub left: Vec<Difference>,
    /// The settings that we set again, lost or not, with the values that they now have.
    pub values: Vec<(String, String)>,
    /// The error messages of the last attempt.
    errors: String,
}

impl Outcome {
    /// Names what still differs at the end of a run, and fails if we should have been able to put it back.
    pub(super) fn report(&self, role: Role) -> Result<()> {
        let (failures, others): (Vec<_>, Vec<_>) =
            self.left.iter().partition(|difference| difference.severity == Severity::Failure);
        if !others.is_empty() {
            ui::warn(format_args!("the {role} differs from before the run: {}", listed(others, MAX_NAMED)));
        }
        if !failures.is_empty() {
            bail!("the {role} is not as it was: {} ({})", listed(failures, MAX_NAMED), self.errors);
        }
        Ok(())
    }
}

/// Sets nothing but what the journal's snapshot has, and so never amends the journal.
pub struct Snapshots<'a> {
    pub(super) remote: &'a mut Remote,
    pub(super) config: &'a HostConfig,
    pub(super) machine: &'a Machine,
    pub(super) journal: Option<&'a JournalFile>,
}

impl Snapshots<'_> {
    /// Reads the host as it is now. Changes nothing.
    pub async fn take(&mut self) -> Result<Snapshot> {
        Ok(Snapshot {
            boot_id: self.machine.boot_id.clone(),
            kernel: self.machine.kernel.clone(),
            cmdline: self.machine.cmdline.clone(),
            host: self.read(Part::Host).await?,
            nic: self.read(Part::Nic).await?,
        })
    }

    /// Compares a part of the host with the journal's snapshot, and sets again what may safely be set.
    pub async fn put_back(&mut self, part: Part, occasion: Occasion<'_>) -> Result<Outcome> {
        let Some((found, comparison)) = self.comparison(part, occasion) else {
            return Ok(Outcome::default());
        };
        let mut state = self.read(part).await?;
        let mut left = comparison.differences(&found, &state);
        let mut tried = Vec::new();
        let mut errors = String::new();
        for _ in 0..MAX_PASSES {
            let fixable =
                left.iter().filter(|difference| difference.remedy != Remedy::None).cloned().collect_vec();
            if fixable.is_empty() {
                break;
            }
            errors = self.apply_remedies(&fixable).await?;
            tried.extend(fixable);
            state = self.read(part).await?;
            let still_left = comparison.differences(&found, &state);
            if still_left == left {
                break;
            }
            left = still_left;
        }
        let is_back = |tried: &Difference| !left.iter().any(|left| left.name == tried.name);
        let set_again = tried.into_iter().unique_by(|tried| tried.name.clone()).filter(is_back).collect();
        left.retain(|difference| difference.severity != Severity::Harmless);
        state.knobs.retain(|name, _| part == Part::Nic || tuning_list::is_tuning(name));
        Ok(Outcome { set_again, left, values: state.values(), errors })
    }

    /// Returns the part as it was found, and the rules for comparing with it. Returns `None` for a journal
    /// of format 3, which has no snapshot.
    fn comparison(&self, part: Part, occasion: Occasion<'_>) -> Option<(State, Comparison)> {
        let journal = self.journal?;
        let snapshot = journal.snapshot.as_ref()?;
        let machine = self.machine;
        let nic_name = &machine.interface.name;
        let boot = if snapshot.boot_id == machine.boot_id {
            Boot::Same
        } else if snapshot.kernel == machine.kernel {
            Boot::SameKernel
        } else {
            Boot::OtherKernel
        };
        let found = match part {
            Part::Host => snapshot.host.clone(),
            Part::Nic => snapshot.nic.renamed(&journal.nic, nic_name),
        };
        let may_change = match part {
            Part::Host => self.config.allows_host_wide_changes(machine),
            Part::Nic => journal.nic_settings.is_some() && !machine.ssh_nics.contains(nic_name),
        };
        let old_parameters = cmdline::split(&snapshot.cmdline);
        let mut new_parameters = cmdline::split(&machine.cmdline);
        new_parameters.retain(|parameter| !old_parameters.contains(parameter));
        let trial = match occasion {
            Occasion::End => None,
            Occasion::Trial { nic, knobs } => {
                let as_found = journal.nic_settings.as_ref().unwrap_or(nic);
                Some(Intended {
                    knobs: knobs.iter().map(Knob::to_string).collect(),
                    mtu: nic.mtu,
                    has_other_mtu: nic.mtu != as_found.mtu,
                    has_other_queues: nic.channels != as_found.channels,
                })
            }
        };
        Some((
            found,
            Comparison {
                part,
                nic: nic_name.clone(),
                boot,
                may_change,
                is_managed: journal.has_managed_nic(),
                new_parameters,
                trial,
            },
        ))
    }

    async fn read(&mut self, part: Part) -> Result<State> {
        let interface = &self.machine.interface;
        if part == Part::Nic {
            let command =
                Command::new("read what hangs on the NIC", scripts::READ_NIC_SNAPSHOT).arg(&interface.name);
            return Ok(State::of_nic(&self.remote.run(command).await?, &interface.name));
        }
        let sysfs = &self.config.sysfs_root;
        let root_port = match interface.pci.root_port() {
            Some(port) => format!("{sysfs}/bus/pci/devices/{port}/config"),
            None => String::new(),
        };
        let command = Command::new("read the host's tuning", scripts::READ_HOST_SNAPSHOT)
            .arg(sysfs)
            .arg(self.config.allows_host_wide_changes(self.machine))
            .arg(&root_port)
            .arg(&interface.name)
            .args(self.machine.ssh_nics.iter().unique());
        Ok(State::of_host(&self.remote.run(command).await?, &root_port))
    }

    /// Returns the error messages of the kernel and the tools.
    async fn apply_remedies(&mut self, differences: &[Difference]) -> Result<String> {
        let mut knobs = Vec::new();
        let mut commands = Vec::new();
        for Difference { name, found, remedy, .. } in differences {
            match remedy {
                Remedy::Knob => knobs.push((name.clone(), found.clone().unwrap_or_default())),
                Remedy::Command(command) => commands.push(command.clone()),
                Remedy::None => {}
            }
        }
        let mut errors = Vec::new();
        for batch in knobs.chunks(BATCH) {
            errors.push(knob::write_unjournalled(self.remote, batch.to_vec()).await?.errors);
        }
        for batch in commands.chunks(BATCH) {
            errors.push(nic::run_steps(self.remote, &self.machine.interface.name, batch).await?);
        }
        Ok(errors.iter().filter(|message| !message.is_empty()).unique().join("; "))
    }
}
