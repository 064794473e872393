//! The binary against real sshd, iperf and ethtool in network namespaces.
#![allow(clippy::unwrap_used, clippy::panic)]

mod applications;
mod client_counts;
mod collectors;
#[path = "../common/mod.rs"]
mod common;
mod disturbances;
mod lab;
mod parallel;
mod pauses;
mod random_faults;
#[path = "../rig/mod.rs"]
mod rig;
mod setup;
mod slurm;
mod stalled_readings;
mod sweeps;
mod terminal;
mod watch;
mod workloads;
