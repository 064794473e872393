//! Namespace hosts whose DUT has the rig's simulated IOMMU. See README.md.

use std::process::{Child, Command};
use std::thread::available_parallelism;

use crate::common::{Row, expect, in_repository, number};
use crate::lab::{Lab, end};

/// The truth, as `device.c` defines it.
pub const MISSES_PER_MIB: f64 = 320.0;
pub const M: f64 = 2.0;

pub struct Rig {
    busy_loops: Vec<Child>,
    pub lab: Lab,
}

impl Rig {
    /// `hardware` is one that the `build` script knows, and `counters` is the testbed's key.
    pub fn new(hardware: &str, counters: &str) -> Self {
        let mut lab = Lab::new();
        let builder = in_repository("crates/orchestrator/tests/rig/build");
        expect(0, Command::new(builder).arg(lab.path("rig")).arg(hardware));
        let [sysfs, pcm_iio, perf, cpuinfo] =
            ["sys", "pcm-iio", "perf", "cpuinfo"].map(|name| lab.path("rig").join(name));
        // `doctor` loads no module, and tries pcm-iio only where `msr` shows as loaded.
        let with_msr = "mount -t tmpfs none /sys/module; mkdir /sys/module/msr";
        lab.serve("", "", &format!("mount --bind {cpuinfo:?} /proc/cpuinfo; {with_msr}"));
        lab.testbed(&format!(
            "counters = '{counters}'\nsysfs_root = {sysfs:?}\npcm_iio = {pcm_iio:?}\nperf = {perf:?}"
        ));
        Self { busy_loops: Vec::new(), lab }
    }

    /// Adds a line such as `RIG_NEIGHBOUR_PCT=50` to the rig's settings.
    pub fn set(&self, setting: &str) {
        self.lab.write("rig/settings", &format!("{}{setting}\n", self.lab.read("rig/settings")));
    }

    /// Starts two busy loops for each CPU, which last as long as the rig.
    pub fn keep_every_cpu_busy(&mut self) {
        for _ in 0..2 * available_parallelism().unwrap().get() {
            // The scheduler can share time out by session, and so each loop gets its own.
            let mut busy_loop = self.lab.within("controller", "setsid");
            self.busy_loops.push(busy_loop.args(["sh", "-c", "while :; do :; done"]).spawn().unwrap());
        }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.busy_loops.drain(..).for_each(end);
    }
}

/// The errors of a trial's misses per MiB and M, in percent of the truth.
#[track_caller]
pub fn errors_pct(row: &Row) -> [f64; 2] {
    [("iotlb_misses_per_mib", MISSES_PER_MIB), ("mem_reads_per_page", M)]
        .map(|(column, truth)| 100.0 * (number(row, column) / truth - 1.0))
}
