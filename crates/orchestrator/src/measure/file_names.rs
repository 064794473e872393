//! The names of the raw files that a trial writes and `measure` reads. They are part of the run folder's format.

use iommu_lab_types::Role;

/// What the figures depend on besides the samples. See [`super::setup::TrialSetup`].
pub const SETUP: &str = "setup.json";
/// One line for each job: `ROLE.JOB: COMMAND`.
pub const COMMANDS: &str = "commands.txt";
/// The figures of each step of the window. It is derived from the other files.
pub const SERIES: &str = "series.csv";

/// When a host's counters were read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Moment {
    /// Before the traffic started.
    Before,
    Open,
    /// About once a second, while the window was open.
    Within,
    Close,
}

/// One of the outputs of a job.
#[derive(Debug, Clone, Copy, strum::Display)]
pub enum Stream {
    #[strum(to_string = "out")]
    Stdout,
    #[strum(to_string = "err")]
    Stderr,
    #[strum(to_string = "csv")]
    Samples,
}

/// The output of `snapshot.sh`. Those from within the window follow each other in one file, and so do
/// the readings of an edge that was read again.
pub fn snapshots(role: Role, moment: Moment) -> String {
    format!("{role}.window-{moment}.txt")
}

/// The list of processes.
pub fn tasks(role: Role, moment: Moment) -> String {
    format!("{role}.tasks-{moment}.txt")
}

/// What `ip monitor` and `nft monitor` printed.
pub fn changes(role: Role) -> String {
    format!("{role}.changes.txt")
}

/// The host's boot and its NIC's settings, as read before the traffic started.
pub fn settings(role: Role) -> String {
    format!("{role}.settings.txt")
}

/// The host's other settings, as read back after the window.
pub fn tuning(role: Role) -> String {
    format!("{role}.tuning.txt")
}

pub fn job(role: Role, job: &str, stream: Stream) -> String {
    format!("{role}.{job}.{stream}")
}
