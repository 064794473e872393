//! Where a device sits: on the PCI bus, on a NUMA node, and below an IOMMU.

use iommu_lab_types::{Gbps, IommuMode, PciAddress};
use itertools::Itertools;

use super::invalidation;
use crate::host::machine::UsableCpus;
use crate::host::{IommuVendor, cpu_list};
use crate::shell::Sections;

/// The share of a PCIe link that is left for payload, after the headers of 256-byte packets.
const PAYLOAD_SHARE: f64 = 0.9;
/// Without this feature bit, Linux does not map a virtio device's buffers through the IOMMU.
const VIRTIO_F_ACCESS_PLATFORM: usize = 33;

/// A device that is not on the PCI bus, such as a veth, has an empty `path` and no address.
#[derive(Debug, Clone, Default)]
pub struct PciDevice {
    /// The addresses from the root port down to the device itself.
    pub path: Vec<PciAddress>,
    /// The folder in sysfs of the PCI function.
    pub folder: String,
    /// The root bus, as `DDDD:BB`.
    pub root_bus: Option<String>,
    /// The vendor's and the device's ids, as `15b3:1017`.
    pub id: String,
    /// The PCIe link as it was trained.
    pub link: Option<PcieLink>,
    /// The best link that the device can do.
    pub best_link: Option<PcieLink>,
    pub numa_node: Option<u32>,
    /// The CPUs of the device's node that we may use, best first. Where the node is not known, all the host's.
    pub local_cpus: Vec<u32>,
    /// The IOMMU above the device, such as `dmar0`.
    pub iommu_unit: Option<String>,
    /// Whether it is a virtio device whose DMA takes physical addresses, whatever its IOMMU group says.
    pub bypasses_iommu: bool,
    /// The mode that is in force while its IOMMU group has the type `DMA`, if the host shows it.
    mode_of_dma_group: Option<IommuMode>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct PcieLink {
    pub gigatransfers: f64,
    pub lanes: u32,
}

impl PciDevice {
    /// Reads the sections of `describe.sh`, within the survey of a host.
    pub(in crate::host) fn parse(
        survey: &Sections<'_>,
        cpus: &UsableCpus,
        vendor: Option<IommuVendor>,
    ) -> Self {
        let folders = || survey.get("device").split('/');
        let local_cpus = cpu_list(survey.get("local_cpus"));
        let links = PcieLink::parse(survey.get("pcie_now")).zip(PcieLink::parse(survey.get("pcie_most")));
        let (link, best_link) = links.unzip();
        Self {
            path: folders().filter_map(|folder| folder.parse().ok()).collect(),
            folder: function_folder(survey.get("device")).into(),
            root_bus: folders().find_map(|folder| folder.strip_prefix("pci")).map(Into::into),
            id: survey.words("pci_id").map(|id| id.trim_start_matches("0x")).join(":"),
            link,
            best_link,
            numa_node: survey.get("numa_node").parse().ok(),
            local_cpus: cpus.among(if local_cpus.is_empty() { &cpus.online } else { &local_cpus }),
            iommu_unit: survey.get("iommu_unit").rsplit_once('/').map(|(_, name)| name.into()),
            bypasses_iommu: survey.get("virtio_features").chars().nth(VIRTIO_F_ACCESS_PLATFORM) == Some('0'),
            mode_of_dma_group: invalidation::mode_of_dma_groups(survey, vendor),
        }
    }

    pub fn address(&self) -> Option<PciAddress> {
        self.path.last().copied()
    }

    /// Returns the root port above the device. A device that is built into the root complex has none.
    pub fn root_port(&self) -> Option<PciAddress> {
        match self.path[..] {
            [port, _, ..] => Some(port),
            _ => None,
        }
    }

