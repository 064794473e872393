//! The values of the `kernel` factor.

use iommu_lab_types::IommuMode;

use crate::iommu::WalkCaches;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Mechanism {
    Stock,
    Hpa,
    Fands,
    FandsPreserve,
    FandsContiguous,
    FastIova,
    Riommu,
    RiommuNoncoherent,
}

impl Mechanism {
    pub fn has_contiguous_iovas(self) -> bool {
        matches!(self, Self::Fands | Self::FandsContiguous)
    }

    pub fn has_ring_tables(self) -> bool {
        matches!(self, Self::Riommu | Self::RiommuNoncoherent)
    }

    pub fn walk_caches(self) -> WalkCaches {
        match self {
            Self::Fands | Self::FandsPreserve => WalkCaches::Preserve,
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
