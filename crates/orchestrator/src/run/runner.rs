//! Takes a testbed through a plan, and records each trial as it ends.

use std::time::Duration;

use anyhow::Result;
use iommu_lab_types::{Source, Status, TrialRecord, column, describe, significant};
use itertools::Itertools;
use tokio::time::Instant;

use crate::base::error::{RunError, fatal, is_disconnection};
use crate::base::ui::{self, Progress};
use crate::config::Experiment;
use crate::plan::scheduler::Scheduler;
use crate::plan::time_budget::TimeBudget;
use crate::plan::{Group, TimeEstimates, Trial};
use crate::run::folder::RunFolder;
use crate::testbed::{Testbed, TrialOutput};

/// For a step that meets a passing fault, such as a lost connection.
pub const MAX_ATTEMPTS: usize = 3;

/// After this many like failures in a row, the rest of a boot's trials would only waste time.
const MAX_LIKE_FAILURES: usize = 5;

/// A status other than `ok`, with its reason.
type TrialFailure = (Status, String);

/// How a trial went the last time that it was tried.
struct Attempt {
    started_at: String,
    evidence: TrialOutput,
    failure: Option<TrialFailure>,
}

impl Attempt {
    fn untried(failure: TrialFailure) -> Self {
        Self {
            started_at: crate::base::clock::now(),
            evidence: TrialOutput::default(),
            failure: Some(failure),
        }
    }
}

pub struct Runner<'a> {
    testbed: &'a mut dyn Testbed,
    folder: &'a RunFolder,
    experiment: &'a Experiment,
    scheduler: &'a mut Scheduler,
    /// Why the testbed cannot give each point.
    objections: &'a [Option<String>],
    progress: Progress,
    /// Follows the times seen so far.
    pace: TimeEstimates,
    budget: &'a mut TimeBudget,
    /// Of those that are due; a search adds more.
    trials_left: usize,
    trials_to_come: usize,
    reboots_left: usize,
}

