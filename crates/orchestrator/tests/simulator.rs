//! The commands on the simulator.
#![cfg(test)]

mod common;

use std::collections::HashSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use common::{Row, assert_near, expect, in_repository, iommu_lab, number, rows};
use iommu_lab_sim::CheckedPoints;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::tempdir;

const SMALL: &str = "run mtu_sweep --set runs=2 --set mtu=1500 --set iommu=lazy";

/// Returns a run's trials, without the one column that differs between two equal runs.
fn trials_without_times(run: impl AsRef<Path>) -> Vec<Row> {
    let mut trials = rows(run.as_ref().join("trials.csv"));
    trials.iter_mut().for_each(|row| _ = row.remove("started_at").unwrap());
    trials
}

#[test]
fn with_no_testbed_the_three_commands_simulate_and_say_so() {
    let folder = tempdir().unwrap();
    let ran = expect(0, &mut iommu_lab(&folder, "run mtu_sweep --set runs=1"));
    let (before, after) = ran.stderr.split_once("[1/21]").unwrap();
    assert!(before.contains("this run is simulated") && after.contains("nothing was measured"));
    assert!(!ran.stderr.contains("rebooting"));

    let run = folder.path().join(after.trim_end().rsplit_once("results: ").unwrap().1);
    let summary = rows(run.join("summary.csv"));
    assert_eq!(summary.len(), 21);
    for point in &summary {
        assert_eq!([&point["source"], &point["status"], &point["queues"]], ["simulated", "ok", "32"]);
        assert_eq!(point["bottleneck"], if point["iommu"] == "off" { "link" } else { "translation" });
        assert_eq!(
            point["exposure_us"].parse().ok().map(|us: f64| us > 0.0),
            match point["iommu"].as_str() {
                "off" => None,
                // The page pool keeps pages open in strict mode too.
                _ => Some(true),
            }
        );
    }

    // The fit gives the machine's own constants back, also from the CSVs.
    let machine: serde_json::Value =
        serde_json::from_slice(&fs::read(run.join("run.json")).unwrap()).unwrap();
    for input in
        [String::new(), format!("{}/trials.csv", run.display()), format!("{}/summary.csv", run.display())]
    {
        let fit =
            expect(0, &mut iommu_lab(&folder, &format!("fit-model {input} --json"))).says("circular").json();
        assert_eq!(fit["points_used"], 14);
        for name in ["l0_ns", "lm_ns"] {
            let given = machine["hosts"]["simulator"][format!("latency.rx_{name}")].as_str().unwrap();
            assert_near(fit[name].as_f64().unwrap(), given.parse().unwrap(), 0.001);
        }
    }
    expect(0, &mut iommu_lab(&folder, "report"));
    let report = fs::read_to_string(run.join("report.html")).unwrap();
    assert!(report.contains("Nothing was measured") && report.contains("Simulated machine"));
}

#[test]
fn a_trials_figures_follow_from_its_raw_counts() {
    let folder = tempdir().unwrap();
    expect(0, &mut iommu_lab(&folder, &format!("{SMALL} --set runs=1 --out run")));
    let trial = fs::read_dir(folder.path().join("run/trials")).unwrap().next().unwrap().unwrap().path();
    let raw: serde_json::Value =
        serde_json::from_slice(&fs::read(trial.join("simulation.json")).unwrap()).unwrap();
    let count = |name: &str| raw["slices"][0]["tallies"][0][name].as_f64().unwrap();
    let stated = number(&trials_without_times(folder.path().join("run"))[0], "iotlb_misses_per_mib");
    assert_near(stated, count("iotlb_misses") / count("bytes") * 1_048_576.0, 1e-6);
}

#[test]
fn a_pool_that_shuffles_has_its_series_and_a_warning() {
    let folder = tempdir().unwrap();
    let line =
        format!("{SMALL} --set runs=1 --set kernel=hpa --set pool_hugepages=16 --set duration=30s --out run");
    expect(0, &mut iommu_lab(&folder, &line)).says("warning: a simulated pool");
    let trial = fs::read_dir(folder.path().join("run/trials")).unwrap().next().unwrap().unwrap().path();
    let series = rows(trial.join("series.csv"));
    assert_eq!(series.iter().map(|row| number(row, "time_s")).collect::<Vec<_>>(), [5.0, 15.0, 25.0]);
    assert!(
        series.iter().map(|row| number(row, "iotlb_misses_per_mib")).is_sorted_by(|less, more| less < more)
    );
}

#[test]
fn runs_repeat_exactly_on_any_number_of_cores_and_repeats_and_seeds_differ() {
    let folder = tempdir().unwrap();
    let run = |out: &str, threads: &str, more: &str| {
        expect(
            0,
            iommu_lab(&folder, &format!("{SMALL} --out {out} {more}")).env("RAYON_NUM_THREADS", threads),
        );
        trials_without_times(folder.path().join(out))
    };
    let first = run("a", "1", "");
    let other = run("c", "2", "--set seed=1");
    assert_eq!(first, run("b", "3", "--testbed sim:icelake-200g"));
    let figures: HashSet<_> = first.iter().chain(&other).map(|row| &row["iotlb_misses_per_mib"]).collect();
    assert_eq!(figures.len(), 4);
}

