//! `iommu-lab fit-model`.

use anyhow::{Result, bail};
use iommu_lab_model::{Excluded, Request};
use iommu_lab_report::fit_text;
use iommu_lab_types::Nanos;
use itertools::Itertools;

use super::results::Results;
use crate::cli::{FitArgs, FitMethod};
use crate::{text_file, ui};

pub fn run(args: &FitArgs) -> Result<()> {
    let results = Results::load(args.input.as_deref())?;
    let request = match (args.l0.zip(args.lm), args.method) {
        (Some((l0, lm)), _) => Request::Given { l0: Nanos(l0), lm: Nanos(lm) },
        (None, FitMethod::Relative) => Request::Relative,
        (None, FitMethod::TwoPoint) => Request::TwoPoint,
    };
    let fit = match results.summary.fit(&args.filters, args.page_bytes, request)? {
        Ok(fit) => fit,
        Err(refusal) => bail!("cannot fit the model: {}{}", refusal.cause, left_out(&refusal.excluded)),
    };
    let json = serde_json::to_string_pretty(&fit)?;
    if args.json {
        ui::result(&json)?;
    } else {
        let (headline, table) =
            (ui::pairs(&fit_text::headline(&fit)), ui::table(&fit_text::measured_against_predicted(&fit)));
        ui::result(format_args!("{headline}\n\n{table}{}", left_out(&fit.excluded)))?;
    }
    fit.warnings.iter().for_each(ui::warn);
    // Someone else's run, or an archived one, can be read-only.
    if let Some(Err(error)) =
        results.folder.map(|folder| text_file::replace(&folder.path.join("fit.json"), json))
    {
        ui::warn(format_args!("{error:#}"));
    }
    Ok(())
}

fn left_out(excluded: &[Excluded]) -> String {
    let paragraph = |(reason, points)| format!("\n\nleft out ({reason}):\n  {points}");
    fit_text::left_out(excluded).into_iter().map(paragraph).join("")
}
