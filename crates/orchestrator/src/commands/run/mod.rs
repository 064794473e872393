//! `iommu-lab run`.

mod conclusion;
mod folder;
mod outline;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use anyhow::Result;
use conclusion::conclude;
use folder::{changed_facts, refuse_to_mix};
use iommu_lab_types::{Status, TrialRecord};

use crate::base::deadline::Deadline;
use crate::base::error::{RunError, bad_input, first_of, is_disconnection};
use crate::base::{interrupt, ui};
use crate::cli::RunArgs;
use crate::config::{Experiment, Overrides, SimulatedMachine, load_experiment};
use crate::plan::scheduler::Scheduler;
use crate::plan::time_budget::TimeBudget;
use crate::plan::{Plan, TimeEstimates};
use crate::run::folder::{Claim, Invocation, RunFolder};
use crate::run::runner::{MAX_ATTEMPTS, Runner};
use crate::testbed::sim::Simulator;
use crate::testbed::vm::Guests;
use crate::testbed::{Choice, Hosts, Lab, Testbed};

const WITHOUT_TESTBED: &str = "there is no testbed.toml here, so this run is simulated; `iommu-lab init` writes one for your own servers";
const DRY_RUN_WITHOUT_TESTBED: &str = "there is no testbed.toml here, so `run` would use the simulator; the reboots and the time below are two servers'";

struct Run {
    experiment: Experiment,
    overrides: Overrides,
    invocation: Invocation,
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

/// How a run on a testbed ended.
struct Ending {
    ran: Result<()>,
    restored: Result<()>,
}

pub async fn run(args: RunArgs) -> Result<()> {
    let overrides = Overrides::from(args.overrides);
    let experiment = load_experiment(&args.experiment, &overrides)?;
    let mut choice = Choice::of(args.testbed.testbed.as_deref())?;
    let lacks_testbed = choice.is_none();
    // A dry run is mostly a question about a lab, also before its file is written.
    if lacks_testbed && !args.dry_run {
        choice = Some(Choice::Sim(Box::new(SimulatedMachine::for_experiment(&experiment)?)));
    }
    if let Some(Choice::Lab(Lab::File(config))) = &mut choice {
        // A missing device or host is named before anything is done. A dry run still shows the plan.
        match config.clone().for_experiment(Some(&experiment)) {
            Ok(used) => **config = used,
            Err(error) if args.dry_run => ui::warn(error),
            Err(error) => return Err(error),
        }
    }
    let baseline = args.baseline.baseline.as_ref();
    if let Some((key, value)) = baseline {
        experiment.baseline(key, value).map_err(|diagnostic| {
            bad_input(format!("--baseline {key}={value}: {}; {}", diagnostic.problem, diagnostic.cure))
        })?;
    }
    let invocation = Invocation {
        experiment: Some(args.experiment.display().to_string()),
        testbed: args.testbed.testbed.map(|path| path.display().to_string()),
        logins: Choice::logins(choice.as_ref()),
    };
    let mut run = Run {
        overrides,
        invocation,
        out: args.out,
        ..Run::new(experiment, choice.as_ref(), args.until.clone())
    };
    if lacks_testbed {
        ui::alert(if args.dry_run { DRY_RUN_WITHOUT_TESTBED } else { WITHOUT_TESTBED });
    }
    let choice = match choice {
        Some(choice) if !args.dry_run => choice,
        _ => return run.dry_run(),
    };

    run.find_earlier(args.fresh, args.retry_failed)?;
    if let Some(folder) = &run.folder {
        let is_kept = |trial: &&TrialRecord| !args.retry_failed || trial.status == Status::Ok;
        run.scheduler = Scheduler::after(&run.experiment, folder.trials()?.iter().filter(is_kept));
        run.plan = plan_of(&run.scheduler, run.simulated.is_some());
        if run.plan.groups.is_empty() && !folder.is_unconcluded() {
            ui::note(format_args!("{} is finished; --fresh runs it anew", folder.path.display()));
            return conclude(folder, false, baseline);
        }
        ui::note(format_args!("resuming {}", folder.path.display()));
    }
    ui::note(run.outline());
    run.suggest_preset();
    if let Some(until) = &args.until {
        run.check_time(until)?;
    }

    interrupt::listen(run.simulated.is_none())?;
    // A run that was killed may have left a host in the middle of a reboot.
    let may_be_booting = run.folder.as_ref().is_some_and(RunFolder::is_unconcluded);
    let (_guests, mut testbed) =
        open_testbed(choice, &run.experiment, args.logins.ignore_logins, may_be_booting).await?;
    let Ending { mut ran, restored } = run.execute_and_restore(testbed.as_mut()).await;
    let concluded = run.folder.as_ref().map_or(Ok(()), |folder| conclude(folder, restored.is_ok(), baseline));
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

/// Also returns the guests of the `vm` testbed, which may end when that value is dropped.
async fn open_testbed(
    choice: Choice,
    experiment: &Experiment,
    ignore_logins: bool,
    may_be_booting: bool,
) -> Result<(Option<Guests>, Box<dyn Testbed>)> {
    match choice {
        Choice::Sim(machine) => Ok((None, Box::new(Simulator::new(*machine)))),
        Choice::Lab(lab) => {
            let (config, guests) = lab.start(Some(experiment)).await?;
            let config = config.ignoring_logins(ignore_logins);
            let trace = guests.as_ref().map(Guests::trace);
            let hosts = interrupt::abandonable(Hosts::over_ssh(config, trace, may_be_booting)).await?;
            Ok((guests, Box::new(hosts)))
        }
    }
}

fn plan_of(scheduler: &Scheduler, is_simulated: bool) -> Plan {
    let mut plan = scheduler.plan();
    if is_simulated {
        plan.skip_reboots();
    }
    plan
}

impl Run {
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
        let folder = match self.folder.take() {
            Some(earlier) => earlier,
            None => self.create_folder(testbed)?,
        };
        let folder = self.folder.insert(folder);
        if !self.plan.groups.is_empty() {
            folder.add_facts(testbed.facts())?;
        }
        folder.mark_unconcluded()?;
        Runner::run(
            testbed,
            folder,
            &mut self.scheduler,
            &unsupported_reasons,
            self.estimates,
            &mut self.budget,
        )
        .await
    }

    /// Claims the hosts, and returns the unsupported reason of each point that has one.
    async fn get_ready(&self, testbed: &mut dyn Testbed) -> Result<Vec<Option<String>>> {
        testbed.prepare(&self.plan).await?;
        if let Some(earlier) = &self.folder
            && !self.plan.groups.is_empty()
        {
            refuse_to_mix(earlier, "testbed", &changed_facts(&earlier.manifest.hosts, &testbed.facts()))?;
        }
        testbed.preflight(&self.plan, &self.experiment).await
    }
}
