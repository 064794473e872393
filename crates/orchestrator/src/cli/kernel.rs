//! The command line of `iommu-lab kernel`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use iommu_lab_types::KernelVariant;
use itertools::Itertools;
use strum::IntoEnumIterator;

use super::JsonArg;
use crate::kernel::{is_package, is_plain_name};

#[derive(Subcommand)]
pub enum KernelCommand {
    /// Build a kernel on this machine, with the DUT's configuration or a minimal one for the guests
    Build(BuildArgs),
    /// Put a kernel on the DUT; it never becomes the default there
    Install(InstallArgs),
    /// List the kernels that are built for the DUT, or that it can boot
    List {
        #[command(flatten)]
        testbed: HostsArg,
        #[command(flatten)]
        json: JsonArg,
    },
    /// Take a kernel that `kernel install` put there off the DUT
    Remove {
        /// Its name or its release
        name: String,
        #[command(flatten)]
        testbed: HostsArg,
    },
}

#[derive(Args)]
pub struct HostsArg {
    /// A testbed file, or `vm` for the guests (also `vm:amd`, `vm:nested`, `vm:server` and `vm:arm`; no kernel can be built for the last) [default: ./testbed.toml]
    #[arg(long, value_name = "FILE|vm")]
    pub testbed: Option<PathBuf>,
}

#[derive(Args)]
pub struct BuildArgs {
    /// control, fands-preserve, fands-contiguous, fands or hpa, which are one build; or a name for your own kernel
    #[arg(value_parser = name)]
    pub name: String,
    /// Linux's source; it is only read [default: the distribution's linux-source-6.12]
    #[arg(long, value_name = "DIR|ARCHIVE")]
    pub source: Option<PathBuf>,
    /// A patch to apply, as `git diff` writes it; several apply in their order
    #[arg(long = "patch", value_name = "FILE")]
    pub patches: Vec<PathBuf>,
    /// Start your own kernel from this bundled one: its code, its switches and its checks
    #[arg(long, value_name = "BUNDLED", value_parser = bundled)]
    pub from: Option<KernelVariant>,
    /// Only fetch and unpack the source, and check that the patches apply
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub testbed: HostsArg,
}

#[derive(Args)]
pub struct InstallArgs {
    /// The name of a build; or the .deb or .rpm files of one kernel, with an optional name to use in place of its release
    #[arg(value_name = "NAME|PACKAGE", required = true, value_parser = name_or_package)]
    pub what: Vec<String>,
    /// Install a bundled kernel on a real host without the question
    #[arg(long)]
    pub yes: bool,
    #[command(flatten)]
    pub testbed: HostsArg,
}

fn name(text: &str) -> Result<String, &'static str> {
    if is_plain_name(text) && !is_package(text) {
        return Ok(text.into());
    }
    Err(
        "a name begins with a letter or a digit, has at most 64 of those and . _ + ~ -, and does not end in .deb or .rpm",
    )
}

fn name_or_package(text: &str) -> Result<String, &'static str> {
    if is_package(text) {
        Ok(text.into())
    } else {
        name(text).or(Err("that is neither a build's name nor a .deb or .rpm file"))
    }
}

fn bundled(text: &str) -> Result<KernelVariant, String> {
    text.parse().map_err(|_| format!("the bundled kernels are {}", KernelVariant::iter().join(", ")))
}
