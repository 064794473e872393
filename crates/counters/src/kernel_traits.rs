//! What the kernel's tracepoints show of how it maps receive pages and invalidates the IOTLB.

use iommu_lab_types::{PAGE_BYTES, RxMapping};
use itertools::Itertools;

use crate::net_dev::NicCounts;

/// With fewer receive buffers or invalidations than these, other devices' could decide the answer.
const MIN_BUFFERS: f64 = 100.0;
const MIN_INVALIDATIONS: usize = 20;
/// The maps for each receive buffer below which a driver keeps its pages mapped, and from which it does not.
const MAX_MAPS_IF_KEPT: f64 = 0.1;
const MIN_MAPS_IF_ONCE: f64 = 0.8;
/// The types of VT-d's descriptors that invalidate the IOTLB, for second-stage and for first-stage tables.
const IOTLB_TYPES: [u64; 2] = [0x2, 0x6];
/// The granularity, in bits 4 and 5, of a descriptor for a range of pages. Only that kind has the hint.
const PAGE_SELECTIVE: u64 = 0x3;
/// The bit of a descriptor's second word which says that only leaf entries have changed.
const HINT: u64 = 1 << 6;

/// Judges a driver by the `maps` that the kernel made while its NIC moved this traffic, most of it inward.
pub fn rx_mapping(maps: u64, nic: NicCounts) -> Option<RxMapping> {
    // A driver that keeps nothing maps each page that it fills, or each packet if that is longer.
    let buffers = (nic.rx_packets as f64).min(nic.rx_bytes as f64 / PAGE_BYTES);
    if buffers < MIN_BUFFERS {
        return None;
    }
    // Each packet that is sent takes one map, or none if the driver copies it. A verdict must hold for both.
    let most = maps as f64 / buffers;
    let least = maps.saturating_sub(nic.tx_packets) as f64 / buffers;
    if least >= MIN_MAPS_IF_ONCE {
        Some(RxMapping::Once)
    } else if least >= MAX_MAPS_IF_KEPT {
        Some(RxMapping::Partly)
    } else {
        (most < MIN_MAPS_IF_ONCE).then_some(RxMapping::Kept)
    }
}

/// Whether VT-d is told to keep its page-table caches, given lines of the tracepoint `qi_submit` such as
/// `iotlb_inv dmar0: 0x400f2 0xfffff040 0x0 0x0`. Returns `None` if too few pages were invalidated, as in lazy mode.
pub fn has_invalidation_hint(trace: &str) -> Option<bool> {
    let descriptor = |line: &str| {
        let words =
            line.split_whitespace().filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        words.take(2).collect_tuple::<(u64, u64)>()
    };
    let is_for_pages =
        |(low, _): &(u64, u64)| IOTLB_TYPES.contains(&(low & 0xf)) && (low >> 4) & 0x3 == PAGE_SELECTIVE;
    let descriptors = trace.lines().filter_map(descriptor).filter(is_for_pages).collect_vec();
    // A kernel that has the hint still leaves it out when it frees a page table, and after a map in caching mode.
    (descriptors.len() >= MIN_INVALIDATIONS).then(|| descriptors.iter().any(|(_, high)| high & HINT != 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn acknowledgements_are_not_taken_for_receive_maps() {
        let traffic = |rx_packets, mtu: u64, tx_packets| NicCounts {
            rx_bytes: rx_packets * mtu,
            rx_packets,
            tx_bytes: 0,
            tx_packets,
        };
        for (maps, nic, expected) in [
            (105_000, traffic(100_000, 1500, 5000), Some(RxMapping::Once)),
            (105_000, traffic(100_000, 9000, 5000), Some(RxMapping::Once)),
            (45_000, traffic(100_000, 1500, 5000), Some(RxMapping::Once)),
            (15_000, traffic(100_000, 1500, 5000), Some(RxMapping::Partly)),
            (5100, traffic(100_000, 1500, 5000), Some(RxMapping::Kept)),
            (0, traffic(100_000, 1500, 50_000), Some(RxMapping::Kept)),
            // These could be a map for each acknowledgement, or one for each page.
            (50_000, traffic(100_000, 1500, 50_000), None),
            (0, traffic(50, 1500, 0), None),
        ] {
            assert_eq!(rx_mapping(maps, nic), expected, "{maps} {nic:?}");
        }
    }

    #[test]
    fn only_invalidations_of_pages_tell_of_the_hint() {
        let hint = |line: &str| has_invalidation_hint(&format!("{line} 0x0 0x0\n").repeat(50));
        assert_eq!(hint("iotlb_inv dmar0: 0x400f2 0xfffff000"), Some(false));
        assert_eq!(hint("iotlb_inv dmar0: 0x400f2 0xfffff040"), Some(true));
        assert_eq!(hint("p_iotlb_inv dmar3: 0x40036 0xfffff040"), Some(true));
        assert_eq!(hint("iotlb_inv dmar0: 0x400e2 0x0"), None);
        assert_eq!(has_invalidation_hint("iotlb_inv dmar0: 0x400f2 0xfffff040 0x0 0x0"), None);
    }
}
