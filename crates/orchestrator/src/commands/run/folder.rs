//! Which folder a run goes to: an earlier one that it may resume or extend, or a new one.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexMap;
use iommu_lab_types::{Facts, Source, Status};

use super::{Run, Start, plan_of};
use crate::base::error::bad_input;
use crate::base::ui;
use crate::plan::scheduler::Scheduler;
use crate::run::folder::{Claim, Manifest, RESULTS, RunFolder};
use crate::testbed::sim;

impl Run {
    fn results(&self) -> PathBuf {
        Path::new(RESULTS).join(&self.experiment.name)
    }

    /// Claims the folder of `--out`, or that of a run to resume, and makes sure that nothing is in the way.
    pub(super) fn find_earlier(&mut self, start: Start) -> Result<()> {
        match self.out.clone() {
            Some(out) => self.claim_out(&out, start),
            None if start == Start::Fresh => Ok(()),
            None => self.claim_newest(),
        }
    }

    /// Takes up the run in `path`, to resume or to extend it. Writes nothing.
    pub(super) fn take_up(&mut self, path: &Path, start: Start) -> Result<()> {
        if !RunFolder::exists(path) {
            return Err(bad_input(format!(
                "{} holds no run to extend; check the path, or leave --extend out",
                path.display()
            )));
        }
        let earlier = RunFolder::open(path)?;
        let changes = self.changes_from(&earlier.manifest);
        self.is_extension =
            start == Start::Extend && (!changes.is_empty() || earlier.manifest.is_only_merged());
        let new_labels = self.label_changes(&earlier.manifest);
        if self.is_extension {
            self.check_extension(&earlier)?;
            for change in new_labels {
                ui::warn(format_args!("{change}, and the trials of both count as runs of the same points"));
            }
        } else if !changes.is_empty()
            && new_labels.is_empty()
            && self.experiment.shard.is_none()
            && self.check_extension(&earlier).is_ok()
        {
            return Err(bad_input(format!(
                "the experiment has changed since {} began: {}. --extend keeps its trials and runs the rest; --fresh starts anew, and deletes nothing",
                path.display(),
                changes.join("; ")
            )));
        } else {
            refuse_to_mix(&earlier, "experiment", &changes)?;
        }
        refuse_to_mix(&earlier, "testbed", &self.simulation_changes(&earlier))?;
        self.experiment.repetitions.clone_from(&earlier.manifest.experiment.repetitions);

        let mut kept = earlier.trials()?;
        kept.retain(|trial| !self.retry_failed || trial.status == Status::Ok);
        if self.is_extension {
            self.plan_extension(&earlier.manifest, &mut kept);
        }
        self.scheduler = Scheduler::after(&self.experiment, &kept);
        self.plan = plan_of(&self.scheduler, self.simulated.is_some());
        if earlier.manifest.is_only_merged() && !self.is_extension && !self.plan.groups.is_empty() {
            return Err(bad_input(format!(
                "{} is a merged run; add --extend to run further trials into it",
                path.display()
            )));
        }
        self.folder = Some(earlier);
        Ok(())
    }

    /// Describes how the experiment and the labels differ from the earlier run's. Another commit is another run.
    fn changes_from(&self, earlier: &Manifest) -> Vec<String> {
        [self.experiment.changes_from(&earlier.experiment), self.label_changes(earlier)].concat()
    }

    fn label_changes(&self, earlier: &Manifest) -> Vec<String> {
        let mut changes = Vec::new();
        for (key, old) in &earlier.last_batch().labels {
            let new = self.labels.get(key).filter(|new| *new != old);
            changes.extend(new.map(|new| format!("the label {key} was {old}, is {new}")));
        }
        changes
    }

    fn claim_out(&mut self, out: &Path, start: Start) -> Result<()> {
        if !RunFolder::may_use(out) {
            return Err(bad_input(format!(
                "{} holds something other than a run; give --out a new or empty folder",
                out.display()
            )));
        }
        self.claim = Some(Claim::of(out)?);
        if start == Start::Fresh || (start == Start::Resume && !RunFolder::exists(out)) {
            return Ok(());
        }
        self.take_up(out, start)?;
        if let Some(earlier) = self.folder.as_mut().filter(|_| !self.is_extension) {
            earlier.set_question(&self.experiment)?;
            earlier.add_labels(&self.labels)?;
        }
        Ok(())
    }

