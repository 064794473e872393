//! Takes a testbed through a plan, and records each trial as it ends.

#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::Result;
use iommu_lab_types::{Metrics, Source, Status, TrialRecord, column, describe, significant};
use itertools::Itertools;
use tokio::time::Instant;

use crate::base::clock;
use crate::base::error::{RunError, ends_the_run, fatal, is_disconnection};
use crate::base::ui::{self, Progress};
use crate::config::Experiment;
use crate::plan::scheduler::Scheduler;
use crate::plan::time_budget::TimeBudget;
use crate::plan::{Group, TimeEstimates, Trial};
use crate::run::events::{Event, Format};
use crate::run::folder::{LiveTable, RunFolder};
use crate::testbed::{Testbed, TrialOutput};

/// How often a step is tried that meets a transient failure or a lost connection.
pub const MAX_ATTEMPTS: usize = 3;

/// After this many identical failures in a row, the rest of a boot's trials would only waste time.
const MAX_IDENTICAL_FAILURES: usize = 5;

/// Why a trial has no figures.
#[derive(Debug, Clone, PartialEq)]
struct TrialFailure {
    /// Never `Status::Ok`.
    status: Status,
    reason: String,
    /// Whether its kernel did not come up.
    is_of_the_boot: bool,
}

/// What it takes before a failed trial is tried again. Only a failure that says nothing about the figures
/// is retried, so that retrying selects no result.
#[derive(Clone, Copy, PartialEq)]
enum Retry {
    Never,
    AtOnce,
    AfterReconnecting,
}

/// How a trial went the last time that it was tried.
struct Attempt {
    started_at: String,
    output: TrialOutput,
    failure: Option<TrialFailure>,
}

pub struct Runner<'a> {
    testbed: &'a mut dyn Testbed,
    folder: &'a RunFolder,
    table: LiveTable<'a>,
    format: Format,
    experiment: &'a Experiment,
    scheduler: &'a mut Scheduler,
    /// For each point, why the testbed cannot give it.
    unsupported_reasons: &'a [Option<String>],
    progress: Progress,
    /// These follow the times seen so far.
    estimates: TimeEstimates,
    budget: &'a mut TimeBudget,
    /// The trials that are due and have not run.
    trials_left: usize,
    /// The trials that a search or a `precision` is expected to add.
    trials_to_come: usize,
    reboots_left: usize,
}

impl TrialFailure {
    fn new(status: Status, reason: impl Into<String>) -> Self {
        Self { status, reason: reason.into(), is_of_the_boot: false }
    }

    /// Returns the failure of one trial, or the error itself if that ends the run.
    fn from_error(error: anyhow::Error) -> Result<Self> {
        if ends_the_run(&error) {
            return Err(error);
        }
        Ok(match RunError::of(&error) {
            Some(RunError::Unsupported(reason)) => Self::new(Status::Unsupported, reason),
            Some(RunError::DidNotBoot(reason)) => {
                Self { is_of_the_boot: true, ..Self::new(Status::Failed, reason) }
            }
            _ => Self::new(Status::Failed, format!("{error:#}")),
        })
    }
}

impl Retry {
    fn after(error: &anyhow::Error) -> Self {
        if is_disconnection(error) {
            Self::AfterReconnecting
        } else if matches!(RunError::of(error), Some(RunError::Transient(_))) {
            Self::AtOnce
        } else {
            Self::Never
        }
    }
}

impl Attempt {
    fn untried(failure: TrialFailure) -> Self {
        let mut output = TrialOutput::default();
        if failure.is_of_the_boot {
            output.details.insert(column::FAILED_STEP.into(), "boot".into());
        }
        Self { started_at: clock::now(), output, failure: Some(failure) }
    }
}

