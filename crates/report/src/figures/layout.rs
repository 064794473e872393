//! Which factor goes on the x axis, which make the series, and which the small multiples.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};
use iommu_lab_types::{Source, Value, column, describe};
use itertools::Itertools;

use super::overlay::INPUT;
use crate::chart::{Datum, Series, Shape, Style};
use crate::{Point, Summary};

/// A factor with more values makes small multiples, since its series could not be told apart.
const MAX_SERIES: usize = 4;
/// Their values need no name before them.
const SELF_EVIDENT: [&str; 5] = [column::IOMMU, column::KERNEL, column::DPDK_DRIVER, INPUT, "machine"];

pub(super) struct Layout<'a> {
    pub summary: &'a Summary,
    published: Option<&'a Summary>,
    /// The settings that tell series apart, besides the mode.
    variant_keys: Vec<&'a String>,
    /// The others, the one with most values first.
    pub factors: Vec<&'a String>,
    /// Each setting that only follows another, with that one.
    pub followers: Vec<(&'a String, &'a String)>,
    variants: IndexSet<String>,
}

/// Points that differ only in the factor on the x axis, and in their series.
pub(super) struct Panel<'a> {
    pub x: Option<&'a String>,
    /// The other swept settings, at the values that this panel holds them.
    pub held: String,
    pub places: Vec<usize>,
    /// With the published points that belong beside them.
    pub points: Vec<&'a Point>,
}

impl<'a> Layout<'a> {
    pub fn of(summary: &'a Summary, published: Option<&'a Summary>) -> Self {
        let points = summary.good().map(|(_, point)| point).collect_vec();
        let distinct = |names: &[&String]| {
            points.iter().map(|point| point.describe(names.iter().copied())).unique().count()
        };
        let swept = summary.varying.iter().filter(|name| *name != column::IOMMU && distinct(&[name]) > 1);
        let (mut variant_keys, others): (Vec<_>, Vec<_>) =
            swept.partition(|name| SELF_EVIDENT.contains(&name.as_str()));
        // A setting that only follows an earlier one, as the generator's MTU does the DUT's, is no axis.
        let (mut factors, mut followers): (Vec<&String>, _) = (Vec::new(), Vec::new());
        for name in others {
            let leads = |earlier: &&&String| {
                [distinct(&[name]), distinct(&[earlier])] == [distinct(&[name, earlier]); 2]
            };
            match factors.iter().find(leads) {
                Some(leader) => followers.push((name, *leader)),
                None => factors.push(name),
            }
        }
        let is_number = |name: &String| {
            points.iter().filter_map(|point| point.cells.get(name)).all(|it| it.as_f64().is_some())
        };
        let is_searched = |name: &String| summary.is_search() && name == column::RATE_GBPS;
        factors.sort_by_cached_key(|name| {
            std::cmp::Reverse((is_searched(name), is_number(name), distinct(&[name])))
        });
        let modes = points.iter().map(|point| point.iommu()).unique().count();
        if let ([_, .., last], []) = (&factors[..], &variant_keys[..])
            && modes * distinct(&[last]) <= MAX_SERIES
            && points.iter().all(|point| point.cells.contains_key(*last))
        {
            variant_keys.extend(factors.pop());
        }
        let mut layout =
            Self { summary, published, variant_keys, factors, followers, variants: IndexSet::new() };
        let all = points.into_iter().chain(published.iter().flat_map(|published| &published.points));
        layout.variants = all.map(|point| layout.variant(point)).collect();
        layout
    }

