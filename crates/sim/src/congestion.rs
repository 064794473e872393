//! How many packets a NIC that is short of DMA drops, and what that does to TCP's windows.

use iommu_lab_types::Gbps;
use serde::Serialize;

use crate::machine::Machine;
use crate::nic::SEGMENT_BYTES;
use crate::scenario::Tcp;

/// AIMD with delayed ACKs keeps a mean window of W packets at a loss of this over W² (Mathis et al. 1997).
const AIMD: f64 = 0.75;
/// After a loss, TCP shrinks its window to no fewer packets than this.
const MIN_WINDOW: f64 = 2.0;

/// The shares of the received packets that are lost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Loss {
    /// Dropped because the NIC's buffer was full.
    pub nic: f64,
    /// Dropped by the kernel, for `induced_drop_pct`.
    pub induced: f64,
}

impl Loss {
    pub fn total(self) -> f64 {
        self.nic + self.induced
    }

    /// Returns a flow's mean window in packets, which is infinite without loss.
    pub fn window(self) -> f64 {
        (AIMD / self.total()).sqrt()
    }
}

/// Returns the most that the flows get through when only the induced loss holds their windows down.
pub fn loss_limit(machine: &Machine, tcp: Tcp) -> Gbps {
    let window = Loss { nic: 0.0, induced: tcp.induced_loss }.window();
    Gbps(f64::from(tcp.flows) * window * f64::from(8 * tcp.mss()) / (machine.network.rtt_us.0 * 1e3))
}

/// Returns the share that the NIC drops when data arrives at `rate` on average, in bursts at the `link`'s rate, and DMA
/// takes at most `ceiling`.
pub fn nic_loss(machine: &Machine, tcp: Tcp, rate: Gbps, ceiling: Gbps, link: Gbps) -> f64 {
    let [rate, ceiling, link] = [rate, ceiling, link].map(|gbps| gbps.0);
    if ceiling >= link {
        return 0.0;
    }
    // The loss never rises above what keeps TCP's windows within the data that fits the path.
    let packets_per_flow = machine.network.in_flight_kib.0 * 1024.0 / f64::from(tcp.flows * tcp.mss());
    let saturated = (AIMD / (packets_per_flow + MIN_WINDOW).powi(2) - tcp.induced_loss).max(0.0);
    if rate >= ceiling {
        return saturated;
    }
    // The tail of a fluid queue that one on-off source feeds (Anick, Mitra and Sondhi 1982).
    let bursts = machine.nic.buffer_kib.0 * 1024.0 / f64::from(SEGMENT_BYTES);
    let decay = link * (ceiling - rate) / ((link - ceiling) * ceiling);
    ((1.0 - ceiling / link) * (-bursts * decay).exp()).min(saturated)
}