    /// Returns the mode in force, given a current reading of the `type` of the device's IOMMU group.
    /// `group_type` is `None` if the device is in no group.
    pub fn iommu_mode(&self, group_type: Option<&str>) -> Option<IommuMode> {
        if self.path.is_empty() {
            return None;
        }
        match group_type {
            None => Some(IommuMode::Off),
            Some(_) if self.bypasses_iommu => None,
            Some("identity") => Some(IommuMode::Passthrough),
            Some("DMA-FQ") => Some(IommuMode::Lazy),
            Some("DMA") => self.mode_of_dma_group,
            Some(_) => None,
        }
    }
}

/// Cuts a device's folder off after its PCI function. A virtio device is a child of that.
fn function_folder(mut folder: &str) -> &str {
    while let Some((parent, name)) = folder.rsplit_once('/') {
        if name.parse::<PciAddress>().is_ok() {
            return folder;
        }
        folder = parent;
    }
    ""
}

impl PcieLink {
    /// Reads a line with the speed, such as `8.0 GT/s PCIe`, and a line with the width.
    fn parse(text: &str) -> Option<Self> {
        let mut lines = text.lines();
        let gigatransfers = lines.next()?.split(' ').next()?.parse().ok()?;
        let lanes = lines.next()?.parse().ok()?;
        (1..=32).contains(&lanes).then_some(Self { gigatransfers, lanes })
    }

    /// Returns roughly how much payload the link carries in each direction.
    pub fn capacity(self) -> Gbps {
        let line_coding = if self.gigatransfers < 8.0 { 0.8 } else { 128.0 / 130.0 };
        Gbps(self.gigatransfers * f64::from(self.lanes) * line_coding * PAYLOAD_SHARE)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::shell::testing::sections;

    fn device(answers: &[(&str, &str)]) -> PciDevice {
        let output = sections(answers);
        let survey = Sections::of(&output);
        PciDevice::parse(&survey, &UsableCpus::parse(&survey), None)
    }

    /// An NVMe controller. Nothing in this file knows of NICs.
    const DISK: (&str, &str) = ("device", "/sys/devices/pci0000:97/0000:97:04.0/0000:98:00.0");

    #[test]
    fn a_device_is_known_by_its_place_in_sysfs() {
        let disk = device(&[
            DISK,
            ("pci_id", "0x144d\n0xa80a"),
            ("numa_node", "1"),
            ("iommu_unit", "/sys/devices/virtual/iommu/dmar2"),
            ("pcie_now", "8.0 GT/s PCIe\n2"),
            ("pcie_most", "16.0 GT/s PCIe\n4"),
        ]);
        assert_eq!(disk.address(), "0000:98:00.0".parse().ok());
        assert_eq!(disk.root_port(), "0000:97:04.0".parse().ok());
        assert_eq!(disk.root_bus.as_deref(), Some("0000:97"));
        assert_eq!(disk.id, "144d:a80a");
        assert_eq!(disk.numa_node, Some(1));
        assert_eq!(disk.iommu_unit.as_deref(), Some("dmar2"));
        assert_eq!(disk.link, Some(PcieLink { gigatransfers: 8.0, lanes: 2 }));
        assert_eq!(disk.best_link, Some(PcieLink { gigatransfers: 16.0, lanes: 4 }));
    }

    #[test]
    fn whole_cores_of_the_devices_node_come_before_their_siblings() {
        let device =
            device(&[("online", "0-7"), ("local_cpus", "4-9"), ("siblings", "0-1 0-1 4-5 4-5 6-7 6-7")]);
        assert_eq!(device.local_cpus, [4, 6, 5, 7]);
    }

    #[test]
    fn a_group_of_another_type_is_in_no_mode_and_no_group_is_off() {
        assert_eq!(device(&[DISK]).iommu_mode(Some("unmanaged")), None);
        assert_eq!(device(&[DISK]).iommu_mode(None), Some(IommuMode::Off));
        assert_eq!(device(&[]).iommu_mode(None), None);
        let virtio = |bit: &str| {
            device(&[DISK, ("virtio_features", &format!("{}{bit}000", "1".repeat(33)))])
                .iommu_mode(Some("DMA-FQ"))
        };
        assert_eq!([virtio("0"), virtio("1")], [None, Some(IommuMode::Lazy)]);
    }

    proptest! {
        #![proptest_config(crate::base::testing::seeded())]

        #[test]
        fn a_link_is_taken_only_with_a_width_that_pcie_has(speed in 1..65_u32, lanes in 0..300_u32) {
            let link = PcieLink::parse(&format!("{speed}.0 GT/s PCIe\n{lanes}"));
            let expected = PcieLink { gigatransfers: speed.into(), lanes };
            prop_assert_eq!(link, (lanes > 0 && lanes <= 32).then_some(expected));
        }
    }
}
