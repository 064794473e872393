//! `iommu-lab report`.

use std::path::PathBuf;

use anyhow::Result;
use iommu_lab_report::{Section, render};

use super::results::Results;
use crate::cli::ReportArgs;
use crate::trouble::bad_input;
use crate::{text_file, ui};

const FILE: &str = "report.html";

pub fn run(args: &ReportArgs) -> Result<()> {
    let mut all = Results::load(&args.inputs, &args.columns)?;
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
    for Results { dataset, summary, folder, .. } in &all {
        // A run that was killed has not written its tables.
        if let Some(Err(error)) = folder.as_ref().map(|folder| folder.write_tables(dataset, summary)) {
            ui::warn(format_args!("{error:#}"));
        }
    }
    if args.anonymise {
        Results::anonymise(&mut all)?;
    }
    let mut sections = Vec::new();
    for results in all {
        let mut published = results.published()?.map(|it| it.summary);
        let Results { origin, mut summary, .. } = results;
        if let Some((key, value)) = &args.baseline.baseline {
            summary.set_baseline(key, value)?;
            // A paper's drops are against its own baseline, unless it has this one too.
            published
                .iter_mut()
                .for_each(|it| it.set_baseline(key, value).unwrap_or_else(|_| it.clear_drops()));
        }
        sections.push(Section { origin, summary, published });
    }
    if let Some(folder) = out.parent() {
        std::fs::create_dir_all(folder)
            .map_err(|error| bad_input(format!("cannot create {}: {error}", folder.display())))?;
    }
    text_file::replace(&out, render(&sections)?)?;
    ui::result(out.display())
}
