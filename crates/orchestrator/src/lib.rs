//! iommu-lab measures what the IOMMU costs a fast network. docs/architecture.md maps the modules.
//!
//! This library is internal: it exists so that the program and its fuzzer share their code.

mod agenda;
mod booking;
mod boot;
mod checks;
mod cli;
mod collector;
mod commands;
mod config;
mod deadline;
mod factor;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod host;
mod interrupt;
mod plan;
mod process;
mod prompt;
mod provision;
mod published;
mod run_folder;
mod runner;
mod shell;
mod starter;
mod testbed;
mod text_file;
mod trouble;
mod ui;
mod workload;

use std::process::ExitCode;

#[tokio::main(flavor = "current_thread")]
pub async fn main() -> ExitCode {
    let cli = cli::parse();
    ui::set_verbosity(cli.verbosity());
    match commands::dispatch(cli.command).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            ui::error(&error);
            trouble::exit_code(&error)
        }
    }
}
