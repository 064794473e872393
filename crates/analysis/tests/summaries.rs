//! From a CSV to its summary.
#![allow(clippy::unwrap_used)]

use iommu_lab_analysis::fits::{self, Selection};
use iommu_lab_analysis::summary::{self, caveats, tables};
use iommu_lab_analysis::{Summary, read_csv};
use iommu_lab_model::Request;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const TRIALS: &str = "\
iommu,mtu,lro,source,status,reason,throughput_gbps,mem_reads_per_page
off,1500,off,measured,ok,,80.5,
off,1500,off,measured,ok,,79.5,
strict,1500,off,measured,ok,,40,3.25
strict,1500,off,measured,ok,,60,2.25
strict,1500,off,measured,ok,,44,3
strict,1500,off,measured,failed,no data moved,0,
passthrough,9000,off,measured,ok,,100,
strict,9000,off,measured,ok,,90,1
";

fn summary(csv: &str) -> Summary {
    Summary::of(&read_csv(csv).unwrap()).unwrap()
}

fn summary_csv(csv: &str) -> String {
    String::from_utf8(summary::data(&summary(csv)).to_csv().unwrap()).unwrap()
}

#[test]
fn a_point_is_the_median_of_its_good_runs_against_off_or_else_passthrough() {
    let table = tables::points(&summary(TRIALS));
    assert_eq!(
        table.header.join("|"),
        "iommu|mtu|source|status|runs|Gbps|± 95%|slowdown %|± 95%|M|bottleneck"
    );
    assert_eq!(table.rows[0].join("|"), "off|1500|measured|ok|2|80.00|6.4|baseline|||unknown");
    let strict = &table.rows[1];
    assert_eq!(
        [3, 5, 7, 9, 10].map(|at| &strict[at]),
        ["ok, caution", "44.00", "45.0 vs off", "3.000", "translation"]
    );
    assert_eq!(table.rows[3][7], "10.0 vs passthrough");
    assert!(
        summary_csv(TRIALS)
            .contains("false,measured,ok,1 of 4 runs gave no result: no data moved,3,44,40,60,3,2.25,3.25,")
    );
}

#[test]
fn a_summary_read_back_keeps_its_medians_ranges_intervals_and_cautions() {
    let cells = |csv: &str| {
        let rounded = |cell: &str| cell.parse::<f64>().map_or(cell.into(), |figure| format!("{figure:.6}"));
        csv.split([',', '\n']).map(rounded).collect::<Vec<String>>()
    };
    let once = summary_csv(TRIALS);
    assert!(once.contains("throughput_drop_pct_ci_high") && once.contains("the runs disagree"));
    assert_eq!(cells(&summary_csv(&once)), cells(&once));
}

#[test]
fn a_figure_that_some_runs_lack_says_how_many_it_is_from_also_when_read_back() {
    let trials = "throughput_gbps,iotlb_misses_per_mib\n90,320\n91,\n90.5,322\n";
    for text in [trials, &summary_csv(trials)] {
        let sweep = summary(text).sweep;
        assert_eq!(caveats::cautions(&sweep), ["iotlb_misses_per_mib is from only 2 of 3 runs"]);
        let runs =
            ["throughput_gbps", "iotlb_misses_per_mib"].map(|metric| sweep.points[0].runs_with(metric));
        assert_eq!(runs, [3, 2]);
    }
}

#[test]
fn an_outlier_is_named_and_kept_and_too_few_boots_are_said() {
    let rows =
        [100, 101, 60, 99, 100, 100].iter().enumerate().map(|(run, gbps)| format!("b{},{gbps}\n", run % 2));
    let summary = summary(&format!("boot_id,throughput_gbps\n{}", rows.collect::<String>()));
    assert_eq!(caveats::cautions(&summary.sweep), ["outlier in throughput_gbps: run 3 (-40%)"]);
    assert!(
        summary.sweep.points[0].runs == 6
            && caveats::interval_notes(&summary.sweep)[0].to_string().contains("too few boots")
    );
}

#[test]
fn files_as_spreadsheets_save_them_give_the_same_summary() {
    let (header, rows) = TRIALS.split_once('\n').unwrap();
    for variant in [
        TRIALS.replace(',', ";").replace('.', ","),
        TRIALS.replace(',', "\t").replace('\n', "\r\n"),
        format!(
            "My results\n\n{}\n,,,,,,,\n,-,-,,,,-,-\n{}",
            header.replace("_gbps", " (Gbps)").to_uppercase(),
            rows.replace("strict", " Strict ")
        ),
        format!("{TRIALS}strict,9000,off,meas"),
    ] {
        assert_eq!(summary_csv(&variant), summary_csv(TRIALS), "{variant}");
    }
}

#[test]
fn a_cell_that_could_be_misread_is_refused_at_its_line() {
    for (old, new, problem) in [
        (",44,", ",\"1,044\",", "line 6: `1,044` under `throughput_gbps` is ambiguous"),
        (",44,", ",fast,", "line 6: `fast` under `throughput_gbps` is not a number"),
        (",44,", ",44,5,", "line 6: 9 cells under 8 columns"),
        ("passthrough,9000", "passthrough,900.5", "line 8: `900.5` under `mtu` is not a whole number"),
        ("passthrough,9000", "passthrough,9", "line 8: `9` under `mtu` is not from 68 to 65536"),
        ("passthrough", "on", "line 8: `on` under `iommu` is none of"),
        ("lro", "MTU", "`mtu` twice"),
    ] {
        for line_end in ["\n", "\r\n"] {
            let error = read_csv(&TRIALS.replace(old, new).replace('\n', line_end)).unwrap_err().to_string();
            assert!(error.contains(problem), "{error}");
        }
    }
    assert!(
        read_csv(&format!("throughput_gbps\n{}", "1\n".repeat(1_000_001)))
            .unwrap_err()
            .to_string()
            .contains("1,000,000")
    );
}

#[test]
fn text_is_never_written_as_a_formula() {
    let csv = "cmdline,throughput_gbps\n=1+1,10\n</text><script>x</script>,20\n";
    assert!(summary_csv(csv).contains("\n'=1+1,"));
}

#[test]
fn the_smaller_mtu_of_the_two_ends_decides_the_links_goodput() {
    let csv = "mtu,generator.mtu,link_gbps,throughput_gbps,mem_reads_per_page\n9000,1500,100,94.1,1\n";
    let refusal = fits::fit(&summary(csv), &Selection::default(), Request::Relative)
        .unwrap()
        .remove(0)
        .translation
        .unwrap_err();
    assert_eq!(refusal.excluded[0].reason, "within 3% of the link's goodput (94.15 Gbps)");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, cases: 128, ..ProptestConfig::default() })]

    #[test]
    fn a_number_reads_the_same_in_every_locale(
        whole in 1000..4_000_000_000u64,
        (separator, mark) in prop::sample::select(&[(",", "."), (".", ","), (" ", ","), ("'", ".")][..]),
    ) {
        let digits = whole.to_string();
        let groups = digits.as_bytes().rchunks(3).rev().map(|group| str::from_utf8(group).unwrap());
        let grouped = groups.collect::<Vec<_>>().join(separator);
        let csv = |number: &str, mark: &str| {
            summary_csv(&format!("file_bytes;packets_per_s;throughput_gbps\n{number};{number}{mark}25;9{mark}5\n"))
        };
        prop_assert_eq!(csv(&grouped, mark), csv(&digits, "."));
    }
}
