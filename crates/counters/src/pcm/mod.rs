//! pcm-iio's CSV and screen table, from Skylake on.
//!
//! Values are already per second. Columns are found by name, because one position holds misses on one
//! CPU generation and hits on the next.

mod columns;
mod layout;
mod reader;
mod stack;
mod timing;

use std::io::Read;

use crate::error::{KnownFailures, diagnose};
use crate::{CaptureError, LineWindow};

pub(crate) use layout::is_header;
pub use stack::{PcmCapture, Stack};

const TOOL: &str = "pcm-iio";
const NO_IIO: &str = "this processor is not supported; pcm-iio needs a Xeon (Skylake or later) on bare metal, and a PCM release that knows it";
const NO_MSR: &str =
    "it cannot reach the MSRs; it needs root, `modprobe msr`, no kernel lockdown, and bare metal";
const NO_TOPOLOGY: &str = "it cannot read the PCIe topology; it needs PCI configuration access on bare metal";

/// How the lines begin that tell of no failure.
const REMARKS: [&str; 7] = [
    "INFO:",
    "DEBUG:",
    "Cleaning up",
    "Closed perf event handles",
    "Zeroed ",
    "Freeing up",
    "Re-enabling NMI watchdog",
];

const FAILURES: &KnownFailures = &[
    (
        "unknown command-line option",
        "this release does not know one of the options; install PCM 202207 or later (202401 for -list)",
    ),
    ("unsupported processor", NO_IIO),
    ("not supported by PCM IIO", NO_IIO),
    ("can't open MSR handle", NO_MSR),
    ("no MSR or PCI CFG space access", NO_MSR),
    ("unknown platform", NO_IIO),
    (
        "ERROR: Secure Boot detected",
        "Secure Boot blocks it; turn that off, or use a PCM built with perf support",
    ),
    ("Field in -o file not recognized", "its event file is from another release; reinstall PCM"),
    ("UBOXs were not found", NO_TOPOLOGY),
    ("No access to PCICFG", NO_TOPOLOGY),
    ("Could not find Root Port bus numbers", NO_TOPOLOGY),
    ("is not available", "its event file (opCode-*.txt) is missing; install it under share/pcm"),
];

/// Averages the complete samples that begin within `window`.
pub fn read(input: impl Read, window: LineWindow) -> Result<PcmCapture, CaptureError> {
    reader::read(input, window)
}

/// Returns the cause and its fix, if `text` holds one of pcm-iio's error messages.
pub fn failure(text: &str) -> Option<CaptureError> {
    diagnose(TOOL, FAILURES, &errors(text))
}

/// Returns what pcm-iio wrote, without its remarks and without what it says at every exit.
pub fn errors(text: &str) -> String {
    let is_error = |line: &&str| !REMARKS.iter().any(|start| line.trim_start().starts_with(start));
    text.lines().filter(is_error).collect::<Vec<_>>().join("\n")
}
