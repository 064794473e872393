//! What a host is, as far as one boot goes.

use std::collections::BTreeSet;

use iommu_lab_counters::ethtool::pairs;
use iommu_lab_types::Facts;
use itertools::Itertools;

use super::boot::cmdline::Spelling;
use super::device::{Device, Disk, IommuTraits, NetworkInterface, PciDevice, invalidation};
use super::{NO_NIC, Tunables, platform};
use crate::base::process;
use crate::shell::Sections;

/// Linux is built for at most 8,192 CPUs. The limit keeps a garbled list from taking minutes to work through.
const MAX_CPU: u32 = 8191;
/// Like those that begin with `nic`, these facts say nothing of a disk's figures.
const FACTS_OF_NETWORK: [&str; 6] = ["conntrack", "driver", "firmware", "ethtool", "iperf2", "iperf3"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IommuVendor {
    Intel,
    Amd,
    Arm,
}

#[derive(Debug, Clone, Default)]
pub struct Machine {
    pub boot_id: String,
    /// The running kernel's release.
    pub kernel: String,
    pub cmdline: String,
    /// The model number of an Intel CPU of family 6.
    pub intel_model: Option<u32>,
    pub is_guest: bool,
    /// Whether QEMU emulates the machine, be it with KVM or without.
    pub is_qemu: bool,
    /// Whether systemd runs this host, and not only the machine of which it is a network namespace.
    pub has_systemd: bool,
    pub online_cpus: Vec<u32>,
    /// The CPUs that `isolcpus` has taken from the scheduler, which moves no thread to or from them.
    pub isolated_cpus: Vec<u32>,
    /// The highest APIC id among the CPUs that are online. Only x86 has one.
    pub highest_apic_id: Option<u32>,
    /// The CPUs that we may use on the first NUMA node that is not the device's, best first.
    pub remote_cpus: Vec<u32>,
    pub memory_mib: Option<u32>,
    pub tunables: Tunables,
    pub iommu_vendor: Option<IommuVendor>,
    /// Whether there is an IOMMU, be it in use or not.
    pub has_iommu: bool,
    pub iommu_traits: IommuTraits,
    /// The names of all IOMMUs that the kernel drives, such as `dmar0`.
    pub iommu_units: Vec<String>,
    /// The releases of the kernels that are known to obey `iommu.strict` and `iommu.passthrough`.
    kernels_with_generic_parameters: Vec<String>,
    /// The kernels' files in /boot.
    pub kernel_images: Vec<String>,
    /// The NIC that the testbed file names.
    pub interface: NetworkInterface,
    /// The disk that it names, unless the experiment is about the NIC.
    pub disk: Option<Disk>,
    /// The interfaces that our SSH connection goes through.
    pub ssh_nics: Vec<String>,
    /// The programs that are installed, by their usual names.
    pub tools: BTreeSet<String>,
    /// The words of `ID` and `ID_LIKE` in os-release.
    pub distributions: Vec<String>,
    /// What run.json records of the host.
    pub facts: Facts,
}

/// Decides which CPUs we may use, and which of them first.
pub(super) struct UsableCpus {
    pub online: Vec<u32>,
    isolated: Vec<u32>,
    /// Those in our cpuset. Empty if that is not known.
    allowed: Vec<u32>,
    /// Every thread of a core but its first.
    siblings: BTreeSet<u32>,
}

impl UsableCpus {
    pub fn parse(survey: &Sections<'_>) -> Self {
        Self {
            online: cpu_list(survey.get("online")),
            isolated: cpu_list(survey.get("isolated")),
            allowed: cpu_list(survey.get("allowed")),
            siblings: survey
                .words("siblings")
                .flat_map(|core| cpu_list(core).into_iter().skip(1))
                .unique()
                .collect(),
        }
    }

    /// Returns the usable ones of `cpus`: one of each core first, then their siblings, and the isolated
    /// ones last.
    pub fn among(&self, cpus: &[u32]) -> Vec<u32> {
        cpus.iter()
            .copied()
            .filter(|cpu| {
                self.online.contains(cpu) && (self.allowed.is_empty() || self.allowed.contains(cpu))
            })
            .sorted_by_key(|cpu| (self.isolated.contains(cpu), self.siblings.contains(cpu)))
            .collect()
    }
}

impl Machine {
    /// Reads the output of `survey.sh`.
    pub(super) fn parse(survey: &Sections<'_>) -> Self {
        let cpus = UsableCpus::parse(survey);
        let tunables = Tunables::parse(survey);
        let is_guest = platform::hypervisor(survey).is_some();

        // Firmware decides, since a guest's CPU and IOMMU can be of different makes.
        let firmware_vendor = iommu_in_firmware(survey);
        let cpu_vendor = iommu_of_cpu(survey);
        let iommu_vendor = firmware_vendor.or(cpu_vendor);
        let iommu_units = survey.words("iommu_units").map(String::from).collect_vec();
        let is_intel_family_6 =
            cpu_vendor == Some(IommuVendor::Intel) && field(survey, "cpuinfo", "cpu family") == "6";
        let intel_model =
            if is_intel_family_6 { field(survey, "cpuinfo", "model").parse().ok() } else { None };

        let mut kernels_with_generic_parameters = invalidation::configured_kernels(survey);
        if invalidation::names_lazy_groups(survey) {
            kernels_with_generic_parameters.push(survey.get("kernel").into());
        }

        let pci = PciDevice::parse(survey, &cpus, iommu_vendor);
        let remote_cpus = cpus_remote_from(&pci, &tunables, &cpus);
        let iommu_traits = IommuTraits::parse(survey, iommu_vendor);
        let interface = NetworkInterface::parse(survey, pci, is_guest);
        Self {
            boot_id: survey.get("boot_id").into(),
            kernel: survey.get("kernel").into(),
            cmdline: survey.get("cmdline").into(),
            intel_model,
            is_guest,
            is_qemu: survey.get("vendor") == "QEMU",
            has_systemd: !survey.get("systemd").is_empty(),
            online_cpus: cpus.online,
            isolated_cpus: cpus.isolated,
            highest_apic_id: survey.get("highest_apic_id").parse().ok(),
            remote_cpus,
            memory_mib: memory_kib(survey).map(|kib| (kib / 1024.0) as u32),
            tunables,
            iommu_vendor,
            // Arm's table also describes interrupt controllers, so it is there without an SMMU too.
            has_iommu: matches!(firmware_vendor, Some(IommuVendor::Intel | IommuVendor::Amd))
                || !iommu_units.is_empty(),
            iommu_units,
            kernels_with_generic_parameters,
            kernel_images: survey.words("kernel_images").map(String::from).collect(),
            facts: facts(survey, &interface, &iommu_traits),
            iommu_traits,
            interface,
            disk: None,
            ssh_nics: survey.words("ssh_nics").map(String::from).collect(),
            tools: survey.words("tools").map(String::from).collect(),
            distributions: survey.words("distributions").map(String::from).collect(),
        }
    }

    /// Reads the PCI device that was described last in `survey`, which must begin with this machine's own.
    pub(super) fn pci_device_in(&self, survey: &Sections<'_>) -> PciDevice {
        PciDevice::parse(survey, &UsableCpus::parse(survey), self.iommu_vendor)
    }

    /// Adds the disk that the testbed file names. Without a NIC, that is the device under test.
    pub(super) fn add_disk(&mut self, disk: Disk, survey: &Sections<'_>) {
        if self.interface.name == NO_NIC {
            self.remote_cpus = cpus_remote_from(&disk.pci, &self.tunables, &UsableCpus::parse(survey));
            self.facts = self.facts_without_network();
            self.facts.extend(disk.facts());
        }
        self.disk = Some(disk);
    }

    /// Returns the facts about a host that has no NIC under test.
    pub fn facts_without_network(&self) -> Facts {
        let mut facts = self.facts.clone();
        facts.retain(|name, _| !name.starts_with("nic") && !FACTS_OF_NETWORK.contains(&name.as_str()));
        facts
    }

    /// Returns the disk, if that is the device under test.
    pub fn tested_disk(&self) -> Option<&Disk> {
        self.disk.as_ref().filter(|_| self.interface.name == NO_NIC)
    }

    /// Returns the device under test.
    pub fn device(&self) -> &dyn Device {
        match self.tested_disk() {
            Some(disk) => disk,
            None => &self.interface,
        }
    }

    /// Whether this is the machine that iommu-lab runs on.
    pub fn is_local(&self) -> bool {
        process::boot_id().is_some_and(|own| own == self.boot_id)
    }

    /// Returns how to ask an installed kernel for an IOMMU mode.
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

    /// Returns why the device's `local_cpus` may not be the CPUs next to it, or `None` if they are.
    pub fn why_local_cpus_are_unknown(&self) -> Option<String> {
        let device = self.device();
        let kind = device.kind();
        let nodes = &self.tunables.nodes;
        match device.pci().numa_node {
            Some(node) if !nodes.is_empty() && nodes.get(&node).is_none_or(Vec::is_empty) => {
                Some(format!("the {kind}'s NUMA node has no CPUs"))
            }
            None if nodes.len() > 1 => {
                Some(format!("firmware does not say which NUMA node the {kind} is on"))
            }
            None if self.is_guest && !device.is_software() => {
                Some(format!("the hypervisor does not say which NUMA node the {kind} is on"))
            }
            _ => None,
        }
    }
}

/// Returns the usable CPUs of the first NUMA node that is not the device's.
fn cpus_remote_from(pci: &PciDevice, tunables: &Tunables, cpus: &UsableCpus) -> Vec<u32> {
    let remote_node = pci.numa_node.and_then(|own_node| {
        tunables.nodes.iter().find(|(node, node_cpus)| **node != own_node && !node_cpus.is_empty())
    });
    remote_node.map(|(_, node_cpus)| cpus.among(node_cpus)).unwrap_or_default()
}

/// Returns the value of `key` in a section of `key: value` lines, or an empty string.
fn field<'a>(survey: &Sections<'a>, section: &str, key: &str) -> &'a str {
    pairs(survey.raw(section)).find(|(name, _)| *name == key).map_or("", |(_, value)| value)
}

