//! Runs the programs on this machine that a kernel takes.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use crate::base::packages::{Need, search_path};

pub const TO_UNPACK: &[Need] = &[("bsdtar", "libarchive-tools")];
pub const TO_PATCH: &[Need] = &[("make", "make"), ("patch", "patch"), ("rsync", "rsync")];
pub const TO_COMPILE: &[Need] = &[
    ("gcc", "gcc"),
    ("bc", "bc"),
    ("bison", "bison"),
    ("flex", "flex"),
    ("perl", "perl"),
    ("/usr/include/libelf.h", "libelf-dev"),
    ("/usr/include/openssl/bio.h", "libssl-dev"),
];

/// A distribution's configuration signs its modules, and compresses the image and the headers.
pub const TO_COMPILE_FOR_HOST: &[Need] =
    &[("cpio", "cpio"), ("openssl", "openssl"), ("xz", "xz-utils"), ("zstd", "zstd")];

/// Returns a command that runs in `folder`, and prints in English.
pub fn command(program: &str, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder).env("PATH", search_path()).env("LC_ALL", "C").stdin(Stdio::null());
    command
}

pub fn script(text: &str, folder: &Path, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let mut command = command("sh", folder);
    command.args(["-c", text, "iommu-lab"]).args(args);
    command
}

/// Runs a command that must succeed, and returns what it printed. `purpose` completes the words "cannot ...".
pub fn output(purpose: &str, command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot {purpose}"))?;
    if !output.status.success() {
        bail!(
            "cannot {purpose}: {}",
            String::from_utf8_lossy(&output.stderr).trim().lines().tail(5).join("; ")
        );
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
