//! Precision, the search, `compare`, the models' options and the report's findings, as a user runs them.
#![cfg(test)]

mod bounds;
#[path = "../common/mod.rs"]
mod common;
mod csvs;
mod export;
mod gate;
mod headlines;
mod labels;
mod remedies;
mod sheets;
mod terminal;

use std::fs;
use std::path::Path;

use common::{Ran, Row, assert_near, expect, in_repository, iommu_lab, number, rows};
use itertools::Itertools;
use tempfile::{TempDir, tempdir};

struct Desk(TempDir);

impl Desk {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = tempdir().unwrap();
        files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        Self(folder)
    }

    #[track_caller]
    fn run(&self, status: i32, line: &str) -> Ran {
        expect(status, &mut iommu_lab(&self.0, line))
    }

    fn rows(&self, path: &str) -> Vec<Row> {
        rows(self.0.path().join(path))
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn edit(&self, name: impl AsRef<Path>, change: impl FnOnce(&mut serde_json::Value)) {
        let file = self.0.path().join(name);
        let mut json = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        change(&mut json);
        fs::write(file, json.to_string()).unwrap();
    }

    /// Rewrites each trial of a run, as if the hosts had given other results.
    fn edit_trials(&self, run: &str, change: impl Fn(&mut serde_json::Value)) {
        for trial in fs::read_dir(self.0.path().join(run).join("trials")).unwrap() {
            self.edit(trial.unwrap().path().join("trial.json"), &change);
        }
    }

    /// The page as output, so that `says` can search it.
    #[track_caller]
    fn report(&self, arguments: &str) -> Ran {
        self.run(0, &format!("report {arguments} --out page.html"));
        Ran { stdout: fs::read_to_string(self.0.path().join("page.html")).unwrap(), stderr: String::new() }
    }
}

/// Five runs within 1% for each `settings,gbps`.
fn repeated(header: &str, points: &[(&str, f64)]) -> String {
    let rows = points.iter().cartesian_product([0.99, 0.995, 1.0, 1.005, 1.01]);
    let rows = rows.map(|((settings, gbps), share)| format!("{settings},measured,{}\n", gbps * share));
    format!("{header},source,throughput_gbps\n{}", { rows }.join(""))
}

#[test]
fn a_search_lands_within_a_step_of_a_full_sweeps_wall_with_at_most_seven_rates() {
    let file = fs::read_to_string(in_repository("experiments/wall_search.toml")).unwrap();
    let desk =
        Desk::with(&[("sweep.toml", &file.replace("[search]", "").replace("delivered = \"98%\"", ""))]);
    desk.run(0, "run wall_search --set iommu=lazy --out search").says("wall_gbps");
    desk.run(0, "run sweep.toml --set iommu=lazy --set runs=1 --set seed=5 --out sweep");
    for mtu in ["1500", "3690"] {
        let [search, sweep] = ["search", "sweep"].map(|run| {
            desk.rows(&format!("{run}/summary.csv")).into_iter().filter(|row| row["mtu"] == mtu).collect_vec()
        });
        let delivered =
            sweep.iter().filter(|row| number(row, "throughput_gbps") >= 0.98 * number(row, "rate_gbps"));
        let wall = delivered.map(|row| number(row, "rate_gbps")).fold(0.0, f64::max);
        assert!(sweep.len() == 20 && search.len() <= 7 && (100.0..190.0).contains(&wall));
        assert!(
            (number(&search[0], "wall_gbps") - wall).abs() <= 10.0 && number(&sweep[0], "wall_gbps") == wall
        );
        assert_eq!(number(&search[0], "wall_upper_gbps"), number(&search[0], "wall_gbps") + 10.0);
        assert!(
            number(&search[0], "wall_misses_per_mib") > 300.0
                && number(&search[0], "wall_upper_misses_per_mib") > 400.0
        );
    }
    desk.run(0, "run wall_search --set iommu=lazy --out search").says("is finished");
    desk.report("search")
        .says("the wall is between")
        .says("iommu-lab run wall_search --testbed sim:icelake-200g --set iommu=lazy --fresh");

    // Without the trials at one end, that wall is open, and the run goes on to the same result.
    let (before, is_end) =
        (desk.rows("search/summary.csv"), |text: &str| text.contains("\"rate_gbps\": 140,"));
    for trial in fs::read_dir(desk.0.path().join("search/trials")).unwrap().map(|trial| trial.unwrap().path())
    {
        if is_end(&fs::read_to_string(trial.join("trial.json")).unwrap().replace("140\n", "140,")) {
            fs::remove_dir_all(trial).unwrap();
        }
    }
    desk.report("search").says("is not settled");
    assert_eq!(desk.rows("search/summary.csv")[0]["wall_gbps"], "");
    desk.run(0, "run wall_search --set iommu=lazy --out search").says("resuming");
    assert_eq!(desk.rows("search/summary.csv"), before);
}

