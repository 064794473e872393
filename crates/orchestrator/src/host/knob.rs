//! Settings of a host that are journalled, changed and put back one by one.

use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Result, bail};
use itertools::Itertools;

use super::device::DiskIdentity;
use super::{Journal, PORTS, Remote, scripts};
use crate::base::ui;
use crate::shell::{Command, Sections};

/// Taking a hundred CPUs offline, or finding hugepages, is slow.
const LIMIT: Duration = Duration::from_secs(230);
/// What a `Knob::Link` with a forced speed reads as while the link is down.
pub(super) const UNKNOWN_FORCED_SPEED: &str = "force unknown";

/// One setting of a host. `knob-kinds.sh`, `service-kinds.sh` or `group.sh` reads and writes each kind. Its text form is its name in the
/// journal, so that form never changes.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Knob {
    /// A file under /proc or /sys.
    File(String),
    /// Such a file, put back after each trial.
    PerTrialFile(String),
    /// The DDIO switch of a root port, given the path of its configuration space.
    Ddio(String),
    /// The speed and autonegotiation of the NIC with this name.
    Link(String),
    /// How many of a million packets that come in by this NIC are dropped on purpose.
    Drops(String),
    /// The driver that is bound to a PCI device, given its folder in sysfs.
    Driver(String),
    /// The type of a PCI device's IOMMU group, with the driver and the NIC's name of each function in it.
    Group(String),
    /// These files of a disk's queue, with commas between.
    Queue(&'static str, DiskIdentity),
    /// The MAC address that is fixed for a peer of this NIC.
    Neighbour(String, Ipv4Addr),
    /// The CPUs of one of the NIC's interrupts. Its number means nothing in another boot.
    Interrupt { irq: u32, nic: String, boot_id: String },
    /// The network manager that has the NIC with this name, or `none`.
    Manager(String),
    /// The profile of NetworkManager that is active on this NIC.
    Profile(String),
    /// The zone of firewalld that this NIC is bound to.
    Zone(String),
    /// Whether our rules in a firewall let a peer of this NIC reach our ports.
    OpenPorts { firewall: String, nic: String, peer: Ipv4Addr },
    /// The initiator's connection to our NVMe subsystem.
    NvmeHost,
    /// Our NVMe subsystem on its target.
    NvmeTarget,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Setting {
    pub knob: Knob,
    pub value: String,
}

pub struct Readings {
    /// What each knob reads as, or `None` if it cannot be read.
    pub values: Vec<Option<String>>,
    /// The error messages of the last attempt to write.
    pub errors: String,
}

impl Knob {
    pub const NVME_NAME: &str = "nqn.2014-08.org.nvmexpress:iommu-lab";
    /// What a knob reads as if the host has nothing of its kind.
    pub const NONE: &str = "none";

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
            Self::Group(device) => write!(f, "group {device}"),
            Self::Queue(files, DiskIdentity { serial, namespace }) => {
                let namespace = namespace.map_or(Self::NONE.into(), |number| number.to_string());
                write!(f, "queue {files} {namespace} {serial}")
            }
            Self::Neighbour(nic, peer) => write!(f, "neighbour {peer} dev {nic}"),
            Self::Interrupt { irq, nic, boot_id } => write!(f, "irq {irq} of {nic} in boot {boot_id}"),
            Self::Manager(nic) => write!(f, "manager {nic}"),
            Self::Profile(nic) => write!(f, "profile {nic}"),
            Self::Zone(nic) => write!(f, "zone {nic}"),
            Self::OpenPorts { firewall, nic, peer } => {
                write!(f, "{firewall} {nic} {peer} {}-{}", PORTS.start(), PORTS.end())
            }
            Self::NvmeHost => write!(f, "nvme-host {}", Self::NVME_NAME),
            Self::NvmeTarget => write!(f, "nvme-target {}", Self::NVME_NAME),
        }
    }
}

impl Readings {
    /// Returns the index of the first of `settings` that is not in force, and what is wrong with it.
    pub fn mismatch(&self, settings: &[Setting]) -> Option<(usize, String)> {
        let index = settings
            .iter()
            .zip(&self.values)
            .position(|(wanted, found)| found.as_ref() != Some(&wanted.value))?;
        let Setting { knob, value } = &settings[index];
        let errors = if self.errors.is_empty() { String::new() } else { format!(" ({})", self.errors) };
        let problem = match &self.values[index] {
            Some(found) => format!("{knob} reads back as `{found}`, not `{value}`{errors}"),
            None => format!("{knob} is not there, or cannot be read"),
        };
        Some((index, problem))
    }
}

