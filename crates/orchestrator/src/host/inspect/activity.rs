//! Who uses a host's CPUs: our traffic tool, and everyone else.

use iommu_lab_counters::processes::{Task, Tasks, Usage};
use iommu_lab_types::Seconds;
use itertools::Itertools;

use crate::shell::Sections;

/// The load of other processes that is worth a warning, in percent of one CPU. An idle server's daemons
/// stay well below it.
pub const FOREIGN_LOAD_PCT: f64 = 25.0;

/// How many fields of a line of /proc/PID/stat the raw files keep. The last one that is read is the 39th,
/// and a process's name can hold 15 spaces.
const KEPT_FIELDS: usize = 54;

/// A host's tasks at one moment.
pub struct Activity {
    boot_id: String,
    /// The sessions of our shell and our jobs.
    sessions: Vec<u32>,
    /// iommu-lab itself, if it runs on this host.
    controller: Option<u32>,
    processes: Listing,
    traffic_threads: Listing,
    pub raw: String,
}

/// Tasks, and the host's uptime when they were read.
struct Listing {
    uptime_s: Option<f64>,
    tasks: Tasks,
}

impl Listing {
    fn parse(sections: &Sections<'_>, name: &str) -> Self {
        // Earlier releases stored one uptime for both lists.
        let uptime = sections.words("uptime").chain(sections.words(name)).next();
        Self {
            uptime_s: uptime.and_then(|seconds| seconds.parse().ok()),
            tasks: Tasks::parse(sections.raw(name)),
        }
    }

    fn usage_since(&self, earlier: &Self, is_counted: impl Fn(&Task) -> bool) -> Option<Usage> {
        let span = Seconds(self.uptime_s? - earlier.uptime_s?);
        (span.0 > 0.0).then(|| self.tasks.since(&earlier.tasks, span, is_counted))
    }
}

impl Activity {
    /// Reads the output of `tasks.sh`. `controller_pid` is that of iommu-lab, if it runs on this host.
    pub fn parse(output: &str, boot_id: &str, controller_pid: Option<u32>) -> Self {
        let sections = Sections::of(output);
        Self {
            boot_id: boot_id.to_owned(),
            sessions: sections.words("sessions").filter_map(|id| id.parse().ok()).collect(),
            controller: controller_pid,
            processes: Listing::parse(&sections, "processes"),
            traffic_threads: Listing::parse(&sections, "threads"),
            raw: output.lines().map(|line| line.split(' ').take(KEPT_FIELDS).join(" ") + "\n").collect(),
        }
    }

    /// Returns what processes that are not ours have used. `peer` is the other host's activity, whose
    /// processes are ours too if both hosts are one machine.
    pub fn foreign_since(&self, earlier: &Self, peer: Option<&Self>) -> Option<Usage> {
        let peer = peer.filter(|peer| peer.boot_id == self.boot_id);
        let is_ours = |session| [self].into_iter().chain(peer).any(|host| host.sessions.contains(&session));
        let is_foreign = |task: &Task| !is_ours(task.session) && Some(task.id) != self.controller;
        self.processes.usage_since(&earlier.processes, is_foreign)
    }

    /// Returns what the traffic tool's threads have used.
    pub fn tool_since(&self, earlier: &Self) -> Option<Usage> {
        let usage = self.traffic_threads.usage_since(&earlier.traffic_threads, |_| true);
        usage.filter(|usage| usage.busiest.is_some())
    }
}
