//! Pauses of the whole machine by its hypervisor, which change the rates that tests expect.

use std::time::Duration;
use std::{fs, thread};

/// The hypervisor's count of shorter waits also grows on a machine that runs smoothly.
const NOTICEABLE: Duration = Duration::from_millis(50);

pub struct Pauses {
    stolen_before: Duration,
}

impl Pauses {
    pub fn from_now() -> Self {
        Self { stolen_before: stolen_since_boot() }
    }

    pub fn noticeable(&self) -> Option<Duration> {
        Some(stolen_since_boot().saturating_sub(self.stolen_before)).filter(|stolen| *stolen >= NOTICEABLE)
    }
}

/// `scripts/test` looks for this line, and gives such a test a second try.
impl Drop for Pauses {
    fn drop(&mut self) {
        if let (true, Some(stolen)) = (thread::panicking(), self.noticeable()) {
            println!("PAUSED for {stolen:?}: {}", thread::current().name().unwrap_or_default());
        }
    }
}

/// The eighth figure of /proc/stat is the steal time of all CPUs, in hundredths of a second.
fn stolen_since_boot() -> Duration {
    let times = fs::read_to_string("/proc/stat").unwrap();
    Duration::from_millis(10 * times.split_whitespace().nth(8).unwrap().parse::<u64>().unwrap())
}
