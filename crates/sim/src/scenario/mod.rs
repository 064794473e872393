//! A point of an experiment in the simulator's terms, or the reason why it is not modelled.

mod factors;

use std::ops::{Range, RangeInclusive};

use iommu_lab_types::{Direction, Gbps, IommuMode, Settings, Value, column};

use crate::kernel::Mechanism;
use crate::machine::{Driver, Machine};
use crate::nic::Layout;
use crate::steady_state::{RX, TX};
use crate::units::{HUGE_PAGES, PageSize};
use factors::Factors;

/// Descriptors, as mlx5 allows.
const RING: RangeInclusive<u32> = 64..=8192;
/// For all queues together. These two bound the simulator's memory.
const MOST_RING_PAGES: u32 = 1 << 21;
const MOST_HUGEPAGES: u32 = 1 << 15;
/// Beyond it TCP lives on timeouts, which are not modelled.
const MOST_INDUCED_PCT: f64 = 10.0;
/// What a machine may state under its defaults, as the tuning that its constants hold for.
const TUNING: [&str; 9] =
    ["ddio", "core_ghz", "uncore_ghz", "smt", "numa", "arfs", "moderation", "congestion", "ecn"];
/// Tuning that only keeps the generator from being the limit, which the simulated one never is.
const GENERATOR_TUNING: [&str; 6] = [
    "generator.core_ghz",
    "generator.numa",
    "generator.queues",
    "generator.rx_ring",
    "generator.tx_ring",
    "generator.lro",
];
/// IPv4, and TCP with timestamps.
pub const TCP_IP_BYTES: u32 = 52;

#[derive(Debug, Clone)]
pub struct Scenario {
    pub(crate) machine: Machine,
    pub(crate) mode: IommuMode,
    pub(crate) mechanism: Mechanism,
    pub(crate) cores: u32,
    pub(crate) queues: u32,
    pub(crate) rx_ring: u32,
    pub(crate) tx_ring: u32,
    pub(crate) offered: Option<Gbps>,
    /// The NIC holds the sender back and drops nothing.
    pub(crate) pause: bool,
    pub(crate) traffic: Traffic,
    settings: Settings,
}

#[derive(Debug, Clone, Copy)]
pub enum Traffic {
    Tcp(Tcp),
    /// DPDK sends each packet back.
    Forward {
        packet_bytes: u32,
        page_size: PageSize,
    },
}

#[derive(Debug, Clone, Copy)]
pub struct Tcp {
    pub direction: Direction,
    /// In each direction.
    pub flows: u32,
    pub mtu: u32,
    pub lro: bool,
    pub gro: bool,
    pub tso: bool,
    /// The share of received packets that the kernel discards.
    pub induced_loss: f64,
    /// For each queue; 0 takes fresh ones.
    pub pool_hugepages: u32,
}

#[derive(Clone, Copy, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
enum Workload {
    Iperf2,
    Iperf3,
    Testpmd,
}

