//! Holds a CSV to its limit of rows, without holding it in memory.

use std::io::Read;

use super::header::{DELIMITERS, Header, MAX_LEADING_ROWS};
use crate::ReportError;

const MAX_ROWS: usize = 1_000_000;
const CHUNK_BYTES: u64 = 1 << 20;

/// Takes the same `renames` as `read_csv_as`, to find the header.
pub fn refuse_long_csv(mut input: impl Read, renames: &[(String, String)]) -> Result<(), ReportError> {
    let mut read_on = |chunk: &mut Vec<u8>| {
        chunk.clear();
        input
            .by_ref()
            .take(CHUNK_BYTES)
            .read_to_end(chunk)
            .map_err(|error| ReportError::Input(error.to_string()))
    };
    let (mut chunk, mut rows) = (Vec::new(), Rows::default());
    read_on(&mut chunk)?;
    let header = Header::find(&String::from_utf8_lossy(&chunk), renames);
    let leading = header.map_or(MAX_LEADING_ROWS, |header| header.place + 1);
    while !chunk.is_empty() {
        rows.take(&chunk);
        refuse_many_rows(rows.count().saturating_sub(leading))?;
        read_on(&mut chunk)?;
    }
    Ok(())
}

pub(super) fn refuse_many_rows(count: usize) -> Result<(), ReportError> {
    if count > MAX_ROWS {
        return Err(ReportError::Input("the file is past the limit of 1,000,000 rows; split it".into()));
    }
    Ok(())
}

/// Counts what lies between line ends outside quotes, several times as fast as a CSV reader would.
#[derive(Default)]
struct Rows {
    ended: usize,
    has_begun: bool,
    is_quoted: bool,
    /// Of the chunk before.
    last: u8,
}

impl Rows {
    fn take(&mut self, chunk: &[u8]) {
        let mut start = 0;
        for at in memchr::memchr3_iter(b'\n', b'\r', b'"', chunk) {
            // Within a cell that began without one, a quote is text, as in `19" rack`.
            let before = at.checked_sub(1).map_or(self.last, |before| chunk[before]);
            let is_at_a_cell = matches!(before, 0 | b'\n' | b'\r' | b'"') || DELIMITERS.contains(&before);
            self.is_quoted ^= chunk[at] == b'"' && (self.is_quoted || is_at_a_cell);
            if chunk[at] != b'"' && !self.is_quoted {
                self.ended += usize::from(self.has_begun || at > start);
                (self.has_begun, start) = (false, at + 1);
            }
        }
        self.has_begun |= start < chunk.len();
        self.last = chunk.last().copied().unwrap_or_default();
    }

    fn count(&self) -> usize {
        self.ended + usize::from(self.has_begun)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_counts_rows_and_not_titles_blank_lines_or_quoted_line_ends() {
        let csv =
            format!("19\" rack\r\n\r\nthroughput_gbps,note\r\n{}", "1,\"a\nb\"\r\n\r\n".repeat(MAX_ROWS));
        assert!(refuse_long_csv(csv.as_bytes(), &[]).is_ok());
        assert!(refuse_long_csv((csv + "1,").as_bytes(), &[]).is_err());
    }
}
