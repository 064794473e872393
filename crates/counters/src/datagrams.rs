//! How many of a workload's UDP datagrams a host read and sent.
//!
//! A UDP socket counts only what it dropped, and the host's own counts include every program's
//! datagrams. Those that took another interface are left out by counting at the NIC.

use crate::net_dev::NicCounts;
use crate::sockets::snmp_counters;

/// Up to this share of packets on other interfaces, the host's own count stands. It is the better
/// one, since some drivers refresh theirs only once a second.
const NEGLIGIBLE_SHARE: f64 = 0.002;

/// One host's counts at one moment.
#[derive(Debug, Clone, Copy)]
pub struct DatagramCounts {
    read: u64,
    sent: u64,
    nic: NicCounts,
    /// Packets in either direction on all other interfaces, loopback included.
    elsewhere: u64,
    /// Datagrams that were dropped because one of the workload's sockets was full.
    overflowed: u64,
}

impl DatagramCounts {
    /// Reads `/proc/net/snmp`, `/proc/net/dev`, and `ss -Hum` for the workload's sockets.
    pub fn parse(snmp: &str, net_dev: &str, sockets: &str, nic: &str) -> Option<Self> {
        let udp = snmp_counters(snmp, "Udp:");
        let names = net_dev.lines().filter_map(|line| Some(line.split_once(':')?.0.trim()));
        let others = names.filter(|name| *name != nic).flat_map(|name| NicCounts::readings(net_dev, name));
        let drops = |word: &str| word.strip_prefix('d')?.strip_suffix(')')?.parse().ok();
        Some(Self {
            read: *udp.get("InDatagrams")?,
            sent: *udp.get("OutDatagrams")?,
            nic: NicCounts::readings(net_dev, nic).next()?,
            elsewhere: others
                .flat_map(|counts| [counts.rx_packets, counts.tx_packets])
                .fold(0, u64::saturating_add),
            overflowed: sockets.split([',', ' ', '\n']).filter_map(drops).fold(0, u64::saturating_add),
        })
    }

    /// Returns how many datagrams the workload has read since `earlier`. Each came in `fragments`
    /// packets, and `discarded` of them were dropped on purpose behind the NIC.
    pub fn read_since(&self, earlier: &Self, fragments: u32, discarded: u64) -> Option<u64> {
        let arrived = self.nic.since(earlier.nic)?.rx_packets.checked_div(fragments.into())?;
        let lost = self.overflowed.saturating_sub(earlier.overflowed).saturating_add(discarded);
        Some(self.better_count(earlier, self.read.checked_sub(earlier.read)?, arrived.saturating_sub(lost)))
    }

    /// Returns how many datagrams the workload has sent since `earlier`, each in `fragments` packets.
    pub fn sent_since(&self, earlier: &Self, fragments: u32) -> Option<u64> {
        let departed = self.nic.since(earlier.nic)?.tx_packets.checked_div(fragments.into())?;
        Some(self.better_count(earlier, self.sent.checked_sub(earlier.sent)?, departed))
    }

    /// Chooses between the host's count and the NIC's. Both can only be too high, so where other
    /// interfaces were busy, the lower one is the better.
    fn better_count(&self, earlier: &Self, by_host: u64, by_nic: u64) -> u64 {
        // The sum also falls when an interface is removed, and what that one carried is then unknown.
        let elsewhere = self.elsewhere.checked_sub(earlier.elsewhere).unwrap_or(u64::MAX);
        if elsewhere as f64 <= by_host as f64 * NEGLIGIBLE_SHARE { by_host } else { by_host.min(by_nic) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn counts(read: u64, on_nic: u64, on_loopback: u64, overflowed: u64) -> DatagramCounts {
        let snmp = format!("Udp: InDatagrams OutDatagrams\nUdp: {read} {read}\n");
        let line = |name, packets| format!("{name:>6}: 0 {packets} 0 0 0 0 0 0 0 {packets} 0 0 0 0 0 0\n");
        let sockets = format!("ESTAB 0 0 a:1 b:2\n\t skmem:(r0,rb212992,t0,tb212992,bl0,d{overflowed})\n");
        DatagramCounts::parse(&snmp, &(line("lo", on_loopback) + &line("eth1", on_nic)), &sockets, "eth1")
            .unwrap()
    }

    #[test]
    fn a_nic_whose_counts_lag_does_not_lower_the_count_of_a_quiet_host() {
        assert_eq!(counts(10_000, 9000, 3, 0).read_since(&counts(0, 0, 0, 0), 1, 0), Some(10_000));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn datagrams_on_loopback_are_not_ours(
            ours in 0..10_000u64, foreign in 100..100_000u64, overflowed in 0..500u64, discarded in 0..500u64,
            fragments in 1..4u32,
        ) {
            let on_nic = (ours + overflowed + discarded) * u64::from(fragments);
            let (earlier, later) = (counts(0, 0, 0, 0), counts(ours + foreign, on_nic, foreign, overflowed));
            prop_assert_eq!(later.read_since(&earlier, fragments, discarded), Some(ours));
            prop_assert_eq!(earlier.read_since(&later, fragments, discarded), None);
        }
    }
}
