//! The commands that need no host.
#![allow(clippy::unwrap_used, clippy::panic)]

mod common;

use std::fs;
use std::path::Path;

use common::{Ran, assert_near, expect, in_repository, iommu_lab, number, rows};
use tempfile::TempDir;

/// Runs `line` in a new folder that holds these files.
#[track_caller]
fn with_files(files: &[(&str, &str)], status: i32, line: &str) -> Ran {
    let folder = TempDir::new().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let ran = expect(status, &mut iommu_lab(&folder, line));
    assert!(!folder.path().join("results").exists());
    ran
}

#[test]
fn a_dry_run_counts_trials_and_reboots_and_needs_no_host() {
    let dry_run = |options: &str| with_files(&[], 0, &format!("run mtu_sweep --dry-run {options}"));
    dry_run("").says("105 (21 points").says("4 (the last restores)").says("2 h 11 min");
    dry_run("--testbed vm --set boots=2 --set kernel=a,b").says("210 (42 points").says("13 (the last");
    dry_run(r"--unset iommu --set mtu=1500 --set runs=2")
        .says("2 (1 point, 2 runs each")
        .says("reboots        0");
    dry_run(r"--set 'cmdline=isolcpus=1\,2'").says("cmdline=isolcpus=1,2").says("105 (");
}

#[test]
fn a_dry_run_warns_of_lazy_mode_on_fast_and_safe_unless_the_name_is_the_users_own() {
    let hosts = "[dut]\nssh = 'a.invalid'\nnic = 'a'\n[generator]\nssh = 'b.invalid'\nnic = 'a'\n";
    let warnings = |testbed: &str, modes: &str| {
        let line =
            format!("run kernels_compared --dry-run --set kernel=control,fands,hpa --set iommu={modes}");
        with_files(&[("testbed.toml", testbed)], 0, &line).stderr.matches("has no lazy mode").count()
    };
    assert_eq!(warnings(hosts, "lazy,strict"), 1);
    assert_eq!(warnings(hosts, "off,strict"), 0);
    assert_eq!(warnings(&format!("{hosts}[kernels]\nfands = '6.0.3'"), "lazy,strict"), 0);
}

fn bundled() -> Vec<serde_json::Value> {
    with_files(&[], 0, "list --json").json().as_array().unwrap().clone()
}

#[test]
fn every_bundled_experiment_has_a_dry_run_on_every_testbed_and_a_place_on_the_page_of_papers() {
    let hosts =
        [("hosts.toml", "[dut]\nssh = 'a.invalid'\nnic = 'a'\n[generator]\nssh = 'b.invalid'\nnic = 'a'")];
    let presets = with_files(&[], 0, "presets").stdout;
    let presets = presets.split_whitespace().filter(|word| word.starts_with("sim:"));
    let page = fs::read_to_string(in_repository("docs/papers.md")).unwrap();
    for experiment in bundled() {
        let name = experiment["name"].as_str().unwrap();
        let mut is_simulated = false;
        for testbed in ["hosts.toml", "vm", "sim"].into_iter().chain(presets.clone()) {
            let ran = with_files(&hosts, 0, &format!("run {name} --dry-run --testbed {testbed}"));
            ran.says(&format!(" {} (", experiment["trials"]));
            is_simulated |= testbed.starts_with("sim") && !ran.stderr.contains("unsupported");
        }
        assert!(
            ["mtu_sweep", "nic_cost", "disk_cost"].contains(&name) || page.contains(&format!("`{name}`")),
            "{name}"
        );
        assert!(is_simulated || !page.contains(&format!("`{name}`*")), "{name}");
    }
}

#[test]
fn the_lists_give_each_question_with_its_time_and_each_factor_with_its_values() {
    with_files(&[], 0, "list").says("2 h 11 min  What does the IOMMU cost at each MTU?");
    with_files(&[], 0, "factors").says("moderation: adaptive, or a number from 0");
    with_files(&[], 0, "run fands_flows --dry-run --testbed sim")
        .says("--unset ddio,arfs,congestion,ecn")
        .says("needs --testbed sim:cascadelake-100g");
}

