//! Intervals, differences and the search, on seeded synthetic data whose truth is known.
#![allow(clippy::unwrap_used)]

use fastrand::Rng;
use iommu_lab_model::wall::{Probe, Search};
use iommu_lab_model::{Candidate, Difference, IntervalMethod, Repeats, Request, Verdict, anomalies, fit};
use iommu_lab_types::Gbps;

const TRIES: usize = 1000;
const BOOTS: [&str; 10] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];

fn normal(random: &mut Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}

/// Runs that differ by 2%, each on one of these boots, whose speeds are given.
fn runs(random: &mut Rng, truth: f64, count: usize, boots: &[f64]) -> Repeats {
    let run = |run: usize| {
        (truth * boots[run % boots.len()] * (0.02 * normal(random)).exp(), Some(BOOTS[run % boots.len()]))
    };
    Repeats::new((0..count).map(run))
}

/// Several boots differ by 4%.
fn boots(random: &mut Rng, count: usize) -> Vec<f64> {
    (0..count).map(|_| if count > 1 { (0.04 * normal(random)).exp() } else { 1.0 }).collect()
}

fn holds(interval: Option<[f64; 2]>, truth: f64) -> bool {
    interval.is_some_and(|[low, high]| (low..=high).contains(&truth))
}

/// How often each answer is true, in percent.
fn shares<const N: usize>(mut attempt: impl FnMut(&mut Rng) -> [bool; N]) -> [f64; N] {
    let (mut random, mut counts) = (Rng::with_seed(7), [0; N]);
    for _ in 0..TRIES {
        counts.iter_mut().zip(attempt(&mut random)).for_each(|(count, is_true)| *count += u32::from(is_true));
    }
    counts.map(|count| 100.0 * f64::from(count) / TRIES as f64)
}

#[track_caller]
fn assert_covers(what: &str, shares: &[f64]) {
    println!("{what}: {shares:?}");
    assert!(shares.iter().all(|pct| (92.0..=98.0).contains(pct)), "{what}: {shares:?}");
}

#[test]
fn the_intervals_of_a_point_and_of_its_drop_hold_the_truth_92_to_98_times_in_100() {
    for (count, boot_count) in [(10, 1), (20, 1), (15, 5), (20, 10)] {
        let covered = shares(|random| {
            let [off, on] = [100.0, 70.0].map(|truth| {
                let boots = boots(random, boot_count);
                runs(random, truth, count, &boots).estimate().unwrap()
            });
            [holds(on.interval(), 70.0), holds(on.change_from(off).unwrap().interval(), -30.0)]
        });
        assert_covers(&format!("{count} runs on {boot_count} boots"), &covered);
    }
}

#[test]
fn few_runs_give_a_wider_interval_and_one_gives_none() {
    for count in [2, 3, 5] {
        let [covered] =
            shares(|random| [holds(runs(random, 70.0, count, &[1.0]).estimate().unwrap().interval(), 70.0)]);
        println!("{count} runs: {covered}");
        assert!(covered >= 92.0, "{count}: {covered}");
    }
    assert_eq!(Repeats::of_one_boot([70.0]).estimate().unwrap().interval(), None);
    assert_eq!(Repeats::of_one_boot([4.0, 1.0, 2.0, 9.0]).median(), Some(3.0));
}

fn sweep(random: &mut Rng, count: usize, boots: &[f64], bend: f64) -> Vec<Candidate> {
    let point = |m: f64| {
        let throughput_runs =
            runs(random, 8.0 * 4096.0 / (150.0 + 120.0 * m + bend * (m - 2.5).powi(2)), count, boots);
        Candidate {
            throughput: throughput_runs.median().map(Gbps),
            mem_reads_per_page: Some(m),
            throughput_runs,
            ..Candidate::default()
        }
    };
    [1.0, 1.5, 2.2, 3.0, 4.5].map(point).into()
}

#[test]
fn the_intervals_of_the_constants_and_of_a_prediction_hold_the_truth_92_to_98_times_in_100() {
    for (count, boot_count) in [(10, 1), (10, 10)] {
        let covered = shares(|random| {
            let boots = boots(random, boot_count);
            let fit = fit(&sweep(random, count, &boots, 0.0), 4096.0, Request::Relative).unwrap();
            [
                holds(fit.l0_interval_ns, 150.0),
                holds(fit.lm_interval_ns, 120.0),
                holds(fit.band(2.0), 32768.0 / 390.0),
            ]
        });
        assert_covers(&format!("l0, lm and T(2) from {count} runs on {boot_count} boots"), &covered);
    }
}

