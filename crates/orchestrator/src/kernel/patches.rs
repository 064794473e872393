//! Applies patches to a kernel's tree, and names the hunks that do not fit.

use std::fs;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;

use super::{bundled, programs};
use crate::base::error::bad_input;
use crate::base::text_file;

const LIMIT_MIB: u64 = 256;
/// With any fuzz, a hunk could land in the wrong function and still compile.
const OPTIONS: [&str; 5] = ["-p1", "--force", "--fuzz=0", "--no-backup-if-mismatch", "--reject-file=-"];
/// A patch for another release can fail in every file, and the first few failures show that.
const FAILURES_SHOWN: usize = 5;

pub struct Patch {
    name: String,
    pub text: String,
    /// What the user can do if it does not apply.
    cure: &'static str,
}

impl Patch {
    /// Returns the bundled kernels' changes to Linux's own files.
    pub fn bundled() -> Self {
        Self {
            name: "iommu-lab's patch for Linux 6.12".into(),
            text: bundled::HOOKS.into(),
            cure: "The bundled kernels need a source of 6.12; without --source it is the distribution's",
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = text_file::read(path, LIMIT_MIB)?.lines().map(|line| format!("{line}\n")).join("");
        if !text.lines().any(|line| line.starts_with("@@ ") || line.starts_with("diff --git ")) {
            return Err(bad_input(format!(
                "{} has no hunk; give a patch as `git diff` or `git format-patch` writes it",
                path.display()
            )));
        }
        let cure = "Make it against this source, or name its own with --source; each path's first folder is dropped, as by patch -p1";
        Ok(Self { name: path.display().to_string(), text, cure })
    }

    pub fn apply(&self, tree: &Path) -> Result<()> {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, &self.text)?;
        let output =
            programs::command("patch", tree).args(OPTIONS).arg("--input").arg(file.path()).output()?;
        if output.status.success() {
            return Ok(());
        }
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let mut failures = failures(&said);
        if failures.len() > FAILURES_SHOWN {
            let further = failures.split_off(FAILURES_SHOWN).len();
            failures.push(format!("and {further} more"));
        }
        Err(bad_input(format!("{} does not apply: {}. {}", self.name, failures.join("; "), self.cure)))
    }
}

/// Picks from what GNU patch printed the hunks that failed, and whatever else went wrong.
fn failures(said: &str) -> Vec<String> {
    let mut file = "";
    let mut failures = Vec::new();
    for line in said.lines() {
        if let Some(name) = line.strip_prefix("patching file ").or(line.strip_prefix("|+++ ")) {
            file = name.split('\t').next().unwrap_or(name);
        } else if let Some((number, place)) =
            line.strip_prefix("Hunk #").and_then(|rest| rest.split_once(" FAILED at "))
        {
            failures.push(format!(
                "hunk {number} of {file} does not fit at line {}",
                place.trim_end_matches('.')
            ));
        } else if line.starts_with("No file to patch") {
            failures.push(format!("the source has no file for {file}"));
        } else if let Some(cause) = line.strip_prefix("patch: **** ") {
            failures.push(cause.trim().into());
        }
    }
    if failures.is_empty() {
        failures.extend(said.lines().last().map(String::from));
    }
    failures
}
