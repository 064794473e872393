//! The NIC's MTU, offloads, pause frames, rings and queues.

use std::collections::BTreeMap;

use iommu_lab_counters::ethtool;
use iommu_lab_types::{Settings, Value, column};

use crate::host::{Nic, NicSettings};
use crate::shell::Sections;

/// The NIC's own GRO, which merges packets as LRO does. It is recorded with every trial.
pub const HARDWARE_GRO: &str = "feature.rx-gro-hw";

// The features' names in `ethtool -k`.
const LRO: &str = "large-receive-offload";
const GRO_HW: &str = "rx-gro-hw";
const GRO: &str = "generic-receive-offload";
const TSO: &str = "tx-tcp-segmentation";

pub fn set_mtu(wanted: &mut NicSettings, nic: &Nic, mtu: &Value) -> Result<(), String> {
    let range = &nic.mtu_range;
    wanted.mtu = mtu
        .as_u32()
        .filter(|mtu| range.contains(mtu))
        .ok_or_else(|| format!("it takes {} to {}", range.start(), range.end()))?;
    Ok(())
}

pub fn read_mtu(nic: &Nic) -> Option<Value> {
    Some(nic.settings.mtu.into())
}

/// A feature that the NIC lacks counts as off.
fn is_on(nic: &Nic, feature: &str) -> bool {
    nic.features.get(feature).is_some_and(|feature| feature.on)
}

/// Asks for a feature by its name in `ethtool -k`. One that cannot be changed must have the value already.
pub fn set_feature(wanted: &mut NicSettings, nic: &Nic, name: &str, value: &Value) -> Result<(), String> {
    let on = *value == Value::Bool(true);
    match wanted.features.get_mut(name) {
        Some(requested) => *requested = on,
        None if is_on(nic, name) == on => {}
        None => return Err(format!("{name} is fixed {}", if on { "off" } else { "on" })),
    }
    Ok(())
}

pub fn set_gro(wanted: &mut NicSettings, nic: &Nic, on: &Value) -> Result<(), String> {
    set_feature(wanted, nic, GRO, on)
}

pub fn read_gro(nic: &Nic) -> Option<Value> {
    Some(Value::Bool(is_on(nic, GRO)))
}

/// bnxt has `rx-gro-hw` on by default. It then merges packets although LRO is off, and the kernel keeps
/// LRO off because the two share an engine. If the point names `rx-gro-hw` too, that is set afterwards.
pub fn set_lro(wanted: &mut NicSettings, nic: &Nic, on: &Value) -> Result<(), String> {
    if let Some(requested) = wanted.features.get_mut(GRO_HW) {
        *requested = false;
    }
    set_feature(wanted, nic, LRO, on)
}

pub fn read_lro(nic: &Nic) -> Option<Value> {
    Some(Value::Bool(is_on(nic, LRO)))
}

/// Fails if one host's settings name `lro` alone, and its NIC still merges packets by other means.
pub fn check_lro(settings: &Settings, nic: &Nic) -> Result<(), String> {
    match settings.get(column::LRO) {
        Some(asked) if !settings.contains_key(HARDWARE_GRO) && is_on(nic, GRO_HW) => Err(format!(
            "lro={asked}: {GRO_HW} stays on and merges packets as LRO does; set {HARDWARE_GRO} = true to measure with it"
        )),
        _ => Ok(()),
    }
}

pub fn set_tso(wanted: &mut NicSettings, nic: &Nic, on: &Value) -> Result<(), String> {
    if *on == Value::Bool(false) {
        // Any one variant that stays on would go on segmenting some of the traffic.
        let is_variant = |name: &str| name.starts_with("tx-tcp") && name.ends_with("segmentation");
        for (_, requested) in wanted.features.iter_mut().filter(|(name, _)| is_variant(name)) {
            *requested = false;
        }
    }
    set_feature(wanted, nic, TSO, on)
}

pub fn read_tso(nic: &Nic) -> Option<Value> {
    Some(Value::Bool(is_on(nic, TSO)))
}

/// Whether the driver does not say if the port uses pause frames. That is so for many virtual functions,
/// whose pause frames belong to the physical function.
fn hides_pause(nic: &Nic) -> bool {
    nic.settings.pause.is_empty() && !nic.is_software
}

/// Whether pause frames are in force, for receiving and for sending.
fn pause_in_force(nic: &Nic) -> [bool; 2] {
    let shown = ethtool::pause(Sections::of(&nic.raw).raw("pause"));
    // What the two ends have agreed on overrules what this one asks for.
    ["rx", "tx"].map(|direction| {
        shown.get(&format!("{direction} negotiated")).or(shown.get(direction)) == Some(&true)
    })
}

/// Says why the NIC's own pause settings are not what is in force.
pub fn pause_remark(nic: &Nic) -> Option<&'static str> {
    let configured = ["rx", "tx"].map(|direction| nic.settings.pause.get(direction) == Some(&true));
    if hides_pause(nic) {
        Some("not shown by the driver")
    } else if configured != pause_in_force(nic) {
        Some("overruled by negotiation")
    } else {
        None
    }
}

