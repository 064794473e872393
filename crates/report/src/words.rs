//! How columns, figures and sources read in a sentence or on an axis.

use iommu_lab_model::Interval;
use iommu_lab_types::{Source, column, significant};

/// The name of a point whose settings are all empty.
pub(crate) const NO_SETTINGS: &str = "the point without settings";

const LABELS: [(&str, &str); 31] = [
    (column::THROUGHPUT_GBPS, "Throughput (Gbps)"),
    (column::THROUGHPUT_DROP_PCT, "Throughput drop (%)"),
    (column::MISSES_PER_MIB, "IOTLB misses per MiB"),
    (column::MEM_READS_PER_PAGE, "M (memory reads per page)"),
    (column::REQUESTS_PER_S, "Requests (per second)"),
    (column::PACKETS_PER_S, "Packets (per second)"),
    (column::LATENCY_PERCENTILES[0].1, "Median latency (µs)"),
    (column::LATENCY_PERCENTILES[2].1, "99th percentile of latency (µs)"),
    (column::CPU_PCT, "Load of the cores in use (%)"),
    (column::CYCLES_PER_PACKET, "CPU cost (cycles per packet)"),
    (column::DROP_PCT, "Packets dropped by the NIC (%)"),
    (column::WALL_GBPS, "Highest rate delivered (Gbps)"),
    (column::MTU, "MTU (bytes)"),
    (column::RATE_GBPS, "Offered rate (Gbps)"),
    (column::RX_RING, "Receive ring (descriptors)"),
    (column::TX_RING, "Transmit ring (descriptors)"),
    (column::FLOWS, "Flows (connections)"),
    (column::BULK_FLOWS, "Bulk flows (connections)"),
    (column::CORES, "Cores (CPUs)"),
    (column::QUEUES, "Queues (pairs)"),
    (column::INDUCED_DROP_PCT, "Induced packet loss (%)"),
    (column::POOL_HUGEPAGES, "Pool (hugepages per queue)"),
    (column::PACKET_BYTES, "Packet size (bytes)"),
    (column::MAPPING_KIB, "Mapping size (KiB)"),
    ("queue_depth", "Queue depth (requests)"),
    ("pipeline", "Pipeline (requests)"),
    ("moderation", "Interrupt moderation (µs)"),
    ("value_bytes", "Value size (bytes)"),
    ("file_bytes", "Web page size (bytes)"),
    ("message_bytes", "Message size (bytes)"),
    ("block_bytes", "Block size (bytes)"),
];
const UNITS: [(&str, &str); 7] = [
    ("_bytes", "bytes"),
    ("_gbps", "Gbps"),
    ("_ghz", "GHz"),
    ("_pct", "%"),
    ("_us", "µs"),
    ("_per_s", "per second"),
    ("qps", "requests per second"),
];

/// A column as an axis, with its unit.
pub(crate) fn label(name: &str) -> String {
    let known = LABELS.iter().find(|(column, _)| *column == name).map(|(_, label)| (*label).to_owned());
    let by_ending =
        || Some(format!("{name} ({})", UNITS.iter().find(|(ending, _)| name.ends_with(ending))?.1));
    known.or_else(by_ending).unwrap_or_else(|| name.into())
}

pub(crate) fn figure(number: f64) -> String {
    significant(number, 4)
}

/// To a tenth, and never `-0.0`.
pub(crate) fn tenths(number: f64) -> String {
    format!("{:.1}", (number * 10.0).round() / 10.0 + 0.0)
}

pub(crate) fn signed(number: f64) -> String {
    format!("{}{}", if number >= 0.05 { "+" } else { "" }, tenths(number))
}

/// ` (95% interval 1 to 2)`; nothing if there is none, or it is too narrow for these digits.
pub(crate) fn within(interval: Option<Interval>, shown: fn(f64) -> String) -> String {
    let ends = interval.map(|ends| ends.map(shown)).filter(|[low, high]| low != high);
    ends.map(|[low, high]| format!(" (95% interval {low} to {high})")).unwrap_or_default()
}

pub(crate) fn count(number: usize, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

/// ` at mtu=1500`, or nothing.
pub(crate) fn at(settings: &str) -> String {
    if settings.is_empty() { String::new() } else { format!(" at {settings}") }
}

pub(crate) fn source(source: Option<Source>) -> String {
    source.map_or("source not stated".into(), |source| source.to_string())
}

/// The first few of a list, and how many more there are.
pub(crate) fn some_of(items: &[String], shown: usize) -> String {
    let more =
        if items.len() > shown { format!("; and {} more", items.len() - shown) } else { String::new() };
    items[..items.len().min(shown)].join("; ") + &more
}
