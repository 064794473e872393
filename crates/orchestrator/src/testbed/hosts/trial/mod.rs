//! One trial on the hosts: configure them, take the samples, read the settings back, derive the figures.
//!
//! This side only produces raw files; `measure` turns them into figures. Of its modules, only `planning`,
//! `readback` and `setup` see the hosts' sessions. The others get a [`HostPair`], on which they can run
//! commands and jobs, but which knows nothing of the point's settings.

mod collectors;
mod host_pair;
mod monitors;
mod planning;
mod readback;
mod readiness;
mod setup;
mod snapshot;
mod traffic;
mod window;

use std::time::Duration;

use anyhow::{Result, anyhow};
use iommu_lab_counters::monitor::NicChange;
use iommu_lab_types::{Role, Settings};

use self::collectors::Collectors;
use self::host_pair::HostPair;
use self::monitors::Monitors;
use self::readback::Readback;
use self::traffic::{REPORT_PATIENCE, Traffic};
use self::window::WindowReader;
use super::{LabSession, disk_use};
use crate::base::each_host::OfEach;
use crate::base::error::{RunError, both};
use crate::base::raw_files::RawFiles;
use crate::config::Experiment;
use crate::measure::{self, ToolOutputs, disturbance};
use crate::testbed::TrialOutput;

pub(super) use planning::check_plan;

/// The time allowed for reading the counters and stopping the tools, on a host that is very busy.
const SLACK: Duration = Duration::from_secs(60);

/// What is known about changes that others made to either NIC.
#[derive(Default)]
struct NicWatch {
    /// Whether the monitors have run. Before that, and with DPDK, any change of a NIC is our own.
    was_watched: bool,
    change: Option<(Role, NicChange)>,
}

/// Runs one trial. If it fails and either NIC was changed meanwhile, the failure is put down to that
/// change, so that the trial is tried again.
pub(super) async fn run(
    lab: &mut LabSession<'_>,
    point: &Settings,
    experiment: &Experiment,
    output: &mut TrialOutput,
) -> Result<()> {
    let mut watch = NicWatch::default();
    let Err(error) = attempt(lab, point, experiment, &mut watch, output).await else { return Ok(()) };
    if !costs_only_the_trial(&error) {
        return Err(error);
    }
    let found = match readback::look_for_nic_change(lab).await {
        Ok(found) if watch.was_watched => found,
        Err(lost_host) if RunError::of(&lost_host).is_some() => return Err(lost_host),
        // A NIC that cannot be read says less than the failure itself.
        _ => None,
    };
    match watch.change.or(found) {
        Some((role, change)) => Err(disturbance::rejection(role, change).into_error()),
        None => Err(error),
    }
}

/// Starts the traffic of `point` and stops it at once. A firewall can let pings through and nothing else.
pub(super) async fn try_one_flow(
    lab: &mut LabSession<'_>,
    point: &Settings,
    experiment: &Experiment,
    patience: Duration,
) -> Result<()> {
    let traffic = planning::plan(lab, point, experiment, patience * 4).await?;
    let mut tools = ToolOutputs::default();
    let started = traffic.start(&mut HostPair::of(lab), patience).await;
    let stopped = stop_traffic(lab, &traffic, Duration::ZERO, &mut tools, &mut TrialOutput::default()).await;
    both((started, stopped)).map(drop).map_err(|error| with_tools_message(error, &tools))
}

