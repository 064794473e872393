use iommu_lab_types::{Settings, Value, catalogue};

use super::*;

fn point(pairs: &[(&str, &str)]) -> Settings {
    let value = |text: &str| text.parse::<u32>().map_or_else(|_| Value::text(text), Value::from);
    pairs.iter().map(|(key, text)| ((*key).to_owned(), value(text))).collect()
}

fn load(pairs: &[(&str, &str)]) -> Load {
    Load::from_point(&point(pairs)).unwrap()
}

fn programs(load: &Load, role: Role) -> Vec<&'static str> {
    load.tools(role).iter().map(|tool| tool.program).collect()
}

/// A workload that needs the DUT alone, as one for a local disk would.
struct Local;

impl Workload for Local {
    fn hosts(&self) -> &'static [Role] {
        &[Role::Dut]
    }

    fn all_tools(&self) -> &'static [Tool] {
        const { &[Tool::named("dd")] }
    }

    fn plan(&self, _: &WorkloadContext<'_>) -> Result<WorkloadPlan, String> {
        Ok(WorkloadPlan::default())
    }
}

fn local(pairs: &[(&str, &str)]) -> Load {
    let mut load = load(pairs);
    load.workload = &Local;
    load
}

#[test]
fn an_unknown_name_is_an_error_and_not_the_default() {
    assert_eq!(load(&[]).to_string(), "iperf2");
    for (key, value) in [("workload", "iperf4"), ("workload", "3"), ("protocol", "sctp"), ("direction", "up")]
    {
        let error = Load::from_point(&point(&[(key, value)])).unwrap_err();
        assert!(error.starts_with(&format!("{key}={value}: expected one of")), "{error}");
    }
}

#[test]
fn every_numeric_factor_has_a_default_that_the_help_states() {
    for name in WorkloadName::iter() {
        let load = load(&[("workload", &name.to_string())]);
        for key in named(name).numeric_factors() {
            let factor = catalogue::factor(key).unwrap();
            let default = load.number(key).to_string();
            assert!(
                factor.help.split([' ', ',', ';']).any(|word| word == default),
                "{name}: {key}={default}"
            );
            crate::factor::accept(factor.kind, key, &load.settings()[*key]).unwrap();
        }
    }
}

#[test]
fn a_factor_that_the_workload_would_ignore_is_refused() {
    let check = |pairs: &[(&str, &str)]| load(&[&[("workload", "redis")], pairs].concat()).check();
    assert_eq!(
        check(&[("pipeline", "4"), ("direction", "rx"), ("protocol", "tcp"), ("reset", "none")]),
        Ok(())
    );
    for (key, value) in
        [("protocol", "udp"), ("direction", "tx"), ("file_bytes", "9"), ("generator.dpdk_driver", "kernel")]
    {
        assert!(check(&[(key, value)]).unwrap_err().contains(&format!("--unset {key}")), "{key}");
    }
}

#[test]
fn each_host_needs_only_the_programs_that_it_runs() {
    let of_both = |pairs: &[(&str, &str)]| Role::BOTH.map(|role| programs(&load(pairs), role).join(" "));
    assert_eq!(of_both(&[("workload", "memcached")]), ["memcached", "memcaslap"]);
    assert_eq!(of_both(&[("workload", "nginx"), ("direction", "rx")]), ["wrk", "nginx"]);
    assert_eq!(of_both(&[("workload", "netperf")]), ["netserver", "netperf"]);
    assert_eq!(of_both(&[("workload", "sockperf"), ("bulk_flows", "2")]), ["sockperf iperf"; 2]);
    assert_eq!(of_both(&[("workload", "fio")]), ["fio", ""]);
}

#[test]
fn a_workload_without_a_generator_asks_nothing_of_one() {
    assert_eq!(programs(&local(&[]), Role::Dut), ["dd"]);
    assert_eq!(programs(&local(&[]), Role::Generator), [""; 0]);
    assert_eq!(local(&[("cores", "2")]).check(), Ok(()));
    assert!(local(&[("generator.cores", "2")]).check().unwrap_err().contains("runs without a generator"));

    let plan = |role| WorkloadPlan { modules: vec![(role, "pktgen")], ..WorkloadPlan::default() };
    assert_eq!(plan(Role::Dut).check_hosts(&local(&[])), Ok(()));
    assert!(plan(Role::Generator).check_hosts(&local(&[])).is_err());
}

#[test]
fn the_reference_page_has_a_row_for_every_workload_with_the_numbers_that_it_takes() {
    let page = include_str!("../../../../docs/workloads.md");
    for name in WorkloadName::iter() {
        let is_its_row =
            |line: &&str| line.split('|').nth(1).is_some_and(|cell| cell.contains(&format!("`{name}`")));
        let row = page.lines().find(is_its_row).unwrap_or_else(|| panic!("docs/workloads.md lacks {name}"));
        for factor in named(name).numeric_factors() {
            assert!(row.contains(&format!("`{factor}`")), "{name}: {factor}");
        }
    }
}
