//! Mapping and unmapping on an IOMMU with page tables.

use iommu_lab_types::{IommuMode, Nanos};

use super::chunks::{CHUNK_PAGES, Chunks};
use super::flush_queue::FlushQueue;
use super::iova::{IovaAllocator, Place};
use super::{Lane, Ledger, Mechanism};
use crate::iommu::{PagedIommu, WalkCaches};
use crate::machine::{Cycles, Machine};
use crate::units::{Frame, HUGE_PAGES, Iova, Mapping, PageSize};

pub struct Paging {
    pub iommu: PagedIommu,
    allocator: IovaAllocator,
    /// With contiguous IOVAs.
    chunks: Option<Chunks>,
    /// Adjacent mappings that one invalidation will cover.
    batch: Vec<Mapping>,
    /// In lazy mode.
    deferred: Option<FlushQueue>,
    walk_caches: WalkCaches,
    costs: Cycles,
}

/// No buffer of 4 KiB pages is as large as a hugepage.
fn size_of(pages: u32) -> PageSize {
    if pages == HUGE_PAGES { PageSize::Huge } else { PageSize::Small }
}

impl Paging {
    pub fn new(machine: &Machine, mode: IommuMode, mechanism: Mechanism, cores: usize) -> Self {
        let has_caches = machine.kernel.iova_caches || mechanism == Mechanism::FastIova;
        Self {
            iommu: PagedIommu::new(&machine.iommu),
            allocator: IovaAllocator::new(if has_caches { cores } else { 0 }),
            chunks: mechanism.has_contiguous_iovas().then(Chunks::default),
            batch: Vec::new(),
            deferred: (mode == IommuMode::Lazy).then(|| FlushQueue::new(cores, &machine.kernel)),
            walk_caches: mechanism.walk_caches(),
            costs: machine.cycles,
        }
    }

    /// Takes at most 2 MiB.
    pub fn map_for_good(&mut self, frame: Frame, pages: u32, size: PageSize) -> Mapping {
        let mapping = Mapping { iova: self.allocator.allocate(usize::MAX, pages).0, frame, pages };
        self.iommu.map(mapping, size);
        mapping
    }

    #[inline(always)]
    pub fn map(&mut self, lane: Lane, frame: Frame, pages: u32, ledger: &mut Ledger) -> Mapping {
        let iova = match self.chunks.as_mut().map(|chunks| chunks.take(lane.ring, pages)) {
            None => self.allocate(lane.core, pages, ledger),
            Some(Some(iova)) => iova,
            Some(None) => {
                let chunk = self.allocate(lane.core, CHUNK_PAGES, ledger);
                if let Some(old) = self.chunks.as_mut().and_then(|all| all.replace(lane.ring, chunk, pages)) {
                    self.free(lane.core, old, CHUNK_PAGES, ledger);
                }
                chunk
            }
        };
        let mapping = Mapping { iova, frame, pages };
        self.iommu.map(mapping, size_of(pages));
        ledger.work.cycles += self.costs.map.0;
        mapping
    }

    #[inline(always)]
    pub fn unmap(&mut self, lane: Lane, mapping: Mapping, given_up: Nanos, ledger: &mut Ledger) {
        self.iommu.unmap(mapping, size_of(mapping.pages));
        ledger.work.cycles += self.costs.unmap.0;
        if let Some(queue) = &mut self.deferred {
            ledger.work.cycles += self.costs.defer.0;
            if queue.push(lane.core, mapping, given_up, ledger.now) {
                self.flush(ledger.now, ledger);
            }
        } else if self.chunks.is_some() {
            if self.batch.last().is_some_and(|last| last.iova + last.pages != mapping.iova) {
                self.end_batch(lane, ledger);
            }
            self.batch.push(mapping);
        } else {
            self.invalidate(mapping.iova, mapping.pages, size_of(mapping.pages), ledger);
            ledger.exposure.close(mapping.bytes(), given_up, ledger.now);
            self.free(lane.core, mapping.iova, mapping.pages, ledger);
        }
    }

    pub fn end_batch(&mut self, lane: Lane, ledger: &mut Ledger) {
        let Some(first) = self.batch.first().map(|mapping| mapping.iova) else { return };
        self.invalidate(first, self.batch.iter().map(|mapping| mapping.pages).sum(), PageSize::Small, ledger);
        while let Some(mapping) = self.batch.pop() {
            ledger.exposure.close(mapping.bytes(), ledger.now, ledger.now);
            if let Some(chunk) = self.chunks.as_mut().and_then(|chunks| chunks.release(mapping.iova)) {
                self.free(lane.core, chunk, CHUNK_PAGES, ledger);
            }
        }
    }

    /// Flushes if the timer has run out by the ledger's time.
    pub fn run_timer(&mut self, ledger: &mut Ledger) {
        if let Some(due) = self.deferred.as_ref().and_then(|queue| queue.due).filter(|due| *due <= ledger.now)
        {
            self.flush(due, ledger);
        }
    }

    /// How long the memory that waits for a flush has been exposed.
    pub fn longest_wait(&self, now: Nanos) -> Option<Nanos> {
        self.deferred.as_ref().filter(|queue| queue.due.is_some()).map(|queue| Nanos(now.0 - queue.oldest.0))
    }

    pub fn flush(&mut self, at: Nanos, ledger: &mut Ledger) {
        let Some(mut queue) = self.deferred.take() else { return };
        self.iommu.flush();
        ledger.work.invalidations += 1;
        ledger.work.cycles += self.costs.invalidate.0;
        let oldest = queue.oldest;
        for (core, mapping) in queue.drain() {
            ledger.exposure.close(mapping.bytes(), oldest, at);
            self.free(core, mapping.iova, mapping.pages, ledger);
        }
        self.deferred = Some(queue);
    }

    #[inline(always)]
    fn invalidate(&mut self, first: Iova, pages: u32, size: PageSize, ledger: &mut Ledger) {
        self.iommu.invalidate(first, pages, size, self.walk_caches);
        ledger.work.invalidations += 1;
        ledger.work.cycles += self.costs.invalidate.0;
    }

    #[inline(always)]
    fn allocate(&mut self, core: usize, pages: u32, ledger: &mut Ledger) -> Iova {
        let (iova, place) = self.allocator.allocate(core, pages);
        ledger.work.cycles += match place {
            Place::Cache => self.costs.cached_alloc.0,
            Place::Tree if self.deferred.is_some() => self.costs.tree_alloc_lazy.0,
            Place::Tree => self.costs.tree_alloc.0,
        };
        iova
    }

    #[inline(always)]
    fn free(&mut self, core: usize, iova: Iova, pages: u32, ledger: &mut Ledger) {
        ledger.work.cycles += match self.allocator.free(core, iova, pages) {
            Place::Cache => self.costs.cached_free.0,
            Place::Tree => self.costs.tree_free.0,
        };
    }
}
