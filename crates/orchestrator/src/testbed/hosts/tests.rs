//! The refusals and the reboot logic, against scripted hosts.

use std::path::Path;

use super::*;
use crate::config::{BootChoice, Overrides, load_experiment};
use crate::process;
use crate::shell::scripted::{MENU, OnReboot, Scripted};
use crate::trouble::Trouble;

struct Lab {
    dut: Scripted,
    generator: Scripted,
    experiment: Experiment,
    plan: Plan,
    /// For both hosts.
    config: HostConfig,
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
            config: HostConfig::new(Role::Dut, "lab".parse().unwrap(), "ens1".into()),
        }
    }

    async fn connect(&self) -> Hosts {
        let config = |role| HostConfig { role, ..self.config.clone() };
        Hosts {
            dut: self.dut.host_with(config(Role::Dut)).await,
            generator: self.generator.host_with(config(Role::Generator)).await,
            kernels: IndexMap::new(),
            trace: None,
            state: None,
        }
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
    lab.config.allow_local_changes = true;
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
        lab.config.allow_local_changes = true;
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
        ("menu", "save_env next_entry\nblscfg\nsource custom.cfg", "no entry for the running kernel"),
        ("menu", &format!("menuentry 'Windows' --id osprober-efi {{\n}}\n{MENU}"), "another system"),
        ("kexec_loaded", "1", "kexec -u"),
        ("menu", "", "not booted by GRUB"),
        ("cmdline", "ro", "not booted by GRUB"),
        ("loader_info", "systemd-boot 252", "only unified images"),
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
    let error = lab.connect().await.dut.restore_leftovers(false).await.unwrap_err();

    // The scripted NIC ignores changes, so the journal must stay.
    assert!(error.to_string().contains("`ip link set dev ens1 mtu 9000` had no effect"), "{error}");
    assert_eq!(lab.dut.changes(), ["reboot", "change the NIC's settings"]);
    lab.dut.set("link", "2: ens1: <UP> mtu 9000");
    assert!(lab.connect().await.dut.restore_leftovers(false).await.unwrap());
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
    assert!(lab.connect().await.dut.restore_leftovers(false).await.unwrap());
    assert_eq!(lab.dut.stage().answers["cmdline"], "BOOT_IMAGE=/vmlinuz-6.1.0 ro");
}

#[tokio::test]
async fn a_bond_over_real_ports_is_refused_and_not_called_emulated() {
    let lab = Lab::new(&[]);
    lab.dut.set("device", "");
    lab.dut.set("ports_below", "ens2 ens3");
    lab.assert_refused("the port itself, ens2 or ens3").await;
}

#[tokio::test(start_paused = true)]
async fn a_host_that_stays_away_is_power_cycled_once_and_one_that_is_up_never() {
    let scratch = tempfile::tempdir().unwrap();
    let (switch, log) = (scratch.path().join("switch"), scratch.path().join("log"));
    for (on_reboot, command, words, cycles) in [
        (
            OnReboot::StaysAway,
            format!("touch {switch:?}"),
            "fell back to its default boot after a power cycle",
            1,
        ),
        (OnReboot::StaysAway, "true".into(), "a power cycle and 15 min more, the dut did not come back", 1),
        (OnReboot::StaysAway, "echo no BMC; false".into(), "failed (exit status: 1: no BMC)", 1),
        (OnReboot::StaysUp, "true".into(), "never went down", 0),
        (OnReboot::LocksUsOut, "true".into(), "is up and refuses us", 0),
        (OnReboot::LosesItsRoute, "true".into(), "cannot be reached from here", 0),
    ] {
        std::fs::write(&log, "").unwrap();
        let mut lab = Lab::new(&[("iommu", "lazy")]);
        lab.config.power_cycle = Some(format!("echo >>{log:?}; {command}"));
        lab.dut.stage().on_reboot = on_reboot;
        lab.dut.stage().power_switch = Some(switch.clone());
        let error = lab.boot_failure().await;
        assert!(error.to_string().contains(words), "{error}");
        assert_eq!(std::fs::read_to_string(&log).unwrap().len(), cycles);
    }
}

#[tokio::test(start_paused = true)]
async fn another_users_login_holds_every_reboot_back_unless_it_is_ignored() {
    let mut lab = Lab::new(&[("iommu", "lazy")]);
    lab.dut.set("own", "ada");
    lab.dut.set("accounts", "ada grace");
    lab.assert_refused("logged in (grace)").await;

    lab.dut.set("accounts", "ada");
    let mut hosts = lab.prepared().await;
    hosts.boot(&lab.plan.groups[0]).await.unwrap();
    lab.dut.set("accounts", "grace");
    assert!(hosts.boot(&lab.plan.groups[0]).await.unwrap_err().to_string().contains("--ignore-logins"));
    assert!(hosts.restore().await.unwrap_err().to_string().contains("iommu-lab restore"));
    assert_eq!(lab.dut.changes(), ["add the boot entry", "reboot"]);

    lab.config.ignore_logins = true;
    assert!(lab.connect().await.dut.restore_leftovers(false).await.unwrap());
    assert_eq!(lab.dut.stage().answers["cmdline"], "BOOT_IMAGE=/vmlinuz-6.1.0 ro");
}

