//! What the runner retries, what it records, and what ends it.

use anyhow::anyhow;
use indexmap::IndexMap;

use super::*;
use crate::config::Overrides;
use crate::run::folder::{Invocation, Manifest};
use crate::testbed::Choice;
use crate::testbed::fake::Call::{self, Boot, Reconnect};
use crate::testbed::fake::{FakeTestbed, experiment};

const TRIAL: Call = Call::Trial;

struct Finished {
    outcome: Result<()>,
    calls: Vec<Call>,
    /// The trials as they are read back from the run's folder.
    trials: Vec<TrialRecord>,
}

impl Finished {
    fn statuses(&self) -> Vec<Status> {
        self.trials.iter().map(|trial| trial.status).collect()
    }

    fn reason(&self, trial: usize) -> &str {
        self.trials[trial].reason.as_deref().unwrap()
    }

    fn detail(&self, trial: usize, name: &str) -> Option<&str> {
        self.trials[trial].details.get(name).map(String::as_str)
    }
}

async fn run_with(experiment: Experiment, mut testbed: FakeTestbed, unsupported: Option<&str>) -> Finished {
    let scratch = tempfile::tempdir().unwrap();
    let manifest = Manifest::new(
        &experiment,
        &Overrides::default(),
        &Invocation::default(),
        0,
        testbed.source(),
        IndexMap::new(),
    );
    let folder = RunFolder::create(scratch.path().to_owned(), manifest).unwrap();
    let mut scheduler = Scheduler::new(&experiment);
    let mut budget = TimeBudget::new(None, Choice::allowance(None));
    let reasons = [unsupported.map(String::from)];
    let estimates = Choice::time_estimates(None);
    let outcome =
        Runner::run(&mut testbed, &folder, &mut scheduler, &reasons, estimates, &mut budget, Format::Text)
            .await;
    Finished { outcome, calls: testbed.calls, trials: folder.trials().unwrap() }
}

/// Runs `runs` trials within one boot.
async fn run(runs: u32, testbed: FakeTestbed) -> Finished {
    run_with(experiment(runs, Some("strict")), testbed, None).await
}

fn transient(cause: &str) -> RunError {
    RunError::Transient(cause.into())
}

fn lost() -> RunError {
    RunError::Disconnected("the connection broke".into())
}

#[tokio::test]
async fn a_transient_failure_is_retried_and_only_the_last_attempt_is_kept() {
    let run =
        run(2, FakeTestbed::default().failing(TRIAL, [transient("a flap"), transient("a stall")])).await;
    assert_eq!(run.calls, [Boot, TRIAL, TRIAL, TRIAL, TRIAL]);
    assert_eq!(run.statuses(), [Status::Ok; 2]);
    assert_eq!(run.trials[0].metrics[column::THROUGHPUT_GBPS], 3.0);
    assert_eq!(run.trials[0].warnings, ["attempt 3"]);
    assert_eq!(run.detail(0, column::ATTEMPTS), Some("3"));
    assert_eq!(run.detail(0, column::RETRIED_AFTER), Some("a flap; a stall"));
    assert_eq!(run.detail(1, column::ATTEMPTS), None);
}

#[tokio::test]
async fn a_trial_fails_with_its_third_attempt_and_the_next_has_attempts_of_its_own() {
    let run = run(2, FakeTestbed::default().failing(TRIAL, ["1", "2", "3", "4"].map(transient))).await;
    assert_eq!(run.statuses(), [Status::Failed, Status::Ok]);
    assert_eq!(run.reason(0), "3");
    assert_eq!(run.detail(0, column::RETRIED_AFTER), Some("1; 2"));
    assert_eq!(run.detail(1, column::RETRIED_AFTER), Some("4"));
    run.outcome.unwrap();
}

#[tokio::test]
async fn an_ordinary_failure_and_an_unsupported_point_are_never_retried() {
    let errors = [anyhow!("no data moved"), RunError::Unsupported("no such ring".into()).into()];
    let run = run(3, FakeTestbed::default().failing(TRIAL, errors)).await;
    assert_eq!(run.calls, [Boot, TRIAL, TRIAL, TRIAL]);
    assert_eq!(run.statuses(), [Status::Failed, Status::Unsupported, Status::Ok]);
    assert_eq!([run.reason(0), run.reason(1)], ["no data moved", "no such ring"]);
    assert_eq!(run.trials[0].warnings, ["attempt 1"]);
}

#[tokio::test]
async fn each_kind_of_lost_connection_is_made_again_without_a_reboot() {
    for loss in [lost(), RunError::NoRoute("no jump host".into()), RunError::LoginRefused("no key".into())] {
        let run = run(1, FakeTestbed::default().failing(TRIAL, [loss])).await;
        assert_eq!(run.calls, [Boot, TRIAL, Reconnect, TRIAL]);
        assert_eq!(run.statuses(), [Status::Ok]);
        assert_eq!(run.detail(0, column::ATTEMPTS), Some("2"));
    }
}

#[tokio::test]
async fn the_hosts_are_reconnected_for_the_next_trial_after_the_last_attempt_too() {
    let errors = [transient("a flap"), lost(), lost()];
    let run = run(2, FakeTestbed::default().failing(TRIAL, errors)).await;
    assert_eq!(run.calls, [Boot, TRIAL, TRIAL, Reconnect, TRIAL, Reconnect, TRIAL]);
    assert_eq!(run.statuses(), [Status::Failed, Status::Ok]);
}

fn rebooting_itself() -> FakeTestbed {
    let mut testbed = FakeTestbed::default().failing(TRIAL, [lost()]);
    testbed.has_rebooted_itself = true;
    testbed
}

