//! One request at a time to a server on the DUT, alone or beside bulk traffic.

use iommu_lab_counters::apps::latency;
use iommu_lab_types::column::{self, BLOCK_BYTES, BULK_FLOWS, MESSAGE_BYTES, PACING, PROTOCOL};
use iommu_lab_types::{Direction, Metrics, Protocol, Role};

use super::iperf::{IPERF2, Iperf};
use super::{
    Goodput, Load, RequestShape, Side, Tool, Workload, WorkloadContext, WorkloadPlan, require_requests,
    stdout,
};
use crate::host::JobOutput;

const SOCKPERF: Tool = Tool::named("sockperf");
const NETPERF: Tool = Tool::named("netperf").known_by("-V", "netperf");
const NETSERVER: Tool = Tool { program: "netserver", ..NETPERF };

/// A message must hold sockperf's own header.
const SOCKPERF_MIN_BYTES: u32 = 14;
/// sockperf sets aside memory for this many messages in each second of its time, so both are kept low.
/// No round trip through two kernels is short enough to reach the rate.
const SOCKPERF_MAX_RATE: u32 = 200_000;
const SOCKPERF_SPARE_S: u64 = 40;

#[derive(Clone, Copy, PartialEq)]
pub enum RoundTrips {
    Sockperf,
    Netperf,
}

impl Workload for RoundTrips {
    fn all_tools(&self) -> &'static [Tool] {
        match self {
            Self::Sockperf => &[SOCKPERF, IPERF2],
            Self::Netperf => &[NETPERF, NETSERVER, IPERF2],
        }
    }

    fn uses_tool(&self, tool: Tool, load: &Load, role: Role) -> bool {
        match tool {
            IPERF2 => load.number(BULK_FLOWS) > 0,
            NETSERVER => role == Role::Dut,
            NETPERF => role == Role::Generator,
            _ => true,
        }
    }

    fn numeric_factors(&self) -> &'static [&'static str] {
        &[MESSAGE_BYTES, BULK_FLOWS]
    }

    fn takes(&self, load: &Load, factor: &str) -> bool {
        factor == PROTOCOL
            || (load.number(BULK_FLOWS) > 0
                && [column::DIRECTION, column::RATE_GBPS, PACING, BLOCK_BYTES].contains(&factor))
    }

    fn direction(&self, load: &Load) -> Direction {
        if load.number(BULK_FLOWS) > 0 { Direction::Rx } else { Direction::Both }
    }

    fn plan(&self, context: &WorkloadContext<'_>) -> Result<WorkloadPlan, String> {
        let WorkloadContext { load, .. } = context;
        let bytes = load.number(MESSAGE_BYTES);
        let bulk_flows = load.number(BULK_FLOWS);
        let is_tcp = load.protocol == Protocol::Tcp;
        let mut plan = if bulk_flows > 0 {
            Iperf::Two.bulk(context, bulk_flows, Protocol::Tcp)?
        } else {
            let goodput = if is_tcp { Goodput::Streams } else { Goodput::Datagrams(bytes) };
            WorkloadPlan { connections: is_tcp.into(), goodput, ..WorkloadPlan::default() }
        };
        let address = context.dut.address;
        // The requests take one port, and netperf's control connection the next.
        let port = context.port + plan.ports;
        plan.ports += 2;
        // Beside bulk flows, the requests do not count as goodput.
        plan.side_ports = if bulk_flows > 0 { 2 } else { 1 };
        let (server, client, ready_words) = match self {
            Self::Sockperf if bytes < SOCKPERF_MIN_BYTES => {
                return Err(format!(
                    "{MESSAGE_BYTES}={bytes}: sockperf's messages have at least {SOCKPERF_MIN_BYTES}"
                ));
            }
            Self::Sockperf => {
                let socket = format!("-i {address} -p {port} {}", if is_tcp { "--tcp" } else { "" });
                let seconds = context.span.as_secs() + SOCKPERF_SPARE_S;
                let client = format!(
                    "sockperf ping-pong {socket} -m {bytes} -t {seconds} --mps {SOCKPERF_MAX_RATE} --full-rtt"
                );
                (format!("sockperf server {socket}"), client, "Starting test")
            }
            Self::Netperf => {
                let test = if is_tcp { "TCP_RR" } else { "UDP_RR" };
                let control = port + 1;
                let seconds = context.limit.as_secs();
                let client = format!(
                    "netperf -4 -H {address} -p {control} -t {test} -l {seconds} -j -- -P ,{port} -r {bytes},{bytes} -k {}",
                    latency::NETPERF_KEYS
                );
                (format!("netserver -4 -D -N -L {address} -p {control}"), client, "REQUEST/RESPONSE TEST")
            }
        };
        let client = context
            .program(Role::Generator, Side::Meter, port, &client)
            .ready_when_it_prints(ready_words)
            .stopped_by_sigint();
        let server = context.program(Role::Dut, Side::Server, port, &server).unprivileged();
        for mut program in [server, client] {
            if bulk_flows > 0 {
                let role = program.role;
                let end = context.end(role);
                match end.host.machine.device().pci().local_cpus.iter().find(|cpu| !end.cpus().contains(cpu)) {
                    Some(spare_cpu) => program.cpus = Some(vec![*spare_cpu]),
                    None => plan.warnings.push(format!(
                        "on the {role}, the requests share their CPUs with the bulk flows; a lower `{}` leaves them one",
                        role.key(column::CORES)
                    )),
                }
            }
            plan.programs.push(program);
        }
        Ok(plan)
    }

    fn figures(&self, load: &Load, meters: &[JobOutput]) -> Result<Metrics, String> {
        let read = if *self == Self::Sockperf { latency::sockperf } else { latency::netperf };
        require_requests(&load.to_string(), read(stdout(meters)))
    }

    /// The request and its response both count.
    fn request_shape(&self, load: &Load, _: &Metrics) -> Option<RequestShape> {
        (load.number(BULK_FLOWS) == 0).then(|| RequestShape::new(2 * load.number(MESSAGE_BYTES), 0, 1))
    }
}
