//! Reads a point's factors, and remembers which were read so that none is ignored.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use iommu_lab_types::{Settings, Value};
use strum::VariantNames;

pub struct Factors<'a> {
    requested: &'a Settings,
    defaults: &'a Settings,
    /// Each factor that was read, with the value that holds.
    pub in_force: Settings,
}

impl<'a> Factors<'a> {
    pub fn new(requested: &'a Settings, defaults: &'a Settings) -> Self {
        Self { requested, defaults, in_force: Settings::new() }
    }

    pub fn is_requested(&self, key: &str) -> bool {
        self.requested.contains_key(key)
    }

    /// The experiment's value, else the machine's.
    pub fn given(&mut self, key: &str) -> Option<Value> {
        let value = self.requested.get(key).or(self.defaults.get(key))?;
        self.in_force.insert(key.into(), value.clone());
        Some(value.clone())
    }

    fn value(&mut self, key: &str, otherwise: Value) -> Value {
        self.given(key);
        self.in_force.entry(key.into()).or_insert(otherwise).clone()
    }

    pub fn refuse(&self, key: &str, why: impl Display) -> String {
        let value = self.requested.get(key).or(self.in_force.get(key));
        format!("{key}={}: {why}", value.map(Value::to_string).unwrap_or_default())
    }

    pub fn switch(&mut self, key: &str, otherwise: bool) -> Result<bool, String> {
        self.value(key, Value::Bool(otherwise)).as_bool().ok_or_else(|| self.refuse(key, "it is a switch"))
    }

    pub fn whole(&mut self, key: &str, otherwise: u32, range: RangeInclusive<u32>) -> Result<u32, String> {
        let number = self.value(key, otherwise.into()).as_u32().filter(|number| range.contains(number));
        number.ok_or_else(|| {
            self.refuse(key, format_args!("the simulated machine takes {} to {}", range.start(), range.end()))
        })
    }

    pub fn name<T: FromStr + VariantNames + Display>(
        &mut self,
        key: &str,
        otherwise: T,
    ) -> Result<T, String> {
        let name = self.value(key, Value::text(otherwise)).as_name();
        name.ok_or_else(|| self.refuse(key, format_args!("the simulator has {}", T::VARIANTS.join(", "))))
    }

    /// For a factor that may be named only with a value that changes nothing.
    pub fn only(&mut self, key: &str, allowed: &[Value], why: &str) -> Result<(), String> {
        match self.requested.get(key) {
            Some(value) if !allowed.contains(value) => Err(self.refuse(key, why)),
            Some(value) => Ok(_ = self.in_force.insert(key.into(), value.clone())),
            None => Ok(()),
        }
    }

    /// For a factor that is not modelled, but that the machine's constants were found under.
    pub fn as_tuned(&mut self, key: &str) {
        if self
            .defaults
            .get(key)
            .is_some_and(|tuned| self.requested.get(key).is_none_or(|asked| asked == tuned))
        {
            self.given(key);
        }
    }

    pub fn unread(&self) -> Vec<&str> {
        self.requested.keys().filter(|key| !self.in_force.contains_key(*key)).map(String::as_str).collect()
    }
}
