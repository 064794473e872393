//! `iommu-lab report`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use iommu_lab_report::{Section, render};

use super::results::Results;
use super::secrets;
use crate::base::error::bad_input;
use crate::base::{text_file, ui};
use crate::cli::ReportArgs;

const FILE: &str = "report.html";
/// Every report's title ends in this.
const SIGNATURE: &str = " · iommu-lab</title>";
/// How much of a file's start is searched for the signature.
const SIGNATURE_WITHIN_BYTES: u64 = 1 << 16;

pub fn run(args: &ReportArgs) -> Result<()> {
    let mut all = Results::load(&args.inputs, &args.columns)?;
    let out = match (&args.out, &all[..]) {
        (Some(out), _) if out.is_dir() || out.as_os_str().as_encoded_bytes().ends_with(b"/") => {
            out.join(FILE)
        }
        (Some(out), _) => out.clone(),
        (None, [Results { folder: Some(folder), .. }]) => folder.path.join(FILE),
        (None, _) => PathBuf::from(FILE),
    };
    check_destination(&out, &args.inputs)?;
    for Results { dataset, summary, folder, .. } in &all {
        // A run that was killed has not written its tables.
        if let Some(folder) = folder
            && let Err(error) = folder.write_tables(dataset, summary)
        {
            ui::warn(format_args!("{error:#}"));
        }
    }
    if args.anonymise {
        all.iter_mut().for_each(Results::shorten_paths);
    }
    // Secrets are known by their spelling, which anonymising changes.
    let mut redactor = secrets::hide(&mut all)?;
    if args.anonymise {
        Results::anonymise(&mut all)?;
    }
    let baseline = args.baseline.baseline.as_ref().map(|(key, value)| (key, redactor.setting(key, value)));
    let mut sections = Vec::new();
    for results in all {
        let mut published = results.published()?.map(|published| published.summary);
        let Results { origin, mut summary, .. } = results;
        if let Some((key, value)) = &baseline {
            summary.set_baseline(key, value)?;
            // A paper's drops are against its own baseline, unless it has this one too.
            if let Some(published) = &mut published
                && published.set_baseline(key, value).is_err()
            {
                published.clear_baseline();
            }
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

/// Refuses a name that promises another format, and a file that is anything but an earlier report.
fn check_destination(out: &Path, inputs: &[PathBuf]) -> Result<()> {
    let refuse = |problem: &str| Err(bad_input(format!("{} {problem}", out.display())));
    let is_input =
        |real: &PathBuf| inputs.iter().any(|input| input.canonicalize().is_ok_and(|path| path == *real));
    // A link counts as itself: the report would take its place, and one to a pipe resolves to no path.
    let is_special = out.symlink_metadata().is_ok_and(|metadata| !metadata.is_file());
    if is_special || out.canonicalize().is_ok_and(|real| is_input(&real)) {
        return refuse("is an input or no ordinary file (a link, pipe or device); give --out another name");
    }
    let ending = out.extension().map(|ending| ending.to_string_lossy().to_lowercase());
    if ending.is_some_and(|ending| ending != "html" && ending != "htm") {
        return refuse(
            "is no name for a report, which is HTML; end it in .html. A browser prints it to PDF, and each chart has a link to its SVG",
        );
    }
    if out.exists() && !is_report_or_empty(out) {
        return refuse(
            "exists and is no report of iommu-lab's, so it is not replaced; move it away, or give --out another name",
        );
    }
    Ok(())
}

fn is_report_or_empty(file: &Path) -> bool {
    let mut start = Vec::new();
    let read = File::open(file).and_then(|file| file.take(SIGNATURE_WITHIN_BYTES).read_to_end(&mut start));
    read.is_ok_and(|length| length == 0 || String::from_utf8_lossy(&start).contains(SIGNATURE))
}
