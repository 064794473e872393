//! One module per command.

mod calibrate;
mod catalogue;
mod compare;
mod counters;
mod doctor;
mod export;
mod fit_model;
pub(crate) mod init;
mod integration;
mod kernel;
mod merge;
mod overview;
mod page_file;
mod presets;
mod provision;
mod published;
mod recompute;
mod report;
mod restore;
mod results;
mod run;
mod secrets;
mod trend;
mod validate;
mod view;
mod vm;
mod watch;

use anyhow::Result;

use crate::base::ui;
use crate::cli::{Command, PurposeArgs};
use crate::config::{Experiment, load_experiment};
use crate::factor;
use crate::testbed::{Choice, Lab};

pub async fn dispatch(command: Command) -> Result<()> {
    match command {
        Command::Init(args) => init::run(args).await,
        Command::Watch(args) => watch::run(args).await,
        Command::Doctor(args) => doctor::run(args).await,
        Command::Provision(args) => provision::run(args).await,
        Command::Run(args) => run::run(args).await,
        Command::List(args) => catalogue::experiments(&args),
        Command::Factors(args) => catalogue::factors(&args),
        Command::FitModel(args) => fit_model::run(&args),
        Command::Report(args) => report::run(&args),
        Command::Export(args) => export::run(&args),
        Command::Compare(args) => compare::run(&args),
        Command::Merge(args) => merge::run(&args),
        Command::Trend(args) => trend::run(&args),
        Command::Recompute(args) => recompute::run(&args),
        Command::Counters(args) => counters::run(&args),
        Command::Restore(args) => restore::run(&args).await,
        Command::Presets(args) => presets::run(&args),
        Command::Calibrate(args) => calibrate::run(&args),
        Command::Validate(args) => validate::run(&args),
        Command::Kernel(command) => kernel::run(command).await,
        Command::Vm(command) => vm::run(command).await,
        Command::Schema { file } => ui::result(format_args!("{:#}", file.schema())),
        Command::Completions { shell } => integration::completions(shell),
        Command::Man { folder } => integration::man_pages(&folder),
    }
}

/// Loads the experiment and the lab that `doctor` and `provision` are about. The simulator is no lab.
fn purpose(args: PurposeArgs) -> Result<(Option<Experiment>, Option<Lab>)> {
    let experiment =
        args.experiment.map(|path| load_experiment(&path, &args.overrides.into())).transpose()?;
    let lab = Choice::lab(args.testbed.testbed.as_deref())?;
    if lab.is_some() {
        experiment
            .iter()
            .flat_map(Experiment::points)
            .filter_map(|point| factor::simulated_only(&point))
            .for_each(ui::warn);
    }
    Ok((experiment, lab))
}
