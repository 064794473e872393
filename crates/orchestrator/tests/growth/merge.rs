//! `run --shard` and `merge`.

use std::fs;
use std::time::Instant;

use itertools::Itertools;

use crate::common::{assert_near, in_repository, number};
use crate::{Desk, Row};

const WIDE: &str = "--set mtu=1500,3000,4500,9000";

/// Makes a run of `small.toml` look measured on a host, with throughputs that are `level` without translation, and
/// 10% less with it.
fn measure(desk: &Desk, run: &str, host: &str, day: u32, level: f64, options: &str) {
    desk.simulate(0, &format!("--out {run} --set runs=3 {options}"));
    desk.edit(format!("{run}/run.json"), |json| {
        json["source"] = "measured".into();
        json["started_at"] = format!("2027-01-{day:02}T00:00:00Z").into();
        let cmdline = format!("root=UUID={host} token=secret-{host} ro");
        json["hosts"] = serde_json::json!({ "dut": { "hostname": host, "cpu": "Xeon", "nic_mac": host, "cmdline": cmdline } });
    });
    desk.edit_trials(run, |json| {
        let share = if json["requested"]["iommu"] == "off" { 1.0 } else { 0.9 };
        let noise = 1.0 + 0.002 * json["repeat"].as_f64().unwrap();
        json["source"] = "measured".into();
        json["boot_id"] = format!("{run} {}", json["requested"]["iommu"]).into();
        json["metrics"] = serde_json::json!({ "throughput_gbps": level * share * noise });
    });
}

fn strict_points(desk: &Desk, run: &str) -> Vec<Row> {
    desk.rows(&format!("{run}/summary.csv")).into_iter().filter(|row| row["iommu"] == "strict").collect()
}

#[test]
fn three_merged_shards_are_the_whole_run_and_stay_as_they_were() {
    let desk = Desk::new();
    desk.simulate(0, &format!("{WIDE} --out whole"));
    for shard in 1..=3 {
        desk.simulate(0, &format!("{WIDE} --shard {shard}/3 --out shards/{shard}"));
        assert!(strict_points(&desk, &format!("shards/{shard}")).iter().all(|row| row["baseline"] == "off"));
    }
    let before = desk.files("shards");
    desk.run(0, "merge shards/3 shards/1 --out merged").says("not among the runs: 2/3");
    desk.run(2, "compare whole merged --fail-below 5%").says("B is unfinished");
    desk.simulate(2, &format!("{WIDE} --out merged")).says("add --extend");
    desk.run(2, "merge shards --out merged").says("--fresh");
    desk.run(0, "merge shards --out merged --fresh");
    assert_eq!(desk.tables("merged"), desk.tables("whole"));
    assert!(desk.files("merged/trials").keys().eq(desk.files("whole/trials").keys()));
    assert_eq!(desk.files("shards"), before);

    desk.run(0, "merge shards/2 merged whole --out again").says("copies are left out");
    assert_eq!(desk.tables("again"), desk.tables("whole"));
    desk.run(0, "merge shards/1 --out part");
    desk.simulate(0, &format!("{WIDE} --out part --extend"));
    assert_eq!(desk.tables("part"), desk.tables("whole"));
}

#[test]
fn shards_resume_their_own_run_and_an_empty_one_still_merges() {
    let desk = Desk::new();
    for shard in 1..=3 {
        desk.simulate(0, &format!("--shard {shard}/3"));
    }
    assert!(!desk.run(0, "merge results --out merged").stderr.contains("unfinished"));
    assert_eq!(desk.rows("merged/trials.csv").len(), 8);
    desk.simulate(0, "--shard 1/2 --out one");
    desk.simulate(2, "--shard 2/2 --out one").says("shard was 1/2, is 2/2");
    desk.simulate(2, "--shard 0/2").says("count from 1");
    desk.simulate(2, "--shard 3").says("K/N");
}

#[test]
fn the_bundled_sweeps_split_as_evenly_as_their_groups_allow() {
    let desk = Desk::new();
    for (experiment, groups, trials_of_a_group) in [("mtu_sweep", 7_u64, 15), ("wall_rate", 22, 10)] {
        for count in [2, 4, 8] {
            let plan = |shard| {
                let ran = desk.run(0, &format!("run {experiment} --shard {shard}/{count} --dry-run --json"));
                serde_json::from_str::<serde_json::Value>(ran.stdout.lines().next().unwrap()).unwrap()
            };
            let trials = (1..=count).map(|shard| plan(shard)["trials"].as_u64().unwrap()).collect_vec();
            assert_eq!(trials.iter().sum::<u64>(), groups * trials_of_a_group);
            assert_eq!(trials.iter().max(), Some(&(groups.div_ceil(count) * trials_of_a_group)));
        }
    }
}

