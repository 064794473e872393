//! What is refused before anything changes.

use super::*;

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
    lab.generator.set("boot_id", &lab.dut.state().answers["boot_id"]);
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
        lab.unsupported_reasons()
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
        let reasons = Lab::new(&[("iommu", "lazy"), factor]).unsupported_reasons().await;
        assert!(reasons[0].contains(cause), "{reasons:?}");
    }
}

#[tokio::test]
async fn a_bond_over_real_ports_is_refused_and_not_called_emulated() {
    let lab = Lab::new(&[]);
    lab.dut.set("device", "");
    lab.dut.set("ports_below", "ens2 ens3");
    lab.assert_refused("the port itself, ens2 or ens3").await;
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

#[tokio::test]
async fn dpdk_takes_no_nic_that_shares_its_device_with_ssh_and_rebinds_no_mlx5() {
    let lab = Lab::new(&[("workload", "testpmd")]);
    lab.dut.set("ssh_devices", "/sys/devices/pci0000:16/0000:16:02.0/0000:17:00.0");
    lab.assert_refused("carries the SSH connection").await;

    let lab = Lab::new(&[("workload", "testpmd"), ("dpdk_driver", "kernel,vfio-pci")]);
    lab.dut.set("tools", "dpdk-testpmd ethtool flock ip ping setsid ss taskset");
    assert_eq!(
        lab.unsupported_reasons().await,
        ["", "dpdk_driver=vfio-pci: the dut's mlx5_core goes with kernel"]
    );
}

#[tokio::test]
async fn what_the_hardware_lacks_is_refused_also_for_a_kernel_that_is_yet_to_boot() {
    let lab = Lab::new(&[("kernel", "6.2.0"), ("ddio", "false")]);
    lab.dut.set("menu", &format!("{MENU}\nmenuentry 'Other' {{\n linux /vmlinuz-6.2.0 ro\n}}"));
    assert!(lab.unsupported_reasons().await[0].ends_with("--unset ddio runs without"));
}

#[tokio::test]
async fn flow_steering_shares_its_table_among_the_queues_and_moderation_is_one_or_the_other() {
    let lab = Lab::new(&[("arfs", "true"), ("moderation", "adaptive,8")]);
    lab.dut.set("features", "ntuple-filters: off");
    lab.dut.set("queues", "rx-0 rx-1 rx-2 tx-0");
    lab.dut.set("moderation", "Adaptive RX: off  TX: off\nrx-usecs: 50");
    let mut hosts = lab.prepared().await;
    let dut = hosts.lab().unwrap().dut;
    let values =
        dut.targets().tuning(&lab.plan.points[0]).unwrap().settings.into_iter().map(|setting| setting.value);
    assert_eq!(values.collect_vec(), ["32768", "16384", "16384", "16384"]);
    let [adaptive, fixed] = [0, 1].map(|point| dut.targets().nic_settings(&lab.plan.points[point]).unwrap());
    assert!(adaptive.features["ntuple-filters"] && adaptive.moderation["adaptive-rx"] == "on");
    assert_eq!(
        [adaptive, fixed].map(|nic| nic.moderation.get("rx-usecs").cloned()),
        [None, Some("8".into())]
    );
}
