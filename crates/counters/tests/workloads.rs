//! The workloads' output, the tracepoints and the profile, on text written in each tool's form.
#![allow(clippy::unwrap_used)]

use iommu_lab_counters::apps::forwarding::Periods;
use iommu_lab_counters::apps::{self, custom, latency, requests};
use iommu_lab_counters::profile::Profile;
use iommu_lab_counters::tracepoints::{self, Reuse};
use iommu_lab_types::Metrics;
use itertools::Itertools;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const MEMCASLAP: &str = "Get Statistics\nType Time(s)\nPeriod 1 1 1 1 1 1 1 1 1 1\nGlobal 2 800 400 0.4 200 15 90 40 1 1\n\n\
    Total Statistics\nType Time(s)\nPeriod 1 1 1 1 1 1 1 1 1 1\nGlobal 2 1000 500 0.5 200 15 90 42 1 1\n\n\
    Total Statistics\nType Time(s)\nPeriod 1 1 1 1 1 1 1 1 1 1\nGlobal 3 15";
const SOCKPERF: &str = "[Total Run] RunTime=9.0 sec; ReceivedMessages=9\n[Valid Duration] RunTime=2.000 sec; SentMessages=2001; ReceivedMessages=2000\n\
    Summary: Round trip is 30.5 usec\n---> percentile 99.990 =  900.0\n---> percentile 99.900 =   80.0\n---> percentile 50.000 =   29.0\n";
const FIO: &str = "note: a remark\n{\n\"jobs\": [\n  {\"error\": 0, \"read\": {\"iops\": 250.0, \"total_ios\": 500,\n\
    \"clat_ns\": {\"mean\": 2000.0, \"percentile\": {\"99.000000\": 9000, \"99.990000\": 9900}}}}]}\nfio: terminating\n{\n\"jobs\": [";

fn shown(figures: &Metrics) -> String {
    figures.iter().map(|(name, figure)| format!("{name}={figure}")).join(" ")
}

fn testpmd(periods: &[(u32, u32, u32)]) -> String {
    let period = |(received, missed, pps): &(u32, u32, u32)| {
        format!(
            "  RX-packets: {received}  RX-missed: {missed}  RX-bytes: 1\n  Rx-pps: 7  Rx-bps: 7\n  Tx-pps:  {pps}  Tx-bps: 7\n"
        )
    };
    periods.iter().map(period).collect()
}

#[test]
fn a_report_that_was_cut_off_gives_way_to_the_last_whole_one() {
    assert_eq!(
        shown(&requests::memcaslap(MEMCASLAP).unwrap()),
        "requests_per_s=500 latency_mean_us=42 get_miss_pct=25"
    );
    assert_eq!(
        shown(&requests::fio(FIO, "read").unwrap().unwrap()),
        "requests_per_s=250 latency_mean_us=2 latency_p99_us=9"
    );
    let redis = |rate, msec| {
        format!("SET: rps=1.0 (overall: {rate}) avg_msec=9.0 (overall: {msec})\r  \rSET: rps=2.0 (overall: 7")
    };
    let outputs = [redis(300.0, 0.1), redis(100.0, 0.5)];
    let both = || outputs.iter().map(String::as_str);
    assert_eq!(
        shown(&requests::redis_benchmark(both(), "SET").unwrap()),
        "requests_per_s=400 latency_mean_us=200"
    );
    assert_eq!(requests::redis_benchmark(both().chain(["Could not connect"]), "SET"), None);
}

#[test]
fn latency_is_a_whole_round_trip_and_a_tail_needs_samples_beyond_it() {
    assert_eq!(
        shown(&latency::sockperf(SOCKPERF).unwrap()),
        "requests_per_s=1000 latency_mean_us=30.5 latency_p50_us=29 latency_p999_us=80"
    );
    assert_eq!(latency::sockperf(&SOCKPERF.replace("Round trip", "Latency")), None);
    let pings: String =
        (1..=10).map(|n| format!("64 bytes from a: icmp_seq={n} time={} ms\n", 2 * n)).collect();
    let pings = pings + "64 bytes from a: icmp_seq=1 time=99 ms (DUP!)\n10 packets transmitted, time 50ms\n";
    assert_eq!(
        shown(&latency::reflected_ping(&pings).unwrap()),
        "latency_mean_us=5500 latency_p50_us=5000 latency_p90_us=9000"
    );
}

