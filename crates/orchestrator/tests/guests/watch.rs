//! `watch` on a guest, under a load that the test makes.

use std::fs;

use crate::common::{assert_near, expect, number, rows};
use crate::pair::Guests;

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_watch_gives_the_mode_and_the_rate_of_a_nic_and_a_disk_and_changes_nothing() {
    let guests = Guests::up();
    let testbed: toml::Table = guests.read("guests/testbed.toml").parse().unwrap();
    fs::create_dir(guests.path(".ssh")).unwrap();
    let config = format!(
        "IdentityFile {0}/client_key\nUserKnownHostsFile {0}/known_hosts\n",
        guests.path("guests").display()
    );
    fs::write(guests.path(".ssh/config"), config).unwrap();
    let watch = |options: &str| {
        let mut command =
            guests.command(&format!("watch {} {options}", testbed["dut"]["ssh"].as_str().unwrap()));
        expect(0, command.env("HOME", guests.path(""))).json()
    };

    guests.sh(
        "dut",
        "cd /sys/block/nvme0n1/device/device; device=$(basename $(pwd -P)); echo $device >driver/unbind; \
        echo identity >iommu_group/type; echo $device >/sys/bus/pci/drivers/nvme/bind; until [ -b /dev/nvme0n1 ]; do sleep 1; done; \
        setsid iperf -s >/dev/null 2>&1 & \
        setsid fio --name=own --readonly --filename=/dev/nvme0n1 --rw=randread --direct=1 --bs=64k --rate_iops=20 --time_based --runtime=600 >/dev/null 2>&1 &",
    );
    guests.sh("generator", "setsid iperf -c 10.200.0.1 -t 600 -l 8k --fq-rate 8m >/dev/null 2>&1 & sleep 5");
    let state = || {
        let script = "cat /proc/modules /proc/mounts /sys/kernel/iommu_groups/*/type | cut -d' ' -f1,2; sysctl kernel.perf_event_paranoid; \
            find /root /home /tmp /var /run /etc -xdev -type f ! -name 'lastlog' ! -name '?tmp' | sort | cksum";
        guests.sh("dut", script)
    };
    let before = state();
    let seen = watch("--duration 8s --deep --json --out watched");
    assert_eq!(state(), before);

    let device = |name: &str| {
        seen["devices"].as_array().unwrap().iter().find(|device| device["name"] == name).unwrap()
    };
    assert_eq!([&device("eth1")["iommu"], &device("nvme0n1")["iommu"]], ["lazy", "passthrough"]);
    assert_near(device("eth1")["throughput_gbps"].as_f64().unwrap(), 0.008 * 1.08, 0.1);
    assert_near(device("nvme0n1")["throughput_gbps"].as_f64().unwrap(), 20.0 * 65_536.0 * 8e-9, 0.05);
    assert!(device("eth1")["iotlb_misses_per_mib"].is_null());
    // e1000e unmaps each packet, of which 690 a second come in.
    assert!((600.0..2000.0).contains(&seen["deep"]["unmaps_per_s"].as_f64().unwrap()), "{seen:#}");
    assert!(
        seen["deep"]["iommu_cpu_pct"].is_number() && seen["overhead"]["deep_cpu_pct"].as_f64() > Some(0.0),
        "{seen:#}"
    );
    assert!(
        seen["verdict"].as_str().unwrap().contains("Strict mode for eth1 and nvme0n1 would add about"),
        "{seen:#}"
    );
    assert!(rows(guests.path("watched/trials.csv")).iter().all(|row| number(row, "unmaps_per_s") > 0.0));

    // This load ends before the trace, and on a disk whose DMA the IOMMU never sees.
    guests.sh("generator", "pkill -9 iperf");
    guests.sh("dut", "pkill -9 fio; setsid fio --name=own --readonly --filename=/dev/vda --rw=randread --direct=1 --rate_iops=200 --time_based --runtime=9 >/dev/null 2>&1 &");
    let seen = watch("--duration 12s --deep --json --device vda");
    assert!(seen["devices"][0]["iommu"].is_null() && seen["deep"]["is_of_another_load"] == true, "{seen:#}");
    assert!(seen["verdict"].as_str().unwrap().contains("bypasses the IOMMU"), "{seen:#}");
}
