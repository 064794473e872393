use std::collections::HashSet;

use super::*;
use crate::Value;

#[test]
fn no_name_is_declared_twice() {
    let factors = FACTORS.iter().map(|factor| factor.name);
    let metrics = METRICS.iter().map(|metric| metric.name);
    let details = DETAILS.iter().map(|detail| detail.name);
    let conditions = CONDITIONS.iter().map(|condition| condition.name);
    let mut seen = HashSet::new();
    for name in factors.chain(metrics).chain(details).chain(conditions) {
        assert!(seen.insert(name), "{name}");
    }
}

#[test]
fn a_unit_agrees_with_the_name_and_the_label() {
    let factors = FACTORS.iter().map(|factor| (factor.name, factor.unit, factor.label));
    let metrics = METRICS.iter().map(|metric| (metric.name, Some(metric.unit), metric.label));
    for (name, unit, label) in factors.chain(metrics) {
        if let Some(by_ending) = Unit::from_ending(name) {
            assert_eq!(unit, Some(by_ending), "{name}");
        }
        if let Some(label) = label {
            assert!(label.contains(&unit.unwrap().to_string()), "{name}");
        }
    }
}

#[test]
fn the_help_states_each_default() {
    for factor in FACTORS {
        if let Some(default) = factor.default {
            let stated = format!("default {}", Value::from(default));
            assert!(factor.help.to_lowercase().contains(&stated), "{}", factor.name);
        }
    }
}

#[test]
fn a_column_without_a_label_goes_by_its_name_and_its_ending() {
    assert_eq!(label("mtu"), "MTU (bytes)");
    assert_eq!(label("latency_p90_us"), "latency_p90_us (µs)");
    assert_eq!(label("my_qps"), "my_qps (requests per second)");
    assert_eq!(label("generator.mtu"), "generator.mtu");
}

#[test]
fn a_family_takes_only_names_that_are_safe_in_a_path() {
    for key in [
        "sysctl.net.core.rmem_max",
        "generator.module.e1000e.copybreak",
        "private_flag.legacy-rx",
        "feature.sg",
    ] {
        assert!(factor(key).is_some(), "{key}");
    }
    for key in [
        "sysctl.net",
        "sysctl.net...x",
        "sysctl.a/b.c",
        "module.ice",
        "module.a.b.c",
        "generator.param.x",
        "feature.SG",
        "feature.-sg",
    ] {
        assert!(factor(key).is_none(), "{key}");
    }
}

#[test]
fn a_csv_may_hold_settings_that_no_experiment_can() {
    assert_eq!(setting_cell("generator.mtu"), Some(CellKind::Whole { min: 68, max: 65_536 }));
    assert_eq!(setting_cell("sysctl.x"), Some(CellKind::AsWritten));
    assert_eq!(setting_cell("generator.fan"), Some(CellKind::Inferred));
    assert_eq!(setting_cell("link_gbps"), Some(CellKind::Number));
    assert_eq!(setting_cell("throughput_gbps"), None);
    assert_eq!(setting_cell("time_s"), None);
}

#[test]
fn a_client_may_print_latency_but_not_what_the_hosts_count() {
    for name in ["cpu_pct", "wall_upper_gbps", "status", "tool_limited", "qps_max"] {
        assert!(is_reserved(name), "{name}");
    }
    for name in ["latency_p99_us", "loss_pct", "qps"] {
        assert!(!is_reserved(name), "{name}");
    }
}
