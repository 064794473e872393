//! Keeps `trials.csv` current while a run is under way.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};

use anyhow::Result;
use iommu_lab_analysis::{DatasetBuilder, Traces};
use iommu_lab_types::{Facts, TrialRecord};
use itertools::Itertools;

use super::RunFolder;
use super::tables::{TRIALS_CSV, add_notes, context_of, notes_by_batch};
use crate::base::{text_file, ui};

/// Adds each trial's row to the end of the file, so that the cost does not grow with the run. The end of the run
/// writes the file anew, in the order of the sweep.
pub struct LiveTable<'a> {
    folder: &'a RunFolder,
    notes: Vec<Facts>,
    /// Whether the file is known to have a row for each earlier trial. What another process left may be cut short.
    is_current: bool,
}

impl<'a> LiveTable<'a> {
    pub fn of(folder: &'a RunFolder) -> Self {
        Self { folder, notes: notes_by_batch(&folder.manifest), is_current: false }
    }

    /// Takes a trial that has just been written. The table can be made again at any time, so a failure only warns.
    pub fn add(&mut self, trial: &TrialRecord, replaces_a_row: bool) {
        let is_added = self.is_current && !replaces_a_row && self.append(trial.clone()).unwrap_or(false);
        self.is_current =
            is_added || self.rewrite().inspect_err(|error| ui::warn(format_args!("{error:#}"))).is_ok();
    }

    /// Returns false if the file lacks a column for the trial.
    fn append(&self, mut trial: TrialRecord) -> Result<bool> {
        add_notes(&mut trial, &self.notes);
        let mut builder = DatasetBuilder::default();
        builder.push(trial, Traces::default());
        let dataset = builder.finish(&[], context_of(&self.folder.manifest, true))?;
        // The header is read each time, since `report` may have written the file anew meanwhile.
        let mut file = File::options().read(true).append(true).open(self.folder.path.join(TRIALS_CSV))?;
        let mut header = String::new();
        BufReader::new(&file).read_line(&mut header)?;
        let names = header.trim_end().split(',').collect_vec();
        let Some(row) = dataset.data().to_rows_under(&names)? else { return Ok(false) };
        file.write_all(&row)?;
        Ok(true)
    }

    fn rewrite(&self) -> Result<()> {
        text_file::replace(&self.folder.path.join(TRIALS_CSV), self.folder.tables()?.dataset.data().to_csv()?)
    }
}