fn memory_kib(survey: &Sections<'_>) -> Option<f64> {
    survey.words("memory").nth(1)?.parse().ok()
}

/// Returns the make of the IOMMU that an ACPI table describes.
fn iommu_in_firmware(survey: &Sections<'_>) -> Option<IommuVendor> {
    [("DMAR", IommuVendor::Intel), ("IVRS", IommuVendor::Amd), ("IORT", IommuVendor::Arm)]
        .into_iter()
        .find(|(table, _)| survey.words("acpi_tables").contains(table))
        .map(|(_, vendor)| vendor)
}

/// Returns the make of IOMMU that usually comes with this CPU.
fn iommu_of_cpu(survey: &Sections<'_>) -> Option<IommuVendor> {
    match (field(survey, "cpuinfo", "vendor_id"), survey.get("architecture")) {
        ("GenuineIntel", _) => Some(IommuVendor::Intel),
        ("AuthenticAMD" | "HygonGenuine", _) => Some(IommuVendor::Amd),
        (_, "aarch64") => Some(IommuVendor::Arm),
        _ => None,
    }
}

/// Returns what run.json records of a host. What the host does not show is left out.
fn facts(survey: &Sections<'_>, nic: &NetworkInterface, iommu: &IommuTraits) -> Facts {
    let first_line = |section| survey.get(section).lines().next().unwrap_or_default();
    let cpu_name = field(survey, "cpuinfo", "model name");
    let memory = memory_kib(survey).map(|kib| format!("{:.0} GiB", kib / f64::from(1 << 20)));
    let mac = field(survey, "mac", "Permanent address");
    let has_mac = mac.contains(':') && mac != "00:00:00:00:00:00";
    [
        ("hostname", survey.get("hostname")),
        ("os", survey.get("os").trim_matches('"')),
        ("cpu", if cpu_name.is_empty() { survey.get("architecture") } else { cpu_name }),
        ("cpus_online", survey.get("online")),
        ("memory", &memory.unwrap_or_default()),
        ("bios", survey.get("bios")),
        ("virtual_machine", &platform::hypervisor(survey).unwrap_or_default()),
        ("swiotlb", if platform::uses_bounce_buffers(survey) { "in use" } else { "" }),
        ("iommu_caching_mode", if iommu.is_caching_mode { "on" } else { "" }),
        ("page_size", survey.get("page_size")),
        ("mitigations", &platform::mitigations(survey)),
        ("conntrack", if platform::tracks_connections(survey) { "on" } else { "off" }),
        ("tuned_profile", survey.get("tuned")),
        ("kernel", survey.get("kernel")),
        ("kernel_build", survey.get("kernel_build")),
        ("cmdline", survey.get("cmdline")),
        ("nic", &nic.name),
        ("nic_pci_address", &nic.pci.address().map(|address| address.to_string()).unwrap_or_default()),
        ("nic_pci_id", &nic.pci.id),
        ("nic_numa_node", survey.get("numa_node")),
        ("nic_pcie_lanes", &nic.pci.link.map(|link| link.lanes.to_string()).unwrap_or_default()),
        ("nic_mac", if has_mac { mac } else { "" }),
        ("driver", &nic.driver),
        ("firmware", field(survey, "driver", "firmware-version")),
        ("ethtool", first_line("ethtool")),
        ("iperf2", first_line("iperf")),
        ("iperf3", first_line("iperf3")),
    ]
    .into_iter()
    .filter(|(_, fact)| !fact.is_empty())
    .map(|(name, fact)| (name.into(), fact.into()))
    .collect()
}

pub(super) fn is_boot_id(text: &str) -> bool {
    text.len() == 36 && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
}

/// Reads a set of CPUs in the kernel's notation, such as `0-3,8`.
pub fn cpu_list(text: &str) -> Vec<u32> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse::<u32>().ok()?.min(MAX_CPU))
    };
    text.split(',').filter_map(range).flatten().unique().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_garbled_list_has_each_cpu_once_and_no_more_than_linux_can() {
        assert_eq!(cpu_list("4-5,0-4"), [4, 5, 0, 1, 2, 3]);
        assert_eq!(cpu_list("0-300001,0-300001").len(), 8192);
    }
}
