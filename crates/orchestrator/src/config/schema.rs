//! JSON schemas of the experiment and testbed files, from the tables that the readers use.
//!
//! A schema knows each key and value by itself. Checks that involve several keys are left to the readers.

use iommu_lab_types::GENERATOR_PREFIX;
use iommu_lab_types::catalogue::{self, FACTORS, Factor, Kind};
use iommu_lab_types::column::{RATE_GBPS, RESET};
use itertools::Itertools;
use serde_json::{Map, Value as Json, json};

use super::experiment_file::SIMULATOR;
use super::question::{BASELINE, METRIC};
use super::schedule::{COLLECT, COLLECT_KIND, SCHEDULE};
use super::search::{DELIVERED, DELIVERED_KIND};
use super::{command, testbed};

/// The newest draft that TOML editors know.
const DRAFT: &str = "http://json-schema.org/draft-07/schema#";
const QUOTED_NUMBER: &str = r"^\s*[-+]?[0-9.]+([eE][-+]?[0-9]+)?\s*$";

#[derive(Debug, Clone, Copy, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum FileKind {
    Experiment,
    Testbed,
}

impl FileKind {
    pub fn schema(self) -> Json {
        let mut schema = match self {
            Self::Experiment => experiment(),
            Self::Testbed => testbed(),
        };
        schema["$schema"] = DRAFT.into();
        schema["title"] = format!("iommu-lab {self}").into();
        schema
    }
}

fn experiment() -> Json {
    let rates = catalogue::factor(RATE_GBPS).map_or(json!({}), swept);
    let search = [
        (RATE_GBPS, rates),
        (DELIVERED, described(value(DELIVERED_KIND), "The share of the offered rate that must arrive")),
    ];
    let baseline = json!({ "type": ["object", "string"], "minProperties": 1, "maxProperties": 1 });
    let others = [
        ("name", described(value(Kind::Name), "Names the folder under results/")),
        ("description", described(text(), "Shown in the report")),
        (METRIC, described(text(), "The column that the report's headline is about")),
        (BASELINE, described(baseline, "The swept value that the others are set against")),
        (SIMULATOR, described(text(), "The preset that `run` takes where there is no testbed")),
        (RESET, catalogue::factor(RESET).map_or(json!({}), constant)),
        (COLLECT, described(one_or_more(value(COLLECT_KIND)), "What is collected beside the counters")),
        ("set", described(factors(constant), "Factors that are held constant")),
        ("sweep", described(defined("levels"), "Factors of which every combination is run")),
        ("together", described(one_or_more(defined("levels")), "Factors that vary side by side")),
        (
            "exclude",
            described(one_or_more(defined("levels")), "Leaves out each point that matches every line"),
        ),
        ("command", described(section(keys(&command::KEYS), &["client"]), "A workload of your own")),
        ("search", described(section(search, &[RATE_GBPS]), "Finds the highest rate that is delivered")),
    ];
    let schedule = SCHEDULE.iter().map(|key| (key.name, described(value(key.kind), key.help)));
    let mut schema = section(others.into_iter().chain(schedule), &["name"]);
    let bounds = ["from", "to", "step"];
    let bound = json!({ "type": ["number", "string"], "pattern": QUOTED_NUMBER });
    let range = section(bounds.map(|name| (name, bound.clone())), &bounds);
    schema["definitions"] = json!({ "levels": factors(swept), "range": range });
    schema
}

fn testbed() -> Json {
    let host = |help| {
        let one_of = |names: [&str; 2]| json!({ "anyOf": names.map(|name| json!({ "required": [name] })) });
        let mut schema = described(section(keys(&testbed::HOST_KEYS), &[]), help);
        schema["allOf"] = json!([one_of(["ssh", "local"]), one_of(["nic", "disk"])]);
        schema
    };
    let kernels = json!({ "type": "object", "additionalProperties": text() });
    let sections = [
        ("dut", host("The device under test")),
        ("generator", host("The other end of the link")),
        (
            "kernels",
            described(kernels, "Names for the `kernel` factor, each a release as `uname -r` gives it"),
        ),
    ];
    let for_both = keys(&testbed::HOST_KEYS).filter(|(name, _)| testbed::TOP_KEYS.contains(name));
    section(sections.into_iter().chain(for_both), &["dut"])
}

