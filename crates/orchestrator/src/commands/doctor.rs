//! `iommu-lab doctor`.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use indexmap::IndexMap;
use iommu_lab_types::{Role, describe};
use itertools::Itertools;
use serde::Serialize;

use crate::base::each_host::{in_order, on_each};
use crate::base::{prompt, ui};
use crate::checks::{self, Finding, Level, Purpose};
use crate::cli::DoctorArgs;
use crate::config::Experiment;
use crate::host::{Host, HostConfig, Nic};
use crate::plan::Plan;
use crate::provision;
use crate::testbed::{Hosts, Leave, Preflight, refuse_unsafe};

/// This is short enough that a silent host is named within 30 s.
const SILENCE_LIMIT: Duration = Duration::from_secs(25);
/// How many points the text names for one reason.
const MAX_NAMED: usize = 6;
const RETRY: &str = "run `iommu-lab doctor` again";

/// What was found on one host.
struct Examination {
    role: Role,
    findings: Vec<Finding>,
    /// The host and its NIC, or `None` if either could not be read.
    reached: Option<(Host, Nic)>,
}

#[derive(Default, Serialize)]
struct Report<'a> {
    ok: bool,
    findings: Vec<Row<'a>>,
    #[serde(flatten)]
    outlook: Outlook,
}

/// What `run`'s preflight says of the experiment's points.
#[derive(Default, Serialize)]
struct Outlook {
    unsupported: Vec<Unsupported>,
    /// What could not be judged without a change.
    untested: Vec<String>,
}

/// The points that share one reason, each by its swept settings.
#[derive(Serialize)]
struct Unsupported {
    points: Vec<String>,
    reason: String,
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
        let json = serde_json::to_string_pretty(&Report { ok: true, ..Report::default() })?;
        return ui::result(if args.json { &json } else { "nothing to check: the simulator has no hosts" });
    };
    let (config, guests) = lab.start(experiment.as_ref()).await?;
    let plan = experiment.as_ref().map(Plan::new);
    let purpose = Purpose {
        experiment: experiment.as_ref(),
        plan: plan.as_ref(),
        kernels: &config.kernels,
        is_traced: guests.is_some(),
    };
    let examine = async |host| Examination::of(host, &purpose).await;
    let (mut dut, mut generator) = on_each(&config.dut, config.generator.as_ref(), examine).await;
    match &mut generator {
        Some(generator) => {
            dut.check_with_peer(generator, plan.as_ref()).await;
            generator.check_with_peer(&dut, plan.as_ref()).await;
        }
        None => dut.check_safety(None, plan.as_ref()),
    }
    let mut examinations = in_order((dut, generator)).collect_vec();
    let outlook = preflight(&mut examinations, &purpose).await;
    examinations.iter_mut().for_each(|examination| checks::put_restoring_first(&mut examination.findings));

    let rows = examinations.iter().flat_map(|examination| {
        examination.findings.iter().map(|finding| Row { host: examination.role, finding })
    });
    let rows = rows.collect_vec();
    let [errors, warnings] = [Level::Error, Level::Warning]
        .map(|level| rows.iter().filter(|row| row.finding.level == level).count());
    if args.json {
        ui::result(serde_json::to_string_pretty(&Report { ok: errors == 0, findings: rows, outlook })?)?;
    } else {
        ui::result(format_args!(
            "{}\n{}errors: {errors}, warnings: {warnings}",
            examinations.iter().map(Examination::text).join("\n"),
            outlook.text()
        ))?;
    }
    ensure!(errors == 0, "the hosts are not ready");
    Ok(())
}

