//! What is refused on a first look at the hosts. A boot loader's own refusals are in `boot`.

use anyhow::Result;
use iommu_lab_types::{Role, Settings, Value, column};
use itertools::Itertools;

use crate::base::error::fatal;
use crate::factor::traffic::DPDK_DRIVER;
use crate::factor::tuning::ARFS;
use crate::factor::{self, Effect, RESET, Reach, Reset, WORKLOAD};
use crate::host::Host;
use crate::plan::Plan;
use crate::provision;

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
            "the {role} is the machine that iommu-lab runs on, which it never reboots; run it from another, or measure the present mode with {}",
            plan.without_reboots(role)
        )));
    }
    if plan.reboots_host(role) && machine.boot_id == peer.machine.boot_id {
        return Err(fatal(format!(
            "the DUT and the generator are one machine, so a reboot would take both down; use two, or add {}",
            plan.without_reboots(role)
        )));
    }
    for point in &plan.points {
        let share = factor::settings_of(role, point);
        let reset = share.get(RESET).and_then(Value::as_name).unwrap_or(Reset::None);
        let is_bypassed = share.contains_key(DPDK_DRIVER) || (role == Role::Dut && runs(point, "testpmd"));
        let rebinding = is_bypassed.then_some("DPDK").or((reset == Reset::Driver).then_some("reset=driver"));
        let change = share
            .keys()
            .find(|key| factor::changes_nic(key))
            .map(String::as_str)
            .or((reset != Reset::None).then_some(RESET));
        if let Some(change) = change
            .or(rebinding)
            .filter(|_| machine.nic_carries_ssh || (rebinding.is_some() && machine.device_carries_ssh))
        {
            return Err(fatal(format!(
                "{} on the {role} carries the SSH connection, so `{change}` could cut the host off; reach it over another NIC",
                machine.nic
            )));
        }
        let has_device = machine.pci().is_some();
        let needs_modules =
            ["fio", "testpmd"].into_iter().find(|name| runs(point, name) && (has_device || *name == "fio"));
        let tuned =
            share.iter().find(|(name, value)| is_host_wide(host, name, value)).map(|(name, _)| name.as_str());
        let host_wide = tuned.or(rebinding.filter(|_| has_device)).or(needs_modules);
        if let Some(change) = host_wide.filter(|_| !host.allows_host_wide_changes()) {
            return Err(fatal(format!(
                "`{change}` changes host-wide state of the {role}, which is the machine that iommu-lab runs on; to allow it, put allow_local_changes = true in the testbed file"
            )));
        }
    }
    Ok(())
}

fn runs(point: &Settings, workload: &str) -> bool {
    point.get(WORKLOAD).and_then(Value::as_str) == Some(workload)
}

fn is_host_wide(host: &Host, name: &str, value: &Value) -> bool {
    match factor::reach(name) {
        Some(Reach::Machine) => true,
        // Its table of flows is the machine's.
        _ if name == ARFS => *value == Value::Bool(true),
        _ if name == column::SPEED_GBPS => false,
        Some(Reach::Network | Reach::Nic) => !host.machine.tunables.has_own_network,
        None => {
            host.machine.pci().is_some()
                && factor::find(name).is_some_and(|factor| matches!(factor.effect, Effect::Placement))
        }
    }
}
