//! What the workloads' own programs print, as columns. `None` means that the output holds no result.

pub mod custom;
pub mod forwarding;
pub mod latency;
pub mod requests;

use iommu_lab_types::Metrics;

/// Collects figures into metrics. One that is missing, negative or not finite is left out.
fn metrics<'a>(figures: impl IntoIterator<Item = (&'a str, Option<f64>)>) -> Metrics {
    let known = |(name, figure): (&str, Option<f64>)| {
        Some((name.to_owned(), figure.filter(|figure| figure.is_finite() && *figure >= 0.0)?))
    };
    figures.into_iter().filter_map(known).collect()
}

/// Returns the number that follows `label`.
fn number_after(text: &str, label: &str) -> Option<f64> {
    let rest = text.split_once(label)?.1.trim_start();
    rest.split(|c: char| !c.is_ascii_digit() && c != '.').next()?.parse().ok()
}

/// Returns the last complete JSON object that begins a line. Tools print notes before and between them.
fn last_object(text: &str) -> Option<serde_json::Value> {
    let starts = text.rmatch_indices('{').filter(|(at, _)| *at == 0 || text[..*at].ends_with('\n'));
    starts
        .take(8)
        .find_map(|(at, _)| serde_json::Deserializer::from_str(&text[at..]).into_iter().next()?.ok())
}

/// Returns the last few lines that a program printed, joined into one for an error message.
pub fn last_lines(output: &str) -> Option<String> {
    let plain = output.rsplit(['\n', '\r']).map(|line| anstream::adapter::strip_str(line).to_string());
    let mut lines: Vec<String> = plain
        .filter(|line| !line.trim().is_empty())
        .take(3)
        .map(|line| line.trim().chars().take(200).collect())
        .collect();
    lines.reverse();
    lines.dedup();
    (!lines.is_empty()).then(|| lines.join(" / "))
}