#[test]
fn an_error_in_an_experiment_is_shown_at_its_line_with_the_cure() {
    for (body, line, cure) in [
        ("durration = '5s'", 2, "did you mean `duration`?"),
        ("[sweep]\nmut = [1500]", 3, "did you mean `mtu`?"),
        ("[sweep]\niommu = [\n'off',\n'strcit']", 5, "did you mean `strict`?"),
        ("[set]\nmtu = 'large'", 3, "a whole number from 68 to 65535"),
        ("[set]\nflows = 0", 3, "from 1 to"),
        ("[set]\nrate_gbps = nan", 3, "a number from"),
        ("[set]\nlro = [true, false]", 3, "belongs under [sweep]"),
        ("[set]\ngenerator.flows = 2", 3, "write `flows` without the host"),
        ("[set]\nruns = 2", 3, "top of the file"),
        ("[sweep]\nmtu = []", 3, "at least one"),
        ("[sweep]\nmtu = [1500, '1500']", 3, "listed twice"),
        ("[set]\nmtu = 1500\n[sweep]\nmtu = [9000]", 5, "given twice"),
        ("[set]\niommu = 'lazy'\ncmdline = 'iommu=pt'", 4, "would overrule"),
        ("mtu = 1500", 2, "under [set] or [sweep]"),
        ("runs = 1\nboots = 2", 3, "raise `runs`"),
        ("runs = 50001\n[sweep]\nlro = [true, false]", 3, "limit of 100,000"),
        ("[sweep]\nmtu = { from = 1500, to = 9000 }", 3, "step = 1500"),
        ("[sweep]\nmtu = { from = 1500, to = 9000, stpe = 1 }", 3, "did you mean `step`?"),
        ("[sweep]\nmtu = { from = 9000, to = 1500, step = 1 }", 3, "no less than `from`"),
        ("[sweep]\nmtu = { from = 1500, to = 1502, step = 0.5 }", 3, "a whole number"),
        ("[sweep]\nrate_gbps = { from = 1, to = 9000, step = 1e-9 }", 3, "limit of 100,000"),
        ("[set]\nmtu = { from = 1500, to = 9000, step = 1500 }", 3, "belongs under [sweep]"),
        ("[[together]]\nmtu = [1500, 9000]\nrx_ring = [256]", 4, "one value each"),
        ("[sweep]\nmtu = [1500, 9000]\n[[exclude]]\nmtu = 900", 5, "it has 1500, 9000"),
        ("[set]\nworkload = 'iperf4'", 3, "unknown `workload` value"),
        ("[set]\nfeature._sg = true", 3, "unknown factor"),
        ("[set]\nworkload = 'command'", 3, "add a [command] section"),
        ("[command]\nclient = 'true'", 2, "add `client_says`"),
        ("[set]\nmodule.ice.x = 'a b'", 3, "a word of letters"),
        ("collect = ['cycle']", 2, "did you mean `cycles`?"),
        ("precision = 2", 2, "with its sign"),
        ("precision = '2%'\nruns = 9\nmax_runs = 5", 4, "lower `runs`"),
        ("[search]\ndelivered = '98%'", 2, "write rate_gbps = { from"),
        ("[search]\nfrom = 10", 3, "write rate_gbps = { from"),
        ("[set]\nrate_gbps = 5\n[search]\nrate_gbps = [1, 2]", 5, "given twice"),
        ("warmup = 5s", 2, "not valid TOML"),
        ("My sweep", 2, "a comment that begins with #"),
        ("runs = 2\nRuns = 3", 3, "given twice"),
        ("[[together]]\nmtu = [1500]\nMTU = [9000]", 4, "given twice"),
        ("[set]\nrate_gbps = 2,5", 3, "decimals with a point"),
        ("[sweep]\nrate_gbps = '10,20'", 3, "decimals, thousands or a list"),
        ("duration = '1,500s'", 2, "a time such as"),
    ] {
        with_files(&[("e.toml", &format!("name = 'e'\n{body}\n"))], 2, "run e.toml")
            .says(&format!("e.toml, line {line}:"))
            .says(cure);
    }
    with_files(&[("e.toml", "name = '../e'")], 2, "run e.toml --dry-run").says("letters, digits");
    with_files(&[("e.toml", &"#".repeat((1 << 20) + 1))], 2, "run e.toml --dry-run").says("limit of 1 MiB");
}

#[test]
fn an_error_in_the_arguments_or_the_testbed_is_refused_before_any_host_is_contacted() {
    for (line, cure) in [
        ("run mtu_swep", "did you mean the bundled experiment `mtu_sweep`?"),
        ("doctor", "--testbed vm"),
        ("run mtu_sweep --testbed vn", "no testbed `vn`"),
        ("run mtu_sweep --set flow=2", "did you mean `flows`?"),
        ("run mtu_sweep --set duration=soon", "such as \"60s\""),
        ("run mtu_sweep --set duration=10,30s", "takes one value"),
        ("run mtu_sweep --set cmdline=isolcpus=1,2", "as \\,"),
        ("run mtu_sweep --unset lor", "did you mean `lro`?"),
        ("run mtu_sweep --testbed vm --out /usr", "new or empty folder"),
        ("fit-model", "no run under results/"),
        ("fit-model x.csv --l0 65", "--lm"),
    ] {
        with_files(&[], 2, line).says(cure);
    }
    for (dut, cure) in [
        ("nick = 'a'", "did you mean `nic`?"),
        ("", "has no `nic`"),
        ("nic = 'a; b'", "as `ip link` shows"),
        ("nic = 1", "put it in double quotes"),
        ("nic = \"a\\u0000\"", "holds a NUL character"),
        ("address = '10.0.0.1'", "prefix length"),
    ] {
        with_files(
            &[("testbed.toml", &format!("[dut]\nssh = 'localhost'\n{dut}"))],
            2,
            "run mtu_sweep --dry-run",
        )
        .says(cure);
    }
}

