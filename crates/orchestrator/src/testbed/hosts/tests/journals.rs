//! Putting a host back from its journal.

use super::*;

#[tokio::test]
async fn a_journal_of_a_format_that_no_release_wrote_is_refused_and_kept() {
    for version in ["1", "2"] {
        let lab = Lab::new(&[]);
        let journal = include_str!("../../../../tests/formats/journal-3.json").replacen('3', version, 1);
        lab.dut.state().journal.clone_from(&journal);
        let error = lab.restore_dut().await.unwrap_err().to_string();
        assert!(error.contains(&format!("has format {version}, which no release")), "{error}");
        assert_eq!(lab.dut.state().journal, journal);
    }
}

#[tokio::test(start_paused = true)]
async fn a_journal_that_the_release_left_on_a_guest_is_undone_whole() {
    let mut lab = Lab::new(&[]);
    lab.config.nic = "eth1".into();
    let journal = include_str!("../../../../tests/formats/9d025b0/hosts/guest/journal.json");
    // The scripted host has its own kernel to come back to.
    let found = "/boot/vmlinuz-6.1.0-50-amd64 root=/dev/vda ro console=ttyS0 net.ifnames=0 quiet";
    lab.dut.state().journal = journal.replace(found, "/vmlinuz-6.1.0 ro").replace("6.1.0-50-amd64", "6.1.0");
    lab.dut.set("nic", "eth1");
    lab.dut.set("cmdline", "BOOT_IMAGE=/vmlinuz-6.1.0 ro iommu.strict=1");
    lab.dut.set("link", "2: eth1: <UP> mtu 4000");
    lab.dut.set("addresses", "2: eth1 inet 10.200.0.1/24 scope global");
    let error = lab.restore_dut().await.unwrap_err().to_string();

    // The scripted NIC ignores changes, so the journal must stay.
    assert!(
        error.contains("`ethtool -G eth1 rx 256; ip link set dev eth1 mtu 1500` had no effect"),
        "{error}"
    );
    assert_eq!(
        lab.dut.changes(),
        [Change::Reboot, Change::WriteKnobs, Change::UnloadModule, Change::ConfigureNic]
    );
    assert_eq!(
        lab.dut.arguments_of(Change::WriteKnobs),
        [["write", "/proc/sys/net/ipv4/tcp_congestion_control", "cubic"]]
    );
    assert_eq!(lab.dut.arguments_of(Change::UnloadModule), [["tcp_dctcp"]]);

    lab.dut.set("link", "2: eth1: <UP> mtu 1500");
    lab.dut.set("rings", "Current hardware settings:\nRX: 256");
    assert!(lab.restore_dut().await.unwrap());
    assert_eq!(lab.dut.state().journal, "");
}

#[tokio::test]
async fn interrupts_that_will_not_go_back_keep_the_journal() {
    let lab = Lab::new(&[]);
    lab.dut.set("irqs", "40 0-3");
    let mut hosts = lab.prepared().await;
    lab.dut.set("irqs", "40 2");
    let error = hosts.restore().await.unwrap_err().to_string();
    assert!(error.contains("`echo 0-3 >/proc/irq/40/smp_affinity_list` had no effect"), "{error}");
    assert_ne!(lab.dut.state().journal, "");
}

#[tokio::test]
async fn a_journal_of_format_3_gives_the_nic_its_driver_first_and_unloads_modules_last() {
    let lab = Lab::new(&[]);
    lab.dut.state().journal = include_str!("../../../../tests/formats/journal-3.json").into();
    assert!(lab.restore_dut().await.unwrap());
    let knobs =
        "write|driver /sys/bus/pci/devices/0000:17:00.0|ice|/proc/sys/net/ipv4/tcp_ecn|2|drops ens1|0";
    assert_eq!(lab.dut.changes(), [Change::WriteKnobs, Change::UnloadModule, Change::UnloadModule]);
    assert_eq!(lab.dut.arguments_of(Change::WriteKnobs)[0].join("|"), knobs);
    assert_eq!(lab.dut.arguments_of(Change::UnloadModule), [["vfio_pci"], ["vfio_iommu_type1"]]);
    assert_eq!(lab.dut.state().journal, "");
}

#[tokio::test]
async fn a_knob_that_will_not_go_back_keeps_the_journal_and_holds_up_nothing_else() {
    let lab = Lab::new(&[]);
    lab.dut.state().journal = include_str!("../../../../tests/formats/journal-3.json").into();
    lab.dut.set("1", "=1");
    let error = lab.restore_dut().await.unwrap_err();
    assert!(error.to_string().contains("tcp_ecn on the dut was `2` and is `1`"), "{error}");
    assert_ne!(lab.dut.state().journal, "");
    assert!(lab.dut.changes().contains(&Change::UnloadModule));
}
