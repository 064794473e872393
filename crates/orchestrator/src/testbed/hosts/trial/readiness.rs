//! Waits until a workload's programs listen, have connected, or have printed that they run.

use std::time::Duration;

use anyhow::{Result, bail};
use iommu_lab_types::Role;
use itertools::Itertools;
use tokio::time::Instant;

use super::host_pair::HostPair;
use super::traffic::{Traffic, Transport};
use crate::base::error::RunError;
use crate::base::interrupt;
use crate::host::{Host, PORTS, ending};
use crate::shell::Command;
use crate::workload::{Program, Ready, Side};

/// Returns once the `programs` of one side are ready. Fails if they are not, `patience` after they `began`.
pub(super) async fn wait(
    hosts: &mut HostPair<'_>,
    traffic: &Traffic,
    programs: &[&Program],
    side: Side,
    began: Instant,
    patience: Duration,
) -> Result<()> {
    let mut is_first_look = true;
    loop {
        let look = async |host: &mut Host| {
            let expected = Expected::on(host.role(), traffic, programs, side);
            // Later, a host with nothing to wait for is asked too, or it would take the silence for our end.
            if is_first_look && expected.is_empty() { Ok(None) } else { expected.missing(host).await }
        };
        let (on_dut, on_generator) = hosts.on_each(look).await?;
        let Some(missing) = on_dut.or(on_generator.flatten()) else { return Ok(()) };
        is_first_look = false;
        interrupt::check()?;
        if began.elapsed() > patience {
            let hint = timeout_hint(side, traffic.transport());
            bail!("the {side} is not ready after {} s, as {missing} ({hint})", patience.as_secs());
        }
    }
}

fn timeout_hint(side: Side, transport: Transport) -> String {
    if side == Side::Server {
        return "`start_timeout` allows a slow one more".into();
    }
    let protocols = if transport == Transport::Udp { "TCP and UDP" } else { "TCP" };
    format!("a firewall must allow {protocols} ports {} to {}", PORTS.start(), PORTS.end())
}

/// What a host shows once its programs are ready.
struct Expected<'a> {
    socket_count: usize,
    /// The state of those sockets, for messages.
    socket_state: &'static str,
    /// The options and the filter with which `ss` lists them.
    ss_options: String,
    ss_filter: &'a str,
    /// Each job that must print some words, with those words.
    messages: Vec<[String; 2]>,
}

impl<'a> Expected<'a> {
    fn on(role: Role, traffic: &'a Traffic, programs: &[&Program], side: Side) -> Self {
        let own = || programs.iter().filter(|program| program.role == role);
        let message = |program: &&Program| match &program.ready {
            Ready::Says(words) => Some([program.job().name, words.clone()]),
            Ready::Listening | Ready::Connected => None,
        };
        let messages = own().filter_map(message).collect_vec();
        if side == Side::Server {
            Self {
                socket_count: own().filter(|program| program.ready == Ready::Listening).count(),
                socket_state: "listening",
                ss_options: "--tcp --udp state listening state unconnected".into(),
                ss_filter: &traffic.workload_filter,
                messages,
            }
        } else {
            Self {
                socket_count: traffic.plan.connections,
                socket_state: "established",
                ss_options: format!("{} state established", traffic.transport().ss_option()),
                ss_filter: &traffic.goodput_filter,
                messages,
            }
        }
    }

    fn is_empty(&self) -> bool {
        self.socket_count == 0 && self.messages.is_empty()
    }

    /// Waits for a moment, and then describes what is still missing.
    async fn missing(&self, host: &mut Host) -> Result<Option<String>> {
        let role = host.role();
        let command = Command::new("wait for the flows", include_str!("await-ready.sh"))
            .arg(host.config.jobs_dir())
            .arg(&self.ss_options)
            .arg(self.socket_count)
            .arg(self.ss_filter)
            .args(self.messages.iter().flatten());
        let answer = host.run(command).await?;
        let answer = answer.trim();
        if answer == "ready" {
            return Ok(None);
        }
        if let Some(status) = answer.strip_prefix("ended ") {
            let cause =
                format!("the traffic tool on the {role} ended {} before its flows ran", ending(status));
            return Err(RunError::Transient(cause).into());
        }
        let silent_job = answer.strip_prefix("silent ");
        Ok(Some(match self.messages.iter().find(|[job, _]| silent_job == Some(job)) {
            Some([_, words]) => format!("it has not printed `{words}` on the {role}"),
            None => {
                format!("{answer} of {} sockets are {} on the {role}", self.socket_count, self.socket_state)
            }
        }))
    }
}
