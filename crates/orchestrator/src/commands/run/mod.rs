//! `iommu-lab run`.

mod conclusion;
mod extension;
mod folder;
mod outline;
mod queue;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use anyhow::Result;
use conclusion::{Failure, conclude};
use folder::refuse_to_mix;
use indexmap::IndexMap;
use iommu_lab_types::{Facts, Source};
use itertools::Itertools;
use queue::Queue;

use crate::base::deadline::Deadline;
use crate::base::error::{RunError, bad_input, first_of, is_disconnection};
use crate::base::{interrupt, ui};
use crate::cli::RunArgs;
use crate::config::{Experiment, Overrides, SimulatedMachine, load_experiment};
use crate::plan::scheduler::Scheduler;
use crate::plan::time_budget::TimeBudget;
use crate::plan::{Plan, TimeEstimates};
use crate::run::events::{Event, FailureKind, Format, Outcome};
use crate::run::folder::{Claim, Invocation, RunFolder};
use crate::run::runner::{MAX_ATTEMPTS, Runner};
use crate::testbed::sim::{self, Simulator};
use crate::testbed::vm::Guests;
use crate::testbed::{Choice, Hosts, Lab, Testbed};

const WITHOUT_TESTBED: &str = "there is no testbed.toml here, so this run is simulated; `iommu-lab init` writes one for your own servers";
const DRY_RUN_WITHOUT_TESTBED: &str = "there is no testbed.toml here, so `run` would use the simulator; the reboots and the time below are two servers'";

struct Run {
    experiment: Experiment,
    overrides: Overrides,
    invocation: Invocation,
    labels: Facts,
    format: Format,
    retry_failed: bool,
    /// Set from when an earlier run is taken up with a larger experiment, until its folder has that experiment.
    is_extension: bool,
    /// Whether the testbed has proved usable, so that trials can run.
    has_begun: bool,
    scheduler: Scheduler,
    /// The trials that are due at the start.
    plan: Plan,
    estimates: TimeEstimates,
    budget: TimeBudget,
    /// Set if the testbed is the simulator.
    simulated: Option<SimulatedMachine>,
    out: Option<PathBuf>,
    /// Set from the start when resuming, and otherwise once the testbed has proved usable.
    folder: Option<RunFolder>,
    /// The lock on that folder. The folder of `--out` is held from the start.
    claim: Option<Claim>,
}

/// What becomes of an earlier run.
#[derive(Clone, Copy, PartialEq)]
enum Start {
    Resume,
    Extend,
    Fresh,
}

/// How a run on a testbed ended.
struct Ending {
    ran: Result<()>,
    restored: Result<()>,
}

pub async fn run(args: RunArgs) -> Result<()> {
    let format = if args.json { Format::JsonLines } else { Format::Text };
    let mut outcome = Outcome::default();
    let result = run_to_its_end(args, format, &mut outcome).await;
    outcome.ok = result.is_ok();
    outcome.kind = result.as_ref().err().map(|error| conclusion::kind_of(error, outcome.kind));
    outcome.message = result.as_ref().err().map(ui::error_text);
    format.emit(&Event::Finished(&outcome));
    result
}

async fn run_to_its_end(args: RunArgs, format: Format, outcome: &mut Outcome) -> Result<()> {
    let (mut run, choice) = Run::of(&args, format)?;
    let start = match (args.fresh, args.extend) {
        (true, _) => Start::Fresh,
        (_, true) => Start::Extend,
        _ => Start::Resume,
    };
    let choice = match choice {
        Some(choice) if !args.dry_run => choice,
        choice => {
            if let (Some(out), Start::Extend) = (&args.out, start) {
                run.take_up(out, start)?;
            }
            return run.dry_run(choice.as_ref());
        }
    };
    run.find_earlier(start)?;
    run.announce_plan();
    let baseline = args.baseline.baseline.as_ref();
    if run.plan.groups.is_empty() && !run.folder.as_ref().is_some_and(RunFolder::is_unconcluded) {
        run.finish_without_testbed()?;
        return run.folder.as_ref().map_or(Ok(()), |folder| conclude(folder, baseline, format, outcome));
    }
    if let Some(folder) = &run.folder {
        ui::note(format_args!(
            "{} {}",
            if run.is_extension { "extending" } else { "resuming" },
            folder.path.display()
        ));
    }
    ui::note(run.outline());
    run.suggest_preset();
    if let Some(until) = &args.until {
        run.check_time(until)?;
    }

    interrupt::listen(run.simulated.is_none())?;
    outcome.folder = run.folder.as_ref().map(|folder| folder.path.display().to_string());
    outcome.kind = Some(FailureKind::Unreachable);
    let Ending { mut ran, restored } = run.execute_on(choice, &args).await?;
    outcome.kind = if run.has_begun { None } else { Some(FailureKind::Refused) };
    outcome.restored = Some(restored.is_ok());
    let restored = restored
        .map_err(|error| Failure { kind: FailureKind::NotRestored, message: format!("{error:#}") }.into());
    let concluded = run.folder.as_ref().map_or(Ok(()), |folder| conclude(folder, baseline, format, outcome));
    // An extension that never began has left the earlier run as it was.
    outcome.complete &= !run.is_extension;
    if let Err(error) = &ran {
        match (RunError::of(error), &args.until) {
            (Some(RunError::OutOfTime), Some(until)) => {
                ui::alert(format_args!(
                    "stopped unfinished, to have the hosts back by {until}; the same command with a later --until resumes the run"
                ));
                ran = Ok(());
            }
            (Some(RunError::BadInput(_)), _) => {}
            _ if run.folder.is_some() => {
                ui::alert("the finished trials are kept, and the same command resumes the run");
            }
            _ => {}
        }
    }
    first_of([ran, restored, concluded])
}

