//! Splits an experiment's points into shards that take about equally long.
//!
//! Points that are set against each other form a family, which stays whole. The split follows from the
//! experiment alone, so that every shard arrives at the same one, whatever its testbed.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};
use iommu_lab_types::{Settings, column, describe};
use itertools::Itertools;

use crate::base::hash::short_hash;
use crate::config::{Experiment, Shard};
use crate::factor;
use crate::plan::TimeEstimates;

struct Family {
    points: Vec<usize>,
    /// The numbers of the boot configurations that its points need.
    boots: Vec<usize>,
    trials: usize,
}

/// The seconds that a shard takes for each trial, and for each boot configuration that it needs.
#[derive(Clone, Copy)]
struct Prices {
    trial_s: f64,
    configuration_s: f64,
}

/// Returns the indices of a shard's points.
pub fn points_of(shard: Shard, points: &[Settings], experiment: &Experiment) -> HashSet<usize> {
    let estimates = TimeEstimates::OF_TWO_SERVERS;
    let prices = Prices {
        trial_s: estimates.expect(experiment, 1, 0).as_secs_f64(),
        configuration_s: estimates.reboot.as_secs_f64() * f64::from(experiment.boots),
    };
    let families = families(points, experiment);
    let mut rest = &families[..];
    let mut own = &rest[..0];
    let mut limit_s = prices.of(rest).ceil() as u64;
    for shards_left in (1..=shard.count).rev().take(shard.number as usize) {
        limit_s = least_limit(rest, shards_left, limit_s, prices);
        (own, rest) = rest.split_at(prices.how_many_fit(rest, limit_s));
    }
    own.iter().flat_map(|family| family.points.iter().copied()).collect()
}

/// Returns the families in the order in which they are dealt out. Those with the same boots lie together, so that
/// a shard needs few reboots. Otherwise they are shuffled, so that no testbed gets all the high values of a factor.
fn families(points: &[Settings], experiment: &Experiment) -> Vec<Family> {
    let compared = compared_factors(experiment);
    let mut members: IndexMap<String, Vec<usize>> = IndexMap::new();
    for (index, point) in points.iter().enumerate() {
        let load = describe(
            point.iter().filter(|(key, _)| !compared.contains(&key.as_str())).sorted_by_key(|(key, _)| *key),
        );
        members.entry(load).or_default().push(index);
    }
    let rates = experiment
        .factors
        .get(column::RATE_GBPS)
        .filter(|_| experiment.search.is_some())
        .map_or(1, Vec::len)
        .max(1);
    let mut configurations = IndexSet::new();
    let mut families = Vec::new();
    for (load, members) in members {
        let boots = members.iter().map(|index| factor::boot_settings(&points[*index], experiment.switch));
        let boots = boots.filter(|boot| !boot.is_empty() || experiment.boots > 1);
        let boots =
            boots.map(|boot| configurations.insert_full(describe(&boot)).0).sorted().dedup().collect();
        // Bisection tries only some of a search's rates.
        let tried = members.len().div_ceil(rates) * (rates.ilog2() as usize + 1);
        families.push((
            short_hash(load),
            Family { points: members, boots, trials: tried * experiment.runs as usize },
        ));
    }
    families.sort_by(|(hash_a, a), (hash_b, b)| (&a.boots, hash_a).cmp(&(&b.boots, hash_b)));
    families.into_iter().map(|(_, family)| family).collect()
}

/// Returns the factors in which a point and its baselines can differ. A search's rates depend on each other too.
fn compared_factors(experiment: &Experiment) -> Vec<&str> {
    let mut keys = vec![column::IOMMU, column::KERNEL, column::DPDK_DRIVER];
    keys.extend(experiment.question.baseline_key());
    keys.extend(experiment.search.as_ref().map(|_| column::RATE_GBPS));
    for step in experiment.together.iter().filter_map(|steps| steps.first()) {
        if keys.iter().any(|key| step.contains_key(*key)) {
            keys.extend(step.keys().map(String::as_str));
        }
    }
    keys
}

