//! The table of how each factor of a host takes effect.
//!
//! Undoing needs no entry here. The NIC's whole state, each knob and each boot are journalled before they change.

use iommu_lab_types::{Value, column};

use super::{Target, feature, kernel, network, nic, processor};
use crate::host::{Host, Nic, NicSettings, Setting};

/// Edits the NIC's wanted settings, or says why this NIC cannot give the value.
type SetOnNic = fn(&mut NicSettings, &Nic, &Value) -> Result<(), String>;
/// Returns the settings of a host that give the value, or says why this host cannot give it.
pub type HostSettings = fn(&Target<'_>, &Value) -> Result<Vec<Setting>, String>;
/// Returns the kernel modules that the host needs for the value.
type Modules = fn(&Host, &Value) -> Vec<String>;

/// How a factor takes effect, which also decides what it costs to change.
pub enum Effect {
    /// The host boots with it.
    Boot,
    /// It is one of the NIC's settings. `read` returns the value that is in force.
    Nic { set: SetOnNic, read: fn(&Nic) -> Option<Value> },
    /// The same for a family, whose functions are also given the member's name.
    NicFamily {
        set: fn(&mut NicSettings, &Nic, &str, &Value) -> Result<(), String>,
        read: fn(&Nic, &str) -> Option<Value>,
    },
    /// It sets knobs of the host, each of which is read back by itself.
    Host(HostEffect),
    /// The workload binds the NIC to this driver for each trial.
    DriverBinding,
    /// It chooses the CPUs that the host's workload and interrupts run on.
    Placement,
}

pub struct HostEffect {
    pub reach: Reach,
    pub settings: HostSettings,
    pub modules: Option<Modules>,
    /// What the NIC must be given for the host's settings to work.
    pub prepare_nic: Option<SetOnNic>,
}

/// How far a change of the host is felt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// By the traffic of the NIC under test.
    Nic,
    /// Within the host's network namespace.
    Network,
    /// By everything on the machine.
    Machine,
}

const fn on_host(reach: Reach, settings: HostSettings) -> Effect {
    Effect::Host(HostEffect { reach, settings, modules: None, prepare_nic: None })
}

const fn on_host_with_modules(reach: Reach, settings: HostSettings, modules: Modules) -> Effect {
    Effect::Host(HostEffect { reach, settings, modules: Some(modules), prepare_nic: None })
}

pub static EFFECTS: &[(&str, Effect)] = &[
    (column::IOMMU, Effect::Boot),
    (column::KERNEL, Effect::Boot),
    (column::CMDLINE, Effect::Boot),
    (column::MTU, Effect::Nic { set: nic::set_mtu, read: nic::read_mtu }),
    (column::LRO, Effect::Nic { set: nic::set_lro, read: nic::read_lro }),
    (column::GRO, Effect::Nic { set: nic::set_gro, read: nic::read_gro }),
    (column::TSO, Effect::Nic { set: nic::set_tso, read: nic::read_tso }),
    (column::FEATURE, Effect::NicFamily { set: feature::set, read: feature::read }),
    (column::PAUSE, Effect::Nic { set: nic::set_pause, read: nic::read_pause }),
    (column::RX_RING, Effect::Nic { set: nic::set_rx_ring, read: nic::read_rx_ring }),
    (column::TX_RING, Effect::Nic { set: nic::set_tx_ring, read: nic::read_tx_ring }),
    (column::QUEUES, Effect::Nic { set: nic::set_queues, read: nic::read_queues }),
    (column::CORES, Effect::Placement),
    (column::DDIO, on_host(Reach::Machine, processor::ddio)),
    (column::CORE_GHZ, on_host(Reach::Machine, processor::core_ghz)),
    (
        column::UNCORE_GHZ,
        on_host_with_modules(Reach::Machine, processor::uncore_ghz, processor::uncore_modules),
    ),
    (column::SMT, on_host(Reach::Machine, processor::smt)),
    (column::NUMA, Effect::Placement),
    (column::IRQ_AFFINITY, Effect::Placement),
    (
        column::ARFS,
        Effect::Host(HostEffect {
            reach: Reach::Nic,
            settings: network::arfs,
            modules: None,
            prepare_nic: Some(network::enable_ntuple_filters),
        }),
    ),
    (column::MODERATION, Effect::Nic { set: network::set_moderation, read: network::read_moderation }),
    (column::SPEED_GBPS, on_host(Reach::Nic, network::speed)),
    (
        column::CONGESTION,
        on_host_with_modules(Reach::Network, network::congestion, network::congestion_modules),
    ),
    (column::ECN, on_host(Reach::Network, network::ecn)),
    (column::INDUCED_DROP_PCT, on_host_with_modules(Reach::Nic, network::drops, network::drop_modules)),
    (column::HUGEPAGES, on_host(Reach::Machine, kernel::hugepages)),
    (column::SYSCTL, on_host(Reach::Machine, kernel::sysctl)),
    (
        column::PRIVATE_FLAG,
        Effect::NicFamily { set: network::set_private_flag, read: network::read_private_flag },
    ),
    (column::MODULE, Effect::Boot),
    (column::DPDK_DRIVER, Effect::DriverBinding),
];

#[cfg(test)]
mod tests {
    use iommu_lab_types::catalogue::FACTORS;
    use itertools::Itertools;

    use super::*;

    /// A factor without an effect would be a label that nothing makes true.
    #[test]
    fn each_factor_of_a_host_has_exactly_one_effect() {
        let of_hosts = FACTORS.iter().filter(|factor| factor.is_per_host()).map(|factor| factor.name);
        let with_effect = EFFECTS.iter().map(|(name, _)| *name);
        assert_eq!(with_effect.sorted().collect_vec(), of_hosts.sorted().collect_vec());
    }

    #[test]
    fn the_help_says_which_factors_take_a_reboot() {
        for factor in FACTORS {
            let is_set_at_boot =
                EFFECTS.iter().any(|(name, effect)| *name == factor.name && matches!(effect, Effect::Boot));
            assert_eq!(factor.help.contains("takes a reboot"), is_set_at_boot, "{}", factor.name);
        }
    }
}
