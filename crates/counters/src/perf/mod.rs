//! `perf stat` output in its human, CSV and JSON forms. perf prints counts, not rates.

mod events;
mod reading;
mod running_totals;
mod totals;
mod units;

use crate::CaptureError;
use crate::error::{KnownFailures, diagnose};

pub(crate) use reading::is_reading;
pub use reading::{Count, Reading, each_reading};
pub use totals::{EventTotal, PerfCapture, read};
pub use units::Unit;

const TOOL: &str = "perf";
const NO_PMU: &str =
    "the PMU that the event names does not exist; see /sys/bus/event_source/devices for those that do";

const FAILURES: &KnownFailures = &[
    ("Cannot find PMU", NO_PMU),
    ("Unable to find PMU", NO_PMU),
    (
        "observability operations is limited",
        "it lacks the privilege; run it as root, or lower kernel.perf_event_paranoid",
    ),
    ("event syntax error", "it does not know one of the events; see `perf list`"),
    ("perf not found for kernel", "it is not installed for this kernel; install linux-tools-$(uname -r)"),
];

/// Returns the cause and its fix, if `text` holds one of perf's error messages.
pub fn failure(text: &str) -> Option<CaptureError> {
    diagnose(TOOL, FAILURES, text)
}
