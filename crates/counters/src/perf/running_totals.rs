//! Tells running totals from counts for each interval.
//!
//! Since Linux 5.13, AMD's driver adds the whole hardware counter to an event each time that it is read,
//! so `perf stat -I` prints running totals. A capture does not name its kernel, so the counts must tell.

/// Counts for each interval waver, and hardly ever rise this many times without one fall.
const IMPROBABLE_RISES: usize = 7;
/// Counts that stay within this share of their peak are level.
const LEVEL: f64 = 0.9;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Counts {
    ForEachInterval,
    RunningTotals,
    /// Running totals, or counts under a load that only ever grew.
    Unclear,
}

/// How one event's count moved from each interval to the next.
#[derive(Debug, Clone, Default)]
pub(super) struct Trend {
    previous: f64,
    peak: f64,
    has_fallen: bool,
    rises: usize,
    /// The three largest rises, the largest first. The first interval's count is a rise from zero.
    largest_rises: [f64; 3],
    /// The count did not fall in a last interval that was much shorter, as a count for it would have.
    held_in_a_short_interval: bool,
}

impl Trend {
    /// Starts over for another capture in the same file.
    pub fn restart(&mut self) {
        self.previous = 0.0;
        self.rises = 0;
        self.largest_rises = [0.0; 3];
    }

    /// Takes the next interval's count, and returns by how much it rose.
    pub fn follow(&mut self, count: f64) -> f64 {
        let rise = count - self.previous;
        self.has_fallen |= rise < 0.0;
        self.rises += usize::from(rise > 0.0);
        self.largest_rises[2] = self.largest_rises[2].max(rise);
        self.largest_rises.sort_by(|a, b| b.total_cmp(a));
        self.peak = self.peak.max(count);
        self.previous = count;
        rise
    }

    /// Takes the count of a last interval that is `share` of the usual length.
    pub fn follow_short(&mut self, count: f64, share: f64) {
        self.has_fallen |= count < self.previous;
        self.held_in_a_short_interval = share < 0.5 && count >= self.previous;
    }

    fn counts(&self) -> Counts {
        let [largest, _, third_largest] = self.largest_rises;
        let keeps_rising = self.rises >= IMPROBABLE_RISES;
        if largest == 0.0 {
            Counts::ForEachInterval
        } else if self.held_in_a_short_interval
            || third_largest >= largest / 2.0
            || (keeps_rising && largest < self.peak / 2.0)
        {
            Counts::RunningTotals
        } else if largest >= self.peak * LEVEL && !keeps_rising {
            Counts::ForEachInterval
        } else {
            Counts::Unclear
        }
    }
}

/// Decides what the counts are. One driver counted all these events, so one fall settles it. Otherwise
/// the busiest event tells best.
pub(super) fn classify_counts(trends: &[&Trend]) -> Counts {
    match trends.iter().max_by(|a, b| a.peak.total_cmp(&b.peak)) {
        Some(busiest) if trends.iter().all(|trend| !trend.has_fallen) => busiest.counts(),
        _ => Counts::ForEachInterval,
    }
}
