//! A point's median, and how far it may be from the truth.

use itertools::Itertools;
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

use crate::resampling::bootstrap;

/// With fewer runs or boots, an interval rests on their being normally distributed.
pub const ENOUGH_UNITS: usize = 5;
/// The share of intervals that may miss the true value.
pub(crate) const ALPHA: f64 = 0.05;

/// The lower end of an interval, and its upper end.
pub type Interval = [f64; 2];

/// A figure, with its standard error if it was repeated.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub error: Option<StandardError>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct StandardError {
    pub size: f64,
    /// Its degrees of freedom.
    pub freedom: f64,
}

impl StandardError {
    /// Returns the error of a sum or a difference of two independent figures, with Welch and Satterthwaite's
    /// degrees of freedom.
    pub(crate) fn combined_with(self, other: Self) -> Self {
        let [a, b] = [self.size.powi(2), other.size.powi(2)];
        let freedom = (a + b).powi(2) / (a * a / self.freedom + b * b / other.freedom);
        Self { size: (a + b).sqrt(), freedom: if freedom.is_finite() { freedom } else { 1.0 } }
    }
}

/// What counts as one independent sample of a point. The scheduler and the report both go by it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SamplingUnit {
    Run,
    /// A boot counts where the runs come from several, and otherwise a run does.
    Boot,
}

impl SamplingUnit {
    /// An experiment with one boot for each point gets further ones only by being resumed. Those are no
    /// sample of how boots differ: two of them would leave one degree of freedom, however many runs follow.
    pub fn for_planned_boots(boots: u32) -> Self {
        if boots > 1 { Self::Boot } else { Self::Run }
    }
}

/// One figure's runs, each with the number of its unit: its boot where there are several, else its own.
#[derive(Debug, Clone, Default)]
pub struct Repeats {
    /// These are sorted by rising value.
    runs: Vec<(f64, usize)>,
    /// The sorted ids of the boots. There are none where runs are the units.
    pub(crate) boots: Vec<String>,
}

/// Returns the median of the finite values, if there are any.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    Repeats::of_one_boot(values).median()
}

impl Repeats {
    /// Takes each run's figure and its boot. The boots are the units if all are known and there are several.
    pub fn new<'a>(runs: impl IntoIterator<Item = (f64, Option<&'a str>)>) -> Self {
        let runs = runs.into_iter().filter(|(value, _)| value.is_finite()).collect_vec();
        let boots = runs.iter().map(|(_, boot)| *boot).collect::<Option<Vec<_>>>().unwrap_or_default();
        let mut boots = boots.into_iter().sorted().dedup().map(String::from).collect_vec();
        if boots.len() < 2 {
            boots.clear();
        }
        let unit = |(index, (value, boot)): (usize, (f64, Option<&str>))| {
            (value, boots.binary_search_by(|known| Some(known.as_str()).cmp(&boot)).unwrap_or(index))
        };
        let runs = runs.into_iter().enumerate().map(unit).sorted_by(|a, b| a.0.total_cmp(&b.0)).collect();
        Self { runs, boots }
    }

    /// Like [`Self::new`], but ignores the boots unless they are the sampling unit.
    pub fn by<'a>(unit: SamplingUnit, runs: impl IntoIterator<Item = (f64, Option<&'a str>)>) -> Self {
        Self::new(runs.into_iter().map(|(value, boot)| (value, boot.filter(|_| unit == SamplingUnit::Boot))))
    }

    pub fn of_one_boot(values: impl IntoIterator<Item = f64>) -> Self {
        Self::new(values.into_iter().map(|value| (value, None)))
    }

    pub fn units(&self) -> usize {
        if self.boots.is_empty() { self.runs.len() } else { self.boots.len() }
    }

    pub fn median(&self) -> Option<f64> {
        self.median_with(&vec![1; self.units()])
    }

    /// Returns the median with its error.
    ///
    /// The error is the spread of the median over resamples of whole units. A median of few runs can
    /// hide their spread, so it is never taken for less than the error of the units' mean.
    pub fn estimate(&self) -> Option<Estimate> {
        let value = self.median()?;
        let units = self.units();
        let size = || {
            if self.runs.iter().map(|(value, _)| value).all_equal() {
                return 0.0;
            }
            let medians = bootstrap(units, self.runs.len(), |counts| self.median_with(counts));
            standard_deviation(&medians).max(standard_deviation(&self.unit_means()) / (units as f64).sqrt())
        };
        let error = (units > 1).then(|| StandardError { size: size(), freedom: (units - 1) as f64 });
        Some(Estimate { value, error })
    }

    /// Returns the mean of the units' means. Unlike the median, it falls when only some of the runs are slow.
    pub fn mean(&self) -> Option<Estimate> {
        let means = self.unit_means();
        if means.is_empty() {
            return None;
        }
        let units = means.len() as f64;
        let error =
            || StandardError { size: standard_deviation(&means) / units.sqrt(), freedom: units - 1.0 };
        Some(Estimate { value: means.iter().sum::<f64>() / units, error: (units > 1.0).then(error) })
    }

    /// Returns the median when each unit counts as often as `counts` says.
    pub(crate) fn median_with(&self, counts: &[u32]) -> Option<f64> {
        let total: u32 = self.runs.iter().map(|(_, unit)| counts[*unit]).sum();
        let mut seen = 0;
        let mut lower = None;
        for (value, unit) in &self.runs {
            seen += counts[*unit];
            if seen * 2 > total {
                return Some(lower.map_or(*value, |lower: f64| lower.midpoint(*value)));
            } else if seen * 2 == total {
                lower = lower.or(Some(*value));
            }
        }
        None
    }

    pub(crate) fn runs(&self) -> usize {
        self.runs.len()
    }

    fn unit_means(&self) -> Vec<f64> {
        let mut sums = vec![(0.0, 0.0); self.units()];
        for (value, unit) in &self.runs {
            sums[*unit] = (sums[*unit].0 + value, sums[*unit].1 + 1.0);
        }
        sums.into_iter().map(|(sum, count)| sum / count).collect()
    }
}

