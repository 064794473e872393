//! `iommu-lab run`.

mod conclusion;
mod folder;
mod outline;

use std::path::PathBuf;

use anyhow::Result;
use conclusion::conclude;
use folder::{changed_facts, refuse_to_mix};
use iommu_lab_sim::DEFAULT_PRESET;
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
use crate::testbed::{Choice, Hosts, Testbed};

const WITHOUT_TESTBED: &str = "there is no testbed.toml here, so this run is simulated; `iommu-lab init` writes one for your own servers";
const DRY_RUN_WITHOUT_TESTBED: &str = "there is no testbed.toml here, so `run` would use the simulator; the reboots and the time below are two servers'";

struct Run {
    experiment: Experiment,
    overrides: Overrides,
    invocation: Invocation,
    scheduler: Scheduler,
    /// The trials that are due at the start.
    plan: Plan,
    pace: TimeEstimates,
    budget: TimeBudget,
    /// Set if the testbed is the simulator.
    simulated: Option<SimulatedMachine>,
    out: Option<PathBuf>,
    /// Set from the start when resuming, and otherwise once the testbed has proved usable.
    folder: Option<RunFolder>,
    /// On that folder; on the one of `--out` from the start.
    claim: Option<Claim>,
}

pub async fn run(args: RunArgs) -> Result<()> {
    let overrides = Overrides::from(args.overrides);
    let experiment = load_experiment(&args.experiment, &overrides)?;
    let mut choice = Choice::of(args.testbed.testbed.as_deref())?;
    let is_unchosen = choice.is_none();
    // A dry run is mostly a question about a lab, also before its file is written.
    if is_unchosen && !args.dry_run {
        choice = Some(Choice::Sim(Box::new(SimulatedMachine::preset(DEFAULT_PRESET)?)));
    }
    let (scheduler, pace) = (Scheduler::new(&experiment), Choice::pace(choice.as_ref()));
    let budget = TimeBudget::new(args.until.clone(), Choice::allowance(choice.as_ref()));
    let simulated = if let Some(Choice::Sim(machine)) = &choice { Some(*machine.clone()) } else { None };
    let invocation = Invocation {
        experiment: Some(args.experiment.display().to_string()),
        testbed: args.testbed.testbed.map(|path| path.display().to_string()),
        logins: Choice::logins(choice.as_ref()),
    };
    let baseline = args.baseline.baseline.as_ref();
    baseline.map(|(key, value)| experiment.check_baseline(key, value)).transpose()?;
    let (plan, out) = (plan_of(&scheduler, simulated.is_some()), args.out);
    let mut run = Run {
        experiment,
        overrides,
        invocation,
        scheduler,
        plan,
        pace,
        budget,
        simulated,
        out,
        folder: None,
        claim: None,
    };
    if is_unchosen {
        ui::alert(if args.dry_run { DRY_RUN_WITHOUT_TESTBED } else { WITHOUT_TESTBED });
    }
    let Some(choice) = choice.filter(|_| !args.dry_run) else { return run.dry_run() };
    run.find_earlier(args.fresh, args.retry_failed)?;
    if let Some(folder) = &run.folder {
        let stands = |trial: &&TrialRecord| !args.retry_failed || trial.status == Status::Ok;
        run.scheduler = Scheduler::after(&run.experiment, folder.trials()?.iter().filter(stands));
        run.plan = plan_of(&run.scheduler, run.simulated.is_some());
        if run.plan.groups.is_empty() && !folder.is_unconcluded() {
            ui::note(format_args!("{} is finished; --fresh runs it anew", folder.path.display()));
            return conclude(folder, false, baseline);
        }
        ui::note(format_args!("resuming {}", folder.path.display()));
    }
    ui::note(run.outline());
    run.suggest_preset();
    args.until.iter().try_for_each(|until| run.check_time(until))?;

    interrupt::listen(run.simulated.is_none())?;
    let (_guests, mut testbed): (_, Box<dyn Testbed>) = match choice {
        Choice::Sim(machine) => (None, Box::new(Simulator::new(*machine))),
        Choice::Lab(lab) => {
            let (config, guests) = lab.start().await?;
            let (config, trace) = (
                config.ignoring_logins(args.logins.ignore_logins),
                guests.as_ref().map(|guests| guests.trace()),
            );
            // A run that was killed may have left a host in the middle of a reboot.
            let may_be_booting = run.folder.as_ref().is_some_and(RunFolder::is_unconcluded);
            (guests, Box::new(interrupt::abandonable(Hosts::over_ssh(config, trace, may_be_booting)).await?))
        }
    };
    let mut ran = run.execute(testbed.as_mut()).await;
    let restored = testbed.restore().await;
    let concluded = run.folder.as_ref().map_or(Ok(()), |folder| conclude(folder, restored.is_ok(), baseline));
    let trouble = ran.as_ref().err().map(RunError::of);
    if let (Some(Some(RunError::OutOfTime)), Some(until)) = (trouble, &args.until) {
        ui::alert(format_args!(
            "stopped unfinished, to have the hosts back by {until}; the same command with a later --until resumes the run"
        ));
        ran = Ok(());
    } else if run.folder.is_some() && trouble.is_some_and(|kind| !matches!(kind, Some(RunError::BadInput(_))))
    {
        ui::alert("the finished trials are kept, and the same command resumes the run");
    }
    first_of([ran, restored, concluded])
}

fn plan_of(scheduler: &Scheduler, is_simulated: bool) -> Plan {
    let mut plan = scheduler.plan();
    if is_simulated {
        plan.skip_reboots();
    }
    plan
}

impl Run {
    /// With those that a search is expected to add.
    fn trials_left(&self) -> usize {
        self.plan.trials().count() + self.scheduler.trials_to_come()
    }

    fn check_time(&self, until: &Deadline) -> Result<()> {
        let Self { experiment, plan, pace, .. } = self;
        let needed = self.budget.needed(pace.traffic(experiment), plan.reboots() > 0, *pace);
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
        let fits = until.allows(pace.expect(experiment, self.trials_left(), plan.reboots()));
        ui::note(format_args!(
            "the hosts will be back by {until}{}",
            if fits { "" } else { ", probably before the last trial" }
        ));
        Ok(())
    }

    async fn execute(&mut self, testbed: &mut dyn Testbed) -> Result<()> {
        let mut objections = self.get_ready(testbed).await;
        for _ in 1..MAX_ATTEMPTS {
            let Some(loss) = objections.as_ref().err().filter(|error| is_disconnection(error)) else { break };
            ui::note(format_args!("{loss:#}; reconnecting"));
            testbed.reconnect().await?;
            objections = self.get_ready(testbed).await;
        }
        let objections = objections?;
        let folder = match self.folder.take() {
            Some(earlier) => earlier,
            None => self.create_folder(testbed)?,
        };
        let folder = self.folder.insert(folder);
        if !self.plan.groups.is_empty() {
            folder.add_facts(testbed.facts())?;
        }
        folder.mark_unconcluded()?;
        Runner::run(testbed, folder, &mut self.scheduler, &objections, self.pace, &mut self.budget).await
    }

    /// Claims the hosts, and returns the objection to each point.
    async fn get_ready(&self, testbed: &mut dyn Testbed) -> Result<Vec<Option<String>>> {
        testbed.prepare(&self.plan).await?;
        if let Some(earlier) = self.folder.as_ref().filter(|_| !self.plan.groups.is_empty()) {
            refuse_to_mix(earlier, "testbed", &changed_facts(&earlier.manifest.hosts, &testbed.facts()))?;
        }
        testbed.preflight(&self.plan, &self.experiment).await
    }
}
