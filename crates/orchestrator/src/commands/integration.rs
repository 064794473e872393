//! `iommu-lab completions` and `iommu-lab man`, both from the command line's own definition.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap_complete::Shell;

use crate::base::ui;
use crate::cli;

pub fn completions(shell: Shell) -> Result<()> {
    // clap_complete panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli::definition(), "iommu-lab", &mut script);
    // For bash it spells a name with a hyphen in two ways, and then completes no command's flags.
    ui::result(String::from_utf8_lossy(&script).replace("iommu__subcmd__lab", "iommu__lab").trim_end())
}

pub fn man_pages(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(cli::definition(), folder))
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    ui::result(folder.join("iommu-lab.1").display())
}
