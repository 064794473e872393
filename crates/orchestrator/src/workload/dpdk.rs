//! Hands a NIC to DPDK for one trial, for any workload that uses it.

use iommu_lab_types::column::{self, DPDK_DRIVER};
use iommu_lab_types::{DpdkDriver, IommuMode, Role, Value};

use super::{End, Load, WorkloadContext, WorkloadPlan};
use crate::factor;
use crate::host::Knob;

/// The kernel drivers that keep their NIC, because its DPDK driver works through them.
const BIFURCATED: [&str; 2] = ["mlx5_core", "mlx4_en"];
/// Those of the NIC's and the network's factors that still hold once DPDK has the NIC.
const CARRIED_OVER: [&str; 8] = [
    column::MTU,
    column::RX_RING,
    column::TX_RING,
    column::QUEUES,
    column::CORES,
    column::NUMA,
    DPDK_DRIVER,
    column::RESET,
];

/// Returns the mode that a host's IOMMU will have in the trial.
fn iommu_mode(load: &Load, end: &End<'_>) -> Option<IommuMode> {
    load.point.get(&end.host.role().key(column::IOMMU)).and_then(Value::as_name).or(end.nic.iommu)
}

/// Adds the steps that bind a host's NIC to the point's `dpdk_driver`, or else to the one that suits.
/// Returns that driver.
pub(super) fn bind(
    context: &WorkloadContext<'_>,
    role: Role,
    plan: &mut WorkloadPlan,
) -> Result<DpdkDriver, String> {
    let end = context.end(role);
    let key = role.key(DPDK_DRIVER);
    let settings = factor::settings_of(role, &context.load.point);
    let machine = &end.host.machine;
    let device = machine
        .device()
        .pci()
        .address()
        .ok_or(format!("DPDK needs a PCI device, which the {role}'s NIC is not"))?;
    let is_for_the_kernel = |name: &&String| {
        (factor::changes_nic(name) || factor::reach(name) == Some(factor::Reach::Network))
            && !CARRIED_OVER.contains(&name.as_str())
    };
    if let Some(name) = settings.keys().find(is_for_the_kernel) {
        let key = role.key_in(&context.load.point, name);
        return Err(format!(
            "{key}: it is a setting of the {role}'s kernel, which DPDK bypasses; add --unset {key}"
        ));
    }
    let mode = iommu_mode(context.load, end);
    let is_bifurcated = BIFURCATED.contains(&machine.interface.driver.as_str());
    let suited = match mode {
        _ if is_bifurcated => DpdkDriver::Kernel,
        Some(IommuMode::Off) => DpdkDriver::UioPciGeneric,
        _ => DpdkDriver::VfioPci,
    };
    let driver = settings.get(DPDK_DRIVER).and_then(Value::as_name).unwrap_or(suited);
    let refuse = |why: &str| Err(format!("{key}={driver}: {why}"));
    if is_bifurcated != (driver == DpdkDriver::Kernel) {
        return refuse(&format!("the {role}'s {} goes with {suited}", machine.interface.driver));
    }
    match driver {
        DpdkDriver::Kernel => {}
        DpdkDriver::VfioPci if mode == Some(IommuMode::Off) => {
            return refuse("it needs the IOMMU, which is off");
        }
        DpdkDriver::VfioPci => {
            if mode == Some(IommuMode::Passthrough) {
                plan.warnings.push(
                    "vfio-pci translates the NIC's DMA also under iommu=passthrough, so such a point is no baseline".into(),
                );
            }
            plan.modules.extend([(role, "vfio_iommu_type1"), (role, "vfio_pci")]);
        }
        DpdkDriver::IgbUio | DpdkDriver::UioPciGeneric if mode.is_some_and(IommuMode::translates) => {
            return refuse("a UIO driver maps nothing, so it needs iommu off or passthrough");
        }
        DpdkDriver::IgbUio => plan.modules.push((role, "igb_uio")),
        DpdkDriver::UioPciGeneric => plan.modules.push((role, "uio_pci_generic")),
    }
    if driver != DpdkDriver::Kernel {
        let folder = format!("{}/bus/pci/devices/{device}", end.host.config.sysfs_root);
        plan.fixtures.push((role, Knob::Driver(folder).at(driver)));
    }
    plan.bypassed.push(role);
    plan.chosen.insert(key, Value::text(driver));
    Ok(driver)
}
