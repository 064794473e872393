//! One module per command.

mod counters;
mod fit_model;
mod report;
mod restore;
mod results;
mod run;
mod vm;

use anyhow::Result;

use crate::cli::Command;

pub async fn dispatch(command: Command) -> Result<()> {
    match command {
        Command::Run(args) => run::run(args).await,
        Command::FitModel(args) => fit_model::run(&args),
        Command::Report(args) => report::run(&args),
        Command::Counters(args) => counters::run(&args),
        Command::Restore(args) => restore::run(&args).await,
        Command::Vm(command) => vm::run(command).await,
    }
}
