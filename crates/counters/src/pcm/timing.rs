//! Whether pcm-iio kept to its schedule.
//!
//! It counts one event after another, sleeps for a slice of the interval each time, and scales the count
//! by the slice that it asked for. So a slice that ends late inflates its count. In a trial, a line such as
//! `# clock 1767000000.25 8000000 1.000` goes before each sample: the time in seconds, the CPU time that
//! pcm-iio has used in nanoseconds, and its interval in seconds.

/// A sample's counts are inflated, on average, by the share that its slices overran.
const TOLERATED_OVERRUN: f64 = 0.02;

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

    /// Whether the sample that ends at this clock, with this many events, slept as long as it meant to.
    pub fn is_on_time(&self, previous: &Self, events: usize) -> bool {
        let slice_ms = (self.interval_s * 1000.0 / events as f64).floor();
        let planned_s = slice_ms * events as f64 / 1000.0;
        // Programming the counters takes CPU time between the slices, which inflates nothing.
        let slept_s = (self.wall_s - previous.wall_s) - (self.cpu_s - previous.cpu_s);
        (slept_s / planned_s - 1.0).abs() <= TOLERATED_OVERRUN
    }
}
