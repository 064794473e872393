//! What every column means: the factors that an experiment sets, the metrics that a trial measures, and the
//! details that say how it went.
//!
//! Each is declared once, in a table of this folder. That gives its constant in [`crate::column`], its entry
//! here, and its row in the reference pages. The names are public interface.

/// Declares a table in groups. Each line `CONSTANT = "name": entry;` gives a constant and an entry.
macro_rules! table {
    ($table:ident: $type:ty; $($group:expr => { $($constant:ident = $name:literal: $entry:expr;)* })*) => {
        pub(crate) mod names {
            $($(pub const $constant: &str = $name;)*)*
        }

        pub static $table: &[$type] = &[$($($entry.declared_as(names::$constant, $group),)*)*];
    };
}

pub(crate) mod conditions;
pub(crate) mod details;
mod factor;
pub(crate) mod factors;
mod kind;
mod metric;
pub(crate) mod metrics;
#[cfg(test)]
mod tests;
mod unit;
mod workloads;

pub use conditions::{CONDITIONS, Condition, ConditionGroup};
pub use details::{DETAILS, Detail, DetailGroup};
pub use factor::{Factor, FactorGroup, Family, Literal, Scope};
pub use factors::FACTORS;
pub use kind::{CellKind, Kind};
pub use metric::{Better, Metric, MetricGroup, Plausible, Use};
pub use metrics::METRICS;
pub use unit::Unit;
pub use workloads::WorkloadName;

use crate::{GENERATOR_PREFIX, column};

/// Returns a key without its host: `mtu` for `generator.mtu`.
pub fn without_host(key: &str) -> &str {
    key.strip_prefix(GENERATOR_PREFIX).unwrap_or(key)
}

/// Returns the factor that an experiment sets with a key such as `mtu`, `generator.mtu` or `sysctl.vm.swappiness`.
pub fn factor(key: &str) -> Option<&'static Factor> {
    let name = without_host(key);
    let factor = FACTORS.iter().find(|factor| factor.answers_to(name))?;
    (name == key || factor.is_per_host()).then_some(factor)
}

/// Returns the family whose prefix a key has, whether or not the rest is a valid member.
pub fn family_of(key: &str) -> Option<&'static Factor> {
    let name = without_host(key);
    FACTORS.iter().find(|factor| factor.prefix().is_some_and(|prefix| name.starts_with(prefix)))
}

pub fn metric(name: &str) -> Option<&'static Metric> {
    METRICS.iter().find(|metric| metric.name == name)
}

pub fn detail(name: &str) -> Option<&'static Detail> {
    DETAILS.iter().find(|detail| detail.name == name)
}

pub fn condition(name: &str) -> Option<&'static Condition> {
    CONDITIONS.iter().find(|condition| condition.name == name)
}

/// Returns the metrics that serve one purpose, in the catalogue's order.
pub fn metrics_for(purpose: Use) -> impl Iterator<Item = &'static Metric> + Clone {
    METRICS.iter().filter(move |metric| metric.is_for(purpose))
}

/// Returns the metrics that a summary for people shows, each with its heading, from left to right.
pub fn summary_headings() -> Vec<(&'static Metric, &'static str)> {
    let mut shown: Vec<_> = METRICS.iter().filter_map(|metric| Some((metric.heading?, metric))).collect();
    shown.sort_by_key(|((position, _), _)| *position);
    shown.into_iter().map(|((_, heading), metric)| (metric, heading)).collect()
}

/// Returns the metrics that get a chart in a sweep's report, in the order of the charts.
pub fn charted_metrics() -> Vec<&'static Metric> {
    let mut charted: Vec<_> = METRICS.iter().filter(|metric| metric.chart.is_some()).collect();
    charted.sort_by_key(|metric| metric.chart);
    charted
}

/// Returns the names of the flags. A point has a flag if any of its runs has.
pub fn flags() -> impl Iterator<Item = &'static str> + Clone {
    DETAILS.iter().filter(|detail| detail.group == DetailGroup::Flag).map(|detail| detail.name)
}

/// Returns how a column reads on an axis, with its unit. A column without a label goes by its name.
pub fn label(name: &str) -> String {
    let of_factor = || FACTORS.iter().find(|factor| factor.name == name)?.label;
    if let Some(label) = metric(name).and_then(|metric| metric.label).or_else(of_factor) {
        return label.to_owned();
    }
    match Unit::from_ending(name) {
        Some(unit) => format!("{name} ({unit})"),
        None => name.to_owned(),
    }
}

/// Returns a column's unit: the catalogue's, or else the one that its name ends in.
pub fn unit(name: &str) -> Option<Unit> {
    let declared = metric(name).map(|metric| metric.unit).or_else(|| factor(name)?.unit);
    declared.or_else(|| Unit::from_ending(name))
}

/// Returns how the cells of a setting are read from a CSV, or `None` if the name is not known as a setting's.
///
/// A CSV need not come from iommu-lab, so this knows more names than [`factor`] does.
pub fn setting_cell(name: &str) -> Option<CellKind> {
    let plain = without_host(name);
    let factor = FACTORS.iter().find(|factor| factor.name == plain).or_else(|| family_of(name));
    if let Some(factor) = factor {
        Some(factor.cell)
    } else if let Some(cell) = condition(plain).and_then(|condition| condition.cell) {
        Some(cell)
    } else if metric(plain).is_some_and(|metric| metric.is_setting_elsewhere) {
        Some(CellKind::Number)
    } else if plain != name {
        Some(CellKind::Inferred)
    } else {
        None
    }
}

/// Whether a column says what is asked of the DUT. Other settings are what one would choose to meet that.
pub fn is_load(name: &str) -> bool {
    let factor = FACTORS.iter().find(|factor| factor.name == name).or_else(|| family_of(name));
    let is_load_factor = factor.is_some_and(|factor| factor.is_load) && without_host(name) == name;
    is_load_factor || condition(name).is_some_and(|condition| condition.group == ConditionGroup::Load)
}

/// Whether iommu-lab fills in a column of this name, so that a user's own client must not print it.
pub fn is_reserved(name: &str) -> bool {
    detail(name).is_some()
        || metric(name).is_some_and(|metric| metric.is_reserved)
        || [column::PAGE_BYTES, column::TESTBED].contains(&name)
        || name.starts_with(column::LABEL_PREFIX)
        || column::RANGE_ENDINGS.iter().any(|ending| name.ends_with(ending))
}
