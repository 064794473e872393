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
    desk.run(2, &trend).says("lower bounds are left out");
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
