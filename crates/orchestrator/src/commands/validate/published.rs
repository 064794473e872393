//! The papers' points, as experiments/published/validation.csv holds them.

use anyhow::{Context, Result};
use indexmap::IndexMap;
use iommu_lab_types::{Metrics, Seconds, Settings, Value};
use serde::Serialize;

use super::score::TARGETS;
use crate::factor;

const FILE: &str = include_str!("../../../../../experiments/published/validation.csv");

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Role {
    Calibration,
    HeldOut,
}

#[derive(Debug, Serialize)]
pub struct Published {
    pub experiment: String,
    pub preset: String,
    /// The factors that tell it from the experiment's other points.
    pub settings: Settings,
    /// For a sample of a series.
    pub time_s: Option<Seconds>,
    pub role: Role,
    pub reference: String,
    #[serde(rename = "published")]
    pub metrics: Metrics,
}

pub fn points() -> Result<Vec<Published>> {
    csv::Reader::from_reader(FILE.as_bytes()).deserialize().map(|row| point(&row?)).collect()
}

fn point(row: &IndexMap<String, String>) -> Result<Published> {
    let text =
        |name: &str| row.get(name).cloned().with_context(|| format!("the published points lack `{name}`"));
    let number = |name: &str| row.get(name)?.parse::<f64>().ok();
    let setting = |(key, text): (&String, &String)| {
        Some((key.clone(), factor::find(key)?.kind.accept(key, &Value::text(text)).ok()?))
    };
    Ok(Published {
        experiment: text("experiment")?,
        preset: text("preset")?,
        settings: row.iter().filter_map(setting).collect(),
        time_s: number("time_s").map(Seconds),
        role: text("role")?.parse()?,
        reference: text("reference")?,
        metrics: TARGETS.iter().filter_map(|it| Some((it.metric.to_owned(), number(it.metric)?))).collect(),
    })
}
