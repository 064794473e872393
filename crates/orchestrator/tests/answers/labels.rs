//! A bottleneck, an interval, a fit or a claim of protection says no more than the rows show.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::common::{assert_near, number};
use crate::{Desk, repeated};

/// Three points on the curve of l0 = 100 ns and lm = 200 ns, and one more with M = 4 and these cells.
fn sweep(columns: &str, cells: &str) -> String {
    let row = |m: f64, cells: &str| format!("strict,{m},{m},{},{cells}\n", 32768.0 / (100.0 + 200.0 * m));
    // One fit takes one direction.
    let blank = cells.split(',').map(|cell| if ["rx", "tx"].contains(&cell) { cell } else { "" }).join(",");
    let rows = [1.0, 2.0, 3.0].map(|m| row(m, &blank)).concat();
    format!("iommu,step,mem_reads_per_page,throughput_gbps,{columns}\n{rows}{}", row(4.0, cells))
}

/// Why the last point of such a sweep is left out of the fit; empty if it is fitted.
fn exclusion(columns: &str, cells: &str) -> String {
    let fit = Desk::with(&[("d.csv", &sweep(columns, cells))]).run(0, "fit-model d.csv --json").json();
    fit["excluded"][0]["reason"].as_str().unwrap_or_default().to_owned()
}

#[track_caller]
fn assert_exclusions(columns: &str, cases: &[(&str, &str)]) {
    for (cells, expected) in cases {
        let reason = exclusion(columns, cells);
        assert!(reason.contains(expected) && reason.is_empty() == expected.is_empty(), "{cells}: `{reason}`");
    }
}

#[test]
fn full_cores_are_the_limit_only_if_they_carry_a_real_share_of_the_flows() {
    assert_exclusions(
        "cpu_pct,cpu_max_core_pct,flows,queues,cpu_full_cores",
        &[
            ("33,96,384,63,", ""),
            ("33,96,384,63,2", ""),
            ("33,96,384,63,16", "CPU-bound"),
            ("33,96,4,63,", "CPU-bound"),
            ("33,96,384,4,", "CPU-bound"),
            // One core does half of all the work.
            ("3,99,384,63,1", "CPU-bound"),
            // Too little is known to say that the others are idle.
            ("90,99,384,63,", "CPU-bound"),
            (",96,384,63,", "CPU-bound"),
            ("33,96,,,", "CPU-bound"),
        ],
    );
    assert_exclusions(
        "generator_cpu_max_core_pct,flows,queues,generator_cpu_full_cores",
        &[("99,384,63,", ""), ("99,384,63,1", ""), ("99,384,63,20", "generator"), ("99,2,63,", "generator")],
    );
    let csv = repeated(
        "iommu,cpu_pct,cpu_max_core_pct,flows,queues",
        &[("off,30,50,384,63", 180.0), ("strict,33,96,384,63", 120.0)],
    );
    Desk::with(&[("d.csv", &csv)])
        .report("d.csv")
        .says("the limit is translation")
        .says("about 5% of the flows");
}

#[test]
fn a_sender_that_spins_is_no_evidence_of_a_limit_on_its_own_host() {
    assert_exclusions(
        "workload,rate_gbps,pacing,direction,cpu_pct,generator_cpu_max_core_pct,tool_limited,tool_thread_pct,generator_tool_thread_pct",
        &[
            ("iperf2,100,,rx,30,100,true,20,100", ""),
            ("iperf2,100,tool,tx,100,30,true,100,20", ""),
            ("iperf2,100,tool,rx,100,100,false,20,100", "CPU-bound"),
            ("iperf2,100,tool,rx,30,100,true,95,100", "tool-limited"),
            ("iperf2,100,tool,tx,100,100,false,100,20", "generator"),
            ("iperf2,100,kernel,tx,100,30,false,20,20", "CPU-bound"),
            ("iperf2,,,rx,30,100,false,20,50", "generator"),
            ("iperf3,100,,rx,30,100,false,20,50", "generator"),
        ],
    );
}

#[test]
fn foreign_load_and_runs_without_a_figure_are_left_out_of_the_fit_and_named() {
    assert_exclusions("foreign_load", &[("true", "foreign load"), ("false", "")]);

    let spoilt = "strict,1,9,NaN,\nstrict,2,nan,5,\nNaN,NaN,NaN,NaN,\n";
    let desk = Desk::with(&[("d.csv", &(sweep("note", "") + spoilt))]);
    let ran = desk.run(0, "fit-model d.csv --json");
    let fit =
        ran.says("lines 6, 8: `throughput_gbps` is NaN").says("lines 7, 8: `mem_reads_per_page`").json();
    assert_near(fit["lm_ns"].as_f64().unwrap(), 200.0, 1e-6);
    let left_out =
        json!({ "point": "iommu=strict step=1, run 2", "reason": "that run has no throughput_gbps" });
    assert!(fit["excluded"].as_array().unwrap().contains(&left_out), "{fit}");

    let csv = "mtu,cores,cpu_pct,cycles_per_packet,foreign_load,throughput_gbps\n\
               1500,1,100,3475.2,false,10\n3000,1,100,3475.2,true,9\n";
    let ran = Desk::with(&[("d.csv", csv)]).run(0, "fit-model d.csv --model cpu --json");
    assert_near(
        ran.says("during its runs): mtu=3000").json()["cpu_model"]["clock_ghz"].as_f64().unwrap(),
        3.0,
        1e-6,
    );
}

