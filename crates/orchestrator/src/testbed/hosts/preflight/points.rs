//! Judges each point from what the hosts say of themselves. Nothing here changes a host.

use anyhow::Result;
use iommu_lab_types::{IommuMode, Reset, Role, Settings, Value, catalogue, column};
use itertools::Itertools;

use super::subset;
use crate::base::each_host::in_order;
use crate::base::error::fatal;
use crate::config::{Experiment, Extra};
use crate::factor;
use crate::host::Machine;
use crate::plan::Plan;
use crate::provision::{self, Manager};
use crate::testbed::hosts::session::HostSession;
use crate::testbed::hosts::{LabSession, trial};
use crate::workload::Load;

/// The hardware decides whether these are possible, so another kernel does not change the answer.
const HARDWARE_FACTORS: [&str; 6] =
    [column::DDIO, column::CORE_GHZ, column::UNCORE_GHZ, column::SMT, column::NUMA, column::CORES];
const PLACEMENT_FACTORS: [&str; 3] = [column::CORES, column::NUMA, column::IRQ_AFFINITY];
/// The modules that RHEL and its kin count among the kernel's own tests.
const INTERNAL_MODULES: [&str; 2] = ["pktgen", "null_blk"];

/// The kernel modules that a point's workload loads, each with its host.
type Modules = Vec<(Role, &'static str)>;

/// Returns the unsupported reason of each point that has one.
pub(super) async fn judge(
    lab: &mut LabSession<'_>,
    points: &[Settings],
    experiment: &Experiment,
) -> Result<Vec<Option<String>>> {
    let judged = points.iter().map(|point| check_point(lab, point, experiment)).collect_vec();
    let modules = judged.iter().flatten().flatten().unique().collect_vec();
    let absent = lab
        .on_each(async |session| {
            let own = modules
                .iter()
                .filter(|(role, _)| *role == session.role())
                .map(|(_, name)| *name)
                .collect_vec();
            session.host.inspect().absent_modules(&own).await
        })
        .await?;
    let absent = lab.sessions().zip(in_order(absent)).collect_vec();
    let reason = |modules: &Modules| {
        modules.iter().find_map(|(role, name)| {
            let (session, absent) = absent.iter().find(|(session, _)| session.role() == *role)?;
            absent
                .iter()
                .any(|absent| absent == name)
                .then(|| no_such_module(*role, name, &session.host.machine))
        })
    };
    Ok(judged.iter().map(|point| point.as_ref().map_or_else(|reason| Some(reason.clone()), reason)).collect())
}

fn no_such_module(role: Role, name: &str, machine: &Machine) -> String {
    let kernel = &machine.kernel;
    let package = match Manager::of(machine) {
        Some(Manager::Dnf) if INTERNAL_MODULES.contains(&name) => {
            Some(format!("kernel-modules-internal-{kernel}"))
        }
        Some(Manager::Dnf) => Some(format!("kernel-modules-extra-{kernel}")),
        _ if machine.distributions.iter().any(|name| name == "ubuntu") => {
            Some(format!("linux-modules-extra-{kernel}"))
        }
        _ => None,
    };
    let cure = package.map_or("build it for that kernel".into(), |package| format!("install {package}"));
    format!("the {role}'s kernel {kernel} lacks the module {name}; {cure}")
}

/// Runs each tool that the points need, and gives a point whose tool does not work that as its reason.
/// Fails if a tool that every run needs does not.
pub(super) async fn try_tools(
    lab: &mut LabSession<'_>,
    plan: &Plan,
    reasons: &mut [Option<String>],
) -> Result<()> {
    let tools_of = |point: &Settings, role: Role| {
        Load::from_point(point).map(|load| load.tools(role)).unwrap_or_default()
    };
    let faults = lab
        .on_each(async |session| {
            let role = session.role();
            let of_points = plan.points.iter().flat_map(|point| tools_of(point, role));
            let tools = provision::basics(session.host).iter().copied().chain(of_points);
            provision::faulty(session.host, tools).await
        })
        .await?;
    for (role, faults) in Role::BOTH.into_iter().zip(in_order(faults)) {
        for (tool, fault) in faults {
            if provision::basics(lab.dut.host).contains(&tool) {
                return Err(fatal(fault));
            }
            for (point, reason) in plan.points.iter().zip(&mut *reasons) {
                if tools_of(point, role).contains(&tool) {
                    reason.get_or_insert_with(|| fault.clone());
                }
            }
        }
    }
    Ok(())
}

/// Offers passthrough if the experiment's only baseline is `off`, which this DUT cannot give.
pub(super) fn offer_baseline(lab: &LabSession<'_>, experiment: &Experiment) -> Option<String> {
    let modes =
        experiment.factors.get(column::IOMMU)?.iter().filter_map(Value::as_name::<IommuMode>).collect_vec();
    let can_boot = |mode: IommuMode| {
        lab.dut.boot_planner().entry(&[(column::IOMMU.into(), Value::text(mode))].into()).is_ok()
    };
    let lacks_baseline = modes.contains(&IommuMode::Off)
        && !modes.contains(&IommuMode::Passthrough)
        && !can_boot(IommuMode::Off);
    if !lacks_baseline || !can_boot(IommuMode::Passthrough) {
        return None;
    }
    let others = modes.into_iter().filter(|mode| can_boot(*mode));
    let offered = [IommuMode::Passthrough].into_iter().chain(others).join(",");
    Some(format!(
        "the dut cannot run with iommu=off, so the run would have no baseline and could not show the cost; add --set iommu={offered}"
    ))
}

/// Fails with the reason why this testbed cannot give a point, or returns the modules that it needs.
fn check_point(lab: &LabSession<'_>, point: &Settings, experiment: &Experiment) -> Result<Modules, String> {
    if let Some(reason) = factor::simulated_only(point) {
        return Err(reason);
    }
    let load = Load::from_point(point)?;
    load.check()?;
    if lab.dut.host.config.tests_a_disk() {
        let keys = point.keys().filter(|key| factor::is_of_network(key)).join(",");
        if !keys.is_empty() {
            return Err(format!(
                "{keys}: only a NIC has that, and {load} reads a disk; --unset {keys} runs without"
            ));
        }
    }

    let mut unsupported = Vec::new();
    for session in lab.sessions() {
        let planner = session.boot_planner();
        planner.entry(&factor::boot_settings(point, experiment.switch))?;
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

    let can_write_late = lab.dut.host.machine.is_qemu && lab.dut.boot_planner().variant(point).is_some();
    let asks_for_exposure = experiment.question.metric.as_deref() == Some(column::EXPOSURE_US);
    if asks_for_exposure && experiment.collect.contains(&Extra::LateWrites) && !can_write_late {
        return Err("only the guests can write late, and only with a bundled kernel or one built --from it; kernel=control is Linux's own strict and lazy mode".into());
    }

    let mut modules = Modules::new();
    // How many CPUs there are is known only once SMT is on.
    if !lab.sessions().any(|session| turns_smt_on(session, point)) {
        let mtus = lab.sessions().map(|session| {
            session.targets().nic_settings(point).map_or(session.nic().settings.mtu, |settings| settings.mtu)
        });
        let planned = trial::check_plan(lab, &load, experiment, mtus.min().unwrap_or_default())?;
        // Another kernel has other modules. Each name is followed by its parameters.
        let of_this_kernel = planned.modules.into_iter().filter(|_| !changes_kernel(lab, point));
        modules.extend(of_this_kernel.filter_map(|(role, line)| Some((role, line.split(' ').next()?))));
    }

    for session in lab.sessions() {
        let role = session.role();
        let machine = &session.host.machine;
        if let Some(tool) = load.tools(role).into_iter().find(|tool| !tool.is_on(machine)) {
            let manager = Manager::of(machine).unwrap_or(Manager::Apt);
            return Err(format!(
                "the {role} lacks {}; run `iommu-lab provision` with this experiment, or there `sudo {manager} install {}`",
                tool.program,
                manager.package(tool, machine)
            ));
        }
    }

    check_reset(lab, point).map(|()| modules)
}

pub(super) fn check_reset(lab: &LabSession<'_>, point: &Settings) -> Result<(), String> {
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

pub(super) fn changes_kernel(lab: &LabSession<'_>, point: &Settings) -> bool {
    lab.sessions().any(|session| session.boot_planner().changes_kernel(point))
}

/// Returns the unsupported reason if the plan names a module parameter that is not there. A mistyped one
/// would otherwise cost a reboot for each of its values.
pub(super) async fn find_missing_parameter(lab: &mut LabSession<'_>, plan: &Plan) -> Result<Option<String>> {
    // Another kernel may have it.
    if plan.points.iter().any(|point| changes_kernel(lab, point)) {
        return Ok(None);
    }
    let Some(point) = plan.points.first() else { return Ok(None) };
    let (on_dut, on_generator) =
        lab.on_each(async |session| session.tuner().find_missing_parameter(point).await).await?;
    Ok(on_dut.or(on_generator.flatten()))
}
