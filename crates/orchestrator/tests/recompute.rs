//! `recompute`, on the runs that release 9d025b0 stored.
#![allow(clippy::unwrap_used, clippy::panic)]

mod common;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use common::recompute::{
    assert_recompute_restores, assert_same_contents, contents, copy_of, edit_record, read_record,
    trial_folders,
};
use common::{Ran, Row, assert_near, expect, in_repository, iommu_lab, number, rows};
use serde_json::{Value, json};
use tempfile::TempDir;

const HOST_RUNS: [&str; 8] = ["iperf2", "iperf3", "udp", "redis", "pcm-iio", "perf-amd", "guests", "killed"];

fn released(name: &str) -> PathBuf {
    in_repository("crates/orchestrator/tests/formats/9d025b0/runs").join(name)
}

/// A copy of a run.
struct Run(TempDir);

impl Run {
    fn released(name: &str) -> Self {
        Self(copy_of(&released(name)))
    }

    /// The AMD run, with its one trial repeated. A simulated run of the same point supplies the ids.
    fn with_many_amd_trials(count: usize) -> Self {
        let run = Self::released("perf-amd");
        let experiment = format!("name = 'e'\nruns = {count}\nduration = 0.1\n[set]\nrate_gbps = 0.32");
        fs::write(run.0.path().join("e.toml"), experiment).unwrap();
        run.command(0, "run e.toml --testbed sim --out simulated");
        let model = run.trial();
        for simulated in trial_folders(&run.0.path().join("simulated")) {
            let folder = model.with_file_name(simulated.file_name().unwrap());
            if folder != model {
                fs::rename(copy_of(&model).path().join("run"), &folder).unwrap();
            }
            let ids = read_record(&simulated);
            edit_record(&folder, |record| {
                ["id", "repeat"].into_iter().for_each(|key| record[key] = ids[key].clone())
            });
        }
        let mut manifest: Value = serde_json::from_str(&run.read("run.json")).unwrap();
        manifest["experiment"]["runs"] = json!(count);
        fs::write(run.path("run.json"), manifest.to_string()).unwrap();
        run
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("run").join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Returns the folder of the first trial.
    fn trial(&self) -> PathBuf {
        trial_folders(&self.path("")).remove(0)
    }

    fn row(&self) -> Row {
        rows(self.path("trials.csv")).remove(0)
    }

    #[track_caller]
    fn command(&self, status: i32, line: &str) -> Ran {
        expect(status, &mut iommu_lab(&self.0, line))
    }

    #[track_caller]
    fn recompute(&self, status: i32) -> Ran {
        self.command(status, "recompute run")
    }
}

fn edit_file(path: &Path, edit: impl FnOnce(String) -> String) {
    fs::write(path, edit(fs::read_to_string(path).unwrap())).unwrap();
}

#[test]
fn the_released_runs_keep_their_traffic_figures_and_a_second_call_changes_nothing() {
    for name in HOST_RUNS {
        let run = Run::released(name);
        run.recompute(0).says("do not show whether a link");
        for (folder, released) in trial_folders(&run.path("")).iter().zip(trial_folders(&released(name))) {
            let new = read_record(folder);
            let old = read_record(&released);
            assert_eq!(new["status"], "ok", "{name}");
            for (column, figure) in old["metrics"].as_object().unwrap() {
                let found =
                    new["metrics"][column].as_f64().unwrap_or_else(|| panic!("no {column} in {name}"));
                let figure = figure.as_f64().unwrap();
                if column.contains("cpu_") && !column.contains("foreign") || column.contains("tool_thread") {
                    // Busy time is now what is not idle, and a tool's time is without the interrupts.
                    assert!((found - figure).abs() < 10.0, "{column} of {name}: {figure} -> {found}");
                } else if name != "perf-amd" || !(column.contains("misses") || column.contains("reads")) {
                    assert!(
                        (found - figure).abs() <= figure * 1e-12,
                        "{column} of {name}: {figure} -> {found}"
                    );
                }
            }
        }
        let after_one_call = contents(&run.path(""));
        run.recompute(0).says("nothing changed");
        assert_eq!(contents(&run.path("")), after_one_call, "{name}");
        assert!(!run.path("earlier/2").exists());
    }
}

#[test]
fn figures_that_were_overwritten_by_hand_come_back() {
    for name in HOST_RUNS {
        let run = Run::released(name);
        run.recompute(0);
        assert_recompute_restores(&run.path(""));

        let overwritten = Run::released(name);
        edit_record(&overwritten.trial(), |record| record["metrics"]["throughput_gbps"] = json!(99.0));
        overwritten.recompute(0).says("99.00 -> 0.");
        assert_same_contents(&overwritten.path(""), &run.path(""));
    }
}

#[test]
fn amds_running_totals_are_mended_to_the_rigs_truth_and_the_old_record_is_kept() {
    let run = Run::released("perf-amd");
    run.command(0, "report run");
    run.recompute(0).says("iotlb_misses_per_s").says("42038 -> 120").says("report.html may be out of date");

    // The rig made 12,000 misses and 20,000 reads a second.
    let row = run.row();
    let pages_per_s = number(&row, "throughput_gbps") * 1e9 / 8.0 / 4096.0;
    assert_near(number(&row, "iotlb_misses_per_s"), 12_000.0, 0.002);
    assert_near(number(&row, "iotlb_misses_per_mib"), 12_000.0 / (pages_per_s / 256.0), 0.002);
    assert_near(number(&row, "mem_reads_per_page"), 20_000.0 / pages_per_s, 0.002);
    assert_eq!(rows(run.path("summary.csv"))[0]["iotlb_misses_per_mib"], row["iotlb_misses_per_mib"]);
    let series = rows(run.trial().join("series.csv"));
    assert_eq!(series.len(), 4);
    series.iter().for_each(|step| assert_near(number(step, "iotlb_misses_per_s"), 12_000.0, 0.002));

    let old = contents(&released("perf-amd"));
    let kept = contents(&run.path("earlier/1"));
    for name in ["trial.json", "series.csv"] {
        let path = Path::new("trials").join(run.trial().file_name().unwrap()).join(name);
        assert_eq!(kept[&path], old[&path]);
    }
    let changes = rows(run.path("earlier/1/changes.csv"));
    let misses = changes.iter().find(|change| change["column"] == "iotlb_misses_per_s").unwrap();
    assert_eq!([&misses["old"], &misses["new"]], ["42038.2455104263", &row["iotlb_misses_per_s"]]);

    edit_record(&run.trial(), |record| record["metrics"]["cpu_pct"] = json!(1.5));
    run.recompute(0).says("earlier/2");
    assert_eq!(contents(&run.path("earlier/1")), kept);
    assert_eq!(read_record(&trial_folders(&run.path("earlier/2"))[0])["metrics"]["cpu_pct"], 1.5);
}

#[test]
fn what_the_old_files_cannot_show_is_named_and_what_is_known_to_be_wrong_is_emptied() {
    Run::released("pcm-iio").recompute(0).says("whether pcm-iio waited for a CPU");
    Run::released("udp").recompute(0).says("whether other UDP").says("whether a host froze");

    // iperf2 paced itself in a busy loop, so the sender's CPU use says nothing.
    let spinning = Run::released("iperf3");
    edit_file(&spinning.trial().join("commands.txt"), |text| text.replace("iperf3 ", "iperf "));
    spinning.recompute(0);
    assert_eq!(spinning.row()["cpu_pct"], "");

    // No command shows which CPU this workload was confined to.
    let confined = Run::released("udp");
    edit_record(&confined.trial(), |record| record["requested"]["cores"] = json!(1));
    confined.recompute(1).says("cpu_pct, cpu_max_core_pct stay as recorded");
    assert_eq!(confined.row()["cpu_pct"], "99.74874371859296");
}

#[test]
fn a_trial_with_missing_or_damaged_files_keeps_its_record_and_the_others_are_done() {
    for (name, file) in [
        ("iperf2", "dut.window-close.txt"),
        ("iperf2", "generator.window-within.txt"),
        ("iperf2", "dut.tasks-open.txt"),
        ("perf-amd", "dut.collector.csv"),
    ] {
        for kept_share in [0.0, 0.5] {
            let run = Run::released(name);
            let record = read_record(&run.trial());
            edit_file(&run.trial().join(file), |text| {
                text[..(text.len() as f64 * kept_share) as usize].into()
            });
            let others = trial_folders(&run.path("")).len() - 1;
            run.recompute(1)
                .says(file)
                .says(record["id"].as_str().unwrap())
                .says(&format!("recomputed {others}"));
            assert_eq!(read_record(&run.trial()), record, "{file}");
        }
    }
    for (name, file) in [("redis", "generator.traffic-meter-5203.out"), ("guests", "qemu-trace.txt")] {
        let run = Run::released(name);
        fs::remove_file(run.trial().join(file)).unwrap();
        run.recompute(1).says(&format!("{file} is missing"));
    }
}

#[test]
fn a_trial_that_todays_checks_refuse_fails_and_comes_back_with_its_files() {
    let run = Run::released("iperf3");
    let changes = run.trial().join("dut.changes.txt");
    fs::write(&changes, "2: data: <BROADCAST,UP> mtu 1500\n").unwrap();
    run.recompute(0).says("ok -> failed").says("--fresh");
    let row = run.row();
    assert!(row["reason"].contains("link went down") && row["throughput_gbps"].is_empty(), "{row:?}");
    assert!(!run.trial().join("series.csv").exists());

    fs::remove_file(changes).unwrap();
    run.recompute(0).says("failed -> ok");
    assert_near(number(&run.row(), "throughput_gbps"), 0.2, 0.01);
}

#[test]
fn a_released_run_says_that_it_needs_recomputing_and_afterwards_what_was_not_checked() {
    let run = Run::released("perf-amd");
    let advice = "`iommu-lab recompute` derives them again";
    run.command(0, "compare run run").says(advice);
    run.command(0, "report run").says(advice);
    assert!(run.read("report.html").contains("got some wrong"));

    assert!(!run.recompute(0).stderr.contains(advice));
    assert!(!run.command(0, "report run").stderr.contains(advice));
    for file in ["trials.csv", "report.html"] {
        assert!(run.read(file).contains("do not show whether a link"), "{file}");
    }
    assert!(!run.read("report.html").contains("got some wrong"));
    assert!(!Run::released("simulator").command(0, "report run").stderr.contains(advice));
}

#[test]
fn a_trial_that_the_user_marked_as_failed_stays_so() {
    let run = Run::released("iperf2");
    run.recompute(0);
    edit_record(&run.trial(), |record| {
        record["status"] = json!("failed");
        record["reason"] = json!("I pulled the cable");
    });
    let marked = read_record(&run.trial());
    run.recompute(0).says("left 1 trial alone whose status was changed by hand");
    assert_eq!(read_record(&run.trial()), marked);
}

#[test]
fn a_table_that_was_edited_is_kept_even_if_no_trial_changes() {
    let run = Run::released("iperf3");
    run.recompute(0);
    let summary = run.read("summary.csv");
    edit_file(&run.path("summary.csv"), |text| text + "my note\n");
    run.recompute(0).says("nothing changed").says("the earlier ones are in run/earlier/2");
    assert_eq!(run.read("summary.csv"), summary);
    assert!(run.read("earlier/2/summary.csv").ends_with("my note\n"));
}

#[test]
fn a_newer_trial_that_has_lost_its_setup_is_not_taken_for_an_older_one() {
    let run = Run::released("iperf3");
    edit_file(&run.path("run.json"), |text| text.replacen('{', r#"{"run_id": "1","#, 1));
    for folder in trial_folders(&run.path("")) {
        edit_record(&folder, |record| record["run_id"] = json!("1"));
    }
    let record = read_record(&run.trial());
    run.recompute(1).says("setup.json is missing");
    assert_eq!(read_record(&run.trial()), record);
}

#[test]
fn runs_without_raw_files_stay_as_they_are() {
    let simulated = Run::released("simulator");
    let record = read_record(&simulated.trial());
    simulated.recompute(0).says("nothing was recomputed: simulated trials");
    assert_eq!(read_record(&simulated.trial()), record);

    let bare = Run(copy_of(&in_repository("crates/orchestrator/tests/formats/run-1")));
    bare.recompute(1).says("2 of 4 trials keep figures").says("left 2 trials alone");
    assert!(!bare.path("earlier").exists());
}

#[test]
fn it_takes_the_newest_run_and_refuses_what_is_none() {
    let run = Run::released("killed");
    run.command(2, "recompute").says("no run under results");
    run.command(2, "recompute nowhere").says("no run under nowhere");
    assert!(!run.0.path().join("nowhere").exists());
    fs::write(run.0.path().join("mine.csv"), "throughput_gbps\n1\n").unwrap();
    run.command(2, "recompute mine.csv").says("name that folder");

    fs::create_dir(run.0.path().join("results")).unwrap();
    fs::rename(run.path(""), run.0.path().join("results/killed")).unwrap();
    run.command(0, "recompute").says("using the newest run").says("is unfinished; start it anew");
    assert!(run.0.path().join("results/killed/unconcluded").exists());
}

#[test]
fn nothing_is_replaced_in_a_folder_that_is_in_use_or_cannot_take_the_earlier_records() {
    let run = Run::released("perf-amd");
    let lock = File::open(run.path("")).unwrap();
    lock.lock().unwrap();
    run.recompute(1).says("is in use by");
    lock.unlock().unwrap();

    // Permissions would not stop root.
    fs::write(run.path("earlier"), "mine").unwrap();
    run.recompute(1).says("42038 -> 120").says("cannot create");
    assert_same_contents(&run.path(""), &released("perf-amd"));
    assert_eq!(run.read("earlier"), "mine");
}

#[test]
fn after_a_kill_at_any_stage_a_second_call_finishes_and_no_record_is_lost() {
    let original = Run::with_many_amd_trials(24);
    let uninterrupted = Run(copy_of(&original.path("")));
    uninterrupted.recompute(0).says("24 trials; most in");

    let is_mended =
        |folder: &PathBuf| read_record(folder)["metrics"]["iotlb_misses_per_s"].as_f64() < Some(13e3);
    let stages: [&dyn Fn(&Run) -> bool; 5] = [
        &|run| run.path("earlier/1").exists(),
        &|run| run.path("earlier/1/trials").read_dir().is_ok_and(|kept| kept.count() >= 12),
        &|run| run.path("earlier/1/changes.csv").exists(),
        &|run| trial_folders(&run.path("")).iter().any(is_mended),
        &|run| trial_folders(&run.path("")).iter().all(is_mended),
    ];
    for has_reached_stage in stages {
        let run = Run(copy_of(&original.path("")));
        let mut child =
            iommu_lab(&run.0, "recompute run").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        while !has_reached_stage(&run) && child.try_wait().unwrap().is_none() {}
        child.kill().and_then(|()| child.wait()).unwrap();

        run.recompute(0);
        assert_same_contents(&run.path(""), &uninterrupted.path(""));
        for (path, text) in contents(&original.path("")) {
            let places = ["", "earlier/1", "earlier/2"].map(|folder| run.path(folder).join(&path));
            let is_kept = places.iter().any(|place| fs::read_to_string(place).is_ok_and(|kept| kept == text));
            assert!(is_kept, "{} is lost", path.display());
        }
    }
}
