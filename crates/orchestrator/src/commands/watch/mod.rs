//! `iommu-lab watch`.

mod folder;
mod output;
mod recorder;
mod verdict;

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Context, Result};
use folder::Destination;
use iommu_lab_counters::host_counts::cpu_time;
use iommu_lab_types::{Role, Seconds};
use itertools::Itertools;
use output::{DeviceRow, Outcome, Overhead};
use recorder::{Recorder, Work};
use tokio::time::Instant;
use verdict::Watched;

use crate::base::error::{first_of, is_disconnection};
use crate::base::{clock, interrupt, ui};
use crate::cli::{WatchArgs, WatchCounters};
use crate::host::{CounterChoice, Host, HostConfig, NO_NIC};
use crate::measure::watch::{Deep, Recording, is_busy};
use crate::shell::{LoginSettings, RootAccess, Sections};

const STEP: Duration = Duration::from_secs(1);

/// What the watch cost, besides the commands that the recorder accounts for.
#[derive(Default)]
struct Costs {
    /// This process's own CPU time, if it runs on the watched host.
    controller: Seconds,
    /// How long `--deep` ran.
    deep: Option<Duration>,
}

pub async fn run(args: WatchArgs) -> Result<()> {
    let destination = args.out.as_deref().map(Destination::claim).transpose()?;
    let host = Host::over_ssh(config_of(&args), []).await?;
    let mut recorder = Recorder::start(host, args.device.as_deref()).await?;
    interrupt::listen(false)?;
    let started_at = clock::now();
    let mut missing = Vec::new();
    let mut costs = Costs::default();

    let watched = async {
        costs.controller = record(&mut recorder, &args).await?;
        if args.deep && recorder.is_root {
            ui::note("sampling the kernel for a few seconds");
            let began = Instant::now();
            recorder.look_deep().await?;
            costs.deep = Some(began.elapsed());
        }
        let changed = recorder.finish().await?;
        missing.extend(changed.iter().map(|name| format!("the mode of {name}, which changed meanwhile")));
        if destination.is_some() && recorder.named.is_none() && recorder.setup.devices.is_empty() {
            recorder.add_idle_devices().await?;
        }
        anyhow::Ok(())
    };
    // What was recorded before a lost connection is still worth having.
    let watched = match watched.await {
        Err(error) if !is_disconnection(&error) || recorder.setup.steps == 0 => return Err(error),
        outcome => outcome,
    };

    let recording =
        Recording::read(&recorder.setup, &recorder.text, 0).context("the host's clock stood still")?;
    let all = observe(&recorder, &recording);
    let shown = all.iter().filter(|watched| is_shown(&recorder, watched)).collect_vec();
    let written = match &destination {
        Some(destination) => {
            // Without a busy device, the folder records that the others were idle.
            let kept = if shown.is_empty() { all.iter().collect() } else { shown.clone() };
            destination.write(
                &recorder,
                &kept.iter().map(|watched| watched.device).collect_vec(),
                &started_at,
            )
        }
        None => Ok(()),
    };
    let outcome = conclude(&recorder, &recording, all, missing, &args, &costs);
    ui::result(if args.json { serde_json::to_string_pretty(&outcome)? } else { outcome.text() })?;
    if let (Some(out), Ok(())) = (&args.out, &written) {
        ui::note(format_args!("results: {}", out.display()));
    }
    first_of([watched, written])
}

fn config_of(args: &WatchArgs) -> HostConfig {
    let login = match &args.host {
        Some(destination) => LoginSettings { destination: destination.clone(), ..LoginSettings::default() },
        None => LoginSettings::local(),
    };
    let counters = match args.counters {
        WatchCounters::Perf => CounterChoice::Perf,
        WatchCounters::PcmIio => CounterChoice::PcmIio,
        WatchCounters::None => CounterChoice::None,
    };
    let config = HostConfig::new(Role::Dut, login.destination.clone(), NO_NIC.into());
    HostConfig { login: LoginSettings { root: RootAccess::IfOffered, ..login }, counters, ..config }
}

