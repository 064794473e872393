//! Whole simulated trials.
#![cfg(test)]

mod behaviour;
mod mechanisms;
mod properties;
mod shapes;

use std::time::Duration;

use iommu_lab_sim::{Machine, Outcome, Scenario, Schedule, simulate};
use iommu_lab_types::{Settings, Value};

const ICELAKE: &str = "base = 'icelake-200g'";
const CASCADELAKE: &str = "base = 'cascadelake-100g'";
const SANDYBRIDGE: &str = "base = 'sandybridge-40g'";
const MINUTE: Schedule =
    Schedule { warmup: Duration::from_secs(5), duration: Duration::from_secs(60), seed: 7 };

/// `factors` is written as `mtu=9000 lro=true`.
fn scenario(machine: &str, factors: &str) -> Result<Scenario, String> {
    let setting = |pair: &str| {
        let (key, text) = pair.split_once('=').unwrap();
        let value = text.parse().map(Value::number).or(text.parse().map(Value::Bool));
        (key.to_owned(), value.unwrap_or(Value::text(text)))
    };
    Scenario::of(
        &Machine::parse(machine).unwrap(),
        &factors.split_whitespace().map(setting).collect::<Settings>(),
    )
}

fn run(machine: &str, factors: &str) -> Outcome {
    simulate(&scenario(machine, factors).unwrap(), MINUTE).unwrap()
}

fn gbps(machine: &str, factors: &str) -> f64 {
    run(machine, factors).metrics["throughput_gbps"]
}

fn misses(machine: &str, factors: &str) -> f64 {
    run(machine, factors).metrics["iotlb_misses_per_mib"]
}
