//! The input of `fit-model` and `report`: a run's folder or a CSV.

use std::path::Path;

use anyhow::{Context, Result};
use iommu_lab_report::{Dataset, Origin, Summary, read_csv};
use iommu_lab_types::Facts;
use itertools::Itertools;

use crate::run_folder::{RESULTS, RunFolder};
use crate::testbed::sim;
use crate::trouble::bad_input;
use crate::{text_file, ui};

const CSV_LIMIT_MIB: u64 = 1024;

pub struct Results {
    pub origin: Origin,
    pub dataset: Dataset,
    pub summary: Summary,
    pub folder: Option<RunFolder>,
}

impl Results {
    /// With no path, or a folder of runs, takes the newest run and says which.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let path = path
            .map(|path| if path.ends_with("run.json") { path.with_file_name(".") } else { path.to_owned() });
        if let Some(file) = path.as_ref().filter(|path| !path.is_dir()) {
            let dataset = read_csv(&text_file::read(file, CSV_LIMIT_MIB)?)
                .with_context(|| file.display().to_string())?;
            dataset.warnings.iter().for_each(ui::warn);
            let origin = Origin {
                title: file.file_name().unwrap_or_default().display().to_string(),
                description: dataset.credit(),
                ..Origin::default()
            };
            return Ok(Self { origin, summary: Summary::of(&dataset)?, dataset, folder: None });
        }
        let within = path.unwrap_or(RESULTS.into());
        let newest = RunFolder::newest_under(&within, |_| true).ok_or_else(|| {
            bad_input(format!(
                "there is no run under {}/; make one with `iommu-lab run`, or name a run's folder or a CSV",
                within.display()
            ))
        })?;
        if newest != within {
            ui::note(format_args!("using the newest run, {}", newest.display()));
        }
        let folder = RunFolder::open(&newest)?;
        let trials = folder.trials()?;
        if trials.len() < folder.manifest.planned_trials {
            ui::warn(format_args!("{} is unfinished", newest.display()));
        }
        let (dataset, summary) = folder.tables(&trials)?;
        Ok(Self { origin: origin_of(&folder), dataset, summary, folder: Some(folder) })
    }
}

fn origin_of(RunFolder { manifest, .. }: &RunFolder) -> Origin {
    let (experiment, overrides) = (&manifest.experiment, &manifest.overrides);
    let set = overrides.set.iter().map(|(key, values)| format!("--set {key}={values}"));
    let run = [
        ("started", manifest.started_at.clone()),
        ("runs per point", experiment.runs.to_string()),
        ("boots per point", experiment.boots.to_string()),
        ("warm-up", humantime::format_duration(experiment.warmup()).to_string()),
        ("duration", humantime::format_duration(experiment.duration()).to_string()),
        ("overrides", set.chain(overrides.unset.iter().map(|key| format!("--unset {key}"))).join(" ")),
        ("iommu-lab", manifest.iommu_lab_version.clone()),
    ];
    let run: Facts = run
        .into_iter()
        .filter(|(_, fact)| !fact.is_empty())
        .map(|(name, fact)| (name.to_owned(), fact))
        .collect();
    let heading = |host: &str| match host {
        sim::HOST => "Simulated machine".to_owned(),
        "dut" => "DUT, as found".into(),
        _ => "Generator, as found".into(),
    };
    let hosts = manifest.hosts.iter().map(|(host, facts)| (heading(host), facts.clone()));
    Origin {
        title: experiment.name.clone(),
        description: experiment.description.clone(),
        deviations: experiment.deviations.clone(),
        facts: hosts.chain([("Run".into(), run)]).collect(),
    }
}
