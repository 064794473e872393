//! IOMMU modes that are switched through sysfs, with no reboot.

use std::process::Stdio;

use itertools::Itertools;

use crate::common::{Row, number};
use crate::pair::{Guests, cells};

const GROUPS: &str = "cat /sys/kernel/iommu_groups/*/type; ls /sys/class/net";
const AWAIT_LINK: &str = "until grep -q 1 /sys/class/net/eth1/carrier; do sleep 1; done; sleep 3";

#[test]
#[ignore = "needs QEMU guests"]
fn a_nic_gets_each_mode_within_one_boot_and_comes_back_after_a_kill_while_it_is_unbound() {
    let guests = Guests::up();
    guests.sh(
        "dut",
        &format!("ethtool -G eth1 tx 512; ip route add 10.203.0.0/24 via 10.200.0.2; {AWAIT_LINK}"),
    );
    let state = || guests.state() + &guests.sh("dut", GROUPS);
    let before = state();
    let trials = guests.trials(0, "nic_cost --set runs=1 --unset precision --set flows=2 --set duration=2s");
    assert_eq!(state(), before);
    assert_eq!(
        cells(&trials, &["iommu", "switch", "status", "tx_ring"]),
        ["passthrough live ok 512", "lazy live ok 512", "strict live ok 512"]
    );
    assert!(trials.iter().map(|row| &row["boot_id"]).all_equal());
    let invalidations = trials.iter().map(|row| number(row, "invalidations_per_mib")).collect_vec();
    assert!(invalidations[0] == 0.0 && invalidations[2] > 10.0 * invalidations[1], "{invalidations:?}");

    // The kernel would give this NIC its usual name again. `env` writes the group's type, so the trap that takes its
    // place stops the switch for good at the moment when the NIC has no driver.
    let trap =
        r#"case $3 in DMA) touch /tmp/unbound; sleep 5; kill -9 0 ;; esac; exec /usr/bin/real-env "$@""#;
    guests.sh("dut", "ip link set eth1 down; ip link set eth1 name lab0 up");
    guests.configure_dut("eth1", "lab0");
    guests.sh(
        "dut",
        &format!("cp /usr/bin/env /usr/bin/real-env; printf '#!/bin/sh\\n%s\\n' '{trap}' >/usr/bin/env"),
    );
    let mut run =
        guests.command("run nic_cost --set iommu=strict --testbed vm").stderr(Stdio::null()).spawn().unwrap();
    guests.sh("dut", "timeout 120 sh -c 'until [ -e /tmp/unbound ]; do sleep 0.5; done'");
    run.kill().and_then(|()| run.wait()).unwrap();
    assert!(
        !guests.sh("dut", "sleep 6; mv /usr/bin/real-env /usr/bin/env; ls /sys/class/net").contains("lab0")
    );
    guests.expect(0, "restore").says("restored");
    let rename =
        "ip link set lab0 down; ip link set lab0 name eth1 up; ip route add 10.203.0.0/24 via 10.200.0.2";
    guests.sh("dut", &format!("{rename}; {AWAIT_LINK}"));
    assert_eq!(state(), before);
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_a_group_in_use_and_an_iommu_that_is_off_are_refused() {
    let guests = Guests::up();
    let before = guests.state() + &guests.sh("dut", GROUPS);
    guests.sh("generator", "setsid iperf -s -p 7000 >/dev/null 2>&1 &");
    for (begin, words, end) in [
        ("ip route add default via 10.200.0.2", "eth1 has a default route", "ip route del default"),
        ("ip link add link eth1 name vlan7 type vlan id 7", "eth1 is below vlan7", "ip link del vlan7"),
        (
            "ip netns add box && ip link add link eth1 name vlan8 netns box type vlan id 8",
            "eth1 is below vlan8 of another network namespace",
            "ip -n box link del vlan8 && ip netns del box",
        ),
        (
            "setsid iperf -c 10.200.0.2 -p 7000 -t 600 -l 1k -b 100k >/dev/null 2>&1 & sleep 2",
            "eth1 has a connection with 10.200.0.2:7000",
            "pkill -9 iperf",
        ),
    ] {
        guests.sh("dut", begin);
        guests.expect(1, "run nic_cost").says(words).says("--set switch=boot");
        guests.sh("dut", end);
    }
    guests.sh("generator", "pkill -9 iperf; sleep 1");
    assert_eq!(guests.state() + &guests.sh("dut", GROUPS), before);

    guests.sh(
        "dut",
        "sed -i 's/ quiet$/ intel_iommu=off/' /boot/grub/grub.cfg; sync; setsid reboot >/dev/null 2>&1 &",
    );
    std::thread::sleep(std::time::Duration::from_secs(10));
    guests.expect(1, "run nic_cost").says("`intel_iommu=on` in place of `intel_iommu=off`");
    guests.expect(1, "doctor disk_cost").says("intel_iommu=off");
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_a_live_switch_gives_the_misses_and_invalidations_of_a_boot() {
    for experiment in ["nic_cost", "disk_cost --set block_bytes=4096"] {
        let guests = Guests::up();
        let [live, booted] = ["live", "boot"].map(|switch| {
            let began = std::time::Instant::now();
            let trials =
                guests.trials(0, &format!("{experiment} --fresh --unset precision --set switch={switch}"));
            println!("{experiment}, {switch}: {:.0} s", began.elapsed().as_secs_f64());
            trials
        });
        assert!(cells(&live, &["status", "boot_id"]).iter().all_equal());
        let metrics = ["iotlb_misses_per_mib", "invalidations_per_mib"];
        for (mode, metric) in ["passthrough", "lazy", "strict"].into_iter().cartesian_product(metrics) {
            let range = |trials: &[Row]| {
                let figures = trials.iter().filter(|row| row["iommu"] == mode).map(|row| number(row, metric));
                figures.minmax().into_option().unwrap()
            };
            let (live, booted) = (range(&live), range(&booted));
            println!("{experiment}, {mode}, {metric}: live {live:.1?}, booted {booted:.1?}");
            // Three runs do not span all the noise, so the ranges may lie a little apart.
            let gap = (live.0 - booted.1).max(booted.0 - live.1);
            assert!(gap <= (live.1 - live.0).max(booted.1 - booted.0).max(0.1 * booted.1));
        }
    }
}