#[test]
fn a_wall_that_falls_is_a_regression_and_one_out_of_reach_gives_only_a_bound() {
    let desk = Desk::with(&[]);
    let search = |more: &str| desk.run(0, &format!("run wall_search --set mtu=1500 --set runs=1 {more}"));
    search("--set iommu=off --out a");
    search("--set iommu=lazy --out b");
    desk.run(1, "compare a b --fail-below 5%").says("from 188.3 Gbps (a full link) to 140 to 150 Gbps");
    search("--set rate_gbps=140,150,160 --out high");
    desk.report("high").says("under 140 Gbps, against 160 Gbps or more with IOMMU off: at least 12% lower");
    search("--set rate_gbps=10,20 --out low");
    desk.report("low").says("these rates cannot show the cost").says("leaves no room for lazy invalidation");
}

#[test]
fn precision_repeats_only_the_points_that_need_it_and_says_when_it_is_missed() {
    let desk = Desk::with(&[]);
    let line = "run mtu_sweep --set mtu=1500 --set iommu=off,lazy --set runs=2 --set precision=0.01% --set max_runs=6";
    desk.run(0, &format!("{line} --dry-run")).says("at most 12 trials");
    desk.run(0, &format!("{line} --out run")).says("not within ±0.01% after 6 runs");
    assert_eq!(desk.rows("run/summary.csv").iter().map(|row| &row["runs"]).collect_vec(), ["2", "6"]);
    desk.run(0, &format!("{line} --out run")).says("is finished");
    desk.run(2, "run mtu_sweep --set precision=0.02").says("with its sign");
    desk.run(2, "run mtu_sweep --set max_runs=9").says("no `precision`");
    desk.run(2, "run mtu_sweep --baseline mtu=1").says("no value of the sweep");
}

#[test]
fn two_seeds_raise_no_alarm_and_a_slower_mode_does() {
    let desk = Desk::with(&[]);
    let run = |out: &str, more: &str| {
        desk.run(
            0,
            &format!("run mtu_sweep --set runs=3 --set mtu=1500,9000 --set iommu=lazy --out {out} {more}"),
        )
    };
    run("0", "");
    for seed in 1..=4 {
        run(&seed.to_string(), &format!("--set seed={seed}"));
        let answer = desk.run(0, &format!("compare 0 {seed} --fail-below 0% --json")).json();
        assert!(
            answer["differences"].as_array().unwrap().iter().all(|it| it["verdict"] == "no-clear-change"),
            "{answer}"
        );
        assert_eq!(answer["facts"][0]["name"], "Run: seed");
    }
    run("strict", "--set iommu=strict");
    desk.run(1, "compare 0 strict --fail-below 5%")
        .says("a regression")
        .says("Constants that differ")
        .says("mtu=9000: -1");
    desk.run(0, "compare strict 0 --fail-below 5%").says("higher");
    desk.run(0, "compare 0 strict --fail-below 20%");
    desk.report("0 strict").says("laid over each other").says("lazy, A").says("strict, B");
}

