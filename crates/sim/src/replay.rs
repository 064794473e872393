//! Takes a real kernel's IOTLB misses and invalidations through the simulator's page-table caches.
//!
//! QEMU has an IOTLB and no such caches, so this is what gives a guest an M. The caches have the sizes of `sim:qemu`.

use crate::iommu::{Cache, prefix};
use crate::machine::{Machine, preset_text};
use crate::units::Iova;

/// An invalidation of more pages than this is taken for a flush, which removes no less.
const MOST_PAGES: u64 = 1 << 18;

pub struct Replay {
    /// From L1, which holds the root's entries, to L3.
    caches: [Cache; 3],
    misses: [u64; 3],
}

impl Replay {
    pub fn new() -> Option<Self> {
        let sizes = Machine::parse(preset_text("qemu")?).ok()?.iommu;
        let caches =
            [sizes.l1_entries, sizes.l2_entries, sizes.l3_entries].map(|entries| Cache::new(entries.0));
        Some(Self { caches, misses: [0; 3] })
    }

    /// Returns the misses of each cache so far.
    pub fn misses(&self) -> [u64; 3] {
        self.misses
    }

    /// Walks the table for a 4 KiB page, from below the deepest cached entry. A superpage's walk is a level shorter.
    pub fn walk(&mut self, page: u64, is_superpage: bool) {
        let levels = if is_superpage { 2 } else { 3 };
        for (depth, cache) in self.caches[..levels].iter_mut().enumerate().rev() {
            let tag = prefix(Iova(page), depth);
            if cache.get(tag).is_some() {
                return;
            }
            cache.insert(tag, 0);
            self.misses[depth] += 1;
        }
    }

    /// Removes the entries that cover some pages, as an invalidation without the hint does.
    pub fn invalidate(&mut self, first: u64, count: u64) {
        if count > MOST_PAGES {
            return self.flush();
        }
        let last = first.saturating_add(count.max(1) - 1);
        for (depth, cache) in self.caches.iter_mut().enumerate() {
            (prefix(Iova(first), depth)..=prefix(Iova(last), depth)).for_each(|tag| _ = cache.remove(tag));
        }
    }

    pub fn flush(&mut self) {
        self.caches.iter_mut().for_each(Cache::clear);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::iommu::{Lookups, PagedIommu, WalkCaches};
    use crate::units::{Frame, Mapping, PageSize};

    #[test]
    fn a_replay_of_the_simulators_own_misses_gives_its_counts() {
        let mut iommu = PagedIommu::new(&Machine::parse(preset_text("qemu").unwrap()).unwrap().iommu);
        let (mut replay, mut lookups, mut rng) =
            (Replay::new().unwrap(), Lookups::default(), fastrand::Rng::with_seed(1));
        for _ in 0..20_000 {
            let iova = Iova(rng.u64(..200) * 3000 + rng.u64(..4));
            if rng.u8(..20) == 0 {
                iommu.invalidate(iova, 1, PageSize::Small, WalkCaches::Invalidate);
                replay.invalidate(iova.0, 1);
                continue;
            }
            iommu.map(Mapping { iova, frame: Frame(1), pages: 1 }, PageSize::Small);
            let before = lookups.iotlb_misses;
            iommu.translate(iova, &mut lookups);
            if lookups.iotlb_misses > before {
                replay.walk(iova.0, false);
            }
        }
        assert!(lookups.walk_cache_misses.iter().all(|misses| *misses > 100));
        assert_eq!(replay.misses(), lookups.walk_cache_misses);
    }
}
