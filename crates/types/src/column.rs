//! The name of every column, as a constant. The [catalogue](crate::catalogue) says what each means.

pub use crate::catalogue::conditions::names::*;
pub use crate::catalogue::details::names::*;
pub use crate::catalogue::factors::names::*;
pub use crate::catalogue::metrics::names::*;

/// Every table has it beside `mtu`, since the smaller of the two decides the size of a packet.
pub const GENERATOR_MTU: &str = "generator.mtu";

/// With a label's key after it, this names the column of a run's `--label`.
pub const LABEL_PREFIX: &str = "label.";

/// With `SECTION.KEY` after it, this names the factor for a value of a simulated machine's file.
pub const MACHINE_PREFIX: &str = "machine.";

/// This setting names the machine of a published point.
pub const MACHINE_NAME: &str = "machine";

/// A simulated machine's name follows this, in `--testbed` and in the column `testbed`.
pub const SIMULATOR_PREFIX: &str = "sim:";

/// After a metric's name, these name the range of its runs and the 95% interval of their median.
pub const RANGE_ENDINGS: [&str; 4] = ["_min", "_max", "_ci_low", "_ci_high"];

/// Each percentile of latency, with its column.
pub const LATENCY_PERCENTILES: [(f64, &str); 5] = [
    (50.0, LATENCY_P50_US),
    (90.0, LATENCY_P90_US),
    (99.0, LATENCY_P99_US),
    (99.9, LATENCY_P999_US),
    (99.99, LATENCY_P9999_US),
];

/// The misses of the three page-table caches, by level.
pub const LEVEL_MISSES_PER_PAGE: [&str; 3] = [L1_MISSES_PER_PAGE, L2_MISSES_PER_PAGE, L3_MISSES_PER_PAGE];
