//! Tells a column of versions or commits from one of quantities. As numbers, 5.1 and 5.10 would be equal.

use iommu_lab_types::{catalogue, column};
use itertools::Itertools;

use super::number::is_digits;
use super::role::Role;

/// A column whose name has one of these words holds names, and not quantities.
const WORDS_FOR_A_VERSION: [&str; 14] = [
    "version", "ver", "release", "revision", "rev", "driver", "firmware", "fw", "bios", "linux", "commit",
    "sha", "hash", "build",
];
/// The length of git's shortest hashes.
const SHORT_HASH: usize = 7;
/// A float holds no more digits than this exactly.
const EXACT_DIGITS: usize = 15;

/// Whether a column's cells must be kept as they are written. `mark` is the file's decimal mark.
pub(super) fn are_in<'a>(name: &str, mut cells: impl Iterator<Item = &'a str> + Clone, mark: char) -> bool {
    let names_hardware = [column::CPU, column::NIC].contains(&catalogue::without_host(name));
    if Role::of(name) != Role::Unknown && !names_hardware {
        return false;
    }
    name.split(['_', '.']).any(|word| WORDS_FOR_A_VERSION.contains(&word))
        || has_meaningful_zero(cells.clone(), mark)
        || cells.any(is_identifier)
}

/// A quantity is padded with zeros only to give all cells as many decimals, or as in `2.0`.
fn has_meaningful_zero<'a>(cells: impl Iterator<Item = &'a str> + Clone, mark: char) -> bool {
    let numbers = cells.filter_map(move |text| text.split_once(mark));
    let mut decimals =
        numbers.filter(|(whole, rest)| is_digits(whole) && is_digits(rest)).map(|(_, rest)| rest);
    !decimals.clone().map(str::len).all_equal()
        && decimals.any(|digits| digits.ends_with('0') && !digits.trim_end_matches('0').is_empty())
}

/// Whether this reads as a number, but not as anyone would write one: `0012345`, or `12345e6`.
fn is_identifier(text: &str) -> bool {
    match text.split_once('e') {
        Some((before, after)) => is_digits(before) && is_digits(after) && text.len() >= SHORT_HASH,
        None => is_digits(text) && (text.len() > EXACT_DIGITS || (text.len() > 1 && text.starts_with('0'))),
    }
}
