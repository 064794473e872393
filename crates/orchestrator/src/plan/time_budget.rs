//! Keeps back enough of the time before `--until` to restore the hosts.

use std::time::Duration;

use anyhow::Result;

use crate::base::deadline::Deadline;
use crate::base::error::RunError;
use crate::base::interrupt;
use crate::plan::TimeEstimates;

/// For stopping the tools. Putting a NIC back takes about what setting it up did.
const STOPPING: Duration = Duration::from_secs(10);
/// Boots of one host differ, as when its firmware trains the memory anew.
const REBOOT_MARGIN: f64 = 1.5;

/// What is known of a testbed's reboots beforehand.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// What a reboot is allowed until one has been timed.
    pub untimed_reboot: Duration,
    /// Then no boot before the last says how long the firmware takes.
    pub uses_kexec: bool,
}

pub struct TimeBudget {
    until: Option<Deadline>,
    allowance: Allowance,
    longest_reboot: Option<Duration>,
    /// Restoring now takes a reboot.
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

    /// What must be left for a trial of this `length`, a reboot before it or none, and restoring after it.
    pub fn needed(&self, length: Duration, reboots: bool, pace: TimeEstimates) -> Duration {
        let reboot = if reboots { self.reboot() } else { Duration::ZERO };
        reboot + pace.trial_overhead + length + self.reserve(reboots, pace)
    }

    /// Fails unless there is time for that. Should the trial overrun, its next wait ends it.
    pub fn admit(&mut self, length: Duration, reboots: bool, pace: TimeEstimates) -> Result<()> {
        interrupt::check()?;
        let Some(until) = &self.until else { return Ok(()) };
        if !until.allows(self.needed(length, reboots, pace)) {
            return Err(RunError::OutOfTime.into());
        }
        interrupt::stop_at(until.at() - self.reserve(reboots, pace));
        self.has_rebooted |= reboots;
        Ok(())
    }

    fn reboot(&self) -> Duration {
        self.longest_reboot.map_or(self.allowance.untimed_reboot, |longest| longest.mul_f64(REBOOT_MARGIN))
    }

    fn reserve(&self, reboots: bool, pace: TimeEstimates) -> Duration {
        let to_default =
            if self.allowance.uses_kexec { self.allowance.untimed_reboot } else { self.reboot() };
        let way_back = to_default + self.reboot() * self.reboots_to_restore.saturating_sub(1);
        let rebooting = if reboots || self.has_rebooted { way_back } else { Duration::ZERO };
        STOPPING + pace.trial_overhead * 2 + rebooting
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reboot_is_begun_only_with_time_for_the_one_that_restores() {
        let seconds = Duration::from_secs;
        let pace = TimeEstimates { trial_overhead: seconds(2), reboot: seconds(180), is_real_time: true };
        let allowance = Allowance { untimed_reboot: seconds(900), uses_kexec: false };
        let mut budget = TimeBudget::new(Some("30m".parse().unwrap()), allowance);
        assert_eq!(budget.needed(seconds(60), false, pace), seconds(76));
        assert!(budget.admit(seconds(60), true, pace).is_err());

        budget.saw_reboot(seconds(400));
        budget.saw_reboot(seconds(100));
        assert_eq!(budget.needed(seconds(60), true, pace), seconds(1276));
        budget.admit(seconds(60), true, pace).unwrap();
        assert_eq!(budget.needed(seconds(60), false, pace), seconds(676));

        budget.allowance.uses_kexec = true;
        assert_eq!(budget.needed(seconds(60), false, pace), seconds(976));

        budget.expect_reboots_to_restore(2);
        assert_eq!(budget.needed(seconds(60), false, pace), seconds(1576));
    }
}
