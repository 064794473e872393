//! The points on which a machine was checked, and so how far a simulated figure can be trusted.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use iommu_lab_types::{Facts, Settings, Value, column};
use serde::{Deserialize, Serialize};

use super::{Machine, PRESETS};

/// A line for each experiment that `iommu-lab validate` runs on a preset. A test holds it to that command's output.
const CHECKED: &str = include_str!("../../../../presets/checked.jsonl");
/// The factors that the simulator's figures depend on.
pub const MODELLED: [&str; 27] = [
    column::WORKLOAD,
    column::IOMMU,
    column::KERNEL,
    column::DIRECTION,
    column::MTU,
    column::LRO,
    column::GRO,
    column::TSO,
    column::PAUSE,
    column::RX_RING,
    column::TX_RING,
    column::QUEUES,
    column::CORES,
    column::FLOWS,
    column::RATE_GBPS,
    column::INDUCED_DROP_PCT,
    column::POOL_HUGEPAGES,
    column::PACKET_BYTES,
    column::MAPPING_KIB,
    column::VALUE_BYTES,
    column::SET_PCT,
    column::PIPELINE,
    column::FILE_BYTES,
    column::BLOCK_BYTES,
    column::QUEUE_DEPTH,
    column::DDIO,
    column::CONGESTION,
];
/// Another kernel or direction counts as much as this many other factors, and another workload as much again.
const WEIGHT_OF_A_KIND: usize = 3;

/// The size of the errors on some points, in percent. It reads `median 3.5%, worst 10.1%`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ErrorPct {
    pub median: f64,
    pub worst: f64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CheckedPoints {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub preset: String,
    /// The experiment or the data that they are from.
    pub of: String,
    pub throughput_error: Option<ErrorPct>,
    pub misses_error: Option<ErrorPct>,
    /// Each factor's values. Of a number, they are the least and the most.
    pub factors: BTreeMap<String, Vec<Value>>,
}

/// The section `[calibration]` of a machine's file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Calibration {
    /// The values in which the machine then differed from its base, as `section.key`. They show a later edit.
    pub values: BTreeMap<String, String>,
    pub checked: CheckedPoints,
}

/// What is known of the error at one point.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Standing {
    pub throughput_error: Option<ErrorPct>,
    pub misses_error: Option<ErrorPct>,
    /// Each setting and each of the machine's values that nothing has checked, as `key=value`.
    pub extrapolated: Vec<String>,
}

struct Preset {
    name: &'static str,
    facts: Facts,
    checked: Vec<CheckedPoints>,
}

static ALL_PRESETS: LazyLock<Vec<Preset>> = LazyLock::new(|| {
    let all: Vec<CheckedPoints> =
        CHECKED.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let preset = |(name, text): &(&'static str, &str)| {
        let checked = all.iter().filter(|points| points.preset == *name).cloned().collect();
        Some(Preset { name, facts: Machine::parse(text).ok()?.hardware(), checked })
    };
    PRESETS.iter().filter_map(preset).collect()
});

impl fmt::Display for ErrorPct {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "median {:.1}%, worst {:.1}%", self.median, self.worst)
    }
}

impl ErrorPct {
    /// Takes signed errors. They are rounded to a tenth, as they are shown.
    pub fn of(errors_pct: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut sizes: Vec<f64> = errors_pct.into_iter().map(f64::abs).collect();
        sizes.sort_by(f64::total_cmp);
        let worst = *sizes.last()?;
        let median = sizes[(sizes.len() - 1) / 2].midpoint(sizes[sizes.len() / 2]);
        let [median, worst] = [median, worst].map(|pct| (pct * 10.0).round() / 10.0);
        Some(Self { median, worst })
    }

    /// Returns the larger of each figure. One error can so stand for two metrics, and understate neither.
    pub fn or_larger(self, other: Self) -> Self {
        Self { median: self.median.max(other.median), worst: self.worst.max(other.worst) }
    }
}

/// Returns a factor's value as it is compared. The two iperfs are one workload here, and a factor without a value is `none`.
fn value_in(settings: &Settings, key: &str) -> Value {
    match settings.get(key) {
        Some(name) if matches!(name.as_str(), Some("iperf2" | "iperf3")) => Value::text("iperf"),
        Some(name) if key == column::IOMMU && name.as_str() == Some("passthrough") => Value::text("off"),
        Some(pct)
            if [column::INDUCED_DROP_PCT, column::POOL_HUGEPAGES].contains(&key)
                && pct.as_f64() == Some(0.0) =>
        {
            Value::text("none")
        }
        Some(value) => value.clone(),
        None => Value::text("none"),
    }
}