/// Returns the testbed, or `None` for a dry run without one.
fn choose_testbed(args: &RunArgs, experiment: &Experiment) -> Result<Option<Choice>> {
    let mut choice = Choice::of(args.testbed.testbed.as_deref())?;
    match &mut choice {
        // A dry run is mostly a question about a lab, also before its file is written.
        None if args.dry_run && !extends_a_simulation(args) => ui::alert(DRY_RUN_WITHOUT_TESTBED),
        None => {
            choice = Some(Choice::Sim(Box::new(SimulatedMachine::for_experiment(experiment)?)));
            ui::alert(WITHOUT_TESTBED);
        }
        // A missing device or host is named before anything is done. A dry run still shows the plan.
        Some(Choice::Lab(Lab::File(config))) => match config.clone().for_experiment(Some(experiment)) {
            Ok(used) => **config = used,
            Err(error) if args.dry_run => ui::warn(error),
            Err(error) => return Err(error),
        },
        Some(_) => {}
    }
    Ok(choice)
}

fn extends_a_simulation(args: &RunArgs) -> bool {
    let earlier = args.out.as_deref().filter(|_| args.extend).and_then(|out| RunFolder::open(out).ok());
    earlier.is_some_and(|run| run.manifest.source == Source::Simulated)
}

fn plan_of(scheduler: &Scheduler, is_simulated: bool) -> Plan {
    let mut plan = scheduler.plan();
    if is_simulated {
        plan.skip_reboots();
    }
    plan
}

impl Run {
    /// Reads the experiment and the testbed that the arguments name. Contacts no host.
    fn of(args: &RunArgs, format: Format) -> Result<(Self, Option<Choice>)> {
        let overrides = Overrides::from(args.overrides.clone());
        let mut experiment = load_experiment(&args.experiment, &overrides)?;
        experiment.shard = args.shard;
        if let Some((key, value)) = &args.baseline.baseline {
            experiment.baseline(key, value).map_err(|diagnostic| {
                bad_input(format!("--baseline {key}={value}: {}; {}", diagnostic.problem, diagnostic.cure))
            })?;
        }
        if let Some(key) = args.labels.iter().map(|(key, _)| key).duplicates().next() {
            return Err(bad_input(format!("--label names `{key}` twice; keep one")));
        }
        let choice = choose_testbed(args, &experiment)?;
        let invocation = Invocation {
            experiment: Some(args.experiment.display().to_string()),
            testbed: args.testbed.testbed.as_ref().map(|path| path.display().to_string()),
            logins: Choice::logins(choice.as_ref()),
        };
        let run = Self {
            overrides,
            invocation,
            labels: args.labels.iter().cloned().collect(),
            format,
            retry_failed: args.retry_failed,
            out: args.out.clone(),
            ..Self::new(experiment, choice.as_ref(), args.until.clone())
        };
        Ok((run, choice))
    }

    /// Returns a run from the start, of an experiment as its file has it.
    fn new(experiment: Experiment, choice: Option<&Choice>, until: Option<Deadline>) -> Self {
        let scheduler = Scheduler::new(&experiment);
        let simulated = match choice {
            Some(Choice::Sim(machine)) => Some(*machine.clone()),
            _ => None,
        };
        Self {
            estimates: Choice::time_estimates(choice).with_switches_of(&experiment),
            experiment,
            overrides: Overrides::default(),
            invocation: Invocation::default(),
            labels: Facts::new(),
            format: Format::Text,
            retry_failed: false,
            is_extension: false,
            has_begun: false,
            plan: plan_of(&scheduler, simulated.is_some()),
            scheduler,
            budget: TimeBudget::new(until, Choice::allowance(choice)),
            simulated,
            out: None,
            folder: None,
            claim: None,
        }
    }

    /// Counts the trials that are due, and those that a search is expected to add.
    fn trials_left(&self) -> usize {
        self.plan.trials().count() + self.scheduler.trials_to_come()
    }

