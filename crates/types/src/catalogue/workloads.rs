//! The names of the workloads, and the little that must be known of them where no host is at hand.
//! The orchestrator's `workload` module says what each runs and needs.

/// The values of the `workload` factor.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames, strum::EnumIter,
)]
#[strum(serialize_all = "lowercase")]
pub enum WorkloadName {
    Iperf2,
    Iperf3,
    Memcached,
    Redis,
    Nginx,
    Sockperf,
    Netperf,
    Fio,
    Disk,
    Testpmd,
    Command,
}

impl WorkloadName {
    /// The workload that runs an experiment's `[command]` section, and cannot run without one.
    pub const OF_COMMAND_SECTION: Self = Self::Command;
    /// The workload of a testbed that has only a disk.
    pub const FOR_A_DISK: Self = Self::Disk;

    /// Whether its device under test is the DUT's disk, and not its NIC. It then needs no generator.
    pub fn tests_a_disk(self) -> bool {
        self == Self::Disk
    }

    /// Whether the DUT sends whole frames back, so that its throughput counts headers and each frame once.
    pub fn forwards_frames(self) -> bool {
        self == Self::Testpmd
    }

    /// Whether its TCP sender waits in a busy loop under `pacing = "tool"`, so that its CPU load says nothing.
    pub fn spins_to_pace(self) -> bool {
        self == Self::Iperf2
    }
}
