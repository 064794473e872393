//! Tells whether the bytes under an IOMMU are those of the device under test, and so its misses too.

use iommu_lab_types::{ByteRate, EventRate};

/// The most DMA that descriptors, completions and padding to whole cache lines add to one transfer.
const MAX_OVERHEAD_BYTES: f64 = 256.0;
/// With segmentation offload, a NIC counts headers that never crossed PCIe.
const MIN_SHARE: f64 = 0.85;
/// Both counts are samples of the same traffic, so they differ a little.
const MAX_SHARE: f64 = 1.1;

/// What the device under test moved, by its own count.
#[derive(Debug, Clone, Copy, Default)]
pub struct DeviceTraffic {
    /// The bytes in both directions, with headers.
    pub bytes: ByteRate,
    /// The packets of a NIC, or the requests of a disk.
    pub transfers: EventRate,
    pub goodput: ByteRate,
}

/// How an IIO stack's bytes differ from the device's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mismatch {
    TooFew,
    TooMany,
}

impl DeviceTraffic {
    /// Returns `None` if this device alone explains a stack that moved `stack_bytes`.
    pub(super) fn mismatch(&self, stack_bytes: ByteRate) -> Option<Mismatch> {
        // Some drivers refresh their counts only once a second, so the goodput bounds the bytes too.
        let min = self.bytes.0.min(self.goodput.0) * MIN_SHARE;
        let max = self.bytes.0.max(self.goodput.0) * MAX_SHARE + self.transfers.0 * MAX_OVERHEAD_BYTES;
        if stack_bytes.0 < min {
            Some(Mismatch::TooFew)
        } else if stack_bytes.0 > max {
            Some(Mismatch::TooMany)
        } else {
            None
        }
    }
}

impl Mismatch {
    pub(super) fn describe(self, stack: &str) -> String {
        let relation = match self {
            Self::TooFew => "less than the device",
            Self::TooMany => "more than the device can explain, so another busy device shares it",
        };
        format!("the counts are suspect: {stack} moved {relation}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mismatch(packet_bytes: f64, stack_share: f64) -> Option<Mismatch> {
        let bytes = ByteRate(1e9);
        let traffic = DeviceTraffic { bytes, transfers: EventRate(bytes.0 / packet_bytes), goodput: bytes };
        traffic.mismatch(ByteRate(bytes.0 * stack_share))
    }

    #[test]
    fn descriptors_explain_more_of_a_stacks_bytes_the_smaller_the_packets() {
        assert_eq!(mismatch(64.0, 3.0), None);
        assert_eq!(mismatch(1500.0, 1.2), None);
        assert_eq!(mismatch(1500.0, 1.4), Some(Mismatch::TooMany));
        assert_eq!(mismatch(9000.0, 1.2), Some(Mismatch::TooMany));
        assert_eq!(mismatch(1500.0, 0.7), Some(Mismatch::TooFew));
    }
}
