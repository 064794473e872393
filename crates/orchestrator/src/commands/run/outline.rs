//! What a run will do, for `--dry-run` and before it starts.

use anyhow::Result;
use iommu_lab_sim::{PRESETS, Scenario};
use iommu_lab_types::describe;
use itertools::Itertools;

use super::Run;
use crate::config::{SimulatedMachine, listed};
use crate::ui;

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
        let (trials, reboots) = (plan.trials().count(), plan.reboots());
        let (swept, held): (Vec<_>, Vec<_>) =
            experiment.factors.iter().partition(|(_, values)| values.len() > 1);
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
            ("together", experiment.together_text()),
            ("excluded", experiment.exclude_text()),
            ("constant", listed(held)),
            (
                "trials",
                format!(
                    "{trials} ({} points, {} runs each; {warmup} warm-up, {duration} {})",
                    plan.points.len(),
                    experiment.runs,
                    if self.simulated.is_some() { "simulated" } else { "measured" }
                ),
            ),
            ("reboots", if reboots > 0 { format!("{reboots} (the last restores)") } else { "0".into() }),
            ("boot order", order),
            ("expected time", format!("{}{guess}", ui::roughly(pace.expect(experiment, trials, reboots)))),
        ];
        ui::pairs(&lines.into_iter().filter(|(_, text)| !text.is_empty()).collect_vec())
    }
}
