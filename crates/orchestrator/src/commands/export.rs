//! `iommu-lab export`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use iommu_lab_report::export::{self, File};
use itertools::Itertools;

use super::results::Results;
use super::view;
use crate::base::error::bad_input;
use crate::base::hash::short_hash;
use crate::base::{text_file, ui};
use crate::cli::ExportArgs;
use crate::run::folder::RunFolder;

/// This file has a line with the hash and the name of each file that an export has written to its folder. Only such a
/// file is ever replaced, and only while it is as it was written.
const LEDGER: &str = ".iommu-lab-export";

pub fn run(args: &ExportArgs) -> Result<()> {
    let out = &args.out;
    if RunFolder::exists(out) {
        return Err(bad_input(format!(
            "{} is a run's own folder; give --out another, such as {}",
            out.display(),
            out.join("figures").display()
        )));
    }
    let all = Results::load(args.input.as_slice(), &args.view.columns)?;
    let (section, dataset) = view::sections(all, &args.view)?.pop().context("there is no input")?;
    if !section.summary.sweep.has_results() {
        return Err(bad_input(
            "no trial here gave a result, so there is nothing to export; `iommu-lab report` shows why",
        ));
    }
    let files = export::files(&section, &dataset, &args.formats, args.width)?;

    let earlier = fs::read_to_string(out.join(LEDGER)).unwrap_or_default();
    for File { name, content } in &files {
        check_is_free(&out.join(name), content, &earlier, args.input.as_deref())?;
    }
    text_file::create_folder(out)?;
    // The ledger comes first and keeps its old lines, so that an export that is cut short can be repeated.
    let lines = earlier
        .lines()
        .map(String::from)
        .chain(files.iter().map(|file| ledger_line(&file.name, &file.content)));
    text_file::replace(&out.join(LEDGER), lines.unique().join("\n") + "\n")?;
    for File { name, content } in &files {
        text_file::replace(&out.join(name), content)?;
        ui::result(out.join(name).display())?;
    }
    Ok(())
}

fn ledger_line(name: &str, content: &[u8]) -> String {
    format!("{} {name}", short_hash(content))
}

fn check_is_free(path: &Path, new_content: &[u8], ledger: &str, input: Option<&Path>) -> Result<()> {
    let Ok(metadata) = path.symlink_metadata() else { return Ok(()) };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_input = input.is_some_and(|input| input.canonicalize().ok() == path.canonicalize().ok());
    let is_ours = |content: Vec<u8>| {
        content == new_content || ledger.lines().contains(&ledger_line(&name, &content).as_str())
    };
    if metadata.is_file() && !is_input && fs::read(path).is_ok_and(is_ours) {
        return Ok(());
    }
    let cause = if is_input { "is the input" } else { "exists, and is not as an earlier export wrote it" };
    Err(bad_input(format!(
        "{} {cause}, so nothing was written; move it away, or give --out another folder",
        path.display()
    )))
}
