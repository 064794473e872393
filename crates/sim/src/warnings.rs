//! The warnings of a trial at settings where the simulator is known to be off, or leaves something out.

use iommu_lab_types::Direction;

use crate::outcome::Slice;
use crate::scenario::{Scenario, Traffic};
use crate::units::PageSize;

pub const EXPOSURE_UNKNOWN: &str =
    "exposure is left empty: it does not reach its peak within the trial, or within the simulated window";
/// The smallest ring that the papers ran.
const MIN_CHECKED_RING: u32 = 256;
const SMALL_FRAME_BYTES: u32 = 512;

pub fn about(scenario: &Scenario, slices: &[Slice]) -> Vec<&'static str> {
    let mut warnings = Vec::new();
    if scenario.mode.translates() {
        warnings.extend(about_translated(scenario.traffic));
    }
    // The IOMMU does one invalidation at a time, so no more than one core's time can go into waiting for them.
    if slices.iter().any(|slice| cores_spent_invalidating(scenario, slice) > 1.0) {
        warnings.push(
            "the cores would queue for the IOMMU's invalidations, which is not simulated, so throughput may be too high",
        );
    }
    if scenario.rx_ring < MIN_CHECKED_RING {
        warnings.push("a receive ring this small may run dry, which is not simulated");
    }
    warnings
}

fn about_translated(traffic: Traffic) -> Option<&'static str> {
    match traffic {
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
    }
}

fn cores_spent_invalidating(scenario: &Scenario, slice: &Slice) -> f64 {
    let machine = &scenario.machine;
    let invalidations_per_s = slice.per_second(|counts| counts.work.invalidations as f64);
    invalidations_per_s * machine.cycles.invalidate.0 / (machine.cpu.ghz.0 * 1e9)
}
