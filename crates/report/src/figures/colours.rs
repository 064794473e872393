//! Which of the palette's colours each compared value gets.

use indexmap::IndexMap;
use iommu_lab_analysis::Point;
use iommu_lab_types::{KernelVariant, column};
use itertools::Itertools;

/// Each has its place in the palette in every chart, so that a paper's figures agree with each other.
const BUNDLED_KERNELS: [KernelVariant; 5] = [
    KernelVariant::Control,
    KernelVariant::Fands,
    KernelVariant::Hpa,
    KernelVariant::FandsPreserve,
    KernelVariant::FandsContiguous,
];

pub(super) struct Colours<'a> {
    /// The settings that are being compared. If there are none, the modes get the colours.
    keys: Vec<&'a String>,
    /// The place in the palette for each combination of their values.
    positions: IndexMap<String, usize>,
}

impl<'a> Colours<'a> {
    /// Values without a place of their own take the free ones, in order of appearance.
    pub fn of(points: &[&Point], keys: Vec<&'a String>) -> Self {
        let is_by_kernel = keys == [column::KERNEL];
        let own_place = |point: &Point| {
            let kernel: KernelVariant = point.named(column::KERNEL).filter(|_| is_by_kernel)?;
            BUNDLED_KERNELS.iter().position(|bundled| *bundled == kernel)
        };
        let places: IndexMap<String, Option<usize>> =
            points.iter().filter_map(|point| Some((name(point, &keys)?, own_place(point)))).collect();
        let taken = places.values().flatten().copied().collect_vec();
        let mut free = (0..).filter(|place| !taken.contains(place));
        let positions = places
            .into_iter()
            .filter_map(|(name, place)| Some((name, place.or_else(|| free.next())?)))
            .collect();
        Self { keys, positions }
    }

    pub fn go_to_modes(&self) -> bool {
        self.keys.is_empty()
    }

    /// Returns `None` for a point that has none of the compared settings.
    pub fn position(&self, point: &Point) -> Option<usize> {
        self.positions.get(&name(point, &self.keys)?).copied()
    }
}

fn name(point: &Point, keys: &[&String]) -> Option<String> {
    Some(point.describe(keys.iter().copied())).filter(|name| !name.is_empty())
}
