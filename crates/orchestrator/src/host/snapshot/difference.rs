//! Compares two readings, and decides what is to be done about each difference.

use std::collections::HashMap;
use std::fmt;

use itertools::Itertools;

use super::entry::{Entry, Kind};
use super::state::State;
use super::{Part, tuning_list};
use crate::host::nic::IPV6_MIN_MTU;

/// The IPv6 sysctls of an interface that a network manager switches as it connects and gives up.
const MANAGED_SYSCTLS: [&str; 4] = ["accept_ra", "addr_gen_mode", "disable_ipv6", "use_tempaddr"];

#[derive(Debug, Clone, PartialEq)]
pub struct Difference {
    pub name: String,
    /// The value before the run. This and `now` are `None` for what is absent.
    pub found: Option<String>,
    pub now: Option<String>,
    pub(super) remedy: Remedy,
    pub(super) severity: Severity,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Remedy {
    None,
    /// Writing the old value to the knob of this name.
    Knob,
    Command(String),
}

/// What it means if a difference stays.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Severity {
    /// The host is not restored.
    Failure,
    /// The user is warned. Either we do not set it, or drivers and tools do not all take back what they show.
    Warning,
    /// Each boot draws the value at random.
    Harmless,
}

/// How the present boot compares with the one in which the host was found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Boot {
    Same,
    SameKernel,
    OtherKernel,
}

/// What the point of a trial has made different on purpose.
#[derive(Debug, Clone, Default)]
pub(super) struct Intended {
    pub knobs: Vec<String>,
    pub mtu: u32,
    pub has_other_mtu: bool,
    pub has_other_queues: bool,
}

#[derive(Debug, Clone)]
pub(super) struct Comparison {
    pub part: Part,
    pub nic: String,
    pub boot: Boot,
    /// A NIC that carries SSH may not be changed.
    pub may_change: bool,
    /// Whether the NIC belongs to a network manager, which sets its IPv6 up anew at each attempt to connect.
    pub is_managed: bool,
    /// The kernel parameters of this boot that the host was not found with.
    pub new_parameters: Vec<String>,
    /// What the next trial means to have set. At the end of a run there is none.
    pub trial: Option<Intended>,
}

impl Comparison {
    /// Returns the differences, in the order in which they are to be undone.
    pub fn differences(&self, found: &State, now: &State) -> Vec<Difference> {
        // A file that only one reading has belongs to a module, a CPU or a queue that the other lacks.
        let knobs = found.knobs.iter().filter_map(|(name, old)| {
            let new = now.knobs.get(name).filter(|new| *new != old)?;
            self.of_knob(name, old, new)
        });
        let (old_entries, new_entries) = (by_identity(found), by_identity(now));
        let changed = found
            .entries
            .iter()
            .sorted_by_key(|entry| entry.kind)
            .filter_map(|old| self.of_entry(old, new_entries.get(&old.identity()).copied()));
        let added = now.entries.iter().filter(|new| !old_entries.contains_key(&new.identity()));
        knobs.chain(changed).chain(added.filter_map(|new| self.of_addition(new, found))).collect()
    }

    fn of_knob(&self, name: &str, old: &str, new: &str) -> Option<Difference> {
        let is_per_queue = name.contains("/queues/");
        let is_intended = self.trial.as_ref().is_some_and(|trial| {
            trial.knobs.iter().any(|knob| knob == name)
                || (trial.has_other_mtu && name.ends_with("/mtu"))
                || (trial.has_other_queues && is_per_queue)
        });
        let is_the_managers = self.is_managed
            && MANAGED_SYSCTLS
                .iter()
                .any(|sysctl| name == format!("/proc/sys/net/ipv6/conf/{}/{sysctl}", self.nic));
        if is_intended
            || is_the_managers
            || self.new_parameters.iter().any(|parameter| tuning_list::decides(parameter, name))
        {
            return None;
        }
        let may_set = self.may_change
            && match (self.part, self.boot) {
                (_, Boot::OtherKernel) => false,
                // Only a boot loses these, so somebody else has changed it, and may have meant to.
                (Part::Host, Boot::Same) => false,
                (Part::Host, Boot::SameKernel) => tuning_list::is_tuning(name),
                (Part::Nic, _) => true,
            };
        // These read as the driver or the firmware limits them, and not as they were written.
        let is_limited_by_driver = is_per_queue || name.starts_with("link ") || name.ends_with("_freq");
        Some(Difference {
            name: name.into(),
            found: Some(old.into()),
            now: Some(new.into()),
            remedy: if may_set { Remedy::Knob } else { Remedy::None },
            severity: if may_set && !is_limited_by_driver { Severity::Failure } else { Severity::Warning },
        })
    }

