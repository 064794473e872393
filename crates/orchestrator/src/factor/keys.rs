//! The keys by which an experiment names factors, and which host each applies to.

use iommu_lab_counters::ethtool::listed_name;
use iommu_lab_types::catalogue::{self, FACTORS, Factor, FactorGroup, Family, Scope};
use iommu_lab_types::{Role, Settings};
use itertools::Itertools;

/// Returns the settings of a point that apply to the host of `role`, under keys that name no host.
/// They are in the catalogue's order, with the members of families last.
pub fn settings_of(role: Role, point: &Settings) -> Settings {
    let mut settings = Settings::new();
    for factor in FACTORS {
        let own = point.get(&role.key(factor.name));
        let value = if factor.scope == Scope::BothHosts { own.or(point.get(factor.name)) } else { own };
        if let Some(value) = value {
            settings.insert(factor.name.to_owned(), value.clone());
        }
    }
    let host_prefix = role.key("");
    for (key, value) in point {
        if let Some(name) = key.strip_prefix(&host_prefix)
            && FACTORS.iter().any(|factor| factor.member(name).is_some())
        {
            settings.insert(name.to_owned(), value.clone());
        }
    }
    settings
}

/// Puts a key in lower case, except for a family's member, which is a host's or a user's own name.
pub fn normalised(key: &str) -> String {
    let lower = key.to_ascii_lowercase();
    let member = catalogue::factor(&lower)
        .filter(|factor| factor.family != Some(Family::LowerCaseWord))
        .and_then(|family| family.member(catalogue::without_host(&lower)));
    let member_start = key.len() - member.map_or(0, str::len);
    format!("{}{}", &lower[..member_start], &key[member_start..])
}

/// Returns the right key, if `key` looks like an ethtool feature that was written without `feature.`.
pub fn as_feature(key: &str) -> Option<String> {
    let name = catalogue::without_host(key);
    let host_prefix = key.strip_suffix(name)?;
    let looks_like_a_feature = name.contains('-') || listed_name(name) != name;
    let feature_key = format!("{host_prefix}feature.{name}");
    (looks_like_a_feature && catalogue::factor(&feature_key).is_some()).then_some(feature_key)
}

/// Returns the names of the factors that every table has a column for.
pub fn core_names() -> Vec<&'static str> {
    let core = FACTORS.iter().filter(|factor| factor.group == FactorGroup::Core && !factor.is_family());
    core.map(|factor| factor.name).collect()
}

/// Returns every key that names a factor, apart from the families.
pub fn keys() -> Vec<String> {
    let factors = FACTORS.iter().filter(|factor| !factor.is_family());
    let of_dut = factors.clone().map(|factor| Role::Dut.key(factor.name));
    let of_generator =
        factors.filter(|factor| factor.is_per_host()).map(|factor| Role::Generator.key(factor.name));
    of_dut.chain(of_generator).collect()
}

/// Says why no host can be given a point, if it names a factor that only the simulator has.
pub fn simulated_only(point: &Settings) -> Option<String> {
    let is_simulated =
        |key: &str| catalogue::factor(key).is_some_and(|factor| factor.scope == Scope::Simulator);
    let (key, value) = point.iter().find(|(key, _)| is_simulated(key))?;
    Some(format!("{key}={value}: only the simulator has it; use --testbed sim, or --unset {key}"))
}

/// Returns the list of factors that `iommu-lab factors` and `run --help` print.
pub fn help() -> String {
    let entry = |Factor { name, help, kind, .. }: &Factor| format!("\n  {name}: {kind}\n          {help}");
    format!("Factors (generator.FACTOR sets the peer):{}", FACTORS.iter().map(entry).join(""))
}

#[cfg(test)]
mod tests {
    use iommu_lab_types::Value;

    use super::*;

    fn settings(pairs: &[(&str, u32)]) -> Settings {
        pairs.iter().map(|(key, value)| ((*key).to_owned(), Value::from(*value))).collect()
    }

    #[test]
    fn the_generator_shares_only_what_both_ends_must_agree_on() {
        let point = settings(&[("mtu", 9000), ("rx_ring", 256), ("generator.cores", 4)]);
        assert_eq!(settings_of(Role::Dut, &point), settings(&[("mtu", 9000), ("rx_ring", 256)]));
        assert_eq!(settings_of(Role::Generator, &point), settings(&[("mtu", 9000), ("cores", 4)]));
    }

    /// Otherwise the key would label the trial, and no host would be given it.
    #[test]
    fn every_key_of_a_family_that_is_accepted_reaches_its_host() {
        let members = ["sg", "-sg", "_sg", "SG", "a.b", "a._b", "a.b.c", ""];
        for (prefix, member) in FACTORS.iter().filter_map(Factor::prefix).cartesian_product(members) {
            let key = format!("{prefix}{member}");
            let reaches_the_dut = settings_of(Role::Dut, &settings(&[(&key, 1)])).contains_key(&key);
            assert_eq!(catalogue::factor(&key).is_some(), reaches_the_dut, "{key}");
        }
    }
}
