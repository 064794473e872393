//! The record, kept on the host, of what to put back; and putting it back.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::converge::steps;
use super::{Host, NicSettings};
use crate::boot::Loader;
use crate::shell::Command;
use crate::trouble::{both, fatal, is_disconnection};
use crate::ui;

const FORMAT_VERSION: u32 = 3;
const RECONNECTS: usize = 2;

/// The content of `STATE_DIR/journal.json`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Journal {
    format_version: u32,
    nic: String,
    /// As found. `None` for a NIC that is left alone because it carries SSH.
    nic_settings: Option<NicSettings>,
    pub boot: Option<OriginalBoot>,
    /// Loaded by us.
    modules: Vec<String>,
    /// The old value of each `Knob`, by its text form.
    pub knobs: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct OriginalBoot {
    pub loader: Loader,
    pub kernel: String,
    pub cmdline: String,
    /// The boot that was last told to end. While the host still shows it, a reboot may be under way.
    pub ending: Option<String>,
}

impl Host {
    fn journal_path(&self) -> String {
        format!("{}/journal.json", self.config.state_dir)
    }

    pub async fn begin_journal(&mut self, nic_settings: Option<NicSettings>) -> Result<()> {
        let (nic, modules, knobs) = (self.machine.nic.clone(), Vec::new(), BTreeMap::new());
        self.journal =
            Some(Journal { format_version: FORMAT_VERSION, nic, nic_settings, boot: None, modules, knobs });
        self.amend_journal(|_| {}).await
    }

    /// Returns once the amended journal is on the host's disk.
    pub(super) async fn amend_journal(&mut self, amend: impl FnOnce(&mut Journal)) -> Result<()> {
        let path = self.journal_path();
        let journal = self.journal.as_mut().context("nothing is changed without a journal")?;
        amend(journal);
        let script =
            r#"printf '%s\n' "$2" >"$1.part" && sync "$1.part" && mv "$1.part" "$1" && sync "${1%/*}""#;
        let command =
            Command::new("write the journal", script).args([path, serde_json::to_string_pretty(journal)?]);
        self.run(command).await.map(drop)
    }

