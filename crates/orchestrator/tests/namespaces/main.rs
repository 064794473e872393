//! The binary against real sshd, iperf and ethtool in network namespaces.
#![allow(clippy::unwrap_used, clippy::panic)]

mod applications;
mod client_counts;
mod collectors;
#[path = "../common/mod.rs"]
mod common;
mod disturbances;
mod lab;
mod logins;
mod random_faults;
mod recovery;
mod restoring;
mod setup;
mod state_folder;
mod sweeps;
mod terminal;
mod tuning;
mod workloads;
