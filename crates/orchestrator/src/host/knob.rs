//! Settings of a host that are journalled, changed and put back one by one.

use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Result, bail};
use itertools::Itertools;

use super::Host;
use crate::base::ui;
use crate::shell::{Command, Sections};

const SCRIPT: &str = concat!(include_str!("scripts/knob-kinds.sh"), include_str!("scripts/knobs.sh"));
/// Taking a hundred CPUs offline, or finding hugepages, is slow.
const LIMIT: Duration = Duration::from_secs(230);
/// Kinds that are set for one trial only.
const FIXTURES: [&str; 5] = ["driver ", "lent ", "neighbour ", "nvme-host ", "nvme-target "];

/// `knob-kinds.sh` reads and writes each kind. The text form is its name in the journal.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Knob {
    /// Under /proc or /sys.
    File(String),
    /// The same, for one trial.
    PerTrialFile(String),
    /// By the root port's configuration space.
    Ddio(String),
    /// By the NIC's name.
    Link(String),
    /// Packets in a million that come in by this NIC.
    Drops(String),
    /// By the PCI device's folder.
    Driver(String),
    /// The MAC address that is fixed for a peer of this NIC.
    Neighbour(String, Ipv4Addr),
    /// The CPUs of one of the NIC's interrupts. Its number means nothing in another boot.
    Interrupt {
        irq: u32,
        nic: String,
        boot_id: String,
    },
    /// Our NVMe subsystem, as its initiator and its target have it.
    NvmeHost,
    NvmeTarget,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Setting {
    pub knob: Knob,
    pub value: String,
}

/// What each knob reads as; `None` if it cannot be read.
pub struct Readings {
    pub values: Vec<Option<String>>,
    /// What the kernel and the tools said to the last attempt.
    pub complaints: String,
}

impl Knob {
    pub const NVME_NAME: &str = "nqn.2014-08.org.nvmexpress:iommu-lab";

    pub fn sysctl(name: &str) -> Self {
        Self::File(format!("/proc/sys/{}", name.replace('.', "/")))
    }

    pub fn for_one_trial(self) -> Self {
        if let Self::File(path) = self { Self::PerTrialFile(path) } else { self }
    }

    pub fn at(self, value: impl ToString) -> Setting {
        Setting { knob: self, value: value.to_string() }
    }
}

impl fmt::Display for Knob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => f.write_str(path),
            Self::PerTrialFile(path) => write!(f, "lent {path}"),
            Self::Ddio(config) => write!(f, "ddio {config}"),
            Self::Link(nic) => write!(f, "link {nic}"),
            Self::Drops(nic) => write!(f, "drops {nic}"),
            Self::Driver(device) => write!(f, "driver {device}"),
            Self::Neighbour(nic, peer) => write!(f, "neighbour {peer} dev {nic}"),
            Self::Interrupt { irq, nic, boot_id } => write!(f, "irq {irq} of {nic} in boot {boot_id}"),
            Self::NvmeHost => write!(f, "nvme-host {}", Self::NVME_NAME),
            Self::NvmeTarget => write!(f, "nvme-target {}", Self::NVME_NAME),
        }
    }
}

impl Readings {
    /// The first of `settings` that is not in force: its place, and what is wrong.
    pub fn mismatch(&self, settings: &[Setting]) -> Option<(usize, String)> {
        let place = settings
            .iter()
            .zip(&self.values)
            .position(|(wanted, found)| found.as_ref() != Some(&wanted.value))?;
        let Setting { knob, value } = &settings[place];
        let said = if self.complaints.is_empty() { String::new() } else { format!(" ({})", self.complaints) };
        Some((
            place,
            match &self.values[place] {
                Some(found) => format!("{knob} reads back as `{found}`, not `{value}`{said}"),
                None => format!("{knob} is not there, or cannot be read"),
            },
        ))
    }
}

impl Host {
    pub async fn read_knobs(&mut self, knobs: &[Knob]) -> Result<Readings> {
        self.turn("read", knobs.iter().map(|knob| (knob.to_string(), String::new())).collect()).await
    }

    /// Journals what is about to change, unless the journal has it.
    pub async fn guard_knobs(&mut self, knobs: &[Knob]) -> Result<()> {
        let known = self.journalled_knobs();
        let new = knobs
            .iter()
            .filter(|knob| !known.contains_key(&knob.to_string()))
            .unique()
            .cloned()
            .collect_vec();
        let old = self.read_knobs(&new).await?.values;
        let old = new.iter().zip(old).filter_map(|(knob, old)| Some((knob.to_string(), old?))).collect_vec();
        if old.is_empty() { Ok(()) } else { self.amend_journal(|journal| journal.knobs.extend(old)).await }
    }

