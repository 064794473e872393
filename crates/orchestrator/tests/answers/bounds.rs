//! Zeros, ties, lower bounds and simulated figures are told as what they are, wherever they are shown.

use itertools::Itertools;
use serde_json::json;

use crate::{Desk, repeated};

#[test]
fn an_exposure_without_an_end_is_no_level_and_gives_no_percentage() {
    let desk = Desk::with(&[]);
    desk.run(0, "run safety_window --testbed sim:qemu --set runs=2 --out run")
        .says("10000 µs with lazy mode on kernel=control")
        .says("at every delay with strict mode on kernel=hpa")
        .says("No late write landed with strict mode on kernel=control");
    let answer = desk.run(0, "report run --baseline kernel=control --json").stdout;
    assert!(answer.contains("at every delay with strict") && !answer.contains("times as high"), "{answer}");

    desk.run(0, "export run --out figures --format md,svg");
    assert_eq!(desk.read("figures/summary.md").matches("| >").count(), 2);
    assert!(desk.read("figures/time-open-to-the-device-by-setting.svg").contains("hpa (a lower bound)"));

    let comparison = desk.run(0, "compare run run --kernels control,hpa --json").json();
    let strict = &comparison["without_percentage"][1];
    assert_eq!((&strict["name"], &strict["a"]), (&json!("iommu=strict, exposure_us"), &json!("0")));
    assert!(strict["b"].as_str().unwrap().starts_with('>'), "{strict}");
    assert!(!comparison["differences"].to_string().contains("exposure_us"));

    let gate = "--where iommu=lazy --fail-above exposure_us=90%";
    desk.run(1, &format!("compare run run --kernels control,hpa {gate}")).says("at every delay in B");
    desk.run(0, &format!("compare run run --kernels hpa,control {gate}"));
}

#[test]
fn a_trend_follows_no_lower_bound_and_names_the_run_where_one_begins() {
    let desk = Desk::with(&[]);
    let write_nights = |landed: &dyn Fn(usize) -> &'static str| {
        for night in 0..12 {
            let exposure_us = if night < 6 { 10_000 } else { 90_000 } + night * 7 % 5;
            let row = format!("lazy,1,{exposure_us},{}", landed(night));
            desk.write(
                &format!("{night}.csv"),
                &format!("iommu,throughput_gbps,exposure_us,late_writes_landed\n{row}\n"),
            );
        }
    };
    let trend = format!(
        "trend {} --metric exposure_us --json",
        (0..12).map(|night| format!("{night}.csv")).join(" ")
    );

    write_nights(&|_| "briefly");
    assert_eq!(desk.run(0, &trend).json()["steps"][0]["after"], "6.csv");

    write_nights(&|night| if night < 6 { "briefly" } else { "always" });
    let answer = desk.run(0, &trend).says("lower bounds are left out").says("first in 6.csv").json();
    assert_eq!((&answer["steps"], &answer["can_tell"]), (&json!([]), &json!(false)));

    write_nights(&|_| "always");
    assert_eq!(desk.run(0, &trend).says("lower bounds are left out").json()["can_tell"], false);
}

/// Returns a CSV in which lazy mode is exposed briefly, and strict mode has these runs.
fn late_writes(strict_runs: &[&str]) -> String {
    let rows = strict_runs.iter().map(|run| format!("lazy,1,13000,briefly\nstrict,1,{run}\n")).join("");
    format!("iommu,throughput_gbps,exposure_us,late_writes_landed\n{rows}")
}

