//! Compares the goodput with the bytes that the DUT's NIC counted.

use iommu_lab_types::Seconds;

use super::Rejection;

/// Some drivers refresh their byte counts only once a second.
const REFRESH_PERIOD: Seconds = Seconds(1.0);
/// How much less than the payload the NIC may count before it is worth a warning.
const SHORTFALL_TOLERANCE: f64 = 0.15;
/// However short the window is, the NIC must have counted this share of the payload.
const MIN_SHARE: f64 = 0.25;
/// How much of the NIC's traffic may be unexplained. The IOMMU's misses grow by about as much.
const FOREIGN_TOLERANCE: f64 = 0.05;
/// The headers of Ethernet with a VLAN tag and its checksum, of IPv4, and of TCP with timestamps and SACK blocks.
const MAX_HEADER_BYTES: f64 = 22.0 + 20.0 + 60.0;

/// What crossed the NIC in one direction during the window, and what the workload accounts for.
pub(super) struct NicBytes {
    pub bytes: u64,
    pub packets: u64,
    /// The workload's bytes that arrived.
    pub payload: f64,
    /// The workload's further bytes that may have crossed the NIC: those that were lost later, or sent again.
    pub wasted: f64,
    pub window: Seconds,
}

impl NicBytes {
    /// Fails if the NIC cannot have carried the payload.
    pub fn check_path(&self, warnings: &mut Vec<String>) -> Result<(), Rejection> {
        let share = self.bytes as f64 / self.payload;
        if share < (1.0 - SHORTFALL_TOLERANCE - REFRESH_PERIOD.0 / self.window.0).max(MIN_SHARE) {
            return Err(Rejection::Failed(format!(
                "the NIC counted {} bytes while the flows moved {:.0}, so the traffic took another path; check the routes and arp_ignore",
                self.bytes, self.payload
            )));
        }
        if share < 1.0 - SHORTFALL_TOLERANCE {
            warnings.push(
                "the NIC counted fewer bytes than the goodput; its counts may lag, so use a longer duration"
                    .into(),
            );
        }
        Ok(())
    }

    /// Returns the percentage of the NIC's bytes that is not the workload's, if it is enough to matter.
    pub fn foreign_pct(&self) -> Option<f64> {
        let explained = self.payload + self.wasted + self.packets as f64 * MAX_HEADER_BYTES;
        let limit = explained * (1.0 + FOREIGN_TOLERANCE + REFRESH_PERIOD.0 / self.window.0);
        (self.bytes as f64 > limit).then(|| 100.0 * (1.0 - explained / self.bytes as f64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_and_retransmissions_are_ours_and_the_rest_is_not() {
        let traffic = |bytes, packets, wasted| {
            NicBytes { bytes, packets, payload: 1e6, wasted, window: Seconds(60.0) }.foreign_pct()
        };
        assert_eq!(traffic(1_046_000, 691, 0.0), None);
        assert_eq!(traffic(7_600_000, 100_000, 0.0), None);
        assert_eq!(traffic(1_360_000, 900, 3e5), None);
        assert_eq!(traffic(1_360_000, 900, 0.0).map(f64::round), Some(20.0));
    }
}