impl Runner<'_> {
    /// Runs trials until none is due. Those of a point with an objection are recorded as unsupported.
    pub async fn run(
        testbed: &mut dyn Testbed,
        folder: &RunFolder,
        scheduler: &mut Scheduler,
        objections: &[Option<String>],
        pace: TimeEstimates,
        budget: &mut TimeBudget,
    ) -> Result<()> {
        let (experiment, progress) = (&folder.manifest.experiment, Progress::start());
        let mut runner = Runner {
            testbed,
            folder,
            experiment,
            scheduler,
            objections,
            progress,
            pace,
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
            plan.trials().try_for_each(|trial| runner.refuse(trial).map(drop))?;
            plan.retain(|trial| objections[trial.point].is_none());
            if runner.testbed.source() == Source::Simulated {
                plan.skip_reboots();
            }
            (runner.trials_left, runner.reboots_left) = (plan.trials().count(), plan.reboots());
            for group in &plan.groups {
                runner.group(group).await?;
            }
        }
    }

    /// False if there is no objection to the trial.
    fn refuse(&mut self, trial: &Trial) -> Result<bool> {
        let Some(reason) = &self.objections[trial.point] else { return Ok(false) };
        ui::warn(format_args!("unsupported: {reason}"));
        self.record(trial, Attempt::untried((Status::Unsupported, reason.clone()))).map(|_| true)
    }

    /// The boot is kept for as long as its results call for more trials.
    async fn group(&mut self, group: &Group) -> Result<()> {
        self.trials_left -= group.trials.len();
        let mut trials = self.next_trials(group);
        if trials.is_empty() {
            return Ok(());
        }
        // What keeps the rest of this boot's trials from being tried.
        let mut obstacle = self.boot(group).await?;
        let mut recent = Vec::new();
        while !trials.is_empty() {
            for trial in &trials {
                if self.refuse(trial)? {
                    self.trials_left -= 1;
                    continue;
                }
                let attempt = self.trial(trial, group, &mut obstacle).await?;
                self.trials_left -= 1;
                recent.push(attempt.failure.clone());
                obstacle = obstacle.or_else(|| hopeless(&recent));
                let outcome = self.record(trial, attempt)?;
                self.progress.finished(format_args!("{}: {outcome}", self.label(trial)), self.time_left());
            }
            trials = self.next_trials(group);
            self.testbed.prefetch(&trials, self.experiment);
        }
        Ok(())
    }

    fn next_trials(&mut self, group: &Group) -> Vec<Trial> {
        let trials = self.scheduler.due(group);
        (self.trials_left, self.trials_to_come) =
            (self.trials_left + trials.len(), self.scheduler.trials_to_come());
        let done = self.scheduler.finished_trials();
        self.progress.expect(done, done + self.trials_left + self.trials_to_come, self.time_left());
        trials
    }

    /// Only a fault that says nothing about the figures is retried, so that retrying selects no result.
    async fn trial(
        &mut self,
        trial: &Trial,
        group: &Group,
        obstacle: &mut Option<TrialFailure>,
    ) -> Result<Attempt> {
        let mut faults: Vec<String> = Vec::new();
        let mut attempt = loop {
            if let Some(failure) = obstacle {
                break Attempt::untried(failure.clone());
            }
            self.budget.expect_reboots_to_restore(self.testbed.reboots_to_restore());
            self.budget.admit(self.pace.traffic(self.experiment), false, self.pace)?;
            self.progress.doing(self.label(trial));
            let (began, started_at, mut evidence) =
                (Instant::now(), crate::base::clock::now(), TrialOutput::default());
            let outcome =
                self.testbed.trial(trial, self.scheduler.point(trial), self.experiment, &mut evidence).await;
            let is_lost = outcome.as_ref().is_err_and(is_disconnection);
            let is_passing = outcome
                .as_ref()
                .is_err_and(|error| matches!(RunError::of(error), Some(RunError::Transient(_))));
            let failure = classify(outcome)?;
            if failure.is_none() {
                let overhead = began.elapsed().saturating_sub(self.pace.traffic(self.experiment));
                self.pace.trial_overhead = (self.pace.trial_overhead + overhead) / 2;
            }
            if is_lost && self.reconnect(failure.as_ref()).await? {
                self.reboots_left += usize::from(!group.reboots.is_empty());
                *obstacle = self.boot(group).await?;
            }
            match failure {
                Some((_, cause)) if (is_lost || is_passing) && faults.len() + 1 < MAX_ATTEMPTS => {
                    if is_passing {
                        ui::note(format_args!("{cause}; trying again"));
                    }
                    faults.push(cause);
                }
                failure => break Attempt { started_at, evidence, failure },
            }
        };
        if !faults.is_empty() {
            let details = &mut attempt.evidence.details;
            details.insert(column::ATTEMPTS.into(), (faults.len() + 1).to_string());
            details.insert(column::RETRIED_AFTER.into(), faults.join("; "));
        }
        Ok(attempt)
    }

    async fn boot(&mut self, group: &Group) -> Result<Option<TrialFailure>> {
        if group.reboots.is_empty() {
            return Ok(None);
        }
        let what =
            format!("rebooting the {} {}", group.reboots.iter().join(" and the "), describe(&group.boot));
        for _ in 0..MAX_ATTEMPTS {
            self.budget.expect_reboots_to_restore(self.testbed.reboots_to_restore());
            self.budget.admit(self.pace.traffic(self.experiment), true, self.pace)?;
            ui::note(what.trim_end());
            self.progress.doing("rebooting");
            let began = Instant::now();
            let outcome = self.testbed.boot(group).await;
            if !outcome.as_ref().is_err_and(is_disconnection) {
                (self.pace.reboot, self.reboots_left) =
                    (began.elapsed(), self.reboots_left.saturating_sub(1));
                // A boot that was refused may have ended before the host went down.
                if outcome.is_ok() {
                    self.budget.saw_reboot(began.elapsed());
                }
                return classify(outcome);
            }
            self.reconnect(classify(outcome)?.as_ref()).await?;
        }
        Err(fatal(format!("the connection was lost {MAX_ATTEMPTS} times while {}", what.trim_end())))
    }

    async fn reconnect(&mut self, loss: Option<&TrialFailure>) -> Result<bool> {
        loss.iter().for_each(|(_, cause)| ui::note(format_args!("{cause}; reconnecting")));
        self.progress.doing("reconnecting");
        self.testbed.reconnect().await
    }

    /// Returns the outcome in a few words.
    fn record(
        &mut self,
        trial: &Trial,
        Attempt { started_at, evidence, failure }: Attempt,
    ) -> Result<String> {
        let TrialOutput { observed, boot_id, metrics, details, warnings, raw } = evidence;
        let figures = [(column::THROUGHPUT_GBPS, "Gbps"), (column::MISSES_PER_MIB, "misses/MiB")];
        let mut figures = figures
            .into_iter()
            .filter_map(|(name, unit)| Some(format!("{} {unit}", significant(*metrics.get(name)?, 4))));
        let outcome = failure
            .as_ref()
            .map_or_else(|| figures.join(", "), |(status, reason)| format!("{status}: {reason}"));
        let (status, reason) = failure.unzip();
        warnings.iter().for_each(ui::warn);
        let record = TrialRecord {
            id: trial.id.clone(),
            point: trial.point + 1,
            repeat: trial.repeat,
            requested: self.scheduler.point(trial).clone(),
            observed,
            source: self.testbed.source(),
            status: status.unwrap_or(Status::Ok),
            reason,
            boot_id,
            started_at,
            metrics,
            details,
            warnings,
        };
        self.folder.write_trial(&record, &raw)?;
        self.scheduler.note(&record);
        Ok(outcome)
    }

    fn label(&self, trial: &Trial) -> String {
        let swept =
            describe(self.scheduler.point(trial).iter().filter(|(key, _)| self.experiment.is_swept(key)));
        format!("{swept} run {}", trial.repeat).trim_start().to_owned()
    }

    fn time_left(&self) -> Duration {
        self.pace.expect(self.experiment, self.trials_left + self.trials_to_come, self.reboots_left)
    }
}

