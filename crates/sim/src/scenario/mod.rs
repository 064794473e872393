//! A point of an experiment in the simulator's terms, or the reason why it is not modelled.

mod reader;

use std::ops::{Range, RangeInclusive};

use iommu_lab_types::{Direction, Gbps, IommuMode, Protocol, Reset, Role, Settings, Value, column};

use crate::direction::OneWay;
use crate::kernel::Mechanism;
use crate::machine::{Driver, Machine};
use crate::nic::Layout;
use crate::units::{HUGE_PAGES, PageSize};
use reader::FactorReader;

/// The sizes that mlx5 allows for a ring.
const RING_DESCRIPTORS: RangeInclusive<u32> = 64..=8192;
/// These two limits are for all queues together, and bound the simulator's memory.
const MAX_RING_PAGES: u32 = 1 << 21;
const MAX_HUGEPAGES: u32 = 1 << 15;
/// With more loss than this, TCP recovers mostly by timeouts, which are not modelled.
const MAX_INDUCED_PCT: f64 = 10.0;
/// Tuning that is not modelled. A machine file may state the values that its constants were found with.
const CALIBRATED_TUNING: [&str; 9] = [
    column::DDIO,
    column::CORE_GHZ,
    column::UNCORE_GHZ,
    column::SMT,
    column::NUMA,
    column::ARFS,
    column::MODERATION,
    column::CONGESTION,
    column::ECN,
];
/// Tuning that only keeps a generator from being the limit, which the simulated one never is.
const GENERATOR_TUNING: [&str; 6] =
    [column::CORE_GHZ, column::NUMA, column::QUEUES, column::RX_RING, column::TX_RING, column::LRO];
/// The headers of IPv4, and of TCP with timestamps.
pub const TCP_IP_BYTES: u32 = 52;
/// Ethernet's header and checksum.
const FRAMING_BYTES: u32 = 18;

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
    /// With pause frames, the NIC holds the sender back and drops nothing.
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
    /// The flows in each direction.
    pub flows: u32,
    pub mtu: u32,
    pub lro: bool,
    pub gro: bool,
    pub tso: bool,
    /// The share of received packets that the kernel discards.
    pub induced_loss: f64,
    /// The hugepages that each queue recycles. With 0 it takes fresh ones.
    pub pool_hugepages: u32,
}

/// The workloads that the simulator has a model of.
#[derive(Clone, Copy, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
enum ModelledWorkload {
    Iperf2,
    Iperf3,
    Testpmd,
}

impl Scenario {
    /// Returns the scenario of a point on a machine. The error says why the point is unsupported.
    pub fn of(machine: &Machine, requested: &Settings) -> Result<Self, String> {
        let mut factors = FactorReader::new(requested, &machine.defaults);
        let mechanism = factors.name(column::KERNEL)?;
        let mode = mode_of(&mut factors, mechanism)?;
        let cores = factors.whole_or(column::CORES, machine.cpu.cores.0, 1..=machine.cpu.cores.0)?;
        let queues = factors.whole_or(column::QUEUES, cores, 1..=256)?;
        let workload = factors.name(column::WORKLOAD)?;
        let traffic = match workload {
            ModelledWorkload::Iperf2 | ModelledWorkload::Iperf3 => {
                Traffic::Tcp(Tcp::of(&mut factors, machine, mechanism)?)
            }
            ModelledWorkload::Testpmd => forwarding(&mut factors, machine, mode, mechanism)?,
        };
        let rx_ring = factors.whole_within(column::RX_RING, RING_DESCRIPTORS)?;
        let tx_ring = factors.whole_within(column::TX_RING, RING_DESCRIPTORS)?;
        let offered = factors.given(column::RATE_GBPS).and_then(|rate| rate.as_f64()).map(Gbps);
        let pause = factors.switch(column::PAUSE)?;
        allow_what_changes_nothing(&mut factors, pause)?;
        refuse_unread(&factors, machine, workload)?;
        let scenario = Self {
            machine: machine.clone(),
            mode,
            mechanism,
            cores,
            queues,
            rx_ring,
            tx_ring,
            offered,
            pause,
            traffic,
            settings: factors.into_settings(),
        };
        scenario.check_memory()?;
        Ok(scenario)
    }

