//! Finds where a series of runs steps or slides.
//!
//! The series is fitted by least squares as a level plus some ramps. A ramp from one run to the next is a step,
//! and a longer one a slide. Ramps are added one by one, and kept if they stand out from what is left over. So
//! the noise is that between runs, which includes how nights and boots differ.

use itertools::Itertools;

use crate::difference::RESOLUTION_PCT;
use crate::estimate::t_quantile;
use crate::median;

/// With fewer runs, nothing is left over to show the noise.
pub const LEAST_RUNS: usize = 5;
/// The rolling baseline is the median of this many earlier runs.
pub const BASELINE_RUNS: usize = 7;
/// A shorter ramp cannot be told from a step.
const SHORTEST_SLIDE: usize = 4;
/// Runs that agree exactly, as simulated ones can, are taken to differ by this share.
const LEAST_NOISE: f64 = 0.001;
/// A slide has more ways to fit noise than a step, and more still if its end is free too. These are what it must
/// gain for that, in twice the logarithm of the likelihood.
const PENALTY_OF_A_SLIDE: f64 = 1.0;
const PENALTY_OF_AN_ENDED_SLIDE: f64 = 6.0;
/// And this is what any further shape must gain.
const PENALTY_OF_A_SHAPE: f64 = 10.0;
/// A step and a slide that come closer than this, in the same unit, explain the runs about equally well.
const TIE: f64 = 4.0;
/// One change can hide another, as a regression and its cure do, so the search goes on past this many weak ones.
const LOOK_AHEAD: usize = 2;
const LONGEST_DIP: usize = 4;
const MOST_SHAPES: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Change {
    /// The index of the last run at the old level.
    pub before: usize,
    /// The index of the first run at the new level.
    pub after: usize,
    pub change_pct: f64,
    /// Whether the runs fit a step about as well as a slide. Both are then returned.
    pub is_ambiguous: bool,
}

impl Change {
    pub fn is_step(&self) -> bool {
        self.after == self.before + 1
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Shape {
    /// It is 0 up to the first index, and 1 from the second on.
    Ramp(usize, usize),
    /// So many runs from this index on lie apart from the rest. One alone is no change, and must not count as noise
    /// either. Several are two steps, neither of which would stand out without the other.
    Dip { first: usize, runs: usize },
}

/// A least-squares fit of a level and some shapes.
struct Fit {
    /// Orthonormal vectors that span them.
    basis: Vec<Vec<f64>>,
    residuals: Vec<f64>,
}

/// What adding a shape to a fit would do.
#[derive(Clone, Copy)]
struct Addition {
    shape: Shape,
    size: f64,
    /// The lower it is, the better the shape explains the runs.
    score: f64,
}

/// Returns the steps and slides among positive figures, in order. Noise alone gives any with a chance below `alpha`.
pub fn changes(figures: &[f64], alpha: f64) -> Vec<Change> {
    let logs = figures.iter().map(|figure| figure.ln()).collect_vec();
    if logs.len() < LEAST_RUNS || !logs.iter().all(|log| log.is_finite()) {
        return Vec::new();
    }
    let mut shapes = select_shapes(&logs, alpha, LONGEST_DIP);
    // The search is greedy, and can pave a long dip with short ones where two steps would do.
    if shapes.iter().any(|shape| matches!(shape, Shape::Dip { runs: 2.., .. })) {
        let plainer = select_shapes(&logs, alpha, 1);
        if cost(&logs, &plainer) <= cost(&logs, &shapes) {
            shapes = plainer;
        }
    }
    let mut changes = Vec::new();
    for (index, shape) in shapes.iter().enumerate() {
        let others = Fit::without(&logs, &shapes, index);
        let Some(own) = others.best(|other| other == *shape) else { continue };
        if let Shape::Dip { first, runs } = own.shape {
            let step = |after: usize, size: f64| Change {
                before: after - 1,
                after,
                change_pct: 100.0 * size.exp_m1(),
                is_ambiguous: false,
            };
            if runs > 1 {
                changes.extend([step(first, own.size), step(first + runs, -own.size)]);
            }
            continue;
        }
        let is_rival = |other: Shape| matches!(other, Shape::Ramp(..)) && other.is_step() != shape.is_step();
        let rival = others
            .best(is_rival)
            .filter(|rival| rival.score < own.score + TIE && rival.size * own.size > 0.0);
        for Addition { shape, size, .. } in [own].into_iter().chain(rival) {
            if let Shape::Ramp(before, after) = shape {
                let change_pct = 100.0 * size.exp_m1();
                changes.push(Change { before, after, change_pct, is_ambiguous: rival.is_some() });
            }
        }
    }
    changes.retain(|change| change.change_pct.abs() >= RESOLUTION_PCT);
    changes.sort_by_key(|change| (change.after, change.before));
    changes
}

/// Returns for each figure the median of those just before it. The first has none.
pub fn rolling_baseline(figures: &[f64]) -> Vec<Option<f64>> {
    let before = |index: usize| figures[index.saturating_sub(BASELINE_RUNS)..index].iter().copied();
    (0..figures.len()).map(|index| median(before(index))).collect()
}

/// The lower it is, the better some shapes explain the runs for their number.
fn cost(logs: &[f64], shapes: &[Shape]) -> f64 {
    let runs = logs.len() as f64;
    let left = Fit::of(logs, shapes).sum_of_squares() + runs * LEAST_NOISE.powi(2);
    runs * left.ln() + PENALTY_OF_A_SHAPE * shapes.len() as f64
}

fn select_shapes(logs: &[f64], alpha: f64, longest_dip: usize) -> Vec<Shape> {
    let is_allowed = |shape: Shape| !matches!(shape, Shape::Dip { runs, .. } if runs > longest_dip);
    let mut shapes = Vec::new();
    let mut weak_in_a_row = 0;
    while weak_in_a_row < LOOK_AHEAD
        && shapes.len() < MOST_SHAPES
        && freedom(logs.len(), shapes.len() + 1) >= 1.0
    {
        let Some(best) = Fit::of(logs, &shapes).best(is_allowed) else { break };
        shapes.push(best.shape);
        adjust(logs, &mut shapes, &is_allowed);
        let is_weak = strength(logs, &shapes, shapes.len() - 1, alpha, &is_allowed) < 1.0;
        weak_in_a_row = if is_weak { weak_in_a_row + 1 } else { 0 };
    }
    loop {
        let strengths = (0..shapes.len()).map(|index| strength(logs, &shapes, index, alpha, &is_allowed));
        match strengths.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)) {
            Some((weakest, strength)) if strength < 1.0 => shapes.remove(weakest),
            _ => return shapes,
        };
        adjust(logs, &mut shapes, &is_allowed);
    }
}