#[test]
fn a_missing_package_is_named_with_its_install_command() {
    let folder = TempDir::new().unwrap();
    let mut up = iommu_lab(&folder, "vm up");
    up.env("PATH", "").env("IOMMU_LAB_CACHE", folder.path()).env_remove("IOMMU_LAB_VM_DIR");
    expect(1, &mut up).says("sudo apt-get install qemu-system-x86 qemu-utils").says("mmdebstrap");
}

/// Checks the fits against the figures that an independent fit of these points gives.
fn assert_fits_of_fast_and_safe(csv: &Path, options: &str) {
    let fit =
        |more: &str| expect(0, iommu_lab("/", &format!("fit-model --json {options} {more}")).arg(csv)).json();
    let figures = |fit: &serde_json::Value| {
        let shown = |(key, decimals): (&str, usize)| {
            fit[key].as_f64().map(|figure| format!("{figure:.decimals$}")).unwrap_or_default()
        };
        [("l0_ns", 1), ("lm_ns", 1), ("mape_pct", 2), ("loo_mape_pct", 2), ("points_used", 0)].map(shown)
    };
    let default = fit("");
    assert_eq!(figures(&default), ["0.0", "222.4", "4.24", "5.36", "7"]);
    assert_eq!(figures(&fit("--method two-point"))[..2], ["68.1", "195.3"]);
    assert_eq!(figures(&fit("--l0 65 --lm 197")), ["65.0", "197.0", "5.22", "", "7"]);
    let warnings = default["warnings"].to_string();
    assert!(
        ["does not pin l0 down", "4.5 million reads a second, within 8%"]
            .iter()
            .all(|words| warnings.contains(words)),
        "{warnings}"
    );
    assert_eq!(default["excluded"].as_array().unwrap().len(), 7);
    assert_eq!(default["source"], "published");
}

#[test]
fn the_shipped_points_give_the_known_constants() {
    assert_fits_of_fast_and_safe(&in_repository("experiments/published/fast_and_safe.csv"), "");
}

#[test]
#[ignore = "needs the papers' full data, in the folder named by IOMMU_LAB_PUBLISHED"]
fn the_papers_full_data_gives_the_known_constants() {
    let csv = Path::new(&std::env::var_os("IOMMU_LAB_PUBLISHED").unwrap()).join("fast_and_safe.csv");
    assert_fits_of_fast_and_safe(&csv, "--where kernel=stock --page-bytes 4000");
    // The patched kernel's points have only the stock kernel's twins, which show most to be at the link's rate.
    expect(1, iommu_lab("/", "fit-model --where kernel=fands").arg(&csv)).says("IOMMU off");
}

#[test]
fn a_csv_of_synthetic_points_gives_back_its_constants() {
    let row = |m: f64| format!("{m},strict,{},{m}\n", 8.0 * 4096.0 / (120.0 + 180.0 * m));
    let csv = format!(
        "load,iommu,throughput_gbps,mem_reads_per_page\n{}0.1,strict,99,0.1\n0.1,off,100,\n",
        [1.5, 2.0, 3.0, 4.0].map(row).concat()
    );
    let files = [("d.csv", csv.as_str())];
    with_files(&files, 0, "fit-model d.csv --where iommu=strict")
        .says("120.0 ns")
        .says("180.0 ns")
        .says("within 3% of IOMMU off");
    with_files(&files, 1, "fit-model d.csv --where load=2,3").says("2 of 2 points");
    with_files(&files, 2, "fit-model d.csv --where iomu=strict").says("did you mean `iommu`?");
    with_files(&files, 2, "fit-model d.csv --where iommu=lazy").says("`iommu` is strict, off");
    with_files(&files, 2, "report d.csv --out d.csv").says("is an input");
}

