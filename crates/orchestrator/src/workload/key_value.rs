//! memcached and redis, each with its server on the DUT.

use iommu_lab_counters::apps::requests;
use iommu_lab_types::{Direction, Metrics, Role};

use super::{Load, Program, RequestShape, Side, Workload, WorkloadContext, WorkloadPlan, counted, stdout};
use crate::factor::FLOWS;
use crate::factor::traffic::{PIPELINE, SET_PCT, VALUE_BYTES};
use crate::host::JobOutput;

/// As in both papers that ran memcached.
const KEY_BYTES: u32 = 64;
/// At most, for either store's own words around a value and its key.
const HEADER_BYTES: u32 = 64;
/// The least that memcaslap takes: each connection reads back the keys of its last so many SETs.
const KEYS_PER_FLOW: u64 = 1024;

pub struct Memcached;
pub struct Redis;

fn direction(load: &Load) -> Direction {
    match load.whole(SET_PCT) {
        0 => Direction::Tx,
        100 => Direction::Rx,
        _ => Direction::Both,
    }
}

impl Workload for Memcached {
    fn defaults(&self) -> &'static [(&'static str, u32)] {
        &[(FLOWS, 32), (VALUE_BYTES, 1024), (SET_PCT, 10)]
    }

    fn direction(&self, load: &Load) -> Direction {
        direction(load)
    }

    fn tools(&self, _: &Load, role: Role) -> Vec<&'static str> {
        vec![if role == Role::Dut { "memcached" } else { "memcaslap" }]
    }

    fn arrange(&self, context: &WorkloadContext<'_>) -> Result<WorkloadPlan, String> {
        let WorkloadContext { load, dut, port, .. } = context;
        let [flows, value, set_pct] = [FLOWS, VALUE_BYTES, SET_PCT].map(|factor| load.whole(factor));
        let wanted_mib = 2 * KEYS_PER_FLOW * u64::from(flows) * u64::from(value + 2 * KEY_BYTES) / (1 << 20);
        let mib =
            wanted_mib.min(dut.host.machine.memory_mib.map_or(u64::MAX, |all| u64::from(all) / 2)).max(64);
        let (address, threads) = (dut.address, dut.cpus().len());
        let server = format!(
            "memcached -l {address} -p {port} -U 0 -t {threads} -c {} -m {mib} -I 2m",
            2 * flows + 1024 + 8 * threads as u32
        );
        let sets = f64::from(set_pct) / 100.0;
        let mix = format!(
            "key\n{KEY_BYTES} {KEY_BYTES} 1\nvalue\n{value} {value} 1\ncmd\n0 {sets:.2}\n1 {:.2}\n",
            1.0 - sets
        );
        let threads = context.threads(Role::Generator, flows);
        let client = format!(
            "memcaslap -s {address}:{port} -F mix -T {threads} -c {flows} -w 1k -S 1s -t {}s",
            context.limit.as_secs()
        );
        let programs = vec![
            context.program(Role::Dut, Side::Server, *port, &server).unprivileged(),
            context
                .program(Role::Generator, Side::Meter, *port, &client)
                .saying("Total Statistics")
                .with_file("mix", &mix),
        ];
        Ok(WorkloadPlan { programs, ports: 1, connections: flows as usize, ..WorkloadPlan::default() })
    }

    fn figures(&self, _: &Load, meters: &[JobOutput]) -> Result<Metrics, String> {
        // It counts a refusal as an operation, and says so only here.
        if let Some(refusal) = stdout(meters).lines().find(|line| line.contains("_ERROR")) {
            return Err(format!("memcached refused requests: {}", refusal.trim()));
        }
        counted("memcaslap", requests::memcaslap(stdout(meters)))
    }

    fn request_shape(&self, load: &Load, figures: &Metrics) -> Option<RequestShape> {
        let value = f64::from(load.whole(VALUE_BYTES));
        // A GET that misses brings no value.
        let found = 1.0 - figures.get("get_miss_pct").unwrap_or(&0.0) / 100.0;
        let payload_bytes = value * found..=value + f64::from(2 * KEY_BYTES + HEADER_BYTES);
        Some(RequestShape { payload_bytes, in_flight: load.whole(FLOWS) })
    }
}

fn redis_test(load: &Load) -> &'static str {
    if load.whole(SET_PCT) == 0 { "GET" } else { "SET" }
}

impl Workload for Redis {
    fn defaults(&self) -> &'static [(&'static str, u32)] {
        &[(FLOWS, 32), (VALUE_BYTES, 1024), (SET_PCT, 100), (PIPELINE, 1)]
    }

    fn direction(&self, load: &Load) -> Direction {
        direction(load)
    }

    fn tools(&self, _: &Load, role: Role) -> Vec<&'static str> {
        vec![if role == Role::Dut { "redis-server" } else { "redis-benchmark" }]
    }

    fn arrange(&self, context: &WorkloadContext<'_>) -> Result<WorkloadPlan, String> {
        let WorkloadContext { load, dut, password, .. } = context;
        if load.direction == Direction::Both {
            return Err(format!(
                "{SET_PCT}={}: redis-benchmark does not mix SETs and GETs; use 0 or 100",
                load.whole(SET_PCT)
            ));
        }
        let [flows, value, pipeline] = [FLOWS, VALUE_BYTES, PIPELINE].map(|factor| load.whole(factor));
        let (servers, address, test) = (flows.min(dut.cpus().len() as u32), dut.address, redis_test(load));
        let mut programs = Vec::new();
        for ((index, port), cpu) in (0..servers).zip(context.port..).zip(dut.cpus()) {
            let server =
                format!("redis-server --bind {address} --port {port} --requirepass {password} --save");
            let mut server = context.program(Role::Dut, Side::Server, port, &server).unprivileged();
            server.argv.push(String::new());
            let own = flows / servers + u32::from(index < flows % servers);
            let benchmark = format!("redis-benchmark -h {address} -p {port} -a {password} -d {value} -q");
            // It runs for a count and not for a time. One SET gives the GETs something to find.
            let script = format!(
                "{benchmark} -t set -n 1 -c 1 >/dev/null && exec {benchmark} -t {test} -c {own} -P {pipeline} -n 2000000000 -l"
            );
            let client = context
                .program(Role::Generator, Side::Meter, port, "")
                .behind(["sh", "-c", &script])
                .saying("rps=");
            programs.extend([Program { cpus: Some(vec![*cpu]), ..server }, client]);
        }
        Ok(WorkloadPlan {
            programs,
            ports: servers as u16,
            connections: flows as usize,
            ..WorkloadPlan::default()
        })
    }

    fn figures(&self, load: &Load, meters: &[JobOutput]) -> Result<Metrics, String> {
        let outputs = meters.iter().map(|meter| meter.stdout.as_str());
        counted("redis-benchmark", requests::redis_benchmark(outputs, redis_test(load)))
    }

    fn request_shape(&self, load: &Load, _: &Metrics) -> Option<RequestShape> {
        Some(RequestShape::new(
            load.whole(VALUE_BYTES),
            HEADER_BYTES,
            load.whole(FLOWS) * load.whole(PIPELINE),
        ))
    }
}