/// Returns the schema of a section of factors. TOML reads `generator.mtu` as a table within the section, and
/// `"generator.mtu"` as one key, so both are allowed.
fn factors(schema_of: fn(&Factor) -> Json) -> Json {
    let mut own_keys = Vec::new();
    for factor in FACTORS {
        own_keys.push(("", factor));
        if factor.is_per_host() {
            own_keys.push((GENERATOR_PREFIX, factor));
        }
    }
    let generator_keys = FACTORS.iter().filter(|factor| factor.is_per_host()).map(|factor| ("", factor));
    let mut schema = factor_table(own_keys, schema_of);
    schema["properties"]["generator"] =
        described(factor_table(generator_keys, schema_of), "The generator's own settings");
    schema
}

/// Returns the schema of a table that has these factors, each under its prefix.
fn factor_table<'a>(
    keys: impl IntoIterator<Item = (&'a str, &'a Factor)>,
    schema_of: fn(&Factor) -> Json,
) -> Json {
    let mut properties = Map::new();
    let mut patterns = Map::new();
    for (host, factor) in keys {
        if let Some(prefix) = factor.prefix() {
            let members = json!({ "anyOf": [schema_of(factor), { "type": "object" }] });
            let members = json!({ "type": "object", "additionalProperties": members });
            properties
                .insert(format!("{host}{}", prefix.trim_end_matches('.')), described(members, factor.help));
            patterns.insert(format!("^{host}{prefix}").replace('.', r"\."), schema_of(factor));
        } else {
            properties.insert(format!("{host}{}", factor.name), schema_of(factor));
        }
    }
    json!({ "type": "object", "properties": properties, "patternProperties": patterns, "additionalProperties": false })
}

fn constant(factor: &Factor) -> Json {
    described(value(factor.kind), factor.help)
}

fn swept(factor: &Factor) -> Json {
    described(one_or_more(json!({ "anyOf": [value(factor.kind), defined("range")] })), factor.help)
}

/// Returns the schema of one value. Its usual form comes first, since editors offer that. The other forms
/// are the same value in quotes.
fn value(kind: Kind) -> Json {
    let matching = |pattern: &str| json!({ "type": "string", "pattern": pattern });
    let number = |name: &str, min: f64, max: f64| json!({ "type": name, "minimum": min, "maximum": max });
    let forms = match kind {
        Kind::Switch => {
            vec![
                json!({ "type": "boolean" }),
                matching(&in_any_case(&["true", "false", "on", "off", "yes", "no"])),
            ]
        }
        Kind::Whole { min, max } => vec![number("integer", min.into(), max.into()), matching(QUOTED_NUMBER)],
        Kind::Number { min, max } => vec![number("number", min, max), matching(QUOTED_NUMBER)],
        Kind::Duration { min, max } => {
            vec![matching(r"^\s*[0-9.][0-9.,a-zA-Zµ ]*$"), number("number", min, max)]
        }
        Kind::Percent { .. } => vec![matching(r"^\s*[0-9.,]+\s*%\s*$")],
        Kind::OneOf(names) => vec![json!({ "enum": names }), matching(&in_any_case(names))],
        Kind::NumberOr { min, max, word } => {
            vec![
                json!({ "enum": [word] }),
                number("number", min, max),
                matching(&in_any_case(&[word])),
                matching(QUOTED_NUMBER),
            ]
        }
        Kind::Any | Kind::Word => vec![json!({ "type": ["string", "number", "boolean"] })],
        Kind::Name | Kind::BootParameters => vec![text()],
    };
    json!({ "anyOf": forms })
}

