//! Has a trial's collectors take their samples.
//!
//! The IOMMU counters are probed once for each boot, and belong to the lab. The collectors that the
//! experiment asks for are probed for each trial.

use std::time::Duration;

use anyhow::Result;
use iommu_lab_types::{Facts, Role};
use tokio::time::Instant;

use super::costs_only_the_trial;
use super::host_pair::{HostPair, keep_alive};
use super::traffic::Traffic;
use super::window::{COLLECTOR_START, sample_interval};
use crate::base::error::both;
use crate::base::raw_files::RawFiles;
use crate::collector::{
    self, Collector, ProbeContext, ProbeMode, Probed, ReadyCollector, RunningLoad, Sampler, Timing,
};
use crate::config::Experiment;
use crate::host::{Host, Job, KEEPALIVE, StopSignal};
use crate::measure;
use crate::measure::setup::CollectorSetup;
use crate::testbed::TrialOutput;

/// The time that all collectors together may take after the window, on a very slow host.
const AFTER_WINDOW_LIMIT: Duration = Duration::from_secs(240);
/// A collector that saw too little traffic is run again, within this time and this number of attempts.
const RETRY_TIME: Duration = Duration::from_secs(20);
const MAX_ATTEMPTS: usize = 3;

/// Returns the most time that the collectors add to a trial.
pub(super) fn time_needed(experiment: &Experiment, may_trace_kernel: bool) -> Duration {
    let requested = collector::requested_by(experiment);
    if may_trace_kernel || requested.iter().any(|collector| collector.timing() == Timing::AfterWindow) {
        COLLECTOR_START + experiment.start_timeout() + AFTER_WINDOW_LIMIT
    } else {
        COLLECTOR_START
    }
}

/// The collectors that the experiment asks for, each with its sampler or the reason why it gives nothing.
pub(super) struct Collectors(Vec<(&'static dyn Collector, Probed)>);

impl Collectors {
    pub async fn probe(dut: &mut Host, experiment: &Experiment, traces_kernel: bool) -> Result<Self> {
        let mut context = ProbeContext::new(dut, ProbeMode::Prepare);
        let mut probed = Vec::new();
        for requested in collector::requested_by(experiment)
            .into_iter()
            .chain(traces_kernel.then_some(collector::KERNEL_TRAITS))
        {
            probed.push((requested, collector::probe(requested, &mut context).await?));
        }
        Ok(Self(probed))
    }

    /// Returns the jobs on the DUT that sample during the window, those of the IOMMU `counters` included.
    pub fn jobs(&self, counters: &Probed, dut: &Host, experiment: &Experiment, limit: Duration) -> Vec<Job> {
        let interval = sample_interval(experiment.duration());
        let job = |ready: &ReadyCollector| {
            let name = ready.collector.job_name();
            let output = format!("{}/{name}/samples", dut.config.jobs_dir());
            Some(Job { argv: ready.sampler.command(&output, interval, limit)?, name, stop: StopSignal::Term })
        };
        counters.iter().chain(self.0.iter().flat_map(|(_, probed)| probed)).filter_map(job).collect()
    }

    /// Returns the samplers that work during the window, that of the IOMMU `counters` included.
    pub fn window_samplers<'a>(&'a mut self, counters: &'a mut Probed) -> Vec<&'a mut Box<dyn Sampler>> {
        let all = counters.iter_mut().chain(self.0.iter_mut().flat_map(|(_, probed)| probed));
        all.filter(|ready| ready.collector.timing() == Timing::DuringWindow)
            .map(|ready| &mut ready.sampler)
            .collect()
    }

    /// Runs the collectors that need a window of their own, one after the other. Whatever goes wrong
    /// with one, short of losing a host, the measurement stands.
    pub async fn sample_after_window(
        &mut self,
        hosts: &mut HostPair<'_>,
        traffic: &Traffic,
        experiment: &Experiment,
        files: &mut RawFiles,
    ) -> Result<()> {
        for (collector, probed) in &mut self.0 {
            let (Timing::AfterWindow, Ok(ready)) = (collector.timing(), &*probed) else { continue };
            match sample_under_load(ready, hosts, traffic, experiment, files).await {
                Ok(()) => {}
                Err(error) if costs_only_the_trial(&error) => *probed = Err(format!("{error:#}")),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Returns what `measure` must know of each collector, the IOMMU `counters` included.
    pub fn setups(&self, counters: &Probed) -> Vec<CollectorSetup> {
        let of_ready = |ready: &ReadyCollector| CollectorSetup {
            name: ready.name().into(),
            facts: ready.sampler.facts(),
            failure: None,
        };
        let requested = self.0.iter().map(|(collector, probed)| match probed {
            Ok(ready) => of_ready(ready),
            Err(cause) => CollectorSetup {
                name: collector.name().into(),
                facts: Facts::new(),
                failure: Some(cause.clone()),
            },
        });
        counters.iter().map(of_ready).chain(requested).collect()
    }
}

/// Turning a collector on can stall the DUT, and TCP may then take seconds to recover. So one that saw
/// too little traffic is run again. The files keep its last attempt.
async fn sample_under_load(
    ready: &ReadyCollector,
    hosts: &mut HostPair<'_>,
    traffic: &Traffic,
    experiment: &Experiment,
    files: &mut RawFiles,
) -> Result<()> {
    let load = RunningLoad {
        cpus: traffic.cpus_in_use(Role::Dut).unwrap_or_else(|| hosts.dut.machine.online_cpus.clone()),
        bypasses_kernel: traffic.plan.bypassed.contains(&Role::Dut),
    };
    let began = Instant::now();
    for _ in 0..MAX_ATTEMPTS {
        let sampled = async {
            // The generator stops its jobs if it hears nothing for long.
            if let Some(generator) = &mut hosts.generator {
                keep_alive(generator, KEEPALIVE).await?;
            }
            traffic.start_meters(hosts, experiment.start_timeout()).await?;
            ready.sampler.sample_after_window(hosts.dut, &load, files).await
        };
        let sampled = sampled.await;
        let stopped = traffic.stop_meters(hosts, false, &mut TrialOutput::default()).await;
        both((sampled, stopped))?;

        let nic = hosts.dut.machine.device().counter_name();
        let facts = ready.sampler.facts();
        let is_too_light =
            measure::is_load_too_light(ready.collector, &facts, files, nic, traffic.load.directions());
        if !is_too_light || began.elapsed() >= RETRY_TIME {
            break;
        }
    }
    Ok(())
}
