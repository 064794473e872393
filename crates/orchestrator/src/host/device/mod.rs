//! The device under test. Whatever concerns the IOMMU belongs to its [`PciDevice`], whatever its kind.
//!
//! A kind of device, a [`NetworkInterface`] or a [`Disk`], provides four things:
//!
//! 1. **Its PCI device.** Its survey calls `describe_pci_device` of `describe.sh`, and
//!    `PciDevice::parse` reads the answer. [`Device::pci`] returns it.
//! 2. **Whether it is in use**, through [`Device::why_in_use`]. Nothing is changed on a device that is.
//! 3. **Its settings**, as a type that is journalled whole and a part of `Host` that reads them and sets
//!    them back. The NIC has `NicSettings` and `NicControl`. A disk's few are knobs.
//! 4. **Its own byte count**, read at both ends of a trial's window, against which the workload's and
//!    the IOMMU's counts are checked. The prelude's `device_counts` prints it, given [`Device::counter_name`].

mod disk;
mod interface;
pub(super) mod invalidation;
mod iommu_unit;
mod pci;

use iommu_lab_types::Source;

pub use disk::{Disk, DiskIdentity};
pub use interface::NetworkInterface;
pub use iommu_unit::IommuTraits;
pub use pci::{PciDevice, PcieLink};

/// What is about to be done to a device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeviceChange {
    /// Its own settings change.
    Reconfigure,
    /// Its driver lets go of the PCI function, which takes down all else on that function too.
    Unbind,
}

/// What the rest of the program asks of a device of any kind.
pub trait Device {
    /// Returns what messages call this kind of device, such as `NIC`.
    fn kind(&self) -> &'static str;

    /// Returns the kernel's name for it, such as `ens1f0`.
    fn name(&self) -> &str;

    /// Returns the name under which the host counts its bytes and its packets or requests.
    fn counter_name(&self) -> &str {
        self.name()
    }

    /// Returns why it cannot be tested, as when it is missing.
    fn unusable_reason(&self) -> Option<&str>;

    /// Returns the name of the kernel driver that has it.
    fn driver(&self) -> &str;

    fn pci(&self) -> &PciDevice;

    /// Whether the kernel or a hypervisor imitates it, so that its figures say nothing of hardware.
    fn is_software(&self) -> bool;

    /// If the host depends on the device so that `change` is unsafe, returns the words that follow the
    /// device's name in the refusal, such as `carries the SSH connection`.
    fn why_in_use(&self, change: DeviceChange) -> Option<&'static str>;

    /// Returns where figures come from when this is the device under test.
    fn source(&self) -> Source {
        if self.is_software() { Source::Emulated } else { Source::Measured }
    }
}
