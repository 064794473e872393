//! Any feature of `ethtool -k` as a factor.

use iommu_lab_counters::ethtool;
use iommu_lab_types::{Value, did_you_mean};
use itertools::Itertools;

use crate::host::{Nic, NicSettings};

pub const PREFIX: &str = "feature.";

/// The feature that a factor such as `feature.sg` names, by its name in `ethtool -k`.
pub fn named_by(factor: &str) -> Option<&str> {
    let is_plain = |name: &&str| {
        (1..=64).contains(&name.len())
            && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c))
    };
    factor.strip_prefix(PREFIX).filter(is_plain).map(ethtool::listed_name)
}

pub fn read(nic: &Nic, name: &str) -> Option<Value> {
    nic.features.get(name).map(|feature| Value::Bool(feature.on))
}

/// A heading such as `scatter-gather` stands for all that is listed below it.
pub fn set(wanted: &mut NicSettings, nic: &Nic, name: &str, on: &Value) -> Result<(), String> {
    // ethtool lists every feature that the kernel knows, so an absent one is mistyped and not just off.
    let Some((index, _, feature)) = nic.features.get_full(name) else {
        let known =
            nic.features.keys().map(String::as_str).flat_map(|name| [name, ethtool::option_name(name)]);
        let hint = did_you_mean(name, known.collect_vec()).map(|name| format!("; did you mean `{name}`?"));
        return Err(format!("`ethtool -k` lists no such feature{}", hint.unwrap_or_default()));
    };
    let below =
        nic.features.iter().skip(index + 1).take_while(|(_, member)| feature.is_group && member.is_member);
    let names = below.map(|(name, _)| name.as_str()).chain([name]).collect_vec();
    let mut changeable =
        wanted.features.iter_mut().filter(|(name, _)| names.contains(&name.as_str())).peekable();
    if changeable.peek().is_none() && Value::Bool(feature.on) != *on {
        return Err(format!("{name} is fixed {}", if feature.on { "on" } else { "off" }));
    }
    changeable.for_each(|(_, requested)| *requested = *on == Value::Bool(true));
    Ok(())
}
