//! Random maps, unmaps and DMA under each mechanism, checked against a plain page table.

use std::collections::{HashMap, VecDeque};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::machine::tests::preset;

const RINGS: usize = 3;
const MAX_MAPPINGS: usize = 100;

#[derive(Debug, Clone)]
enum Step {
    Map {
        ring: usize,
        pages: u32,
        count: usize,
    },
    Unmap {
        ring: usize,
        count: usize,
    },
    /// The device tries an address that it has been given at some time.
    Probe(prop::sample::Index),
    Wait {
        micros: u32,
    },
}

fn steps(sizes: &'static [u32]) -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        2 => (0..RINGS, prop::sample::select(sizes), 1..70usize)
            .prop_map(|(ring, pages, count)| Step::Map { ring, pages, count }),
        2 => (0..RINGS, 1..70usize).prop_map(|(ring, count)| Step::Unmap { ring, count }),
        3 => any::<prop::sample::Index>().prop_map(Step::Probe),
        1 => (1..6000u32).prop_map(|micros| Step::Wait { micros }),
    ];
    prop::collection::vec(step, 1..120)
}

/// The accesses that reached memory although it was unmapped.
#[derive(Default)]
struct StaleAccesses {
    count: usize,
    /// The longest that one came after the unmap.
    latest_ns: f64,
}

/// Fails if a mapped page translates wrongly, or an unmapped one to a frame that it never had.
fn play(machine: &str, mode: IommuMode, mechanism: Mechanism, steps: &[Step]) -> (StaleAccesses, Exposure) {
    let mut dma = Dma::new(&preset(machine), mode, mechanism, 2);
    let handles: Vec<RingHandle> =
        (0..RINGS).map(|ring| dma.add_ring(ring % 2, MAX_MAPPINGS as u32)).collect();
    let mut rings = vec![VecDeque::new(); RINGS];
    let mut mapped = HashMap::new();
    let mut unmapped = HashMap::new();
    let mut known = Vec::new();
    let mut stale = StaleAccesses::default();
    let ends = |mapping: Mapping| [mapping.page(0), mapping.page(mapping.pages - 1)];
    for step in steps {
        let mut probes = Vec::new();
        match *step {
            Step::Map { ring, pages, count } => {
                for _ in 0..count.min(MAX_MAPPINGS - rings[ring].len()) {
                    let mapping = dma.map(handles[ring], pages);
                    for page in (0..pages).map(|page| mapping.page(page)) {
                        assert_eq!(mapped.insert(page.iova, page.frame), None, "an address is in use twice");
                    }
                    rings[ring].push_back(mapping);
                    probes.extend(ends(mapping).map(|page| page.iova));
                }
                known.extend(&probes);
            }
            Step::Unmap { ring, count } => {
                let count = count.min(rings[ring].len());
                for mapping in rings[ring].drain(..count) {
                    dma.access(mapping);
                    dma.unmap(handles[ring], mapping);
                    for page in (0..mapping.pages).map(|page| mapping.page(page)) {
                        mapped.remove(&page.iova);
                        unmapped.insert(page.iova, (page.frame, dma.now()));
                    }
                    probes.extend(ends(mapping).map(|page| page.iova));
                }
                dma.end_batch(handles[ring]);
                probes.reverse();
            }
            Step::Probe(index) => probes.extend((!known.is_empty()).then(|| *index.get::<Iova>(&known))),
            Step::Wait { micros } => dma.pass(Nanos(f64::from(micros) * 1e3)),
        }
        for iova in probes {
            match (dma.translate(iova), mapped.get(&iova)) {
                (Some(reached), None) => {
                    let (frame, since) = unmapped[&iova];
                    assert_eq!(reached, frame);
                    stale.count += 1;
                    stale.latest_ns = stale.latest_ns.max(dma.now().0 - since.0);
                }
                (reached, frame) => assert_eq!(reached.as_ref(), frame),
            }
        }
    }
    assert_eq!(dma.faults, 0);
    (stale, dma.exposure().unwrap())
}

fn machines() -> impl Strategy<Value = &'static str> {
    prop::sample::select(&["icelake-200g", "cascadelake-100g", "sandybridge-40g"][..])
}

#[test]
fn in_lazy_mode_the_device_does_reach_what_was_unmapped() {
    let steps = [Step::Map { ring: 0, pages: 1, count: 1 }, Step::Unmap { ring: 0, count: 1 }];
    let (stale, _) = play("icelake-200g", IommuMode::Lazy, Mechanism::Stock, &steps);
    assert!(stale.count > 0);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn strict_mode_leaves_nothing_reachable(machine in machines(), steps in steps(&[1, 1, 2, 9, 512])) {
        for mechanism in [Mechanism::Stock, Mechanism::FastIova, Mechanism::FandsPreserve] {
            let (stale, exposure) = play(machine, IommuMode::Strict, mechanism, &steps);
            prop_assert_eq!((stale.count, exposure.peak_bytes, exposure.longest), (0, 0, Nanos(0.0)));
        }
    }

    #[test]
    fn batched_invalidation_leaves_nothing_reachable(machine in machines(), steps in steps(&[1, 1, 2, 9])) {
        use Mechanism::*;
        for mechanism in [Fands, FandsContiguous, Riommu, RiommuNoncoherent] {
            let (stale, exposure) = play(machine, IommuMode::Strict, mechanism, &steps);
            prop_assert_eq!((stale.count, exposure.peak_bytes, exposure.longest), (0, 0, Nanos(0.0)));
        }
    }

    #[test]
    fn lazy_mode_is_bounded_by_its_timer_and_its_queues(machine in machines(), steps in steps(&[1, 2, 9])) {
        let (stale, exposure) = play(machine, IommuMode::Lazy, Mechanism::Stock, &steps);
        let kernel = preset(machine).kernel;
        prop_assert!(stale.latest_ns <= exposure.longest.0);
        prop_assert!(exposure.longest.0 <= kernel.flush_timeout_ms.0 * 1e6);
        prop_assert!(exposure.peak_bytes <= u64::from(2 * kernel.flush_entries.0 * 9 * PAGE_BYTES));
    }

    #[test]
    fn lazy_hugepages_translate_rightly(steps in steps(&[1, 512])) {
        let (stale, exposure) = play("icelake-200g", IommuMode::Lazy, Mechanism::Hpa, &steps);
        prop_assert!(stale.latest_ns <= exposure.longest.0);
    }
}