fn hopeless(outcomes: &[Option<TrialFailure>]) -> Option<TrialFailure> {
    match outcomes.last_chunk::<MAX_LIKE_FAILURES>()?.iter().all_equal_value().ok()? {
        Some((Status::Failed, reason)) => Some((
            Status::Failed,
            format!("not tried, after {MAX_LIKE_FAILURES} failures in a row: {reason}"),
        )),
        _ => None,
    }
}

/// Separates what costs one trial from what ends the run.
fn classify(outcome: Result<()>) -> Result<Option<TrialFailure>> {
    let Err(error) = outcome else { return Ok(None) };
    match RunError::of(&error) {
        Some(RunError::Unsupported(reason)) => Ok(Some((Status::Unsupported, reason.clone()))),
        Some(
            RunError::Disconnected(_)
            | RunError::NoRoute(_)
            | RunError::LoginRefused(_)
            | RunError::Transient(_),
        )
        | None => Ok(Some((Status::Failed, format!("{error:#}")))),
        Some(RunError::Fatal(_) | RunError::BadInput(_) | RunError::Interrupted | RunError::OutOfTime) => {
            Err(error)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_like_failures_in_a_row_end_a_boots_trials() {
        let five = |status| vec![Some((status, "no data moved".to_owned())); 5];
        assert!(hopeless(&[vec![None], five(Status::Failed)].concat()).unwrap().1.starts_with("not tried"));
        assert_eq!(hopeless(&five(Status::Failed)[1..]), None);
        assert_eq!(hopeless(&[five(Status::Failed), vec![None]].concat()), None);
        assert_eq!(hopeless(&five(Status::Unsupported)), None);
    }
}
