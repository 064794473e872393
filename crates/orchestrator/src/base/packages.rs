//! Names the Debian packages that this machine lacks for a job.

use std::env;
use std::path::Path;

use anyhow::{Result, bail};
use itertools::Itertools;

/// A program's name or a file's whole path, and the package that has it.
pub type Need = (&'static str, &'static str);

/// Fails with the command that installs what is missing. `job` is the subject of that sentence.
pub fn require(job: &str, needs: &[Need]) -> Result<()> {
    let is_missing = |file: &str| {
        if file.starts_with('/') {
            !Path::new(file).exists()
        } else {
            which::which_in(file, Some(search_path()), "/").is_err()
        }
    };
    let packages = needs.iter().filter(|(file, _)| is_missing(file)).map(|(_, package)| package).join(" ");
    if !packages.is_empty() {
        bail!("{job} needs packages that this machine lacks; install them: sudo apt-get install {packages}");
    }
    Ok(())
}

/// Returns `PATH` with the sbin folders, since an ordinary user's on Debian lacks `mkfs.ext4`.
pub fn search_path() -> String {
    format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default())
}
