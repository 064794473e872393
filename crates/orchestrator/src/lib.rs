//! iommu-lab measures what the IOMMU costs a fast network. docs/architecture.md maps the modules.
//!
//! This library is internal: it exists so that the program and its fuzzer share their code.

mod base;
mod checks;
mod cli;
mod collector;
mod commands;
mod config;
mod factor;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod host;
mod kernel;
mod measure;
mod plan;
mod provision;
mod run;
mod shell;
mod testbed;
mod workload;

use std::process::ExitCode;

use base::error::{self, RunError};
use base::ui;

#[tokio::main(flavor = "current_thread")]
pub async fn main() -> ExitCode {
    if let Some(status) = shell::relay_question() {
        return status;
    }
    let cli = cli::parse();
    ui::set_verbosity(cli.verbosity());
    match commands::dispatch(cli.command).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            if !matches!(RunError::of(&error), Some(RunError::Answered(_))) {
                ui::error(&error);
            }
            error::exit_code(&error)
        }
    }
}
