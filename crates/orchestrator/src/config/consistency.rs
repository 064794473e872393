//! Checks of an experiment that no single value can decide.

use iommu_lab_sim::{DEFAULT_PRESET, Machine, preset_text};
use iommu_lab_types::{Role, Value, WorkloadName, column};

use super::Experiment;
use super::schedule::{BOOTS, MAX_RUNS, MAX_TRIALS};
use crate::base::diagnostic::Diagnostic;
use crate::host::boot::cmdline;

/// What is wrong, and the key of the file to point at.
pub(super) struct Inconsistency {
    pub key: String,
    pub diagnostic: Diagnostic,
}

fn refuse(key: &str, problem: impl Into<String>, cure: &str) -> Result<(), Inconsistency> {
    Err(Inconsistency { key: key.into(), diagnostic: Diagnostic::new(problem, cure) })
}

pub(super) fn check(experiment: &Experiment) -> Result<(), Inconsistency> {
    check_size(experiment)?;
    check_commands(experiment)?;
    check_device(experiment)?;
    check_runs(experiment)?;
    check_machine(experiment)?;
    check_cmdline(experiment, Role::Dut)?;
    check_cmdline(experiment, Role::Generator)
}

fn check_size(experiment: &Experiment) -> Result<(), Inconsistency> {
    let trials = experiment.combinations() * f64::from(experiment.most_runs());
    if trials > f64::from(MAX_TRIALS) {
        let problem = format!("the plan has {trials} trials, past the limit of 100,000");
        return refuse("sweep", problem, "sweep fewer values, or lower `runs`");
    }
    if !experiment.exclude.is_empty() && experiment.points().is_empty() {
        return refuse("exclude", "every point is excluded", "drop a rule, or sweep more values");
    }
    Ok(())
}

fn check_commands(experiment: &Experiment) -> Result<(), Inconsistency> {
    let name = Value::text(WorkloadName::OF_COMMAND_SECTION);
    let is_named = experiment.factors.get(column::WORKLOAD).is_some_and(|names| names.contains(&name));
    if is_named && experiment.command.is_none() {
        let problem = format!("the workload `{name}` has no commands");
        return refuse(column::WORKLOAD, problem, "add a [command] section with `server` and `client`");
    }
    Ok(())
}

fn check_device(experiment: &Experiment) -> Result<(), Inconsistency> {
    match experiment.workloads().find(|workload| !workload.tests_a_disk()) {
        Some(other) if experiment.tests_a_disk() => refuse(
            column::WORKLOAD,
            format!(
                "`{}` tests a disk and `{other}` a NIC, and a run has one device",
                WorkloadName::FOR_A_DISK
            ),
            "make a run for each",
        ),
        _ => Ok(()),
    }
}

/// A machine's keys, and the values that each takes, are the same for every machine.
fn check_machine(experiment: &Experiment) -> Result<(), Inconsistency> {
    for (key, values) in &experiment.factors {
        let Some(name) = key.strip_prefix(column::MACHINE_PREFIX) else { continue };
        let Some(Ok(machine)) = preset_text(DEFAULT_PRESET).map(Machine::parse) else { continue };
        for value in values {
            if let Err(error) = machine.with(name, value) {
                let (problem, cure) = error.split_once("; ").unwrap_or(("it cannot have that value", &error));
                return refuse(key, format!("{key}={value}: {problem}"), cure);
            }
        }
    }
    Ok(())
}

fn check_runs(experiment: &Experiment) -> Result<(), Inconsistency> {
    let Experiment { runs, boots, max_runs, precision_pct, .. } = *experiment;
    if max_runs.is_some() && precision_pct.is_none() {
        return refuse(
            MAX_RUNS,
            "`max_runs` has no `precision` to reach",
            "add precision = \"2%\", or remove it",
        );
    }
    if max_runs.is_some_and(|max_runs| max_runs < runs) {
        return refuse(
            MAX_RUNS,
            "`max_runs` is less than `runs`",
            "raise it, or lower `runs`, which is the least",
        );
    }
    if boots > runs {
        return refuse(
            BOOTS,
            format!("{boots} boots cannot share {runs} runs"),
            "raise `runs`, or lower `boots`",
        );
    }
    Ok(())
}

fn check_cmdline(experiment: &Experiment, role: Role) -> Result<(), Inconsistency> {
    if !experiment.factors.contains_key(&role.key(column::IOMMU)) {
        return Ok(());
    }
    let key = role.key(column::CMDLINE);
    let cmdlines = experiment.factors.get(&key).into_iter().flatten();
    match cmdlines.filter_map(Value::as_str).find_map(cmdline::sets_mode) {
        Some(parameter) => {
            let problem = format!("`{parameter}` in `{key}` would overrule the `iommu` factor");
            refuse(&key, problem, "choose the mode with one of the two")
        }
        None => Ok(()),
    }
}