    fn claim_newest(&mut self) -> Result<()> {
        // A quick simulation must not hide a lab's unfinished run.
        let is_alike = |source| (source == Source::Simulated) == self.simulated.is_some();
        // Nor must the other shards, which may be running beside this one.
        let is_of_this_shard = |path: &PathBuf| {
            RunFolder::open(path).ok().is_none_or(|run| {
                run.manifest.experiment.shard == self.experiment.shard && !run.manifest.is_only_merged()
            })
        };
        let Some(path) =
            RunFolder::newest_first(&self.results(), is_alike).into_iter().find(is_of_this_shard)
        else {
            return Ok(());
        };
        let newest = RunFolder::open(&path)?;
        if !self.retry_failed && !newest.is_unconcluded() && newest.is_complete()? {
            return Ok(());
        }
        let changes = self.changes_from(&newest.manifest);
        let changes = [changes, self.simulation_changes(&newest)].concat().join("; ");
        if changes.is_empty() {
            // It is read again under the claim, in case another run has just taken its place.
            return self.claim_out(&path, Start::Resume);
        }
        ui::alert(format_args!(
            "{} cannot be resumed, since the experiment has changed ({changes}); starting anew",
            path.display()
        ));
        Ok(())
    }

    /// Returns what differs in the testbed, as far as that is known without asking a host.
    fn simulation_changes(&self, earlier: &RunFolder) -> Vec<String> {
        match (earlier.manifest.source, &self.simulated) {
            (Source::Simulated, Some(machine)) => {
                self.testbed_changes(&earlier.manifest, &sim::facts(machine))
            }
            (Source::Simulated, None) => vec!["it was the simulator, and is two hosts".into()],
            (_, Some(_)) => vec!["it was two hosts, and is the simulator".into()],
            (_, None) => Vec::new(),
        }
    }

    pub(super) fn create_folder(&mut self, manifest: Manifest) -> Result<RunFolder> {
        let path = match (&self.out, &mut self.claim) {
            (Some(out), Some(claim)) if RunFolder::exists(out) => {
                ui::alert(format_args!("the earlier run is now {}", claim.move_aside()?.display()));
                // If the working directory was within it, a relative path has moved along.
                let has_stayed = fs::canonicalize(out).is_ok_and(|path| path == claim.path());
                if has_stayed { out.clone() } else { claim.path().to_owned() }
            }
            (Some(out), Some(_)) => out.clone(),
            _ => {
                let (path, claim) = Claim::timestamped(&self.results())?;
                self.claim = Some(claim);
                path
            }
        };
        RunFolder::create(path, manifest)
    }

    /// Returns the manifest of the run, or of its new batch, on a testbed with this source and these facts.
    pub(super) fn manifest(&self, source: Source, hosts: IndexMap<String, Facts>) -> Manifest {
        let planned_trials = self.scheduler.finished_trials() + self.trials_left();
        let manifest =
            Manifest::new(&self.experiment, &self.overrides, &self.invocation, planned_trials, source, hosts);
        Manifest { labels: self.labels.clone(), ..manifest }
    }
}

pub(super) fn refuse_to_mix(earlier: &RunFolder, what: &str, changes: &[String]) -> Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    let (path, changes) = (earlier.path.display(), changes.join("; "));
    Err(bad_input(format!(
        "the {what} has changed since {path} began: {changes}. --fresh starts anew, and deletes nothing"
    )))
}

pub(super) fn changed_facts(then: &IndexMap<String, Facts>, now: &IndexMap<String, Facts>) -> Vec<String> {
    let facts = then.iter().flat_map(|(host, facts)| facts.iter().map(move |(name, old)| (host, name, old)));
    let change = |(host, name, old): (&String, &String, &String)| {
        let new = now.get(host).and_then(|facts| facts.get(name)).map_or("unknown", String::as_str);
        // Runs without the fact `nic_pause` noted the NIC's own pause setting, in force or not.
        let has_pause_fact = |hosts: &IndexMap<String, Facts>| {
            hosts.get(host).is_some_and(|facts| facts.contains_key("nic_pause"))
        };
        if name == "nic_settings" && has_pause_fact(now) && !has_pause_fact(then) {
            let is_other = |setting: &&str| !setting.starts_with("pause=");
            if old.split(' ').filter(is_other).eq(new.split(' ').filter(is_other)) {
                return None;
            }
        }
        if new == old { None } else { Some(format!("the {host}'s {name} was `{old}`, is `{new}`")) }
    };
    facts.filter_map(change).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dut(facts: &[(&str, &str)]) -> IndexMap<String, Facts> {
        let facts = facts.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned()));
        [("dut".to_owned(), facts.collect())].into()
    }

    #[test]
    fn a_run_that_took_hidden_pause_frames_for_off_is_resumed_on_the_same_hosts() {
        let then = dut(&[("nic_settings", "mtu=1500 pause=false queues=4")]);
        let hidden = ("nic_pause", "not shown by the driver");
        let same = dut(&[("nic_settings", "mtu=1500 queues=4"), hidden, ("virtual_machine", "kvm")]);
        assert_eq!(changed_facts(&then, &same), [""; 0]);
        assert_eq!(changed_facts(&then, &dut(&[("nic_settings", "mtu=9000 queues=4"), hidden])).len(), 1);
        assert_eq!(changed_facts(&then, &dut(&[("nic_settings", "mtu=1500 pause=true queues=4")])).len(), 1);
    }
}
