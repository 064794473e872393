//! QEMU's options for each kind of guest: its machine, its IOMMU, its NVMe disk and its firmware.

use std::env;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use iommu_lab_counters::vtd_trace::DESCRIPTOR_EVENT;
use iommu_lab_types::Role;

use super::image::Image;
use super::kind::{GuestKind, System};
use crate::base::error::bad_input;
use crate::collector::qemu::{INVALIDATION_EVENTS, miss_event};
use crate::host::IommuVendor;

/// The pipe to which the DUT's QEMU writes a line for each IOTLB miss.
pub(super) const TRACE: &str = "trace.pipe";
/// The file and the serial number of the DUT's NVMe disk.
pub(super) const DISK_FILE: &str = "nvme.raw";
pub(super) const DISK_SERIAL: &str = "iommu-lab-0001";
const DISK_BYTES: u64 = 64 << 20;
const OVMF: &str = "/usr/share/OVMF";
const AAVMF: &str = "/usr/share/AAVMF/AAVMF_CODE.fd";
/// DPDK needs SSE 4.2.
const X86_CPU: &str = "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt";

/// Returns the options that must come before any device's, since QEMU puts only later ones under the IOMMU.
pub(super) fn machine(kind: GuestKind, role: Role) -> Vec<String> {
    let mut options = match (kind.system(), role) {
        (System::Arm, Role::Dut) => "-cpu cortex-a57 -M virt,gic-version=3,iommu=smmuv3".into(),
        (System::Arm, Role::Generator) => "-cpu cortex-a57 -M virt,gic-version=3".into(),
        (_, Role::Dut) => format!("-cpu {X86_CPU} -M q35,kernel-irqchip=split"),
        (_, Role::Generator) => format!("-cpu {X86_CPU} -M q35"),
    };
    if role == Role::Dut {
        let vt_d = "-device intel-iommu,intremap=on,aw-bits=48";
        let (device, vendor) = match kind {
            GuestKind::Plain | GuestKind::Server => (vt_d.into(), IommuVendor::Intel),
            GuestKind::Nested => (format!("{vt_d},caching-mode=on"), IommuVendor::Intel),
            GuestKind::Amd => (amd_iommu(), IommuVendor::Amd),
            GuestKind::Arm => (String::new(), IommuVendor::Arm),
        };
        options += &format!(" {device} -D {TRACE} -trace {}", miss_event(vendor));
        if vendor == IommuVendor::Intel {
            options += &format!(" -trace {INVALIDATION_EVENTS}* -trace {DESCRIPTOR_EVENT}");
        }
    }
    options += &format!(" -accel {}", accelerator(kind.system()));
    options.split_whitespace().map(String::from).collect()
}

/// From QEMU 10.2 on, the AMD IOMMU translates no DMA unless it is told to. Some earlier releases need to be
/// told that the guest does not use passthrough only.
fn amd_iommu() -> String {
    let help = Command::new(System::Small.emulator().0).args(["-device", "amd-iommu,help"]).output();
    let has_switch = help.is_ok_and(|help| String::from_utf8_lossy(&help.stdout).contains("dma-remap"));
    format!("-device amd-iommu,intremap=on,{}", if has_switch { "dma-remap=on" } else { "pt=off" })
}

/// Returns the options for QEMU's `edu` device, which writes to unmapped memory for `late-writes`. Only the
/// bundled kernel has a driver for it.
pub(super) fn late_writer(kind: GuestKind, role: Role) -> &'static [&'static str] {
    if role == Role::Dut && kind.system() != System::Arm {
        &["-device", "edu,dma_mask=0xffffffff,addr=11"]
    } else {
        &[]
    }
}

/// Makes the DUT's NVMe disk in `folder`, and returns its options. It is written in full, as a disk in use is.
pub(super) fn nvme_disk(kind: GuestKind, role: Role, folder: &Path) -> Result<Vec<String>> {
    if !kind.has_disk(role) {
        return Ok(Vec::new());
    }
    io::copy(&mut File::open("/dev/urandom")?.take(DISK_BYTES), &mut File::create(folder.join(DISK_FILE))?)?;
    let options = format!(
        "-drive file={DISK_FILE},format=raw,if=none,id=nvme -device nvme,drive=nvme,serial={DISK_SERIAL},addr=10"
    );
    Ok(options.split(' ').map(String::from).collect())
}

