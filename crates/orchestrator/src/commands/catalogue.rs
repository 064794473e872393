//! `iommu-lab list` and `iommu-lab factors`.

use std::path::Path;

use anyhow::Result;
use iommu_lab_analysis::DisplayTable;
use iommu_lab_sim::Scenario;
use iommu_lab_types::catalogue::{FACTORS, Factor};
use itertools::Itertools;
use serde::Serialize;

use crate::base::ui;
use crate::cli::JsonArg;
use crate::config::{BUNDLED, Overrides, SimulatedMachine, bundled_experiment};
use crate::factor;
use crate::plan::scheduler::Scheduler;
use crate::testbed::Choice;

#[derive(Serialize)]
struct ListedExperiment {
    name: String,
    description: String,
    trials: usize,
    reboots: usize,
    expected_s: u64,
    /// The testbed that `run` takes where there is none. It is `None` if the simulator cannot run the experiment.
    simulator: Option<String>,
}

pub fn experiments(args: &JsonArg) -> Result<()> {
    let listed = |name: &str| {
        let experiment = bundled_experiment(Path::new(name), &Overrides::default())?;
        let scheduler = Scheduler::new(&experiment);
        let plan = scheduler.plan();
        let trials = plan.trials().count() + scheduler.trials_to_come();
        let reboots = plan.reboots();
        let estimates = Choice::time_estimates(None).with_switches_of(&experiment);
        let expected_s = estimates.expect(&experiment, trials, reboots).as_secs();
        let simulated = SimulatedMachine::for_experiment(&experiment)?;
        let can_simulate = plan.points.iter().any(|point| Scenario::of(&simulated.machine, point).is_ok());
        anyhow::Ok(ListedExperiment {
            simulator: can_simulate.then(|| format!("sim:{}", simulated.name)),
            name: experiment.name,
            description: experiment.description,
            trials,
            reboots,
            expected_s,
        })
    };
    let all: Vec<ListedExperiment> = BUNDLED.iter().map(|(name, _)| listed(name)).try_collect()?;
    if args.json {
        return ui::result(serde_json::to_string_pretty(&all)?);
    }
    let row = |experiment: ListedExperiment| {
        let time = ui::roughly(std::time::Duration::from_secs(experiment.expected_s));
        vec![
            experiment.name,
            experiment.simulator.unwrap_or("needs hosts".into()),
            time,
            experiment.description,
        ]
    };
    let header = ["experiment", "without a testbed", "time", "question"];
    ui::result(ui::table(&DisplayTable::new(header, all.into_iter().map(row).collect())))?;
    ui::note("the times are for two servers; `iommu-lab run NAME --dry-run` shows a plan");
    Ok(())
}

pub fn factors(args: &JsonArg) -> Result<()> {
    if !args.json {
        return ui::result(factor::help());
    }
    let entry = |factor: &Factor| {
        serde_json::json!({
            "name": factor.name,
            "values": factor.kind.to_string(),
            "description": factor.help,
            "on_generator": factor.is_per_host(),
        })
    };
    ui::result(serde_json::to_string_pretty(&FACTORS.iter().map(entry).collect_vec())?)
}
