//! The search for a machine's values: trials of each choice, and Levenberg-Marquardt on the logarithms of the numbers.

use iommu_lab_types::{Facts, Value};

use super::Observation;
use super::misfit::Misfit;
use super::parameters::{self, Choice, NUMBERS};
use crate::machine::Machine;
use crate::scenario::Scenario;

/// A limit that holds no point back has no slope, so each number is first tried at these multiples.
const LEAPS: [f64; 5] = [0.04, 0.3, 0.6, 2.0, 5.0];
/// Throughput falls off a cliff where translation first drops packets, so lm is tried more closely.
const LEAPS_OF_LM: [f64; 11] = [0.25, 0.5, 0.75, 1.3, 1.7, 2.3, 3.0, 4.0, 5.5, 7.5, 10.0];
/// The step of a slope, in logarithms. It is wide, to stand out from the noise of a brief trial.
const SLOPE_STEP: f64 = 0.1;
const LONGEST_STEP: f64 = 1.0;
const DAMPINGS: [f64; 3] = [0.0003, 0.01, 0.3];
const MAX_DESCENTS: usize = 5;
/// A descent that leaves more than this share of the misfit is the last.
const STALLED: f64 = 0.9;
/// The choices and the numbers are searched in turn, up to so many times.
const MAX_ROUNDS: usize = 4;
const LEAPING_ROUNDS: usize = 2;
/// A leap or another choice is taken if it leaves less than this share of the misfit. `finish` undoes what was only noise.
const WORTH_A_JUMP: f64 = 0.93;
/// This share of the tolerance counts as no cost at all.
const FREE_SHARE: f64 = 0.02;
const PULLS: usize = 4;
const SOLVER_SWEEPS: usize = 500;

#[derive(Clone)]
struct Candidate {
    machine: Machine,
    misfit: Misfit,
}

/// How each residual moves with the logarithm of one number.
struct Slope {
    key: &'static str,
    of_residuals: Vec<f64>,
}

pub struct Search<'a> {
    base: Facts,
    points: &'a [&'a Observation],
    numbers: Vec<&'static str>,
    choices: Vec<Choice>,
    best: Candidate,
}

pub struct Found {
    pub machine: Machine,
    pub adjusted: Vec<&'static str>,
    pub undecided: Vec<&'static str>,
}

fn number_in(facts: &Facts, key: &str) -> f64 {
    facts.get(key).and_then(|text| text.parse().ok()).unwrap_or_default()
}

