//! Workloads. Each says which hosts and programs it needs and what is to run where, and reads its own
//! figures from what those programs printed. The testbed does the starting, the waiting and the stopping.

mod command;
mod disk;
mod dpdk;
mod iperf;
mod key_value;
mod latency;
mod load;
mod plan;
mod storage;
mod testpmd;
#[cfg(test)]
mod tests;
mod tool;
mod web;

use iommu_lab_types::{Direction, Metrics, Role, WorkloadName, column};
use itertools::Itertools;
use strum::IntoEnumIterator;

use crate::host::JobOutput;

pub use iperf::{IPERF2 as DEFAULT_TOOL, IPERF3 as SPARE_TOOL};
pub use load::Load;
pub use plan::{End, Goodput, Program, Ready, RequestShape, Sender, Side, WorkloadContext, WorkloadPlan};
pub use storage::FIO as DISK_TOOL;
pub use tool::Tool;

fn named(name: WorkloadName) -> &'static dyn Workload {
    match name {
        WorkloadName::Iperf2 => &iperf::Iperf::Two,
        WorkloadName::Iperf3 => &iperf::Iperf::Three,
        WorkloadName::Memcached => &key_value::Memcached,
        WorkloadName::Redis => &key_value::Redis,
        WorkloadName::Nginx => &web::Nginx,
        WorkloadName::Sockperf => &latency::RoundTrips::Sockperf,
        WorkloadName::Netperf => &latency::RoundTrips::Netperf,
        WorkloadName::Fio => &storage::Fio,
        WorkloadName::Disk => &disk::DiskReads,
        WorkloadName::Testpmd => &testpmd::Testpmd,
        WorkloadName::Command => &command::UserCommands,
    }
}

/// Returns the programs of every workload, each once.
pub fn all_tools() -> impl Iterator<Item = Tool> {
    WorkloadName::iter().flat_map(|name| named(name).all_tools()).copied().unique()
}

/// When a workload loads kernel modules, or changes something else that a host's other users would feel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HostWideChanges {
    Never,
    /// Only if the NIC is a PCI device. On any other it cannot run, and changes nothing.
    WithPciDevice,
    Always,
}

/// Only `all_tools` and `plan` have no default. The rest of the program asks through [`Load`].
pub trait Workload: Sync {
    /// The hosts that take part in its trials. The DUT always does.
    fn hosts(&self) -> &'static [Role] {
        &Role::BOTH
    }

    /// Every program that it may run, on either host.
    fn all_tools(&self) -> &'static [Tool];

    /// Whether the host of `role` runs one of those for this load.
    fn uses_tool(&self, _tool: Tool, _load: &Load, _role: Role) -> bool {
        true
    }

    /// The whole-number factors that it takes. Each trial records them, whether or not its point names them.
    fn numeric_factors(&self) -> &'static [&'static str] {
        &[]
    }

    /// Its defaults for those, where they are not the catalogue's.
    fn own_defaults(&self) -> &'static [(&'static str, u32)] {
        &[]
    }

    /// Whether it takes one of the other factors that shape the traffic.
    fn takes(&self, _load: &Load, _factor: &str) -> bool {
        false
    }

    /// Which way its payload goes, unless it takes `direction` and the point names one.
    fn direction(&self, _load: &Load) -> Direction {
        Direction::Rx
    }

    /// Whether its payload is known to travel on TCP or UDP, so that a trial records its `protocol`.
    fn has_known_protocol(&self) -> bool {
        true
    }

    /// Whether it takes the NIC of `role` away from the kernel even if the point names no `dpdk_driver`.
    fn bypasses_kernel(&self, _role: Role) -> bool {
        false
    }

    /// Whether it puts each of its threads on a CPU itself, and so can use those that `isolcpus` reserves.
    fn pins_its_threads(&self) -> bool {
        false
    }

    fn host_wide_changes(&self) -> HostWideChanges {
        HostWideChanges::Never
    }

    /// The host that its connections come in to, on ports of ours. A firewall there must let them through.
    fn listener(&self) -> Option<Role> {
        Some(Role::Dut)
    }

    /// Whether one flow of it starts quickly and changes nothing, so that it can be tried before the first reboot.
    fn can_probe_the_link(&self) -> bool {
        false
    }

    /// Whether its servers print a report and end by themselves, once their clients have ended.
    fn servers_end_with_their_clients(&self) -> bool {
        false
    }

    /// A workload that makes the same traffic and is less likely to run out of CPU.
    fn lighter_alternative(&self) -> Option<WorkloadName> {
        None
    }

    /// Returns what to run where, or says why these hosts cannot.
    fn plan(&self, context: &WorkloadContext<'_>) -> Result<WorkloadPlan, String>;

    /// Returns its own metrics, from nothing but what its meters printed. An error fails the trial.
    fn figures(&self, _load: &Load, _meters: &[JobOutput]) -> Result<Metrics, String> {
        Ok(Metrics::new())
    }

    /// Describes the requests behind those `figures`, if they are all that the goodput consists of.
    fn request_shape(&self, _load: &Load, _figures: &Metrics) -> Option<RequestShape> {
        None
    }
}

/// Returns a client's figures, or fails if it did not finish a single request.
fn require_requests(program: &str, figures: Option<Metrics>) -> Result<Metrics, String> {
    let has_requests =
        |figures: &Metrics| figures.get(column::REQUESTS_PER_S).is_some_and(|rate| *rate > 0.0);
    figures.filter(has_requests).ok_or_else(|| format!("{program} reported no finished request"))
}

/// Returns what a workload's only meter printed.
fn stdout(meters: &[JobOutput]) -> &str {
    meters.first().map_or("", |meter| &meter.stdout)
}
