//! Whether the runs rule out that a figure moved by more than a limit.

use serde::Serialize;

use crate::difference::RESOLUTION_PCT;
use crate::estimate::{ALPHA, t_quantile};
use crate::{ENOUGH_UNITS, Estimate, StandardError};

/// Nobody would follow advice to make more runs than this.
const MOST_UNITS: usize = 1000;
/// The advised runs leave this chance that some point is undecided again.
const UNDECIDED_CHANCE: f64 = 0.1;

/// The direction in which a figure must not move.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Movement {
    Fall,
    Rise,
}

/// A figure before and after a change, from independent runs, and the way that it must not go.
#[derive(Debug, Clone, Copy)]
pub struct LimitTest {
    pub before: Estimate,
    pub after: Estimate,
    pub feared: Movement,
}

impl Movement {
    fn sign(self) -> f64 {
        match self {
            Self::Fall => -1.0,
            Self::Rise => 1.0,
        }
    }
}

impl LimitTest {
    /// Applies Welch's one-sided test that the figure has moved by less than the limit. A gate passes only
    /// if every point does, so a change at any one slips through at most 5 times in 100, and the number of
    /// points needs no correction.
    pub fn is_ruled_out(self, limit_pct: f64) -> bool {
        let sign = self.feared.sign();
        let allowed_ratio = 1.0 + sign * limit_pct.max(RESOLUTION_PCT) / 100.0;
        let Some((before, after)) = self.before.error.zip(self.after.error) else { return false };
        let error = after.combined_with(StandardError { size: allowed_ratio * before.size, ..before });
        let room = sign * (allowed_ratio * self.before.value - self.after.value);
        room >= error.size * one_sided_t(ALPHA, error.freedom)
    }

    /// Estimates how many runs or boots on each side would decide this point as one of `points`, if they
    /// spread as these do. Returns `None` if that takes more than a thousand.
    pub fn units_to_decide(self, limit_pct: f64, points: usize) -> Option<usize> {
        let Some((before, after)) = self.before.error.zip(self.after.error) else {
            return Some(ENOUGH_UNITS);
        };
        let points = points.max(1) as f64;
        let allowed = self.before.value * limit_pct.max(RESOLUTION_PCT) / 100.0;
        let moved = self.feared.sign() * (self.after.value - self.before.value);
        let (distance, alpha) = if moved > allowed {
            // To count as a regression it must stand out from the noise, among all the points.
            (moved, ALPHA / 2.0 / points)
        } else {
            // The part of the change that is within one standard error is expected to go away.
            (allowed - (moved - before.size.hypot(after.size)).max(0.0), ALPHA)
        };
        let units_of = |error: StandardError| error.freedom + 1.0;
        let variance = [before, after].map(|error| error.size.powi(2) * units_of(error)).iter().sum::<f64>();
        let decides = |units: &usize| {
            let freedom = 2.0 * (*units - 1) as f64;
            let margin = one_sided_t(alpha, freedom) + one_sided_t(UNDECIDED_CHANCE / points, freedom);
            margin * (variance / *units as f64).sqrt() <= distance
        };
        let so_far = units_of(before).min(units_of(after)) as usize;
        let counts: Vec<usize> = (so_far + 1..=MOST_UNITS).collect();
        counts.get(counts.partition_point(|units| !decides(units))).copied()
    }
}

fn one_sided_t(alpha: f64, freedom: f64) -> f64 {
    t_quantile(2.0 * alpha, freedom)
}
