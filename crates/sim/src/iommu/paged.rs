//! An IOMMU as Intel builds them: an IOTLB, and a cache for each level of the page table but the last.

use super::Lookups;
use super::cache::{Cache, WAYS};
use super::page_table::{Entry, LEVELS, PageTable, prefix};
use crate::machine::{self, InvalidationReach, WhenFull};
use crate::units::{Frame, HUGE_PAGES, Iova, Mapping, PageSize};

/// Tells the tag of a 2 MiB page from that of a 4 KiB one, in the IOTLB that they share.
const HUGE_TAG: u64 = 1 << 63;

/// What an invalidation does to the page-table caches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WalkCaches {
    Invalidate,
    Preserve,
}

pub struct PagedIommu {
    table: PageTable,
    iotlb: Cache,
    /// For an IOTLB that is emptied when full, how many entries it has room for, and how many it holds.
    capacity: u64,
    entries: u64,
    /// From L1, which holds the root's entries, to L3, whose entries each cover 2 MiB.
    walk_caches: [Cache; LEVELS - 1],
    reach: InvalidationReach,
    has_huge_pages: bool,
}

fn huge_tag(iova: Iova) -> u64 {
    HUGE_TAG | prefix(iova, LEVELS - 2)
}

fn within_huge_page(first: Frame, iova: Iova) -> Frame {
    first + (iova.0 % u64::from(HUGE_PAGES)) as u32
}

impl PagedIommu {
    pub fn new(sizes: &machine::Iommu) -> Self {
        let entries = sizes.iotlb_entries.0;
        // With a set for each entry, hardly any is ever evicted.
        let (iotlb, capacity) = match sizes.iotlb_when_full {
            WhenFull::Evict => (Cache::new(entries), u64::MAX),
            WhenFull::Empty => (Cache::new(entries * WAYS as u32), entries.into()),
        };
        Self {
            table: PageTable::new(),
            iotlb,
            capacity,
            entries: 0,
            walk_caches: [sizes.l1_entries, sizes.l2_entries, sizes.l3_entries]
                .map(|entries| Cache::new(entries.0)),
            reach: sizes.invalidation_reach,
            has_huge_pages: false,
        }
    }

    #[inline]
    pub fn map(&mut self, mapping: Mapping, size: PageSize) {
        self.has_huge_pages |= size == PageSize::Huge;
        self.table.write(mapping, size, true);
    }

    /// Changes only the page table. The caches keep what they hold until they are invalidated.
    #[inline]
    pub fn unmap(&mut self, mapping: Mapping, size: PageSize) {
        self.table.write(mapping, size, false);
    }

    /// Invalidates adjacent 4 KiB pages, or one hugepage.
    #[inline]
    pub fn invalidate(&mut self, first: Iova, pages: u32, size: PageSize, walk_caches: WalkCaches) {
        self.entries -= match size {
            PageSize::Small => (0..pages).map(|page| u64::from(self.iotlb.remove((first + page).0))).sum(),
            PageSize::Huge => u64::from(self.iotlb.remove(huge_tag(first))),
        };
        match (walk_caches, self.reach) {
            (WalkCaches::Preserve, _) => {}
            (WalkCaches::Invalidate, InvalidationReach::All) => {
                self.walk_caches.iter_mut().for_each(Cache::clear)
            }
            (WalkCaches::Invalidate, InvalidationReach::Range) => {
                for (depth, cache) in self.walk_caches.iter_mut().enumerate() {
                    (prefix(first, depth)..=prefix(first + (pages - 1), depth))
                        .for_each(|tag| _ = cache.remove(tag));
                }
            }
        }
    }

    pub fn flush(&mut self) {
        self.empty_iotlb();
        self.walk_caches.iter_mut().for_each(Cache::clear);
    }

    fn empty_iotlb(&mut self) {
        self.iotlb.clear();
        self.entries = 0;
    }

    #[inline(always)]
    fn cache(&mut self, tag: u64, frame: Frame) {
        if self.entries == self.capacity {
            self.empty_iotlb();
        }
        self.entries += 1;
        self.iotlb.insert(tag, frame.0);
    }

    #[inline(always)]
    pub fn translate(&mut self, iova: Iova, lookups: &mut Lookups) -> Option<Frame> {
        self.iotlb.get_recent(iova.0).map(Frame).or_else(|| self.look_up(iova, lookups))
    }

