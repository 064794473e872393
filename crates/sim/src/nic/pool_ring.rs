//! e1000e's receive ring under the hugepage allocator, after lab_pool.h of kernels/. Each descriptor has one
//! page of a pool, which stays mapped.

use std::collections::VecDeque;

use fastrand::Rng;
use iommu_lab_types::Nanos;

use super::control::ControlRings;
use super::hugepages::HugepagePool;
use crate::kernel::Dma;
use crate::scenario::{Scenario, Tcp};
use crate::units::{HUGE_PAGES, Mapping, PAGE_BYTES, PageSize};

pub struct PoolRing {
    control: ControlRings,
    pool: HugepagePool,
    size: usize,
    posted: VecDeque<Mapping>,
    written: Vec<Mapping>,
    /// The pages that the last poll handed to the kernel, and when. They are back by the next.
    lent: (Vec<Mapping>, Nanos),
}

impl PoolRing {
    pub fn new(scenario: &Scenario, tcp: Tcp, dma: &mut Dma) -> Self {
        // The allocator grows until it holds the ring and the pages that are being read.
        let hugepages = tcp.pool_hugepages.max(scenario.rx_ring.div_ceil(HUGE_PAGES) + 1);
        Self {
            control: ControlRings::with_sizes(dma, scenario.rx_ring, 16, None, PageSize::Small),
            pool: HugepagePool::new(dma, hugepages),
            size: scenario.rx_ring as usize,
            posted: VecDeque::new(),
            written: Vec::new(),
            lent: Default::default(),
        }
    }

    /// Gives the NIC one more descriptor. Returns false if the ring is full already.
    pub fn post_descriptor(&mut self) -> bool {
        let has_room = self.posted.len() + self.written.len() < self.size;
        if has_room {
            self.posted.push_back(self.pool.take());
        }
        has_room
    }

    /// The NIC writes frames of one size, each into as many descriptors as it needs.
    pub fn receive(&mut self, dma: &mut Dma, frames: u32, frame_bytes: u32) {
        let pages = (frames * frame_bytes.div_ceil(PAGE_BYTES)) as usize;
        for page in self.posted.drain(..pages.min(self.posted.len())) {
            self.control.fetch_descriptor(dma);
            dma.access(page);
            self.written.push(page);
        }
    }

    pub fn release(&mut self, dma: &mut Dma, rng: &mut Rng) {
        let bytes = |pages: &[Mapping]| pages.len() as u64 * u64::from(PAGE_BYTES);
        let (read, since) = std::mem::replace(&mut self.lent, (std::mem::take(&mut self.written), dma.now()));
        if !read.is_empty() {
            dma.take_back_mapped(bytes(&read), since);
        }
        read.into_iter().for_each(|page| self.pool.release(page, false, rng));
        dma.lend_mapped(bytes(&self.lent.0));
    }
}
