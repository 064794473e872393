//! Finds rows that were pasted into a file more than once. As further runs they would narrow an interval.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};

use csv::StringRecord;
use itertools::Itertools;

/// Fewer rows than this can repeat by chance, where figures are rounded.
const LEAST_BLOCK: usize = 3;

/// A record that equals another whatever empty cells either ends in.
struct Content<'a>(&'a StringRecord);

impl Hash for Content<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_slice().hash(state);
    }
}

impl PartialEq for Content<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.0.iter().zip_longest(other.0).map(|cells| cells.or_default()).all(|(own, theirs)| own == theirs)
    }
}

impl Eq for Content<'_> {}

/// Says for each record whether it is a copy.
///
/// Where a column numbers the runs, any record that repeats an earlier one is. Elsewhere two runs can agree
/// exactly, so it takes a block of rows that repeats.
pub(super) fn find(records: &[StringRecord], are_runs_numbered: bool) -> Vec<bool> {
    let mut first_rows = HashMap::new();
    // For each record, the first row that has its content.
    let originals = records
        .iter()
        .enumerate()
        .map(|(row, record)| *first_rows.entry(Content(record)).or_insert(row))
        .collect_vec();
    if are_runs_numbered {
        return originals.iter().enumerate().map(|(row, original)| *original < row).collect();
    }
    match period(&originals) {
        Some(period) => (0..records.len()).map(|row| row >= period).collect(),
        None => repeated_blocks(&originals),
    }
}

/// Returns the length of the block of which the whole file is copies. One row that repeats is no such block.
fn period(originals: &[usize]) -> Option<usize> {
    let count = originals.len();
    let mut lengths = (1..=count / 2).filter(|length| count.is_multiple_of(*length));
    lengths.find(|length| originals[*length..] == originals[..count - length]).filter(|length| *length > 1)
}

/// Marks each stretch of rows that repeats an earlier stretch, if those rows occur nowhere else.
fn repeated_blocks(originals: &[usize]) -> Vec<bool> {
    let counts = originals.iter().counts();
    // The rows of a pasted block all lie equally far below their originals.
    let distance = |(row, original): (usize, &usize)| if counts[original] == 2 { row - original } else { 0 };
    let stretches = originals.iter().enumerate().map(distance).dedup_with_count();
    stretches.flat_map(|(rows, distance)| vec![distance > 0 && rows >= LEAST_BLOCK; rows]).collect()
}
