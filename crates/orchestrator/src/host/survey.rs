//! Asks a host what it is.

use anyhow::Result;
use iommu_lab_types::PciAddress;
use itertools::Itertools;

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
    /// After the first survey, a NIC that is missing is waited for, since it can appear late in a boot.
    has_surveyed: bool,
}

impl Surveyor {
    pub fn new(programs: impl IntoIterator<Item = &'static str>) -> Self {
        Self { programs: programs.into_iter().collect(), nic_address: None, has_surveyed: false }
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
        self.has_surveyed = true;
        Ok(machine)
    }
}