async fn attempt(
    lab: &mut LabSession<'_>,
    point: &Settings,
    experiment: &Experiment,
    watch: &mut NicWatch,
    output: &mut TrialOutput,
) -> Result<()> {
    let limit = experiment.start_timeout() * 3
        + experiment.trial_length()
        + collectors::time_needed(experiment, lab.dut.host.allows_host_wide_changes())
        + SLACK;
    HostPair::of(lab).on_each(async |host| host.lock().renew_if_due(limit).await).await?;
    output.boot_id = Some(lab.dut.host.machine.boot_id.clone());
    output.warnings.extend(disk_use::check(&mut lab.dut).await?);
    let configured = lab.configure_trial(point, experiment.switch).await;
    // The settings are stored even if configuring failed, since they show why.
    readback::store_raw_settings(lab, &mut output.raw);
    readback::record_settings(lab, point, configured?, experiment.switch, output);

    let traffic = planning::plan(lab, point, experiment, limit).await?;
    readback::record_traffic(&traffic, output);
    let mode = lab.dut.nic().iommu;
    let traits = &mut lab.dut.current.kernel_traits;
    traits.record(lab.dut.host, mode, &mut output.details);
    let traces_kernel = traits.should_trace(lab.dut.host, mode, &traffic.load, &traffic.plan);
    let mut collectors = Collectors::probe(lab.dut.host, experiment, traces_kernel).await?;
    let jobs = collectors.jobs(&lab.counters.chosen, lab.dut.host, experiment, limit);
    let sampling = Sampling {
        point,
        experiment,
        traffic: &traffic,
        monitors: Monitors::new(&HostPair::of(lab), &traffic, jobs),
        collectors: &mut collectors,
        tools: ToolOutputs::default(),
        watch,
        readbacks: None,
        output,
    };
    let (tools, readbacks) = sampling.run(lab).await?;
    readback::check_unchanged(lab, point, &traffic, readbacks, &mut output.raw)?;

    setup::describe(lab, experiment, &traffic, &collectors, &tools, output).store(&mut output.raw)?;
    let figures = measure::derive(point, &output.raw)?;
    if traces_kernel && figures.rejection.is_none() {
        lab.dut.current.kernel_traits.learn(mode, &traffic.load, &figures.details);
    }
    output.metrics = figures.metrics;
    output.details = figures.details;
    output.warnings = figures.warnings;
    output.raw.extend(figures.files);
    if let Some(rejection) = figures.rejection {
        return Err(rejection.into_error());
    }
    if figures.are_counters_dead
        && let Some(change) = lab.counters.replace_dead(lab.dut.host).await?
    {
        return Err(RunError::Transient(change).into());
    }
    Ok(())
}

/// A trial from the start of its tools until they have stopped.
struct Sampling<'a> {
    point: &'a Settings,
    experiment: &'a Experiment,
    traffic: &'a Traffic,
    monitors: Monitors,
    collectors: &'a mut Collectors,
    tools: ToolOutputs,
    watch: &'a mut NicWatch,
    /// Both hosts' settings, if they could be read back while the tools were ending.
    readbacks: Option<Result<OfEach<Readback>>>,
    output: &'a mut TrialOutput,
}