#[tokio::test(start_paused = true)]
async fn a_rebuilt_kernel_is_a_changed_fact_and_is_not_booted_within_a_run() {
    let lab = Lab::new(&[("kernel", "6.1.0")]);
    let mut hosts = lab.prepared().await;
    assert_eq!(hosts.facts()["dut"]["kernel_image.6.1.0"], "6.1.0 1a2b");
    lab.dut.set("checksum", "3c4d");
    let error = hosts.boot(&lab.plan.groups[0]).await.unwrap_err();
    assert!(error.to_string().contains("was `6.1.0 1a2b`, is `6.1.0 3c4d`"), "{error}");
    assert_eq!(lab.dut.changes(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_boot_whose_parameters_were_overridden_measures_nothing() {
    let lab = Lab::new(&[("iommu", "lazy")]);
    lab.dut.stage().on_reboot = OnReboot::DropsAParameter;
    let error = lab.boot_failure().await.to_string();
    let (asked, booted) = error.split_once("and booted").unwrap();
    assert!(
        asked.contains("intel_iommu=on")
            && booted.contains("iommu.strict=0")
            && !booted.contains("intel_iommu")
    );
}

#[tokio::test(start_paused = true)]
async fn a_nic_without_an_iommu_group_is_not_in_passthrough_whatever_the_parameters_say() {
    let lab = Lab::new(&[("iommu", "passthrough")]);
    lab.dut.set("iommu_group", "");
    assert!(lab.boot_failure().await.to_string().contains("group shows off"));
    assert!(lab.dut.stage().answers["cmdline"].contains("intel_iommu=on iommu.passthrough=1"));
}

#[tokio::test]
async fn kexec_and_systemd_boot_are_refused_where_they_would_not_boot_once() {
    let systemd_boot = [
        ("loader_info", "systemd-boot 252"),
        ("entries", "/efi/loader/entries/arch.conf:linux /vmlinuz-linux"),
        ("selected", "arch.conf"),
        ("variables", "efivarfs rw"),
    ];
    let kexec = [("images", "/boot/vmlinuz-6.1.0"), ("kexec_loaded", "0"), ("abstraction", "lvm")];
    for (choice, sound, (section, text), cause) in [
        (BootChoice::Auto, &systemd_boot[..], ("variables", ""), "read-only"),
        (BootChoice::Auto, &systemd_boot, ("one_shot", "other.conf"), "already chosen `other.conf`"),
        (BootChoice::Auto, &systemd_boot, ("loader_conf", "timeout menu-force"), "waits at its menu"),
        (BootChoice::Kexec, &kexec, ("kexec_missing", "kexec"), "iommu-lab provision"),
        (BootChoice::Kexec, &kexec, ("kexec_disabled", "1"), "does not allow kexec"),
        (BootChoice::Kexec, &kexec, ("kexec_loaded", "1"), "ours would replace"),
    ] {
        let mut lab = Lab::new(&[("iommu", "lazy")]);
        lab.config.boot = choice;
        sound.iter().for_each(|(section, text)| lab.dut.set(section, text));
        lab.prepared().await.restore().await.unwrap();
        lab.dut.set(section, text);
        lab.assert_refused(cause).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_journal_of_format_2_is_undone_with_its_own_boot_loader() {
    let lab = Lab::new(&[]);
    lab.dut.stage().journal = include_str!("../../../tests/formats/journal-2.json").into();
    assert!(lab.connect().await.dut.restore_leftovers(false).await.unwrap());
    let stage = lab.dut.stage();
    let removal = stage.log.iter().find(|command| command.purpose == "remove the boot entry").unwrap();
    assert_eq!(
        (&removal.args[..], &*stage.journal),
        (&["/efi/loader/entries/a-iommu-lab.conf".to_owned()][..], "")
    );
}

#[tokio::test]
async fn a_journal_of_format_3_gives_the_nic_its_driver_first_and_unloads_modules_last() {
    let lab = Lab::new(&[]);
    lab.dut.stage().journal = include_str!("../../../tests/formats/journal-3.json").into();
    assert!(lab.connect().await.dut.restore_leftovers(false).await.unwrap());
    let stage = lab.dut.stage();
    let undoing = stage
        .log
        .iter()
        .filter(|command| ["change the host's settings", "unload a module"].contains(&command.purpose));
    let knobs =
        "write|driver /sys/bus/pci/devices/0000:17:00.0|ice|/proc/sys/net/ipv4/tcp_ecn|2|drops ens1|0";
    assert_eq!(
        undoing.map(|command| command.args.join("|")).collect_vec(),
        [knobs, "vfio_pci", "vfio_iommu_type1"]
    );
    assert_eq!(stage.journal, "");
}

#[tokio::test]
async fn dpdk_takes_no_nic_that_shares_its_device_with_ssh_and_rebinds_no_mlx5() {
    let lab = Lab::new(&[("workload", "testpmd")]);
    lab.dut.set("ssh_devices", "/sys/devices/pci0000:16/0000:16:02.0/0000:17:00.0");
    lab.assert_refused("carries the SSH connection").await;

    let lab = Lab::new(&[("workload", "testpmd"), ("dpdk_driver", "kernel,vfio-pci")]);
    lab.dut.set("tools", "dpdk-testpmd ethtool flock ip ping setsid ss taskset");
    assert_eq!(lab.objections().await, ["", "dpdk_driver=vfio-pci: the dut's mlx5_core goes with kernel"]);
}

#[tokio::test]
async fn what_the_hardware_lacks_is_refused_also_for_a_kernel_that_is_yet_to_boot() {
    let lab = Lab::new(&[("kernel", "6.2.0"), ("ddio", "false")]);
    lab.dut.set("menu", &format!("{MENU}\nmenuentry 'Other' {{\n linux /vmlinuz-6.2.0 ro\n}}"));
    assert!(lab.objections().await[0].ends_with("--unset ddio runs without"));
}

#[tokio::test]
async fn a_knob_that_will_not_go_back_keeps_the_journal_and_holds_up_nothing_else() {
    let lab = Lab::new(&[]);
    lab.dut.stage().journal = include_str!("../../../tests/formats/journal-3.json").into();
    lab.dut.set("1", "=1");
    let error = lab.connect().await.dut.restore_leftovers(false).await.unwrap_err();
    assert!(error.to_string().contains("tcp_ecn on the dut was `2` and is `1`"), "{error}");
    let stage = lab.dut.stage();
    assert!(
        !stage.journal.is_empty() && stage.log.iter().any(|command| command.purpose == "unload a module")
    );
}

#[tokio::test]
async fn flow_steering_shares_its_table_among_the_queues_and_moderation_is_one_or_the_other() {
    let lab = Lab::new(&[("arfs", "true"), ("moderation", "adaptive,8")]);
    lab.dut.set("features", "ntuple-filters: off");
    lab.dut.set("queues", "rx-0 rx-1 rx-2 tx-0");
    lab.dut.set("moderation", "Adaptive RX: off  TX: off\nrx-usecs: 50");
    let mut hosts = lab.prepared().await;
    let dut = hosts.pair().unwrap().dut;
    let values = dut.tuning(&lab.plan.points[0]).unwrap().settings.into_iter().map(|setting| setting.value);
    assert_eq!(values.collect_vec(), ["32768", "16384", "16384", "16384"]);
    let [adaptive, fixed] = [0, 1].map(|point| dut.wanted(&lab.plan.points[point]).unwrap());
    assert!(adaptive.features["ntuple-filters"] && adaptive.moderation["adaptive-rx"] == "on");
    assert_eq!(
        [adaptive, fixed].map(|nic| nic.moderation.get("rx-usecs").cloned()),
        [None, Some("8".into())]
    );
}

#[tokio::test(start_paused = true)]
async fn a_host_that_crashes_into_another_boot_ends_a_run_that_does_not_choose_its_boot() {
    let lab = Lab::new(&[("flows", "2")]);
    let mut hosts = lab.prepared().await;
    lab.dut.stage().reboot();
    assert!(hosts.reconnect().await.unwrap());

    lab.generator.stage().reboot();
    lab.generator.set("iommu_group", "DMA");
    let error = hosts.reconnect().await.unwrap_err().to_string();
    assert!(error.contains("(iommu=lazy), and now runs") && error.contains("(iommu=strict)"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_login_that_soon_ends_only_delays_a_reboot() {
    let lab = Lab::new(&[("iommu", "lazy")]);
    let mut hosts = lab.prepared().await;
    lab.dut.set("accounts", "backup");
    let logout = async {
        tokio::time::sleep(Duration::from_secs(20)).await;
        assert_eq!(lab.dut.changes(), [""; 0]);
        lab.dut.set("accounts", "");
    };
    join!(hosts.boot(&lab.plan.groups[0]), logout).0.unwrap();
}
