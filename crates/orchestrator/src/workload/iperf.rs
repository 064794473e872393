//! iperf2 and iperf3, which share a name and little else.

use iommu_lab_counters::{CaptureError, iperf};
use iommu_lab_types::Gbps;

use super::{Protocol, Session, Workload};

const IPERF3_MAX_STREAMS: u32 = 128;
const IPERF3_MAX_PROCESSES: u32 = 64;
/// iperf3 refuses a longer test.
const IPERF3_MAX_SECONDS: u64 = 86_400;
/// UDP has a low default rate, and iperf2 no way to ask for none.
const UNLIMITED_UDP: Gbps = Gbps(1000.0);

pub struct Iperf2;
pub struct Iperf3;

impl Workload for Iperf2 {
    fn program(&self) -> &'static str {
        "iperf"
    }

    /// It has a thread for each flow.
    fn processes(&self, _: u32, _: u32) -> u32 {
        1
    }

    fn control_sockets(&self) -> u32 {
        0
    }

    fn server(&self, Session { receiver, port, protocol, flows, pacing, .. }: &Session) -> Vec<String> {
        // The server would cut a longer datagram to its own default.
        let udp =
            if *protocol == Protocol::Udp { format!(" -u -l {}", pacing.block_bytes) } else { String::new() };
        // With -P the server ends by itself after its last flow.
        // -C skips the opening header, for which it waits only seconds before it drops a starved flow.
        words(&format!("iperf -s -C -B {receiver} -p {port} -P {flows} -y C{udp}"))
    }

    fn client(&self, session: &Session) -> Vec<String> {
        words(&format!("iperf {} -C -t {} -y C", client_options(session), session.limit.as_secs()))
    }

    fn failure(&self, output: &str) -> Option<CaptureError> {
        iperf::failure(output)
    }

    fn received_bytes(&self, session: &Session, server_output: &str) -> Option<u64> {
        received_bytes(session, server_output)
    }
}

impl Workload for Iperf3 {
    fn program(&self) -> &'static str {
        "iperf3"
    }

    /// Before 3.16 a process has one thread, which would be the bottleneck.
    fn processes(&self, flows: u32, cpus: u32) -> u32 {
        flows.min(cpus).min(IPERF3_MAX_PROCESSES).max(flows.div_ceil(IPERF3_MAX_STREAMS))
    }

    fn control_sockets(&self) -> u32 {
        1
    }

    fn server(&self, Session { receiver, port, .. }: &Session) -> Vec<String> {
        words(&format!("iperf3 -s -1 -B {receiver} -p {port} -i 0 -J"))
    }

    fn client(&self, session: &Session) -> Vec<String> {
        let seconds =
            Some(session.limit.as_secs()).filter(|seconds| *seconds <= IPERF3_MAX_SECONDS).unwrap_or(0);
        words(&format!("iperf3 {} -B {} -t {seconds} -i 0 -J", client_options(session), session.sender))
    }

    fn failure(&self, output: &str) -> Option<CaptureError> {
        iperf::failure(output)
    }

    fn received_bytes(&self, session: &Session, server_output: &str) -> Option<u64> {
        received_bytes(session, server_output)
    }
}

fn client_options(Session { receiver, port, protocol, flows, pacing, .. }: &Session) -> String {
    let (udp, rate) = match protocol {
        Protocol::Tcp => ("", pacing.flow_rate),
        Protocol::Udp => (" -u", pacing.flow_rate.or(Some(UNLIMITED_UDP))),
    };
    // In plain bits a second, because the two tools read the suffix M differently.
    let rate = rate.map(|rate| format!(" -b {:.0}", rate.0 * 1e9)).unwrap_or_default();
    format!("-c {receiver} -p {port} -P {flows} -l {}{udp}{rate}", pacing.block_bytes)
}

fn received_bytes(session: &Session, server_output: &str) -> Option<u64> {
    iperf::report(server_output).ok().filter(|report| report.streams == session.flows as usize)?.bytes
}

fn words(line: &str) -> Vec<String> {
    line.split(' ').map(String::from).collect()
}
