//! Closed sets of names that appear in files and columns.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

macro_rules! names {
    ($(#[$doc:meta])* $name:ident { $($body:tt)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, Display, EnumString, VariantNames)]
        #[serde(rename_all = "lowercase")]
        #[strum(serialize_all = "lowercase", ascii_case_insensitive)]
        pub enum $name { $($body)* }
    };
}

names! {
    /// How the IOMMU treats a device's DMA, from least to most protection.
    IommuMode { Off, Passthrough, Lazy, Strict }
}

names! {
    /// How the DUT gets the IOMMU mode of a point: by a reboot, or through sysfs.
    ModeSwitch { Boot, Live }
}

names! {
    /// Which of an IOMMU's two kinds of page table translates a device's DMA. The first is the CPU's own
    /// format, and the second is meant for guests. AMD calls them v2 and v1.
    PageTableStage { First, Second }
}

names! {
    /// For how long a NIC's driver keeps its receive pages mapped: across packets, for some of them, or for one use.
    RxMapping { Kept, Partly, Once }
}

names! {
    /// Which way the data goes, as the DUT sees it.
    Direction { Rx, Tx, Both }
}

names! {
    /// Where a row's figures came from.
    Source { Measured, Emulated, Simulated, Published }
}

names! {
    /// How a trial ended.
    Status { Ok, Failed, Unsupported }
}

names! {
    /// What holds throughput back. `Pcie` is the DMA itself, whatever translation adds. Only the simulator can tell
    /// that, a disk's own limit, and cores that wait for each other's invalidations.
    Bottleneck { Offered, Link, Cpu, Generator, Translation, Pcie, Loss, Disk, Invalidation }
}

names! {
    /// The transport that a workload's payload travels on.
    Protocol { Tcp, Udp }
}

names! {
    /// What holds a flow to its share of `rate_gbps`.
    Pacing { Kernel, Tool }
}

names! {
    /// How the driver's buffer pools are renewed before a trial.
    Reset { Queues, Driver, None }
}

names! {
    /// The NUMA node that the workload runs on, as seen from the NIC.
    NumaNode { Local, Remote }
}

names! {
    /// The CPUs that take the NIC's interrupts. `Spare` are those of the NIC's node that the workload leaves free.
    IrqAffinity { Workload, Spare, Local, Remote }
}

/// The driver that holds a NIC while DPDK uses it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum DpdkDriver {
    #[strum(serialize = "vfio-pci")]
    VfioPci,
    UioPciGeneric,
    IgbUio,
    /// The NIC's usual driver, which Mellanox's DPDK drivers work through.
    Kernel,
}

impl IommuMode {
    /// Whether DMA addresses are translated, so that the IOTLB is in use.
    pub fn translates(self) -> bool {
        matches!(self, Self::Lazy | Self::Strict)
    }
}
