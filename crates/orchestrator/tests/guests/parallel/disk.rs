//! The DUT's own NVMe disk as the device under test.

use std::fs;

use itertools::Itertools;

use crate::common::{assert_near, expect, number, rows};
use crate::pair::{Guests, cells};

const READS: &str = "brief.toml --set workload=disk --set block_bytes=4096 --set duration=2s";

#[test]
#[ignore = "needs QEMU guests"]
fn a_disk_is_read_in_each_mode_within_one_boot_and_never_while_it_is_in_use() {
    let guests = Guests::up();
    // A new binding of the driver forgets these.
    guests.sh("dut", "blockdev --setro /dev/nvme0n1; cd /sys/block/nvme0n1/queue; echo mq-deadline >scheduler; echo 64 >read_ahead_kb; echo 7 >iosched/fifo_batch; chown lab /dev/nvme0n1");
    let before = guests.disk_state();
    let trials = guests.trials(0, "disk_cost --set runs=1 --unset precision --set block_bytes=4096");
    assert_eq!(guests.disk_state(), before);

    assert_eq!(
        cells(&trials, &["iommu", "switch", "status", "mtu"]),
        ["passthrough live ok ", "lazy live ok ", "strict live ok "]
    );
    assert!(trials.iter().map(|row| &row["boot_id"]).all_equal());
    for row in &trials {
        assert_near(number(row, "requests_per_s") * 4096.0 * 8e-9, number(row, "throughput_gbps"), 0.001);
        assert!(number(row, "cpu_per_request_us") > 0.0 && number(row, "latency_p50_us") > 0.0, "{row:?}");
        assert!(!row["warnings"].contains("unwritten"), "{row:?}");
    }
    // Each request is one page, and strict mode invalidates each.
    let [misses, invalidations] = ["iotlb_misses_per_mib", "invalidations_per_mib"]
        .map(|name| trials.iter().map(|row| number(row, name)).collect_vec());
    assert!(
        misses[0] == 0.0 && misses[1..].iter().all(|misses| (230.0..400.0).contains(misses)),
        "{misses:?}"
    );
    assert!(invalidations[1] < 50.0 && (230.0..280.0).contains(&invalidations[2]), "{invalidations:?}");

    guests.sh("dut", "setsid sleep 600 </dev/nvme0n1 >/dev/null 2>&1 &");
    guests.expect(1, &format!("run {READS}")).says("nvme0n1 is open in sleep").says("allow_busy_disk");
    guests.configure_dut("disk =", "allow_busy_disk = true\ndisk =");
    guests.expect(1, "run disk_cost").says("unbinds every device").says("open in sleep");
    guests.expect(0, &format!("run {READS}")).says("theirs enter the figures");
    assert_eq!(guests.disk_state(), before);
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_disk_cost_runs_as_it_is_bundled() {
    let guests = Guests::up();
    let before = guests.disk_state();
    let trials = guests.trials(0, "disk_cost");
    assert!(cells(&trials, &["status", "boot_id"]).iter().all_equal() && trials.len() >= 18, "{trials:?}");
    assert_eq!(guests.disk_state(), before);
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_each_kind_of_use_is_found_and_a_disk_is_known_by_its_serial_number() {
    // The second disk is blank, can have several paths, and comes first on the bus.
    let options = "-blockdev null-co,node-name=blank,size=1073741824,read-zeroes=on -device nvme-subsys,id=sub \
        -device nvme,serial=blank-disk,subsys=sub,addr=0f -device nvme-ns,drive=blank,logical_block_size=4096,physical_block_size=4096 \
        -drive file=SCRATCH,format=raw,if=none,id=used -device nvme,drive=used,serial=used-disk,addr=13";
    let scratch = tempfile::NamedTempFile::new().unwrap();
    scratch.as_file().set_len(32 << 20).unwrap();
    expect(0, std::process::Command::new("mkfs.ext4").arg("-q").arg(scratch.path()));
    let guests = Guests::with(&options.replace("SCRATCH", scratch.path().to_str().unwrap()));
    let original = guests.read("guests/testbed.toml");
    let choose = |serial: &str| {
        fs::write(guests.path("guests/testbed.toml"), original.replace("iommu-lab-0001", serial)).unwrap()
    };

    choose("no-such-disk");
    guests.expect(1, "doctor disk_cost").says("has no disk `no-such-disk`").says("blank-disk (nvme");
    choose("blank-disk");
    let trials = guests
        .trials(0, &format!("{READS} --set switch=live --set iommu=off,strict --set collect=tracepoints"));
    assert_eq!(cells(&trials, &["iommu", "switch", "status"]), ["off boot ok", "strict live ok"]);
    assert!(trials[1]["warnings"].contains("mostly unwritten"));
    assert_near(number(&trials[1], "unmaps_per_packet"), 1.0, 0.2);

    guests.expect(1, &format!("run {READS} --set block_bytes=512")).says("takes multiples of 4096");

    choose("used-disk");
    let disk = "/dev/$(grep -l used-disk /sys/block/*/device/serial | cut -d/ -f4)";
    for (begin, words, end) in [
        ("mount DISK /mnt", "is mounted on /mnt", "umount /mnt"),
        (
            "setsid unshare -m sh -c 'mount DISK /srv; exec sleep 600' >/dev/null 2>&1 & sleep 3",
            "is mounted on /srv",
            "pkill -x sleep; sleep 2",
        ),
        (
            "mount DISK /mnt; cd /mnt; setsid sleep 600 >/dev/null 2>&1 & umount -l /mnt",
            "is held by the kernel",
            "pkill -x sleep; sleep 2",
        ),
        ("mkswap DISK; swapon DISK", "is swap", "swapoff DISK"),
    ] {
        guests.sh("dut", &begin.replace("DISK", disk));
        guests.expect(1, "run disk_cost").says(words);
        guests.sh("dut", &end.replace("DISK", disk));
    }
    guests.expect(0, "doctor disk_cost");
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_one_machine_tests_its_own_disk_and_is_switched_only_with_leave() {
    let guests = Guests::up();
    let before = guests.disk_state();
    let mut copy =
        guests.command("vm ssh dut 'cat >/usr/local/bin/iommu-lab; chmod +x /usr/local/bin/iommu-lab'");
    expect(
        0,
        std::process::Command::new("strip").arg("-o").arg(guests.path("binary")).arg(crate::common::BINARY),
    );
    assert!(copy.stdin(fs::File::open(guests.path("binary")).unwrap()).status().unwrap().success());
    let as_user = |status: i32, line: &str| {
        let script = format!(
            "cd /home/lab; setpriv --reuid lab --regid lab --init-groups env HOME=/home/lab iommu-lab {line}"
        );
        expect(status, guests.command("vm ssh dut").arg(script))
    };

    as_user(0, "init --local").says("proposed disk: iommu-lab-0001");
    as_user(0, "provision").says("nothing to do");
    as_user(0, "doctor");
    let line = "run disk_cost --set runs=1 --unset precision --set block_bytes=4096 --out run";
    as_user(1, line).says("`switch=live` changes host-wide state").says("allow_local_changes");
    guests.sh("dut", "sed -i '1i allow_local_changes = true' /home/lab/testbed.toml");
    as_user(1, &format!("{line} --set iommu=off,strict")).says("never reboots");
    as_user(2, "run nic_cost").says("[generator]");
    as_user(0, line);
    fs::write(guests.path("trials.csv"), guests.sh("dut", "cat /home/lab/run/trials.csv")).unwrap();
    assert_eq!(cells(&rows(guests.path("trials.csv")), &["status", "foreign_load"]), ["ok false"; 3]);
    assert_eq!(guests.disk_state(), before);
}
