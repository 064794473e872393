//! What the device's PCIe link carries, with or without an IOMMU.

use iommu_lab_types::Gbps;

use crate::machine::Machine;

/// One lane's rate in each direction after its line code, in Gbit/s, for generations 1 to 6.
const LANE_GBPS: [f64; 6] = [2.0, 4.0, 7.877, 15.754, 31.508, 60.5];
/// Each transaction has a header, a sequence number, a checksum and framing, and carries up to 256 bytes.
const HEADER_BYTES: f64 = 24.0;
const PAYLOAD_BYTES: f64 = 256.0;
/// A packet's descriptor or its completion is a transaction of its own.
const CONTROL_BYTES: f64 = 64.0 + HEADER_BYTES;
/// A slot is taken to be at least this much faster than its NIC's link, as real ones are.
const HEADROOM: f64 = 1.2;

/// Returns the most data that crosses the link one way, with a descriptor or a completion for every 1 / `packets_per_byte` bytes.
pub fn limit(machine: &Machine, packets_per_byte: f64) -> Gbps {
    let lanes = f64::from(machine.pcie.lanes.0);
    let lane_gbps = match machine.pcie.generation {
        Some(generation) => LANE_GBPS[generation.0 as usize - 1],
        None => {
            let carries_the_link = |lane_gbps: &f64| lane_gbps * lanes >= HEADROOM * machine.nic.link_gbps.0;
            LANE_GBPS.into_iter().skip(2).find(carries_the_link).unwrap_or(LANE_GBPS[LANE_GBPS.len() - 1])
        }
    };
    Gbps(lane_gbps * lanes / (1.0 + HEADER_BYTES / PAYLOAD_BYTES + CONTROL_BYTES * packets_per_byte))
}
