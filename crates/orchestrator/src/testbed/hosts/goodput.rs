//! What the receiver took in during the window, checked against the NIC's count and the tool's.

use anyhow::{Context, Result, bail, ensure};
use iommu_lab_counters::apps::forwarding::Forwarded;
use iommu_lab_counters::sockets::Payload;
use iommu_lab_types::{ByteRate, Direction, Gbps, Seconds, Value};

use super::edge::{Edge, length, nic_counts};
use super::metrics::Measurement;
use super::window::Span;
use crate::factor::Role;
use crate::factor::tuning::CONGESTION;
use crate::workload::{Goodput, MIN_DATAGRAMS};

/// Ethernet, IPv4 and TCP with timestamps.
const HEADER_BYTES: f64 = 66.0;
/// Some drivers refresh their byte counts only once a second.
const STALE_COUNTS: Seconds = Seconds(1.0);
/// How far the NIC's bytes may be from what the goodput explains before it is worth a warning.
const BYTES_TOLERANCE: f64 = 0.15;

/// One way's payload. A forwarded frame counts once, and so does what a user's client claims.
pub(super) struct Delivery {
    pub received: ByteRate,
    /// Known for UDP and frames, where it can be more.
    pub sent: Option<ByteRate>,
}

impl Measurement<'_> {
    /// For each way that the load goes, given what the DUT's sockets moved.
    pub(super) fn deliveries(&self, span: Span<'_>, payload: Payload) -> Option<Vec<Delivery>> {
        let ways = self.traffic.load.ways().iter();
        match self.traffic.arrangement.goodput {
            Goodput::Streams | Goodput::Claimed => {
                let bytes =
                    |way: &Direction| if *way == Direction::Rx { payload.received } else { payload.acked };
                ways.map(|way| {
                    Some(Delivery { received: ByteRate::over(bytes(way), length(span.dut)?), sent: None })
                })
                .collect()
            }
            Goodput::Datagrams(bytes) => ways.map(|way| datagrams(span, *way, bytes)).collect(),
            Goodput::Frames(bytes) => {
                let sent = nic_counts(span.generator)?.tx_packets as f64 / length(span.generator)?.0;
                let rate = |packets_per_s: f64| ByteRate(packets_per_s * f64::from(bytes));
                Some(vec![Delivery {
                    received: rate(self.forwarded(span)?.packets.0),
                    sent: Some(rate(sent)),
                }])
            }
        }
    }

    pub(super) fn forwarded(&self, span: Span<'_>) -> Option<Forwarded> {
        let [open, close] = span.dut.map(|edge| edge.server_lines + 1);
        // The first period that ends in the window began before it.
        self.periods.within(&(open..close), (span.places == self.window.whole().places).into())
    }

    /// Those of the whole window, if they can be believed. `claimed` is the user's client's own figure.
    pub(super) fn checked_deliveries(
        &self,
        claimed: Option<Gbps>,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Delivery>> {
        let (span, arrangement) = (self.window.whole(), &self.traffic.arrangement);
        let (moved, expected) = (span.dut[1].sockets.since(&span.dut[0].sockets), arrangement.connections);
        if let Some(claimed) = claimed {
            return self.checked_claim(claimed.into(), warnings).map(|delivery| vec![delivery]);
        }
        ensure!(
            moved.sockets == expected
                || (arrangement.goodput == Goodput::Claimed && moved.sockets > expected),
            "{} of {expected} connections lasted through the window",
            moved.sockets
        );
        self.check_congestion()?;
        let deliveries =
            self.deliveries(span, moved.payload).context("the counts of the traffic are missing")?;
        let seconds = length(span.dut).context("the window is empty")?.0;
        for (way, delivery) in self.traffic.load.ways().iter().zip(&deliveries) {
            ensure!(delivery.received.0 > 0.0, "no data moved during the window ({way})");
            if !arrangement.bypassed.contains(&Role::Dut) {
                let nic = nic_counts(span.dut)
                    .context("the NIC's byte counts are missing, or were reset during the window")?;
                self.check_nic(
                    delivery,
                    if *way == Direction::Rx { nic.rx_bytes } else { nic.tx_bytes },
                    seconds,
                    warnings,
                )?;
            }
        }
        if arrangement.goodput == Goodput::Streams && moved.active < arrangement.bulk_flows {
            warnings.push("some flows were connected but moved no data during the window".into());
        }
        let total: f64 = deliveries.iter().map(|delivery| delivery.received.0 * seconds).sum();
        let read =
            self.reports.received_bytes(arrangement.bulk_flows).filter(|_| self.traffic.load.is_iperf());
        if read.is_some_and(|bytes| (bytes as f64) < total * (1.0 - BYTES_TOLERANCE)) {
            warnings.push(match arrangement.goodput {
                Goodput::Streams => "the receiving tool read less than its sockets received; the window is too short for the socket buffers".into(),
                _ => "the receiving tool read less than its host did, so UDP traffic that is not ours is in the goodput".into(),
            });
        }
        Ok(deliveries)
    }

    fn checked_claim(&self, received: ByteRate, warnings: &mut Vec<String>) -> Result<Delivery> {
        ensure!(received.0 > 0.0, "no data moved, by the client's own count");
        let (span, delivery) = (self.window.whole(), Delivery { received, sent: None });
        let nic = nic_counts(span.dut).filter(|_| !self.traffic.arrangement.bypassed.contains(&Role::Dut));
        if let Some((nic, seconds)) = nic.zip(length(span.dut)) {
            self.check_nic(&delivery, nic.rx_bytes.saturating_add(nic.tx_bytes), seconds.0, warnings)?;
        }
        Ok(delivery)
    }

    fn check_nic(
        &self,
        delivery: &Delivery,
        on_nic: u64,
        seconds: f64,
        warnings: &mut Vec<String>,
    ) -> Result<()> {
        let payload = delivery.received.0 * seconds;
        let share = on_nic as f64 / payload;
        if share < (1.0 - BYTES_TOLERANCE - STALE_COUNTS.0 / seconds).max(0.25) {
            bail!(
                "the NIC counted {on_nic} bytes while the flows moved {payload:.0}, so the traffic took another path; check the routes and arp_ignore"
            );
        }
        // A datagram that is lost later may well have crossed the NIC.
        let most = delivery.sent.map_or(1.0, |sent| sent.0 / delivery.received.0);
        // Requests and replies are seldom full packets, so their headers can outweigh them.
        let is_full = self.traffic.load.is_iperf() || self.traffic.arrangement.goodput == Goodput::Claimed;
        let headers = HEADER_BYTES / (f64::from(self.traffic.mtu) - 52.0).max(1.0);
        if share < 1.0 - BYTES_TOLERANCE {
            warnings.push(
                "the NIC counted fewer bytes than the goodput; its counts may lag, so use a longer duration"
                    .into(),
            );
        } else if is_full && share > most * (1.0 + headers + BYTES_TOLERANCE) {
            warnings.push("the NIC counted more bytes than the goodput explains: retransmissions, small packets, or traffic that is not ours".into());
        }
        Ok(())
    }

    /// A route or a program can choose its own, and DCTCP turns into Reno where the peer refuses ECN.
    fn check_congestion(&self) -> Result<()> {
        let Some(asked) = self.traffic.load.point.get(CONGESTION).and_then(Value::as_str) else {
            return Ok(());
        };
        let used = &self.window.whole().dut[1].sockets.congestions;
        match used.iter().find(|name| *name != asked).filter(|_| self.traffic.family() == "--tcp") {
            Some(other) => bail!("{CONGESTION}={asked}, but the DUT's connections used {other}"),
            None => Ok(()),
        }
    }
}

/// The kernel counts a datagram when a program reads it, so this is the receiver's own figure.
fn datagrams(Span { dut, generator, .. }: Span<'_>, way: Direction, bytes: u32) -> Option<Delivery> {
    let (sender, receiver) = if way == Direction::Rx { (generator, dut) } else { (dut, generator) };
    let rate = |edges: [&Edge; 2], counter: &str| {
        let count = edges[1].udp.get(counter)?.checked_sub(*edges[0].udp.get(counter)?)?;
        // So few may all be the host's own, such as those of its clock.
        let ours = if count < MIN_DATAGRAMS / 4 { 0 } else { count };
        Some(ByteRate::over(ours.checked_mul(bytes.into())?, length(edges)?))
    };
    Some(Delivery { received: rate(receiver, "InDatagrams")?, sent: Some(rate(sender, "OutDatagrams")?) })
}
