//! Matches the points of A with those of B, on the factors that either sweeps.

use iommu_lab_types::{Settings, column, describe};
use itertools::{Itertools, chain};

use crate::summary::Sweep;
use crate::table::Join;
use crate::{AnalysisError, Filter, Point, Result, Summary, words};

const FLAG: &str = "--where";
const MAX_EXAMPLES: usize = 3;

pub(super) struct Matching<'a> {
    pub a: MatchedSide<'a>,
    pub b: MatchedSide<'a>,
    /// The settings in which the two points of a pair agree.
    pub matched_on: Vec<String>,
    pub pairs: Vec<Pair<'a>>,
    /// Whether a point of B is in several pairs.
    pub reuses_points_of_b: bool,
}

pub(super) struct MatchedSide<'a> {
    pub summary: &'a Summary,
    /// The indices of the points that pass the filters.
    chosen: Vec<usize>,
    /// Those of them that have no partner on the other side.
    pub unmatched: Vec<&'a Point>,
}

pub(super) struct Pair<'a> {
    pub name: String,
    /// The swept settings, which tell this pair from the others.
    pub settings: Settings,
    pub a: &'a Point,
    pub b: &'a Point,
}

/// Returns the settings that any of the sweeps varies and all of them state.
pub fn shared_factors(sweeps: &[&Sweep]) -> Vec<String> {
    let swept = sweeps.iter().flat_map(|sweep| &sweep.varying).unique();
    swept.filter(|name| sweeps.iter().all(|sweep| sweep.table.has(name))).cloned().collect()
}

impl Pair<'_> {
    pub fn is_comparable_in(&self, metric: &str) -> bool {
        metric != column::MEM_READS_PER_PAGE || self.counts_m_alike()
    }

    pub fn has_lower_bound(&self, metric: &str) -> bool {
        self.a.is_lower_bound(metric) || self.b.is_lower_bound(metric)
    }

    /// Whether both points count M per the same bytes and from the same events.
    pub fn counts_m_alike(&self) -> bool {
        let m_sources = [self.a, self.b].map(|point| point.text(column::M_SOURCE));
        self.a.page_bytes().is_some()
            && self.a.page_bytes() == self.b.page_bytes()
            && m_sources.iter().flatten().all_equal()
    }
}

impl<'a> MatchedSide<'a> {
    fn new(summary: &'a Summary, filters: &[Filter]) -> Result<Self> {
        let sweep = &summary.sweep;
        let mut chosen = sweep.table.all_rows();
        for filter in filters.iter().filter(|filter| sweep.table.has(&filter.key)) {
            chosen = filter.apply(sweep, &chosen)?;
        }
        Ok(Self { summary, chosen, unmatched: Vec::new() })
    }

    pub fn chosen_points(&self) -> impl Iterator<Item = &'a Point> + Clone {
        let points = &self.summary.sweep.points;
        self.chosen.iter().map(move |index| &points[*index])
    }

    /// Lists the sources of the chosen points.
    pub fn sources(&self) -> String {
        self.chosen_points().map(|point| point.source).unique().map(words::source).join(", ")
    }

    pub fn unmatched_labels(&self) -> Vec<String> {
        self.unmatched.iter().map(|point| self.summary.sweep.label(point)).collect()
    }

    /// Joins the chosen points with the other side's, and notes those that find no partner.
    fn join(&mut self, other: &Self, on: &[String]) -> Result<Join> {
        let own_rows = (&*self.summary.sweep.table, &self.chosen[..]);
        let join = Join::of(own_rows, (&other.summary.sweep.table, &other.chosen), on)?;
        let unmatched = self.chosen_points().enumerate().filter(|(nth, _)| join.partners(*nth).is_empty());
        self.unmatched = unmatched.map(|(_, point)| point).collect();
        Ok(join)
    }

    fn examples(&self) -> String {
        words::some_of(
            &self.chosen_points().map(|point| self.summary.sweep.label(point)).collect_vec(),
            MAX_EXAMPLES,
        )
    }
}

impl<'a> Matching<'a> {
    pub fn of(a: &'a Summary, b: &'a Summary, filters: &[Filter]) -> Result<Self> {
        let matched_on = shared_factors(&[&a.sweep, &b.sweep]);
        let swept = chain!(&a.sweep.varying, &b.sweep.varying).unique().collect_vec();
        let mut a = MatchedSide::new(a, filters)?;
        let mut b = MatchedSide::new(b, filters)?;
        check_filters(filters, &a, &b)?;
        let a_to_b = a.join(&b, &matched_on)?;
        b.join(&a, &matched_on)?;

        let mut pairs = Vec::new();
        let mut used_of_b = Vec::new();
        for (nth, in_a) in a.chosen_points().enumerate() {
            if a_to_b.is_ambiguous(nth) {
                return Err(ambiguity(in_a, &swept, &matched_on));
            }
            for partner in a_to_b.partners(nth) {
                let in_b = &b.summary.sweep.points[*partner];
                let setting = |name: &&String| {
                    Some(((*name).clone(), in_a.setting(name).or_else(|| in_b.setting(name))?))
                };
                let settings: Settings = swept.iter().filter_map(setting).collect();
                let name = if settings.is_empty() { words::NO_SETTINGS.into() } else { describe(&settings) };
                pairs.push(Pair { name, settings, a: in_a, b: in_b });
                used_of_b.push(*partner);
            }
        }
        if pairs.is_empty() || (matched_on.is_empty() && !swept.is_empty()) {
            return Err(AnalysisError::Input(format!(
                "no point of A matches one of B on the swept factors ({}); run both with the same values, name two kernels with --kernels, or rename a CSV's column with --column\n  A has {}\n  B has {}",
                swept.iter().join(", "),
                a.examples(),
                b.examples()
            )));
        }
        if let [only] = &mut pairs[..]
            && only.settings.is_empty()
        {
            only.name = "the one point".into();
        }
        Ok(Self { a, b, matched_on, pairs, reuses_points_of_b: !used_of_b.iter().all_unique() })
    }

    /// Names the line of offered rates that a point belongs to, in the same way on both sides.
    pub fn line_of(&self, point: &Point) -> String {
        point.describe(self.matched_on.iter().filter(|name| *name != column::RATE_GBPS))
    }
}

/// Refuses a value that chooses no point, since the answer would seem to cover it.
fn check_filters(filters: &[Filter], a: &MatchedSide<'_>, b: &MatchedSide<'_>) -> Result<()> {
    let [in_a, in_b] = [&a.summary.sweep, &b.summary.sweep];
    for filter in filters {
        let with_setting = if in_a.settings.contains(&filter.key) { in_a } else { in_b };
        filter.check(FLAG, with_setting, chain!(&in_a.points, &in_b.points))?;
    }
    for filter in filters {
        if let Some(value) = filter.first_unmatched(a.chosen_points().chain(b.chosen_points())) {
            return Err(
                filter.error(FLAG, &format!("no point that meets the other --where has the value {value}"))
            );
        }
    }
    Ok(())
}

/// Returns the error for a point that several others on each side are like.
fn ambiguity(point: &Point, swept: &[&String], matched_on: &[String]) -> AnalysisError {
    let unshared = swept.iter().filter(|name| !matched_on.contains(name)).join(", ");
    let hint = if unshared.is_empty() {
        "remove the rows that repeat".into()
    } else {
        format!("choose with --where among {unshared}")
    };
    AnalysisError::Input(format!(
        "A and B each have several points{}; {hint}",
        words::at(&point.describe(matched_on))
    ))
}
