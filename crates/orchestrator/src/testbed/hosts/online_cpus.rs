//! Keeps boots with different CPUs from being compared. Their difference would pass for the IOMMU's.

use std::collections::HashMap;

use iommu_lab_types::{Role, Settings, Value, column, describe};

use crate::host::Machine;
use crate::host::boot::cmdline;

/// The number of CPUs that came online in the boots so far.
#[derive(Default)]
pub(super) struct OnlineCpus {
    /// The counts by host, and by the `cmdline` of those boots that ask for fewer CPUs.
    counts: HashMap<(Role, Option<String>), usize>,
}

impl OnlineCpus {
    /// Fails with the reason why the boot that a host has just made with `settings` is not to be measured.
    /// `found` is the host before the run, and `booted` the host now.
    pub fn check(
        &mut self,
        role: Role,
        found: &Machine,
        booted: &Machine,
        settings: &Settings,
    ) -> Result<(), String> {
        let online = booted.online_cpus.len();
        let cmdline_key = role.key(column::CMDLINE);
        let refusal = |expected: usize, when: &str| {
            format!(
                "with {} the {role} has {online} CPUs online, and had {expected} {when}, so its figures could not be compared; give every boot the same CPUs with {cmdline_key}=nr_cpus={}, or on AMD take passthrough instead of off",
                describe(settings),
                online.min(expected)
            )
        };
        let cpu_limit =
            settings.get(&cmdline_key).map(Value::to_string).filter(|added| cmdline::limits_cpus(added));
        if online < found.online_cpus.len() && cpu_limit.is_none() {
            return Err(refusal(found.online_cpus.len(), "before the run"));
        }
        // There can be more than were found, as on a host that was running with amd_iommu=off.
        let earlier = *self.counts.entry((role, cpu_limit)).or_insert(online);
        if online != earlier {
            return Err(refusal(earlier, "in an earlier boot"));
        }
        Ok(())
    }
}