    /// Takes over the journal of a run that did not end. False if there is none.
    async fn adopt_journal(&mut self) -> Result<bool> {
        let (path, role) = (self.journal_path(), self.role());
        let text =
            self.run(Command::new("read the journal", r#"[ ! -e "$1" ] || cat "$1""#).arg(&path)).await?;
        if text.is_empty() {
            return Ok(false);
        }
        let version = serde_json::from_str::<serde_json::Value>(&text)
            .ok()
            .and_then(|journal| journal["format_version"].as_u64());
        if version > Some(FORMAT_VERSION.into()) {
            return Err(fatal(format!(
                "{path} on the {role} is from a later iommu-lab; restore with that release"
            )));
        }
        let journal: Journal = serde_json::from_str(&text).map_err(|error| {
            fatal(format!(
                "{path} on the {role} is damaged ({error}); undo by hand what it lists, and remove it"
            ))
        })?;
        self.journal = Some(Journal { format_version: FORMAT_VERSION, ..journal });
        Ok(true)
    }

    /// Someone may have restored the host while we could not reach it, and so removed its journal.
    pub async fn renew_journal(&mut self) -> Result<()> {
        if self.journal.is_some() { self.amend_journal(|_| {}).await } else { Ok(()) }
    }

    pub async fn has_journal(&mut self) -> Result<bool> {
        let command = Command::new("look for a journal", r#"[ -e "$1" ]"#).arg(self.journal_path());
        Ok(self.attempt(command).await?.status == 0)
    }

    pub async fn has_module(&mut self, name: &str) -> Result<bool> {
        let command = Command::new("look for a module", r#"[ -d "/sys/module/$1" ]"#).arg(name);
        Ok(self.attempt(command).await?.status == 0)
    }

    /// Loads a module with its parameters, if the host allows it and lacks it. True if it tried.
    pub async fn load_module(&mut self, line: &str) -> Result<bool> {
        let name = line.split(' ').next().unwrap_or_default().to_owned();
        if !self.allows_host_wide_changes() || self.has_module(&name).await? {
            return Ok(false);
        }
        // Unloading it would leave some of the modules that it brought along.
        let script = r#"modprobe --show-depends -- "$1" | sed -nE 's,^insmod .*/([^/.]*)\.ko.*,\1,p' | tr - _ |
            while read -r module; do [ -d "/sys/module/$module" ] || echo "$module"; done"#;
        let new = self.run(Command::new("list a module's dependencies", script).arg(&name)).await?;
        self.amend_journal(|journal| {
            journal.modules =
                journal.modules.drain(..).chain(new.lines().map(String::from)).unique().collect()
        })
        .await?;
        // Whatever needs it gives the better message if this fails.
        self.attempt(Command::new("load a module", r#"modprobe -- "$@""#).args(line.split(' '))).await?;
        Ok(true)
    }

    /// Takes the lock, and undoes the journal that an earlier run left. False if there was none.
    pub async fn restore_leftovers(&mut self, force: bool) -> Result<bool> {
        self.take_lease(self.config.boot_timeout, force).await?;
        let undone = async {
            let found = self.adopt_journal().await?;
            if found {
                ui::note(format_args!("an earlier run left the {} changed; restoring it", self.role()));
                self.undo().await?;
            }
            anyhow::Ok(found)
        };
        match undone.await {
            Err(error) if force && !is_disconnection(&error) => {
                bail!("{error:#}; the journal is set aside as {}", self.set_journal_aside().await?)
            }
            outcome => outcome,
        }
    }

    /// Ends a run on this host: undoes its changes and gives up the lock, through a lost connection too.
    pub async fn restore(&mut self) -> Result<()> {
        let mut reconnects = 0;
        loop {
            let undone = self.undo().await;
            let outcome = if undone.as_ref().is_err_and(is_disconnection) {
                undone
            } else {
                undone.and(self.release().await)
            };
            if !outcome.as_ref().is_err_and(is_disconnection) || reconnects == RECONNECTS {
                return outcome;
            }
            reconnects += 1;
            self.reconnect().await?;
        }
    }

    /// Undoes all that the journal lists, and removes it. Safe to repeat.
    async fn undo(&mut self) -> Result<()> {
        let Some(journal) = self.journal.clone() else { return Ok(()) };
        self.hold(Duration::ZERO).await?;
        self.stop_all_jobs().await?;
        let returned = match &journal.boot {
            Some(boot) => self.return_to(boot).await,
            None => Ok(()),
        };
        // A host that cannot be rebooted now still gets its other settings back, and keeps its journal.
        if returned.as_ref().is_err_and(is_disconnection) || !self.holds_lease() {
            return returned;
        }
        returned.and(self.put_settings_back(&journal).await)?;
        self.run(
            Command::new("remove the journal", r#"rm -f "$1" && sync "${1%/*}""#).arg(self.journal_path()),
        )
        .await?;
        self.journal = None;
        Ok(())
    }

    async fn put_settings_back(&mut self, journal: &Journal) -> Result<()> {
        // One that will not go back must not keep the rest changed.
        let knobs = self.put_knobs_back(&journal.knobs).await;
        for module in journal.modules.iter().rev() {
            // One that something else has begun to use stays, as it should.
            self.attempt(Command::new("unload a module", r#"modprobe -r "$1""#).arg(module)).await?;
        }
        if !journal.knobs.is_empty() {
            // They decide which CPUs and NICs there are.
            self.survey().await?;
        }
        if let Some(original) = &journal.nic_settings {
            // The testbed file may name another NIC by now.
            let configured = (journal.nic != self.config.nic)
                .then(|| std::mem::replace(&mut self.machine.nic, journal.nic.clone()));
            let outcome = self.put_nic_back(original).await;
            self.machine.nic = configured.unwrap_or_else(|| self.machine.nic.clone());
            return both((knobs, outcome)).map(drop);
        }
        knobs.map(drop)
    }

    async fn put_nic_back(&mut self, original: &NicSettings) -> Result<()> {
        let nic = self.read_nic().await?;
        let state = self.converge(nic, original).await?;
        let mut now = state.nic.settings.clone();
        if [&now, original].iter().all(|settings| settings.pause.get("autonegotiate") == Some(&true)) {
            // Some drivers then show what the peer agreed to, which is not ours to put back.
            now.pause.clear();
        }
        let left = steps(&self.machine.nic, &now, original);
        if !left.is_empty() {
            bail!(
                "the {}'s NIC is not as it was: `{}` had no effect ({})",
                self.role(),
                left.join("; "),
                state.complaints
            );
        }
        if self.allows_host_wide_changes() && !state.nic.misplaced_irqs(original).is_empty() {
            ui::warn(format_args!(
                "some of the {}'s interrupts could not be put back on their CPUs",
                self.role()
            ));
        }
        Ok(())
    }

    /// Keeps a journal that cannot be undone from holding up every later run. Returns its new path.
    async fn set_journal_aside(&mut self) -> Result<String> {
        let (path, aside) =
            (self.journal_path(), format!("{}.{}", self.journal_path(), crate::run_folder::now()));
        self.run(Command::new("set the journal aside", r#"mv "$1" "$2""#).args([&path, &aside])).await?;
        self.journal = None;
        Ok(aside)
    }
}
