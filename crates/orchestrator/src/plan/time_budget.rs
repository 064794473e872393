//! Keeps back enough of the time before `--until` to restore the hosts.

use std::time::Duration;

use anyhow::Result;

use crate::base::deadline::Deadline;
use crate::base::error::RunError;
use crate::base::interrupt;
use crate::plan::TimeEstimates;

/// The time for stopping the tools. Restoring a NIC takes about as long as setting it up did, and is added.
const STOPPING: Duration = Duration::from_secs(10);
/// Boots of one host differ, as when its firmware trains the memory anew.
const REBOOT_MARGIN: f64 = 1.5;

/// What is known of a testbed's reboots beforehand.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// The time to allow for a reboot until one has been timed.
    pub untimed_reboot: Duration,
    /// With kexec only the restoring boot goes through the firmware, so no earlier one shows how long it takes.
    pub uses_kexec: bool,
}

pub struct TimeBudget {
    until: Option<Deadline>,
    allowance: Allowance,
    longest_reboot: Option<Duration>,
    /// Whether a host has been rebooted, so that restoring it takes a reboot too.
    has_rebooted: bool,
    /// A host that was not running its default boot returns to that one first, and then to its own.
    reboots_to_restore: u32,
}

impl TimeBudget {
    pub fn new(until: Option<Deadline>, allowance: Allowance) -> Self {
        Self { until, allowance, longest_reboot: None, has_rebooted: false, reboots_to_restore: 1 }
    }

    pub fn expect_reboots_to_restore(&mut self, count: u32) {
        self.reboots_to_restore = count;
    }

    pub fn saw_reboot(&mut self, took: Duration) {
        self.longest_reboot = self.longest_reboot.max(Some(took));
    }

    /// Returns the time that must be left for a trial of this `length`, for a reboot before it if it `reboots`,
    /// and for restoring the hosts after it.
    pub fn needed(&self, length: Duration, reboots: bool, estimates: TimeEstimates) -> Duration {
        let reboot = if reboots { self.reboot() } else { Duration::ZERO };
        reboot + estimates.trial_overhead + length + self.reserve(reboots, estimates)
    }

    /// Fails unless that much time is left. If the trial overruns, it is interrupted at its next wait.
    pub fn admit(&mut self, length: Duration, reboots: bool, estimates: TimeEstimates) -> Result<()> {
        interrupt::check()?;
        let Some(until) = &self.until else { return Ok(()) };
        if !until.allows(self.needed(length, reboots, estimates)) {
            return Err(RunError::OutOfTime.into());
        }
        interrupt::stop_at(until.at() - self.reserve(reboots, estimates));
        self.has_rebooted |= reboots;
        Ok(())
    }

    fn reboot(&self) -> Duration {
        self.longest_reboot.map_or(self.allowance.untimed_reboot, |longest| longest.mul_f64(REBOOT_MARGIN))
    }

    /// Returns the time to keep back for restoring the hosts.
    fn reserve(&self, reboots: bool, estimates: TimeEstimates) -> Duration {
        let to_default =
            if self.allowance.uses_kexec { self.allowance.untimed_reboot } else { self.reboot() };
        let all_reboots = to_default + self.reboot() * self.reboots_to_restore.saturating_sub(1);
        let rebooting = if reboots || self.has_rebooted { all_reboots } else { Duration::ZERO };
        STOPPING + estimates.trial_overhead * 2 + rebooting
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reboot_is_begun_only_with_time_for_the_one_that_restores() {
        let seconds = Duration::from_secs;
        let estimates =
            TimeEstimates { trial_overhead: seconds(2), reboot: seconds(180), is_real_time: true };
        let allowance = Allowance { untimed_reboot: seconds(900), uses_kexec: false };
        let mut budget = TimeBudget::new(Some("30m".parse().unwrap()), allowance);
        assert_eq!(budget.needed(seconds(60), false, estimates), seconds(76));
        assert!(budget.admit(seconds(60), true, estimates).is_err());

        budget.saw_reboot(seconds(400));
        budget.saw_reboot(seconds(100));
        assert_eq!(budget.needed(seconds(60), true, estimates), seconds(1276));
        budget.admit(seconds(60), true, estimates).unwrap();
        assert_eq!(budget.needed(seconds(60), false, estimates), seconds(676));

        budget.allowance.uses_kexec = true;
        assert_eq!(budget.needed(seconds(60), false, estimates), seconds(976));

        budget.expect_reboots_to_restore(2);
        assert_eq!(budget.needed(seconds(60), false, estimates), seconds(1576));
    }
}
