//! Writes down what a trial's figures depend on besides its samples, so that no host is needed to derive them.

use indexmap::IndexMap;
use iommu_lab_types::{Gbps, IommuMode, Role};

use super::LabSession;
use super::collectors::Collectors;
use super::traffic::Traffic;
use crate::config::{Experiment, Extra};
use crate::host::{CounterChoice, FrequencyDomain, JobOutput};
use crate::measure::ToolOutputs;
use crate::measure::setup::{
    Connections, GoodputSource, HostSetup, ProgramRun, Programs, TrafficSetup, TrialSetup,
};
use crate::testbed::TrialOutput;
use crate::testbed::hosts::session::HostSession;
use crate::workload::{Goodput, Side};

pub(super) fn describe(
    lab: &LabSession<'_>,
    experiment: &Experiment,
    traffic: &Traffic,
    collectors: &Collectors,
    tools: &ToolOutputs,
    output: &TrialOutput,
) -> TrialSetup {
    TrialSetup {
        source: lab.dut.initial().machine.device().source(),
        load: traffic.load.settings(),
        traffic: traffic_setup(traffic, lab.dut.host.config.allow_busy_disk),
        link_speed: link_speed(lab),
        dut: host_setup(&lab.dut, traffic),
        generator: lab.generator.as_ref().map(|generator| host_setup(generator, traffic)),
        programs: Programs {
            servers: program_runs(traffic, Side::Server, &tools.servers),
            clients: program_runs(traffic, Side::Client, &tools.clients),
            meters: program_runs(traffic, Side::Meter, &tools.meters),
        },
        collectors: collectors.setups(&lab.counters.chosen),
        no_counters_cause: no_counters_cause(lab),
        keeps_series: experiment.collect.contains(&Extra::Series),
        details: output.details.clone(),
        warnings: output.warnings.clone(),
        files: IndexMap::new(),
    }
}

fn traffic_setup(traffic: &Traffic, may_share_disk: bool) -> TrafficSetup {
    let plan = &traffic.plan;
    let goodput = match plan.goodput {
        Goodput::Streams => GoodputSource::TcpSockets,
        Goodput::Datagrams(bytes) => GoodputSource::Datagrams { bytes },
        Goodput::Frames(bytes) => GoodputSource::Frames { bytes },
        Goodput::DiskReads(bytes) => GoodputSource::DiskReads { bytes, may_be_shared: may_share_disk },
        Goodput::Claimed => GoodputSource::ClientOrSockets,
    };
    let connections =
        Connections { count: plan.connections, counted_on: traffic.meter_role().unwrap_or(Role::Dut) };
    TrafficSetup {
        goodput,
        connections: (goodput == GoodputSource::TcpSockets).then_some(connections),
        bulk_flows: plan.bulk_flows,
        has_side_traffic: plan.bulk_flows > 0 && plan.side_ports > 0,
        counts_closed_sockets: traffic.counts_closed_sockets(),
        path_mtu: traffic.path_mtu,
    }
}

fn host_setup(session: &HostSession<'_>, traffic: &Traffic) -> HostSetup {
    let role = session.role();
    let machine = &session.host.machine;
    HostSetup {
        boot_id: machine.boot_id.clone(),
        controller_pid: session.host.is_local().then(std::process::id),
        nic: machine.device().counter_name().into(),
        driver: machine.device().driver().into(),
        address: session.initial().address,
        mtu: session.nic().settings.mtu,
        iommu: session.nic().iommu,
        kernel_variant: session.boot_planner().variant(&traffic.load.point),
        is_bypassed: traffic.plan.bypassed.contains(&role),
        sender_spins: traffic.spins_on(role),
        workload_cpus: traffic.cpus(role).workload.clone().unwrap_or_else(|| machine.online_cpus.clone()),
        cpus_in_use: traffic.cpus_in_use(role),
        top_core_khz: machine.tunables.cores.iter().map(FrequencyDomain::highest_khz).min(),
    }
}

fn program_runs(traffic: &Traffic, side: Side, outputs: &[JobOutput]) -> Vec<ProgramRun> {
    let runs = traffic.jobs_of_both_hosts(side).zip(outputs);
    runs.map(|((role, job), output)| ProgramRun {
        role,
        job: job.name,
        exit_status: output.own_ending.clone(),
    })
    .collect()
}

/// Returns the speed of the slower end. That of a software NIC is made up, and limits nothing.
fn link_speed(lab: &LabSession<'_>) -> Option<Gbps> {
    let real_ends = lab.sessions().filter(|end| !end.host.machine.interface.is_software);
    // A NIC that is just back from DPDK may have no link yet.
    let speeds = real_ends.filter_map(|end| end.nic().speed.or(end.initial().nic.speed));
    speeds.min_by(|a, b| a.0.total_cmp(&b.0))
}

fn no_counters_cause(lab: &LabSession<'_>) -> Option<String> {
    // An IOMMU that is off has nothing to count, and no PMU.
    if lab.dut.host.config.counters == CounterChoice::None || lab.dut.nic().iommu == Some(IommuMode::Off) {
        return None;
    }
    lab.counters.chosen.as_ref().err().cloned()
}