#[test]
fn a_merge_that_is_killed_at_random_moments_loses_nothing() {
    let desk = Desk::new();
    desk.simulate(0, &format!("{WIDE} --out runs/a --set runs=5"));
    desk.simulate(0, "--out runs/b --set seed=1");
    let before = desk.files("runs");
    let began = Instant::now();
    desk.run(0, "merge runs --out whole");
    let length = began.elapsed();
    assert_eq!(desk.rows("whole/trials.csv").len(), 48);
    let mut random = fastrand::Rng::with_seed(19);
    for round in 0..20 {
        let line = format!("merge runs --out merged-{round}");
        desk.kill_after(length.mul_f64(random.f64()), &line);
        desk.run(0, &line);
        assert_eq!(desk.tables(&format!("merged-{round}")), desk.tables("whole"));
    }
    assert_eq!(desk.files("runs"), before);
}

#[test]
fn runs_with_other_points_merge_and_those_measured_otherwise_do_not() {
    let desk = Desk::new();
    desk.simulate(0, "--out a --set mtu=9000");
    desk.simulate(0, "--out b --set iommu=lazy --set mtu=1500,9000");
    desk.run(0, "merge a b --out ab");
    let points = desk
        .rows("ab/summary.csv")
        .iter()
        .map(|row| format!("{} {} {}", row["iommu"], row["mtu"], row["baseline"]))
        .collect_vec();
    assert_eq!(points, ["off 9000 off", "strict 9000 off", "lazy 1500 ", "lazy 9000 off"]);

    desk.simulate(0, "--out long --set duration=2");
    desk.run(2, "merge a long --out no").says("duration was 1, is 2");
    desk.run(2, "merge a b --out a/within").says("changes none");
    desk.run(2, "merge a b --out b --fresh").says("changes none");
    desk.run(2, "merge a b/trials.csv --out no").says("no run's folder");
    desk.run(2, "merge a b --factor commit --out no").says("no such label");
    fs::create_dir(desk.path("mine")).unwrap();
    fs::write(desk.path("mine/notes"), "").unwrap();
    desk.run(2, "merge a b --out mine --fresh").says("something other than a run");
    assert!(!desk.path("no").exists());
}

#[test]
fn other_hardware_or_another_source_is_refused_unless_it_becomes_a_factor() {
    let desk = Desk::new();
    desk.simulate(0, "--out fast --set runs=3");
    desk.run(0, "run small.toml --testbed sim:icelake-100g --out slow");
    desk.run(2, "merge fast slow --out both").says("nic.link_gbps is `200` in one").says("--factor testbed");
    desk.run(0, "merge fast slow --factor testbed --out both");
    assert_eq!(
        desk.rows("both/summary.csv").iter().map(|row| &row["testbed"]).counts().into_values().collect_vec(),
        [4, 4]
    );
    desk.run(2, "compare both slow --fail-below 5%").says("does not state testbed");
    desk.run(0, "report both --baseline testbed=sim:icelake-200g --json").says("testbed=sim:icelake-100g");

    measure(&desk, "real", "alpha", 1, 90.0, "");
    desk.run(2, "merge fast real --out mixed").says("simulated").says("measured");
    desk.run(0, "merge fast real --factor testbed --out mixed").says("nothing was measured");
    assert_eq!(desk.rows("mixed/summary.csv").iter().map(|row| &row["source"]).unique().count(), 2);

    measure(&desk, "other", "beta", 2, 90.0, "");
    desk.edit("other/run.json", |json| {
        json["hosts"]["dut"]["cmdline"] = "token=secret-beta mitigations=off".into()
    });
    assert!(!desk.run(2, "merge real other --out no").says("mitigations=off").stderr.contains("secret"));
}

#[test]
fn a_point_is_set_only_against_a_baseline_from_its_own_testbed() {
    let desk = Desk::new();
    measure(&desk, "a", "alpha", 1, 100.0, "");
    measure(&desk, "b", "beta", 2, 50.0, "--set iommu=strict --set mtu=1500,3000");
    measure(&desk, "c", "alpha", 3, 100.0, "--set iommu=off --set mtu=3000");
    desk.run(0, "merge a b c --out merged");
    let points = strict_points(&desk, "merged");
    assert_eq!(
        points.iter().map(|row| &row["testbed_batches"]).collect_vec(),
        ["alpha:1 beta:2", "beta:2", "alpha:1"]
    );
    assert_near(number(&points[0], "throughput_drop_pct"), 10.0, 1e-6);
    assert_eq!(points[1]["throughput_drop_pct"], "");
    // Two testbeds are two samples, however well each one's runs agree.
    assert!(number(&points[0], "throughput_gbps_ci_low") < 45.0);
    let trials = desk.rows("merged/trials.csv");
    assert!(trials.iter().all(|row| (row["testbed"] == "beta") == row["boot_id"].starts_with("b ")));
    for input in ["merged", "merged/trials.csv"] {
        desk.run(0, &format!("report {input} --json"))
            .says("10.0% lower with strict mode (90.36 against 100.4 Gbps");
    }
    for input in ["merged", "merged/trials.csv", "merged/summary.csv"] {
        desk.run(0, &format!("report {input} --anonymise --out page.html"));
        let page = fs::read_to_string(desk.path("page.html")).unwrap();
        assert!(["alpha", "beta", "secret"].iter().all(|word| !page.contains(word)), "{input}");
        assert!(!page.contains("55.0% "), "{input}");
    }
}

