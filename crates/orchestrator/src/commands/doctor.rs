//! `iommu-lab doctor`.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use iommu_lab_types::Role;
use itertools::Itertools;
use serde::Serialize;
use tokio::join;

use crate::base::{prompt, ui};
use crate::checks::{self, Finding, Level, Purpose};
use crate::cli::DoctorArgs;
use crate::host::{Host, HostConfig, Nic};
use crate::plan::Plan;
use crate::provision;
use crate::testbed::refuse_unsafe;

/// This is short enough that a silent host is named within 30 s.
const SILENCE_LIMIT: Duration = Duration::from_secs(25);
const RETRY: &str = "run `iommu-lab doctor` again";

/// What was found on one host.
struct Examination {
    role: Role,
    findings: Vec<Finding>,
    /// The host and its NIC, or `None` if either could not be read.
    reached: Option<(Host, Nic)>,
}

#[derive(Serialize)]
struct Report<'a> {
    ok: bool,
    findings: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    host: Role,
    #[serde(flatten)]
    finding: &'a Finding,
}

pub async fn run(args: DoctorArgs) -> Result<()> {
    let (experiment, lab) = super::purpose(args.purpose)?;
    let Some(lab) = lab else {
        let json = serde_json::to_string_pretty(&Report { ok: true, findings: Vec::new() })?;
        return ui::result(if args.json { &json } else { "nothing to check: the simulator has no hosts" });
    };
    let (config, guests) = lab.start().await?;
    let plan = experiment.as_ref().map(Plan::new);
    let purpose = Purpose {
        experiment: experiment.as_ref(),
        plan: plan.as_ref(),
        kernels: &config.kernels,
        is_traced: guests.is_some(),
    };
    let (mut dut, mut generator) =
        join!(Examination::of(&config.dut, &purpose), Examination::of(&config.generator, &purpose));
    dut.check_with_peer(&generator, plan.as_ref()).await;
    generator.check_with_peer(&dut, plan.as_ref()).await;

    let rows = [&dut, &generator].into_iter().flat_map(|examination| {
        examination.findings.iter().map(|finding| Row { host: examination.role, finding })
    });
    let rows = rows.collect_vec();
    let [errors, warnings] = [Level::Error, Level::Warning]
        .map(|level| rows.iter().filter(|row| row.finding.level == level).count());
    if args.json {
        ui::result(serde_json::to_string_pretty(&Report { ok: errors == 0, findings: rows })?)?;
    } else {
        ui::result(format_args!(
            "{}\n{}\nerrors: {errors}, warnings: {warnings}",
            dut.text(),
            generator.text()
        ))?;
    }
    ensure!(errors == 0, "the hosts are not ready");
    Ok(())
}

impl Examination {
    async fn of(config: &HostConfig, purpose: &Purpose<'_>) -> Self {
        let mut examination = Self { role: config.role, findings: Vec::new(), reached: None };
        let login = prompt::timeout_without_questions(
            SILENCE_LIMIT,
            Host::over_ssh(config.clone(), provision::programs()),
        )
        .await;
        let silent = || {
            Err(anyhow!(
                "the {} ({}) gave no shell within {}",
                config.role,
                config.login.destination,
                ui::roughly(SILENCE_LIMIT)
            ))
        };
        match login.unwrap_or_else(silent) {
            Err(error) => examination.findings.push(checks::login_failure(config, &error)),
            Ok(mut host) => match checks::examine(&mut host, purpose, &mut examination.findings).await {
                Ok(nic) => examination.reached = nic.map(|nic| (host, nic)),
                Err(error) => examination.findings.push(Finding::from_error("ssh", &error, RETRY)),
            },
        }
        examination
    }

    /// Makes the checks that take both hosts.
    async fn check_with_peer(&mut self, other: &Self, plan: Option<&Plan>) {
        let Some((host, nic)) = &mut self.reached else { return };
        let peer = other.reached.as_ref().map(|(host, nic)| (host, nic));
        let link = checks::between(host, nic, peer).await;
        self.findings.extend(link.unwrap_or_else(|error| vec![Finding::from_error("link", &error, RETRY)]));
        // An error that was already found may be this same refusal, which is then not repeated.
        let has_errors = self.findings.iter().any(|finding| finding.level == Level::Error);
        if !has_errors
            && let (Some((peer, _)), Some(plan)) = (peer, plan)
            && let Err(refusal) = refuse_unsafe(host, peer, plan)
        {
            self.findings.push(Finding::from_error("safety", &refusal, "drop that factor with --unset"));
        }
    }

    fn text(&self) -> String {
        let line = |Finding { check, level, message, fix }: &Finding| {
            let fix = fix.as_ref().map(|fix| format!("\n{:21}fix: {fix}", "")).unwrap_or_default();
            format!("  {:8} {check:9} {message}{fix}\n", level.to_string())
        };
        format!("{}\n{}", self.role, self.findings.iter().map(line).join(""))
    }
}
