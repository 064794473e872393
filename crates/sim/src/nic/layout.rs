//! How a driver cuts pages into receive buffers.

use crate::machine::Driver;
use crate::scenario::{Scenario, Tcp};
use crate::units::PAGE_BYTES;

/// mlx5 sizes a buffer for the MTU, 22 bytes of Ethernet, and 384 for the kernel's own use.
const MLX5_OVERHEAD: u32 = 22 + 384;
const MLX5_DESCRIPTOR_PAGES: u32 = 64;
/// Densely packed packets start at multiples of this.
const STRIDE_BYTES: u32 = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Packing {
    /// Each packet takes this much of a page, whatever its size.
    Fixed(u32),
    /// Each packet follows the last, across pages.
    Dense,
    /// Neighbouring buffers are in different pages. ice uses a page's other half only on the next lap.
    Scattered { buffer_bytes: u32, header_buffers: u32 },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Layout {
    pub packing: Packing,
    /// The pages of one descriptor, which is a power of two.
    pub descriptor_pages: u32,
    /// The pages of the whole ring.
    pub pages: u32,
}

impl Packing {
    /// Returns how many bytes a frame moves the NIC on through its ring's pages.
    pub fn taken_by(self, frame_bytes: u32) -> u32 {
        match self {
            Self::Fixed(bytes) => bytes,
            Self::Dense => frame_bytes.next_multiple_of(STRIDE_BYTES),
            Self::Scattered { buffer_bytes, header_buffers } => {
                (header_buffers + frame_bytes.div_ceil(buffer_bytes)) * PAGE_BYTES
            }
        }
    }
}

impl Layout {
    pub fn of(scenario: &Scenario, tcp: Tcp) -> Self {
        let scattered = |buffer_bytes, header_buffers| Self {
            packing: Packing::Scattered { buffer_bytes, header_buffers },
            descriptor_pages: 1,
            pages: scenario.rx_ring * (1 + header_buffers),
        };
        match scenario.machine.nic.driver {
            Driver::Ice => scattered(if tcp.mtu <= 1500 { 2048 } else { 3072 }, 0),
            Driver::Mlx4 => scattered(PAGE_BYTES, 1),
            // Its ring is `SkbRing`, and this only bounds its memory.
            Driver::E1000e => scattered(PAGE_BYTES, 3),
            Driver::Mlx5 => {
                let stride = (tcp.mtu + MLX5_OVERHEAD).next_power_of_two();
                let descriptors = (scenario.rx_ring * stride).div_ceil(MLX5_DESCRIPTOR_PAGES * PAGE_BYTES);
                Self {
                    packing: if tcp.lro || stride > PAGE_BYTES {
                        Packing::Dense
                    } else {
                        Packing::Fixed(stride)
                    },
                    descriptor_pages: MLX5_DESCRIPTOR_PAGES,
                    pages: descriptors.max(2) * MLX5_DESCRIPTOR_PAGES,
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use iommu_lab_types::Settings;

    use super::*;
    use crate::machine::tests::icelake;
    use crate::scenario::Traffic;

    #[test]
    fn mlx5_changes_its_buffers_at_the_sizes_that_farshin_et_al_report() {
        let packing = |frame_bytes: u32| {
            let settings = Settings::from([("mtu".into(), (frame_bytes - 22).into())]);
            let scenario = Scenario::of(&icelake(), &settings).unwrap();
            let Traffic::Tcp(tcp) = scenario.traffic else { unreachable!() };
            Layout::of(&scenario, tcp).packing
        };
        assert_eq!([128, 129, 640, 641].map(packing), [512, 1024, 1024, 2048].map(Packing::Fixed));
        assert_eq!([1664, 1665, 3712].map(packing), [2048, 4096, 4096].map(Packing::Fixed));
        assert_eq!(packing(3713), Packing::Dense);
    }
}
