//! Reads an experiment file.

use std::path::Path;
use std::rc::Rc;

use anyhow::Result;
use iommu_lab_sim::PRESETS;
use iommu_lab_types::catalogue::{self, Kind};
use iommu_lab_types::column::{self, RESET};
use iommu_lab_types::{Value, WorkloadName, did_you_mean};
use itertools::Itertools;

use super::consistency::{self, Inconsistency};
use super::document::{Document, Entry};
use super::hints::{listed_twice, unknown_factor};
use super::question::{BASELINE, METRIC};
use super::schedule::{COLLECT, COLLECT_KIND, ScheduleKey};
use super::sweep::Levels;
use super::values::{self, flattened};
use super::{Experiment, Overrides, OwnCommands, WallSearch};
use crate::base::diagnostic::Diagnostic;
use crate::base::error::bad_input;

macro_rules! bundled {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../../../experiments/", $name, ".toml")))),*]
    };
}

/// Each bundled experiment's name and text.
pub const BUNDLED: &[(&str, &str)] = bundled!(
    "command_moongen",
    "command_mutilate",
    "command_spdk",
    "disk_cost",
    "fands_ablation",
    "fands_duplex",
    "fands_flows",
    "fands_latency",
    "fands_locality",
    "fands_nginx",
    "fands_redis",
    "fands_rings",
    "fands_storage",
    "kernels_compared",
    "mtu_sweep",
    "nic_cost",
    "nvme_blocks",
    "qemu_check",
    "riommu_cycles",
    "riommu_latency",
    "riommu_memcached",
    "riommu_modes",
    "riommu_web",
    "safety_window",
    "vfio_latency",
    "vfio_throughput",
    "wall_dpdk",
    "wall_drops",
    "wall_hugepage_rate",
    "wall_hugepages",
    "wall_lro",
    "wall_memcached",
    "wall_mtu",
    "wall_mtu_fine",
    "wall_nics",
    "wall_rate",
    "wall_rate_3690",
    "wall_search",
    "wall_shuffling",
    "wall_tso"
);
pub(super) const SIMULATOR: &str = "simulator";
/// The keys at the top of the file, besides those of the schedule.
pub(super) const OTHER_KEYS: [&str; 13] = [
    "name",
    "description",
    METRIC,
    BASELINE,
    SIMULATOR,
    RESET,
    COLLECT,
    "set",
    "sweep",
    "together",
    "exclude",
    "command",
    "search",
];

/// Loads a file, or the bundled experiment of that name.
pub fn load(path: &Path, overrides: &Overrides) -> Result<Experiment> {
    if path.exists() && !path.is_dir() {
        return parse(&Document::read(path)?, overrides);
    }
    bundled(path, overrides)
}

/// Loads a bundled experiment, even if there is a file of the same name.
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

pub fn parse(document: &Document, overrides: &Overrides) -> Result<Experiment> {
    let mut experiment = Experiment::default();
    let mut entries = document.entries()?;
    let mut factors = Vec::new();
    for entry in &entries {
        match entry.key.as_str() {
            "name" => experiment.name = entry.accept(Kind::Name)?.to_string(),
            "description" => experiment.description = entry.text()?,
            RESET => add_constant(&mut experiment, entry)?,
            "set" => {
                for factor in flattened(entry)? {
                    add_constant(&mut experiment, &factor)?;
                    factors.push(factor);
                }
            }
            "sweep" => {
                for factor in flattened(entry)? {
                    add_factor(&mut experiment, &factor)?;
                    factors.push(factor);
                }
            }
            "together" => entry.items().iter().try_for_each(|group| add_group(&mut experiment, group))?,
            // Read below, once every other factor is known.
            "exclude" | "search" | METRIC | BASELINE => {}
            SIMULATOR => experiment.simulator = Some(preset_named(entry)?),
            "command" => experiment.command = Some(OwnCommands::parse(entry)?),
            COLLECT => {
                let names: Vec<Value> =
                    entry.items().iter().map(|item| item.accept(COLLECT_KIND)).try_collect()?;
                experiment.set_extras(&names);
            }
            key => {
                let key = ScheduleKey::find(key).ok_or_else(|| entry.bad_key(unknown_key(key)))?;
                key.set(&mut experiment, &entry.accept(key.kind)?);
            }
        }
    }
    if experiment.name.is_empty() {
        return Err(document.error_at(
            None,
            Diagnostic::new("the experiment has no name", "add name = \"my_sweep\" at the top"),
        ));
    }
    if let Some(section) = entries.iter().find(|entry| entry.key == "search") {
        let (search, rates) = WallSearch::parse(section)?;
        add_factor(&mut experiment, &rates)?;
        experiment.search = Some(search);
    }
    for rule in entries.iter().filter(|entry| entry.key == "exclude").flat_map(Entry::items) {
        experiment.exclude.push(exclusion(&experiment, &rule)?);
    }
    if experiment.command.is_some() {
        experiment
            .factors
            .entry(column::WORKLOAD.into())
            .or_insert_with(|| vec![Value::text(WorkloadName::OF_COMMAND_SECTION)]);
    }
    for entry in &entries {
        match entry.key.as_str() {
            METRIC => {
                experiment.set_metric(&entry.text()?).map_err(|diagnostic| entry.bad_value(diagnostic))?
            }
            BASELINE => experiment.read_baseline(entry)?,
            _ => {}
        }
    }
    experiment.apply(overrides)?;
    entries.append(&mut factors);
    consistency::check(&experiment).map_err(|Inconsistency { key, diagnostic }| {
        // After a `--set`, the line in the file may not be what is at fault.
        match entries.iter().find(|entry| entry.key == key && overrides.set.is_empty()) {
            Some(entry) => entry.bad_key(diagnostic),
            None => document.error_at(None, diagnostic),
        }
    })?;
    Ok(experiment)
}