#[test]
fn drift_between_nights_neither_passes_for_an_effect_nor_hides_one() {
    let desk = Desk::new();
    measure(&desk, "monday", "alpha", 1, 100.0, "");
    measure(&desk, "tuesday", "alpha", 2, 80.0, "--set runs=5");
    measure(&desk, "wednesday", "alpha", 3, 60.0, "--set iommu=off --set mtu=1500,3000,9000");
    measure(&desk, "thursday", "alpha", 4, 40.0, "--set iommu=strict --set mtu=3000");
    desk.run(0, "merge monday tuesday wednesday thursday --out week")
        .says("its baseline is from another batch");
    let point = &strict_points(&desk, "week")[0];
    assert_eq!(
        [&point["runs"], &point["boots"], &point["cautions"].contains("another batch").to_string()],
        ["8", "2", "false"]
    );
    assert_near(number(point, "throughput_drop_pct"), 10.0, 1e-6);
    assert!(number(point, "throughput_drop_pct_ci_low") > 9.0);
}

#[test]
fn a_copy_from_before_a_retry_adds_no_failed_trial_and_one_that_disagrees_is_refused() {
    let desk = Desk::new();
    measure(&desk, "retried", "alpha", 1, 100.0, "");
    desk.copy("retried", "earlier");
    desk.copy("retried", "edited");
    desk.edit_trials("earlier", |json| {
        json["status"] = "failed".into();
        json["started_at"] = "2020-01-01T00:00:00Z".into();
    });
    desk.run(0, "merge earlier retried --out merged");
    assert_eq!(
        desk.rows("merged/trials.csv").iter().map(|row| row["status"].as_str()).collect_vec(),
        ["ok"; 12]
    );
    desk.edit_trials("edited", |json| json["metrics"]["throughput_gbps"] = 1.into());
    desk.run(2, "merge edited retried --out no").says("different figures");
}

#[test]
fn released_runs_are_merged_and_then_recomputed_as_they_would_be_alone() {
    let desk = Desk::new();
    for run in ["perf-amd", "iperf2", "guests"] {
        desk.copy_released(run, run);
        desk.run(0, &format!("merge {run} --factor testbed --out {run}-raw"))
            .says("`iommu-lab recompute` derives them again");
        desk.run(0, &format!("recompute {run}-raw"));
        desk.run(0, &format!("recompute {run}"));
        desk.run(0, &format!("merge {run} --out {run}-done"));
        desk.run(0, &format!("recompute {run}-done")).says("nothing changed");
        for merged in ["raw", "done"] {
            let [alone, merged] = [run.to_owned(), format!("{run}-{merged}")]
                .map(|run| desk.rows(&format!("{run}/trials.csv")));
            for (alone, merged) in alone.iter().zip_eq(&merged) {
                assert!(
                    ["throughput_gbps", "iotlb_misses_per_mib", "cpu_pct", "boot_id"]
                        .iter()
                        .all(|name| alone[*name] == merged[*name]),
                    "{run}"
                );
            }
        }
    }
    desk.copy_released("simulator", "old");
    desk.run(0, "run mtu_sweep --testbed sim --set runs=2 --set mtu=9000 --set iommu=off,strict --set duration=2s --out new");
    desk.run(0, "merge old new --out both");
    assert_eq!(desk.rows("both/trials.csv").len(), 8);
}

#[test]
fn a_stored_run_of_format_2_opens_whole() {
    let desk = Desk::new();
    desk.copy(in_repository("crates/orchestrator/tests/formats/run-2"), "run");
    let stored = desk.rows("run/trials.csv");
    desk.run(0, "report run");
    for (stored, rebuilt) in stored.iter().zip_eq(desk.rows("run/trials.csv")) {
        assert!(stored.iter().all(|(name, cell)| rebuilt[name] == *cell));
    }
}
