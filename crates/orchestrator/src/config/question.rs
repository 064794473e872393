//! An experiment's `metric` and `baseline`.

use iommu_lab_types::catalogue::{self, Kind, METRICS, MetricGroup};
use iommu_lab_types::{Value, column};
use itertools::Itertools;

use super::Experiment;
use super::document::Entry;
use super::hints::unknown_factor;
use super::sweep::listed;
use super::values::flattened;
use crate::base::diagnostic::Diagnostic;
use crate::factor;

pub(super) const METRIC: &str = "metric";
pub(super) const BASELINE: &str = "baseline";

impl Experiment {
    pub(super) fn set_metric(&mut self, typed: &str) -> Result<(), Diagnostic> {
        let is_askable = |name: &&str| {
            let is_of_a_wall =
                catalogue::metric(name).is_some_and(|metric| metric.group == MetricGroup::Wall);
            *name == column::WALL_GBPS || (!is_of_a_wall && *name != column::THROUGHPUT_DROP_PCT)
        };
        let known = METRICS.iter().map(|metric| metric.name).filter(is_askable).collect_vec();
        let name = typed.trim().to_lowercase();
        self.question.metric = Some(if known.contains(&name.as_str()) {
            name
        } else if name == column::THROUGHPUT_DROP_PCT {
            // The findings on throughput give its drop.
            column::THROUGHPUT_GBPS.into()
        } else if self.command.is_some() {
            // A user's own client may print any figure.
            typed.trim().into()
        } else {
            return Err(Diagnostic::unknown(METRIC, typed, &known));
        });
        Ok(())
    }

    /// Takes `KEY=VALUE`.
    pub(super) fn set_baseline(&mut self, typed: &str) -> Result<(), Diagnostic> {
        let (key, value) = typed.split_once('=').ok_or_else(|| {
            Diagnostic::new("a baseline is a factor with one of its values", "write it as in kernel=stock")
        })?;
        self.question.baseline = Some(self.baseline(&factor::normalised(key.trim()), value.trim())?);
        Ok(())
    }

    /// Reads `baseline = { kernel = "stock" }`, or the same as text.
    pub(super) fn read_baseline(&mut self, entry: &Entry<'_>) -> anyhow::Result<()> {
        if !entry.is_table() {
            return self.set_baseline(&entry.text()?).map_err(|diagnostic| entry.bad_value(diagnostic));
        }
        let Ok(setting) = flattened(entry)?.into_iter().exactly_one() else {
            let cure = "write it as in baseline = { kernel = \"stock\" }, above every [section]";
            return Err(entry.bad_key(Diagnostic::new("a baseline names exactly one factor", cure)));
        };
        let value = match catalogue::factor(&setting.key) {
            Some(factor) => setting.accept(factor.kind)?,
            None if setting.key == column::TIME_S => setting.accept(Kind::Whole { min: 0, max: 0 })?,
            None => return Err(setting.bad_key(unknown_factor(&setting.key))),
        };
        let baseline = self
            .baseline(&setting.key, &value.to_string())
            .map_err(|diagnostic| setting.bad_value(diagnostic))?;
        self.question.baseline = Some(baseline);
        Ok(())
    }

    /// Returns the baseline as the run's tables spell it, if the sweep has it.
    pub fn baseline(&self, key: &str, value: &str) -> Result<(String, String), Diagnostic> {
        if key == column::TIME_S && value.parse() == Ok(0.0) {
            return Ok((key.into(), "0".into()));
        }
        let given = catalogue::factor(key)
            .and_then(|factor| factor::accept(factor.kind, key, &Value::text(value)).ok());
        match given {
            Some(given) if self.is_swept(key) && self.factors[key].contains(&given) => {
                Ok((key.into(), given.to_string()))
            }
            _ => {
                let swept = listed(self.factors.iter().filter(|(key, _)| self.is_swept(key)));
                let cure = if swept.is_empty() {
                    "sweep that factor first".into()
                } else {
                    format!("the sweep is {swept}")
                };
                Err(Diagnostic::new("the baseline is no value of the sweep", cure))
            }
        }
    }
}
