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

/// Three runs of an untranslated point and of a strict one, each metric at the given level.
fn with_metrics(misses: f64, latency: f64, drops: f64) -> String {
    let row = |((mode, misses), (run, noise)): ((&str, f64), (usize, f64))| {
        format!(
            "{mode},{run},{},{},{},{},{}\n",
            90.0 * noise,
            misses * noise,
            latency * noise,
            drops * noise,
            7.0 * noise
        )
    };
    let rows = [("off", 0.0), ("strict", misses)]
        .into_iter()
        .cartesian_product([0.998, 1.0, 1.002].into_iter().enumerate());
    format!(
        "iommu,run,throughput_gbps,iotlb_misses_per_mib,latency_p99_us,drop_pct,own_per_s\n{}",
        rows.map(row).join("")
    )
}

#[test]
fn any_metric_can_be_gated_either_way_and_the_last_line_says_which_were() {
    let desk =
        Desk::with(&[("a.csv", &with_metrics(100.0, 50.0, 0.0)), ("b.csv", &with_metrics(120.0, 40.0, 0.1))]);
    let gate = |status, options: &str| {
        let ran = desk.run(status, &format!("compare a.csv b.csv {options}"));
        (ran.stdout.lines().last().unwrap_or_default().to_owned(), ran)
    };
    let (last, _) = gate(
        0,
        "--fail-below 5% --fail-above iotlb_misses_per_mib=150% --fail-above latency_p99_us=5% --fail-below own_per_s=2%",
    );
    assert!(last.starts_with("no regression: a fall of more than 5% in throughput_gbps (2 points), a fall of more than 2% in own_per_s"), "{last}");
    assert!(last.contains("a rise of more than 150% in iotlb_misses_per_mib (1 point)"), "{last}");
    let (last, ran) = gate(1, "--fail-below 5% --fail-above iotlb_misses_per_mib=10%");
    assert!(last.starts_with("a regression") && last.contains("iotlb_misses_per_mib"), "{last}");
    ran.says("iommu=strict, iotlb_misses_per_mib: +20.0%");
    assert!(gate(2, "--fail-above iotlb_misses_per_mib=20.1%").0.starts_with("cannot tell"));
    gate(1, "--fail-below latency_p99_us=10%");
    gate(1, "--fail-above drop_pct=50%").1.says("from 0 to 0.1000");
    desk.run(0, "compare a.csv a.csv --fail-above drop_pct=50%");
    gate(2, "--fail-above latency_p99=5%").1.says("did you mean `latency_p99_us`?");
    gate(2, "--fail-below 5% --fail-below throughput_gbps=3%").1.says("two limits");
    gate(2, "--fail-above iotlb_misses_per_mib=10% --where iommu=off")
        .1
        .says("no point has iotlb_misses_per_mib");
    assert_eq!(gate(1, "--fail-above iotlb_misses_per_mib=10% --json").1.json()["verdict"], "regression");

    desk.write("b.csv", &with_metrics(100.0, 50.0, 0.0).replace("latency_p99_us", "latency_p50_us"));
    gate(2, "--fail-above latency_p99_us=5%").1.says("B has no latency_p99_us");
}

#[test]
fn kernels_of_different_names_are_compared() {
    let run = |kernel: &str, gbps| {
        repeated("kernel,mtu", &[("stock,1500", 50.0), (&format!("{kernel},1500"), gbps)])
    };
    let alone = |kernel: &str, gbps| {
        repeated("kernel,mtu", &[(&format!("{kernel},1500"), gbps), (&format!("{kernel},9000"), 90.0)])
    };
    let desk = Desk::with(&[
        ("a.csv", &run("rc1", 80.0)),
        ("b.csv", &run("rc2", 60.0)),
        ("c.csv", &alone("rc1", 80.0)),
        ("d.csv", &alone("rc2", 60.0)),
    ]);
    desk.run(1, "compare a.csv b.csv --fail-below 5%").says("kernel=rc1→rc2: -25.0%");
    desk.run(0, "compare b.csv a.csv --fail-below 5%");
    desk.run(1, "compare c.csv d.csv --fail-below 5%").says("mtu=1500: -25.0%");
    desk.run(0, "compare a.csv a.csv --kernels stock,rc1 --fail-below 5%").says("+60.0");
    desk.run(1, "compare a.csv a.csv --kernels rc1,stock --fail-below 5%");
    desk.run(2, "compare a.csv b.csv --kernels rc1,rc3").says("--kernels, in B").says("stock, rc2");
}

#[test]
fn a_simulation_neither_passes_nor_fails_against_a_measurement() {
    let of = |source: &str, gbps: f64| {
        let rows = [0.0, 0.1, 0.2].map(|noise| format!("4,{source},{}\n", gbps + noise));
        format!("flows,source,throughput_gbps\n{}", rows.concat())
    };
    let desk = Desk::with(&[
        ("lab.csv", &of("measured", 50.0)),
        ("alike.csv", &of("simulated", 50.0)),
        ("slower.csv", &of("simulated", 20.0)),
    ]);
    for pair in ["lab.csv alike.csv", "lab.csv slower.csv", "alike.csv lab.csv"] {
        desk.run(2, &format!("compare {pair} --fail-below 5%")).says("run both on one testbed");
    }
    desk.run(0, "compare alike.csv alike.csv --fail-below 5%").says("was judged; B's figures are simulated");
    desk.run(1, "compare alike.csv slower.csv --fail-below 5%").says("B's figures are simulated");
    assert!(desk.run(0, "compare lab.csv lab.csv --fail-below 5%").stdout.trim_end().ends_with("was judged"));
}
