//! The files that users write. Every mistake in them is found here, before a host is touched.

mod document;
mod experiment;
mod experiment_file;
mod machine;
mod testbed;

pub use document::Mistake;
pub use experiment::{Experiment, Overrides};
pub use experiment_file::{BUNDLED, bundled as bundled_experiment, load as load_experiment};
pub use machine::{SimulatedMachine, unknown_preset};
pub use testbed::{BootChoice, CounterChoice, HostConfig, TestbedConfig};