    fn check_time(&self, until: &Deadline) -> Result<()> {
        let Self { experiment, plan, estimates, .. } = self;
        let needed = self.budget.needed(estimates.traffic(experiment), plan.reboots() > 0, *estimates);
        if !plan.groups.is_empty() && !until.allows(needed) {
            let why = if plan.reboots() > 0 {
                "; until a reboot has been timed, each is allowed the whole `boot_timeout`"
            } else {
                ""
            };
            return Err(bad_input(format!(
                "--until {until} is too soon: one trial and restoring may take {}{why}",
                ui::roughly(needed)
            )));
        }
        let fits = until.allows(estimates.expect(experiment, self.trials_left(), plan.reboots()));
        ui::note(format_args!(
            "the hosts will be back by {until}{}",
            if fits { "" } else { ", probably before the last trial" }
        ));
        Ok(())
    }

    /// Ends a run that has no trial to run. An empty shard still gets its folder, so that `merge` finds it.
    fn finish_without_testbed(&mut self) -> Result<()> {
        let manifest = match &self.simulated {
            Some(machine) => self.manifest(Source::Simulated, sim::facts(machine)),
            None => self.manifest(Source::Measured, IndexMap::new()),
        };
        match &self.folder {
            Some(folder) if self.is_extension => {
                ui::note(format_args!("{} has every trial of this experiment", folder.path.display()));
                self.commit_extension(manifest)?;
            }
            Some(folder) => {
                ui::note(format_args!("{} is finished; --fresh runs it anew", folder.path.display()))
            }
            None => {
                ui::alert(
                    "this shard is empty: a point stays with its baselines, and there are fewer such groups than shards",
                );
                self.folder = Some(self.create_folder(manifest)?);
            }
        }
        Ok(())
    }

    /// Fails only if the testbed cannot be reached, so that there is nothing to restore.
    async fn execute_on(&mut self, choice: Choice, args: &RunArgs) -> Result<Ending> {
        let lab = match choice {
            Choice::Sim(machine) => return Ok(self.execute_and_restore(&mut Simulator::new(*machine)).await),
            Choice::Lab(lab) => lab,
        };
        // The guests of the `vm` testbed may end when this value is dropped.
        let (config, guests) = lab.start(Some(&self.experiment)).await?;
        let config = config.ignoring_logins(args.logins.ignore_logins);
        let mut queue = Queue::new(args.wait.unwrap_or_default(), args.until.as_ref(), self.format);
        // A run that was killed may have left a host in the middle of a reboot, and one that we wait for may reboot it.
        let may_be_booting =
            args.wait.is_some() || self.folder.as_ref().is_some_and(RunFolder::is_unconcluded);
        loop {
            queue.wait_for(&config).await?;
            // The hosts are surveyed anew each time, since the other run changes them.
            let connecting =
                Hosts::over_ssh(config.clone(), guests.as_ref().map(Guests::trace), may_be_booting);
            let mut hosts = interrupt::abandonable(connecting).await?;
            let ending = self.execute_and_restore(&mut hosts).await;
            drop(hosts);
            let is_busy = matches!(ending.ran.as_ref().map_err(RunError::of), Err(Some(RunError::Busy(_))));
            if !is_busy || self.has_begun || ending.restored.is_err() || !queue.has_time() {
                return Ok(ending);
            }
            queue.pause("another run has the hosts").await?;
        }
    }

    async fn execute_and_restore(&mut self, testbed: &mut dyn Testbed) -> Ending {
        let ran = self.execute(testbed).await;
        let restored = testbed.restore().await;
        Ending { ran, restored }
    }

    async fn execute(&mut self, testbed: &mut dyn Testbed) -> Result<()> {
        let mut attempts = 1;
        let unsupported_reasons = loop {
            match self.get_ready(testbed).await {
                Err(error) if is_disconnection(&error) && attempts < MAX_ATTEMPTS => {
                    ui::note(format_args!("{error:#}; reconnecting"));
                    testbed.reconnect().await?;
                    attempts += 1;
                }
                outcome => break outcome?,
            }
        };
        self.has_begun = true;
        let manifest = self.manifest(testbed.source(), testbed.facts());
        if self.is_extension {
            self.commit_extension(manifest.clone())?;
        }
        let folder = match self.folder.take() {
            Some(earlier) => earlier,
            None => self.create_folder(manifest)?,
        };
        let folder = self.folder.insert(folder);
        if !self.plan.groups.is_empty() {
            folder.add_facts(testbed.facts())?;
        }
        folder.mark_unconcluded()?;
        self.format.emit(&Event::Started { folder: &folder.path });
        Runner::run(
            testbed,
            folder,
            &mut self.scheduler,
            &unsupported_reasons,
            self.estimates,
            &mut self.budget,
            self.format,
        )
        .await
    }

    /// Claims the hosts, and returns the unsupported reason of each point that has one.
    async fn get_ready(&self, testbed: &mut dyn Testbed) -> Result<Vec<Option<String>>> {
        testbed.prepare(&self.plan).await?;
        if let Some(earlier) = &self.folder
            && !self.plan.groups.is_empty()
        {
            refuse_to_mix(earlier, "testbed", &self.testbed_changes(&earlier.manifest, &testbed.facts()))?;
        }
        testbed.preflight(&self.plan, &self.experiment).await
    }
}
