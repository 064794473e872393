//! Names of the result columns that more than one crate refers to. They are public interface.

pub const IOMMU: &str = "iommu";
pub const KERNEL: &str = "kernel";
pub const MTU: &str = "mtu";
pub const GENERATOR_MTU: &str = "generator.mtu";
pub const DIRECTION: &str = "direction";
pub const RATE_GBPS: &str = "rate_gbps";
pub const RX_RING: &str = "rx_ring";
pub const TX_RING: &str = "tx_ring";
pub const QUEUES: &str = "queues";
pub const CORES: &str = "cores";
pub const WORKLOAD: &str = "workload";
pub const FLOWS: &str = "flows";
pub const INDUCED_DROP_PCT: &str = "induced_drop_pct";
pub const POOL_HUGEPAGES: &str = "pool_hugepages";
pub const PACKET_BYTES: &str = "packet_bytes";
pub const MAPPING_KIB: &str = "mapping_kib";
pub const SPEED_GBPS: &str = "speed_gbps";
pub const DPDK_DRIVER: &str = "dpdk_driver";
pub const BULK_FLOWS: &str = "bulk_flows";

pub const SOURCE: &str = "source";
pub const STATUS: &str = "status";
pub const REASON: &str = "reason";

pub const THROUGHPUT_GBPS: &str = "throughput_gbps";
pub const THROUGHPUT_DROP_PCT: &str = "throughput_drop_pct";
pub const MISSES_PER_MIB: &str = "iotlb_misses_per_mib";
pub const MISSES_PER_PAGE: &str = "iotlb_misses_per_page";
pub const MISSES_PER_S: &str = "iotlb_misses_per_s";
pub const MEM_READS_PER_PAGE: &str = "mem_reads_per_page";
pub const CPU_PCT: &str = "cpu_pct";
pub const CPU_MAX_CORE_PCT: &str = "cpu_max_core_pct";
pub const DROP_PCT: &str = "drop_pct";
pub const LINK_GBPS: &str = "link_gbps";
pub const OFFERED_GBPS: &str = "offered_gbps";
pub const PAGE_BYTES: &str = "page_bytes";
pub const GENERATOR_CPU_MAX_CORE_PCT: &str = "generator_cpu_max_core_pct";
pub const LOSS_PCT: &str = "loss_pct";
pub const REQUESTS_PER_S: &str = "requests_per_s";
pub const PACKETS_PER_S: &str = "packets_per_s";
pub const LATENCY_MEAN_US: &str = "latency_mean_us";
pub const CYCLES_PER_PACKET: &str = "cycles_per_packet";
pub const EXPOSURE_US: &str = "exposure_us";
pub const EXPOSURE_KIB: &str = "exposure_kib";

pub const BOTTLENECK: &str = "bottleneck";
pub const BOTTLENECK_EVIDENCE: &str = "bottleneck_evidence";
pub const M_SOURCE: &str = "m_source";
pub const KERNEL_RELEASE: &str = "kernel_release";
pub const ATTEMPTS: &str = "attempts";
pub const RETRIED_AFTER: &str = "retried_after";
pub const TOOL_LIMITED: &str = "tool_limited";
pub const FOREIGN_LOAD: &str = "foreign_load";
pub const COUNTERS: &str = "counters";
pub const GENERATOR_IOMMU: &str = "generator_iommu";

pub const POINT: &str = "point";
pub const REPEAT: &str = "repeat";
pub const BASELINE: &str = "baseline";
pub const RUNS: &str = "runs";
pub const BOOTS: &str = "boots";
pub const CAUTIONS: &str = "cautions";
pub const REFERENCE: &str = "reference";
pub const BOOT_ID: &str = "boot_id";
pub const STARTED_AT: &str = "started_at";
pub const WARNINGS: &str = "warnings";

pub const WALL_GBPS: &str = "wall_gbps";
pub const WALL_DELIVERED_PCT: &str = "wall_delivered_pct";
/// A summary has them where the offered rate was swept or searched.
pub const OF_THE_WALL: [&str; 5] =
    [WALL_GBPS, "wall_upper_gbps", "wall_misses_per_mib", "wall_upper_misses_per_mib", WALL_DELIVERED_PCT];
/// After a metric's name: the range of its runs, and the 95% interval of their median.
pub const RANGE_ENDINGS: [&str; 4] = ["_min", "_max", "_ci_low", "_ci_high"];
/// The metrics that an experiment's `precision` is about.
pub const PRECISE: [&str; 2] = [THROUGHPUT_GBPS, LATENCY_PERCENTILES[0].1];

/// Each percentile of latency, with its column.
pub const LATENCY_PERCENTILES: [(f64, &str); 5] = [
    (50.0, "latency_p50_us"),
    (90.0, "latency_p90_us"),
    (99.0, "latency_p99_us"),
    (99.9, "latency_p999_us"),
    (99.99, "latency_p9999_us"),
];
/// Misses of the three page-table caches.
pub const LEVEL_MISSES_PER_PAGE: [&str; 3] =
    ["l1_misses_per_page", "l2_misses_per_page", "l3_misses_per_page"];

/// Metrics that every table has a column for, even when all its cells are empty.
pub const CORE_METRICS: [&str; 6] =
    [THROUGHPUT_GBPS, MISSES_PER_MIB, MEM_READS_PER_PAGE, CPU_PCT, CPU_MAX_CORE_PCT, DROP_PCT];

/// True or false for a trial, and true for a point if it is for any of its runs.
pub const FLAGS: [&str; 2] = [TOOL_LIMITED, FOREIGN_LOAD];

/// Whether a name is one of those that iommu-lab fills in, or derives from a metric's.
pub fn is_reserved(name: &str) -> bool {
    let others = [
        SOURCE,
        STATUS,
        REASON,
        THROUGHPUT_DROP_PCT,
        MISSES_PER_PAGE,
        MISSES_PER_S,
        LINK_GBPS,
        PAGE_BYTES,
        BOTTLENECK,
        BOTTLENECK_EVIDENCE,
        BOOTS,
        CAUTIONS,
        M_SOURCE,
        KERNEL_RELEASE,
        ATTEMPTS,
        RETRIED_AFTER,
        COUNTERS,
        GENERATOR_IOMMU,
        POINT,
        REPEAT,
        BASELINE,
        RUNS,
        BOOT_ID,
        STARTED_AT,
        WARNINGS,
    ];
    CORE_METRICS.iter().chain(&FLAGS).chain(&OF_THE_WALL).chain(&others).any(|own| *own == name)
        || RANGE_ENDINGS.iter().any(|ending| name.ends_with(ending))
}
