//! The input of `fit-model`, `report`, `export` and `compare`: a run's folder or a CSV.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use iommu_lab_analysis::{Anonymiser, Dataset, Filter, Origin, Summary, check_row_limit, read_csv_as};
use iommu_lab_types::{Facts, Source, column};
use itertools::Itertools;

use crate::base::error::bad_input;
use crate::base::{text_file, ui};
use crate::cli::ColumnArgs;
use crate::commands::published;
use crate::measure::watch;
use crate::run::folder::{Manifest, RESULTS, RunFolder, Tables, testbeds};
use crate::testbed::sim;

const CSV_LIMIT_MIB: u64 = 1024;

pub struct Results {
    pub origin: Origin,
    pub dataset: Dataset,
    pub summary: Summary,
    pub folder: Option<RunFolder>,
}

impl Results {
    /// Returns at least one input. With no path, or for a folder of runs, it takes the newest run and says which.
    pub fn load(paths: &[PathBuf], ColumnArgs { renames }: &ColumnArgs) -> Result<Vec<Self>> {
        let ours_twice = renames.iter().map(|(ours, _)| ours).duplicates();
        let theirs_twice = renames.iter().map(|(_, theirs)| theirs).duplicates();
        if let Some(name) = ours_twice.chain(theirs_twice).next() {
            return Err(bad_input(format!("--column names `{name}` twice; keep one")));
        }
        let load = |path: &PathBuf| {
            if path.ends_with("run.json") {
                Self::of_run(&path.with_file_name("."))
            } else if path.is_dir() {
                Self::of_run(path)
            } else {
                Self::of_csv(path, renames)
            }
        };
        let all: Vec<Self> = if paths.is_empty() {
            vec![Self::of_run(Path::new(RESULTS))?]
        } else {
            paths.iter().map(load).try_collect()?
        };
        let is_unused = |theirs: &String| {
            all.iter().all(|input| input.folder.is_some() || input.dataset.unused_renames.contains(theirs))
        };
        match renames.iter().find(|(_, theirs)| is_unused(theirs)) {
            Some((ours, theirs)) => Err(bad_input(format!(
                "--column {ours}={theirs}: no CSV here has a column `{theirs}`; iommu-lab's name goes first, and the file's second"
            ))),
            None => Ok(all),
        }
    }

    pub fn load_one(path: Option<&PathBuf>, columns: &ColumnArgs) -> Result<Self> {
        Self::load(path.map(std::slice::from_ref).unwrap_or_default(), columns)?
            .pop()
            .context("there is no input")
    }

    /// Keeps only the trials that every filter chooses. The files that they came from stay as they are.
    pub fn narrow(&mut self, filters: &[Filter]) -> Result<()> {
        for filter in filters {
            filter.narrow(&mut self.dataset, &self.summary)?;
            self.summary = Summary::of(&self.dataset)?;
        }
        Ok(())
    }

    fn of_csv(file: &Path, renames: &[(String, String)]) -> Result<Self> {
        let name = || file.display().to_string();
        // A pipe can be read only once, so it is copied to a file.
        let copy = (!file.is_file()).then(|| text_file::spool(file, CSV_LIMIT_MIB)).transpose()?;
        let path = copy.as_ref().map_or(file, |copy| copy.path());
        check_row_limit(text_file::open(path, CSV_LIMIT_MIB)?, renames).with_context(name)?;
        let dataset = read_csv_as(&text_file::read(path, CSV_LIMIT_MIB)?, renames).with_context(name)?;
        dataset.notices.iter().for_each(ui::warn);
        Self::of_table(file.file_name().unwrap_or_default().display().to_string(), dataset)
    }

    fn of_table(title: String, dataset: Dataset) -> Result<Self> {
        let origin = Origin { title, description: dataset.credit(), ..Origin::default() };
        Ok(Self { origin, summary: Summary::of(&dataset)?, dataset, folder: None })
    }

    fn of_run(within: &Path) -> Result<Self> {
        let newest = RunFolder::newest_with_a_result(within)?.ok_or_else(|| {
            bad_input(format!(
                "there is no run under {}/; make one with `iommu-lab run`, or name a run's folder or a CSV",
                within.display()
            ))
        })?;
        let folder = RunFolder::open(&newest)?;
        let Tables { dataset, summary, .. } = folder.tables()?;
        if dataset.context.is_unfinished {
            ui::warn(format_args!("{} is unfinished", newest.display()));
        }
        Ok(Self { origin: origin_of(&folder.manifest), dataset, summary, folder: Some(folder) })
    }

    /// Returns the points of the paper that this run's experiment repeats.
    pub fn published(&self) -> Result<Option<Self>> {
        let Some(RunFolder { manifest, .. }) = &self.folder else { return Ok(None) };
        let dataset = published::dataset(&manifest.experiment.name, simulated_machine(manifest))?;
        dataset.map(|dataset| Self::of_table("published".into(), dataset)).transpose()
    }

    /// Leaves the folders out of the repeating command, since a folder's name can be anyone's.
    pub fn shorten_paths(&mut self) {
        if let Some(RunFolder { manifest, .. }) = &self.folder {
            self.origin.command = command(manifest, |path| path.rsplit('/').next().unwrap_or_default());
        }
    }

    /// Takes names and addresses out of the results. The files that they came from stay as they are.
    pub fn anonymise(all: &mut [Self]) -> Result<()> {
        let mut anonymiser = Anonymiser::default();
        for RunFolder { manifest, .. } in all.iter().filter_map(|input| input.folder.as_ref()) {
            for batch in manifest.all_batches() {
                let names = batch
                    .hosts
                    .values()
                    .flat_map(|facts| ["hostname", "disk_serial"].map(|name| facts.get(name)));
                names.flatten().chain(&batch.invocation.logins).for_each(|name| anonymiser.learn(name));
            }
        }
        for Self { origin, dataset, summary, .. } in all {
            anonymiser.dataset(dataset)?;
            anonymiser.origin(origin);
            *summary = Summary::of(dataset)?;
        }
        Ok(())
    }
}

