//! Finds out, before the first reboot, which points this testbed cannot give.

use std::time::Duration;

use anyhow::{Context, Result};
use iommu_lab_types::{Reset, Settings, Value, catalogue, column, describe};
use itertools::Itertools;

use super::session::HostSession;
use super::{LabSession, trial};
use crate::base::error::RunError;
use crate::base::{interrupt, ui};
use crate::config::Experiment;
use crate::factor;
use crate::plan::Plan;
use crate::workload::Load;

/// Trying more NIC configurations ahead of the first reboot would cost more than it can save.
const MAX_CONFIGURATIONS: usize = 32;
/// The hardware decides whether these are possible, so another kernel does not change the answer.
const HARDWARE_FACTORS: [&str; 6] =
    [column::DDIO, column::CORE_GHZ, column::UNCORE_GHZ, column::SMT, column::NUMA, column::CORES];
const PLACEMENT_FACTORS: [&str; 3] = [column::CORES, column::NUMA, column::IRQ_AFFINITY];
/// These decide whether a firewall lets a flow through.
const FLOW_FACTORS: [&str; 3] = [column::WORKLOAD, column::PROTOCOL, column::DIRECTION];
const ONE_FLOW_LIMIT: Duration = Duration::from_secs(15);

/// Returns the unsupported reason of each point that has one. An error means that no point could be measured.
pub(super) async fn run(
    lab: &mut LabSession<'_>,
    plan: &Plan,
    experiment: &Experiment,
) -> Result<Vec<Option<String>>> {
    let tunings = plan
        .points
        .iter()
        .map(|point| subset(point, |key| factor::reach(key).is_some()))
        .unique_by(|tuning| describe(tuning))
        .collect_vec();
    for tuning in &tunings {
        lab.on_both(async |session| session.tuner().load_modules(tuning).await).await?;
    }
    let mut reasons = check_points(lab, plan, experiment);
    // The indices of the points that have trials to run and seem possible so far.
    let candidates = plan
        .trials()
        .map(|trial| trial.point)
        .unique()
        .filter(|index| reasons[*index].is_none())
        .collect_vec();
    if candidates.is_empty() {
        return Ok(reasons);
    }
    lab.link().check_reachable().await?;

    // The knobs are journalled now, since the first reboot would forget values that were set by hand.
    for session in [&mut lab.dut, &mut lab.generator] {
        let possible = tunings.iter().filter_map(|tuning| session.targets().tuning(tuning).ok());
        let knobs = possible.flat_map(|tuning| tuning.knobs()).collect_vec();
        session.host.knobs().save(&knobs).await?;
    }

    // A firewall can let pings through and nothing else.
    let flows = candidates
        .iter()
        .map(|index| &plan.points[*index])
        .filter(|point| Load::from_point(point).is_ok_and(|load| load.can_probe_the_link()))
        .map(|point| subset(point, |key| FLOW_FACTORS.contains(&key)))
        .unique_by(|flow| describe(flow));
    for flow in flows {
        trial::try_one_flow(lab, &flow, experiment, ONE_FLOW_LIMIT)
            .await
            .context("no flow runs between the two NICs")?;
    }

    if candidates.iter().any(|index| lab.reset_of(&plan.points[*index]) == Reset::Queues) {
        try_queue_reset(lab).await?;
        reasons = check_points(lab, plan, experiment);
    }
    if plan.reboots() > 0 {
        if let Some(reason) = find_missing_parameter(lab, plan).await? {
            reasons.fill(Some(reason));
        }
        try_configurations(lab, plan, &candidates, &mut reasons).await?;
    }
    Ok(reasons)
}

fn check_points(lab: &LabSession<'_>, plan: &Plan, experiment: &Experiment) -> Vec<Option<String>> {
    plan.points.iter().map(|point| check_point(lab, point, experiment).err()).collect()
}

/// Fails with the reason why this testbed cannot give a point, judged from what the hosts say of themselves.
fn check_point(lab: &LabSession<'_>, point: &Settings, experiment: &Experiment) -> Result<(), String> {
    if let Some(reason) = factor::simulated_only(point) {
        return Err(reason);
    }
    let load = Load::from_point(point)?;
    load.check()?;
    let sessions = [&lab.dut, &lab.generator];

    let mut unsupported = Vec::new();
    for session in sessions {
        let planner = session.boot_planner();
        planner.entry(point)?;
        // Another kernel's driver may do what this one cannot.
        let keeps_kernel = !planner.changes_kernel(point);
        let can_judge = |key: &str| keeps_kernel || HARDWARE_FACTORS.contains(&catalogue::without_host(key));
        unsupported.extend(unsupported_keys(session, &subset(point, can_judge)));
    }
    if !unsupported.is_empty() {
        let (keys, causes): (Vec<_>, Vec<_>) =
            unsupported.into_iter().unique_by(|(key, _)| key.clone()).unzip();
        return Err(format!("{}; --unset {} runs without", causes.join(". "), keys.join(",")));
    }

    // How many CPUs there are is known only once SMT is on.
    if !sessions.iter().any(|session| turns_smt_on(session, point)) {
        let [dut_mtu, generator_mtu] = sessions.map(|session| {
            session.targets().nic_settings(point).map_or(session.nic().settings.mtu, |settings| settings.mtu)
        });
        trial::check_plan(lab, &load, experiment, dut_mtu.min(generator_mtu))?;
    }

    for session in sessions {
        let role = session.role();
        let installed = &session.host.machine.tools;
        if let Some(tool) = load.tools(role).into_iter().find(|tool| !installed.contains(tool.program)) {
            return Err(format!(
                "the {role} lacks {}; run `iommu-lab provision` with this experiment, or there `sudo apt-get install {}`",
                tool.program, tool.apt
            ));
        }
    }

    match point.get(column::RESET).and_then(Value::as_name) {
        Some(Reset::Queues) if *lab.default_reset != Reset::Queues => {
            Err("reset=queues: the driver does not resize its rings".into())
        }
        Some(Reset::Driver) if lab.dut.host.machine.interface.pci.address().is_none() => {
            Err("reset=driver: the NIC is no PCI device".into())
        }
        _ => Ok(()),
    }
}

