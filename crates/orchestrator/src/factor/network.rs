//! Flow steering, moderation, the link's speed, TCP, and drops.

use iommu_lab_counters::ethtool;
use iommu_lab_types::Value;
use itertools::Itertools;

use super::Target;
use super::nic::set_feature;
use crate::base::diagnostic::Diagnostic;
use crate::host::{Host, Knob, Nic, NicSettings, Setting};
use crate::shell::Sections;

const ADAPTIVE: &str = "adaptive";
const NTUPLE: &str = "ntuple-filters";
/// The drivers that steer flows. Others have ntuple filters too, and would take the settings without steering anything.
const STEERING_DRIVERS: [&str; 8] = ["mlx5_core", "mlx4_en", "ice", "bnxt_en", "sfc", "qede", "enic", "hns3"];
/// The size of the table of flows that the kernel's guide to scaling suggests.
const STEERED_FLOWS: u32 = 32_768;

pub fn enable_ntuple_filters(wanted: &mut NicSettings, nic: &Nic, arfs: &Value) -> Result<(), String> {
    // Turning the filters off would delete the user's own rules.
    if *arfs == Value::Bool(true) { set_feature(wanted, nic, NTUPLE, arfs) } else { Ok(()) }
}

pub fn arfs(Target { host, nic, .. }: &Target<'_>, on: &Value) -> Result<Vec<Setting>, String> {
    let on = *on == Value::Bool(true);
    let driver = host.machine.interface.driver.as_str();
    if on && !STEERING_DRIVERS.contains(&driver) {
        return Err(format!("its driver, {driver}, is not known to steer flows"));
    }
    // The kernel rounds up to a power of two.
    let flows_per_queue = if on { (STEERED_FLOWS / nic.receive_queues()).next_power_of_two() } else { 0 };
    let queue_table = |queue| {
        Knob::File(format!(
            "{}/class/net/{}/queues/rx-{queue}/rps_flow_cnt",
            host.config.sysfs_root, host.machine.interface.name
        ))
        .at(flows_per_queue)
    };
    let mut settings = Vec::new();
    if on {
        settings.push(Knob::sysctl("net.core.rps_sock_flow_entries").at(STEERED_FLOWS));
    }
    settings.extend((0..nic.receive_queues()).map(queue_table));
    Ok(settings)
}

pub fn set_moderation(wanted: &mut NicSettings, nic: &Nic, value: &Value) -> Result<(), String> {
    let has = |option| nic.settings.moderation.contains_key(option);
    let options = &mut wanted.moderation;
    match value.as_u32() {
        None if value.as_str().is_none() => return Err("it takes whole microseconds".into()),
        None if has("adaptive-rx") => {
            options.retain(|name, _| !name.starts_with("rx-"));
            options.insert("adaptive-rx".into(), "on".into());
        }
        Some(microseconds) if has("adaptive-rx") || has("rx-usecs") => {
            if has("adaptive-rx") {
                options.insert("adaptive-rx".into(), "off".into());
            }
            options.insert("rx-usecs".into(), microseconds.to_string());
        }
        _ => return Err("its driver has no such setting".into()),
    }
    Ok(())
}

pub fn read_moderation(nic: &Nic) -> Option<Value> {
    let options = &nic.settings.moderation;
    if options.get("adaptive-rx").is_some_and(|state| state == "on") {
        return Some(Value::text(ADAPTIVE));
    }
    options.get("rx-usecs")?.parse::<u32>().ok().map(Value::from)
}

pub fn set_private_flag(wanted: &mut NicSettings, nic: &Nic, name: &str, on: &Value) -> Result<(), String> {
    let known = nic.settings.private_flags.keys().collect_vec();
    if known.is_empty() {
        return Err("its driver has no private flags".into());
    }
    if !nic.settings.private_flags.contains_key(name) {
        return Err(format!(
            "its driver has no such flag; {}",
            Diagnostic::unknown("flag", name, &known).cure
        ));
    }
    wanted.private_flags.insert(name.into(), *on == Value::Bool(true));
    Ok(())
}

pub fn read_private_flag(nic: &Nic, name: &str) -> Option<Value> {
    nic.settings.private_flags.get(name).copied().map(Value::Bool)
}

/// A link that was negotiated stays negotiated, since a switch would not follow a forced speed.
pub fn speed(Target { host, found, .. }: &Target<'_>, gbps: &Value) -> Result<Vec<Setting>, String> {
    let text = Sections::of(&found.raw).raw("speed");
    let megabits = (gbps.as_f64().unwrap_or(0.0) * 1e3).round() as u32;
    let modes = ethtool::link_modes(text).filter(|(_, mode)| mode.ends_with("/Full")).collect_vec();
    let chosen = modes.iter().filter(|(speed, _)| *speed == megabits).map(|(_, mode)| mode).join(" ");
    if chosen.is_empty() {
        let speeds = modes
            .iter()
            .map(|(speed, _)| *speed)
            .sorted()
            .dedup()
            .map(|speed| f64::from(speed) / 1e3)
            .join(", ");
        return Err(if speeds.is_empty() {
            "its NIC lists no link modes".into()
        } else {
            format!("its NIC has {speeds}")
        });
    }
    let negotiates = ethtool::pairs(text).any(|pair| pair == ("Auto-negotiation", "on"));
    let state = if negotiates { format!("negotiate {chosen}") } else { format!("force {megabits} full") };
    Ok(vec![Knob::Link(host.machine.interface.name.clone()).at(state)])
}

pub fn congestion(Target { host, .. }: &Target<'_>, name: &Value) -> Result<Vec<Setting>, String> {
    let known = &host.machine.tunables.congestions;
    if !known.contains(&name.to_string()) {
        return Err(format!("its kernel has {}, and no module tcp_{name} was loaded", known.join(", ")));
    }
    Ok(vec![Knob::sysctl("net.ipv4.tcp_congestion_control").at(name)])
}

pub fn congestion_modules(host: &Host, name: &Value) -> Vec<String> {
    let is_loaded = host.machine.tunables.congestions.contains(&name.to_string());
    if is_loaded { Vec::new() } else { vec![format!("tcp_{name}")] }
}

pub fn ecn(_: &Target<'_>, on: &Value) -> Result<Vec<Setting>, String> {
    Ok(vec![Knob::sysctl("net.ipv4.tcp_ecn").at(u8::from(*on == Value::Bool(true)))])
}

pub fn drops(Target { host, .. }: &Target<'_>, pct: &Value) -> Result<Vec<Setting>, String> {
    let per_million = pct.as_f64().unwrap_or(0.0) * 1e4;
    if (per_million - per_million.round()).abs() > 1e-6 {
        return Err("it takes multiples of 0.0001".into());
    }
    if !host.machine.tools.contains("nft") {
        return Err("it lacks nft; run `iommu-lab provision`".into());
    }
    Ok(vec![Knob::Drops(host.machine.interface.name.clone()).at(per_million.round())])
}

pub fn drop_modules(_: &Host, pct: &Value) -> Vec<String> {
    if pct.as_f64() > Some(0.0) { vec!["nf_tables".into(), "nft_numgen".into()] } else { Vec::new() }
}
