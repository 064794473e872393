//! `run --extend`.

use std::time::{Duration, Instant};

use crate::Desk;

const LARGER: &str = "--set runs=3 --set iommu=off,lazy,strict --set mtu=1500,3000,9000";

#[test]
fn an_extended_run_has_the_trials_of_a_whole_one_and_keeps_its_own_untouched() {
    let desk = Desk::new();
    desk.simulate(0, &format!("{LARGER} --out whole"));
    desk.simulate(0, "--out grown");
    let before = desk.files("grown/trials");
    desk.simulate(2, &format!("{LARGER} --out grown")).says("--extend keeps its trials");
    desk.simulate(0, &format!("{LARGER} --out grown --extend --dry-run"))
        .says("19 (9 points")
        .says("8 trials");
    desk.run(0, &format!("run small.toml {LARGER} --out grown --extend --dry-run")).says("19 (9 points");
    desk.simulate(0, &format!("{LARGER} --out grown --extend")).says("extending grown");
    assert_eq!(desk.tables("grown"), desk.tables("whole"));
    let after = desk.files("grown/trials");
    assert!(before.iter().all(|(name, content)| after[name] == *content));
    assert!(after.keys().eq(desk.files("whole/trials").keys()));
    for again in ["", "--extend"] {
        desk.simulate(0, &format!("{LARGER} --out grown {again}")).says("is finished");
    }
}

#[test]
fn a_change_that_would_alter_a_kept_trial_is_refused_by_name() {
    let desk = Desk::new();
    desk.simulate(0, "--out run");
    let before = desk.files("run");
    for (change, words) in [
        ("--set duration=2", "duration was 1, is 2"),
        ("--set warmup=1", "warmup was 0, is 1"),
        ("--set seed=1", "seed was 0, is 1"),
        ("--set runs=1", "runs was 2, is 1"),
        ("--set boots=2", "takes runs=3"),
        ("--set flows=4", "flows is 4, and must also keep 8"),
        ("--set mtu=1500,3000", "must also keep 9000"),
        ("--set rx_ring=256", "rx_ring was not set, is 256"),
        ("--unset flows", "flows was 8, is not set"),
        ("--set collect=none", "collect was series"),
    ] {
        desk.simulate(2, &format!("--out run --extend {change}")).says(words);
    }
    desk.run(2, "run small.toml --testbed sim:icelake-100g --out run --extend --set runs=3")
        .says("machine was");
    desk.simulate(2, "--out typo --extend").says("holds no run to extend");
    assert_eq!(desk.files("run"), before);
    assert!(!desk.path("typo").exists());
}

#[test]
fn an_extension_that_is_killed_at_random_moments_loses_nothing() {
    let desk = Desk::new();
    let began = Instant::now();
    desk.simulate(0, &format!("{LARGER} --out whole"));
    let length = began.elapsed();
    desk.simulate(0, "--out first");
    let kept = desk.files("first/trials");
    let mut random = fastrand::Rng::with_seed(19);
    for round in 0..6 {
        let run = format!("run-{round}");
        desk.copy("first", &run);
        let line = format!("run small.toml --testbed sim {LARGER} --out {run} --extend");
        for longest in [Duration::from_millis(60), length / 2] {
            desk.kill_after(longest.mul_f64(random.f64()), &line);
            let files = desk.files(&format!("{run}/trials"));
            assert!(kept.iter().all(|(name, content)| files[name] == *content));
        }
        desk.run(0, &line);
        assert_eq!(desk.tables(&run), desk.tables("whole"));
    }
}

#[test]
fn a_released_run_is_extended() {
    let desk = Desk::new();
    desk.copy_released("simulator", "old");
    let stored = desk.rows("old/trials.csv");
    desk.run(0, "run mtu_sweep --testbed sim --set runs=3 --set mtu=1500,9000 --set iommu=off,strict --set duration=2s --out old --extend");
    let rows = desk.rows("old/trials.csv");
    assert_eq!(rows.len(), 12);
    let is_kept = |old: &crate::Row| {
        rows.iter()
            .any(|new| ["started_at", "iommu", "throughput_gbps"].iter().all(|name| old[*name] == new[*name]))
    };
    assert!(stored.iter().all(is_kept));
}

#[test]
fn another_label_is_another_run_unless_it_extends() {
    let desk = Desk::new();
    desk.simulate(0, "--out run --label Commit=abc");
    desk.simulate(2, "--out run --label commit=def").says("the label commit was abc, is def");
    desk.simulate(2, "--label commit=a --label commit=b").says("twice");
    desk.simulate(2, "--label 'a b=1'").says("a label's key");
    desk.simulate(0, "--out run --label commit=def --extend --set runs=3");
    let rows = desk.rows("run/trials.csv");
    assert!(rows.iter().all(|row| row["label.commit"] == if row["repeat"] == "3" { "def" } else { "abc" }));
    assert_eq!(
        desk.run(0, "compare run run/trials.csv --json").json()["matched_on"],
        serde_json::json!(["iommu", "mtu"])
    );
}
