//! Tells a column of versions or commits from one of quantities. As numbers, 5.1 and 5.10 would be one.

use itertools::Itertools;

use super::role::{self, Role};

/// Words in the name of a column whose values name something.
const WORDS_FOR_A_LABEL: [&str; 14] = [
    "version", "ver", "release", "revision", "rev", "driver", "firmware", "fw", "bios", "linux", "commit",
    "sha", "hash", "build",
];
/// The length of git's shortest hashes.
const SHORT_HASH: usize = 7;
/// A float holds no more digits exactly.
const EXACT_DIGITS: usize = 15;

/// Whether a column's cells must be kept as they are written. `mark` is the file's decimal mark.
pub(super) fn are_in<'a>(name: &str, cells: impl Iterator<Item = &'a str> + Clone, mark: char) -> bool {
    if Role::of(name) != Role::Unknown && !["cpu", "nic"].contains(&role::plain(name)) {
        return false;
    }
    let decimals = cells.clone().filter_map(|text| text.split_once(mark));
    let mut decimals = decimals.filter(|(whole, rest)| is_digits(whole) && is_digits(rest)).map(|it| it.1);
    // A quantity is padded with zeros only to give all cells as many decimals, or as in `2.0`.
    let has_telling_zero = !decimals.clone().map(str::len).all_equal()
        && decimals.any(|digits| digits.ends_with('0') && !digits.trim_end_matches('0').is_empty());
    name.split(['_', '.']).any(|word| WORDS_FOR_A_LABEL.contains(&word))
        || has_telling_zero
        || cells.into_iter().any(is_identifier)
}

/// Whether this reads as a number, but not as one that anyone would write so: `0012345`, or `12345e6`.
fn is_identifier(text: &str) -> bool {
    match text.split_once('e') {
        Some((before, after)) => is_digits(before) && is_digits(after) && text.len() >= SHORT_HASH,
        None => is_digits(text) && (text.len() > EXACT_DIGITS || (text.len() > 1 && text.starts_with('0'))),
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
