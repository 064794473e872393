//! The physical parameters of a simulated machine. docs/simulator.md says what each means.

mod bounded;
mod file;
#[cfg(test)]
pub mod tests;

use iommu_lab_types::{Facts, Settings};
use serde::{Deserialize, Serialize};

use bounded::{Entries, NonNegative, Positive, Whole};
pub use file::{DEFAULT_PRESET, MachineError, PRESETS, preset_text};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Machine {
    /// The preset that gives what the file leaves out.
    pub base: Option<String>,
    #[serde(default)]
    pub description: String,
    pub(crate) cpu: Cpu,
    pub(crate) iommu: Iommu,
    pub(crate) latency: Latency,
    pub(crate) nic: Nic,
    pub(crate) network: Network,
    pub(crate) kernel: Kernel,
    pub(crate) cycles: Cycles,
    /// The values of the factors that an experiment leaves alone.
    #[serde(default)]
    pub defaults: Settings,
}

macro_rules! sections {
    ($($name:ident { $($(#[$doc:meta])* $field:ident: $kind:ty,)* })*) => {$(
        #[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name { $($(#[$doc])* pub $field: $kind,)* }
    )*};
}

/// A cost in cycles.
type Cost = NonNegative<1_000_000>;

sections! {
    Cpu {
        cores: Whole<1, 256>,
        ghz: Positive<100>,
    }
    Iommu {
        iotlb_entries: Entries,
        l1_entries: Entries,
        l2_entries: Entries,
        l3_entries: Entries,
        invalidation_reach: InvalidationReach,
    }
    Latency {
        rx_l0_ns: Positive<100_000>,
        rx_lm_ns: NonNegative<100_000>,
        tx_l0_ns: Positive<100_000>,
        tx_lm_ns: NonNegative<100_000>,
    }
    Nic {
        driver: Driver,
        link_gbps: Positive<10_000>,
        buffer_kib: Positive<1_000_000>,
        max_mtu: Whole<1500, 16_000>,
        /// Absent where nothing is known of DPDK on this machine.
        forward_mpps: Option<Positive<10_000>>,
    }
    Network {
        rtt_us: Positive<1_000_000>,
        in_flight_kib: Positive<10_000_000>,
    }
    Kernel {
        iova_caches: bool,
        recycles_mappings: bool,
        flush_entries: Whole<1, 65_536>,
        flush_timeout_ms: Positive<10_000>,
        stuck_pct: NonNegative<50>,
    }
    Cycles {
        packet: Cost,
        segment: Cost,
        kib: Cost,
        shared_core_kib: Cost,
        forward: Cost,
        map: Cost,
        unmap: Cost,
        invalidate: Cost,
        defer: Cost,
        cached_alloc: Cost,
        cached_free: Cost,
        tree_alloc: Cost,
        tree_alloc_lazy: Cost,
        tree_free: Cost,
        passthrough: Cost,
        ring_entry: Cost,
        ring_flush: Cost,
    }
}

/// Which entries of the page-table caches an invalidation of some addresses removes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum InvalidationReach {
    Range,
    All,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Driver {
    Mlx5,
    Ice,
    Mlx4,
}

impl Machine {
    /// Returns every value that a result depends on, as `section.key`.
    pub fn facts(&self) -> Facts {
        let sections = toml::Table::try_from(self).unwrap_or_default();
        let sections = sections.iter().filter_map(|(name, section)| Some((name, section.as_table()?)));
        let fact = |section: &str, (key, value): (&String, &toml::Value)| {
            let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
            (format!("{section}.{key}"), text.strip_suffix(".0").unwrap_or(&text).to_owned())
        };
        sections.flat_map(|(name, section)| section.iter().map(move |entry| fact(name, entry))).collect()
    }
}
