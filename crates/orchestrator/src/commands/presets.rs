//! `iommu-lab presets`.

use anyhow::Result;
use iommu_lab_sim::{PRESETS, preset_text};
use itertools::Itertools;

use crate::base::ui;
use crate::cli::PresetsArgs;
use crate::config::{SimulatedMachine, unknown_preset};

pub fn run(args: &PresetsArgs) -> Result<()> {
    if let Some(name) = &args.name {
        let name = name.strip_prefix("sim:").unwrap_or(name);
        return ui::result(preset_text(name).ok_or_else(|| unknown_preset(name))?.trim_end());
    }
    let line = |name: &str| {
        SimulatedMachine::preset(name).map(|preset| (format!("sim:{name}"), preset.machine.description))
    };
    let lines: Vec<_> = PRESETS.iter().map(|(name, _)| line(name)).try_collect()?;
    ui::result(ui::pairs(&lines))
}
