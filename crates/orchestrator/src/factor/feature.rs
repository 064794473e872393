//! Any feature of `ethtool -k` as a factor, by its long or its short name.

use iommu_lab_counters::ethtool;
use iommu_lab_types::{Value, did_you_mean};
use itertools::Itertools;

use crate::host::{Nic, NicSettings};

pub fn read(nic: &Nic, name: &str) -> Option<Value> {
    nic.features.get(ethtool::listed_name(name)).map(|feature| Value::Bool(feature.on))
}

/// A heading such as `scatter-gather` stands for all the features that are listed below it.
pub fn set(wanted: &mut NicSettings, nic: &Nic, name: &str, value: &Value) -> Result<(), String> {
    let name = ethtool::listed_name(name);
    let on = *value == Value::Bool(true);
    // ethtool lists every feature that the kernel knows, so an absent one is mistyped and not just off.
    let Some((index, _, feature)) = nic.features.get_full(name) else {
        let known =
            nic.features.keys().map(String::as_str).flat_map(|name| [name, ethtool::option_name(name)]);
        let hint = did_you_mean(name, known.collect_vec()).map(|name| format!("; did you mean `{name}`?"));
        return Err(format!("`ethtool -k` lists no such feature{}", hint.unwrap_or_default()));
    };
    let members =
        nic.features.iter().skip(index + 1).take_while(|(_, member)| feature.is_group && member.is_member);
    let names = members.map(|(name, _)| name.as_str()).chain([name]);
    let mut is_changeable = false;
    for name in names {
        if let Some(requested) = wanted.features.get_mut(name) {
            *requested = on;
            is_changeable = true;
        }
    }
    if !is_changeable && feature.on != on {
        return Err(format!("{name} is fixed {}", if feature.on { "on" } else { "off" }));
    }
    Ok(())
}
