//! Traffic tools. Each says how it is started; `testbed::hosts::traffic` runs it.

mod iperf;

use std::net::Ipv4Addr;
use std::time::Duration;

use iommu_lab_counters::CaptureError;
use iommu_lab_types::{ByteRate, Direction, Gbps, Settings, Value, column};

use crate::factor::{FLOWS, PROTOCOL, WORKLOAD};

pub const NAMES: &[&str] = &["iperf2", "iperf3", SIMULATED];
/// Hosts refuse it.
pub const SIMULATED: &str = "testpmd";

/// The size of a write in the papers' experiments.
const BLOCK_BYTES: f64 = 131_072.0;
/// Smaller writes cannot hold iperf's own header.
const MIN_BLOCK_BYTES: u32 = 128;
/// In a window, so that its edges cost 1% at most.
pub const MIN_DATAGRAMS: u64 = 100;
/// IPv4's and UDP's.
const DATAGRAM_HEADER_BYTES: u32 = 28;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Protocol {
    Tcp,
    Udp,
}

pub trait Workload {
    /// The program, which is also its Debian package.
    fn program(&self) -> &'static str;
    /// How many pairs of a server and a client share `flows` when `cpus` are there to run them.
    fn processes(&self, flows: u32, cpus: u32) -> u32;
    /// TCP connections of each pair that carry no data.
    fn control_sockets(&self) -> u32;
    fn server(&self, session: &Session) -> Vec<String>;
    fn client(&self, session: &Session) -> Vec<String>;
    /// The error that a server or client reported.
    fn failure(&self, output: &str) -> Option<CaptureError>;
    /// What the server says that it received over its whole life, if it heard from every flow.
    fn received_bytes(&self, session: &Session, server_output: &str) -> Option<u64>;
}

/// One client sending to one server.
#[derive(Debug, Clone)]
pub struct Session {
    pub sender: Ipv4Addr,
    pub receiver: Ipv4Addr,
    pub port: u16,
    pub protocol: Protocol,
    pub flows: u32,
    pub pacing: Pacing,
    /// The client is stopped sooner; this only bounds it.
    pub limit: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Pacing {
    pub flow_rate: Option<Gbps>,
    pub block_bytes: u32,
}

/// A point's traffic, with the defaults filled in.
#[derive(Debug, Clone)]
pub struct Load {
    name: String,
    pub protocol: Protocol,
    pub direction: Direction,
    /// In each direction.
    pub flows: u32,
    pub rate: Option<Gbps>,
}

impl Load {
    pub fn of(settings: &Settings) -> Self {
        Self {
            name: settings.get(WORKLOAD).and_then(Value::as_str).unwrap_or("iperf2").into(),
            protocol: settings.get(PROTOCOL).and_then(Value::as_name).unwrap_or(Protocol::Tcp),
            direction: settings.get(column::DIRECTION).and_then(Value::as_name).unwrap_or(Direction::Rx),
            flows: settings.get(FLOWS).and_then(Value::as_u32).unwrap_or(1),
            rate: settings.get(column::RATE_GBPS).and_then(Value::as_f64).map(Gbps),
        }
    }

    pub fn settings(&self) -> Settings {
        let values = [
            (WORKLOAD, Value::text(&self.name)),
            (column::DIRECTION, Value::text(self.direction)),
            (FLOWS, self.flows.into()),
            (PROTOCOL, Value::text(self.protocol)),
        ];
        values.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }

    pub fn workload(&self) -> &'static dyn Workload {
        match self.name.as_str() {
            "iperf3" => &iperf::Iperf3,
            _ => &iperf::Iperf2,
        }
    }

    /// `Rx`, `Tx`, or each of them.
    pub fn ways(&self) -> &'static [Direction] {
        match self.direction {
            Direction::Rx => &[Direction::Rx],
            Direction::Tx => &[Direction::Tx],
            Direction::Both => &[Direction::Rx, Direction::Tx],
        }
    }

    pub fn total_flows(&self) -> u32 {
        self.flows * self.ways().len() as u32
    }

    /// A slow flow writes smaller blocks, so that a window holds a hundred and its edges cost 1% at most.
    /// A datagram keeps its size, since that is what the MTU is swept for.
    pub fn pacing(&self, window: Duration, mtu: u32) -> Result<Pacing, String> {
        let flow_rate = self.rate.map(|total| Gbps(total.0 / f64::from(self.total_flows())));
        // The bytes that one flow writes in the longest time that may lie between its writes.
        let most = |writes: f64| {
            flow_rate
                .map_or(f64::MAX, |rate| ByteRate::from(rate).0 * (window.as_secs_f64() / writes).min(0.5))
        };
        let (block_bytes, most) = match self.protocol {
            Protocol::Tcp => (most(100.0).min(BLOCK_BYTES) as u32, BLOCK_BYTES),
            Protocol::Udp => (
                mtu.min(u16::MAX.into()).saturating_sub(DATAGRAM_HEADER_BYTES),
                most(MIN_DATAGRAMS as f64 / f64::from(self.flows)),
            ),
        };
        if self.protocol == Protocol::Udp && block_bytes < MIN_BLOCK_BYTES {
            return Err(format!("mtu={mtu}: a datagram of that size cannot hold iperf's header"));
        }
        if block_bytes < MIN_BLOCK_BYTES || f64::from(block_bytes) > most {
            return Err(
                "each flow would be too slow to pace; raise rate_gbps or duration, or lower flows".into()
            );
        }
        Ok(Pacing { flow_rate, block_bytes })
    }
}
