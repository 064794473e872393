//! What users stored with a release must open, whole, in every later one.
#![allow(clippy::unwrap_used, clippy::panic)]

mod common;

use std::process::Command;

use common::{expect, in_repository, iommu_lab, rows};
use tempfile::TempDir;

const RUNS: &str = "crates/orchestrator/tests/formats/9d025b0/runs";

fn copy_of_the_runs() -> TempDir {
    let folder = TempDir::new().unwrap();
    expect(0, Command::new("cp").arg("-rT").arg(in_repository(RUNS)).arg(folder.path()));
    folder
}

#[test]
fn every_cell_of_a_released_run_is_rebuilt_from_its_trials() {
    let folder = copy_of_the_runs();
    for run in ["iperf2", "iperf3", "udp", "redis", "pcm-iio", "perf-amd", "guests", "simulator"] {
        let table = folder.path().join(run).join("trials.csv");
        let stored = rows(&table);
        std::fs::remove_file(&table).unwrap();
        expect(0, &mut iommu_lab(&folder, &format!("report {run}"))).says("report.html");

        let rebuilt = rows(&table);
        assert!(!stored.is_empty() && rebuilt.len() == stored.len(), "{run}");
        for (stored, rebuilt) in stored.iter().zip(&rebuilt) {
            for (column, cell) in stored {
                assert_eq!(rebuilt.get(column), Some(cell), "{column} of {run}");
            }
        }
    }
}

#[test]
fn a_released_run_that_was_killed_keeps_its_finished_trial() {
    let folder = copy_of_the_runs();
    expect(0, &mut iommu_lab(&folder, "report killed")).says("is unfinished");
    let trials = rows(folder.path().join("killed/trials.csv"));
    assert_eq!(trials.len(), 1);
    assert_eq!([&trials[0]["status"], &trials[0]["mtu"]], ["ok", "4000"]);
}
