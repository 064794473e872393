//! A NIC's line of `/proc/net/dev`.

use iommu_lab_types::Direction;
use itertools::Itertools;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NicCounts {
    pub rx_bytes: u64,
    pub rx_packets: u64,
    pub tx_bytes: u64,
    pub tx_packets: u64,
}

impl NicCounts {
    /// Reads each line of `text` that is about `nic`.
    pub fn readings(text: &str, nic: &str) -> impl Iterator<Item = Self> {
        text.lines().filter_map(move |line| {
            let counts = line.trim_start().strip_prefix(nic)?.strip_prefix(':')?.split_whitespace();
            match counts.map_while(|count| count.parse().ok()).collect_vec()[..] {
                [rx_bytes, rx_packets, _, _, _, _, _, _, tx_bytes, tx_packets, ..] => {
                    Some(Self { rx_bytes, rx_packets, tx_bytes, tx_packets })
                }
                _ => None,
            }
        })
    }

    /// Returns the growth from the first of two readings in `text` to the second.
    pub fn across(text: &str, nic: &str) -> Option<Self> {
        let (earlier, later) = Self::readings(text, nic).collect_tuple()?;
        later.since(earlier)
    }

    /// Returns the growth since `earlier`, or `None` if the counts were reset meanwhile.
    pub fn since(self, earlier: Self) -> Option<Self> {
        Some(Self {
            rx_bytes: self.rx_bytes.checked_sub(earlier.rx_bytes)?,
            rx_packets: self.rx_packets.checked_sub(earlier.rx_packets)?,
            tx_bytes: self.tx_bytes.checked_sub(earlier.tx_bytes)?,
            tx_packets: self.tx_packets.checked_sub(earlier.tx_packets)?,
        })
    }

    /// Returns the packets in these directions, each of which is `Rx` or `Tx`.
    pub fn packets(&self, directions: &[Direction]) -> f64 {
        let in_direction = |direction: &Direction| {
            if *direction == Direction::Rx { self.rx_packets } else { self.tx_packets }
        };
        directions.iter().map(|direction| in_direction(direction) as f64).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_nics_own_lines_count_and_a_reset_gives_no_figure() {
        let earlier = "  eth1:1000 10 0 0 0 0 0 0 2000 20 0 0 0 0 0 0\n";
        let later =
            " eth10: 9 9 0 0 0 0 0 0 9 9 0 0 0 0 0 0\n  eth1: 1500 13 0 0 0 0 0 0 2700 27 0 0 0 0 0 0\n";
        let counts = NicCounts::across(&[earlier, later].concat(), "eth1").unwrap();
        assert_eq!(counts, NicCounts { rx_bytes: 500, rx_packets: 3, tx_bytes: 700, tx_packets: 7 });
        assert_eq!(counts.packets(&[Direction::Rx, Direction::Tx]), 10.0);
        assert_eq!(NicCounts::across(&[later, earlier].concat(), "eth1"), None);
    }
}
