//! Finds a CSV's header, and the names of its columns.

use iommu_lab_types::column;
use itertools::Itertools;

use super::role::{self, FAMILIES};
use crate::ReportError;

/// How far down the header is looked for, past titles and blank rows.
pub(super) const MAX_LEADING_ROWS: usize = 50;
pub(super) const DELIMITERS: [u8; 4] = *b",;\t|";

pub(super) struct Header {
    pub delimiter: u8,
    /// Among the records.
    pub place: usize,
    /// As they stand in the file, where letter case tells bits from bytes.
    pub headings: Vec<String>,
    /// The file's own names.
    pub written: Vec<String>,
    /// After renaming.
    pub names: Vec<String>,
    /// The columns to be renamed that it lacks.
    pub unused: Vec<String>,
}

impl Header {
    pub fn find(text: &str, renames: &[(String, String)]) -> Result<Self, ReportError> {
        let rows = || {
            DELIMITERS.into_iter().flat_map(|delimiter| {
                let records = super::reader(text, delimiter).into_records().take(MAX_LEADING_ROWS).flatten();
                records.enumerate().map(move |(place, record)| (delimiter, place, record))
            })
        };
        let mut headers = rows().map(|(delimiter, place, record)| {
            Self::renamed(delimiter, place, record.iter().map(String::from).collect(), renames)
        });
        let Some(header) =
            headers.find(|header| header.names.iter().any(|name| name == column::THROUGHPUT_GBPS))
        else {
            let widest = rows().map(|(.., record)| record).min_by_key(|record| usize::MAX - record.len());
            let theirs = widest
                .iter()
                .flatten()
                .take(30)
                .map(|name| name.chars().take(40).collect::<String>())
                .join(", ");
            return Err(ReportError::Input(format!(
                "no header row has a `throughput_gbps` column; name yours with --column throughput_gbps=THEIRS. The file seems to have: {theirs}"
            )));
        };
        match header.names.iter().filter(|name| !name.is_empty()).duplicates().next() {
            Some(name) => Err(ReportError::Input(format!(
                "the header has the column `{name}` twice; rename or remove one"
            ))),
            None => Ok(header),
        }
    }

    /// A column that already has a name which another is given is left out.
    fn renamed(delimiter: u8, place: usize, headings: Vec<String>, renames: &[(String, String)]) -> Self {
        let written = headings.iter().map(|heading| column_name(heading)).collect_vec();
        let (used, unused): (Vec<_>, Vec<_>) =
            renames.iter().partition(|(_, theirs)| written.contains(&column_name(theirs)));
        let name = |own: &String| match used.iter().find(|(_, theirs)| column_name(theirs) == *own) {
            Some((ours, _)) => column_name(ours),
            None if used.iter().any(|(ours, _)| column_name(ours) == *own) => String::new(),
            None => own.clone(),
        };
        let (names, unused) =
            (written.iter().map(name).collect(), unused.iter().map(|(_, theirs)| theirs.clone()).collect());
        Self { delimiter, place, headings, written, names, unused }
    }
}

/// `Throughput (Gbps)` is `throughput_gbps`. A host's own names, as in `private_flag.legacy-rx`, stay as
/// they are.
pub(super) fn column_name(heading: &str) -> String {
    if !heading.contains(char::is_whitespace) {
        for spelling in [heading.to_owned(), heading.to_lowercase()] {
            if FAMILIES.iter().any(|family| role::plain(&spelling).starts_with(family)) {
                return spelling;
            }
        }
    }
    let heading = heading.to_lowercase().replace('%', " pct").replace("µs", "us").replace("\u{3bc}s", "us");
    heading.split(|c: char| !c.is_alphanumeric() && c != '.').filter(|word| !word.is_empty()).join("_")
}
