//! Builds kernels on this machine, and puts them on a DUT. Booting them is the job of `host::boot`.

mod build;
mod bundled;
mod install;
mod package;
mod patches;
mod programs;
mod store;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::host::boot::KernelRecord;

pub use build::{Configuration, Recipe};
pub use install::{install, remove};
pub use package::{Packages, is_package};
pub use store::Store;

/// A kernel that is ready to be installed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Kernel {
    pub record: KernelRecord,
    /// A tar file, compressed with gzip, that holds `linux`, `config` if known, and the folder `modules`.
    pub archive: PathBuf,
    pub image_bytes: u64,
    pub modules_bytes: u64,
    /// The guests' kernels have their root disk's drivers built in.
    pub needs_initrd: bool,
    /// The release that the image itself states, if it is an x86 one.
    pub x86_release: Option<String>,
}

/// Names and releases become parts of paths and of boot entries, so they have only plain characters.
pub fn is_plain_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._+~-".contains(c);
    name.len() <= 64 && name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_plain)
}