/// What decides when a journalled knob is undone. The journal has only its text form.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lifetime {
    /// A driver's binding. It lasts one trial and is undone first, since other knobs may need the NIC
    /// that it brings back.
    DriverBinding,
    /// An IOMMU group's type. Undoing it makes its devices anew, so it comes before their settings.
    Group,
    OneTrial,
    /// An interrupt's CPUs, which mean nothing in another boot.
    OneBoot,
    /// It gives the NIC back to its network manager. That comes after the NIC has its own settings again.
    Management,
    WholeRun,
}

impl Lifetime {
    fn of(text_form: &str) -> Self {
        match text_form.split_once(' ').map(|(kind, _)| kind) {
            Some("driver") => Self::DriverBinding,
            Some("lent" | "neighbour" | "nvme-host" | "nvme-target") => Self::OneTrial,
            Some("group") => Self::Group,
            Some("irq") => Self::OneBoot,
            Some("manager" | "profile") => Self::Management,
            _ => Self::WholeRun,
        }
    }

    fn ends_with_the_trial(self) -> bool {
        matches!(self, Self::DriverBinding | Self::OneTrial)
    }
}

/// Whether undoing the knob of this text form gives the NIC back to its network manager.
pub(super) fn is_management(text_form: &str) -> bool {
    Lifetime::of(text_form) == Lifetime::Management
}

/// Reads and sets knobs. None is set before the journal has its old value.
pub struct Knobs<'a> {
    pub(super) journal: Journal<'a>,
}

impl Knobs<'_> {
    pub async fn read(&mut self, knobs: &[Knob]) -> Result<Readings> {
        let pairs = knobs.iter().map(|knob| (knob.to_string(), String::new())).collect();
        run_script(self.journal.remote, Access::Read, pairs).await
    }

    /// Journals the present value of each of `knobs` that the journal does not have yet.
    pub async fn save(&mut self, knobs: &[Knob]) -> Result<()> {
        let saved = self.saved();
        let unsaved = knobs
            .iter()
            .filter(|knob| !saved.contains_key(&knob.to_string()))
            .unique()
            .cloned()
            .collect_vec();
        let values = self.read(&unsaved).await?.values;
        let readable = unsaved
            .iter()
            .zip(values)
            .filter_map(|(knob, value)| Some((knob.to_string(), value?)))
            .collect_vec();
        if readable.is_empty() {
            return Ok(());
        }
        self.journal.amend(|file| file.knobs.extend(readable)).await
    }

    /// Journals the CPUs of these interrupts, before they are moved. The NIC's settings as found do not
    /// cover the interrupts that came later, with the link or with further queues.
    pub(super) async fn save_interrupts(&mut self, irqs: &[u32], nic: &str, boot_id: &str) -> Result<()> {
        if let Some(file) = self.journal.file.as_mut() {
            file.knobs.retain(|name, _| Lifetime::of(name) != Lifetime::OneBoot || name.ends_with(boot_id));
        }
        let knob = |&irq: &u32| Knob::Interrupt { irq, nic: nic.into(), boot_id: boot_id.into() };
        self.save(&irqs.iter().map(knob).collect_vec()).await
    }

    /// Applies `settings` in their order, and reads them back. A knob that could not be read, and so could
    /// not be journalled, is left alone.
    pub async fn set(&mut self, settings: &[Setting]) -> Result<Readings> {
        self.save(&settings.iter().map(|setting| setting.knob.clone()).collect_vec()).await?;
        let saved = self.saved();
        let pair = |Setting { knob, value }: &Setting| {
            let name = knob.to_string();
            // The script skips an empty name, which keeps the readings in step with `settings`.
            (if saved.contains_key(&name) { name } else { String::new() }, value.clone())
        };
        write_unjournalled(self.journal.remote, settings.iter().map(pair).collect()).await
    }

    /// Gives those of `knobs` that the journal has their old values again, and keeps them in it.
    pub(super) async fn set_as_found(&mut self, knobs: &[Knob]) -> Result<()> {
        let mut old_values = self.saved();
        old_values.retain(|name, _| knobs.iter().any(|knob| knob.to_string() == *name));
        self.put_back(&old_values).await
    }

    /// Undoes what was set for one trial. Returns true if a driver's binding was among it.
    pub(super) async fn undo_per_trial(&mut self) -> Result<bool> {
        let mut old_values = self.saved();
        old_values.retain(|name, _| Lifetime::of(name).ends_with_the_trial());
        if old_values.is_empty() {
            return Ok(false);
        }
        self.put_back(&old_values).await?;
        self.journal.amend(|file| file.knobs.retain(|name, _| !old_values.contains_key(name))).await?;
        Ok(old_values.keys().any(|name| Lifetime::of(name) == Lifetime::DriverBinding))
    }

    /// Writes the old values, and fails if one does not read back. A knob that is gone, as after a reboot,
    /// needs no undoing.
    pub(super) async fn put_back(&mut self, old_values: &BTreeMap<String, String>) -> Result<()> {
        let pairs = old_values
            .clone()
            .into_iter()
            .sorted_by_key(|(name, _)| Lifetime::of(name).min(Lifetime::OneTrial))
            .collect_vec();
        let role = self.journal.remote.role();
        let Readings { values, errors } = write_unjournalled(self.journal.remote, pairs.clone()).await?;
        for ((name, old), now) in pairs.iter().zip(values) {
            let Some(now) = now else { continue };
            if now == *old {
                continue;
            }
            let message = match [old, &now].map(|value| mode_of_group(value)) {
                [Some(old), Some(now)] if old != now => {
                    format!("the IOMMU mode of the {role}'s device was {old} and is still {now} ({errors})")
                }
                _ => format!("{name} on the {role} was `{old}` and is `{now}` ({errors})"),
            };
            // A forced speed shows only once the peer has its own back too.
            if now != UNKNOWN_FORCED_SPEED && old != UNKNOWN_FORCED_SPEED {
                bail!(message);
            }
            ui::warn(message);
        }
        Ok(())
    }

    /// Returns the old values that the journal has, by each knob's text form.
    fn saved(&self) -> BTreeMap<String, String> {
        self.journal.file.as_ref().map(|file| file.knobs.clone()).unwrap_or_default()
    }
}

