//! The files that users write. Every mistake in them is found here, before a host is touched.

mod document;
mod experiment;
mod experiment_file;
mod testbed;

pub use document::Mistake;
pub use experiment::{Experiment, Overrides};
pub use experiment_file::{BUNDLED, load as load_experiment};
pub use testbed::{BootChoice, CounterChoice, HostConfig, TestbedConfig};
