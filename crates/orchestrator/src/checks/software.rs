//! The login, the tools and the counters.

use anyhow::Result;
use iommu_lab_types::{IommuMode, Role};
use itertools::Itertools;

use super::{Finding, Level, Purpose};
use crate::base::error::SudoRefusal;
use crate::collector;
use crate::config::Experiment;
use crate::host::{CounterChoice, Host, HostConfig, Nic};
use crate::provision::{self, Manager, Need};
use crate::shell::Sections;

pub fn login_failure(config: &HostConfig, error: &anyhow::Error) -> Finding {
    let check = if error.is::<SudoRefusal>() { "sudo" } else { "ssh" };
    let destination = &config.login.destination;
    let port = destination.port.map(|port| format!(" -p {port}")).unwrap_or_default();
    let fix = format!(
        "check that the host is up, and see where `ssh -v{port} {} true` stops",
        destination.user_and_host()
    );
    Finding::from_error(check, error, &fix)
}

pub(super) fn access(host: &Host, health: &Sections<'_>) -> [Finding; 2] {
    let facts = &host.machine.facts;
    let system = ["hostname", "os", "kernel"].iter().filter_map(|name| facts.get(*name)).join(", ");
    let root = match health.get("account") {
        "" => "logs in as root".into(),
        account => format!("gives {account} a root shell"),
    };
    [Finding::ok("ssh", format!("{} is {system}", host.config.login.destination)), Finding::ok("sudo", root)]
}

pub(super) async fn tools(host: &mut Host, experiment: Option<&Experiment>) -> Result<Vec<Finding>> {
    let needed = provision::needed(host, experiment);
    let faulty = provision::faulty(host, needed.iter().map(|(tool, _)| *tool)).await?;
    let faulty = faulty.into_iter().map(|(tool, fault)| Finding {
        level: Level::blocking_if(needed.contains(&(tool, Need::Required))),
        ..Finding::from_error("tools", &anyhow::Error::msg(fault), "reinstall it")
    });
    let machine = &host.machine;
    let version = |(name, fact): (&str, &str)| {
        let mut words = machine.facts.get(fact)?.split(' ');
        Some(format!("{name} {}", words.find(|word| word.starts_with(|c: char| c.is_ascii_digit()))?))
    };
    let versions = [("ethtool", "ethtool"), ("iperf", "iperf2"), ("iperf3", "iperf3")]
        .into_iter()
        .filter_map(version)
        .join(", ");
    let missing = needed.iter().copied().filter(|(tool, _)| !tool.is_on(machine));
    let missing = missing.map(|(tool, need)| {
        let by_hand = |manager: Manager| {
            format!(
                "run `iommu-lab provision`, or there `sudo {manager} install {}`",
                manager.package(tool, machine)
            )
        };
        let fix =
            Manager::of(machine).map_or_else(|| "install it with the host's package manager".into(), by_hand);
        Finding::new(
            Level::blocking_if(need == Need::Required),
            "tools",
            format!("{} is not installed", tool.program),
            fix,
        )
    });
    let mut findings = Vec::new();
    if !versions.is_empty() {
        findings.push(Finding::ok("tools", versions));
    }
    findings.extend(missing.chain(faulty));
    Ok(findings)
}

pub(super) async fn counters(
    host: &mut Host,
    nic: Option<&Nic>,
    purpose: &Purpose<'_>,
    is_in_use: bool,
) -> Result<Option<Finding>> {
    let warning = |message: String, fix: &str| Finding::warning("counters", message, fix);
    if host.role() == Role::Generator {
        return Ok(None);
    }
    Ok(Some(match host.config.counters {
        _ if purpose.is_traced => Finding::ok("counters", "QEMU's trace counts the misses"),
        CounterChoice::None => Finding::ok("counters", "none, as the testbed file says"),
        _ if is_in_use => warning(
            "not tried, since that would disturb the run in progress".into(),
            "run `iommu-lab doctor` after it",
        ),
        _ => match collector::on_host(host, collector::ProbeMode::ReadOnly).await? {
            Ok(collector) => Finding::ok("counters", format!("{} gives a sample", collector.name())),
            Err(cause) => {
                let is_off = nic.is_some_and(|nic| nic.iommu == Some(IommuMode::Off));
                let later =
                    if is_off { ". The IOMMU is off now, and may bring a PMU when it is on" } else { "" };
                warning(
                    format!("misses and M would stay empty: {cause}{later}"),
                    "run `iommu-lab provision`; on a host that has no counters, set counters = \"none\"",
                )
            }
        },
    }))
}
