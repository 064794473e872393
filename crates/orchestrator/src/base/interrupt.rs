//! Handles Ctrl-C, SIGTERM, SIGHUP and the deadline of `--until`. A signal ends the next wait and never a
//! remote command, so that restoring does not race with a half-made change.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::base::error::RunError;
use crate::base::{process, ui};

static INTERRUPTED: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);

thread_local! {
    /// A thread-local value is enough, because all async work runs on one thread.
    static STOP_AT: Cell<Option<SystemTime>> = const { Cell::new(None) };
}

/// Starts to handle signals. The first one ends the run in order, and a second Ctrl-C ends the program at once.
pub fn listen(has_hosts: bool) -> Result<()> {
    let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
    // A handler would undo `nohup`.
    if !process::ignores_hangup() {
        kinds.push(SignalKind::hangup());
    }
    let (sender, mut signals) = mpsc::unbounded_channel();
    for kind in kinds {
        let mut stream = signal(kind)?;
        let sender = sender.clone();
        tokio::spawn(async move { while stream.recv().await.is_some() && sender.send(kind).is_ok() {} });
    }
    tokio::spawn(async move {
        signals.recv().await;
        if has_hosts {
            ui::alert("interrupted; putting the hosts back (Ctrl-C again leaves at once)");
        }
        INTERRUPTED.cancel();
        // A closing terminal sends several hangups, and none of them means "leave at once".
        while signals.recv().await.is_some_and(|kind| kind != SignalKind::interrupt()) {}
        if has_hosts {
            ui::alert("the hosts may still be changed; `iommu-lab restore` puts them back");
        }
        std::process::exit(130);
    });
    Ok(())
}

/// Makes every wait end the run once `moment` has come, as `--until` demands.
pub fn stop_at(moment: SystemTime) {
    STOP_AT.set(Some(moment));
}

/// Fails if a signal has come, or the moment given to [`stop_at`].
pub fn check() -> Result<()> {
    if INTERRUPTED.is_cancelled() {
        return Err(RunError::Interrupted.into());
    }
    if STOP_AT.get().is_some_and(|moment| SystemTime::now() >= moment) {
        Err(RunError::OutOfTime.into())
    } else {
        Ok(())
    }
}

/// Sleeps for `span`, and fails as soon as [`check`] would.
pub async fn sleep(span: Duration) -> Result<()> {
    let left = STOP_AT.get().map(|moment| moment.duration_since(SystemTime::now()).unwrap_or_default());
    let end = tokio::time::Instant::now() + span;
    INTERRUPTED.run_until_cancelled(tokio::time::sleep(left.map_or(span, |left| left.min(span)))).await;
    check()?;
    // The wall clock may have been set back meanwhile.
    INTERRUPTED.run_until_cancelled(tokio::time::sleep_until(end)).await;
    check()
}

/// Runs work that changes nothing, and drops it halfway if a signal comes.
pub async fn abandonable<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = INTERRUPTED.run_until_cancelled(work).await;
    check()?;
    outcome.unwrap_or_else(|| Err(RunError::Interrupted.into()))
}
