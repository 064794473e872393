//! Layouts without a real capture (see synthetic/README.md), and damaged input.
#![allow(clippy::unwrap_used)]

use std::path::{Path, PathBuf};

use iommu_lab_counters::capture::{BytesBasis, StackChoice, Summary, summarise};
use iommu_lab_counters::cpu::CpuTimes;
use iommu_lab_counters::sockets::Sockets;
use iommu_lab_counters::{CaptureError, MSource, ethtool, iperf, pcm};
use iommu_lab_types::Gbps;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const GOODPUT: Option<Gbps> = Some(Gbps(32.768));

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/synthetic")
}

fn fixture(name: &str) -> String {
    std::fs::read_to_string(folder().join(name)).unwrap()
}

fn every_fixture() -> Vec<String> {
    let mut names: Vec<_> =
        folder().read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names.iter().filter(|name| name.starts_with('p')).map(|name| fixture(name)).collect()
}

fn busiest(text: impl AsRef<[u8]>, goodput: Option<Gbps>) -> Result<Summary, CaptureError> {
    summarise(text.as_ref(), &StackChoice::Busiest, goodput)
}

fn ratios(summary: &Summary) -> Option<(f64, f64)> {
    let round = |figure: f64| (figure * 1e6).round() / 1e6;
    Some((round(summary.metrics.iotlb_misses_per_mib?), round(summary.metrics.mem_reads_per_page?)))
}

#[test]
fn every_pcm_layout_gives_the_same_figures() {
    for (name, stack, is_truncated) in [
        ("pcm-skylake-before-202207.csv", "IIO Stack 2 - PCIe1", false),
        ("pcm-skylake-human-readable.csv", "IIO Stack 2 - PCIe1", true),
        ("pcm-skylake-table.txt", "IIO Stack 2 - PCIe1", true),
        ("pcm-icelake-root-port.csv", "IIO Stack 3 - PCIe2", false),
        ("pcm-sapphire-date-time.csv", "IIO Stack 7 - PCIe3", false),
        ("pcm-sapphire-table.txt", "IIO Stack 7 - PCIe3", true),
        ("pcm-granite-date-time-root-port.csv", "IIO Stack 4 - PCIe1", false),
    ] {
        let summary = busiest(fixture(name), None).unwrap();
        assert_eq!((summary.samples, ratios(&summary)), (2, Some((512.0, 3.0))), "{name}");
        assert_eq!(
            (summary.stack, summary.bytes_basis),
            (Some(format!("Socket1/{stack}")), Some(BytesBasis::IbWrite))
        );
        assert_eq!(summary.warnings.concat().contains("9% low"), is_truncated, "{name}");
    }
}

#[test]
fn misses_by_level_are_given_only_where_they_were_counted() {
    let levels = |name| busiest(fixture(name), GOODPUT).unwrap().metrics.level_misses_per_page;
    assert_eq!(levels("perf-uncore-iio-skylake.txt"), [0.2, 0.3, 0.5].map(Some));
    assert_eq!(levels("pcm-skylake-before-202207.csv"), [0.1, 0.15, 0.25].map(Some));
    assert_eq!(levels("pcm-icelake-root-port.csv"), [None; 3]);
}

#[test]
fn every_perf_pmu_gives_the_same_figures() {
    for (name, unit, source) in [
        ("perf-dmar.csv", "dmar3", MSource::HardwareReads),
        ("perf-uncore-iio-icelake.csv", "S1/uncore_iio_3", MSource::HardwareReads),
        ("perf-uncore-iio-skylake.txt", "all PMUs", MSource::MissSum),
        ("perf-amd.csv", "amd_iommu_1", MSource::HardwareReadsUnvalidated),
        ("perf-smmuv3.jsonl", "smmuv3_pmcg_2b420", MSource::HardwareReadsUnvalidated),
    ] {
        let summary = busiest(fixture(name), GOODPUT).unwrap();
        assert_eq!(ratios(&summary), Some((512.0, 3.0)), "{name}");
        assert_eq!((summary.stack.as_deref(), summary.metrics.m_source), (Some(unit), Some(source)));
    }
}

#[test]
fn uncore_byte_events_count_four_byte_words_and_multiplexing_is_flagged() {
    let summary = busiest(fixture("perf-uncore-iio-icelake.csv"), None).unwrap();
    assert_eq!(ratios(&summary), Some((512.0, 3.0)));
    assert!(summary.warnings.concat().contains("shared a counter"));
}

#[test]
fn wrapped_uncounted_and_unrelated_events_give_no_misses() {
    let uncounted = fixture("perf-amd.csv").replacen("4000000;", "<not counted>;", 1);
    for (text, warning) in [
        (fixture("perf-amd-wrapped.csv"), "implausible"),
        (fixture("perf-tracepoints.csv"), "no rate of IOTLB misses"),
        (uncounted, "did not count"),
    ] {
        let summary = busiest(text, GOODPUT).unwrap();
        assert_eq!(summary.metrics.iotlb_misses_per_mib, None);
        assert!(summary.warnings.concat().contains(warning), "{:?}", summary.warnings);
    }
}

