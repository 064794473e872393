// INTERIM: this whole file. Use iommu_lab_types::{catalogue, column} and the functions of factor/mod.rs.
#![allow(dead_code, unused_imports)]

pub use iommu_lab_types::Reset;
pub use iommu_lab_types::catalogue::{Kind, without_host as plain};
pub use iommu_lab_types::column::{CMDLINE, CORES, FLOWS, PROTOCOL, RESET, WORKLOAD};

pub use super::core_names as names;

pub mod traffic {
    pub use iommu_lab_types::column::DPDK_DRIVER;
}

pub mod tuning {
    pub use iommu_lab_types::column::{ARFS, CONGESTION, CORE_GHZ, IRQ_AFFINITY, NUMA, SMT, UNCORE_GHZ};
    pub use iommu_lab_types::{IrqAffinity, NumaNode as Node};

    pub use crate::factor::{Target, modules};
}

pub struct OldKind(Kind);

impl OldKind {
    pub fn accept(
        &self,
        key: &str,
        given: &iommu_lab_types::Value,
    ) -> Result<iommu_lab_types::Value, crate::base::diagnostic::Diagnostic> {
        super::accept(self.0, key, given)
    }
}

#[derive(Clone, Copy)]
pub enum Effect {
    Host { tune: super::effects::HostSettings, reach: super::Reach },
    Placement,
    Other,
}

pub struct OldFactor {
    entry: &'static iommu_lab_types::catalogue::Factor,
    pub kind: OldKind,
    pub effect: Effect,
}

impl OldFactor {
    pub fn member<'a>(&self, key: &'a str) -> Option<&'a str> {
        self.entry.member(key)
    }
}

pub fn find(key: &str) -> Option<OldFactor> {
    let entry = iommu_lab_types::catalogue::factor(key)?;
    let effect = match super::host_effect_of(key) {
        Some((effect, _)) => Effect::Host { tune: effect.settings, reach: effect.reach },
        None if super::is_placement(key) => Effect::Placement,
        None => Effect::Other,
    };
    Some(OldFactor { entry, kind: OldKind(entry.kind), effect })
}
