//! Compares the last reading of a host with what a point asks for. Nothing here contacts a host.

use indexmap::IndexMap;
use iommu_lab_types::{IommuMode, ModeSwitch, Settings, Value, column};
use itertools::Itertools;

use super::retuning::Retuning;
use super::targets::Targets;
use crate::factor;
use crate::host::snapshot::listed;
use crate::host::{Machine, Nic, NicSettings};

/// How many lost settings a trial's warning names. Its raw files have them all.
const MAX_NAMED: usize = 5;

pub(super) struct Readback<'a> {
    pub targets: Targets<'a>,
    pub retuning: &'a Retuning,
    /// The testbed file's names for kernels, with their releases.
    pub kernels: &'a IndexMap<String, String>,
}

impl Readback<'_> {
    /// Returns the factors that are in force on this host, by their names without `generator.`.
    pub fn observed(&self) -> Settings {
        let Targets { host, nic, .. } = self.targets;
        let Machine { kernel: release, tunables, .. } = &host.machine;
        let mut observed = nic_factors(nic);
        if let Some(is_on) = factor::read_from_nic(factor::HARDWARE_GRO, nic).flatten() {
            observed.insert(factor::HARDWARE_GRO.into(), is_on);
        }
        if let Some(mode) = nic.iommu {
            observed.insert(column::IOMMU.into(), Value::text(mode));
        }
        let in_testbed = self.kernels.iter().find(|(_, known)| *known == release).map(|(name, _)| name);
        let mut installed = self.targets.initial.boot_setup.iter().flat_map(|setup| &setup.installed);
        let ours = installed.find_map(|kernel| kernel.record.name_of_boot(&host.machine));
        let kernel = ours.filter(|name| !self.kernels.contains_key(*name)).or(in_testbed).unwrap_or(release);
        observed.insert(column::KERNEL.into(), Value::text(kernel));
        if !tunables.congestion.is_empty() {
            observed.insert(column::CONGESTION.into(), Value::text(&tunables.congestion));
        }
        if let Some(is_on) = tunables.smt_in_force() {
            observed.insert(column::SMT.into(), Value::Bool(is_on));
        }
        if host.machine.tested_disk().is_some() {
            observed.retain(|key, _| !factor::is_of_network(key));
        }
        observed
    }

    /// Fails with the first of the point's labels that the reading does not show to be true.
    pub fn check(&self, point: &Settings) -> Result<(), String> {
        self.check_iommu_mode(point)?;
        check_nic(self.targets, point)?;
        self.check_speed(point)
    }

    pub fn check_iommu_mode(&self, point: &Settings) -> Result<(), String> {
        match point.get(&self.targets.host.role().key(column::IOMMU)).and_then(Value::as_name) {
            Some(asked) => self.check_mode_is(asked, ModeSwitch::Boot),
            None => Ok(()),
        }
    }

    /// `switch` is how the host was given the mode, for the message.
    pub fn check_mode_is(&self, asked: IommuMode, switch: ModeSwitch) -> Result<(), String> {
        let Targets { host, nic, .. } = self.targets;
        let role = host.role();
        let kind = host.machine.device().kind();
        let got_it = if switch == ModeSwitch::Boot { "booted with it" } else { "was switched to it" };
        match nic.iommu {
            Some(found) if found == asked => Ok(()),
            Some(found) => {
                let cause = match &host.machine.iommu_traits.strict_line {
                    Some(line) if found == IommuMode::Strict => {
                        format!("its kernel logs `{line}`, so leave {asked} out")
                    }
                    _ => "the kernel or firmware overrides the request".into(),
                };
                Err(format!(
                    "iommu={asked}: the {role} {got_it}, but its {kind}'s IOMMU group shows {found}; {cause}"
                ))
            }
            None if host.machine.device().pci().bypasses_iommu => Err(format!(
                "iommu={asked}: the {role}'s {kind} is a virtio device that bypasses the IOMMU; give it `iommu_platform=on` in the hypervisor"
            )),
            None => Err(format!(
                "iommu={asked}: the {role} {got_it}, but neither its {kind}'s IOMMU group nor its kernel's log shows one of the four modes; if the log has lost its beginning, add cmdline=log_buf_len=16M"
            )),
        }
    }

    /// A NIC can accept a speed and then train its link at another.
    pub fn check_speed(&self, point: &Settings) -> Result<(), String> {
        let role = self.targets.host.role();
        let Some(asked) = factor::settings_of(role, point).get(column::SPEED_GBPS).and_then(Value::as_f64)
        else {
            return Ok(());
        };
        let found = match self.targets.nic.speed {
            Some(speed) if speed.0 == asked => return Ok(()),
            Some(speed) => speed.0.to_string(),
            None => "no known speed".into(),
        };
        Err(format!("{}={asked}: the {role}'s link came up at {found}", column::SPEED_GBPS))
    }

    /// Fails unless the host has the kernel, the parameters and the IOMMU mode that it was found with.
    pub fn check_same_boot(&self) -> Result<(), String> {
        let Targets { host, initial, nic } = self.targets;
        let describe = |machine: &Machine, nic: &Nic| {
            let mode = nic.iommu.map(|mode| format!(" (iommu={mode})")).unwrap_or_default();
            format!("{} with `{}`{mode}", machine.kernel, machine.cmdline)
        };
        let then = describe(&initial.machine, &initial.nic);
        let now = describe(&host.machine, nic);
        if then == now {
            return Ok(());
        }
        Err(format!(
            "the {} rebooted by itself: it ran {then}, and now runs {now}; boot it as it was to resume, or start anew with --fresh",
            host.role()
        ))
    }

    /// Returns a warning if offloads that the point does not name are no longer as they were found.
    pub fn side_effects(&self, point: &Settings) -> Option<String> {
        let Targets { host, initial, nic } = self.targets;
        let found = &initial.nic;
        let wanted = self.targets.nic_settings(point).ok()?;
        let moved = nic.features.iter().filter(|(name, now)| {
            let is_left_alone =
                wanted.features.get(*name).is_some_and(|on| found.settings.features.get(*name) == Some(on));
            is_left_alone && found.features.get(*name).is_some_and(|then| then.on != now.on)
        });
        let names = moved.map(|(name, _)| name).join(", ");
        if names.is_empty() {
            return None;
        }
        Some(format!(
            "these offloads of the {}'s NIC changed along with those that were set: {names}",
            host.role()
        ))
    }

    /// Returns a warning if the host has lost tuning that it had before the run.
    pub fn lost_tuning(&self) -> Option<String> {
        let Targets { host, initial, .. } = self.targets;
        let lost = self.retuning.still_lost().collect_vec();
        if lost.is_empty() {
            return None;
        }
        let role = host.role();
        let kernel = &host.machine.kernel;
        let cause = if *kernel == initial.machine.kernel {
            String::new()
        } else {
            format!(", since kernel {kernel} keeps its own defaults")
        };
        Some(format!(
            "the {role} is not tuned as before the run{cause}: {}; see {role}.tuning.txt",
            listed(lost, MAX_NAMED)
        ))
    }
}

