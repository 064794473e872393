//! Booting once with another kernel or other parameters. The default entry is never touched, so any
//! later reset brings the host back.

pub mod cmdline;
mod grub;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::host::Host;
use crate::trouble::fatal;

#[derive(Debug, Clone, PartialEq)]
pub struct BootEntry {
    /// As `uname -r` gives it.
    pub kernel: String,
    pub parameters: Vec<String>,
}

/// A host's boot loader. It is journalled, so that any controller can undo its changes.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Loader {
    Grub(grub::Grub),
}

impl Loader {
    /// The loader, and the kernels that it can boot. Refuses unless a boot can be made one-shot.
    pub async fn detect(host: &mut Host) -> Result<(Self, Vec<String>)> {
        let role = host.role();
        let refuse = |cause| {
            fatal(format!(
                "a boot of the {role} cannot be made one-shot: {cause}. To measure the mode that it runs now, add --unset iommu (and kernel, cmdline)"
            ))
        };
        let (grub, kernels) = grub::detect(host).await?.map_err(refuse)?;
        Ok((Self::Grub(grub), kernels))
    }

    /// Makes `entry` the next boot, and only the next.
    pub async fn arm(&self, host: &mut Host, entry: &BootEntry) -> Result<()> {
        match self {
            Self::Grub(grub) => grub.arm(host, entry).await,
        }
    }

    /// Leaves the boot files as they were before `arm`. Safe to repeat.
    pub async fn disarm(&self, host: &mut Host) -> Result<()> {
        match self {
            Self::Grub(grub) => grub.disarm(host).await,
        }
    }
}
