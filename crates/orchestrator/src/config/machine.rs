//! What `--testbed sim:...` names: a preset, or a user's file like one.

use std::path::Path;

use anyhow::Result;
use iommu_lab_sim::{DEFAULT_PRESET, Machine, MachineError, PRESETS, Scenario, preset_text};
use iommu_lab_types::{Settings, catalogue};
use itertools::Itertools;

use super::Experiment;
use super::document::Document;
use crate::base::diagnostic::Diagnostic;
use crate::base::error::bad_input;
use crate::factor;

const DEFAULTS: &str = "defaults";

#[derive(Debug, Clone)]
pub struct SimulatedMachine {
    /// The preset's name, or the file's without its folder.
    pub name: String,
    pub machine: Machine,
}

impl SimulatedMachine {
    /// Returns the machine that an experiment runs on where there is no testbed.
    pub fn for_experiment(experiment: &Experiment) -> Result<Self> {
        Self::preset(experiment.simulator.as_deref().unwrap_or(DEFAULT_PRESET))
    }

    /// Loads the machine that `--testbed` names.
    /// Returns `None` if the argument is neither `sim` nor `sim:` with a preset or a file.
    pub fn named_by(argument: &str) -> Option<Result<Self>> {
        let name = if argument == "sim" { DEFAULT_PRESET } else { argument.strip_prefix("sim:")? };
        let is_file = preset_text(name).is_none() && (Path::new(name).exists() || name.contains(['.', '/']));
        Some(if is_file { Self::load(Path::new(name)) } else { Self::preset(name) })
    }

    pub fn preset(name: &str) -> Result<Self> {
        let text = preset_text(name).ok_or_else(|| unknown_preset(name))?;
        Self::parse(name.to_lowercase(), &Document::new(name, text))
    }

    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(path.file_name().unwrap_or_default().display().to_string(), &Document::read(path)?)
    }

    /// Whether a file that `--testbed` names describes a machine, and no hosts.
    pub fn is_described_by(path: &Path) -> Result<bool> {
        let document = Document::read(path)?;
        let entries = document.entries()?;
        let has = |keys: [&str; 2]| entries.iter().any(|entry| keys.contains(&entry.key.as_str()));
        Ok(has(["base", "cycles"]) && !has(["dut", "generator"]))
    }

    pub fn parse(name: String, document: &Document) -> Result<Self> {
        let entries = document.entries()?;
        let section = entries.iter().find(|entry| entry.key == DEFAULTS);
        let mut defaults = Settings::new();
        for entry in section.map(|section| section.table_as_written()).transpose()?.into_iter().flatten() {
            let factor = catalogue::factor(&entry.key)
                .ok_or_else(|| entry.bad_key(Diagnostic::unknown("factor", &entry.key, &factor::keys())))?;
            defaults.insert(entry.key.clone(), entry.accept(factor.kind)?);
        }
        let mut machine =
            Machine::parse(document.text()).map_err(|MachineError { span, problem, cure }| {
                document.error_at(span, Diagnostic::new(problem, cure))
            })?;
        machine.defaults.extend(defaults.clone());
        Scenario::of(&machine, &defaults).map_err(|reason| {
            let diagnostic = Diagnostic::new(reason, format!("change it under [{DEFAULTS}]"));
            match section {
                Some(section) => section.bad_key(diagnostic),
                None => document.error_at(None, diagnostic),
            }
        })?;
        Ok(Self { name, machine })
    }
}

pub fn unknown_preset(name: &str) -> anyhow::Error {
    let Diagnostic { problem, cure } =
        Diagnostic::unknown("preset", name, &PRESETS.iter().map(|(name, _)| name).collect_vec());
    bad_input(format!("{problem}; {cure}"))
}