/// Replaces each shape with the one that fits best beside the others.
fn adjust(logs: &[f64], shapes: &mut [Shape], is_allowed: &dyn Fn(Shape) -> bool) {
    for index in 0..shapes.len() {
        if let Some(best) = Fit::without(logs, shapes, index).best(is_allowed) {
            shapes[index] = best.shape;
        }
    }
}

/// Returns a shape's t statistic as a share of what it takes to count. It could have been at any run, so each is a test.
fn strength(
    logs: &[f64],
    shapes: &[Shape],
    index: usize,
    alpha: f64,
    is_allowed: &dyn Fn(Shape) -> bool,
) -> f64 {
    // The others may move, or an odd run would seem needed beside a step that lies one run off.
    let mut others = shapes.to_vec();
    others.remove(index);
    adjust(logs, &mut others, is_allowed);
    let left = Fit::of(logs, shapes).sum_of_squares();
    let gain = (Fit::of(logs, &others).sum_of_squares() - left).max(0.0);
    let freedom = freedom(logs.len(), shapes.len());
    let variance = (left / freedom).max(LEAST_NOISE.powi(2));
    // Dips do not overlap as ramps do, so far more of them are tests of their own.
    let tests = logs.len() * if matches!(shapes[index], Shape::Dip { .. }) { 4 * LONGEST_DIP } else { 1 };
    (gain / variance).sqrt() / t_quantile(alpha / tests as f64, freedom)
}

/// Each shape uses up two degrees of freedom: its size and its place.
fn freedom(runs: usize, shapes: usize) -> f64 {
    runs as f64 - 1.0 - 2.0 * shapes as f64
}

impl Shape {
    fn is_step(self) -> bool {
        matches!(self, Self::Ramp(from, to) if to == from + 1)
    }

    /// An odd first or last run is a step, since nothing shows that it will not last.
    fn all(runs: usize) -> impl Iterator<Item = Self> {
        let steps = (1..runs).map(|to| Self::Ramp(to - 1, to));
        let slides =
            (0..runs).flat_map(move |from| (from + SHORTEST_SLIDE..runs).map(move |to| Self::Ramp(from, to)));
        let dips = (1..=LONGEST_DIP).flat_map(move |length| {
            (1..runs.saturating_sub(length)).map(move |first| Self::Dip { first, runs: length })
        });
        steps.chain(dips).chain(slides)
    }

