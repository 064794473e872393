//! Reads an experiment file.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use iommu_lab_types::did_you_mean;
use itertools::Itertools;

use super::document::{Document, Entry};
use super::experiment::{SCHEDULE, listed_twice, unknown_factor};
use super::{Experiment, Overrides};
use crate::factor::{self, Complaint, Kind, RESET};
use crate::trouble::bad_input;

macro_rules! bundled {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../../../experiments/", $name, ".toml")))),*]
    };
}

pub const BUNDLED: &[(&str, &str)] = bundled!(
    "fands_flows",
    "fands_rings",
    "mtu_sweep",
    "riommu_modes",
    "wall_dpdk",
    "wall_drops",
    "wall_hugepage_rate",
    "wall_hugepages",
    "wall_lro",
    "wall_mtu",
    "wall_nics",
    "wall_rate",
    "wall_shuffling",
    "wall_tso"
);
const OTHER_KEYS: [&str; 5] = ["name", "description", RESET, "set", "sweep"];

/// Loads a file, or the bundled experiment of that name.
pub fn load(path: &Path, overrides: &Overrides) -> Result<Experiment> {
    if path.exists() && !path.is_dir() {
        return parse(&Document::read(path)?, overrides);
    }
    bundled(path, overrides)
}

/// Whatever files of that name there are.
pub fn bundled(path: &Path, overrides: &Overrides) -> Result<Experiment> {
    if let Some((name, text)) = BUNDLED.iter().find(|(name, _)| path == Path::new(name)) {
        return parse(&Document::new(name, *text), overrides);
    }
    let names = BUNDLED.iter().map(|(name, _)| *name).collect_vec();
    let hint = match did_you_mean(&path.file_stem().unwrap_or_default().to_string_lossy(), &names) {
        Some(name) => format!("did you mean the bundled experiment `{name}`?"),
        None => format!("the bundled experiments are {}", names.join(", ")),
    };
    Err(bad_input(format!("there is no experiment file {}; {hint}", path.display())))
}

fn parse(document: &Document, overrides: &Overrides) -> Result<Experiment> {
    let mut experiment = Experiment::default();
    let mut entries = document.entries()?;
    let mut factors = Vec::new();
    for entry in &entries {
        match entry.key.as_str() {
            "name" => experiment.name = entry.accept(Kind::Name)?.to_string(),
            "description" => experiment.description = entry.text()?,
            RESET => add_factor(&mut experiment, entry, false)?,
            section @ ("set" | "sweep") => {
                for factor in flattened(entry)? {
                    add_factor(&mut experiment, &factor, section == "sweep")?;
                    factors.push(factor);
                }
            }
            key => {
                let (_, kind) = SCHEDULE
                    .iter()
                    .find(|(name, _)| *name == key)
                    .ok_or_else(|| entry.bad_key(unknown_key(key)))?;
                experiment.schedule(key, &entry.accept(*kind)?);
            }
        }
    }
    if experiment.name.is_empty() {
        return Err(document.mistake(
            None,
            Complaint::new("the experiment has no name", "add name = \"my_sweep\" at the top"),
        ));
    }
    experiment.apply(overrides)?;
    entries.append(&mut factors);
    experiment.check().map_err(|(key, complaint)| {
        match entries.iter().find(|entry| entry.key == key && overrides.set.is_empty()) {
            Some(entry) => entry.bad_key(complaint),
            None => document.mistake(None, complaint),
        }
    })?;
    Ok(experiment)
}

/// A section's entries. TOML reads `generator.mtu = 1500` as a table within it.
fn flattened<'a>(section: &Entry<'a>) -> Result<Vec<Entry<'a>>> {
    let mut flat = Vec::new();
    for entry in section.table()? {
        if !entry.is_table() || factor::find(&entry.key).is_some() {
            flat.push(entry);
            continue;
        }
        for mut inner in flattened(&entry)? {
            inner.key = format!("{}.{}", entry.key, inner.key);
            flat.push(inner);
        }
    }
    Ok(flat)
}

fn add_factor(experiment: &mut Experiment, entry: &Entry<'_>, is_swept: bool) -> Result<()> {
    let key = &entry.key;
    let factor = factor::find(key).ok_or_else(|| entry.bad_key(unknown_factor(key)))?;
    if entry.is_list() && !is_swept {
        return Err(entry.bad_value(Complaint::new(
            format!("`{key}` takes one value here"),
            "a list belongs under [sweep]",
        )));
    }
    let (mut values, mut seen) = (Vec::new(), HashSet::new());
    for item in entry.items() {
        let value = item.accept(factor.kind)?;
        if !seen.insert(value.to_string()) {
            return Err(item.bad_value(listed_twice(&value)));
        }
        values.push(value);
    }
    if values.is_empty() {
        return Err(entry.bad_value(Complaint::new(
            format!("`{key}` has no values"),
            "give at least one, or remove the line",
        )));
    }
    match experiment.factors.insert(key.clone(), values) {
        Some(_) => Err(entry.bad_key(Complaint::new(
            format!("`{key}` is given twice"),
            "keep it under either [set] or [sweep]",
        ))),
        None => Ok(()),
    }
}

fn unknown_key(key: &str) -> Complaint {
    if factor::find(key).is_some() {
        return Complaint::new(
            format!("the factor `{key}` is outside a section"),
            "put it under [set] or [sweep]",
        );
    }
    Complaint::unknown("key", key, &[&OTHER_KEYS[..], &SCHEDULE.map(|(name, _)| name)].concat())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parsed(text: &str) -> Result<Experiment> {
        parse(&Document::new("test.toml", text), &Overrides::default())
    }

    #[test]
    fn other_spellings_give_the_same_experiment() {
        let plain = "name='a'\nduration=60\n[set]\nlro=false\ngenerator.mtu=9000\n[sweep]\niommu=['strict']\nrate_gbps=[10,2.5]";
        let typed = "name='a'\r\nduration='1m'\r\n[set]\r\nlro='Off'\r\n'generator.mtu'='9000'\r\n[sweep]\r\niommu='Strict'\r\nrate_gbps=[10.0,'2.5']";
        assert_eq!(parsed(plain).unwrap(), parsed(typed).unwrap());
    }

    #[test]
    fn every_experiment_in_the_folder_is_bundled() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../experiments");
        let files = folder
            .read_dir()
            .unwrap()
            .map(|file| file.unwrap().path())
            .filter(|path| path.extension() == Some("toml".as_ref()));
        let names = files.map(|path| load(&path, &Overrides::default()).unwrap().name).sorted();
        assert_eq!(names.collect_vec(), BUNDLED.iter().map(|(name, _)| *name).collect_vec());
    }

    proptest! {
        #![proptest_config(crate::plan::tests::seeded())]

        #[test]
        fn any_file_gives_a_plannable_experiment_or_a_mistake(
            text in "name='a'\n((\\[set\\]|\\[sweep\\]|(runs|boots|warmup|mtu|iommu|cmdline|generator\\.lro|é) ?= ?(-1|0|2|1500|1e99|nan|true|'off'|'9999999999999y'|\"é|\\[\\]|\\[1500,9000\\]|\\{a=1\\}))\n){0,5}",
        ) {
            match parsed(&text) {
                Ok(experiment) => prop_assert!(!experiment.points().is_empty()),
                Err(error) => prop_assert!(error.to_string().starts_with("test.toml, line "), "{error}"),
            }
        }
    }
}