#[test]
fn errors_that_a_tool_counts_as_work_are_no_result() {
    let wrk = r#"{"us":2000000,"requests":100,"refused":100,"broken":0,"mean":5}"#;
    assert!(requests::wrk(wrk).unwrap().unwrap_err().contains("100 got an error page"));
    assert!(requests::fio(&FIO.replace("\"error\": 0", "\"error\": 5"), "read").unwrap().is_err());
    for (output, complaint) in
        [("done", "no JSON"), (r#"{"a": "1"}"#, "no number"), (r#"{"=a": 1}"#, "needs a name")]
    {
        assert!(custom::metrics(output).unwrap_err().contains(complaint));
    }
}

#[test]
fn only_testpmds_periods_within_the_window_count() {
    let periods = Periods::parse(&testpmd(&[
        (0, 0, 0),
        (50, 50, 50),
        (100, 90, 80),
        (190, 100, 90),
        (280, 110, 110),
        (280, 110, 0),
    ]));
    let forwarded = periods.within(&(7..16), 1).unwrap();
    assert_eq!((forwarded.packets.0, forwarded.drop_pct), (100.0, Some(10.0)));
    assert_eq!(periods.within(&(7..10), 1), None);
}

#[test]
fn events_that_did_not_fit_the_buffer_are_counted_too() {
    let cpu = "entries: 10\noverrun: 0\ncommit overrun: 7\nbytes: 400\nnow ts: 5.1\ndropped events: 90\nread events: 0\n";
    assert_eq!((tracepoints::events(&cpu.repeat(2)), tracepoints::events("")), (Some(200), None));
}

#[test]
fn a_percentile_beyond_what_the_trace_can_show_is_not_given() {
    let reuse = Reuse::of("1 2 1 2 1 2 1 9", 0);
    assert_eq!([50.0, 99.0].map(|rank| reuse.percentile(rank)), [Some(1), None]);
}

#[test]
fn a_sample_goes_to_its_innermost_known_function_and_idling_to_none() {
    let stacks = "5 _raw_spin_lock alloc_iova_fast iommu_dma_map_page __do_softirq do_idle\n\
        7 clflush_cache_range __domain_mapping.isra.0 iommu_dma_map_page\n11 qi_submit_sync __iommu_dma_unmap\n\
        13 intel_iommu_iova_to_phys iommu_dma_unmap_page\n100 tcp_v4_rcv __do_softirq do_idle\n1000 intel_idle do_idle\n";
    let Profile { busy, mut parts } = Profile::of(stacks).unwrap();
    parts.retain(|_, weight| *weight > 0.0);
    assert_eq!(busy, 136.0);
    assert_eq!(
        parts,
        [
            ("iotlb_inv_cycles_per_packet", 11.0),
            ("iova_alloc_cycles_per_packet", 5.0),
            ("map_page_table_cycles_per_packet", 7.0),
            ("unmap_other_cycles_per_packet", 13.0)
        ]
        .into_iter()
        .collect::<indexmap::IndexMap<_, _>>()
    );
    assert_eq!(Profile::of("9 [unknown] [unknown]"), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn reuse_distances_are_those_of_a_plain_count(pages in prop::collection::vec(0..12u64, 0..60)) {
        let mut expected = Reuse::default();
        for (now, page) in pages.iter().enumerate().skip(pages.len() / 2) {
            match pages[..now].iter().rposition(|other| other == page) {
                Some(then) => *expected.maps_by_distance.entry(pages[then + 1..now].iter().unique().count()).or_default() += 1,
                None => expected.first_uses += 1,
            }
        }
        prop_assert_eq!(Reuse::of(&pages.iter().map(|page| format!("{:x}", page * 4096 + 8)).join("\n"), 12), expected);
    }

    #[test]
    fn damaged_output_gives_finite_figures_or_none(which in 0..4usize, cut in 0..400usize, gap in 0..30usize, noise in "[0-9 .\n{}é-]{0,6}") {
        let whole = [MEMCASLAP, SOCKPERF, FIO, &testpmd(&[(1, 1, 1), (2, 2, 2), (3, 3, 3)])][which].to_owned();
        let text: String = whole.chars().take(cut).chain(noise.chars()).chain(whole.chars().skip(cut + gap)).collect();
        let all = [
            requests::memcaslap(&text), requests::redis_benchmark([&*text], "SET"), requests::wrk(&text).and_then(Result::ok),
            requests::fio(&text, "read").and_then(Result::ok), latency::sockperf(&text), latency::netperf(&text),
            latency::reflected_ping(&text), custom::metrics(&text).ok(),
        ];
        prop_assert!(all.iter().flatten().flat_map(Metrics::values).all(|figure| figure.is_finite()));
        prop_assert!(Periods::parse(&text).within(&(0..cut as u64), gap % 2).is_none_or(|it| it.packets.0.is_finite()));
        prop_assert!(apps::last_lines(&text).is_none_or(|words| !words.contains('\n')));
    }
}
