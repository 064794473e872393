//! A NIC's queues and their driver: which pages are mapped, touched and given back, and in what order.

mod control;
mod forwarder;
mod hugepages;
mod layout;
mod page_pool;
mod pool;
mod pool_ring;
mod rx;
mod skb_ring;
mod tcp;
mod tx;

pub use control::ControlRings;
pub use forwarder::Forwarder;
pub use layout::Layout;
pub use tcp::{SEGMENT_BYTES, TcpQueue};

/// What one visit to a queue moved.
#[derive(Debug, Clone, Copy, Default)]
pub struct Transfer {
    pub bytes: u32,
    pub packets: u32,
    pub acks: u32,
}
