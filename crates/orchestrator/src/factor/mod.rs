//! How each factor is applied to a host, read back and undone. The catalogue in `iommu_lab_types` says
//! what the factors are.

mod accept;
mod effects;
mod feature;
pub mod kernel;
mod keys;
mod network;
mod nic;
mod processor;

use iommu_lab_types::{IommuMode, ModeSwitch, Settings, Value, catalogue, column};

use crate::host::{Host, Nic, NicSettings, Setting};
use effects::{EFFECTS, Effect, HostEffect};

pub use accept::accept;
pub use effects::Reach;
pub use kernel::{ModuleParameter, free_hugepages};
pub use keys::{as_feature, core_names, help, keys, normalised, settings_of, simulated_only};
pub use nic::{HARDWARE_GRO, check_lro, pause_remark};

/// What a factor's settings of a host are worked out from.
pub struct Target<'a> {
    pub host: &'a Host,
    /// The NIC as it was last read.
    pub nic: &'a Nic,
    /// The NIC as it was before the run.
    pub found: &'a Nic,
    /// What the key has in the place of `NAME`, if the factor is a family.
    pub member: &'a str,
}

/// Returns how a key takes effect, and the member of a family that it names.
/// A factor that only says how a trial is run has no effect on a host.
fn effect_of(key: &str) -> Option<(&'static Effect, &str)> {
    let factor = catalogue::factor(key)?;
    let (_, effect) = EFFECTS.iter().find(|(name, _)| *name == factor.name)?;
    Some((effect, factor.member(catalogue::without_host(key)).unwrap_or_default()))
}

fn host_effect_of(key: &str) -> Option<(&'static HostEffect, &str)> {
    match effect_of(key)? {
        (Effect::Host(effect), member) => Some((effect, member)),
        _ => None,
    }
}

/// Edits the NIC's wanted settings so that a factor has `value`, or says why this NIC cannot give it.
pub fn set_on_nic(key: &str, wanted: &mut NicSettings, nic: &Nic, value: &Value) -> Result<(), String> {
    match effect_of(key) {
        Some((Effect::Nic { set, .. } | Effect::Host(HostEffect { prepare_nic: Some(set), .. }), _)) => {
            set(wanted, nic, value)
        }
        Some((Effect::NicFamily { set, .. }, member)) => set(wanted, nic, member, value),
        _ => Ok(()),
    }
}

/// Returns the value that is in force. The outer `None` means that the factor is not a setting of the NIC,
/// and the inner one that this NIC does not show it.
pub fn read_from_nic(key: &str, nic: &Nic) -> Option<Option<Value>> {
    match effect_of(key)? {
        (Effect::Nic { read, .. }, _) => Some(read(nic)),
        (Effect::NicFamily { read, .. }, member) => Some(read(nic, member)),
        _ => None,
    }
}

/// Returns the settings of a host that give a factor `value`, or says why this host cannot give it.
/// A factor that takes effect in another way has none. `found` is the NIC as it was before the run.
pub fn knob_settings(
    key: &str,
    value: &Value,
    host: &Host,
    nic: &Nic,
    found: &Nic,
) -> Result<Vec<Setting>, String> {
    match host_effect_of(key) {
        Some((effect, member)) => (effect.settings)(&Target { host, nic, found, member }, value),
        None => Ok(Vec::new()),
    }
}

/// Returns the kernel modules that must be loaded before a factor's settings can be worked out.
pub fn modules(key: &str, value: &Value, host: &Host) -> Vec<String> {
    let list = host_effect_of(key).and_then(|(effect, _)| effect.modules);
    list.map(|list| list(host, value)).unwrap_or_default()
}

fn needs_boot(key: &str) -> bool {
    matches!(effect_of(key), Some((Effect::Boot, _)))
}

/// Returns the IOMMU mode that the DUT is to get without a reboot. Only a boot turns the IOMMU off.
pub fn live_mode(point: &Settings, switch: ModeSwitch) -> Option<IommuMode> {
    let mode = point.get(column::IOMMU)?.as_name()?;
    (switch == ModeSwitch::Live && mode != IommuMode::Off).then_some(mode)
}

/// Returns the settings of a point that take a reboot.
pub fn boot_settings(point: &Settings, switch: ModeSwitch) -> Settings {
    let is_live = |key: &str| key == column::IOMMU && live_mode(point, switch).is_some();
    point.clone().into_iter().filter(|(key, _)| needs_boot(key) && !is_live(key)).collect()
}

/// Whether a factor is about the NIC or the network, and so means nothing to a disk.
pub fn is_of_network(key: &str) -> bool {
    match catalogue::without_host(key) {
        column::CORES | column::NUMA => false,
        column::RESET | column::DDIO => true,
        _ => changes_nic(key) || reach(key) == Some(Reach::Network),
    }
}

/// Whether a factor chooses the CPUs of a host's workload or interrupts.
pub fn is_placement(key: &str) -> bool {
    matches!(effect_of(key), Some((Effect::Placement, _)))
}

/// Whether changing a factor can disturb the traffic of the NIC under test.
pub fn changes_nic(key: &str) -> bool {
    match effect_of(key) {
        None | Some((Effect::Boot, _)) => false,
        Some((Effect::Host(effect), _)) => effect.reach == Reach::Nic,
        Some((
            Effect::Nic { .. } | Effect::NicFamily { .. } | Effect::Placement | Effect::DriverBinding,
            _,
        )) => true,
    }
}

/// Returns how far a change of this factor's host settings is felt, if it has any.
pub fn reach(key: &str) -> Option<Reach> {
    let (effect, _) = host_effect_of(key)?;
    // Each network namespace has its own copy of these sysctls.
    let is_per_namespace = catalogue::without_host(key).starts_with("sysctl.net.");
    Some(if is_per_namespace { Reach::Network } else { effect.reach })
}
