//! Remembers what one trial has shown of how a boot's kernel maps and invalidates, for the boot's other trials.

use iommu_lab_types::{Direction, Facts, IommuMode, Role};

use crate::collector::KERNEL_TRAITS;
use crate::host::Host;
use crate::workload::{Goodput, Load, WorkloadPlan};

#[derive(Default)]
pub(super) struct KernelTraits {
    boot_id: String,
    details: Facts,
    has_traced: bool,
    /// Only a load that comes in, and no other, shows what the driver does with its receive pages.
    has_traced_receiving: bool,
}

impl KernelTraits {
    /// Whether no further trial of this boot has anything to add.
    pub fn are_known_for(&self, dut: &Host) -> bool {
        !dut.allows_host_wide_changes() || (self.boot_id == dut.machine.boot_id && self.has_traced_receiving)
    }

    /// Adds what is known of the DUT's present boot to a trial's details.
    pub fn record(&mut self, dut: &Host, details: &mut Facts) {
        if self.boot_id != dut.machine.boot_id {
            *self = Self { boot_id: dut.machine.boot_id.clone(), ..Self::default() };
        }
        details.extend(self.details.clone());
    }

    /// Whether a trial is to trace the kernel after its window. A user's own client is not run again for that.
    pub fn should_trace(
        &self,
        dut: &Host,
        mode: Option<IommuMode>,
        load: &Load,
        plan: &WorkloadPlan,
    ) -> bool {
        let can_tell = mode.is_some_and(IommuMode::translates)
            && !plan.bypassed.contains(&Role::Dut)
            && plan.goodput != Goodput::Claimed;
        can_tell && !self.are_known_for(dut) && (!self.has_traced || load.direction == Direction::Rx)
    }

    /// Takes the findings from the details of a trial that has traced the kernel.
    pub fn learn(&mut self, load: &Load, details: &Facts) {
        let found = details.iter().filter(|(name, _)| KERNEL_TRAITS.columns().contains(&name.as_str()));
        self.details.extend(found.map(|(name, value)| (name.clone(), value.clone())));
        self.has_traced = true;
        self.has_traced_receiving |= load.direction == Direction::Rx;
    }
}
