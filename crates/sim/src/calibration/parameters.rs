//! The values of a machine that a fit may change, each with the points that it bears on.

use iommu_lab_types::{IommuMode, Value, column};

use crate::direction::OneWay::{Rx, Tx};
use crate::scenario::{Scenario, Traffic};

type BearsOn = fn(&Scenario) -> bool;

/// A value that is one of a few.
pub struct Choice {
    pub key: &'static str,
    pub values: Vec<Value>,
    pub bears_on: BearsOn,
    /// Such a choice is judged by misses and M alone, since the latencies can make up for any throughput.
    pub shows_in_counts: bool,
}

/// The values that can be any positive number.
pub const NUMBERS: [(&str, BearsOn); 21] = [
    ("latency.rx_lm_ns", translates_writes),
    ("latency.rx_l0_ns", translates_writes),
    ("latency.tx_lm_ns", translates_reads),
    ("latency.tx_l0_ns", translates_reads),
    ("network.in_flight_kib", |point| translates_writes(point) && is_tcp(point)),
    ("nic.buffer_kib", |point| translates_writes(point) && is_tcp(point) && point.offered.is_some()),
    ("cycles.kib", is_tcp),
    ("cycles.packet", is_tcp),
    ("cycles.shared_core_kib", |point| is_tcp(point) && point.all_flows() > point.cores.min(point.queues)),
    ("cycles.invalidate", |point| is_tcp(point) && point.mode == IommuMode::Strict),
    ("cycles.redis_request", |point| runs(point, "redis")),
    ("cycles.nginx_request", |point| runs(point, "nginx")),
    ("cycles.memcached_request", |point| runs(point, "memcached")),
    ("cycles.forward", is_forwarding),
    ("nic.forward_mpps", is_forwarding),
    ("disk.read_gbps", is_disk),
    ("disk.requests_per_s", is_disk),
    ("disk.latency_us", is_disk),
    ("disk.drain_ns", |point| is_disk(point) && point.mode == IommuMode::Strict),
    ("cycles.disk_request", is_disk),
    ("cycles.disk_kib", is_disk),
];

pub fn choices() -> Vec<Choice> {
    let numbers = |all: &[u32]| all.iter().map(|number| Value::from(*number)).collect::<Vec<_>>();
    let switch = || vec![Value::Bool(false), Value::Bool(true)];
    let of_speed =
        |key, values| Choice { key, values, bears_on: |point| !is_disk(point), shows_in_counts: false };
    let of_counts = |key, values, bears_on| Choice { key, values, bears_on, shows_in_counts: true };
    vec![
        of_speed("nic.link_gbps", numbers(&[10, 25, 40, 50, 100, 200, 400, 800])),
        of_speed("pcie.generation", numbers(&[3, 4, 5, 6])),
        of_counts("kernel.recycles_mappings", switch(), |point| translates_writes(point) && is_tcp(point)),
        of_counts("kernel.invalidation_hint", switch(), |point| point.mode == IommuMode::Strict),
        of_counts("iommu.invalidation_reach", vec![Value::text("range"), Value::text("all")], |point| {
            point.mode == IommuMode::Strict
        }),
        of_counts("iommu.iotlb_entries", numbers(&[16, 32, 64, 128, 256, 512, 1024]), translates),
        of_counts("iommu.l3_entries", numbers(&[8, 16, 32, 64, 128, 512]), translates),
    ]
}

fn translates(point: &Scenario) -> bool {
    point.mode.translates()
}

fn translates_writes(point: &Scenario) -> bool {
    translates(point) && !point.flows(Rx).is_empty()
}

fn translates_reads(point: &Scenario) -> bool {
    translates(point) && (is_forwarding(point) || !point.flows(Tx).is_empty())
}

fn is_tcp(point: &Scenario) -> bool {
    matches!(point.traffic, Traffic::Tcp(_))
}

fn is_forwarding(point: &Scenario) -> bool {
    matches!(point.traffic, Traffic::Forward { .. })
}

fn is_disk(point: &Scenario) -> bool {
    matches!(point.traffic, Traffic::Disk(_))
}

fn runs(point: &Scenario, workload: &str) -> bool {
    point.settings().get(column::WORKLOAD).and_then(Value::as_str) == Some(workload)
}
