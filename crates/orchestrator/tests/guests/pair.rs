//! Guests kept by `vm up`, apart from any that the user has.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;

use itertools::Itertools;
use tempfile::TempDir;

use crate::common::{Ran, Row, expect, in_repository, iommu_lab, rows};

pub struct Guests {
    folder: TempDir,
    /// The guests' name for `--testbed`.
    kind: &'static str,
}

impl Guests {
    pub fn up() -> Self {
        Self::booted_by("grub")
    }

    pub fn booted_by(loader: &str) -> Self {
        Self::start("vm", &[("IOMMU_LAB_VM_LOADER", loader)])
    }

    pub fn of_kind(kind: &'static str) -> Self {
        Self::start(kind, &[])
    }

    /// `options` are QEMU's, for the DUT.
    pub fn with(options: &str) -> Self {
        Self::start("vm", &[("IOMMU_LAB_VM_OPTIONS", options)])
    }

    pub fn start(kind: &'static str, variables: &[(&str, &str)]) -> Self {
        let guests = Self { folder: TempDir::new().unwrap(), kind };
        fs::copy(in_repository("experiments/mtu_sweep.toml"), guests.path("mtu_sweep.toml")).unwrap();
        let brief = "name = 'brief'\nruns = 1\nwarmup = '1s'\nduration = '3s'";
        fs::write(guests.path("brief.toml"), brief).unwrap();
        expect(0, guests.command(&format!("vm up {kind}")).envs(variables.iter().copied()));
        guests
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap()).into()
    }

    /// Replaces `old` where it first stands in the testbed file, which is in the DUT's section.
    pub fn configure_dut(&self, old: &str, new: &str) {
        let file = "guests/testbed.toml";
        fs::write(self.path(file), self.read(file).replacen(old, new, 1)).unwrap();
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = iommu_lab(&self.folder, line);
        command.env("IOMMU_LAB_VM_DIR", self.path("guests"));
        command
    }

    #[track_caller]
    pub fn expect(&self, status: i32, line: &str) -> Ran {
        expect(status, &mut self.command(&format!("{line} --testbed {}", self.kind)))
    }

    #[track_caller]
    pub fn sh(&self, guest: &str, script: &str) -> String {
        expect(0, self.command("vm ssh").args([guest, script])).stdout
    }

    /// All that a run may change on the guests, and leave behind.
    pub fn state(&self) -> String {
        let script = "cat /proc/cmdline /sys/kernel/kexec_loaded; uname -r; ls /var/lib; \
            for dir in /boot/grub*/; do grub-editenv $dir/grubenv list | grep -v ^saved_entry=; ls $dir; cat $dir/*.cfg; done; \
            grep -rs '' /boot/loader /efi/loader/entries /efi/loader/loader.conf; ls /sys/firmware/efi/efivars | grep -E '^LoaderEntry(Default|OneShot)'; \
            cat /sys/class/net/eth1/mtu; ip -4 -br address show eth1; ip route; ethtool -g eth1; ethtool -k eth1; ethtool -a eth1; ethtool -c eth1; \
            for irq in $(ls /sys/class/net/eth1/device/msi_irqs); do cat /proc/irq/$irq/smp_affinity_list; done; pgrep -c iperf || true";
        self.sh("dut", script) + &self.sh("generator", script)
    }

    /// The same for tuning and for what workloads set up.
    pub fn tuning(&self) -> String {
        let script = "cd /proc/sys; cat net/ipv4/tcp_congestion_control net/ipv4/tcp_ecn net/core/rmem_max vm/nr_hugepages; \
            cd /sys; cat devices/system/cpu/online class/net/eth1/queues/rx-0/rps_flow_cnt class/net/eth1/device/driver_override; \
            readlink class/net/eth1/device/driver; ethtool eth1 | grep -A3 -E 'Advertised link|Speed' | grep -v Link; \
            ethtool --show-priv-flags eth1; ip neighbour show nud permanent; ls block; \
            grep -oE '^(vfio|uio|nvme|null_blk|pktgen|tcp_dctcp|nf)[a-z_0-9]*' /proc/modules; true";
        self.sh("dut", script) + &self.sh("generator", script)
    }

    /// The NVMe disk's content, and all of it that a run may change.
    pub fn disk_state(&self) -> (u64, String) {
        let mut content = DefaultHasher::new();
        fs::read(self.path("guests/nvme.raw")).unwrap().hash(&mut content);
        let script = "cat /sys/kernel/iommu_groups/*/type; cd /sys/block; \
            for disk in nvme*; do cat $disk/ro $disk/queue/scheduler $disk/queue/read_ahead_kb $disk/queue/max_sectors_kb; grep -hs . $disk/queue/iosched/fifo_batch; stat -c %U /dev/$disk 2>/dev/null; done; pgrep -c fio || true";
        (content.finish(), self.sh("dut", script))
    }

    /// A raw file of each trial of the last run, one after the other.
    pub fn raw(&self, name: &str) -> String {
        let trials = self.path("results/run/trials").read_dir().unwrap();
        trials.filter_map(|trial| fs::read_to_string(trial.unwrap().path().join(name)).ok()).collect()
    }

    #[track_caller]
    pub fn trials(&self, status: i32, arguments: &str) -> Vec<Row> {
        self.expect(status, &format!("run {arguments} --out results/run")).says("results: ");
        crate::common::recompute::check_recompute_of_any_results(&self.path("results/run"));
        rows(self.path("results/run/trials.csv"))
    }
}

impl Drop for Guests {
    fn drop(&mut self) {
        self.command("vm down").output().ok();
    }
}

pub fn cells(trials: &[Row], columns: &[&str]) -> Vec<String> {
    trials.iter().map(|row| columns.iter().map(|column| &row[*column]).join(" ")).collect()
}
