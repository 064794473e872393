//! Reboots a host once into another kernel or other parameters, and back into its own.

mod waiting;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use tokio::time::Instant;

use super::boot::{BootEntry, Loader, cmdline};
use super::journal::OriginalBoot;
use super::presence::Comeback;
use super::remote::TIMED_OUT;
use super::{Host, Machine, startup};
use crate::base::error::{RunError, fatal, is_disconnection};
use crate::base::hash::short_hash;
use crate::base::{clock, ui};
use waiting::RebootPurpose;

pub use waiting::{fail_if_others_logged_in, wait_until_unblocked};

/// The shell's exit status for a program that is not installed.
const NOT_FOUND: i32 = 127;

/// Journals the running boot as the one to return to. No reboot is made without that.
pub async fn journal_original_boot(host: &mut Host, loader: Loader) -> Result<()> {
    let original = OriginalBoot {
        loader,
        kernel: host.machine.kernel.clone(),
        cmdline: host.machine.cmdline.clone(),
        ending: None,
    };
    host.journal().amend(|file| file.boot = Some(original)).await
}

/// Boots `entry` once, and checks that it is what came up.
pub async fn boot_once(host: &mut Host, entry: &BootEntry) -> Result<()> {
    // This parameter tells our boot from a default one that happens to have the same others.
    let token = format!("{}={}", cmdline::TOKEN_KEY, short_hash(clock::now()));
    let mut entry = entry.clone();
    entry.parameters.extend(journalled_loader(host)?.own_parameter());
    entry.parameters = cmdline::with_fallback(&entry.parameters, &token);
    let comeback = boot_into(host, Some(&entry), RebootPurpose::Measuring).await?;

    let role = host.role();
    let running = &host.machine;
    let kernel = &entry.kernel;
    let asked = entry.parameters.join(" ");
    if !running.cmdline.contains(&token) {
        let how = if comeback == Comeback::AfterPowerCycle { " after a power cycle" } else { "" };
        bail!(RunError::DidNotBoot(format!(
            "the {role} fell back to its default boot{how}: kernel {kernel} did not come up with `{asked}`"
        )));
    }
    if !runs_at_least(running, &entry) {
        bail!(
            "the {role} was to boot {kernel} with `{asked}`, and booted {} with `{}`",
            running.kernel,
            running.cmdline
        );
    }
    Ok(())
}

/// Brings the host back to the boot in which it was found, with as few reboots as it takes.
pub(super) async fn return_to(host: &mut Host, original: &OriginalBoot) -> Result<()> {
    let role = host.role();
    let entry = BootEntry {
        kernel: original.kernel.clone(),
        parameters: cmdline::split(&original.cmdline),
        files: None,
    };
    let may_be_going_down = original.ending.as_ref() == Some(&host.machine.boot_id);
    if runs_exactly(&host.machine, &entry) && !may_be_going_down {
        return original.loader.disarm(host.remote()).await;
    }
    ui::note(format_args!("rebooting the {role} into its own configuration"));
    boot_into(host, None, RebootPurpose::Restoring).await?;
    if !runs_exactly(&host.machine, &entry) {
        ui::note(format_args!(
            "the {role}'s default boot is not the one that the run found it in; booting that one again"
        ));
        boot_into(host, Some(&entry), RebootPurpose::Restoring).await?;
    }
    if !runs_exactly(&host.machine, &entry) {
        bail!(
            "the {role} ran {} with `{}` before, and now runs {} with `{}`; boot it as it was, or accept this boot with `iommu-lab restore --force`",
            original.kernel,
            original.cmdline,
            host.machine.kernel,
            host.machine.cmdline
        );
    }
    // tuned and the like would otherwise overwrite the settings that are put back next.
    startup::wait_until_finished(host).await
}

/// Whether `machine` runs `entry` and no other parameters. Repeats do not count, since a kernel adds its
/// built-in parameters again to a copy of its own command line.
fn runs_exactly(machine: &Machine, entry: &BootEntry) -> bool {
    let running = cmdline::split(&machine.cmdline);
    machine.kernel == entry.kernel && running.iter().unique().eq(entry.parameters.iter().unique())
}

