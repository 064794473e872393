//! `run --json`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use itertools::Itertools;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::Desk;
use crate::common::{Ran, iommu_lab};

fn events(ran: &Ran) -> Vec<Value> {
    ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn every_line_is_an_event_and_the_last_says_how_the_run_ended() {
    let desk = Desk::new();
    let all = events(&desk.simulate(0, "--out run --json"));
    let names = all.iter().map(|event| event["event"].as_str().unwrap()).dedup_with_count().collect_vec();
    assert_eq!(names, [(1, "plan"), (1, "started"), (8, "trial"), (1, "finished")]);
    let last = &all[10];
    assert_eq!(
        [&last["folder"], &last["ok"], &last["complete"], &last["kind"]],
        [&json!("run"), &json!(true), &json!(true), &Value::Null]
    );
    assert!(last["headline"].as_str().unwrap().starts_with("Simulated: "));

    for (status, options, kind) in [
        (1, "--set mtu=60000", "unsupported"),
        (2, "--set mtu=banana", "bad-input"),
        (2, "--out run --set seed=1", "bad-input"),
    ] {
        let last = events(&desk.simulate(status, &format!("{options} --json"))).pop().unwrap();
        assert_eq!([&last["event"], &last["kind"]], ["finished", kind]);
    }
    // A finished run that is asked again gives the kind that its trials show.
    desk.edit_trials("run", |json| json["status"] = "failed".into());
    assert_eq!(events(&desk.simulate(1, "--out run --json")).pop().unwrap()["kind"], "trial-failed");
    desk.edit_trials("run", |json| json["details"]["failed_step"] = "boot".into());
    assert_eq!(events(&desk.simulate(1, "--out run --json")).pop().unwrap()["kind"], "boot-failed");
}

#[test]
fn the_table_has_each_trial_by_the_time_of_its_event() {
    let desk = Desk::new();
    let line = "run small.toml --testbed sim --set runs=200 --set mtu=1500,60000 --out run --json -q";
    let mut child = iommu_lab(&desk.0, line).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let pid = Pid::from_raw(child.id().cast_signed());
    let mut lines = BufReader::new(child.stdout.take().unwrap())
        .lines()
        .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let seen = lines.by_ref().filter(|event| event["status"] == "ok").take(5).collect_vec();
    kill(pid, Signal::SIGSTOP).unwrap();
    let during = desk.rows("run/trials.csv");
    let refused = events(&desk.run(1, line)).pop().unwrap();
    kill(pid, Signal::SIGINT).unwrap();
    kill(pid, Signal::SIGCONT).unwrap();
    assert_eq!(lines.last().unwrap()["kind"], "interrupted");
    child.wait().unwrap();

    assert_eq!(refused["kind"], "busy");
    for event in seen {
        assert!(
            during.iter().any(
                |row| row["throughput_gbps"].parse().ok() == event["metrics"]["throughput_gbps"].as_f64()
            )
        );
    }
    let afterwards = desk.rows("run/trials.csv");
    assert!(
        during.len() >= 405
            && during
                .iter()
                .all(|row| afterwards.iter().any(|same| row.iter().all(|(name, cell)| same[name] == *cell)))
    );
}
