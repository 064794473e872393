//! What each workload sends and receives.

use iommu_lab_types::{Direction, IommuMode, Protocol, Value, column};

use super::MAX_HUGEPAGES;
use super::reader::FactorReader;
use crate::kernel::Mechanism;
use crate::machine::{Driver, Machine};
use crate::units::PageSize;

/// With more loss than this, TCP recovers mostly by timeouts, which are not modelled.
const MAX_INDUCED_PCT: f64 = 10.0;
/// The headers of IPv4, and of TCP with timestamps.
pub const TCP_IP_BYTES: u32 = 52;
/// Ethernet's header and checksum.
const FRAMING_BYTES: u32 = 18;
/// These two are the defaults on hosts.
const APPLICATION_FLOWS: u32 = 32;
const MEMCACHED_SET_PCT: u32 = 10;
/// About what a command with its key adds to a value, and an HTTP header to a page.
const COMMAND_BYTES: u32 = 40;
const HTTP_HEADER_BYTES: u32 = 240;
const MAX_JOBS: u32 = 256;

#[derive(Debug, Clone, Copy)]
pub enum Traffic {
    Tcp(Tcp),
    /// DPDK sends each packet back.
    Forward {
        packet_bytes: u32,
        page_size: PageSize,
    },
    Disk(Reads),
}

/// Jobs that each keep some reads in flight.
#[derive(Debug, Clone, Copy)]
pub struct Reads {
    pub jobs: u32,
    pub depth: u32,
    pub block_bytes: u32,
}

/// An application's requests. Each moves a message one way, and a few bytes the other.
#[derive(Debug, Clone, Copy)]
pub struct Requests {
    pub message_bytes: u32,
    /// How many a connection has in flight.
    pub pipeline: u32,
    /// The share of the messages that the DUT receives.
    pub received_share: f64,
    /// The application's own work for each.
    pub cycles: f64,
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
    /// It is `None` for iperf's streams.
    pub requests: Option<Requests>,
}

/// The workloads that the simulator has a model of.
#[derive(Clone, Copy, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub(super) enum ModelledWorkload {
    Iperf2,
    Iperf3,
    Redis,
    Nginx,
    Memcached,
    Disk,
    Testpmd,
}

impl ModelledWorkload {
    pub fn takes_a_rate(self) -> bool {
        matches!(self, Self::Iperf2 | Self::Iperf3 | Self::Testpmd)
    }
}

impl Traffic {
    pub(super) fn of(
        workload: ModelledWorkload,
        factors: &mut FactorReader<'_>,
        machine: &Machine,
        mode: IommuMode,
        mechanism: Mechanism,
    ) -> Result<Self, String> {
        let requests = match workload {
            ModelledWorkload::Testpmd => return forwarding(factors, machine, mode, mechanism),
            ModelledWorkload::Disk => return Reads::of(factors, mechanism).map(Self::Disk),
            ModelledWorkload::Iperf2 | ModelledWorkload::Iperf3 => None,
            ModelledWorkload::Redis => Some(Requests::of_redis(factors, machine)?),
            ModelledWorkload::Nginx => Some(Requests::of_nginx(factors, machine)?),
            ModelledWorkload::Memcached => Some(Requests::of_memcached(factors, machine)?),
        };
        if let Some(requests) = requests {
            let direction = Value::text(requests.direction());
            let why = format!("this workload's data goes {direction}");
            factors.allow_only(column::DIRECTION, std::slice::from_ref(&direction), &why)?;
            factors.record(column::DIRECTION, direction);
        }
        Tcp::of(factors, machine, mechanism, requests).map(Self::Tcp)
    }

    /// Returns the bytes of one request, where the workload has requests.
    pub fn request_bytes(self) -> Option<u32> {
        match self {
            Self::Tcp(tcp) => tcp.requests.map(|requests| requests.message_bytes),
            Self::Disk(reads) => Some(reads.block_bytes),
            Self::Forward { .. } => None,
        }
    }

    /// Returns the bytes that are sent for each that is received, where the workload fixes that.
    pub fn sent_per_received(self) -> Option<f64> {
        match self {
            Self::Forward { .. } => Some(1.0),
            Self::Tcp(Tcp { direction: Direction::Both, requests: Some(requests), .. }) => {
                Some(1.0 / requests.received_share - 1.0)
            }
            Self::Tcp(_) | Self::Disk(_) => None,
        }
    }
}

