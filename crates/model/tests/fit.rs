//! Fits to synthetic points, whose constants are known.
#![allow(clippy::unwrap_used)]

use iommu_lab_model::{Candidate, Ceiling, CpuLoad, Request, fit};
use iommu_lab_types::{Direction, Gbps, IommuMode, Nanos, Source, Value};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::RngSeed;

fn point(m: f64, gbps: f64) -> Candidate {
    Candidate {
        label: format!("m={m}"),
        throughput: Some(Gbps(gbps)),
        mem_reads_per_page: Some(m),
        ..Candidate::default()
    }
}

fn points(l0: f64, lm: f64) -> Vec<Candidate> {
    [1.0, 1.5, 2.2, 3.0, 4.5].map(|m| point(m, 8.0 * 4096.0 / (l0 + m * lm))).to_vec()
}

fn refusal(candidates: &[Candidate]) -> String {
    fit(candidates, 4096.0, Request::Relative).unwrap_err().cause
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn both_methods_recover_the_constants(l0 in 1.0..500.0, lm in 5.0..500.0) {
        for request in [Request::Relative, Request::TwoPoint] {
            let fit = fit(&points(l0, lm), 4096.0, request).unwrap();
            prop_assert!((fit.l0_ns.0 - l0).abs() < 1e-3 && (fit.lm_ns.0 - lm).abs() < 1e-3, "{fit:?}");
        }
    }

    #[test]
    fn no_other_constants_fit_better(
        data in prop::collection::vec((0.0..10.0, 1.0..200.0), 3..8), l0 in 0.0..2000.0, lm in 0.0..500.0,
    ) {
        let candidates: Vec<_> = data.iter().map(|(m, gbps)| point(*m, *gbps)).collect();
        let Ok(fit) = fit(&candidates, 4096.0, Request::Relative) else { return Ok(()) };
        let loss = |ceiling: Ceiling| data.iter().map(|(m, gbps)| (ceiling.predict(*m).0 / gbps - 1.0).powi(2)).sum::<f64>();
        let other = Ceiling { page_bytes: 4096.0, l0: Nanos(l0), lm: Nanos(lm) };
        prop_assert!(fit.l0_ns.0 >= 0.0 && fit.lm_ns.0 >= 0.0);
        prop_assert!(loss(fit.ceiling()) <= loss(other) + 1e-9);
    }
}

#[test]
fn the_intervals_hold_the_truth_about_95_times_in_100() {
    let mut runner = proptest::test_runner::TestRunner::deterministic();
    // Twelve uniform draws add up to nearly a normal one; this has a deviation of 2%.
    let mut noise =
        || (0..12).map(|_| (-0.01f64..0.01).new_tree(&mut runner).unwrap().current()).sum::<f64>();
    let mut held = [0, 0];
    for _ in 0..400 {
        let mut noisy = points(150.0, 120.0);
        noisy
            .iter_mut()
            .for_each(|point| point.throughput = point.throughput.map(|gbps| Gbps(gbps.0 * (1.0 + noise()))));
        let fit = fit(&noisy, 4096.0, Request::Relative).unwrap();
        for (held, ([low, high], truth)) in
            held.iter_mut().zip([(fit.l0_interval_ns.unwrap(), 150.0), (fit.lm_interval_ns.unwrap(), 120.0)])
        {
            *held += i32::from((low..=high).contains(&truth));
        }
    }
    assert!(held.iter().all(|held| (368..=392).contains(held)), "{held:?} of 400");
}

#[test]
fn points_that_something_else_held_back_are_named_and_left_out() {
    let slow = point(0.2, 97.5);
    let others = [
        (Candidate { link_goodput: Some(Gbps(100.0)), ..slow.clone() }, "the link's goodput"),
        (Candidate { offered: Some(Gbps(100.0)), ..slow.clone() }, "the offered rate"),
        (Candidate { untranslated: Some(Gbps(90.0)), ..slow.clone() }, "IOMMU off"),
        (
            Candidate { dut: CpuLoad { mean_pct: Some(95.0), ..CpuLoad::default() }, ..slow.clone() },
            "cpu_pct",
        ),
        (
            Candidate { dut: CpuLoad { busiest_pct: Some(99.0), ..CpuLoad::default() }, ..slow.clone() },
            "cpu_max_core_pct",
        ),
        (
            Candidate { generator: CpuLoad { is_tool_limited: true, ..CpuLoad::default() }, ..slow.clone() },
            "tool-limited",
        ),
        (Candidate { iommu: Some(IommuMode::Passthrough), ..slow.clone() }, "baseline"),
        (Candidate { source: Some(Source::Emulated), ..slow.clone() }, "emulated"),
        (Candidate { direction: Some(Direction::Both), ..slow.clone() }, "Rx and Tx"),
        (
            Candidate { mem_reads_per_page: None, iotlb_misses_per_page: Some(1.0), ..slow },
            "no mem_reads_per_page",
        ),
    ];
    for (other, reason) in others {
        let fit = fit(&[points(80.0, 200.0), vec![other]].concat(), 4096.0, Request::Relative).unwrap();
        assert_eq!((fit.points_used, fit.l0_ns.0.round()), (5, 80.0));
        assert!(fit.excluded[0].reason.contains(reason), "{:?}", fit.excluded);
    }
}

#[test]
fn data_that_cannot_support_a_fit_is_refused() {
    assert!(refusal(&points(80.0, 200.0)[..2]).contains("it takes 3; sweep"));
    assert!(refusal(&[point(2.0, 60.0), point(2.02, 59.0), point(2.05, 61.0)]).contains("hardly varies"));
    let mut mixed = points(80.0, 200.0);
    mixed.iter_mut().for_each(|point| point.direction = Some(Direction::Rx));
    mixed[0].direction = Some(Direction::Tx);
    assert!(refusal(&mixed).contains("--where direction"));
    let steep = [point(1.0, 100.0), point(2.0, 20.0), point(3.0, 15.0)];
    assert!(fit(&steep, 4096.0, Request::TwoPoint).unwrap_err().cause.contains("negative"));
}

#[test]
fn misses_that_stand_in_for_m_and_simulated_points_are_flagged() {
    let mut candidates = points(80.0, 200.0);
    for point in &mut candidates {
        point.iotlb_misses_per_page = point.mem_reads_per_page.take();
        point.source = Some(Source::Simulated);
    }
    let warnings = fit(&candidates, 4096.0, Request::Relative).unwrap().warnings.join("\n");
    assert!(warnings.contains("stand in for M") && warnings.contains("circular"), "{warnings}");
}

#[test]
fn points_of_two_machines_are_refused_and_of_two_kernels_flagged() {
    let differing_in = |name: &str| {
        let mut candidates = points(80.0, 200.0);
        for (index, point) in candidates.iter_mut().enumerate() {
            point.apparatus.insert(name.into(), Value::Bool(index == 0));
        }
        candidates
    };
    assert!(refusal(&differing_in("cpu")).contains("--where cpu="));
    let warnings = fit(&differing_in("kernel"), 4096.0, Request::Relative).unwrap().warnings.concat();
    assert!(warnings.contains("--by kernel") && !warnings.contains("l0 = 0"), "{warnings}");
}
