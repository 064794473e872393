//! Where a receive ring's pages come from and go back to.

use fastrand::Rng;

use super::hugepages::{FreshHugepages, HugepagePool};
use super::page_pool::PagePool;
use crate::kernel::{Dma, Lane, Mechanism};
use crate::scenario::{Scenario, Tcp};
use crate::units::Mapping;

/// What keeps a page's data when the NIC is done with its descriptor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    Read,
    BeingRead,
    /// It waits a round trip for a packet that was lost before it.
    Reordering,
    /// Its reader has stalled, or it waits for a timeout.
    Stuck,
}

pub enum Pool {
    /// Each page is mapped for one use.
    None,
    Pages(PagePool),
    FreshHugepages(FreshHugepages),
    Hugepages(HugepagePool),
}

impl Pool {
    pub fn of(scenario: &Scenario, tcp: Tcp, ring_pages: u32, dma: &mut Dma) -> Self {
        match (scenario.mechanism, tcp.pool_hugepages) {
            (Mechanism::Hpa, 0) => Self::FreshHugepages(FreshHugepages::default()),
            (Mechanism::Hpa, hugepages) => Self::Hugepages(HugepagePool::new(dma, hugepages)),
            (mechanism, _) if mechanism.maps_in_order() || !scenario.machine.kernel.recycles_mappings => {
                Self::None
            }
            _ => Self::Pages(PagePool::new(ring_pages)),
        }
    }

    #[inline(always)]
    pub fn take(&mut self, dma: &mut Dma, lane: Lane) -> Mapping {
        match self {
            Self::None => dma.map(lane, 1),
            Self::Pages(pool) => pool.take(dma, lane),
            Self::FreshHugepages(pool) => pool.take(dma, lane),
            Self::Hugepages(pool) => pool.take(),
        }
    }

    /// True if a recycling pool lost the page or its order.
    #[inline(always)]
    pub fn release(&mut self, dma: &mut Dma, lane: Lane, page: Mapping, hold: Hold, rng: &mut Rng) -> bool {
        match self {
            Self::None => dma.unmap(lane, page),
            Self::Pages(pool) => return pool.release(dma, lane, page, hold),
            Self::FreshHugepages(pool) => pool.release(dma, lane),
            Self::Hugepages(pool) => {
                // A round trip moves a page by far less than a hugepage.
                pool.release(page, hold == Hold::Stuck, rng);
                return hold == Hold::Stuck;
            }
        }
        false
    }
}
