//! Each way to boot once.

use std::process::Command;

use crate::common::{BINARY, expect, in_repository, number};
use crate::pair::{Guests, cells};

/// One boot that works, and one whose init ends at once, which makes the kernel panic.
const SOUND_AND_PANICKING: &str = "--set 'cmdline=lab.note=a$b;c,init=/bin/false'";

#[track_caller]
fn assert_finding(guests: &Guests, check: &str, words: &str) {
    let report = guests.expect(0, "doctor --json").json();
    let mut findings = report["findings"].as_array().unwrap().iter();
    let finding = findings.find(|finding| finding["host"] == "dut" && finding["check"] == check).unwrap();
    assert!(finding["level"] == "ok" && finding["message"].as_str().unwrap().contains(words), "{finding}");
}

#[test]
#[ignore = "needs QEMU guests"]
fn grub_boots_kernels_and_parameters_once_whatever_its_defaults_say_and_a_panic_falls_back() {
    let guests = Guests::up();
    // This file would undo any parameter that was written to /etc/default/grub.
    guests.sh("dut", "mkdir -p /etc/default/grub.d; echo GRUB_CMDLINE_LINUX_DEFAULT=quiet >/etc/default/grub.d/50-cloud.cfg");
    guests.sh("dut", "echo GRUB_SAVEDEFAULT=true >>/etc/default/grub; update-grub; echo '# The admin was here.' >/boot/grub/custom.cfg; grub-editenv /boot/grub/grubenv set saved_entry=0");
    let before = guests.state();
    assert_finding(&guests, "fallback", guests.sh("dut", "uname -r").trim());
    let factors = "--set iommu=passthrough --set kernel=rt,absent --set cores=1 --set reset=driver --set workload=iperf3";
    let trials = guests.trials(1, &format!("brief.toml {factors} {SOUND_AND_PANICKING}"));
    assert_eq!(guests.state(), before);

    assert_eq!(cells(&trials, &["status"]), ["ok", "failed", "unsupported", "unsupported"], "{trials:?}");
    assert!(
        trials[0]["kernel_release"].ends_with("-rt-amd64") && trials[1]["reason"].contains("fell back"),
        "{trials:?}"
    );
    assert_eq!(cells(&trials, &["failed_step"]), ["", "boot", "", ""]);
    assert!(guests.raw("dut.settings.txt").contains(" panic=10 rd.shell=0 rd.emergency=reboot "));
    let manifest: serde_json::Value = serde_json::from_str(&guests.read("results/run/run.json")).unwrap();
    let facts = &manifest["hosts"]["dut"];
    assert!(facts["virtual_machine"].is_string() && facts["swiotlb"].is_null(), "{facts}");
}

#[test]
#[ignore = "needs QEMU guests"]
fn provision_readies_a_guest_for_kexec_which_then_skips_the_boot_loader() {
    let guests = Guests::up();
    guests.configure_dut("nic =", "boot = 'kexec'\naddress = '10.200.0.1/24'\nnic =");
    guests.sh(
        "dut",
        "dpkg --purge iperf3 libiperf0 libsctp1; ip address flush dev eth1; ip link set eth1 down",
    );
    let purpose = "brief.toml --set workload=iperf3 --set iommu=strict,off --set kernel=rt";
    let bare = guests.state();
    guests
        .expect(1, &format!("doctor {purpose}"))
        .says("iperf3 is not installed")
        .says("apt-get install kexec-tools");
    guests.expect(1, &format!("run {purpose}")).says("run `iommu-lab provision`");
    let plan = guests.expect(0, &format!("provision {purpose} --dry-run"));
    plan.says("dut  apt-get install iperf3").says("dut  ip address add 10.200.0.1/24 dev eth1");
    assert_eq!(guests.state(), bare);

    guests.expect(0, &format!("provision {purpose}")).says("both hosts are ready");
    let before = guests.state();
    guests.expect(0, &format!("provision {purpose}")).says("nothing to do");
    guests.expect(0, &format!("doctor {purpose}"));
    let trials = guests.trials(0, purpose);
    assert_eq!(guests.state(), before);

    assert_eq!(
        cells(&trials, &["iommu", "kernel", "boot_method", "status"]),
        ["strict rt kexec ok", "off rt kexec ok"]
    );
    // No firmware reset lies between the two, and yet translation has stopped.
    assert!(
        number(&trials[0], "iotlb_misses_per_mib") > 256.0 && trials[1]["iotlb_misses_per_mib"] == "0",
        "{trials:?}"
    );
    assert_eq!(guests.read("guests/dut.console").matches("Restarting system").count(), 1);
}

