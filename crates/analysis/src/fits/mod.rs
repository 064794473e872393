//! Chooses the points of a summary that are fitted together, and fits both models to them.

pub mod text;

use indexmap::IndexMap;
use iommu_lab_model::{Candidate, CpuFit, Excluded, Fit, FitError, Request, fit_cpu};
use iommu_lab_types::{PAGE_BYTES, Settings, Source, column};
use itertools::{Itertools, chain};

use crate::summary::{candidate, filter};
use crate::{AnalysisError, Filter, Point, Result, Summary};

/// Which points are fitted, and which together.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    pub filters: Vec<Filter>,
    /// Each combination of these settings gets a fit of its own.
    pub by: Vec<String>,
    /// The bytes that the model takes M to be counted per, if not those that the data states.
    pub page_bytes: Option<f64>,
}

/// Both models of one group of points.
pub struct Model {
    /// The group's values of the settings in [`Selection::by`].
    pub group: Settings,
    pub translation: Result<Fit, FitError>,
    /// The fit of the CPU model, which is `None` if no point is CPU-bound.
    pub cpu: Option<Result<CpuFit, String>>,
    /// The index of each point in the sweep, by its label in the fits.
    indices: IndexMap<String, usize>,
}

impl Model {
    pub fn has_one_point(&self) -> bool {
        self.indices.len() == 1
    }

    /// Returns the index in the sweep of the point that has this label in the fits.
    pub fn index_of(&self, label: &str) -> Option<usize> {
        self.indices.get(label).copied()
    }
}

/// Returns a model for each group, and at least one. An error is a fault in the selection.
pub fn fit(summary: &Summary, selection: &Selection, request: Request) -> Result<Vec<Model>> {
    let sweep = &summary.sweep;
    let mut chosen = sweep.table.all_rows();
    for filter in &selection.filters {
        filter.check("--where", sweep, chosen.iter().map(|index| &sweep.points[*index]))?;
        chosen = filter.apply(sweep, &chosen)?;
    }
    for key in &selection.by {
        if let Some(problem) = filter::unknown_key(sweep, key) {
            return Err(AnalysisError::Input(format!("--by {key}: {problem}")));
        }
    }
    let mut groups = sweep.table.groups(&chosen, &selection.by)?;
    if groups.is_empty() {
        groups.push(Vec::new());
    }
    // Twins are found among all points, since a filter such as iommu=strict would hide them.
    let untranslated = candidate::untranslated_throughputs(sweep)?;
    let fitter = Fitter { summary, selection, request, untranslated };
    groups.iter().map(|indices| fitter.model(indices)).collect()
}

/// Returns the models that a report shows: Rx and Tx apart, and a refusal in place of an error. The simulator
/// computes throughput from these same models, so a fit to its points would only give its constants back.
pub fn for_report(summary: &Summary) -> Vec<Model> {
    if !summary.sweep.has_results() || summary.is_all(Source::Simulated) {
        return Vec::new();
    }
    let mut selection = Selection::default();
    if summary.sweep.is_varying(column::DIRECTION) {
        selection.by.push(column::DIRECTION.into());
    }
    fit(summary, &selection, Request::Relative).unwrap_or_else(|error| {
        let translation = Err(FitError { cause: error.to_string(), excluded: Vec::new() });
        vec![Model { group: Settings::new(), translation, cpu: None, indices: IndexMap::new() }]
    })
}

struct Fitter<'a> {
    summary: &'a Summary,
    selection: &'a Selection,
    request: Request,
    /// For each point of the sweep, its throughput without translation.
    untranslated: Vec<Option<candidate::Untranslated>>,
}

impl Fitter<'_> {
    fn model(&self, indices: &[usize]) -> Result<Model> {
        let points = indices.iter().map(|index| &self.summary.sweep.points[*index]).collect_vec();
        let stated_page_bytes = stated_page_bytes(&points)?;
        let page_bytes = self.selection.page_bytes.or(stated_page_bytes).unwrap_or(PAGE_BYTES);
        let candidates = self.candidates(indices, page_bytes);

        let mut translation = iommu_lab_model::fit(&candidates, page_bytes, self.request);
        let excluded = match &mut translation {
            Ok(fit) => {
                self.add_warnings(fit, &points, stated_page_bytes);
                &mut fit.excluded
            }
            Err(refusal) => &mut refusal.excluded,
        };
        for (point, candidate) in points.iter().zip(&candidates) {
            let runs = point.complete_runs.iter().flat_map(|complete| &complete.left_out);
            excluded.extend(runs.map(|(run, column)| Excluded {
                point: format!("{}, {run}", candidate.label),
                reason: format!("that run has no {column}"),
            }));
        }
        let setting = |key: &String| Some((key.clone(), points.first()?.setting(key)?));
        Ok(Model {
            group: self.selection.by.iter().filter_map(setting).collect(),
            translation,
            cpu: fit_cpu(&candidates),
            indices: candidates
                .into_iter()
                .map(|candidate| candidate.label)
                .zip(indices.iter().copied())
                .collect(),
        })
    }

    fn candidates(&self, indices: &[usize], page_bytes: f64) -> Vec<Candidate> {
        let Summary { sweep, context, .. } = self.summary;
        // A label leaves out the settings that the selection holds at one value.
        let held_by_filters =
            self.selection.filters.iter().filter(|filter| !filter.is_list()).map(|filter| &filter.key);
        let held = chain!(held_by_filters, &self.selection.by).map(String::as_str).collect_vec();
        let label_names = sweep.varying_without(&held);
        let candidate = |index: &usize| {
            let point = &sweep.points[*index];
            let label = point.describe(label_names.iter().copied());
            let fitted = point.complete_runs.as_ref().map_or(point, |complete| &complete.point);
            Candidate {
                label: if label.is_empty() { sweep.label(point) } else { label },
                ..candidate::candidate(fitted, self.untranslated[*index], page_bytes, context)
            }
        };
        indices.iter().map(candidate).collect()
    }

    fn add_warnings(&self, fit: &mut Fit, points: &[&Point], stated_page_bytes: Option<f64>) {
        // Only iommu-lab writes `m_source`, and it counts M per 4096 bytes.
        let is_counted_by_us = points.iter().any(|point| point.has_setting(column::M_SOURCE));
        if let Some(counted) = stated_page_bytes.or(is_counted_by_us.then_some(PAGE_BYTES))
            && counted != fit.page_bytes
        {
            fit.warnings.push(format!(
                "this data counts M per {counted} bytes, not per {}, so the constants are scaled by the difference",
                fit.page_bytes
            ));
        }
        if fit.interval_method.is_some() && points.iter().map(|point| point.sampled_boots()).max() == Some(1)
        {
            fit.warnings.push("each point comes from one boot, so the intervals leave out how boots differ; `boots = 5` spreads the runs over several".into());
        }
        if self.summary.context.hypervisor.is_some() {
            fit.warnings.push(
                "the DUT is a virtual machine, so the constants include the hypervisor's translation".into(),
            );
        }
    }
}

/// Returns the `page_bytes` of the points, if they state any.
fn stated_page_bytes(points: &[&Point]) -> Result<Option<f64>> {
    match points.iter().filter_map(|point| point.number(column::PAGE_BYTES)).dedup().collect_vec()[..] {
        [] => Ok(None),
        [bytes] if bytes > 0.0 => Ok(Some(bytes)),
        _ => Err(AnalysisError::Input(
            "`page_bytes` must be one positive number for all points; choose with --where".into(),
        )),
    }
}
