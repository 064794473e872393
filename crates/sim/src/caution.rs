//! The warnings of a trial at settings where the simulator is known to be off, or leaves something out.

use iommu_lab_types::Direction;

use crate::outcome::Slice;
use crate::scenario::{Scenario, Traffic};
use crate::units::PageSize;

pub const EXPOSURE_UNKNOWN: &str =
    "exposure is left empty: it does not reach its peak within the trial, or within the simulated window";
/// The smallest that the papers ran.
const LEAST_CHECKED_RING: u32 = 256;
const SMALL_FRAME_BYTES: u32 = 512;

pub fn about(scenario: &Scenario, slices: &[Slice]) -> Vec<&'static str> {
    let machine = &scenario.machine;
    let waits_in_cores = |slice: &Slice| {
        slice.per_second(|tally| tally.work.invalidations as f64) * machine.cycles.invalidate.0
            / (machine.cpu.ghz.0 * 1e9)
    };
    let by_traffic = match scenario.traffic {
        _ if !scenario.mode.translates() => None,
        Traffic::Tcp(tcp) if tcp.direction == Direction::Both => {
            Some("simulated Rx does not wait for Tx's page walks, so rx_gbps may be far too high")
        }
        Traffic::Tcp(tcp) if tcp.pool_hugepages > 0 => {
            Some("a simulated pool of hugepages shuffles sooner and more slowly than the published ones")
        }
        Traffic::Forward { packet_bytes: ..SMALL_FRAME_BYTES, page_size: PageSize::Small } => Some(
            "with small frames on 4 KiB pages, the simulator gives little over half the published throughput",
        ),
        _ => None,
    };
    let queued = slices.iter().any(|slice| waits_in_cores(slice) > 1.0).then_some(
        "the cores would queue for the IOMMU's invalidations, which is not simulated, so throughput may be too high",
    );
    let dry = (scenario.rx_ring < LEAST_CHECKED_RING)
        .then_some("a receive ring this small may run dry, which is not simulated");
    [by_traffic, queued, dry].into_iter().flatten().collect()
}
