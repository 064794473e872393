//! The refusals and the reboot logic, against scripted hosts.

use std::path::Path;

use super::*;
use crate::config::{Overrides, load_experiment};
use crate::process;
use crate::shell::scripted::{OnReboot, Scripted};
use crate::trouble::Trouble;

struct Lab {
    dut: Scripted,
    generator: Scripted,
    experiment: Experiment,
    plan: Plan,
    allow_local_changes: bool,
}

impl Lab {
    fn new(factors: &[(&str, &str)]) -> Self {
        let set = factors.iter().map(|(key, values)| ((*key).to_owned(), (*values).to_owned())).collect();
        let mut experiment =
            load_experiment(Path::new("mtu_sweep"), &Overrides { set, unset: Vec::new() }).unwrap();
        experiment.factors.retain(|key, _| factors.iter().any(|(wanted, _)| key == wanted));
        Self {
            dut: Scripted::new(1),
            generator: Scripted::new(2),
            plan: Plan::new(&experiment),
            experiment,
            allow_local_changes: false,
        }
    }

    async fn connect(&self) -> Hosts {
        let host = |role| HostConfig {
            allow_local_changes: self.allow_local_changes,
            ..HostConfig::new(role, "lab".parse().unwrap(), "ens1".into())
        };
        let config = TestbedConfig {
            dut: host(Role::Dut),
            generator: host(Role::Generator),
            kernels: IndexMap::new(),
        };
        let shell = |host: &HostConfig| {
            Box::new(if host.role == Role::Dut { self.dut.clone() } else { self.generator.clone() }) as _
        };
        Hosts::connect(config, None, shell).await.unwrap()
    }

    async fn prepared(&self) -> Hosts {
        let mut hosts = self.connect().await;
        hosts.prepare(&self.plan).await.unwrap();
        hosts
    }

    async fn assert_refused(&self, cause: &str) {
        let mut hosts = self.connect().await;
        let refusal = hosts.prepare(&self.plan).await.unwrap_err().to_string();
        hosts.restore().await.unwrap();
        assert!(refusal.contains(cause), "{refusal}");
        assert_eq!([self.dut.changes(), self.generator.changes()].concat(), [""; 0]);
        assert_eq!(self.dut.stage().journal, "");
    }

    async fn objections(&self) -> Vec<String> {
        let verdicts = self.prepared().await.screen(&self.plan, &self.experiment).await.unwrap();
        assert!(!self.dut.changes().contains(&"reboot"));
        verdicts.into_iter().map(Option::unwrap_or_default).collect()
    }

    async fn boot_failure(&self) -> anyhow::Error {
        self.prepared().await.boot(&self.plan.groups[0]).await.unwrap_err()
    }
}

#[tokio::test]
async fn the_machine_that_we_run_on_is_never_rebooted_even_with_local_changes_allowed() {
    let mut lab = Lab::new(&[("iommu", "strict")]);
    lab.allow_local_changes = true;
    lab.dut.set("boot_id", &process::boot_id().unwrap());
    lab.assert_refused("never reboots").await;

    let lab = Lab::new(&[("generator.iommu", "off")]);
    lab.generator.set("boot_id", &process::boot_id().unwrap());
    lab.assert_refused("never reboots").await;
}

#[tokio::test]
async fn one_machine_in_both_roles_is_not_rebooted() {
    let lab = Lab::new(&[("cmdline", "quiet")]);
    lab.generator.set("boot_id", &lab.dut.stage().answers["boot_id"]);
    lab.assert_refused("one machine").await;
}

#[tokio::test]
async fn host_wide_changes_to_our_own_machine_need_permission() {
    for factor in [("cores", "2"), ("reset", "driver")] {
        let mut lab = Lab::new(&[factor]);
        lab.dut.set("boot_id", &process::boot_id().unwrap());
        lab.assert_refused("allow_local_changes = true").await;
        lab.allow_local_changes = true;
        lab.prepared().await;
    }
}

