//! What memory a point keeps the device from reaching. That depends on more than its mode, since only unmapped
//! memory is closed.

use iommu_lab_types::{IommuMode, RxMapping, column};

use super::HUGEPAGE_KERNEL;
use crate::words::figure;
use crate::{Point, RunContext};

/// Returns a sentence about the point's protection, or `None` if its mode is not known.
pub(super) fn of(point: &Point, context: &RunContext) -> Option<String> {
    let claim = claim(point, context)?;
    Some(match point.median(column::EXPOSURE_KIB).filter(|kib| *kib > 0.0 && point.translates()) {
        Some(kib) => format!("{claim}; up to {} KiB were exposed.", figure(kib)),
        None => format!("{claim}."),
    })
}

/// The same without figures, and without its full stop.
pub(super) fn claim(point: &Point, context: &RunContext) -> Option<&'static str> {
    let mode = point.iommu()?;
    // Without an IOMMU, VFIO runs in its no-IOMMU mode.
    if mode == IommuMode::Off || !point.translates() {
        return Some(match context.hypervisor {
            Some(_) => "The hypervisor still translates, but the device can reach all of the guest's memory",
            None => "There is no protection: the device can reach all memory",
        });
    }
    let maps_hugepages =
        point.text(column::KERNEL).is_some_and(|name| name.split('-').any(|word| word == HUGEPAGE_KERNEL))
            || point.number(column::POOL_HUGEPAGES).is_some_and(|pages| pages > 0.0);
    let is_lazy = mode == IommuMode::Lazy;
    Some(if point.is_forwarding() || point.uses_vfio() {
        "The whole buffer pool is mapped once, and the NIC can always reach it"
    } else if maps_hugepages && is_lazy {
        "The NIC can reach a whole 2 MiB page while any part of it is in use or in a pool, and then until the next IOTLB flush"
    } else if maps_hugepages {
        "The NIC can reach a whole 2 MiB page while any part of it is in use or in a pool"
    } else if point.is_of_a_disk() && is_lazy {
        "The disk can reach freed buffers until the next IOTLB flush"
    } else if point.is_of_a_disk() {
        "The disk loses access to a buffer as soon as its request is done"
    } else if is_lazy {
        "The NIC can reach freed buffers until the next IOTLB flush, and any pages that its driver keeps mapped"
    } else if point.named(column::RX_MAPPING) == Some(RxMapping::Kept) {
        "An unmap takes effect at once, but this driver keeps its receive pages mapped, so the NIC can still reach packets that the kernel is reading"
    } else {
        "An unmap takes effect at once, but the NIC can still reach any pages that its driver keeps mapped for reuse"
    })
}
