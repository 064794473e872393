//! What memory a point keeps the device from reaching. That depends on more than its mode, since only unmapped
//! memory is closed.

use iommu_lab_types::{IommuMode, column};

use super::HUGEPAGE_KERNEL;
use crate::words::figure;
use crate::{Point, RunContext};

/// Returns a sentence about the point's protection, or `None` if its mode is not known.
pub(super) fn of(point: &Point, context: &RunContext) -> Option<String> {
    let mode = point.iommu()?;
    // Without an IOMMU, VFIO runs in its no-IOMMU mode.
    if mode == IommuMode::Off || !point.translates() {
        return Some(match context.hypervisor {
            Some(_) => {
                "The hypervisor still translates, but the device can reach all of the guest's memory.".into()
            }
            None => "There is no protection.".into(),
        });
    }
    let maps_hugepages = point.text(column::KERNEL) == Some(HUGEPAGE_KERNEL)
        || point.number(column::POOL_HUGEPAGES).is_some_and(|pages| pages > 0.0);
    let claim = if point.is_forwarding() || point.uses_vfio() {
        "The whole buffer pool is mapped once, and stays open to the NIC"
    } else if maps_hugepages && mode == IommuMode::Lazy {
        "A whole 2 MiB page stays open to the NIC while any part of it is in use or in a pool, and then until a flush"
    } else if maps_hugepages {
        "A whole 2 MiB page stays open to the NIC while any part of it is in use or in a pool"
    } else if mode == IommuMode::Lazy {
        "Unmapped memory stays open to the device until a flush, and so do pages that the driver keeps mapped"
    } else {
        "An unmap takes effect at once, but pages that the driver keeps mapped for reuse stay open to the device"
    };
    Some(match point.median(column::EXPOSURE_KIB).filter(|kib| *kib > 0.0) {
        Some(kib) => {
            format!("{claim}; up to {} KiB were exposed after the driver gave them up.", figure(kib))
        }
        None => format!("{claim}."),
    })
}
