//! The values of the `kernel` factor.

use iommu_lab_types::IommuMode;

use crate::iommu::WalkCaches;
use crate::units::PageSize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Mechanism {
    Stock,
    /// The same with the invalidation hint withheld, even where the machine's kernel sends it.
    Control,
    /// Linux 6.12: invalidations carry the hint, and mlx5's pages stay mapped in its page pool.
    Recent,
    Hpa,
    /// Hugepages for the transmit buffers and the rings too.
    HpaAll,
    Fands,
    FandsPreserve,
    FandsContiguous,
    /// Fast & Safe, with hugepages for the receive buffers and the rings.
    FandsHpa,
    FastIova,
    Riommu,
    RiommuNoncoherent,
}

impl Mechanism {
    pub fn has_contiguous_iovas(self) -> bool {
        matches!(self, Self::Fands | Self::FandsContiguous | Self::FandsHpa)
    }

    pub fn receives_into_hugepages(self) -> bool {
        matches!(self, Self::Hpa | Self::HpaAll | Self::FandsHpa)
    }

    /// Returns the size of the pages that the descriptor and completion rings are mapped with.
    pub fn ring_pages(self) -> PageSize {
        if matches!(self, Self::HpaAll | Self::FandsHpa) { PageSize::Huge } else { PageSize::Small }
    }

    pub fn has_ring_tables(self) -> bool {
        matches!(self, Self::Riommu | Self::RiommuNoncoherent)
    }

    pub fn walk_caches(self) -> WalkCaches {
        match self {
            Self::Recent | Self::Fands | Self::FandsPreserve | Self::FandsHpa => WalkCaches::Preserve,
            _ => WalkCaches::Invalidate,
        }
    }

    /// Fast & Safe and rIOMMU both depend on buffers being mapped in the order of their use, which recycling would undo.
    pub fn maps_in_order(self) -> bool {
        self.has_contiguous_iovas() || self.has_ring_tables()
    }

    /// Returns the one translating mode that the design has, if it has only one.
    pub fn only_mode(self) -> Option<IommuMode> {
        (self.maps_in_order() || self == Self::FandsPreserve).then_some(IommuMode::Strict)
    }
}
