//! One-shot boots, and waiting for a host to come back.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::time::{Instant, sleep};

use super::Host;
use super::journal::OriginalBoot;
use super::machine::is_boot_id;
use crate::boot::{BootEntry, Loader, cmdline};
use crate::plan::short_hash;
use crate::shell::Command;
use crate::trouble::{Trouble, fatal};
use crate::{run_folder, ui};

const POLL: Duration = Duration::from_secs(1);
const REBOOT: &str = "sync; if [ -d /run/systemd/system ]; then systemctl reboot; else reboot; fi";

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
        let token = format!("{}={}", cmdline::TOKEN_KEY, short_hash(run_folder::now()));
        let entry =
            BootEntry { parameters: cmdline::with_fallback(&entry.parameters, &token), ..entry.clone() };
        self.boot_into(Some(&entry)).await?;
        let (role, running) = (self.role(), &self.machine);
        if !running.cmdline.contains(&token) {
            bail!(
                "the {role} fell back to its default boot: kernel {} did not come up with `{}`",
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
            host.machine.kernel == original.kernel
                && cmdline::split(&host.machine.cmdline) == entry.parameters
        };
        if is_as_found(self) && original.ending.as_ref() != Some(&self.machine.boot_id) {
            return original.loader.disarm(self).await;
        }
        ui::note(format_args!("rebooting the {} into its own configuration", self.role()));
        self.boot_into(None).await?;
        if !is_as_found(self) {
            ui::note(format_args!(
                "the {} was not running its default boot when the run began; booting that one again",
                self.role()
            ));
            self.boot_into(Some(&entry)).await?;
        }
        if !is_as_found(self) {
            let Self { machine, config, .. } = self;
            ui::warn(format_args!(
                "the {} ran {} with `{}` before, and now runs {} with `{}`",
                config.role, original.kernel, original.cmdline, machine.kernel, machine.cmdline
            ));
        }
        Ok(())
    }

    /// A kernel may add parameters that were built into it, so more than those asked for is fine.
    fn is_running(&self, entry: &BootEntry) -> bool {
        let running = cmdline::split(&self.machine.cmdline);
        let mut asked =
            entry.parameters.iter().filter(|parameter| !parameter.starts_with(cmdline::TOKEN_KEY));
        self.machine.kernel == entry.kernel && asked.all(|parameter| running.contains(parameter))
    }

    /// Reboots into `entry`, or into the host's default. Our entry is in the boot files only meanwhile.
    async fn boot_into(&mut self, entry: Option<&BootEntry>) -> Result<()> {
        if self.is_local() {
            return Err(fatal(format!(
                "the {} is the machine that iommu-lab runs on, which it never reboots; do this from another",
                self.role()
            )));
        }
        let original = self.journal.as_ref().and_then(|journal| journal.boot.as_ref());
        let loader = original.context("nothing is booted without a journal")?.loader.clone();
        self.hold(self.config.boot_timeout).await?;
        loader.disarm(self).await?;
        if let Some(entry) = entry {
            loader.arm(self, entry).await?;
        }
        let old = self.machine.boot_id.clone();
        self.amend_journal(|journal| {
            journal.boot.iter_mut().for_each(|boot| boot.ending = Some(old.clone()))
        })
        .await?;
        // The host may go before it answers, or end the command with a signal.
        let answer = self.attempt(Command::new("reboot", REBOOT).limit(Duration::from_secs(30))).await;
        if let Some(refusal) =
            answer.ok().filter(|answer| (1..124).contains(&answer.status) || answer.status == 127)
        {
            self.amend_journal(|journal| journal.boot.iter_mut().for_each(|boot| boot.ending = None)).await?;
            return Err(fatal(format!("the {} refused to reboot: {}", self.role(), refusal.stderr.trim())));
        }
        self.await_boot(Some(&old)).await?;
        loader.disarm(self).await
    }

    /// Connects afresh, waiting as long as a boot may take. True if the host has booted meanwhile.
    pub async fn reconnect(&mut self) -> Result<bool> {
        let before = self.machine.boot_id.clone();
        self.await_boot(None).await?;
        Ok(self.machine.boot_id != before)
    }

    /// Waits until the host answers with a boot id other than `old`. An interrupt does not end the
    /// wait, since a host that is away cannot be restored.
    async fn await_boot(&mut self, old: Option<&str>) -> Result<()> {
        let deadline = Instant::now() + self.config.boot_timeout;
        loop {
            let lately = match self.probe_boot(old).await {
                Ok(true) => return Ok(()),
                Ok(false) => "never went down: it still shows its old boot id".to_owned(),
                Err(error) if matches!(Trouble::of(&error), Some(Trouble::Fatal(_))) => return Err(error),
                Err(error) => format!(
                    "did not come back ({error:#}); check its console, or reset it: it then boots its own default"
                ),
            };
            if self.is_given_up || Instant::now() >= deadline {
                self.is_given_up = true;
                return Err(fatal(format!(
                    "after {}, the {} {lately}",
                    ui::roughly(self.config.boot_timeout),
                    self.role()
                )));
            }
            sleep(POLL).await;
        }
    }

    async fn probe_boot(&mut self, old: Option<&str>) -> Result<bool> {
        let command = Command::new("read the boot id", "cat /proc/sys/kernel/random/boot_id")
            .limit(Duration::from_secs(2));
        // The old connection is used until it breaks, since a login to a host that is going down can hang.
        let boot_id = match self.run(command.clone()).await {
            Ok(boot_id) => boot_id,
            Err(_) => {
                self.shell.connect().await?;
                self.run(command).await?
            }
        };
        if !is_boot_id(boot_id.trim()) {
            bail!("it gave no boot id");
        }
        if Some(boot_id.trim()) == old {
            return Ok(false);
        }
        self.survey().await.map(|()| true)
    }
}