#[test]
fn a_trend_leads_with_a_cost_that_leaves_zero() {
    let desk = Desk::with(&[]);
    let trend = |first_unsafe, options: &str| {
        for night in 0..8 {
            let run = if night < first_unsafe { "0,never" } else { "9000,briefly" };
            desk.write(&format!("{night}.csv"), &late_writes(&[run]));
        }
        let answer = desk.run(0, &format!("trend . --metric exposure_us --json {options}")).json();
        (answer["headline"].as_str().unwrap().to_owned(), answer["can_tell"] == true)
    };
    for (night, options) in [(1, ""), (7, ""), (7, "--where iommu=strict")] {
        let (headline, can_tell) = trend(night, options);
        assert!(
            headline.contains(&format!("rises from 0 to 9000 in ./{night}.csv")) && !can_tell,
            "{headline}"
        );
    }
    assert!(matches!(trend(8, ""), (headline, true) if headline.contains("no step")));
    assert!(matches!(trend(8, "--where iommu=strict"), (headline, true) if headline.contains("stay at 0")));
    desk.run(0, "trend . --metric exposure_us --where iommu=strict");
    assert!(desk.read("trend.html").contains("stay at 0"));
}

#[test]
fn one_run_in_which_a_late_write_lands_stands_for_its_point() {
    let desk = Desk::with(&[
        ("safe.csv", &late_writes(&["0,never"])),
        ("once.csv", &late_writes(&["0,never", "9000,Briefly", "0,never"])),
        ("open.csv", &late_writes(&["0,never", "90000,ALWAYS", "0,never"])),
    ]);
    desk.run(0, "report open.csv --metric exposure_us --json")
        .says("at every delay that was tried with strict");
    desk.run(0, "export open.csv --metric exposure_us --out figures --format md");
    assert!(desk.read("figures/summary.md").contains(">90000"), "{}", desk.read("figures/summary.md"));

    let gate = |status, files| {
        desk.run(status, &format!("compare {files} --where iommu=strict --fail-above exposure_us=10%"))
    };
    gate(0, "safe.csv safe.csv");
    gate(1, "safe.csv once.csv").says("late writes land in B, and not in A");
    gate(1, "once.csv open.csv").says("at every delay in B");
    gate(0, "open.csv open.csv").says("at 1 point A's late writes land at every delay already");
}

#[test]
fn an_odd_exposure_is_never_taken_for_safety() {
    let report = |status, run| {
        Desk::with(&[("a.csv", &late_writes(&[run]))]).run(status, "report a.csv --metric exposure_us --json")
    };
    report(2, "-13000,briefly").says("`exposure_us` cannot be -13000");
    report(2, "0,sometimes").says("is none of never, briefly, always");
    assert!(!report(0, "0,always").stdout.contains("No late write landed"));
}

#[test]
fn a_simulated_pool_gives_a_lower_bound_whatever_is_collected() {
    let desk = Desk::with(&[]);
    let run = "run kernels_compared --testbed sim:qemu --set runs=1";
    desk.run(0, &format!("{run} --set iommu=lazy --set kernel=control --out lazy"));
    desk.run(0, &format!("{run} --set kernel=hpa --out hpa"));
    desk.run(1, "compare lazy hpa --fail-above exposure_us=10%").says("at every delay in B");
}

#[test]
fn a_rise_from_zero_stands_in_the_headline_and_in_a_comparison() {
    let csv = |drop_pct| {
        let strict = format!("strict,1500,{drop_pct}");
        let points = [("off,1500,0", 90.0), (&strict, 80.0), ("off,9000,1", 90.0), ("strict,9000,1.5", 80.0)];
        repeated("iommu,mtu,drop_pct", &points)
    };
    let desk = Desk::with(&[("a.csv", &csv(0)), ("b.csv", &csv(7))]);
    let headline =
        |file| desk.run(0, &format!("report {file} --metric drop_pct --json")).json()["headline"].to_string();
    assert!(headline("b.csv").contains("at mtu=1500, against 0 with"), "{}", headline("b.csv"));
    assert!(!headline("a.csv").contains("against 0"));

    let comparison = desk.run(1, "compare a.csv b.csv --fail-above drop_pct=10% --json").json();
    let risen = json!([{ "name": "iommu=strict mtu=1500, drop_pct", "a": "0", "b": "7.000" }]);
    assert_eq!(comparison["without_percentage"], risen);
}

