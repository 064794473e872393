//! Traffic tools. Each says how it is started; `testbed::hosts::traffic` runs it.

mod iperf;

use std::net::Ipv4Addr;
use std::time::Duration;

use iommu_lab_counters::CaptureError;
use iommu_lab_types::{ByteRate, Direction, Gbps, Settings, Value, column};

use crate::factor::{FLOWS, WORKLOAD};

pub const NAMES: &[&str] = &["iperf2", "iperf3"];

/// The size of a write in the papers' experiments.
const BLOCK_BYTES: f64 = 131_072.0;
/// Smaller writes cannot hold iperf's own header.
const MIN_BLOCK_BYTES: u32 = 128;

pub trait Workload {
    /// The program, which is also its Debian package.
    fn program(&self) -> &'static str;
    /// How many pairs of a server and a client share `flows` when `cpus` are there to run them.
    fn processes(&self, flows: u32, cpus: u32) -> u32;
    /// Connections of each pair that carry no data.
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
    pub direction: Direction,
    /// In each direction.
    pub flows: u32,
    pub rate: Option<Gbps>,
}

impl Load {
    pub fn of(settings: &Settings) -> Self {
        Self {
            name: settings.get(WORKLOAD).and_then(Value::as_str).unwrap_or("iperf2").into(),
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
    pub fn pacing(&self, window: Duration) -> Result<Pacing, String> {
        let flow_rate = self.rate.map(|total| Gbps(total.0 / f64::from(self.total_flows())));
        let spacing = (window.as_secs_f64() / 100.0).min(0.5);
        let block_bytes =
            flow_rate.map_or(BLOCK_BYTES, |rate| (ByteRate::from(rate).0 * spacing).min(BLOCK_BYTES)) as u32;
        if block_bytes < MIN_BLOCK_BYTES {
            return Err(
                "each flow would be too slow to pace; raise rate_gbps or duration, or lower flows".into()
            );
        }
        Ok(Pacing { flow_rate, block_bytes })
    }
}
