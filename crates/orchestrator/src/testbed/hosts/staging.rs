//! Works out a point's traffic for these two hosts.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result};
use iommu_lab_types::Settings;
use itertools::Itertools;

use super::LabSession;
use super::ports::{PORTS, first_free_port};
use super::session::HostSession;
use super::traffic::Traffic;
use crate::base::error::unsupported;
use crate::config::Experiment;
use crate::workload::{End, Load, WorkloadContext};

impl Traffic {
    /// Why the hosts, as they are, could not run this load over such an MTU.
    pub fn try_out(
        pair: &LabSession<'_>,
        load: &Load,
        experiment: &Experiment,
        mtu: u32,
    ) -> Result<(), String> {
        load.workload()
            .arrange(&WorkloadContext { mtu, ..stage(pair, load, experiment, Duration::ZERO)? })
            .map(drop)
    }

    pub async fn plan(
        pair: &mut LabSession<'_>,
        point: &Settings,
        experiment: &Experiment,
        limit: Duration,
    ) -> Result<Self> {
        let (load, password) = (Load::of(point), &new_password()?);
        let arrange = |pair: &LabSession<'_>, port, span| {
            let arranged = stage(pair, &load, experiment, limit).and_then(|stage| {
                load.workload().arrange(&WorkloadContext { port, span, password, ..stage })
            });
            arranged.map_err(unsupported)
        };
        let count = arrange(pair, *PORTS.start(), experiment.duration())?.ports;
        let first = first_free_port(pair, count.into(), load.is_iperf()).await?;
        let (arrangement, warming) = (
            arrange(pair, first, experiment.duration())?,
            arrange(pair, first, experiment.warmup())?.programs,
        );
        let (dut, generator) = (pair.dut.base.address, pair.generator.base.address);
        let filter = |count: u16| {
            let within = |end| format!("( {end} >= :{first} and {end} <= :{} )", first + count - 1);
            format!("( src {dut} or src {generator} ) and ( {} or {} )", within("sport"), within("dport"))
        };
        let interrupts_of = |session: &HostSession<'_>| {
            let cpus = session.irq_cpus(point).ok().flatten().into_iter().flatten();
            cpus.take(session.base.nic.irqs.len()).map(|cpu| (session.role(), cpu)).collect_vec()
        };
        Ok(Self {
            irq_cpus: [&pair.dut, &pair.generator].map(interrupts_of).concat(),
            filter: filter(count - arrangement.side_ports),
            wide_filter: filter(count),
            dut_cpus: pair.dut.cpus(point).map_err(unsupported)?,
            generator_cpus: pair.generator.cpus(point).map_err(unsupported)?,
            mtu: pair.path_mtu(),
            limit,
            load,
            arrangement,
            warming,
        })
    }
}

fn stage<'a>(
    pair: &'a LabSession<'_>,
    load: &'a Load,
    experiment: &'a Experiment,
    limit: Duration,
) -> Result<WorkloadContext<'a>, String> {
    let end = |session: &'a HostSession<'_>| {
        let confined_to = session.cpus(&load.point)?;
        Ok::<_, String>(End {
            host: session.host,
            nic: &session.base.nic,
            address: session.base.address,
            confined_to,
        })
    };
    let (window, own) = (experiment.duration(), experiment.command.as_ref());
    Ok(WorkloadContext {
        load,
        dut: end(&pair.dut)?,
        generator: end(&pair.generator)?,
        port: *PORTS.start(),
        mtu: pair.path_mtu(),
        window,
        span: window,
        limit,
        own,
        password: "none",
    })
}

fn new_password() -> Result<String> {
    let mut random = [0; 16];
    File::open("/dev/urandom")
        .and_then(|mut file| file.read_exact(&mut random))
        .context("cannot read /dev/urandom")?;
    Ok(format!("{:032x}", u128::from_ne_bytes(random)))
}
