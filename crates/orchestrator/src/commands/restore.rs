//! `iommu-lab restore`.

use anyhow::Result;

use crate::base::each_host::{in_order, on_each};
use crate::base::error::{first_of, is_disconnection};
use crate::base::ui;
use crate::cli::RestoreArgs;
use crate::host::restore::undo_earlier_run;
use crate::host::{Host, HostConfig};
use crate::provision;
use crate::run::runner::MAX_ATTEMPTS;
use crate::testbed::vm::Guests;
use crate::testbed::{Choice, Lab};

pub async fn run(args: &RestoreArgs) -> Result<()> {
    let config = match Choice::lab(args.testbed.testbed.as_deref())? {
        None => return ui::result("nothing to restore: the simulator has no hosts"),
        Some(Lab::File(config)) => *config,
        Some(Lab::Vm(kind)) => match Guests::kept()?.filter(|kept| kept.kind() == kind) {
            Some(guests) => guests.config()?,
            None => return ui::result("no guests are running; nothing to restore"),
        },
    };
    let config = config.ignoring_logins(args.logins.ignore_logins);
    // Each host is restored by itself, so that one which is away does not hold up the other.
    let outcomes = on_each(config.dut, config.generator, async |host| restore(host, args.force).await).await;
    let outcomes = Vec::from_iter(in_order(outcomes));
    let was_changed = outcomes.iter().any(|outcome| matches!(outcome, Ok(true)));
    first_of(outcomes.into_iter().map(|outcome| outcome.map(drop)))?;
    ui::result(if was_changed { "the hosts are restored" } else { "nothing to restore" })
}

/// Returns true if the host had a journal to undo.
async fn restore(config: HostConfig, force: bool) -> Result<bool> {
    let mut host = Host::over_ssh(config, provision::programs()).await?;
    let mut restored = undo_earlier_run(&mut host, force).await;
    for _ in 1..MAX_ATTEMPTS {
        if restored.as_ref().is_err_and(is_disconnection) {
            host.presence().reconnect().await?;
            restored = undo_earlier_run(&mut host, force).await;
        }
    }
    let released = host.lock().release().await;
    restored.and_then(|was_changed| released.map(|()| was_changed))
}
