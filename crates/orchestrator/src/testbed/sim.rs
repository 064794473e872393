//! The simulator as a testbed. It works ahead of the runner, on every core.

use std::collections::{HashMap, VecDeque};

use anyhow::{Context, Result};
use async_trait::async_trait;
use indexmap::IndexMap;
use iommu_lab_counters::MSource;
use iommu_lab_sim::{MODEL_REVISION, Outcome, Scenario, Schedule, TranslationFault, simulate};
use iommu_lab_types::{Facts, Settings, Source, column};
use tokio::sync::oneshot;

use super::{Testbed, TrialOutput};
use crate::base::error::unsupported;
use crate::base::{interrupt, ui};
use crate::config::{Experiment, Extra, SimulatedMachine};
use crate::plan::{Group, Plan, Trial};

/// The simulator's name among a run's hosts.
pub const HOST: &str = "simulator";
/// The names of two of its facts.
pub const MACHINE: &str = "machine";
pub const REVISION: &str = "model revision";

const NOT_CHECKED: &str = "not checked";

type Pending = oneshot::Receiver<Result<Outcome, TranslationFault>>;

pub struct Simulator {
    machine: SimulatedMachine,
    points: Vec<Settings>,
    /// The trials that have not been started, in the order that the runner will ask for them.
    upcoming: VecDeque<Trial>,
    /// The simulations that have been started, by trial id.
    running: HashMap<String, Pending>,
}

pub fn schedule(trial: &Trial, experiment: &Experiment) -> Schedule {
    Schedule { warmup: experiment.warmup(), duration: experiment.duration(), seed: trial.seed() }
}

/// Returns what a run records of a simulated machine, in the place of its hosts' facts.
pub fn facts(machine: &SimulatedMachine) -> IndexMap<String, Facts> {
    let heading = [(MACHINE, machine.name.clone()), (REVISION, MODEL_REVISION.to_string())];
    let heading = heading.map(|(name, fact)| (name.to_owned(), fact));
    [(HOST.to_owned(), heading.into_iter().chain(machine.machine.facts()).collect())].into()
}

/// Whether two runs simulated the same machine with different revisions of the model. A preset's values change with
/// its model, so nothing else of their facts can be compared.
pub fn is_other_revision(a: &IndexMap<String, Facts>, b: &IndexMap<String, Facts>) -> bool {
    let Some((a, b)) = a.get(HOST).zip(b.get(HOST)) else { return false };
    a.get(MACHINE) == b.get(MACHINE) && a.get(REVISION) != b.get(REVISION)
}

fn start_simulation(scenario: Scenario, schedule: Schedule) -> Pending {
    let (sender, pending) = oneshot::channel();
    rayon::spawn_fifo(move || drop(sender.send(simulate(&scenario, schedule))));
    pending
}

impl Simulator {
    pub fn new(machine: SimulatedMachine) -> Self {
        Self { machine, points: Vec::new(), upcoming: VecDeque::new(), running: HashMap::new() }
    }

    fn scenario(&self, settings: &Settings) -> Result<Scenario> {
        Scenario::of(&self.machine.machine, settings).map_err(unsupported)
    }

    /// Keeps twice as many simulations running as there are cores, so that none idles while the runner waits for a slow trial.
    fn work_ahead(&mut self, experiment: &Experiment) -> Result<()> {
        while self.running.len() < 2 * rayon::current_num_threads()
            && let Some(trial) = self.upcoming.pop_front()
        {
            let pending =
                start_simulation(self.scenario(&self.points[trial.point])?, schedule(&trial, experiment));
            self.running.insert(trial.id, pending);
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Testbed for Simulator {
    async fn prepare(&mut self, _: &Plan) -> Result<()> {
        Ok(())
    }

    fn source(&self) -> Source {
        Source::Simulated
    }

    fn facts(&self) -> IndexMap<String, Facts> {
        facts(&self.machine)
    }

    async fn preflight(&mut self, plan: &Plan, experiment: &Experiment) -> Result<Vec<Option<String>>> {
        // Every simulated trial has the exposure that hosts need late writes for.
        let is_lacking = |extra: &&Extra| ![Extra::Series, Extra::LateWrites].contains(extra);
        for extra in experiment.collect.iter().filter(is_lacking) {
            ui::warn(format_args!(
                "the simulator has no `{extra}` to collect, so those columns are left out"
            ));
        }
        let unsupported_reasons: Vec<_> =
            plan.points.iter().map(|point| Scenario::of(&self.machine.machine, point).err()).collect();
        self.points = plan.points.clone();
        self.upcoming =
            plan.trials().filter(|trial| unsupported_reasons[trial.point].is_none()).cloned().collect();
        Ok(unsupported_reasons)
    }

    async fn boot(&mut self, _: &Group) -> Result<()> {
        Ok(())
    }

    fn prefetch(&mut self, trials: &[Trial], experiment: &Experiment) {
        for trial in trials {
            if !self.running.contains_key(&trial.id)
                && let Ok(scenario) = self.scenario(&self.points[trial.point])
            {
                self.upcoming.retain(|other| other != trial);
                self.running
                    .insert(trial.id.clone(), start_simulation(scenario, schedule(trial, experiment)));
            }
        }
    }

    async fn trial(
        &mut self,
        trial: &Trial,
        settings: &Settings,
        experiment: &Experiment,
        output: &mut TrialOutput,
    ) -> Result<()> {
        let scenario = self.scenario(settings)?;
        output.observed = scenario.settings().clone();
        self.work_ahead(experiment)?;
        let standing = scenario.standing();
        let pending = self
            .running
            .remove(&trial.id)
            .unwrap_or_else(|| start_simulation(scenario, schedule(trial, experiment)));
        let outcome =
            interrupt::abandonable(async { pending.await.context("the simulation stopped") }).await??;

        output.raw.insert("simulation.json".into(), serde_json::to_string_pretty(&outcome)?);
        output.keep_series(Source::Simulated, &outcome.series)?;
        output.details.insert(column::BOTTLENECK.into(), outcome.bottleneck.to_string());
        output.details.insert(column::M_SOURCE.into(), MSource::MissSum.to_string());
        let errors = [
            (column::SIM_ERROR_THROUGHPUT, standing.throughput_error),
            (column::SIM_ERROR_MISSES, standing.misses_error),
        ];
        output.details.extend(
            errors.map(|(name, error)| {
                (name.into(), error.map_or(NOT_CHECKED.into(), |error| error.to_string()))
            }),
        );
        if !standing.extrapolated.is_empty() {
            output.details.insert(column::EXTRAPOLATION.into(), standing.extrapolated.join("; "));
        }
        if let Some(landed) = outcome.late_writes() {
            output.details.insert(column::LATE_WRITES_LANDED.into(), landed.to_string());
        }
        output.warnings.extend(outcome.warnings.iter().map(ToString::to_string));
        output.metrics = outcome.metrics;
        Ok(())
    }

    async fn reconnect(&mut self) -> Result<bool> {
        Ok(false)
    }

    async fn restore(&mut self) -> Result<()> {
        Ok(())
    }
}
