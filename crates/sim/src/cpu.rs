//! How much of what the flows could move their cores have the cycles for.

use std::collections::BTreeMap;

use crate::scenario::Scenario;
use crate::steady_state::{RX, TX};

/// Of the search for a flow's rate.
const HALVINGS: u32 = 48;

/// One direction's traffic. Rates are in bytes a second.
#[derive(Debug, Clone, Copy, Default)]
pub struct Demand {
    /// What the other limits allow all its flows together.
    pub rate: f64,
    /// Then no flow makes up for a slower one.
    pub is_paced: bool,
    pub core_seconds_per_byte: f64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Share {
    pub rates: [f64; 2],
    /// In cores.
    pub used: f64,
    pub busiest: f64,
}

/// How many cores have each mix of receiving and sending flows.
pub struct Cores(BTreeMap<[u32; 2], u32>);

impl Cores {
    pub fn of(scenario: &Scenario) -> Self {
        let mut flows = vec![[0; 2]; scenario.cores as usize];
        for way in [RX, TX] {
            scenario.flows(way).for_each(|flow| flows[scenario.core_of(scenario.queue_of(flow))][way] += 1);
        }
        let mut kinds = BTreeMap::new();
        flows.into_iter().for_each(|mix| *kinds.entry(mix).or_default() += 1);
        Self(kinds)
    }

    /// A full core gives each of its flows the same time. Flows on other cores take up what that leaves.
    pub fn share(&self, demands: [Demand; 2]) -> Share {
        let flows = |way: usize| self.0.iter().map(|(mix, cores)| mix[way] * cores).sum::<u32>().max(1);
        let even = [RX, TX].map(|way| demands[way].rate / f64::from(flows(way)));
        let mut wishes = even;
        // Each direction's wish changes what the other gets, and twice is near enough.
        for way in [RX, TX, RX, TX].into_iter().filter(|way| !demands[*way].is_paced) {
            let (mut low, mut high) = (even[way], demands[way].rate);
            for _ in 0..HALVINGS {
                wishes[way] = low.midpoint(high);
                let is_short = self.serve(wishes, demands).rates[way] < demands[way].rate;
                *if is_short { &mut low } else { &mut high } = wishes[way];
            }
        }
        self.serve(wishes, demands)
    }

    /// If each flow of a direction asks for this rate.
    fn serve(&self, wishes: [f64; 2], demands: [Demand; 2]) -> Share {
        let wanted = [RX, TX].map(|way| wishes[way] * demands[way].core_seconds_per_byte);
        let (light, heavy) = if wanted[RX] <= wanted[TX] { (RX, TX) } else { (TX, RX) };
        let mut share = Share::default();
        for (mix, cores) in &self.0 {
            let (mix, cores, mut time) = (mix.map(f64::from), f64::from(*cores), [0.0; 2]);
            time[light] = wanted[light].min(1.0 / (mix[RX] + mix[TX]));
            time[heavy] = wanted[heavy].min((1.0 - mix[light] * time[light]) / mix[heavy].max(1.0));
            for way in [RX, TX] {
                let served = if time[way] < wanted[way] { time[way] / wanted[way] } else { 1.0 };
                share.rates[way] += cores * mix[way] * wishes[way] * served;
            }
            let load = mix[RX] * time[RX] + mix[TX] * time[TX];
            (share.used, share.busiest) = (share.used + cores * load, share.busiest.max(load));
        }
        share
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn share(kinds: &[([u32; 2], u32)], rates: [f64; 2], is_paced: bool) -> [f64; 4] {
        let demands = [RX, TX].map(|way| Demand {
            rate: rates[way],
            is_paced,
            core_seconds_per_byte: [0.1, 0.05][way],
        });
        let Share { rates, used, busiest } = Cores(kinds.iter().copied().collect()).share(demands);
        [rates[RX], rates[TX], used, busiest].map(|figure| (figure * 1e6).round() / 1e6)
    }

    #[test]
    fn a_flow_has_only_its_own_cores_cycles() {
        assert_eq!(
            share(&[([1, 0], 1), ([0, 1], 1), ([0, 0], 6)], [100.0; 2], false),
            [10.0, 20.0, 2.0, 1.0]
        );
        assert_eq!(share(&[([1, 1], 1)], [100.0; 2], false), [5.0, 10.0, 1.0, 1.0]);
        assert_eq!(share(&[([1, 1], 1)], [100.0, 4.0], false), [8.0, 4.0, 1.0, 1.0]);
    }

    #[test]
    fn flows_on_a_lighter_core_make_up_for_a_full_one_unless_they_are_paced() {
        let uneven = [([2, 0], 1), ([1, 0], 1)];
        assert_eq!(share(&uneven, [18.0, 0.0], false), [18.0, 0.0, 1.8, 1.0]);
        assert_eq!(share(&uneven, [18.0, 0.0], true), [16.0, 0.0, 1.6, 1.0]);
    }
}