impl Sampling<'_> {
    /// Takes the samples. Returns what the tools printed, and both hosts' settings as they are afterwards.
    async fn run(mut self, lab: &mut LabSession<'_>) -> Result<(ToolOutputs, OfEach<Readback>)> {
        let window = self.run_window(lab).await;
        // The tools are stopped however the window ended.
        let stopped = self.stop(lab, window.is_ok()).await;
        // Of two errors, `both` returns the graver, so that a lost connection is never hidden by a failed trial.
        let ended = both((window, stopped)).map_err(|error| with_tools_message(error, &self.tools));
        let (readbacks, _) = both((self.readbacks.transpose(), ended))?;

        // The NIC's own count of carrier changes shows a flap that the monitors missed.
        self.watch.change = self.watch.change.or_else(|| flapped_link(lab, &self.output.raw));
        if let Some((role, change)) = self.watch.change {
            return Err(disturbance::rejection(role, change).into_error());
        }
        let readbacks = match readbacks {
            Some(readbacks) => readbacks,
            None => lab.on_each(async |session| Readback::take(session, self.point).await).await?,
        };
        Ok((self.tools, readbacks))
    }

    /// Starts the monitors and the traffic, and returns when the window has closed.
    async fn run_window(&mut self, lab: &mut LabSession<'_>) -> Result<()> {
        let patience = self.experiment.start_timeout();
        let mut reader = WindowReader {
            hosts: HostPair {
                dut: lab.dut.host,
                generator: lab.generator.as_mut().map(|session| &mut *session.host),
            },
            traffic: self.traffic,
            samplers: self.collectors.window_samplers(&mut lab.counters.chosen),
            files: &mut self.output.raw,
        };
        self.monitors.start(&mut reader.hosts, self.traffic.limit).await?;
        reader.read_before_traffic().await?;
        let hosts = &mut reader.hosts;
        self.traffic.start(hosts, patience).await?;
        let warm_at =
            self.traffic.warm_up(hosts, self.experiment.warmup(), patience, &mut self.tools).await?;
        self.traffic.start_meters(hosts, patience).await?;
        reader.read_window(warm_at, self.experiment.duration(), self.monitors.has_counters_job()).await
    }

    /// Stops all that `run_window` started. After a whole window, the collectors that slow the DUT get
    /// their turn first, and the settings are read back if that can be done already.
    async fn stop(&mut self, lab: &mut LabSession<'_>, is_window_whole: bool) -> Result<()> {
        let traffic = self.traffic;
        let meters = traffic.stop_meters(&mut HostPair::of(lab), is_window_whole, self.output).await?;
        self.tools.meters.extend(meters);
        self.monitors.stop(&mut HostPair::of(lab), self.output).await?;
        self.watch.was_watched = self.monitors.watch_the_nics();
        self.watch.change = announced_change(lab, &self.output.raw);
        if is_window_whole {
            let hosts = &mut HostPair::of(lab);
            self.collectors
                .sample_after_window(hosts, traffic, self.experiment, &mut self.output.raw)
                .await?;
        }
        if is_window_whole && traffic.leaves_the_hosts_alone() {
            // iperf's clients take some 30 ms to end, during which the hosts would otherwise idle.
            let point = self.point;
            let readbacks = lab.on_each(async |session| {
                traffic.dismiss_clients(session.host).await?;
                let readback = Readback::take(session, point).await?;
                if traffic.plan.ports > 0 {
                    session.remember_sockets().await?;
                }
                Ok(readback)
            });
            self.readbacks = Some(readbacks.await);
        }
        stop_traffic(lab, traffic, REPORT_PATIENCE, &mut self.tools, self.output).await
    }
}

/// Stops the workload's programs, and undoes what was set up for them.
async fn stop_traffic(
    lab: &mut LabSession<'_>,
    traffic: &Traffic,
    patience: Duration,
    tools: &mut ToolOutputs,
    output: &mut TrialOutput,
) -> Result<()> {
    traffic.stop(&mut HostPair::of(lab), patience, tools, output).await?;
    // The DUT must let go of a disk before the generator removes it.
    for role in Role::BOTH {
        let Some(session) = lab.session(role) else { continue };
        if session.host.undo_trial_knobs().await? {
            let refreshed = session.refresh().await;
            lab.link().mark_unchecked();
            refreshed?;
        }
    }
    Ok(())
}

fn announced_change(lab: &LabSession<'_>, files: &RawFiles) -> Option<(Role, NicChange)> {
    lab.sessions().find_map(|session| {
        let role = session.role();
        let mtu = session.nic().settings.mtu;
        Some((role, disturbance::announced_change(files, role, session.initial().address, mtu)?))
    })
}

fn flapped_link(lab: &LabSession<'_>, files: &RawFiles) -> Option<(Role, NicChange)> {
    let session = lab.sessions().find(|session| {
        disturbance::has_link_flapped(files, session.role(), &session.host.machine.interface.name)
    })?;
    Some((session.role(), NicChange::LinkDown))
}

/// Whether an error leaves the hosts and the run as they are, unlike a lost connection or an interrupt.
fn costs_only_the_trial(error: &anyhow::Error) -> bool {
    matches!(RunError::of(error), None | Some(RunError::Transient(_)))
}

/// Adds the programs' own error message to a trial's failure.
fn with_tools_message(error: anyhow::Error, tools: &ToolOutputs) -> anyhow::Error {
    match (RunError::of(&error), tools.error_message()) {
        (None, Some(message)) => anyhow!("{error:#}: {message}"),
        (Some(RunError::Transient(cause)), Some(message)) => {
            RunError::Transient(format!("{cause}: {message}")).into()
        }
        _ => error,
    }
}
