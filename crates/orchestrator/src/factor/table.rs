//! The core factors, which every table has a column for.

use std::collections::BTreeMap;

use iommu_lab_counters::ethtool;
use iommu_lab_types::column::{CORES, FLOWS, WORKLOAD};
use iommu_lab_types::{Direction, IommuMode, Settings, Value, column};
use strum::VariantNames;

use super::{Effect, Factor, Kind};
use crate::host::{Nic, NicSettings};
use crate::shell::Sections;
use crate::workload;

pub const CMDLINE: &str = "cmdline";
pub const PROTOCOL: &str = "protocol";
pub const RESET: &str = "reset";
/// The NIC's own GRO, which merges packets as LRO does. It is recorded with every trial.
pub const HARDWARE_GRO: &str = "feature.rx-gro-hw";

const LRO: &str = "large-receive-offload";
const GRO_HW: &str = "rx-gro-hw";
const GRO: &str = "generic-receive-offload";
const TSO: &str = "tx-tcp-segmentation";
const RING: Kind = Kind::Whole { min: 1, max: 1 << 20 };

/// How the driver's buffer pools are renewed before a trial.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Reset {
    Queues,
    Driver,
    None,
}

pub static CORE: &[Factor] = &[
    Factor {
        name: column::IOMMU,
        help: "How the IOMMU treats the NIC's DMA; takes a reboot",
        kind: Kind::OneOf(IommuMode::VARIANTS),
        effect: Effect::Boot,
    },
    Factor {
        name: column::KERNEL,
        help: "A name from the testbed's [kernels], a release, or a mechanism of the simulator; takes a reboot",
        kind: Kind::Name,
        effect: Effect::Boot,
    },
    Factor {
        name: CMDLINE,
        help: "Further boot parameters; takes a reboot",
        kind: Kind::BootParameters,
        effect: Effect::Boot,
    },
    Factor {
        name: column::MTU,
        help: "MTU in bytes, on both ends",
        kind: Kind::Whole { min: 68, max: 65535 },
        effect: Effect::Nic { both_ends: true, set: set_mtu, read: |nic| Some(nic.settings.mtu.into()) },
    },
    Factor {
        name: "lro",
        help: "Large receive offload",
        kind: Kind::Switch,
        effect: Effect::Nic { both_ends: false, set: set_lro, read: |nic| Some(feature(nic, LRO)) },
    },
    Factor {
        name: "gro",
        help: "Generic receive offload",
        kind: Kind::Switch,
        effect: Effect::Nic {
            both_ends: false,
            set: |wanted, nic, on| set_feature(wanted, nic, GRO, on),
            read: |nic| Some(feature(nic, GRO)),
        },
    },
    Factor {
        name: "tso",
        help: "TCP segmentation offload",
        kind: Kind::Switch,
        effect: Effect::Nic { both_ends: false, set: set_tso, read: |nic| Some(feature(nic, TSO)) },
    },
    Factor {
        name: "feature.NAME",
        help: "Any feature of `ethtool -k`, by its long or short name: feature.sg, feature.rx-checksumming",
        kind: Kind::Switch,
        effect: Effect::Feature,
    },
    Factor {
        name: "pause",
        help: "Ethernet pause frames, on both ends",
        kind: Kind::Switch,
        effect: Effect::Nic { both_ends: true, set: set_pause, read: read_pause },
    },
    Factor {
        name: column::RX_RING,
        help: "Descriptors in each receive ring",
        kind: RING,
        effect: Effect::Nic {
            both_ends: false,
            set: |wanted, nic, size| set_size(&mut wanted.rings, &nic.max_rings, "rx", size),
            read: |nic| Some((*nic.settings.rings.get("rx")?).into()),
        },
    },
    Factor {
        name: column::TX_RING,
        help: "Descriptors in each transmit ring",
        kind: RING,
        effect: Effect::Nic {
            both_ends: false,
            set: |wanted, nic, size| set_size(&mut wanted.rings, &nic.max_rings, "tx", size),
            read: |nic| Some((*nic.settings.rings.get("tx")?).into()),
        },
    },
    Factor {
        name: column::QUEUES,
        help: "Pairs of receive and transmit queues",
        kind: Kind::Whole { min: 1, max: 4096 },
        effect: Effect::Nic { both_ends: false, set: set_queues, read: read_queues },
    },
    Factor {
        name: CORES,
        help: "Confines the workload and the NIC's interrupts to this many CPUs of the NIC's node",
        kind: Kind::Whole { min: 1, max: 4096 },
        effect: Effect::Placement,
    },
    Factor {
        name: WORKLOAD,
        help: "What makes the traffic; default iperf2",
        kind: Kind::OneOf(workload::NAMES),
        effect: Effect::Trial,
    },
    Factor {
        name: column::DIRECTION,
        help: "Which way data goes, as the DUT sees it; default rx, or the workload's own",
        kind: Kind::OneOf(Direction::VARIANTS),
        effect: Effect::Trial,
    },
    Factor {
        name: FLOWS,
        help: "Connections in each direction; default 1, and 32 for memcached, redis and nginx",
        kind: Kind::Whole { min: 1, max: 8192 },
        effect: Effect::Trial,
    },
    Factor {
        name: column::RATE_GBPS,
        help: "Offered goodput, the total over all flows; default unlimited",
        kind: Kind::Number { min: 0.001, max: 10_000.0 },
        effect: Effect::Trial,
    },
    Factor {
        name: RESET,
        help: "Renews the DUT's buffer pools before each trial; default queues, where the driver allows",
        kind: Kind::OneOf(Reset::VARIANTS),
        effect: Effect::Trial,
    },
    Factor {
        name: PROTOCOL,
        help: "Default tcp; each UDP datagram fills the MTU",
        kind: Kind::OneOf(workload::Protocol::VARIANTS),
        effect: Effect::Trial,
    },
];