#[test]
fn an_interrupted_run_resumes_to_the_same_figures() {
    let folder = tempdir().unwrap();
    let line = "run mtu_sweep --set runs=10 --set iommu=lazy --set mtu=1500,9000 --out";
    let mut child = iommu_lab(&folder, &format!("{line} cut"))
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    lines.find(|line| line.starts_with("[1/20]")).unwrap();
    kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
    assert!(lines.all(|line| !line.contains("hosts")));
    assert_eq!(child.wait().unwrap().code(), Some(130));

    expect(0, &mut iommu_lab(&folder, &format!("{line} cut"))).says("resuming");
    expect(0, &mut iommu_lab(&folder, &format!("{line} whole")));
    assert_eq!(
        trials_without_times(folder.path().join("cut")),
        trials_without_times(folder.path().join("whole"))
    );
}

#[test]
fn a_copied_preset_is_a_machine_of_ones_own_and_is_never_mixed_with_another() {
    let folder = tempdir().unwrap();
    expect(0, &mut iommu_lab(&folder, "presets")).says("sim:sandybridge-40g");
    let preset = expect(0, &mut iommu_lab(&folder, "presets icelake-200g")).stdout;
    let write = |link: &str| {
        fs::write(folder.path().join("mine.toml"), preset.replace("link_gbps = 200", link)).unwrap()
    };
    write("link_gbps = 25");
    expect(0, &mut iommu_lab(&folder, &format!("{SMALL} --testbed sim:mine.toml --out run")));
    assert_near(number(&trials_without_times(folder.path().join("run"))[0], "throughput_gbps"), 23.537, 1e-4);
    expect(0, &mut iommu_lab(&folder, &format!("{SMALL} --testbed mine.toml --out run"))).says("is finished");
    write("link_gbps = 40");
    expect(2, &mut iommu_lab(&folder, &format!("{SMALL} --testbed mine.toml --out run")))
        .says("was `25`, is `40`");
    expect(2, &mut iommu_lab(&folder, &format!("{SMALL} --testbed vm --out run")))
        .says("it was the simulator");
}

#[test]
fn a_simulation_neither_resumes_nor_hides_a_labs_unfinished_run() {
    let folder = tempdir().unwrap();
    expect(0, &mut iommu_lab(&folder, &format!("{SMALL} --out results/mtu_sweep/lab")));
    let lab = folder.path().join("results/mtu_sweep/lab");
    let manifest = fs::read_to_string(lab.join("run.json")).unwrap().replace("\"simulated\"", "\"measured\"");
    fs::write(lab.join("run.json"), manifest).unwrap();
    fs::remove_dir_all(lab.join("trials")).unwrap();

    assert!(!expect(0, &mut iommu_lab(&folder, SMALL)).stderr.contains("resum"));
    // The deadline ends it before any guest is started.
    expect(2, &mut iommu_lab(&folder, &format!("{SMALL} --testbed vm --until 2s")))
        .says("resuming results/mtu_sweep/lab");
}

#[test]
fn an_error_in_a_machine_is_shown_with_its_cure() {
    let folder = tempdir().unwrap();
    let refused = |testbed: &str| expect(2, &mut iommu_lab(&folder, &format!("{SMALL} --testbed {testbed}")));
    refused("sim:icelake").says("did you mean `icelake-200g`?").says("unknown preset");
    refused("cascadelake-100g").says("did you mean `sim:cascadelake-100g`?");
    refused("sim:gone.toml").says("cannot read gone.toml");
    for (lines, message) in [
        ("[iommu]\niotlb_entries = 100", "line 3: expected a multiple of 8"),
        ("[nic]\nspeed = 100", "line 3: unknown key `speed`"),
        ("[defaults]\nmut = 9000", "did you mean `mtu`?"),
        ("[defaults]\nmtu = 30000", "mtu=30000"),
    ] {
        fs::write(folder.path().join("mine.toml"), format!("base = 'icelake-200g'\n{lines}")).unwrap();
        refused("mine.toml").says(message);
    }
    assert!(!folder.path().join("results").exists());
}

#[test]
fn a_point_that_is_not_modelled_is_unsupported_and_the_rest_runs() {
    let folder = tempdir().unwrap();
    expect(0, &mut iommu_lab(&folder, &format!("{SMALL} --set protocol=udp,tcp --out run")));
    let summary = rows(folder.path().join("run/summary.csv"));
    assert_eq!(
        [&summary[0]["status"], &summary[0]["throughput_gbps"], &summary[1]["status"]],
        ["unsupported", "", "ok"]
    );
    expect(1, &mut iommu_lab(&folder, &format!("{SMALL} --set feature.sg=off"))).says("feature.sg=false");
}