/// Makes `run`'s own preflight, as far as it takes no change, and adds what stops a run to the DUT's findings.
/// Without an experiment, that of the default workload is made.
async fn preflight(examinations: &mut [Examination], purpose: &Purpose<'_>) -> Outlook {
    let findings = || examinations.iter().flat_map(|examination| &examination.findings);
    let has_errors = findings().any(|finding| finding.level == Level::Error);
    let is_taken = findings().any(|finding| finding.check == "state" && finding.is_problem());
    let not_judged = || "the experiment's points, until the errors above are fixed".to_owned();
    let hosts = examinations.iter_mut().map(|examination| Some(examination.reached.take()?.0));
    let mut hosts = hosts.collect::<Option<Vec<Host>>>().into_iter().flatten();
    let (Some(dut_host), Some((dut, others))) = (hosts.next(), examinations.split_first_mut()) else {
        return Outlook {
            untested: purpose.experiment.map(|_| not_judged()).into_iter().collect(),
            ..Outlook::default()
        };
    };
    let default =
        if dut_host.config.tests_a_disk() { Experiment::of_a_disk() } else { Experiment::default() };
    let experiment = purpose.experiment.unwrap_or(&default);
    let plan = Plan::new(experiment);
    let leave = if has_errors || is_taken { Leave::Look } else { Leave::Send };
    let mut found = Preflight::default();
    let hosts = Hosts::new(dut_host, hosts.next(), purpose.kernels.clone());
    match hosts.preflight_unchanged(&plan, experiment, leave, &mut found).await {
        Ok(()) => {}
        // One of the errors that were already found has stopped it.
        Err(_) if has_errors && found.reasons.is_empty() => {
            found.untested.extend(purpose.experiment.map(|_| not_judged()))
        }
        Err(error) => {
            let finding =
                Finding::from_error("preflight", &error, "fix that, and run `iommu-lab doctor` again");
            // A firewall's warning is dropped if this error has the same command in its cure.
            for Examination { findings, .. } in others.iter_mut().chain([&mut *dut]) {
                findings
                    .retain(|warning| warning.check != "firewall" || !shares_a_command(warning, &finding));
            }
            dut.findings.push(finding);
        }
    }
    if purpose.experiment.is_none() || found.reasons.is_empty() {
        return Outlook { untested: found.untested, ..Outlook::default() };
    }

    let mut by_reason: IndexMap<&String, Vec<String>> = IndexMap::new();
    for (point, reason) in plan.points.iter().zip(&found.reasons) {
        let swept = describe(point.iter().filter(|(key, _)| experiment.is_swept(key)));
        reason.iter().for_each(|reason| by_reason.entry(reason).or_default().push(swept.clone()));
    }
    dut.findings.push(count_points(&found.reasons));
    dut.findings.extend(found.baseline_offer.iter().map(|offer| Finding {
        level: Level::Warning,
        ..Finding::from_error("baseline", &anyhow!("{offer}"), "")
    }));
    let unsupported =
        by_reason.into_iter().map(|(reason, points)| Unsupported { points, reason: reason.clone() });
    Outlook { unsupported: unsupported.collect(), untested: found.untested }
}

fn shares_a_command(warning: &Finding, error: &Finding) -> bool {
    let command = warning.fix.as_ref().and_then(|fix| fix.split('`').nth(1));
    command.is_some_and(|command| error.to_string().contains(command))
}

fn count_points(reasons: &[Option<String>]) -> Finding {
    let all = reasons.len();
    let fix = "see each reason below";
    match reasons.iter().flatten().count() {
        0 => Finding::ok("points", format!("none of the experiment's {all} is known to be unsupported")),
        some if some < all => {
            Finding::warning("points", format!("{some} of {all} would be unsupported"), fix)
        }
        _ => Finding::new(Level::Error, "points", "every point would be unsupported", fix),
    }
}

impl Outlook {
    /// Returns a paragraph for each of its lists that has anything.
    fn text(&self) -> String {
        let unsupported = self.unsupported.iter().map(|Unsupported { points, reason }| {
            let more = points.len().saturating_sub(MAX_NAMED);
            let more = if more > 0 { format!("; and {more} more") } else { String::new() };
            match points.iter().take(MAX_NAMED).join("; ") {
                only_point if only_point.is_empty() => format!("  {reason}\n"),
                named => format!("  {named}{more}\n    {reason}\n"),
            }
        });
        let untested = self.untested.iter().map(|what| format!("  {what}\n"));
        let paragraphs = [
            ("unsupported", unsupported.collect()),
            ("untested, since doctor changes nothing", untested.collect::<String>()),
        ];
        paragraphs
            .iter()
            .filter(|(_, lines)| !lines.is_empty())
            .map(|(heading, lines)| format!("{heading}\n{lines}\n"))
            .join("")
    }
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
        if let Some(address) = peer.and_then(|(peer, nic)| nic.traffic_address(&peer.config, &peer.machine)) {
            let firewalls = checks::firewalls(host, address).await;
            self.findings.extend(
                firewalls.unwrap_or_else(|error| vec![Finding::from_error("firewall", &error, RETRY)]),
            );
        }
        if let Some((peer, _)) = peer {
            self.check_safety(Some(peer), plan);
        }
    }

    fn check_safety(&mut self, peer: Option<&Host>, plan: Option<&Plan>) {
        // An error that was already found may be this same refusal, which is then not repeated.
        let has_errors = self.findings.iter().any(|finding| finding.level == Level::Error);
        if !has_errors
            && let (Some((host, _)), Some(plan)) = (&self.reached, plan)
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
