//! The name of every column, as a constant. The [catalogue](crate::catalogue) says what each means.

pub use crate::catalogue::conditions::names::*;
pub use crate::catalogue::details::names::*;
pub use crate::catalogue::factors::names::*;
pub use crate::catalogue::metrics::names::*;

/// Every table has it beside `mtu`, since the smaller of the two decides the size of a packet.
pub const GENERATOR_MTU: &str = "generator.mtu";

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

// INTERIM: use catalogue::METRICS with MetricGroup::Wall
pub const OF_THE_WALL: [&str; 5] =
    [WALL_GBPS, WALL_UPPER_GBPS, WALL_MISSES_PER_MIB, WALL_UPPER_MISSES_PER_MIB, WALL_DELIVERED_PCT];
// INTERIM: use catalogue::metrics_for(Use::Precision)
pub const PRECISE: [&str; 2] = [THROUGHPUT_GBPS, LATENCY_P50_US];
// INTERIM: use catalogue::metrics_for(Use::EveryTable)
pub const CORE_METRICS: [&str; 6] =
    [THROUGHPUT_GBPS, MISSES_PER_MIB, MEM_READS_PER_PAGE, CPU_PCT, CPU_MAX_CORE_PCT, DROP_PCT];
// INTERIM: use catalogue::flags()
pub const FLAGS: [&str; 2] = [TOOL_LIMITED, FOREIGN_LOAD];
// INTERIM: use catalogue::is_reserved
pub use crate::catalogue::is_reserved;