    #[inline(never)]
    fn look_up(&mut self, iova: Iova, lookups: &mut Lookups) -> Option<Frame> {
        if let Some(frame) = self.iotlb.get(iova.0) {
            return Some(Frame(frame));
        }
        if self.has_huge_pages
            && let Some(first) = self.iotlb.get(huge_tag(iova))
        {
            return Some(within_huge_page(Frame(first), iova));
        }
        lookups.iotlb_misses += 1;
        let l3 = &mut self.walk_caches[2];
        let tag = prefix(iova, 2);
        let Some(table) = l3.get_recent(tag).or_else(|| l3.get(tag)) else { return self.walk(iova, lookups) };
        let Entry::Leaf(frame) = self.table.read(table, iova, 3) else { return None };
        self.cache(iova.0, frame);
        Some(frame)
    }

    /// Walks the page table after a miss in L3, starting below the deepest cached entry. The last read counts as the IOTLB's
    /// miss, and each one before it as a miss of its level's cache.
    #[inline(never)]
    fn walk(&mut self, iova: Iova, lookups: &mut Lookups) -> Option<Frame> {
        let [l1, l2, _] = &mut self.walk_caches;
        let (start, mut table) = if let Some(table) = l2.get(prefix(iova, 1)) {
            (2, table)
        } else if let Some(table) = l1.get(prefix(iova, 0)) {
            (1, table)
        } else {
            (0, 0)
        };
        for depth in start..LEVELS {
            match self.table.read(table, iova, depth) {
                Entry::Absent => break,
                Entry::Table(next) => {
                    lookups.walk_cache_misses[depth] += 1;
                    self.walk_caches[depth].insert(prefix(iova, depth), next);
                    table = next;
                }
                Entry::Leaf(frame) if depth == LEVELS - 1 => {
                    self.cache(iova.0, frame);
                    return Some(frame);
                }
                Entry::Leaf(first) => {
                    self.cache(huge_tag(iova), first);
                    return Some(within_huge_page(first, iova));
                }
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::tests::icelake;

    const MAPPING: Mapping = Mapping { iova: Iova(512), frame: Frame(7000), pages: 1024 };

    fn reads(iommu: &mut PagedIommu, page: u32) -> u64 {
        let mut lookups = Lookups::default();
        assert_eq!(iommu.translate(MAPPING.iova + page, &mut lookups), Some(MAPPING.frame + page));
        lookups.memory_reads()
    }

    #[test]
    fn a_walk_reads_only_the_levels_that_are_not_cached() {
        let mut iommu = PagedIommu::new(&icelake().iommu);
        iommu.map(MAPPING, PageSize::Small);
        assert_eq!([0, 0, 1, 512].map(|page| reads(&mut iommu, page)), [4, 0, 1, 2]);
        iommu.invalidate(MAPPING.iova, 1, PageSize::Small, WalkCaches::Preserve);
        assert_eq!([0, 1].map(|page| reads(&mut iommu, page)), [1, 0]);
        iommu.invalidate(MAPPING.iova, 1, PageSize::Small, WalkCaches::Invalidate);
        assert_eq!([513, 0].map(|page| reads(&mut iommu, page)), [1, 4]);
    }

    #[test]
    fn qemus_iotlb_keeps_everything_until_it_is_full_and_then_nothing() {
        let sizes = machine::Iommu { iotlb_when_full: WhenFull::Empty, ..icelake().iommu };
        let mut iommu = PagedIommu::new(&sizes);
        iommu.map(MAPPING, PageSize::Small);
        (0..64).for_each(|page| _ = reads(&mut iommu, page));
        assert_eq!((0..64).map(|page| reads(&mut iommu, page)).sum::<u64>(), 0);
        assert_eq!([64, 63, 64].map(|page| reads(&mut iommu, page)), [1, 1, 0]);
    }

    #[test]
    fn one_entry_serves_a_whole_hugepage_and_its_walk_is_a_level_shorter() {
        let mut iommu = PagedIommu::new(&icelake().iommu);
        iommu.map(MAPPING, PageSize::Huge);
        assert_eq!([5, 511, 512].map(|page| reads(&mut iommu, page)), [3, 0, 1]);
    }
}
