//! Reads the values of options. An error says what was expected.

use std::time::Duration;

use iommu_lab_report::export::Format;
use iommu_lab_types::catalogue::{self, Kind};
use iommu_lab_types::{Value, column};
use itertools::Itertools;
use strum::VariantNames;

use crate::factor;
use crate::shell::Destination;
use crate::testbed::vm::GuestKind;

const DAY_S: f64 = 86_400.0;

pub(super) fn key_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

/// Takes `server` for `vm:server`, since the command has already said `vm`.
pub(super) fn guest_kind(text: &str) -> Result<GuestKind, String> {
    GuestKind::named(&format!("vm:{text}")).or_else(|_| GuestKind::named(text))
}

pub(super) fn destination(text: &str) -> Result<Destination, String> {
    text.parse().map_err(|diagnostic: crate::base::diagnostic::Diagnostic| diagnostic.cure)
}

pub(super) fn watch_duration(text: &str) -> Result<Duration, String> {
    duration(text, Kind::Duration { min: 1.0, max: DAY_S })
}

pub(super) fn wait_duration(text: &str) -> Result<Duration, String> {
    duration(text, Kind::Duration { min: 0.0, max: 30.0 * DAY_S })
}

pub(super) fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = key_value(text)?;
    if value.trim().is_empty() || value.contains(char::is_control) {
        return Err("a label's value is one line of text, and is not empty");
    }
    Ok((label_key(&key)?, value.trim().to_owned()))
}

/// A key becomes part of a column's name, so it is spelt as those are.
pub(super) fn label_key(text: &str) -> Result<String, &'static str> {
    let key = text.trim().to_ascii_lowercase().replace('-', "_");
    let is_word = key.starts_with(|c: char| c.is_ascii_alphabetic())
        && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_word { Ok(key) } else { Err("a label's key is a word of letters, digits and _, such as commit") }
}

/// Reads `METRIC=PCT`, or a bare percentage of throughput.
pub(super) fn limit(
    text: &str,
    read_pct: fn(&str) -> Result<f64, &'static str>,
) -> Result<(String, f64), &'static str> {
    let (metric, pct) = text.split_once('=').unwrap_or((column::THROUGHPUT_GBPS, text));
    // A client of the user's own can print a metric in any letter case.
    let known = catalogue::metric(&metric.trim().to_ascii_lowercase()).map(|metric| metric.name);
    Ok((known.unwrap_or(metric.trim()).to_owned(), read_pct(pct)?))
}

pub(super) fn two_kernels(text: &str) -> Result<(String, String), &'static str> {
    let names = text.split(',').map(|name| name.trim().to_owned()).filter(|name| !name.is_empty());
    names.collect_tuple().ok_or("name two kernels, as in stock,mine")
}

fn duration(text: &str, kind: Kind) -> Result<Duration, String> {
    let seconds =
        factor::accept(kind, "duration", &Value::text(text)).map_err(|diagnostic| diagnostic.cure)?;
    Ok(Duration::from_secs_f64(seconds.as_f64().unwrap_or_default()))
}

pub(super) fn not_negative(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|number| (0.0..1e12).contains(number))
        .ok_or("expected a number that is 0 or more")
}

/// A number up to 1 needs its percent sign, since a bare 0.05 could also mean a share.
pub(super) fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = not_negative(text.trim().trim_end_matches('%').trim_end()).ok();
    let is_unambiguous = |pct: &f64| *pct < 100.0 && (text.contains('%') || *pct == 0.0 || *pct > 1.0);
    number.filter(is_unambiguous).ok_or("expected a percentage under 100 with its sign, such as 5%")
}

/// A cost in CPU or latency can be several times the baseline, so a budget may pass 100%.
pub(super) fn budget(text: &str) -> Result<f64, &'static str> {
    let with_sign = text.trim().strip_suffix('%').and_then(|number| not_negative(number.trim_end()).ok());
    with_sign.or_else(|| percentage(text).ok()).ok_or("expected a percentage with its sign, such as 5%")
}

pub(super) fn format(text: &str) -> Result<Format, String> {
    text.trim()
        .trim_start_matches('.')
        .parse()
        .map_err(|_| format!("the formats are {}", Format::VARIANTS.join(", ")))
}

pub(super) fn positive(text: &str) -> Result<f64, &'static str> {
    not_negative(text).ok().filter(|number| *number > 0.0).ok_or("expected a number above 0")
}
