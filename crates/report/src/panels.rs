//! Decides which charts a sweep gets.

use std::collections::HashSet;

use indexmap::IndexMap;
use iommu_lab_types::{Status, column};
use itertools::Itertools;

use crate::{Point, Summary};

/// Points that differ only in the factor on the x axis, and in their series.
pub(crate) struct Panel<'a> {
    pub x: &'a str,
    /// The other swept settings, at the values that this panel holds them.
    pub held: String,
    pub series: IndexMap<String, Vec<&'a Point>>,
}

/// Every `ok` point is in at least one panel. The factor with the most values goes on the x axis first.
pub(crate) fn panels(summary: &Summary) -> Vec<Panel<'_>> {
    let points = summary.points.iter().filter(|point| point.status == Status::Ok).collect_vec();
    let is_series = |name: &&String| *name == column::IOMMU || *name == column::KERNEL;
    let (series_keys, others): (Vec<&String>, Vec<&String>) = summary.varying.iter().partition(is_series);
    let levels = |name: &str, points: &mut dyn Iterator<Item = &Point>| {
        points.filter_map(|point| point.cells.get(name)).map(ToString::to_string).unique().count()
    };
    // A setting that only follows an earlier one, as the generator's MTU does the DUT's, is no axis.
    let distinct =
        |names: &[&String]| points.iter().map(|point| point.describe(names.iter().copied())).unique().count();
    let follows =
        |name, earlier| [distinct(&[name]), distinct(&[earlier])] == [distinct(&[name, earlier]); 2];
    let mut factors: Vec<&String> = Vec::new();
    for name in others {
        if !factors.iter().any(|earlier| follows(name, *earlier)) {
            factors.push(name);
        }
    }
    factors.sort_by_cached_key(|name| std::cmp::Reverse(levels(name, &mut points.iter().copied())));
    let mixes_sources = !points.iter().map(|point| point.source).all_equal();
    let series_of = |point: &Point| {
        let mode = point.iommu().map(|mode| mode.to_string());
        let kernel = point
            .cells
            .get(column::KERNEL)
            .filter(|_| series_keys.iter().any(|name| *name == column::KERNEL));
        let source = point.source.filter(|_| mixes_sources).map(|source| source.to_string());
        mode.into_iter().chain(kernel.map(ToString::to_string)).chain(source).join(", ")
    };

    let mut panels = Vec::new();
    let mut drawn = HashSet::new();
    // The last pass puts the modes on the x axis, for the points that no sweep runs through.
    for x in factors.iter().map(|name| Some(name.as_str())).chain([None]) {
        let mut groups: IndexMap<String, Vec<usize>> = IndexMap::new();
        for (index, point) in
            points.iter().enumerate().filter(|(_, point)| x.is_none_or(|x| point.cells.contains_key(x)))
        {
            let held = point.describe(factors.iter().copied().filter(|name| Some(name.as_str()) != x));
            groups.entry(held).or_default().push(index);
        }
        for (held, members) in groups {
            let is_sweep = x.is_none_or(|x| levels(x, &mut members.iter().map(|index| points[*index])) > 1);
            if !is_sweep || members.iter().all(|index| drawn.contains(index)) {
                continue;
            }
            let mut series: IndexMap<String, Vec<&Point>> = IndexMap::new();
            for point in members.iter().map(|index| points[*index]) {
                series.entry(series_of(point)).or_default().push(point);
            }
            drawn.extend(members);
            panels.push(Panel { x: x.unwrap_or(column::IOMMU), held, series });
        }
    }
    panels
}
