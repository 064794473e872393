//! What the receiver took in during the window, checked against the NIC's count and the tool's.

use anyhow::{Context, Result, bail, ensure};
use iommu_lab_types::{ByteRate, Direction, Seconds};

use super::metrics::Measurement;
use super::window::{Edge, NicCounts, span};
use crate::workload::{MIN_DATAGRAMS, Protocol};

/// Ethernet, IPv4 and TCP with timestamps.
const HEADER_BYTES: f64 = 66.0;
/// Some drivers refresh their byte counts only once a second.
const STALE_COUNTS: Seconds = Seconds(1.0);
/// How far the NIC's bytes may be from what the goodput explains before it is worth a warning.
const BYTES_TOLERANCE: f64 = 0.15;

/// One way's payload.
pub(super) struct Delivery {
    pub received: ByteRate,
    /// Known for UDP, where it can be more.
    pub sent: Option<ByteRate>,
}

impl Measurement<'_> {
    /// For each way that the load goes.
    pub(super) fn deliveries(
        &self,
        length: Seconds,
        nic: NicCounts,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Delivery>> {
        let [open, close] = &self.window.dut;
        let (moved, load) = (close.sockets.since(&open.sockets), &self.traffic.load);
        let expected = self.traffic.sockets();
        ensure!(
            moved.sockets == expected,
            "{} of {expected} connections lasted through the window",
            moved.sockets
        );
        let mtu = f64::from(self.pair.path_mtu());
        let mut deliveries = Vec::new();
        for way in load.ways() {
            let (stream, on_nic) = match way {
                Direction::Rx => (moved.payload.received, nic.rx_bytes),
                _ => (moved.payload.acked, nic.tx_bytes),
            };
            let delivery = match load.protocol {
                Protocol::Tcp => Delivery { received: ByteRate::over(stream, length), sent: None },
                Protocol::Udp => self.datagrams(*way).context("the hosts' UDP counts are missing")?,
            };
            let payload = delivery.received.0 * length.0;
            ensure!(payload > 0.0, "no data moved during the window ({way})");
            let share = on_nic as f64 / payload;
            if share < (1.0 - BYTES_TOLERANCE - STALE_COUNTS.0 / length.0).max(0.25) {
                bail!(
                    "the NIC counted {on_nic} bytes while the flows moved {payload:.0}, so the traffic took another path; check the routes and arp_ignore"
                );
            }
            // A datagram that is lost later may well have crossed the NIC.
            let most = delivery.sent.map_or(1.0, |sent| sent.0 / delivery.received.0);
            if share < 1.0 - BYTES_TOLERANCE {
                warnings.push("the NIC counted fewer bytes than the goodput; its counts may lag, so use a longer duration".into());
            } else if share > most * (1.0 + HEADER_BYTES / (mtu - 52.0).max(1.0) + BYTES_TOLERANCE) {
                warnings.push("the NIC counted more bytes than the goodput explains: retransmissions, or traffic that is not ours".into());
            }
            deliveries.push(delivery);
        }
        if load.protocol == Protocol::Tcp && moved.active < load.total_flows() as usize {
            warnings.push("some flows were connected but moved no data during the window".into());
        }
        let total: f64 = deliveries.iter().map(|delivery| delivery.received.0 * length.0).sum();
        if self.reports.received_bytes.is_some_and(|bytes| (bytes as f64) < total * (1.0 - BYTES_TOLERANCE)) {
            warnings.push(match load.protocol {
                Protocol::Tcp => "the receiving tool read less than its sockets received; the window is too short for the socket buffers".into(),
                Protocol::Udp => "the receiving tool read less than its host did, so UDP traffic that is not ours is in the goodput".into(),
            });
        }
        Ok(deliveries)
    }

    /// The kernel counts a datagram when a program reads it, so this is the receiver's own figure.
    fn datagrams(&self, way: Direction) -> Option<Delivery> {
        let (dut, generator) = (&self.window.dut, &self.window.generator);
        let (sender, receiver) = if way == Direction::Rx { (generator, dut) } else { (dut, generator) };
        let rate = |edges: &[Edge; 2], counter: &str| {
            let [open, close] = edges;
            let count = close.udp.get(counter)?.checked_sub(*open.udp.get(counter)?)?;
            // So few may all be the host's own, such as those of its clock.
            let ours = if count < MIN_DATAGRAMS / 4 { 0 } else { count };
            Some(ByteRate::over(ours.checked_mul(self.traffic.pacing.block_bytes.into())?, span(edges)?))
        };
        Some(Delivery { received: rate(receiver, "InDatagrams")?, sent: Some(rate(sender, "OutDatagrams")?) })
    }
}
