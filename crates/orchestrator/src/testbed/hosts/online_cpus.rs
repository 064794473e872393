//! Keeps boots with different CPUs from being compared. Their difference would pass for the IOMMU's.

use std::collections::HashMap;

use iommu_lab_types::{Settings, Value, describe};

use super::session::HostSession;
use crate::factor::CMDLINE;
use crate::host::boot::cmdline;

/// The number of CPUs that came online in the boots so far.
#[derive(Default)]
pub(super) struct OnlineCpus {
    /// By the host, and by the `cmdline` of those boots that ask for fewer CPUs.
    seen: HashMap<String, usize>,
}

impl OnlineCpus {
    /// Says why the boot that this host has just made with `settings` is not to be measured.
    pub fn check(&mut self, session: &HostSession<'_>, settings: &Settings) -> Result<(), String> {
        let role = session.role();
        let online = session.host.machine.online_cpus.len();
        let refusal = |expected: usize, when: &str| {
            format!(
                "with {} the {role} has {online} CPUs online, and had {expected} {when}, so its figures could not be compared; give every boot the same CPUs with {}=nr_cpus={}, or on AMD take passthrough instead of off",
                describe(settings),
                role.key(CMDLINE),
                online.min(expected)
            )
        };
        let found = session.base.machine.online_cpus.len();
        let added = settings.get(&role.key(CMDLINE)).map(Value::to_string);
        let limit = added.filter(|added| cmdline::limits_cpus(added));
        if online < found && limit.is_none() {
            return Err(refusal(found, "before the run"));
        }
        // There can be more than were found, as on a host that was running with amd_iommu=off.
        let earlier = *self.seen.entry(format!("{role} {}", limit.unwrap_or_default())).or_insert(online);
        if online != earlier {
            return Err(refusal(earlier, "in an earlier boot"));
        }
        Ok(())
    }
}