#[test]
fn the_cpu_model_mixes_no_machines_and_calls_no_sum_of_clocks_a_cores() {
    let csv =
        "cpu,mtu,cpu_pct,cycles_per_packet,throughput_gbps\nold,1500,100,3475.2,40\nnew,1500,100,3475.2,80\n";
    let desk = Desk::with(&[("d.csv", csv)]);
    desk.run(1, "fit-model d.csv --model cpu").says("different machines");
    desk.run(0, "fit-model d.csv --model cpu --where cpu=old").says("12.00 GHz over all cores in use");
}

#[test]
fn the_scheduler_and_the_report_agree_on_a_run_that_was_resumed_in_another_boot() {
    let desk = Desk::with(&[]);
    let line = "run mtu_sweep --set iommu=off --set mtu=1500 --set runs=6 --set precision=2% --out run";
    desk.run(0, line);
    let reach = |boots: [&str; 2]| {
        desk.edit_trials("run", |trial| {
            let repeat = trial["repeat"].as_u64().unwrap() as usize;
            trial["metrics"]["throughput_gbps"] = json!([99.4, 100.2, 99.6, 100.5, 99.9, 100.7][repeat - 1]);
            trial["boot_id"] = json!(boots[usize::from(repeat > 3)]);
        });
        desk.run(0, line).says("is finished");
        desk.report("run");
        let row = desk.rows("run/summary.csv").remove(0);
        assert_eq!(row["cautions"], "");
        number(&row, "throughput_gbps_ci_high") - number(&row, "throughput_gbps")
    };
    assert_eq!(reach(["first", "first"]), reach(["first", "second"]));
    for input in ["run", "run/trials.csv", "run/summary.csv"] {
        assert!(!desk.report(input).says("only because the run was resumed").stdout.contains("not within"));
    }
}

#[test]
fn the_best_setting_claims_only_the_protection_that_it_has() {
    let exposed = [("strict,stock,0", 50.0), ("strict,hpa,40960", 90.0)];
    let rings = |other: &str| [(format!("{other},256"), 50.0), (format!("{other},512"), 90.0)];
    let by_ring = |columns: &str, other: &str| {
        let points = rings(other);
        repeated(
            &format!("{columns},rx_ring"),
            &points.iter().map(|(it, gbps)| (&it[..], *gbps)).collect_vec(),
        )
    };
    for (csv, claim) in [
        (
            repeated("iommu,kernel,exposure_kib", &exposed),
            "reach a whole 2 MiB page while any part of it is in use or in a pool; up to 40960 KiB",
        ),
        (by_ring("iommu,workload", "strict,testpmd"), "whole buffer pool is mapped once"),
        (by_ring("iommu,dpdk_driver", "passthrough,vfio-pci"), "whole buffer pool is mapped once"),
        (by_ring("iommu", "strict"), "can still reach any pages that its driver keeps mapped"),
        (by_ring("iommu", "passthrough"), "There is no protection"),
    ] {
        assert!(
            !Desk::with(&[("d.csv", &csv)])
                .report("d.csv")
                .says(claim)
                .stdout
                .contains("closed at each unmap")
        );
    }
}

#[test]
fn the_report_on_a_virtual_machine_says_that_the_hypervisor_still_translates() {
    let desk = Desk::with(&[]);
    desk.run(0, "run mtu_sweep --set iommu=off --set mtu=1500,9000 --set runs=2 --out run");
    desk.edit_trials("run", |trial| {
        (trial["source"], trial["details"]) = (json!("measured"), json!({}));
        trial["metrics"] = json!({ "throughput_gbps": 40 + trial["point"].as_u64().unwrap() });
    });
    let with_facts = |dut: Value| {
        desk.edit("run/run.json", |run| {
            (run["source"], run["hosts"]) = (json!("measured"), json!({ "dut": dut }))
        });
        ["run", "run/trials.csv"].map(|input| desk.report(input))
    };
    for page in with_facts(json!({ "hostname": "dut" })) {
        assert!(!page.says("real hardware").stdout.contains("hypervisor"));
    }
    for page in with_facts(json!({ "virtual_machine": "kvm", "swiotlb": "in use" })) {
        page.says("a virtual machine (kvm)")
            .says("only what the guest's virtual IOMMU adds")
            .says("bounce buffers");
        for claim in ["real hardware", "nothing is translated", "There is no protection"] {
            assert!(!page.stdout.contains(claim), "{claim}");
        }
    }
}
