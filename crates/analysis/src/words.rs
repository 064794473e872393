//! How figures, lists and sources read in a sentence.

use iommu_lab_model::Interval;
use iommu_lab_types::catalogue::{self, Unit};
use iommu_lab_types::{IommuMode, Source, column, significant};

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

/// Returns ` at mtu=1500` or ` at 10 Gbps`, or nothing if there are no settings.
pub(crate) fn at(settings: &str) -> String {
    match settings.split_once('=') {
        Some((column::RATE_GBPS, gbps)) if !gbps.contains(' ') => format!(" at {gbps} Gbps"),
        _ if settings.is_empty() => String::new(),
        _ => format!(" at {settings}"),
    }
}

/// Names one setting as people do: `IOMMU off`, `strict mode` or `mtu=1500`.
pub(crate) fn setting(name: &str, value: &str) -> String {
    match value.parse().ok().filter(|_| name == column::IOMMU) {
        Some(IommuMode::Off) => "IOMMU off".into(),
        Some(IommuMode::Passthrough) => value.into(),
        Some(IommuMode::Lazy | IommuMode::Strict) => format!("{value} mode"),
        None => format!("{name}={value}"),
    }
}

/// Returns a metric as the subject of a sentence, such as `the request rate`.
pub(crate) fn noun(metric: &str) -> String {
    catalogue::metric(metric)
        .and_then(|metric| metric.noun)
        .map_or_else(|| format!("`{metric}`"), String::from)
}

/// Returns a metric's figure with its unit, such as `97.61 Gbps`.
pub(crate) fn amount(metric: &str, number: f64) -> String {
    match catalogue::unit(metric) {
        Some(Unit::Percent) => format!("{}%", figure(number)),
        Some(unit) => format!("{} {unit}", figure(number)),
        None => figure(number),
    }
}

/// Returns `a`, `a and b`, or `a, b and c`.
pub(crate) fn listed(items: &[String]) -> String {
    match items {
        [most @ .., last] if !most.is_empty() => format!("{} and {last}", most.join(", ")),
        _ => items.concat(),
    }
}

pub fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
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
