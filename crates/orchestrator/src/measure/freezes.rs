//! Finds a host that froze within the window.
//!
//! A frozen host cannot be read, so no step is idle, and only its late answer shows it. But a saturated host
//! can answer late too, so the trial stands if the other steps show that its traffic went on.

use iommu_lab_model::median;
use iommu_lab_types::{ByteRate, Role, Seconds};
use itertools::Itertools;

use super::Rejection;
use super::delays::Delay;
use super::goodput::Step;

pub(super) struct LateAnswer {
    pub role: Role,
    pub delay: Delay,
    /// A paced sender may make up for a freeze with a burst, so that no traffic is missing.
    pub can_catch_up: bool,
}

impl LateAnswer {
    /// `missing` is how much traffic its step lacks, if there are other steps to compare it with.
    fn shows_a_freeze(&self, missing: Option<Seconds>) -> bool {
        let least_missing = self.delay.least_missing_traffic();
        let is_traffic_missing = missing.is_some_and(|missing| missing.0 >= least_missing.0);
        let can_traffic_tell = missing.is_some() && !self.can_catch_up;
        is_traffic_missing || (self.delay.is_very_late() && !can_traffic_tell)
    }
}

/// Rejects a trial in which a host froze. Each step comes with the answers that were late in it.
pub(super) fn check_for_freezes(steps: &[(Step, Vec<LateAnswer>)]) -> Result<(), Rejection> {
    let punctual = steps.iter().filter(|(_, late_answers)| late_answers.is_empty());
    let usual = median(punctual.map(|(step, _)| step.goodput.0)).map(ByteRate);
    let frozen = steps.iter().find(|(step, late_answers)| {
        let missing = usual.map(|usual| step.shortfall(usual));
        late_answers.iter().any(|answer| answer.shows_a_freeze(missing))
    });
    let Some((_, late_answers)) = frozen else { return Ok(()) };
    Err(Rejection::Disturbed(format!(
        "the {} seems to have frozen during the window; look for a paused VM, or for a lockup in its kernel's log",
        late_answers.iter().map(|answer| answer.role).dedup().join(" or the ")
    )))
}