impl Scenario {
    /// The error says why the point is unsupported.
    pub fn of(machine: &Machine, requested: &Settings) -> Result<Self, String> {
        let mut factors = Factors::new(requested, &machine.defaults);
        let mechanism = factors.name(column::KERNEL, Mechanism::Stock)?;
        let mode = mode_of(&mut factors, mechanism)?;
        let cores = factors.whole(column::CORES, machine.cpu.cores.0, 1..=machine.cpu.cores.0)?;
        let queues = factors.whole(column::QUEUES, cores, 1..=256)?;
        let workload = factors.name(column::WORKLOAD, Workload::Iperf2)?;
        let traffic = if matches!(workload, Workload::Testpmd) {
            forwarding(&mut factors, machine, mode, mechanism)?
        } else {
            Traffic::Tcp(Tcp::of(&mut factors, machine, mechanism)?)
        };
        let (rx_ring, tx_ring) =
            (factors.whole(column::RX_RING, 1024, RING)?, factors.whole(column::TX_RING, 1024, RING)?);
        let offered = factors.given(column::RATE_GBPS).and_then(|rate| rate.as_f64()).map(Gbps);
        let pause = factors.switch("pause", false)?;
        factors.only("cmdline", &[Value::text("")], "the simulator boots no kernel")?;
        factors.only(
            "reset",
            &["queues", "driver"].map(Value::text),
            "each simulated trial has new pools",
        )?;
        let untranslated = [IommuMode::Off, IommuMode::Passthrough].map(Value::text);
        factors.only("generator.iommu", &untranslated, "the simulated generator has no IOMMU")?;
        factors.only("generator.pause", &[Value::Bool(pause)], "both simulated ends have the same")?;
        TUNING.iter().for_each(|key| factors.as_tuned(key));
        for key in GENERATOR_TUNING {
            factors.given(key);
        }
        if let unread @ [first, ..] = &factors.unread()[..] {
            let tuned = machine.defaults.get(*first).filter(|_| TUNING.contains(first));
            let only = tuned
                .map(|value| format!(", and this machine's constants hold for {value}"))
                .unwrap_or_default();
            let why = format!(
                "the simulator does not model it for {workload}{only}; --unset {} runs without",
                unread.join(",")
            );
            return Err(factors.refuse(first, why));
        }
        let (machine, settings) = (machine.clone(), factors.in_force);
        let scenario = Self {
            machine,
            mode,
            mechanism,
            cores,
            queues,
            rx_ring,
            tx_ring,
            offered,
            pause,
            traffic,
            settings,
        };
        scenario.check_memory().map(|()| scenario)
    }

    /// Every factor that the trial depends on, with the defaults filled in.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// A direction's flows by number, the sending ones after the receiving. DPDK has one for each queue.
    pub(crate) fn flows(&self, way: usize) -> Range<u32> {
        let (rx, tx) = match self.traffic {
            Traffic::Tcp(Tcp { direction: Direction::Rx, flows, .. }) => (flows, 0),
            Traffic::Tcp(Tcp { direction: Direction::Tx, flows, .. }) => (0, flows),
            Traffic::Tcp(Tcp { direction: Direction::Both, flows, .. }) => (flows, flows),
            Traffic::Forward { .. } => (self.queues, 0),
        };
        if way == RX { 0..rx } else { rx..rx + tx }
    }

    pub(crate) fn all_flows(&self) -> u32 {
        self.flows(TX).end
    }

    pub(crate) fn queue_of(&self, flow: u32) -> usize {
        (flow % self.queues) as usize
    }

    /// All of a flow's work is done there.
    pub(crate) fn core_of(&self, queue: usize) -> usize {
        queue % self.cores as usize
    }

    fn check_memory(&self) -> Result<(), String> {
        let (pages, pool) = match self.traffic {
            Traffic::Tcp(tcp) => (Layout::of(self, tcp).pages, tcp.pool_hugepages),
            Traffic::Forward { .. } => (self.rx_ring + self.tx_ring, 0),
        };
        if pages * self.queues > MOST_RING_PAGES {
            Err("the rings would hold over 8 GiB, the simulator's limit; lower queues or rx_ring".into())
        } else if pool * self.queues > MOST_HUGEPAGES {
            Err(format!("pool_hugepages={pool}: the pools would hold over 64 GiB, the simulator's limit"))
        } else if pool > 0 && pool * HUGE_PAGES <= pages {
            Err(format!("pool_hugepages={pool}: a ring alone takes {pages} pages of 4 KiB"))
        } else {
            Ok(())
        }
    }
}

fn mode_of(factors: &mut Factors<'_>, mechanism: Mechanism) -> Result<IommuMode, String> {
    let mode = factors.name(column::IOMMU, IommuMode::Lazy)?;
    match mechanism.only_mode().filter(|only| mode.translates() && mode != *only) {
        None => Ok(mode),
        Some(only) if factors.is_requested(column::IOMMU) => {
            Err(factors.refuse(column::IOMMU, format_args!("kernel={mechanism} translates only as {only}")))
        }
        Some(only) => {
            factors.in_force.insert(column::IOMMU.into(), Value::text(only));
            Ok(only)
        }
    }
}

