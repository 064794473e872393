//! memcached and redis, each with its server on the DUT.

use iommu_lab_counters::apps::requests;
use iommu_lab_types::column::{FLOWS, GET_MISS_PCT, PIPELINE, SET_PCT, VALUE_BYTES};
use iommu_lab_types::{Direction, Metrics, Role};

use super::{
    Load, Program, RequestShape, Side, Tool, Workload, WorkloadContext, WorkloadPlan, require_requests,
    stdout,
};
use crate::host::JobOutput;

const MEMCACHED: Tool = Tool::named("memcached").known_by("-V", "memcached");
const MEMCASLAP: Tool = Tool::named("memcaslap")
    .also_called("memaslap")
    .packaged_as("libmemcached-tools", "libmemcached-awesome-tools")
    .known_by("--help", "memcached");
const REDIS_SERVER: Tool =
    Tool::named("redis-server").packaged_as("redis-server", "redis").known_by("--version", "v=");
const REDIS_BENCHMARK: Tool =
    Tool::named("redis-benchmark").packaged_as("redis-tools", "redis").known_by("--help", "-benchmark");

/// The size of a key in both papers that ran memcached.
const KEY_BYTES: u32 = 64;
/// The most that either store's protocol adds to a value and its key.
const HEADER_BYTES: u32 = 64;
/// The least that memcaslap takes: each connection reads back the keys of its last so many SETs.
const KEYS_PER_FLOW: u64 = 1024;

pub struct Memcached;
pub struct Redis;

/// SETs carry their values to the DUT, and GETs from it.
fn direction(load: &Load) -> Direction {
    match load.number(SET_PCT) {
        0 => Direction::Tx,
        100 => Direction::Rx,
        _ => Direction::Both,
    }
}

impl Workload for Memcached {
    fn all_tools(&self) -> &'static [Tool] {
        &[MEMCACHED, MEMCASLAP]
    }

    fn uses_tool(&self, tool: Tool, _: &Load, role: Role) -> bool {
        tool == if role == Role::Dut { MEMCACHED } else { MEMCASLAP }
    }

    fn numeric_factors(&self) -> &'static [&'static str] {
        &[FLOWS, VALUE_BYTES, SET_PCT]
    }

    fn own_defaults(&self) -> &'static [(&'static str, u32)] {
        &[(FLOWS, 32), (SET_PCT, 10)]
    }

    fn direction(&self, load: &Load) -> Direction {
        direction(load)
    }

    fn plan(&self, context: &WorkloadContext<'_>) -> Result<WorkloadPlan, String> {
        let WorkloadContext { load, dut, port, .. } = context;
        let [flows, value, set_pct] = [FLOWS, VALUE_BYTES, SET_PCT].map(|factor| load.number(factor));
        let wanted_mib = 2 * KEYS_PER_FLOW * u64::from(flows) * u64::from(value + 2 * KEY_BYTES) / (1 << 20);
        let mib =
            wanted_mib.min(dut.host.machine.memory_mib.map_or(u64::MAX, |all| u64::from(all) / 2)).max(64);
        let address = dut.address;
        let threads = dut.cpus().len();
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
            "{} -s {address}:{port} -F mix -T {threads} -c {flows} -w 1k -S 1s -t {}s",
            MEMCASLAP.name_on(&context.generator.host.machine).unwrap_or(MEMCASLAP.program),
            context.limit.as_secs()
        );
        let programs = vec![
            context.program(Role::Dut, Side::Server, *port, &server).unprivileged(),
            context
                .program(Role::Generator, Side::Meter, *port, &client)
                .ready_when_it_prints("Total Statistics")
                .with_file("mix", &mix),
        ];
        Ok(WorkloadPlan { programs, ports: 1, connections: flows as usize, ..WorkloadPlan::default() })
    }

    fn figures(&self, _: &Load, meters: &[JobOutput]) -> Result<Metrics, String> {
        // memcaslap counts a refusal as an operation, and says so only here.
        if let Some(refusal) = stdout(meters).lines().find(|line| line.contains("_ERROR")) {
            return Err(format!("memcached refused requests: {}", refusal.trim()));
        }
        require_requests("memcaslap", requests::memcaslap(stdout(meters)))
    }

    fn request_shape(&self, load: &Load, figures: &Metrics) -> Option<RequestShape> {
        let value = f64::from(load.number(VALUE_BYTES));
        // A GET that misses brings no value.
        let hit_share = 1.0 - figures.get(GET_MISS_PCT).unwrap_or(&0.0) / 100.0;
        let payload_bytes = value * hit_share..=value + f64::from(2 * KEY_BYTES + HEADER_BYTES);
        Some(RequestShape { payload_bytes, in_flight: load.number(FLOWS) })
    }
}

fn redis_test(load: &Load) -> &'static str {
    if load.number(SET_PCT) == 0 { "GET" } else { "SET" }
}

impl Workload for Redis {
    fn all_tools(&self) -> &'static [Tool] {
        &[REDIS_SERVER, REDIS_BENCHMARK]
    }

    fn uses_tool(&self, tool: Tool, _: &Load, role: Role) -> bool {
        tool == if role == Role::Dut { REDIS_SERVER } else { REDIS_BENCHMARK }
    }

    fn numeric_factors(&self) -> &'static [&'static str] {
        &[FLOWS, VALUE_BYTES, SET_PCT, PIPELINE]
    }

    fn own_defaults(&self) -> &'static [(&'static str, u32)] {
        &[(FLOWS, 32), (SET_PCT, 100)]
    }

    fn direction(&self, load: &Load) -> Direction {
        direction(load)
    }

    fn plan(&self, context: &WorkloadContext<'_>) -> Result<WorkloadPlan, String> {
        let WorkloadContext { load, dut, password, .. } = context;
        if load.direction == Direction::Both {
            return Err(format!(
                "{SET_PCT}={}: redis-benchmark does not mix SETs and GETs; use 0 or 100",
                load.number(SET_PCT)
            ));
        }
        let [flows, value, pipeline] = [FLOWS, VALUE_BYTES, PIPELINE].map(|factor| load.number(factor));
        // A redis-server uses one core, so each CPU gets its own.
        let servers = flows.min(dut.cpus().len() as u32);
        let address = dut.address;
        let test = redis_test(load);
        let mut programs = Vec::new();
        for ((index, port), cpu) in (0..servers).zip(context.port..).zip(dut.cpus()) {
            let server =
                format!("redis-server --bind {address} --port {port} --requirepass {password} --save");
            let mut server = context.program(Role::Dut, Side::Server, port, &server).unprivileged();
            // An empty argument of --save turns snapshots off.
            server.argv.push(String::new());
            let connections = flows / servers + u32::from(index < flows % servers);
            let benchmark = format!("redis-benchmark -h {address} -p {port} -a {password} -d {value} -q");
            // redis-benchmark runs for a count and not for a time. One SET gives the GETs something to find.
            let script = format!(
                "{benchmark} -t set -n 1 -c 1 >/dev/null && exec {benchmark} -t {test} -c {connections} -P {pipeline} -n 2000000000 -l"
            );
            let client = context
                .program(Role::Generator, Side::Meter, port, "")
                .wrapped_in(["sh", "-c", &script])
                .ready_when_it_prints("rps=");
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
        require_requests("redis-benchmark", requests::redis_benchmark(outputs, redis_test(load)))
    }

    fn request_shape(&self, load: &Load, _: &Metrics) -> Option<RequestShape> {
        Some(RequestShape::new(
            load.number(VALUE_BYTES),
            HEADER_BYTES,
            load.number(FLOWS) * load.number(PIPELINE),
        ))
    }
}
