//! Reboots that meet a kernel that hangs, a deadline, a busy machine, or another kernel's defaults.

use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::common::rows;
use crate::pair::{Guests, cells};

#[test]
#[ignore = "needs QEMU guests"]
fn a_kernel_that_hangs_is_power_cycled_and_the_run_goes_on() {
    let guests = Guests::up();
    guests.configure_dut("boot_timeout = 300", "boot_timeout = 90");
    let before = guests.state();
    let trials = guests.trials(1, "brief.toml --set cmdline=init=/bin/cat,quiet");
    assert_eq!(guests.state(), before);
    assert_eq!(cells(&trials, &["status"]), ["failed", "ok"]);
    assert!(trials[0]["reason"].contains("after a power cycle"), "{trials:?}");
}

#[test]
#[ignore = "needs QEMU guests"]
fn the_restoring_reboot_is_over_before_the_time_that_until_names() {
    let guests = Guests::up();
    let (before, began) = (guests.state(), Instant::now());
    let ran = guests.expect(0, "run brief.toml --set iommu=strict --set runs=100 --until 3m --out run");
    assert!(began.elapsed() < Duration::from_secs(180), "{ran:?}");
    ran.says("stopped unfinished");
    assert_eq!(guests.state(), before);
    assert!(!rows(guests.path("run/trials.csv")).is_empty());
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_another_kernel_keeps_its_defaults_and_the_host_ends_tuned_as_it_was() {
    let guests = Guests::up();
    guests.sh("dut", "sysctl net.core.netdev_budget=600; ip route add 10.203.0.0/24 via 10.200.0.2 table 7");
    let ran = guests.expect(0, "run brief.toml --set kernel=rt --out results/run");
    ran.says("keeps its own defaults");
    let record = guests.raw("dut.tuning.txt");
    assert!(record.contains("netdev_budget: 300 (before the run, 600)"), "{record}");
    assert!(record.contains("table 7: present (set again"), "{record}");
    assert!(!ran.stderr.contains("differs from before the run"), "{ran:?}");
    assert_eq!(
        guests.sh("dut", "sysctl -n net.core.netdev_budget; ip route show table 7 | wc -l"),
        "600\n1\n"
    );
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_a_guest_boots_while_its_emulator_is_starved_of_time() {
    let guests = Guests::up();
    let started: serde_json::Value = guests.read("guests/guests.json").parse().unwrap();
    let qemu = Pid::from_raw(started[0]["process"]["pid"].as_i64().unwrap() as i32);
    // The kernel then tells on the console how far it is.
    guests.sh("dut", "sed -i 's/ quiet$//' /boot/grub/grub.cfg; sync; setsid reboot >/dev/null 2>&1 &");
    let deadline = Instant::now() + Duration::from_secs(600);
    let has_printed = |words| guests.read("guests/dut.console").contains(words);
    while !has_printed("Calibrating delay") && !has_printed("Kernel panic") && Instant::now() < deadline {
        for (signal, milliseconds) in [(Signal::SIGSTOP, 60), (Signal::SIGCONT, 10)] {
            kill(qemu, signal).unwrap();
            sleep(Duration::from_millis(milliseconds));
        }
    }
    assert!(has_printed("Calibrating delay"), "{}", guests.read("guests/dut.console"));
}
