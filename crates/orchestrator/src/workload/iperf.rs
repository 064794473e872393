//! iperf2 and iperf3, which share a name and little else.

use iommu_lab_types::column::{self, BLOCK_BYTES, FLOWS, PACING, PROTOCOL};
use iommu_lab_types::{ByteRate, Direction, Gbps, Pacing, Protocol, Role, Value, WorkloadName};
use itertools::Itertools;

use super::{Goodput, Load, Sender, Side, Tool, Workload, WorkloadContext, WorkloadPlan};

/// On some systems `iperf` is iperf3 by another name.
pub const IPERF2: Tool = Tool::named("iperf").known_by("-v", "iperf version 2");
pub const IPERF3: Tool = Tool::named("iperf3").known_by("-v", "iperf 3");

/// iperf2 waits for its UDP sockets with `select`, and aborts once one of them has the number 1024.
const IPERF2_MAX_UDP_FLOWS: u32 = 1000;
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
/// The headers of IPv4, and of TCP with timestamps.
const TCP_HEADER_BYTES: u32 = 52;
/// A window must hold this many writes, so that the two which its ends cut through cost 1% at most.
const MIN_WRITES: f64 = 100.0;
/// A flow that pauses for longer between two writes could be taken for stalled.
const MAX_WRITE_GAP_S: f64 = 0.5;
/// The size of a write in the papers' experiments.
const USUAL_BLOCK_BYTES: f64 = 131_072.0;
/// Smaller writes cannot hold iperf's own header.
const MIN_BLOCK_BYTES: u32 = 128;
/// The headers of IPv4 and UDP.
const DATAGRAM_HEADER_BYTES: u32 = 28;

#[derive(Clone, Copy, PartialEq)]
pub enum Iperf {
    Two,
    Three,
}

impl Workload for Iperf {
    fn all_tools(&self) -> &'static [Tool] {
        match self {
            Self::Two => &[IPERF2],
            Self::Three => &[IPERF3],
        }
    }

    fn numeric_factors(&self) -> &'static [&'static str] {
        &[FLOWS]
    }

    fn takes(&self, load: &Load, factor: &str) -> bool {
        [column::DIRECTION, column::RATE_GBPS, PACING, PROTOCOL].contains(&factor)
            || (factor == BLOCK_BYTES && load.protocol == Protocol::Tcp)
    }

    fn can_probe_the_link(&self) -> bool {
        true
    }

    fn servers_end_with_their_clients(&self) -> bool {
        true
    }

    fn lighter_alternative(&self) -> Option<WorkloadName> {
        (*self == Self::Three).then_some(WorkloadName::Iperf2)
    }

    fn plan(&self, context: &WorkloadContext<'_>) -> Result<WorkloadPlan, String> {
        self.bulk(context, context.load.number(FLOWS), context.load.protocol)
    }
}

