//! The user's own server and client, from the experiment's `[command]` section.

use iommu_lab_counters::apps::custom;
use iommu_lab_types::catalogue::{self, Scope};
use iommu_lab_types::{Metrics, Role, Settings, column};
use itertools::Itertools;

use super::{
    Goodput, Load, Program, Ready, Side, Tool, Workload, WorkloadContext, WorkloadPlan, dpdk, stdout,
};
use crate::config::OwnCommands;
use crate::host::{JobOutput, StopSignal, ending};

/// The window opens a moment after the client has started, and must close before it ends.
const SPARE_S: u64 = 5;

pub struct UserCommands;

impl Workload for UserCommands {
    /// The user's programs may use any port, on either host.
    fn listener(&self) -> Option<Role> {
        None
    }

    fn all_tools(&self) -> &'static [Tool] {
        &[]
    }

    /// `plan` checks that the commands use each factor, since only it knows them.
    fn takes(&self, _: &Load, _: &str) -> bool {
        true
    }

    fn has_known_protocol(&self) -> bool {
        false
    }

    fn plan(&self, context: &WorkloadContext<'_>) -> Result<WorkloadPlan, String> {
        let commands = context.own.ok_or("the experiment has no [command] section")?;
        refuse_unused_factors(commands, &context.load.point)?;
        let mut plan = WorkloadPlan { ports: 1, goodput: Goodput::Claimed, ..WorkloadPlan::default() };
        for role in Role::BOTH {
            if context.load.names_dpdk_driver(role) {
                dpdk::bind(context, role, &mut plan)?;
            }
        }
        let program = |role: Role, side: Side, script: &str, ready_words: Option<&str>| {
            let variables = variables(context, commands, role);
            let program = context
                .program(role, side, context.port, "")
                .wrapped_in(["sh", "-euc", script, &side.to_string()])
                .wrapped_in(["env"].into_iter().chain(variables.iter().map(String::as_str)));
            if let Some(words) = ready_words { program.ready_when_it_prints(words) } else { program }
        };
        if let Some(script) = &commands.server {
            plan.programs.push(program(
                commands.server_on,
                Side::Server,
                script,
                commands.server_says.as_deref(),
            ));
        }
        let client = program(
            commands.server_on.peer(),
            Side::Meter,
            &commands.client,
            commands.client_says.as_deref(),
        );
        plan.connections = (client.ready == Ready::Connected).into();
        plan.programs.push(Program { stop: StopSignal::AfterItsEnd, ..client });
        Ok(plan)
    }

    fn figures(&self, _: &Load, meters: &[JobOutput]) -> Result<Metrics, String> {
        match meters.first().map(|client| client.own_ending.as_deref()) {
            Some(Some("0")) => custom::metrics(stdout(meters)),
            Some(Some(status)) => Err(format!("the client ended {}", ending(status))),
            _ => Err("the client did not end by itself; make it run for $seconds".into()),
        }
    }
}

fn variable_name(key: &str) -> String {
    key.replace(['.', '-'], "_")
}

/// A factor of the traffic that neither command mentions would label the trial and change nothing.
fn refuse_unused_factors(commands: &OwnCommands, point: &Settings) -> Result<(), String> {
    for key in point.keys() {
        let shapes_traffic = catalogue::factor(key).is_some_and(|factor| factor.scope == Scope::Trial);
        let is_used_by_iommu_lab =
            [column::WORKLOAD, column::DIRECTION, column::RESET].contains(&key.as_str());
        let variable = variable_name(key);
        let scripts = commands.server.iter().chain([&commands.client]);
        let mut words =
            scripts.flat_map(|script| script.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
        let is_mentioned = words.any(|word| word == variable);
        if shapes_traffic && !is_used_by_iommu_lab && !is_mentioned {
            return Err(format!("{key}: neither command uses ${variable}; use it, or add --unset {key}"));
        }
    }
    Ok(())
}

/// Returns the environment of the command that runs on the host of `role`, as `NAME=VALUE`.
fn variables(context: &WorkloadContext<'_>, commands: &OwnCommands, role: Role) -> Vec<String> {
    let end = context.end(role);
    let facts = [
        ("server_address", context.end(commands.server_on).address.to_string()),
        ("client_address", context.end(commands.server_on.peer()).address.to_string()),
        ("port", context.port.to_string()),
        ("seconds", (context.span.as_secs_f64().ceil() as u64 + SPARE_S).to_string()),
        ("nic", end.host.machine.interface.name.clone()),
        (
            "pci",
            end.host.machine.device().pci().address().map(|device| device.to_string()).unwrap_or_default(),
        ),
        ("peer_mac", context.end(role.peer()).nic.mac.clone()),
        ("cpus", end.cpus().iter().join(",")),
        ("cpu_count", end.cpus().len().to_string()),
    ];
    let factors = context.load.point.iter().map(|(key, value)| format!("{}={value}", variable_name(key)));
    factors.chain(facts.map(|(name, fact)| format!("{name}={fact}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_factor_is_not_used_by_being_part_of_another_name() {
        let client = r#"load -b "${param_rate_max}m" -P $bulk_flows"#.to_owned();
        let commands =
            OwnCommands { server: None, client, server_on: Role::Dut, server_says: None, client_says: None };
        let is_used =
            |key: &str| refuse_unused_factors(&commands, &[(key.to_owned(), 1.into())].into()).is_ok();
        assert_eq!(
            ["param.rate_max", "bulk_flows", "param.rate", "flows"].map(is_used),
            [true, true, false, false]
        );
    }
}
