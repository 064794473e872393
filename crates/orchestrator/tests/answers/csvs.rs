//! A CSV gives the answer that its rows hold: a run's own, another tool's, and one from a spreadsheet.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::Desk;
use crate::common::number;

/// The part of a comparison that does not name its inputs.
#[track_caller]
fn answer(desk: &Desk, status: i32, a: &str, b: &str) -> Value {
    let mut answer = desk.run(status, &format!("compare {a} {b} --fail-below 5% --json")).json();
    for key in ["a", "b", "facts"] {
        answer[key].take();
    }
    answer
}

/// A run as hosts leave it: a trial that failed before it read any setting, settings that were only read,
/// values that a CSV could take for others, and a workload's own metric.
fn run_with_a_failure(desk: &Desk, out: &str, kept: f64) {
    desk.run(0, &format!("run mtu_sweep --set iommu=off --set mtu=1500,9000 --set runs=4 --out {out}"));
    desk.edit_trials(out, |trial| {
        let (point, repeat) = (trial["point"].as_f64().unwrap(), trial["repeat"].as_f64().unwrap());
        trial["requested"]["cmdline"] = json!(if point == 1.0 { "" } else { "nosmt" });
        trial["requested"]["private_flag.legacy-rx"] = json!(point == 1.0);
        trial["requested"]["param.Mode"] = json!(if point == 1.0 { "on" } else { "010" });
        trial["observed"]["generator.mtu"] = trial["requested"]["mtu"].clone();
        trial["metrics"]["throughput_gbps"] = json!(kept * (50.0 * point + 0.1 * repeat));
        trial["metrics"]["qps"] = json!(1000.0 * point + kept * repeat);
        trial["details"]["boot_method"] = json!("grub");
        if point == 2.0 && repeat == 3.0 {
            (trial["status"], trial["reason"]) = (json!("failed"), json!("no data moved"));
            (trial["observed"], trial["metrics"], trial["details"]) = (json!({}), json!({}), json!({}));
        }
    });
    desk.report(out);
}

#[test]
fn a_run_and_its_own_tables_give_the_same_answer() {
    let desk = Desk::with(&[]);
    run_with_a_failure(&desk, "old", 1.0);
    run_with_a_failure(&desk, "new", 0.8);
    for (status, b) in [(0, "old"), (1, "new")] {
        let (expected, table) = (answer(&desk, status, "old", b), format!("{b}/trials.csv"));
        assert_eq!(answer(&desk, status, "old", &table), expected);
        assert_eq!(answer(&desk, status, "old/trials.csv", &table), expected);
        let of_summaries = answer(&desk, status, "old/summary.csv", &format!("{b}/summary.csv"));
        assert_eq!(of_summaries["regressions"], expected["regressions"]);

        // Tables without the `run.*` columns do not say which factors the experiment set.
        let bare = desk.read(&table).replace(",run.factors", ",note").replace(",run.boots", ",comment");
        desk.write("bare.csv", &bare);
        let of_bare = answer(&desk, status, "old", "bare.csv");
        for key in ["differences", "regressions", "only_in_a", "only_in_b", "constants"] {
            assert_eq!(of_bare[key], expected[key], "{key}");
        }
    }
}

#[test]
fn the_tables_of_two_runs_that_are_joined_keep_their_points_apart() {
    let desk = Desk::with(&[]);
    run_with_a_failure(&desk, "run", 1.0);
    let table = desk.read("run/trials.csv");
    desk.write("both.csv", &(table.clone() + &table.replace(",stock,", ",patched,")));
    let answer = answer(&desk, 0, "both.csv", "both.csv");
    let differences = answer["differences"].as_array().unwrap();
    assert_eq!(differences.iter().filter(|it| it["metric"] == "throughput_gbps").count(), 4);
}

