//! Works out what a point asks of one host: its NIC's settings and its knobs. Nothing here contacts a host.

use iommu_lab_types::{Settings, Value, column};

use super::placement::Placement;
use super::session::InitialState;
use crate::factor;
use crate::host::boot::cmdline;
use crate::host::{Host, IPV6_MIN_MTU, Knob, Machine, Nic, NicSettings, Setting};

#[derive(Clone, Copy)]
pub(super) struct Targets<'a> {
    pub host: &'a Host,
    pub initial: &'a InitialState,
    /// The NIC as it was last read.
    pub nic: &'a Nic,
}

/// The knobs that a point sets on one host.
#[derive(Default)]
pub(super) struct Tuning {
    pub settings: Vec<Setting>,
    /// For each setting, the factor that asks for it, as messages name it.
    pub labels: Vec<String>,
}

impl Tuning {
    pub fn knobs(&self) -> Vec<Knob> {
        self.settings.iter().map(|setting| setting.knob.clone()).collect()
    }
}

impl<'a> Targets<'a> {
    pub fn placement(self) -> Placement<'a> {
        Placement { role: self.host.role(), machine: &self.host.machine, nic: self.nic }
    }

    /// Returns the NIC's settings for a point, or why it cannot have them. They are those that it was found
    /// with and the point's on top, so a setting that was made by hand outlasts our reboots.
    pub fn nic_settings(self, point: &Settings) -> Result<NicSettings, String> {
        let role = self.host.role();
        let found = &self.initial.nic;
        let mut wanted = NicSettings { up: true, ..found.settings.clone() };
        // Another kernel can have other features, and lack some.
        wanted.features = self
            .nic
            .settings
            .features
            .iter()
            .map(|(name, now)| (name.clone(), *found.settings.features.get(name).unwrap_or(now)))
            .collect();
        if found.ipv4.is_empty() {
            wanted.addresses.extend(self.host.config.address.clone());
        }
        for (name, value) in factor::settings_of(role, point) {
            factor::set_on_nic(&name, &mut wanted, self.nic, &value)
                .map_err(|cause| format!("{name}={value} on the {role}'s NIC: {cause}"))?;
        }
        if wanted.mtu < IPV6_MIN_MTU {
            wanted.addresses.retain(|address| !address.contains(':'));
        }
        // A boot that places the interrupts itself must not have them moved back.
        if irq_affinity_parameter(&self.host.machine) != irq_affinity_parameter(&self.initial.machine) {
            wanted.irq_cpus.clear();
        }
        wanted.pinned_to = self.placement().irq_cpus(point)?;
        if wanted.pinned_to.is_some() && !self.nic.irqs.is_empty() {
            wanted.irqbalance = false;
        }
        Ok(wanted)
    }

    /// Returns the knobs that a point sets on this host, or why it cannot have them.
    pub fn tuning(self, point: &Settings) -> Result<Tuning, String> {
        let role = self.host.role();
        let own_settings = factor::settings_of(role, point);
        if own_settings.get(column::CONGESTION) == Some(&Value::text("dctcp"))
            && own_settings.get(column::ECN) == Some(&Value::Bool(false))
        {
            return Err("ecn=false: DCTCP asks for ECN in any case".into());
        }
        let mut tuning = Tuning::default();
        for (name, value) in own_settings {
            let label = format!("{name}={value} on the {role}");
            let settings = factor::knob_settings(&name, &value, self.host, self.nic, &self.initial.nic)
                .map_err(|cause| format!("{label}: {cause}"))?;
            for setting in settings {
                let contradicts =
                    |other: &Setting| other.knob == setting.knob && other.value != setting.value;
                if let Some(index) = tuning.settings.iter().position(contradicts) {
                    return Err(format!("{label} contradicts {}", tuning.labels[index]));
                }
                tuning.settings.push(setting);
                tuning.labels.push(label.clone());
            }
        }
        Ok(tuning)
    }
}

fn irq_affinity_parameter(machine: &Machine) -> Option<String> {
    cmdline::split(&machine.cmdline).into_iter().rfind(|parameter| parameter.starts_with("irqaffinity="))
}
