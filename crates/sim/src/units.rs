//! Addresses and sizes.

use std::ops::Add;

pub const PAGE_BYTES: u32 = 4096;
/// The entries of one page table, and so the 4 KiB pages in a 2 MiB one.
pub const HUGE_PAGES: u32 = 512;

/// A 4 KiB page of the device's address space, by number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Iova(pub u64);

/// A 4 KiB page of memory, by number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Frame(pub u32);

impl Add<u32> for Iova {
    type Output = Self;

    fn add(self, pages: u32) -> Self {
        Self(self.0 + u64::from(pages))
    }
}

impl Add<u32> for Frame {
    type Output = Self;

    fn add(self, pages: u32) -> Self {
        Self(self.0 + pages)
    }
}

/// Consecutive frames that the device sees at consecutive addresses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mapping {
    pub iova: Iova,
    pub frame: Frame,
    pub pages: u32,
}

impl Mapping {
    /// Returns one of its pages.
    pub fn page(self, index: u32) -> Self {
        Self { iova: self.iova + index, frame: self.frame + index, pages: 1 }
    }

    pub fn bytes(self) -> u64 {
        u64::from(self.pages) * u64::from(PAGE_BYTES)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PageSize {
    Small,
    Huge,
}
