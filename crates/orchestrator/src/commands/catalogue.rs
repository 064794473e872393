//! `iommu-lab list` and `iommu-lab factors`.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;

use crate::base::ui;
use crate::cli::JsonArg;
use crate::config::{BUNDLED, Overrides, bundled_experiment};
use crate::factor;
use crate::plan::scheduler::Scheduler;
use crate::testbed::Choice;

#[derive(Serialize)]
struct Listed {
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
        let (trials, reboots) = (plan.trials().count() + scheduler.trials_to_come(), plan.reboots());
        let expected_s = Choice::pace(None).expect(&experiment, trials, reboots).as_secs();
        anyhow::Ok(Listed {
            name: experiment.name,
            description: experiment.description,
            trials,
            reboots,
            expected_s,
        })
    };
    let all: Vec<Listed> = BUNDLED.iter().map(|(name, _)| listed(name)).try_collect()?;
    if args.json {
        return ui::result(serde_json::to_string_pretty(&all)?);
    }
    let line = |it: &Listed| {
        let time = ui::roughly(std::time::Duration::from_secs(it.expected_s));
        (it.name.clone(), format!("{time:>11}  {}", it.description))
    };
    ui::result(ui::pairs(&all.iter().map(line).collect_vec()))?;
    ui::note("the times are for two servers; `iommu-lab run NAME --dry-run` shows a plan");
    Ok(())
}

pub fn factors(args: &JsonArg) -> Result<()> {
    if !args.json {
        return ui::result(factor::help());
    }
    let entry = |factor: &factor::Factor| {
        serde_json::json!({
            "name": factor.name,
            "values": factor.kind.to_string(),
            "description": factor.help,
            "on_generator": factor.is_per_host(),
        })
    };
    ui::result(serde_json::to_string_pretty(&factor::all().map(entry).collect_vec())?)
}
