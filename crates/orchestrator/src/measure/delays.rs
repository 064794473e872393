//! Tells a host that was held up from one that is always slow.
//!
//! Counts are dated at the middle of their reading. What every reading of a host takes is the same at both
//! edges of a window, and cancels out. But a delay may have come before the counts or after them, so it
//! leaves their time in doubt by half its length. A delay before the reading dates nothing wrongly. It shows
//! in a late answer, and may mean that the host was frozen, and its traffic with it.

use std::time::Duration;

use iommu_lab_types::Seconds;
use itertools::Itertools;

/// The time between two snapshots within the window.
pub const STEP: Duration = Duration::from_secs(1);
/// A delay of this share of a span changes the span's rates by at most half as much.
const TOLERATED_SHARE: f64 = 0.02;
/// Shorter delays are the scheduler's everyday work, and near the resolution of `/proc/uptime`.
const ALWAYS_TOLERATED: Seconds = Seconds(0.1);
/// An answer may always be this late, since it also waits for the network and for both ends of SSH.
const ALWAYS_PUNCTUAL: Seconds = Seconds(0.2);
/// Hosts are read at every `STEP`, so one that freezes for two seconds answers at least this late.
const VERY_LATE: Seconds = Seconds(1.0);
/// A freeze lasts at least as long as the answer was late. Buffers hide some of it, but not this share.
const MISSING_SHARE: f64 = 0.5;
/// The times of a slow host, such as an emulated one, vary by up to this multiple of their usual value.
const USUAL_VARIATION: f64 = 2.0;

/// How long a host took over one snapshot.
#[derive(Debug, Clone, Copy)]
pub struct Timing {
    /// The time of the reading itself, since the end of the collector's sample if it waited for one.
    pub reading: Seconds,
    /// The time from when the snapshot was due until its answer, without such a wait.
    pub answer: Seconds,
}

impl Timing {
    /// Returns the delay within this reading, if it is an edge of `span`.
    pub fn reading_delay(self, others: &[Self], span: Seconds) -> Delay {
        let least_tolerated = Seconds((span.0 * TOLERATED_SHARE).max(ALWAYS_TOLERATED.0));
        Delay::new(self.reading, others.iter().map(|other| other.reading), least_tolerated)
    }

    /// Returns how late this answer was, for a snapshot of a window of that length.
    pub fn answer_delay(self, others: &[Self], window: Seconds) -> Delay {
        let least_tolerated = Seconds((window.0 * TOLERATED_SHARE).clamp(ALWAYS_PUNCTUAL.0, VERY_LATE.0));
        Delay::new(self.answer, others.iter().map(|other| other.answer), least_tolerated)
    }
}

/// How much longer something took than at a host's other snapshots. If there are none, all of it counts.
#[derive(Debug, Clone, Copy)]
pub struct Delay {
    length: Seconds,
    tolerated: Seconds,
}

impl Delay {
    fn new(time: Seconds, others: impl IntoIterator<Item = Seconds>, least_tolerated: Seconds) -> Self {
        let others = others.into_iter().map(|other| other.0).sorted_by(f64::total_cmp).collect_vec();
        // Of two middle values this is the lower, since the higher may be of another delay.
        let usual = others.get(others.len().saturating_sub(1) / 2).copied().unwrap_or(0.0);
        Self {
            length: Seconds(time.0 - usual),
            tolerated: Seconds(least_tolerated.0.max(usual * USUAL_VARIATION)),
        }
    }

    pub fn is_too_long(self) -> bool {
        self.length.0 > self.tolerated.0
    }

    pub(super) fn is_very_late(self) -> bool {
        self.length.0 > VERY_LATE.0
    }

    /// Returns the least traffic that is missing if a freeze caused this delay.
    pub(super) fn least_missing_traffic(self) -> Seconds {
        Seconds((self.length.0 * MISSING_SHARE).max(self.tolerated.0).min(VERY_LATE.0))
    }

    /// Whether to read an edge again. This is stricter, because the usual time is not yet well known then.
    pub fn calls_for_another_reading(self) -> bool {
        self.length.0 > self.tolerated.0 / 2.0
    }
}
