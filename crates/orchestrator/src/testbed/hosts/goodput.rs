//! What the receiver took in during the window, checked against the NIC's count and the tool's.

use anyhow::{Context, Result, bail, ensure};
use iommu_lab_counters::apps::forwarding::Forwarded;
use iommu_lab_counters::sockets::Payload;
use iommu_lab_types::{ByteRate, Direction, Gbps, Role, Seconds, Value};

use super::disturbance::{Step, check_steps};
use super::metrics::{Measurement, goodput};
use super::nic_check::NicBytes;
use super::snapshot::{CounterSnapshot, length, nic_counts};
use super::window::Span;
use crate::base::error::RunError;
use crate::factor::tuning::CONGESTION;
use crate::workload::Goodput;

const IPV4_HEADER_BYTES: u32 = 20;
const UDP_HEADER_BYTES: u32 = 8;
/// How many more datagrams than iperf's own count a host may have read.
const DATAGRAM_TOLERANCE: f64 = 0.02;
/// iperf leaves out a flow's first few datagrams, with which it sets the flow up.
const SETUP_DATAGRAMS: usize = 10;

/// One way's payload. A forwarded frame counts once, and so does what a user's client claims.
pub(super) struct Delivery {
    pub received: ByteRate,
    /// Known for UDP and frames, where it can be more.
    pub sent: Option<ByteRate>,
}

