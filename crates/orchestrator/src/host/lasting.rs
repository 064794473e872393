//! Changes that are meant to outlast a run, such as packages and kernels. No journal records them.

use std::time::Duration;

use anyhow::{Result, bail};

use super::Host;

/// Does `work` under the host's lock, which is released however that ends.
pub async fn change<T>(host: &mut Host, work: impl AsyncFnOnce(&mut Host) -> Result<T>) -> Result<T> {
    host.lock().hold(Duration::ZERO).await?;
    let outcome = unless_journalled(host, work).await;
    let released = host.lock().release().await;
    outcome.and_then(|value| released.map(|()| value))
}

async fn unless_journalled<T>(host: &mut Host, work: impl AsyncFnOnce(&mut Host) -> Result<T>) -> Result<T> {
    // Restoring would later undo our changes along with that run's.
    if host.journal().exists().await? {
        bail!("an earlier run left the {} changed; run `iommu-lab restore` first", host.role());
    }
    work(host).await
}