#[tokio::test]
async fn a_host_that_rebooted_by_itself_gets_its_boot_back_before_the_retry() {
    let run = run(1, rebooting_itself()).await;
    assert_eq!(run.calls, [Boot, TRIAL, Reconnect, Boot, TRIAL]);
    assert_eq!(run.statuses(), [Status::Ok]);

    let without_boots = run_with(experiment(1, None), rebooting_itself(), None).await;
    assert_eq!(without_boots.calls, [TRIAL, Reconnect, TRIAL]);
}

#[tokio::test]
async fn nothing_is_measured_in_the_default_boot_if_ours_does_not_come_back() {
    let run = run(2, rebooting_itself().answering(Boot, [Ok(()), Err(anyhow!("it fell back"))])).await;
    assert_eq!(run.calls, [Boot, TRIAL, Reconnect, Boot]);
    assert_eq!(run.statuses(), [Status::Failed; 2]);
    assert_eq!([run.reason(0), run.reason(1)], ["it fell back"; 2]);
}

#[tokio::test]
async fn a_boot_that_fails_or_is_unsupported_passes_that_on_to_all_its_trials() {
    let overruled = RunError::Unsupported("overruled".into()).into();
    for (error, status) in [(anyhow!("it fell back"), Status::Failed), (overruled, Status::Unsupported)] {
        let run = run(2, FakeTestbed::default().failing(Boot, [error])).await;
        assert_eq!(run.calls, [Boot]);
        assert_eq!(run.statuses(), [status; 2]);
    }
}

#[tokio::test]
async fn a_boot_may_lose_its_connection_twice_and_the_third_time_ends_the_run() {
    let twice = run(1, FakeTestbed::default().failing(Boot, [lost(), lost()])).await;
    assert_eq!(twice.calls, [Boot, Reconnect, Boot, Reconnect, Boot, TRIAL]);

    let thrice = run(1, FakeTestbed::default().failing(Boot, [lost(), lost(), lost()])).await;
    assert_eq!(thrice.statuses(), []);
    let error = thrice.outcome.unwrap_err();
    assert!(ends_the_run(&error));
    assert_eq!(error.to_string(), "the connection was lost 3 times while rebooting the dut iommu=strict");
}

#[tokio::test]
async fn a_point_that_is_known_to_be_unsupported_costs_no_reboot() {
    let run = run_with(experiment(2, Some("strict")), FakeTestbed::default(), Some("no IOMMU")).await;
    assert_eq!(run.calls, []);
    assert_eq!(run.statuses(), [Status::Unsupported; 2]);
    assert_eq!(run.reason(1), "no IOMMU");
}

#[tokio::test]
async fn an_error_that_ends_the_run_keeps_the_finished_trials_and_records_no_other() {
    for error in [RunError::Fatal("in use".into()), RunError::Interrupted, RunError::OutOfTime] {
        let message = error.to_string();
        let run = run(3, FakeTestbed::default().answering(TRIAL, [Ok(()), Err(error.into())])).await;
        assert_eq!(run.calls, [Boot, TRIAL, TRIAL]);
        assert_eq!(run.statuses(), [Status::Ok]);
        assert_eq!(run.outcome.unwrap_err().to_string(), message);
    }
}

#[tokio::test]
async fn a_host_that_does_not_come_back_ends_the_run() {
    let testbed =
        FakeTestbed::default().failing(TRIAL, [lost()]).failing(Reconnect, [fatal("it stays away")]);
    let run = run(2, testbed).await;
    assert_eq!(run.calls, [Boot, TRIAL, Reconnect]);
    assert_eq!(run.statuses(), []);
    assert_eq!(run.outcome.unwrap_err().to_string(), "it stays away");
}

#[tokio::test]
async fn after_five_identical_failures_the_rest_of_the_boot_is_not_tried() {
    let run = run(7, FakeTestbed::default().failing(TRIAL, (0..7).map(|_| anyhow!("no data moved")))).await;
    assert_eq!(run.calls, [Boot, TRIAL, TRIAL, TRIAL, TRIAL, TRIAL]);
    assert_eq!(run.statuses(), [Status::Failed; 7]);
    assert_eq!(run.reason(6), "not tried, after 5 failures in a row: no data moved");
}

#[test]
fn only_like_failures_in_a_row_end_a_boots_trials() {
    let failure = |status, reason: &str| Some(TrialFailure::new(status, reason));
    let five = |status| vec![failure(status, "no data moved"); 5];
    let followed_by = |last| [five(Status::Failed), vec![last]].concat();
    assert!(repeated_failure(&[vec![None], five(Status::Failed)].concat()).is_some());
    assert_eq!(repeated_failure(&five(Status::Failed)[1..]), None);
    assert_eq!(repeated_failure(&followed_by(None)), None);
    assert_eq!(repeated_failure(&followed_by(failure(Status::Failed, "another"))), None);
    assert_eq!(repeated_failure(&five(Status::Unsupported)), None);
}

#[test]
fn a_trials_line_shows_the_figure_that_was_asked_about_once() {
    let metrics = [(column::THROUGHPUT_GBPS.into(), 1.5), (column::EXPOSURE_US.into(), 1300.0)].into();
    assert_eq!(main_figures(&metrics, Some(column::THROUGHPUT_GBPS)), main_figures(&metrics, None));
    assert!(main_figures(&metrics, None).ends_with("Gbps"));
    assert!(main_figures(&metrics, Some(column::EXPOSURE_US)).ends_with("Gbps, 1300 exposure_us"));
}
