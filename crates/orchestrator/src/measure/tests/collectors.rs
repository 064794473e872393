//! What the collectors' raw files give.

use iommu_lab_types::IommuMode;

use super::*;

/// A trial in which perf counted these misses in each second, and twice as many reads.
fn with_perf(misses: [u64; STEPS]) -> Trial {
    let sample = |(second, misses): (usize, u64)| {
        let line = |event, count| format!("{second}.000000000;{count};;dmar0/{event}/;1000000000;100.00;;\n");
        line("iotlb_miss", misses) + &line("iommu_mrds", 2 * misses)
    };
    // The last sample ends after the window.
    let samples: String = (1..).zip(misses.into_iter().chain([999_999])).map(sample).collect();
    let mut trial = Trial::tcp().on_dut(|counts| counts.collector_lines = 2).with_collector("perf");
    trial.setup.dut.iommu = Some(IommuMode::Strict);
    trial.with_file("dut.collector.csv", &samples)
}

/// A trial with these Gbps in its steps, and 1,000 misses for each Gbit. pcm-iio prints a sample at the end
/// of each step, and oversleeps in the step of the index `late`.
fn with_pcm_iio(gbps: &[f64], late: usize) -> Trial {
    let sample = |(index, gbps): (usize, &f64)| {
        let clock = index as f64 + if index > late { 0.5 } else { 0.0 };
        format!(
            "# clock {clock} 0 1.000\nSocket,Name,Part,IB write,IB read,IOTLB Lookup,IOTLB Miss\n\
             Socket0,IIO Stack 1 - PCIe1,Part0,{:.0},0,9000,{:.0}\n",
            gbps * 130e6,
            gbps * 1000.0
        )
    };
    // The very first sample serves only for its clock.
    let samples: String = [&1.0].into_iter().chain(gbps).enumerate().map(sample).collect();
    let mut trial = Trial::tcp().with_collector("pcm-iio").with_file("dut.collector.csv", &samples);
    let step = |gbps: &f64| Counts {
        sockets: vec![((gbps * GIGABIT as f64 / 2.0) as u64, 0); 2],
        nic_rx: ((gbps * 130e6) as u64, (gbps * 100e3) as u64),
        collector_lines: 3,
        ..Counts::default()
    };
    trial.dut.steps = gbps.iter().map(step).collect();
    trial.dut.steps[0].collector_lines += 3;
    trial.generator.steps.resize(gbps.len(), trial.generator.steps[0].clone());
    trial
}

/// A trial with a trace of two seconds, in which the NIC received this many packets for 600,000 maps.
fn with_tracepoints(packets: u64) -> Trial {
    let nic = |packets| format!("eth0: 0 {packets} 0 0 0 0 0 0 0 0\n");
    let mut trace = Sections::write("nic", &(nic(0) + &nic(packets)));
    for event in ["map", "unmap"] {
        trace += &format!("\n@@ {event}.open\n10.0\n@@ {event}.close\n12.0\n@@ {event}\nentries: 600000");
    }
    with_perf([1000; STEPS]).with_collector("tracepoints").with_file("dut.tracepoints.txt", &trace)
}

#[test]
fn misses_and_m_are_those_of_the_windows_own_samples() {
    let figures = with_perf([250_000, 250_000, 500_000, 1_000_000]).accepted();
    // 500,000 misses and 1,000,000 reads for 250,000,000 bytes.
    figures.assert_has(&[
        ("iotlb_misses_per_s", 500_000.0),
        ("iotlb_misses_per_mib", 2097.152),
        ("mem_reads_per_page", 16.384),
    ]);
    assert_eq!([&figures.details["counters"], &figures.details["m_source"]], ["perf", "hardware_reads"]);
    assert_eq!(figures.series("iotlb_misses_per_s"), [250_000.0, 250_000.0, 500_000.0, 1_000_000.0]);
}

#[test]
fn counters_that_are_silent_or_ended_early_give_no_misses_and_the_trial_stands() {
    with_perf([0; STEPS]).accepted().assert_lacks("iotlb_misses_per_s", "although the IOMMU is strict");
    let mut ended = with_perf([1000; STEPS]);
    ended.dut.extra = |_| Sections::write("ended", "collector 1");
    let figures = ended.accepted();
    figures.assert_lacks("iotlb_misses_per_s", "perf ended before the window did");
    assert!(!figures.files.text(file_names::SERIES).contains("misses"));
}

#[test]
fn the_samples_that_are_kept_must_have_had_the_windows_goodput() {
    let misses_per_mib = 1000.0 * 1024.0 * 1024.0 / GIGABIT as f64;
    let steady = with_pcm_iio(&[1.0; 10], 4).accepted();
    steady.assert_has(&[("iotlb_misses_per_mib", misses_per_mib)]);
    assert!(steady.warnings.iter().any(|warning| warning.contains("waited for a CPU")));

    for (gbps_while_late, difference) in [(0.5, "5.3% higher"), (1.5, "4.8% lower")] {
        let mut gbps = [1.0; 10];
        gbps[4] = gbps_while_late;
        with_pcm_iio(&gbps, 4).accepted().assert_lacks("iotlb_misses_per_mib", difference);
    }
    with_pcm_iio(&[1.0; 2], 1).accepted().assert_lacks("iotlb_misses_per_mib", "no second of traffic");
}

#[test]
fn running_totals_are_told_from_the_whole_capture_for_each_step_of_the_series() {
    // Late in so long a window, the samples near a step differ too little to look like running totals.
    let steps = 80;
    let event = "amd_iommu_0/mem_iommu_tlb_pte_mis/";
    let sample =
        |second: usize| format!("{second}.000000000;{};;{event};1000000000;100.00;;\n", 1000 * second);
    let samples: String = (1..=steps).map(sample).collect();
    let trial = Trial::tcp().on_dut(|counts| counts.collector_lines = 1);
    let mut trial = trial.with_collector("perf").with_file("dut.collector.csv", &samples);
    for host in [&mut trial.dut, &mut trial.generator] {
        host.steps.resize(steps, host.steps[0].clone());
    }
    assert_eq!(trial.accepted().series("iotlb_misses_per_s"), vec![1000.0; steps]);
}

#[test]
fn a_lighter_load_gives_the_windows_rates_and_under_half_of_it_gives_nothing() {
    // The window had 199,000 packets a second, and the trace 150,000.
    let figures = with_tracepoints(300_000).accepted();
    figures.assert_has(&[
        ("maps_per_packet", 2.0),
        ("maps_per_s", 398_000.0),
        ("iotlb_misses_per_s", 1000.0),
    ]);
    with_tracepoints(190_000).accepted().assert_lacks("maps_per_s", "the traffic fell by more than half");
}

#[test]
fn a_collector_that_failed_leaves_its_cause_whatever_its_file_holds() {
    let mut trial = with_tracepoints(300_000);
    trial.setup.collectors[1].failure = Some("no tracefs".into());
    trial.accepted().assert_lacks("maps_per_s", "the columns of `tracepoints` are left empty: no tracefs");
}
