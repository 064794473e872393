//! The NIC, its slot and node, and the IOMMU above it.

use iommu_lab_types::{Gbps, Role, column, significant};

use super::{Finding, Level, Purpose};
use crate::host::{Host, Machine, Nic, PcieLink, cpu_list};
use crate::shell::Sections;

/// What is left of a PCIe link for payload, after the headers of 256-byte packets.
const PCIE_PAYLOAD_SHARE: f64 = 0.9;

pub(super) fn nic(host: &Host, nic: Option<&Nic>) -> Option<Finding> {
    let (machine, name) = (&host.machine, &host.machine.nic);
    if let Some(fault) = &machine.nic_fault {
        return Some(Finding::new(
            Level::Error,
            "nic",
            fault,
            "correct `nic` in the testbed file; `iommu-lab init` proposes one",
        ));
    }
    let place = machine.pci().map(|address| format!(" at {address}")).unwrap_or_default();
    Some(if machine.nic_carries_ssh {
        Finding::warning(
            "nic",
            format!("{name} carries SSH, so none of its settings can be swept"),
            "give `ssh` the address of another NIC",
        )
    } else if host.address_for(nic?).is_none() {
        let fix = format!("add address = \"10.200.0.{}/24\" to [{}]", host.role() as u8 + 1, host.role());
        Finding::new(Level::Error, "nic", format!("{name} has no IPv4 address"), fix)
    } else {
        let kind = if machine.nic_is_software() { "; it is software, so results are `emulated`" } else { "" };
        Finding::ok("nic", format!("{name} is {}{place}{kind}", machine.driver))
    })
}

fn capacity(link: PcieLink) -> Gbps {
    let coding = if link.gigatransfers < 8.0 { 0.8 } else { 128.0 / 130.0 };
    Gbps(link.gigatransfers * f64::from(link.lanes) * coding * PCIE_PAYLOAD_SHARE)
}

/// A slot that holds the NIC back makes every IOMMU mode look alike.
pub fn slot(machine: &Machine, nic: &Nic) -> Finding {
    let (Some((now, most)), Some(address), false) = (machine.pcie, machine.pci(), machine.nic_is_software())
    else {
        return Finding::ok("pcie", "the NIC reports no PCIe link of its own");
    };
    let shown = |link: PcieLink| format!("x{} at {} GT/s", link.lanes, link.gigatransfers);
    let carries =
        format!("the NIC's PCIe link is {}, about {} Gbps", shown(now), significant(capacity(now).0, 3));
    let is_degraded = capacity(now) < capacity(most);
    let below_line_rate = nic.speed.filter(|speed| capacity(now) < *speed);
    let fix =
        format!("move it to a wider or faster slot; `sudo lspci -vv -s {address}` shows LnkCap and LnkSta");
    match (below_line_rate, is_degraded) {
        (Some(speed), true) => Finding::warning(
            "pcie",
            format!("{carries}, below its {} Gbps; it can do {}", speed.0, shown(most)),
            fix,
        ),
        (Some(speed), false) => Finding::warning(
            "pcie",
            format!("{carries}, below its {} Gbps", speed.0),
            format!("stay under that with --set rate_gbps={:.0}", capacity(now).0 * 0.9),
        ),
        (None, true) => Finding::warning("pcie", format!("{carries}; it can do {}", shown(most)), fix),
        (None, false) => Finding::ok("pcie", carries),
    }
}

pub(super) fn numa(machine: &Machine, health: &Sections<'_>) -> Finding {
    let nodes = cpu_list(health.get("nodes")).len();
    let node = machine.facts.get("nic_numa_node").and_then(|node| node.parse::<u32>().ok());
    let lacks = |node, section| !cpu_list(health.get(section)).contains(&node);
    match node {
        _ if nodes < 2 => Finding::ok("numa", "one node"),
        _ if machine.pci().is_none() => {
            Finding::ok("numa", format!("{nodes} nodes; the NIC is no device of any"))
        }
        None => Finding::warning(
            "numa",
            format!(
                "firmware does not say which of the {nodes} nodes the NIC is on, so `numa` is unsupported and `cores` may choose far CPUs"
            ),
            format!(
                "update the firmware, or run `echo NODE | sudo tee /sys/class/net/{}/device/numa_node`",
                machine.nic
            ),
        ),
        Some(node) if lacks(node, "nodes_with_memory") || lacks(node, "nodes_with_cpus") => Finding::warning(
            "numa",
            format!("the NIC's node {node} has no memory or no CPU, so all its DMA crosses to another"),
            "move the NIC to a slot of another socket; `numactl --hardware` lists the nodes",
        ),
        Some(node) => Finding::ok(
            "numa",
            format!(
                "the NIC is on node {node} of {nodes}; cores = {} or fewer keeps the work there",
                machine.nic_cpus.len()
            ),
        ),
    }
}

pub(super) fn iommu(host: &Host, nic: &Nic, purpose: &Purpose<'_>) -> Finding {
    let (machine, role) = (&host.machine, host.role());
    let modes = purpose.experiment.and_then(|experiment| experiment.factors.get(&role.key(column::IOMMU)));
    let level =
        Level::blocking_if(modes.is_some_and(|modes| modes.iter().any(|mode| mode.as_str() != Some("off"))));
    let matters = role == Role::Dut || level == Level::Error;
    let asks_for_off =
        modes.map_or(role == Role::Dut, |modes| modes.iter().any(|mode| mode.as_str() == Some("off")));
    match nic.iommu {
        _ if matters && !machine.has_iommu => Finding::new(
            level,
            "iommu",
            "firmware describes no IOMMU, so no mode but off can be measured",
            "turn on VT-d, AMD-Vi or the SMMU in its set-up; `sudo systemctl reboot --firmware-setup` opens that",
        ),
        _ if matters && machine.pci().is_none() => Finding::new(
            level,
            "iommu",
            "the NIC is no PCI device, so no IOMMU is above it",
            "set `nic` to a physical port",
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
            Finding::ok(
                "iommu",
                format!(
                    "{firmware}{}",
                    mode.map(|mode| format!("; the NIC's mode is now {mode}")).unwrap_or_default()
                ),
            )
        }
    }
}