#[tokio::test]
async fn the_nic_that_carries_ssh_is_not_reconfigured() {
    for factor in [("mtu", "9000"), ("generator.gro", "off")] {
        let lab = Lab::new(&[factor]);
        lab.generator.set("ssh_nics", "bond0 ens1 ens2");
        lab.assert_refused("carries the SSH connection").await;
    }
    let lab = Lab::new(&[("reset", "driver")]);
    lab.dut.set("ssh_devices", "/sys/devices/pci0000:16/0000:16:02.0/0000:17:00.0");
    lab.assert_refused("carries the SSH connection").await;

    let lab = Lab::new(&[("flows", "4")]);
    lab.dut.set("ssh_nics", "ens1");
    assert_eq!(lab.prepared().await.state.unwrap().default_reset, Reset::None);
}

#[tokio::test]
async fn a_boot_that_cannot_be_made_one_shot_is_refused() {
    for (section, text, cause) in [
        ("abstraction", "lvm", "grubenv on lvm"),
        ("abstraction", "diskfilter mdraid1x", "grubenv on diskfilter"),
        ("file_system", "btrfs", "grubenv on btrfs"),
        ("file_system", "zfs", "grubenv on zfs"),
        ("environment_size", "", "grubenv is missing"),
        ("environment", "next_entry=2", "already chosen `2`"),
        ("menu", "save_env next_entry\n# source $prefix/custom.cfg", "does not read custom.cfg"),
        ("menu", "insmod blscfg\nblscfg", "BLS"),
        ("menu", "", "not booted by GRUB"),
        ("cmdline", "ro", "not booted by GRUB"),
        ("loader_info", "systemd-boot 252", "systemd-boot"),
        ("missing", "grub-reboot", "grub2-common"),
        ("kexec", "LOAD_KEXEC=true", "skip GRUB"),
        ("kernel", "6.0.0", "no entry for the running kernel"),
    ] {
        let lab = Lab::new(&[("iommu", "off,strict")]);
        lab.dut.set(section, text);
        lab.assert_refused(cause).await;
    }
}

