//! What a host is, as far as one boot goes.

mod invalidation;
mod platform;

use std::collections::BTreeSet;

use anyhow::Result;
use iommu_lab_counters::ethtool::pairs;
use iommu_lab_types::{Facts, IommuMode, PciAddress, Source};
use itertools::Itertools;

use super::{Host, Tunables};
use crate::base::error::fatal;
use crate::host::boot::cmdline::Spelling;
use crate::provision;
use crate::shell::{Command, Sections};

const VIRTUAL_DRIVERS: [&str; 8] =
    ["veth", "virtio_net", "vmxnet3", "hv_netvsc", "vif", "tun", "netdevsim", "dummy"];
/// Real NICs that hypervisors imitate.
const IMITATED_DRIVERS: [&str; 10] =
    ["e1000", "e1000e", "igb", "igbvf", "e100", "8139cp", "8139too", "pcnet32", "ne2k-pci", "tulip"];
const MAX_CPU: u32 = 1 << 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IommuVendor {
    Intel,
    Amd,
    Arm,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct PcieLink {
    pub gigatransfers: f64,
    pub lanes: u32,
}

#[derive(Debug, Clone, Default)]
pub struct Machine {
    pub boot_id: String,
    pub kernel: String,
    pub cmdline: String,
    /// The model number of an Intel CPU of family 6.
    pub intel_model: Option<u32>,
    pub is_guest: bool,
    pub online_cpus: Vec<u32>,
    /// Those that `isolcpus` has taken from the scheduler, which moves no thread to or from them.
    pub isolated_cpus: Vec<u32>,
    /// Of the CPUs that are online; x86 only.
    pub highest_apic_id: Option<u32>,
    /// The CPUs of the NIC's node that we may use: one of each core first, then their siblings, and the
    /// isolated ones last. All the host's, where the node is not known.
    pub nic_cpus: Vec<u32>,
    /// Likewise, of the first other node that has any.
    pub remote_cpus: Vec<u32>,
    pub memory_mib: Option<u32>,
    pub tunables: Tunables,
    pub iommu_vendor: Option<IommuVendor>,
    /// Whether firmware describes an IOMMU, be it in use or not.
    pub has_iommu: bool,
    /// The IOMMU above the NIC, such as `dmar0`.
    pub iommu_unit: Option<String>,
    pub iommu_units: Vec<String>,
    /// The mode of an IOMMU group of type `DMA`, if the host shows it.
    mode_of_dma_groups: Option<IommuMode>,
    /// The releases of the kernels that are known to obey `iommu.strict` and `iommu.passthrough`.
    kernels_with_generic_parameters: Vec<String>,
    /// The kernels' files in /boot.
    pub kernel_images: Vec<String>,
    pub nic: String,
    /// Why the NIC that the testbed file names cannot be tested.
    pub nic_fault: Option<String>,
    pub driver: String,
    /// The root bus as `DDDD:BB`.
    pub root_bus: Option<String>,
    /// From the root port down to the NIC.
    pub pci_path: Vec<PciAddress>,
    /// As trained, and the most that the NIC can do.
    pub pcie: Option<(PcieLink, PcieLink)>,
    pub ssh_nics: Vec<String>,
    pub nic_carries_ssh: bool,
    /// Another port of the NIC's PCI function does.
    pub device_carries_ssh: bool,
    /// Programs that are installed, by their usual names.
    pub tools: BTreeSet<String>,
    /// The words of `ID` and `ID_LIKE` in os-release.
    pub distributions: Vec<String>,
    pub facts: Facts,
}

impl Host {
    /// A missing NIC is no error here, so that a host whose kernel lacks its driver can be restored.
    pub async fn survey(&mut self) -> Result<()> {
        self.nic_pci = self.machine.pci().or(self.nic_pci);
        let pci = self.nic_pci.map(|address| address.to_string()).unwrap_or_default();
        let is_expected = (!self.machine.boot_id.is_empty()).to_string();
        let command = Command::new("survey the host", include_str!("scripts/survey.sh"));
        let output = self
            .run(
                command
                    .args([
                        &self.config.nic,
                        &pci,
                        &self.config.sysfs_root,
                        &is_expected,
                        &self.config.pcm_iio,
                        &self.config.perf,
                    ])
                    .args(provision::programs()),
            )
            .await?;
        let sections = Sections::of(&output);
        let mut machine = Machine::parse(&sections);
        let role = self.role();
        let (nic, below) = (&self.config.nic, sections.words("ports_below").join(" or "));
        if machine.nic.is_empty() {
            let known = sections.words("nics").join(", ");
            machine.nic_fault = Some(format!(
                "the {role} has no NIC called {nic} under kernel {}; `nic` can be one of {known}",
                machine.kernel
            ));
            machine.nic.clone_from(nic);
        } else if machine.pci().is_none() && !below.is_empty() {
            machine.nic_fault = Some(format!(
                "{nic} on the {role} is a bond, bridge or VLAN, which has no IOMMU group or rings; set `nic` to the port itself, {below}"
            ));
        }
        if !is_boot_id(&machine.boot_id) {
            return Err(fatal(format!("the {role} gives no boot id; is it Linux, with /proc mounted?")));
        }
        self.machine = machine;
        Ok(())
    }
}

impl Machine {
    fn parse(sections: &Sections<'_>) -> Self {
        let value = |section, key| {
            pairs(sections.raw(section)).find(|(name, _)| *name == key).map_or("", |(_, value)| value)
        };
        let device = sections.get("device");
        let online_cpus = cpu_list(sections.get("online"));
        let local = Some(cpu_list(sections.get("local_cpus"))).filter(|cpus| !cpus.is_empty());
        let siblings: BTreeSet<u32> =
            sections.words("siblings").flat_map(|core| cpu_list(core).into_iter().skip(1)).collect();
        let isolated_cpus = cpu_list(sections.get("isolated"));
        let allowed = cpu_list(sections.get("allowed"));
        let usable_of = |cpus: &[u32]| {
            cpus.iter()
                .copied()
                .filter(|cpu| online_cpus.contains(cpu) && (allowed.is_empty() || allowed.contains(cpu)))
                .sorted_by_key(|cpu| (isolated_cpus.contains(cpu), siblings.contains(cpu)))
                .collect_vec()
        };
        let nic_cpus = usable_of(local.as_ref().unwrap_or(&online_cpus));
        let tunables = Tunables::parse(sections);
        let is_remote = |(node, cpus): &(&u32, &Vec<u32>)| {
            tunables.nic_node.is_some_and(|own| own != **node) && !cpus.is_empty()
        };
        let remote_cpus =
            tunables.nodes.iter().find(is_remote).map(|(_, cpus)| usable_of(cpus)).unwrap_or_default();
        let iommu_units = sections.words("iommu_units").map(String::from).collect_vec();
        // Firmware decides, since a guest's CPU and IOMMU can be of different makes.
        let in_firmware =
            [("DMAR", IommuVendor::Intel), ("IVRS", IommuVendor::Amd), ("IORT", IommuVendor::Arm)]
                .into_iter()
                .find_map(|(table, vendor)| sections.words("acpi_tables").contains(&table).then_some(vendor));
        let by_cpu = match (value("cpuinfo", "vendor_id"), sections.get("architecture")) {
            ("GenuineIntel", _) => Some(IommuVendor::Intel),
            ("AuthenticAMD" | "HygonGenuine", _) => Some(IommuVendor::Amd),
            (_, "aarch64") => Some(IommuVendor::Arm),
            _ => None,
        };
        let link = |section| {
            let mut lines = sections.get(section).lines();
            let gigatransfers = lines.next()?.split(' ').next()?.parse().ok()?;
            Some(PcieLink {
                gigatransfers,
                lanes: lines.next()?.parse().ok().filter(|lanes| (1..=32).contains(lanes))?,
            })
        };
        let memory = sections.words("memory").nth(1).and_then(|kib| kib.parse::<f64>().ok());
        let iommu_vendor = in_firmware.or(by_cpu);
        let hypervisor = platform::hypervisor(sections);
        let mut kernels_with_generic_parameters = invalidation::configured_kernels(sections);
        if invalidation::names_lazy_groups(sections) {
            kernels_with_generic_parameters.push(sections.get("kernel").into());
        }
        let mut machine = Self {
            boot_id: sections.get("boot_id").into(),
            kernel: sections.get("kernel").into(),
            cmdline: sections.get("cmdline").into(),
            intel_model: value("cpuinfo", "model")
                .parse()
                .ok()
                .filter(|_| by_cpu == Some(IommuVendor::Intel) && value("cpuinfo", "cpu family") == "6"),
            is_guest: hypervisor.is_some(),
            nic_cpus,
            online_cpus,
            isolated_cpus,
            highest_apic_id: sections.get("highest_apic_id").parse().ok(),
            remote_cpus,
            memory_mib: memory.map(|kib| (kib / 1024.0) as u32),
            tunables,
            iommu_vendor,
            has_iommu: in_firmware.is_some() || !iommu_units.is_empty(),
            iommu_unit: sections.get("iommu_unit").rsplit_once('/').map(|(_, name)| name.into()),
            iommu_units,
            mode_of_dma_groups: invalidation::mode_of_dma_groups(sections, iommu_vendor),
            kernels_with_generic_parameters,
            kernel_images: sections.words("kernel_images").map(String::from).collect(),
            nic: sections.get("nic").into(),
            nic_fault: None,
            driver: value("driver", "driver").into(),
            root_bus: device.split('/').find_map(|step| step.strip_prefix("pci")).map(Into::into),
            pci_path: device.split('/').filter_map(|step| step.parse().ok()).collect(),
            pcie: link("pcie_now").zip(link("pcie_most")),
            distributions: sections.words("distributions").map(String::from).collect(),
            ssh_nics: sections.words("ssh_nics").map(String::from).collect(),
            nic_carries_ssh: sections.words("ssh_nics").contains(&sections.get("nic")),
            device_carries_ssh: sections.words("ssh_devices").contains(&device),
            tools: sections.words("tools").map(String::from).collect(),
            facts: Facts::new(),
        };
        let first_line = |section| sections.get(section).lines().next().unwrap_or_default();
        let facts = [
            ("hostname", sections.get("hostname")),
            ("os", sections.get("os").trim_matches('"')),
            (
                "cpu",
                Some(value("cpuinfo", "model name"))
                    .filter(|name| !name.is_empty())
                    .unwrap_or(sections.get("architecture")),
            ),
            ("cpus_online", sections.get("online")),
            ("memory", &memory.map(|kib| format!("{:.0} GiB", kib / f64::from(1 << 20))).unwrap_or_default()),
            ("bios", sections.get("bios")),
            ("virtual_machine", hypervisor.as_deref().unwrap_or_default()),
            ("swiotlb", if platform::uses_bounce_buffers(sections) { "in use" } else { "" }),
            ("kernel", &machine.kernel),
            ("kernel_build", sections.get("kernel_build")),
            ("cmdline", &machine.cmdline),
            ("nic", &machine.nic),
            ("nic_pci_address", &machine.pci().map(|address| address.to_string()).unwrap_or_default()),
            ("nic_pci_id", &sections.words("pci_id").map(|id| id.trim_start_matches("0x")).join(":")),
            ("nic_numa_node", sections.get("numa_node")),
            ("nic_pcie_lanes", &machine.pcie.map(|(now, _)| now.lanes.to_string()).unwrap_or_default()),
            (
                "nic_mac",
                Some(value("mac", "Permanent address"))
                    .filter(|mac| mac.contains(':') && *mac != "00:00:00:00:00:00")
                    .unwrap_or_default(),
            ),
            ("driver", &machine.driver),
            ("firmware", value("driver", "firmware-version")),
            ("ethtool", first_line("ethtool")),
            ("iperf2", first_line("iperf")),
            ("iperf3", first_line("iperf3")),
        ];
        machine.facts = facts
            .into_iter()
            .filter(|(_, fact)| !fact.is_empty())
            .map(|(name, fact)| (name.into(), fact.into()))
            .collect();
        machine
    }

    pub fn pci(&self) -> Option<PciAddress> {
        self.pci_path.last().copied()
    }

    pub fn nic_is_software(&self) -> bool {
        let driver = self.driver.as_str();
        self.pci().is_none()
            || VIRTUAL_DRIVERS.contains(&driver)
            || (self.is_guest && IMITATED_DRIVERS.contains(&driver))
    }

    /// Where figures come from, with this machine as the DUT.
    pub fn source(&self) -> Source {
        if self.nic_is_software() { Source::Emulated } else { Source::Measured }
    }

    /// How to ask an installed kernel for an IOMMU mode.
    pub fn spelling_for(&self, release: &str) -> Spelling {
        if self.kernels_with_generic_parameters.iter().any(|known| known == release) {
            Spelling::Generic
        } else {
            Spelling::Both
        }
    }

    /// Whether `amd_iommu=off` would leave CPUs offline. It also turns interrupt remapping off, without
    /// which bare metal falls back to 8-bit APIC ids, and 255 is the broadcast address.
    pub fn needs_amd_iommu_for_its_cpus(&self) -> bool {
        self.iommu_vendor == Some(IommuVendor::Amd) && !self.is_guest && self.highest_apic_id >= Some(255)
    }

    /// Says why `nic_cpus` cannot be vouched for as the CPUs next to the NIC.
    pub fn doubt_about_nic_node(&self) -> Option<&'static str> {
        let Tunables { nodes, nic_node, .. } = &self.tunables;
        match nic_node {
            Some(node) if nodes.get(node).is_none_or(Vec::is_empty) && !nodes.is_empty() => {
                Some("the NIC's NUMA node has no CPUs")
            }
            Some(_) => None,
            None if nodes.len() > 1 => Some("firmware does not say which NUMA node the NIC is on"),
            None if self.is_guest && !self.nic_is_software() => {
                Some("the hypervisor does not say which NUMA node the NIC is on")
            }
            None => None,
        }
    }

    /// The mode in force, from the `type` of the NIC's IOMMU group, which is `None` without a group.
    pub fn iommu_mode(&self, group_type: Option<&str>) -> Option<IommuMode> {
        self.pci()?;
        match group_type {
            None => Some(IommuMode::Off),
            Some("identity") => Some(IommuMode::Passthrough),
            Some("DMA-FQ") => Some(IommuMode::Lazy),
            Some("DMA") => self.mode_of_dma_groups,
            Some(_) => None,
        }
    }
}

