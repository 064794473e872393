//! The record, kept on the host, of what to put back; and putting it back.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::converge::{Converged, interrupt_steps, steps};
use super::snapshot::{Occasion, Part, Snapshot};
use super::{Host, NicSettings};
use crate::base::error::{both, fatal, is_disconnection};
use crate::base::ui;
use crate::host::boot::Loader;
use crate::shell::Command;

const FORMAT_VERSION: u32 = 4;
/// The first format that a release wrote.
const OLDEST_FORMAT: u32 = 3;
/// Linux takes at most 128 KiB in one argument, so a longer journal is sent in pieces of this many bytes.
const PIECE: usize = 120 << 10;
const RECONNECTS: usize = 2;

/// The content of `STATE_DIR/journal.json`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Journal {
    format_version: u32,
    pub nic: String,
    /// As found. `None` for a NIC that is left alone because it carries SSH.
    pub nic_settings: Option<NicSettings>,
    pub boot: Option<OriginalBoot>,
    /// Loaded by us.
    modules: Vec<String>,
    /// The old value of each `Knob`, by its text form.
    pub knobs: BTreeMap<String, String>,
    /// Since format 4.
    pub snapshot: Option<Snapshot>,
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
        let snapshot = self.take_snapshot().await?;
        self.journal = Some(Journal {
            format_version: FORMAT_VERSION,
            nic: self.machine.nic.clone(),
            nic_settings,
            boot: None,
            modules: Vec::new(),
            knobs: BTreeMap::new(),
            snapshot: Some(snapshot),
        });
        self.amend_journal(|_| {}).await
    }

    /// Returns once the amended journal is on the host's disk.
    pub(super) async fn amend_journal(&mut self, amend: impl FnOnce(&mut Journal)) -> Result<()> {
        let path = self.journal_path();
        let journal = self.journal.as_mut().context("nothing is changed without a journal")?;
        amend(journal);
        let text = serde_json::to_string_pretty(journal)? + "\n";
        let mut start = 0;
        while start < text.len() {
            let end = text.floor_char_boundary(start + PIECE);
            let command = Command::new("write the journal", include_str!("scripts/write-journal.sh"));
            self.run(command.arg(&path).arg(&text[start..end]).arg(start == 0).arg(end == text.len()))
                .await?;
            start = end;
        }
        Ok(())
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
        if let Some(version) = version.filter(|version| *version < OLDEST_FORMAT.into()) {
            return Err(fatal(format!(
                "{path} on the {role} has format {version}, which no release of iommu-lab wrote; undo by hand what it lists, and remove it"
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
        let tuning = self.return_to_snapshot(Part::Host, Occasion::End).await?;
        if !journal.knobs.is_empty() || !tuning.set_again.is_empty() {
            // They decide which CPUs and NICs there are.
            self.survey().await?;
        }
        // The testbed file may name another NIC by now.
        let configured = (journal.nic != self.config.nic)
            .then(|| std::mem::replace(&mut self.machine.nic, journal.nic.clone()));
        let nic = self.put_nic_back(journal.nic_settings.as_ref()).await;
        self.machine.nic = configured.unwrap_or_else(|| self.machine.nic.clone());
        both((both((knobs, self.report(&tuning))), nic)).map(drop)
    }

    /// `original` is `None` for a NIC that was left alone, which is only compared.
    async fn put_nic_back(&mut self, original: Option<&NicSettings>) -> Result<()> {
        let Some(original) = original else {
            let outcome = self.return_to_snapshot(Part::Nic, Occasion::End).await?;
            return self.report(&outcome);
        };
        let nic = self.read_nic().await?;
        let mut state = self.converge(nic, original).await?;
        let outcome = self.return_to_snapshot(Part::Nic, Occasion::End).await?;
        if !outcome.set_again.is_empty() {
            // An address can have waited for a sysctl, and a sysctl can move an offload.
            let nic = self.read_nic().await?;
            state = self.converge(nic, original).await?;
        }
        self.forget_path_mtus().await?;
        both((self.check_nic_is_back(&state, original), self.report(&outcome))).map(drop)
    }

    fn check_nic_is_back(&self, state: &Converged, original: &NicSettings) -> Result<()> {
        let mut now = state.nic.settings.clone();
        if [&now, original].iter().all(|settings| settings.pause.get("autonegotiate") == Some(&true)) {
            // Some drivers then show what the peer agreed to, which is not ours to put back.
            now.pause.clear();
        }
        let mut left = steps(&self.machine.nic, &now, original);
        if self.allows_host_wide_changes() {
            left.extend(interrupt_steps(&state.nic, original));
        }
        if !left.is_empty() {
            bail!(
                "the {}'s NIC is not as it was: `{}` had no effect ({})",
                self.role(),
                left.join("; "),
                state.complaints
            );
        }
        Ok(())
    }

    /// Keeps a journal that cannot be undone from holding up every later run. Returns its new path.
    async fn set_journal_aside(&mut self) -> Result<String> {
        let (path, aside) =
            (self.journal_path(), format!("{}.{}", self.journal_path(), crate::base::clock::now()));
        self.run(Command::new("set the journal aside", r#"mv "$1" "$2""#).args([&path, &aside])).await?;
        self.journal = None;
        Ok(aside)
    }
}
