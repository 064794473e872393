//! A machine's TOML file, and the files that come with the program.

use std::ops::Range;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::Machine;

macro_rules! presets {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../../../presets/", $name, ".toml")))),*]
    };
}

pub const DEFAULT_PRESET: &str = "icelake-200g";
/// Each preset's name and text.
pub const PRESETS: &[(&str, &str)] = presets!(
    "icelake-200g",
    "icelake-100g",
    "icelake-100g-ice",
    "icelake-8362-100g",
    "cascadelake-100g",
    "sandybridge-40g",
    "qemu"
);

/// What any machine has unless its file or its base says otherwise.
const COMMON: &str = include_str!("../../../../presets/common.toml");

pub fn preset_text(name: &str) -> Option<&'static str> {
    PRESETS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, text)| *text)
}

/// What is wrong in a machine's file.
#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
pub struct MachineError {
    /// The bytes of the file to point at.
    pub span: Option<Range<usize>>,
    pub problem: String,
    pub cure: String,
}

impl From<toml::de::Error> for MachineError {
    fn from(error: toml::de::Error) -> Self {
        let problem = error.message().replace(" field ", " key ").replace("f64", "a number");
        if problem.starts_with("missing key") {
            // toml points at the section, which may come from the base and so be in no line of this file.
            let cure =
                format!("add it, or take what is left out from a preset with base = \"{DEFAULT_PRESET}\"");
            return Self { span: None, problem, cure };
        }
        Self { span: error.span(), problem, cure: String::new() }
    }
}

impl Machine {
    pub fn parse(text: &str) -> Result<Self, MachineError> {
        Ok(Self::deserialize(Deserializer::from(with_base(text)?))?)
    }
}

/// Parses a file, and fills in what it leaves out from the preset that its `base` names.
fn with_base(text: &str) -> Result<Spanned<DeTable<'_>>, MachineError> {
    let mut table = DeTable::parse(text)?;
    let Some(name) = table.get_ref().get("base") else {
        fill_in(table.get_mut(), DeTable::parse(COMMON)?.into_inner());
        return Ok(table);
    };
    let base = name.get_ref().as_str().and_then(preset_text).ok_or_else(|| MachineError {
        span: Some(name.span()),
        problem: "`base` names no preset".into(),
        cure: format!(
            "expected one of {}",
            PRESETS.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
        ),
    })?;
    let mut base = with_base(base)?.into_inner();
    // The base's description is of another machine.
    base.remove("description");
    fill_in(table.get_mut(), base);
    Ok(table)
}

fn fill_in<'a>(table: &mut DeTable<'a>, base: DeTable<'a>) {
    for (key, value) in base {
        match table.get_mut(&key).map(Spanned::get_mut) {
            None => _ = table.insert(key, value),
            Some(DeValue::Table(section)) => {
                if let DeValue::Table(base) = value.into_inner() {
                    fill_in(section, base);
                }
            }
            Some(_) => {}
        }
    }
}
