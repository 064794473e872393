//! What is stored about one trial.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::{Settings, Source, Status};

/// Figures by column name. One that was not measured is absent, never zero.
pub type Metrics = IndexMap<String, f64>;
/// Descriptive text by name: a host's hardware, or how a figure was obtained.
pub type Facts = IndexMap<String, String>;

/// The content of `trials/ID/trial.json`. A change here is a change of the run folder's format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TrialRecord {
    pub id: String,
    /// The id that it ran under, if a merge has given it another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_id: Option<String>,
    /// An index into the batches of a run that was extended or merged.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub batch: usize,
    /// The point's place in the sweep, from 1.
    pub point: usize,
    /// Which of the point's runs this is, from 1.
    pub repeat: u32,
    /// What the experiment asked for.
    pub requested: Settings,
    /// What the hosts said was in force, including factors that the experiment left alone.
    pub observed: Settings,
    pub source: Source,
    pub status: Status,
    pub reason: Option<String>,
    pub boot_id: Option<String>,
    /// RFC 3339, in UTC.
    pub started_at: String,
    pub metrics: Metrics,
    pub details: Facts,
    pub warnings: Vec<String>,
}

impl TrialRecord {
    /// Returns the record of a first run that is `ok` and has no figures yet.
    pub fn of(requested: Settings, source: Source) -> Self {
        Self {
            id: String::new(),
            first_id: None,
            batch: 0,
            point: 1,
            repeat: 1,
            requested,
            observed: Settings::new(),
            source,
            status: Status::Ok,
            reason: None,
            boot_id: None,
            started_at: String::new(),
            metrics: Metrics::new(),
            details: Facts::new(),
            warnings: Vec::new(),
        }
    }
}

fn is_zero(number: &usize) -> bool {
    *number == 0
}
