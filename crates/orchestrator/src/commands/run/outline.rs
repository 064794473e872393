//! What a run will do, for `--dry-run` and before it starts.

use anyhow::Result;
use iommu_lab_analysis::words;
use iommu_lab_sim::{PRESETS, Scenario};
use iommu_lab_types::{IommuMode, KernelVariant, ModeSwitch, Value, column, describe};
use itertools::Itertools;

use super::Run;
use crate::base::ui;
use crate::config::{SimulatedMachine, listed};
use crate::run::events::{Event, Format};
use crate::testbed::{Choice, Lab};

const MAX_LISTED_BOOTS: usize = 20;

impl Run {
    pub(super) fn dry_run(&self, choice: Option<&Choice>) -> Result<()> {
        if let Some(SimulatedMachine { machine, .. }) = &self.simulated {
            let reasons = self.plan.points.iter().filter_map(|point| Scenario::of(machine, point).err());
            reasons.for_each(|reason| ui::warn(format_args!("unsupported: {reason}")));
        } else {
            self.warn_of_missing_lazy_mode(choice);
        }
        self.suggest_preset();
        self.announce_plan();
        if self.format == Format::Text { ui::result(self.outline()) } else { Ok(()) }
    }

    /// The preflight refuses these points too, but only once the user has built the kernel and has the hosts.
    fn warn_of_missing_lazy_mode(&self, choice: Option<&Choice>) {
        let is_users_own = |kernel: &KernelVariant| match choice {
            Some(Choice::Lab(Lab::File(config))) => config.kernels.contains_key(&kernel.to_string()),
            _ => false,
        };
        let lazy = self
            .plan
            .points
            .iter()
            .filter(|point| point.get(column::IOMMU).and_then(Value::as_name) == Some(IommuMode::Lazy));
        let kernels = lazy.filter_map(|point| point.get(column::KERNEL)?.as_name::<KernelVariant>());
        for kernel in kernels.filter(|kernel| kernel.is_strict_only() && !is_users_own(kernel)).unique() {
            ui::warn(format_args!(
                "unsupported: kernel={kernel} has no lazy mode; leave those points out with `exclude`"
            ));
        }
    }

    pub(super) fn announce_plan(&self) {
        let [trials, reboots] = [self.trials_left(), self.plan.reboots()];
        self.format.emit(&Event::Plan {
            experiment: &self.experiment.name,
            shard: self.experiment.shard,
            points: self.scheduler.lines(),
            trials,
            kept_trials: self.scheduler.finished_trials(),
            reboots,
            expected_s: self.estimates.expect(&self.experiment, trials, reboots).as_secs(),
        });
    }

    /// Says how many trials an earlier run has, and how many of those to come measure its points again.
    fn kept_text(&self) -> Option<String> {
        let kept = Some(self.scheduler.finished_trials()).filter(|kept| *kept > 0)?;
        let repeated = self.plan.trials().filter(|trial| trial.repeat > self.experiment.most_runs());
        Some(match repeated.count() {
            count if count == 0 || self.experiment.repetitions.is_empty() => words::count(kept, "trial"),
            count => format!(
                "{}; {count} of the new ones measure a kept point again, beside what it is compared with",
                words::count(kept, "trial")
            ),
        })
    }

    /// Names a preset that can run the experiment, if the chosen machine cannot. A paper's experiment names the
    /// tuning of its own machine, which other presets lack.
    pub(super) fn suggest_preset(&self) {
        let fits = |simulated: &SimulatedMachine| {
            self.plan.points.iter().any(|point| Scenario::of(&simulated.machine, point).is_ok())
        };
        if self.simulated.as_ref().is_none_or(fits) {
            return;
        }
        let names =
            self.experiment.simulator.as_deref().into_iter().chain(PRESETS.iter().map(|(name, _)| *name));
        if let Some(preset) = names.filter_map(|name| SimulatedMachine::preset(name).ok()).find(fits) {
            ui::alert(format_args!("this experiment needs --testbed sim:{}", preset.name));
        }
    }