#[test]
fn compare_refuses_what_it_cannot_match_or_judge_and_fails_a_point_that_is_lost() {
    let a = repeated("mtu,status", &[("1500,ok", 90.0), ("9000,ok", 98.0)]);
    let once = |gbps| format!("mtu,throughput_gbps\n1500,{gbps}\n9000,98\n");
    let desk = Desk::with(&[
        ("a.csv", &a),
        ("other.csv", &a.replace("1500", "3000").replace("9000", "6000")),
        ("lost.csv", &a.replace("9000,ok", "9000,failed")),
        ("slow.csv", &once(50)),
        ("blank.csv", "mtu,throughput_gbps\n1500,90\n9000,\n"),
        ("same.csv", &once(89)),
    ]);
    desk.run(2, "compare a.csv other.csv").says("no point of A matches").says("B has mtu=3000");
    desk.run(1, "compare a.csv lost.csv --fail-below 5%").says("mtu=9000: no result");
    desk.run(1, "compare a.csv blank.csv --fail-below 5%").says("mtu=9000: no result");
    desk.run(2, "compare a.csv slow.csv --fail-below 5%").says("one run cannot tell");
    desk.run(2, "compare a.csv same.csv --fail-below 5").says("too few runs");
    desk.run(2, "compare a.csv a.csv --fail-below 0.05").says("with its sign");
    desk.run(2, "compare a.csv published").says("papers' experiments");
}

#[test]
fn a_run_is_set_beside_its_papers_points_in_the_same_units_or_not_at_all() {
    let desk = Desk::with(&[]);
    let line =
        "run fands_flows --testbed sim:cascadelake-100g --set kernel=stock --set flows=5,10 --set runs=2";
    desk.run(0, &format!("{line} --out run"));
    desk.report("run").says("published, from another machine (Rubin et al. 2024)").says("strict, published");
    let answer = desk.run(0, "compare published run --json").says("do not come from one machine").json();
    assert_eq!(answer["constants"], serde_json::json!([]), "both are of the paper's machine");
    let m = answer["differences"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["metric"] == "mem_reads_per_page")
        .unwrap();
    assert_near(m["a"].as_f64().unwrap(), 1.757 * 1.048576, 0.001);
    let csv = in_repository("experiments/published/fast_and_safe.csv");
    desk.run(0, &format!("compare {} run", csv.display())).says("M is left out").says("IOTLB misses per MiB");

    desk.run(0, &format!("{line} --set mtu=1500 --out other"));
    assert!(!desk.report("other").says("own points are not drawn").stdout.contains("strict, published"));
}

#[test]
fn groups_are_fitted_apart_from_a_csv_with_names_of_its_own() {
    let row = |((kernel, l0, lm), m): ((&str, f64, f64), f64)| {
        format!("{kernel};{m};{}\n", 32768.0 / (l0 + lm * m))
    };
    let points =
        [("old", 100.0, 200.0), ("new", 50.0, 100.0)].into_iter().cartesian_product([1.0, 2.0, 3.0, 4.0]);
    let desk =
        Desk::with(&[("d.csv", &format!("Build;Reads;BW (Gbit/s)\n{}odd;1;9\n", points.map(row).join("")))]);
    desk.run(2, "fit-model d.csv").says("--column throughput_gbps=THEIRS").says("Build, Reads, BW (Gbit/s)");
    let line = "fit-model d.csv --column 'throughput_gbps=BW (Gbit/s)' --column mem_reads_per_page=reads --column kernel=Build";
    let ran = desk.run(0, &format!("{line} --by kernel --predict-m 2.5 --target-gbps 81.92,9000 --json"));
    let groups = &ran.says("no fit for kernel=odd").json()["groups"];
    for (group, [l0, gbps, m]) in [(&groups[0], [100.0, 54.613, 1.5]), (&groups[1], [50.0, 109.227, 3.5])] {
        assert_near(group["l0_ns"].as_f64().unwrap(), l0, 1e-4);
        assert_near(group["predictions"][0]["gbps"].as_f64().unwrap(), gbps, 1e-4);
        assert_near(group["targets"][0]["m"].as_f64().unwrap(), m, 1e-4);
        assert!(group["targets"][1]["m"].is_null());
    }
    desk.run(0, &format!("{line} --where kernel=old --predict-m 0.1")).says("extrapolation");
    desk.run(2, &format!("{line} --by kernal")).says("did you mean `kernel`?");
    desk.run(2, &format!("{line} --column mtu=size")).says("no CSV here has a column `size`");
}