    fn of_entry(&self, old: &Entry, new: Option<&Entry>) -> Option<Difference> {
        let is_unreadable = new.is_none() && !old.is_added();
        let is_upper = !old.device.is_empty() && old.device != self.nic;
        // A trial uses the NIC alone, and what is above it may not fit the point's MTU.
        let must_wait =
            self.trial.as_ref().is_some_and(|trial| is_upper || (old.is_ipv6() && trial.mtu < IPV6_MIN_MTU));
        if new == Some(old) || is_unreadable || must_wait || self.is_the_managers(old) {
            return None;
        }
        let is_random = old.kind == Kind::RssKey;
        let may_be_default = !old.is_added() && !is_random && !is_upper;
        let may_set = self.may_change && !(self.boot == Boot::OtherKernel && may_be_default);
        let command = old.command().filter(|_| may_set);
        let is_kernel_state =
            matches!(old.kind, Kind::Address | Kind::Route4 | Kind::Route6 | Kind::Neighbour);
        let severity = if is_random {
            Severity::Harmless
        } else if command.is_some() && is_kernel_state && !is_upper && !old.key.contains(" proto kernel ") {
            Severity::Failure
        } else {
            Severity::Warning
        };
        Some(Difference {
            name: old.to_string(),
            found: Some(old.value.clone()),
            now: new.map(|new| new.value.clone()),
            remedy: command.map_or(Remedy::None, Remedy::Command),
            severity,
        })
    }

    fn is_the_managers(&self, entry: &Entry) -> bool {
        self.is_managed
            && entry.device == self.nic
            && entry.key.starts_with("fe80:")
            && entry.kind != Kind::Neighbour
    }

    /// What has appeared is not ours to remove, except a link-local address that one of our changes brought.
    fn of_addition(&self, new: &Entry, found: &State) -> Option<Difference> {
        // During a run the NIC has our address, and may have our neighbours and flows.
        let is_ours = self.trial.is_some() && self.part == Part::Nic;
        if !new.is_added() || is_ours || self.is_the_managers(new) || new.key.contains(" proto kernel ") {
            return None;
        }
        let mut remedy = Remedy::None;
        if new.is_link_local() {
            // The kernel makes one when the carrier comes, unless told not to. An interface whose IPv6
            // starts anew has forgotten that it was told.
            let mode = found.knobs.get(&format!("/proc/sys/net/ipv6/conf/{}/addr_gen_mode", new.device));
            if mode.is_none_or(|mode| mode != "1") || !self.may_change {
                return None;
            }
            remedy = Remedy::Command(new.removal());
        }
        let now = Some(new.value.clone());
        Some(Difference { name: new.to_string(), found: None, now, remedy, severity: Severity::Warning })
    }
}

fn by_identity(state: &State) -> HashMap<(Kind, &str, &str), &Entry> {
    state.entries.iter().map(|entry| (entry.identity(), entry)).collect()
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        match (&self.found, &self.now) {
            (Some(found), Some(now)) => write!(f, "{name} was `{found}` and is `{now}`"),
            (Some(_), None) => write!(f, "{name} is gone"),
            (None, _) => write!(f, "{name} is new"),
        }
    }
}

/// Returns the first `limit` of them in one line, and how many more there are.
pub fn listed<'a>(differences: impl IntoIterator<Item = &'a Difference>, limit: usize) -> String {
    let mut differences = differences.into_iter();
    let first = differences.by_ref().take(limit).join("; ");
    match differences.count() {
        0 => first,
        more => format!("{first}; and {more} more"),
    }
}
