//! Whether an IIO stack's bytes are the NIC's, and so its misses too.

use iommu_lab_types::{ByteRate, EventRate};

/// Descriptors, completions and padding to whole cache lines.
const MOST_DMA_BYTES_PER_PACKET: f64 = 256.0;
/// With segmentation offload, the NIC counts headers that never crossed PCIe.
const LEAST_SHARE: f64 = 0.85;
/// Both counts are samples of the same traffic.
const MOST_SHARE: f64 = 1.1;

/// What the NIC moved during a window.
#[derive(Debug, Clone, Copy)]
pub struct NicTraffic {
    /// In both directions, with headers.
    pub bytes: ByteRate,
    pub packets: EventRate,
    pub goodput: ByteRate,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mismatch {
    TooFew,
    TooMany,
}

impl NicTraffic {
    /// `None` if the NIC alone explains a stack that moved these bytes.
    pub(super) fn mismatch(&self, stack: ByteRate) -> Option<Mismatch> {
        // Some drivers renew their counts only once a second, so the goodput bounds the bytes too.
        let least = self.bytes.0.min(self.goodput.0) * LEAST_SHARE;
        let most = self.bytes.0.max(self.goodput.0) * MOST_SHARE + self.packets.0 * MOST_DMA_BYTES_PER_PACKET;
        if stack.0 < least {
            Some(Mismatch::TooFew)
        } else if stack.0 > most {
            Some(Mismatch::TooMany)
        } else {
            None
        }
    }
}

impl Mismatch {
    pub(super) fn describe(self, stack: &str) -> String {
        let relation = match self {
            Self::TooFew => "less than the NIC",
            Self::TooMany => "more than the NIC can explain, so another busy device shares it",
        };
        format!("the counts are suspect: {stack} moved {relation}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mismatch(packet_bytes: f64, stack_share: f64) -> Option<Mismatch> {
        let bytes = ByteRate(1e9);
        let nic = NicTraffic { bytes, packets: EventRate(bytes.0 / packet_bytes), goodput: bytes };
        nic.mismatch(ByteRate(bytes.0 * stack_share))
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
