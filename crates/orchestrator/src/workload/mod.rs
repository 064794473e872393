//! Workloads. Each says what is to run where; `testbed::hosts::traffic` runs it.

mod dpdk;
mod iperf;
mod key_value;
mod latency;
mod load;
mod own;
mod plan;
mod storage;
mod web;

use iommu_lab_types::{Direction, Metrics, Role};

use crate::host::JobOutput;

pub use load::{Load, Pacing, Protocol};
pub use plan::{End, Goodput, Program, Ready, RequestShape, Sender, Side, WorkloadContext, WorkloadPlan};

pub const OWN: &str = "command";
pub const NAMES: &[&str] =
    &["iperf2", "iperf3", "memcached", "redis", "nginx", "sockperf", "netperf", "fio", "testpmd", OWN];

fn named(name: &str) -> &'static dyn Workload {
    match name {
        "iperf3" => &iperf::Iperf::Three,
        "memcached" => &key_value::Memcached,
        "redis" => &key_value::Redis,
        "nginx" => &web::Nginx,
        "sockperf" => &latency::RoundTrips::Sockperf,
        "netperf" => &latency::RoundTrips::Netperf,
        "fio" => &storage::Fio,
        "testpmd" => &dpdk::Testpmd,
        OWN => &own::Own,
        _ => &iperf::Iperf::Two,
    }
}

pub trait Workload {
    /// The whole numbers that it takes, with their defaults.
    fn defaults(&self) -> &'static [(&'static str, u32)];

    /// Whether it takes another of the factors that shape the traffic.
    fn takes(&self, _load: &Load, _factor: &str) -> bool {
        false
    }

    /// Which way its payload goes, unless it takes `direction` and the point names one.
    fn direction(&self, _load: &Load) -> Direction {
        Direction::Rx
    }

    /// The programs that a host needs, as `provision` knows them.
    fn tools(&self, load: &Load, role: Role) -> Vec<&'static str>;

    /// What to run, or why these hosts cannot.
    fn arrange(&self, context: &WorkloadContext<'_>) -> Result<WorkloadPlan, String>;

    /// Its own columns, from what its meters printed. An error fails the trial.
    fn figures(&self, _load: &Load, _meters: &[JobOutput]) -> Result<Metrics, String> {
        Ok(Metrics::new())
    }

    /// What the requests behind those `figures` look like, if they are what the goodput consists of.
    fn request_shape(&self, _load: &Load, _figures: &Metrics) -> Option<RequestShape> {
        None
    }
}

/// The figures of a workload with one meter, which must have counted something.
fn counted(program: &str, figures: Option<Metrics>) -> Result<Metrics, String> {
    let has_counted = |figures: &Metrics| {
        figures.get(iommu_lab_types::column::REQUESTS_PER_S).is_some_and(|rate| *rate > 0.0)
    };
    figures.filter(has_counted).ok_or_else(|| format!("{program} reported no finished request"))
}

fn stdout(meters: &[JobOutput]) -> &str {
    meters.first().map_or("", |meter| &meter.stdout)
}