    fn at(self, index: usize) -> f64 {
        match self {
            Self::Ramp(from, to) => (index.clamp(from, to) - from) as f64 / (to - from) as f64,
            Self::Dip { first, runs } => f64::from((first..first + runs).contains(&index)),
        }
    }

    fn sum_of_squares(self, runs: usize) -> f64 {
        let (from, to) = match self {
            Self::Ramp(from, to) => (from, to),
            Self::Dip { runs, .. } => return runs as f64,
        };
        let length = (to - from) as f64;
        (length + 1.0) * (2.0 * length + 1.0) / (6.0 * length) + (runs - 1 - to) as f64
    }

    /// Returns its dot product with a vector, given that vector's [`slope_products`].
    fn dot(self, vector: &[f64], slopes: &[f64]) -> f64 {
        match self {
            Self::Ramp(from, to) => (slopes[from] - slopes[to]) / (to - from) as f64,
            Self::Dip { first, runs } => vector[first..first + runs].iter().sum(),
        }
    }

    fn penalty(self, runs: usize) -> f64 {
        match self {
            Self::Ramp(_, to) if !self.is_step() && to + 1 < runs => PENALTY_OF_AN_ENDED_SLIDE,
            Self::Ramp(..) if !self.is_step() => PENALTY_OF_A_SLIDE,
            _ => 0.0,
        }
    }
}

impl Fit {
    fn of(logs: &[f64], shapes: &[Shape]) -> Self {
        let mut fit = Self { basis: Vec::new(), residuals: logs.to_vec() };
        fit.add(vec![1.0; logs.len()]);
        for shape in shapes {
            fit.add((0..logs.len()).map(|index| shape.at(index)).collect());
        }
        fit
    }

    fn without(logs: &[f64], shapes: &[Shape], left_out: usize) -> Self {
        Self::of(logs, &[&shapes[..left_out], &shapes[left_out + 1..]].concat())
    }

    fn add(&mut self, mut vector: Vec<f64>) {
        for earlier in &self.basis {
            remove_part_along(earlier, &mut vector);
        }
        let length = dot(&vector, &vector).sqrt();
        if length > 1e-6 {
            vector.iter_mut().for_each(|entry| *entry /= length);
            remove_part_along(&vector, &mut self.residuals);
            self.basis.push(vector);
        }
    }

    fn sum_of_squares(&self) -> f64 {
        dot(&self.residuals, &self.residuals)
    }

    /// Returns the best of the wanted shapes. Each costs as many steps as the fit has shapes, however many runs there are.
    fn best(&self, is_wanted: impl Fn(Shape) -> bool) -> Option<Addition> {
        let runs = self.residuals.len();
        let of_residuals = slope_products(&self.residuals);
        let of_basis = self.basis.iter().map(|vector| slope_products(vector)).collect_vec();
        let total = self.sum_of_squares();
        let freedom = freedom(runs, self.basis.len()).max(1.0);
        let addition = |shape: Shape| {
            let explained =
                self.basis.iter().zip(&of_basis).map(|(vector, slopes)| shape.dot(vector, slopes).powi(2));
            let new_part = shape.sum_of_squares(runs) - explained.sum::<f64>();
            if new_part < 1e-6 {
                return None;
            }
            let size = shape.dot(&self.residuals, &of_residuals) / new_part;
            let gain = size * size * new_part;
            let left = (total - gain).max(0.0) + freedom * LEAST_NOISE.powi(2);
            Some(Addition { shape, size, score: freedom * left.ln() + shape.penalty(runs) })
        };
        let wanted = Shape::all(runs).filter(|shape| is_wanted(*shape));
        wanted.filter_map(addition).min_by(|a, b| a.score.total_cmp(&b.score))
    }
}

/// Returns for each index the vector's dot product with a line that is 0 up to there, and then rises by 1 a run.
fn slope_products(vector: &[f64]) -> Vec<f64> {
    let mut products = vec![0.0; vector.len()];
    let mut sum_after = 0.0;
    for index in (1..vector.len()).rev() {
        sum_after += vector[index];
        products[index - 1] = products[index] + sum_after;
    }
    products
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn remove_part_along(unit: &[f64], vector: &mut [f64]) {
    let part = dot(unit, vector);
    vector.iter_mut().zip(unit).for_each(|(entry, along)| *entry -= part * along);
}
