//! Ctrl-C and its kin. A signal ends the next wait and never a remote command, so that restoring
//! does not race with a half-made change.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::trouble::Trouble;
use crate::{process, ui};

static INTERRUPTED: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);

pub fn listen() -> Result<()> {
    let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
    // A handler would undo `nohup`.
    kinds.extend((!process::ignores_hangup()).then(SignalKind::hangup));
    let (sender, mut signals) = mpsc::unbounded_channel();
    for kind in kinds {
        let (mut stream, sender) = (signal(kind)?, sender.clone());
        tokio::spawn(async move { while stream.recv().await.is_some() && sender.send(kind).is_ok() {} });
    }
    tokio::spawn(async move {
        signals.recv().await;
        ui::note("interrupted; putting the hosts back (Ctrl-C again leaves at once)");
        INTERRUPTED.cancel();
        // A closing terminal sends several hangups, and none of them means "leave at once".
        while signals.recv().await.is_some_and(|kind| kind != SignalKind::interrupt()) {}
        ui::note("the hosts may still be changed; `iommu-lab restore` puts them back");
        std::process::exit(130);
    });
    Ok(())
}

pub fn check() -> Result<()> {
    if INTERRUPTED.is_cancelled() { Err(Trouble::Interrupted.into()) } else { Ok(()) }
}

pub async fn sleep(span: Duration) -> Result<()> {
    INTERRUPTED.run_until_cancelled(tokio::time::sleep(span)).await;
    check()
}