/// Returns the runs in a folder of runs, in the order in which they began. Any other path stands for itself.
pub(super) fn runs_in(path: &Path) -> Result<Vec<PathBuf>> {
    if path.ends_with("run.json") {
        return Ok(vec![path.parent().filter(|folder| folder != &"").unwrap_or(Path::new(".")).to_owned()]);
    }
    if !path.exists() {
        return Err(bad_input(format!(
            "there is no {}; name a folder that `iommu-lab run` wrote",
            path.display()
        )));
    }
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let runs = RunFolder::newest_first(path, |_| true).into_iter().rev().collect_vec();
    if runs.is_empty() {
        return Err(bad_input(format!(
            "there is no run under {}; name a folder that `iommu-lab run` wrote",
            path.display()
        )));
    }
    Ok(runs)
}

fn simulated_machine(manifest: &Manifest) -> Option<&str> {
    manifest.hosts.get(sim::HOST)?.get(sim::MACHINE).map(String::as_str)
}

fn options(manifest: &Manifest) -> Vec<String> {
    let set = manifest.overrides.set.iter().map(|(key, values)| ["--set".into(), format!("{key}={values}")]);
    let unset = manifest.overrides.unset.iter().map(|key| ["--unset".into(), key.clone()]);
    let shard = manifest.experiment.shard.map(|shard| ["--shard".into(), shard.to_string()]);
    set.chain(unset).chain(shard).flatten().collect()
}

/// Returns the command that repeats a run. Each argument that can be a path goes through `shown`.
fn command(manifest: &Manifest, shown: fn(&str) -> &str) -> String {
    if let Some(merge) = manifest.merge.as_ref().filter(|_| manifest.is_only_merged()) {
        let inputs = merge.inputs.iter().map(|input| shown(input).to_owned());
        let factors = merge.factors.iter().flat_map(|key| ["--factor".to_owned(), key.clone()]);
        return format!("iommu-lab merge {} --out DIR", inputs.chain(factors).map(quoted).join(" "));
    }
    if manifest.experiment.factors.contains_key(watch::DEVICE) {
        let words =
            ["iommu-lab watch"].into_iter().chain(manifest.invocation.logins.iter().map(String::as_str));
        return format!("{} --duration {}s", words.format(" "), manifest.experiment.duration().as_secs());
    }
    let experiment = shown(manifest.invocation.experiment.as_deref().unwrap_or(&manifest.experiment.name));
    let by_default = simulated_machine(manifest)
        .filter(|_| manifest.source == Source::Simulated)
        .map(|name| format!("sim:{name}"));
    let testbed = manifest
        .invocation
        .testbed
        .clone()
        .or(by_default)
        .map(|testbed| ["--testbed".into(), shown(&testbed).to_owned()]);
    let words =
        [experiment.to_owned()].into_iter().chain(testbed.into_iter().flatten()).chain(options(manifest));
    format!("iommu-lab run {} --fresh", words.map(quoted).join(" "))
}

fn quoted(word: String) -> String {
    let is_plain = word.chars().all(|c| c.is_alphanumeric() || "-_=,.:/+".contains(c));
    if is_plain { word } else { shlex::try_quote(&word).unwrap_or_default().into_owned() }
}

/// Returns the facts of each host, under its heading. Those of several testbeds are numbered, and begin with their name.
fn host_facts(manifest: &Manifest) -> Vec<(String, Facts)> {
    let batches = manifest.all_batches();
    let testbeds =
        batches.iter().zip(testbeds::names(batches)).unique_by(|(_, name)| name.clone()).collect_vec();
    let mut all = Vec::new();
    for ((batch, name), number) in testbeds.iter().zip(1..) {
        for (host, facts) in &batch.hosts {
            let which = if testbeds.len() > 1 { format!(" {number}") } else { String::new() };
            let heading = match host.as_str() {
                sim::HOST => format!("Simulated machine{which}"),
                "dut" => format!("DUT{which}, as found"),
                _ => format!("Generator{which}, as found"),
            };
            let testbed = (testbeds.len() > 1).then(|| (column::TESTBED.to_owned(), name.clone()));
            all.push((heading, testbed.into_iter().chain(facts.clone()).collect()));
        }
    }
    all
}

fn origin_of(manifest: &Manifest) -> Origin {
    let experiment = &manifest.experiment;
    let run = [
        ("started", manifest.started_at.clone()),
        ("batches", manifest.batches.iter().map(|batch| &batch.started_at).join(", ")),
        ("runs per point", experiment.runs_text()),
        ("boots per point", experiment.boots.to_string()),
        ("warm-up", humantime::format_duration(experiment.warmup()).to_string()),
        ("duration", humantime::format_duration(experiment.duration()).to_string()),
        ("seed", experiment.seed.to_string()),
        ("overrides", options(manifest).join(" ")),
        ("iommu-lab", manifest.iommu_lab_version.clone()),
    ];
    let mut run: Facts = run
        .into_iter()
        .filter(|(_, fact)| !fact.is_empty())
        .map(|(name, fact)| (name.to_owned(), fact))
        .collect();
    run.extend(manifest.all_labels().into_iter().map(|(key, value)| (format!("label {key}"), value)));
    Origin {
        title: experiment.name.clone(),
        description: experiment.description.clone(),
        deviations: experiment.deviations.clone(),
        facts: host_facts(manifest).into_iter().chain([("Run".into(), run)]).collect(),
        command: command(manifest, |path| path),
        narrowed_to: String::new(),
    }
}
