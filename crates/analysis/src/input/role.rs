//! What a column is for. The catalogue knows iommu-lab's own names, and the lists here are for other people's.

use std::ops::Range;

use iommu_lab_types::catalogue::{self, DetailGroup, MetricGroup};
use iommu_lab_types::column;

use super::header::Header;

/// A name that ends in one of these units is a metric's.
const METRIC_ENDINGS: [&str; 7] = ["_gbps", "_pct", "_per_mib", "_per_page", "_per_s", "_per_packet", "_us"];
/// NPF puts this before the name of each result.
const NPF_RESULT_PREFIX: &str = "y_";
const WORDS_FOR_A_NOTE: [&str; 6] = ["note", "notes", "comment", "comments", "date", "timestamp"];
const WORDS_FOR_A_RUN: [&str; 10] =
    ["run", "repeat", "trial", "rep", "repetition", "replicate", "iteration", "iter", "round", "sample"];
const WORDS_FOR_A_NUMBER: [&str; 7] = ["index", "idx", "id", "no", "nr", "num", "number"];
const WORDS_FOR_A_ROW: [&str; 3] = ["row", "test", "record"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Setting,
    Metric,
    /// A figure that a summary derives from a metric, such as its `_min`.
    Derived,
    /// It numbers the runs of a point.
    RunCounter,
    /// It says something of the whole run.
    Context,
    Note,
    /// The name does not say. It is a setting unless the rows show otherwise.
    Unknown,
}

impl Role {
    pub fn of(name: &str) -> Self {
        let detail_group = catalogue::detail(name).map(|detail| detail.group);
        if detail_group == Some(DetailGroup::Run) {
            Self::Context
        } else if is_run_counter(name) {
            Self::RunCounter
        } else if detail_group.is_some()
            || name.is_empty()
            || name.starts_with(column::LABEL_PREFIX)
            || WORDS_FOR_A_NOTE.contains(&name)
            || is_row_counter(name)
        {
            Self::Note
        } else if is_derived(name) {
            Self::Derived
        } else if catalogue::setting_cell(name).is_some() {
            Self::Setting
        } else if is_metric(name) {
            Self::Metric
        } else {
            Self::Unknown
        }
    }

    /// Returns the role of each column. `holds_numbers` says of a column's index whether all its cells are numbers.
    ///
    /// In a table of iommu-lab's own, a column's position tells a workload's own metric, such as `qps`, from a setting.
    pub fn of_all(header: &Header, holds_numbers: impl Fn(usize) -> bool) -> Vec<Self> {
        let between = |first: &str, last: &str| -> Range<usize> {
            header.index_of(first).zip(header.index_of(last)).map_or(0..0, |(first, last)| first + 1..last)
        };
        let is_our_table = header.is_our_table();
        let metrics = between(column::REASON, column::M_SOURCE);
        let details = between(column::M_SOURCE, column::POINT);
        let role = |(index, name): (usize, &String)| {
            let by_name = Self::of(name);
            let is_open = by_name == Self::Unknown || (by_name == Self::Setting && is_measured_by_us(name));
            if !is_our_table || !is_open {
                by_name
            } else if metrics.contains(&index) && holds_numbers(index) {
                if without_range_ending(name).is_some() { Self::Derived } else { Self::Metric }
            } else if details.contains(&index) && !holds_numbers(index) {
                Self::Note
            } else {
                by_name
            }
        };
        header.names.iter().enumerate().map(role).collect()
    }

    pub fn is_setting(self) -> bool {
        matches!(self, Self::Setting | Self::Unknown)
    }

    pub fn is_figure(self) -> bool {
        matches!(self, Self::Metric | Self::Derived)
    }
}

/// Whether a name such as `run`, `iteration` or `run_index` numbers the runs of a point.
pub(crate) fn is_run_counter(name: &str) -> bool {
    match words(name)[..] {
        [word] => WORDS_FOR_A_RUN.contains(&word) || word == "seed",
        [word, number] => WORDS_FOR_A_RUN.contains(&word) && WORDS_FOR_A_NUMBER.contains(&number),
        _ => false,
    }
}

/// Whether a name such as `id` or `row_number` numbers the rows. pandas calls a saved index `Unnamed: 0`.
fn is_row_counter(name: &str) -> bool {
    match words(name)[..] {
        [word] => WORDS_FOR_A_NUMBER.contains(&word) || word == "row",
        [word, number] => {
            word == "unnamed" || (WORDS_FOR_A_ROW.contains(&word) && WORDS_FOR_A_NUMBER.contains(&number))
        }
        _ => false,
    }
}

/// Whether a column of this name, among a table's settings, would be read back as one that iommu-lab knows nothing of.
pub fn is_free_for_a_setting(name: &str) -> bool {
    Role::of(name) == Role::Unknown
}

fn words(name: &str) -> Vec<&str> {
    name.split(['_', '.']).filter(|word| !word.is_empty()).collect()
}

/// Returns `cpu_pct` for `cpu_pct_max`, and `None` for a name without such an ending.
pub(super) fn without_range_ending(name: &str) -> Option<&str> {
    column::RANGE_ENDINGS.iter().find_map(|ending| name.strip_suffix(ending))
}

fn is_derived(name: &str) -> bool {
    catalogue::metric(name).is_some_and(|metric| metric.group == MetricGroup::Wall)
        || without_range_ending(name).is_some_and(is_metric)
}

fn is_metric(name: &str) -> bool {
    let looks_measured =
        name.starts_with(NPF_RESULT_PREFIX) || METRIC_ENDINGS.iter().any(|ending| name.ends_with(ending));
    // A host's setting, such as a sysctl, can end in anything.
    let is_a_hosts_setting = name != catalogue::without_host(name) || catalogue::family_of(name).is_some();
    catalogue::metric(name).is_some() || (looks_measured && !is_a_hosts_setting)
}

/// Whether a run can measure what other tables state as a setting, such as the link's speed. It never measures a factor.
fn is_measured_by_us(name: &str) -> bool {
    is_metric(name) && catalogue::factor(name).is_none()
}
