//! Finds the snapshots whose reading was held up.
//!
//! Counts are dated at the middle of their reading. What every reading of a host takes is the same at both
//! edges of a window, and cancels out. But a delay may have come before the counts or after them, so it
//! leaves their time in doubt by half its length.

use iommu_lab_types::Seconds;
use itertools::Itertools;

/// A delay of this share of a span changes the span's rates by at most half as much.
const TOLERATED_SHARE: f64 = 0.02;
/// Shorter delays are the scheduler's everyday work, and near the resolution of `/proc/uptime`.
const ALWAYS_TOLERATED: Seconds = Seconds(0.1);
/// The readings of a slow host, such as an emulated one, vary by up to this multiple of their usual time.
const USUAL_VARIATION: f64 = 2.0;

/// How much longer a reading took than the host's others.
#[derive(Debug, Clone, Copy)]
pub struct Delay {
    length: Seconds,
    tolerated: Seconds,
}

impl Delay {
    /// Returns the delay of a reading at an edge of `span`. If there are no `others`, all of its time counts.
    pub fn of(reading: Seconds, others: impl IntoIterator<Item = Seconds>, span: Seconds) -> Self {
        let others = others.into_iter().map(|other| other.0).sorted_by(f64::total_cmp).collect_vec();
        // Of two middle values this is the lower, since the higher may be of another delay.
        let usual = others.get(others.len().saturating_sub(1) / 2).copied().unwrap_or(0.0);
        let tolerated = (span.0 * TOLERATED_SHARE).max(ALWAYS_TOLERATED.0).max(usual * USUAL_VARIATION);
        Self { length: Seconds(reading.0 - usual), tolerated: Seconds(tolerated) }
    }

    /// Whether the reading cannot be used.
    pub fn is_too_long(self) -> bool {
        self.length.0 > self.tolerated.0
    }

    /// Whether to read again. This is stricter, because the usual time is not yet well known at that point.
    pub fn calls_for_another_reading(self) -> bool {
        self.length.0 > self.tolerated.0 / 2.0
    }
}