pub(super) fn is_boot_id(text: &str) -> bool {
    text.len() == 36 && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
}

/// The kernel's form of a set of CPUs, such as `0-3,8`.
pub fn cpu_list(text: &str) -> Vec<u32> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse::<u32>().ok()?.min(MAX_CPU))
    };
    text.split(',').filter_map(range).flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shell::scripted::sections;

    fn machine(answers: &[(&str, &str)]) -> Machine {
        Machine::parse(&Sections::of(&sections(answers)))
    }

    const DEVICE: (&str, &str) = ("device", "/sys/devices/pci0000:97/0000:97:04.0/0000:98:00.0");

    #[test]
    fn whole_cores_of_the_nics_node_come_before_their_siblings() {
        let machine =
            machine(&[("online", "0-7"), ("local_cpus", "4-9"), ("siblings", "0-1 0-1 4-5 4-5 6-7 6-7")]);
        assert_eq!(machine.nic_cpus, [4, 6, 5, 7]);
    }

    #[test]
    fn an_imitated_nic_is_software_only_in_a_guest() {
        let is_software =
            |driver, vendor| machine(&[DEVICE, ("driver", driver), ("vendor", vendor)]).nic_is_software();
        assert!(is_software("driver: e1000e", "QEMU") && is_software("driver: virtio_net", "Dell"));
        assert!(!is_software("driver: e1000e", "Dell") && !is_software("driver: mlx5_core", "QEMU"));
    }

    #[test]
    fn a_group_of_another_type_is_in_no_mode_and_no_group_is_off() {
        assert_eq!(machine(&[DEVICE]).iommu_mode(Some("unmanaged")), None);
        assert_eq!(machine(&[DEVICE]).iommu_mode(None), Some(IommuMode::Off));
    }
}
