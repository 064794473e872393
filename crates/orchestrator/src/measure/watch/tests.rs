use proptest::prelude::*;

use super::*;

const MIB: u64 = 1 << 20;

fn nic(name: &str, unit: &str) -> WatchedDevice {
    WatchedDevice {
        name: name.into(),
        kind: DeviceKind::Nic,
        counter_name: name.into(),
        source: Source::Measured,
        is_pci: true,
        bypasses_iommu: false,
        iommu: Some(IommuMode::Lazy),
        counted_with: Some(unit.into()),
        counters: Ok(("perf".into(), Facts::new())),
    }
}

/// Each step has the MiB of `ens1` and of `ens2`. Each MiB of either makes 300 misses in `ens1`'s unit.
fn recorded(steps: &[(u64, u64)]) -> String {
    let mut text = String::new();
    let mut totals = (0, 0);
    for (index, (own, other)) in [(0, 0)].iter().chain(steps).enumerate() {
        totals = (totals.0 + own * MIB, totals.1 + other * MIB);
        let line = |name, bytes| format!("/proc/net/dev: {name}: {bytes} 9 0 0 0 0 0 0 0 0\n");
        let reading =
            format!("/proc/uptime:{index}.0 0\n{}{}", line("ens1", totals.0), line("ens2", totals.1));
        let count = |event, count| format!("1.0;{count};;dmar0/{event}/;1000000000;100.00;;\n");
        let sample = count("iotlb_lookup", (own + other) * 1000) + &count("iotlb_hit", (own + other) * 700);
        text += &Sections::write(&reading_section(index), &reading);
        text += &Sections::write(&sample_section(index, "ens1"), &sample);
    }
    text
}

fn observe(steps: &[(u64, u64)], unit_of_other: &str) -> Observed {
    let devices = vec![nic("ens1", "dmar0"), nic("ens2", unit_of_other)];
    let setup = WatchSetup { cpus: 2, steps: steps.len(), devices };
    Recording::read(&setup, &recorded(steps), 0).unwrap().observed(&setup.devices[0]).unwrap()
}

#[test]
fn misses_stay_empty_while_another_device_under_the_same_counters_is_busy() {
    let shared = observe(&[(100, 50), (100, 50), (100, 0)], "dmar0");
    assert_eq!(shared.iommu.iotlb_misses_per_mib, None);
    assert_eq!(shared.warnings, ["misses and M are left empty: ens2 is busy under the same counters"]);
    assert!(observe(&[(100, 50)], "dmar1").iommu.iotlb_misses_per_mib.is_some());
}

#[test]
fn misses_are_set_against_the_bytes_that_moved_during_their_sample() {
    let edge = |clock_s, mib| {
        let reading =
            format!("/proc/uptime:1 0\n{COUNTS_MARK}/proc/net/dev: ens1: {} 9 0 0 0 0 0 0 0 0", mib * MIB);
        format!("# clock {clock_s} 0 0.9\n{COUNTS_MARK}{reading}\n")
    };
    let sample = edge(7.0, 10) + "Socket,Name,\n" + &edge(7.5, 70);
    let (moved, length) = moved_while_sampled(&sample, "ens1").unwrap();
    assert_eq!((moved.rx_bytes, length), (60 * MIB, Seconds(0.5)));
    assert_eq!(moved_while_sampled(&edge(7.0, 10), "ens1"), None);

    // The step as a whole moved 100 MiB a second, and the sample 120, with 300 misses for each.
    let rates = Ok(IommuRates { misses: Some(EventRate(36_000.0)), ..IommuRates::default() });
    let whole = NicCounts { rx_bytes: 300 * MIB, ..moved };
    let step =
        Step { length: Seconds(3.0), moved: whole, sampled: (moved, length), rates, warnings: Vec::new() };
    assert_eq!(total(&[step]).unwrap().iommu.iotlb_misses_per_mib, Some(300.0));
}

#[test]
fn the_cost_of_tracing_is_not_taken_for_the_iommus() {
    let reading = |uptime, idle| format!("/proc/uptime:{uptime} 0\n/proc/stat:cpu  0 0 0 {idle} 0\n");
    let stacks = "500 do_idle\n100 __iommu_map net_rx_action\n100 perf_trace_map iommu_map\n300 memcpy\n";
    let parts =
        [("before", &*reading(1, 0)), ("after", &reading(3, 200)), ("event", "cycles"), ("stacks", stacks)];
    let counts = "6000;;iommu:map;1;100.00;;\n<not counted>;;iommu:unmap;0;0;;\n2000000000;ns;duration_time;1;100.00;;\n";
    let text = Sections::write(Deep::OUTPUT, &parts.map(|(name, text)| Sections::write(name, text)).concat())
        + &Sections::write(Deep::COUNTS, counts);
    let deep = Deep::read(&Sections::of(&text), 2, &[]).unwrap();
    assert_eq!((deep.maps_per_s, deep.unmaps_per_s), (Some(3000.0), None));
    assert_eq!([deep.iommu_cpu_pct, deep.iommu_cores, deep.tracing_cores], [25.0, 0.2, 0.2].map(Some));
}

proptest! {
    #![proptest_config(crate::base::testing::seeded())]

    #[test]
    fn a_neighbours_misses_never_count(steps in prop::collection::vec((1..1000_u64, prop_oneof![Just(0), 100..1000_u64]), 1..20)) {
        let observed = observe(&steps, "dmar0");
        let own: u64 = steps.iter().map(|(own, _)| own).sum();
        let undisturbed: u64 = steps.iter().filter(|(_, other)| *other == 0).map(|(own, _)| own).sum();
        prop_assert_eq!(observed.moved.rx_bytes, own * MIB);
        let misses = observed.iommu.iotlb_misses_per_mib.map(f64::round);
        prop_assert_eq!(misses, (2 * undisturbed >= own).then_some(300.0));
    }
}