#[test]
fn another_tools_counters_and_figures_are_not_taken_for_settings() {
    let csv = |header: &str, kept: f64| {
        let row = |(row, (threads, run)): (usize, (usize, usize))| {
            let gbps = kept * (10.0 * threads as f64 + 0.1 * run as f64);
            format!("{row},nightly,{},{threads},{gbps},{},{run}\n", threads - 1, (gbps * 997.0).round())
        };
        format!("{header}\n{}", (1..=2).cartesian_product(0..3).enumerate().map(row).join(""))
    };
    for header in [
        "index,build,test_index,THREADS,y_RATE,y_PPS,run_index",
        "Unnamed: 0,build,Test ID,threads,y_rate,qps,Iteration",
        "X,build,row,threads,y_rate,y_pps,note",
    ] {
        let desk = Desk::with(&[("old.csv", &csv(header, 1.0)), ("new.csv", &csv(header, 0.5))]);
        let answer = answer(&desk, 1, "old.csv", "new.csv --column throughput_gbps=y_RATE");
        assert_eq!(answer["regressions"], json!(["threads=1: -50.0%", "threads=2: -50.0%"]), "{header}");
    }

    // A setting stays one where the runs are numbered across its values.
    let rows =
        (1..=2).cartesian_product(0..4).map(|(flows, run)| format!("{flows},{},{run},9.{run}\n", run / 2));
    let desk = Desk::with(&[("d.csv", &format!("flows,threads,run,throughput_gbps\n{}", { rows }.join("")))]);
    assert_eq!(answer(&desk, 0, "d.csv", "d.csv")["matched_on"], json!(["flows", "threads"]));
    desk.write("d.csv", "flows,mode,run,throughput_gbps\n1,old,1,5\n1,new,2,9\n2,old,1,6\n2,new,2,8\n");
    assert_eq!(answer(&desk, 2, "d.csv", "d.csv")["matched_on"], json!(["flows", "mode"]));
}

#[test]
fn a_column_that_cannot_be_what_its_name_says_is_refused_with_the_likely_cause() {
    for (csv, cause) in [
        ("throughput_gbps\n9.4e10\n", "in bit/s"),
        ("throughput_gbps\n9410\n", "in Mbit/s"),
        ("throughput_gbps,link_gbps\n941,1\n", "the link has 1 Gbps"),
        ("throughput_gbps\n-1\n", "mark a failed run"),
        ("throughput_gbps,cpu_pct\n9,640\n", "a sum over the cores"),
        ("throughput_gbps,cpu_pct,cpu_max_core_pct\n9,96,33\n", "may be swapped"),
        ("throughput_gbps,mem_reads_per_page\n9,4500000\n", "a count for each second"),
        ("throughput_gbps,mtu\n9,9\n", "another unit"),
    ] {
        Desk::with(&[("d.csv", csv)]).run(2, "report d.csv").says("line 2: ").says(cause);
    }
    let desk = Desk::with(&[("d.csv", "Rate (Mbit/s)\n941\n")]);
    desk.run(2, "report d.csv --column 'throughput_gbps=Rate (Mbit/s)'").says("converts no unit");
}

#[test]
fn rows_that_are_pasted_twice_count_once_and_are_named() {
    let rows = "1500,1,60\n1500,2,63\n1500,3,57\n9000,1,90\n9000,2,91\n9000,3,89\n";
    let without_runs = |rows: &str| rows.replace(",1,", ",,").replace(",2,", ",,").replace(",3,", ",,");
    let half = &rows[..rows.len() / 2];
    for (header, once, again) in [
        ("mtu,run,throughput_gbps\n", rows.to_owned(), rows.to_owned()),
        ("mtu,run,throughput_gbps\n", rows.to_owned(), "1500,2,63\n".to_owned()),
        ("mtu,note,throughput_gbps\n", without_runs(rows), without_runs(rows)),
        ("mtu,note,throughput_gbps\n", without_runs(rows), without_runs(half)),
    ] {
        let desk =
            Desk::with(&[("a.csv", &[header, &once].concat()), ("b.csv", &[header, &once, &again].concat())]);
        assert_eq!(answer(&desk, 2, "b.csv", "b.csv"), answer(&desk, 2, "a.csv", "a.csv"));
        desk.run(0, "report b.csv").says(" 8").says("copies of earlier rows count only once");
    }
    // Runs that agree exactly, as they do on a full link, are still runs.
    let desk = Desk::with(&[("d.csv", "mtu,throughput_gbps\n1500,94.1\n1500,94.1\n9000,99\n9000,99\n")]);
    answer(&desk, 0, "d.csv", "d.csv");
}

