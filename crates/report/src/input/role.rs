//! What a column is for, as far as its name and its place in the header say.

use std::ops::{Range, RangeInclusive};

use iommu_lab_types::column;

use crate::context;

const METRIC_ENDINGS: [&str; 11] = [
    column::EXPOSURE_KIB,
    "_gbps",
    "_pct",
    "_per_mib",
    "_per_page",
    "_per_s",
    "_per_packet",
    "_us",
    "window_s",
    "slowest_core_ghz",
    "cpu_full_cores",
];
/// NPF puts `y_` before the name of each result.
const METRIC_BEGINNINGS: [&str; 2] = ["iova_reuse_", "y_"];
/// They end like metrics, but were chosen and not measured.
const CHOSEN: [&str; 6] = [
    column::RATE_GBPS,
    column::LINK_GBPS,
    column::SPEED_GBPS,
    column::INDUCED_DROP_PCT,
    "set_pct",
    "offered_requests_per_s",
];
/// The settings that are whole numbers, each with its least value.
const WHOLE_NUMBERS: [(&str, u32); 19] = [
    (column::MTU, 68),
    (column::FLOWS, 1),
    (column::RX_RING, 1),
    (column::TX_RING, 1),
    (column::QUEUES, 1),
    (column::CORES, 1),
    (column::BULK_FLOWS, 0),
    (column::PACKET_BYTES, 28),
    (column::MAPPING_KIB, 4),
    (column::POOL_HUGEPAGES, 0),
    (column::PAGE_BYTES, 64),
    ("hugepages", 0),
    ("block_bytes", 128),
    ("value_bytes", 1),
    ("file_bytes", 1),
    ("message_bytes", 1),
    ("pipeline", 1),
    ("queue_depth", 1),
    ("size_bytes", 1),
];
/// The settings whose values are iommu-lab's own words, which are in lower case.
const NAMED: [&str; 10] = [
    column::IOMMU,
    column::DIRECTION,
    column::WORKLOAD,
    column::DPDK_DRIVER,
    "protocol",
    "pacing",
    "reset",
    "numa",
    "irq_affinity",
    "congestion",
];
/// The remaining factors, and what a fit tells machines apart by.
const OTHER_SETTINGS: [&str; 15] = [
    column::KERNEL,
    "cmdline",
    "lro",
    "gro",
    "tso",
    "pause",
    "ddio",
    "core_ghz",
    "uncore_ghz",
    "smt",
    "arfs",
    "moderation",
    "ecn",
    "cpu",
    "nic",
];
/// What follows these is a host's or a user's own name for something.
pub(super) const FAMILIES: [&str; 5] = ["sysctl.", "module.", "param.", "private_flag.", "feature."];
const NOTES: [&str; 32] = [
    "",
    column::BOTTLENECK,
    column::BOTTLENECK_EVIDENCE,
    column::BOOTS,
    column::CAUTIONS,
    column::BASELINE,
    column::KERNEL_RELEASE,
    column::ATTEMPTS,
    column::RETRIED_AFTER,
    column::TOOL_LIMITED,
    column::FOREIGN_LOAD,
    column::SOURCE,
    column::STATUS,
    column::REASON,
    column::M_SOURCE,
    column::COUNTERS,
    column::GENERATOR_IOMMU,
    column::POINT,
    column::RUNS,
    column::BOOT_ID,
    column::STARTED_AT,
    column::WARNINGS,
    "boot_method",
    "cycles_source",
    "provenance",
    column::REFERENCE,
    "note",
    "notes",
    "comment",
    "comments",
    "date",
    "timestamp",
];
const WORDS_FOR_A_RUN: [&str; 10] =
    ["run", "repeat", "trial", "rep", "repetition", "replicate", "iteration", "iter", "round", "sample"];
const WORDS_FOR_A_NUMBER: [&str; 7] = ["index", "idx", "id", "no", "nr", "num", "number"];
const WORDS_FOR_A_ROW: [&str; 3] = ["row", "test", "record"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Setting,
    Metric,
    /// What a summary derives from a metric, such as its `_min`.
    Range,
    /// It tells the runs of a point apart.
    RunCounter,
    /// It says something of the whole run.
    Context,
    Note,
    /// The name does not say. It is a setting unless the rows show otherwise.
    Unknown,
}

impl Role {
    pub fn of(name: &str) -> Self {
        let is_ranged = |ending: &&str| name.strip_suffix(ending).is_some_and(is_measured);
        if context::COLUMNS.contains(&name) {
            Self::Context
        } else if NOTES.contains(&name) || counts_rows(name) {
            Self::Note
        } else if counts_runs(name) {
            Self::RunCounter
        } else if column::OF_THE_WALL.contains(&name) || column::RANGE_ENDINGS.iter().any(is_ranged) {
            Self::Range
        } else if is_known_setting(name) {
            Self::Setting
        } else if is_measured(name) {
            Self::Metric
        } else {
            Self::Unknown
        }
    }