    /// Returns every factor that the trial depends on, with the defaults filled in.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Returns the numbers of one direction's flows. The sending flows follow the receiving ones.
    /// DPDK has one flow for each queue.
    pub(crate) fn flows(&self, one_way: OneWay) -> Range<u32> {
        let (rx, tx) = match self.traffic {
            Traffic::Tcp(Tcp { direction: Direction::Rx, flows, .. }) => (flows, 0),
            Traffic::Tcp(Tcp { direction: Direction::Tx, flows, .. }) => (0, flows),
            Traffic::Tcp(Tcp { direction: Direction::Both, flows, .. }) => (flows, flows),
            Traffic::Forward { .. } => (self.queues, 0),
        };
        if one_way == OneWay::Rx { 0..rx } else { rx..rx + tx }
    }

    pub(crate) fn all_flows(&self) -> u32 {
        self.flows(OneWay::Tx).end
    }

    pub(crate) fn queue_of(&self, flow: u32) -> usize {
        (flow % self.queues) as usize
    }

    /// Returns the core that does all the work of a queue's flows.
    pub(crate) fn core_of(&self, queue: usize) -> usize {
        queue % self.cores as usize
    }

    fn check_memory(&self) -> Result<(), String> {
        let (pages, pool) = match self.traffic {
            Traffic::Tcp(tcp) => (Layout::of(self, tcp).pages, tcp.pool_hugepages),
            Traffic::Forward { .. } => (self.rx_ring + self.tx_ring, 0),
        };
        if pages * self.queues > MAX_RING_PAGES {
            Err("the rings would hold over 8 GiB, the simulator's limit; lower queues or rx_ring".into())
        } else if pool * self.queues > MAX_HUGEPAGES {
            Err(format!("pool_hugepages={pool}: the pools would hold over 64 GiB, the simulator's limit"))
        } else if pool > 0 && pool * HUGE_PAGES <= pages {
            Err(format!("pool_hugepages={pool}: a ring alone takes {pages} pages of 4 KiB"))
        } else {
            Ok(())
        }
    }
}

/// Accepts the factors that are not modelled, where their values make no difference.
fn allow_what_changes_nothing(factors: &mut FactorReader<'_>, pause: bool) -> Result<(), String> {
    let on_generator = |factor| Role::Generator.key(factor);
    factors.allow_only(column::CMDLINE, &[Value::text("")], "the simulator boots no kernel")?;
    let resets = [Reset::Queues, Reset::Driver].map(Value::text);
    factors.allow_only(column::RESET, &resets, "each simulated trial has new pools")?;
    let untranslated = [IommuMode::Off, IommuMode::Passthrough].map(Value::text);
    factors.allow_only(
        &on_generator(column::IOMMU),
        &untranslated,
        "the simulated generator has no IOMMU",
    )?;
    factors.allow_only(
        &on_generator(column::PAUSE),
        &[Value::Bool(pause)],
        "both simulated ends have the same",
    )?;
    for factor in CALIBRATED_TUNING {
        factors.allow_as_calibrated(factor);
    }
    for factor in GENERATOR_TUNING {
        factors.given(&on_generator(factor));
    }
    Ok(())
}

/// Fails if the point names a factor that nothing has read, since the trial would then have a false label.
fn refuse_unread(
    factors: &FactorReader<'_>,
    machine: &Machine,
    workload: ModelledWorkload,
) -> Result<(), String> {
    let unread = factors.unread();
    let Some(first) = unread.first() else { return Ok(()) };
    let calibration = match machine.defaults.get(*first) {
        Some(value) if CALIBRATED_TUNING.contains(first) => {
            format!(", and this machine's constants hold for {value}")
        }
        _ => String::new(),
    };
    let keys = unread.join(",");
    let why =
        format!("the simulator does not model it for {workload}{calibration}; --unset {keys} runs without");
    Err(factors.refuse(first, why))
}

