//! Splits perf's samples into the parts of mapping and unmapping that the rIOMMU paper's Table 1 has.

use indexmap::IndexMap;

/// Each part, with how the names of its functions begin in Linux 4 to 6.
const PARTS: [(&str, &[&str]); 8] = [
    (
        "iotlb_inv",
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
    ("iova_alloc", &["alloc_iova", "iommu_dma_alloc_iova", "intel_alloc_iova"]),
    ("iova_find", &["find_iova", "private_find_iova"]),
    ("iova_free", &["free_iova", "__free_iova"]),
    ("map_page_table", &["iommu_map", "_iommu_map", "__iommu_map", "__domain_mapping", "domain_pfn_mapping"]),
    ("unmap_page_table", &["iommu_unmap", "__iommu_unmap", "domain_unmap"]),
    ("map_other", &["iommu_dma_map", "__iommu_dma_map", "intel_map_", "__intel_map_single"]),
    ("unmap_other", &["iommu_dma_unmap", "__iommu_dma_unmap", "intel_unmap", "fq_flush", "fq_ring_free"]),
];
/// The idle loop also takes interrupts, and those are work.
const IDLE: [&str; 2] = ["do_idle", "cpu_startup_entry"];
const INTERRUPTS: [&str; 5] =
    ["__do_softirq", "handle_softirqs", "net_rx_action", "common_interrupt", "do_IRQ"];

/// In the unit of the sampled event.
#[derive(Debug, Clone, PartialEq)]
pub struct Profile {
    /// All but idling.
    pub busy: f64,
    pub parts: IndexMap<&'static str, f64>,
}

impl Profile {
    /// From lines of a weight and a call chain, the innermost function first. `None` if no kernel
    /// function is named, since every part would then read as zero.
    pub fn of(stacks: &str) -> Option<Self> {
        let mut profile = Self { busy: 0.0, parts: PARTS.iter().map(|(part, _)| (*part, 0.0)).collect() };
        let mut names_the_kernel = false;
        for line in stacks.lines() {
            let mut words = line.split_whitespace();
            let Some(weight) = words.next().and_then(|weight| weight.parse::<u64>().ok()) else { continue };
            let has = |names: &[&str]| words.clone().any(|function| names.contains(&function));
            let (is_idle, is_interrupt) = (has(&IDLE), has(&INTERRUPTS));
            names_the_kernel |= is_idle || is_interrupt;
            let part_of = |function: &str| {
                PARTS.iter().position(|(_, starts)| starts.iter().any(|start| function.starts_with(start)))
            };
            let part = words.find_map(part_of);
            if part.is_some() || is_interrupt || !is_idle {
                profile.busy += weight as f64;
                part.into_iter().for_each(|part| profile.parts[part] += weight as f64);
            }
        }
        (names_the_kernel && profile.busy > 0.0).then_some(profile)
    }
}
