//! The binary against two QEMU guests: real reboots, and an emulated VT-d unit.
#![allow(clippy::unwrap_used, clippy::panic)]

mod bypass;
#[path = "../common/mod.rs"]
mod common;
mod pair;
mod parallel;
mod recovery;
mod sweeps;
mod tuning;
