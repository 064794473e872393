//! Putting a host back from its journal.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_journal_of_format_1_is_undone_by_the_next_controller() {
    let lab = Lab::new(&[]);
    lab.dut.set("cmdline", "BOOT_IMAGE=/vmlinuz-6.1.0 ro intel_iommu=off");
    lab.dut.stage().journal = include_str!("../../../../tests/formats/journal-1.json").into();
    let error = lab.connect().await.dut.restore_leftovers(false).await.unwrap_err();

    // The scripted NIC ignores changes, so the journal must stay.
    assert!(error.to_string().contains("`ip link set dev ens1 mtu 9000` had no effect"), "{error}");
    assert_eq!(lab.dut.changes(), ["reboot", "change the NIC's settings"]);
    lab.dut.set("link", "2: ens1: <UP> mtu 9000");
    assert!(lab.connect().await.dut.restore_leftovers(false).await.unwrap());
    assert_eq!(lab.dut.stage().journal, "");
}

#[tokio::test(start_paused = true)]
async fn a_journal_of_format_2_is_undone_with_its_own_boot_loader() {
    let lab = Lab::new(&[]);
    lab.dut.stage().journal = include_str!("../../../../tests/formats/journal-2.json").into();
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
    lab.dut.stage().journal = include_str!("../../../../tests/formats/journal-3.json").into();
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
async fn a_knob_that_will_not_go_back_keeps_the_journal_and_holds_up_nothing_else() {
    let lab = Lab::new(&[]);
    lab.dut.stage().journal = include_str!("../../../../tests/formats/journal-3.json").into();
    lab.dut.set("1", "=1");
    let error = lab.connect().await.dut.restore_leftovers(false).await.unwrap_err();
    assert!(error.to_string().contains("tcp_ecn on the dut was `2` and is `1`"), "{error}");
    let stage = lab.dut.stage();
    assert!(
        !stage.journal.is_empty() && stage.log.iter().any(|command| command.purpose == "unload a module")
    );
}
