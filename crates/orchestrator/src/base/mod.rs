//! What every other module needs: errors, terminal output, signals, files and the clock.

pub mod cache;
pub mod clock;
pub mod deadline;
pub mod diagnostic;
pub mod each_host;
pub mod error;
pub mod hash;
pub mod interrupt;
pub mod packages;
pub mod process;
pub mod prompt;
pub mod raw_files;
#[cfg(test)]
pub mod testing;
pub mod text_file;
pub mod ui;
