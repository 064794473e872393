//! Decides which factor goes on the x axis, which ones make the series, and which the small multiples.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};
use iommu_lab_analysis::summary::Sweep;
use iommu_lab_analysis::{Point, Summary};
use iommu_lab_types::{Source, column, describe};
use itertools::{Itertools, chain};

use crate::Result;
use crate::chart::{Datum, Series, Shape, Style};

/// A factor with more values makes small multiples, since its series could not be told apart.
const MAX_SERIES: usize = 4;
/// The values of these settings are understood without the setting's name.
const SELF_EVIDENT: [&str; 5] = [column::IOMMU, column::KERNEL, column::DPDK_DRIVER, Sweep::INPUT, "machine"];

pub(super) struct Layout<'a> {
    pub summary: &'a Summary,
    pub sweep: &'a Sweep,
    published: Option<&'a Sweep>,
    /// The settings that tell series apart, besides the mode.
    variant_keys: Vec<&'a String>,
    /// The other swept settings, with the one that best suits an x axis first.
    pub factors: Vec<&'a String>,
    /// Each setting that only follows another, with the one that it follows.
    pub followers: Vec<(&'a String, &'a String)>,
    /// The names of the variants, whose order decides their markers.
    variants: IndexSet<String>,
    /// The sources of the points that have results, in order of appearance.
    sources: Vec<Option<Source>>,
}

/// Points that differ only in the factor on the x axis, and in their series.
pub(super) struct Panel<'a> {
    pub x: Option<&'a String>,
    /// The other swept settings, at the values that this panel holds them.
    pub held: String,
    /// The indices of the run's own points.
    pub indices: Vec<usize>,
    /// Those points, and then the published ones that belong beside them. [`Layout::filled`] adds them.
    pub points: Vec<&'a Point>,
}

impl<'a> Panel<'a> {
    pub fn own_points(&self) -> impl Iterator<Item = &'a Point> {
        self.points.iter().copied().take(self.indices.len())
    }
}

impl<'a> Layout<'a> {
    pub fn of(summary: &'a Summary, published: Option<&'a Summary>) -> Result<Self> {
        let sweep = &summary.sweep;
        let points = sweep.ok_points().map(|(_, point)| point).collect_vec();
        let mut value_counts = HashMap::new();
        for name in &sweep.varying {
            value_counts.insert(name, sweep.count_combinations(&[name])?);
        }
        let swept = sweep.varying.iter().filter(|name| *name != column::IOMMU && value_counts[name] > 1);
        let (mut variant_keys, others): (Vec<_>, Vec<_>) =
            swept.partition(|name| SELF_EVIDENT.contains(&name.as_str()));

        // A setting that only follows an earlier one, as the generator's MTU does the DUT's, is no axis.
        let mut factors: Vec<&String> = Vec::new();
        let mut followers = Vec::new();
        'settings: for name in others {
            let count = value_counts[name];
            for earlier in &factors {
                if value_counts[earlier] == count && sweep.count_combinations(&[name, earlier])? == count {
                    followers.push((name, *earlier));
                    continue 'settings;
                }
            }
            factors.push(name);
        }
        let is_numeric = |name: &str| {
            points.iter().filter_map(|point| point.setting(name)).all(|value| value.as_f64().is_some())
        };
        factors.sort_by_cached_key(|name| {
            Reverse((summary.is_searched(name), is_numeric(name), value_counts[name]))
        });

        // The last of several factors makes series instead of small multiples, if those stay few.
        let modes = points.iter().map(|point| point.iommu()).unique().count();
        if let ([_, .., last], []) = (&factors[..], &variant_keys[..])
            && modes * value_counts[last] <= MAX_SERIES
            && points.iter().all(|point| point.has_setting(last))
        {
            variant_keys.extend(factors.pop());
        }

