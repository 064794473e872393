//! iperf2 and iperf3, which share a name and little else.

use iommu_lab_types::{ByteRate, Direction, Gbps, Role, Value, column};
use itertools::Itertools;

use super::{Goodput, Load, Pacing, Protocol, Sender, Side, Workload, WorkloadContext, WorkloadPlan};
use crate::factor::traffic::{BLOCK_BYTES, PACING};
use crate::factor::{FLOWS, PROTOCOL};

const IPERF3_MAX_STREAMS: u32 = 128;
const IPERF3_MAX_PROCESSES: u32 = 64;
/// iperf3 refuses a longer test, and a larger write.
const IPERF3_MAX_SECONDS: u64 = 86_400;
const IPERF3_MAX_BLOCK_BYTES: u32 = 1 << 20;
/// UDP has a low default rate, and iperf2 no way to ask for none.
const UNLIMITED_UDP: Gbps = Gbps(1000.0);
/// Older releases of both tools hand the kernel a flow's bytes a second in 32 bits.
const MAX_KERNEL_PACED: Gbps = Gbps(34.0);
/// On a short path the kernel paces a flow in bursts of this size, however slow the flow is.
const KERNEL_BURST_BYTES: f64 = 65_536.0;
/// IPv4's, and TCP's with timestamps.
const TCP_HEADER_BYTES: u32 = 52;
/// In a window, so that its edges cost 1% at most.
const MIN_DATAGRAMS: u64 = 100;
/// The size of a write in the papers' experiments.
const USUAL_BLOCK_BYTES: f64 = 131_072.0;
/// Smaller writes cannot hold iperf's own header.
const MIN_BLOCK_BYTES: u32 = 128;
/// IPv4's and UDP's.
const DATAGRAM_HEADER_BYTES: u32 = 28;

#[derive(Clone, Copy, PartialEq)]
pub enum Iperf {
    Two,
    Three,
}

impl Workload for Iperf {
    fn defaults(&self) -> &'static [(&'static str, u32)] {
        &[(FLOWS, 1)]
    }

    fn takes(&self, load: &Load, factor: &str) -> bool {
        [column::DIRECTION, column::RATE_GBPS, PACING, PROTOCOL].contains(&factor)
            || (factor == BLOCK_BYTES && load.protocol == Protocol::Tcp)
    }

    fn tools(&self, _: &Load, _: Role) -> Vec<&'static str> {
        vec![if *self == Self::Two { "iperf" } else { "iperf3" }]
    }

    fn arrange(&self, context: &WorkloadContext<'_>) -> Result<WorkloadPlan, String> {
        self.bulk(context, context.load.whole(FLOWS), context.load.protocol)
    }
}

impl Iperf {
    /// `flows` in each of the load's directions.
    pub(super) fn bulk(
        self,
        context: &WorkloadContext<'_>,
        flows: u32,
        protocol: Protocol,
    ) -> Result<WorkloadPlan, String> {
        let ways = context.load.ways();
        let total = flows * ways.len() as u32;
        let flow_rate = context.load.rate.map(|rate| Gbps(rate.0 / f64::from(total)));
        let block = block_bytes(context, flows, protocol, flow_rate)?;
        if self == Self::Three && block > IPERF3_MAX_BLOCK_BYTES {
            return Err(format!("{BLOCK_BYTES}={block}: iperf3 writes at most {IPERF3_MAX_BLOCK_BYTES}"));
        }
        let (udp, rate) = match protocol {
            Protocol::Tcp => ("", flow_rate),
            Protocol::Udp => ("-u", flow_rate.or(Some(UNLIMITED_UDP))),
        };
        let pacing = flow_rate.map(|rate| self.pacing(context, protocol, rate)).transpose()?;
        // In plain bits a second, because the two tools read the suffix M differently.
        let rate = match (rate, pacing) {
            (Some(rate), Some(Pacing::Kernel)) if step_bytes(context, rate) < KERNEL_BURST_BYTES => {
                format!("--fq-rate {:.0} -w {:.0}", rate.0 * 1e9, step_bytes(context, rate))
            }
            (Some(rate), Some(Pacing::Kernel)) => format!("--fq-rate {:.0}", rate.0 * 1e9),
            (Some(rate), _) => format!("-b {:.0}", rate.0 * 1e9),
            (None, _) => String::new(),
        };
        let processes = self.processes(flows, context.dut.cpus().len().max(1) as u32);
        let mut programs = Vec::new();
        for ((way, process), port) in ways.iter().cartesian_product(0..processes).zip(context.port..) {
            let role = if *way == Direction::Rx { Role::Dut } else { Role::Generator };
            let (receiver, sender) = (context.end(role).address, context.end(role.peer()).address);
            let flows = flows / processes + u32::from(process < flows % processes);
            let (options, seconds) = (
                format!("-c {receiver} -p {port} -P {flows} -l {block} {udp} {rate}"),
                context.limit.as_secs(),
            );
            let (server, client) = if self == Self::Two {
                // The server would cut a longer datagram to its own default.
                let datagrams =
                    if protocol == Protocol::Udp { format!("-u -l {block}") } else { String::new() };
                // With -P the server ends by itself after its last flow.
                // -C skips the opening header, for which it waits only seconds before it drops a starved flow.
                (
                    format!("iperf -s -C -B {receiver} -p {port} -P {flows} -y C {datagrams}"),
                    format!("iperf {options} -C -t {seconds} -y C"),
                )
            } else {
                let seconds = if seconds <= IPERF3_MAX_SECONDS { seconds } else { 0 };
                (
                    format!("iperf3 -s -1 -B {receiver} -p {port} -i 0 -J"),
                    format!("iperf3 {options} -B {sender} -t {seconds} -i 0 -J"),
                )
            };
            programs.extend([
                context.program(role, Side::Server, port, &server),
                context.program(role.peer(), Side::Client, port, &client),
            ]);
        }
        let (sessions, is_tcp) = (programs.len() / 2, protocol == Protocol::Tcp);
        Ok(WorkloadPlan {
            programs,
            ports: sessions as u16,
            // iperf3 has a control connection too.
            connections: total as usize + if self == Self::Three && is_tcp { sessions } else { 0 },
            bulk_flows: total as usize,
            goodput: if is_tcp { Goodput::Streams } else { Goodput::Datagrams(block) },
            sender: match (self, protocol, pacing) {
                (Self::Two, Protocol::Tcp, Some(Pacing::Tool)) => Sender::Spinning,
                (Self::Two, Protocol::Tcp, Some(Pacing::Kernel)) => Sender::Draining,
                _ => Sender::Plain,
            },
            chosen: pacing.map(|pacing| (PACING.to_owned(), Value::text(pacing))).into_iter().collect(),
            ..WorkloadPlan::default()
        })
    }

