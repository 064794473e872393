//! Works out a point's traffic for these hosts.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result};
use iommu_lab_types::Settings;

use super::LabSession;
use super::traffic::{CpuPlacement, Traffic};
use crate::base::error::unsupported;
use crate::config::Experiment;
use crate::host::PORTS;
use crate::testbed::hosts::ports::first_free_port;
use crate::testbed::hosts::session::HostSession;
use crate::workload::{End, Load, WorkloadContext, WorkloadPlan};

/// Returns what the hosts, as they are, would run for this load over such an MTU, or why they could not. It
/// changes nothing.
pub fn check_plan(
    lab: &LabSession<'_>,
    load: &Load,
    experiment: &Experiment,
    mtu: u32,
) -> Result<WorkloadPlan, String> {
    let context = WorkloadContext { mtu, ..context(lab, load, experiment, Duration::ZERO)? };
    context.plan()
}

/// Finds free ports, and has the workload say what is to run on them for at most `limit`.
pub(super) async fn plan(
    lab: &mut LabSession<'_>,
    point: &Settings,
    experiment: &Experiment,
    limit: Duration,
) -> Result<Traffic> {
    let load = Load::from_point(point).map_err(unsupported)?;
    let password = &new_password()?;
    let plan_for = |lab: &LabSession<'_>, port, span| {
        let context = context(lab, &load, experiment, limit).map_err(unsupported)?;
        WorkloadContext { port, span, password, ..context }.plan().map_err(unsupported)
    };
    let port_count = plan_for(lab, *PORTS.start(), experiment.duration())?.ports;
    let first_port = match port_count {
        0 => *PORTS.start(),
        _ => first_free_port(lab, port_count.into(), load.servers_end_with_their_clients()).await?,
    };
    let plan = plan_for(lab, first_port, experiment.duration())?;
    let warmup_programs = plan_for(lab, first_port, experiment.warmup())?.programs;
    Ok(Traffic {
        goodput_filter: socket_filter(lab, first_port, port_count - plan.side_ports),
        workload_filter: socket_filter(lab, first_port, port_count),
        dut_cpus: cpu_placement(&lab.dut, point)?,
        generator_cpus: match &lab.generator {
            Some(generator) => cpu_placement(generator, point)?,
            None => CpuPlacement::default(),
        },
        path_mtu: lab.path_mtu(),
        limit,
        load,
        plan,
        warmup_programs,
    })
}

/// Returns the filter with which `ss` selects either host's sockets on `count` consecutive ports.
fn socket_filter(lab: &LabSession<'_>, first_port: u16, count: u16) -> String {
    let dut = lab.dut.initial().address;
    let generator = lab.generator.as_ref().map_or(dut, |generator| generator.initial().address);
    let last_port = first_port + count - 1;
    let in_range = |port| format!("( {port} >= :{first_port} and {port} <= :{last_port} )");
    format!("( src {dut} or src {generator} ) and ( {} or {} )", in_range("sport"), in_range("dport"))
}

fn cpu_placement(session: &HostSession<'_>, point: &Settings) -> Result<CpuPlacement> {
    let mut interrupts = session.placement().irq_cpus(point).ok().flatten().unwrap_or_default();
    // The interrupts are dealt out in order, so a NIC with few of them leaves the last CPUs unused.
    interrupts.truncate(session.nic().irqs.len());
    Ok(CpuPlacement { workload: session.placement().workload_cpus(point).map_err(unsupported)?, interrupts })
}

/// Returns what a workload is told about the hosts, with stand-ins for the port and the password.
fn context<'a>(
    lab: &'a LabSession<'_>,
    load: &'a Load,
    experiment: &'a Experiment,
    limit: Duration,
) -> Result<WorkloadContext<'a>, String> {
    Ok(WorkloadContext {
        load,
        dut: end(&lab.dut, load)?,
        generator: end(lab.generator.as_ref().unwrap_or(&lab.dut), load)?,
        port: *PORTS.start(),
        mtu: lab.path_mtu(),
        window: experiment.duration(),
        span: experiment.duration(),
        limit,
        own: experiment.command.as_ref(),
        password: "none",
    })
}

fn end<'a>(session: &'a HostSession<'_>, load: &Load) -> Result<End<'a>, String> {
    Ok(End {
        host: session.host,
        nic: session.nic(),
        address: session.initial().address,
        confined_to: session.placement().workload_cpus(&load.point)?,
    })
}

fn new_password() -> Result<String> {
    let mut random = [0; 16];
    File::open("/dev/urandom")
        .and_then(|mut file| file.read_exact(&mut random))
        .context("cannot read /dev/urandom")?;
    Ok(format!("{:032x}", u128::from_ne_bytes(random)))
}
