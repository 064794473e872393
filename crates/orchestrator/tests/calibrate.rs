//! `calibrate`, a machine's values as factors, and what a simulated figure says of its own error.
#![cfg(test)]

mod common;

use std::fs;

use common::{Row, assert_near, expect, in_repository, iommu_lab, number, rows};
use iommu_lab_sim::ErrorPct;
use tempfile::tempdir;

const HIDDEN: &str = "base = 'cascadelake-100g'
iommu.iotlb_entries = 64
latency = { rx_l0_ns = 110, rx_lm_ns = 260 }
network.in_flight_kib = 500
cycles.kib = 900";
const SWEEP: &str = "name = 'mine'\nruns = 1\n[sweep]\niommu = ['off', 'strict']\nmtu = [1500, 4000]\nflows = [2, 5, 10, 20, 40]";
const OTHER: &str = "name = 'other'\nruns = 1\n[set]\niommu = 'strict'\n[sweep]\nkernel = ['stock', 'fands']\nmtu = [2500, 9000]\nflows = [3, 8, 30]";

#[test]
fn a_fitted_machine_predicts_other_points_and_kernels_of_one_with_hidden_values() {
    let folder = tempdir().unwrap();
    let run = |status, line: &str| expect(status, &mut iommu_lab(&folder, line));
    for (name, text) in [("hidden.toml", HIDDEN), ("mine.toml", SWEEP), ("other.toml", OTHER)] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    run(0, "run mine.toml --testbed sim:hidden.toml --out mine");
    run(0, "calibrate mine --out fitted.toml")
        .says("latency.rx_lm_ns")
        .says("does not pin these down")
        .says("were left out");
    let file = fs::read_to_string(folder.path().join("fitted.toml")).unwrap();
    assert!(!file.contains("tx_lm_ns") && !file.contains("disk"), "no point bears on them:\n{file}");

    let [hidden, fitted] = ["hidden", "fitted"].map(|machine| {
        run(0, &format!("run other.toml --testbed sim:{machine}.toml --out {machine}"));
        rows(folder.path().join(machine).join("summary.csv"))
    });
    assert_eq!(fitted.len(), 12);
    for (truth, prediction) in hidden.iter().zip(&fitted) {
        assert_near(number(prediction, "throughput_gbps"), number(truth, "throughput_gbps"), 0.05);
        let is_within = prediction["kernel"] == "stock" && prediction["mtu"] == "2500";
        assert_eq!(prediction["extrapolation"].is_empty(), is_within, "{prediction:?}");
    }
    run(0, "run fands_flows --testbed sim:fitted.toml --set runs=1 --set flows=5")
        .says("an extrapolation in kernel");

    run(2, "calibrate mine --out fitted.toml").says("is not replaced");
    assert_eq!(fs::read_to_string(folder.path().join("fitted.toml")).unwrap(), file);
}

#[test]
fn a_machine_fitted_to_one_published_sweep_predicts_another() {
    let folder = tempdir().unwrap();
    let run = |line: &str| expect(0, &mut iommu_lab(&folder, line));
    fs::copy(in_repository("experiments/published/fast_and_safe.csv"), folder.path().join("paper.csv"))
        .unwrap();
    // This base is of another paper, and has seen neither sweep.
    run("calibrate paper.csv --where rx_ring=256 --base icelake-100g --out flows.toml").says("were left out");
    run("run fands_rings --testbed sim:flows.toml --set runs=1 --out rings");
    let predicted = rows(folder.path().join("rings/summary.csv"));
    let published = rows(in_repository("experiments/published/validation.csv"));
    let errors = published
        .iter()
        .filter(|row| row["experiment"] == "fands_rings" && row["iommu"] == "strict")
        .map(|row| {
            let is_it =
                |other: &&Row| ["iommu", "kernel", "rx_ring"].iter().all(|key| other[*key] == row[*key]);
            100.0
                * (number(predicted.iter().find(is_it).unwrap(), "throughput_gbps")
                    / number(row, "throughput_gbps")
                    - 1.0)
        });
    let ErrorPct { median, worst } = ErrorPct::of(errors).unwrap();
    println!("median {median}%, worst {worst}%");
    assert!(median < 10.0 && worst < 20.0, "{median} {worst}");
}

