//! Fits the models to a summary's points, or to each group of them.

use indexmap::IndexMap;
use iommu_lab_model::{CpuFit, Estimate, Excluded, Fit, FitError, Request, fit_cpu};
use iommu_lab_types::{PAGE_BYTES, Settings, column, describe};
use itertools::Itertools;

use crate::{Point, ReportError, Summary};

/// Which points are fitted, and which together.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// Each as `KEY` and `VALUE[,VALUE...]`.
    pub filters: Vec<(String, String)>,
    pub by: Vec<String>,
    pub page_bytes: Option<f64>,
}

pub struct Model {
    /// Its values of the settings in `Selection::by`.
    pub group: Settings,
    pub translation: Result<Fit, FitError>,
    /// `None` if no point is CPU-bound.
    pub cpu: Option<Result<CpuFit, String>>,
    /// Each point's place in the summary, by its label.
    pub(crate) places: IndexMap<String, usize>,
}

impl Model {
    pub fn has_one_point(&self) -> bool {
        self.places.len() == 1
    }
}

impl Summary {
    /// One for each group, and so at least one. An error is a fault in the selection.
    pub fn models(&self, selection: &Selection, request: Request) -> Result<Vec<Model>, ReportError> {
        let mut chosen = (0..self.points.len()).collect_vec();
        for (key, wanted) in &selection.filters {
            self.check_setting("--where", key, Some(wanted), chosen.iter().map(|at| &self.points[*at]))?;
            chosen.retain(|at| self.points[*at].meets(key, wanted));
        }
        selection.by.iter().try_for_each(|key| self.check_setting("--by", key, None, self.points.iter()))?;
        let mut groups: IndexMap<String, (Settings, Vec<usize>)> = IndexMap::new();
        for at in chosen {
            let value = |key: &String| Some((key.clone(), self.points[at].setting(key)?));
            let group: Settings = selection.by.iter().filter_map(value).collect();
            groups.entry(describe(&group)).or_insert((group, Vec::new())).1.push(at);
        }
        if groups.is_empty() {
            groups.insert(String::new(), Default::default());
        }
        // Twins are found among all points, since a filter such as iommu=strict would hide them.
        let twins = self.untranslated();
        groups
            .into_values()
            .map(|(group, members)| self.model(group, &members, &twins, selection, request))
            .collect()
    }

    fn model(
        &self,
        group: Settings,
        members: &[usize],
        twins: &[Option<Estimate>],
        selection: &Selection,
        request: Request,
    ) -> Result<Model, ReportError> {
        let points = members.iter().map(|at| &self.points[*at]).collect_vec();
        let stated = points.iter().filter_map(|point| point.number(column::PAGE_BYTES)).dedup().at_most_one();
        let stated = stated.ok().filter(|bytes| bytes.is_none_or(|bytes| bytes > 0.0)).ok_or_else(|| {
            ReportError::Input(
                "`page_bytes` must be one positive number for all points; choose with --where".into(),
            )
        })?;
        let bytes = selection.page_bytes.or(stated).unwrap_or(PAGE_BYTES);
        let fixed = selection.filters.iter().filter(|(_, wanted)| !wanted.contains(',')).map(|(key, _)| key);
        let fixed = fixed.chain(&selection.by).map(String::as_str).collect_vec();
        let label = |point: &Point| Some(self.label_without(point, &fixed)).filter(|label| !label.is_empty());
        let candidate = |(point, at): (&&Point, &usize)| {
            let fitted = point.for_fits.as_ref().map_or(*point, |complete| &complete.point);
            fitted.candidate(label(point).unwrap_or("-".into()), twins[*at], bytes, &self.setup)
        };
        let candidates = points.iter().zip(members).map(candidate).collect_vec();

        // Only iommu-lab writes `m_source`, and it counts M per 4096 bytes.
        let ours =
            points.iter().any(|point| point.cells.contains_key(column::M_SOURCE)).then_some(PAGE_BYTES);
        let mut translation = iommu_lab_model::fit(&candidates, bytes, request).map(|mut fit| {
            if let Some(counted) = stated.or(ours).filter(|counted| *counted != bytes) {
                fit.warnings.push(format!("this data counts M per {counted} bytes, not per {bytes}, so the constants are scaled by the difference"));
            }
            if fit.interval_method.is_some() && points.iter().map(|point| point.sampled_boots()).max() == Some(1) {
                fit.warnings.push("each point comes from one boot, so the intervals leave out how boots differ; `boots = 5` spreads the runs over several".into());
            }
            if self.setup.hypervisor.is_some() {
                fit.warnings.push("the DUT is a virtual machine, so the constants include the hypervisor's translation".into());
            }
            fit
        });
        let excluded = match &mut translation {
            Ok(fit) => &mut fit.excluded,
            Err(refusal) => &mut refusal.excluded,
        };
        for (point, candidate) in points.iter().zip(&candidates) {
            let runs = point.for_fits.iter().flat_map(|complete| &complete.left_out);
            excluded.extend(runs.map(|(run, column)| Excluded {
                point: format!("{}, {run}", candidate.label),
                reason: format!("that run has no {column}"),
            }));
        }
        let places = candidates.iter().map(|candidate| candidate.label.clone()).zip(members.iter().copied());
        Ok(Model { group, translation, cpu: fit_cpu(&candidates), places: places.collect() })
    }

    /// What a report shows: Rx and Tx apart, and a refusal in place of an error.
    pub(crate) fn default_models(&self) -> Vec<Model> {
        let by = self.varying.iter().filter(|name| *name == column::DIRECTION).cloned().collect();
        self.models(&Selection { by, ..Selection::default() }, Request::Relative).unwrap_or_else(|error| {
            let translation = Err(FitError { cause: error.to_string(), excluded: Vec::new() });
            vec![Model { group: Settings::new(), translation, cpu: None, places: IndexMap::new() }]
        })
    }
}
