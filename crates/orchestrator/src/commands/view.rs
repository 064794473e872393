//! Makes results ready to be shown, for `report` and `export`: narrowed, without secrets, and with the user's question.

use anyhow::Result;
use iommu_lab_analysis::{Dataset, Filter, Summary};
use iommu_lab_report::Section;
use itertools::Itertools;

use super::results::Results;
use super::secrets;
use crate::cli::ViewArgs;

/// Returns each input's section, with the trials that it shows. The files that they came from stay as they are.
pub fn sections(mut all: Vec<Results>, args: &ViewArgs) -> Result<Vec<(Section, Dataset)>> {
    let filters = args.narrowing.to_filters();
    for results in &mut all {
        results.narrow(&filters)?;
        let Results { dataset, summary, .. } = results;
        if let Some(metric) = &args.metric {
            summary.check_metric("--metric", metric)?;
            dataset.context.question.metric = Some(metric.clone());
            *summary = Summary::of(dataset)?;
        }
    }
    if args.anonymise {
        all.iter_mut().for_each(Results::shorten_paths);
    }
    // Secrets are known by their spelling, which anonymising changes.
    let mut redactor = secrets::hide(&mut all)?;
    let narrowed_to = args
        .narrowing
        .filters
        .iter()
        .map(|(key, wanted)| format!("{key}={}", redactor.setting(key, wanted)))
        .join(" ");
    for Results { origin, .. } in &mut all {
        origin.narrowed_to.clone_from(&narrowed_to);
    }
    if args.anonymise {
        Results::anonymise(&mut all)?;
    }
    let baseline = args.baseline.baseline.as_ref().map(|(key, value)| (key, redactor.setting(key, value)));
    let mut sections = Vec::new();
    for results in all {
        let mut published = published_points(&results, &filters)?;
        let Results { origin, mut summary, dataset, .. } = results;
        if let Some((key, value)) = &baseline {
            summary.set_baseline(key, value)?;
            // A paper's drops are against its own baseline, unless it has this one too.
            if let Some(published) = &mut published
                && published.set_baseline(key, value).is_err()
            {
                published.clear_baseline();
            }
        }
        sections.push((Section { origin, summary, published, budget_pct: None }, dataset));
    }
    Ok(sections)
}

fn published_points(results: &Results, filters: &[Filter]) -> Result<Option<Summary>> {
    let Some(Results { mut dataset, .. }) = results.published()? else { return Ok(None) };
    filters.iter().try_for_each(|filter| filter.narrow_where_stated(&mut dataset))?;
    Ok(Some(Summary::of(&dataset)?))
}