    /// Every good point is in at least one.
    pub fn panels(&self) -> Vec<Panel<'a>> {
        let (mut panels, mut drawn) = (Vec::new(), HashSet::new());
        // The last pass has no x axis, and is for the points that no sweep runs through.
        for x in self.factors.iter().copied().map(Some).chain([None]) {
            for (held, places) in self.groups(x) {
                let values = places.iter().filter_map(|at| self.summary.points[*at].cells.get(x?));
                if (x.is_none() || !{ values }.all_equal()) && !places.iter().all(|at| drawn.contains(at)) {
                    drawn.extend(places.iter().copied());
                    panels.push(Panel { x, held, places, points: Vec::new() });
                }
            }
        }
        panels
    }

    /// One for each combination of the factors, so that its points differ only in their series.
    pub fn cells(&self, is_wanted: impl Fn(&Point) -> bool) -> Vec<Panel<'a>> {
        let panel = |(held, mut places): (String, Vec<usize>)| {
            places.retain(|at| is_wanted(&self.summary.points[*at]));
            (!places.is_empty()).then(|| Panel { x: None, held, places, points: Vec::new() })
        };
        self.groups(None).into_iter().filter_map(panel).collect()
    }

    fn groups(&self, x: Option<&String>) -> IndexMap<String, Vec<usize>> {
        let mut groups: IndexMap<String, Vec<usize>> = IndexMap::new();
        for (at, point) in
            self.summary.good().filter(|(_, point)| x.is_none_or(|x| point.cells.contains_key(x)))
        {
            groups
                .entry(point.describe(self.factors.iter().copied().filter(|name| Some(*name) != x)))
                .or_default()
                .push(at);
        }
        groups
    }

    /// The first few, with their points. A published point belongs where it has the run's settings.
    pub fn filled(&self, panels: Vec<Panel<'a>>) -> Vec<Panel<'a>> {
        let fill = |mut panel: Panel<'a>| {
            let own = panel.places.iter().map(|at| &self.summary.points[*at]).collect_vec();
            let follows = |name: &String| {
                self.followers.iter().any(|(it, leader)| *it == name && Some(*leader) == panel.x)
            };
            let names =
                self.summary.key.iter().filter(|name| Some(*name) != panel.x && !follows(name)).collect_vec();
            let belongs = |theirs: &&Point| {
                let agrees = |ours: &Point, name: &String| {
                    theirs.cells.get(name).is_none_or(|value| ours.cells.get(name) == Some(value))
                };
                own.iter().any(|ours| names.iter().all(|name| agrees(ours, name)))
            };
            let published = self.published.iter().flat_map(|published| &published.points).filter(belongs);
            panel.points = own.iter().copied().chain(published).collect();
            panel
        };
        panels.into_iter().take(super::MAX_MULTIPLES).map(fill).collect()
    }

    pub fn variant(&self, point: &Point) -> String {
        // What a paper swept and this run did not name tells only the paper's points apart.
        let theirs = self
            .published
            .iter()
            .filter(|_| point.source == Some(Source::Published))
            .flat_map(|it| &it.varying);
        let theirs = theirs.filter(|name| *name != column::IOMMU && !self.summary.key.contains(name));
        let part = |(name, value): (&String, &Value)| {
            if SELF_EVIDENT.contains(&name.as_str()) { value.to_string() } else { describe([(name, value)]) }
        };
        let names = self.variant_keys.iter().copied().chain(theirs);
        names.filter_map(|name| point.cells.get_key_value(name)).map(part).join(", ")
    }

    pub fn series_name(&self, point: &Point) -> String {
        let first = self.summary.good().next().and_then(|(_, point)| point.source);
        let is_mixed = point.source != first
            || (first == Some(Source::Published) && self.summary.varying.iter().any(|name| name == INPUT));
        let source = point.source.filter(|_| is_mixed).map(|source| source.to_string());
        let parts = [point.iommu().map(|mode| mode.to_string()), Some(self.variant(point)), source];
        parts.into_iter().flatten().filter(|part| !part.is_empty()).join(", ")
    }

    pub fn style(&self, point: &Point) -> Style {
        let style =
            Style::of(point.iommu(), self.variants.get_index_of(&self.variant(point)).unwrap_or_default());
        let is_beside = point.source == Some(Source::Published)
            && self.summary.good().any(|(_, own)| own.source != point.source);
        if is_beside { style.published() } else { style }
    }

    /// One series for each name among the points, from what `data` makes of each.
    pub fn series<'p, D: IntoIterator<Item = Datum>>(
        &self,
        points: impl IntoIterator<Item = &'p Point>,
        shape: Shape,
        mut data: impl FnMut(&'p Point) -> D,
    ) -> Vec<Series> {
        let mut all: IndexMap<String, Series> = IndexMap::new();
        for point in points {
            let data = data(point).into_iter().collect_vec();
            if !data.is_empty() {
                let series = all.entry(self.series_name(point)).or_insert_with_key(|name| Series {
                    name: name.clone(),
                    source: Series::source_text(point.source, point.text(column::REFERENCE)),
                    style: self.style(point),
                    shape,
                    data: Vec::new(),
                });
                series.data.extend(data);
            }
        }
        all.values_mut().for_each(|series| series.data.sort_by(|a, b| a.x.total_cmp(&b.x)));
        all.into_values().collect()
    }
}