/// Whether `machine` runs `entry`, perhaps with further parameters that were built into the kernel.
fn runs_at_least(machine: &Machine, entry: &BootEntry) -> bool {
    let running = cmdline::split(&machine.cmdline);
    let mut asked = entry.parameters.iter().filter(|parameter| !parameter.starts_with(cmdline::TOKEN_KEY));
    machine.kernel == entry.kernel && asked.all(|parameter| running.contains(parameter))
}

fn journalled_loader(host: &Host) -> Result<Loader> {
    let original = host.journal.as_ref().and_then(|file| file.boot.as_ref());
    Ok(original.context("nothing is booted without a journal")?.loader.clone())
}

/// Reboots into `entry`, or without one into the host's default. Our entry is in the boot files only meanwhile.
async fn boot_into(host: &mut Host, entry: Option<&BootEntry>, purpose: RebootPurpose) -> Result<Comeback> {
    let role = host.role();
    if host.is_local() {
        return Err(fatal(format!(
            "the {role} is the machine that iommu-lab runs on, which it never reboots; do this from another"
        )));
    }
    let loader = journalled_loader(host)?;
    let old_boot_id = host.machine.boot_id.clone();
    let deadline = Instant::now() + host.config.boot_timeout;
    while let Some(refusal) = order_reboot(host, &loader, entry, purpose).await? {
        // From systemd 257 on, an inhibitor binds root too, and one can be taken after we have looked.
        // Only systemctl's message tells that from other refusals.
        let is_inhibited = refusal.contains("inhibit");
        if !is_inhibited || Instant::now() >= deadline {
            return Err(fatal(format!("the {role} refused to reboot: {refusal}")));
        }
        ui::warn(format_args!("the {role} puts its reboot off: {refusal}"));
        purpose.pause().await?;
    }
    let comeback = host.presence().await_boot(Some(&old_boot_id)).await?;
    loader.disarm(host.remote()).await?;
    Ok(comeback)
}

/// Waits until a reboot would harm no one, and orders it. If the host refuses, this puts its boot files
/// back and returns its message.
async fn order_reboot(
    host: &mut Host,
    loader: &Loader,
    entry: Option<&BootEntry>,
    purpose: RebootPurpose,
) -> Result<Option<String>> {
    let span = host.config.longest_absence();
    host.lock().hold(span).await?;
    loader.disarm(host.remote()).await?;
    waiting::wait_for_logouts(host).await?;
    let overruled = waiting::wait_for_blockers(host, purpose).await?;
    // That wait can be long enough for someone to log in.
    fail_if_others_logged_in(host).await?;
    if let Some(entry) = entry {
        let running_cmdline = host.machine.cmdline.clone();
        if let Err(error) = loader.arm(host.remote(), entry, &running_cmdline).await {
            if !is_disconnection(&error) {
                loader.disarm(host.remote()).await?;
            }
            return Err(error);
        }
    }
    let boot_id = host.machine.boot_id.clone();
    journal_ending_boot(host, Some(boot_id)).await?;
    // The host may go down before it answers, or end the command with a signal. Neither is a refusal.
    match host.attempt(loader.reboot_command(entry.is_some(), !overruled.is_empty())).await {
        Ok(answer) if matches!(answer.status, 1..TIMED_OUT | NOT_FOUND) => {
            journal_ending_boot(host, None).await?;
            loader.disarm(host.remote()).await?;
            Ok(Some(answer.stderr.trim().to_owned()))
        }
        _ => Ok(None),
    }
}

/// Journals which boot has been told to end, or that none has.
async fn journal_ending_boot(host: &mut Host, boot_id: Option<String>) -> Result<()> {
    host.journal()
        .amend(|file| {
            if let Some(original) = &mut file.boot {
                original.ending = boot_id;
            }
        })
        .await
}