pub fn read_pause(nic: &Nic) -> Option<Value> {
    let [rx, tx] = pause_in_force(nic);
    (rx == tx && !hides_pause(nic)).then_some(Value::Bool(rx))
}

pub fn set_pause(wanted: &mut NicSettings, nic: &Nic, on: &Value) -> Result<(), String> {
    if hides_pause(nic) {
        return Err("its driver does not show the port's pause frames; on a virtual function, set them on the physical one".into());
    }
    let on = *on == Value::Bool(true);
    if !on && wanted.pause.values().all(|state| !state) {
        return Ok(());
    }
    if wanted.pause.is_empty() {
        return Err("it has no pause frames".into());
    }
    // While pause is negotiated, the link partner decides it.
    wanted.pause.extend(
        [("autonegotiate", false), ("rx", on), ("tx", on)].map(|(name, state)| (name.to_owned(), state)),
    );
    Ok(())
}

pub fn set_rx_ring(wanted: &mut NicSettings, nic: &Nic, size: &Value) -> Result<(), String> {
    set_size(&mut wanted.rings, &nic.max_rings, "rx", size)
}

pub fn read_rx_ring(nic: &Nic) -> Option<Value> {
    nic.settings.rings.get("rx").copied().map(Value::from)
}

pub fn set_tx_ring(wanted: &mut NicSettings, nic: &Nic, size: &Value) -> Result<(), String> {
    set_size(&mut wanted.rings, &nic.max_rings, "tx", size)
}

pub fn read_tx_ring(nic: &Nic) -> Option<Value> {
    nic.settings.rings.get("tx").copied().map(Value::from)
}

/// Asks for a ring's size or a count of channels, if the driver's maximum allows it.
fn set_size(
    sizes: &mut BTreeMap<String, u32>,
    max: &BTreeMap<String, u32>,
    name: &str,
    size: &Value,
) -> Result<(), String> {
    let max = max.get(name).filter(|max| **max > 0).ok_or("its driver has no such setting")?;
    let size = size.as_u32().filter(|size| size <= max).ok_or_else(|| format!("its maximum is {max}"))?;
    sizes.insert(name.to_owned(), size);
    Ok(())
}

/// Uses combined channels where the driver has them, and otherwise as many for receiving as for sending.
pub fn set_queues(wanted: &mut NicSettings, nic: &Nic, count: &Value) -> Result<(), String> {
    if nic.max_channels.get("combined").is_some_and(|max| *max > 0) {
        for direction in ["rx", "tx"] {
            if let Some(one_way_channels) = wanted.channels.get_mut(direction) {
                *one_way_channels = 0;
            }
        }
        return set_size(&mut wanted.channels, &nic.max_channels, "combined", count);
    }
    if nic.max_channels.is_empty() && read_queues(nic).as_ref() == Some(count) {
        return Ok(());
    }
    ["rx", "tx"]
        .into_iter()
        .try_for_each(|direction| set_size(&mut wanted.channels, &nic.max_channels, direction, count))
}

/// Returns `None` unless the queues come in pairs.
pub fn read_queues(nic: &Nic) -> Option<Value> {
    let count = |name: &str| nic.settings.channels.get(name).copied().unwrap_or(0);
    let queues = if nic.settings.channels.is_empty() {
        nic.rx_queues
    } else {
        count("combined").saturating_add(count("rx"))
    };
    (queues > 0 && count("rx") == count("tx")).then(|| queues.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Machine;
    use crate::shell::testing::sections;

    fn nic(section: &str, text: &str) -> Nic {
        Nic::parse(&sections(&[("link", "2: eth1: <UP> mtu 1500"), (section, text)]), &Machine::default())
            .unwrap()
    }

    #[test]
    fn pause_that_is_already_off_is_still_asked_for_over_the_settings_found() {
        let mut wanted = nic("pause", "Autonegotiate: on\nRX: on\nTX: on\nRX negotiated: on").settings;
        let now = nic("pause", "Autonegotiate: off\nRX: off\nTX: off");
        set_pause(&mut wanted, &now, &Value::Bool(false)).unwrap();
        assert_eq!(wanted.pause, now.settings.pause);
    }

    #[test]
    fn queues_are_combined_channels_where_the_driver_has_them() {
        let nic = nic(
            "channels",
            "Pre-set maximums:\nRX: 64\nTX: 64\nCombined: 32\nCurrent hardware settings:\nRX: 4\nTX: 0\nCombined: 8",
        );
        assert_eq!(read_queues(&nic), None);
        let mut wanted = nic.settings.clone();
        set_queues(&mut wanted, &nic, &Value::Int(16)).unwrap();
        assert_eq!(wanted.channels, [("combined".into(), 16), ("rx".into(), 0), ("tx".into(), 0)].into());
        assert_eq!(set_queues(&mut wanted, &nic, &Value::Int(33)), Err("its maximum is 32".into()));
    }
}
