//! A pair of rings under the kernel's TCP.

use fastrand::Rng;

use super::Transfer;
use super::pool_ring::PoolRing;
use super::rx::{NEVER, RxRing, Turn};
use super::skb_ring::SkbRing;
use super::tx::TxRing;
use crate::congestion::Loss;
use crate::kernel::Dma;
use crate::machine::Driver;
use crate::scenario::{Scenario, TCP_IP_BYTES, Tcp};

/// The most that TSO sends, and that GRO or LRO merges, as one.
pub const SEGMENT_BYTES: u32 = 64 * 1024;
/// The most that one poll of the driver takes in. It fits the smallest ring.
const BURST_PACKETS: u32 = 64;
/// iperf writes 128 KiB at a time.
const SEGMENTS_PER_WRITE: u32 = 2;
pub(super) const HEADER_BYTES: u32 = 14 + TCP_IP_BYTES;

/// The payload of a request for data, or of the reply that confirms some.
const SHORT_MESSAGE_BYTES: u32 = 40;

enum Receiver {
    Pages(RxRing),
    Skbs(SkbRing),
    Pool(PoolRing),
}

impl Receiver {
    fn receive(&mut self, dma: &mut Dma, frames: u32, frame_bytes: u32, read_at: Turn) {
        match self {
            Self::Pages(ring) => ring.receive(dma, frames, frame_bytes, read_at),
            Self::Skbs(ring) => ring.receive(dma, frames, frame_bytes),
            Self::Pool(ring) => ring.receive(dma, frames, frame_bytes),
        }
    }

    fn release(&mut self, dma: &mut Dma, now: Turn, rng: &mut Rng) {
        match self {
            Self::Pages(ring) => ring.release(dma, now, rng),
            Self::Skbs(ring) => ring.release(dma),
            Self::Pool(ring) => ring.release(dma, rng),
        }
    }

    fn post_descriptor(&mut self, dma: &mut Dma) -> bool {
        match self {
            Self::Pages(ring) => ring.post_descriptor(dma),
            Self::Skbs(ring) => ring.post_descriptor(dma),
            Self::Pool(ring) => ring.post_descriptor(),
        }
    }
}

pub struct TcpQueue {
    rx: Receiver,
    tx: TxRing,
    tcp: Tcp,
    inlines_tso_headers: bool,
    cycles_per_byte: f64,
    turn: Turn,
    /// In a round trip each flow of the queue has one turn.
    round_trip: Turn,
    retransmissions_due: u32,
    /// The payload of a received packet, and the most packets that arrive back to back.
    payload_bytes: u32,
    burst_packets: u32,
    /// What has been received since the application last answered.
    unanswered_bytes: u32,
}

impl TcpQueue {
    pub fn new(scenario: &Scenario, tcp: Tcp, core: usize, dma: &mut Dma, rng: &mut Rng) -> Self {
        let flows = scenario.all_flows();
        // The share of bursts that find their core's caches filled by another flow.
        let crowding = 1.0 - f64::from(scenario.cores.min(scenario.queues).min(flows)) / f64::from(flows);
        let driver = scenario.machine.nic.driver;
        let segment_packets = (SEGMENT_BYTES / tcp.mss()).min(BURST_PACKETS);
        // A client sends no more than its requests in flight, in packets that may then be short.
        let batch = tcp
            .requests
            .map(|requests| requests.batch_bytes())
            .filter(|bytes| *bytes < segment_packets * tcp.mss());
        let burst_packets = batch.map_or(segment_packets, |bytes| bytes.div_ceil(tcp.mss()));
        let per_request =
            tcp.requests.map_or(0.0, |requests| requests.cycles / f64::from(requests.message_bytes));
        Self {
            rx: match driver {
                Driver::E1000e if scenario.mechanism.receives_into_hugepages() => {
                    Receiver::Pool(PoolRing::new(scenario, tcp, dma))
                }
                Driver::E1000e => Receiver::Skbs(SkbRing::new(scenario, tcp, core, dma)),
                _ => Receiver::Pages(RxRing::new(scenario, tcp, core, dma, rng)),
            },
            tx: TxRing::new(scenario, core, dma),
            tcp,
            inlines_tso_headers: matches!(driver, Driver::Mlx5 | Driver::Mlx4),
            cycles_per_byte: (dma.costs.kib.0 + crowding * dma.costs.shared_core_kib.0) / 1024.0
                + per_request,
            turn: 0,
            round_trip: flows.div_ceil(scenario.queues),
            retransmissions_due: 0,
            payload_bytes: batch.map_or(tcp.mss(), |bytes| bytes / burst_packets),
            burst_packets,
            unanswered_bytes: 0,
        }
    }

    /// Maps the next page of a receive ring that is being set up. Returns false if it is full already.
    pub fn set_up_page(&mut self, dma: &mut Dma) -> bool {
        match &mut self.rx {
            Receiver::Pages(ring) => ring.post_page(dma),
            Receiver::Skbs(ring) => ring.post_descriptor(dma),
            Receiver::Pool(ring) => ring.post_descriptor(),
        }
    }