/// Returns the options for what starts the guest's boot loader. They follow that of the guest's own disk.
pub(super) fn firmware(kind: GuestKind, role: Role, image: &Image) -> Result<Vec<String>> {
    let loader = env::var("IOMMU_LAB_VM_LOADER").ok().filter(|name| !name.is_empty() && role == Role::Dut);
    let path = |name: &str| image.file(name).to_string_lossy().into_owned();
    let drive = |option: String| ["-drive".into(), format!("format=raw,{option}")];
    match (loader.as_deref().unwrap_or("grub"), kind.system()) {
        ("grub", System::Small | System::Server) => Ok(vec!["-kernel".into(), path("grub.img")]),
        ("grub", System::Arm) => {
            require_firmware(AAVMF, "qemu-efi-aarch64")?;
            let drives = [
                format!("if=pflash,readonly=on,file={AAVMF}"),
                format!("if=virtio,readonly=on,file=fat:{}", path("esp").replace(',', ",,")),
            ];
            // The firmware would otherwise wait some seconds for a key.
            let no_wait = ["-boot".into(), "menu=on,splash-time=0".into()];
            Ok(drives.into_iter().flat_map(drive).chain(no_wait).collect())
        }
        ("systemd-boot", System::Small) => {
            require_firmware(OVMF, "ovmf")?;
            let drives = [
                format!("if=pflash,readonly=on,file={OVMF}/OVMF_CODE_4M.fd"),
                format!("if=pflash,snapshot=on,file={OVMF}/OVMF_VARS_4M.fd"),
                format!("if=virtio,snapshot=on,file={}", path("efi.raw").replace(',', ",,")),
            ];
            Ok(drives.into_iter().flat_map(drive).collect())
        }
        ("systemd-boot", _) => Err(bad_input(format!("{kind} has only GRUB; unset IOMMU_LAB_VM_LOADER"))),
        (other, _) => {
            Err(bad_input(format!("IOMMU_LAB_VM_LOADER cannot be `{other}`; expected grub or systemd-boot")))
        }
    }
}

fn require_firmware(path: &str, package: &str) -> Result<()> {
    ensure!(
        Path::new(path).exists(),
        "these guests need UEFI firmware; install it: sudo apt-get install {package}"
    );
    Ok(())
}

/// Chooses KVM or emulation. Without VMX or SVM, a /dev/kvm that opens is paravirtual and cannot boot
/// an ordinary kernel. The Arm guests' CPU is always emulated.
fn accelerator(system: System) -> String {
    let has_flag = fs::read_to_string("/proc/cpuinfo")
        .is_ok_and(|info| info.split_whitespace().any(|word| word == "vmx" || word == "svm"));
    let has_kvm = has_flag && File::options().read(true).write(true).open("/dev/kvm").is_ok();
    let chosen = env::var("IOMMU_LAB_ACCEL").unwrap_or_else(|_| if has_kvm { "kvm" } else { "tcg" }.into());
    let emulation = match system {
        System::Small | System::Server if chosen != "tcg" => return chosen,
        // Translated code outlives a reboot, and GRUB's writes over it can then take minutes. A small
        // cache holds too little for that.
        System::Small | System::Server => "tcg,tb-size=128",
        System::Arm => "tcg",
    };
    let version = Command::new(system.emulator().0).arg("--version").output();
    if version.is_ok_and(|version| has_safe_threads(&String::from_utf8_lossy(&version.stdout))) {
        emulation.into()
    } else {
        format!("{emulation},thread=single")
    }
}

/// Tells from the output of `--version` whether QEMU may emulate each CPU on a thread of its own.
///
/// Before 8.1 (QEMU's commit deba78709a), one CPU can translate code while another changes it, and then keeps
/// the stale translation. Linux changes its own code through a breakpoint whenever it switches a tracepoint or
/// another static key. A CPU that keeps that breakpoint loops on it under Linux 6.1, and panics under 6.12.
fn has_safe_threads(version: &str) -> bool {
    let release = || {
        let mut numbers = version.split_once("version ")?.1.split('.').map(str::parse::<u32>);
        Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
    };
    release().is_some_and(|release| release >= (8, 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_qemu_that_is_known_to_be_mended_gets_a_thread_for_each_cpu() {
        for (version, is_safe) in [
            ("QEMU emulator version 7.2.22 (Debian 1:7.2+dfsg-7+deb12u18+b3)", false),
            ("QEMU emulator version 8.0.4", false),
            ("QEMU emulator version 8.1.0", true),
            ("QEMU emulator version 10.0.2 (Debian 1:10.0.2+ds-2)", true),
            ("", false),
        ] {
            assert_eq!(has_safe_threads(version), is_safe, "{version}");
        }
    }
}
