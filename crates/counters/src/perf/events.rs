//! What the IOMMU events of each PMU family mean.

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Meaning {
    Lookups,
    Hits,
    Misses,
    PteHits,
    PteMisses,
    LevelMisses(u8),
    WalkReads,
    UnvalidatedWalkReads,
    /// DMA in units of four bytes, for one part of the stack.
    InboundWriteWords,
    InboundReadWords,
}

use Meaning::*;

/// The meaning of each event, by its name in lower case.
const NAMED: &[(&str, Meaning)] = &[
    // Intel's dmar PMU. iommu-lab gives raw uncore_iio events the same names.
    ("iotlb_lookup", Lookups),
    ("iotlb_hit", Hits),
    ("iotlb_miss", Misses),
    ("iommu_mrds", WalkReads),
    ("inbound_write_words", InboundWriteWords),
    ("inbound_read_words", InboundReadWords),
    // uncore_iio on the Skylake family.
    ("unc_iio_vtd_access.l4_page_hit", Hits),
    ("unc_iio_vtd_access.tlb_miss", Misses),
    ("unc_iio_vtd_access.l1_miss", LevelMisses(1)),
    ("unc_iio_vtd_access.l2_miss", LevelMisses(2)),
    ("unc_iio_vtd_access.l3_miss", LevelMisses(3)),
    ("unc_iio_txn_req_of_cpu.mem_read.vtd0", WalkReads),
    // uncore_iio from Ice Lake on.
    ("unc_iio_iommu0.first_lookups", Lookups),
    ("unc_iio_iommu0.misses", Misses),
    ("unc_iio_iommu1.num_mem_accesses", WalkReads),
    // AMD. A translation either hits or misses among the PTEs. The PDE events count the walk that
    // follows a miss, so adding their misses would count it twice.
    ("mem_trans_total", Lookups),
    ("mem_iommu_tlb_pte_hit", PteHits),
    ("mem_iommu_tlb_pte_mis", PteMisses),
    ("page_tbl_read_tot", UnvalidatedWalkReads),
    // Arm's SMMUv3.
    ("tlb_miss", Misses),
    ("trans_table_walk_access", UnvalidatedWalkReads),
];

/// Returns the PMU that an event such as `dmar0/iotlb_hit/` or `name[uncore_iio_2]` names, and its meaning.
pub(super) fn classify(event: &str) -> (Option<String>, Option<Meaning>) {
    let event = event.to_ascii_lowercase();
    let (pmu, terms) = match (event.split_once('/'), event.split_once('[')) {
        (Some((pmu, terms)), _) => (Some(pmu), terms.split('/').next().unwrap_or_default()),
        (None, Some((name, pmu))) => (Some(pmu.trim_end_matches(']')), name),
        (None, None) => (None, event.as_str()),
    };
    let iommu_pmus = ["dmar", "uncore_iio", "amd_iommu", "smmuv3_pmcg"];
    // Other PMUs have a `tlb_miss` too.
    if pmu.is_some_and(|pmu| !iommu_pmus.iter().any(|family| pmu.starts_with(family))) {
        return (None, None);
    }
    let raw = || pmu.filter(|pmu| pmu.starts_with("uncore_iio")).and_then(|_| by_code(terms));
    (pmu.map(Into::into), terms.split(',').find_map(by_name).or_else(raw))
}

/// Whether the event counts one device alone. dmar ignores a requester id without its switch.
pub(super) fn is_filtered(event: &str) -> bool {
    let terms = event.split('/').nth(1).unwrap_or_default();
    ["filter_requester_id_en", "devid_mask"]
        .iter()
        .any(|key| term(terms, key).is_some_and(|value| value != 0))
}

/// Whether AMD's driver counted the event, which perf also finds by its bare name.
pub(super) fn is_amd_event(event: &str) -> bool {
    let event = event.to_ascii_lowercase();
    let bare_names = ["mem_trans_total", "mem_iommu_tlb_", "mem_dte_", "page_tbl_read_"];
    event.contains("amd_iommu") || bare_names.iter().any(|name| event.starts_with(name))
}

/// Returns the number that a term such as `umask=0x20` sets.
fn term(terms: &str, key: &str) -> Option<u32> {
    let value = terms.split(',').find_map(|term| term.strip_prefix(key)?.strip_prefix('='))?;
    value.strip_prefix("0x").map_or_else(|| value.parse().ok(), |hex| u32::from_str_radix(hex, 16).ok())
}

fn by_name(name: &str) -> Option<Meaning> {
    if name.starts_with("unc_iio_data_req_of_cpu.mem_write.part") {
        return Some(InboundWriteWords);
    }
    if name.starts_with("unc_iio_data_req_of_cpu.mem_read.part") {
        return Some(InboundReadWords);
    }
    NAMED.iter().find(|(known, _)| *known == name).map(|(_, meaning)| *meaning)
}

/// Returns the meaning of a raw uncore_iio code. Event 0x41 with umask 0x04 to 0x20 is left out: it
/// counts misses on the Skylake family and other things later, and a capture does not say which CPU made
/// it.
fn by_code(terms: &str) -> Option<Meaning> {
    match (term(terms, "event")?, term(terms, "umask")?) {
        (0x40, 0x01) => Some(Lookups),
        (0x40, 0x20) => Some(Misses),
        (0x41, 0xc0) => Some(WalkReads),
        (0x83, 0x01) => Some(InboundWriteWords),
        (0x83, 0x04) => Some(InboundReadWords),
        _ => None,
    }
}

impl Meaning {
    /// Whether several events of this meaning are parts of one total.
    pub fn adds_up(self) -> bool {
        matches!(self, InboundWriteWords | InboundReadWords)
    }
}
