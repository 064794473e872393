//! Who uses a host's CPUs: our traffic tool, and everyone else.

use anyhow::Result;
use iommu_lab_counters::processes::{Tasks, Usage};
use iommu_lab_types::Seconds;
use itertools::Itertools;

use super::Host;
use crate::shell::{Command, Sections};

/// In percent of one CPU. An idle server's daemons stay well below it.
pub const FOREIGN_LOAD_PCT: f64 = 25.0;

/// The last field that is read is the 39th, and a name can hold 15 spaces.
const KEPT_FIELDS: usize = 54;

/// A host's tasks at one moment.
pub struct Activity {
    boot_id: String,
    uptime_s: Option<f64>,
    /// The sessions of our shell and our jobs.
    sessions: Vec<u32>,
    /// iommu-lab itself, if it runs on this host.
    controller: Option<u32>,
    processes: Tasks,
    traffic_threads: Tasks,
    pub raw: String,
}

impl Host {
    pub async fn activity(&mut self) -> Result<Activity> {
        let command = Command::new("list the processes", include_str!("scripts/tasks.sh"));
        let raw = self.run(command.arg(self.jobs_dir())).await?;
        let found = Sections::of(&raw);
        Ok(Activity {
            boot_id: self.machine.boot_id.clone(),
            uptime_s: found.words("uptime").next().and_then(|seconds| seconds.parse().ok()),
            sessions: found.words("sessions").filter_map(|id| id.parse().ok()).collect(),
            controller: self.is_local().then(std::process::id),
            processes: Tasks::parse(found.raw("processes")),
            traffic_threads: Tasks::parse(found.raw("threads")),
            raw: raw.lines().map(|line| line.split(' ').take(KEPT_FIELDS).join(" ") + "\n").collect(),
        })
    }
}

impl Activity {
    /// What processes that are not ours have used. `peer` is the other host's, which may be the same machine.
    pub fn foreign_since(&self, earlier: &Self, peer: Option<&Self>) -> Option<Usage> {
        let peer = peer.filter(|peer| peer.boot_id == self.boot_id);
        let is_ours = |session| [self].into_iter().chain(peer).any(|host| host.sessions.contains(&session));
        Some(self.processes.since(&earlier.processes, self.span_since(earlier)?, |task| {
            !is_ours(task.session) && Some(task.id) != self.controller
        }))
    }

    /// What the traffic tool's threads have used.
    pub fn tool_since(&self, earlier: &Self) -> Option<Usage> {
        let usage = self.traffic_threads.since(&earlier.traffic_threads, self.span_since(earlier)?, |_| true);
        Some(usage).filter(|usage| usage.busiest.is_some())
    }

    fn span_since(&self, earlier: &Self) -> Option<Seconds> {
        Some(Seconds(self.uptime_s? - earlier.uptime_s?)).filter(|span| span.0 > 0.0)
    }
}
