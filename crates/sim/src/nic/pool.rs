//! Where a receive ring's pages come from and go back to.

use fastrand::Rng;

use super::hugepages::{FreshHugepages, HugepagePool};
use super::page_pool::PagePool;
use crate::kernel::{Dma, Mechanism, RingHandle};
use crate::machine::Driver;
use crate::scenario::{Scenario, Tcp};
use crate::units::Mapping;

/// What has become of a page's data when the NIC is done with its descriptor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PageState {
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
        let Scenario { mechanism, machine, .. } = scenario;
        let has_recent_pool = *mechanism == Mechanism::Recent && machine.nic.driver == Driver::Mlx5;
        match (mechanism.receives_into_hugepages(), tcp.pool_hugepages) {
            (true, 0) => Self::FreshHugepages(FreshHugepages::default()),
            (true, hugepages) => Self::Hugepages(HugepagePool::new(dma, hugepages)),
            _ if has_recent_pool || (machine.kernel.recycles_mappings && !mechanism.maps_in_order()) => {
                Self::Pages(PagePool::new(ring_pages, has_recent_pool))
            }
            _ => Self::None,
        }
    }

    /// Whether its pages stay mapped from one use to the next.
    pub fn recycles(&self) -> bool {
        matches!(self, Self::Pages(_) | Self::Hugepages(_))
    }

    #[inline(always)]
    pub fn take(&mut self, dma: &mut Dma, ring: RingHandle) -> Mapping {
        match self {
            Self::None => dma.map(ring, 1),
            Self::Pages(pool) => pool.take(dma, ring),
            Self::FreshHugepages(pool) => pool.take(dma, ring),
            Self::Hugepages(pool) => pool.take(),
        }
    }

    /// Takes a page back. Returns true if a recycling pool lost the page or its order.
    #[inline(always)]
    pub fn release(
        &mut self,
        dma: &mut Dma,
        ring: RingHandle,
        page: Mapping,
        state: PageState,
        rng: &mut Rng,
    ) -> bool {
        match self {
            Self::None => dma.unmap(ring, page),
            Self::Pages(pool) => return pool.release(dma, ring, page, state),
            Self::FreshHugepages(pool) => pool.release(dma, ring),
            Self::Hugepages(pool) => {
                // A round trip moves a page by far less than a hugepage.
                pool.release(page, state == PageState::Stuck, rng);
                return state == PageState::Stuck;
            }
        }
        false
    }
}