#[test]
fn a_curve_that_misses_precise_points_gets_wider_intervals_and_says_so() {
    let fitted =
        |bend| fit(&sweep(&mut Rng::with_seed(1), 20, &[1.0], bend), 4096.0, Request::Relative).unwrap();
    let (straight, bent) = (fitted(0.0), fitted(25.0));
    assert_eq!(
        [straight.interval_method, bent.interval_method],
        [IntervalMethod::Bootstrap, IntervalMethod::Both].map(Some)
    );
    let width = |[low, high]: [f64; 2]| high - low;
    assert!(width(bent.lm_interval_ns.unwrap()) > 3.0 * width(straight.lm_interval_ns.unwrap()));
}

#[test]
fn noise_alone_raises_an_alarm_at_most_5_times_in_100_however_many_points_there_are() {
    for (points, count) in [(1, 3), (1, 10), (10, 5), (40, 3)] {
        let [alarms] = shares(|random| {
            let mut verdicts = (0..points).map(|_| {
                let [a, b] = [(); 2].map(|()| runs(random, 50.0, count, &[1.0]).estimate().unwrap());
                Difference::among(b.change_from(a).unwrap(), points).verdict
            });
            [verdicts.any(|verdict| verdict != Verdict::NoClearChange)]
        });
        println!("{points} points of {count} runs: {alarms}");
        assert!(alarms <= 5.0, "{points} points of {count} runs: {alarms}");
    }
    let [found] = shares(|random| {
        let [a, b] = [50.0, 42.5].map(|truth| runs(random, truth, 5, &[1.0]).estimate().unwrap());
        [Difference::among(b.change_from(a).unwrap(), 20).verdict == Verdict::Lower]
    });
    println!("a fall of 15% at one of 20 points: {found}");
    assert!(found > 80.0, "{found}");
}

#[test]
fn a_search_finds_the_wall_although_one_run_in_twenty_is_spoilt() {
    let search = Search { delivered_pct: 98.0, runs: 3 };
    let outcome = shares(|random| {
        let (wall, mut probes) = (random.f64() * 170.0 + 15.0, vec![Probe::default(); 20]);
        while let next @ [_, ..] = &search.next(&probes)[..] {
            for (at, runs) in next {
                let (probe, rate) = (&mut probes[*at], 10.0 * (*at + 1) as f64);
                while probe.attempts < *runs {
                    let luck = if random.usize(..20) == 0 { 0.8 } else { 1.0 + 0.005 * normal(random) };
                    probe.delivered_pct.push(100.0 * luck * rate.min(wall) / rate);
                    probe.attempts += 1;
                }
            }
        }
        let found = search.bracket(&probes).below.map_or(0, |at| at + 1);
        [
            found.abs_diff((wall / 0.98 / 10.0) as usize) <= 1,
            probes.iter().filter(|probe| probe.attempts > 0).count() <= 7,
        ]
    });
    println!("within a step, and within 7 rates: {outcome:?}");
    assert!(outcome.iter().all(|pct| *pct >= 97.0), "{outcome:?}");
}

#[test]
fn outliers_disagreement_and_drift_are_told_from_each_other_and_from_noise() {
    let spoilt = [100.0, 101.0, 60.0, 99.0, 100.0];
    assert_eq!((anomalies::outliers(&spoilt), anomalies::disagreement(&spoilt)), (vec![(2, -40.0)], None));
    let split = [100.0, 80.0, 101.0, 79.0];
    assert_eq!(
        (anomalies::outliers(&split), anomalies::disagreement(&split).map(f64::round)),
        (vec![], Some(24.0))
    );
    let [false_alarms, found] = shares(|random| {
        [0.0, 0.5].map(|slope| {
            let series: Vec<f64> =
                (0..60).map(|second| 100.0 - slope * f64::from(second) + 4.0 * normal(random)).collect();
            anomalies::drift(&series).is_some()
        })
    });
    assert!(false_alarms < 1.0 && found > 99.0, "{false_alarms} {found}");
}