    /// The roles of a whole header. In a table of iommu-lab's own, the place of a column tells a
    /// workload's own metric, such as `qps`, from a setting.
    pub fn of_all(names: &[String], holds_numbers: impl Fn(usize) -> bool) -> Vec<Self> {
        let place_of = |wanted: &str| names.iter().position(|name| name == wanted);
        let between = |first: &str, last: &str| -> Range<usize> {
            place_of(first).zip(place_of(last)).map_or(0..0, |(first, last)| first + 1..last)
        };
        let is_ours = is_our_table(names);
        let (metrics, details) =
            (between(column::REASON, column::M_SOURCE), between(column::M_SOURCE, column::POINT));
        let role = |(place, name): (usize, &String)| {
            let by_name = Self::of(name);
            let may_be_measured = by_name == Self::Unknown
                || [column::LINK_GBPS, "offered_requests_per_s"].contains(&name.as_str());
            if !is_ours || !may_be_measured {
                by_name
            } else if metrics.contains(&place) && holds_numbers(place) {
                let is_range = column::RANGE_ENDINGS.iter().any(|ending| name.ends_with(ending));
                if is_range { Self::Range } else { Self::Metric }
            } else if details.contains(&place) && !holds_numbers(place) {
                Self::Note
            } else {
                by_name
            }
        };
        names.iter().enumerate().map(role).collect()
    }

    pub fn is_setting(self) -> bool {
        matches!(self, Self::Setting | Self::Unknown)
    }
}

/// Whether this is the header of a `trials.csv` or a `summary.csv`.
pub(super) fn is_our_table(names: &[String]) -> bool {
    let has = |wanted: &str| names.iter().any(|name| name == wanted);
    [column::SOURCE, column::STATUS, column::REASON, column::M_SOURCE].into_iter().all(has)
        && ((has(column::POINT) && has(column::REPEAT)) || has(column::RUNS))
}

/// A factor's name without its host.
pub(super) fn plain(name: &str) -> &str {
    name.strip_prefix("generator.").unwrap_or(name)
}

/// The values that a whole-number setting can have; `None` for any other column.
pub(super) fn whole_range(name: &str) -> Option<RangeInclusive<u64>> {
    let (name, least) = WHOLE_NUMBERS.iter().find(|(known, _)| *known == plain(name))?;
    // Loopback has the largest MTU.
    Some(u64::from(*least)..=if *name == column::MTU { 65_536 } else { u32::MAX.into() })
}

pub(super) fn is_chosen_number(name: &str) -> bool {
    CHOSEN.contains(&plain(name))
}

pub(super) fn is_named(name: &str) -> bool {
    NAMED.contains(&plain(name)) || name == column::BOTTLENECK
}

pub(super) fn is_of_a_family(name: &str) -> bool {
    FAMILIES.iter().any(|family| plain(name).starts_with(family))
}

/// Whether a name such as `run`, `iteration` or `run_index` numbers the runs of a point.
pub(crate) fn counts_runs(name: &str) -> bool {
    match words(name)[..] {
        [word] => WORDS_FOR_A_RUN.contains(&word) || word == "seed",
        [word, number] => WORDS_FOR_A_RUN.contains(&word) && WORDS_FOR_A_NUMBER.contains(&number),
        _ => false,
    }
}

/// pandas calls a saved index `Unnamed: 0`.
fn counts_rows(name: &str) -> bool {
    match words(name)[..] {
        [word] => WORDS_FOR_A_NUMBER.contains(&word) || word == "row",
        [word, number] => {
            word == "unnamed" || (WORDS_FOR_A_ROW.contains(&word) && WORDS_FOR_A_NUMBER.contains(&number))
        }
        _ => false,
    }
}

fn words(name: &str) -> Vec<&str> {
    name.split(['_', '.']).filter(|word| !word.is_empty()).collect()
}

fn is_known_setting(name: &str) -> bool {
    name != plain(name)
        || OTHER_SETTINGS.contains(&name)
        || NAMED.contains(&name)
        || is_of_a_family(name)
        || is_chosen_number(name)
        || whole_range(name).is_some()
}

fn is_measured(name: &str) -> bool {
    let looks_measured = METRIC_BEGINNINGS.iter().any(|beginning| name.starts_with(beginning))
        || METRIC_ENDINGS.iter().any(|ending| name.ends_with(ending));
    looks_measured && name == plain(name) && !is_of_a_family(name)
}
