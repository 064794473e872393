//! Lays several inputs over each other.

use iommu_lab_analysis::Summary;
use iommu_lab_analysis::summary::Sweep;
use itertools::Itertools;

use super::layout::Layout;
use super::{Figure, Galleries, sweeps};
use crate::Result;

/// Takes each input with its name, and returns only the charts that show more than one of them.
pub(crate) fn overlay(inputs: &[(&str, &Sweep)]) -> Result<Galleries> {
    let mut joined = Summary::default();
    joined.sweep = Sweep::overlay(inputs)?;
    let shows_several = |figure: &Figure| {
        !figure.points.iter().map(|index| joined.sweep.points[*index].text(Sweep::INPUT)).all_equal()
    };
    let mut all = sweeps::galleries(&Layout::of(&joined, None)?);
    for gallery in &mut all {
        gallery.figures.retain(shows_several);
    }
    all.retain(|gallery| !gallery.figures.is_empty());
    Ok(Galleries { prefix: "overlay".into(), all, is_over_time: false })
}
