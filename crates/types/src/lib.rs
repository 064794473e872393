//! The vocabulary that every iommu-lab crate shares: the catalogue of columns, units, values and the trial record.

pub mod catalogue;
pub mod column;
mod pci;
mod record;
mod role;
mod states;
mod suggest;
mod units;
mod value;
mod variant;

pub use catalogue::WorkloadName;
pub use pci::PciAddress;
pub use record::{Facts, Metrics, TrialRecord};
pub use role::{GENERATOR_PREFIX, Role};
pub use states::{
    Bottleneck, Direction, DpdkDriver, IommuMode, IrqAffinity, ModeSwitch, NumaNode, Pacing, PageTableStage,
    Protocol, Reset, RxMapping, Source, Status,
};
pub use suggest::did_you_mean;
pub use units::{ByteRate, EventRate, Gbps, MIB, Nanos, PAGE_BYTES, Seconds};
pub use value::{Settings, Value, describe, parse_grouped, significant};
pub use variant::{Implementation, KernelVariant, LateWritesLanded};
