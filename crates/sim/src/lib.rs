//! Settings in, one simulated trial out. docs/simulator.md describes the model.
//!
//! `nic` makes the DMA of a queue, `kernel` maps its buffers, and `iommu` translates each access.
//! `steady_state` turns their counts into a rate and a loss, which decide the DMA that follows.

mod congestion;
mod cpu;
mod data_path;
mod direction;
mod iommu;
mod kernel;
mod machine;
mod nic;
mod outcome;
mod scenario;
mod steady_state;
mod trial;
mod units;
mod warnings;

pub use machine::{DEFAULT_PRESET, Machine, MachineError, PRESETS, preset_text};
pub use outcome::Outcome;
pub use scenario::Scenario;
pub use trial::{Schedule, TranslationFault, simulate};

/// It is raised with each change that moves a result, so that a resumed run never mixes two models.
pub const MODEL_REVISION: u32 = 1;
