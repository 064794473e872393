//! Captures whose numbers mislead, and captures that went through a spreadsheet. All are made up.
#![allow(clippy::unwrap_used)]

use iommu_lab_counters::capture::{StackChoice, Summary, summarise};
use iommu_lab_counters::{CaptureError, pcm, perf};
use iommu_lab_types::Gbps;
use itertools::Itertools;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const SAPPHIRE: &str = include_str!("synthetic/pcm-sapphire-date-time.csv");
const DMAR: &str = include_str!("synthetic/perf-dmar.csv");
/// What the synthetic captures' busy IOMMU carries.
const GOODPUT: Option<Gbps> = Some(Gbps(32.768));

fn read(text: &str, goodput: Option<Gbps>) -> Result<Summary, CaptureError> {
    summarise(text.as_bytes(), &StackChoice::Busiest, goodput)
}

fn misses_per_s(text: &str) -> Option<f64> {
    read(text, None).unwrap().metrics.iotlb_misses_per_s
}

fn warnings(text: &str) -> String {
    read(text, None).unwrap().warnings.concat()
}

/// What `perf stat -I 1000` prints for these counts of AMD's misses.
fn amd_intervals(counts: impl IntoIterator<Item = u64>) -> String {
    let line = |(end, count)| {
        format!("{end}.000000000;{count};;amd_iommu_0/mem_iommu_tlb_pte_mis/;1000000000;100.00;;\n")
    };
    (1..).zip(counts).map(line).collect()
}

fn running_totals(counts: &[u64]) -> Vec<u64> {
    (1..=counts.len()).map(|length| counts[..length].iter().sum()).collect()
}

/// What `perf stat` prints after ten seconds.
fn run_of(counts: &[(&str, u64)]) -> String {
    let lines = counts.iter().map(|(event, count)| format!("  {count}      {event}\n")).join("");
    format!(" Performance counter stats for 'system wide':\n\n{lines}\n  10.000000000 seconds time elapsed\n")
}

#[test]
fn amds_running_totals_are_undone_also_within_a_window() {
    let text = amd_intervals(running_totals(&[0, 500, 1000, 1020, 980, 1300]));
    assert_eq!(misses_per_s(&text), Some(800.0));
    assert!(warnings(&text).contains("differences were taken"));
    assert_eq!(perf::read(text.as_bytes(), 3..6).unwrap().events[0].per_s, Some(1000.0));
}

#[test]
fn a_short_last_interval_shows_running_totals_and_without_it_they_are_refused() {
    let text = amd_intervals([1000, 2000]);
    assert_eq!(misses_per_s(&text), None);
    assert!(warnings(&text).contains("record without -I"));
    let ended =
        |count| format!("{text}2.002000000;{count};;amd_iommu_0/mem_iommu_tlb_pte_mis/;2000000;100.00;;\n");
    assert_eq!(misses_per_s(&ended(2002)), Some(1000.0));
    assert_eq!(misses_per_s(&ended(4)), Some(1500.0));
}

#[test]
fn rising_counts_stand_where_the_driver_does_not_add_them_up() {
    let text = amd_intervals([1000, 2000, 3000]);
    assert_eq!(misses_per_s(&text.replace("1000000000;100.00", "333300000;33.33")), Some(2000.0));
    assert_eq!(
        misses_per_s(&text.replace("amd_iommu_0/mem_iommu_tlb_pte_mis", "smmuv3_pmcg_2b420/tlb_miss")),
        Some(2000.0)
    );
}

#[test]
fn captures_of_one_interval_each_can_follow_each_other() {
    let capture = |end| format!("{end};1000;;amd_iommu_0/mem_iommu_tlb_pte_mis/;1000000000;100.00;;\n");
    let text = ["1.000000000", "1.000200000", "1.000100000", "1.000300000"].map(capture).concat();
    assert_eq!(misses_per_s(&text).map(f64::round), Some(1000.0));
}

#[test]
fn amd_never_has_more_misses_than_translations() {
    let with_translations = |translations| {
        misses_per_s(&run_of(&[
            ("amd_iommu_0/mem_iommu_tlb_pte_hit/", 400),
            ("amd_iommu_0/mem_iommu_tlb_pte_mis/", 9000),
            ("amd_iommu_0/mem_iommu_tlb_pde_mis/", 9800),
            ("amd_iommu_0/mem_trans_total/", translations),
        ]))
    };
    assert_eq!([9400, 8900, 4000].map(with_translations), [Some(900.0), Some(890.0), None]);
}

