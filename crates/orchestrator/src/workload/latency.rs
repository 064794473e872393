//! One request at a time to a server on the DUT, alone or beside bulk traffic.

use iommu_lab_counters::apps::latency;
use iommu_lab_types::column::{self, BULK_FLOWS};
use iommu_lab_types::{Direction, Metrics, Role};

use super::iperf::Iperf;
use super::{
    Goodput, Load, Program, Protocol, RequestShape, Side, Workload, WorkloadContext, WorkloadPlan, counted,
    stdout,
};
use crate::factor::PROTOCOL;
use crate::factor::traffic::{BLOCK_BYTES, MESSAGE_BYTES, PACING};
use crate::host::JobOutput;

/// sockperf's own header.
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
    fn defaults(&self) -> &'static [(&'static str, u32)] {
        &[(MESSAGE_BYTES, 128), (BULK_FLOWS, 0)]
    }

    fn takes(&self, load: &Load, factor: &str) -> bool {
        factor == PROTOCOL
            || (load.whole(BULK_FLOWS) > 0
                && [column::DIRECTION, column::RATE_GBPS, PACING, BLOCK_BYTES].contains(&factor))
    }

    fn direction(&self, load: &Load) -> Direction {
        if load.whole(BULK_FLOWS) > 0 { Direction::Rx } else { Direction::Both }
    }

    fn tools(&self, load: &Load, role: Role) -> Vec<&'static str> {
        let own = match (self, role) {
            (Self::Sockperf, _) => "sockperf",
            (Self::Netperf, Role::Dut) => "netserver",
            (Self::Netperf, Role::Generator) => "netperf",
        };
        [own].into_iter().chain((load.whole(BULK_FLOWS) > 0).then_some("iperf")).collect()
    }

    fn arrange(&self, context: &WorkloadContext<'_>) -> Result<WorkloadPlan, String> {
        let WorkloadContext { load, .. } = context;
        let (bytes, bulk_flows, is_tcp) =
            (load.whole(MESSAGE_BYTES), load.whole(BULK_FLOWS), load.protocol == Protocol::Tcp);
        let mut arrangement = if bulk_flows > 0 {
            Iperf::Two.bulk(context, bulk_flows, Protocol::Tcp)?
        } else {
            let goodput = if is_tcp { Goodput::Streams } else { Goodput::Datagrams(bytes) };
            WorkloadPlan { connections: is_tcp.into(), goodput, ..WorkloadPlan::default() }
        };
        // The second port is netperf's, for control.
        let (address, port) = (context.dut.address, context.port + arrangement.ports);
        (arrangement.ports, arrangement.side_ports) =
            (arrangement.ports + 2, if bulk_flows > 0 { 2 } else { 1 });
        let (server, client, started) = match self {
            Self::Sockperf if bytes < SOCKPERF_MIN_BYTES => {
                return Err(format!(
                    "{MESSAGE_BYTES}={bytes}: sockperf's messages have at least {SOCKPERF_MIN_BYTES}"
                ));
            }
            Self::Sockperf => {
                let (place, seconds) = (
                    format!("-i {address} -p {port} {}", if is_tcp { "--tcp" } else { "" }),
                    context.span.as_secs() + SOCKPERF_SPARE_S,
                );
                let client = format!(
                    "sockperf ping-pong {place} -m {bytes} -t {seconds} --mps {SOCKPERF_MAX_RATE} --full-rtt"
                );
                (format!("sockperf server {place}"), client, "Starting test")
            }
            Self::Netperf => {
                let (test, control, seconds) =
                    (if is_tcp { "TCP_RR" } else { "UDP_RR" }, port + 1, context.limit.as_secs());
                let client = format!(
                    "netperf -4 -H {address} -p {control} -t {test} -l {seconds} -j -- -P ,{port} -r {bytes},{bytes} -k {}",
                    latency::NETPERF_KEYS
                );
                (format!("netserver -4 -D -N -L {address} -p {control}"), client, "REQUEST/RESPONSE TEST")
            }
        };
        let client =
            context.program(Role::Generator, Side::Meter, port, &client).saying(started).interrupted();
        for program in [context.program(Role::Dut, Side::Server, port, &server).unprivileged(), client] {
            let (end, role) = (context.end(program.role), program.role);
            let spare = end
                .host
                .machine
                .nic_cpus
                .iter()
                .find(|cpu| !end.cpus().contains(cpu))
                .filter(|_| bulk_flows > 0);
            if bulk_flows > 0 && spare.is_none() {
                arrangement.warnings.push(format!("on the {role}, the requests share their CPUs with the bulk flows; a lower `{}` leaves them one", role.key(column::CORES)));
            }
            arrangement
                .programs
                .push(Program { cpus: spare.map(|cpu| vec![*cpu]).or(program.cpus.clone()), ..program });
        }
        Ok(arrangement)
    }

    fn figures(&self, load: &Load, meters: &[JobOutput]) -> Result<Metrics, String> {
        let read = if *self == Self::Sockperf { latency::sockperf } else { latency::netperf };
        counted(&load.name, read(stdout(meters)))
    }

    /// The request and its response both count.
    fn request_shape(&self, load: &Load, _: &Metrics) -> Option<RequestShape> {
        (load.whole(BULK_FLOWS) == 0).then(|| RequestShape::new(2 * load.whole(MESSAGE_BYTES), 0, 1))
    }
}
