//! JSON schemas of the experiment and testbed files, from the tables that the readers use.
//!
//! A schema knows each key and value by itself. What takes several keys to see is left to the readers.

use iommu_lab_types::Role;
use itertools::Itertools;
use serde_json::{Map, Value as Json, json};

use super::experiment::{COLLECT, EXTRA, SCHEDULE};
use super::search::DELIVERED;
use super::{command, testbed};
use crate::factor::{self, Factor, Kind, RESET};

/// The newest that TOML editors know.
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
    let rates = factor::find("rate_gbps").map_or(json!({}), swept);
    let search = [
        ("rate_gbps", rates),
        (DELIVERED.0, described(value(DELIVERED.1), "The share of the offered rate that must arrive")),
    ];
    let others = [
        ("name", described(value(Kind::Name), "Names the folder under results/")),
        ("description", described(text(), "Shown in the report")),
        (RESET, factor::find(RESET).map_or(json!({}), held)),
        (COLLECT, described(one_or_more(value(EXTRA)), "What is collected beside the counters")),
        ("set", described(factors(held), "Factors that are held constant")),
        ("sweep", described(defined("levels"), "Factors of which every combination is run")),
        ("together", described(one_or_more(defined("levels")), "Factors that vary side by side")),
        (
            "exclude",
            described(one_or_more(defined("levels")), "Leaves out each point that matches every line"),
        ),
        ("command", described(section(keys(&command::KEYS), &["client"]), "A workload of your own")),
        ("search", described(section(search, &["rate_gbps"]), "Finds the highest rate that is delivered")),
    ];
    let schedule = SCHEDULE.map(|(name, kind, help)| (name, described(value(kind), help)));
    let mut schema = section(others.into_iter().chain(schedule), &["name"]);
    let bounds = ["from", "to", "step"];
    let bound = json!({ "type": ["number", "string"], "pattern": QUOTED_NUMBER });
    let range = section(bounds.map(|name| (name, bound.clone())), &bounds);
    schema["definitions"] = json!({ "levels": factors(swept), "range": range });
    schema
}

fn testbed() -> Json {
    let host = |help| described(section(keys(&testbed::HOST_KEYS), &["ssh", "nic"]), help);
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
    section(sections.into_iter().chain(for_both), &["dut", "generator"])
}

/// TOML has `generator.mtu` as a table within the section, and `"generator.mtu"` as one key.
fn factors(of: fn(&Factor) -> Json) -> Json {
    let on = |role: Role, prefixes: &[&str]| {
        let own = factor::all().filter(|factor| role == Role::Dut || factor.is_per_host());
        let (mut properties, mut patterns) = (Map::new(), Map::new());
        for (factor, prefix) in own.cartesian_product(prefixes) {
            if !prefix.is_empty() && !factor.is_per_host() {
                continue;
            }
            let Some((family, _)) = factor.name.split_once('.') else {
                properties.insert(format!("{prefix}{}", factor.name), of(factor));
                continue;
            };
            let members = json!({ "anyOf": [of(factor), { "type": "object" }] });
            let members = json!({ "type": "object", "additionalProperties": members });
            properties.insert(format!("{prefix}{family}"), described(members, factor.help));
            patterns.insert(format!("^{prefix}{family}.").replace('.', r"\."), of(factor));
        }
        json!({
            "type": "object", "properties": properties, "patternProperties": patterns, "additionalProperties": false,
        })
    };
    let mut schema = on(Role::Dut, &["", &Role::Generator.key("")]);
    schema["properties"]["generator"] = described(on(Role::Generator, &[""]), "The generator's own settings");
    schema
}

fn held(factor: &Factor) -> Json {
    described(value(factor.kind), factor.help)
}

fn swept(factor: &Factor) -> Json {
    described(one_or_more(json!({ "anyOf": [value(factor.kind), defined("range")] })), factor.help)
}

/// The usual form comes first, since editors offer it; the second is the same as text.
fn value(kind: Kind) -> Json {
    let like = |pattern: &str| json!({ "type": "string", "pattern": pattern });
    let number = |name: &str, min: f64, max: f64| json!({ "type": name, "minimum": min, "maximum": max });
    let forms = match kind {
        Kind::Switch => {
            vec![
                json!({ "type": "boolean" }),
                like(&in_any_case(&["true", "false", "on", "off", "yes", "no"])),
            ]
        }
        Kind::Whole { min, max } => vec![number("integer", min.into(), max.into()), like(QUOTED_NUMBER)],
        Kind::Number { min, max } => vec![number("number", min, max), like(QUOTED_NUMBER)],
        Kind::Span { min, max } => vec![like(r"^\s*[0-9.][0-9.,a-zA-Zµ ]*$"), number("number", min, max)],
        Kind::Percent { .. } => vec![like(r"^\s*[0-9.,]+\s*%\s*$")],
        Kind::OneOf(names) => vec![json!({ "enum": names }), like(&in_any_case(names))],
        Kind::NumberOr { min, max, word } => {
            vec![
                json!({ "enum": [word] }),
                number("number", min, max),
                like(&in_any_case(&[word])),
                like(QUOTED_NUMBER),
            ]
        }
        Kind::Any | Kind::Word => vec![json!({ "type": ["string", "number", "boolean"] })],
        Kind::Name | Kind::BootParameters => vec![text()],
    };
    json!({ "anyOf": forms })
}

/// A schema's patterns take no flags.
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

/// Beside a bare `$ref`, a description would be ignored.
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

    fn judge(kind: FileKind) -> impl Fn(&str) -> bool {
        let validator = jsonschema::draft7::new(&kind.schema()).unwrap();
        move |text| validator.is_valid(&toml::from_str::<Json>(text).unwrap())
    }

    #[test]
    fn the_schemas_have_the_keys_that_the_readers_know() {
        let keys =
            |kind: FileKind| kind.schema()["properties"].as_object().unwrap().keys().cloned().collect_vec();
        assert_eq!(keys(FileKind::Experiment), [&OTHER_KEYS[..], &SCHEDULE.map(|(name, ..)| name)].concat());
        assert_eq!(keys(FileKind::Testbed), testbed::TOP_KEYS);
    }

    #[test]
    fn the_schema_takes_good_experiments_and_refuses_slips() {
        let is_valid = judge(FileKind::Experiment);
        BUNDLED.iter().for_each(|(name, text)| assert!(is_valid(text), "{name}"));
        let typed = "name='a'\nduration=60\n[set]\nlro='Off'\n'generator.mtu'='9000'\n'sysctl.net.core.rmem_max'=1\n\
                     generator.feature.sg=false\n[sweep]\niommu='Strict'\nmtu=[3690,{from=1500,to=9000,step=1500}]";
        assert!(is_valid(typed));
        for slip in [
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
            assert!(!is_valid(&format!("name='a'\n{slip}")), "{slip}");
        }
    }

    #[test]
    fn the_schema_takes_a_good_testbed_and_refuses_slips() {
        let is_valid = judge(FileKind::Testbed);
        let with =
            |key: &str| format!("[generator]\nssh='b'\nnic='a'\n[kernels]\nnew='6.1'\n[dut]\nssh='a'\n{key}");
        assert!(is_valid(&with("nic='a'\ncounters='pcm-iio'\nboot_timeout='5m'")));
        for slip in ["", "nick='a'", "nic='a'\nboot='grub'"] {
            assert!(!is_valid(&with(slip)), "{slip}");
        }
    }
}
