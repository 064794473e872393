//! The record, kept on the host, of what to put back. `restore` acts on it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::boot::Loader;
use super::snapshot::Snapshot;
use super::{Knob, NicSettings, Remote, scripts};
use crate::base::clock;
use crate::base::error::fatal;
use crate::shell::Command;

const FORMAT_VERSION: u32 = 4;
/// The first format that a release wrote.
const OLDEST_FORMAT: u32 = 3;
/// Linux takes at most 128 KiB in one argument, so a longer journal is sent in pieces of this size.
const PIECE_BYTES: usize = 120 << 10;

/// The content of `STATE_DIR/journal.json`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct JournalFile {
    format_version: u32,
    pub nic: String,
    /// The NIC's settings as found, or `None` for a NIC that is left alone because it carries SSH.
    pub nic_settings: Option<NicSettings>,
    /// The boot to return to, if the run may reboot this host.
    pub boot: Option<OriginalBoot>,
    /// The kernel modules that we loaded, in that order.
    pub modules: Vec<String>,
    /// The old value of each `Knob`, by its text form.
    pub knobs: BTreeMap<String, String>,
    /// Format 3 has none.
    pub snapshot: Option<Snapshot>,
}

impl JournalFile {
    /// Whether a network manager had the NIC when the host was found.
    pub fn has_managed_nic(&self) -> bool {
        self.knobs
            .get(&Knob::Manager(self.nic.clone()).to_string())
            .is_some_and(|manager| manager != Knob::NONE)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct OriginalBoot {
    pub loader: Loader,
    pub kernel: String,
    pub cmdline: String,
    /// The id of the boot that was last told to end. While the host still shows it, a reboot may be under way.
    pub ending: Option<String>,
}

pub struct Journal<'a> {
    pub(super) remote: &'a mut Remote,
    pub(super) state_dir: &'a str,
    /// Our copy of the file on the host.
    pub(super) file: &'a mut Option<JournalFile>,
}

impl Journal<'_> {
    fn path(&self) -> String {
        format!("{}/journal.json", self.state_dir)
    }

    /// Whether the host has a journal, be it ours or an earlier run's.
    pub async fn exists(&mut self) -> Result<bool> {
        let command = Command::new("look for a journal", scripts::JOURNAL_EXISTS).arg(self.path());
        Ok(self.remote.attempt(command).await?.status == 0)
    }

    /// Writes a new journal with the host as it was found.
    pub async fn begin(
        &mut self,
        nic: String,
        nic_settings: Option<NicSettings>,
        snapshot: Snapshot,
    ) -> Result<()> {
        *self.file = Some(JournalFile {
            format_version: FORMAT_VERSION,
            nic,
            nic_settings,
            boot: None,
            modules: Vec::new(),
            knobs: BTreeMap::new(),
            snapshot: Some(snapshot),
        });
        self.amend(|_| {}).await
    }

    /// Writes our copy again. Someone may have restored the host while we could not reach it, and so
    /// removed its journal.
    pub async fn rewrite(&mut self) -> Result<()> {
        if self.file.is_some() { self.amend(|_| {}).await } else { Ok(()) }
    }

    /// Changes the journal, and returns once it is on the host's disk.
    pub(super) async fn amend(&mut self, change: impl FnOnce(&mut JournalFile)) -> Result<()> {
        let file = self.file.as_mut().context("nothing is changed without a journal")?;
        change(file);
        let text = serde_json::to_string_pretty(file)? + "\n";
        let mut start = 0;
        while start < text.len() {
            let end = text.floor_char_boundary(start + PIECE_BYTES);
            let is_first = start == 0;
            let is_last = end == text.len();
            let command = Command::new("write the journal", scripts::WRITE_JOURNAL)
                .arg(self.path())
                .arg(&text[start..end])
                .arg(is_first)
                .arg(is_last);
            self.remote.run(command).await?;
            start = end;
        }
        Ok(())
    }

    /// Takes over the journal of a run that did not end. Returns false if there is none.
    pub(super) async fn adopt(&mut self) -> Result<bool> {
        let path = self.path();
        let role = self.remote.role();
        let text =
            self.remote.run(Command::new("read the journal", scripts::READ_JOURNAL).arg(&path)).await?;
        if text.is_empty() {
            return Ok(false);
        }
        // The version is read first, since another format may not parse as this one.
        let json = serde_json::from_str::<serde_json::Value>(&text).unwrap_or_default();
        match json["format_version"].as_u64() {
            Some(version) if version > FORMAT_VERSION.into() => {
                return Err(fatal(format!(
                    "{path} on the {role} is from a later iommu-lab; restore with that release"
                )));
            }
            Some(version) if version < OLDEST_FORMAT.into() => {
                return Err(fatal(format!(
                    "{path} on the {role} has format {version}, which no release of iommu-lab wrote; undo by hand what it lists, and remove it"
                )));
            }
            _ => {}
        }
        let file: JournalFile = serde_json::from_str(&text).map_err(|error| {
            fatal(format!(
                "{path} on the {role} is damaged ({error}); undo by hand what it lists, and remove it"
            ))
        })?;
        *self.file = Some(JournalFile { format_version: FORMAT_VERSION, ..file });
        Ok(true)
    }

    /// Removes the journal, once all that it lists is undone.
    pub(super) async fn remove(&mut self) -> Result<()> {
        let command = Command::new("remove the journal", scripts::REMOVE_JOURNAL).arg(self.path());
        self.remote.run(command).await?;
        *self.file = None;
        Ok(())
    }

    /// Renames a journal that cannot be undone, so that it does not hold up every later run. Returns its
    /// new path.
    pub(super) async fn set_aside(&mut self) -> Result<String> {
        let path = self.path();
        let new_path = format!("{path}.{}", clock::now());
        let command = Command::new("set the journal aside", scripts::RENAME_JOURNAL).args([&path, &new_path]);
        self.remote.run(command).await?;
        *self.file = None;
        Ok(new_path)
    }
}
