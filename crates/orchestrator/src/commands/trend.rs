//! `iommu-lab trend`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use iommu_lab_analysis::trend::{Run, Shift, Trend};
use iommu_lab_analysis::{Filter, Side, Summary, words};
use iommu_lab_report::render_trend;
use iommu_lab_types::{Facts, Source};
use itertools::{Itertools, chain};
use serde::Serialize;

use super::page_file::Page;
use super::results::{Results, runs_in};
use super::{page_file, secrets};
use crate::base::error::bad_input;
use crate::base::ui;
use crate::cli::TrendArgs;

const FILE: &str = "trend.html";
/// The label that the runs go by if they all have it, and no other is named.
const DATE: &str = "date";
const STARTED: &str = "started";

/// What `--json` prints.
#[derive(Serialize)]
struct Answer<'a> {
    headline: String,
    source: Option<Source>,
    /// False if there are too few runs, so that empty lists say nothing.
    can_tell: bool,
    runs: Vec<NamedRun<'a>>,
    metrics: Vec<&'a str>,
    steps: &'a [Shift],
    slides: &'a [Shift],
    warnings: &'a [String],
}

#[derive(Serialize)]
struct NamedRun<'a> {
    run: &'a str,
    label: Option<&'a str>,
}

/// What an input is put in order and named by.
struct Place {
    path: PathBuf,
    started_at: Option<String>,
    labels: Facts,
}

pub fn run(args: &TrendArgs) -> Result<()> {
    let paths: Vec<PathBuf> = args.runs.iter().map(|path| inputs_in(path)).flatten_ok().try_collect()?;
    let paths = paths
        .into_iter()
        .unique_by(|path| path.canonicalize().unwrap_or_else(|_| path.clone()))
        .collect_vec();
    let out = args
        .out
        .as_deref()
        .or((!args.json).then_some(Path::new(FILE)))
        .map(|out| page_file::named_by(out, FILE));
    out.iter().try_for_each(|out| page_file::check(out, &paths, Page::Trend))?;
    let mut all = Results::load(&paths, &args.columns)?;
    secrets::hide(&mut all)?;
    let mut inputs =
        paths.into_iter().zip(all).map(|(path, results)| (Place::of(path, &results), results)).collect_vec();
    narrow(&mut inputs, args)?;
    let key = label_key(&inputs, args.label.as_deref())?;
    put_in_order(&mut inputs, key);
    for metric in &args.metrics {
        let checks = inputs.iter().map(|(_, results)| results.summary.check_metric("--metric", metric));
        checks.reduce(Result::or).unwrap_or(Ok(()))?;
    }

    let runs = inputs.iter().map(|(place, Results { origin, summary, .. })| Run {
        name: place.path.display().to_string(),
        label: key.map_or(place.started_at.as_ref(), |key| place.labels.get(key)).cloned(),
        side: Side { origin, summary },
    });
    let runs = runs.collect_vec();
    let trend = Trend::of(&runs, &args.metrics)?;
    if let Some(out) = &out {
        let experiments = inputs
            .iter()
            .filter(|(_, results)| results.folder.is_some())
            .map(|(_, results)| &results.origin.title);
        let title = Some(experiments.unique().join(", ")).filter(|title| !title.is_empty());
        let title = title.unwrap_or_else(|| words::count(runs.len(), "file"));
        page_file::write(out, &render_trend(&title, &trend, &runs, key.unwrap_or(STARTED))?)?;
    }
    trend.warnings.iter().for_each(ui::warn);
    if args.json {
        return ui::result(serde_json::to_string_pretty(&Answer::of(&trend, &runs))?);
    }
    let findings = chain!(&trend.steps, &trend.slides).map(|shift| shift.text.clone());
    ui::result(chain!([trend.headline()], findings, out.map(|out| out.display().to_string())).join("\n\n"))
}

/// A folder without runs stands for its CSVs, with `build2` before `build10`.
fn inputs_in(path: &Path) -> Result<Vec<PathBuf>> {
    runs_in(path).or_else(|error| {
        let files = path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let csvs =
            files.filter(|file| file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("csv")));
        let csvs = csvs.sorted_by_key(|file| (file.as_os_str().len(), file.clone())).collect_vec();
        if csvs.is_empty() { Err(error) } else { Ok(csvs) }
    })
}

impl Place {
    fn of(path: PathBuf, Results { folder, dataset, .. }: &Results) -> Self {
        let started_at =
            folder.as_ref().map(|folder| folder.manifest.started_at.as_str()).or(dataset.started_at());
        Self { path, started_at: started_at.map(String::from), labels: dataset.labels() }
    }
}

impl<'a> Answer<'a> {
    fn of(trend: &'a Trend, runs: &'a [Run<'_>]) -> Self {
        Self {
            headline: trend.headline(),
            source: trend.source,
            can_tell: trend.can_tell(),
            runs: runs.iter().map(|run| NamedRun { run: &run.name, label: run.label.as_deref() }).collect(),
            metrics: trend.metrics.iter().map(|metric| metric.metric.as_str()).collect(),
            steps: &trend.steps,
            slides: &trend.slides,
            warnings: &trend.warnings,
        }
    }
}

/// Applies `--where`. A run that lacks such points is left without any, and it is an error only if all runs do.
fn narrow(inputs: &mut [(Place, Results)], args: &TrendArgs) -> Result<()> {
    for (key, wanted) in &args.narrowing.filters {
        let mut outcomes = Vec::new();
        for (_, Results { dataset, summary, .. }) in inputs.iter_mut() {
            let outcome = Filter::new(key, wanted).narrow(dataset, summary);
            *summary = if outcome.is_ok() { Summary::of(dataset)? } else { Summary::default() };
            outcomes.push(outcome);
        }
        outcomes.into_iter().reduce(Result::or).unwrap_or(Ok(()))?;
    }
    Ok(())
}

fn label_key<'a>(inputs: &[(Place, Results)], chosen: Option<&'a str>) -> Result<Option<&'a str>> {
    let key = chosen.unwrap_or(DATE);
    match inputs.iter().find(|(place, _)| !place.labels.contains_key(key)) {
        None => Ok(Some(key)),
        Some(_) if chosen.is_none() => Ok(None),
        Some((Place { path, labels, .. }, _)) => {
            let known = if labels.is_empty() { "none".into() } else { labels.keys().join(", ") };
            Err(bad_input(format!(
                "--label {key}: {} has no such label (it has {known}); leave that run or the option out",
                path.display()
            )))
        }
    }
}

/// Goes by the label if that is a number or a date, else by when the runs began, and else as they were named.
fn put_in_order(inputs: &mut [(Place, Results)], key: Option<&str>) {
    if inputs.iter().all(|(place, _)| place.started_at.is_some()) {
        inputs.sort_by_cached_key(|(place, _)| place.started_at.clone());
    }
    let label = |place: &Place| key.and_then(|key| place.labels.get(key)).cloned().unwrap_or_default();
    let is_a_date = |text: String| {
        text.get(..10).is_some_and(|day| day.contains('-') && day.parse::<jiff::civil::Date>().is_ok())
    };
    if inputs.iter().all(|(place, _)| label(place).parse::<i64>().is_ok()) {
        inputs.sort_by_cached_key(|(place, _)| label(place).parse::<i64>().ok());
    } else if inputs.iter().all(|(place, _)| is_a_date(label(place))) {
        inputs.sort_by_cached_key(|(place, _)| label(place));
    }
}
