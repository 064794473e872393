//! Finds rows that were pasted into a file more than once. As further runs they would narrow an interval.

use std::collections::HashMap;

use csv::StringRecord;
use itertools::Itertools;

/// Fewer rows than this can repeat by chance, where figures are rounded.
const LEAST_BLOCK: usize = 3;

/// Says for each record whether it is a copy. Where a column numbers the runs, any record that repeats
/// an earlier one is. Elsewhere two runs can agree exactly, so it takes a block of rows that repeats.
pub(super) fn find(records: &[StringRecord], are_numbered: bool) -> Vec<bool> {
    let mut seen = HashMap::new();
    let first_place = |(place, record): (usize, &StringRecord)| {
        *seen.entry(record.iter().join("\x1f").trim_end_matches('\x1f').to_owned()).or_insert(place)
    };
    let originals = records.iter().enumerate().map(first_place).collect_vec();
    if are_numbered {
        return originals.iter().enumerate().map(|(place, original)| *original < place).collect();
    }
    match period(&originals) {
        Some(period) => (0..records.len()).map(|place| place >= period).collect(),
        None => repeated_blocks(&originals),
    }
}

/// The length of the block of which the whole file is copies. One row that repeats is no such block.
fn period(originals: &[usize]) -> Option<usize> {
    let count = originals.len();
    let mut lengths = (1..=count / 2).filter(|length| count.is_multiple_of(*length));
    lengths.find(|length| originals[*length..] == originals[..count - length]).filter(|length| *length > 1)
}

/// Marks each stretch of rows that repeats an earlier stretch, if they occur nowhere else.
fn repeated_blocks(originals: &[usize]) -> Vec<bool> {
    let counts = originals.iter().counts();
    let distance =
        |(place, original): (usize, &usize)| if counts[original] == 2 { place - original } else { 0 };
    let distances = originals.iter().enumerate().map(distance).dedup_with_count();
    distances.flat_map(|(rows, distance)| vec![distance > 0 && rows >= LEAST_BLOCK; rows]).collect()
}