impl Runner<'_> {
    /// Runs trials until none is due. Those of a point with an unsupported reason are only recorded.
    pub async fn run(
        testbed: &mut dyn Testbed,
        folder: &RunFolder,
        scheduler: &mut Scheduler,
        unsupported_reasons: &[Option<String>],
        estimates: TimeEstimates,
        budget: &mut TimeBudget,
        format: Format,
    ) -> Result<()> {
        let mut runner = Runner {
            testbed,
            folder,
            table: LiveTable::of(folder),
            format,
            experiment: &folder.manifest.experiment,
            scheduler,
            unsupported_reasons,
            progress: Progress::start(),
            estimates,
            budget,
            trials_left: 0,
            trials_to_come: 0,
            reboots_left: 0,
        };
        loop {
            let mut plan = runner.scheduler.plan();
            if plan.groups.is_empty() {
                return Ok(());
            }
            for trial in plan.trials() {
                runner.record_if_unsupported(trial)?;
            }
            plan.retain(|trial| unsupported_reasons[trial.point].is_none());
            if runner.testbed.source() == Source::Simulated {
                plan.skip_reboots();
            }
            runner.trials_left = plan.trials().count();
            runner.reboots_left = plan.reboots();
            for group in &plan.groups {
                runner.run_group(group).await?;
            }
        }
    }

    /// Returns true if the trial's point is known to be unsupported, and the trial is now recorded as that.
    fn record_if_unsupported(&mut self, trial: &Trial) -> Result<bool> {
        let Some(reason) = &self.unsupported_reasons[trial.point] else { return Ok(false) };
        ui::warn(format_args!("unsupported: {reason}"));
        let failure = TrialFailure::new(Status::Unsupported, reason);
        self.record(trial, Attempt::untried(failure))?;
        Ok(true)
    }

    /// Boots for a group, and keeps that boot for as long as its results call for more trials.
    async fn run_group(&mut self, group: &Group) -> Result<()> {
        self.trials_left -= group.trials.len();
        let mut trials = self.next_trials(group);
        if trials.is_empty() {
            return Ok(());
        }
        // Once this is set, the rest of the group's trials are recorded with it and not tried.
        let mut group_failure = self.boot(group).await?;
        let mut failures_so_far = Vec::new();
        while !trials.is_empty() {
            for trial in &trials {
                if self.record_if_unsupported(trial)? {
                    self.trials_left -= 1;
                    continue;
                }
                let attempt = self.run_trial(trial, group, &mut group_failure).await?;
                self.trials_left -= 1;
                failures_so_far.push(attempt.failure.clone());
                if group_failure.is_none() {
                    group_failure = repeated_failure(&failures_so_far);
                }
                let outcome = match &attempt.failure {
                    Some(TrialFailure { status, reason, .. }) => format!("{status}: {reason}"),
                    None => main_figures(&attempt.output.metrics, self.experiment.question.metric.as_deref()),
                };
                let is_routine = attempt.failure.is_none() && self.testbed.source() == Source::Simulated;
                self.record(trial, attempt)?;
                let line = format!("{}: {outcome}", self.label(trial));
                if is_routine {
                    self.progress.finished_quickly(line, self.time_left());
                } else {
                    self.progress.finished(line, self.time_left());
                }
            }
            trials = self.next_trials(group);
            self.testbed.prefetch(&trials, self.experiment);
        }
        Ok(())
    }

    /// Returns the group's trials that are due now, and counts them into the progress.
    fn next_trials(&mut self, group: &Group) -> Vec<Trial> {
        let trials = self.scheduler.due(group);
        self.trials_left += trials.len();
        self.trials_to_come = self.scheduler.trials_to_come();
        let done = self.scheduler.finished_trials();
        self.progress.expect(done, done + self.trials_left + self.trials_to_come, self.time_left());
        trials
    }

    /// Tries a trial up to `MAX_ATTEMPTS` times, and returns its last attempt.
    async fn run_trial(
        &mut self,
        trial: &Trial,
        group: &Group,
        group_failure: &mut Option<TrialFailure>,
    ) -> Result<Attempt> {
        let mut retried_after: Vec<String> = Vec::new();
        let mut last_attempt = loop {
            if let Some(failure) = group_failure {
                break Attempt::untried(failure.clone());
            }
            let (attempt, retry) = self.try_once(trial).await?;
            let Some(TrialFailure { reason, .. }) = &attempt.failure else { break attempt };
            // This follows the last attempt too, since the next trial needs the hosts.
            if retry == Retry::AfterReconnecting && self.reconnect(reason).await? {
                // A host has rebooted by itself, and so has left the group's boot.
                if !group.reboots.is_empty() {
                    self.reboots_left += 1;
                }
                *group_failure = self.boot(group).await?;
            }
            if retry == Retry::Never || retried_after.len() + 1 == MAX_ATTEMPTS {
                break attempt;
            }
            if retry == Retry::AtOnce {
                ui::note(format_args!("{reason}; trying again"));
            }
            retried_after.push(reason.clone());
        };
        if !retried_after.is_empty() {
            let details = &mut last_attempt.output.details;
            details.insert(column::ATTEMPTS.into(), (retried_after.len() + 1).to_string());
            details.insert(column::RETRIED_AFTER.into(), retried_after.join("; "));
        }
        Ok(last_attempt)
    }

    async fn try_once(&mut self, trial: &Trial) -> Result<(Attempt, Retry)> {
        self.check_time(false)?;
        self.progress.doing(self.label(trial));
        let began = Instant::now();
        let mut attempt = Attempt { started_at: clock::now(), output: TrialOutput::default(), failure: None };
        let point = self.scheduler.point(trial);
        match self.testbed.trial(trial, point, self.experiment, &mut attempt.output).await {
            Ok(()) => {
                let overhead = began.elapsed().saturating_sub(self.estimates.traffic(self.experiment));
                self.estimates.trial_overhead = (self.estimates.trial_overhead + overhead) / 2;
                Ok((attempt, Retry::Never))
            }
            Err(error) => {
                let retry = Retry::after(&error);
                attempt.failure = Some(TrialFailure::from_error(error)?);
                Ok((attempt, retry))
            }
        }
    }

    /// Makes the group's boot, if it has one. Returns the failure that all its trials then share, if any.
    async fn boot(&mut self, group: &Group) -> Result<Option<TrialFailure>> {
        if group.reboots.is_empty() {
            return Ok(None);
        }
        let hosts = group.reboots.iter().join(" and the ");
        let what = format!("rebooting the {hosts} {}", describe(&group.boot)).trim_end().to_owned();
        for _ in 0..MAX_ATTEMPTS {
            self.check_time(true)?;
            ui::note(&what);
            self.progress.doing("rebooting");
            let began = Instant::now();
            let outcome = self.testbed.boot(group).await;
            if let Err(error) = &outcome
                && is_disconnection(error)
            {
                self.reconnect(&format!("{error:#}")).await?;
                continue;
            }
            self.estimates.reboot = began.elapsed();
            self.tell_of_boot(group, &outcome);
            self.reboots_left = self.reboots_left.saturating_sub(1);
            // A boot that failed may have ended before the host went down, so the budget does not count it.
            return match outcome {
                Ok(()) => {
                    self.budget.saw_reboot(began.elapsed());
                    Ok(None)
                }
                Err(error) => TrialFailure::from_error(error).map(Some),
            };
        }
        Err(fatal(format!("the connection was lost {MAX_ATTEMPTS} times while {what}")))
    }

    fn tell_of_boot(&self, group: &Group, outcome: &Result<()>) {
        let error = outcome.as_ref().err();
        let status = match error.map(RunError::of) {
            None => Status::Ok,
            Some(Some(RunError::Unsupported(_))) => Status::Unsupported,
            Some(_) => Status::Failed,
        };
        self.format.emit(&Event::Boot {
            hosts: &group.reboots,
            settings: &group.boot,
            status,
            reason: error.map(|error| format!("{error:#}")).as_deref(),
            took_s: self.estimates.reboot.as_secs_f64(),
        });
    }

    /// Fails if the run is interrupted, or if `--until` leaves no time for one more trial and for restoring.
    fn check_time(&mut self, reboots_first: bool) -> Result<()> {
        self.budget.expect_reboots_to_restore(self.testbed.reboots_to_restore());
        self.budget.admit(self.estimates.traffic(self.experiment), reboots_first, self.estimates)
    }

    /// Returns true if a host has rebooted by itself.
    async fn reconnect(&mut self, cause: &str) -> Result<bool> {
        ui::note(format_args!("{cause}; reconnecting"));
        self.progress.doing("reconnecting");
        self.testbed.reconnect().await
    }

    /// Writes the trial to the run's folder, and tells the scheduler of it.
    fn record(&mut self, trial: &Trial, attempt: Attempt) -> Result<()> {
        let TrialOutput { observed, boot_id, metrics, details, warnings, raw } = attempt.output;
        warnings.iter().for_each(ui::warn);
        let record = TrialRecord {
            id: trial.id.clone(),
            first_id: None,
            batch: self.folder.manifest.all_batches().len() - 1,
            point: trial.point + 1,
            repeat: trial.repeat,
            requested: self.scheduler.point(trial).clone(),
            observed,
            source: self.testbed.source(),
            status: attempt.failure.as_ref().map_or(Status::Ok, |failure| failure.status),
            reason: attempt.failure.map(|failure| failure.reason),
            boot_id,
            started_at: attempt.started_at,
            metrics,
            details,
            warnings,
        };
        let replaces_an_attempt = self.folder.has_trial(&record.id);
        self.folder.write_trial(&record, &raw)?;
        self.table.add(&record, replaces_an_attempt);
        self.scheduler.note(&record);
        self.format.emit(&Event::Trial {
            id: &record.id,
            point: record.point,
            repeat: record.repeat,
            settings: &record.requested,
            source: record.source,
            status: record.status,
            reason: record.reason.as_deref(),
            metrics: &record.metrics,
        });
        Ok(())
    }

    /// Names a trial by its swept settings and its repeat.
    fn label(&self, trial: &Trial) -> String {
        let swept =
            describe(self.scheduler.point(trial).iter().filter(|(key, _)| self.experiment.is_swept(key)));
        format!("{swept} run {}", trial.repeat).trim_start().to_owned()
    }

    fn time_left(&self) -> Duration {
        self.estimates.expect(self.experiment, self.trials_left + self.trials_to_come, self.reboots_left)
    }
}

/// Returns the figures that the line of a finished trial shows: the usual two, and the one that was asked about.
fn main_figures(metrics: &Metrics, asked: Option<&str>) -> String {
    [(column::THROUGHPUT_GBPS, "Gbps"), (column::MISSES_PER_MIB, "misses/MiB")]
        .into_iter()
        .chain(asked.map(|name| (name, name)))
        .unique_by(|(name, _)| *name)
        .filter_map(|(name, label)| Some(format!("{} {label}", significant(*metrics.get(name)?, 4))))
        .join(", ")
}

/// Returns the failure for the rest of a boot's trials, if the last ones all failed in the same way.
fn repeated_failure(outcomes: &[Option<TrialFailure>]) -> Option<TrialFailure> {
    let last = outcomes.last_chunk::<MAX_IDENTICAL_FAILURES>()?;
    let TrialFailure { status, reason, .. } = last.iter().all_equal_value().ok()?.as_ref()?;
    if *status != Status::Failed {
        return None;
    }
    let reason = format!("not tried, after {MAX_IDENTICAL_FAILURES} failures in a row: {reason}");
    Some(TrialFailure::new(Status::Failed, reason))
}
