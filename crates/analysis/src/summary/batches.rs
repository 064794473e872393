//! Keeps the differences between testbeds, and between nights, out of the comparison of two points.
//!
//! A batch is the trials that one testbed ran in one go. An extended or merged run has several. Two points are
//! compared within each batch that they share, or else on each testbed that they share, and never across testbeds.

use std::slice;

use iommu_lab_model::{Estimate, SamplingUnit};
use iommu_lab_types::column;
use itertools::Itertools;

use super::{Point, Sweep};
use crate::table::Cells;
use crate::{Dataset, Result};

const COLUMNS: [&str; 3] = [column::TESTBED, column::BATCH_NUMBER, column::TESTBED_BATCHES];

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Batch {
    pub testbed: String,
    /// It is empty where nothing drifts, as on the simulator.
    number: String,
}

/// The columns that say which batch a row is from.
pub(super) struct BatchColumns<'a>([Option<Cells<'a>>; 3]);

impl<'a> BatchColumns<'a> {
    /// Returns `None` if all rows are of one batch. A column that is a setting is compared on purpose, and so is left out.
    pub fn of(dataset: &'a Dataset) -> Result<Option<Self>> {
        let table = &dataset.table;
        let is_a_note = |name: &&str| table.has(name) && !dataset.key.iter().any(|setting| setting == name);
        let names = COLUMNS.into_iter().filter(is_a_note).collect_vec();
        if names.is_empty() || table.groups(&table.all_rows(), &names)?.len() < 2 {
            return Ok(None);
        }
        Ok(Some(Self(COLUMNS.map(|name| names.contains(&name).then(|| table.column(name))))))
    }

    /// A summary's row stands for all its batches at once, so it can be compared only with a row that has the same.
    pub fn batch(&self, row: usize) -> Batch {
        let [testbed, number, all_at_once] = self.0.map(|cells| Some(cells?.value(row)?.to_string()));
        Batch { testbed: all_at_once.or(testbed).unwrap_or_default(), number: number.unwrap_or_default() }
    }
}

impl Point {
    /// Returns a point for each of its batches.
    fn by_batch(&self) -> &[Self] {
        if self.parts.is_empty() { slice::from_ref(self) } else { &self.parts }
    }

    pub(crate) fn testbeds(&self) -> impl Iterator<Item = &str> {
        self.batches.iter().map(|batch| batch.testbed.as_str()).unique()
    }

    /// Returns the cell of `testbed_batches`.
    pub(super) fn describe_batches(&self) -> String {
        let describe = |Batch { testbed, number }: &Batch| {
            if number.is_empty() { testbed.clone() } else { format!("{testbed}:{number}") }
        };
        self.batches.iter().map(describe).sorted().join(" ")
    }

    pub(super) fn shares_a_batch_with(&self, other: &Self) -> bool {
        self.batches.is_empty() || self.batches.iter().any(|batch| other.batches.contains(batch))
    }

    /// Returns the parts of the two points that may be set against each other. There are none across testbeds.
    pub(crate) fn comparable_parts<'a>(&'a self, other: &'a Self) -> Vec<[&'a Self; 2]> {
        if self.batches.is_empty() || other.batches.is_empty() {
            return vec![[self, other]];
        }
        if self.shares_a_batch_with(other) {
            let partner = |own: &'a Self| {
                Some([own, other.by_batch().iter().find(|part| part.batches == own.batches)?])
            };
            return self.by_batch().iter().filter_map(partner).collect();
        }
        if self.testbeds().chain(other.testbeds()).all_equal() {
            return vec![[self, other]];
        }
        let latest_on = |point: &'a Self, testbed: &str| {
            point.by_batch().iter().rfind(|part| part.testbeds().eq([testbed]))
        };
        self.testbeds()
            .filter_map(|testbed| Some([latest_on(self, testbed)?, latest_on(other, testbed)?]))
            .collect()
    }

    pub(crate) fn is_comparable_with(&self, other: &Self) -> bool {
        !self.comparable_parts(other).is_empty()
    }

    /// Returns the two points whose figures a sentence sets side by side.
    pub(crate) fn beside<'a>(&'a self, other: &'a Self) -> [&'a Self; 2] {
        self.comparable_parts(other).into_iter().exactly_one().unwrap_or([self, other])
    }

    /// Returns a metric's change from another point to this one, in percent. A lower bound gives none.
    pub(crate) fn change_from(&self, other: &Self, metric: &str) -> Option<Estimate> {
        if self.is_lower_bound(metric) || other.is_lower_bound(metric) {
            return None;
        }
        let parts = self.comparable_parts(other);
        let changes =
            parts.iter().filter_map(|[own, other]| own.pooled_change_from(other, metric)).collect_vec();
        let spans_testbeds = !parts.iter().flat_map(|[own, _]| own.testbeds()).all_equal();
        // Where boots are the samples and a batch has only one, its own interval says nothing of how boots differ.
        let is_one_sample = |part: &&Self| part.sampling_unit == SamplingUnit::Boot && part.boots == 1;
        Estimate::mean_of_groups(&changes, spans_testbeds || parts.iter().flatten().any(is_one_sample))
    }

    /// The same between the medians of all their runs, wherever those ran. That is for following a curve.
    pub(crate) fn pooled_change_from(&self, other: &Self, metric: &str) -> Option<Estimate> {
        self.estimate(metric)?.change_from(other.estimate(metric)?)
    }
}

/// Says so if the points did not all run on the same testbeds.
pub(super) fn warning(sweep: &Sweep) -> Option<String> {
    let mut testbeds = sweep.ok_points().map(|(_, point)| point.testbeds().sorted().collect_vec());
    let text = "the points ran on different testbeds or in different batches. Each is set only against a baseline from its own testbed, and has none if that ran none; a difference between two loads can be one between the testbeds";
    (!testbeds.all_equal()).then(|| text.to_owned())
}
