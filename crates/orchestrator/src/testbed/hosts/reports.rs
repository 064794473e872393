//! What a workload's programs wrote, and what that says of a failure.

use anyhow::anyhow;
use iommu_lab_counters::{apps, iperf};
use iommu_lab_types::Role;

use crate::base::error::RunError;
use crate::host::{Job, JobOutput};
use crate::shell::join;
use crate::testbed::TrialOutput;

#[derive(Default)]
pub(super) struct Reports {
    pub servers: Vec<JobOutput>,
    pub clients: Vec<JobOutput>,
    pub meters: Vec<JobOutput>,
}

impl Reports {
    /// What iperf's servers received over their whole life, if they heard from all of `flows`.
    pub fn received_bytes(&self, flows: usize) -> Option<u64> {
        let reports: Vec<_> =
            self.servers.iter().map(|server| iperf::report(&server.stdout).ok()).collect::<Option<_>>()?;
        let is_whole = reports.iter().map(|report| report.streams).sum::<usize>() == flows;
        reports.iter().try_fold(0u64, |sum, report| sum.checked_add(report.bytes?)).filter(|_| is_whole)
    }

    /// What best explains a failure: a known error of iperf, then the words of a program that ended early.
    fn last_words(&self) -> Option<String> {
        let all = || self.clients.iter().chain(&self.servers).chain(&self.meters);
        let is_iperf = |output: &&JobOutput| iperf::report(&output.stdout).is_ok();
        let known = || {
            all().flat_map(|output| [&output.stderr, &output.stdout]).find_map(|text| iperf::failure(text))
        };
        let either = |output: &JobOutput| {
            apps::last_words(&output.stderr).or_else(|| apps::last_words(&output.stdout))
        };
        let early =
            || all().filter(|output| output.own_ending.is_some() && !is_iperf(output)).find_map(either);
        known()
            .map(|error| error.to_string())
            .or_else(early)
            .or_else(|| all().find_map(|output| apps::last_words(&output.stderr)))
            .or_else(|| {
                self.meters.iter().chain(&self.servers).filter(|output| !is_iperf(output)).find_map(either)
            })
    }
}

/// A trial's failure, with its programs' own words.
pub(super) fn explained(error: anyhow::Error, reports: &Reports) -> anyhow::Error {
    match (RunError::of(&error), reports.last_words()) {
        (None, Some(said)) => anyhow!("{error:#}: {said}"),
        (Some(RunError::Transient(cause)), Some(said)) => {
            RunError::Transient(format!("{cause}: {said}")).into()
        }
        _ => error,
    }
}

/// Stores a job's command and output among the trial's raw files.
pub(super) fn keep(evidence: &mut TrialOutput, role: Role, job: &Job, output: &JobOutput) {
    *evidence.raw.entry("commands.txt".into()).or_default() +=
        &format!("{role}.{}: {}\n", job.name, join(&job.argv));
    if output.is_cut() {
        evidence.warnings.push(format!("a tool on the {role} printed so much that only its end is kept"));
    }
    for (ending, text) in [("out", &output.stdout), ("err", &output.stderr), ("csv", &output.samples)] {
        evidence.raw.insert(format!("{role}.{}.{ending}", job.name), text.clone());
    }
}
