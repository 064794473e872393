//! What a workload's programs wrote, and what that says about a failure.

use iommu_lab_counters::{apps, iperf};

use super::Rejection;
use super::file_names::{self, Stream};
use super::setup::{ProgramRun, Programs};
use crate::base::raw_files::RawFiles;
use crate::host::JobOutput;

/// Each list has the DUT's programs first.
#[derive(Default)]
pub struct ToolOutputs {
    pub servers: Vec<JobOutput>,
    pub clients: Vec<JobOutput>,
    pub meters: Vec<JobOutput>,
}

impl ToolOutputs {
    pub(super) fn read(programs: &Programs, files: &RawFiles) -> Self {
        let output = |program: &ProgramRun| {
            let text = |stream| files.text(&file_names::job(program.role, &program.job, stream)).to_owned();
            JobOutput {
                stdout: text(Stream::Stdout),
                stderr: text(Stream::Stderr),
                samples: text(Stream::Samples),
                own_ending: program.exit_status.clone(),
            }
        };
        Self {
            servers: programs.servers.iter().map(output).collect(),
            clients: programs.clients.iter().map(output).collect(),
            meters: programs.meters.iter().map(output).collect(),
        }
    }

    /// Returns the bytes that iperf's servers received over their whole life, if they report all `flows`.
    pub(super) fn received_bytes(&self, flows: usize) -> Option<u64> {
        let reports: Vec<_> =
            self.servers.iter().map(|server| iperf::report(&server.stdout).ok()).collect::<Option<_>>()?;
        if reports.iter().map(|report| report.streams).sum::<usize>() != flows {
            return None;
        }
        reports.iter().try_fold(0u64, |sum, report| sum.checked_add(report.bytes?))
    }

    /// Adds the programs' own error message to the reason of a failure.
    pub(super) fn explain(&self, rejection: Rejection) -> Rejection {
        match (rejection, self.error_message()) {
            (Rejection::Failed(reason), Some(message)) => Rejection::Failed(format!("{reason}: {message}")),
            (Rejection::Disturbed(reason), Some(message)) => {
                Rejection::Disturbed(format!("{reason}: {message}"))
            }
            (rejection, _) => rejection,
        }
    }

    /// Returns the output that best explains a failure.
    pub fn error_message(&self) -> Option<String> {
        let all = || self.clients.iter().chain(&self.servers).chain(&self.meters);
        // iperf's closing report explains nothing.
        let has_no_report = |output: &&JobOutput| iperf::report(&output.stdout).is_err();
        let last_lines = |output: &JobOutput| {
            apps::last_lines(&output.stderr).or_else(|| apps::last_lines(&output.stdout))
        };

        let mut texts = all().flat_map(|output| [&output.stderr, &output.stdout]);
        if let Some(known_error) = texts.find_map(|text| iperf::failure(text)) {
            return Some(known_error.to_string());
        }
        let ended_early = all().filter(|output| output.own_ending.is_some());
        if let Some(message) = ended_early.filter(has_no_report).find_map(last_lines) {
            return Some(message);
        }
        if let Some(message) = all().find_map(|output| apps::last_lines(&output.stderr)) {
            return Some(message);
        }
        self.meters.iter().chain(&self.servers).filter(has_no_report).find_map(last_lines)
    }
}
