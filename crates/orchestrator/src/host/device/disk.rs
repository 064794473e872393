//! A disk as a kind of device. Nothing in iommu-lab writes to one.

use iommu_lab_types::Facts;
use itertools::Itertools;

use super::{Device, DeviceChange, PciDevice};
use crate::shell::Sections;

const SECTOR_BYTES: u64 = 512;
/// How the PCI ids begin of the NVMe controllers that QEMU, VMware and VirtualBox imitate.
const IMITATED_CONTROLLERS: [&str; 4] = ["1b36:", "8086:5845", "15ad:", "80ee:"];

/// What names a disk across reboots and bindings of its driver, either of which can renumber it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct DiskIdentity {
    pub serial: String,
    /// Only NVMe has namespaces.
    pub namespace: Option<u32>,
}

/// A disk, as far as one binding of its driver goes.
#[derive(Debug, Clone, Default)]
pub struct Disk {
    /// The kernel's present name for it, such as `nvme0n1`.
    pub name: String,
    pub identity: DiskIdentity,
    /// The folder in sysfs that has its counts of requests.
    pub counted_at: String,
    /// Whether the kernel keeps those counts.
    pub is_counted: bool,
    pub driver: String,
    /// Its controller.
    pub pci: PciDevice,
    pub bytes: u64,
    /// The smallest request that it takes.
    pub block_bytes: u32,
    model: String,
    firmware: String,
    is_software: bool,
    /// Why it cannot be tested, if it is missing or ambiguous.
    pub unusable_reason: Option<String>,
}

impl Disk {
    /// Reads the sections of `describe_disk`. The name is empty if the disk was not found.
    pub(in crate::host) fn parse(survey: &Sections<'_>, pci: PciDevice, is_guest: bool) -> Self {
        let driver = survey.get("disk_driver").rsplit('/').next().unwrap_or_default();
        let is_imitated = driver != "nvme" || IMITATED_CONTROLLERS.iter().any(|id| pci.id.starts_with(id));
        let name = survey.get("disk");
        let paths = survey.words("disk_paths").collect_vec();
        Self {
            name: name.into(),
            identity: DiskIdentity {
                serial: survey.get("disk_serial").into(),
                namespace: survey.get("disk_namespace").parse().ok(),
            },
            counted_at: paths.first().copied().unwrap_or_default().into(),
            is_counted: survey.get("disk_is_counted") != "0",
            driver: driver.into(),
            bytes: survey.get("disk_sectors").parse::<u64>().unwrap_or(0).saturating_mul(SECTOR_BYTES),
            block_bytes: survey.get("disk_block_bytes").parse().unwrap_or(SECTOR_BYTES as u32),
            model: survey.get("disk_model").into(),
            firmware: survey.get("disk_firmware").into(),
            is_software: pci.address().is_none() || (is_guest && is_imitated),
            pci,
            unusable_reason: (paths.len() > 1).then(|| {
                format!(
                    "{name} has {} paths, so no one controller does its DMA; name another disk",
                    paths.len()
                )
            }),
        }
    }

    pub fn file(&self) -> String {
        format!("/dev/{}", self.name)
    }

    /// Returns what run.json records of it. Its name is left out, since that may differ when a run resumes.
    pub fn facts(&self) -> Facts {
        let text = |value: Option<String>| value.unwrap_or_default();
        [
            ("disk_model", self.model.clone()),
            ("disk_serial", self.identity.serial.clone()),
            ("disk_namespace", text(self.identity.namespace.map(|number| number.to_string()))),
            ("disk_size", format!("{:.1} GB", self.bytes as f64 / 1e9)),
            ("disk_pci_address", text(self.pci.address().map(|address| address.to_string()))),
            ("disk_pci_id", self.pci.id.clone()),
            ("disk_numa_node", text(self.pci.numa_node.map(|node| node.to_string()))),
            ("driver", self.driver.clone()),
            ("firmware", self.firmware.clone()),
        ]
        .into_iter()
        .filter(|(_, fact)| !fact.is_empty())
        .map(|(name, fact)| (name.into(), fact))
        .collect()
    }
}

impl Device for Disk {
    fn kind(&self) -> &'static str {
        "disk"
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn counter_name(&self) -> &str {
        &self.counted_at
    }

    fn driver(&self) -> &str {
        &self.driver
    }

    fn pci(&self) -> &PciDevice {
        &self.pci
    }

    fn is_software(&self) -> bool {
        self.is_software
    }

    /// A disk's users come and go, so the host is asked for them before each use.
    fn why_in_use(&self, _: DeviceChange) -> Option<&'static str> {
        None
    }

    fn unusable_reason(&self) -> Option<&str> {
        self.unusable_reason.as_deref()
    }
}
