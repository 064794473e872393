//! What is refused on a first look at the hosts. A boot loader's own refusals are in `boot`.

use anyhow::Result;
use iommu_lab_types::Value;
use itertools::Itertools;

use crate::factor::{self, CORES, RESET, Reset};
use crate::host::Host;
use crate::plan::Plan;
use crate::provision;
use crate::trouble::fatal;

pub fn refuse_unsafe(host: &Host, peer: &Host, plan: &Plan) -> Result<()> {
    let (role, machine) = (host.role(), &host.machine);
    let missing = provision::BASICS.iter().filter(|tool| !machine.tools.contains(tool.program));
    let missing = missing.map(|tool| tool.program).join(", ");
    if !missing.is_empty() {
        return Err(fatal(format!(
            "the {role} lacks tools that every run needs ({missing}); run `iommu-lab provision`"
        )));
    }
    if plan.reboots_host(role) && host.is_local() {
        return Err(fatal(format!(
            "the {role} is the machine that iommu-lab runs on, which it never reboots; run it from another, or measure the present mode with --unset iommu (and kernel, cmdline)"
        )));
    }
    if plan.reboots_host(role) && machine.boot_id == peer.machine.boot_id {
        return Err(fatal(
            "the DUT and the generator are one machine, so a reboot would take both down; use two, or add --unset iommu (and kernel, cmdline)",
        ));
    }
    for share in plan.points.iter().map(|point| role.share_of(point)) {
        let reset = share.get(RESET).and_then(Value::as_name).unwrap_or(Reset::None);
        let change = share
            .keys()
            .find(|key| factor::changes_nic(key))
            .map(String::as_str)
            .or((reset != Reset::None).then_some(RESET));
        if let Some(change) = change
            .filter(|_| machine.nic_carries_ssh || (reset == Reset::Driver && machine.device_carries_ssh))
        {
            return Err(fatal(format!(
                "{} on the {role} carries the SSH connection, so `{change}` could cut the host off; reach it over another NIC",
                machine.nic
            )));
        }
        let moves_irqs = share.contains_key(CORES) && machine.pci().is_some();
        let host_wide = moves_irqs
            .then_some(CORES)
            .or((reset == Reset::Driver && machine.pci().is_some()).then_some("reset=driver"));
        if let Some(change) = host_wide.filter(|_| !host.allows_host_wide_changes()) {
            return Err(fatal(format!(
                "`{change}` changes host-wide state of the {role}, which is the machine that iommu-lab runs on; to allow it, put allow_local_changes = true in the testbed file"
            )));
        }
    }
    Ok(())
}
