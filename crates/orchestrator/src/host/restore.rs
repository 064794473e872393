//! Puts a host back as its journal says: the jobs, the boot, the knobs, the modules, the NIC's manager, the tuning
//! and the NIC.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};

use super::journal::JournalFile;
use super::snapshot::{Occasion, Part};
use super::{Host, NicSettings, knob, manager, reboot};
use crate::base::error::{both, is_disconnection};
use crate::base::ui;

const MAX_RECONNECTS: usize = 2;

/// Takes the lock, and undoes the journal that an earlier run left. Returns false if there was none.
///
/// With `force`, another run's lock is taken over, and a journal that cannot be undone is set aside.
pub async fn undo_earlier_run(host: &mut Host, force: bool) -> Result<bool> {
    let span = host.config.boot_timeout;
    host.lock().take(span, force).await?;
    match adopt_and_undo(host).await {
        Err(error) if force && !is_disconnection(&error) => {
            let new_path = host.journal().set_aside().await?;
            bail!("{error:#}; the journal is set aside as {new_path}")
        }
        outcome => outcome,
    }
}

async fn adopt_and_undo(host: &mut Host) -> Result<bool> {
    let has_journal = host.journal().adopt().await?;
    if has_journal {
        ui::note(format_args!("an earlier run left the {} changed; restoring it", host.role()));
        undo(host).await?;
    }
    Ok(has_journal)
}

/// Undoes this run's changes and gives up the lock. A lost connection is made again.
pub async fn end_run(host: &mut Host) -> Result<()> {
    let mut reconnects = 0;
    loop {
        let mut outcome = undo(host).await;
        if !outcome.as_ref().is_err_and(is_disconnection) {
            // The lock goes even if something could not be undone, so that `iommu-lab restore` can try.
            let released = host.lock().release().await;
            outcome = outcome.and(released);
        }
        if !outcome.as_ref().is_err_and(is_disconnection) || reconnects == MAX_RECONNECTS {
            return outcome;
        }
        reconnects += 1;
        host.presence().reconnect().await?;
    }
}

/// Ends the jobs and gives up the lock, on a host that has no journal of ours. Does nothing without the lock.
pub async fn stop_and_unlock(host: &mut Host) -> Result<()> {
    if !host.lock().is_held() {
        return Ok(());
    }
    let stopped = host.jobs().stop_all().await;
    stopped.and(host.lock().release().await)
}

/// Undoes all that the journal lists, and then removes it. It is safe to repeat.
async fn undo(host: &mut Host) -> Result<()> {
    let Some(journal) = host.journal.clone() else { return Ok(()) };
    host.lock().hold(Duration::ZERO).await?;
    host.jobs().stop_all().await?;
    let boot = match &journal.boot {
        Some(original) => reboot::return_to(host, original).await,
        None => Ok(()),
    };
    if boot.as_ref().is_err_and(is_disconnection) || !host.lock().is_held() {
        return boot;
    }
    // A host that cannot be rebooted now still gets its other settings back, and keeps its journal.
    let settings = put_settings_back(host, &journal).await;
    boot.and(settings)?;
    host.journal().remove().await
}

/// A setting that will not go back does not keep the others changed, so failures are returned last.
async fn put_settings_back(host: &mut Host, journal: &JournalFile) -> Result<()> {
    let (management, others): (BTreeMap<_, _>, BTreeMap<_, _>) =
        journal.knobs.clone().into_iter().partition(|(name, _)| knob::is_management(name));
    let knobs = host.knobs().put_back(&others).await;
    host.modules().unload(&journal.modules).await?;
    let tuning = host.snapshots().put_back(Part::Host, Occasion::End).await?;
    if !others.is_empty() || !tuning.set_again.is_empty() {
        // These settings decide which CPUs and NICs there are.
        host.survey().await?;
    }

    // The testbed file may name another NIC by now. The journal's is the one that was changed.
    let surveyed_name = host.machine.interface.name.clone();
    if journal.nic != host.config.nic {
        host.machine.interface.name.clone_from(&journal.nic);
    }
    let managed = give_nic_back(host, journal, &management).await;
    let nic = put_nic_back(host, journal.nic_settings.as_ref()).await;
    host.machine.interface.name = surveyed_name;

    let host_wide = both((knobs, tuning.report(host.role())));
    both((host_wide, both((managed, nic)))).map(drop)
}

/// Gives the NIC back to its network manager. That may clear what was set by hand, so `put_nic_back` follows.
async fn give_nic_back(
    host: &mut Host,
    journal: &JournalFile,
    old_values: &BTreeMap<String, String>,
) -> Result<()> {
    // NetworkManager takes a NIC that still has our address for one that is set up by hand, and leaves its
    // profile inactive.
    if let Some(original) = &journal.nic_settings
        && journal.has_managed_nic()
        && manager::of_nic(host).await?.is_none()
    {
        let nic = host.nic().read().await?;
        host.nic().converge(nic, original).await?;
    }
    host.knobs().put_back(old_values).await
}

/// `original` is `None` for a NIC that was left alone, which is only compared with the snapshot.
async fn put_nic_back(host: &mut Host, original: Option<&NicSettings>) -> Result<()> {
    let role = host.role();
    let Some(original) = original else {
        return host.snapshots().put_back(Part::Nic, Occasion::End).await?.report(role);
    };
    let nic = host.nic().read().await?;
    let mut state = host.nic().converge(nic, original).await?;
    let outcome = host.snapshots().put_back(Part::Nic, Occasion::End).await?;
    if !outcome.set_again.is_empty() {
        // An address can have waited for a sysctl, and a sysctl can move an offload.
        let nic = host.nic().read().await?;
        state = host.nic().converge(nic, original).await?;
    }
    host.nic().forget_path_mtus().await?;
    both((host.nic().check_restored(&state, original), outcome.report(role))).map(drop)
}
