//! `iommu-lab validate`.

mod score;
mod text;

use std::path::Path;

use anyhow::{Context, Result};
use iommu_lab_model::median;
use iommu_lab_sim::{CheckedPoints, Outcome, Scenario, preset_text, simulate};
use iommu_lab_types::{Metrics, Seconds, Settings, column, describe};
use itertools::Itertools;
use rayon::prelude::*;
use score::{Comparison, Score};
use serde::Serialize;

use crate::base::diagnostic::Diagnostic;
use crate::base::error::{bad_input, unsupported};
use crate::base::ui;
use crate::cli::ValidateArgs;
use crate::commands::published::{self, Published};
use crate::config::{Overrides, SimulatedMachine, bundled_experiment};
use crate::plan::Plan;
use crate::testbed::{Choice, sim};

#[derive(Serialize)]
struct Report<'a> {
    points: &'a [Comparison],
    errors: &'a [Score],
    /// What `presets/checked.jsonl` holds.
    checked: &'a [CheckedPoints],
}

pub fn run(args: &ValidateArgs) -> Result<()> {
    let own = match args.testbed.as_deref().map(|path| Choice::of(Some(path))).transpose()?.flatten() {
        Some(Choice::Lab(_)) => {
            return Err(bad_input("`validate` is for the simulator; name sim:PRESET or sim:FILE"));
        }
        Some(Choice::Sim(machine)) => Some(*machine),
        None => None,
    };
    let mut comparisons = Vec::new();
    let mut checked = Vec::new();
    for ((name, preset), points) in &chosen(args, own.as_ref())?
        .into_iter()
        .chunk_by(|point| (point.experiment.clone(), point.preset.clone()))
    {
        let machine = own.clone().map_or_else(|| SimulatedMachine::preset(&preset), Ok)?;
        ui::note(format_args!("simulating {name} as {}", machine.name));
        let sweep = compare(&name, &machine, points.collect())?;
        checked.push(score::checked(&sweep));
        comparisons.extend(sweep);
    }
    let scores = score::scores(&comparisons);
    if args.json {
        ui::result(serde_json::to_string_pretty(&Report {
            points: &comparisons,
            errors: &scores,
            checked: &checked,
        })?)
    } else {
        ui::result(text::render(&comparisons, &scores))
    }
}

fn chosen(args: &ValidateArgs, own: Option<&SimulatedMachine>) -> Result<Vec<Published>> {
    let mut points = published::points()?;
    if let Some(SimulatedMachine { name, machine }) = own {
        let preset = preset_text(name).map(|_| name).or(machine.base.as_ref()).ok_or_else(|| {
            bad_input(format!(
                "{name} has no `base`; add base = \"PRESET\" at its top, to say whose points to take"
            ))
        })?;
        points.retain(|point| point.preset.eq_ignore_ascii_case(preset));
    }
    let known = points.iter().map(|point| &point.experiment).unique().collect_vec();
    if let Some(name) = args.experiments.iter().find(|name| !known.contains(name)) {
        let cure = Diagnostic::unknown("experiment", name, &known).cure;
        return Err(bad_input(format!(
            "there are no published points of `{name}` to set this against; {cure}"
        )));
    }
    points.retain(|point| args.experiments.is_empty() || args.experiments.contains(&point.experiment));
    Ok(points)
}

/// Runs the experiment's trials at the published points, with the seeds that `run` gives them.
fn compare(name: &str, machine: &SimulatedMachine, points: Vec<Published>) -> Result<Vec<Comparison>> {
    let experiment = bundled_experiment(Path::new(name), &Overrides::default())?;
    let mut plan = Plan::new(&experiment);
    let place = |point: &Published| {
        let is_it =
            |settings: &Settings| point.settings.iter().all(|(key, value)| settings.get(key) == Some(value));
        let places = plan.points.iter().positions(is_it);
        places
            .exactly_one()
            .ok()
            .with_context(|| format!("{name} has no one point {}", describe(&point.settings)))
    };
    let places: Vec<usize> = points.iter().map(place).try_collect()?;
    plan.retain(|trial| places.contains(&trial.point));
    let outcomes = plan.trials().collect_vec().into_par_iter().map(|trial| {
        let scenario = Scenario::of(&machine.machine, &plan.points[trial.point]).map_err(unsupported)?;
        Ok((trial.point, simulate(&scenario, sim::schedule(trial, &experiment))?))
    });
    let outcomes = outcomes.collect::<Result<Vec<_>>>()?;
    let comparison = |(published, place): (Published, usize)| {
        let runs = outcomes.iter().filter(|(point, _)| *point == place);
        let runs = runs.map(|(_, outcome)| figures_at(outcome, published.time_s)).collect_vec();
        let over_runs = |name: &String| {
            Some((name.clone(), median(runs.iter().filter_map(|run| run.get(name).copied()))?))
        };
        let scenario = Scenario::of(&machine.machine, &plan.points[place]);
        let in_force = scenario.map(|scenario| scenario.settings_as_checked()).unwrap_or_default();
        Comparison {
            in_force,
            has_requests: runs.iter().any(|run| run.contains_key(column::REQUESTS_PER_S)),
            simulated: published.metrics.keys().filter_map(over_runs).collect(),
            published,
        }
    };
    Ok(points.into_iter().zip(places).map(comparison).collect())
}

/// A published sample covers the time up to its own.
fn figures_at(outcome: &Outcome, time: Option<Seconds>) -> &Metrics {
    let sample = time.and_then(|time| outcome.series.iter().rfind(|(middle, _)| *middle <= time));
    sample.map_or(&outcome.metrics, |(_, metrics)| metrics)
}
