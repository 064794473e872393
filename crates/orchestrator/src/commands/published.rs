//! The papers' points that the bundled experiments repeat, from experiments/published.

use std::path::Path;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use iommu_lab_analysis::{Dataset, DatasetBuilder, RunContext, Traces};
use iommu_lab_types::{Metrics, Seconds, Settings, Source, TrialRecord, Value, catalogue, column, describe};
use itertools::Itertools;
use serde::Serialize;

use crate::config::{Overrides, bundled_experiment};
use crate::factor;

const VALIDATION: &str = include_str!("../../../../experiments/published/validation.csv");
/// These are iommu-lab's own figures from the guests. Only `validate` uses them.
const GUESTS: &str = include_str!("../../../../experiments/emulated/guests.csv");
const CURVES: &str = include_str!("../../../../experiments/published/curves.csv");

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Role {
    Calibration,
    /// This also stands for every point that the simulator is not judged on.
    HeldOut,
}

#[derive(Debug, Serialize)]
pub struct Published {
    pub experiment: String,
    pub preset: String,
    /// The factors that tell it from the experiment's other points.
    pub settings: Settings,
    /// Its time, if it is a sample of a time series.
    pub time_s: Option<Seconds>,
    pub role: Role,
    pub source: Source,
    pub reference: String,
    #[serde(rename = "published")]
    pub metrics: Metrics,
}

/// Returns the points that the simulator is judged on.
pub fn points() -> Result<Vec<Published>> {
    Ok([read(VALIDATION)?, read(GUESTS)?].into_iter().flatten().collect())
}

/// Returns an experiment's points, with the settings that it holds constant. They are those of `machine` if it
/// has any, and otherwise those of every machine. Where a paper shows a point twice, its first figure counts.
pub fn dataset(experiment: &str, machine: Option<&str>) -> Result<Option<Dataset>> {
    let mut points = [VALIDATION, CURVES]
        .into_iter()
        .map(read)
        .flatten_ok()
        .filter_ok(|point| point.experiment == experiment)
        .collect::<Result<Vec<_>>>()?;
    if points.is_empty() {
        return Ok(None);
    } else if points.iter().any(|point| Some(point.preset.as_str()) == machine) {
        points.retain(|point| Some(point.preset.as_str()) == machine);
    }
    let factors = bundled_experiment(Path::new(experiment), &Overrides::default())?.factors;
    let held: Settings = factors
        .into_iter()
        .filter_map(|(key, values)| Some((key, values.into_iter().exactly_one().ok()?)))
        .collect();
    let mut merged: IndexMap<String, (TrialRecord, Traces)> = IndexMap::new();
    for Published { preset, settings, time_s, reference, metrics, .. } in points {
        let mut all = held.clone();
        all.extend(settings.into_iter().chain([(column::MACHINE_NAME.into(), Value::Text(preset))]));
        all.sort_keys();
        let (record, traces) = merged
            .entry(describe(&all))
            .or_insert_with(|| (TrialRecord::of(all, Source::Published), Traces::default()));
        // A chart can draw on several figures of the paper, so it names the paper alone.
        let paper = reference
            .split(" Figure")
            .next()
            .and_then(|text| text.split(" Table").next())
            .unwrap_or_default();
        record.details.insert(column::REFERENCE.into(), paper.into());
        record.observed.insert(column::PAGE_BYTES.into(), Value::number(iommu_lab_types::PAGE_BYTES));
        for (metric, figure) in metrics {
            match time_s {
                Some(time) => traces.add_sample(&metric, time.0, figure),
                None => _ = record.metrics.entry(metric).or_insert(figure),
            }
        }
    }
    let mut builder = DatasetBuilder::default();
    for (record, traces) in merged.into_values() {
        builder.push(record, traces);
    }
    Ok(Some(builder.finish(&[], RunContext::default())?))
}

fn read(file: &str) -> Result<Vec<Published>> {
    csv::Reader::from_reader(file.as_bytes()).deserialize().map(|row| point(&row?)).collect()
}

fn point(row: &IndexMap<String, String>) -> Result<Published> {
    let text =
        |name: &str| row.get(name).cloned().with_context(|| format!("the published points lack `{name}`"));
    let number = |name: &str| row.get(name)?.parse::<f64>().ok();
    let setting = |(key, text): (&String, &String)| {
        Some((key.clone(), factor::accept(catalogue::factor(key)?.kind, key, &Value::text(text)).ok()?))
    };
    let metrics = row.keys().filter(|name| *name != "time_s" && catalogue::factor(name).is_none());
    Ok(Published {
        experiment: text("experiment")?,
        preset: text("preset")?,
        settings: row.iter().filter_map(setting).collect(),
        time_s: number("time_s").map(Seconds),
        role: row.get("role").map_or(Ok(Role::HeldOut), |role| role.parse())?,
        source: text("source")?.parse()?,
        reference: text("reference")?,
        metrics: metrics.filter_map(|name| Some((name.clone(), number(name)?))).collect(),
    })
}
