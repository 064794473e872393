//! `--extend`: takes up an earlier run with a larger experiment.

use anyhow::Result;
use indexmap::IndexMap;
use iommu_lab_types::{Facts, TrialRecord};

use super::Run;
use super::folder::changed_facts;
use crate::base::error::bad_input;
use crate::base::ui;
use crate::plan::PointIndex;
use crate::plan::repetition::repetitions;
use crate::run::folder::{Manifest, RunFolder};
use crate::testbed::sim;

impl Run {
    /// Refuses an experiment that cannot keep the earlier run's trials.
    pub(super) fn check_extension(&self, earlier: &RunFolder) -> Result<()> {
        let path = earlier.path.display();
        if let Some(key) = earlier.manifest.merge.iter().flat_map(|merge| &merge.factors).next() {
            return Err(bad_input(format!(
                "{path} was merged with `--factor {key}`, which no experiment can set; extend one of its runs, and merge them again"
            )));
        }
        let obstacles = self.experiment.obstacles_to_extending(&earlier.manifest.experiment);
        if obstacles.is_empty() {
            return Ok(());
        }
        Err(bad_input(format!(
            "{path} cannot be extended, since its trials would not be those of this experiment: {}. Put that back, or give --out another folder",
            obstacles.join("; ")
        )))
    }

    /// Gives the kept trials their places in the larger sweep, and has their baselines measured again where hosts can drift.
    pub(super) fn plan_extension(&mut self, earlier: &Manifest, kept: &mut [TrialRecord]) {
        let index = PointIndex::of(&self.experiment.points());
        for trial in kept.iter_mut() {
            trial.point = index.find(&trial.requested).map_or(trial.point, |point| point + 1);
        }
        let has_other_model = self.simulated.as_ref().map(sim::facts).is_some_and(|now| {
            earlier.all_batches().iter().any(|batch| sim::is_other_revision(&batch.hosts, &now))
        });
        if has_other_model {
            ui::warn(
                "some kept trials are of an earlier revision of the simulator, and count as those of another testbed",
            );
        }
        if self.simulated.is_none() || has_other_model {
            self.experiment.repetitions = repetitions(&self.experiment, kept);
        }
    }

    /// Returns how the testbed differs from the earlier run's. A merged run may be extended on any of its testbeds.
    pub(super) fn testbed_changes(&self, earlier: &Manifest, now: &IndexMap<String, Facts>) -> Vec<String> {
        let batches = if self.is_extension {
            earlier.all_batches()
        } else {
            std::slice::from_ref(earlier.last_batch())
        };
        // Another revision of the simulator is another testbed, whose trials are never pooled with this one's.
        batches
            .iter()
            .map(|batch| {
                if self.is_extension && sim::is_other_revision(&batch.hosts, now) {
                    Vec::new()
                } else {
                    changed_facts(&batch.hosts, now)
                }
            })
            .min_by_key(Vec::len)
            .unwrap_or_default()
    }

    /// Writes the larger experiment to the folder, with the batch that its new trials will join.
    pub(super) fn commit_extension(&mut self, mut batch: Manifest) -> Result<()> {
        let has_trials = !self.plan.groups.is_empty();
        let Some(folder) = &mut self.folder else { return Ok(()) };
        let mut labels = folder.manifest.last_batch().labels.clone();
        labels.extend(batch.labels);
        batch.labels = labels;
        folder.extend(batch, has_trials)?;
        self.is_extension = false;
        // The tables on file say that the run is finished.
        let tables = folder.tables()?;
        folder.write_tables(&tables.dataset, &tables.summary)
    }
}