#[derive(Clone, Copy)]
enum Access {
    Read,
    Write,
}

/// Writes pairs of a knob's text form and a value. The journal must already say how to undo that.
pub(super) async fn write_unjournalled(
    remote: &mut Remote,
    pairs: Vec<(String, String)>,
) -> Result<Readings> {
    run_script(remote, Access::Write, pairs).await
}

async fn run_script(remote: &mut Remote, access: Access, pairs: Vec<(String, String)>) -> Result<Readings> {
    if pairs.is_empty() {
        return Ok(Readings { values: Vec::new(), errors: String::new() });
    }
    let count = pairs.len();
    let command = match access {
        Access::Read => Command::new("read the host's settings", scripts::KNOBS).arg("read"),
        Access::Write => Command::new("change the host's settings", scripts::KNOBS).arg("write"),
    };
    let command = command.limit(LIMIT).args(pairs.into_iter().flat_map(<[String; 2]>::from));
    let output = remote.run(command).await?;
    let sections = Sections::of(&output);
    let value = |index: usize| sections.get(&index.to_string()).strip_prefix('=').map(String::from);
    let errors = sections
        .get("errors")
        .lines()
        .map(|line| line.trim().trim_start_matches("iommu-lab: "))
        .unique()
        .take(3)
        .join("; ");
    Ok(Readings { values: (0..count).map(value).collect(), errors })
}

/// Returns the mode that the value of a [`Knob::Group`] stands for, and `None` for any other knob's.
fn mode_of_group(value: &str) -> Option<&'static str> {
    match value.split_once(' ')?.0 {
        "identity" => Some("passthrough"),
        "DMA-FQ" => Some("lazy"),
        "DMA" => Some("strict"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_knobs_lifetime_follows_from_its_text_form() {
        let file = || "/proc/sys/a b".to_owned();
        for (knob, lifetime) in [
            (Knob::File(file()), Lifetime::WholeRun),
            (Knob::Ddio(file()), Lifetime::WholeRun),
            (Knob::Link("driver".into()), Lifetime::WholeRun),
            (Knob::Drops("irq".into()), Lifetime::WholeRun),
            (Knob::PerTrialFile(file()), Lifetime::OneTrial),
            (Knob::Neighbour("ens1".into(), Ipv4Addr::LOCALHOST), Lifetime::OneTrial),
            (Knob::Manager("ens1".into()), Lifetime::Management),
            (Knob::Profile("ens1".into()), Lifetime::Management),
            (Knob::NvmeHost, Lifetime::OneTrial),
            (Knob::NvmeTarget, Lifetime::OneTrial),
            (Knob::Driver(file()), Lifetime::DriverBinding),
            (Knob::Interrupt { irq: 40, nic: "ens1".into(), boot_id: "a".into() }, Lifetime::OneBoot),
        ] {
            assert_eq!(Lifetime::of(&knob.to_string()), lifetime, "{knob}");
        }
    }
}
