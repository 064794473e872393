//! One trial: age the pools, let rate and loss settle, then count a window.

use std::time::Duration;

use iommu_lab_types::Seconds;

use crate::cpu::Cores;
use crate::data_path::{DataPath, Tally};
use crate::outcome::{Outcome, Slice};
use crate::scenario::{Scenario, Traffic};
use crate::steady_state::SteadyState;

/// Accesses between two updates of the rate and the loss.
const EPOCH: u64 = 32_000;
const SETTLING_EPOCHS: u32 = 10;
const WINDOW_EPOCHS: u32 = 16;
/// Where the pools never settle, a window stands for this much of the trial, or more in a long one.
const SLICE: Duration = Duration::from_secs(10);
const MOST_SLICES: u32 = 72;
const LEAST_SLICE_EPOCHS: u32 = 4;
const MOST_EXTRA_EPOCHS: u32 = 128;

#[derive(Debug, Clone, Copy)]
pub struct Schedule {
    pub warmup: Duration,
    pub duration: Duration,
    pub seed: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("{0} simulated accesses missed their buffer; this is a fault in iommu-lab")]
pub struct Fault(u64);

struct Trial<'a> {
    scenario: &'a Scenario,
    cores: Cores,
    path: DataPath<'a>,
    state: SteadyState,
    accesses: u64,
}

/// The same arguments give the same outcome.
pub fn simulate(scenario: &Scenario, schedule: Schedule) -> Result<Outcome, Fault> {
    let keeps_shuffling = matches!(scenario.traffic, Traffic::Tcp(tcp) if tcp.pool_hugepages > 0);
    let wanted = schedule.duration.div_duration_f64(SLICE).ceil() as u32;
    let count = if keeps_shuffling && scenario.mode.translates() { wanted.clamp(1, MOST_SLICES) } else { 1 };
    let (warmup, length) =
        (schedule.warmup.as_secs_f64(), schedule.duration.as_secs_f64() / f64::from(count));

    let cores = Cores::of(scenario);
    let state = SteadyState::of(scenario, &cores, &Default::default());
    let mut trial =
        Trial { scenario, cores, path: DataPath::new(scenario, schedule.seed), state, accesses: 0 };
    trial.settle(SETTLING_EPOCHS / 2);
    trial.path.age(Seconds(warmup + length / 2.0));
    trial.path.dma.start_exposure();
    trial.settle(SETTLING_EPOCHS);
    let slice = |index: u32| {
        if index > 0 {
            trial.path.age(Seconds(length));
            trial.settle(2);
        }
        trial.window(
            (WINDOW_EPOCHS / count).max(LEAST_SLICE_EPOCHS),
            Seconds(length * (f64::from(index) + 0.5)),
        )
    };
    let slices = (0..count).map(slice).collect();
    trial.await_peak_exposure();
    let Trial { path: DataPath { dma, .. }, accesses, .. } = trial;
    match dma.faults {
        0 => {
            Ok(Outcome::new(scenario, schedule.warmup + schedule.duration, slices, dma.exposure(), accesses))
        }
        faults => Err(Fault(faults)),
    }
}

impl Trial<'_> {
    fn epoch(&mut self) -> [Tally; 2] {
        let tallies = self.path.run(EPOCH, &self.state);
        self.accesses += tallies.iter().map(|tally| tally.work.lookups.accesses).sum::<u64>();
        tallies
    }

    /// Misses slow the DMA, a slow DMA drops packets, and drops add misses.
    fn settle(&mut self, epochs: u32) {
        for _ in 0..epochs {
            let tallies = self.epoch();
            self.state = SteadyState::of(self.scenario, &self.cores, &tallies);
        }
    }

    /// With small packets or a fast link, a window is over before the first flush.
    fn await_peak_exposure(&mut self) {
        for _ in 0..MOST_EXTRA_EPOCHS {
            if self.path.dma.exposure().is_none_or(|exposure| exposure.has_peaked()) {
                return;
            }
            self.epoch();
        }
    }

    /// The state follows the counts so far, and so ends as the one that the whole window gives.
    fn window(&mut self, epochs: u32, middle: Seconds) -> Slice {
        let mut tallies = [Tally::default(); 2];
        for _ in 0..epochs {
            tallies.iter_mut().zip(self.epoch()).for_each(|(sum, more)| *sum += more);
            self.state = SteadyState::of(self.scenario, &self.cores, &tallies);
        }
        Slice { time_s: middle, state: self.state, tallies }
    }
}
