//! The file that `iommu-lab calibrate` writes, and what it prints.

use std::collections::BTreeMap;

use anyhow::Result;
use iommu_lab_analysis::DisplayTable;
use iommu_lab_sim::calibration::Fit;
use iommu_lab_sim::{Calibration, CheckedPoints, ErrorPct};
use iommu_lab_types::{IommuMode, Source, Value, column};
use itertools::{Itertools, chain};

use super::data::Data;
use crate::base::ui;
use crate::config::SimulatedMachine;

/// With a larger median error in throughput, in percent, a fit is called poor.
const POOR_PCT: f64 = 10.0;

/// An error on fewer points than this says little.
const FEW_LEFT_OUT: usize = 3;
/// The factors that matter most among those that data may leave out.
const ASSUMED: [&str; 6] =
    [column::WORKLOAD, column::DIRECTION, column::MTU, column::FLOWS, column::CORES, column::RX_RING];

pub struct Outcome<'a> {
    pub preset: &'a SimulatedMachine,
    pub data: &'a Data,
    pub point_count: usize,
    pub fit: &'a Fit,
}

impl Outcome<'_> {
    pub fn file(&self) -> Result<String> {
        let mut text = self.remarks().iter().map(|remark| format!("# {remark}\n")).join("");
        let description = format!("{} fitted to {}", self.preset.name, self.points());
        text += &format!(
            "base = {}\ndescription = {}\n",
            toml::Value::from(self.preset.name.as_str()),
            toml::Value::from(description)
        );
        let values = self.changed_values();
        let all = toml::Table::try_from(&self.fit.machine)?;
        for (section, names) in &values
            .keys()
            .filter_map(|name| Some((name.split_once('.')?, name)))
            .chunk_by(|((section, _), _)| *section)
        {
            text += &format!("\n[{section}]\n");
            for ((_, key), name) in names {
                let value = all.get(section).and_then(|section| section.get(key)).map(ToString::to_string);
                text += &format!(
                    "{:<31} # {}\n",
                    format!("{key} = {}", value.unwrap_or_default()),
                    self.origin_of(name)
                );
            }
        }
        let mut defaults = self.fit.machine.defaults.clone();
        defaults.retain(|key, value| self.preset.machine.defaults.get(key) != Some(value));
        if !defaults.is_empty() {
            text += &format!("\n[defaults]\n{}", toml::to_string(&defaults)?);
        }
        let mut checked = CheckedPoints { of: self.points(), ..self.fit.checked.clone() };
        // That the simulator agrees with itself says nothing of its error.
        if self.data.source == Some(Source::Simulated) {
            (checked.throughput_error, checked.misses_error) = (None, None);
        }
        let calibration =
            toml::to_string(&BTreeMap::from([("calibration", Calibration { values, checked })]))?;
        Ok(format!(
            "{text}\n# The rest tells a run what the fit covers, so that it can mark an extrapolation.\n{calibration}"
        ))
    }

    pub fn summary(&self) -> String {
        let before = self.preset.machine.hardware();
        let row = |(name, value): (String, String)| {
            vec![
                name.clone(),
                before.get(&name).cloned().unwrap_or_default(),
                value,
                self.origin_of(&name).into(),
            ]
        };
        let rows = self.changed_values().into_iter().map(row).collect_vec();
        let changes = if rows.is_empty() {
            format!("No value differs from {}'s.", self.preset.name)
        } else {
            let header = ["key", &self.preset.name, "now", "how"].map(String::from).into();
            ui::table(&DisplayTable { header, rows })
        };
        format!("{changes}\n\n{}", self.remarks().join("\n"))
    }

    fn changed_values(&self) -> BTreeMap<String, String> {
        let before = self.preset.machine.hardware();
        self.fit
            .machine
            .hardware()
            .into_iter()
            .filter(|(name, value)| before.get(name) != Some(value))
            .collect()
    }

    fn origin_of(&self, name: &str) -> &'static str {
        if self.fit.adjusted.contains(&name) { "fitted" } else { "stated by the data" }
    }

    /// Returns `20 measured points of mtu_sweep`.
    fn points(&self) -> String {
        let source = self.data.source.map(|source| format!("{source} ")).unwrap_or_default();
        format!("{} {source}points of {}", self.point_count, ui::printable(&self.data.title))
    }

    fn remarks(&self) -> Vec<String> {
        let Fit { undecided, left_out, own_error, checked, .. } = self.fit;
        let shown = |error: Option<ErrorPct>| error.map_or("not known".into(), |error| error.to_string());
        let base = &self.preset.name;
        let undecided = (!undecided.is_empty()).then(|| {
            format!(
                "The data does not pin these down to anything else, so they stay as in {base}, and may be wrong: {}.",
                undecided.join(", ")
            )
        });
        let errors = format!(
            "Error on the {left_out} of {} points that were left out of a first fit: throughput {}; misses and M {}.",
            self.point_count,
            shown(checked.throughput_error),
            shown(checked.misses_error)
        );
        let is_poor = |error: &Option<ErrorPct>| error.is_some_and(|error| error.median > POOR_PCT);
        let verdict = if is_poor(own_error) {
            Some("That is a poor fit: something that the simulator lacks may limit this machine.")
        } else {
            (is_poor(&checked.throughput_error) || *left_out < FEW_LEFT_OUT)
                .then_some("These points are too few to show that it predicts others; measure more.")
        };
        let translates = self.data.points.iter().any(|point| {
            point.settings.get(column::IOMMU).and_then(Value::as_name).is_some_and(IommuMode::translates)
        });
        let gap = if !translates {
            Some("No point is translated, so all that it says of the IOMMU is the base's.")
        } else {
            checked.misses_error.is_none().then_some(
                "Without counted misses, what another kernel would bring rests on the base's caches.",
            )
        };
        let is_unstated =
            |key: &String| self.data.points.iter().all(|point| !point.settings.contains_key(key));
        let assumed =
            checked.factors.iter().filter(|(key, _)| ASSUMED.contains(&key.as_str()) && is_unstated(key));
        let assumed = assumed.map(|(key, values)| format!("{key}={}", values.iter().join(","))).join(" ");
        chain!(
            (!assumed.is_empty()).then(|| format!("Assumed, since the data does not say: {assumed}.")),
            undecided,
            [
                format!(
                    "Every other value is {base}'s too. A fitted value is no measurement of the hardware."
                ),
                format!("Error in throughput on the points that it was fitted to: {}.", shown(*own_error)),
                errors
            ],
            chain!(verdict, gap).map(String::from),
        )
        .collect()
    }
}