/// Returns the machine with a number multiplied, and rounded to the four digits that its file will have.
fn multiplied(machine: &Machine, key: &str, by: f64) -> Option<Machine> {
    let number: f64 = format!("{:.3e}", number_in(&machine.hardware(), key) * by).parse().ok()?;
    machine.with(key, &Value::number(number)).ok()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

impl<'a> Search<'a> {
    pub fn new(
        base: &Machine,
        known: &[&str],
        start: Machine,
        points: &'a [&'a Observation],
    ) -> Option<Self> {
        let scenarios: Vec<_> =
            points.iter().filter_map(|point| Scenario::of(base, &point.settings).ok()).collect();
        let base = base.hardware();
        let is_open = |key: &str, bears_on: fn(&Scenario) -> bool| {
            base.contains_key(key) && !known.contains(&key) && scenarios.iter().any(bears_on)
        };
        let numbers = NUMBERS
            .into_iter()
            .filter(|(key, bears_on)| is_open(key, *bears_on) && number_in(&base, key) > 0.0);
        let numbers = numbers.map(|(key, _)| key).collect();
        let choices =
            parameters::choices().into_iter().filter(|choice| is_open(choice.key, choice.bears_on)).collect();
        let best = Candidate { misfit: Misfit::of(&start, points)?, machine: start };
        Some(Self { base, points, numbers, choices, best })
    }

    /// Searches from a start that may be far off.
    pub fn widely(mut self) -> Self {
        self.choose();
        for round in 0..MAX_ROUNDS {
            if round < LEAPING_ROUNDS {
                self.leap();
            }
            let slopes = self.descend();
            if !(self.choose() || self.reconsider(&slopes) || round + 1 < LEAPING_ROUNDS) {
                break;
            }
        }
        self
    }

    /// Refines the numbers, and then gives the base's value back to each key that can do without another.
    pub fn finish(mut self) -> Found {
        let mut slopes = self.descend();
        let effect = |slope: &Slope| {
            dot(&slope.of_residuals, &slope.of_residuals) * self.way_back(slope.key).ln().powi(2)
        };
        slopes.sort_by(|a, b| effect(a).total_cmp(&effect(b)));
        let keys: Vec<_> = slopes
            .iter()
            .map(|slope| slope.key)
            .chain(self.choices.iter().map(|choice| choice.key))
            .collect();
        let allowed = self.best.misfit.total() + self.best.misfit.tolerance();
        for key in &keys {
            let others: Vec<&Slope> = slopes.iter().filter(|slope| slope.key != *key).collect();
            let Some(reset) = self.with_the_bases(key) else { continue };
            let made_up_for = if reset.misfit.total() <= allowed {
                Some(reset)
            } else {
                self.step(&reset, &others, DAMPINGS[0])
            };
            if let Some(simpler) = made_up_for.filter(|simpler| simpler.misfit.total() <= allowed) {
                self.best = simpler;
                slopes.retain(|slope| slope.key != *key);
            }
        }
        slopes.iter().for_each(|slope| self.pull_back(slope.key));
        let now = self.best.machine.hardware();
        let all = self.choices.iter().map(|choice| choice.key).chain(self.numbers.iter().copied());
        let (adjusted, undecided) = all.partition(|key| now.get(*key) != self.base.get(*key));
        Found { machine: self.best.machine, adjusted, undecided }
    }

    /// Moves a number towards the base's for as long as that costs nothing, since the data may only bound it from one side.
    fn pull_back(&mut self, key: &str) {
        let allowed = self.best.misfit.total() + FREE_SHARE * self.best.misfit.tolerance();
        let mut by = self.way_back(key);
        for _ in 0..PULLS {
            by = by.sqrt();
            let nearer = multiplied(&self.best.machine, key, by).and_then(|machine| self.judge(machine));
            if let Some(nearer) = nearer.filter(|nearer| nearer.misfit.total() <= allowed) {
                self.best = nearer;
            }
        }
    }

    /// Returns the multiple that would give a number the base's value again.
    fn way_back(&self, key: &str) -> f64 {
        number_in(&self.base, key) / number_in(&self.best.machine.hardware(), key)
    }

    fn judge(&self, machine: Machine) -> Option<Candidate> {
        Some(Candidate { misfit: Misfit::of(&machine, self.points)?, machine })
    }

    fn with_the_bases(&self, key: &str) -> Option<Candidate> {
        let machine = self.best.machine.with(key, &Value::text(self.base.get(key)?)).ok()?;
        if machine == self.best.machine { Some(self.best.clone()) } else { self.judge(machine) }
    }

    fn leap(&mut self) {
        for key in self.numbers.clone() {
            let multiples = if key.ends_with("lm_ns") { &LEAPS_OF_LM[..] } else { &LEAPS };
            let leaps =
                multiples.iter().filter_map(|by| self.judge(multiplied(&self.best.machine, key, *by)?));
            let enough = WORTH_A_JUMP * self.best.misfit.total();
            if let Some(better) = least(leaps).filter(|leap| leap.misfit.total() < enough) {
                self.best = better;
            }
        }
    }

    /// Tries each value of each choice. Returns whether any has changed.
    fn choose(&mut self) -> bool {
        let before = self.best.machine.clone();
        for choice in &self.choices {
            let cost =
                |misfit: &Misfit| if choice.shows_in_counts { misfit.in_counts } else { misfit.total() };
            let others = self.alternatives(choice);
            let enough = WORTH_A_JUMP * cost(&self.best.misfit);
            if enough > 0.0
                && let Some(better) = others.min_by(|a, b| cost(&a.misfit).total_cmp(&cost(&b.misfit)))
                && cost(&better.misfit) < enough
            {
                self.best = better;
            }
        }
        self.best.machine != before
    }

    /// Tries each value of each choice again, with the numbers moved to suit it. Returns whether any has changed.
    fn reconsider(&mut self, slopes: &[Slope]) -> bool {
        let before = self.best.machine.clone();
        let slopes: Vec<&Slope> = slopes.iter().collect();
        for choice in self.choices.iter().filter(|choice| choice.shows_in_counts) {
            let others =
                self.alternatives(choice).filter_map(|other| self.step(&other, &slopes, DAMPINGS[0]));
            let enough = WORTH_A_JUMP * self.best.misfit.total();
            if enough > 0.0
                && let Some(better) = least(others).filter(|other| other.misfit.total() < enough)
            {
                self.best = better;
            }
        }
        self.best.machine != before
    }

    fn alternatives(&self, choice: &Choice) -> impl Iterator<Item = Candidate> {
        let machines =
            choice.values.iter().filter_map(|value| self.best.machine.with(choice.key, value).ok());
        machines.filter(|machine| *machine != self.best.machine).filter_map(|machine| self.judge(machine))
    }

    /// Goes downhill until that stalls. Returns the last slopes.
    fn descend(&mut self) -> Vec<Slope> {
        let mut slopes = Vec::new();
        for _ in 0..MAX_DESCENTS {
            slopes = self.numbers.iter().map(|key| self.slope(key)).collect();
            let all: Vec<&Slope> = slopes.iter().collect();
            let before = self.best.misfit.total();
            let steps = DAMPINGS.iter().filter_map(|damping| self.step(&self.best, &all, *damping));
            if let Some(better) = least(steps).filter(|step| step.misfit.total() < before) {
                self.best = better;
            }
            if self.best.misfit.total() >= STALLED * before {
                break;
            }
        }
        slopes
    }

    /// A number at the end of its range has no slope.
    fn slope(&self, key: &'static str) -> Slope {
        let moved =
            multiplied(&self.best.machine, key, SLOPE_STEP.exp()).and_then(|machine| self.judge(machine));
        let pairs =
            moved.as_ref().unwrap_or(&self.best).misfit.residuals.iter().zip(&self.best.misfit.residuals);
        Slope { key, of_residuals: pairs.map(|(moved, now)| (moved - now) / SLOPE_STEP).collect() }
    }

    /// Takes one step of damped least squares. Its equations are few, and are solved by Gauss-Seidel.
    fn step(&self, from: &Candidate, slopes: &[&Slope], damping: f64) -> Option<Candidate> {
        let mut steps = vec![0.0; slopes.len()];
        let mut left = from.misfit.residuals.clone();
        for _ in 0..SOLVER_SWEEPS {
            for (step, Slope { of_residuals, .. }) in steps.iter_mut().zip(slopes) {
                let change = -(dot(of_residuals, &left) + damping * *step)
                    / (dot(of_residuals, of_residuals) + damping);
                let change = (*step + change).clamp(-LONGEST_STEP, LONGEST_STEP) - *step;
                *step += change;
                left.iter_mut().zip(of_residuals).for_each(|(residual, slope)| *residual += change * slope);
            }
        }
        let take = |machine: Machine, (slope, step): (&&Slope, f64)| {
            multiplied(&machine, slope.key, step.exp()).unwrap_or(machine)
        };
        self.judge(slopes.iter().zip(steps).fold(from.machine.clone(), take))
    }
}

fn least(candidates: impl Iterator<Item = Candidate>) -> Option<Candidate> {
    candidates.min_by(|a, b| a.misfit.total().total_cmp(&b.misfit.total()))
}
