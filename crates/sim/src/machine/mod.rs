//! The physical parameters of a simulated machine. docs/simulator.md says what each means.

mod bounded;
mod checked;
mod file;
#[cfg(test)]
pub mod tests;

use iommu_lab_types::{Facts, Settings, Value, column, did_you_mean};
use serde::{Deserialize, Serialize};

use bounded::{Entries, NonNegative, Positive, Whole};
pub use checked::{Calibration, CheckedPoints, ErrorPct, MODELLED, Standing};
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
    pub(crate) pcie: Pcie,
    pub(crate) nic: Nic,
    pub(crate) disk: Disk,
    pub(crate) network: Network,
    pub(crate) kernel: Kernel,
    pub(crate) cycles: Cycles,
    /// The values of the factors that an experiment leaves alone.
    #[serde(default)]
    pub defaults: Settings,
    /// What `iommu-lab calibrate` fitted it to.
    #[serde(default, skip_serializing)]
    pub calibration: Option<Calibration>,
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
        iotlb_when_full: WhenFull,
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
    Pcie {
        /// If it is absent, the slot is of the first generation that carries the link.
        generation: Option<Whole<1, 6>>,
        lanes: Whole<1, 32>,
    }
    Disk {
        read_gbps: Positive<10_000>,
        requests_per_s: Positive<1_000_000_000>,
        latency_us: Positive<1_000_000>,
        drain_ns: NonNegative<1_000_000>,
    }
    Nic {
        driver: Driver,
        default_queues: Whole<1, 256>,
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
        invalidation_hint: bool,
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
        redis_request: Cost,
        nginx_request: Cost,
        memcached_request: Cost,
        disk_request: Cost,
        disk_kib: Cost,
    }
}

/// What the IOTLB does to make room.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WhenFull {
    /// It evicts the least recently used entry of a set.
    Evict,
    /// It drops every entry, as QEMU's does.
    Empty,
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
    E1000e,
}

/// The keys that a machine may lack.
const OPTIONAL_KEYS: [&str; 2] = ["pcie.generation", "nic.forward_mpps"];

impl Machine {
    /// Returns this machine with another value for `section.key`. The error says what is wrong with either.
    pub fn with(&self, name: &str, value: &Value) -> Result<Self, String> {
        let facts = self.facts();
        let known = facts
            .keys()
            .map(String::as_str)
            .filter(|known| !known.starts_with("defaults."))
            .chain(OPTIONAL_KEYS);
        let Some((section, key)) = name.split_once('.').filter(|_| known.clone().any(|known| known == name))
        else {
            return Err(match did_you_mean(name, known) {
                Some(near) => format!("a machine has no `{name}`; did you mean `{near}`?"),
                None => format!("a machine has no `{name}`; docs/simulator.md lists its keys"),
            });
        };
        // A factor keeps `2.0` and `on` as words, since it does not know the key's type.
        let value = match value.as_str().map(str::to_lowercase).as_deref() {
            Some("on" | "yes" | "true") => Value::Bool(true),
            Some("off" | "no" | "false") => Value::Bool(false),
            Some(word) => word.parse().map_or_else(|_| Value::text(word), Value::number),
            None => value.clone(),
        };
        let mut table = toml::Table::try_from(self).map_err(|error| error.to_string())?;
        if let Some(toml::Value::Table(section)) = table.get_mut(section) {
            section.insert(key.into(), toml::Value::try_from(value).map_err(|error| error.to_string())?);
        }
        let changed: Self = table.try_into().map_err(|error| MachineError::from(error).problem)?;
        Ok(Self { calibration: self.calibration.clone(), ..changed })
    }

    /// Raises its cores and its largest MTU to those that were seen in use, and keeps its default within its cores.
    pub fn make_room_for(&mut self, cores: u32, mtu: u32) {
        self.cpu.cores = f64::from(cores.max(self.cpu.cores.0)).try_into().unwrap_or(self.cpu.cores);
        self.nic.max_mtu = f64::from(mtu.max(self.nic.max_mtu.0)).try_into().unwrap_or(self.nic.max_mtu);
        if let Some(default) = self.defaults.get_mut(column::CORES)
            && default.as_u32().is_some_and(|count| count > self.cpu.cores.0)
        {
            *default = self.cpu.cores.0.into();
        }
    }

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
