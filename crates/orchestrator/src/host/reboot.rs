//! One-shot boots, and the way back.

mod blockers;

use anyhow::{Context, Result, bail};
use blockers::RebootPurpose;
use itertools::Itertools;
use tokio::time::Instant;

use super::Host;
use super::journal::OriginalBoot;
use super::presence::Comeback;
use crate::base::clock;
use crate::base::error::{fatal, is_disconnection};
use crate::base::hash::short_hash;
use crate::base::ui;
use crate::host::boot::{BootEntry, Loader, cmdline};

impl Host {
    /// Journals the running boot as the one to return to.
    pub async fn remember_boot(&mut self, loader: Loader) -> Result<()> {
        let (kernel, cmdline) = (self.machine.kernel.clone(), self.machine.cmdline.clone());
        self.amend_journal(|journal| {
            journal.boot = Some(OriginalBoot { loader, kernel, cmdline, ending: None })
        })
        .await
    }

    /// Boots `entry` once, and checks that it is what came up.
    pub async fn boot_once(&mut self, entry: &BootEntry) -> Result<()> {
        let token = format!("{}={}", cmdline::TOKEN_KEY, short_hash(clock::now()));
        let mut entry = entry.clone();
        entry.parameters.extend(self.loader()?.own_parameter());
        entry.parameters = cmdline::with_fallback(&entry.parameters, &token);
        let comeback = self.boot_into(Some(&entry), RebootPurpose::Measuring).await?;
        let (role, running) = (self.role(), &self.machine);
        if !running.cmdline.contains(&token) {
            let how = if comeback == Comeback::AfterPowerCycle { " after a power cycle" } else { "" };
            bail!(
                "the {role} fell back to its default boot{how}: kernel {} did not come up with `{}`",
                entry.kernel,
                entry.parameters.join(" ")
            );
        }
        if !self.is_running(&entry) {
            let (kernel, asked) = (&entry.kernel, entry.parameters.join(" "));
            bail!(
                "the {role} was to boot {kernel} with `{asked}`, and booted {} with `{}`",
                running.kernel,
                running.cmdline
            );
        }
        Ok(())
    }

    pub(super) async fn return_to(&mut self, original: &OriginalBoot) -> Result<()> {
        let entry =
            BootEntry { kernel: original.kernel.clone(), parameters: cmdline::split(&original.cmdline) };
        let is_as_found = |host: &Self| {
            // A kernel adds its built-in parameters again to a copy of its own command line.
            let running = cmdline::split(&host.machine.cmdline);
            host.machine.kernel == original.kernel
                && running.iter().unique().eq(entry.parameters.iter().unique())
        };
        if is_as_found(self) && original.ending.as_ref() != Some(&self.machine.boot_id) {
            return original.loader.disarm(self).await;
        }
        ui::note(format_args!("rebooting the {} into its own configuration", self.role()));
        self.boot_into(None, RebootPurpose::Restoring).await?;
        if !is_as_found(self) {
            ui::note(format_args!(
                "the {}'s default boot is not the one that the run found it in; booting that one again",
                self.role()
            ));
            self.boot_into(Some(&entry), RebootPurpose::Restoring).await?;
        }
        if !is_as_found(self) {
            let Self { machine, config, .. } = self;
            bail!(
                "the {} ran {} with `{}` before, and now runs {} with `{}`; boot it as it was, or accept this boot with `iommu-lab restore --force`",
                config.role,
                original.kernel,
                original.cmdline,
                machine.kernel,
                machine.cmdline
            );
        }
        Ok(())
    }

    fn loader(&self) -> Result<Loader> {
        let original = self.journal.as_ref().and_then(|journal| journal.boot.as_ref());
        Ok(original.context("nothing is booted without a journal")?.loader.clone())
    }

    /// A kernel may add parameters that were built into it, so more than those asked for is fine.
    fn is_running(&self, entry: &BootEntry) -> bool {
        let running = cmdline::split(&self.machine.cmdline);
        let mut asked =
            entry.parameters.iter().filter(|parameter| !parameter.starts_with(cmdline::TOKEN_KEY));
        self.machine.kernel == entry.kernel && asked.all(|parameter| running.contains(parameter))
    }

    /// Reboots into `entry`, or into the host's default. Our entry is in the boot files only meanwhile.
    async fn boot_into(&mut self, entry: Option<&BootEntry>, purpose: RebootPurpose) -> Result<Comeback> {
        if self.is_local() {
            return Err(fatal(format!(
                "the {} is the machine that iommu-lab runs on, which it never reboots; do this from another",
                self.role()
            )));
        }
        let loader = self.loader()?;
        let old = self.machine.boot_id.clone();
        let deadline = Instant::now() + self.config.boot_timeout;
        while let Some(refusal) = self.order_reboot(&loader, entry, purpose).await? {
            // From systemd 257 on, an inhibitor binds root too, and one can be taken after we have looked.
            if !refusal.contains("inhibit") || Instant::now() >= deadline {
                return Err(fatal(format!("the {} refused to reboot: {refusal}", self.role())));
            }
            ui::warn(format_args!("the {} puts its reboot off: {refusal}", self.role()));
            purpose.pause().await?;
        }
        let comeback = self.await_boot(Some(&old)).await?;
        loader.disarm(self).await.map(|()| comeback)
    }

    /// Waits until a reboot would harm no one, and orders it. If the host refuses, its boot files are as
    /// before, and its words are returned.
    async fn order_reboot(
        &mut self,
        loader: &Loader,
        entry: Option<&BootEntry>,
        purpose: RebootPurpose,
    ) -> Result<Option<String>> {
        self.hold(self.longest_absence()).await?;
        loader.disarm(self).await?;
        self.outwait_other_users().await?;
        let overruled = self.outwait_reboot_blockers(purpose).await?;
        // That wait can be long enough for someone to log in.
        self.fail_if_others_logged_in().await?;
        if let Some(entry) = entry {
            let armed = loader.arm(self, entry).await;
            if armed.as_ref().is_err_and(|error| !is_disconnection(error)) {
                loader.disarm(self).await?;
            }
            armed?;
        }
        let old = self.machine.boot_id.clone();
        self.note_ending(Some(old)).await?;
        // The host may go before it answers, or end the command with a signal.
        let answer = self.attempt(loader.reboot(entry.is_some(), !overruled.is_empty())).await;
        let Some(refusal) =
            answer.ok().filter(|answer| (1..124).contains(&answer.status) || answer.status == 127)
        else {
            return Ok(None);
        };
        self.note_ending(None).await?;
        loader.disarm(self).await?;
        Ok(Some(refusal.stderr.trim().to_owned()))
    }

    /// Journals which boot has been told to end, or that none has.
    async fn note_ending(&mut self, boot_id: Option<String>) -> Result<()> {
        self.amend_journal(|journal| {
            if let Some(boot) = &mut journal.boot {
                boot.ending = boot_id;
            }
        })
        .await
    }
}