    /// The point's own, else the kernel's wherever that can hold the rate evenly.
    fn pacing(
        self,
        context: &WorkloadContext<'_>,
        protocol: Protocol,
        flow_rate: Gbps,
    ) -> Result<Pacing, String> {
        let smallest_burst = match self {
            // A small send buffer brings the kernel's bursts down to two segments.
            Self::Two => 2.0 * f64::from(context.mtu.saturating_sub(TCP_HEADER_BYTES)),
            // Its option for that would shrink the receiver's window too.
            Self::Three => KERNEL_BURST_BYTES,
        };
        let obstacle = if protocol == Protocol::Udp {
            Some("the kernel paces only TCP by itself".to_owned())
        } else if flow_rate > MAX_KERNEL_PACED {
            Some(format!("iperf can ask for at most {} Gbps for each flow", MAX_KERNEL_PACED.0))
        } else if step_bytes(context, flow_rate) < smallest_burst {
            Some("each flow is so slow that the window would hold too few of the kernel's bursts".to_owned())
        } else {
            None
        };
        match (context.load.point.get(PACING).and_then(Value::as_name), obstacle) {
            (Some(Pacing::Kernel), Some(cause)) => {
                Err(format!("{PACING}=kernel: {cause}; add --unset {PACING}"))
            }
            (Some(named), _) => Ok(named),
            (None, Some(_)) => Ok(Pacing::Tool),
            (None, None) => Ok(Pacing::Kernel),
        }
    }

    /// iperf2 has a thread for each flow. Before 3.16 an iperf3 has one in all, which would be the bottleneck.
    fn processes(self, flows: u32, cpus: u32) -> u32 {
        match self {
            Self::Two => 1,
            Self::Three => flows.min(cpus).min(IPERF3_MAX_PROCESSES).max(flows.div_ceil(IPERF3_MAX_STREAMS)),
        }
    }
}

/// The bytes that a flow sends in a hundredth of the window, or in half a second if that is less.
fn step_bytes(context: &WorkloadContext<'_>, flow_rate: Gbps) -> f64 {
    ByteRate::from(flow_rate).0 * (context.window.as_secs_f64() / 100.0).min(0.5)
}

/// A slow flow writes smaller blocks, so that a window holds a hundred and its edges cost 1% at most.
/// A datagram keeps its size, since that is what the MTU is swept for, and so does a block that is named.
fn block_bytes(
    context: &WorkloadContext<'_>,
    flows: u32,
    protocol: Protocol,
    flow_rate: Option<Gbps>,
) -> Result<u32, String> {
    // The bytes that one flow writes in the longest time that may lie between its writes.
    let most = |writes: f64| {
        flow_rate.map_or(f64::MAX, |rate| {
            ByteRate::from(rate).0 * (context.window.as_secs_f64() / writes).min(0.5)
        })
    };
    let (block, most) = match (protocol, context.load.whole(BLOCK_BYTES)) {
        (Protocol::Tcp, 0) => (most(100.0).min(USUAL_BLOCK_BYTES) as u32, USUAL_BLOCK_BYTES),
        (Protocol::Tcp, named) => (named, most(100.0 / f64::from(flows))),
        (Protocol::Udp, _) => (
            context.mtu.min(u16::MAX.into()).saturating_sub(DATAGRAM_HEADER_BYTES),
            most(MIN_DATAGRAMS as f64 / f64::from(flows)),
        ),
    };
    if protocol == Protocol::Udp && block < MIN_BLOCK_BYTES {
        return Err(format!("mtu={}: a datagram of that size cannot hold iperf's header", context.mtu));
    }
    if block < MIN_BLOCK_BYTES || f64::from(block) > most {
        return Err("each flow would be too slow to pace; raise rate_gbps or duration, or lower flows".into());
    }
    Ok(block)
}
