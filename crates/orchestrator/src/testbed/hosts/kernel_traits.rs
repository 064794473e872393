//! Remembers what one trial has shown of how a boot's kernel maps and invalidates, for the boot's other trials.

use std::collections::HashMap;

use iommu_lab_types::{Direction, Facts, IommuMode, Role};

use crate::collector::KERNEL_TRAITS;
use crate::host::Host;
use crate::workload::{Goodput, Load, WorkloadPlan};

#[derive(Default)]
pub(super) struct KernelTraits {
    boot_id: String,
    /// A live switch gives one boot several modes, each of which maps and invalidates in its own way.
    by_mode: HashMap<Option<IommuMode>, Findings>,
}

#[derive(Default)]
struct Findings {
    details: Facts,
    /// Only a load that comes in, and no other, shows what the driver does with its receive pages.
    has_traced_receiving: bool,
}

impl KernelTraits {
    /// Adds what is known of the DUT's present boot in this mode to a trial's details.
    pub fn record(&mut self, dut: &Host, mode: Option<IommuMode>, details: &mut Facts) {
        if self.boot_id != dut.machine.boot_id {
            *self = Self { boot_id: dut.machine.boot_id.clone(), ..Self::default() };
        }
        details.extend(self.by_mode.get(&mode).into_iter().flat_map(|found| found.details.clone()));
    }

    /// Whether a trial is to trace the kernel after its window. A user's own client is not run again for that.
    pub fn should_trace(
        &self,
        dut: &Host,
        mode: Option<IommuMode>,
        load: &Load,
        plan: &WorkloadPlan,
    ) -> bool {
        let can_tell = dut.allows_host_wide_changes()
            && mode.is_some_and(IommuMode::translates)
            && !plan.bypassed.contains(&Role::Dut)
            && plan.goodput != Goodput::Claimed;
        let adds_something =
            |found: &Findings| !found.has_traced_receiving && load.direction == Direction::Rx;
        can_tell && self.by_mode.get(&mode).is_none_or(adds_something)
    }

    /// Takes the findings from the details of a trial that has traced the kernel.
    pub fn learn(&mut self, mode: Option<IommuMode>, load: &Load, details: &Facts) {
        let found = self.by_mode.entry(mode).or_default();
        let traits = details.iter().filter(|(name, _)| KERNEL_TRAITS.columns().contains(&name.as_str()));
        found.details.extend(traits.map(|(name, value)| (name.clone(), value.clone())));
        found.has_traced_receiving |= load.direction == Direction::Rx;
    }
}
