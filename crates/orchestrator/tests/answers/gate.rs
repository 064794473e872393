//! `compare --fail-below`: exit status 0 is a claim that the fall is ruled out.

use fastrand::Rng;
use itertools::Itertools;

use crate::common::iommu_lab;
use crate::{Desk, repeated};

const POINTS: usize = 21;
const NOISE: f64 = 0.015;

fn table(points: &[(u32, &[f64])]) -> String {
    let rows = points.iter().flat_map(|(flows, runs)| {
        runs.iter().enumerate().map(move |(run, gbps)| format!("{flows},{run},{gbps}\n"))
    });
    format!("flows,run,throughput_gbps\n{}", { rows }.join(""))
}

fn normal(random: &mut Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}

/// How often the gate exits with 0, 1 and 2, in percent, when one of the points truly falls by `fall_pct`.
fn exit_shares(runs: usize, fall_pct: f64, tries: usize) -> [f64; 3] {
    let (desk, mut random, mut counts) = (Desk::with(&[]), Rng::with_seed(21), [0; 3]);
    for _ in 0..tries {
        let fallen = random.usize(..POINTS);
        for (name, fall_pct) in [("a.csv", 0.0), ("b.csv", fall_pct)] {
            let mut csv = String::from("flows,run,throughput_gbps\n");
            for (point, run) in (0..POINTS).cartesian_product(0..runs) {
                let kept = if point == fallen { 1.0 - fall_pct / 100.0 } else { 1.0 };
                let gbps = (40.0 + 3.0 * point as f64) * kept * (1.0 + NOISE * normal(&mut random));
                csv += &format!("{},{run},{gbps}\n", point + 1);
            }
            desk.write(name, &csv);
        }
        let ran = iommu_lab(&desk.0, "compare a.csv b.csv --fail-below 5%").output().unwrap();
        counts[ran.status.code().unwrap() as usize] += 1;
    }
    let shares = counts.map(|count| 100.0 * f64::from(count) / tries as f64);
    println!("{runs} runs, a fall of {fall_pct}%: exit 0, 1 and 2 in {shares:?}% of {tries} tries");
    shares
}

fn assert_error_rates(tries: usize) {
    assert!(exit_shares(3, 10.0, tries)[0] <= 5.0);
    let [missed, caught, _] = exit_shares(5, 10.0, tries);
    assert!(missed <= 5.0 && caught >= 80.0);
    let [passed, accused, _] = exit_shares(5, 0.0, tries);
    assert!(passed >= 90.0 && accused <= 1.0);
}

#[test]
fn a_fall_at_one_of_21_points_seldom_passes_and_no_change_usually_does() {
    assert_error_rates(50);
}

#[test]
#[ignore = "takes minutes; scripts/test --full runs it"]
fn slow_the_gates_error_rates_in_1000_tries() {
    assert_error_rates(1000);
    assert!(exit_shares(3, 0.0, 1000)[1] <= 1.0);
    // A fall of just the limit is the hardest case. The bound is 5%, and 1000 tries add their own noise.
    assert!(exit_shares(5, 5.0, 1000)[0] <= 6.5);
}

#[test]
fn what_the_data_leaves_open_is_status_2_with_what_it_would_take() {
    let (low, high): (&[f64], &[f64]) = (&[50.0, 50.2, 49.9], &[80.0, 80.1, 79.8]);
    let desk = Desk::with(&[("a.csv", &table(&[(4, low), (8, high)]))]);
    let gate = |status, b: &str, options: &str| {
        desk.write("b.csv", b);
        desk.run(status, &format!("compare a.csv b.csv --fail-below 5% {options}"))
    };
    gate(0, &table(&[(4, low), (8, high), (16, &[1.0])]), "").says("ruled out at every point");
    gate(2, &table(&[(4, low)]), "").says("flows=8: B has no such point");
    gate(0, &table(&[(4, low)]), "--where flows=4");
    gate(2, &table(&[(4, &[26.0, 9.0, 39.0]), (8, high)]), "").says("runs on each side would tell");
    gate(2, &table(&[(4, &[50.0, 50.1, 50.0, 49.9, 20.0]), (8, high)]), "")
        .says("flows=4: -12.1% in the mean");
    gate(2, &table(&[(4, &[50.0, f64::NAN, 50.1]), (8, high)]), "")
        .says("more of its runs gave no result in B");

    // As many runs as it asks for, with the same spread, do decide it.
    let noisy = [47.0, 50.0, 53.0];
    let needed = gate(2, &table(&[(4, &noisy), (8, high)]), "--json").json()["runs_needed"].as_u64().unwrap();
    assert!((5..30).contains(&needed), "{needed}");
    let more = noisy.into_iter().cycle().take(needed as usize).collect_vec();
    gate(0, &table(&[(4, &more), (8, high)]), "");
}

#[test]
fn a_point_that_failed_in_a_cannot_be_judged_and_an_unsupported_one_need_not_be() {
    let csv = |status| format!("mtu,status,throughput_gbps\n1500,ok,50\n1500,ok,50.1\n9000,{status},\n");
    let desk = Desk::with(&[("failed.csv", &csv("failed")), ("unsupported.csv", &csv("unsupported"))]);
    desk.run(2, "compare failed.csv failed.csv --fail-below 5%").says("mtu=9000: A has no result");
    desk.run(0, "compare unsupported.csv unsupported.csv --fail-below 5%");
}

#[test]
fn one_point_of_b_does_not_answer_for_several_of_a() {
    let a = repeated("mtu,flows", &[("1500,1", 50.0), ("1500,2", 50.0), ("9000,1", 60.0), ("9000,2", 60.0)]);
    let desk = Desk::with(&[("a.csv", &a), ("b.csv", &repeated("mtu", &[("1500", 50.0), ("9000", 60.0)]))]);
    desk.run(2, "compare a.csv b.csv --fail-below 5%").says("it does not state flows");
    desk.run(0, "compare a.csv b.csv --fail-below 5% --where flows=1");
}

#[test]
fn two_searches_are_judged_by_their_walls_from_their_folders_and_from_their_tables() {
    let desk = Desk::with(&[]);
    let search = |more: &str| desk.run(0, &format!("run wall_search --set mtu=1500 --set runs=2 {more}"));
    search("--set iommu=lazy --set rate_gbps=120,130,140,150,160 --out lazy");
    search("--set iommu=off --set rate_gbps=120,130,140,150,160 --out off");
    search("--set iommu=off --set rate_gbps=110,120,130,140 --out short");
    for table in ["", "/trials.csv"] {
        desk.run(0, &format!("compare lazy{table} lazy{table} --fail-below 5%"));
        desk.run(2, &format!("compare off{table} short{table} --fail-below 5%")).says("up to a higher rate");
        desk.run(0, &format!("compare short{table} off{table} --fail-below 5%")).says("only in A");
    }
}
