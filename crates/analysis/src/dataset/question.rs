//! What an experiment asks, which decides the headline of its report.

use iommu_lab_types::column;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Question {
    pub metric: Option<String>,
    /// The setting and the value that the other points are set against, if not the points without translation.
    pub baseline: Option<(String, String)>,
}

impl Question {
    /// Whether each trial's end is set against its start, as `baseline = { time_s = 0 }` asks.
    pub fn is_over_time(&self) -> bool {
        self.baseline_key() == Some(column::TIME_S)
    }

    pub fn baseline_key(&self) -> Option<&str> {
        self.baseline.as_ref().map(|(key, _)| key.as_str())
    }

    pub fn asks_about(&self, metric: &str) -> bool {
        self.metric.as_deref() == Some(metric)
    }
}
