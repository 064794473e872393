//! The warnings of a trial at settings where the simulator is known to be off, or leaves something out.

use crate::machine::Driver;
use crate::scenario::{Scenario, Traffic};
use crate::units::PageSize;

pub const EXPOSURE_UNKNOWN: &str = "exposure is left empty: it does not reach its peak within the trial, or within the simulated window; try a higher `rate_gbps` or a longer `duration`";
/// The smallest ring that the papers ran.
const MIN_CHECKED_RING: u32 = 256;
const SMALL_FRAME_BYTES: u32 = 512;

pub fn about(scenario: &Scenario) -> Vec<&'static str> {
    let mut warnings = Vec::new();
    if scenario.mode.translates() {
        warnings.extend(about_translated(scenario.traffic));
    }
    if scenario.machine.nic.driver == Driver::E1000e {
        warnings.push("with e1000e only the misses are modelled on the guests, and not their speed");
    }
    if !matches!(scenario.traffic, Traffic::Disk(_)) && scenario.rx_ring < MIN_CHECKED_RING {
        warnings.push("a receive ring this small may run dry, which is not simulated");
    }
    warnings
}

fn about_translated(traffic: Traffic) -> Option<&'static str> {
    match traffic {
        Traffic::Tcp(tcp) if tcp.pool_hugepages > 0 => {
            Some("a simulated pool of hugepages shuffles sooner and more slowly than the published ones")
        }
        Traffic::Forward { packet_bytes: ..SMALL_FRAME_BYTES, page_size: PageSize::Small } => Some(
            "with small frames on 4 KiB pages, the simulator gives little over half the published throughput",
        ),
        _ => None,
    }
}
