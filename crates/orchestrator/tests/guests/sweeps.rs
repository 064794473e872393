//! The bundled experiment.

use itertools::Itertools;

use crate::common::{expect, number};
use crate::pair::{Guests, cells};

#[test]
#[ignore = "needs QEMU guests"]
fn the_mtu_sweep_reboots_into_each_mode_and_leaves_the_guests_as_they_were() {
    let guests = Guests::up();
    // A reboot loses these, so only the journal can bring them back.
    guests.sh("dut", "ethtool -G eth1 tx 512; ethtool -K eth1 gso off; ethtool -C eth1 rx-usecs 100; ip address add 10.202.0.1/24 dev eth1; ip route add 10.203.0.0/24 via 10.200.0.2");
    guests.sh("dut", "until grep -q 1 /sys/class/net/eth1/carrier && [ $(cat /sys/class/net/eth1/operstate) = up ]; do sleep 1; done; sleep 3");
    let before = guests.state();
    let trials = guests.trials(
        0,
        "mtu_sweep.toml --set runs=1 --set warmup=1s --set duration=3s --set flows=2 --set mtu=1500,9000",
    );
    assert_eq!(guests.state(), before);

    assert_eq!(
        cells(&trials, &["iommu", "mtu"]),
        ["off 1500", "off 9000", "lazy 1500", "lazy 9000", "strict 1500", "strict 9000"]
    );
    let constant =
        cells(&trials, &["status", "source", "rx_ring", "tx_ring", "lro", "pause", "reset", "kernel"]);
    assert_eq!(constant, ["ok emulated 1024 512 false false queues stock"; 6]);
    assert_eq!(cells(&trials, &["boot_method", "foreign_load"]), ["grub false"; 6]);
    assert_eq!(trials.iter().map(|row| &row["boot_id"]).unique().count(), 3);
    let misses = trials.iter().map(|row| number(row, "iotlb_misses_per_mib")).collect_vec();
    assert!(
        misses[..2] == [0.0, 0.0] && misses[2..].chunks(2).all(|pair| pair[0] > pair[1] && pair[1] > 256.0),
        "{misses:?}"
    );

    for row in &trials[2..] {
        let misses_per_page = number(row, "iotlb_misses_per_mib") / 256.0;
        assert_eq!(row["m_source"], "replayed");
        assert!((misses_per_page..=4.0 * misses_per_page).contains(&number(row, "mem_reads_per_page")));
    }

    expect(1, &mut guests.command("fit-model")).says("using the newest run").says("measures the emulator");
    expect(0, &mut guests.command("report"));
    let report = guests.read("results/run/report.html");
    assert!(
        ["Emulated.", "IOTLB misses per MiB", "Slowdown by", "e1000e"]
            .iter()
            .all(|words| report.contains(words))
    );
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_the_whole_mtu_sweep_runs_with_all_its_flows() {
    let trials = Guests::up().trials(0, "mtu_sweep.toml --set runs=1 --set warmup=2s --set duration=5s");
    assert_eq!(cells(&trials, &["status", "flows"]), ["ok 384"; 21]);
}
