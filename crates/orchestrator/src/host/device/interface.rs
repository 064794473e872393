//! A NIC as a kind of device. Its settings are in `host::nic`.

use iommu_lab_counters::ethtool::pairs;
use itertools::Itertools;

use super::{Device, DeviceChange, PciDevice};
use crate::shell::Sections;

const VIRTUAL_DRIVERS: [&str; 8] =
    ["veth", "virtio_net", "vmxnet3", "hv_netvsc", "vif", "tun", "netdevsim", "dummy"];
/// The drivers of real NICs that hypervisors imitate.
const IMITATED_DRIVERS: [&str; 10] =
    ["e1000", "e1000e", "igb", "igbvf", "e100", "8139cp", "8139too", "pcnet32", "ne2k-pci", "tulip"];

/// The NIC that the testbed file names, as far as one boot goes.
#[derive(Debug, Clone, Default)]
pub struct NetworkInterface {
    pub name: String,
    pub driver: String,
    pub pci: PciDevice,
    pub is_software: bool,
    pub carries_ssh: bool,
    /// Whether SSH goes through any port of the same PCI function.
    function_carries_ssh: bool,
    /// Why it cannot be tested, if it is missing or is no port itself.
    pub unusable_reason: Option<String>,
}

impl NetworkInterface {
    /// Reads the NIC's sections of a host's survey. The name is empty if the NIC was not found.
    pub(in crate::host) fn parse(survey: &Sections<'_>, pci: PciDevice, is_guest: bool) -> Self {
        let name = survey.get("nic");
        let driver =
            pairs(survey.raw("driver")).find(|(key, _)| *key == "driver").map_or("", |(_, name)| name);
        let is_software = pci.address().is_none()
            || VIRTUAL_DRIVERS.contains(&driver)
            || (is_guest && IMITATED_DRIVERS.contains(&driver));
        Self {
            name: name.into(),
            driver: driver.into(),
            pci,
            is_software,
            carries_ssh: survey.words("ssh_nics").contains(&name),
            function_carries_ssh: survey.words("ssh_devices").contains(&survey.get("device")),
            unusable_reason: None,
        }
    }
}

impl Device for NetworkInterface {
    fn kind(&self) -> &'static str {
        "NIC"
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn unusable_reason(&self) -> Option<&str> {
        self.unusable_reason.as_deref()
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

    fn why_in_use(&self, change: DeviceChange) -> Option<&'static str> {
        let cuts_ssh = self.carries_ssh || (change == DeviceChange::Unbind && self.function_carries_ssh);
        cuts_ssh.then_some("carries the SSH connection")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Machine;
    use crate::shell::testing::sections;

    const FOLDER: &str = "/sys/devices/pci0000:97/0000:97:04.0/0000:98:00.0";

    fn interface(answers: &[(&str, &str)]) -> NetworkInterface {
        let output = sections(&[&[("nic", "ens1"), ("device", FOLDER)], answers].concat());
        Machine::parse(&Sections::of(&output)).interface
    }

    #[test]
    fn an_imitated_nic_is_software_only_in_a_guest() {
        let is_software = |driver, vendor| interface(&[("driver", driver), ("vendor", vendor)]).is_software;
        assert!(is_software("driver: e1000e", "QEMU") && is_software("driver: virtio_net", "Dell"));
        assert!(!is_software("driver: e1000e", "Dell") && !is_software("driver: mlx5_core", "QEMU"));
    }

    #[test]
    fn ssh_on_another_port_of_the_function_forbids_only_unbinding() {
        let in_use = |answers: &[(&str, &str)]| {
            [DeviceChange::Reconfigure, DeviceChange::Unbind]
                .map(|change| interface(answers).why_in_use(change).is_some())
        };
        assert_eq!(in_use(&[("ssh_nics", "eno1")]), [false, false]);
        assert_eq!(in_use(&[("ssh_nics", "ens1d1"), ("ssh_devices", FOLDER)]), [false, true]);
        assert_eq!(in_use(&[("ssh_nics", "ens1")]), [true, true]);
    }
}