#[test]
fn a_stack_is_found_by_device_root_port_or_name() {
    let holding = |address: &str| StackChoice::Holding(address.parse().unwrap());
    let stack = |name, choice| {
        summarise(fixture(name).as_bytes(), &choice, None).map(|summary| summary.stack.unwrap())
    };
    assert_eq!(
        stack("pcm-sapphire-table.txt", holding("0000:17:00.0")).unwrap(),
        "Socket0/IIO Stack 2 - PCIe0"
    );
    assert_eq!(
        stack("pcm-skylake-table.txt", holding("0000:98:00.0")).unwrap(),
        "Socket1/IIO Stack 2 - PCIe1"
    );
    assert_eq!(
        stack("pcm-icelake-root-port.csv", holding("97:04.0")).unwrap(),
        "Socket1/IIO Stack 3 - PCIe2"
    );
    for name in ["2", "pcie0", "0/2", "Socket0,IIO Stack 2 - PCIe0", "socket0 stack 2"] {
        assert_eq!(
            stack("pcm-sapphire-date-time.csv", StackChoice::Named(name.into())).unwrap(),
            "Socket0/IIO Stack 2 - PCIe0"
        );
    }
    assert!(
        stack("pcm-sapphire-date-time.csv", holding("98:00.0"))
            .unwrap_err()
            .to_string()
            .contains("-root-port")
    );
    assert!(stack("pcm-sapphire-date-time.csv", StackChoice::Named("1/2".into())).is_err());
}

#[test]
fn goodput_that_the_stack_did_not_carry_gives_no_ratio() {
    let text = fixture("pcm-sapphire-date-time.csv");
    let summary = summarise(text.as_bytes(), &StackChoice::Named("PCIe0".into()), GOODPUT).unwrap();
    assert_eq!(summary.metrics.iotlb_misses_per_mib, None);
    assert!(summary.warnings.concat().contains("another stack, Socket1/IIO Stack 7 - PCIe3"));
}

#[test]
fn a_window_keeps_only_the_samples_that_begin_in_it() {
    let capture = pcm::read(fixture("pcm-sapphire-date-time.csv").as_bytes(), 2..100).unwrap();
    assert_eq!((capture.samples, capture.busiest().unwrap().means["IOTLB Miss"]), (1, 2_100_000.0));
    let empty = pcm::read(fixture("pcm-sapphire-date-time.csv").as_bytes(), 100..200);
    assert!(empty.unwrap_err().to_string().contains("no complete sample"));
}

#[test]
fn pcm_iios_figures_are_per_second_whatever_its_interval() {
    let every_3_s = fixture("pcm-sapphire-date-time.csv").replace("10:00:02", "10:00:04");
    assert_eq!(busiest(every_3_s, None).unwrap().metrics.iotlb_misses_per_s, Some(2e6));
}

#[test]
fn rows_that_do_not_fit_their_header_are_refused() {
    let text = fixture("pcm-sapphire-date-time.csv");
    assert!(
        busiest(text.replace("OB read,", ""), None).unwrap_err().to_string().contains("12 values under 11")
    );
    assert!(busiest(text.replace("Date,", ""), None).unwrap_err().to_string().contains("line 2"));
    assert!(busiest("x".repeat(2 << 20), None).unwrap_err().to_string().contains("1 MiB"));
}

#[test]
fn encodings_line_ends_and_colours_change_nothing() {
    for text in every_fixture() {
        let figures = |bytes: &[u8]| busiest(bytes, GOODPUT).unwrap().events_per_s;
        let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let dressed = format!("\u{feff}my capture\r\n{}", text.replace('\n', "\x1b[0m\r\n\r\n"));
        assert_eq!(figures(&utf16), figures(text.as_bytes()));
        assert_eq!(figures(dressed.as_bytes()), figures(text.as_bytes()));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_cut_anywhere_in_the_last_sample_leaves_whole_samples_only(cut in 0.51..1.0) {
        let text = fixture("pcm-icelake-root-port.csv");
        let summary = busiest(&text[..(text.len() as f64 * cut) as usize], None).unwrap();
        let expected = if summary.samples == 2 { 2_000_000.0 } else { 1_900_000.0 };
        prop_assert_eq!(summary.metrics.iotlb_misses_per_s, Some(expected));

        let text = fixture("perf-dmar.csv");
        let summary = busiest(&text[..(text.len() as f64 * cut) as usize], None).unwrap();
        prop_assert_eq!(summary.metrics.iotlb_misses_per_s, Some(2_000_000.0));
    }

    #[test]
    fn damaged_input_gives_finite_figures_or_an_error(
        text in prop::sample::select(every_fixture()),
        edits in prop::collection::vec((0.0..1.0, 0..40usize, "[0-9,;|/<>\n \"é.SP{-]{0,6}"), 1..6),
    ) {
        let mut bytes = text.into_bytes();
        for (at, length, insert) in edits {
            let at = (bytes.len() as f64 * at) as usize;
            bytes.splice(at..bytes.len().min(at + length), insert.bytes());
        }
        if let Ok(summary) = busiest(&bytes, GOODPUT) {
            prop_assert!(summary.events_per_s.values().flatten().all(|rate| rate.is_finite() && *rate >= 0.0));
        }
    }

    #[test]
    fn the_small_parsers_take_any_text(text in "((cpu0|\\[SUM\\]|sec|0.0-1.0|RX:|on|\\{|bytes_acked:|18446744073709551615|é|[0-9]{1,3})[ ,:\t\n]?){0,60}") {
        let (cpus, sockets) = (CpuTimes::parse(&text), Sockets::parse(&text));
        prop_assert!(cpus.since(&cpus, iommu_lab_types::Seconds(1.0), None).is_none_or(|cpu| cpu.mean_pct == 100.0));
        prop_assert_eq!(sockets.since(&sockets).active, 0);
        prop_assert!(ethtool::features(&text).len() + ethtool::statistics(&text).len() <= 2 * text.lines().count());
        prop_assert!(ethtool::sizes(&text).max.is_empty());
        prop_assert!(iperf::report(&text).map_or(true, |report| report.streams <= text.lines().count()));
    }
}
