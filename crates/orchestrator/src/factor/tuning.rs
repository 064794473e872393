//! The factors that tune a host.

use iommu_lab_types::{Value, column};

use super::{Effect, Factor, Kind, Reach, kernel, network, processor};
use crate::host::{Host, Nic, Setting};

pub const SMT: &str = "smt";
pub const CORE_GHZ: &str = "core_ghz";
pub const UNCORE_GHZ: &str = "uncore_ghz";
pub const NUMA: &str = "numa";
pub const IRQ_AFFINITY: &str = "irq_affinity";
pub const ARFS: &str = "arfs";
pub const CONGESTION: &str = "congestion";
pub const HUGEPAGES: &str = "hugepages";
pub const SYSCTL: &str = "sysctl.NAME";
pub const MODULE: &str = "module.MODULE.NAME";

const GHZ: Kind = Kind::NumberOr { min: 0.1, max: 10.0, word: "max" };

/// What a factor's settings are worked out from.
pub struct Target<'a> {
    pub host: &'a Host,
    /// As last read.
    pub nic: &'a Nic,
    /// As it was before the run.
    pub found: &'a Nic,
    /// What the key has in the place of `NAME`.
    pub member: &'a str,
}

/// The settings that make a value true, or why this host cannot give it.
pub type Tuner = fn(&Target<'_>, &Value) -> Result<Vec<Setting>, String>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Node {
    Local,
    Remote,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum IrqAffinity {
    Workload,
    Spare,
    Local,
    Remote,
}

const fn own(reach: Reach, tune: Tuner) -> Effect {
    Effect::Host { both_ends: false, reach, tune }
}

const fn shared(reach: Reach, tune: Tuner) -> Effect {
    Effect::Host { both_ends: true, reach, tune }
}

pub static TUNING: &[Factor] = &[
    Factor {
        name: "ddio",
        help: "Whether the NIC's writes go to the last-level cache; Skylake-family Xeons only",
        kind: Kind::Switch,
        effect: own(Reach::Machine, processor::ddio),
    },
    Factor {
        name: CORE_GHZ,
        help: "Holds every core at this frequency",
        kind: GHZ,
        effect: own(Reach::Machine, processor::core_ghz),
    },
    Factor {
        name: UNCORE_GHZ,
        help: "Holds every uncore at this frequency; Intel only",
        kind: GHZ,
        effect: own(Reach::Machine, processor::uncore_ghz),
    },
    Factor {
        name: SMT,
        help: "Simultaneous multithreading",
        kind: Kind::Switch,
        effect: own(Reach::Machine, processor::smt),
    },
    Factor {
        name: NUMA,
        help: "Confines the workload to the NIC's node, or to another",
        kind: Kind::OneOf(<Node as strum::VariantNames>::VARIANTS),
        effect: Effect::Placement,
    },
    Factor {
        name: IRQ_AFFINITY,
        help: "Puts the NIC's interrupts on the workload's CPUs, the rest of the NIC's node, all of it, or another node",
        kind: Kind::OneOf(<IrqAffinity as strum::VariantNames>::VARIANTS),
        effect: Effect::Placement,
    },
    Factor {
        name: ARFS,
        help: "Accelerated receive flow steering",
        kind: Kind::Switch,
        effect: own(Reach::Nic, network::arfs),
    },
    Factor {
        name: "moderation",
        help: "Microseconds that a receive interrupt may be delayed",
        kind: Kind::NumberOr { min: 0.0, max: 100_000.0, word: network::ADAPTIVE },
        effect: Effect::Nic {
            both_ends: false,
            set: network::set_moderation,
            read: network::read_moderation,
        },
    },
    Factor {
        name: column::SPEED_GBPS,
        help: "The link's speed, on both ends",
        kind: Kind::Number { min: 0.01, max: 10_000.0 },
        effect: shared(Reach::Nic, network::speed),
    },
    Factor {
        name: CONGESTION,
        help: "TCP's congestion control, such as cubic or dctcp, on both ends",
        kind: Kind::Name,
        effect: shared(Reach::Network, network::congestion),
    },
    Factor {
        name: "ecn",
        help: "Whether TCP asks for explicit congestion notification, on both ends",
        kind: Kind::Switch,
        effect: shared(Reach::Network, network::ecn),
    },
    Factor {
        name: column::INDUCED_DROP_PCT,
        help: "Received TCP and UDP packets that the kernel discards on purpose",
        kind: Kind::Number { min: 0.0, max: 100.0 },
        effect: own(Reach::Nic, network::drops),
    },
    Factor {
        name: HUGEPAGES,
        help: "Pages of 2 MiB that are reserved on the NIC's node",
        kind: Kind::Whole { min: 0, max: 1 << 22 },
        effect: own(Reach::Machine, kernel::hugepages),
    },
    Factor {
        name: SYSCTL,
        help: "Any sysctl: sysctl.net.core.rmem_max",
        kind: Kind::Any,
        effect: own(Reach::Machine, kernel::sysctl),
    },
    Factor {
        name: "private_flag.NAME",
        help: "Any flag of `ethtool --show-priv-flags`: private_flag.rx_striding_rq",
        kind: Kind::Switch,
        effect: Effect::PrivateFlag,
    },
    Factor {
        name: MODULE,
        help: "Any module parameter that sysfs shows: module.e1000e.copybreak; takes a reboot",
        kind: Kind::Word,
        effect: Effect::Boot,
    },
];

/// The modules that a factor needs before its settings can be worked out.
pub fn modules(name: &str, value: &Value, host: &Host) -> Vec<String> {
    let tunables = &host.machine.tunables;
    match name {
        UNCORE_GHZ if tunables.uncore.is_empty() && host.machine.intel_model.is_some() => {
            vec!["intel_uncore_frequency".into()]
        }
        CONGESTION if !tunables.congestions.contains(&value.to_string()) => vec![format!("tcp_{value}")],
        column::INDUCED_DROP_PCT if value.as_f64() > Some(0.0) => {
            vec!["nf_tables".into(), "nft_numgen".into()]
        }
        _ => Vec::new(),
    }
}
