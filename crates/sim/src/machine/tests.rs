use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

pub fn preset(name: &str) -> Machine {
    Machine::parse(preset_text(name).unwrap()).unwrap()
}

pub fn icelake() -> Machine {
    preset("icelake-200g")
}

#[test]
fn every_value_of_a_preset_names_its_source_and_at_most_twelve_are_calibrated() {
    for (name, text) in PRESETS {
        preset(name);
        let values =
            text.lines().skip_while(|line| !line.starts_with('[')).filter(|line| line.contains(" = "));
        let sources: Vec<&str> = values.map(|line| line.split_once(" # ").expect(line).1).collect();
        assert!(!sources.is_empty());
        assert!(sources.iter().filter(|source| source.contains("calibrated")).count() <= 12, "{name}");
    }
}

#[test]
fn the_reference_page_has_every_key() {
    let page = include_str!("../../../../docs/simulator.md");
    for key in icelake().facts().keys().filter(|key| !key.starts_with("defaults.")) {
        assert!(page.contains(&format!("`{}`", key.split_once('.').unwrap().1)), "{key}");
    }
}

#[test]
fn a_base_gives_what_a_file_leaves_out() {
    let own = Machine::parse("base = 'icelake-100g-ice'\n[iommu]\niotlb_entries = 512").unwrap();
    let facts = own.facts();
    let keys = ["iommu.iotlb_entries", "nic.driver", "nic.link_gbps", "cpu.ghz", "defaults.flows"];
    assert_eq!(keys.map(|key| facts[key].as_str()), ["512", "ice", "100", "3.6", "384"]);
    assert_eq!(own.description, "");
}

#[test]
fn an_error_points_at_its_place() {
    for (line, problem, span) in [
        ("iotlb_entries = 12", "a multiple of 8", "12"),
        ("iotlb_entries = 'many'", "expected a number", "'many'"),
        ("iotlb_entrys = 8", "unknown key `iotlb_entrys`", "iotlb_entrys"),
        ("[cpu]\nghz = nan", "0.01 to 100", "nan"),
    ] {
        let text = format!("base = 'icelake-200g'\n[iommu]\n{line}");
        let error = Machine::parse(&text).unwrap_err();
        assert!(error.problem.contains(problem), "{error}");
        assert_eq!(&text[error.span.unwrap()], span);
    }
    assert!(Machine::parse("[cpu]\ncores = 4").unwrap_err().cure.contains("base = "));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_file_gives_a_machine_or_an_error_within_it(
        text in "(base='(icelake-100g|é)'\n)?((\\[(cpu|nic|defaults)\\]|(cpu|base|cores|ghz|driver|é) ?= ?(-1|0|2|1e99|nan|true|'ice'|\"é|\\[1\\]|\\{a=1\\}))\n){0,4}",
    ) {
        if let Some(span) = Machine::parse(&text).err().and_then(|error| error.span) {
            prop_assert!(span.end <= text.len());
        }
    }
}