    pub(super) fn outline(&self) -> String {
        let Self { experiment, plan, estimates, .. } = self;
        let trials = self.trials_left();
        let reboots = plan.reboots();
        let (swept, held): (Vec<_>, Vec<_>) = experiment
            .factors
            .iter()
            .filter(|(key, _)| !self.is_searched(key))
            .partition(|(_, values)| values.len() > 1);
        let simulator = self.simulated.as_ref().map(|machine| format!("the simulator, as {}", machine.name));
        let mut expected_time = ui::roughly(estimates.expect(experiment, trials, reboots));
        if reboots > 0 {
            expected_time += &format!(", at {} a reboot", ui::roughly(estimates.reboot));
        }
        let lines = [
            ("experiment", experiment.name.clone()),
            ("testbed", simulator.unwrap_or_default()),
            ("sweep", listed(swept)),
            ("search", self.search_text().unwrap_or_default()),
            ("together", experiment.together_text()),
            ("excluded", experiment.exclude_text()),
            ("constant", listed(held)),
            ("shard", experiment.shard.iter().join("")),
            ("trials", self.trials_text()),
            ("kept", self.kept_text().unwrap_or_default()),
            ("precision", self.precision_text().unwrap_or_default()),
            ("switch", self.switch_text().unwrap_or_default()),
            ("reboots", if reboots > 0 { format!("{reboots} (the last restores)") } else { "0".into() }),
            ("boot order", self.boot_order()),
            ("expected time", expected_time),
        ];
        ui::pairs(&lines.into_iter().filter(|(_, text)| !text.is_empty()).collect_vec())
    }

    fn is_searched(&self, key: &str) -> bool {
        self.experiment.search.is_some() && key == column::RATE_GBPS
    }

    fn search_text(&self) -> Option<String> {
        let search = self.experiment.search.as_ref()?;
        let rates = listed(self.experiment.factors.iter().filter(|(key, _)| self.is_searched(key)));
        Some(format!("the highest of {rates} of which {}% arrives, by bisection", search.delivered_pct))
    }

    fn trials_text(&self) -> String {
        let experiment = &self.experiment;
        format!(
            "{} ({}, {} {}; {} warm-up, {} {})",
            self.trials_left(),
            words::count(self.scheduler.lines(), "point"),
            words::count(experiment.runs as usize, "run"),
            if experiment.search.is_some() { "at each rate tried" } else { "each" },
            humantime::format_duration(experiment.warmup()),
            humantime::format_duration(experiment.duration()),
            if self.simulated.is_some() { "simulated" } else { "measured" }
        )
    }

    /// Says how long the run takes at most, if `precision` can add runs to it.
    fn precision_text(&self) -> Option<String> {
        let experiment = &self.experiment;
        let pct = experiment.precision_pct?;
        let more_runs = (experiment.most_runs() - experiment.runs) as usize;
        let trials = self.trials_left();
        let most_trials = trials + trials / experiment.runs as usize * more_runs;
        let mut most_reboots = self.plan.reboots();
        // With several boots, only a further boot narrows an interval.
        if experiment.boots > 1 {
            most_reboots += most_reboots / experiment.boots as usize * more_runs;
        }
        let time = ui::roughly(self.estimates.expect(experiment, most_trials, most_reboots));
        Some(format!(
            "more runs until within ±{pct}%, up to {} a point: at most {most_trials} trials and {time}",
            experiment.most_runs()
        ))
    }

    fn switch_text(&self) -> Option<String> {
        let modes = self.experiment.factors.get(column::IOMMU)?;
        if self.plan.switch == ModeSwitch::Boot || self.simulated.is_some() {
            return None;
        }
        let has_off = modes.iter().any(|mode| mode.as_name() == Some(IommuMode::Off));
        Some(format!("live, through sysfs{}", if has_off { "; iommu=off still takes a boot" } else { "" }))
    }

    fn boot_order(&self) -> String {
        let rebooting = self.plan.groups.iter().filter(|group| !group.reboots.is_empty());
        let mut boots = rebooting.map(|group| describe(&group.boot)).filter(|boot| !boot.is_empty());
        let mut order = boots.by_ref().take(MAX_LISTED_BOOTS).join("; ");
        if boots.next().is_some() {
            order += "; ...";
        }
        order
    }
}
