//! `setup.json`: what a trial's figures depend on besides its samples.
//!
//! It is written once a trial has taken all its samples and its settings have been read back, so a trial
//! without it has nothing to derive. It is part of the run folder's format: a new field needs a default.
//! It holds no command line of a kernel or a program, since those can have secrets in them.

use std::net::Ipv4Addr;

use indexmap::IndexMap;
use iommu_lab_types::{Facts, Gbps, IommuMode, KernelVariant, Role, Settings, Source};
use serde::{Deserialize, Serialize};

use super::{Unreadable, file_names};
use crate::base::hash::short_hash;
use crate::base::raw_files::RawFiles;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TrialSetup {
    pub source: Source,
    /// The workload with its defaults, which a later release may change.
    pub load: Settings,
    pub traffic: TrafficSetup,
    /// The speed of the slower end, unless both NICs are software.
    pub link_speed: Option<Gbps>,
    pub dut: HostSetup,
    /// A trial of a disk has none.
    pub generator: Option<HostSetup>,
    pub programs: Programs,
    pub collectors: Vec<CollectorSetup>,
    /// Why the DUT has no IOMMU counters, if some were expected.
    pub no_counters_cause: Option<String>,
    pub keeps_series: bool,
    /// What was noted about the hosts before the figures were derived.
    pub details: Facts,
    pub warnings: Vec<String>,
    /// The files with samples, as the trial wrote them.
    pub files: IndexMap<String, FileStamp>,
}

/// The shape of the workload's traffic.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TrafficSetup {
    pub goodput: GoodputSource,
    /// The TCP connections that must last through the window.
    pub connections: Option<Connections>,
    /// The flows that should all move data.
    pub bulk_flows: usize,
    /// Whether requests that are no part of the goodput ran beside the bulk flows.
    pub has_side_traffic: bool,
    /// Whether the bytes of connections that closed within the window were counted too.
    pub counts_closed_sockets: bool,
    /// The smaller of the two ends' MTUs.
    pub path_mtu: u32,
}

/// Where the payload is counted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GoodputSource {
    /// On the DUT's TCP sockets.
    TcpSockets,
    /// As UDP datagrams of this size, on the host that receives them.
    Datagrams { bytes: u32 },
    /// As frames of this size, by the forwarder.
    Frames { bytes: u32 },
    /// By the user's client if it states a throughput, and otherwise on the DUT's TCP sockets.
    ClientOrSockets,
    /// By the kernel, as what was read from the disk. Our requests have this size.
    DiskReads {
        bytes: u32,
        /// Whether the testbed file lets others use the disk meanwhile.
        may_be_shared: bool,
    },
}

impl GoodputSource {
    pub fn is_disk(self) -> bool {
        matches!(self, Self::DiskReads { .. })
    }

    pub fn is_tcp(self) -> bool {
        matches!(self, Self::TcpSockets | Self::ClientOrSockets)
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Connections {
    pub count: usize,
    /// The host of the client. The server's host can still list the connections of the warm-up's client.
    pub counted_on: Role,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HostSetup {
    /// It is the same for both hosts if they are namespaces of one machine.
    pub boot_id: String,
    /// The process id of iommu-lab, if it ran on this host.
    pub controller_pid: Option<u32>,
    /// The NIC's name, or a disk's folder in sysfs.
    pub nic: String,
    pub driver: String,
    pub address: Ipv4Addr,
    pub mtu: u32,
    pub iommu: Option<IommuMode>,
    /// Which of the bundled kernels it was booted as.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel_variant: Option<KernelVariant>,
    /// Whether DPDK had taken the NIC from the kernel.
    pub is_bypassed: bool,
    /// Whether this host's sender waited for its next write in a busy loop.
    pub sender_spins: bool,
    /// The CPUs on which the workload was allowed to run.
    pub workload_cpus: Vec<u32>,
    /// The CPUs of the workload and of the NIC's interrupts, if the point confined the workload.
    pub cpus_in_use: Option<Vec<u32>>,
    /// The highest frequency that all cores offer.
    pub top_core_khz: Option<u32>,
}

/// The workload's programs. Each has raw files that are named after its host and its job.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Programs {
    pub servers: Vec<ProgramRun>,
    pub clients: Vec<ProgramRun>,
    /// The clients that have figures of their own.
    pub meters: Vec<ProgramRun>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProgramRun {
    pub role: Role,
    pub job: String,
    /// Its exit status, if it ended before it was told to.
    pub exit_status: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CollectorSetup {
    pub name: String,
    /// What its probe found out.
    pub facts: Facts,
    /// Why it took no samples, if it did not.
    pub failure: Option<String>,
}

/// Shows whether a file was later cut short or changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStamp {
    lines: usize,
    hash: String,
}

impl FileStamp {
    fn of(text: &str) -> Self {
        // Tools that show their progress end their lines with a carriage return.
        let lines = text.bytes().filter(|byte| matches!(byte, b'\n' | b'\r')).count();
        Self { lines, hash: short_hash(text) }
    }
}

impl TrialSetup {
    pub fn host(&self, role: Role) -> Option<&HostSetup> {
        match role {
            Role::Dut => Some(&self.dut),
            Role::Generator => self.generator.as_ref(),
        }
    }

    /// Stamps the files that hold samples, and then adds itself to them.
    pub fn store(mut self, files: &mut RawFiles) -> serde_json::Result<()> {
        // No figure rests on these, and users may want to blank out secrets in them.
        let mut unstamped = vec![file_names::COMMANDS.to_owned()];
        for role in Role::BOTH {
            unstamped.extend([file_names::settings(role), file_names::tuning(role)]);
        }
        let samples = files.iter().filter(|(name, text)| !text.is_empty() && !unstamped.contains(name));
        self.files = samples.map(|(name, text)| (name.clone(), FileStamp::of(text))).collect();
        files.insert(file_names::SETUP.into(), serde_json::to_string_pretty(&self)?);
        Ok(())
    }

    pub(super) fn read(files: &RawFiles) -> Result<Self, Unreadable> {
        serde_json::from_str(files.text(file_names::SETUP))
            .map_err(|error| Unreadable(format!("{} is damaged: {error}", file_names::SETUP)))
    }

    /// Returns the names of the files that have been edited. Fails if one is missing or has lost lines.
    pub(super) fn edited_files(&self, files: &RawFiles) -> Result<Vec<&str>, Unreadable> {
        let mut edited = Vec::new();
        for (name, written) in &self.files {
            if !files.has(name) {
                return Err(Unreadable::missing(name));
            }
            let found = FileStamp::of(files.text(name));
            if found.lines < written.lines {
                return Err(Unreadable::cut_short(name));
            }
            if found != *written {
                edited.push(name.as_str());
            }
        }
        Ok(edited)
    }
}

impl Unreadable {
    pub fn missing(file: &str) -> Self {
        Self(format!("{file} is missing or empty"))
    }

    pub(super) fn cut_short(file: &str) -> Self {
        Self(format!("{file} is cut short"))
    }

    pub(super) fn damaged(file: &str) -> Self {
        Self(format!("{file} is damaged"))
    }
}