/// Returns the shortest time in which so many shards can run the families. They can in `enough_s`.
fn least_limit(families: &[Family], shards: u32, mut enough_s: u64, prices: Prices) -> u64 {
    let is_enough = |limit_s: u64| {
        (0..shards).fold(families, |rest, _| &rest[prices.how_many_fit(rest, limit_s)..]).is_empty()
    };
    // It is mostly the limit of the shard before, and one try shows that.
    if enough_s == 0 || !is_enough(enough_s - 1) {
        return enough_s;
    }
    let mut too_little_s = 0;
    while enough_s - too_little_s > 1 {
        let middle_s = too_little_s.midpoint(enough_s);
        if is_enough(middle_s) {
            enough_s = middle_s;
        } else {
            too_little_s = middle_s;
        }
    }
    enough_s
}

impl Prices {
    /// Returns the time that one shard would take for the first family, for the first two, and so on.
    fn running_totals(self, families: &[Family]) -> impl Iterator<Item = f64> {
        let mut boots: HashSet<usize> = HashSet::new();
        let mut trials = 0;
        families.iter().map(move |family| {
            boots.extend(&family.boots);
            trials += family.trials;
            trials as f64 * self.trial_s + boots.len() as f64 * self.configuration_s
        })
    }

    fn of(self, families: &[Family]) -> f64 {
        self.running_totals(families).last().unwrap_or_default()
    }

    fn how_many_fit(self, families: &[Family], limit_s: u64) -> usize {
        self.running_totals(families).take_while(|total_s| *total_s <= limit_s as f64).count()
    }
}

#[cfg(test)]
mod tests {
    use iommu_lab_types::Value;
    use proptest::prelude::*;

    use super::*;
    use crate::plan::Plan;

    fn plans(experiment: &Experiment, count: u32) -> Vec<Plan> {
        let plan = |number| {
            let mut experiment = experiment.clone();
            experiment.shard = Some(Shard { number, count });
            Plan::new(&experiment)
        };
        (1..=count).map(plan).collect()
    }

    fn sweep(factors: &[(&str, Vec<Value>)]) -> Experiment {
        let mut experiment = Experiment::default();
        experiment.factors.extend(factors.iter().map(|(key, values)| ((*key).to_owned(), values.clone())));
        experiment
    }

    fn numbers(count: u32) -> Vec<Value> {
        (1..=count).map(Value::from).collect()
    }

    #[test]
    fn shards_share_out_the_boots_before_the_loads() {
        let cmdlines = ["a=1", "a=2", "a=3", "a=4"].map(Value::text).into();
        let experiment = sweep(&[("flows", numbers(6)), ("cmdline", cmdlines)]);
        assert_eq!(plans(&experiment, 4).iter().map(Plan::reboots).collect_vec(), [2; 4]);
    }

    proptest! {
        #![proptest_config(crate::base::testing::seeded())]

        #[test]
        fn shards_hold_every_trial_once_beside_its_baselines_and_are_even(
            modes in 1..=3usize, flows in 1..12u32, rings in 1..4u32, count in 1..10u32, has_baseline: bool,
        ) {
            let modes = ["off", "lazy", "strict"][..modes].iter().map(Value::text).collect();
            let mut experiment = sweep(&[("iommu", modes), ("flows", numbers(flows)), ("rx_ring", numbers(rings))]);
            experiment.question.baseline = has_baseline.then(|| ("rx_ring".into(), "1".into()));
            let shards = plans(&experiment, count);
            let ids = |plans: &[Plan]| plans.iter().flat_map(Plan::trials).map(|trial| trial.id.clone()).sorted().collect_vec();
            prop_assert_eq!(ids(&shards), ids(&[Plan::new(&experiment)]));

            let loads_of = |plan: &Plan| {
                let load = |point: &Settings| (point["flows"].as_u32(), point["rx_ring"].as_u32().filter(|_| !has_baseline));
                plan.trials().map(|trial| load(&plan.points[trial.point])).unique().collect_vec()
            };
            prop_assert!(shards.iter().flat_map(loads_of).all_unique());
            let (fewest, most) = shards.iter().map(|plan| loads_of(plan).len()).minmax().into_option().unwrap();
            prop_assert!(most - fewest <= 1, "{fewest} to {most}");
        }
    }
}
