//! Every NIC and disk of a host, whatever the testbed file names. Nothing here changes the host.

use anyhow::Result;
use iommu_lab_types::IommuMode;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::device::{Device, Disk, NetworkInterface};
use super::{Host, scripts};
use crate::shell::{Command, Sections};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeviceKind {
    Nic,
    Disk,
}

#[derive(Debug, Clone)]
pub struct Listed {
    pub name: String,
    pub kind: DeviceKind,
    /// See [`Device::counter_name`].
    pub counter_name: String,
    /// False for what the kernel makes of other devices or of nothing, such as a bond, a RAID or a veth.
    pub has_hardware: bool,
    /// A disk's serial number, if it has one.
    pub serial: String,
}

pub struct Inventory {
    pub devices: Vec<Listed>,
    pub cpus: usize,
    /// Whether our shell on the host is root's.
    pub is_root: bool,
}

impl Inventory {
    pub async fn of(host: &mut Host) -> Result<Self> {
        let output = host.run(Command::new("list the NICs and disks", scripts::LIST_DEVICES)).await?;
        let listing = Sections::of(&output);
        let listed = |kind: DeviceKind, line: &str| {
            let mut words = line.splitn(4, ' ');
            let (name, has_hardware, counter_name) = words.next_tuple()?;
            Some(Listed {
                name: name.into(),
                kind,
                counter_name: counter_name.into(),
                has_hardware: has_hardware == "true",
                serial: words.next().unwrap_or_default().trim().into(),
            })
        };
        let mut devices = Vec::new();
        for (kind, section) in [(DeviceKind::Nic, "nics"), (DeviceKind::Disk, "disks")] {
            devices.extend(listing.get(section).lines().filter_map(|line| listed(kind, line)));
        }
        // Each path of a disk that has several goes through a controller of its own, and so is a device of its own.
        let with_several_paths = devices.iter().map(|device| device.name.clone()).duplicates().collect_vec();
        for path in devices.iter_mut().filter(|device| with_several_paths.contains(&device.name)) {
            path.name = path.counter_name.rsplit('/').next().unwrap_or_default().into();
        }
        let cpus = listing.get("cpus").parse().unwrap_or(host.machine.online_cpus.len());
        Ok(Self { devices, cpus, is_root: listing.get("user") == "0" })
    }
}

/// Returns a listed device, and its present IOMMU mode.
pub async fn describe(host: &mut Host, listed: &Listed) -> Result<(Box<dyn Device>, Option<IommuMode>)> {
    let command = Command::new("look at a device", scripts::DESCRIBE_DEVICE).arg(&listed.counter_name);
    let described = host.run(command).await?;
    // Sections that come later take the place of the survey's own.
    let output = format!("{}{described}", host.surveyor.output);
    let survey = Sections::of(&output);
    let pci = host.machine.pci_device_in(&survey);
    // Calling such a device `off` would suggest that another mode could apply to it.
    let mode = pci.iommu_mode(survey.words("iommu_group").next()).filter(|_| !pci.bypasses_iommu);
    let is_guest = host.machine.is_guest;
    let device: Box<dyn Device> = match listed.kind {
        DeviceKind::Nic => Box::new(NetworkInterface::parse(&survey, pci, is_guest)),
        DeviceKind::Disk => Box::new(Disk::parse(&survey, pci, is_guest)),
    };
    Ok((device, mode))
}

#[cfg(test)]
mod tests {
    use iommu_lab_types::Role;

    use super::*;
    use crate::host::scripted::ScriptedHost;

    #[tokio::test(start_paused = true)]
    async fn a_virtio_device_that_bypasses_the_iommu_has_no_mode_also_where_that_is_off() {
        for (access_platform, expected) in [('1', Some(IommuMode::Off)), ('0', None)] {
            let scripted = ScriptedHost::new(1);
            let features = format!("{}{access_platform}", "1".repeat(33));
            scripted.teach(
                scripts::DESCRIBE_DEVICE,
                &format!("@@ iommu_group\n@@ virtio_features\n{features}\n"),
            );
            let listed = Listed {
                name: "ens1".into(),
                kind: DeviceKind::Nic,
                counter_name: "ens1".into(),
                has_hardware: true,
                serial: String::new(),
            };
            assert_eq!(describe(&mut scripted.host(Role::Dut).await, &listed).await.unwrap().1, expected);
        }
    }
}
