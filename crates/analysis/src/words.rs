//! How figures, lists and sources read in a sentence.

use iommu_lab_model::Interval;
use iommu_lab_types::{Source, significant};

/// The name of a point whose settings are all empty.
pub(crate) const NO_SETTINGS: &str = "the point without settings";

/// Formats a number to four significant digits.
pub fn figure(number: f64) -> String {
    significant(number, 4)
}

/// Formats a number to a tenth, and never as `-0.0`.
pub(crate) fn tenths(number: f64) -> String {
    format!("{:.1}", (number * 10.0).round() / 10.0 + 0.0)
}

/// Formats a change to a tenth, with `+` before a rise.
pub(crate) fn signed(number: f64) -> String {
    format!("{}{}", if number >= 0.05 { "+" } else { "" }, tenths(number))
}

/// Returns ` (95% interval 1 to 2)`, or nothing if there is no interval or both its ends would read the same.
pub fn within(interval: Option<Interval>, format: fn(f64) -> String) -> String {
    match interval.map(|ends| ends.map(format)) {
        Some([low, high]) if low != high => format!(" (95% interval {low} to {high})"),
        _ => String::new(),
    }
}

/// Returns `1 run` or `2 runs`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Returns ` at mtu=1500`, or nothing if there are no settings.
pub(crate) fn at(settings: &str) -> String {
    if settings.is_empty() { String::new() } else { format!(" at {settings}") }
}

pub fn source(source: Option<Source>) -> String {
    source.map_or_else(|| "source not stated".into(), |source| source.to_string())
}

/// Lists the first `shown` items, and says how many more there are.
pub fn some_of(items: &[String], shown: usize) -> String {
    if items.len() <= shown {
        items.join("; ")
    } else {
        format!("{}; and {} more", items[..shown].join("; "), items.len() - shown)
    }
}
