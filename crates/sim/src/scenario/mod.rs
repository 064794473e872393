//! A point of an experiment in the simulator's terms, or the reason why it is not modelled.

mod reader;
mod traffic;

use std::ops::{Range, RangeInclusive};

use iommu_lab_types::{Direction, Gbps, IommuMode, Reset, Role, Settings, Value, column};

use crate::direction::OneWay;
use crate::kernel::Mechanism;
use crate::machine::{Machine, Standing};
use crate::nic::Layout;
use crate::units::HUGE_PAGES;
use reader::FactorReader;
use traffic::ModelledWorkload;
pub use traffic::{Reads, TCP_IP_BYTES, Tcp, Traffic};

/// The sizes that mlx5 allows for a ring.
const RING_DESCRIPTORS: RangeInclusive<u32> = 64..=8192;
/// These two limits are for all queues together, and bound the simulator's memory.
const MAX_RING_PAGES: u32 = 1 << 21;
const MAX_HUGEPAGES: u32 = 1 << 15;
/// Tuning that is not modelled. A machine file may state the values that its constants were found with.
pub const CALIBRATED_TUNING: [&str; 9] = [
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

#[derive(Debug, Clone)]
pub struct Scenario {
    pub(crate) machine: Machine,
    pub(crate) mode: IommuMode,
    pub(crate) mechanism: Mechanism,
    pub(crate) cores: u32,
    pub(crate) queues: u32,
    /// The queues whose rings the driver fills. Those past `queues` stay idle.
    pub(crate) filled_queues: u32,
    pub(crate) rx_ring: u32,
    pub(crate) tx_ring: u32,
    pub(crate) offered: Option<Gbps>,
    /// With pause frames, the NIC holds the sender back and drops nothing.
    pub(crate) pause: bool,
    pub(crate) traffic: Traffic,
    settings: Settings,
    /// The tuning that the point names, and that a calibrated machine takes without modelling it.
    unmodelled: Vec<String>,
}

/// What to do with a factor that the point's workload does not have.
#[derive(Clone, Copy, PartialEq)]
enum Unread {
    Refuse,
    Ignore,
}

/// How the device's queues are set up.
#[derive(Default)]
struct Rings {
    queues: u32,
    filled_queues: u32,
    rx_ring: u32,
    tx_ring: u32,
    pause: bool,
}

impl Rings {
    fn of_a_nic(factors: &mut FactorReader<'_>, machine: &Machine, cores: u32) -> Result<Self, String> {
        let has_own_queues = factors.given(column::QUEUES).is_some();
        let queues = factors.whole_or(column::QUEUES, cores, 1..=256)?;
        Ok(Self {
            queues,
            filled_queues: if has_own_queues { queues } else { queues.max(machine.nic.default_queues.0) },
            rx_ring: factors.whole_within(column::RX_RING, RING_DESCRIPTORS)?,
            tx_ring: factors.whole_within(column::TX_RING, RING_DESCRIPTORS)?,
            pause: factors.switch(column::PAUSE)?,
        })
    }
}

impl Scenario {
    /// Returns the scenario of a point on a machine. The error says why the point is unsupported.
    pub fn of(machine: &Machine, requested: &Settings) -> Result<Self, String> {
        Self::read(machine, requested, Unread::Refuse)
    }

    /// Returns a measured point's settings without those that its workload does not have, such as a NIC's beside a disk.
    pub fn without_unread(machine: &Machine, measured: &Settings) -> Result<Settings, String> {
        let scenario = Self::read(machine, measured, Unread::Ignore)?;
        let mut settings = measured.clone();
        settings.retain(|key, _| scenario.settings.contains_key(key) || key == column::RATE_GBPS);
        // An application's rate limits its throughput, so such a point must not pass for one without.
        Self::of(machine, &settings).map(|_| settings)
    }

    fn read(machine: &Machine, requested: &Settings, unread: Unread) -> Result<Self, String> {
        let mut factors = FactorReader::new(requested, &machine.defaults);
        let machine = &with_overrides(machine, requested, &mut factors)?;
        let mechanism = factors.name(column::KERNEL)?;
        let mode = mode_of(&mut factors, mechanism)?;
        let cores = factors.whole_or(column::CORES, machine.cpu.cores.0, 1..=machine.cpu.cores.0)?;
        let workload = factors.name(column::WORKLOAD)?;
        let traffic = Traffic::of(workload, &mut factors, machine, mode, mechanism)?;
        let rings = match traffic {
            Traffic::Disk(reads) => {
                Rings { queues: reads.jobs, filled_queues: reads.jobs, ..Rings::default() }
            }
            _ => Rings::of_a_nic(&mut factors, machine, cores)?,
        };
        let rate = if workload.takes_a_rate() { factors.given(column::RATE_GBPS) } else { None };
        allow_what_changes_nothing(&mut factors, rings.pause)?;
        let unmodelled = allow_tuning(&mut factors, machine);
        if unread == Unread::Refuse {
            refuse_unread(&factors, machine, workload)?;
        }
        let Rings { queues, filled_queues, rx_ring, tx_ring, pause } = rings;
        let scenario = Self {
            machine: machine.clone(),
            mode,
            mechanism,
            cores,
            queues,
            filled_queues,
            rx_ring,
            tx_ring,
            offered: rate.and_then(|rate| rate.as_f64()).map(Gbps),
            pause,
            traffic,
            settings: factors.into_settings(),
            unmodelled,
        };
        scenario.check_memory()?;
        Ok(scenario)
    }

    /// Whether the simulator has a kernel of this name.
    pub fn has_kernel(name: &str) -> bool {
        name.parse::<Mechanism>().is_ok()
    }

    /// Returns every factor that the trial depends on, with the defaults filled in.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Returns the settings by which it is set against checked points. To offer the link's rate is to offer without limit.
    pub fn settings_as_checked(&self) -> Settings {
        let mut settings = self.settings.clone();
        if self.traffic.request_bytes().is_none() {
            let link = self.machine.nic.link_gbps.0;
            settings.insert(
                column::RATE_GBPS.into(),
                Value::number(self.offered.map_or(link, |rate| rate.0.min(link))),
            );
        }
        settings
    }

    /// Returns what is known of the simulator's error at this point.
    pub fn standing(&self) -> Standing {
        let mut standing = self.machine.standing(&self.settings_as_checked());
        // An unlimited rate on another link is only that link over again.
        if self.offered.is_none()
            && standing.extrapolated.iter().any(|setting| setting.contains("nic.link_gbps="))
        {
            standing.extrapolated.retain(|setting| !setting.starts_with(column::RATE_GBPS));
        }
        for setting in &self.unmodelled {
            standing.extrapolated.retain(|other| other != setting);
            standing.extrapolated.push(format!("{setting} (not modelled)"));
        }
        standing
    }

    /// Returns the cycles for which one invalidation keeps its core and the IOMMU's queue.
    pub(crate) fn invalidation_cycles(&self) -> f64 {
        let drain_ns =
            if matches!(self.traffic, Traffic::Disk(_)) { self.machine.disk.drain_ns.0 } else { 0.0 };
        self.machine.cycles.invalidate.0 + drain_ns * self.machine.cpu.ghz.0
    }

    /// Returns the numbers of one direction's flows. The sending flows follow the receiving ones.
    /// DPDK and a disk have one flow for each queue.
    pub(crate) fn flows(&self, one_way: OneWay) -> Range<u32> {
        let (rx, tx) = match self.traffic {
            Traffic::Tcp(Tcp { direction: Direction::Rx, flows, .. }) => (flows, 0),
            Traffic::Tcp(Tcp { direction: Direction::Tx, flows, .. }) => (0, flows),
            Traffic::Tcp(Tcp { direction: Direction::Both, flows, .. }) => (flows, flows),
            Traffic::Forward { .. } | Traffic::Disk(_) => (self.queues, 0),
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
            Traffic::Disk(_) => return Ok(()),
        };
        if pages * self.filled_queues > MAX_RING_PAGES {
            Err("the rings would hold over 8 GiB, the simulator's limit; lower queues or rx_ring".into())
        } else if pool * self.filled_queues > MAX_HUGEPAGES {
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
    for factor in GENERATOR_TUNING {
        factors.given(&on_generator(factor));
    }
    Ok(())
}

/// Accepts the tuning that the machine's constants hold for. A calibrated machine takes any other too, since the
/// papers' experiments name theirs. Returns that other tuning.
fn allow_tuning(factors: &mut FactorReader<'_>, machine: &Machine) -> Vec<String> {
    let mut unmodelled = Vec::new();
    for factor in CALIBRATED_TUNING {
        factors.allow_as_calibrated(factor);
        if machine.calibration.is_some() && factors.unread().contains(&factor) {
            unmodelled.extend(factors.given(factor).map(|value| format!("{factor}={value}")));
        }
    }
    unmodelled
}

/// Returns the machine with the point's `machine.SECTION.KEY` applied.
fn with_overrides(
    machine: &Machine,
    requested: &Settings,
    factors: &mut FactorReader<'_>,
) -> Result<Machine, String> {
    let mut changed = machine.clone();
    for (key, value) in requested {
        if let Some(name) = key.strip_prefix(column::MACHINE_PREFIX) {
            changed = changed.with(name, value).map_err(|problem| factors.refuse(key, problem))?;
            factors.record(key, value.clone());
        }
    }
    Ok(changed)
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
