//! A run: the loop over its trials, and the folder that keeps them.

pub mod folder;
pub mod runner;