/// Returns the factors that can be read from a NIC, with their values.
pub(super) fn nic_factors(nic: &Nic) -> Settings {
    let read = |name: &str| Some((name.to_owned(), factor::read_from_nic(name, nic)??));
    factor::core_names().into_iter().filter_map(read).collect()
}

/// Fails with the first of the point's NIC settings that the reading does not show.
pub(super) fn check_nic(targets: Targets<'_>, point: &Settings) -> Result<(), String> {
    let Targets { host, nic, .. } = targets;
    let role = host.role();
    let own_settings = factor::settings_of(role, point);
    for (name, asked) in &own_settings {
        let Some(found) = factor::read_from_nic(name, nic) else { continue };
        if found.as_ref() != Some(asked) {
            let found = found.map_or("no single value".into(), |value| value.to_string());
            return Err(format!("{name}={asked} on the {role}'s NIC reads back as {found}"));
        }
    }
    factor::check_lro(&own_settings, nic).map_err(|cause| format!("on the {role}'s NIC, {cause}"))?;

    if let Some(cpus) = targets.placement().irq_cpus(point)? {
        let are_held = if nic.irqs.is_empty() {
            // A software NIC has none to hold. A real one has some that we cannot see.
            host.machine.interface.is_software
        } else {
            let pinned = NicSettings { pinned_to: Some(cpus), ..NicSettings::default() };
            !nic.settings.irqbalance && nic.misplaced_irqs(&pinned).is_empty()
        };
        if !are_held {
            return Err(format!(
                "the interrupts of the {role}'s NIC cannot be held on the CPUs that the point asks for"
            ));
        }
    }

    let wants_arfs = point.get(&role.key(column::ARFS)) == Some(&Value::Bool(true));
    if wants_arfs && factor::read_from_nic("feature.ntuple", nic).flatten() != Some(Value::Bool(true)) {
        return Err(format!("{}=true: the {role}'s NIC has no ntuple filters on", column::ARFS));
    }
    Ok(())
}
