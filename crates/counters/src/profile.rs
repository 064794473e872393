//! Splits perf's samples into the parts of mapping and unmapping that the rIOMMU paper's Table 1 has.

use indexmap::IndexMap;
use iommu_lab_types::column;

/// The column of each part, with the prefixes of its functions' names in Linux 4 to 6.
const PARTS: [(&str, &[&str]); 8] = [
    (
        column::IOTLB_INV_CYCLES_PER_PACKET,
        &[
            "qi_flush",
            "qi_submit_sync",
            "cache_tag_flush",
            "iommu_flush_iotlb",
            "intel_flush_iotlb",
            "intel_iommu_tlb_sync",
            "amd_iommu_iotlb_sync",
            "amd_iommu_flush_iotlb",
            "amd_iommu_domain_flush",
            "arm_smmu_iotlb_sync",
            "arm_smmu_flush_iotlb",
            "arm_smmu_tlb_inv",
        ],
    ),
    (column::IOVA_ALLOC_CYCLES_PER_PACKET, &["alloc_iova", "iommu_dma_alloc_iova", "intel_alloc_iova"]),
    (column::IOVA_FIND_CYCLES_PER_PACKET, &["find_iova", "private_find_iova"]),
    (column::IOVA_FREE_CYCLES_PER_PACKET, &["free_iova", "__free_iova"]),
    (
        column::MAP_PAGE_TABLE_CYCLES_PER_PACKET,
        &["iommu_map", "_iommu_map", "__iommu_map", "__domain_mapping", "domain_pfn_mapping"],
    ),
    (column::UNMAP_PAGE_TABLE_CYCLES_PER_PACKET, &["iommu_unmap", "__iommu_unmap", "domain_unmap"]),
    (
        column::MAP_OTHER_CYCLES_PER_PACKET,
        &["iommu_dma_map", "__iommu_dma_map", "intel_map_", "__intel_map_single"],
    ),
    (
        column::UNMAP_OTHER_CYCLES_PER_PACKET,
        &["iommu_dma_unmap", "__iommu_dma_unmap", "intel_unmap", "fq_flush", "fq_ring_free"],
    ),
];
/// The idle loop also takes interrupts, and those are work.
const IDLE: [&str; 2] = ["do_idle", "cpu_startup_entry"];
const INTERRUPTS: [&str; 5] =
    ["__do_softirq", "handle_softirqs", "net_rx_action", "common_interrupt", "do_IRQ"];

/// The weights of the samples, in the unit of the sampled event.
#[derive(Debug, Clone, PartialEq)]
pub struct Profile {
    /// The weight of everything but idling.
    pub busy: f64,
    /// The weight of each part, by its column.
    pub parts: IndexMap<&'static str, f64>,
}

impl Profile {
    pub fn part_columns() -> impl Iterator<Item = &'static str> {
        PARTS.into_iter().map(|(column, _)| column)
    }

    /// Reads lines of a weight and a call chain, the innermost function first. Returns `None` if no kernel
    /// function is named, since every part would then read as zero.
    pub fn of(stacks: &str) -> Option<Self> {
        let mut profile = Self { busy: 0.0, parts: Self::part_columns().map(|part| (part, 0.0)).collect() };
        let mut names_the_kernel = false;
        for line in stacks.lines() {
            let mut words = line.split_whitespace();
            let Some(weight) = words.next().and_then(|weight| weight.parse::<u64>().ok()) else { continue };
            let has = |names: &[&str]| words.clone().any(|function| names.contains(&function));
            let is_idle = has(&IDLE);
            let is_interrupt = has(&INTERRUPTS);
            names_the_kernel |= is_idle || is_interrupt;
            let part_of = |function: &str| {
                PARTS
                    .iter()
                    .position(|(_, prefixes)| prefixes.iter().any(|prefix| function.starts_with(prefix)))
            };
            let part = words.find_map(part_of);
            if part.is_some() || is_interrupt || !is_idle {
                profile.busy += weight as f64;
                if let Some(part) = part {
                    profile.parts[part] += weight as f64;
                }
            }
        }
        (names_the_kernel && profile.busy > 0.0).then_some(profile)
    }
}
