//! The NIC's packets during a collector's own short window.

use iommu_lab_types::{Direction, EventRate, Metrics};
use itertools::Itertools;

/// In a line of `/proc/net/dev`, after the name.
const RX_PACKETS: usize = 1;
const TX_PACKETS: usize = 9;

/// What a collector found after the measured window.
pub struct Collected {
    pub figures: Metrics,
    /// In the load's directions meanwhile, if the kernel counted them.
    pub packets: Option<EventRate>,
}

/// From the NIC's line of `/proc/net/dev` at both edges.
pub(super) fn between(lines: &str, ways: &[Direction]) -> Option<f64> {
    let packets_at = |line: &str| {
        let counts = line.split_once(':')?.1.split_whitespace().collect_vec();
        let count = |way: &Direction| {
            counts.get(if *way == Direction::Rx { RX_PACKETS } else { TX_PACKETS })?.parse::<f64>().ok()
        };
        ways.iter().map(count).sum::<Option<f64>>()
    };
    lines.lines().filter_map(packets_at).collect_tuple().map(|(before, after)| after - before)
}