/// Returns a pattern that matches the names in any letter case. A schema's patterns have no flag for that.
fn in_any_case(names: &[&str]) -> String {
    let either = |c: char| format!("[{c}{}]", c.to_ascii_uppercase());
    format!(r"^\s*({})\s*$", names.iter().map(|name| name.chars().map(either).join("")).join("|"))
}

fn keys<'a>(table: &'a [(&'a str, Option<Kind>, &'a str)]) -> impl Iterator<Item = (&'a str, Json)> {
    table.iter().map(|(name, kind, help)| (*name, described(kind.map_or_else(text, value), help)))
}

fn section<'a>(keys: impl IntoIterator<Item = (&'a str, Json)>, required: &[&str]) -> Json {
    let properties: Map<_, _> = keys.into_iter().map(|(name, schema)| (name.to_owned(), schema)).collect();
    json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
}

fn one_or_more(item: Json) -> Json {
    json!({ "anyOf": [{ "type": "array", "items": item }, item] })
}

/// Refers to a definition. It is wrapped because, beside a bare `$ref`, a description would be ignored.
fn defined(name: &str) -> Json {
    json!({ "allOf": [{ "$ref": format!("#/definitions/{name}") }] })
}

fn text() -> Json {
    json!({ "type": "string" })
}

fn described(mut schema: Json, help: &str) -> Json {
    schema["description"] = help.into();
    schema
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::BUNDLED;
    use crate::config::experiment_file::OTHER_KEYS;

    fn validator_of(kind: FileKind) -> impl Fn(&str) -> bool {
        let validator = jsonschema::draft7::new(&kind.schema()).unwrap();
        move |text| validator.is_valid(&toml::from_str::<Json>(text).unwrap())
    }

    #[test]
    fn the_schemas_have_the_keys_that_the_readers_know() {
        let keys =
            |kind: FileKind| kind.schema()["properties"].as_object().unwrap().keys().cloned().collect_vec();
        assert_eq!(
            keys(FileKind::Experiment),
            OTHER_KEYS.into_iter().chain(SCHEDULE.iter().map(|key| key.name)).collect_vec()
        );
        assert_eq!(keys(FileKind::Testbed), testbed::TOP_KEYS);
    }

    #[test]
    fn the_schema_takes_good_experiments_and_refuses_typos() {
        let is_valid = validator_of(FileKind::Experiment);
        BUNDLED.iter().for_each(|(name, text)| assert!(is_valid(text), "{name}"));
        let typed = "name='a'\nduration=60\n[set]\nlro='Off'\n'generator.mtu'='9000'\n'sysctl.net.core.rmem_max'=1\n\
                     generator.feature.sg=false\n[sweep]\niommu='Strict'\nmtu=[3690,{from=1500,to=9000,step=1500}]";
        assert!(is_valid(typed));
        for typo in [
            "durration = '5s'",
            "runs = 0",
            "precision = 2",
            "[set]\nmut = 1500",
            "[set]\nmtu = [1500]",
            "[set]\ngenerator.flows = 2",
            "[set]\nfeature.sg = 'maybe'",
            "[sweep]\niommu = ['strcit']",
            "[sweep]\nmtu = { from = 1500, to = 9000 }",
            "[[exclude]]\nmtu = 'large'",
            "[command]\nserver = 'true'",
        ] {
            assert!(!is_valid(&format!("name='a'\n{typo}")), "{typo}");
        }
    }

    #[test]
    fn the_schema_takes_a_good_testbed_and_refuses_typos() {
        let is_valid = validator_of(FileKind::Testbed);
        let with =
            |key: &str| format!("[generator]\nssh='b'\nnic='a'\n[kernels]\nnew='6.1'\n[dut]\nssh='a'\n{key}");
        assert!(is_valid(&with("nic='a'\ncounters='pcm-iio'\nboot_timeout='5m'")));
        for typo in ["", "nick='a'", "nic='a'\nboot='grub'"] {
            assert!(!is_valid(&with(typo)), "{typo}");
        }
    }
}
