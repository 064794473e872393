//! What a run will do, for `--dry-run` and before it starts.

use anyhow::Result;
use iommu_lab_sim::{PRESETS, Scenario};
use iommu_lab_types::{column, describe};
use itertools::Itertools;

use super::Run;
use crate::base::ui;
use crate::config::{SimulatedMachine, listed};

const MAX_LISTED_BOOTS: usize = 20;

impl Run {
    pub(super) fn dry_run(&self) -> Result<()> {
        if let Some(SimulatedMachine { machine, .. }) = &self.simulated {
            let objections = self.plan.points.iter().filter_map(|point| Scenario::of(machine, point).err());
            objections.for_each(|reason| ui::warn(format_args!("unsupported: {reason}")));
        }
        self.suggest_preset();
        ui::result(self.outline())
    }

    /// A paper's experiment names the tuning of its own machine, which another preset lacks.
    pub(super) fn suggest_preset(&self) {
        let fits = |it: &SimulatedMachine| {
            self.plan.points.iter().any(|point| Scenario::of(&it.machine, point).is_ok())
        };
        if self.simulated.as_ref().is_none_or(fits) {
            return;
        }
        if let Some(preset) =
            PRESETS.iter().filter_map(|(name, _)| SimulatedMachine::preset(name).ok()).find(fits)
        {
            ui::note(format_args!(
                "this machine has no point of the experiment; --testbed sim:{} has",
                preset.name
            ));
        }
    }

    pub(super) fn outline(&self) -> String {
        let Self { experiment, plan, pace, .. } = self;
        let (trials, reboots) = (self.trials_left(), plan.reboots());
        let is_searched = |key: &String| experiment.search.is_some() && key == column::RATE_GBPS;
        let (swept, held): (Vec<_>, Vec<_>) = experiment
            .factors
            .iter()
            .filter(|(key, _)| !is_searched(key))
            .partition(|(_, values)| values.len() > 1);
        let [warmup, duration] = [experiment.warmup(), experiment.duration()].map(humantime::format_duration);
        let mut boots = plan
            .groups
            .iter()
            .filter(|group| !group.reboots.is_empty())
            .map(|group| describe(&group.boot))
            .filter(|boot| !boot.is_empty());
        let order = boots.by_ref().take(MAX_LISTED_BOOTS).join("; ") + boots.next().map_or("", |_| "; ...");
        let guess =
            if reboots > 0 { format!(", at {} a reboot", ui::roughly(pace.reboot)) } else { String::new() };
        let search = experiment.search.iter().map(|search| {
            let rates = listed(experiment.factors.iter().filter(|(key, _)| is_searched(key)));
            format!("the highest of {rates} of which {}% arrives, by bisection", search.delivered_pct)
        });
        // With several boots, only a further boot narrows an interval.
        let more_runs = (experiment.most_runs() - experiment.runs) as usize;
        let most = trials + trials / experiment.runs as usize * more_runs;
        let most_reboots =
            reboots + if experiment.boots > 1 { reboots / experiment.boots as usize * more_runs } else { 0 };
        let precision = experiment.precision_pct.map(|pct| {
            let time = ui::roughly(pace.expect(experiment, most, most_reboots));
            format!(
                "more runs until within ±{pct}%, up to {} a point: at most {most} trials and {time}",
                experiment.most_runs()
            )
        });
        let lines = [
            ("experiment", experiment.name.clone()),
            (
                "testbed",
                self.simulated
                    .as_ref()
                    .map(|it| format!("the simulator, as {}", it.name))
                    .unwrap_or_default(),
            ),
            ("sweep", listed(swept)),
            ("search", search.collect()),
            ("together", experiment.together_text()),
            ("excluded", experiment.exclude_text()),
            ("constant", listed(held)),
            (
                "trials",
                format!(
                    "{trials} ({} points, {} runs {}; {warmup} warm-up, {duration} {})",
                    self.scheduler.lines(),
                    experiment.runs,
                    if experiment.search.is_some() { "at each rate tried" } else { "each" },
                    if self.simulated.is_some() { "simulated" } else { "measured" }
                ),
            ),
            ("precision", precision.unwrap_or_default()),
            ("reboots", if reboots > 0 { format!("{reboots} (the last restores)") } else { "0".into() }),
            ("boot order", order),
            ("expected time", format!("{}{guess}", ui::roughly(pace.expect(experiment, trials, reboots)))),
        ];
        ui::pairs(&lines.into_iter().filter(|(_, text)| !text.is_empty()).collect_vec())
    }
}
