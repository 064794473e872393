//! Turns a trial's raw files into its figures.
//!
//! Everything here is pure: it reaches no host, file system or clock. `run` and `recompute` both call
//! [`derive`] on the text of the trial's folder, so a mended parser also mends the runs that exist.

mod client_figures;
mod collectors;
mod cross_checks;
pub mod delays;
mod disk;
pub mod disturbance;
pub mod file_names;
mod flags;
mod freezes;
mod gaps;
mod goodput;
mod mechanisms;
mod metrics;
mod nic_check;
pub mod older_runs;
pub mod series;
pub mod setup;
pub mod snapshot;
mod stalls;
#[cfg(test)]
mod tests;
mod tool_outputs;
pub mod watch;
mod window;

use iommu_lab_counters::apps::forwarding::Periods;
use iommu_lab_types::{Facts, Gbps, Metrics, Settings, Status, catalogue, column};

use self::goodput::{Delivery, total_received};
use self::setup::{GoodputSource, TrialSetup};
use self::window::Window;
use crate::base::error::RunError;
use crate::base::raw_files::RawFiles;
use crate::collector::{self, Notes};
use crate::workload::Load;

pub use collectors::{is_load_too_light, no_counters};
pub use tool_outputs::ToolOutputs;

/// All that follows from a trial's raw files.
#[derive(Debug)]
pub struct Figures {
    /// A rejected trial has no metrics.
    pub metrics: Metrics,
    pub details: Facts,
    pub warnings: Vec<String>,
    /// The files that are derived from the raw ones, such as the series.
    pub files: RawFiles,
    pub rejection: Option<Rejection>,
    /// Whether the IOMMU's counters printed only zeros.
    pub are_counters_dead: bool,
}

/// Why a trial does not count.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Rejection {
    Failed(String),
    /// Something that says nothing about the figures got in the way, so a run tries the trial again.
    Disturbed(String),
    /// The hosts did not hold a setting of the point.
    Unsupported(String),
}

/// Raw files that are missing or damaged, so that nothing can be said about their trial.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(String);

/// A trial's raw files, parsed.
struct ParsedTrial<'a> {
    setup: &'a TrialSetup,
    files: &'a RawFiles,
    load: Load,
    window: Window,
    outputs: ToolOutputs,
    /// What the forwarder printed each second. Empty unless the goodput is counted in frames.
    periods: Periods,
}

/// Derives the figures of a trial of `point` from its raw files.
pub fn derive(point: &Settings, files: &RawFiles) -> Result<Figures, Unreadable> {
    derive_with(&TrialSetup::read(files)?, point, files)
}

fn derive_with(setup: &TrialSetup, point: &Settings, files: &RawFiles) -> Result<Figures, Unreadable> {
    let mut notes =
        Notes { details: setup.details.clone(), warnings: setup.warnings.clone(), ..Notes::default() };
    for name in setup.edited_files(files)? {
        notes.warnings.push(format!("the raw file {name} was changed after the trial"));
    }
    let trial = ParsedTrial::read(setup, point, files)?;
    let outcome = match disturbance::nic_change(&trial) {
        Some((role, change)) => Err(disturbance::rejection(role, change)),
        None => checked_metrics(&trial, &mut notes).map_err(|rejection| trial.outputs.explain(rejection)),
    };
    let (metrics, rejection) = match outcome {
        Ok(metrics) => (metrics, None),
        Err(rejection) => (Metrics::new(), Some(rejection)),
    };
    let Notes { details, warnings, files, are_counters_dead } = notes;
    Ok(Figures { metrics, details, warnings, files, rejection, are_counters_dead })
}

impl<'a> ParsedTrial<'a> {
    fn read(setup: &'a TrialSetup, point: &Settings, files: &'a RawFiles) -> Result<Self, Unreadable> {
        if let Some(unknown) = setup.collectors.iter().find(|used| collector::named(&used.name).is_none()) {
            return Err(Unreadable(format!("this release has no collector `{}`", unknown.name)));
        }
        let mut settings = point.clone();
        settings.extend(setup.load.clone());
        let outputs = ToolOutputs::read(&setup.programs, files);
        let periods = match (setup.traffic.goodput, outputs.servers.first()) {
            // Periods are found by their line, which is lost if the start of the output was cut off.
            (GoodputSource::Frames { .. }, Some(server)) if !server.is_cut() => {
                Periods::parse(&server.stdout)
            }
            _ => Periods::default(),
        };
        let window = Window::read(setup, files)?;
        let load = Load::from_point(&settings).map_err(Unreadable)?;
        Ok(Self { setup, files, load, window, outputs, periods })
    }
}

