//! What an experiment can vary. Validation, help text and the reference page come from its tables.

mod feature;
pub mod kernel;
mod kind;
mod network;
mod processor;
mod table;
pub mod traffic;
pub mod tuning;

use iommu_lab_counters::ethtool::listed_name;
use iommu_lab_types::{GENERATOR_PREFIX, Role, Settings, Value};
use itertools::Itertools;

use crate::host::{Nic, NicSettings};

pub use iommu_lab_types::column::{CORES, FLOWS, WORKLOAD};
pub use kind::Kind;
pub use table::{CMDLINE, HARDWARE_GRO, PROTOCOL, RESET, Reset, check_lro, pause_remark};
use tuning::Tuner;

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
    /// On the private flag of the NIC's driver, likewise.
    PrivateFlag,
    /// On settings of the host, each of which is journalled by itself.
    Host { both_ends: bool, reach: Reach, tune: Tuner },
    /// On the driver that holds the NIC during a trial.
    Binding,
    /// On the CPUs that one host's workload and interrupts run on.
    Placement,
    /// In how each trial is run. It belongs to neither host.
    Trial,
    /// In the simulator alone.
    Simulated,
}

/// How far a change of the host is felt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// By the traffic of the NIC under test.
    Nic,
    /// Within the host's network namespace.
    Network,
    Machine,
}

impl Factor {
    /// Whether it stands for many, such as `sysctl.NAME`.
    pub fn is_family(&self) -> bool {
        self.name.ends_with(".NAME")
    }

    /// What a plain key has in the place of `NAME`.
    pub fn member<'a>(&self, key: &'a str) -> Option<&'a str> {
        let prefix = self.name.strip_suffix("NAME")?;
        let (prefix, parts) = prefix.strip_suffix("MODULE.").map_or((prefix, 1), |prefix| (prefix, 2));
        let is_plain = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        let member = key
            .strip_prefix(prefix)
            .filter(|member| member.len() <= 128 && member.split('.').all(is_plain))?;
        let count = member.split('.').count();
        (if self.name == tuning::SYSCTL { count > 1 } else { count == parts }).then_some(member)
    }

    /// Whether `generator.NAME` is a key too.
    pub fn is_per_host(&self) -> bool {
        !matches!(self.effect, Effect::Trial | Effect::Simulated)
    }

    fn is_shared(&self) -> bool {
        matches!(self.effect, Effect::Nic { both_ends: true, .. } | Effect::Host { both_ends: true, .. })
    }

    fn answers_to(&self, key: &str) -> bool {
        match self.effect {
            Effect::Feature => feature::named_by(key).is_some(),
            _ if self.is_family() => self.member(key).is_some(),
            _ => self.name == key,
        }
    }
}

pub fn all() -> impl Iterator<Item = &'static Factor> {
    [table::CORE, tuning::TUNING, traffic::TRAFFIC].into_iter().flatten()
}

/// The settings that fall on the host of `role`, by plain factor name.
pub fn settings_of(role: Role, settings: &Settings) -> Settings {
    let value_of = |factor: &Factor| {
        let value =
            settings.get(&role.key(factor.name)).or(settings.get(factor.name).filter(|_| factor.is_shared()));
        Some((factor.name.to_owned(), value?.clone()))
    };
    let own_member = |(key, value): (&String, &Value)| {
        let name = key.strip_prefix(&role.key(""))?;
        all().any(|factor| factor.member(name).is_some()).then(|| (name.to_owned(), value.clone()))
    };
    all().filter_map(value_of).chain(settings.iter().filter_map(own_member)).collect()
}

/// The factor behind a key such as `mtu` or `generator.mtu`.
pub fn find(key: &str) -> Option<&'static Factor> {
    let name = plain(key);
    all().find(|factor| factor.answers_to(name)).filter(|factor| name == key || factor.is_per_host())
}

/// A key in any letter case, as the tables spell it. The host's own names keep theirs.
pub fn spelt(key: &str) -> String {
    let lower = key.to_ascii_lowercase();
    let family = find(&lower).filter(|factor| !matches!(factor.effect, Effect::Feature));
    let ours = key.len() - family.and_then(|family| family.member(plain(&lower))).map_or(0, str::len);
    format!("{}{}", &lower[..ours], &key[ours..])
}

/// A key without its host.
pub fn plain(key: &str) -> &str {
    key.strip_prefix(GENERATOR_PREFIX).unwrap_or(key)
}

/// Edits the NIC's settings for a factor by its plain name, or says why this NIC cannot.
pub fn set_on_nic(name: &str, wanted: &mut NicSettings, nic: &Nic, value: &Value) -> Result<(), String> {
    let Some(factor) = find(name) else { return Ok(()) };
    match (&factor.effect, factor.member(name)) {
        (Effect::Feature, Some(member)) => feature::set(wanted, nic, listed_name(member), value),
        (Effect::PrivateFlag, Some(member)) => network::set_private_flag(wanted, nic, member, value),
        (Effect::Nic { set, .. }, _) => set(wanted, nic, value),
        _ if name == tuning::ARFS => network::set_ntuple(wanted, nic, value),
        _ => Ok(()),
    }
}

