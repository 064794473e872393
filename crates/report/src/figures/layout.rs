//! Decides which factor goes on the x axis, which ones make the series, and which the small multiples.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};
use iommu_lab_analysis::summary::Sweep;
use iommu_lab_analysis::{Point, Summary};
use iommu_lab_types::{IommuMode, Source, column, describe};
use itertools::{Itertools, chain};

use super::colours::Colours;
use crate::Result;
use crate::chart::style::PALETTE;
use crate::chart::{Datum, Series, Shape, Style};

/// A factor with more values makes small multiples, since its series could not be told apart.
const MAX_SERIES: usize = 4;
/// Where the inputs and their modes would make more series than this, each mode gets a chart of its own.
const MAX_OVERLAID: usize = 8;
/// The values of these settings are understood without the setting's name.
const SELF_EVIDENT: [&str; 5] =
    [column::IOMMU, column::KERNEL, column::DPDK_DRIVER, Sweep::INPUT, column::MACHINE_NAME];

pub(super) struct Layout<'a> {
    pub summary: &'a Summary,
    pub sweep: &'a Sweep,
    published: Option<&'a Sweep>,
    /// The settings that tell series apart, besides the mode.
    variant_keys: Vec<&'a String>,
    colours: Colours<'a>,
    /// The modes that share a chart, in the order of their dashes.
    modes: Vec<Option<IommuMode>>,
    /// The mode's setting, if each mode gets charts of its own.
    mode_apart: Option<&'a String>,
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

        // What the experiment compares makes series too, unless it is the only axis that there is.
        let question = &summary.context.question;
        let compared = if question.is_over_time() {
            factors.len().checked_sub(1)
        } else {
            let position = factors.iter().position(|name| Some(name.as_str()) == question.baseline_key());
            position.filter(|position| factors.len() > 1 || !is_numeric(factors[*position]))
        };
        if let Some(position) = compared.filter(|position| value_counts[factors[*position]] <= PALETTE.len())
        {
            variant_keys.push(factors.remove(position));
        }
        let compares_modes = question.baseline_key() == Some(column::IOMMU);
        let mut colour_keys = if compares_modes { Vec::new() } else { variant_keys.clone() };

        // The last of several factors makes series instead of small multiples, if those stay few.
        let mut modes = points.iter().map(|point| point.iommu()).unique().sorted().rev().collect_vec();
        if let ([_, .., last], []) = (&factors[..], &variant_keys[..])
            && modes.len() * value_counts[last] <= MAX_SERIES
            && points.iter().all(|point| point.has_setting(last))
        {
            variant_keys.extend(factors.pop());
            // With one mode that translates, it is these that differ.
            if modes.iter().flatten().filter(|mode| mode.translates()).count() == 1 && !compares_modes {
                colour_keys.clone_from(&variant_keys);
            }
        }

        let inputs = sweep.count_combinations(&[Sweep::INPUT])?;
        let is_crowded = inputs > 1 && inputs * modes.len() > MAX_OVERLAID;
        let mode_apart = sweep.varying.iter().find(|name| *name == column::IOMMU && is_crowded);
        if mode_apart.is_some() {
            modes.clear();
        }
        let colours = Colours::of(&points, colour_keys);

        let published = published.map(|summary| &summary.sweep);
        let sources = points.iter().map(|point| point.source).unique().collect();
        let mut layout = Self {
            summary,
            sweep,
            published,
            variant_keys,
            colours,
            modes,
            mode_apart,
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
        let others =
            self.factors.iter().copied().filter(|name| Some(*name) != x).chain(self.mode_apart).collect_vec();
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
            let belongs =
                |theirs: &&Point| own.iter().any(|ours| theirs.agrees_with(ours, held_names.iter().copied()));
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
        self.name_with(point, self.variant(point))
    }

    /// Names a series that stands for all the variants of its mode.
    pub fn mode_name(&self, point: &Point) -> String {
        self.name_with(point, String::new())
    }

    /// Whether the point is a control: without translation, where its variants are being compared for what they do to it.
    pub fn is_control(&self, point: &Point) -> bool {
        point.is_untranslated()
            && !self.sweep.is_varying(Sweep::INPUT)
            && self.sweep.is_varying(column::IOMMU)
    }

    fn name_with(&self, point: &Point, variant: String) -> String {
        let usual_source = self.sources.first().copied().flatten();
        let names_its_source = point.source != usual_source
            || (usual_source == Some(Source::Published) && self.sweep.is_varying(Sweep::INPUT));
        let source = if names_its_source { point.source.map(|source| source.to_string()) } else { None };
        let parts = [point.iommu().map(|mode| mode.to_string()), Some(variant), source];
        parts.into_iter().flatten().filter(|part| !part.is_empty()).join(", ")
    }

    fn style(&self, point: &Point) -> Style {
        let variant = self.variants.get_index_of(&self.variant(point)).unwrap_or_default();
        let style = if self.colours.go_to_modes() {
            Style::of_mode(point.iommu(), variant)
        } else if self.is_control(point) {
            Style::of_compared(
                None,
                variant + usize::from(point.iommu() == Some(IommuMode::Passthrough)),
                variant,
            )
        } else {
            let dash = self.modes.iter().position(|mode| *mode == point.iommu()).unwrap_or_default();
            Style::of_compared(self.colours.position(point), variant, dash)
        };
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
        let mut all: IndexMap<String, (&Point, Series)> = IndexMap::new();
        for point in points {
            let data = data_of(point).into_iter().collect_vec();
            if !data.is_empty() {
                let (_, series) = all.entry(self.series_name(point)).or_insert_with_key(|name| {
                    (
                        point,
                        Series {
                            name: name.clone(),
                            source: Series::source_text(point.source, point.text(column::REFERENCE)),
                            style: self.style(point),
                            shape,
                            data: Vec::new(),
                        },
                    )
                });
                series.data.extend(data);
            }
        }
        let mut all = all.into_values().collect_vec();
        for (_, series) in &mut all {
            series.data.sort_by(|a, b| a.x.total_cmp(&b.x));
        }
        // Bars have a row each, and are merged before their rows are given out.
        if shape != Shape::Bars {
            let coincide = |a: &Series, b: &Series| {
                a.data.len() == b.data.len() && a.data.iter().zip(&b.data).all(|(a, b)| a.coincides_with(b))
            };
            self.merge_controls(&mut all, |_| (), coincide, |series, name| series.name = name);
        }
        all.into_iter().map(|(_, series)| series).collect()
    }

    /// Keeps only the first of a mode's controls where they all coincide, and names it by the mode alone.
    /// Only those in the same `place` are compared.
    pub fn merge_controls<T, P: std::hash::Hash + Eq>(
        &self,
        drawn: &mut Vec<(&Point, T)>,
        place: impl Fn(&Point) -> P,
        coincide: impl Fn(&T, &T) -> bool,
        rename: impl Fn(&mut T, String),
    ) {
        let controls = drawn.iter().enumerate().filter(|(_, (point, _))| self.is_control(point));
        let groups = controls
            .map(|(index, (point, _))| ((self.mode_name(point), place(point)), index))
            .into_group_map();
        let mut repeats = HashSet::new();
        for ((name, _), members) in groups {
            if let [first, others @ ..] = &members[..]
                && !others.is_empty()
                && others.iter().all(|other| coincide(&drawn[*first].1, &drawn[*other].1))
            {
                repeats.extend(others.iter().copied());
                rename(&mut drawn[*first].1, name);
            }
        }
        let mut indices = 0..;
        drawn.retain(|_| indices.next().is_some_and(|index| !repeats.contains(&index)));
    }
}
