//! iommu-lab measures what the IOMMU costs a fast network. docs/architecture.md maps the modules.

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
async fn main() -> ExitCode {
    match commands::dispatch(cli::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            ui::error(&error);
            trouble::exit_code(&error)
        }
    }
}