#[test]
fn counts_of_a_whole_unit_are_left_out_when_other_devices_use_it() {
    let with_nics_translations = |translations| {
        misses_per_s(&run_of(&[
            ("amd_iommu_0/mem_iommu_tlb_pte_mis/", 5000),
            ("amd_iommu_0/mem_trans_total/", 10_000),
            ("amd_iommu_0/mem_trans_total,devid=0x9800,devid_mask=0xffff/", translations),
        ]))
    };
    // A filter that counts nothing does not work, and says nothing of other devices.
    assert_eq!([9900, 7000, 0].map(with_nics_translations), [Some(500.0), None, Some(500.0)]);
}

#[test]
fn the_goodput_is_never_set_against_a_unit_that_may_not_have_carried_it() {
    let two_pmus = DMAR.replace(",180,", ",30000000,");
    assert!(read(&two_pmus, GOODPUT).unwrap_err().to_string().contains("--stack"));

    let with_disks = |bytes: u64| {
        let stack = "IIO Stack 2 - PCIe0,Part0";
        read(&SAPPHIRE.replace(&format!("{stack},0,"), &format!("{stack},{bytes},")), GOODPUT)
    };
    assert_eq!(with_disks(20_000_000_000).unwrap().stack.unwrap(), "Socket1/IIO Stack 7 - PCIe3");
    assert!(with_disks(5_000_000_000).unwrap_err().to_string().contains("--stack"));
    for gbps in [10.0, 50.0] {
        assert_eq!(read(SAPPHIRE, Some(Gbps(gbps))).unwrap().metrics.iotlb_misses_per_mib, None);
    }
}

/// A trial's capture of four events at an interval of 1 s. Each sample has its overrun and its CPU time in
/// milliseconds, and 1,000 misses that the overrun inflates.
fn timed_samples(samples: &[(u32, u32)]) -> String {
    let (mut wall_ms, mut cpu_ms, mut text) = (0, 0, String::new());
    for (overrun_ms, used_ms) in samples {
        wall_ms += 1000 + overrun_ms + used_ms;
        cpu_ms += used_ms;
        text += &format!("# clock {} {cpu_ms}000000 1.000\n", f64::from(wall_ms) / 1000.0);
        text += "Socket,Name,Part,IB write,IB read,IOTLB Lookup,IOTLB Miss\n";
        text += &format!("Socket0,IIO Stack 1 - PCIe1,Part0,90000000,0,5000,{}\n", 1000 + overrun_ms);
    }
    text
}

#[test]
fn samples_in_which_pcm_iio_overslept_are_dropped_and_a_majority_of_them_is_refused() {
    // The first has no clock before it, and time spent programming counters is no overrun.
    let text = timed_samples(&[(500, 0), (0, 80), (200, 0), (0, 0)]);
    assert_eq!(misses_per_s(&text), Some(1000.0));
    assert!(warnings(&text).contains("waited for a CPU"));
    assert_eq!(pcm::read(text.as_bytes(), 4..7).unwrap().samples, 1);
    assert_eq!(pcm::read(text.as_bytes(), 1..13).unwrap().gaps, vec![4..8; 1]);

    let error = read(&timed_samples(&[(0, 0), (200, 0), (0, 0), (30, 0)]), None).unwrap_err();
    assert!(error.to_string().contains("2 of 3 samples"), "{error}");
}

/// Five samples of 40 events in 1 s, of which the last `late` are each late by `delay_ms` and have these bytes,
/// misses and reads. The others have 90,000,000 bytes, 1,000 misses and 2,000 reads.
fn with_short_delays(late: u32, delay_ms: u32, counts: [u32; 3]) -> String {
    let other_events = (0..37).map(|event| format!(",Event {event}")).join("");
    let sample = |index: u32| {
        let delays = index.saturating_sub(5 - late);
        let wall_ms = 1005 * index + delays * delay_ms;
        let values = if delays > 0 { counts } else { [90_000_000, 1000, 2000] }.iter().join(",");
        format!(
            "# clock {} 0 1.000\nSocket,Name,Part,IB write,IOTLB Miss,VT-d Mem Read{other_events}\n\
             Socket0,IIO Stack 1 - PCIe1,Part0,{values}{}\n",
            f64::from(wall_ms) / 1000.0,
            ",0".repeat(37)
        )
    };
    (0..=5).map(sample).collect()
}

