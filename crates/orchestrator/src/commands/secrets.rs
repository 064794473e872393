//! Takes secrets out of results that are about to be shown. The files that they came from stay as they are.

use anyhow::Result;
use iommu_lab_analysis::{Redactor, Summary};

use super::results::Results;

/// Hides secrets in the hosts' facts, and in the words about how each run was made.
pub fn hide_in_origins(all: &mut [Results]) -> Redactor {
    let mut redactor = Redactor::default();
    for Results { origin, folder, .. } in all {
        // The repeating command also has the values at which no trial has run yet.
        for (name, values) in folder.iter().flat_map(|folder| &folder.manifest.experiment.factors) {
            for text in values.iter().filter_map(|value| value.as_str()) {
                redactor.setting(name, text);
            }
        }
        redactor.origin(origin);
    }
    redactor
}

/// Hides secrets there, and in every cell.
pub fn hide(all: &mut [Results]) -> Result<Redactor> {
    let mut redactor = hide_in_origins(all);
    for Results { dataset, summary, .. } in all {
        let has_changed = redactor.dataset(dataset)?;
        if let Some((name, value)) = &mut dataset.context.question.baseline {
            *value = redactor.setting(name, value);
        }
        if has_changed || dataset.context.question != summary.context.question {
            *summary = Summary::of(dataset)?;
        }
    }
    Ok(redactor)
}
