//! Translations a second in whole trials, beside plain lookups in a hash map. `scripts/bench` runs it.

use std::collections::HashMap;
use std::error::Error;
use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use iommu_lab_sim::{Machine, Scenario, Schedule, preset_text, simulate};
use iommu_lab_types::{Settings, Value};

/// The quickest round counts, since whatever else runs on the machine only ever adds time.
const ROUNDS: u64 = 25;
/// As many as the default machine's rings hold at MTU 1500.
const BASELINE_PAGES: u64 = 16_384;
const CASES: [(&str, &str, &str); 6] = [
    ("icelake-200g", "iommu", "lazy"),
    ("icelake-200g", "iommu", "strict"),
    ("icelake-200g", "kernel", "hpa"),
    ("icelake-200g", "mtu", "9000"),
    ("cascadelake-100g", "iommu", "strict"),
    ("sandybridge-40g", "kernel", "riommu"),
];

/// Returns millions a second. `work` returns how many it did.
fn rate(work: impl FnOnce() -> u64) -> f64 {
    let began = Instant::now();
    work() as f64 / began.elapsed().as_secs_f64() / 1e6
}

fn trial(scenario: &Scenario, seed: u64) -> u64 {
    let schedule = Schedule { warmup: Duration::from_secs(5), duration: Duration::from_secs(60), seed };
    simulate(scenario, schedule).map_or(0, |outcome| outcome.accesses)
}

fn main() -> Result<(), Box<dyn Error>> {
    let scenario = |(preset, key, value): (&str, &str, &str)| -> Result<Scenario, Box<dyn Error>> {
        let machine = Machine::parse(preset_text(preset).ok_or("no such preset")?)?;
        let value = value.parse().map_or_else(|_| Value::text(value), Value::number);
        Ok(Scenario::of(&machine, &Settings::from([(key.into(), value)]))?)
    };
    let scenarios = CASES.into_iter().map(scenario).collect::<Result<Vec<_>, _>>()?;
    let table: HashMap<u64, u64> = (0..BASELINE_PAGES).map(|page| (page, page + 1)).collect();
    let lookups =
        || (0..1 << 20).filter_map(|step| black_box(table.get(&(step * 7919 % BASELINE_PAGES)))).count();
    let cores = thread::available_parallelism()?.get();
    let on_every_core = |seed| {
        thread::scope(|scope| {
            let threads: Vec<_> = (0..cores).map(|_| scope.spawn(|| trial(&scenarios[0], seed))).collect();
            threads.into_iter().filter_map(|thread| thread.join().ok()).sum()
        })
    };

    let mut baseline = 0.0_f64;
    let mut parallel = 0.0_f64;
    let mut rates = [0.0_f64; CASES.len()];
    for seed in 0..ROUNDS {
        baseline = baseline.max(rate(|| lookups() as u64));
        for (best, scenario) in rates.iter_mut().zip(&scenarios) {
            *best = best.max(rate(|| trial(scenario, seed)));
        }
        parallel = parallel.max(rate(|| on_every_core(seed)));
    }
    println!("{:44} millions a second  of the baseline", "one core");
    let line = |name: &str, rate: f64| println!("{name:44} {rate:17.1}  {:15.2}", rate / baseline);
    line("baseline: a hash map, and no caches", baseline);
    for ((preset, key, value), rate) in CASES.into_iter().zip(rates) {
        line(&format!("{preset} {key}={value}"), rate);
    }
    line(&format!("the first of them on {cores} cores"), parallel);
    Ok(())
}