    /// Returns the receive ring if it needs ageing. e1000e's goes round so often in a window that it ages by itself.
    pub fn ageing_ring(&mut self) -> Option<&mut RxRing> {
        match &mut self.rx {
            Receiver::Pages(ring) => Some(ring),
            Receiver::Skbs(_) | Receiver::Pool(_) => None,
        }
    }

    /// One flow's packets arrive back to back: a segment, its window if that is smaller, or a retransmission.
    pub fn receive(&mut self, dma: &mut Dma, loss: Loss, rng: &mut Rng) -> Transfer {
        self.turn += 1;
        let packets = if self.retransmissions_due > 0 {
            self.retransmissions_due -= 1;
            1
        } else {
            (loss.window() + rng.f64()).clamp(1.0, self.burst_packets.into()) as u32
        };
        let mut transfer = Transfer::default();
        // The packets that have arrived since the last loss.
        let mut run = 0;
        let mut read_at = self.turn + 1;
        let loss_share = loss.total();
        for _ in 0..packets {
            let draw = if loss_share > 0.0 { rng.f64() } else { 1.0 };
            if draw >= loss_share {
                run += 1;
                continue;
            }
            self.deliver(dma, std::mem::take(&mut run), read_at, &mut transfer, rng);
            // The kernel's drops come after the DMA, and the NIC's before it.
            if draw < loss.induced {
                self.rx.receive(dma, 1, self.payload_bytes + HEADER_BYTES, self.turn);
                dma.spend(dma.costs.packet.0);
                self.poll(dma, 0, 0, rng);
            }
            self.retransmissions_due += 1;
            let is_lost_again = rng.f64() < loss_share;
            read_at = if is_lost_again { NEVER } else { read_at.max(self.turn + 1 + self.round_trip) };
        }
        self.deliver(dma, run, read_at, &mut transfer, rng);
        transfer
    }

    /// Delivers a run of packets with no gap, which is as much as can be merged and acknowledged at once.
    fn deliver(
        &mut self,
        dma: &mut Dma,
        packets: u32,
        read_at: Turn,
        transfer: &mut Transfer,
        rng: &mut Rng,
    ) {
        if packets == 0 {
            return;
        }
        let Tcp { lro, gro, .. } = self.tcp;
        let bytes = packets * self.payload_bytes;
        let frames = if lro { 1 } else { packets };
        self.rx.receive(dma, frames, bytes / frames + HEADER_BYTES, read_at);
        let segments = if gro { 1 } else { frames };
        self.charge(dma, bytes, frames, segments);
        // TCP holds small writes back while one is in the ring (tcp_autocorking), so a poll's answers leave as one packet.
        let mut answers = 0;
        if let Some(requests) = self.tcp.requests {
            self.unanswered_bytes += bytes;
            answers = u32::from(self.unanswered_bytes >= requests.message_bytes);
            self.unanswered_bytes %= requests.message_bytes;
        }
        // An answer carries an ACK too.
        let acks = segments.div_ceil(2).max(answers);
        self.poll(dma, acks - answers, answers, rng);
        transfer.bytes += bytes;
        transfer.packets += packets;
        transfer.acks += acks;
    }

    /// One flow sends a write, and the peer acknowledges each segment of it.
    pub fn send(&mut self, dma: &mut Dma, rng: &mut Rng) -> Transfer {
        self.turn += 1;
        let mss = self.tcp.mss();
        let segment_bytes = SEGMENT_BYTES / mss * mss;
        let whole_write = SEGMENTS_PER_WRITE * segment_bytes;
        let bytes = self.tcp.requests.map_or(whole_write, |requests| requests.batch_bytes().min(whole_write));
        let [packets, segments] = [mss, segment_bytes].map(|unit| bytes.div_ceil(unit));
        let frames = if self.tcp.tso { segments } else { packets };
        let is_header_inline = self.tcp.tso && self.inlines_tso_headers && packets > 1;
        (0..frames).for_each(|_| self.tx.send(dma, bytes / frames, is_header_inline));
        self.tx.transmit(dma);
        // The next request comes with an ACK.
        self.rx.receive(dma, segments, HEADER_BYTES, self.turn);
        self.charge(dma, bytes, frames, segments);
        self.poll(dma, 0, 0, rng);
        Transfer { bytes, packets, acks: segments }
    }

    /// Polls in the driver's order: finished sends, then received packets with their ACKs, then new buffers.
    fn poll(&mut self, dma: &mut Dma, acks: u32, answers: u32, rng: &mut Rng) {
        self.tx.reap(dma);
        self.rx.release(dma, self.turn, rng);
        (0..acks).for_each(|_| self.tx.send(dma, 0, false));
        (0..answers).for_each(|_| self.tx.send(dma, SHORT_MESSAGE_BYTES, false));
        self.tx.transmit(dma);
        while self.rx.post_descriptor(dma) {}
    }

    /// Counts the network stack's cycles for some data.
    fn charge(&self, dma: &mut Dma, bytes: u32, frames: u32, segments: u32) {
        let per_packet = f64::from(frames) * dma.costs.packet.0 + f64::from(segments) * dma.costs.segment.0;
        dma.spend(per_packet + f64::from(bytes) * self.cycles_per_byte);
    }
}