fn set_mtu(wanted: &mut NicSettings, nic: &Nic, mtu: &Value) -> Result<(), String> {
    let range = &nic.mtu_range;
    wanted.mtu = mtu
        .as_u32()
        .filter(|mtu| range.contains(mtu))
        .ok_or_else(|| format!("it takes {} to {}", range.start(), range.end()))?;
    Ok(())
}

/// A feature that the NIC lacks counts as off.
fn feature(nic: &Nic, name: &str) -> Value {
    Value::Bool(nic.features.get(name).is_some_and(|feature| feature.on))
}

pub(super) fn set_feature(wanted: &mut NicSettings, nic: &Nic, name: &str, on: &Value) -> Result<(), String> {
    match wanted.features.get_mut(name) {
        Some(requested) => *requested = *on == Value::Bool(true),
        None if feature(nic, name) == *on => {}
        None => {
            return Err(format!("{name} is fixed {}", if *on == Value::Bool(true) { "off" } else { "on" }));
        }
    }
    Ok(())
}

/// bnxt has `rx-gro-hw` on by default. It then merges packets although LRO is off, and the kernel keeps
/// LRO off because the two share an engine. A point that names `rx-gro-hw` too has that set after this.
fn set_lro(wanted: &mut NicSettings, nic: &Nic, on: &Value) -> Result<(), String> {
    if let Some(requested) = wanted.features.get_mut(GRO_HW) {
        *requested = false;
    }
    set_feature(wanted, nic, LRO, on)
}

/// Fails if one host's settings name `lro` alone, and its NIC still merges packets by other means.
pub fn check_lro(share: &Settings, nic: &Nic) -> Result<(), String> {
    match share.get("lro") {
        Some(asked) if !share.contains_key(HARDWARE_GRO) && feature(nic, GRO_HW) == Value::Bool(true) => {
            Err(format!(
                "lro={asked}: {GRO_HW} stays on and merges packets as LRO does; set {HARDWARE_GRO} = true to measure with it"
            ))
        }
        _ => Ok(()),
    }
}

fn set_tso(wanted: &mut NicSettings, nic: &Nic, on: &Value) -> Result<(), String> {
    if *on == Value::Bool(false) {
        // Any one variant that stays on would go on segmenting some of the traffic.
        let is_variant = |name: &str| name.starts_with("tx-tcp") && name.ends_with("segmentation");
        wanted
            .features
            .iter_mut()
            .filter(|(name, _)| is_variant(name))
            .for_each(|(_, requested)| *requested = false);
    }
    set_feature(wanted, nic, TSO, on)
}

/// Whether the port has pause frames or not, its driver does not say: a virtual function's belong to the
/// physical function.
fn hides_pause(nic: &Nic) -> bool {
    nic.settings.pause.is_empty() && !nic.is_software
}

/// Whether pause frames are in force, for receiving and for sending.
fn pause_in_force(nic: &Nic) -> [bool; 2] {
    let shown = ethtool::pause(Sections::of(&nic.raw).raw("pause"));
    // What the two ends have agreed on overrules what this one asks for.
    ["rx", "tx"].map(|way| shown.get(&format!("{way} negotiated")).or(shown.get(way)) == Some(&true))
}

/// Says why the NIC's own pause settings are not what is in force.
pub fn pause_remark(nic: &Nic) -> Option<&'static str> {
    let configured = ["rx", "tx"].map(|way| nic.settings.pause.get(way) == Some(&true));
    if hides_pause(nic) {
        Some("not shown by the driver")
    } else if configured != pause_in_force(nic) {
        Some("overruled by negotiation")
    } else {
        None
    }
}

fn read_pause(nic: &Nic) -> Option<Value> {
    let [rx, tx] = pause_in_force(nic);
    (rx == tx && !hides_pause(nic)).then_some(Value::Bool(rx))
}

fn set_pause(wanted: &mut NicSettings, nic: &Nic, on: &Value) -> Result<(), String> {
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

fn set_size(
    sizes: &mut BTreeMap<String, u32>,
    max: &BTreeMap<String, u32>,
    name: &str,
    size: &Value,
) -> Result<(), String> {
    let max = max.get(name).filter(|max| **max > 0).ok_or("its driver has no such setting")?;
    sizes.insert(
        name.to_owned(),
        size.as_u32().filter(|size| size <= max).ok_or_else(|| format!("its maximum is {max}"))?,
    );
    Ok(())
}

fn set_queues(wanted: &mut NicSettings, nic: &Nic, count: &Value) -> Result<(), String> {
    if nic.max_channels.get("combined").is_some_and(|max| *max > 0) {
        wanted
            .channels
            .iter_mut()
            .filter(|(name, _)| *name == "rx" || *name == "tx")
            .for_each(|(_, count)| *count = 0);
        return set_size(&mut wanted.channels, &nic.max_channels, "combined", count);
    }
    if nic.max_channels.is_empty() && read_queues(nic).as_ref() == Some(count) {
        return Ok(());
    }
    ["rx", "tx"].into_iter().try_for_each(|way| set_size(&mut wanted.channels, &nic.max_channels, way, count))
}

fn read_queues(nic: &Nic) -> Option<Value> {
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
    use crate::shell::scripted::sections;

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
