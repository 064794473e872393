//! Settings in, one simulated trial out. docs/simulator.md describes the model.
//!
//! `nic` and `disk` make the DMA of a queue, `kernel` maps its buffers, and `iommu` translates each access.
//! `steady_state` turns their counts into a rate and a loss, which decide the DMA that follows.

pub mod calibration;
mod congestion;
mod cpu;
mod data_path;
mod direction;
mod disk;
mod invalidation_queue;
mod iommu;
mod kernel;
mod limits;
mod machine;
mod nic;
mod outcome;
mod pcie;
mod replay;
mod scenario;
mod steady_state;
mod trial;
mod units;
mod warnings;

pub use machine::{
    Calibration, CheckedPoints, DEFAULT_PRESET, ErrorPct, MODELLED, Machine, MachineError, PRESETS, Standing,
    preset_text,
};
pub use outcome::Outcome;
pub use replay::Replay;
pub use scenario::{CALIBRATED_TUNING, Scenario};
pub use trial::{Schedule, TranslationFault, simulate};

/// It is raised with each change that moves a result, so that a resumed run never mixes two models.
pub const MODEL_REVISION: u32 = 2;