#[test]
fn a_count_that_stands_out_is_refused_only_as_far_as_a_delay_explains_it() {
    // 10 ms on top of a slice of 25 ms add 40% to a sample.
    for (late, counts, pct) in [
        (1, [90_000_000, 1400, 2000], 8),
        (1, [90_000_000, 1000, 2800], 8),
        (4, [90_000_000, 1400, 2000], 32),
    ] {
        let error = read(&with_short_delays(late, 10, counts), None).unwrap_err();
        assert!(error.to_string().contains(&format!("may be {pct}% too high")), "{error}");
    }
    for (delay_ms, counts, mean) in [
        // The delay hit another event.
        (10, [90_000_000, 1000, 2000], 1000.0),
        // There was more traffic.
        (10, [126_000_000, 1400, 2800], 1080.0),
        // There were really more misses.
        (0, [90_000_000, 1400, 2000], 1080.0),
        (3, [90_000_000, 1400, 2000], 1080.0),
    ] {
        assert_eq!(misses_per_s(&with_short_delays(1, delay_ms, counts)), Some(mean));
    }
}

/// The Sapphire Rapids capture as a spreadsheet holds it, with every row as long as the header.
fn sheet() -> Vec<Vec<&'static str>> {
    let width = SAPPHIRE.lines().next().unwrap().split(',').count();
    SAPPHIRE.lines().map(|line| line.split(',').pad_using(width, |_| "").collect()).collect()
}

fn answer(text: &str) -> String {
    serde_json::to_string(&read(text, GOODPUT).unwrap()).unwrap()
}

#[test]
fn a_note_after_each_short_row_and_a_word_processors_dashes_change_nothing() {
    assert_eq!(answer(&SAPPHIRE.replace('\n', ",run A\n")), answer(SAPPHIRE));
    assert_eq!(answer(&SAPPHIRE.replacen("Stack 7  - ", "Stack\u{a0}7 \u{2013} ", 1)), answer(SAPPHIRE));
}

#[test]
fn counts_in_exponent_form_give_the_same_figures_and_few_digits_are_named() {
    let scientific = DMAR.replace(",64000000,", ",6.4000E+07,").replace("100.00", "1.0000E+02");
    assert_eq!(answer(&scientific), answer(DMAR));
    assert_eq!(answer(&scientific.replace(',', ";").replace('.', ",")), answer(DMAR));
    let rounded = DMAR.replace(",64000000,", ",6.4E+07,").replace(",2000000000,", ",2E+09,");
    assert_eq!(misses_per_s(&rounded), misses_per_s(DMAR));
    assert!(warnings(&rounded).contains("at most 2 digits"));
    assert_eq!(answer(&SAPPHIRE.replace(",2100000,", ",2.1000E+06,")), answer(SAPPHIRE));
}

#[test]
fn perfs_stamps_and_shares_may_lose_their_trailing_zeros() {
    let resaved = DMAR.replace(".000000000,", ",").replace(".500000000,", ".5,").replace("100.00", "100");
    assert_eq!(answer(&resaved), answer(DMAR));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn moved_and_added_columns_change_nothing(
        order in Just((0..sheet()[0].len()).collect_vec()).prop_shuffle(),
        place in 0..=sheet()[0].len(),
        note in prop::sample::select(vec!["checked", "", "run 2"]),
        delimiter in prop::sample::select(vec![",", ";", "\t"]),
    ) {
        let line = |(number, row): (usize, &Vec<&str>)| {
            let mut cells = order.iter().map(|cell| row[*cell]).collect_vec();
            cells.insert(place, if number == 0 { "Remarks" } else { note });
            cells.join(delimiter) + "\n"
        };
        let text: String = sheet().iter().enumerate().map(line).collect();
        prop_assert_eq!(answer(&text), answer(SAPPHIRE));
    }

    #[test]
    fn amds_intervals_give_the_true_rate_or_none_on_either_kernel(
        idle in 0..3usize,
        busy in prop::collection::vec(900_000..1_100_000u64, 1..30),
    ) {
        let counts = [vec![0; idle], busy.clone()].concat();
        let truth = counts.iter().sum::<u64>() as f64 / counts.len() as f64;
        let on_new_kernel = misses_per_s(&amd_intervals(running_totals(&counts)));
        let on_old_kernel = misses_per_s(&amd_intervals(counts));
        for found in [on_new_kernel, on_old_kernel] {
            prop_assert!(found.map_or(busy.len() < 8, |found| found == truth), "{found:?} for {truth}");
        }
    }
}