fn preset_named(entry: &Entry<'_>) -> Result<String> {
    let typed = entry.text()?.trim().to_lowercase();
    let name = typed.strip_prefix("sim:").unwrap_or(&typed);
    let presets = PRESETS.iter().map(|(name, _)| *name).collect_vec();
    if presets.contains(&name) {
        Ok(name.into())
    } else {
        Err(entry.bad_value(Diagnostic::unknown("preset", name, &presets)))
    }
}

fn values_of<'a>(entry: &Entry<'a>) -> Result<Vec<(Value, Rc<Entry<'a>>)>> {
    let factor = catalogue::factor(&entry.key).ok_or_else(|| entry.bad_key(unknown_factor(&entry.key)))?;
    values::of(entry, factor.kind)
}

fn refuse_duplicate(known: &Levels, entry: &Entry<'_>) -> Result<()> {
    let diagnostic = || {
        Diagnostic::new(
            format!("`{}` is given twice", entry.key),
            "keep it under one of [set], [sweep], [[together]] and [search]",
        )
    };
    if known.contains_key(&entry.key) { Err(entry.bad_key(diagnostic())) } else { Ok(()) }
}

/// Adds a factor that may have only one value.
fn add_constant(experiment: &mut Experiment, entry: &Entry<'_>) -> Result<()> {
    if entry.is_list() || values::is_range(entry) {
        // A misspelt key or a bad value is the more useful thing to report.
        values_of(entry)?;
        return Err(entry.bad_value(Diagnostic::new(
            format!("`{}` takes one value here", entry.key),
            "a list or a range belongs under [sweep]",
        )));
    }
    add_factor(experiment, entry)
}

fn add_factor(experiment: &mut Experiment, entry: &Entry<'_>) -> Result<()> {
    let values = values_of(entry)?;
    if let Some((value, item)) = values.iter().duplicates_by(|(value, _)| value.to_string()).next() {
        return Err(item.bad_value(listed_twice(value)));
    }
    refuse_duplicate(&experiment.factors, entry)?;
    experiment.factors.insert(entry.key.clone(), values.into_iter().map(|(value, _)| value).collect());
    Ok(())
}

/// Reads one `[[together]]` section.
fn add_group(experiment: &mut Experiment, section: &Entry<'_>) -> Result<()> {
    let mut group = Levels::new();
    for entry in flattened(section)? {
        refuse_duplicate(&experiment.factors, &entry).and(refuse_duplicate(&group, &entry))?;
        let values = values_of(&entry)?.into_iter().map(|(value, _)| value).collect_vec();
        if let Some((first, others)) = group.first().filter(|(_, others)| others.len() != values.len()) {
            return Err(entry.bad_value(Diagnostic::new(
                format!("`{}` has {} values and `{first}` has {}", entry.key, values.len(), others.len()),
                "factors that vary together need one value each for every step",
            )));
        }
        group.insert(entry.key, values);
    }
    experiment.add_group(&group);
    Ok(())
}

