//! The papers' kernels as iommu-lab implements them: one build, and the switches that make each of it.

use serde::{Deserialize, Serialize};

/// The bundled kernel with one choice of its switches. The names are values of the `kernel` factor.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::EnumIter,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum KernelVariant {
    Control,
    FandsPreserve,
    FandsContiguous,
    Fands,
    Hpa,
}

impl KernelVariant {
    /// Whether its invalidations also empty VT-d's page-table caches, as in the papers' day.
    pub fn withholds_hint(self) -> bool {
        !matches!(self, Self::Fands | Self::FandsPreserve)
    }

    pub fn has_contiguous_iovas(self) -> bool {
        matches!(self, Self::Fands | Self::FandsContiguous)
    }

    pub fn has_hugepages(self) -> bool {
        self == Self::Hpa
    }

    /// Fast & Safe changes how strict mode invalidates, and so has no lazy mode.
    pub fn is_strict_only(self) -> bool {
        matches!(self, Self::Fands | Self::FandsPreserve | Self::FandsContiguous)
    }

    /// Returns each switch as `NAME=0` or `NAME=1`, in the order of /proc/iommu_lab.
    pub fn switches(self) -> [String; 3] {
        [
            ("withhold_hint", self.withholds_hint()),
            ("contiguous", self.has_contiguous_iovas()),
            ("hugepages", self.has_hugepages()),
        ]
        .map(|(name, is_on)| format!("{name}={}", u8::from(is_on)))
    }

    pub fn boot_parameters(self) -> [String; 3] {
        self.switches().map(|switch| format!("iommu_lab.{switch}"))
    }
}

/// Whose code a bundled kernel has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Implementation {
    IommuLab,
    /// iommu-lab's, with the user's patches on top.
    Patched,
}

/// Which of a device's writes to a buffer that was given up have landed. The later outcomes are worse.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString, strum::VariantNames,
)]
#[strum(serialize_all = "lowercase")]
pub enum LateWritesLanded {
    Never,
    Briefly,
    /// Even the latest did, so the exposure is only a lower bound.
    Always,
}