fn forwarding(
    factors: &mut Factors<'_>,
    machine: &Machine,
    mode: IommuMode,
    mechanism: Mechanism,
) -> Result<Traffic, String> {
    if mechanism != Mechanism::Stock {
        return Err(factors.refuse(column::KERNEL, "DPDK does not use the kernel's mappings"));
    }
    if mode == IommuMode::Passthrough {
        return Err(
            factors.refuse(column::IOMMU, "VFIO translates DPDK's DMA even then; the baseline is off")
        );
    }
    if machine.nic.forward_mpps.is_none() {
        return Err(factors.refuse(column::WORKLOAD, "the machine has no `forward_mpps` under [nic]"));
    }
    let both = Value::text(Direction::Both);
    factors.only(column::DIRECTION, std::slice::from_ref(&both), "testpmd sends back what it receives")?;
    factors.in_force.insert(column::DIRECTION.into(), both);
    let page_size = match factors.whole(column::MAPPING_KIB, 2048, 0..=u32::MAX)? {
        4 => PageSize::Small,
        2048 => PageSize::Huge,
        _ => return Err(factors.refuse(column::MAPPING_KIB, "the simulator has 4 and 2048")),
    };
    let packet_bytes = factors.whole(column::PACKET_BYTES, 1500, 64..=2048)?;
    if factors.is_requested(column::MTU) {
        // It only has to hold the frame, less Ethernet's header and checksum.
        factors.whole(column::MTU, 0, packet_bytes - 18..=machine.nic.max_mtu.0)?;
    }
    Ok(Traffic::Forward { packet_bytes, page_size })
}

impl Tcp {
    fn of(factors: &mut Factors<'_>, machine: &Machine, mechanism: Mechanism) -> Result<Self, String> {
        factors.only("protocol", &[Value::text("tcp")], "the simulator models TCP only")?;
        factors.in_force.insert("protocol".into(), Value::text("tcp"));
        // Either way the simulated flows are sent at an even rate.
        factors.given("pacing");
        let mtu = factors.whole(column::MTU, 1500, 68..=machine.nic.max_mtu.0)?;
        factors.only(column::GENERATOR_MTU, &[mtu.into()], "both simulated ends have the same")?;
        let direction = factors.name(column::DIRECTION, Direction::Rx)?;
        let lro = factors.switch("lro", false)?;
        if lro && machine.nic.driver != Driver::Mlx5 {
            return Err(factors.refuse("lro", format_args!("{} has no LRO", machine.nic.driver)));
        }
        let induced_pct = factors.given(column::INDUCED_DROP_PCT).and_then(|pct| pct.as_f64()).unwrap_or(0.0);
        if !(0.0..=MOST_INDUCED_PCT).contains(&induced_pct)
            || (induced_pct > 0.0 && direction == Direction::Tx)
        {
            let why = format!("the simulator drops received data only, and up to {MOST_INDUCED_PCT}%");
            return Err(factors.refuse(column::INDUCED_DROP_PCT, why));
        }
        let pool_hugepages = if mechanism == Mechanism::Hpa {
            factors.whole(column::POOL_HUGEPAGES, 0, 0..=MOST_HUGEPAGES)?
        } else {
            factors
                .only(column::POOL_HUGEPAGES, &[0.into()], "only kernel=hpa has such a pool")
                .map(|()| 0)?
        };
        Ok(Self {
            direction,
            flows: factors.whole(column::FLOWS, 1, 1..=8192)?,
            mtu,
            lro,
            gro: factors.switch("gro", true)?,
            tso: factors.switch("tso", true)?,
            induced_loss: induced_pct / 100.0,
            pool_hugepages,
        })
    }

    /// The payload of a full packet.
    pub fn mss(self) -> u32 {
        self.mtu - TCP_IP_BYTES
    }
}
