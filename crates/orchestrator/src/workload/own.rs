//! The user's own server and client.

use iommu_lab_counters::apps::custom;
use iommu_lab_types::{Metrics, Role, column};
use itertools::Itertools;

use super::{Goodput, Load, Program, Ready, Side, Workload, WorkloadContext, WorkloadPlan, dpdk, stdout};
use crate::factor;
use crate::factor::traffic::DPDK_DRIVER;
use crate::host::{JobOutput, StopSignal, ending};

/// The window opens a moment after the client has started, and must close before it ends.
const SPARE_S: u64 = 5;

pub struct Own;

impl Workload for Own {
    fn defaults(&self) -> &'static [(&'static str, u32)] {
        &[]
    }

    /// Whether its commands use a factor is checked when they are known.
    fn takes(&self, _: &Load, _: &str) -> bool {
        true
    }

    fn tools(&self, _: &Load, _: Role) -> Vec<&'static str> {
        Vec::new()
    }

    fn arrange(&self, context: &WorkloadContext<'_>) -> Result<WorkloadPlan, String> {
        let (own, point) =
            (context.own.ok_or("the experiment has no [command] section")?, &context.load.point);
        let variable = |key: &str| key.replace(['.', '-'], "_");
        let is_unused = |key: &&String| {
            let shapes_traffic =
                factor::find(key).is_some_and(|factor| matches!(factor.effect, factor::Effect::Trial));
            let is_ours = [column::WORKLOAD, column::DIRECTION, factor::RESET].contains(&key.as_str());
            shapes_traffic
                && !is_ours
                && !own.server.iter().chain([&own.client]).any(|script| script.contains(&variable(key)))
        };
        if let Some(key) = point.keys().find(is_unused) {
            return Err(format!(
                "{key}: neither command uses ${}; use it, or add --unset {key}",
                variable(key)
            ));
        }
        let mut arrangement = WorkloadPlan { ports: 1, goodput: Goodput::Claimed, ..WorkloadPlan::default() };
        for role in
            [Role::Dut, Role::Generator].into_iter().filter(|role| point.contains_key(&role.key(DPDK_DRIVER)))
        {
            dpdk::bind(context, role, &mut arrangement)?;
        }
        let program = |role: Role, side, script: &str, says: &Option<String>| {
            let (end, peer) = (context.end(role), context.end(role.peer()));
            let facts = [
                ("server_address", context.end(own.server_on).address.to_string()),
                ("client_address", context.end(own.server_on.peer()).address.to_string()),
                ("port", context.port.to_string()),
                ("seconds", (context.span.as_secs_f64().ceil() as u64 + SPARE_S).to_string()),
                ("nic", end.host.machine.nic.clone()),
                ("pci", end.host.machine.pci().map(|device| device.to_string()).unwrap_or_default()),
                ("peer_mac", peer.nic.mac.clone()),
                ("cpus", end.cpus().iter().join(",")),
                ("cpu_count", end.cpus().len().to_string()),
            ];
            let factors = point.iter().map(|(key, value)| format!("{}={value}", variable(key)));
            let variables = factors.chain(facts.map(|(name, fact)| format!("{name}={fact}"))).collect_vec();
            let program = context.program(role, side, context.port, "").behind([
                "sh",
                "-euc",
                script,
                &format!("{side}"),
            ]);
            let program = program.behind(["env"].into_iter().chain(variables.iter().map(String::as_str)));
            if let Some(words) = says { program.saying(words) } else { program }
        };
        let server =
            own.server.iter().map(|script| program(own.server_on, Side::Server, script, &own.server_says));
        let client = program(own.server_on.peer(), Side::Meter, &own.client, &own.client_says);
        arrangement.connections = (client.ready == Ready::Connected).into();
        arrangement.programs = server.chain([Program { stop: StopSignal::AfterItsEnd, ..client }]).collect();
        Ok(arrangement)
    }

    fn figures(&self, _: &Load, meters: &[JobOutput]) -> Result<Metrics, String> {
        match meters.first().map(|client| client.own_ending.as_deref()) {
            Some(Some("0")) => custom::metrics(stdout(meters)),
            Some(Some(status)) => Err(format!("the client ended {}", ending(status))),
            _ => Err("the client did not end by itself; make it run for $seconds".into()),
        }
    }
}
