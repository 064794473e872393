//! What an experiment can vary. Validation, help text and the reference page come from `FACTORS`.

mod feature;
mod kind;
mod table;

use iommu_lab_types::{Settings, Value};
use serde::{Deserialize, Serialize};

use crate::host::{Nic, NicSettings};
use crate::workload;

pub use iommu_lab_types::column::{CORES, FLOWS, WORKLOAD};
pub use kind::{Complaint, Kind};
pub use table::{CMDLINE, FACTORS, PROTOCOL, RESET, Reset};

const GENERATOR_PREFIX: &str = "generator.";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    Dut,
    Generator,
}

pub struct Factor {
    pub name: &'static str,
    pub help: &'static str,
    pub kind: Kind,
    pub effect: Effect,
}

/// How a factor takes effect, which is also what it costs to change.
pub enum Effect {
    /// Through a reboot.
    Boot,
    /// On the NIC. Undoing needs no entry here, since the NIC's whole state is journalled.
    Nic {
        both_ends: bool,
        /// Edits the settings to be brought about, or says why this NIC cannot.
        set: fn(&mut NicSettings, &Nic, &Value) -> Result<(), String>,
        /// The value in force.
        read: fn(&Nic) -> Option<Value>,
    },
    /// On the offload of the NIC that the factor's own name ends in.
    Feature,
    /// On the CPUs that one host's workload and interrupts run on.
    Placement,
    /// In how each trial is run. It belongs to neither host.
    Trial,
    /// In the simulator alone.
    Simulated,
}

impl Role {
    /// The name under which an experiment sets `factor` on this host.
    pub fn key(self, factor: &str) -> String {
        match self {
            Self::Dut => factor.to_owned(),
            Self::Generator => format!("{GENERATOR_PREFIX}{factor}"),
        }
    }

    /// The settings that fall on this host, by plain factor name.
    pub fn share_of(self, settings: &Settings) -> Settings {
        let value_of = |factor: &Factor| {
            let is_shared = matches!(factor.effect, Effect::Nic { both_ends: true, .. });
            let value =
                settings.get(&self.key(factor.name)).or(settings.get(factor.name).filter(|_| is_shared));
            Some((factor.name.to_owned(), value?.clone()))
        };
        let own_feature = |(key, value): (&String, &Value)| {
            let name = key.strip_prefix(&self.key("")).filter(|name| feature::named_by(name).is_some())?;
            Some((name.to_owned(), value.clone()))
        };
        FACTORS.iter().filter_map(value_of).chain(settings.iter().filter_map(own_feature)).collect()
    }
}

/// The factor behind a key such as `mtu` or `generator.mtu`.
pub fn find(key: &str) -> Option<&'static Factor> {
    let on_generator = key.strip_prefix(GENERATOR_PREFIX);
    let name = on_generator.unwrap_or(key);
    let factor = FACTORS.iter().find(|factor| match factor.effect {
        Effect::Feature => feature::named_by(name).is_some(),
        _ => factor.name == name,
    })?;
    (on_generator.is_none() || !matches!(factor.effect, Effect::Trial | Effect::Simulated)).then_some(factor)
}

/// Edits the NIC's settings for a factor by its plain name, or says why this NIC cannot.
pub fn set_on_nic(name: &str, wanted: &mut NicSettings, nic: &Nic, value: &Value) -> Result<(), String> {
    match (feature::named_by(name), find(name).map(|factor| &factor.effect)) {
        (Some(feature), _) => feature::set(wanted, nic, feature, value),
        (_, Some(Effect::Nic { set, .. })) => set(wanted, nic, value),
        _ => Ok(()),
    }
}

/// The value in force. The outer `None` is for a factor that is no setting of the NIC.
pub fn read_from_nic(name: &str, nic: &Nic) -> Option<Option<Value>> {
    match find(name)?.effect {
        Effect::Feature => Some(feature::read(nic, feature::named_by(name)?)),
        Effect::Nic { read, .. } => Some(read(nic)),
        _ => None,
    }
}

/// The key for what may be an ethtool feature that was written without its prefix.
pub fn as_feature(key: &str) -> Option<String> {
    let (host, name) = key.strip_prefix(GENERATOR_PREFIX).map_or(("", key), |name| (GENERATOR_PREFIX, name));
    let looks_so = name.contains('-') || iommu_lab_counters::ethtool::listed_name(name) != name;
    Some(format!("{host}{}{name}", feature::PREFIX)).filter(|key| looks_so && find(key).is_some())
}

/// The factors that every table has a column for.
pub fn names() -> Vec<&'static str> {
    FACTORS
        .iter()
        .map(|factor| factor.name)
        .filter(|name| find(name).is_some() && !is_simulated(name))
        .collect()
}

fn is_simulated(key: &str) -> bool {
    find(key).is_some_and(|factor| matches!(factor.effect, Effect::Simulated))
}

/// Why no host can be given a point, if it names something that only the simulator has.
pub fn simulated_only(point: &Settings) -> Option<String> {
    let is_forwarder =
        |key: &str, value: &Value| key == WORKLOAD && value.as_str() == Some(workload::SIMULATED);
    let (key, value) = point.iter().find(|(key, value)| is_simulated(key) || is_forwarder(key, value))?;
    Some(format!("{key}={value}: only the simulator has it; use --testbed sim, or --unset {key}"))
}

/// Every key that `find` knows, apart from the features.
pub fn keys() -> Vec<String> {
    let keys = [Role::Dut, Role::Generator]
        .into_iter()
        .flat_map(|role| FACTORS.iter().map(move |factor| role.key(factor.name)));
    keys.filter(|key| find(key).is_some()).collect()
}

pub fn needs_boot(key: &str) -> bool {
    find(key).is_some_and(|factor| matches!(factor.effect, Effect::Boot))
}

pub fn changes_nic(key: &str) -> bool {
    find(key).is_some_and(|factor| {
        matches!(factor.effect, Effect::Nic { .. } | Effect::Feature | Effect::Placement)
    })
}

pub fn help() -> String {
    let entry = |Factor { name, help, kind, .. }: &Factor| format!("\n  {name}: {kind}\n          {help}");
    format!("Factors (generator.FACTOR sets the peer):{}", FACTORS.iter().map(entry).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reference_page_lists_every_factor_as_the_table_does() {
        let row = |factor: &Factor| format!("| `{}` | {} | {} |\n", factor.name, factor.kind, factor.help);
        let rows: String = FACTORS.iter().map(row).collect();
        assert!(
            include_str!("../../../../docs/experiments.md").contains(&rows),
            "docs/experiments.md should hold:\n{rows}"
        );
    }

    #[test]
    fn the_generator_shares_only_what_both_ends_must_agree_on() {
        let settings = |pairs: &[(&str, u32)]| {
            pairs.iter().map(|(key, value)| ((*key).to_owned(), Value::from(*value))).collect::<Settings>()
        };
        let all = settings(&[("mtu", 9000), ("rx_ring", 256), ("generator.cores", 4)]);
        assert_eq!(Role::Dut.share_of(&all), settings(&[("mtu", 9000), ("rx_ring", 256)]));
        assert_eq!(Role::Generator.share_of(&all), settings(&[("mtu", 9000), ("cores", 4)]));
    }
}