#[test]
fn throughput_alone_moves_a_base_whose_link_hides_every_cost() {
    let folder = tempdir().unwrap();
    let csv = "iommu,flows,link_gbps,throughput_gbps\noff,5,25,24.4\noff,8,25,24.4\noff,32,25,24.4\nstrict,5,25,20\nstrict,8,25,17.4\nstrict,32,25,10.5\n";
    fs::write(folder.path().join("data.csv"), csv).unwrap();
    expect(0, &mut iommu_lab(&folder, "calibrate data.csv --base cascadelake-100g --out slow.toml"))
        .says("does not say: cores=5");
    expect(
        0,
        &mut iommu_lab(
            &folder,
            "run fands_flows --testbed sim:slow.toml --set runs=1 --set kernel=stock --set iommu=strict --set flows=32 --out run",
        ),
    );
    assert_near(number(&rows(folder.path().join("run/summary.csv"))[0], "throughput_gbps"), 10.5, 0.1);
}

#[test]
fn data_that_no_one_machine_can_stand_for_is_refused_with_the_cure() {
    let folder = tempdir().unwrap();
    for (csv, words) in [
        (
            "iommu,flows,source,throughput_gbps\nlazy,1,emulated,1\nlazy,2,emulated,1\nlazy,3,emulated,1\n",
            "calibrate on hardware",
        ),
        ("flows,throughput_gbps\n1,10\n2,20\n3,30\n", "--column iommu="),
        ("iommu,flows,throughput_gbps\nlazy,1,10\nlazy,2,20\n", "needs 3 points"),
        ("iommu,ddio,throughput_gbps\nlazy,true,10\nlazy,false,20\noff,true,30\n", "--where ddio="),
        ("iommu,kernel,throughput_gbps\nlazy,old,10\nlazy,new,20\noff,old,30\n", "--where kernel="),
        (
            "iommu,workload,flows,throughput_gbps\nlazy,sockperf,1,1\nlazy,sockperf,2,2\nlazy,sockperf,3,3\n",
            "cannot run 3 of the 3",
        ),
    ] {
        fs::write(folder.path().join("data.csv"), csv).unwrap();
        expect(2, &mut iommu_lab(&folder, "calibrate data.csv --out machine.toml")).says(words);
        assert!(!folder.path().join("machine.toml").exists());
    }
}

#[test]
fn a_machines_value_is_a_factor_with_a_chart_and_is_marked_as_an_extrapolation() {
    let folder = tempdir().unwrap();
    let run = |status, line: &str| expect(status, &mut iommu_lab(&folder, line));
    let point = "run mtu_sweep --set runs=3 --set mtu=1500 --set iommu=off,lazy";
    run(0, &format!("{point} --set machine.iommu.iotlb_entries=64,512,4096 --out sizes"))
        .says("at 4 of 6 points it is an extrapolation in machine.iommu.iotlb_entries");
    let summary = rows(folder.path().join("sizes/summary.csv"));
    let misses: Vec<f64> = summary
        .iter()
        .filter(|row| row["iommu"] == "lazy")
        .map(|row| number(row, "iotlb_misses_per_mib"))
        .collect();
    assert!(misses.is_sorted_by(|more, fewer| more > fewer), "{misses:?}");

    let answer = run(0, "report sizes --json").json();
    let findings = answer["findings"].as_array().unwrap().iter().map(|finding| &finding["text"]);
    for text in findings.chain([&answer["headline"]]).map(|text| text.as_str().unwrap()) {
        assert!(
            !text.contains("95% interval") && (!text.contains("seeds") || text.contains("he simulator")),
            "{text}"
        );
    }
    assert!(
        answer["headline"]
            .as_str()
            .unwrap()
            .contains("error in throughput on the nearest checked points is median")
    );
    run(0, "export sizes --out charts --format svg");
    let charts = fs::read_dir(folder.path().join("charts"))
        .unwrap()
        .map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap());
    assert!({ charts }.any(|svg| svg.contains("machine.iommu.iotlb_entries") && svg.contains("4096")));
    run(
        0,
        &format!("{point} --set machine.cpu.ghz=2.0 --set machine.kernel.recycles_mappings=off --out words"),
    );
    run(2, &format!("{point} --set machine.iommu.iotlb_entrys=64"))
        .says("did you mean `iommu.iotlb_entries`");
}
