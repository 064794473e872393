//! The binary against two QEMU guests: real reboots through GRUB, and an emulated VT-d unit.
#![allow(clippy::unwrap_used, clippy::panic)]

mod common;

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use common::{Row, expect, in_repository, iommu_lab, number, rows};
use itertools::Itertools;
use tempfile::TempDir;

/// Guests kept by `vm up`, apart from any that the user has.
struct Guests(TempDir);

impl Guests {
    fn up() -> Self {
        let guests = Self(TempDir::new().unwrap());
        fs::copy(in_repository("experiments/mtu_sweep.toml"), guests.0.path().join("mtu_sweep.toml"))
            .unwrap();
        fs::write(
            guests.0.path().join("brief.toml"),
            "name = 'brief'\nruns = 1\nwarmup = '1s'\nduration = '3s'",
        )
        .unwrap();
        expect(0, &mut guests.command("vm up"));
        guests
    }

    fn command(&self, line: &str) -> Command {
        let mut command = iommu_lab(&self.0, line);
        command.env("IOMMU_LAB_VM_DIR", self.0.path().join("guests"));
        command
    }

    fn sh(&self, guest: &str, script: &str) -> String {
        expect(0, self.command("vm ssh").args([guest, script])).stdout
    }

    fn state(&self) -> String {
        let script = "cat /proc/cmdline; uname -r; grub-editenv /boot/grub/grubenv list; ls /boot/grub /var/lib; cat /boot/grub/*.cfg; \
            cat /sys/class/net/eth1/mtu; ip -4 -br address show eth1; ip route; ethtool -g eth1; ethtool -k eth1; ethtool -a eth1; ethtool -c eth1; \
            for irq in $(ls /sys/class/net/eth1/device/msi_irqs); do cat /proc/irq/$irq/smp_affinity_list; done; pgrep -c iperf || true";
        self.sh("dut", script) + &self.sh("generator", script)
    }

    fn trials(&self, status: i32, arguments: &str) -> Vec<Row> {
        expect(status, &mut self.command(&format!("run {arguments} --testbed vm --out results/run")));
        rows(self.0.path().join("results/run/trials.csv"))
    }
}

impl Drop for Guests {
    fn drop(&mut self) {
        self.command("vm down").output().ok();
    }
}

fn cells(trials: &[Row], columns: &[&str]) -> Vec<String> {
    trials.iter().map(|row| columns.iter().map(|column| &row[*column]).join(" ")).collect()
}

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
    assert_eq!(trials.iter().map(|row| &row["boot_id"]).unique().count(), 3);
    let misses = trials.iter().map(|row| number(row, "iotlb_misses_per_mib")).collect_vec();
    assert!(
        misses[..2] == [0.0, 0.0] && misses[2..].chunks(2).all(|pair| pair[0] > pair[1] && pair[1] > 256.0),
        "{misses:?}"
    );

    expect(1, &mut guests.command("fit-model")).says("using the newest run").says("measures the emulator");
    expect(0, &mut guests.command("report"));
    let report = fs::read_to_string(guests.0.path().join("results/run/report.html")).unwrap();
    assert!(
        ["Emulated.", "IOTLB misses per MiB", "Throughput drop", "e1000e"]
            .iter()
            .all(|words| report.contains(words))
    );
}

#[test]
#[ignore = "needs QEMU guests"]
fn kernels_and_parameters_boot_once_from_a_generated_menu_and_a_panic_falls_back() {
    let guests = Guests::up();
    guests.sh("dut", "echo GRUB_SAVEDEFAULT=true >>/etc/default/grub; update-grub; echo '# The admin was here.' >/boot/grub/custom.cfg; grub-editenv /boot/grub/grubenv set saved_entry=0");
    let without_saved =
        |state: String| state.lines().filter(|line| !line.starts_with("saved_entry=")).join("\n");
    let before = without_saved(guests.state());
    let factors = "--set iommu=passthrough --set kernel=rt,absent --set 'cmdline=lab.note=a$b;c,init=/bin/false' --set cores=1 --set reset=driver --set workload=iperf3";
    let trials = guests.trials(1, &format!("brief.toml {factors}"));
    assert_eq!(without_saved(guests.state()), before);

    assert_eq!(cells(&trials, &["status"]), ["ok", "failed", "unsupported", "unsupported"], "{trials:?}");
    assert!(
        trials[0]["kernel_release"].ends_with("-rt-amd64") && trials[1]["reason"].contains("fell back"),
        "{trials:?}"
    );
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_the_whole_mtu_sweep_runs_with_all_its_flows() {
    let trials = Guests::up().trials(0, "mtu_sweep.toml --set runs=1 --set warmup=2s --set duration=5s");
    assert_eq!(cells(&trials, &["status", "flows"]), ["ok 384"; 21]);
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_a_controller_killed_during_a_reboot_resumes() {
    let guests = Guests::up();
    let before = guests.state();
    let arguments = "brief.toml --set iommu=strict --set mtu=4000";
    let mut run = guests
        .command(&format!("run {arguments} --testbed vm --out results/run"))
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    while !fs::read_to_string(guests.0.path().join("guests/dut.console"))
        .unwrap()
        .contains("Restarting system")
    {
        assert_eq!(run.try_wait().unwrap(), None);
        std::thread::sleep(Duration::from_millis(100));
    }
    run.kill().and_then(|()| run.wait()).unwrap();
    assert_eq!(cells(&guests.trials(0, arguments), &["iommu", "status"]), ["strict ok"]);
    assert_eq!(guests.state(), before);
}