#[test]
fn vfio_is_set_against_the_uio_driver_and_never_against_itself() {
    let folder = TempDir::new().unwrap();
    let csv = "iommu,dpdk_driver,throughput_gbps\noff,uio_pci_generic,10\npassthrough,vfio-pci,8\n";
    for (csv, loss) in
        [(csv, Some("20.0% below IOMMU off")), (&csv.replace("off,uio_pci_generic", "lazy,vfio-pci"), None)]
    {
        fs::write(folder.path().join("d.csv"), csv).unwrap();
        expect(0, &mut iommu_lab(&folder, "report d.csv"));
        let report = fs::read_to_string(folder.path().join("report.html")).unwrap();
        assert!(loss.is_none_or(|loss| report.contains(loss)) && !report.contains("gainst passthrough"));
    }
}

#[test]
fn counters_gives_the_documented_keys_and_refuses_other_text() {
    let synthetic = in_repository("crates/counters/tests/synthetic");
    let answer = expect(
        0,
        &mut iommu_lab(&synthetic, "counters pcm-sapphire-table.txt --device 98:00.0 --gbps 32.768 --json"),
    )
    .json();
    let expected = serde_json::json!({
        "samples": 2, "stack": "Socket1/IIO Stack 7 - PCIe3", "iotlb_misses_per_s": 2e6, "iotlb_misses_per_mib": 512.0,
        "mem_reads_per_page": 3.0, "bytes_basis": "goodput",
    });
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(answer[key], *value, "{key}"));
    assert!(answer["warnings"][0].as_str().unwrap().contains("9% low"));
    expect(0, &mut iommu_lab(&synthetic, "counters pcm-icelake-root-port.csv"))
        .says("took the busiest")
        .says("inbound PCIe writes");
    expect(2, &mut iommu_lab(&synthetic, "counters README.md")).says("not output of pcm-iio or perf");
}

#[test]
fn a_run_folder_of_format_1_opens_and_its_tables_are_rebuilt() {
    let folder = TempDir::new().unwrap();
    let run = folder.path().join("run");
    expect(
        0,
        std::process::Command::new("cp")
            .arg("-r")
            .arg(in_repository("crates/orchestrator/tests/formats/run-1"))
            .arg(&run),
    );
    expect(0, &mut iommu_lab(&folder, "report run")).says("run/report.html").says("is unfinished");
    let summary = rows(run.join("summary.csv"));
    let cells = |column: &str| summary.iter().map(|row| row[column].as_str()).collect::<Vec<_>>();
    assert_eq!(cells("iommu"), ["off", "strict", "off", "strict"]);
    assert_eq!(cells("status"), ["ok", "ok", "unsupported", "unsupported"]);
    assert_near(number(&summary[1], "throughput_drop_pct"), 100.0 * (1.0 - 0.07352 / 0.1201), 0.001);

    let manifest = fs::read_to_string(run.join("run.json")).unwrap();
    fs::write(run.join("run.json"), manifest.replace("\"format_version\": 1", "\"format_version\": 99"))
        .unwrap();
    expect(2, &mut iommu_lab(&folder, "report run")).says("from a later iommu-lab");
}

#[test]
fn init_writes_templates_that_name_no_host_and_replace_nothing() {
    let folder = TempDir::new().unwrap();
    let file = |name| folder.path().join("lab").join(name);
    expect(0, &mut iommu_lab(&folder, "init lab")).says("wrote lab/testbed.toml");
    expect(2, &mut iommu_lab(file(""), "doctor")).says("`ssh` is empty");

    // Every key that the comments offer is one that the file takes.
    let is_commented_key = |line: &&str| line.split(' ').nth(1) == Some("=");
    let blank = fs::read_to_string(file("testbed.toml")).unwrap().replace("= \"\"", "= \"lab\"");
    let lines = blank.lines().map(|line| line.strip_prefix("# ").filter(is_commented_key).unwrap_or(line));
    let filled = lines.collect::<Vec<_>>().join("\n");
    assert!(filled.contains("\npower_cycle = "));
    fs::write(file("testbed.toml"), &filled).unwrap();
    expect(0, &mut iommu_lab(file(""), "run experiments/mtu_sweep.toml --dry-run"));

    expect(0, &mut iommu_lab(&folder, "init lab")).says("kept lab/experiments/mtu_sweep.toml");
    assert_eq!(fs::read_to_string(file("testbed.toml")).unwrap(), filled);
}

#[test]
fn every_test_that_the_page_of_faults_names_exists() {
    let page = fs::read_to_string(in_repository("docs/testing.md")).unwrap();
    let faults = page.split("\n## ").find(|section| section.starts_with("Faults")).unwrap();
    let rows = faults.lines().filter_map(|line| line.strip_suffix("` |")?.rsplit_once("| `"));
    let names: Vec<&str> = rows.flat_map(|(_, names)| names.split("`, `")).collect();
    assert!(names.len() > 19);
    for name in names {
        expect(
            0,
            std::process::Command::new("grep")
                .args(["-rqF", &format!("fn {name}")])
                .arg(in_repository("crates")),
        );
    }
}