#[test]
fn cpu_bound_points_give_the_simulated_clock_back() {
    let desk = Desk::with(&[]);
    desk.run(0, "run riommu_modes --testbed sim:sandybridge-40g --set runs=1 --set kernel=stock");
    desk.run(1, "fit-model").says("--model cpu").says("3.100 GHz");
    assert_near(
        desk.run(0, "fit-model --model cpu --json").json()["cpu_model"]["clock_ghz"].as_f64().unwrap(),
        3.1,
        1e-6,
    );
}

#[test]
fn advice_needs_a_clear_gain_on_hardware_and_names_its_price() {
    let points = [
        ("off,1500,stock", 100.0),
        ("strict,1500,stock", 50.0),
        ("strict,9000,stock", 50.2),
        ("strict,1500,hpa", 90.0),
    ];
    let csv = repeated("iommu,mtu,kernel", &points);
    let desk = Desk::with(&[("d.csv", &csv), ("vm.csv", &csv.replace("measured", "emulated"))]);
    let page = desk.report("d.csv");
    page.says("throughput is 50.0% below IOMMU off (95% interval").says("the best is mtu=1500 kernel=hpa");
    page.says("Consider mapping hugepages")
        .says("It weakens security")
        .says("a larger MTU does not raise")
        .says("<code>wall_lro</code>");
    assert_eq!(page.stdout.matches("Consider ").count(), 1);
    assert!(!desk.report("vm.csv").says("supports no advice").stdout.contains("Consider "));
    desk.report("d.csv --baseline kernel=stock").says("80.0% above kernel=stock");
    desk.run(2, "report d.csv --baseline mtu=1").says("`mtu` is 1500, 9000");
}

#[test]
fn one_point_no_counters_and_only_failures_each_give_a_sensible_report() {
    let failed = "mtu,status,reason,throughput_gbps\n1500,failed,no data moved,\n9000,unsupported,its maximum is 4000,\n";
    let desk = Desk::with(&[
        ("failed.csv", failed),
        ("bare.csv", &repeated("iommu", &[("off", 9.0), ("lazy", 8.98)])),
    ]);
    desk.run(0, "run mtu_sweep --set runs=1 --set mtu=1500 --set iommu=off --out one")
        .says("too few for an interval");
    desk.report("one")
        .says("Throughput is 188.3 Gbps. The simulator")
        .says("does not show what the IOMMU costs")
        .says("<svg");
    desk.report("bare.csv").says("There are no IOMMU counts").says("no change in throughput stands out");
    let page = desk.report("failed.csv");
    assert!(
        !page.says("No trial gave a result").says("mtu=9000: its maximum is 4000").stdout.contains("<svg")
    );
}

#[test]
fn an_anonymised_report_names_no_host_user_or_address_and_the_run_is_untouched() {
    let desk = Desk::with(&[]);
    let run = desk.0.path().join("run");
    expect(
        0,
        std::process::Command::new("cp")
            .arg("-r")
            .arg(in_repository("crates/orchestrator/tests/formats/run-1"))
            .arg(&run),
    );
    let edit = |file: &Path, change: &dyn Fn(&mut serde_json::Value)| {
        let mut json = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
        change(&mut json);
        fs::write(file, json.to_string()).unwrap();
    };
    edit(&run.join("run.json"), &|json| {
        json["hosts"]["dut"]["hostname"] = "zebra7.campus.example".into();
        json["invocation"] =
            serde_json::json!({ "testbed": "/srv/quokka/t.toml", "logins": ["lovelace@okapi"] });
    });
    edit(&run.join("trials/a71b63d2efb752d1/trial.json"), &|json| {
        json["reason"] = "okapi: lovelace cannot reach 198.51.100.7 from zebra7".into()
    });
    let secrets = ["zebra7", "campus", "quokka", "lovelace", "okapi", "198.51.100.7"];
    let (plain, anonymous) = (desk.report("run"), desk.report("run --anonymise"));
    assert!(secrets.iter().all(|secret| plain.stdout.contains(secret) && !anonymous.stdout.contains(secret)));
    anonymous.says("host-2: user-1 cannot reach address-1 from host-1").says("--testbed t.toml");
    assert!(fs::read_to_string(run.join("trials.csv")).unwrap().contains("lovelace"));
}
