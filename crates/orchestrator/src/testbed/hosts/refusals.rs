//! What is refused on a first look at the hosts. A boot loader's own refusals are in `host::boot`.

use anyhow::Result;
use iommu_lab_types::{Reset, Role, Settings, Value, column};
use itertools::Itertools;

use crate::base::error::fatal;
use crate::factor::{self, Reach};
use crate::host::Host;
use crate::host::device::DeviceChange;
use crate::plan::Plan;
use crate::provision;
use crate::workload::Load;

/// Fails if the plan could cut `host` off, or would change the machine that iommu-lab runs on unasked.
pub fn refuse_unsafe(host: &Host, peer: Option<&Host>, plan: &Plan) -> Result<()> {
    let role = host.role();
    let missing = provision::basics(host)
        .iter()
        .map(|tool| tool.program)
        .filter(|program| !host.machine.tools.contains(*program))
        .join(", ");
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
    if plan.reboots_host(role) && peer.is_some_and(|peer| peer.machine.boot_id == host.machine.boot_id) {
        return Err(fatal(format!(
            "the DUT and the generator are one machine, so a reboot would take both down; use two, or add {}",
            plan.without_reboots(role)
        )));
    }
    for point in &plan.points {
        let load = Load::from_point(point).map_err(fatal)?;
        let is_switched = role == Role::Dut && factor::live_mode(point, plan.switch).is_some();
        let changes = PointChanges { host, settings: factor::settings_of(role, point), load, is_switched };
        changes.refuse_device_in_use()?;
        changes.refuse_host_wide()?;
    }
    Ok(())
}

/// What one point would change on one host. Each change is named as the refusal names it.
struct PointChanges<'a> {
    host: &'a Host,
    /// The point's settings for this host.
    settings: Settings,
    load: Load,
    /// Whether the host gets its IOMMU mode without a reboot.
    is_switched: bool,
}

impl PointChanges<'_> {
    fn refuse_device_in_use(&self) -> Result<()> {
        let device = self.host.machine.device();
        let unbinding = self.unbinding();
        let Some(change) = self.reconfiguring().or(unbinding) else { return Ok(()) };
        let kind = if unbinding.is_some() { DeviceChange::Unbind } else { DeviceChange::Reconfigure };
        match device.why_in_use(kind) {
            Some(reason) => Err(fatal(format!(
                "{} on the {} {reason}, so `{change}` could cut the host off; reach it over another NIC",
                device.name(),
                self.host.role()
            ))),
            None => Ok(()),
        }
    }

    fn refuse_host_wide(&self) -> Result<()> {
        match self.host_wide() {
            Some(change) if !self.host.allows_host_wide_changes() => Err(fatal(format!(
                "`{change}` changes host-wide state of the {}, which is the machine that iommu-lab runs on; to allow it, put allow_local_changes = true in the testbed file",
                self.host.role()
            ))),
            _ => Ok(()),
        }
    }

    fn reset(&self) -> Reset {
        self.settings.get(column::RESET).and_then(Value::as_name).unwrap_or(Reset::None)
    }

    fn has_pci_device(&self) -> bool {
        self.host.machine.device().pci().address().is_some()
    }

    /// Names the first thing that changes the NIC's settings.
    fn reconfiguring(&self) -> Option<&str> {
        match self.settings.keys().find(|key| factor::changes_nic(key)) {
            Some(key) => Some(key),
            None if self.reset() != Reset::None => Some(column::RESET),
            None => None,
        }
    }

    /// Names what takes the device from its driver.
    fn unbinding(&self) -> Option<&'static str> {
        if self.load.bypasses_kernel(self.host.role()) {
            Some("DPDK")
        } else if self.reset() == Reset::Driver {
            Some("reset=driver")
        } else if self.is_switched {
            Some("switch=live")
        } else {
            None
        }
    }

    /// Names the first thing whose effect reaches beyond the host's own network namespace.
    fn host_wide(&self) -> Option<String> {
        if let Some((name, _)) = self.settings.iter().find(|(name, value)| self.is_host_wide(name, value)) {
            return Some(name.clone());
        }
        if let Some(change) = self.unbinding()
            && self.has_pci_device()
        {
            return Some(change.into());
        }
        self.load.changes_host_wide_state(self.has_pci_device()).then(|| self.load.to_string())
    }

    fn is_host_wide(&self, name: &str, value: &Value) -> bool {
        match factor::reach(name) {
            Some(Reach::Machine) => true,
            // The table of flows that aRFS needs is shared by the whole machine.
            _ if name == column::ARFS => *value == Value::Bool(true),
            _ if name == column::SPEED_GBPS => false,
            Some(Reach::Network | Reach::Nic) => !self.host.machine.tunables.has_own_network,
            // Placing a workload moves a NIC's interrupts.
            None => self.host.machine.interface.pci.address().is_some() && factor::is_placement(name),
        }
    }
}
