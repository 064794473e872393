//! The wall: the highest offered rate that is still delivered, and the search for it.

use itertools::Itertools;

use crate::median;

/// The share of an offered rate that must arrive, unless the experiment says otherwise.
pub const DELIVERED_PCT: f64 = 98.0;
/// Each end of the bracket gets this many runs, so that no single run decides it.
const CONFIRMING_RUNS: u32 = 3;
/// These are added where an end's runs fall on both sides of the threshold.
const TIE_BREAKING_RUNS: u32 = 2;

/// What is known of one offered rate.
#[derive(Debug, Clone, Default)]
pub struct Probe {
    /// The number of runs, including those that gave no result.
    pub attempts: u32,
    /// What each good run delivered, in percent of the rate.
    pub delivered_pct: Vec<f64>,
}

/// The two rates that the wall lies between, as indices among rising rates. A side is missing where no rate of its kind was tried.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bracket {
    /// The highest rate that was delivered.
    pub below: Option<usize>,
    /// The next rate that was tried.
    pub above: Option<usize>,
}

/// A bisection whose next step follows from the finished trials alone.
#[derive(Debug, Clone, Copy)]
pub struct Search {
    pub delivered_pct: f64,
    /// The number of runs at each rate that is tried.
    pub runs: u32,
}

impl Bracket {
    /// Takes whether each rate was delivered, if that is known.
    pub fn of(verdicts: &[Option<bool>]) -> Self {
        let below = verdicts.iter().rposition(|verdict| *verdict == Some(true));
        let above =
            (below.map_or(0, |below| below + 1)..verdicts.len()).find(|index| verdicts[*index].is_some());
        Self { below, above }
    }

    fn untried(self, rates: usize) -> std::ops::Range<usize> {
        self.below.map_or(0, |below| below + 1)..self.above.unwrap_or(rates)
    }
}

impl Search {
    /// Returns the rates that need more runs now, each with the number that it should have.
    pub fn next(self, probes: &[Probe]) -> Vec<(usize, u32)> {
        let bracket = self.bracket(probes);
        let open = bracket.untried(probes.len());
        // A rate that gave no result says nothing of its side, so the search cannot go on.
        if open.clone().any(|index| probes[index].attempts > 0) {
            return Vec::new();
        }
        if open.is_empty() {
            let ends = bracket.below.into_iter().chain(bracket.above);
            let wanted = ends.map(|index| (index, self.runs_to_confirm(&probes[index])));
            return wanted.filter(|(index, runs)| probes[*index].attempts < *runs).collect();
        }
        // An end that was repeated and changed sides is close to the wall, so its neighbour is next.
        let was_overturned = |end: Option<usize>| {
            let runs = end.map_or(&[][..], |index| &probes[index].delivered_pct);
            self.verdict(runs) != self.verdict(&runs[..runs.len().min(self.runs as usize)])
        };
        let index = match (was_overturned(bracket.below), was_overturned(bracket.above)) {
            (true, false) => open.start,
            (false, true) => open.end - 1,
            _ => open.start + (open.len() - 1) / 2,
        };
        vec![(index, self.runs)]
    }

    /// Counts the trials that are still to come if no verdict changes.
    pub fn trials_left(self, probes: &[Probe]) -> u32 {
        let next = self.next(probes);
        let open = self.bracket(probes).untried(probes.len()).len();
        if open == 0 || next.is_empty() {
            return next.iter().map(|(index, runs)| runs - probes[*index].attempts).sum();
        }
        (open.ilog2() + 1) * self.runs + 2 * CONFIRMING_RUNS.saturating_sub(self.runs)
    }

    pub fn bracket(self, probes: &[Probe]) -> Bracket {
        Bracket::of(&probes.iter().map(|probe| self.verdict(&probe.delivered_pct)).collect_vec())
    }

    /// Whether a rate with these runs was delivered, or `None` if it has no result.
    fn verdict(self, delivered_pct: &[f64]) -> Option<bool> {
        Some(median(delivered_pct.iter().copied())? >= self.delivered_pct)
    }

    fn runs_to_confirm(self, probe: &Probe) -> u32 {
        let is_split = !probe.delivered_pct.iter().map(|pct| *pct >= self.delivered_pct).all_equal();
        self.runs.max(CONFIRMING_RUNS) + if is_split { TIE_BREAKING_RUNS } else { 0 }
    }
}
