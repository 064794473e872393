//! A run: the loop over its trials, and the folder that keeps them.

pub mod events;
pub mod folder;
pub mod merge;
pub mod runner;
