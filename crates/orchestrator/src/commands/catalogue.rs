//! `iommu-lab list` and `iommu-lab factors`.

use std::path::Path;

use anyhow::Result;
use iommu_lab_types::catalogue::{FACTORS, Factor};
use itertools::Itertools;
use serde::Serialize;

use crate::base::ui;
use crate::cli::JsonArg;
use crate::config::{BUNDLED, Overrides, bundled_experiment};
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
        anyhow::Ok(ListedExperiment {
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
    let line = |experiment: &ListedExperiment| {
        let time = ui::roughly(std::time::Duration::from_secs(experiment.expected_s));
        (experiment.name.clone(), format!("{time:>11}  {}", experiment.description))
    };
    ui::result(ui::pairs(&all.iter().map(line).collect_vec()))?;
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