/// Reads one `[[exclude]]` rule. One that can match nothing is refused, since the points that it was meant
/// for would run.
fn exclusion(experiment: &Experiment, section: &Entry<'_>) -> Result<Levels> {
    let mut rule = Levels::new();
    for entry in flattened(section)? {
        let key = &entry.key;
        let known = experiment.factors.get(key).cloned().unwrap_or_default();
        for (value, item) in values_of(&entry)? {
            if !known.contains(&value) {
                let cure = if known.is_empty() {
                    "sweep it first".into()
                } else {
                    format!("it has {}", known.iter().take(20).join(", "))
                };
                return Err(item.bad_value(Diagnostic::new(format!("no point has {key}={value}"), cure)));
            }
            rule.entry(key.clone()).or_default().push(value);
        }
    }
    if rule.is_empty() {
        return Err(
            section.bad_value(Diagnostic::new("this exclusion names no factor", "name one, or remove it"))
        );
    }
    Ok(rule)
}

fn unknown_key(key: &str) -> Diagnostic {
    if catalogue::factor(key).is_some() {
        return Diagnostic::new(
            format!("the factor `{key}` is outside a section"),
            "put it under [set] or [sweep]",
        );
    }
    Diagnostic::unknown("key", key, &OTHER_KEYS.into_iter().chain(ScheduleKey::names()).collect_vec())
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
        let plain = "name='a'\nduration=1.5\nprecision='2.5%'\n[set]\ngenerator.mtu=9000\nmodule.e1000e.IntMode=1\nfeature.sg=true";
        let typed = "Name='a'\nDURATION='1,5 S'\nprecision='2,5 %'\n[ Set ]\nGenerator.MTU=9000\nModule.e1000e.IntMode=1\nFeature.SG='yes'";
        assert_eq!(parsed(plain).unwrap(), parsed(typed).unwrap());
        assert!(parsed(typed).unwrap().factors.contains_key("module.e1000e.IntMode"));
    }

    fn points(text: &str, set: &[(&str, &str)], unset: &[&str]) -> Result<String> {
        let set = set.iter().map(|(key, values)| ((*key).to_owned(), (*values).to_owned())).collect();
        let overrides = Overrides { set, unset: unset.iter().map(ToString::to_string).collect() };
        let experiment = parse(&Document::new("test.toml", format!("name='a'\n{text}")), &overrides)?;
        Ok(experiment.points().iter().map(|point| point.values().join("/")).join(" "))
    }

    #[test]
    fn a_range_has_every_step_up_to_its_end_and_can_stand_in_a_list() {
        let of = |line: &str| points(&format!("[sweep]\n{line}"), &[], &[]).unwrap();
        assert_eq!(of("rate_gbps = { from = 0.1, to = 0.3, step = 0.1 }"), "0.1 0.2 0.3");
        assert_eq!(of("mtu = [3690, { from = 1500, to = 5000, step = 1500 }]"), "3690 1500 3000 4500");
        assert_eq!(of("sysctl.net.core.busy_poll = { from = 0, to = 50, step = 50 }"), "0 50");
    }

    #[test]
    fn factors_that_go_together_and_exclusions_hold_under_overrides() {
        let text = "[sweep]\nlro=[false,true]\n[[together]]\nmtu=[1500,1500,9000]\nrx_ring=[512,1024,256]\n\
                    [[exclude]]\nlro=true\nrx_ring=[256,512]";
        let all = "false/1500/512 false/1500/1024 false/9000/256 true/1500/1024";
        assert_eq!(points(text, &[], &[]).unwrap(), all);
        assert_eq!(points(text, &[("mtu", "9000")], &[]).unwrap(), "false/9000/256");
        assert_eq!(points(text, &[("mtu", "4000")], &["rx_ring"]).unwrap(), "false/4000 true/4000");
        let refusal = |set| points(text, set, &[]).unwrap_err().to_string();
        assert!(refusal(&[("mtu", "4000")]).contains("or add --unset rx_ring"));
        assert!(refusal(&[("mtu", "9000"), ("lro", "on")]).contains("every point is excluded"));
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
        #![proptest_config(crate::base::testing::seeded())]

        #[test]
        fn any_file_gives_a_plannable_experiment_or_an_error_with_its_line(
            text in "name='a'\n((\\[set\\]|\\[sweep\\]|\\[\\[together\\]\\]|\\[\\[exclude\\]\\]|(runs|boots|warmup|mtu|iommu|cmdline|generator\\.lro|é) ?= ?(-1|0|2|1500|1e99|nan|true|'off'|'9999999999999y'|\"é|\\[\\]|\\[1500,9000\\]|\\{a=1\\}|\\{from=70,to=90,step=(0|7|1e-9)\\}))\n){0,5}",
        ) {
            match parsed(&text) {
                Ok(experiment) => prop_assert!(!experiment.points().is_empty()),
                Err(error) => prop_assert!(error.to_string().starts_with("test.toml, line "), "{error}"),
            }
        }
    }
}
