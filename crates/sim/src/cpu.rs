//! Shares the cores' cycles among the flows, which gives the rate that the CPU allows.

use std::collections::BTreeMap;

use crate::direction::DIRECTIONS;
use crate::direction::OneWay::{self, Rx, Tx};
use crate::limits::ROUNDING;
use crate::scenario::Scenario;

/// The steps of the binary search for a flow's rate.
const SEARCH_STEPS: u32 = 48;

/// One direction's traffic. Rates are in bytes a second.
#[derive(Debug, Clone, Copy, Default)]
pub struct Demand {
    /// The rate that the other limits allow all its flows together.
    pub rate: f64,
    /// Paced flows keep to their share, so none makes up for a slower one.
    pub is_paced: bool,
    pub core_seconds_per_byte: f64,
}

/// What the cores deliver, and how busy that keeps them.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct CpuShare {
    pub rates: [f64; 2],
    /// The load of all cores together, where 1 is one full core.
    pub used: f64,
    /// The load of the busiest core.
    pub busiest: f64,
}

/// How many cores have each mix of receiving and sending flows.
pub struct Cores(BTreeMap<[u32; 2], u32>);

impl Cores {
    pub fn of(scenario: &Scenario) -> Self {
        let mut flows = vec![[0; 2]; scenario.cores as usize];
        for direction in DIRECTIONS {
            for flow in scenario.flows(direction) {
                flows[scenario.core_of(scenario.queue_of(flow))][direction] += 1;
            }
        }
        let mut cores_by_mix = BTreeMap::new();
        for mix in flows {
            *cores_by_mix.entry(mix).or_default() += 1;
        }
        Self(cores_by_mix)
    }

    /// Returns how many cores have a flow.
    pub fn busy(&self) -> u32 {
        self.0.iter().filter(|(mix, _)| **mix != [0; 2]).map(|(_, cores)| cores).sum()
    }

    /// A full core gives each of its flows the same time. Flows on other cores take up what that leaves.
    pub fn share(&self, demands: [Demand; 2]) -> CpuShare {
        let flows =
            |direction: OneWay| self.0.iter().map(|(mix, cores)| mix[direction] * cores).sum::<u32>().max(1);
        let even = DIRECTIONS.map(|direction| demands[direction].rate / f64::from(flows(direction)));
        let mut requested_rates = even;
        let evenly = self.serve(even, demands);
        if evenly.busiest < 1.0 - ROUNDING {
            return evenly;
        }
        // What one direction asks for changes what the other gets. Two rounds come near enough.
        for direction in [Rx, Tx, Rx, Tx]
            .into_iter()
            .filter(|direction| !demands[*direction].is_paced && demands[*direction].rate > 0.0)
        {
            let mut low = even[direction];
            let mut high = demands[direction].rate;
            for _ in 0..SEARCH_STEPS {
                requested_rates[direction] = low.midpoint(high);
                let is_short =
                    self.serve(requested_rates, demands).rates[direction] < demands[direction].rate;
                if is_short {
                    low = requested_rates[direction];
                } else {
                    high = requested_rates[direction];
                }
            }
        }
        self.serve(requested_rates, demands)
    }

    /// Returns what the cores deliver if each flow asks for its direction's rate in `requested_rates`.
    fn serve(&self, requested_rates: [f64; 2], demands: [Demand; 2]) -> CpuShare {
        let wanted_time =
            DIRECTIONS.map(|direction| requested_rates[direction] * demands[direction].core_seconds_per_byte);
        let (light, heavy) = if wanted_time[Rx] <= wanted_time[Tx] { (Rx, Tx) } else { (Tx, Rx) };
        let mut share = CpuShare::default();
        for (mix, cores) in &self.0 {
            let mix = mix.map(f64::from);
            let cores = f64::from(*cores);
            // The share of a core that one flow of each direction gets.
            let mut time = [0.0; 2];
            time[light] = wanted_time[light].min(1.0 / (mix[Rx] + mix[Tx]));
            time[heavy] = wanted_time[heavy].min((1.0 - mix[light] * time[light]) / mix[heavy].max(1.0));
            for direction in DIRECTIONS {
                let served = if time[direction] < wanted_time[direction] {
                    time[direction] / wanted_time[direction]
                } else {
                    1.0
                };
                share.rates[direction] += cores * mix[direction] * requested_rates[direction] * served;
            }
            let load = mix[Rx] * time[Rx] + mix[Tx] * time[Tx];
            share.used += cores * load;
            share.busiest = share.busiest.max(load);
        }
        share
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn share(cores_by_mix: &[([u32; 2], u32)], rates: [f64; 2], is_paced: bool) -> [f64; 4] {
        let demands = DIRECTIONS.map(|direction| Demand {
            rate: rates[direction],
            is_paced,
            core_seconds_per_byte: [0.1, 0.05][direction],
        });
        let CpuShare { rates, used, busiest } = Cores(cores_by_mix.iter().copied().collect()).share(demands);
        [rates[Rx], rates[Tx], used, busiest].map(|figure| (figure * 1e6).round() / 1e6)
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