/// Returns each key of a point that this host cannot give, with the cause, so that one `--unset` clears all.
fn unsupported_keys(session: &HostSession<'_>, point: &Settings) -> Vec<(String, String)> {
    let role = session.role();
    let gains_cpus = turns_smt_on(session, point);
    let point =
        subset(point, |key| !gains_cpus || !PLACEMENT_FACTORS.contains(&catalogue::without_host(key)));
    let targets = session.targets();
    let why_not =
        |point: &Settings| targets.nic_settings(point).err().or_else(|| targets.tuning(point).err());
    if why_not(&point).is_none() {
        return Vec::new();
    }
    // The keys are added one by one, and each that makes the point impossible is taken out again.
    let mut possible = Settings::new();
    let mut unsupported = Vec::new();
    for (name, value) in factor::settings_of(role, &point) {
        let key = role.key_in(&point, &name);
        possible.insert(key.clone(), value);
        if let Some(cause) = why_not(&possible) {
            possible.shift_remove(&key);
            unsupported.push((key, cause));
        }
    }
    unsupported
}

fn turns_smt_on(session: &HostSession<'_>, point: &Settings) -> bool {
    point.get(&session.role().key(column::SMT)) == Some(&Value::Bool(true))
        && session.host.machine.tunables.smt_switch() == Some(false)
}

fn changes_kernel(lab: &LabSession<'_>, point: &Settings) -> bool {
    lab.dut.boot_planner().changes_kernel(point) || lab.generator.boot_planner().changes_kernel(point)
}

/// Returns the unsupported reason if the plan names a module parameter that is not there. A mistyped one
/// would otherwise cost a reboot for each of its values.
async fn find_missing_parameter(lab: &mut LabSession<'_>, plan: &Plan) -> Result<Option<String>> {
    // Another kernel may have it.
    if plan.points.iter().any(|point| changes_kernel(lab, point)) {
        return Ok(None);
    }
    let Some(point) = plan.points.first() else { return Ok(None) };
    let (on_dut, on_generator) =
        lab.on_both(async |session| session.tuner().find_missing_parameter(point).await).await?;
    Ok(on_dut.or(on_generator))
}

/// Tries `reset=queues`, and gives it up as the default if it fails. That is decided once, so that no run
/// resets before some of its trials and not before others.
async fn try_queue_reset(lab: &mut LabSession<'_>) -> Result<()> {
    lab.link().mark_unchecked();
    let outcome = lab.dut.nic_setup().renew_buffers(Reset::Queues).await;
    match outcome {
        Err(error) if RunError::of(&error).is_none() => {
            ui::warn(format_args!(
                "reset=queues is not possible, so buffer pools carry over between trials: {error}"
            ));
            *lab.default_reset = Reset::None;
            Ok(())
        }
        outcome => outcome,
    }
}

/// Applies each distinct configuration once, since what a driver rounds or a switch drops shows only then.
async fn try_configurations(
    lab: &mut LabSession<'_>,
    plan: &Plan,
    candidates: &[usize],
    reasons: &mut [Option<String>],
) -> Result<()> {
    let configuration = |index: usize| {
        subset(&plan.points[index], |key| factor::changes_nic(key) || factor::reach(key).is_some())
    };
    let by_configuration = candidates
        .iter()
        .copied()
        .filter(|index| reasons[*index].is_none() && !changes_kernel(lab, &plan.points[*index]))
        .into_group_map_by(|index| describe(&configuration(*index)));
    if by_configuration.len() > MAX_CONFIGURATIONS {
        return Ok(());
    }
    for indices in by_configuration.into_values().sorted() {
        interrupt::check()?;
        let Err(error) = lab.link().configure(&configuration(indices[0])).await else { continue };
        match RunError::of(&error) {
            Some(RunError::Unsupported(reason)) => {
                for index in indices {
                    reasons[index] = Some(reason.clone());
                }
            }
            Some(_) => return Err(error),
            // The trial will show whether this lasts, and keep its raw output.
            None => {}
        }
    }
    Ok(())
}

/// Returns the settings of `point` whose keys are to be kept.
fn subset(point: &Settings, keep: impl Fn(&str) -> bool) -> Settings {
    point.clone().into_iter().filter(|(key, _)| keep(key)).collect()
}
