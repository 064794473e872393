//! Diagnostics that an experiment file and `--set` share.

use iommu_lab_types::{Value, catalogue};

use super::schedule::{COLLECT, ScheduleKey};
use crate::base::diagnostic::Diagnostic;
use crate::factor;

pub fn unknown_factor(key: &str) -> Diagnostic {
    if let Some(("dut" | "generator", name)) = key.split_once('.')
        && catalogue::factor(name).is_some()
    {
        Diagnostic::new(format!("`{key}` is no factor"), format!("write `{name}` without the host"))
    } else if ScheduleKey::find(key).is_some()
        || [COLLECT, "exclude", "metric", "baseline", "simulator"].contains(&key)
    {
        Diagnostic::new(
            format!("`{key}` is no factor"),
            "it belongs at the top of the file, above every [section]",
        )
    } else {
        unknown("factor", key, &factor::keys())
    }
}

/// Suggests the nearest of the `known` keys, or `feature.` before what looks like an ethtool feature.
pub fn unknown(what: &str, key: &str, known: &[String]) -> Diagnostic {
    let mut diagnostic = Diagnostic::unknown(what, key, known);
    let only_has_hyphens_for_underscores = known.contains(&key.replace('-', "_"));
    if !only_has_hyphens_for_underscores && let Some(feature) = factor::as_feature(key) {
        diagnostic.cure = format!("an ethtool feature is written `{feature}`");
    }
    diagnostic
}

pub fn listed_twice(value: &Value) -> Diagnostic {
    Diagnostic::new(format!("`{value}` is listed twice"), "list it once; `runs` repeats each point")
}