#[test]
fn a_spreadsheets_separators_units_and_totals_give_the_same_answer() {
    let clean = "kernel;mtu;block_bytes;flows;throughput_gbps;requests_per_s\n\
                 stock;1500;131072;1024;80.5;120500.5\nstock;1500;131072;1024;80.25;120400\n\
                 stock;9000;1048576;8;90.5;8100\nstock;9000;1048576;8;90.25;8200\n";
    let grouped = |separator: &str, mark: &str| {
        let numbers =
            ["1_500", "9_000", "131_072", "1_048_576", "1_024", "120_500", "120_400", "8_100", "8_200"];
        let group = |csv: String, it: &str| {
            csv.replace(&format!(";{}", it.replace('_', "")), &format!(";{}", it.replace('_', separator)))
        };
        numbers.into_iter().fold(clean.replace('.', mark), group)
    };
    let desk = Desk::with(&[("clean.csv", clean)]);
    let expected = answer(&desk, 0, "clean.csv", "clean.csv");
    let separated = [(",", "."), (".", ","), (" ", ","), ("\u{a0}", ","), ("\u{202f}", ","), ("'", ".")];
    let others = [
        clean.replace("1500", "1,500"),
        clean.replace("1500", "1.500"),
        clean.replace("80.5", "80.5 Gbps"),
        clean.replacen("stock", "Stock", 1),
        format!("{clean}Total;;;;341.5;257200.5\n"),
    ];
    for form in separated.map(|(separator, mark)| grouped(separator, mark)).into_iter().chain(others) {
        desk.write("saved.csv", &form);
        assert_eq!(answer(&desk, 0, "clean.csv", "saved.csv"), expected, "{form}");
    }
    desk.write("saved.csv", "flows,throughput_gbps\n4.000,80\n");
    desk.run(2, "report saved.csv").says("it could be 4 or 4000");
}

#[test]
fn every_whole_number_factor_takes_a_thousands_separator_in_a_csv() {
    let desk = Desk::with(&[]);
    let factors = desk.run(0, "factors --json").json();
    let is_whole = |it: &&Value| it["values"].as_str().unwrap().starts_with("a whole number");
    let names = factors.as_array().unwrap().iter().filter(is_whole).map(|it| it["name"].as_str().unwrap());
    let names = names.filter(|name| !name.ends_with("_pct")).collect_vec();
    let cells = names.iter().map(|_| "1,024").join(";");
    desk.write("d.csv", &format!("{};throughput_gbps\n{cells};9\n", names.join(";")));
    let page = desk.report("d.csv");
    assert!(names.len() > 10);
    for name in names {
        page.says(&format!("{name}=1024"));
    }
}

#[test]
fn an_experiment_takes_a_thousands_separator_unless_it_could_be_a_list_or_a_decimal() {
    let desk = Desk::with(&[]);
    let plan = |status, line: &str, options: &str| {
        desk.write("e.toml", &format!("name = 'e'\nruns = 1\n[sweep]\n{line}\n"));
        desk.run(status, &format!("run e.toml --dry-run {options}"))
    };
    let expected = plan(0, "mtu = 1500", "").stdout;
    for mtu in ["'1,500'", "'1 500'", "'1.500'", "\"1'500\"", "'1\u{a0}500'"] {
        assert_eq!(plan(0, &format!("mtu = {mtu}"), "").stdout, expected);
    }
    plan(2, "mtu = 1,500", "").says("1_500");
    plan(2, "rx_ring = '128,256'", "").says("write 128256, or a list");
    plan(2, "flows = '4.000'", "").says("write 4000");
    plan(2, "flows = 1.125", "").says("cannot be `1.125`");
    plan(2, "mtu = 1500", "--set flows=1,024,2,048").says("without thousands separators");
    for (typed, expected) in [("1,024", &[1024.0][..]), ("1,500", &[1.0, 500.0])] {
        desk.run(0, &format!("run e.toml --set iommu=off --set flows={typed} --out {typed}"));
        let rows = desk.rows(&format!("{typed}/summary.csv"));
        assert_eq!(rows.iter().map(|row| number(row, "flows")).collect_vec(), expected);
    }
}