    /// Journals where these interrupts are, before they are moved. The NIC's settings as found do not
    /// tell, for those that came with the link or with further queues.
    pub(super) async fn guard_interrupts(&mut self, irqs: Vec<u32>) -> Result<()> {
        let (nic, boot_id) = (self.machine.nic.clone(), self.machine.boot_id.clone());
        if let Some(journal) = &mut self.journal {
            journal.knobs.retain(|name, _| !name.starts_with("irq ") || name.ends_with(&boot_id));
        }
        let knob = |irq| Knob::Interrupt { irq, nic: nic.clone(), boot_id: boot_id.clone() };
        self.guard_knobs(&irqs.into_iter().map(knob).collect_vec()).await
    }

    /// Takes pairs of a knob's text form and a value. Nothing is journalled.
    pub(super) async fn write_knobs(&mut self, pairs: Vec<(String, String)>) -> Result<Readings> {
        self.turn("write", pairs).await
    }

    /// In their order. One that could not be read, and so not journalled, is left alone.
    pub async fn set_knobs(&mut self, settings: &[Setting]) -> Result<Readings> {
        self.guard_knobs(&settings.iter().map(|setting| setting.knob.clone()).collect_vec()).await?;
        let known = self.journalled_knobs();
        let pair = |Setting { knob, value }: &Setting| {
            (
                Some(knob.to_string()).filter(|name| known.contains_key(name)).unwrap_or_default(),
                value.clone(),
            )
        };
        self.write_knobs(settings.iter().map(pair).collect()).await
    }

    /// Undoes what was set for one trial. True if the NIC has its own driver back, and so its defaults.
    pub async fn release_fixtures(&mut self) -> Result<bool> {
        let is_fixture = |name: &String| FIXTURES.iter().any(|kind| name.starts_with(kind));
        let mut fixtures = self.journalled_knobs();
        fixtures.retain(|name, _| is_fixture(name));
        if fixtures.is_empty() {
            return Ok(false);
        }
        let has_rebound = self.put_knobs_back(&fixtures).await?;
        self.amend_journal(|journal| journal.knobs.retain(|name, _| !is_fixture(name))).await?;
        if has_rebound {
            self.survey().await?;
        }
        Ok(has_rebound)
    }

    /// True if a driver was among them. One that is gone, as after a reboot, needs no undoing.
    pub(super) async fn put_knobs_back(&mut self, old: &BTreeMap<String, String>) -> Result<bool> {
        // The others may need the NIC that a driver brings back.
        let is_driver = |name: &str| name.starts_with("driver ");
        let old = old.clone().into_iter().sorted_by_key(|(name, _)| !is_driver(name)).collect_vec();
        let Readings { values, complaints } = self.write_knobs(old.clone()).await?;
        for ((name, old), now) in old.iter().zip(values) {
            let Some(now) = now.filter(|now| now != old) else { continue };
            let fault = format!("{name} on the {} was `{old}` and is `{now}` ({complaints})", self.role());
            // A forced speed shows only once the peer has its own back too.
            if [&now, old].iter().any(|state| *state == "force unknown") {
                ui::warn(fault);
            } else {
                bail!(fault);
            }
        }
        Ok(old.iter().any(|(name, _)| is_driver(name)))
    }

    fn journalled_knobs(&self) -> BTreeMap<String, String> {
        self.journal.as_ref().map(|journal| journal.knobs.clone()).unwrap_or_default()
    }

    async fn turn(&mut self, probe_mode: &str, pairs: Vec<(String, String)>) -> Result<Readings> {
        if pairs.is_empty() {
            return Ok(Readings { values: Vec::new(), complaints: String::new() });
        }
        let purpose =
            if probe_mode == "read" { "read the host's settings" } else { "change the host's settings" };
        let count = pairs.len();
        let command = Command::new(purpose, SCRIPT).limit(LIMIT).arg(probe_mode);
        let output = self.run(command.args(pairs.into_iter().flat_map(<[String; 2]>::from))).await?;
        let sections = Sections::of(&output);
        let value = |place: usize| sections.get(&place.to_string()).strip_prefix('=').map(String::from);
        let complaints = sections
            .get("complaints")
            .lines()
            .map(|line| line.trim().trim_start_matches("iommu-lab: "))
            .unique()
            .take(3)
            .join("; ");
        Ok(Readings { values: (0..count).map(value).collect(), complaints })
    }
}
