//! Counts the payload that the receiver took in during a span of the window.

use iommu_lab_counters::apps::forwarding::Forwarded;
use iommu_lab_counters::sockets::Payload;
use iommu_lab_types::{ByteRate, Direction, Role, Seconds};

use super::ParsedTrial;
use super::setup::GoodputSource;
use super::snapshot::Interval;
use super::window::Span;
use crate::workload::Load;

const IPV4_HEADER_BYTES: u32 = 20;
const UDP_HEADER_BYTES: u32 = 8;

/// The payload in one direction. A forwarded frame counts once, and so does what a user's client claims.
pub(super) struct Delivery {
    pub received: ByteRate,
    /// Known for datagrams and frames, of which more can be sent than received.
    pub sent: Option<ByteRate>,
}

/// The goodput between two snapshots of the window.
#[derive(Debug, Clone, Copy)]
pub(super) struct Step {
    pub length: Seconds,
    pub goodput: ByteRate,
}

impl Step {
    pub fn of(trial: &ParsedTrial<'_>, span: Span<'_>) -> Option<Self> {
        Some(Self { length: span.dut.length()?, goodput: total_received(&deliveries(trial, span)?) })
    }

    pub fn is_idle(&self) -> bool {
        self.goodput.0 == 0.0
    }

    /// Returns how long the traffic would have stood still, had it otherwise moved at the `usual` rate.
    pub fn shortfall(&self, usual: ByteRate) -> Seconds {
        Seconds(self.length.0 * (1.0 - self.goodput.0 / usual.0))
    }
}

pub(super) fn total_received(deliveries: &[Delivery]) -> ByteRate {
    ByteRate(deliveries.iter().map(|delivery| delivery.received.0).sum())
}

pub(super) fn total_sent(deliveries: &[Delivery]) -> Option<ByteRate> {
    deliveries.iter().map(|delivery| Some(delivery.sent?.0)).sum::<Option<f64>>().map(ByteRate)
}

/// Returns the host that receives the payload of `Rx` or of `Tx`.
fn receiver(direction: Direction) -> Role {
    if direction == Direction::Rx { Role::Dut } else { Role::Generator }
}

/// Returns the hosts that receive the payload of a load.
pub(super) fn receivers(load: &Load) -> impl Iterator<Item = Role> {
    load.directions().iter().map(|direction| receiver(*direction))
}

/// Returns the payload in each direction of the load, or `None` if a count is missing.
pub(super) fn deliveries(trial: &ParsedTrial<'_>, span: Span<'_>) -> Option<Vec<Delivery>> {
    let directions = trial.load.directions().iter();
    match trial.setup.traffic.goodput {
        GoodputSource::TcpSockets | GoodputSource::ClientOrSockets => {
            let payload = tcp_payload(trial, span)?;
            let length = span.dut.length()?;
            let delivery = |direction: &Direction| {
                let bytes = if *direction == Direction::Rx { payload.received } else { payload.acked };
                Delivery { received: ByteRate::over(bytes, length), sent: None }
            };
            Some(directions.map(delivery).collect())
        }
        GoodputSource::Datagrams { bytes } => {
            let datagram = Datagram::new(bytes, trial.setup.traffic.path_mtu);
            directions.map(|direction| datagram.delivery(span, *direction)).collect()
        }
        GoodputSource::DiskReads { .. } => {
            let received = ByteRate::over(span.dut.nic_counts()?.rx_bytes, span.dut.length()?);
            Some(vec![Delivery { received, sent: None }])
        }
        GoodputSource::Frames { bytes } => {
            let sent_per_s = span.generator?.packet_rate(&[Direction::Tx])?.0;
            let forwarded_per_s = forwarded(trial, span)?.packets.0;
            let received = ByteRate(forwarded_per_s * f64::from(bytes));
            Some(vec![Delivery { received, sent: Some(ByteRate(sent_per_s * f64::from(bytes))) }])
        }
    }
}

/// Returns what the DUT's TCP sockets moved.
fn tcp_payload(trial: &ParsedTrial<'_>, span: Span<'_>) -> Option<Payload> {
    let Interval { start, end } = span.dut;
    if trial.setup.traffic.counts_closed_sockets {
        end.port_total?.since(start.port_total?)
    } else if span.is_whole_window {
        Some(end.sockets.since(&start.sockets).payload)
    } else {
        // A snapshot from within the window has only the sum over all sockets.
        end.sockets.total_since(&start.sockets)
    }
}

/// Returns what the forwarder reported during the span, if there is a forwarder.
pub(super) fn forwarded(trial: &ParsedTrial<'_>, span: Span<'_>) -> Option<Forwarded> {
    let lines = span.dut.start.server_lines + 1..span.dut.end.server_lines + 1;
    // The first period that ends in the window began before it.
    let skipped_periods = if span.is_whole_window { 1 } else { 0 };
    trial.periods.within(&lines, skipped_periods)
}

/// The size of the workload's UDP datagrams.
#[derive(Clone, Copy)]
pub(super) struct Datagram {
    bytes: u32,
    /// The number of packets into which IP cuts one.
    fragments: u32,
}

impl Datagram {
    pub fn new(bytes: u32, path_mtu: u32) -> Self {
        let bytes_per_fragment = path_mtu.saturating_sub(IPV4_HEADER_BYTES).max(1);
        Self { bytes, fragments: bytes.saturating_add(UDP_HEADER_BYTES).div_ceil(bytes_per_fragment) }
    }

    /// Returns how many of them the workload read on a host.
    pub fn count_read(self, host: Interval<'_>) -> Option<u64> {
        let dropped_on_purpose = host.induced_drops().map_or(0, |drops| drops.dropped);
        host.end.datagrams?.read_since(&host.start.datagrams?, self.fragments, dropped_on_purpose)
    }

    fn delivery(self, span: Span<'_>, direction: Direction) -> Option<Delivery> {
        let receiving_host = span.on(receiver(direction))?;
        let sending_host = span.on(receiver(direction).peer())?;
        let sent = sending_host.end.datagrams?.sent_since(&sending_host.start.datagrams?, self.fragments)?;
        let received = self.count_read(receiving_host)?;
        Some(Delivery {
            received: self.rate(received, receiving_host)?,
            sent: Some(self.rate(sent, sending_host)?),
        })
    }

    fn rate(self, count: u64, host: Interval<'_>) -> Option<ByteRate> {
        Some(ByteRate::over(count.checked_mul(self.bytes.into())?, host.length()?))
    }
}
