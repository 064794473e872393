//! How far the intervals can be trusted, in words.

use iommu_lab_model::ENOUGH_UNITS;
use iommu_lab_types::{Source, column};
use itertools::Itertools;

use super::{Point, Summary};
use crate::words;

impl Summary {
    /// What limits the intervals of the whole summary.
    pub fn interval_notes(&self) -> Vec<String> {
        let own = self.good().map(|(_, point)| point).filter(|point| point.source != Some(Source::Published));
        let own = own.collect_vec();
        let note = |applies: fn(&Point) -> bool, fact: &str| {
            let count = own.iter().filter(|point| applies(point)).count();
            let (all, verb) = (own.len(), if count == 1 { "has" } else { "have" });
            match count {
                0 => None,
                _ if all == 1 => Some(format!("the point has {fact}")),
                _ if count == all => Some(format!("every point has {fact}")),
                _ => Some(format!("{count} of {all} points {verb} {fact}")),
            }
        };
        let rough = format!(
            "too few {{}} for a firm interval: under {ENOUGH_UNITS}, it is wide and assumes a normal spread"
        );
        let notes = [
            note(
                |point| point.runs < 2,
                &format!("one run, too few for an interval; `runs = {ENOUGH_UNITS}` gives one"),
            ),
            note(
                |point| point.sampled_boots() < 2 && (2..ENOUGH_UNITS).contains(&point.runs),
                &rough.replace("{}", "runs"),
            ),
            note(|point| (2..ENOUGH_UNITS).contains(&point.sampled_boots()), &rough.replace("{}", "boots")),
            note(
                |point| point.boots == 1 && point.runs > 1,
                "all its runs from one boot, so its interval leaves out how boots differ; `boots` spreads them over several",
            ),
            note(
                |point| point.boots > point.sampled_boots(),
                "runs from further boots only because the run was resumed, so its interval goes by runs, and leaves out how boots differ",
            ),
        ];
        notes.into_iter().flatten().collect()
    }

    /// Each point whose runs deserve a second look, with the causes. None of its runs is dropped.
    pub fn cautions(&self) -> Vec<String> {
        let odd = self.points.iter().filter(|point| !point.cautions.is_empty());
        let line = |point: &Point| match (point.describe(&self.varying), words::some_of(&point.cautions, 4)) {
            (label, causes) if label.is_empty() => causes,
            (label, causes) => format!("{label}: {causes}"),
        };
        odd.map(line).collect()
    }

    pub(super) fn add_missed_precision(&mut self) {
        let Some(pct) = self.aims.precision_pct else { return };
        for point in &mut self.points {
            for metric in column::PRECISE {
                if point.estimate(metric).is_some_and(|estimate| !estimate.is_within(pct)) {
                    let runs = words::count(point.runs, "run");
                    point.cautions.push(format!("{metric} is not within ±{pct}% after {runs}"));
                }
            }
        }
    }
}
