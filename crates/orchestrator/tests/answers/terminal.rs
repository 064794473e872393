//! What `run` and `list` print, and which run counts as the newest.

use super::*;

#[test]
fn a_simulation_prints_a_table_that_fits_no_line_for_each_trial_and_its_answer_last() {
    let desk = Desk::with(&[]);
    let line = "run wall_lro --set runs=2 --set mtu=1500,3072 --out run";
    let narrow = expect(0, iommu_lab(&desk.0, line).env("COLUMNS", "72"));
    assert!(narrow.stderr.lines().filter(|line| line.starts_with('[')).count() <= 8);
    let lines = narrow.stdout.lines().collect_vec();
    let (headline, table) = lines.split_last().unwrap();
    assert!(headline.contains("misses per MiB") && table.iter().all(|line| line.chars().count() <= 72));
    assert!(
        ["iommu", "rate_gbps", "lro", "mtu", "misses/MiB"].iter().all(|heading| table[0].contains(heading))
    );

    let wide = expect(0, iommu_lab(&desk.0, line).env("COLUMNS", "250"));
    assert!(!wide.says("slowdown %").says("NIC drops %").says("<0.001").stdout.contains("0.0000"));
    assert!(desk.run(0, &format!("{line} -q")).stdout.lines().contains(&"results: run"));
    let listed = expect(0, iommu_lab(&desk.0, "list").env("COLUMNS", "80"));
    assert!(listed.stdout.lines().all(|line| line.chars().count() <= 80));
}

#[test]
fn a_papers_experiment_takes_its_machine_and_a_run_without_a_result_is_never_the_newest() {
    let desk = Desk::with(&[]);
    let listed = desk.run(0, "list --json").json();
    let machine = |name: &str| {
        listed.as_array().unwrap().iter().find(|entry| entry["name"] == name).unwrap()["simulator"].clone()
    };
    assert!(machine("fands_flows") == "sim:cascadelake-100g" && machine("fands_latency").is_null());

    let line = "run fands_flows --set runs=1 --set flows=5 --set kernel=stock";
    let empty = format!("{line} --testbed sim --fresh --out results/z");
    desk.run(1, &empty).says("this experiment needs --testbed sim:cascadelake-100g");
    desk.run(2, "report").says("no run under results has a result");
    desk.run(0, &format!("{line} --out results/a")).says("the simulator, as cascadelake-100g");
    desk.run(1, &empty);
    desk.run(0, "report").says("using the newest run, results/a");
    desk.report("results/z").says("No trial gave a result");
}