/// Records steps until the time is up or the user interrupts. Returns what this process cost the host meanwhile.
async fn record(recorder: &mut Recorder, args: &WatchArgs) -> Result<Seconds> {
    let own_time = || cpu_time(&std::fs::read_to_string("/proc/self/stat").ok()?);
    let time_before = own_time();
    let began = Instant::now();
    let mut end = began;
    while recorder.setup.steps == 0
        || (began.elapsed() + STEP / 2 < args.duration && interrupt::check().is_ok())
    {
        // After a step that took too long, the next ones are not cut short to catch up.
        end = (end + STEP).max(Instant::now() + STEP / 2);
        recorder.step(end).await?;
        if io::stderr().is_terminal()
            && let Some(step) =
                Recording::read(&recorder.setup, recorder.last_step(), recorder.setup.steps - 1)
        {
            let devices = observe(recorder, &step);
            let shown = devices.iter().filter(|watched| is_shown(recorder, watched));
            let line = shown.map(|watched| DeviceRow::of(watched).brief()).join("; ");
            let line = if line.is_empty() { "nothing is busy" } else { &line };
            ui::note(format_args!("{:4.0} s  {line}", began.elapsed().as_secs_f64()));
        }
    }
    let used = own_time().zip(time_before).map(|(after, before)| after.0 - before.0);
    Ok(Seconds(used.filter(|_| recorder.host.config.login.is_local).unwrap_or_default()))
}

fn observe<'a>(recorder: &'a Recorder, recording: &Recording<'_>) -> Vec<Watched<'a>> {
    let observe = |device| Some(Watched { device, observed: recording.observed(device)? });
    recorder.setup.devices.iter().filter_map(observe).collect()
}

fn is_shown(recorder: &Recorder, watched: &Watched<'_>) -> bool {
    match &recorder.named {
        Some(named) => *named == watched.device.name,
        None => is_busy(watched.observed.moved, watched.observed.length),
    }
}

fn conclude(
    recorder: &Recorder,
    recording: &Recording<'_>,
    all: Vec<Watched<'_>>,
    mut missing: Vec<String>,
    args: &WatchArgs,
    costs: &Costs,
) -> Outcome {
    let (shown, others): (Vec<_>, Vec<_>) = all.into_iter().partition(|watched| is_shown(recorder, watched));
    let is_everything = !others.iter().any(|other| is_busy(other.observed.moved, other.observed.length));
    let deep = recording.deep();
    if !recorder.is_root {
        let needs_root = if args.deep { "the counters and --deep need" } else { "the counters need" };
        missing.push(format!("root, which {needs_root}; use sudo, or a login that has it"));
    } else if args.deep && deep.as_ref().is_none_or(|deep| deep.unmaps_per_s.and(deep.iommu_cores).is_none())
    {
        let said = Sections::of(&recorder.text).get(Deep::COUNTS).lines().rfind(|line| !line.contains(';'));
        let cause =
            said.unwrap_or("the kernel has no IOMMU tracepoints, or hides its functions' names from perf");
        missing.push(format!("some or all of what --deep gives: {cause}"));
    }
    if deep.as_ref().is_some_and(|deep| deep.is_of_another_load) {
        missing.push(
            "--deep's figures for this load, which changed before the trace; the verdict does without them"
                .into(),
        );
    }
    for Watched { device, observed } in &shown {
        if device.is_pci && !device.bypasses_iommu && device.iommu.is_none() {
            missing.push(format!("for {}, the mode: the host does not show one of the four", device.name));
        }
        missing.extend(observed.warnings.iter().map(|warning| format!("for {}, {warning}", device.name)));
    }

    let length = recording.length();
    let used = |work: Work| recorder.cpu_time.get(&work).copied();
    let in_kernel = deep.as_ref().and_then(|deep| deep.tracing_cores).unwrap_or_default();
    let overhead = Overhead {
        own_cpu_pct: 100.0 * (used(Work::Reading).unwrap_or_default() + costs.controller.0) / length.0,
        counters_cpu_pct: used(Work::Counting).map(|seconds| 100.0 * seconds / length.0),
        deep_cpu_pct: used(Work::Deep)
            .zip(costs.deep)
            .map(|(used, ran)| 100.0 * (used / ran.as_secs_f64() + in_kernel)),
    };
    Outcome {
        duration_s: length.0,
        devices: shown.iter().map(DeviceRow::of).collect(),
        verdict: verdict::verdict(
            &shown,
            deep.as_ref().filter(|deep| !deep.is_of_another_load),
            is_everything,
        ),
        deep,
        missing,
        overhead,
    }
}
