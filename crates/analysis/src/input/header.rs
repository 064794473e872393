//! Finds a CSV's header, and the names of its columns.

use std::cmp::Reverse;

use csv::StringRecord;
use iommu_lab_types::{catalogue, column};
use itertools::Itertools;

use super::records;
use crate::{AnalysisError, Result};

/// How far down the header is looked for, past titles and blank rows.
pub(super) const MAX_LEADING_ROWS: usize = 50;
const DELIMITERS: [u8; 4] = *b",;\t|";
const MAX_HEADINGS_LISTED: usize = 30;

pub(super) struct Header {
    pub delimiter: u8,
    /// Its index among the file's records.
    pub row: usize,
    /// The headings as they stand in the file, where letter case tells bits from bytes.
    pub headings: Vec<String>,
    /// The headings as column names.
    pub original_names: Vec<String>,
    /// The names after `--column`. A column that is to be ignored has an empty one.
    pub names: Vec<String>,
    /// The columns that were to be renamed, and that it lacks.
    pub unused_renames: Vec<String>,
}

impl Header {
    /// Finds the first row that has a `throughput_gbps` column, with any delimiter.
    pub fn find(text: &str, renames: &[(String, String)]) -> Result<Self> {
        let leading_rows = || {
            DELIMITERS.into_iter().flat_map(|delimiter| {
                let records =
                    records::reader(text.as_bytes(), delimiter).into_records().take(MAX_LEADING_ROWS);
                records
                    .flatten()
                    .enumerate()
                    .map(move |(row, record)| (delimiter, row, records::trimmed(&record)))
            })
        };
        let mut candidates =
            leading_rows().map(|(delimiter, row, record)| Self::new(delimiter, row, &record, renames));
        let Some(header) = candidates.find(|header| header.has(column::THROUGHPUT_GBPS)) else {
            let widest = leading_rows().map(|(.., record)| record).min_by_key(|record| Reverse(record.len()));
            let headings = widest.iter().flatten().take(MAX_HEADINGS_LISTED);
            return Err(AnalysisError::Input(format!(
                "no header row has a `throughput_gbps` column; name yours with --column throughput_gbps=THEIRS. The file seems to have: {}",
                headings.map(|heading| format!("{heading:.40}")).join(", ")
            )));
        };
        if let Some(name) = header.names.iter().filter(|name| !name.is_empty()).duplicates().next() {
            return Err(AnalysisError::Input(format!(
                "the header has the column `{name}` twice; rename or remove one"
            )));
        }
        Ok(header)
    }

    fn new(delimiter: u8, row: usize, record: &StringRecord, renames: &[(String, String)]) -> Self {
        let original_names = record.iter().map(column_name).collect_vec();
        let (used, unused): (Vec<_>, Vec<_>) =
            renames.iter().partition(|(_, theirs)| original_names.contains(&column_name(theirs)));
        let renamed =
            |original: &String| match used.iter().find(|(_, theirs)| column_name(theirs) == *original) {
                Some((ours, _)) => column_name(ours),
                // Another column is given this one's name, and takes its place.
                None if used.iter().any(|(ours, _)| column_name(ours) == *original) => String::new(),
                None => original.clone(),
            };
        Self {
            delimiter,
            row,
            headings: record.iter().map(String::from).collect(),
            names: original_names.iter().map(renamed).collect(),
            original_names,
            unused_renames: unused.iter().map(|(_, theirs)| theirs.clone()).collect(),
        }
    }

    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|own| own == name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.index_of(name).is_some()
    }

    /// Returns the number of columns up to the last that has a heading.
    pub fn width(&self) -> usize {
        self.original_names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
    }

    /// Whether it is the header of a `trials.csv` or a `summary.csv`.
    pub fn is_our_table(&self) -> bool {
        let has_all = |names: &[&str]| names.iter().all(|name| self.has(name));
        has_all(&[column::SOURCE, column::STATUS, column::REASON, column::M_SOURCE])
            && (has_all(&[column::POINT, column::REPEAT]) || self.has(column::RUNS))
    }

    /// Whether a record is this header again, as in files that were concatenated.
    pub fn is_repeated_in(&self, record: &StringRecord) -> bool {
        record.len() == self.original_names.len()
            && record.iter().zip(&self.original_names).all(|(heading, name)| column_name(heading) == *name)
    }
}

/// Turns `Throughput (Gbps)` into `throughput_gbps`. A host's own names, as in `private_flag.legacy-rx`, stay.
fn column_name(heading: &str) -> String {
    let lower_case = heading.to_lowercase();
    if !heading.contains(char::is_whitespace) && catalogue::family_of(&lower_case).is_some() {
        return if catalogue::family_of(heading).is_some() { heading.to_owned() } else { lower_case };
    }
    let spelt_out = lower_case.replace('%', " pct").replace("µs", "us").replace("\u{3bc}s", "us");
    spelt_out.split(|c: char| !c.is_alphanumeric() && c != '.').filter(|word| !word.is_empty()).join("_")
}
