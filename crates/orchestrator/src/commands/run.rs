//! `iommu-lab run`.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use iommu_lab_types::{Facts, Source, Status, TrialRecord, describe};
use itertools::Itertools;

use crate::cli::RunArgs;
use crate::config::{Experiment, Overrides, load_experiment};
use crate::plan::{Pace, Plan};
use crate::run_folder::{Manifest, RESULTS, RunFolder, timestamped};
use crate::runner::Runner;
use crate::testbed::vm::Guests;
use crate::testbed::{Choice, Hosts, Testbed};
use crate::trouble::{Trouble, bad_input};
use crate::{interrupt, ui};

const MAX_LISTED_BOOTS: usize = 20;

struct Run {
    experiment: Experiment,
    overrides: Overrides,
    /// The trials that are still to do.
    plan: Plan,
    pace: Pace,
    out: Option<PathBuf>,
    /// Set from the start when resuming, and otherwise once the testbed has proved usable.
    folder: Option<RunFolder>,
}

pub async fn run(args: RunArgs) -> Result<()> {
    let overrides = Overrides { set: args.set, unset: args.unset };
    let experiment = load_experiment(&args.experiment, &overrides)?;
    let choice = Choice::of(args.testbed.testbed.as_deref())?;
    let (plan, pace) = (Plan::new(&experiment), Choice::pace(choice.as_ref()));
    let mut run = Run { experiment, overrides, plan, pace, out: args.out, folder: None };
    if args.dry_run {
        return ui::result(run.outline());
    }
    let choice = Choice::require(choice)?;
    run.find_earlier(args.fresh, args.retry_failed)?;
    if let Some(folder) = &run.folder {
        let stands = |trial: &TrialRecord| !args.retry_failed || trial.status != Status::Failed;
        let done: HashSet<String> =
            folder.trials()?.into_iter().filter(stands).map(|trial| trial.id).collect();
        run.plan.retain(|trial| !done.contains(&trial.id));
        if run.plan.groups.is_empty() {
            ui::note(format_args!("{} is finished; --fresh runs it anew", folder.path.display()));
            return conclude(folder);
        }
        ui::note(format_args!("resuming {}", folder.path.display()));
    }
    ui::note(run.outline());

    interrupt::listen()?;
    let guests;
    let mut hosts = match choice {
        Choice::File(config) => Hosts::over_ssh(*config, None).await?,
        Choice::Vm => {
            guests = Guests::for_one_run().await?;
            Hosts::over_ssh(guests.config()?, Some(guests.trace())).await?
        }
    };
    let ran = run.execute(&mut hosts).await;
    let restored = hosts.restore().await;
    let concluded = run.folder.as_ref().map_or(Ok(()), conclude);
    if ran.as_ref().is_err_and(|error| matches!(Trouble::of(error), Some(Trouble::Interrupted)))
        && run.folder.is_some()
    {
        ui::note("the same command resumes the run");
    }
    // The first error decides the exit status, and none goes unsaid.
    let mut errors = [ran, restored, concluded].into_iter().filter_map(Result::err);
    let first = errors.next();
    errors.for_each(|error| ui::error(&error));
    first.map_or(Ok(()), Err)
}

impl Run {
    fn outline(&self) -> String {
        let Self { experiment, plan, pace, .. } = self;
        let (trials, reboots) = (plan.trials().count(), plan.reboots());
        let (swept, held): (Vec<_>, Vec<_>) =
            experiment.factors.iter().partition(|(_, values)| values.len() > 1);
        let listed = |factors: Vec<(&String, &Vec<_>)>| {
            factors.iter().map(|(key, values)| format!("{key}={}", values.iter().join(","))).join(" ")
        };
        let [warmup, duration] = [experiment.warmup(), experiment.duration()].map(humantime::format_duration);
        let mut boots = plan
            .groups
            .iter()
            .filter(|group| !group.reboots.is_empty())
            .map(|group| describe(&group.boot))
            .filter(|boot| !boot.is_empty());
        let order = boots.by_ref().take(MAX_LISTED_BOOTS).join("; ") + boots.next().map_or("", |_| "; ...");
        let guess =
            if reboots > 0 { format!(", at {} a reboot", ui::roughly(pace.reboot)) } else { String::new() };
        let lines = [
            ("experiment", experiment.name.clone()),
            ("sweep", listed(swept)),
            ("constant", listed(held)),
            (
                "trials",
                format!(
                    "{trials} ({} points, {} runs each; {warmup} warm-up, {duration} measured)",
                    plan.points.len(),
                    experiment.runs
                ),
            ),
            ("reboots", if reboots > 0 { format!("{reboots} (the last restores)") } else { "0".into() }),
            ("boot order", order),
            ("expected time", format!("{}{guess}", ui::roughly(pace.expect(experiment, trials, reboots)))),
        ];
        ui::pairs(&lines.into_iter().filter(|(_, text)| !text.is_empty()).collect_vec())
    }

    fn results(&self) -> PathBuf {
        Path::new(RESULTS).join(&self.experiment.name)
    }

