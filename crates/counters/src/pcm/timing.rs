//! Whether pcm-iio kept to its schedule.
//!
//! It counts one event after another, sleeps for a slice of the interval each time, and scales the count
//! by the slice that it asked for. So a slice that ends late inflates its count. In a trial, a line such as
//! `# clock 1767000000.25 8000000 1.000` goes before each sample: the time in seconds, the CPU time that
//! pcm-iio has used in nanoseconds, and its interval in seconds.

/// A sample's counts are inflated, on average, by the share that its slices overran.
const TOLERATED_OVERRUN: f64 = 0.02;
/// A program has to start to read the clock, so samples differ by this much without any delay.
const CLOCK_NOISE: Slices = Slices(0.1);

#[derive(Debug, Clone, Copy)]
pub(super) struct Clock {
    wall_s: f64,
    cpu_s: f64,
    interval_s: f64,
}

impl Clock {
    pub fn parse(line: &str) -> Option<Self> {
        // A spreadsheet pads the line with empty cells.
        let numbers =
            line.trim_start_matches('"').strip_prefix("# clock ")?.split([' ', ',', ';', '\t', '"']);
        let mut numbers = numbers.map(|number| number.parse::<f64>().ok());
        Some(Self { wall_s: numbers.next()??, cpu_s: numbers.next()?? / 1e9, interval_s: numbers.next()?? })
    }

    /// Returns how much longer than it meant to the sample slept that ends at this clock and has this many
    /// events. Returns `None` if that is too far off for the sample to be used.
    pub fn overrun(&self, previous: &Self, events: usize) -> Option<Slices> {
        let slice_s = (self.interval_s * 1000.0 / events as f64).floor() / 1000.0;
        // Programming the counters takes CPU time between the slices, which inflates nothing.
        let slept_s = (self.wall_s - previous.wall_s) - (self.cpu_s - previous.cpu_s);
        let overrun = slept_s / slice_s - events as f64;
        (overrun.abs() <= TOLERATED_OVERRUN * events as f64).then_some(Slices(overrun))
    }
}

/// A time, in units of the slice for which one event is counted.
#[derive(Debug, Clone, Copy)]
pub(super) struct Slices(f64);

/// One event's count in a sample that was kept.
pub(super) struct TimedCount {
    pub count: f64,
    /// The bytes that its stack moved, by another slice of the same sample.
    pub bytes: f64,
    pub overrun: Slices,
}

/// Returns how much of an event's mean count may be due to short delays.
///
/// A delay that is small beside its sample is large beside the one slice that it hits, and nothing says which
/// that was. So a count is in doubt as far as it exceeds those of the samples without a delay, for its bytes,
/// and its own delay explains that.
pub(super) fn possible_inflation(samples: &[TimedCount]) -> f64 {
    // What even the best sample overran is the cost of waking up, which all slices share.
    let least_overrun = samples.iter().map(|sample| sample.overrun.0).fold(f64::INFINITY, f64::min);
    let delay = |sample: &TimedCount| sample.overrun.0 - least_overrun;
    let (delayed, punctual): (Vec<_>, Vec<_>) =
        samples.iter().partition(|sample| delay(sample) > CLOCK_NOISE.0);
    let [count, bytes] =
        punctual.iter().fold([0.0; 2], |[count, bytes], sample| [count + sample.count, bytes + sample.bytes]);
    let usual_per_byte = if bytes > 0.0 { count / bytes } else { 0.0 };
    let in_doubt = |sample: &TimedCount| {
        let lowest = (sample.count / (1.0 + delay(sample))).max(usual_per_byte * sample.bytes);
        (sample.count - lowest).max(0.0)
    };
    delayed.into_iter().map(in_doubt).sum::<f64>() / samples.len().max(1) as f64
}
