//! The files that users write. Every error in them is found here, before a host is touched.

mod command;
mod consistency;
mod document;
mod experiment;
mod experiment_file;
mod extension;
mod hints;
mod machine;
mod overrides;
mod question;
mod schedule;
mod schema;
mod search;
mod shard;
mod sweep;
mod testbed;
mod union;
mod values;

pub use command::OwnCommands;
pub use experiment::Experiment;
pub use experiment_file::{BUNDLED, bundled as bundled_experiment, load as load_experiment};
pub use extension::Repetition;
pub use machine::{SimulatedMachine, unknown_preset};
pub use overrides::Overrides;
pub use schedule::Extra;
pub use schema::FileKind;
pub use search::WallSearch;
pub use shard::Shard;
pub use sweep::{listed, point_key};
pub use testbed::TestbedConfig;
#[cfg(any(test, feature = "fuzz"))]
pub use {document::Document, experiment_file::parse as parse_experiment};
