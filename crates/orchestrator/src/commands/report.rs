//! `iommu-lab report`.

use std::path::PathBuf;

use anyhow::Result;
use iommu_lab_model::{FitError, Request};
use iommu_lab_report::{Section, render};
use itertools::Itertools;

use super::results::Results;
use crate::cli::ReportArgs;
use crate::trouble::bad_input;
use crate::{text_file, ui};

const FILE: &str = "report.html";

pub fn run(args: &ReportArgs) -> Result<()> {
    let named = args.inputs.iter().map(|path| Results::load(Some(path)));
    let all: Vec<Results> =
        if args.inputs.is_empty() { vec![Results::load(None)?] } else { named.try_collect()? };
    let out = match (&args.out, &all[..]) {
        (Some(out), _) if out.is_dir() => out.join(FILE),
        (Some(out), _) => out.clone(),
        (None, [Results { folder: Some(folder), .. }]) => folder.path.join(FILE),
        (None, _) => PathBuf::from(FILE),
    };
    if out.canonicalize().is_ok_and(|out| {
        !out.is_file() || args.inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == out))
    }) {
        return Err(bad_input(format!(
            "{} is an input or no ordinary file; give --out another name",
            out.display()
        )));
    }
    let mut sections = Vec::new();
    for Results { origin, dataset, summary, folder } in all {
        // A run that was killed has not written its tables.
        if let Some(Err(error)) = folder.map(|folder| folder.write_tables(&dataset, &summary)) {
            ui::warn(format_args!("{error:#}"));
        }
        let fit = summary.fit(&[], None, Request::Relative);
        let fit =
            fit.unwrap_or_else(|error| Err(FitError { cause: error.to_string(), excluded: Vec::new() }));
        sections.push(Section { origin, summary, fit });
    }
    if let Some(folder) = out.parent() {
        std::fs::create_dir_all(folder)
            .map_err(|error| bad_input(format!("cannot create {}: {error}", folder.display())))?;
    }
    text_file::replace(&out, render(&sections)?)?;
    ui::result(out.display())
}
