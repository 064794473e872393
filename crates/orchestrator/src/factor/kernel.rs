//! Sysctls, module parameters and hugepages.

use iommu_lab_types::{Settings, Value, catalogue, column};

use super::Target;
use crate::host::{Host, Knob, Setting};

/// The kernel lets these be set and not put back.
const IRREVERSIBLE_SYSCTLS: [&str; 11] = [
    "vm.overcommit_kbytes",
    "net.netfilter.nf_hooks_lwtunnel",
    "kernel.kexec_load_limit_panic",
    "kernel.kexec_load_limit_reboot",
    "vm.dirty_bytes",
    "vm.dirty_background_bytes",
    "kernel.modules_disabled",
    "kernel.kexec_load_disabled",
    "kernel.unprivileged_bpf_disabled",
    "kernel.yama.ptrace_scope",
    "kernel.tainted",
];

/// Returns a value as the kernel takes it, with 1 and 0 for true and false.
fn kernel_text(value: &Value) -> String {
    value.as_bool().map_or_else(|| value.to_string(), |on| u8::from(on).to_string())
}

pub fn sysctl(Target { host, member, .. }: &Target<'_>, value: &Value) -> Result<Vec<Setting>, String> {
    if IRREVERSIBLE_SYSCTLS.contains(member) {
        return Err("it could not be put back".into());
    }
    let is_for_ssh = member.split('.').any(|part| host.machine.ssh_nics.iter().any(|nic| nic == part));
    if is_for_ssh || member.ends_with(".all.disable_ipv6") {
        return Err("it could cut the SSH connection".into());
    }
    Ok(vec![Knob::sysctl(member).at(kernel_text(value))])
}

pub fn hugepages(Target { host, .. }: &Target<'_>, count: &Value) -> Result<Vec<Setting>, String> {
    Ok(vec![hugepage_pool(host, 2048).at(count)])
}

/// Returns the setting that grows the pool, for one trial, until `pages` are free. It never shrinks the pool,
/// because the kernel may not find the memory again.
pub fn free_hugepages(host: &Host, kib: u32, pages: u64) -> Setting {
    let pool = hugepage_pool(host, kib);
    let count = |file: &str| {
        host.machine.tunables.hugepages.get(&pool.to_string().replace("/nr_", file)).copied().unwrap_or(0)
    };
    let wanted = count("/nr_").saturating_add(pages.saturating_sub(count("/free_")));
    pool.for_one_trial().at(wanted)
}

/// Returns the knob that counts the reserved pages of this size, on the NIC's node if it has one.
fn hugepage_pool(host: &Host, kib: u32) -> Knob {
    let folder = host
        .machine
        .device()
        .pci()
        .numa_node
        .map_or("kernel/mm".into(), |node| format!("devices/system/node/node{node}"));
    Knob::File(format!("{}/{folder}/hugepages/hugepages-{kib}kB/nr_hugepages", host.config.sysfs_root))
}

/// A parameter of a kernel module. It is set at boot, because most drivers read their parameters only as they start.
pub struct ModuleParameter {
    pub key: String,
    pub module: String,
    name: String,
    pub value: String,
}

impl ModuleParameter {
    /// Returns the module parameters among one host's settings.
    pub fn all_in(settings: &Settings) -> Vec<Self> {
        let parameter = |(key, value): (&String, &Value)| {
            let factor = catalogue::factor(key).filter(|factor| factor.name == column::MODULE)?;
            let (module, name) = factor.member(key)?.split_once('.')?;
            Some(Self {
                key: key.clone(),
                module: module.replace('-', "_"),
                name: name.into(),
                value: kernel_text(value),
            })
        };
        settings.iter().filter_map(parameter).collect()
    }

    pub fn for_cmdline(&self) -> String {
        format!("{}.{}={}", self.module, self.name, self.value)
    }

    pub fn knob(&self, host: &Host) -> Knob {
        Knob::File(format!("{}/module/{}/parameters/{}", host.config.sysfs_root, self.module, self.name))
    }

    /// Whether what sysfs shows is this value. It shows a switch as Y or N, and a number in decimal, however they were given.
    pub fn reads_as(&self, shown: &str) -> bool {
        let canonical = |text: &str| match text {
            "Y" | "y" | "on" => "1".into(),
            "N" | "n" | "off" => "0".into(),
            _ => text
                .strip_prefix("0x")
                .and_then(|hex| u64::from_str_radix(hex, 16).ok())
                .map_or(text.into(), |number| number.to_string()),
        };
        canonical(shown) == canonical(&self.value)
    }
}
