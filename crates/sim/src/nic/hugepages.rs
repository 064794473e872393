//! The hugepage allocator of Farshin et al.: receive buffers are cut from 2 MiB mappings.

use std::collections::VecDeque;

use fastrand::Rng;
use iommu_lab_types::Nanos;

use crate::kernel::{Dma, Region, RingHandle};
use crate::units::{HUGE_PAGES, Mapping, PageSize};

/// Recycles nothing. A hugepage stays mapped until the last of its pages has gone back to the kernel.
#[derive(Default)]
pub struct FreshHugepages {
    mapped: VecDeque<Mapping>,
    /// The pages of the newest hugepage that have not been taken.
    left: u32,
    /// The pages of the oldest hugepage that have been released.
    released: u32,
    /// When the first of those was released.
    since: Nanos,
}

impl FreshHugepages {
    pub fn take(&mut self, dma: &mut Dma, ring: RingHandle) -> Mapping {
        if self.left == 0 {
            self.mapped.push_back(dma.map(ring, HUGE_PAGES));
            self.left = HUGE_PAGES;
        }
        self.left -= 1;
        self.mapped[self.mapped.len() - 1].page(HUGE_PAGES - 1 - self.left)
    }

    /// Pages come back in the order that they were taken.
    pub fn release(&mut self, dma: &mut Dma, ring: RingHandle) {
        if self.released == 0 {
            self.since = dma.now();
        }
        dma.release_pages(1);
        self.released = (self.released + 1) % HUGE_PAGES;
        if self.released == 0
            && let Some(oldest) = self.mapped.pop_front()
        {
            dma.unmap_released(ring, oldest, self.since);
        }
    }
}

/// A fixed set of hugepages, whose 4 KiB pages go round first in, first out.
pub struct HugepagePool {
    memory: Region,
    free: VecDeque<u32>,
}

impl HugepagePool {
    pub fn new(dma: &mut Dma, hugepages: u32) -> Self {
        let pages = hugepages * HUGE_PAGES;
        Self { memory: dma.map_permanently(pages, PageSize::Huge), free: (0..pages).collect() }
    }

    /// The pool is larger than its ring, so a page is always free.
    pub fn take(&mut self) -> Mapping {
        self.memory.page(self.free.pop_front().unwrap_or_default())
    }

    /// A late page loses its place among its neighbours.
    pub fn release(&mut self, page: Mapping, is_late: bool, rng: &mut Rng) {
        self.free.push_back(page.frame.0 - self.memory.page(0).frame.0);
        if is_late {
            self.displace(self.free.len() - 1, rng);
        }
    }

    /// Shuffles the pool as if `late_pages` had come back late. Beyond a few for each page, more change nothing.
    pub fn age(&mut self, late_pages: usize, rng: &mut Rng) {
        for _ in 0..late_pages.min(4 * self.free.len()) {
            self.displace(rng.usize(..self.free.len()), rng);
        }
    }

    fn displace(&mut self, index: usize, rng: &mut Rng) {
        self.free.swap(index, rng.usize(..self.free.len()));
    }
}