    /// Looks for the run to resume, and makes sure that nothing else is in the way.
    fn find_earlier(&mut self, fresh: bool, retry_failed: bool) -> Result<()> {
        let Some(out) = &self.out else {
            let newest = RunFolder::newest_under(&self.results())
                .filter(|_| !fresh)
                .map(|path| RunFolder::open(&path))
                .transpose()?;
            let Some(newest) = newest else { return Ok(()) };
            if retry_failed || newest.trials()?.len() < newest.manifest.planned_trials {
                match self.experiment.changes_from(&newest.manifest.experiment).join("; ") {
                    changes if changes.is_empty() => self.folder = Some(newest),
                    changes => ui::note(format_args!(
                        "{} cannot be resumed, since the experiment has changed ({changes}); starting anew",
                        newest.path.display()
                    )),
                }
            }
            return Ok(());
        };
        if !RunFolder::exists(out) {
            let is_draft = |name: &std::ffi::OsStr| name.to_string_lossy().starts_with("run.json.");
            let is_in_use = out
                .read_dir()
                .map_or(out.exists(), |entries| entries.flatten().any(|entry| !is_draft(&entry.file_name())));
            return if is_in_use {
                Err(bad_input(format!(
                    "{} holds something other than a run; give --out a new or empty folder",
                    out.display()
                )))
            } else {
                Ok(())
            };
        }
        if !fresh {
            let earlier = RunFolder::open(out)?;
            let changes = self.experiment.changes_from(&earlier.manifest.experiment);
            refuse_to_mix(&earlier, "experiment", &changes)?;
            self.folder = Some(earlier);
        }
        Ok(())
    }

    async fn execute(&mut self, testbed: &mut dyn Testbed) -> Result<()> {
        testbed.prepare(&self.plan).await?;
        if let Some(earlier) = &self.folder {
            refuse_to_mix(earlier, "testbed", &changed_facts(&earlier.manifest.hosts, &testbed.facts()))?;
        }
        let objections = testbed.screen(&self.plan, &self.experiment).await?;
        let folder = match self.folder.take() {
            Some(earlier) => earlier,
            None => self.create_folder(testbed)?,
        };
        let folder = self.folder.insert(folder);
        let _lock = folder.lock()?;
        Runner::run(testbed, folder, &self.plan, &objections, self.pace).await
    }

    fn create_folder(&self, testbed: &dyn Testbed) -> Result<RunFolder> {
        let path = self.out.clone().unwrap_or_else(|| timestamped(|stamp| self.results().join(stamp)));
        if RunFolder::exists(&path) {
            let earlier = fs::canonicalize(&path)?;
            let aside = timestamped(|stamp| earlier.with_added_extension(stamp));
            fs::rename(&earlier, &aside)
                .with_context(|| format!("cannot move the earlier run in {} aside", path.display()))?;
            fs::create_dir(&earlier)?;
            ui::note(format_args!("the earlier run is now {}", aside.display()));
        }
        let manifest = Manifest::new(
            &self.experiment,
            &self.overrides,
            self.plan.trials().count(),
            testbed.source(),
            testbed.facts(),
        );
        RunFolder::create(path, manifest)
    }
}

fn refuse_to_mix(earlier: &RunFolder, what: &str, changes: &[String]) -> Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    let (path, changes) = (earlier.path.display(), changes.join("; "));
    Err(bad_input(format!(
        "the {what} has changed since {path} began: {changes}. --fresh starts anew, and deletes nothing"
    )))
}

fn changed_facts(then: &IndexMap<String, Facts>, now: &IndexMap<String, Facts>) -> Vec<String> {
    let facts = then.iter().flat_map(|(host, facts)| facts.iter().map(move |(name, old)| (host, name, old)));
    let change = |(host, name, old): (&String, &String, &String)| {
        let new = now.get(host).and_then(|facts| facts.get(name)).map_or("unknown", String::as_str);
        (new != old).then(|| format!("the {host}'s {name} was `{old}`, is `{new}`"))
    };
    facts.filter_map(change).collect()
}

/// Writes the tables, prints the summary, and fails if the run has failed trials or no results.
fn conclude(folder: &RunFolder) -> Result<()> {
    let trials = folder.trials()?;
    let (dataset, summary) = folder.tables(&trials)?;
    folder.write_tables(&dataset, &summary)?;
    if trials.is_empty() {
        return Ok(());
    }
    ui::result(ui::table(&summary.display()))?;
    if folder.manifest.source == Source::Emulated {
        ui::note("the DUT's NIC is software: throughput measures the emulator, not hardware");
    }
    ui::note(format_args!("results: {}", folder.path.display()));
    let with = |status| trials.iter().filter(move |trial| trial.status == status);
    let reasons =
        |status| with(status).filter_map(|trial| trial.reason.as_ref()).unique().take(5).join("\n  ");
    match with(Status::Failed).count() {
        0 if with(Status::Unsupported).count() == folder.manifest.planned_trials => {
            bail!(
                "this testbed supports no point of the experiment; --unset drops a factor\n  {}",
                reasons(Status::Unsupported)
            )
        }
        0 => Ok(()),
        failed => bail!(
            "{failed} of {} trials failed; --retry-failed runs them again\n  {}",
            trials.len(),
            reasons(Status::Failed)
        ),
    }
}