impl CheckedPoints {
    /// Returns the span of some points, given the settings that were in force at each.
    pub fn spanning(points: &[&Settings]) -> Self {
        let mut factors = BTreeMap::new();
        for key in MODELLED.into_iter().filter(|key| points.iter().any(|point| point.contains_key(*key))) {
            let all: Vec<Value> = points.iter().map(|point| value_in(point, key)).collect();
            let numbers = || all.iter().filter_map(Value::as_f64);
            let ends =
                numbers().reduce(f64::min).into_iter().chain(numbers().reduce(f64::max)).map(Value::number);
            let mut values = Vec::new();
            for value in ends.chain(all.iter().filter(|value| value.as_f64().is_none()).cloned()) {
                if !values.contains(&value) {
                    values.push(value);
                }
            }
            factors.insert(key.to_owned(), values);
        }
        Self { factors, ..Self::default() }
    }

    /// Returns the factors in which a point lies outside of these.
    fn outside(&self, settings: &Settings) -> Vec<&'static str> {
        let is_within = |key: &&str| {
            let value = value_in(settings, key);
            let Some(known) = self.factors.get(*key) else { return value.as_str() == Some("none") };
            let numbers = || known.iter().filter_map(Value::as_f64);
            let is_between =
                |number| numbers().any(|end| end <= number) && numbers().any(|end| end >= number);
            // Without translation, the kernel's way of mapping makes no difference.
            let is_idle = *key == column::KERNEL && value_in(settings, column::IOMMU).as_str() == Some("off");
            is_idle || known.contains(&value) || value.as_f64().is_some_and(is_between)
        };
        MODELLED.into_iter().filter(|key| !is_within(key)).collect()
    }

    fn distance(&self, settings: &Settings) -> usize {
        let weight = |key: &str| match key {
            column::WORKLOAD => WEIGHT_OF_A_KIND * WEIGHT_OF_A_KIND,
            column::KERNEL | column::DIRECTION => WEIGHT_OF_A_KIND,
            _ => 1,
        };
        self.outside(settings).into_iter().map(weight).sum()
    }
}

impl Machine {
    /// Returns its values without its defaults, which are settings.
    pub fn hardware(&self) -> Facts {
        let mut facts = self.facts();
        facts.retain(|name, _| !name.starts_with("defaults."));
        facts
    }

    /// Returns the standing of a point with these settings in force. `self` has the point's `machine.*` applied.
    pub(crate) fn standing(&self, settings: &Settings) -> Standing {
        let own = self.hardware();
        let differing = |reference: &Facts| -> Vec<String> {
            let changed = own.iter().filter(|(name, value)| reference.get(*name) != Some(value));
            changed.map(|(name, value)| format!("{}{name}={value}", column::MACHINE_PREFIX)).collect()
        };
        let is_base =
            |preset: &&Preset| self.base.as_ref().is_some_and(|base| base.eq_ignore_ascii_case(preset.name));
        let preset = match &self.calibration {
            Some(_) => ALL_PRESETS.iter().find(is_base),
            None => ALL_PRESETS.iter().min_by_key(|preset| differing(&preset.facts).len()),
        };
        let mut reference = preset.map(|preset| preset.facts.clone()).unwrap_or_default();
        let checked: Vec<&CheckedPoints> = match &self.calibration {
            Some(calibration) => {
                reference.extend(calibration.values.clone());
                vec![&calibration.checked]
            }
            None => preset.iter().flat_map(|preset| &preset.checked).collect(),
        };
        let nearest = nearest_to(settings, &checked);
        let mut outside = nearest.first().map_or(vec![column::WORKLOAD], |points| points.outside(settings));
        if outside.contains(&column::WORKLOAD) {
            // Another workload's other settings are beside the point.
            outside = vec![column::WORKLOAD];
        }
        let mut extrapolated = differing(&reference);
        extrapolated.extend(outside.iter().map(|key| format!("{key}={}", value_in(settings, key))));

        // Outside its own points, a machine is no better than the simulator is on such points of any.
        let of_any: Vec<_> = ALL_PRESETS.iter().flat_map(|preset| &preset.checked).collect();
        let others = if extrapolated.is_empty() { Vec::new() } else { nearest_to(settings, &of_any) };
        let is_its_kind = |points: &&&CheckedPoints| !points.outside(settings).contains(&column::WORKLOAD);
        let alike = || nearest.iter().chain(&others).filter(is_its_kind);
        // A fit whose own error is not known does not get a better known one further out.
        let error = |of: fn(&CheckedPoints) -> Option<ErrorPct>| {
            let is_known =
                self.calibration.as_ref().is_none_or(|calibration| of(&calibration.checked).is_some());
            alike().filter_map(|points| of(points)).reduce(ErrorPct::or_larger).filter(|_| is_known)
        };
        Standing {
            throughput_error: error(|points| points.throughput_error),
            misses_error: error(|points| points.misses_error),
            extrapolated,
        }
    }
}

fn nearest_to<'a>(settings: &Settings, all: &[&'a CheckedPoints]) -> Vec<&'a CheckedPoints> {
    let distances: Vec<usize> = all.iter().map(|points| points.distance(settings)).collect();
    let least = distances.iter().min();
    all.iter()
        .zip(&distances)
        .filter(|(_, distance)| Some(*distance) == least)
        .map(|(points, _)| *points)
        .collect()
}