        let published = published.map(|summary| &summary.sweep);
        let sources = points.iter().map(|point| point.source).unique().collect();
        let mut layout = Self {
            summary,
            sweep,
            published,
            variant_keys,
            factors,
            followers,
            variants: IndexSet::new(),
            sources,
        };
        layout.variants =
            chain!(points, layout.published_points()).map(|point| layout.variant(point)).collect();
        Ok(layout)
    }

    fn published_points(&self) -> impl Iterator<Item = &'a Point> + use<'a> {
        self.published.into_iter().flat_map(|sweep| &sweep.points)
    }

    /// Returns the panels of the sweeps. Every point with a result is in at least one.
    pub fn panels(&self) -> Vec<Panel<'a>> {
        let mut panels = Vec::new();
        let mut drawn = HashSet::new();
        // The last pass has no x axis, and is for the points that no sweep runs through.
        for x in self.factors.iter().copied().map(Some).chain([None]) {
            if drawn.len() == self.sweep.ok_points().count() {
                break;
            }
            for (held, indices) in self.groups(x) {
                let is_swept = x.is_none_or(|x| {
                    !indices.iter().map(|index| self.sweep.points[*index].setting(x)).all_equal()
                });
                if is_swept && !indices.iter().all(|index| drawn.contains(index)) {
                    drawn.extend(indices.iter().copied());
                    panels.push(Panel { x, held, indices, points: Vec::new() });
                }
            }
        }
        panels
    }

    /// Returns a panel for each combination of the factors, so that its points differ only in their series.
    pub fn combinations(&self, is_wanted: impl Fn(&Point) -> bool) -> Vec<Panel<'a>> {
        if !self.sweep.ok_points().any(|(_, point)| is_wanted(point)) {
            return Vec::new();
        }
        let panel = |(held, mut indices): (String, Vec<usize>)| {
            indices.retain(|index| is_wanted(&self.sweep.points[*index]));
            (!indices.is_empty()).then(|| Panel { x: None, held, indices, points: Vec::new() })
        };
        self.groups(None).into_iter().filter_map(panel).collect()
    }

    /// Groups the points that have the factor `x` by how their other factors read.
    fn groups(&self, x: Option<&String>) -> IndexMap<String, Vec<usize>> {
        let others = self.factors.iter().copied().filter(|name| Some(*name) != x).collect_vec();
        let mut groups: IndexMap<String, Vec<usize>> = IndexMap::new();
        for (index, point) in self.sweep.ok_points() {
            if x.is_none_or(|x| point.has_setting(x)) {
                groups.entry(point.describe(others.iter().copied())).or_default().push(index);
            }
        }
        groups
    }

    /// Returns the first few panels, with their points. A published point belongs where it has the run's settings.
    pub fn filled(&self, panels: Vec<Panel<'a>>) -> Vec<Panel<'a>> {
        let fill = |mut panel: Panel<'a>| {
            let own = panel.indices.iter().map(|index| &self.sweep.points[*index]).collect_vec();
            let moves_along_x =
                |name: &String| panel.x.is_some_and(|x| name == x || self.followers.contains(&(name, x)));
            let held_names = self.sweep.key.iter().filter(|name| !moves_along_x(name)).collect_vec();
            let belongs = |theirs: &&Point| {
                let agrees = |ours: &Point, name: &str| {
                    theirs.setting(name).is_none_or(|value| ours.setting(name) == Some(value))
                };
                own.iter().any(|ours| held_names.iter().all(|name| agrees(ours, name)))
            };
            let points = chain!(own.iter().copied(), self.published_points().filter(belongs)).collect();
            panel.points = points;
            panel
        };
        panels.into_iter().take(super::MAX_MULTIPLES).map(fill).collect()
    }

    /// Names what tells a point's series from the others of its mode.
    pub fn variant(&self, point: &Point) -> String {
        let mut names = self.variant_keys.clone();
        if let Some(published) = self.published
            && point.is_published()
        {
            // What a paper swept and this run did not name tells only the paper's points apart.
            names.extend(
                published
                    .varying
                    .iter()
                    .filter(|name| *name != column::IOMMU && !self.sweep.key.contains(name)),
            );
        }
        let part = |name: &String| {
            let value = point.setting(name)?;
            Some(if SELF_EVIDENT.contains(&name.as_str()) {
                value.to_string()
            } else {
                describe([(name, &value)])
            })
        };
        names.into_iter().filter_map(part).join(", ")
    }

    pub fn series_name(&self, point: &Point) -> String {
        let usual_source = self.sources.first().copied().flatten();
        let names_its_source = point.source != usual_source
            || (usual_source == Some(Source::Published) && self.sweep.is_varying(Sweep::INPUT));
        let source = if names_its_source { point.source.map(|source| source.to_string()) } else { None };
        let parts = [point.iommu().map(|mode| mode.to_string()), Some(self.variant(point)), source];
        parts.into_iter().flatten().filter(|part| !part.is_empty()).join(", ")
    }

    fn style(&self, point: &Point) -> Style {
        let style =
            Style::of(point.iommu(), self.variants.get_index_of(&self.variant(point)).unwrap_or_default());
        let is_beside_others =
            point.is_published() && self.sources.iter().any(|source| *source != point.source);
        if is_beside_others { style.published() } else { style }
    }

    /// Returns a series for each name among the points, with the data that `data_of` gives for each point.
    pub fn series<'p, D: IntoIterator<Item = Datum>>(
        &self,
        points: impl IntoIterator<Item = &'p Point>,
        shape: Shape,
        mut data_of: impl FnMut(&'p Point) -> D,
    ) -> Vec<Series> {
        let mut all: IndexMap<String, Series> = IndexMap::new();
        for point in points {
            let data = data_of(point).into_iter().collect_vec();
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
        for series in all.values_mut() {
            series.data.sort_by(|a, b| a.x.total_cmp(&b.x));
        }
        all.into_values().collect()
    }
}
