//! Sysctls, module parameters and hugepages.

use iommu_lab_types::{Settings, Value};

use super::tuning::{MODULE, Target};
use crate::host::{Host, Knob, Setting};

/// The kernel lets these be set and not put back.
const ONE_WAY: [&str; 11] = [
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

/// As the kernel takes it.
fn written(value: &Value) -> String {
    value.as_bool().map_or_else(|| value.to_string(), |on| u8::from(on).to_string())
}

pub fn sysctl(Target { host, member, .. }: &Target<'_>, value: &Value) -> Result<Vec<Setting>, String> {
    if ONE_WAY.contains(member) {
        return Err("it could not be put back".into());
    }
    let is_for_ssh = member.split('.').any(|part| host.machine.ssh_nics.iter().any(|nic| nic == part));
    if is_for_ssh || member.ends_with(".all.disable_ipv6") {
        return Err("it could cut the SSH connection".into());
    }
    Ok(vec![Knob::sysctl(member).at(written(value))])
}

pub fn hugepages(Target { host, .. }: &Target<'_>, count: &Value) -> Result<Vec<Setting>, String> {
    Ok(vec![hugepage_pool(host, 2048).at(count)])
}

/// Grows the pool for one trial until so many pages are free. Pages that were given up may not be had again.
pub fn free_hugepages(host: &Host, kib: u32, pages: u64) -> Setting {
    let pool = hugepage_pool(host, kib);
    let count = |file: &str| {
        host.machine.tunables.hugepages.get(&pool.to_string().replace("/nr_", file)).copied().unwrap_or(0)
    };
    let wanted = count("/nr_").saturating_add(pages.saturating_sub(count("/free_")));
    pool.for_one_trial().at(wanted)
}

/// The count of reserved pages of this size, on the NIC's node if it has one.
fn hugepage_pool(host: &Host, kib: u32) -> Knob {
    let place = host
        .machine
        .tunables
        .nic_node
        .map_or("kernel/mm".into(), |node| format!("devices/system/node/node{node}"));
    Knob::File(format!("{}/{place}/hugepages/hugepages-{kib}kB/nr_hugepages", host.config.sysfs_root))
}

/// Set at boot, because most drivers read their parameters only as they start.
pub struct ModuleParameter {
    pub key: String,
    pub module: String,
    name: String,
    pub value: String,
}

impl ModuleParameter {
    /// Those of one host's settings.
    pub fn all_in(share: &Settings) -> Vec<Self> {
        let parameter = |(key, value): (&String, &Value)| {
            let factor = super::find(key).filter(|factor| factor.name == MODULE)?;
            let (module, name) = factor.member(key)?.split_once('.')?;
            Some(Self {
                key: key.clone(),
                module: module.replace('-', "_"),
                name: name.into(),
                value: written(value),
            })
        };
        share.iter().filter_map(parameter).collect()
    }

    pub fn for_cmdline(&self) -> String {
        format!("{}.{}={}", self.module, self.name, self.value)
    }

    pub fn knob(&self, host: &Host) -> Knob {
        Knob::File(format!("{}/module/{}/parameters/{}", host.config.sysfs_root, self.module, self.name))
    }

    /// sysfs shows a switch as Y or N, and a number in decimal, however they were given.
    pub fn reads_as(&self, shown: &str) -> bool {
        let plain = |text: &str| match text {
            "Y" | "y" | "on" => "1".into(),
            "N" | "n" | "off" => "0".into(),
            _ => text
                .strip_prefix("0x")
                .and_then(|hex| u64::from_str_radix(hex, 16).ok())
                .map_or(text.into(), |number| number.to_string()),
        };
        plain(shown) == plain(&self.value)
    }
}
