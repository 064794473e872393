//! The records below a CSV's header, before their cells are read, and the limit on their number.

use std::io::Read;
use std::ops::Deref;

use csv::{ByteRecord, Reader, ReaderBuilder, StringRecord};
use itertools::Itertools;

use super::header::{Header, MAX_LEADING_ROWS};
use super::{RowError, cell};
use crate::{AnalysisError, Result};

const MAX_ROWS: usize = 1_000_000;
const MAX_LINES_NAMED: usize = 10;
/// How much of a stream is searched for the header.
const HEAD_BYTES: u64 = 1 << 20;

/// Returns a reader that takes every row as it is. Which one is the header is decided elsewhere.
pub(super) fn reader<R: Read>(input: R, delimiter: u8) -> Reader<R> {
    ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(input)
}

/// Refuses a CSV of too many rows, without holding it in memory. `renames` are those of `read_csv_as`.
pub fn check_row_limit(mut input: impl Read, renames: &[(String, String)]) -> Result<()> {
    let unreadable = |error: &dyn std::error::Error| AnalysisError::Input(error.to_string());
    let mut head = Vec::new();
    input.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(|error| unreadable(&error))?;
    let (delimiter, leading_rows) = match Header::find(&String::from_utf8_lossy(&head), renames) {
        Ok(header) => (header.delimiter, header.row + 1),
        // Reading the file says what is wrong with its header.
        Err(_) => (b',', MAX_LEADING_ROWS),
    };
    let mut reader = reader(head.as_slice().chain(input), delimiter);
    let mut record = ByteRecord::new();
    let mut rows: usize = 0;
    while reader.read_byte_record(&mut record).map_err(|error| unreadable(&error))? {
        rows += 1;
        check_count(rows.saturating_sub(leading_rows))?;
    }
    Ok(())
}

fn check_count(rows: usize) -> Result<()> {
    if rows > MAX_ROWS {
        return Err(AnalysisError::Input("the file is past the limit of 1,000,000 rows; split it".into()));
    }
    Ok(())
}

/// Their cells are trimmed.
pub(super) struct Records<'a> {
    /// The whole file, for finding a record's line.
    text: &'a str,
    records: Vec<StringRecord>,
    /// Where the file's last record begins, if that has no line end.
    unterminated_start: Option<u64>,
}

impl Deref for Records<'_> {
    type Target = [StringRecord];

    fn deref(&self) -> &[StringRecord] {
        &self.records
    }
}

impl<'a> Records<'a> {
    /// Takes the records below the header, except for blank ones and repeats of the header.
    pub fn below(header: &Header, text: &'a str) -> Result<Self> {
        let mut reader = reader(text.as_bytes(), header.delimiter);
        let mut record = StringRecord::new();
        let mut records = Vec::new();
        let mut last_start = None;
        let mut rows = 0;
        while reader.read_record(&mut record)? {
            rows += 1;
            if rows <= header.row + 1 {
                continue;
            }
            check_count(rows - header.row - 1)?;
            last_start = start_of(&record);
            let record = trimmed(&record);
            let is_blank = record.iter().all(|text| cell::is_empty(text) && !cell::is_nan(text));
            if !is_blank && !header.is_repeated_in(&record) {
                records.push(record);
            }
        }
        let has_last_line_end = text.trim_end_matches([' ', '\t']).ends_with(['\n', '\r']);
        Ok(Self { text, records, unterminated_start: if has_last_line_end { None } else { last_start } })
    }

    /// Returns one column's cell in each record. It is empty where the record is too short.
    pub fn column(&self, index: usize) -> impl Iterator<Item = &str> + Clone {
        self.records.iter().map(move |record| record.get(index).unwrap_or_default())
    }

    /// Removes the marked records, and names their lines. Returns `None` if none is marked.
    pub fn remove(&mut self, is_marked: &[bool]) -> Option<String> {
        let lines = self.name_lines(is_marked.iter().positions(|is_marked| *is_marked))?;
        let mut marks = is_marked.iter();
        self.records.retain(|_| marks.next() == Some(&false));
        Some(lines)
    }

    /// Removes the file's last row if it lacks both cells and its line end, and returns its line.
    pub fn remove_partial_last(&mut self, width: usize) -> Option<usize> {
        let last = self.records.last()?;
        if last.len() >= width || start_of(last) != Some(self.unterminated_start?) {
            return None;
        }
        let line = self.line_of(self.records.len() - 1);
        self.records.pop();
        Some(line)
    }

    /// Returns the first record that has fewer cells than `width`, or a filled one beyond it.
    pub fn first_misshapen(&self, width: usize) -> Option<RowError> {
        let is_misshapen = |record: &&StringRecord| {
            record.len() < width || (width..record.len()).any(|index| !record[index].is_empty())
        };
        let (row, record) = self.records.iter().find_position(is_misshapen)?;
        let cells = record.len();
        Some((
            row,
            format!("{cells} cells under {width} columns; look for a missing cell or an unquoted delimiter"),
        ))
    }

    /// Names the lines of some records, as in `lines 4, 5`. Returns `None` if there are none.
    pub fn name_lines(&self, mut rows: impl Iterator<Item = usize>) -> Option<String> {
        let lines = rows.by_ref().take(MAX_LINES_NAMED).map(|row| self.line_of(row)).collect_vec();
        match (&lines[..], rows.count()) {
            ([], _) => None,
            ([line], _) => Some(format!("line {line}")),
            (_, 0) => Some(format!("lines {}", lines.iter().join(", "))),
            (_, more) => Some(format!("lines {} and {more} more", lines.iter().join(", "))),
        }
    }

    /// Returns the line on which a record begins. The reader's own count is off by one in files with CRLF.
    pub fn line_of(&self, row: usize) -> usize {
        let start = start_of(&self.records[row]).unwrap_or(0) as usize;
        let line_ends =
            self.text.bytes().skip(start).take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
        1 + self.text.bytes().take(start + line_ends).filter(|byte| *byte == b'\n').count()
    }
}

fn start_of(record: &StringRecord) -> Option<u64> {
    Some(record.position()?.byte())
}

/// Returns a trimmed copy that takes no more memory than it needs. The reader's own trimming copies twice.
pub(super) fn trimmed(record: &StringRecord) -> StringRecord {
    let mut copy = StringRecord::with_capacity(record.as_slice().len(), record.len());
    copy.extend(record.iter().map(str::trim));
    copy.set_position(record.position().cloned());
    copy
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_counts_rows_and_not_titles_blank_lines_or_quoted_line_ends() {
        let csv =
            format!("19\" rack\r\n\r\nthroughput_gbps,note\r\n{}", "1,\"a\nb\"\r\n\r\n".repeat(MAX_ROWS));
        assert!(check_row_limit(csv.as_bytes(), &[]).is_ok());
        assert!(check_row_limit((csv + "1,").as_bytes(), &[]).is_err());
    }
}