impl Iperf {
    /// Plans `flows` bulk flows in each of the load's directions.
    pub(super) fn bulk(
        self,
        context: &WorkloadContext<'_>,
        flows: u32,
        protocol: Protocol,
    ) -> Result<WorkloadPlan, String> {
        let directions = context.load.directions();
        let total = flows * directions.len() as u32;
        let flow_rate = context.load.rate.map(|rate| Gbps(rate.0 / f64::from(total)));
        let block = block_bytes(context, flows, protocol, flow_rate)?;
        if self == Self::Three && block > IPERF3_MAX_BLOCK_BYTES {
            return Err(format!("{BLOCK_BYTES}={block}: iperf3 writes at most {IPERF3_MAX_BLOCK_BYTES}"));
        }
        let is_tcp = protocol == Protocol::Tcp;
        if self == Self::Two && !is_tcp && flows > IPERF2_MAX_UDP_FLOWS {
            return Err(format!(
                "{FLOWS}={flows}: iperf2 aborts with more than {IPERF2_MAX_UDP_FLOWS} UDP flows; use fewer, or --set workload=iperf3"
            ));
        }
        let udp_option = if is_tcp { "" } else { "-u" };
        let pacing = flow_rate.map(|rate| self.pacing(context, protocol, rate)).transpose()?;
        let asked_rate = if is_tcp { flow_rate } else { flow_rate.or(Some(UNLIMITED_UDP)) };
        // Rates are in plain bits a second, because the two tools read the suffix M differently.
        let rate_options = match (asked_rate, pacing) {
            (Some(rate), Some(Pacing::Kernel)) if max_burst_bytes(context, rate) < KERNEL_BURST_BYTES => {
                format!("--fq-rate {:.0} -w {:.0}", rate.0 * 1e9, max_burst_bytes(context, rate))
            }
            (Some(rate), Some(Pacing::Kernel)) => format!("--fq-rate {:.0}", rate.0 * 1e9),
            (Some(rate), _) => format!("-b {:.0}", rate.0 * 1e9),
            (None, _) => String::new(),
        };
        let processes = self.processes(flows, context.dut.cpus().len().max(1) as u32);
        let mut programs = Vec::new();
        for ((direction, process), port) in
            directions.iter().cartesian_product(0..processes).zip(context.port..)
        {
            let role = if *direction == Direction::Rx { Role::Dut } else { Role::Generator };
            let receiver = context.end(role).address;
            let sender = context.end(role.peer()).address;
            let flows = flows / processes + u32::from(process < flows % processes);
            let options =
                format!("-c {receiver} -p {port} -P {flows} -l {block} {udp_option} {rate_options}");
            let seconds = context.limit.as_secs();
            let (server, client) = if self == Self::Two {
                // The server would cut a longer datagram to its own default.
                let datagrams = if is_tcp { String::new() } else { format!("-u -l {block}") };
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
        let sessions = programs.len() / 2;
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

    /// Returns the pacing that the point names, or else the kernel's wherever that can hold the rate evenly.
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
        let why_not_the_kernel = if protocol == Protocol::Udp {
            Some("the kernel paces only TCP by itself".to_owned())
        } else if flow_rate > MAX_KERNEL_PACED {
            Some(format!("iperf can ask for at most {} Gbps for each flow", MAX_KERNEL_PACED.0))
        } else if max_burst_bytes(context, flow_rate) < smallest_burst {
            Some("each flow is so slow that the window would hold too few of the kernel's bursts".to_owned())
        } else {
            None
        };
        match (context.load.point.get(PACING).and_then(Value::as_name), why_not_the_kernel) {
            (Some(Pacing::Kernel), Some(cause)) => {
                Err(format!("{PACING}=kernel: {cause}; add --unset {PACING}"))
            }
            (Some(named), _) => Ok(named),
            (None, Some(_)) => Ok(Pacing::Tool),
            (None, None) => Ok(Pacing::Kernel),
        }
    }

    /// Returns how many processes share the flows of one direction.
    /// iperf2 has a thread for each flow. Before 3.16 an iperf3 has one in all, which would be the bottleneck.
    fn processes(self, flows: u32, cpus: u32) -> u32 {
        match self {
            Self::Two => 1,
            Self::Three => flows.min(cpus).min(IPERF3_MAX_PROCESSES).max(flows.div_ceil(IPERF3_MAX_STREAMS)),
        }
    }
}

/// Returns the bytes that a flow sends between two writes, if it makes `writes` of them in a window.
fn bytes_per_write(context: &WorkloadContext<'_>, flow_rate: Gbps, writes: f64) -> f64 {
    ByteRate::from(flow_rate).0 * (context.window.as_secs_f64() / writes).min(MAX_WRITE_GAP_S)
}

/// Returns the largest burst with which a flow still looks even within the window.
fn max_burst_bytes(context: &WorkloadContext<'_>, flow_rate: Gbps) -> f64 {
    bytes_per_write(context, flow_rate, MIN_WRITES)
}

/// Returns the size of a write. A slow flow writes smaller blocks, so that a window holds `MIN_WRITES`.
/// A block that the point names keeps its size, and so does a datagram, since the MTU is swept for that.
fn block_bytes(
    context: &WorkloadContext<'_>,
    flows: u32,
    protocol: Protocol,
    flow_rate: Option<Gbps>,
) -> Result<u32, String> {
    let largest = |writes: f64| flow_rate.map_or(f64::MAX, |rate| bytes_per_write(context, rate, writes));
    let block = match (protocol, context.load.named_number(BLOCK_BYTES)) {
        (Protocol::Tcp, None) => largest(MIN_WRITES).min(USUAL_BLOCK_BYTES) as u32,
        (Protocol::Tcp, Some(named)) => named,
        (Protocol::Udp, _) => context.mtu.min(u16::MAX.into()).saturating_sub(DATAGRAM_HEADER_BYTES),
    };
    if protocol == Protocol::Udp && block < MIN_BLOCK_BYTES {
        return Err(format!("mtu={}: a datagram of that size cannot hold iperf's header", context.mtu));
    }
    // Where the size is fixed, it is enough that all the flows together make that many writes.
    if block < MIN_BLOCK_BYTES || f64::from(block) > largest(MIN_WRITES / f64::from(flows)) {
        return Err("each flow would be too slow to pace; raise rate_gbps or duration, or lower flows".into());
    }
    Ok(block)
}
