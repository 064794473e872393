//! The four-level I/O page table.

use crate::units::{Frame, HUGE_PAGES, Iova, Mapping, PageSize};

pub const LEVELS: usize = 4;
const SHORTCUTS: usize = 1024;
const ABSENT: u32 = 0;
/// Set on an entry that holds a frame. Any other holds the index of the next table.
const LEAF: u32 = 1 << 31;

pub enum Entry {
    Absent,
    Table(u32),
    Leaf(Frame),
}

/// Linux frees a table only when one call unmaps all that it covers, which no driver here does.
/// A cached pointer to a table therefore never goes stale.
pub struct PageTable {
    /// The root is first.
    tables: Vec<[u32; HUGE_PAGES as usize]>,
    /// Last-level tables by their prefix, which spares the simulator a walk at each write.
    shortcuts: Vec<(u64, usize)>,
}

/// Returns what the addresses under one entry of a table have in common. The root's `depth` is 0.
pub fn prefix(iova: Iova, depth: usize) -> u64 {
    iova.0 >> (9 * (LEVELS - 1 - depth))
}

fn slot(iova: Iova, depth: usize) -> usize {
    (prefix(iova, depth) % u64::from(HUGE_PAGES)) as usize
}

impl PageTable {
    pub fn new() -> Self {
        Self { tables: vec![[ABSENT; _]], shortcuts: vec![(u64::MAX, 0); SHORTCUTS] }
    }

    pub fn read(&self, table: u32, iova: Iova, depth: usize) -> Entry {
        match self.tables[table as usize][slot(iova, depth)] {
            ABSENT => Entry::Absent,
            entry if entry & LEAF == 0 => Entry::Table(entry),
            entry => Entry::Leaf(Frame(entry & !LEAF)),
        }
    }

    /// Enters a mapping, or removes it. The allocator ensures that an address never changes its page size.
    #[inline]
    pub fn write(&mut self, mapping: Mapping, size: PageSize, is_present: bool) {
        let mut page = 0;
        while page < mapping.pages {
            let iova = mapping.iova + page;
            let (table, depth, covered) = match size {
                PageSize::Small => (self.last_table(iova), LEVELS - 1, 1),
                PageSize::Huge => (self.table_at(iova, LEVELS - 2), LEVELS - 2, HUGE_PAGES),
            };
            self.tables[table][slot(iova, depth)] =
                if is_present { (mapping.frame + page).0 | LEAF } else { ABSENT };
            page += covered;
        }
    }

    #[inline]
    fn last_table(&mut self, iova: Iova) -> usize {
        let prefix = prefix(iova, LEVELS - 2);
        let index = prefix as usize % SHORTCUTS;
        if self.shortcuts[index].0 != prefix {
            self.shortcuts[index] = (prefix, self.table_at(iova, LEVELS - 1));
        }
        self.shortcuts[index].1
    }

    /// Returns the table for an address at `depth`, and creates those that are missing on the way.
    #[inline(never)]
    fn table_at(&mut self, iova: Iova, depth: usize) -> usize {
        (0..depth).fold(0, |table, depth| {
            let slot = slot(iova, depth);
            if self.tables[table][slot] == ABSENT {
                self.tables[table][slot] = self.tables.len() as u32;
                self.tables.push([ABSENT; _]);
            }
            self.tables[table][slot] as usize
        })
    }
}
