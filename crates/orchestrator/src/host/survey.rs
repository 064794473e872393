//! Asks a host what it is.

use anyhow::Result;
use iommu_lab_types::PciAddress;
use itertools::Itertools;

use super::device::{Disk, DiskIdentity};
use super::machine::is_boot_id;
use super::{HostConfig, Machine, Remote, scripts};
use crate::base::error::fatal;
use crate::shell::{Command, Sections};

/// What one survey of a host hands on to the next.
pub(super) struct Surveyor {
    /// The programs to look for.
    programs: Vec<&'static str>,
    /// Where the NIC was last seen. This finds it again when another kernel gives it another name.
    nic_address: Option<PciAddress>,
    /// What the disk was found to be. This finds it again when it is renumbered.
    disk: Option<DiskIdentity>,
    /// What the host printed in the last survey.
    pub output: String,
    /// After the first survey, a NIC that is missing is waited for, since it can appear late in a boot.
    has_surveyed: bool,
}

impl Surveyor {
    pub fn new(programs: impl IntoIterator<Item = &'static str>) -> Self {
        Self {
            programs: programs.into_iter().collect(),
            nic_address: None,
            disk: None,
            output: String::new(),
            has_surveyed: false,
        }
    }

    /// A missing NIC is no error here, so that a host whose kernel lacks its driver can be restored.
    pub async fn survey(&mut self, remote: &mut Remote, config: &HostConfig) -> Result<Machine> {
        let HostConfig { role, nic, .. } = config;
        let command = Command::new("survey the host", scripts::SURVEY)
            .arg(nic)
            .arg(self.nic_address.map(|address| address.to_string()).unwrap_or_default())
            .arg(&config.sysfs_root)
            .arg(self.has_surveyed)
            .arg(&config.pcm_iio)
            .arg(&config.perf)
            .args(&self.programs);
        let output = remote.run(command).await?;
        let survey = Sections::of(&output);
        let mut machine = Machine::parse(&survey);
        if !is_boot_id(&machine.boot_id) {
            return Err(fatal(format!("the {role} gives no boot id; is it Linux, with /proc mounted?")));
        }

        let interface = &mut machine.interface;
        let ports_below = survey.words("ports_below").join(" or ");
        if interface.name.is_empty() {
            interface.name.clone_from(nic);
            interface.unusable_reason = Some(format!(
                "the {role} has no NIC called {nic} under kernel {}; `nic` can be one of {}",
                machine.kernel,
                survey.words("nics").join(", ")
            ));
        } else if interface.pci.address().is_none() && !ports_below.is_empty() {
            interface.unusable_reason = Some(format!(
                "{nic} on the {role} is a bond, bridge or VLAN, which has no IOMMU group or rings; set `nic` to the port itself, {ports_below}"
            ));
        }
        self.nic_address = interface.pci.address().or(self.nic_address);
        self.output = output;
        if let Some(wanted) = &config.disk {
            self.survey_disk(remote, wanted, &mut machine).await?;
        }
        self.has_surveyed = true;
        Ok(machine)
    }

    async fn survey_disk(&mut self, remote: &mut Remote, wanted: &str, machine: &mut Machine) -> Result<()> {
        let known = self.disk.as_ref();
        let command = Command::new("look for the disk", scripts::SURVEY_DISK)
            .arg(known.map_or(wanted, |disk| &disk.serial))
            .arg(known.and_then(|disk| disk.namespace).iter().join(""))
            .arg(known.is_some());
        let output = format!("{}{}", self.output, remote.run(command).await?);
        let survey = Sections::of(&output);
        let mut disk = Disk::parse(&survey, machine.pci_device_in(&survey), machine.is_guest);
        if disk.name.is_empty() {
            disk.name = wanted.into();
            let others = survey.get("other_disks").lines().join(", ");
            let choice = if others.is_empty() {
                "it has none with a serial number".into()
            } else {
                format!("`disk` can be a whole disk's device file, or one of {others}")
            };
            disk.unusable_reason = Some(format!("the dut has no disk `{wanted}`; {choice}"));
        } else if !survey.words("disk_namespaces").all_unique() {
            disk.unusable_reason = Some(format!(
                "several of the dut's disks have the serial number {}, so it cannot tell them apart; name another disk",
                disk.identity.serial
            ));
        } else if !disk.identity.serial.is_empty() {
            self.disk = Some(disk.identity.clone());
        }
        machine.add_disk(disk, &survey);
        Ok(())
    }
}