/// The value in force. The outer `None` is for a factor that is no setting of the NIC.
pub fn read_from_nic(name: &str, nic: &Nic) -> Option<Option<Value>> {
    let factor = find(name)?;
    match factor.effect {
        Effect::Feature => Some(feature::read(nic, feature::named_by(name)?)),
        Effect::PrivateFlag => {
            Some(nic.settings.private_flags.get(factor.member(name)?).copied().map(Value::Bool))
        }
        Effect::Nic { read, .. } => Some(read(nic)),
        _ => None,
    }
}

/// The key for what may be an ethtool feature that was written without its prefix.
pub fn as_feature(key: &str) -> Option<String> {
    let (host, name) = key.strip_prefix(GENERATOR_PREFIX).map_or(("", key), |name| (GENERATOR_PREFIX, name));
    let looks_so = name.contains('-') || listed_name(name) != name;
    Some(format!("{host}{}{name}", feature::PREFIX)).filter(|key| looks_so && find(key).is_some())
}

/// The factors that every table has a column for.
pub fn names() -> Vec<&'static str> {
    table::CORE.iter().filter(|factor| !factor.is_family()).map(|factor| factor.name).collect()
}

fn is_simulated(key: &str) -> bool {
    find(key).is_some_and(|factor| matches!(factor.effect, Effect::Simulated))
}

/// Why no host can be given a point, if it names something that only the simulator has.
pub fn simulated_only(point: &Settings) -> Option<String> {
    let (key, value) = point.iter().find(|(key, _)| is_simulated(key))?;
    Some(format!("{key}={value}: only the simulator has it; use --testbed sim, or --unset {key}"))
}

/// Every key that `find` knows, apart from the families.
pub fn keys() -> Vec<String> {
    let keys = [Role::Dut, Role::Generator]
        .into_iter()
        .flat_map(|role| all().filter(|factor| !factor.is_family()).map(move |factor| role.key(factor.name)));
    keys.filter(|key| find(key).is_some()).collect()
}

pub fn needs_boot(key: &str) -> bool {
    find(key).is_some_and(|factor| matches!(factor.effect, Effect::Boot))
}

pub fn changes_nic(key: &str) -> bool {
    find(key).is_some_and(|factor| {
        matches!(
            factor.effect,
            Effect::Nic { .. }
                | Effect::Feature
                | Effect::PrivateFlag
                | Effect::Placement
                | Effect::Binding
                | Effect::Host { reach: Reach::Nic, .. }
        )
    })
}

/// How far a change of this factor's host settings is felt, if it has any.
pub fn reach(key: &str) -> Option<Reach> {
    let Effect::Host { reach, .. } = find(key)?.effect else { return None };
    Some(match plain(key) {
        name if name.starts_with("sysctl.net.") => Reach::Network,
        _ => reach,
    })
}

pub fn help() -> String {
    let entry = |Factor { name, help, kind, .. }: &Factor| format!("\n  {name}: {kind}\n          {help}");
    format!("Factors (generator.FACTOR sets the peer):{}", all().map(entry).join(""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reference_page_lists_every_factor_as_the_table_does() {
        let row = |factor: &Factor| format!("| `{}` | {} | {} |\n", factor.name, factor.kind, factor.help);
        for table in [table::CORE, tuning::TUNING, traffic::TRAFFIC] {
            let rows: String = table.iter().map(row).collect();
            assert!(
                include_str!("../../../../docs/factors.md").contains(&rows),
                "docs/factors.md should hold:\n{rows}"
            );
        }
    }

    #[test]
    fn a_family_takes_only_names_that_are_safe_in_a_path() {
        for key in ["sysctl.net.core.rmem_max", "generator.module.e1000e.copybreak", "private_flag.legacy-rx"]
        {
            assert!(find(key).is_some(), "{key}");
        }
        for key in [
            "sysctl.net",
            "sysctl.net...x",
            "sysctl.a/b.c",
            "module.ice",
            "module.a.b.c",
            "generator.param.x",
        ] {
            assert!(find(key).is_none(), "{key}");
        }
    }

    #[test]
    fn the_generator_shares_only_what_both_ends_must_agree_on() {
        let settings = |pairs: &[(&str, u32)]| {
            pairs.iter().map(|(key, value)| ((*key).to_owned(), Value::from(*value))).collect::<Settings>()
        };
        let all = settings(&[("mtu", 9000), ("rx_ring", 256), ("generator.cores", 4)]);
        assert_eq!(settings_of(Role::Dut, &all), settings(&[("mtu", 9000), ("rx_ring", 256)]));
        assert_eq!(settings_of(Role::Generator, &all), settings(&[("mtu", 9000), ("cores", 4)]));
    }
}
