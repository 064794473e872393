//! One module per command.

mod counters;
mod doctor;
mod fit_model;
mod init;
mod provision;
mod report;
mod restore;
mod results;
mod run;
mod vm;

use anyhow::Result;

use crate::cli::{Command, PurposeArgs};
use crate::config::{Experiment, load_experiment};
use crate::testbed::Choice;

pub async fn dispatch(command: Command) -> Result<()> {
    match command {
        Command::Init(args) => init::run(args).await,
        Command::Doctor(args) => doctor::run(args).await,
        Command::Provision(args) => provision::run(args).await,
        Command::Run(args) => run::run(args).await,
        Command::FitModel(args) => fit_model::run(&args),
        Command::Report(args) => report::run(&args),
        Command::Counters(args) => counters::run(&args),
        Command::Restore(args) => restore::run(&args).await,
        Command::Vm(command) => vm::run(command).await,
    }
}

fn purpose(args: PurposeArgs) -> Result<(Option<Experiment>, Choice)> {
    let experiment =
        args.experiment.map(|path| load_experiment(&path, &args.overrides.into())).transpose()?;
    Ok((experiment, Choice::require(Choice::of(args.testbed.testbed.as_deref())?)?))
}
