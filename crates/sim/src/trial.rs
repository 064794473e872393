//! One trial: age the pools, let rate and loss settle, then count a window.

use std::time::Duration;

use iommu_lab_types::Seconds;

use crate::cpu::Cores;
use crate::data_path::{DataPath, TrafficCounts};
use crate::outcome::{Outcome, Slice};
use crate::scenario::{Scenario, Traffic};
use crate::steady_state::SteadyState;

/// An epoch is the accesses between two updates of the rate and the loss.
const EPOCH_ACCESSES: u64 = 32_000;
const SETTLING_EPOCHS: u32 = 10;
const WINDOW_EPOCHS: u32 = 16;
/// Where the pools never settle, a window stands for this much of the trial, or more in a long one.
const SLICE: Duration = Duration::from_secs(10);
const MAX_SLICES: u32 = 72;
const MIN_SLICE_EPOCHS: u32 = 4;
/// How long to go on after the last window, if the exposure has not reached its peak.
const MAX_EXTRA_EPOCHS: u32 = 128;

#[derive(Debug, Clone, Copy)]
pub struct Schedule {
    pub warmup: Duration,
    pub duration: Duration,
    pub seed: u64,
}

/// The count of accesses that were translated to the wrong memory, or to none.
#[derive(Debug, thiserror::Error)]
#[error("{0} simulated accesses missed their buffer; this is a fault in iommu-lab")]
pub struct TranslationFault(u64);

struct Trial<'a> {
    scenario: &'a Scenario,
    cores: Cores,
    path: DataPath<'a>,
    state: SteadyState,
    epoch_accesses: u64,
    accesses: u64,
}

/// Simulates one trial. The same arguments give the same outcome.
pub fn simulate(scenario: &Scenario, schedule: Schedule) -> Result<Outcome, TranslationFault> {
    simulate_with(scenario, schedule, EPOCH_ACCESSES)
}

/// The same with a fifth of the accesses, for a search that needs many trials and bears more noise.
pub fn simulate_briefly(scenario: &Scenario, schedule: Schedule) -> Result<Outcome, TranslationFault> {
    simulate_with(scenario, schedule, EPOCH_ACCESSES / 5)
}

fn simulate_with(
    scenario: &Scenario,
    schedule: Schedule,
    epoch_accesses: u64,
) -> Result<Outcome, TranslationFault> {
    let keeps_shuffling = matches!(scenario.traffic, Traffic::Tcp(tcp) if tcp.pool_hugepages > 0);
    let wanted_slices = schedule.duration.div_duration_f64(SLICE).ceil() as u32;
    let slice_count =
        if keeps_shuffling && scenario.mode.translates() { wanted_slices.clamp(1, MAX_SLICES) } else { 1 };
    let warmup = schedule.warmup.as_secs_f64();
    let slice_s = schedule.duration.as_secs_f64() / f64::from(slice_count);

    let cores = Cores::of(scenario);
    let state = SteadyState::of(scenario, &cores, &Default::default());
    let mut trial = Trial {
        scenario,
        cores,
        path: DataPath::new(scenario, schedule.seed),
        state,
        epoch_accesses,
        accesses: 0,
    };
    trial.settle(SETTLING_EPOCHS / 2);
    trial.path.age(Seconds(warmup + slice_s / 2.0));
    trial.path.dma.start_exposure();
    trial.settle(SETTLING_EPOCHS);
    let slice = |index: u32| {
        if index > 0 {
            trial.path.age(Seconds(slice_s));
            trial.settle(2);
        }
        trial.window(
            (WINDOW_EPOCHS / slice_count).max(MIN_SLICE_EPOCHS),
            Seconds(slice_s * (f64::from(index) + 0.5)),
        )
    };
    let slices = (0..slice_count).map(slice).collect();
    trial.await_peak_exposure();
    let Trial { path: DataPath { dma, .. }, accesses, .. } = trial;
    match dma.faults {
        0 => {
            Ok(Outcome::new(scenario, schedule.warmup + schedule.duration, slices, dma.exposure(), accesses))
        }
        faults => Err(TranslationFault(faults)),
    }
}

impl Trial<'_> {
    fn epoch(&mut self) -> [TrafficCounts; 2] {
        let counts = self.path.run(self.epoch_accesses, &self.state);
        self.accesses += counts.iter().map(|counts| counts.work.lookups.accesses).sum::<u64>();
        counts
    }

    /// Lets the feedback settle: misses slow the DMA, a slow DMA drops packets, and drops add misses.
    fn settle(&mut self, epochs: u32) {
        for _ in 0..epochs {
            let counts = self.epoch();
            self.state = SteadyState::of(self.scenario, &self.cores, &counts);
        }
    }

    /// Runs on until the exposure has peaked. With small packets or a fast link, a window is over before the
    /// first flush.
    fn await_peak_exposure(&mut self) {
        for _ in 0..MAX_EXTRA_EPOCHS {
            if self.path.dma.exposure().is_none_or(|exposure| exposure.has_peaked()) {
                return;
            }
            self.epoch();
        }
    }

    /// Counts one window. The state follows the counts so far, and so ends as that of the whole window.
    fn window(&mut self, epochs: u32, middle: Seconds) -> Slice {
        let mut counts = [TrafficCounts::default(); 2];
        for _ in 0..epochs {
            for (sum, more) in counts.iter_mut().zip(self.epoch()) {
                *sum += more;
            }
            self.state = SteadyState::of(self.scenario, &self.cores, &counts);
        }
        Slice { time_s: middle, state: self.state, counts }
    }
}
