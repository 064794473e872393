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
/// Each one's name and text.
pub const PRESETS: &[(&str, &str)] =
    presets!("icelake-200g", "icelake-100g", "icelake-100g-ice", "cascadelake-100g", "sandybridge-40g");

pub fn preset_text(name: &str) -> Option<&'static str> {
    PRESETS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, text)| *text)
}

/// What is wrong in a machine's file.
#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
pub struct Flaw {
    /// In bytes.
    pub place: Option<Range<usize>>,
    pub problem: String,
    pub cure: String,
}

impl From<toml::de::Error> for Flaw {
    fn from(error: toml::de::Error) -> Self {
        let problem = error.message().replace(" field ", " key ").replace("f64", "a number");
        if problem.starts_with("missing key") {
            // Its place is the section's, which may be in no line of this file.
            let cure =
                format!("add it, or take what is left out from a preset with base = \"{DEFAULT_PRESET}\"");
            return Self { place: None, problem, cure };
        }
        Self { place: error.span(), problem, cure: String::new() }
    }
}

impl Machine {
    pub fn parse(text: &str) -> Result<Self, Flaw> {
        Ok(Self::deserialize(Deserializer::from(with_base(text)?))?)
    }
}

fn with_base(text: &str) -> Result<Spanned<DeTable<'_>>, Flaw> {
    let mut table = DeTable::parse(text)?;
    let Some(name) = table.get_ref().get("base") else { return Ok(table) };
    let base = name.get_ref().as_str().and_then(preset_text).ok_or_else(|| Flaw {
        place: Some(name.span()),
        problem: "`base` names no preset".into(),
        cure: format!(
            "expected one of {}",
            PRESETS.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
        ),
    })?;
    let mut base = with_base(base)?.into_inner();
    // It would describe another machine.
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