/// Returns the IOMMU's mode. A mechanism that has only one translating mode takes that, unless the point names another.
fn mode_of(factors: &mut FactorReader<'_>, mechanism: Mechanism) -> Result<IommuMode, String> {
    let mode: IommuMode = factors.name(column::IOMMU)?;
    match mechanism.only_mode().filter(|only| mode.translates() && mode != *only) {
        None => Ok(mode),
        Some(only) if factors.is_requested(column::IOMMU) => {
            Err(factors.refuse(column::IOMMU, format_args!("kernel={mechanism} translates only as {only}")))
        }
        Some(only) => {
            factors.record(column::IOMMU, Value::text(only));
            Ok(only)
        }
    }
}

fn forwarding(
    factors: &mut FactorReader<'_>,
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
    factors.allow_only(
        column::DIRECTION,
        std::slice::from_ref(&both),
        "testpmd sends back what it receives",
    )?;
    factors.record(column::DIRECTION, both);
    let page_size = match factors.whole(column::MAPPING_KIB)? {
        4 => PageSize::Small,
        2048 => PageSize::Huge,
        _ => return Err(factors.refuse(column::MAPPING_KIB, "the simulator has 4 and 2048")),
    };
    let packet_bytes = factors.whole_within(column::PACKET_BYTES, 64..=2048)?;
    if factors.is_requested(column::MTU) {
        // The MTU only has to hold the frame's payload.
        factors.whole_within(column::MTU, packet_bytes - FRAMING_BYTES..=machine.nic.max_mtu.0)?;
    }
    Ok(Traffic::Forward { packet_bytes, page_size })
}

impl Tcp {
    fn of(factors: &mut FactorReader<'_>, machine: &Machine, mechanism: Mechanism) -> Result<Self, String> {
        factors.allow_only(
            column::PROTOCOL,
            &[Value::text(Protocol::Tcp)],
            "the simulator models TCP only",
        )?;
        factors.record(column::PROTOCOL, Value::text(Protocol::Tcp));
        // Whatever paces them, the simulated flows are sent at an even rate.
        factors.given(column::PACING);
        let mtu = factors.whole_within(column::MTU, 68..=machine.nic.max_mtu.0)?;
        factors.allow_only(column::GENERATOR_MTU, &[mtu.into()], "both simulated ends have the same")?;
        let direction: Direction = factors.name(column::DIRECTION)?;
        let lro = factors.switch(column::LRO)?;
        if lro && machine.nic.driver != Driver::Mlx5 {
            return Err(factors.refuse(column::LRO, format_args!("{} has no LRO", machine.nic.driver)));
        }
        let induced_pct = factors.given(column::INDUCED_DROP_PCT).and_then(|pct| pct.as_f64()).unwrap_or(0.0);
        if !(0.0..=MAX_INDUCED_PCT).contains(&induced_pct)
            || (induced_pct > 0.0 && direction == Direction::Tx)
        {
            let why = format!("the simulator drops received data only, and up to {MAX_INDUCED_PCT}%");
            return Err(factors.refuse(column::INDUCED_DROP_PCT, why));
        }
        let pool_hugepages = if mechanism == Mechanism::Hpa {
            factors.whole_within(column::POOL_HUGEPAGES, 0..=MAX_HUGEPAGES)?
        } else {
            factors.allow_only(column::POOL_HUGEPAGES, &[0.into()], "only kernel=hpa has such a pool")?;
            0
        };
        Ok(Self {
            direction,
            flows: factors.whole(column::FLOWS)?,
            mtu,
            lro,
            gro: factors.switch(column::GRO)?,
            tso: factors.switch(column::TSO)?,
            induced_loss: induced_pct / 100.0,
            pool_hugepages,
        })
    }

    /// Returns the payload of a full packet.
    pub fn mss(self) -> u32 {
        self.mtu - TCP_IP_BYTES
    }
}
