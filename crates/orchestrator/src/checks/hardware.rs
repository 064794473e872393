//! The NIC, its slot and node, and the IOMMU above it.

use iommu_lab_types::{Gbps, IommuMode, Role, Value, column, significant};

use super::{Finding, Level, Purpose};
use crate::host::device::{Device, PcieLink};
use crate::host::{Host, Machine, Nic, cpu_list};
use crate::shell::Sections;

/// `nic` is `None` if its settings could not be read.
pub(super) fn nic(host: &Host, nic: Option<&Nic>) -> Option<Finding> {
    let interface = &host.machine.interface;
    let name = &interface.name;
    if let Some(reason) = &interface.unusable_reason {
        let fix = "correct `nic` in the testbed file; `iommu-lab init` proposes one";
        return Some(Finding::new(Level::Error, "nic", reason, fix));
    }
    if interface.carries_ssh {
        return Some(Finding::warning(
            "nic",
            format!("{name} carries SSH, so none of its settings can be swept"),
            "give `ssh` the address of another NIC",
        ));
    }
    if nic?.traffic_address(&host.config, &host.machine).is_none() {
        let fix = format!("add address = \"10.200.0.{}/24\" to [{}]", host.role() as u8 + 1, host.role());
        return Some(Finding::new(Level::Error, "nic", format!("{name} has no IPv4 address"), fix));
    }
    let place = interface.pci.address().map(|address| format!(" at {address}")).unwrap_or_default();
    let remark = if interface.is_software { "; it is software, so results are `emulated`" } else { "" };
    Some(Finding::ok("nic", format!("{name} is {}{place}{remark}", interface.driver)))
}

/// Checks that the PCIe link can carry the device's `line_rate`. A slot that holds the device back makes
/// every IOMMU mode look alike.
pub fn pcie_slot(device: &dyn Device, line_rate: Option<Gbps>) -> Finding {
    let kind = device.kind();
    let pci = device.pci();
    let (link, best, address) = match (pci.link, pci.best_link, pci.address()) {
        (Some(link), Some(best), Some(address)) if !device.is_software() => (link, best, address),
        _ => return Finding::ok("pcie", format!("the {kind} reports no PCIe link of its own")),
    };
    let shown = |link: PcieLink| format!("x{} at {} GT/s", link.lanes, link.gigatransfers);
    let capacity = link.capacity();
    let carries =
        format!("the {kind}'s PCIe link is {}, about {} Gbps", shown(link), significant(capacity.0, 3));
    let is_degraded = capacity < best.capacity();
    let fix =
        format!("move it to a wider or faster slot; `sudo lspci -vv -s {address}` shows LnkCap and LnkSta");
    match line_rate {
        Some(rate) if capacity < rate && is_degraded => Finding::warning(
            "pcie",
            format!("{carries}, below its {} Gbps; it can do {}", rate.0, shown(best)),
            fix,
        ),
        Some(rate) if capacity < rate => Finding::warning(
            "pcie",
            format!("{carries}, below its {} Gbps", rate.0),
            format!("stay under that with --set rate_gbps={:.0}", capacity.0 * 0.9),
        ),
        _ if is_degraded => Finding::warning("pcie", format!("{carries}; it can do {}", shown(best)), fix),
        _ => Finding::ok("pcie", carries),
    }
}

pub(super) fn numa(machine: &Machine, health: &Sections<'_>) -> Finding {
    let nodes = cpu_list(health.get("nodes")).len();
    let kind = machine.device().kind();
    let lacks = |node, section| !cpu_list(health.get(section)).contains(&node);
    match machine.device().pci().numa_node {
        _ if nodes < 2 => Finding::ok("numa", "one node"),
        _ if machine.device().pci().address().is_none() => {
            Finding::ok("numa", format!("{nodes} nodes; the {kind} is no device of any"))
        }
        None => Finding::warning(
            "numa",
            format!(
                "firmware does not say which of the {nodes} nodes the {kind} is on, so `numa` is unsupported and `cores` may choose far CPUs"
            ),
            format!(
                "update the firmware, or run `echo NODE | sudo tee {}/numa_node`",
                machine.device().pci().folder
            ),
        ),
        Some(node) if lacks(node, "nodes_with_memory") || lacks(node, "nodes_with_cpus") => Finding::warning(
            "numa",
            format!("the {kind}'s node {node} has no memory or no CPU, so all its DMA crosses to another"),
            "move it to a slot of another socket; `numactl --hardware` lists the nodes",
        ),
        Some(node) => Finding::ok(
            "numa",
            format!(
                "the {kind} is on node {node} of {nodes}; cores = {} or fewer keeps the work there",
                machine.device().pci().local_cpus.len()
            ),
        ),
    }
}

pub(super) fn iommu(host: &Host, nic: &Nic, purpose: &Purpose<'_>) -> Finding {
    let machine = &host.machine;
    let role = host.role();
    let kind = machine.device().kind();
    let modes = purpose.experiment.and_then(|experiment| experiment.factors.get(&role.key(column::IOMMU)));
    let is_off = |mode: &Value| mode.as_name() == Some(IommuMode::Off);
    let needs_iommu = modes.is_some_and(|modes| !modes.iter().all(is_off));
    let level = Level::blocking_if(needs_iommu);
    let matters = role == Role::Dut || needs_iommu;
    // Without a list of modes, the DUT is taken to be measured with the IOMMU off too, as it usually is.
    let asks_for_off = modes.map_or(role == Role::Dut, |modes| modes.iter().any(is_off));
    match nic.iommu {
        _ if matters && !machine.has_iommu => Finding::new(
            level,
            "iommu",
            "firmware describes no IOMMU, so no mode but off can be measured",
            "turn on VT-d, AMD-Vi or the SMMU in its set-up; `sudo systemctl reboot --firmware-setup` opens that",
        ),
        _ if matters && machine.device().pci().address().is_none() => Finding::new(
            level,
            "iommu",
            format!("the {kind} is no PCI device, so no IOMMU is above it"),
            if host.config.tests_a_disk() {
                "set `disk` to a physical disk"
            } else {
                "set `nic` to a physical port"
            },
        ),
        _ if machine.needs_amd_iommu_for_its_cpus() && asks_for_off => Finding::warning(
            "iommu",
            "off is unsupported, since amd_iommu=off would leave the CPUs with an APIC id of 255 or more offline",
            format!("take {}=passthrough as the baseline", role.key(column::IOMMU)),
        ),
        Some(mode) if role == Role::Generator && mode.translates() && modes.is_none() => Finding::warning(
            "iommu",
            format!("the generator's own IOMMU is {mode}, so it may be the limit"),
            if machine.needs_amd_iommu_for_its_cpus() {
                "add --set generator.iommu=passthrough"
            } else {
                "add --set generator.iommu=off"
            },
        ),
        mode => {
            let firmware =
                if machine.has_iommu { "firmware describes one" } else { "firmware describes none" };
            let now = mode.map(|mode| format!("; the {kind}'s mode is now {mode}")).unwrap_or_default();
            Finding::ok("iommu", format!("{firmware}{now}"))
        }
    }
}