#[test]
fn single_runs_with_equal_figures_have_no_best() {
    let csv = |gbps| format!("iommu,rx_ring,throughput_gbps\nstrict,256,10\nstrict,1024,{gbps}\n");
    let desk = Desk::with(&[("tie.csv", &csv(10)), ("lead.csv", &csv(12))]);
    desk.run(0, "report tie.csv --json").says("no setting is clearly the best");
    desk.run(0, "report lead.csv --json").says("the best is rx_ring=1024");
}

#[test]
fn simulated_figures_take_their_error_into_comparisons_tables_and_budgets() {
    let desk = Desk::with(&[]);
    // On the guests' points the median error is 6.2% in misses and 15.9% in M, so 10.1% over both would flatter M.
    let error = "median 15.9%, worst 38.8%";
    desk.run(0, "run kernels_compared --testbed sim:qemu --out run").says("15.9%");
    desk.run(0, "compare run run --kernels control,fands").says("only how seeds differ").says(error);

    desk.run(0, "export run --out figures --format md,tex");
    let table = desk.read("figures/summary.md");
    assert!(
        table.contains(error) && table.contains("sim:qemu") && table.contains("extrapolation"),
        "{table}"
    );
    // The throughput is the same in every row, so it makes way for the misses in a narrow table.
    let narrow = desk.read("figures/summary.tex");
    assert!(narrow.contains("kernel & misses/MiB & M"), "{narrow}");

    let budget = desk.run(0, "report run --budget 5% --json").json();
    let row = &budget["budget"]["rows"][0];
    assert_eq!([&row["throughput"]["verdict"], &row["misses"]["verdict"]], ["cannot-tell", "within"]);
}

#[test]
fn a_headline_counts_the_points_that_lack_its_figure() {
    let headline = |rows: &str| {
        let csv = format!("iommu,throughput_gbps,exposure_us,late_writes_landed\nstrict,1,0,never\n{rows}");
        let answer = Desk::with(&[("a.csv", &csv)]).run(0, "report a.csv --metric exposure_us --json").json();
        answer["headline"].as_str().unwrap().to_owned()
    };
    let with_a_gap = headline("lazy,1,,\noff,1,,\n");
    assert!(with_a_gap.contains("no figure for") && with_a_gap.contains("at 1 of 2 points"), "{with_a_gap}");
    assert!(!headline("lazy,1,13000,briefly\noff,1,,\n").contains("no figure"));
}

#[test]
fn a_figure_from_only_some_runs_says_so_wherever_it_is_quoted_and_passes_no_gate() {
    let csv = |runs_with_misses| {
        let rows = (0..10).map(|run| {
            let misses = if run < runs_with_misses { format!("450.{run}") } else { String::new() };
            format!("lazy,90.{run},900.{run}\nstrict,80.{run},{misses}\n")
        });
        format!("iommu,throughput_gbps,iotlb_misses_per_mib\n{}", rows.collect::<String>())
    };
    let desk = Desk::with(&[("all.csv", &csv(10)), ("two.csv", &csv(2))]);
    let words = "from only 2 of 10 runs";
    let asked = desk.run(0, "report two.csv --metric iotlb_misses_per_mib --json").json();
    assert!(asked["headline"].to_string().contains(words), "{asked}");
    let unasked = desk.run(0, "report two.csv --json").json();
    assert!(!unasked["headline"].to_string().contains(words), "{unasked}");
    assert!(unasked["findings"].to_string().contains(words), "{unasked}");
    assert!(!desk.run(0, "report all.csv --json").stdout.contains("from only"));

    desk.run(0, "export two.csv --out figures --format md,tex");
    assert!(["md", "tex"].iter().all(|kind| desk.read(&format!("figures/summary.{kind}")).contains(words)));

    let gate = "--fail-above iotlb_misses_per_mib=5%";
    desk.run(2, &format!("compare all.csv two.csv {gate}")).says("more runs lack the figure in B");
    desk.run(0, &format!("compare two.csv all.csv {gate}")).says(words);
}
