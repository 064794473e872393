//! What is set against what: each mode against no translation, or each value of a setting against a chosen one.

use std::collections::HashSet;

use iommu_lab_types::column;
use itertools::Itertools;

use super::{MODE, name_of};
use crate::summary::{Sweep, baseline};
use crate::{AnalysisError, Filter, Point, Result, Summary};

#[derive(Clone)]
pub(super) struct Contrast<'a> {
    pub sweep: &'a Sweep,
    /// The settings that the arms and their baseline are named by.
    pub compared: Vec<&'a str>,
    /// The mode of all the pairs, if the sweep has others too and the arms do not name it.
    pub within_mode: String,
    pub arms: Vec<Arm<'a>>,
}

/// One of the things that are compared, such as a mode or a kernel, under every load.
#[derive(Clone)]
pub(super) struct Arm<'a> {
    pub name: String,
    pub pairs: Vec<Pair<'a>>,
}

/// A point beside the one that differs from it only in what is compared.
#[derive(Clone, Copy)]
pub(super) struct Pair<'a> {
    /// The index of `point` in the sweep.
    pub index: usize,
    pub point: &'a Point,
    pub baseline_index: usize,
    pub baseline: &'a Point,
    /// The setting that makes `baseline` one.
    key: &'a str,
}

impl Pair<'_> {
    pub fn baseline_name(&self) -> String {
        name_of(self.baseline, &[&self.key.to_owned()])
    }
}

impl<'a> Contrast<'a> {
    /// Sets each mode and kernel against no translation.
    pub fn of_modes(sweep: &'a Sweep) -> Result<Self> {
        let pairs = pairs_of(sweep, &baseline::untranslated_twins_of_any_kernel(sweep)?, column::IOMMU);
        let is_named = |name: &&String| MODE.contains(&name.as_str());
        let names = sweep.varying.iter().filter(is_named).collect_vec();
        Self::new(sweep, pairs, &names, MODE.to_vec())
    }

    /// Sets each point against the question's baseline. Returns `None` if the points do not allow that, as when the
    /// run has stopped early or `--where` has left the baseline out.
    pub fn of_question(summary: &'a Summary) -> Result<Option<Self>> {
        Self::against_baseline(summary, false)
    }

    /// The same for the points without translation, where the others leave those out. They are controls: a change
    /// there has nothing to do with the IOMMU.
    pub fn of_controls(summary: &'a Summary) -> Result<Option<Self>> {
        Self::against_baseline(summary, true)
    }

    fn against_baseline(
        Summary { sweep, context, .. }: &'a Summary,
        takes_controls: bool,
    ) -> Result<Option<Self>> {
        let Some((key, value)) = &context.question.baseline else { return Ok(None) };
        let twins = match baseline::chosen_twins(sweep, &Filter::new(key, value)) {
            Err(AnalysisError::Input(_)) => return Ok(None),
            twins => twins?,
        };
        let mut pairs = pairs_of(sweep, &twins, key);
        let mut compared = baseline::with_followers(sweep, key)?;
        let mut names = sweep.varying.iter().filter(|name| *name == key).collect_vec();
        let mut within_mode = String::new();
        let compares_modes = compared.contains(&column::IOMMU);
        let has_controls = !compares_modes && pairs.iter().any(|pair| !pair.point.is_untranslated());
        pairs.retain(|pair| (has_controls && pair.point.is_untranslated()) == takes_controls);
        if !compares_modes {
            let mode = sweep.varying.iter().filter(|name| *name == column::IOMMU).collect_vec();
            match pairs.iter().map(|pair| name_of(pair.point, &mode)).all_equal_value() {
                Ok(name) => within_mode = name,
                Err(_) => names.extend(mode),
            }
            compared.push(column::IOMMU);
        }
        Ok(Some(Self { within_mode, ..Self::new(sweep, pairs, &names, compared)? }))
    }

    fn new(
        sweep: &'a Sweep,
        pairs: Vec<Pair<'a>>,
        names: &[&String],
        compared: Vec<&'a str>,
    ) -> Result<Self> {
        let rows = pairs.iter().map(|pair| pair.index).collect_vec();
        let arm = |members: Vec<usize>| {
            let pairs =
                members.iter().filter_map(|index| Some(pairs[rows.binary_search(index).ok()?])).collect();
            Arm { name: name_of(&sweep.points[members[0]], names), pairs }
        };
        let arms = sweep.table.groups(&rows, names)?.into_iter().map(arm).collect();
        Ok(Self { sweep, compared, within_mode: String::new(), arms })
    }

    pub fn pairs(&self) -> impl Iterator<Item = &Pair<'a>> {
        self.arms.iter().flat_map(|arm| &arm.pairs)
    }

    /// Returns the part whose points are the baselines of `other`.
    pub fn at_baselines_of(&self, other: &Self) -> Self {
        let baselines: HashSet<usize> = other.pairs().map(|pair| pair.baseline_index).collect();
        let mut part = self.clone();
        for arm in &mut part.arms {
            arm.pairs.retain(|pair| baselines.contains(&pair.index));
        }
        part.arms.retain(|arm| !arm.pairs.is_empty());
        part
    }

    /// Adds to an arm's name the mode that all the pairs share, for a sentence or a row that stands alone.
    pub fn with_mode(&self, arm_name: &str) -> String {
        [arm_name, &self.within_mode].into_iter().filter(|part| !part.is_empty()).join(" and ")
    }

    /// Names a pair by the settings that its arm does not name.
    pub fn load_of(&self, pair: &Pair<'_>) -> String {
        self.sweep.label_without(pair.point, &self.compared)
    }
}

fn pairs_of<'a>(sweep: &'a Sweep, twins: &[Option<usize>], key: &'a str) -> Vec<Pair<'a>> {
    let pair = |(index, point): (usize, &'a Point)| {
        let twin = twins[index].filter(|twin| *twin != index)?;
        Some(Pair { index, point, baseline_index: twin, baseline: &sweep.points[twin], key })
    };
    sweep.ok_points().filter_map(pair).collect()
}
