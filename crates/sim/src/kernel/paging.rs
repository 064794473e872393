//! Mapping and unmapping on an IOMMU with page tables.

use iommu_lab_types::{IommuMode, Nanos};

use super::chunks::{CHUNK_PAGES, Chunks};
use super::flush_queue::FlushQueue;
use super::iova::{IovaAllocator, Store};
use super::{Accounts, Mechanism, RingHandle};
use crate::iommu::{PagedIommu, WalkCaches};
use crate::machine::{Cycles, Machine};
use crate::units::{Frame, HUGE_PAGES, Iova, Mapping, PageSize};

pub struct Paging {
    pub iommu: PagedIommu,
    allocator: IovaAllocator,
    /// Present only with contiguous IOVAs.
    chunks: Option<Chunks>,
    /// Adjacent mappings that one invalidation will cover.
    batch: Vec<Mapping>,
    /// Present only in lazy mode.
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
        let has_caches =
            machine.kernel.iova_caches || matches!(mechanism, Mechanism::FastIova | Mechanism::Recent);
        let allocator = IovaAllocator::new(if has_caches { cores } else { 0 });
        Self {
            iommu: PagedIommu::new(&machine.iommu),
            allocator: if mechanism == Mechanism::Recent {
                allocator.with_unbounded_depot()
            } else {
                allocator
            },
            chunks: mechanism.has_contiguous_iovas().then(Chunks::default),
            batch: Vec::new(),
            deferred: (mode == IommuMode::Lazy).then(|| FlushQueue::new(cores, &machine.kernel)),
            walk_caches: if machine.kernel.invalidation_hint && mechanism != Mechanism::Control {
                WalkCaches::Preserve
            } else {
                mechanism.walk_caches()
            },
            costs: machine.cycles,
        }
    }

    /// Maps at most 2 MiB. It bypasses the caches of the allocator, by naming a core that has none.
    pub fn map_permanently(&mut self, frame: Frame, pages: u32, size: PageSize) -> Mapping {
        let mapping = Mapping { iova: self.allocator.allocate(usize::MAX, pages).0, frame, pages };
        self.iommu.map(mapping, size);
        mapping
    }

    #[inline(always)]
    pub fn map(&mut self, ring: RingHandle, frame: Frame, pages: u32, accounts: &mut Accounts) -> Mapping {
        let iova = match self
            .chunks
            .as_mut()
            .filter(|_| pages <= CHUNK_PAGES)
            .map(|chunks| chunks.take(ring.index, pages))
        {
            None => self.allocate(ring.core, pages, accounts),
            Some(Some(iova)) => iova,
            Some(None) => {
                let chunk = self.allocate(ring.core, CHUNK_PAGES, accounts);
                if let Some(old) = self.chunks.as_mut().and_then(|all| all.replace(ring.index, chunk, pages))
                {
                    self.free(ring.core, old, CHUNK_PAGES, accounts);
                }
                chunk
            }
        };
        let mapping = Mapping { iova, frame, pages };
        self.iommu.map(mapping, size_of(pages));
        accounts.work.cycles += self.costs.map.0;
        mapping
    }

    #[inline(always)]
    pub fn unmap(&mut self, ring: RingHandle, mapping: Mapping, released_at: Nanos, accounts: &mut Accounts) {
        self.iommu.unmap(mapping, size_of(mapping.pages));
        accounts.work.cycles += self.costs.unmap.0;
        if let Some(queue) = &mut self.deferred {
            accounts.work.cycles += self.costs.defer.0;
            if queue.push(ring.core, mapping, released_at, accounts.now) {
                self.flush(accounts.now, accounts);
            }
        } else if self.chunks.is_some() && mapping.pages <= CHUNK_PAGES {
            if self.batch.last().is_some_and(|last| last.iova + last.pages != mapping.iova) {
                self.end_batch(ring, accounts);
            }
            self.batch.push(mapping);
        } else {
            self.invalidate(mapping.iova, mapping.pages, size_of(mapping.pages), accounts);
            accounts.exposure.close(mapping.bytes(), released_at, accounts.now);
            self.free(ring.core, mapping.iova, mapping.pages, accounts);
        }
    }

    pub fn end_batch(&mut self, ring: RingHandle, accounts: &mut Accounts) {
        let Some(first) = self.batch.first().map(|mapping| mapping.iova) else { return };
        self.invalidate(
            first,
            self.batch.iter().map(|mapping| mapping.pages).sum(),
            PageSize::Small,
            accounts,
        );
        while let Some(mapping) = self.batch.pop() {
            accounts.exposure.close(mapping.bytes(), accounts.now, accounts.now);
            if let Some(chunk) = self.chunks.as_mut().and_then(|chunks| chunks.release(mapping.iova)) {
                self.free(ring.core, chunk, CHUNK_PAGES, accounts);
            }
        }
    }

    /// Flushes if the timer has run out by now.
    pub fn run_timer(&mut self, accounts: &mut Accounts) {
        if let Some(due) = self.deferred.as_ref().and_then(|queue| queue.due)
            && due <= accounts.now
        {
            self.flush(due, accounts);
        }
    }

    /// Returns how long the memory that waits for a flush has been exposed.
    pub fn longest_wait(&self, now: Nanos) -> Option<Nanos> {
        self.deferred.as_ref().filter(|queue| queue.due.is_some()).map(|queue| Nanos(now.0 - queue.oldest.0))
    }

    pub fn flush(&mut self, at: Nanos, accounts: &mut Accounts) {
        let Some(mut queue) = self.deferred.take() else { return };
        self.iommu.flush();
        accounts.work.invalidations += 1;
        accounts.work.cycles += self.costs.invalidate.0;
        let oldest = queue.oldest;
        for (core, mapping) in queue.drain() {
            accounts.exposure.close(mapping.bytes(), oldest, at);
            self.free(core, mapping.iova, mapping.pages, accounts);
        }
        self.deferred = Some(queue);
    }

    #[inline(always)]
    fn invalidate(&mut self, first: Iova, pages: u32, size: PageSize, accounts: &mut Accounts) {
        self.iommu.invalidate(first, pages, size, self.walk_caches);
        accounts.work.invalidations += 1;
        accounts.work.cycles += self.costs.invalidate.0;
    }

    #[inline(always)]
    fn allocate(&mut self, core: usize, pages: u32, accounts: &mut Accounts) -> Iova {
        let (iova, store) = self.allocator.allocate(core, pages);
        accounts.work.cycles += match store {
            Store::Cache => self.costs.cached_alloc.0,
            Store::Tree if self.deferred.is_some() => self.costs.tree_alloc_lazy.0,
            Store::Tree => self.costs.tree_alloc.0,
        };
        iova
    }

    #[inline(always)]
    fn free(&mut self, core: usize, iova: Iova, pages: u32, accounts: &mut Accounts) {
        accounts.work.cycles += match self.allocator.free(core, iova, pages) {
            Store::Cache => self.costs.cached_free.0,
            Store::Tree => self.costs.tree_free.0,
        };
    }
}
