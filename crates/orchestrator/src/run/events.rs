//! What `run --json` prints, one object a line. The field names are the JSON keys.

use std::path::Path;

use iommu_lab_types::{Metrics, Role, Settings, Source, Status};
use serde::Serialize;

use crate::base::ui;
use crate::config::Shard;

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum Event<'a> {
    Plan {
        experiment: &'a str,
        shard: Option<Shard>,
        points: usize,
        /// The trials that are to run.
        trials: usize,
        kept_trials: usize,
        reboots: usize,
        expected_s: u64,
    },
    Waiting {
        reason: &'a str,
    },
    /// The testbed is ready, and the folder holds a run.
    Started {
        folder: &'a Path,
    },
    Boot {
        hosts: &'a [Role],
        settings: &'a Settings,
        status: Status,
        reason: Option<&'a str>,
        took_s: f64,
    },
    Trial {
        id: &'a str,
        point: usize,
        repeat: u32,
        settings: &'a Settings,
        source: Source,
        status: Status,
        reason: Option<&'a str>,
        metrics: &'a Metrics,
    },
    Finished(&'a Outcome),
}

/// How a run ended. It is filled in as that becomes known.
#[derive(Default, Serialize)]
pub struct Outcome {
    pub folder: Option<String>,
    pub ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<FailureKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// Whether no trial is left to run.
    pub complete: bool,
    /// It is `None` if the run has claimed no host.
    pub restored: Option<bool>,
    pub trials: TrialCounts,
    pub headline: Option<String>,
}

#[derive(Default, Serialize)]
pub struct TrialCounts {
    pub ok: usize,
    pub failed: usize,
    pub unsupported: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FailureKind {
    Busy,
    BootFailed,
    Unsupported,
    TrialFailed,
    Unreachable,
    /// A check before the first trial ended the run.
    Refused,
    NotRestored,
    BadInput,
    Interrupted,
    Other,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Text,
    JsonLines,
}

impl Format {
    /// Prints an event if JSON was asked for. A reader that has gone must not keep the hosts from being restored.
    pub fn emit(self, event: &Event<'_>) {
        if self == Self::JsonLines
            && let Ok(line) = serde_json::to_string(event)
        {
            ui::result(line).ok();
        }
    }
}
