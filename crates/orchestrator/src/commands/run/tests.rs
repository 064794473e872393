//! However a run ends, its testbed is restored, once and last.

use anyhow::anyhow;

use super::*;
use crate::base::error::fatal;
use crate::testbed::fake::Call::{self, Boot, Preflight, Prepare, Reconnect, Restore, Trial};
use crate::testbed::fake::{FakeTestbed, experiment};

/// Runs one trial that takes a reboot. Returns how that ended, and the calls to the testbed.
async fn run_on(mut testbed: FakeTestbed) -> (Ending, Vec<Call>) {
    let scratch = tempfile::tempdir().unwrap();
    let mut run = Run::new(experiment(1, Some("strict")), None, None);
    run.out = Some(scratch.path().join("run"));
    run.find_earlier(Start::Resume).unwrap();
    let ending = run.execute_and_restore(&mut testbed).await;
    (ending, testbed.calls)
}

fn lost() -> RunError {
    RunError::Disconnected("the connection broke".into())
}

#[tokio::test]
async fn the_testbed_is_restored_whichever_step_ends_the_run() {
    let steps = [Prepare, Preflight, Boot, Trial];
    for (index, step) in steps.into_iter().enumerate() {
        for error in [RunError::Fatal("unsafe".into()), RunError::Interrupted, RunError::OutOfTime] {
            let message = error.to_string();
            let (ending, calls) = run_on(FakeTestbed::default().failing(step, [error])).await;
            assert_eq!(calls, [&steps[..=index], &[Restore]].concat());
            assert_eq!(ending.ran.unwrap_err().to_string(), message);
            ending.restored.unwrap();
        }
    }
}

#[tokio::test]
async fn the_testbed_is_restored_after_a_host_has_stayed_away() {
    let testbed =
        FakeTestbed::default().failing(Trial, [lost()]).failing(Reconnect, [fatal("it stays away")]);
    let (ending, calls) = run_on(testbed).await;
    assert_eq!(calls, [Prepare, Preflight, Boot, Trial, Reconnect, Restore]);
    assert_eq!(ending.ran.unwrap_err().to_string(), "it stays away");
}

#[tokio::test]
async fn a_failure_to_restore_is_reported_after_a_run_that_went_well() {
    let (ending, calls) =
        run_on(FakeTestbed::default().failing(Restore, [anyhow!("the NIC is changed")])).await;
    assert_eq!(calls, [Prepare, Preflight, Boot, Trial, Restore]);
    ending.ran.unwrap();
    assert_eq!(ending.restored.unwrap_err().to_string(), "the NIC is changed");
}

#[tokio::test]
async fn getting_ready_starts_over_after_a_lost_connection_at_most_twice() {
    let (ending, calls) = run_on(FakeTestbed::default().failing(Preflight, [lost()])).await;
    assert_eq!(calls, [Prepare, Preflight, Reconnect, Prepare, Preflight, Boot, Trial, Restore]);
    ending.ran.unwrap();

    let (ending, calls) = run_on(FakeTestbed::default().failing(Prepare, [lost(), lost(), lost()])).await;
    assert_eq!(calls, [Prepare, Reconnect, Prepare, Reconnect, Prepare, Restore]);
    assert!(is_disconnection(&ending.ran.unwrap_err()));
}
