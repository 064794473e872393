//! A pair of rings under the kernel's TCP.

use fastrand::Rng;

use super::Transfer;
use super::rx::{NEVER, RxRing, Turn};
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
const HEADER_BYTES: u32 = 14 + TCP_IP_BYTES;

pub struct TcpQueue {
    pub rx: RxRing,
    tx: TxRing,
    tcp: Tcp,
    inlines_tso_headers: bool,
    cycles_per_byte: f64,
    turn: Turn,
    /// In a round trip each flow of the queue has one turn.
    round_trip: Turn,
    retransmissions_due: u32,
}

impl TcpQueue {
    pub fn new(scenario: &Scenario, tcp: Tcp, core: usize, dma: &mut Dma, rng: &mut Rng) -> Self {
        let flows = scenario.all_flows();
        // The share of bursts that find their core's caches filled by another flow.
        let crowding = 1.0 - f64::from(scenario.cores.min(scenario.queues).min(flows)) / f64::from(flows);
        Self {
            rx: RxRing::new(scenario, tcp, core, dma, rng),
            tx: TxRing::new(scenario, core, dma),
            tcp,
            inlines_tso_headers: scenario.machine.nic.driver != Driver::Ice,
            cycles_per_byte: (dma.costs.kib.0 + crowding * dma.costs.shared_core_kib.0) / 1024.0,
            turn: 0,
            round_trip: flows.div_ceil(scenario.queues),
            retransmissions_due: 0,
        }
    }

    /// One flow's packets arrive back to back: a segment, its window if that is smaller, or a retransmission.
    pub fn receive(&mut self, dma: &mut Dma, loss: Loss, rng: &mut Rng) -> Transfer {
        self.turn += 1;
        let packets = if self.retransmissions_due > 0 {
            self.retransmissions_due -= 1;
            1
        } else {
            let max_packets = (SEGMENT_BYTES / self.tcp.mss()).min(BURST_PACKETS);
            (loss.window() + rng.f64()).clamp(1.0, max_packets.into()) as u32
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
                self.rx.receive(dma, 1, self.tcp.mss() + HEADER_BYTES, self.turn);
                dma.spend(dma.costs.packet.0);
                self.poll(dma, 0, rng);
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
        let bytes = packets * self.tcp.mss();
        let frames = if lro { 1 } else { packets };
        self.rx.receive(dma, frames, bytes / frames + HEADER_BYTES, read_at);
        let segments = if gro { 1 } else { frames };
        self.charge(dma, bytes, frames, segments);
        let acks = segments.div_ceil(2);
        self.poll(dma, acks, rng);
        transfer.bytes += bytes;
        transfer.packets += packets;
        transfer.acks += acks;
    }

    /// One flow sends a write, and the peer acknowledges each segment of it.
    pub fn send(&mut self, dma: &mut Dma, rng: &mut Rng) -> Transfer {
        self.turn += 1;
        let packets = SEGMENTS_PER_WRITE * (SEGMENT_BYTES / self.tcp.mss());
        let bytes = packets * self.tcp.mss();
        let frames = if self.tcp.tso { SEGMENTS_PER_WRITE } else { packets };
        (0..frames).for_each(|_| self.tx.send(dma, bytes / frames, self.tcp.tso && self.inlines_tso_headers));
        self.tx.transmit(dma);
        self.rx.receive(dma, SEGMENTS_PER_WRITE, HEADER_BYTES, self.turn);
        self.charge(dma, bytes, frames, SEGMENTS_PER_WRITE);
        self.poll(dma, 0, rng);
        Transfer { bytes, packets, acks: SEGMENTS_PER_WRITE }
    }

    /// Polls in the driver's order: finished sends, then received packets with their ACKs, then new buffers.
    fn poll(&mut self, dma: &mut Dma, acks: u32, rng: &mut Rng) {
        self.tx.reap(dma);
        self.rx.release(dma, self.turn, rng);
        (0..acks).for_each(|_| self.tx.send(dma, 0, false));
        self.tx.transmit(dma);
        while self.rx.post_descriptor(dma) {}
    }

    /// Counts the network stack's cycles for some data.
    fn charge(&self, dma: &mut Dma, bytes: u32, frames: u32, segments: u32) {
        let per_packet = f64::from(frames) * dma.costs.packet.0 + f64::from(segments) * dma.costs.segment.0;
        dma.spend(per_packet + f64::from(bytes) * self.cycles_per_byte);
    }
}
