//! DDIO, frequencies and SMT.

use iommu_lab_types::Value;
use itertools::Itertools;

use super::Target;
use crate::host::{FrequencyDomain, Host, Knob, Setting};

/// The CPU model of Skylake, Cascade Lake and Cooper Lake, whose root ports have a switch for DDIO.
const DDIO_MODEL: u32 = 85;
/// The cpufreq drivers whose limits the kernel's documentation describes as binding.
const FREQUENCY_DRIVERS: [&str; 6] =
    ["intel_pstate", "intel_cpufreq", "acpi-cpufreq", "amd-pstate", "amd-pstate-epp", "cppc_cpufreq"];
/// Intel's ratios are multiples of 100 MHz, and its drivers round to them silently.
const RATIO_KHZ: u32 = 100_000;

pub fn ddio(Target { host, .. }: &Target<'_>, on: &Value) -> Result<Vec<Setting>, String> {
    let machine = &host.machine;
    if machine.intel_model != Some(DDIO_MODEL) || machine.is_guest {
        return Err("only Skylake and Cascade Lake Xeons on bare metal have a known switch; later ones may have one in firmware".into());
    }
    let [root_port, _, ..] = machine.device().pci().path[..] else {
        return Err("its NIC is below no root port".into());
    };
    let config = format!("{}/bus/pci/devices/{root_port}/config", host.config.sysfs_root);
    Ok(vec![Knob::Ddio(config).at(on)])
}

pub fn core_ghz(Target { host, .. }: &Target<'_>, ghz: &Value) -> Result<Vec<Setting>, String> {
    let domains = &host.machine.tunables.cores;
    let driver =
        &domains.first().ok_or("the kernel does not control its frequency; allow that in firmware")?.driver;
    if !FREQUENCY_DRIVERS.contains(&driver.as_str()) {
        return Err(format!("its cpufreq driver, {driver}, is none of {}", FREQUENCY_DRIVERS.join(", ")));
    }
    hold(domains, ghz, ["scaling_min_freq", "scaling_max_freq"])
}

pub fn uncore_ghz(Target { host, .. }: &Target<'_>, ghz: &Value) -> Result<Vec<Setting>, String> {
    let domains = &host.machine.tunables.uncore;
    if domains.is_empty() || host.machine.intel_model.is_none() {
        return Err("the kernel's intel_uncore_frequency driver does not know its CPU".into());
    }
    hold(domains, ghz, ["min_freq_khz", "max_freq_khz"])
}

pub fn uncore_modules(host: &Host, _: &Value) -> Vec<String> {
    let is_missing = host.machine.tunables.uncore.is_empty() && host.machine.intel_model.is_some();
    if is_missing { vec!["intel_uncore_frequency".into()] } else { Vec::new() }
}

/// Holds every domain at one frequency, by setting the files of both its `limits` to that.
fn hold(domains: &[FrequencyDomain], ghz: &Value, limits: [&str; 2]) -> Result<Vec<Setting>, String> {
    let in_ghz = |khz: &u32| f64::from(*khz) / 1e6;
    let settings_of_domain = |domain: &FrequencyDomain| {
        let FrequencyDomain { path, driver, range_khz, steps_khz } = domain;
        let highest = domain.highest_khz();
        // The one value that is no number is `max`.
        let khz = ghz.as_f64().map_or(highest, |ghz| (ghz * 1e6).round() as u32);
        if !range_khz.contains(&khz) {
            return Err(format!(
                "it runs at {} to {} GHz",
                in_ghz(range_khz.start()),
                in_ghz(range_khz.end())
            ));
        }
        if !steps_khz.is_empty() && !steps_khz.contains(&khz) {
            return Err(format!("it runs at {} GHz", steps_khz.iter().map(in_ghz).join(", ")));
        }
        if driver.starts_with("intel") && khz != highest && !khz.is_multiple_of(RATIO_KHZ) {
            return Err("it runs at multiples of 0.1 GHz".into());
        }
        Ok(limits.map(|limit| Knob::File(format!("{path}/{limit}")).at(khz)))
    };
    domains.iter().map(settings_of_domain).flatten_ok().collect()
}

pub fn smt(Target { host, .. }: &Target<'_>, on: &Value) -> Result<Vec<Setting>, String> {
    let file = |name| Knob::File(format!("{}/devices/system/cpu/smt/{name}", host.config.sysfs_root));
    match (host.machine.tunables.smt_control.as_str(), *on == Value::Bool(true)) {
        // `active` cannot be written. It is read back because it shows siblings that were taken offline by hand.
        ("on" | "off", on) => {
            Ok(vec![file("control").at(if on { "on" } else { "off" }), file("active").at(u8::from(on))])
        }
        ("notsupported", false) if host.machine.is_guest && !host.machine.device().is_software() => {
            Err("the hypervisor does not say whether its CPUs share cores".into())
        }
        ("forceoff" | "notsupported", false) => Ok(Vec::new()),
        ("forceoff", true) => Err("it was booted with nosmt=force".into()),
        ("notsupported", true) => Err("its CPU has none, or firmware has turned it off".into()),
        _ => Err("its kernel has no switch for it".into()),
    }
}