impl Measurement<'_> {
    /// For each way that the load goes.
    pub(super) fn deliveries(&self, span: Span<'_>) -> Option<Vec<Delivery>> {
        let ways = self.traffic.load.ways().iter();
        match self.traffic.arrangement.goodput {
            Goodput::Streams | Goodput::Claimed => {
                let (payload, seconds) = (self.payload(span)?, length(span.dut)?);
                let delivery = |way: &Direction| {
                    let bytes = if *way == Direction::Rx { payload.received } else { payload.acked };
                    Delivery { received: ByteRate::over(bytes, seconds), sent: None }
                };
                Some(ways.map(delivery).collect())
            }
            Goodput::Datagrams(bytes) => ways.map(|way| self.datagrams(span, *way, bytes)).collect(),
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

    /// What the DUT's TCP sockets moved.
    fn payload(&self, span: Span<'_>) -> Option<Payload> {
        let [open, close] = span.dut;
        if self.traffic.has_short_connections() {
            close.port_total?.since(open.port_total?)
        } else if span.places == self.window.whole().places {
            Some(close.sockets.since(&open.sockets).payload)
        } else {
            close.sockets.total_since(&open.sockets)
        }
    }

    fn datagrams(&self, span: Span<'_>, way: Direction, bytes: u32) -> Option<Delivery> {
        let (sender, receiver) =
            if way == Direction::Rx { (span.generator, span.dut) } else { (span.dut, span.generator) };
        let rate = |count: u64, edges| Some(ByteRate::over(count.checked_mul(bytes.into())?, length(edges)?));
        let sent = sender[1].datagrams?.sent_since(&sender[0].datagrams?, self.frames(bytes))?;
        Some(Delivery {
            received: rate(self.datagrams_read(receiver, bytes)?, receiver)?,
            sent: Some(rate(sent, sender)?),
        })
    }

    fn datagrams_read(&self, [open, close]: [&CounterSnapshot; 2], bytes: u32) -> Option<u64> {
        let discarded = open.induced.zip(close.induced).map_or(0, |(then, now)| now.1.saturating_sub(then.1));
        close.datagrams?.read_since(&open.datagrams?, self.frames(bytes), discarded)
    }

    /// The packets that a datagram of this size is cut into.
    fn frames(&self, bytes: u32) -> u32 {
        (bytes + UDP_HEADER_BYTES).div_ceil(self.traffic.mtu.saturating_sub(IPV4_HEADER_BYTES).max(1))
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
        if let Some(claimed) = claimed {
            return self.checked_claim(claimed.into(), warnings).map(|delivery| vec![delivery]);
        }
        self.check_connections()?;
        self.check_congestion()?;
        let deliveries = self.deliveries(span).context("the counts of the traffic are missing")?;
        for (way, delivery) in self.traffic.load.ways().iter().zip(&deliveries) {
            ensure!(delivery.received.0 > 0.0, "no data moved during the window ({way})");
        }
        self.check_for_stalls()?;
        if !arrangement.bypassed.contains(&Role::Dut) {
            for (way, delivery) in self.traffic.load.ways().iter().zip(&deliveries) {
                self.check_nic(*way, delivery, warnings)?;
            }
        }
        self.check_datagrams()?;
        let active = span.dut[1].sockets.since(&span.dut[0].sockets).active;
        if arrangement.goodput == Goodput::Streams && active < arrangement.bulk_flows {
            warnings.push("some flows were connected but moved no data during the window".into());
        }
        Ok(deliveries)
    }

    /// They are counted where the client runs. The server's host can still list those of the warm-up's client.
    fn check_connections(&self) -> Result<()> {
        let (span, expected) = (self.window.whole(), self.traffic.arrangement.connections);
        if self.traffic.has_short_connections() {
            ensure!(
                !span.dut[1].has_lost_closed_sockets,
                "connections closed faster than they could be counted; have the client print `throughput_gbps`"
            );
        } else if self.traffic.arrangement.goodput == Goodput::Streams {
            let [open, close] =
                if self.traffic.meter_role() == Some(Role::Generator) { span.generator } else { span.dut };
            let lasted = close.sockets.since(&open.sockets).sockets;
            ensure!(lasted == expected, "{lasted} of {expected} connections lasted through the window");
        }
        Ok(())
    }

    fn check_for_stalls(&self) -> Result<()> {
        let step = |span: Span<'_>| {
            Some(Step { length: length(span.dut)?, goodput: goodput(&self.deliveries(span)?) })
        };
        let mut steps: Vec<Step> = self.window.steps().filter_map(step).collect();
        // A user's own client may pause on purpose.
        if self.traffic.arrangement.goodput == Goodput::Claimed && self.changed_firewall.is_none() {
            steps.clear();
        }
        check_steps(&steps, self.changed_firewall)
    }

    fn checked_claim(&self, received: ByteRate, warnings: &mut Vec<String>) -> Result<Delivery> {
        ensure!(received.0 > 0.0, "no data moved, by the client's own count");
        let span = self.window.whole();
        let nic = nic_counts(span.dut).filter(|_| !self.traffic.arrangement.bypassed.contains(&Role::Dut));
        if let Some((nic, window)) = nic.zip(length(span.dut)) {
            let traffic = NicBytes {
                bytes: nic.rx_bytes.saturating_add(nic.tx_bytes),
                packets: nic.rx_packets.saturating_add(nic.tx_packets),
                payload: received.0 * window.0,
                wasted: self.retransmitted_bytes(),
                window,
            };
            traffic.check_path(warnings)?;
            // Its protocol may well carry more than the client chooses to count.
            if traffic.foreign_pct().is_some() {
                warnings.push("the NIC counted more bytes than the client's own throughput explains".into());
            }
        }
        Ok(Delivery { received, sent: None })
    }

    fn check_nic(&self, way: Direction, delivery: &Delivery, warnings: &mut Vec<String>) -> Result<()> {
        let (span, arrangement) = (self.window.whole(), &self.traffic.arrangement);
        let window: Seconds = length(span.dut).context("the window is empty")?;
        let nic = nic_counts(span.dut)
            .context("the NIC's byte counts are missing, or were reset during the window")?;
        let (bytes, packets) = match way {
            Direction::Rx => (nic.rx_bytes, nic.rx_packets),
            _ => (nic.tx_bytes, nic.tx_packets),
        };
        let payload = delivery.received.0 * window.0;
        let lost = delivery.sent.map_or(0.0, |sent| (sent.0 * window.0 - payload).max(0.0));
        let traffic = NicBytes { bytes, packets, payload, wasted: lost + self.retransmitted_bytes(), window };
        traffic.check_path(warnings)?;
        // Requests that run beside bulk flows are ours, and no part of the goodput.
        let has_side_traffic = arrangement.bulk_flows > 0 && arrangement.side_ports > 0;
        let Some(pct) = traffic.foreign_pct().filter(|_| !has_side_traffic) else { return Ok(()) };
        if arrangement.goodput == Goodput::Claimed {
            bail!(
                "{pct:.0}% of the NIC's bytes ({way}) were not TCP on $port; keep to that port, or have the client print `throughput_gbps`"
            );
        }
        let cause = format!(
            "{pct:.0}% of the bytes on the DUT's NIC ({way}) were not ours; keep other traffic off it"
        );
        Err(RunError::Transient(cause).into())
    }

    /// At most, by either host.
    fn retransmitted_bytes(&self) -> f64 {
        let segments = |[open, close]: [&CounterSnapshot; 2]| {
            close.tcp.get("RetransSegs")?.checked_sub(*open.tcp.get("RetransSegs")?)
        };
        let span = self.window.whole();
        let of_hosts = [span.dut, span.generator].into_iter().filter_map(segments);
        of_hosts.map(|count| count as f64 * f64::from(self.traffic.mtu)).sum()
    }

    /// Another program's datagrams on the NIC itself look like ours. They show in that the hosts have
    /// read more, from before iperf began until the window closed, than iperf did in its whole life.
    fn check_datagrams(&self) -> Result<()> {
        let (Goodput::Datagrams(bytes), Some((dut, generator))) =
            (self.traffic.arrangement.goodput, self.window.before_traffic.as_ref())
        else {
            return Ok(());
        };
        let (span, flows) = (self.window.whole(), self.traffic.arrangement.bulk_flows);
        let read = |way: &Direction| match way {
            Direction::Rx => self.datagrams_read([dut, span.dut[1]], bytes),
            _ => self.datagrams_read([generator, span.generator[1]], bytes),
        };
        let by_hosts: f64 = self.traffic.load.ways().iter().filter_map(read).map(|count| count as f64).sum();
        let Some(by_iperf) = self.reports.received_bytes(flows) else { return Ok(()) };
        let most = by_iperf as f64 / f64::from(bytes) * (1.0 + DATAGRAM_TOLERANCE);
        if by_hosts > most + (flows * SETUP_DATAGRAMS) as f64 {
            let cause = "UDP that is not ours crossed the NIC under test; keep other traffic off it";
            return Err(RunError::Transient(cause.into()).into());
        }
        Ok(())
    }

    /// A route or a program can choose its own, and DCTCP turns into Reno where the peer refuses ECN.
    fn check_congestion(&self) -> Result<()> {
        let Some(asked) = self.traffic.load.point.get(CONGESTION).and_then(Value::as_str) else {
            return Ok(());
        };
        let used = &self.window.whole().dut[1].sockets.congestions;
        match used.iter().find(|name| *name != asked) {
            Some(other) => bail!("{CONGESTION}={asked}, but the DUT's connections used {other}"),
            None => Ok(()),
        }
    }
}