impl Estimate {
    /// Returns a figure that is taken to have no error, such as a paper's.
    pub fn exact(value: f64) -> Self {
        Self { value, error: Some(StandardError { size: 0.0, freedom: 1.0 }) }
    }

    /// Recovers the error from the upper end of an interval over this many units.
    pub fn from_upper_end(value: f64, upper: f64, units: usize) -> Self {
        let error = |freedom| StandardError { size: (upper - value) / t_quantile(ALPHA, freedom), freedom };
        Self { value, error: (units > 1 && upper >= value).then(|| error((units - 1) as f64)) }
    }

    /// Returns the 95% interval.
    pub fn interval(self) -> Option<Interval> {
        self.interval_among(1)
    }

    /// Returns one of `count` intervals that all hold together 95 times in 100.
    pub fn interval_among(self, count: usize) -> Option<Interval> {
        let StandardError { size, freedom } = self.error?;
        let margin = if size == 0.0 { 0.0 } else { size * t_quantile(ALPHA / count.max(1) as f64, freedom) };
        Some([self.value - margin, self.value + margin]).filter(|ends| ends.iter().all(|end| end.is_finite()))
    }

    /// Whether its interval reaches no further to either side than this percentage of it.
    pub fn is_within(self, pct: f64) -> bool {
        self.interval().is_some_and(|[_, high]| high - self.value <= self.value.abs() * pct / 100.0)
    }

    /// Returns the mean of figures from separate groups of runs, such as the changes that each night shows.
    ///
    /// Its error follows from the groups' own. Where the groups are a sample of further such groups, or lack an
    /// error, it is no smaller than their disagreement shows.
    pub fn mean_of_groups(groups: &[Self], are_samples: bool) -> Option<Self> {
        if groups.len() < 2 {
            return groups.first().copied();
        }
        let count = groups.len() as f64;
        let values = groups.iter().map(|group| group.value).collect_vec();
        let value = values.iter().sum::<f64>() / count;
        let between =
            StandardError { size: standard_deviation(&values) / count.sqrt(), freedom: count - 1.0 };
        let errors: Option<Vec<_>> = groups.iter().map(|group| group.error).collect();
        let of_the_sum = errors.and_then(|errors| errors.into_iter().reduce(StandardError::combined_with));
        let within = of_the_sum.map(|sum| StandardError { size: sum.size / count, ..sum });
        let margin = |error: StandardError| error.size * t_quantile(ALPHA, error.freedom);
        let error = within.filter(|within| !are_samples || margin(*within) >= margin(between));
        Some(Self { value, error: error.or(Some(between)) })
    }

    /// Returns the change in percent of `base`, which must come from other runs.
    pub fn change_from(self, base: Self) -> Option<Self> {
        let ratio = self.value / base.value;
        if base.value <= 1e-9 || !ratio.is_finite() {
            return None;
        }
        let error = self.error.zip(base.error).map(|(own, other)| {
            let own = StandardError { size: 100.0 * own.size / base.value, ..own };
            own.combined_with(StandardError { size: 100.0 * (other.size * ratio) / base.value, ..other })
        });
        Some(Self { value: 100.0 * (ratio - 1.0), error })
    }
}

pub(crate) fn standard_deviation(values: &[f64]) -> f64 {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (values.len() as f64 - 1.0)).sqrt()
}

/// Returns the value that Student's t exceeds, to either side, with the probability `alpha`.
pub(crate) fn t_quantile(alpha: f64, freedom: f64) -> f64 {
    // statrs is slow to invert t with very many degrees of freedom, where it is the normal anyway.
    if freedom > 1000.0 {
        return Normal::standard().inverse_cdf(1.0 - alpha / 2.0);
    }
    StudentsT::new(0.0, 1.0, freedom).map_or(f64::INFINITY, |t| t.inverse_cdf(1.0 - alpha / 2.0))
}