impl Reads {
    fn of(factors: &mut FactorReader<'_>, mechanism: Mechanism) -> Result<Self, String> {
        if mechanism.receives_into_hugepages() {
            return Err(factors.refuse(column::KERNEL, "its hugepages are for a NIC's buffers"));
        }
        factors.allow_only(column::DIRECTION, &[Value::text(Direction::Rx)], "a disk is only read")?;
        let jobs = factors.requested_or(column::FLOWS, 1)?;
        if jobs > MAX_JOBS {
            return Err(
                factors.refuse(column::FLOWS, format_args!("the simulated disk takes up to {MAX_JOBS} jobs"))
            );
        }
        Ok(Self {
            jobs,
            depth: factors.whole(column::QUEUE_DEPTH)?,
            block_bytes: factors.whole(column::BLOCK_BYTES)?,
        })
    }
}

impl Requests {
    fn one_at_a_time(message_bytes: u32, received_share: f64, cycles: f64) -> Self {
        Self { message_bytes, pipeline: 1, received_share, cycles }
    }

    fn of_redis(factors: &mut FactorReader<'_>, machine: &Machine) -> Result<Self, String> {
        let set_pct = factors.requested_or(column::SET_PCT, 100)?;
        factors.allow_only(column::SET_PCT, &[0.into(), 100.into()], "redis takes 0 or 100")?;
        let message_bytes = factors.whole(column::VALUE_BYTES)? + COMMAND_BYTES;
        let one =
            Self::one_at_a_time(message_bytes, f64::from(set_pct) / 100.0, machine.cycles.redis_request.0);
        Ok(Self { pipeline: factors.whole(column::PIPELINE)?, ..one })
    }

    /// The DUT serves the pages, unless the point says that it fetches them.
    fn of_nginx(factors: &mut FactorReader<'_>, machine: &Machine) -> Result<Self, String> {
        let fetches = factors.is_requested(column::DIRECTION)
            && factors.name::<Direction>(column::DIRECTION)? == Direction::Rx;
        let page_bytes = factors.whole(column::FILE_BYTES)? + HTTP_HEADER_BYTES;
        Ok(Self::one_at_a_time(page_bytes, f64::from(fetches), machine.cycles.nginx_request.0))
    }

    fn of_memcached(factors: &mut FactorReader<'_>, machine: &Machine) -> Result<Self, String> {
        let set_pct = factors.requested_or(column::SET_PCT, MEMCACHED_SET_PCT)?.min(100);
        let message_bytes = factors.whole(column::VALUE_BYTES)? + COMMAND_BYTES;
        Ok(Self::one_at_a_time(message_bytes, f64::from(set_pct) / 100.0, machine.cycles.memcached_request.0))
    }

    /// Returns what one connection has in flight.
    pub fn batch_bytes(self) -> u32 {
        self.message_bytes.saturating_mul(self.pipeline)
    }

    fn direction(self) -> Direction {
        match self.received_share {
            0.0 => Direction::Tx,
            1.0 => Direction::Rx,
            _ => Direction::Both,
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
    fn of(
        factors: &mut FactorReader<'_>,
        machine: &Machine,
        mechanism: Mechanism,
        requests: Option<Requests>,
    ) -> Result<Self, String> {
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
        let direction =
            requests.map_or_else(|| factors.name(column::DIRECTION), |requests| Ok(requests.direction()))?;
        if machine.nic.driver == Driver::E1000e
            && (matches!(mechanism, Mechanism::HpaAll | Mechanism::FandsHpa) || mechanism.has_ring_tables())
        {
            return Err(factors.refuse(column::KERNEL, "it is not modelled with e1000e"));
        }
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
        let pool_hugepages = if matches!(mechanism, Mechanism::Hpa | Mechanism::HpaAll) {
            factors.whole_within(column::POOL_HUGEPAGES, 0..=MAX_HUGEPAGES)?
        } else {
            factors.allow_only(
                column::POOL_HUGEPAGES,
                &[0.into()],
                "only kernel=hpa and hpa-all have such a pool",
            )?;
            0
        };
        let flows = match requests {
            Some(_) => factors.requested_or(column::FLOWS, APPLICATION_FLOWS)?,
            None => factors.whole(column::FLOWS)?,
        };
        Ok(Self {
            direction,
            flows,
            mtu,
            lro,
            gro: factors.switch(column::GRO)?,
            tso: factors.switch(column::TSO)?,
            induced_loss: induced_pct / 100.0,
            pool_hugepages,
            requests,
        })
    }

    /// Returns the payload of a full packet.
    pub fn mss(self) -> u32 {
        self.mtu - TCP_IP_BYTES
    }
}