#[tokio::test]
async fn what_the_testbed_cannot_give_is_found_before_the_first_reboot() {
    let lab = Lab::new(&[("iommu", "off,strict")]);
    lab.dut.set("acpi_tables", "APIC");
    lab.dut.set("cpuinfo", "vendor_id : AuthenticAMD");
    assert_eq!(
        lab.objections()
            .await
            .iter()
            .map(|reason| reason.contains("firmware describes no IOMMU"))
            .collect_vec(),
        [false, true]
    );

    for (factor, cause) in [
        (("kernel", "fands"), "can boot 6.1.0"),
        (("rx_ring", "16384"), "maximum is 8192"),
        (("rx_ring", "1000"), "reads back as 1024"),
        (("lro", "true"), "fixed off"),
        (("cores", "5"), "has 4 CPUs"),
        (("workload", "iperf3"), "apt-get install iperf3"),
    ] {
        let objections = Lab::new(&[("iommu", "lazy"), factor]).objections().await;
        assert!(objections[0].contains(cause), "{objections:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reboot_is_journalled_first_and_over_only_with_a_new_boot_id() {
    let lab = Lab::new(&[("iommu", "lazy")]);
    let mut hosts = lab.prepared().await;
    assert!(lab.dut.stage().journal.contains("BOOT_IMAGE=/vmlinuz-6.1.0 ro") && lab.dut.changes().is_empty());

    let old = lab.dut.stage().answers["boot_id"].clone();
    lab.dut.stage().early_boot_ids = [vec![old.clone(); 90], vec![String::new(), old]].concat().into();
    hosts.boot(&lab.plan.groups[0]).await.unwrap();
    assert!(lab.dut.stage().early_boot_ids.is_empty());
    assert!(hosts.dut.machine.cmdline.contains("iommu.strict=0 panic=10"));

    hosts.restore().await.unwrap();
    assert_eq!(lab.dut.changes(), ["add the boot entry", "reboot", "reboot"]);
    assert_eq!(
        (hosts.dut.machine.cmdline.as_str(), lab.dut.stage().journal.as_str()),
        ("BOOT_IMAGE=/vmlinuz-6.1.0 ro", "")
    );
    assert_eq!(lab.generator.changes(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_boot_that_goes_wrong_says_how() {
    for (on_reboot, cause, ends_the_run) in [
        (OnReboot::FallsBack, "fell back", false),
        (OnReboot::StaysUp, "never went down", true),
        (OnReboot::StaysAway, "did not come back", true),
    ] {
        let lab = Lab::new(&[("iommu", "lazy")]);
        lab.dut.stage().on_reboot = on_reboot;
        let error = lab.boot_failure().await;
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(matches!(Trouble::of(&error), Some(Trouble::Fatal(_))), ends_the_run);
    }
}

#[tokio::test(start_paused = true)]
async fn a_mode_that_the_kernel_overruled_is_unsupported() {
    let error = Lab::new(&[("iommu", "strict")]).boot_failure().await;
    assert!(
        matches!(Trouble::of(&error), Some(Trouble::Unsupported(reason)) if reason.contains("group shows lazy")),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_host_found_in_another_boot_than_its_default_is_left_in_that_one() {
    let lab = Lab::new(&[("iommu", "lazy")]);
    lab.dut.set("cmdline", "BOOT_IMAGE=/vmlinuz-6.1.0 ro isolcpus=3");
    let mut hosts = lab.prepared().await;
    hosts.boot(&lab.plan.groups[0]).await.unwrap();
    hosts.restore().await.unwrap();
    assert_eq!(hosts.dut.machine.cmdline, "BOOT_IMAGE=/vmlinuz-6.1.0 ro isolcpus=3");
}

#[tokio::test(start_paused = true)]
async fn a_journal_of_format_1_is_undone_by_the_next_controller() {
    let lab = Lab::new(&[]);
    lab.dut.set("cmdline", "BOOT_IMAGE=/vmlinuz-6.1.0 ro intel_iommu=off");
    lab.dut.stage().journal = include_str!("../../../tests/formats/journal-1.json").into();
    let error = lab.connect().await.restore_leftovers(false).await.unwrap_err();

    // The scripted NIC ignores changes, so the journal must stay.
    assert!(error.to_string().contains("`ip link set dev ens1 mtu 9000` had no effect"), "{error}");
    assert_eq!(lab.dut.changes(), ["reboot", "change the NIC's settings"]);
    lab.dut.set("link", "2: ens1: <UP> mtu 9000");
    assert!(lab.connect().await.restore_leftovers(false).await.unwrap());
    assert_eq!(lab.dut.stage().journal, "");
}

#[tokio::test(start_paused = true)]
async fn a_kernel_without_the_nic_is_unsupported_and_the_host_can_still_be_restored() {
    let lab = Lab::new(&[("iommu", "lazy")]);
    let mut hosts = lab.prepared().await;
    lab.dut.set("nic", "");
    let error = hosts.boot(&lab.plan.groups[0]).await.unwrap_err();
    assert!(
        matches!(Trouble::of(&error), Some(Trouble::Unsupported(reason)) if reason.contains("no NIC called ens1"))
    );
    assert!(lab.connect().await.restore_leftovers(false).await.unwrap());
    assert_eq!(lab.dut.stage().answers["cmdline"], "BOOT_IMAGE=/vmlinuz-6.1.0 ro");
}

#[tokio::test]
async fn a_bond_over_real_ports_is_refused_and_not_called_emulated() {
    let lab = Lab::new(&[]);
    lab.dut.set("device", "");
    lab.dut.set("ports_below", "ens2 ens3");
    lab.assert_refused("the port itself, ens2 or ens3").await;
}
