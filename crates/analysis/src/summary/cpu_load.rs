//! What a point's columns show of each host's CPUs.

use iommu_lab_model::CpuLoad;
use iommu_lab_types::{Direction, Pacing, Role, Source, WorkloadName, column};

use super::Point;

/// The load at which a trial is flagged as `tool_limited`.
const TOOL_BUSY_PCT: f64 = 90.0;

/// Returns the DUT's load and the generator's. Nothing is known of a host whose sender spins.
pub(super) fn of_both_hosts(point: &Point) -> [CpuLoad; 2] {
    let mut dut = CpuLoad {
        mean_pct: point.number(column::CPU_PCT),
        busiest_pct: point.number(column::CPU_MAX_CORE_PCT),
        full_cores: point.number(column::CPU_FULL_CORES),
        flows: point.number(column::FLOWS),
        usable_cores: usable_cores(point, Role::Dut),
        is_tool_limited: false,
    };
    let mut generator = CpuLoad {
        mean_pct: point.number(column::GENERATOR_CPU_PCT),
        busiest_pct: point.number(column::GENERATOR_CPU_MAX_CORE_PCT),
        full_cores: point.number(column::GENERATOR_CPU_FULL_CORES),
        // Unless the experiment confines the generator, it is taken to be as large as the DUT.
        usable_cores: usable_cores(point, Role::Generator).or(dut.usable_cores),
        ..dut
    };
    if dut.mean_pct.is_none() && dut.full_cores.is_none() {
        // Every core may be as busy as the busiest.
        dut.usable_cores = None;
    }

    let dut_spins = sender_spins(point, Role::Dut);
    let generator_spins = sender_spins(point, Role::Generator);
    if point.is_flagged(column::TOOL_LIMITED) {
        // The flag does not say which host raised it, so the loads of the tool's threads decide.
        let on_dut = point.number(column::TOOL_THREAD_PCT).unwrap_or_default();
        let on_generator = point.number(column::GENERATOR_TOOL_THREAD_PCT).unwrap_or_default();
        if dut_spins || generator_spins {
            dut.is_tool_limited = on_dut.max(dut.mean_pct.unwrap_or_default()) >= TOOL_BUSY_PCT;
            generator.is_tool_limited =
                on_generator.max(generator.mean_pct.unwrap_or_default()) >= TOOL_BUSY_PCT;
        } else {
            dut.is_tool_limited = on_dut > on_generator;
            generator.is_tool_limited = on_dut <= on_generator;
        }
    }
    [(dut, dut_spins), (generator, generator_spins)]
        .map(|(load, spins)| if spins { CpuLoad::default() } else { load })
}

/// Clears a `tool_limited` that only a spinning sender raised.
pub(super) fn review_tool_limit(point: &mut Point) {
    if !point.is_flagged(column::TOOL_LIMITED) {
        return;
    }
    let is_limited = of_both_hosts(point).iter().any(|load| load.is_tool_limited);
    if let Some((_, is_set)) = point.flags.iter_mut().find(|(name, _)| *name == column::TOOL_LIMITED) {
        *is_set = is_limited;
    }
}

/// Returns how many CPUs the flows can spread over: the fewer of the host's queues and its cores.
fn usable_cores(point: &Point, host: Role) -> Option<f64> {
    [column::QUEUES, column::CORES]
        .into_iter()
        .filter_map(|name| point.number(&host.key(name)))
        .reduce(f64::min)
}

/// iperf2 holds a rate by spinning between its writes, unless the kernel paces it. The simulator runs no tool.
fn sender_spins(point: &Point, host: Role) -> bool {
    let direction = point.named(column::DIRECTION).unwrap_or(Direction::Rx);
    let only_receives = direction == if host == Role::Dut { Direction::Rx } else { Direction::Tx };
    !only_receives
        && point.named(column::WORKLOAD).is_some_and(WorkloadName::spins_to_pace)
        && point.has_setting(column::RATE_GBPS)
        && point.named(column::PACING) != Some(Pacing::Kernel)
        && point.source != Some(Source::Simulated)
}
