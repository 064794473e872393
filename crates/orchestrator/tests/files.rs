//! Files as people save them, and the limits on them.
#![allow(clippy::unwrap_used, clippy::panic)]

mod common;

use std::fs;
use std::io::{BufWriter, Write};
use std::process::Command;

use common::{BINARY, Ran, expect, in_repository, iommu_lab};
use itertools::Itertools;
use tempfile::TempDir;

const POINTS: &str = "iommu,flows,throughput_gbps,mem_reads_per_page\nstrict,5,80.5,1.75\nstrict,10,70.25,2.25\n\
                      strict,20,55.5,3.125\nstrict,40,41.5,4.375\n";

#[track_caller]
fn with_file(content: impl AsRef<[u8]>, status: i32, line: &str) -> Ran {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("file"), content).unwrap();
    fs::write(folder.path().join("points.csv"), POINTS).unwrap();
    expect(status, &mut iommu_lab(&folder, line))
}

fn coloured(text: &str) -> String {
    text.lines().map(|line| format!("\x1b[1;32m{line}\x1b[0m\n")).collect()
}

/// What any editor or terminal may make of a text.
fn saved_forms(text: &str) -> Vec<Vec<u8>> {
    let (marked, windows) = (format!("\u{feff}{text}"), text.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect_vec();
    let mut forms = vec![utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)];
    forms.extend([marked, windows, text.replace('\n', "\n\n"), coloured(text)].map(Into::into));
    forms
}

/// And what a spreadsheet may make of a table.
fn table_forms(text: &str) -> Vec<Vec<u8>> {
    let (header, tabs) = (text.lines().next().unwrap(), text.replace(',', "\t"));
    let tables = [
        text.replace(',', ";").replace('.', ","),
        coloured(&tabs),
        tabs,
        text.replace(header, &header.to_uppercase().replace(',', " , ")),
        format!("My results\n\n{text}"),
    ];
    saved_forms(text).into_iter().chain(tables.map(Into::into)).collect()
}

#[track_caller]
fn assert_same_result(line: &str, plain: &str, forms: Vec<Vec<u8>>) {
    let expected = with_file(plain, 0, line).stdout.to_lowercase();
    for form in forms {
        let found = with_file(&form, 0, line).stdout.to_lowercase();
        assert_eq!(found, expected, "{}", String::from_utf8_lossy(&form));
    }
}

#[test]
fn an_experiment_and_a_testbed_give_the_same_plan_however_they_are_saved() {
    let experiment = fs::read_to_string(in_repository("experiments/mtu_sweep.toml")).unwrap();
    assert_same_result("run file --dry-run", &experiment, saved_forms(&experiment));
    let testbed = "[dut]\nssh = 'a.invalid'\nnic = 'a'\n[generator]\nssh = 'b.invalid'\nnic = 'a'\n";
    let mut forms = saved_forms(testbed);
    forms.push(testbed.replace("[dut]", "[ DUT ]").replace("nic", "NIC").into());
    assert_same_result("run mtu_sweep --dry-run --testbed file", testbed, forms);
}

#[test]
fn a_csv_gives_the_same_fit_and_comparison_however_it_is_saved() {
    for line in ["fit-model file --json", "compare points.csv file --json"] {
        assert_same_result(line, POINTS, table_forms(POINTS));
    }
}

#[test]
fn a_capture_gives_the_same_figures_however_it_is_saved() {
    let read =
        |name| fs::read_to_string(in_repository("crates/counters/tests/synthetic").join(name)).unwrap();
    let (pcm, perf) = (read("pcm-icelake-root-port.csv"), read("perf-dmar.csv"));
    let without_dots = pcm.replace(":00.0", "").replace('.', "");
    assert_same_result("counters file --json", &without_dots, table_forms(&without_dots));
    assert_same_result("counters file --json --gbps 50", &perf, table_forms(&perf));
    for count in ["64.000.000", "64 000 000", "64.000"] {
        with_file(perf.replacen("64000000", count, 1), 2, "counters file")
            .says("line 5: ")
            .says("no plain count");
    }
}

#[test]
fn a_last_row_that_lacks_cells_is_named_and_one_that_has_them_is_read_like_any_other() {
    let fit = |text: &str| with_file(text, 0, "fit-model file --json");
    let points = |ran: &Ran| ran.json()["points_used"].as_u64().unwrap();
    assert_eq!(points(fit(&POINTS[..POINTS.len() - 8]).says("line 5: the last row is cut off")), 3);
    with_file(format!("{POINTS}strict,80,30\n"), 2, "fit-model file").says("line 6: 3 cells under 4 columns");
    for cell in ["6e", "6 reads"] {
        with_file(format!("{POINTS}strict,80,30,{cell}"), 2, "fit-model file").says("line 6: ");
    }
    let without_line_end = fit(POINTS.trim_end());
    assert_eq!(without_line_end.json(), fit(POINTS).json());
    assert!(!without_line_end.stderr.contains("cut off"));
}

#[test]
fn each_limit_is_refused_by_name_within_500_mb() {
    let folder = TempDir::new().unwrap();
    let write = |name: &str, head: &str, piece: &str, count: usize| {
        let mut file = BufWriter::new(fs::File::create(folder.path().join(name)).unwrap());
        [head]
            .into_iter()
            .chain(vec![piece; count])
            .for_each(|text| file.write_all(text.as_bytes()).unwrap());
    };
    let ranges =
        (0..9000).map(|key| format!("sysctl.a.b{key} = {{ from = 1, to = 99999, step = 1 }}\n")).join("");
    write("long.toml", "name = 'a'\n", "# A comment\n", 100_000);
    write("wide.toml", "name = 'a'\n[sweep]\n", &ranges, 1);
    write("rows.csv", "throughput_gbps,note\n", &format!("1,{}\n", "x".repeat(520)), 1_000_001);
    for (line, limit) in [
        ("run long.toml", "limit of 1 MiB"),
        ("run /dev/zero", "limit of 1 MiB"),
        ("run mtu_sweep --testbed long.toml", "limit of 1 MiB"),
        ("run wide.toml", "limit of 100,000"),
        ("run mtu_sweep --set runs=100000", "limit of 100,000"),
        ("counters /dev/zero", "limit of 1 MiB"),
        ("fit-model rows.csv", "limit of 1,000,000 rows"),
        ("fit-model /dev/stdin", "limit of 1,000,000 rows"),
    ] {
        let mut capped = Command::new("sh");
        capped.current_dir(&folder).args([
            "-c",
            &format!("ulimit -v 488281; cat rows.csv | \"$0\" {line}"),
            BINARY,
        ]);
        expect(2, &mut capped).says(limit);
    }
}
