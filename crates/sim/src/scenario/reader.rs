//! Reads a point's factors, and remembers which were read so that none is silently ignored.
//!
//! A factor's value is the experiment's, else the machine file's, else the catalogue's default.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use iommu_lab_types::catalogue::{self, Kind};
use iommu_lab_types::{Settings, Value};
use strum::VariantNames;

pub struct FactorReader<'a> {
    requested: &'a Settings,
    machine_defaults: &'a Settings,
    /// Each factor that was read, with the value that holds.
    in_force: Settings,
}

impl<'a> FactorReader<'a> {
    pub fn new(requested: &'a Settings, machine_defaults: &'a Settings) -> Self {
        Self { requested, machine_defaults, in_force: Settings::new() }
    }

    pub fn into_settings(self) -> Settings {
        self.in_force
    }

    pub fn is_requested(&self, key: &str) -> bool {
        self.requested.contains_key(key)
    }

    /// Records the value that a factor has in the trial.
    pub fn record(&mut self, key: &str, value: Value) {
        self.in_force.insert(key.into(), value);
    }

    /// Returns the value that the experiment or the machine file gives, if either does.
    pub fn given(&mut self, key: &str) -> Option<Value> {
        let value = self.requested.get(key).or(self.machine_defaults.get(key))?;
        self.record(key, value.clone());
        Some(value.clone())
    }

    fn given_or(&mut self, key: &str, default: Option<Value>) -> Option<Value> {
        let value = self.given(key).or(default)?;
        self.record(key, value.clone());
        Some(value)
    }

    fn value(&mut self, key: &str) -> Option<Value> {
        let default = catalogue::factor(key).and_then(|factor| factor.default.or(factor.simulated_default));
        self.given_or(key, default.map(Value::from))
    }

    /// Returns the reason why a point is unsupported, which begins with the factor and its value.
    pub fn refuse(&self, key: &str, why: impl Display) -> String {
        let value = self.requested.get(key).or(self.in_force.get(key));
        format!("{key}={}: {why}", value.map(Value::to_string).unwrap_or_default())
    }

    pub fn switch(&mut self, key: &str) -> Result<bool, String> {
        self.value(key).and_then(|value| value.as_bool()).ok_or_else(|| self.refuse(key, "it is a switch"))
    }

    /// Reads a whole number that may be anything the catalogue allows.
    pub fn whole(&mut self, key: &str) -> Result<u32, String> {
        match catalogue::factor(key).map(|factor| factor.kind) {
            Some(Kind::Whole { min, max }) => self.whole_within(key, min..=max),
            _ => Err(self.refuse(key, "it is not a whole number")),
        }
    }

    /// Reads a whole number for which the simulated machine has limits of its own.
    pub fn whole_within(&mut self, key: &str, range: RangeInclusive<u32>) -> Result<u32, String> {
        let value = self.value(key);
        self.check_range(key, value, range)
    }

    /// The same for a factor whose default depends on the machine or on another factor.
    pub fn whole_or(&mut self, key: &str, default: u32, range: RangeInclusive<u32>) -> Result<u32, String> {
        let value = self.given_or(key, Some(default.into()));
        self.check_range(key, value, range)
    }

    /// Reads a whole number whose default is the workload's own, whatever the machine's is.
    pub fn requested_or(&mut self, key: &str, default: u32) -> Result<u32, String> {
        if self.is_requested(key) {
            return self.whole(key);
        }
        self.record(key, default.into());
        Ok(default)
    }

    fn check_range(
        &self,
        key: &str,
        value: Option<Value>,
        range: RangeInclusive<u32>,
    ) -> Result<u32, String> {
        value.and_then(|value| value.as_u32()).filter(|number| range.contains(number)).ok_or_else(|| {
            self.refuse(key, format_args!("the simulated machine takes {} to {}", range.start(), range.end()))
        })
    }

    /// Reads one of the names of `T`.
    pub fn name<T: FromStr + VariantNames>(&mut self, key: &str) -> Result<T, String> {
        let name = self.value(key).and_then(|value| value.as_name());
        name.ok_or_else(|| self.refuse(key, format_args!("the simulator has {}", T::VARIANTS.join(", "))))
    }

    /// Accepts a factor that is not modelled, if it has one of the values that change nothing.
    pub fn allow_only(&mut self, key: &str, allowed: &[Value], why: &str) -> Result<(), String> {
        if let Some(value) = self.requested.get(key) {
            if !allowed.contains(value) {
                return Err(self.refuse(key, why));
            }
            self.record(key, value.clone());
        }
        Ok(())
    }

    /// Accepts a factor that is not modelled, if it has the value that the machine's constants were found with.
    pub fn allow_as_calibrated(&mut self, key: &str) {
        if let Some(calibrated) = self.machine_defaults.get(key)
            && self.requested.get(key).is_none_or(|requested| requested == calibrated)
        {
            self.record(key, calibrated.clone());
        }
    }

    /// Returns the factors that the experiment names and that nothing has read or accepted.
    pub fn unread(&self) -> Vec<&str> {
        self.requested.keys().filter(|key| !self.in_force.contains_key(*key)).map(String::as_str).collect()
    }
}
