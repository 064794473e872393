//! What holds a point back, and the model of each regime.
#![allow(clippy::unwrap_used)]

use iommu_lab_model::{Candidate, CpuLoad, CpuWork, Estimate, fit_cpu};
use iommu_lab_types::{Gbps, IommuMode, Source};

fn busiest(pct: f64) -> CpuLoad {
    CpuLoad { mean_pct: Some(20.0), busiest_pct: Some(pct), ..CpuLoad::default() }
}

fn strict() -> Candidate {
    Candidate {
        iommu: Some(IommuMode::Strict),
        throughput: Some(Gbps(60.0)),
        link_goodput: Some(Gbps(94.0)),
        dut: busiest(40.0),
        ..Candidate::default()
    }
}

#[test]
fn each_bottleneck_is_named_with_its_evidence_and_none_without() {
    let (twin, rate) = (Some(Gbps(90.0)), |gbps| Some(Gbps(gbps)));
    for (point, name, evidence) in [
        (Candidate { requested: rate(61.0), ..strict() }, "offered", "98.4% of the offered rate"),
        (Candidate { link_goodput: rate(60.0), ..strict() }, "link", "100.0% of the link's goodput"),
        (Candidate { dut: busiest(99.0), untranslated: twin, ..strict() }, "cpu", "busiest core is 99%"),
        (Candidate { generator: busiest(100.0), ..strict() }, "generator", "generator's busiest core"),
        (
            Candidate { requested: rate(80.0), sent: rate(60.5), ..strict() },
            "generator",
            "60.50 of the 80 Gbps",
        ),
        (Candidate { untranslated: twin, ..strict() }, "translation", "33.3% below IOMMU off"),
        (Candidate { generator: busiest(100.0), untranslated: twin, ..strict() }, "translation", "40% busy"),
        (
            Candidate { dut: busiest(100.0), is_polling: true, ..strict() },
            "unknown",
            "the same point with iommu=off",
        ),
        (
            Candidate {
                untranslated: twin,
                change_from_twin: Some(Estimate::from_upper_end(-33.0, 4.0, 5)),
                ..strict()
            },
            "unknown",
            "too widely",
        ),
        (Candidate { untranslated: rate(61.0), ..strict() }, "unknown", "not translation"),
        (
            Candidate { untranslated: twin, dut: CpuLoad::default(), ..strict() },
            "unknown",
            "neither counts nor",
        ),
        (Candidate { untranslated: twin, source: Some(Source::Emulated), ..strict() }, "unknown", "software"),
    ] {
        let found = point.diagnose();
        assert!(found.limit == name.parse().ok() && found.evidence.contains(evidence), "{found:?}");
    }
}

#[test]
fn the_cpu_model_gives_the_clock_from_counted_cycles_and_the_cycles_from_a_known_clock() {
    let fitted = |is_counted: bool, clock_ghz| {
        let point = |(mode, bytes, cycles): (&str, f64, f64)| Candidate {
            throughput: Some(Gbps(8.0 * bytes * 2.0 * 3.1 / cycles)),
            dut: CpuLoad { mean_pct: Some(50.0), ..busiest(100.0) },
            work: CpuWork {
                mode: mode.into(),
                payload_bytes: Some(bytes),
                cycles_per_packet: is_counted.then_some(cycles),
                cores: Some(4.0),
                clock_ghz,
            },
            ..strict()
        };
        let points = [("a", 1448.0, 9000.0), ("a", 2948.0, 9000.0), ("b", 1448.0, 4000.0)].map(point);
        fit_cpu(&[&points[..], &[strict()]].concat()).unwrap()
    };
    let by_cycles = fitted(true, None).unwrap();
    assert!((by_cycles.clock_ghz.unwrap() - 3.1).abs() < 1e-9 && by_cycles.points.len() == 3);
    let cycles =
        fitted(false, Some(3.1)).unwrap().points.into_iter().map(|point| point.cycles_per_packet.round());
    assert_eq!(cycles.collect::<Vec<_>>(), [9000.0, 9000.0, 4000.0]);
    assert!(fitted(false, None).unwrap_err().contains("core_ghz") && fit_cpu(&[strict()]).is_none());
}