#[test]
#[ignore = "needs QEMU guests"]
fn systemd_boot_boots_once_under_systemd_and_a_panic_falls_back() {
    let guests = Guests::booted_by("systemd-boot");
    assert_eq!(guests.sh("dut", "cat /proc/1/comm"), "systemd\n");
    let before = guests.state();
    assert_finding(&guests, "fallback", guests.sh("dut", "uname -r").trim());
    let trials =
        guests.trials(1, &format!("brief.toml --set iommu=strict --set kernel=rt {SOUND_AND_PANICKING}"));
    assert_eq!(guests.state(), before);

    assert_eq!(
        cells(&trials[..1], &["iommu", "kernel", "boot_method", "status"]),
        ["strict rt systemd-boot ok"]
    );
    assert!(trials[1]["reason"].contains("fell back"), "{trials:?}");
    // So the second boot was chosen from the real-time kernel.
    assert!(trials[0]["started_at"] < trials[1]["started_at"]);
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_kexec_goes_through_systemd_and_a_panic_falls_back_to_the_firmware() {
    let guests = Guests::booted_by("systemd-boot");
    guests.configure_dut("nic =", "boot = 'kexec'\nnic =");
    guests.expect(0, "provision");
    let before = guests.state();
    let trials = guests.trials(1, &format!("brief.toml --set iommu=strict {SOUND_AND_PANICKING}"));
    assert_eq!(guests.state(), before);
    assert_eq!(cells(&trials[..1], &["boot_method", "status"]), ["kexec ok"]);
    assert!(trials[1]["reason"].contains("fell back"), "{trials:?}");
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_bls_entries_boot_once_and_keep_their_own_options() {
    let guests = Guests::up();
    guests.sh("dut", include_str!("../../stand-ins/bls-layout"));
    let before = guests.state();
    assert_finding(&guests, "boot", "grub-bls");
    assert_finding(&guests, "fallback", guests.sh("dut", "uname -r").trim());
    let trials = guests.trials(0, "brief.toml --set iommu=strict --set kernel=rt");
    assert_eq!(guests.state(), before);
    assert_eq!(cells(&trials, &["iommu", "kernel", "boot_method", "status"]), ["strict rt grub-bls ok"]);
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_the_bisect_script_skips_a_kernel_that_does_not_boot() {
    let guests = Guests::up();
    // The build runs this too, and it replaces the image's own menu.
    guests.sh("dut", "update-grub >&2");
    let before = guests.state();
    guests.expect(0, "run brief.toml --set kernel=rt --out good --json").says(r#""event":"boot""#);
    // The build's stand-in installs a kernel without the initramfs that it needs to find its disk.
    let install = "cp /boot/vmlinuz-$(uname -r) /boot/vmlinuz-1.0-broken; update-grub >&2; echo 1.0-broken";
    let mut script = Command::new(in_repository("examples/bisect.sh"));
    script
        .current_dir(guests.path(""))
        .env("IOMMU_LAB", BINARY)
        .env("IOMMU_LAB_VM_DIR", guests.path("guests"));
    let git =
        "git init -q && git -c user.name=test -c user.email=test@localhost commit -q --allow-empty -m broken";
    expect(0, Command::new("sh").current_dir(guests.path("")).args(["-c", git]));
    script.args(["good", "brief.toml", &format!("{BINARY} vm ssh dut '{install}'"), "--testbed", "vm"]);
    expect(125, &mut script).says("does not boot");
    guests.sh("dut", "rm /boot/vmlinuz-1.0-broken; update-grub >&2");
    assert_eq!(guests.state(), before);
}
