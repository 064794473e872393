//! The state of a host that no factor names and that a run can lose all the same: a reboot forgets what
//! was tuned by hand, and a rebound driver, a link that goes down or a small MTU drops what hung on the NIC.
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
use difference::{Boot, Comparison, Intended, Remedy, Weight};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Host, Knob, NicSettings};
use crate::base::ui;
use crate::host::boot::cmdline;
use crate::shell::Command;
pub use difference::{Difference, listed};
use state::State;

const READ_HOST: &str = concat!(include_str!("../scripts/knob-kinds.sh"), include_str!("read-host.sh"));
const READ_NIC: &str = concat!(include_str!("../scripts/knob-kinds.sh"), include_str!("read-nic.sh"));
/// One setting can bring others to light, as a VLAN does its sysctls, and those its addresses.
const MAX_PASSES: usize = 4;
/// Settings to a command, so that none meets its time limit or the limit on arguments.
const BATCH: usize = 500;
/// Differences that one message names.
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
    /// What hangs on the NIC, beyond its `NicSettings`.
    Nic,
}

#[derive(Clone, Copy)]
pub enum Occasion<'a> {
    /// Before a trial, whose point gives the NIC these settings and sets these knobs itself.
    Trial {
        nic: &'a NicSettings,
        knobs: &'a [Knob],
    },
    End,
}

#[derive(Debug, Clone, Default)]
pub struct Outcome {
    /// What had been lost, and is back.
    pub set_again: Vec<Difference>,
    /// What is not as it was found.
    pub left: Vec<Difference>,
    /// The settings that we set again, lost or not, with the values that they now have.
    pub values: Vec<(String, String)>,
    /// What the kernel and the tools said to the last attempt.
    complaints: String,
}

impl Host {
    /// Changes nothing.
    pub async fn take_snapshot(&mut self) -> Result<Snapshot> {
        Ok(Snapshot {
            boot_id: self.machine.boot_id.clone(),
            kernel: self.machine.kernel.clone(),
            cmdline: self.machine.cmdline.clone(),
            host: self.read_state(Part::Host).await?,
            nic: self.read_state(Part::Nic).await?,
        })
    }

    /// Compares a part of the host with the journal's snapshot, and sets again what may be.
    pub async fn return_to_snapshot(&mut self, part: Part, occasion: Occasion<'_>) -> Result<Outcome> {
        let Some((found, comparison)) = self.comparison(part, occasion) else {
            return Ok(Outcome::default());
        };
        let mut state = self.read_state(part).await?;
        let mut left = comparison.differences(&found, &state);
        let (mut tried, mut complaints) = (Vec::new(), String::new());
        for _ in 0..MAX_PASSES {
            let due =
                left.iter().filter(|difference| difference.remedy != Remedy::None).cloned().collect_vec();
            if due.is_empty() {
                break;
            }
            complaints = self.mend(&due).await?;
            tried.extend(due);
            state = self.read_state(part).await?;
            let now = comparison.differences(&found, &state);
            if now == left {
                break;
            }
            left = now;
        }
        let is_back = |tried: &Difference| !left.iter().any(|left| left.name == tried.name);
        let set_again = tried.into_iter().unique_by(|tried| tried.name.clone()).filter(is_back).collect();
        left.retain(|difference| difference.weight != Weight::None);
        state.knobs.retain(|name, _| part == Part::Nic || tuning_list::is_tuning(name));
        Ok(Outcome { set_again, left, values: state.values(), complaints })
    }

    /// At the end of a run: names what still differs, and fails if we should have been able to put it back.
    pub(super) fn report(&self, outcome: &Outcome) -> Result<()> {
        let (failures, others): (Vec<_>, Vec<_>) =
            outcome.left.iter().partition(|difference| difference.weight == Weight::Failure);
        let role = self.role();
        if !others.is_empty() {
            ui::warn(format_args!("the {role} differs from before the run: {}", listed(others, MAX_NAMED)));
        }
        if !failures.is_empty() {
            bail!("the {role} is not as it was: {} ({})", listed(failures, MAX_NAMED), outcome.complaints);
        }
        Ok(())
    }

    /// `None` for a journal of format 3, which has no snapshot.
    fn comparison(&self, part: Part, occasion: Occasion<'_>) -> Option<(State, Comparison)> {
        let journal = self.journal.as_ref()?;
        let (snapshot, machine) = (journal.snapshot.as_ref()?, &self.machine);
        let boot = if snapshot.boot_id == machine.boot_id {
            Boot::Same
        } else if snapshot.kernel == machine.kernel {
            Boot::SameKernel
        } else {
            Boot::OtherKernel
        };
        let (found, may_change) = match part {
            Part::Host => (snapshot.host.clone(), self.allows_host_wide_changes()),
            Part::Nic => (
                snapshot.nic.renamed(&journal.nic, &machine.nic),
                journal.nic_settings.is_some() && !machine.ssh_nics.contains(&machine.nic),
            ),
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
        Some((found, Comparison { part, nic: machine.nic.clone(), boot, may_change, new_parameters, trial }))
    }

    async fn read_state(&mut self, part: Part) -> Result<State> {
        if part == Part::Nic {
            let command = Command::new("read what hangs on the NIC", READ_NIC).arg(&self.machine.nic);
            return Ok(State::of_nic(&self.run(command).await?, &self.machine.nic));
        }
        let sysfs = &self.config.sysfs_root;
        let root_port = match self.machine.pci_path[..] {
            [port, _, ..] => format!("{sysfs}/bus/pci/devices/{port}/config"),
            _ => String::new(),
        };
        let command = Command::new("read the host's tuning", READ_HOST)
            .arg(sysfs)
            .arg(self.allows_host_wide_changes())
            .arg(&root_port)
            .args(self.machine.ssh_nics.iter().unique());
        Ok(State::of_host(&self.run(command).await?, &root_port))
    }

    /// Returns what the kernel and the tools said.
    async fn mend(&mut self, differences: &[Difference]) -> Result<String> {
        let (mut knobs, mut commands) = (Vec::new(), Vec::new());
        for Difference { name, found, remedy, .. } in differences {
            match remedy {
                Remedy::Knob => knobs.push((name.clone(), found.clone().unwrap_or_default())),
                Remedy::Command(command) => commands.push(command.clone()),
                Remedy::None => {}
            }
        }
        let mut complaints = Vec::new();
        for batch in knobs.chunks(BATCH) {
            complaints.push(self.write_knobs(batch.to_vec()).await?.complaints);
        }
        for batch in commands.chunks(BATCH) {
            complaints.push(self.change_nic(batch).await?);
        }
        Ok(complaints.iter().filter(|said| !said.is_empty()).unique().join("; "))
    }
}
