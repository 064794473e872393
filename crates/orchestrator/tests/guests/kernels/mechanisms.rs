//! The bundled kernels do what they are for, and do no harm.

use std::fs;

use super::{boot, with_bundled_kernels};
use crate::common::{expect, number};
use crate::pair::{Guests, cells};

/// Sends a file to the DUT's echo again and again for ten minutes, on two connections, and prints for each answer
/// whether it has the checksum of as much of the file. The changes can stall TCP until an answer is given up.
const ECHOES: &str = r#"cd /tmp; head -c 4000000 /dev/urandom >data; end=$(($(date +%s) + 600))
    echoes() { while [ $(date +%s) -lt $end ]; do
        timeout 60 busybox nc 10.200.0.1 7000 <data >answer$1 || sleep 1
        bytes=$(stat -c %s answer$1)
        if [ "$(head -c $bytes data | md5sum)" = "$(md5sum <answer$1)" ]; then echo right $bytes; else cmp data answer$1; fi
    done; }
    echoes 1 & echoes 2; wait"#;

/// Changes the rings and the MTU every ten seconds or so. The generator's MTU follows, or its open connections
/// would go on sending frames that the DUT no longer takes.
fn keep_changing(guests: &Guests) {
    let set_link =
        |state| fs::write(guests.path("guests/dut.monitor.in"), format!("set_link link {state}\n")).unwrap();
    for (mtu, ring) in [9000, 1500, 4000].into_iter().cycle().zip([4096, 256].into_iter().cycle()).take(20) {
        guests.sh("dut", "sleep 12");
        // QEMU 7.2's NIC keeps its ring's address across a reset. If a frame arrives before the driver has set
        // the new one, the NIC reads the freed ring and faults, with any kernel. A change of MTU frees no ring.
        set_link("off");
        guests.sh("dut", &format!("ethtool -G eth1 rx {ring} tx {ring}"));
        set_link("on");
        guests.sh("dut", &format!("sleep 12; ip link set eth1 mtu {mtu}"));
        guests.sh("generator", &format!("ip link set eth1 mtu {mtu}"));
    }
}

#[test]
#[ignore = "needs QEMU guests and Debian's source of Linux, and takes long"]
fn slow_each_bundled_kernel_shows_its_gain_over_control() {
    let guests = with_bundled_kernels(Guests::up());
    let before = guests.state();
    let trials = guests.trials(0, "kernels_compared --set runs=1");
    assert_eq!(guests.state(), before);
    assert_eq!(
        cells(&trials, &["kernel", "status", "invalidation_hint"]),
        [
            "control ok false",
            "fands-preserve ok true",
            "fands-contiguous ok false",
            "fands ok true",
            "hpa ok false"
        ]
    );
    let against_control = |index: usize, column| number(&trials[index], column) / number(&trials[0], column);
    assert!(against_control(4, "iotlb_misses_per_mib") <= 0.25, "{trials:?}");
    assert!(against_control(3, "invalidations_per_mib") <= 0.25, "{trials:?}");
    assert!(against_control(3, "mem_reads_per_page") < 1.0, "{trials:?}");
    assert!(
        guests
            .read("results/run/run.json")
            .contains(&format!("\"kernel_hashes.{}\": \"source ", trials[0]["kernel_release"]))
    );
    expect(0, &mut guests.command("report results/run --json")).says("iommu-lab's implementation");

    let trials = guests
        .trials(1, "brief.toml --set kernel=hpa --set cmdline=intel_iommu=sp_off --set iommu=strict --fresh");
    assert!(
        trials[0]["status"] == "unsupported" && trials[0]["reason"].contains("cut from hugepages"),
        "{trials:?}"
    );
}

/// `proof` matches the line of /proc/iommu_lab that shows the kernel's mechanism at work.
fn assert_sound_for_ten_minutes(kernel: &str, proof: &str) {
    let guests = with_bundled_kernels(Guests::up());
    boot(&guests, &format!("--set kernel={kernel} --set iommu=strict --set cmdline=dma_debug=on"));
    guests.sh(
        "dut",
        "dmesg -c | grep 'debugging enabled'; setsid busybox nc -ll -p 7000 -e cat >/dev/null 2>&1 &",
    );
    let answers = std::thread::scope(|scope| {
        scope.spawn(|| keep_changing(&guests));
        guests.sh("generator", ECHOES)
    });
    let counters = guests.sh("dut", &format!("grep '{proof}' /proc/iommu_lab"));
    println!("{kernel}: {} answers; {counters}", answers.lines().count());
    assert!(answers.lines().all(|answer| answer.starts_with("right ")), "{answers}");
    assert!(answers.matches("right 4000000").count() > 100, "{answers}");

    // DMA debugging names each mapping that a driver leaves behind. A pool waits for its last pages.
    guests.sh("dut", "pkill -f '^busybox nc'; rmmod e1000e; sleep 5");
    let debugging =
        "mount -t debugfs none /sys/kernel/debug; cd /sys/kernel/debug/dma-api; cat disabled error_count";
    // With any kernel, TCP suspects GRO when a frame of the old MTU arrives after the change, and the timer
    // interrupt finds itself slow when the emulator has to wait for a CPU in the middle of it.
    let warnings = guests.sh(
        "dut",
        "dmesg --level=emerg,alert,crit,err,warn | sed '/suspect GRO/d; /hrtimer: interrupt took/d'",
    );
    assert!(warnings.is_empty(), "{warnings}");
    assert_eq!(guests.sh("dut", debugging), "N\n0\n");
    // Each of the two CPUs keeps a chunk open for each direction.
    let in_use = "iova_chunks=[0-4] hugepages=0 pages_of_hugepages=0 single_pages=0";
    let group = counters.split(' ').nth(1).unwrap();
    guests.sh("dut", &format!("cat /proc/iommu_lab; grep '^group {group} .* {in_use}' /proc/iommu_lab"));
}

#[test]
#[ignore = "needs QEMU guests and Debian's source of Linux, and takes long"]
fn slow_checked_traffic_across_ring_and_mtu_changes_shows_no_corruption_warning_or_leak_with_fands() {
    assert_sound_for_ten_minutes("fands", " batched_unmaps=[1-9]");
}

#[test]
#[ignore = "needs QEMU guests and Debian's source of Linux, and takes long"]
fn slow_checked_traffic_across_ring_and_mtu_changes_shows_no_corruption_warning_or_leak_with_hpa() {
    assert_sound_for_ten_minutes("hpa", " hugepages=[1-9].*pages_of");
}
