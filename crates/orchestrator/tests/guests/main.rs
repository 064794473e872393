//! The binary against two QEMU guests: real reboots, and emulated IOMMUs.
#![allow(clippy::unwrap_used, clippy::panic)]

mod bypass;
#[path = "../common/mod.rs"]
mod common;
mod kernels;
mod kinds;
mod pair;
mod parallel;
mod recovery;
mod server;
mod sweeps;
mod tuning;
mod watch;
