//! rIOMMU (Malka et al., ASPLOS 2015): a flat table for each ring, and one IOTLB entry for each table.

use super::Lookups;
use crate::units::{Frame, Iova};

/// An address is the table's number, the entry's, and the page within the entry's buffer.
const FIELD_BITS: u32 = 24;
const FIELD: u64 = (1 << FIELD_BITS) - 1;

#[derive(Clone, Copy)]
struct Buffer {
    frame: Frame,
    pages: u32,
}

#[derive(Clone, Copy)]
struct Cached {
    entry: usize,
    buffer: Buffer,
    prefetched: Option<Buffer>,
}

struct Table {
    entries: Vec<Option<Buffer>>,
    tail: usize,
    cached: Option<Cached>,
}

#[derive(Default)]
pub struct RingIommu {
    tables: Vec<Table>,
}

/// Returns the table, the entry and the page that an address stands for.
fn split(iova: Iova) -> (usize, usize, u32) {
    ((iova.0 >> (2 * FIELD_BITS)) as usize, (iova.0 >> FIELD_BITS & FIELD) as usize, (iova.0 & FIELD) as u32)
}

impl RingIommu {
    /// Adds a table and returns its number. Its driver never has more than `entries` buffers mapped.
    pub fn add_table(&mut self, entries: u32) -> usize {
        self.tables.push(Table { entries: vec![None; entries as usize], tail: 0, cached: None });
        self.tables.len() - 1
    }

    pub fn map(&mut self, table: usize, frame: Frame, pages: u32) -> Iova {
        let Table { entries, tail, .. } = &mut self.tables[table];
        let entry = std::mem::replace(tail, (*tail + 1) % entries.len());
        entries[entry] = Some(Buffer { frame, pages });
        Iova((table as u64) << (2 * FIELD_BITS) | (entry as u64) << FIELD_BITS)
    }

    pub fn unmap(&mut self, iova: Iova) {
        let (table, entry, _) = split(iova);
        self.tables[table].entries[entry] = None;
    }

    /// One call ends a whole burst of unmaps, since nothing else of that table is cached.
    pub fn invalidate(&mut self, iova: Iova) {
        self.tables[split(iova).0].cached = None;
    }

    /// A prefetch is not counted, since no DMA waits for it.
    #[inline(never)]
    pub fn translate(&mut self, iova: Iova, lookups: &mut Lookups) -> Option<Frame> {
        let (table, entry, page) = split(iova);
        let Table { entries, cached, .. } = self.tables.get_mut(table)?;
        let after = |entry: usize| (entry + 1) % entries.len();
        let buffer = match *cached {
            Some(last) if last.entry == entry => last.buffer,
            last => {
                let prefetched =
                    last.filter(|last| after(last.entry) == entry).and_then(|last| last.prefetched);
                lookups.iotlb_misses += u64::from(prefetched.is_none());
                let buffer = prefetched.or_else(|| *entries.get(entry)?)?;
                *cached = Some(Cached { entry, buffer, prefetched: entries[after(entry)] });
                buffer
            }
        };
        (page < buffer.pages).then(|| buffer.frame + page)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn use_in_order_misses_once_and_again_after_a_jump_or_an_invalidation() {
        let mut iommu = RingIommu::default();
        let table = iommu.add_table(8);
        let iovas = [0, 1, 2, 3, 4, 5].map(|frame| iommu.map(table, Frame(frame), 1));
        let mut lookups = Lookups::default();
        let mut misses = |iommu: &mut RingIommu, entry: usize| {
            assert_eq!(iommu.translate(iovas[entry], &mut lookups), Some(Frame(entry as u32)));
            lookups.iotlb_misses
        };
        assert_eq!([0, 1, 1, 2, 4].map(|entry| misses(&mut iommu, entry)), [1, 1, 1, 1, 2]);
        iommu.invalidate(iovas[0]);
        assert_eq!(misses(&mut iommu, 5), 3);
    }
}
