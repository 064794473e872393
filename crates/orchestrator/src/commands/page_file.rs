//! The HTML file that `report` or `trend` writes. It replaces only an earlier one.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::base::error::bad_input;
use crate::base::text_file;

/// Every page's title ends in this.
const SIGNATURE: &str = " · iommu-lab</title>";
/// How much of a file's start is searched for the signature.
const SIGNATURE_WITHIN_BYTES: u64 = 1 << 16;

/// A trend's page has this, and a report does not.
const OF_A_TREND: &str = "<title>Trend of ";

#[derive(Clone, Copy, PartialEq, strum::Display)]
pub(super) enum Page {
    #[strum(to_string = "report")]
    Report,
    #[strum(to_string = "trend page")]
    Trend,
}

/// Returns the file that `--out` names. In a folder, it is called `usual_name`.
pub(super) fn named_by(out: &Path, usual_name: &str) -> PathBuf {
    let is_folder = out.is_dir() || out.as_os_str().as_encoded_bytes().ends_with(b"/");
    if is_folder { out.join(usual_name) } else { out.to_owned() }
}

pub(super) fn write(out: &Path, page: &str) -> Result<()> {
    if let Some(folder) = out.parent() {
        text_file::create_folder(folder)?;
    }
    text_file::replace(out, page)
}

/// Refuses a name that promises another format, and a file that is anything but an earlier page of this kind.
pub(super) fn check(out: &Path, inputs: &[PathBuf], page: Page) -> Result<()> {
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
            "is no name for a report, which is HTML; end it in .html. `iommu-lab export` writes its charts and tables in other formats",
        );
    }
    if out.exists() && !is_empty_or(page, out) {
        return refuse(&format!(
            "exists and is no {page} of iommu-lab's, so it is not replaced; move it away, or give --out another name"
        ));
    }
    Ok(())
}

fn is_empty_or(page: Page, file: &Path) -> bool {
    let mut start = Vec::new();
    let read = File::open(file).and_then(|file| file.take(SIGNATURE_WITHIN_BYTES).read_to_end(&mut start));
    let start = String::from_utf8_lossy(&start);
    read.is_ok_and(|length| {
        length == 0 || (start.contains(SIGNATURE) && start.contains(OF_A_TREND) == (page == Page::Trend))
    })
}