/// Returns the metrics of the whole window, unless a check rejects the trial.
fn checked_metrics(trial: &ParsedTrial<'_>, notes: &mut Notes) -> Result<Metrics, Rejection> {
    let after_window = collectors::read_after_window(trial, notes);
    // This comes first, since counts of different moments would fail the other checks for a false cause.
    disturbance::check_edges(trial)?;

    let mut client_metrics = trial.load.figures(&trial.outputs.meters).map_err(Rejection::Failed)?;
    // A user's own client may state its throughput. Otherwise it is what was delivered in each direction.
    let stated_by_client = client_metrics.shift_remove(column::THROUGHPUT_GBPS).map(Gbps);
    let deliveries = match stated_by_client {
        Some(stated_by_client) => {
            vec![cross_checks::checked_claim(trial, stated_by_client.into(), &mut notes.warnings)?]
        }
        None => cross_checks::checked_deliveries(trial, &mut notes.warnings)?,
    };
    cross_checks::check_frequency(trial)?;
    mechanisms::check(trial)?;
    disk::add_figures(trial, &mut client_metrics)?;
    if let Some(cause) = contradicted_requests(trial, &client_metrics, &deliveries) {
        notes.warnings.push(format!("requests and latency are left empty: {cause}"));
        client_metrics.clear();
    }

    let collected = collectors::read_window(trial, total_received(&deliveries), notes);
    let mut metrics = metrics::of_span(trial, trial.window.whole(), &deliveries, &collected.iommu);
    metrics.extend(trial.setup.link_speed.map(|speed| (column::LINK_GBPS.into(), speed.0)));
    metrics.extend(trial.window.whole().dut.length().map(|length| (column::WINDOW_S.into(), length.0)));
    check_client_names(trial, &client_metrics, &metrics)?;
    metrics.extend(client_metrics);
    notes
        .details
        .extend(collected.iommu.m_source.map(|source| (column::M_SOURCE.into(), source.to_string())));
    if stated_by_client.is_some() {
        notes.warnings.push("throughput is the client's own figure, over its whole run".into());
    }

    flags::add_flags(trial, &deliveries, &mut metrics, notes);
    flags::add_warnings(trial, &metrics, &mut notes.warnings);
    if trial.setup.keeps_series {
        let steps = series::steps(trial, stated_by_client.is_some(), &collected.usable);
        notes.files.extend(series::file(trial.setup.source, &steps));
    }
    metrics.extend(collected.figures);
    metrics.extend(after_window);
    Ok(metrics)
}

/// Says why the client's count of requests cannot stand beside the goodput, if it cannot.
fn contradicted_requests(
    trial: &ParsedTrial<'_>,
    client_metrics: &Metrics,
    deliveries: &[Delivery],
) -> Option<String> {
    let shape = trial.load.request_shape(client_metrics)?;
    let window = trial.window.whole().dut.length()?;
    client_figures::contradiction(client_metrics, &shape, total_received(deliveries), window)
}

/// Refuses a metric of the user's own client that would take the place of one of our columns.
fn check_client_names(
    trial: &ParsedTrial<'_>,
    client_metrics: &Metrics,
    ours: &Metrics,
) -> Result<(), Rejection> {
    let is_ours = |name: &&String| {
        ours.contains_key(*name)
            || catalogue::factor(name).is_some()
            || catalogue::is_reserved(name)
            || collectors::give_column(trial.setup, name)
    };
    match client_metrics.keys().find(is_ours) {
        Some(name) => Err(Rejection::Failed(format!(
            "the client's metric `{name}` has the name of one of iommu-lab's own columns; rename it"
        ))),
        None => Ok(()),
    }
}

impl Rejection {
    fn failed(reason: &str) -> Self {
        Self::Failed(reason.to_owned())
    }

    /// Returns the status and the reason with which the trial is recorded, if it is not tried again.
    pub fn into_status(self) -> (Status, String) {
        match self {
            Self::Failed(reason) | Self::Disturbed(reason) => (Status::Failed, reason),
            Self::Unsupported(reason) => (Status::Unsupported, reason),
        }
    }

    /// Returns the kind of error from which the runner knows what to do.
    pub fn into_error(self) -> anyhow::Error {
        match self {
            Self::Failed(reason) => anyhow::Error::msg(reason),
            Self::Disturbed(reason) => RunError::Transient(reason).into(),
            Self::Unsupported(reason) => RunError::Unsupported(reason).into(),
        }
    }
}