#[test]
fn commands_for_hosts_have_nothing_to_do_and_a_dry_run_counts_no_reboot() {
    let folder = tempdir().unwrap();
    for command in ["doctor", "provision", "restore"] {
        expect(0, &mut iommu_lab(&folder, &format!("{command} --testbed sim")))
            .says("the simulator has no hosts");
    }
    expect(0, &mut iommu_lab(&folder, "run mtu_sweep --testbed sim --dry-run --set kernel=x"))
        .says("reboots        0")
        .says("unsupported: kernel=x");
}

#[test]
fn the_held_out_points_meet_the_targets_and_the_page_gives_their_real_errors() {
    let folder = tempdir().unwrap();
    let report = expect(0, &mut iommu_lab(&folder, "validate --json")).json();
    let published = rows(in_repository("experiments/published/validation.csv"));
    let of_guests = rows(in_repository("experiments/emulated/guests.csv"));
    assert_eq!(report["points"].as_array().unwrap().len(), published.len() + of_guests.len());
    let checked = fs::read_to_string(in_repository("presets/checked.jsonl")).unwrap();
    let checked: Vec<CheckedPoints> =
        checked.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        serde_json::from_value::<Vec<CheckedPoints>>(report["checked"].clone()).unwrap() == checked,
        "write it anew: iommu-lab validate --json | jq -c '.checked[]' > presets/checked.jsonl"
    );
    for preset in published.iter().map(|row| &row["preset"]).collect::<HashSet<_>>() {
        let count =
            |role| published.iter().filter(|row| row["preset"] == *preset && row["role"] == role).count();
        assert!(count("calibration") <= count("held-out"), "{preset}");
    }

    let page = fs::read_to_string(in_repository("docs/validation.md")).unwrap();
    let errors = report["errors"].as_array().unwrap();
    for error in errors.iter().filter(|error| error["role"] == "held-out") {
        let figure = |name: &str| error[name].as_f64().unwrap();
        let [median, worst, constant] =
            ["median_error_pct", "worst_error_pct", "constant_error_pct"].map(figure);
        if error["experiment"] == "qemu_check" && error["metric"] == "iotlb_misses_per_mib" {
            assert!(median <= 10.0, "{error}");
        } else if error["experiment"].is_null() {
            let target = if error["metric"] == "throughput_gbps" { 3.0 } else { 5.0 };
            assert!(median <= target && median < 0.6 * constant, "{error}");
        }
        let is_alike =
            |other: &&serde_json::Value| ["experiment", "metric"].iter().all(|key| other[key] == error[key]);
        let of_all = errors.iter().filter(is_alike).filter_map(|other| other["worst_error_pct"].as_f64());
        let of_all = of_all.fold(worst, f64::max);
        let row = format!("| {} | {median:.1} | {constant:.1} | {worst:.1} | {of_all:.1} |", error["points"]);
        assert!(page.contains(&row), "docs/validation.md should hold {row} for {error}");
    }
}

#[test]
fn the_wall_experiments_name_the_papers_queues_rings_pacing_and_generator() {
    let folder = tempdir().unwrap();
    for name in ["wall_rate", "wall_mtu", "wall_lro", "wall_search", "wall_tso", "wall_memcached"] {
        let plan = expect(0, &mut iommu_lab(&folder, &format!("run {name} --dry-run")));
        plan.says(" queues=32")
            .says(" tx_ring=8192")
            .says("generator.queues=32")
            .says("generator.rx_ring=8192");
        assert_eq!(plan.stdout.contains("pacing=tool"), plan.stdout.contains("rate_gbps"), "{name}");
    }
}

#[test]
fn validate_agrees_with_run_and_takes_a_machine_of_ones_own() {
    let folder = tempdir().unwrap();
    expect(0, &mut iommu_lab(&folder, "run riommu_modes --testbed sim:sandybridge-40g --out run"));
    let ran = rows(folder.path().join("run/summary.csv"));
    let ran = ran.iter().find(|row| row["iommu"] == "strict" && row["kernel"] == "stock").unwrap();
    let first = |line: &str| {
        let report = expect(0, &mut iommu_lab(&folder, line)).json();
        report["points"][0]["simulated"]["throughput_gbps"].as_f64().unwrap()
    };
    assert_near(first("validate riommu_modes --json"), number(ran, "throughput_gbps"), 1e-9);
    fs::write(folder.path().join("mine.toml"), "base = 'sandybridge-40g'\ncpu.ghz = 1.55").unwrap();
    assert_near(first("validate --testbed mine.toml --json"), number(ran, "throughput_gbps") / 2.0, 1e-4);
    expect(0, &mut iommu_lab(&folder, "validate riommu_modes")).says("Malka et al.").says("10% met");
    expect(2, &mut iommu_lab(&folder, "validate mtu_sweep")).says("no published points");
}
