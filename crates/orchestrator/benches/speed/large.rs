//! `report` and `compare` on 100,000 trials, against an earlier release on the same folder.

use std::fs;
use std::path::Path;
use std::process::Command;

use iommu_lab_types::{TrialRecord, Value, column, describe};
use itertools::Itertools;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::common::recompute::{read_record, trial_folders};
use crate::common::rows;
use crate::{Bench, Cost, cost, seconds, show};

/// One hundred trials, of twenty points.
const EXPERIMENT: &str = "name = 'large'\nruns = 5\nwarmup = 0\nduration = 2\n[set]\nlro = false\nflows = 384\n\
    [sweep]\ntx_ring = [1001]\niommu = ['off', 'strict']\nmtu = { from = 1500, to = 8700, step = 800 }";
const POINTS: usize = 20;
const FIRST_RING: u32 = 1001;
const RINGS: u32 = 1000;
const TRIALS: usize = 100_000;
const ROUNDS: usize = 3;

pub fn measure(bench: &Bench) {
    let earlier = bench.earlier_release.as_ref().unwrap();
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("large.toml"), EXPERIMENT).unwrap();
    seconds(&mut bench.iommu_lab(&folder, "run large.toml --testbed sim --out run"));
    repeat_for_each_ring(&folder.path().join("run"));
    seconds(&mut bench.iommu_lab(&folder, "report run"));
    assert_eq!(rows(folder.path().join("run/summary.csv")).len(), POINTS * RINGS as usize);

    for line in ["report run", "compare run run"] {
        let cost_of = |program: &Path| cost(Command::new(program).current_dir(&folder).args(line.split(' ')));
        // The two take turns, so that a change in the machine's speed meets both.
        let (own, theirs): (Vec<Cost>, Vec<Cost>) =
            (0..ROUNDS).map(|_| (cost_of(&bench.binary), cost_of(earlier))).unzip();
        let [own, theirs] = [own, theirs].map(|costs| median_cost(&costs));
        let against = "the earlier release";
        show(
            line,
            (own.seconds, "s"),
            (against, theirs.seconds),
            ("half", own.seconds <= theirs.seconds / 2.0),
        );
        let is_met = own.megabytes <= theirs.megabytes / 3.0;
        show("its memory", (own.megabytes, "MB"), (against, theirs.megabytes), ("a third", is_met));
    }
}

/// Copies each trial to further values of `tx_ring`, since simulating them all would take twenty minutes.
fn repeat_for_each_ring(run: &Path) {
    for original in trial_folders(run) {
        let stored = read_record(&original);
        let mut record: TrialRecord = serde_json::from_value(stored.clone()).unwrap();
        for ring in FIRST_RING + 1..FIRST_RING + RINGS {
            record.point += POINTS;
            record.requested.insert(column::TX_RING.into(), Value::from(ring));
            record.observed.insert(column::TX_RING.into(), Value::from(ring));
            record.id = trial_id(&record);
            let mut copy = serde_json::to_value(&record).unwrap();
            copy["run_id"] = stored["run_id"].clone();
            let folder = original.with_file_name(&record.id);
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join("trial.json"), serde_json::to_string_pretty(&copy).unwrap()).unwrap();
        }
    }
    let file = run.join("run.json");
    let mut manifest: serde_json::Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    manifest["experiment"]["factors"][column::TX_RING] = (FIRST_RING..FIRST_RING + RINGS).collect();
    manifest["planned_trials"] = json!(TRIALS);
    fs::write(file, manifest.to_string()).unwrap();
}

/// Returns the id that a run with seed 0 gives this trial. A run counts no trial with another id.
fn trial_id(record: &TrialRecord) -> String {
    let settings = describe(record.requested.iter().sorted_by_key(|(key, _)| *key));
    let digest = Sha256::digest(format!("0 {} {settings}", record.repeat));
    digest.iter().take(8).map(|byte| format!("{byte:02x}")).collect()
}

fn median_cost(costs: &[Cost]) -> Cost {
    let median = |figure: fn(&Cost) -> f64| iommu_lab_model::median(costs.iter().map(figure)).unwrap();
    Cost { seconds: median(|cost| cost.seconds), megabytes: median(|cost| cost.megabytes) }
}
