//! Applies the factors that are knobs or modules of a host, and reads them back.

use anyhow::Result;
use iommu_lab_types::{Settings, Value, column};

use super::retuning::Retuning;
use super::session::InitialState;
use super::targets::{Targets, Tuning};
use crate::base::error::unsupported;
use crate::factor::{self, ModuleParameter};
use crate::host::{Host, Nic};

pub(super) struct Tuner<'a> {
    pub host: &'a mut Host,
    pub initial: &'a InitialState,
    /// The NIC as it was last read. Its interrupts move when CPUs go offline.
    pub nic: &'a mut Nic,
    pub retuning: &'a mut Retuning,
}

impl Tuner<'_> {
    /// Gives the host back the tuning that a boot has cost it. A point's own tuning comes after that.
    pub async fn retune_after_boot(&mut self) -> Result<()> {
        self.retuning.retune_host(self.host, self.nic).await
    }

    /// Loads the modules that a point's factors need, without which the host would seem to lack them.
    pub async fn load_modules(&mut self, point: &Settings) -> Result<()> {
        let mut has_loaded = false;
        for (name, value) in factor::settings_of(self.host.role(), point) {
            for module in factor::modules(&name, &value, self.host) {
                has_loaded |= self.host.modules().load(&module).await?;
            }
        }
        if has_loaded {
            self.host.survey().await?;
        }
        Ok(())
    }

    /// Returns the point's settings, as `key=value`, for which `load_modules` would load one. Changes nothing.
    pub async fn awaiting_modules(&mut self, point: &Settings) -> Result<Vec<String>> {
        let role = self.host.role();
        let mut settings = Vec::new();
        for (name, value) in factor::settings_of(role, point) {
            for module in factor::modules(&name, &value, self.host) {
                let is_at_hand = self.host.modules().is_loaded(&module).await?;
                let can_be_loaded = self.host.allows_host_wide_changes()
                    && self.host.inspect().absent_modules(&[&module]).await?.is_empty();
                if !is_at_hand && can_be_loaded {
                    settings.push(format!("{}={value}", role.key_in(point, &name)));
                }
            }
        }
        Ok(settings)
    }

    /// Applies the point's `smt` alone. It goes before all else, since it decides which CPUs there are.
    pub async fn apply_smt(&mut self, point: &Settings) -> Result<()> {
        let Some((key, wanted)) = point.get_key_value(&self.host.role().key(column::SMT)) else {
            return Ok(());
        };
        let was_on = self.host.machine.tunables.smt_switch() == Some(true);
        let outcome = self.apply(&[(key.clone(), wanted.clone())].into()).await;
        // Some CPUs may have come or gone even if that failed.
        if Value::Bool(was_on) != *wanted {
            self.host.survey().await?;
            *self.nic = self.host.nic().read().await?;
        }
        outcome
    }

    /// Sets the point's knobs. The point is unsupported if one does not read back.
    pub async fn apply(&mut self, point: &Settings) -> Result<()> {
        self.load_modules(point).await?;
        let Tuning { settings, labels } = self.tuning(point).map_err(unsupported)?;
        let readings = self.host.knobs().set(&settings).await?;
        match readings.mismatch(&settings) {
            Some((index, problem)) => Err(unsupported(format!("{}: {problem}", labels[index]))),
            None => Ok(()),
        }
    }

    /// Reads the point's knobs again. Returns what is no longer as the point asks, and the readings as
    /// text for the raw files.
    pub async fn reread(&mut self, point: &Settings) -> Result<(Option<String>, String)> {
        let tuning = self.tuning(point).map_err(anyhow::Error::msg)?;
        let readings = self.host.knobs().read(&tuning.knobs()).await?;
        let mismatch = readings
            .mismatch(&tuning.settings)
            .map(|(index, problem)| format!("{}: {problem}", tuning.labels[index]));
        let mut text = String::new();
        for (setting, value) in tuning.settings.iter().zip(&readings.values) {
            text += &format!("{}: {}\n", setting.knob, value.as_deref().unwrap_or_default());
        }
        text += &self.retuning.record(&tuning.settings);
        Ok((mismatch, text))
    }

    /// Looks for the point's module parameters before any boot, in the modules that are loaded. Returns the
    /// unsupported reason if one is not there.
    pub async fn find_missing_parameter(&mut self, point: &Settings) -> Result<Option<String>> {
        for parameter in self.module_parameters(point) {
            if self.host.modules().is_loaded(&parameter.module).await?
                && self.read_parameter(&parameter).await?.is_none()
            {
                return Ok(Some(self.no_such_parameter(&parameter)));
            }
        }
        Ok(None)
    }

    /// Reads the point's module parameters back after its boot. The point is unsupported if one differs.
    pub async fn check_parameters(&mut self, point: &Settings) -> Result<()> {
        for parameter in self.module_parameters(point) {
            self.host.modules().load(&parameter.module).await?;
            let Some(shown) = self.read_parameter(&parameter).await? else {
                return Err(unsupported(self.no_such_parameter(&parameter)));
            };
            if !parameter.reads_as(&shown) {
                return Err(unsupported(format!("{} reads back as {shown}", self.label(&parameter))));
            }
        }
        Ok(())
    }

    fn tuning(&self, point: &Settings) -> Result<Tuning, String> {
        Targets { host: self.host, initial: self.initial, nic: self.nic }.tuning(point)
    }

    fn module_parameters(&self, point: &Settings) -> Vec<ModuleParameter> {
        ModuleParameter::all_in(&factor::settings_of(self.host.role(), point))
    }

    async fn read_parameter(&mut self, parameter: &ModuleParameter) -> Result<Option<String>> {
        let knob = parameter.knob(self.host);
        Ok(self.host.knobs().read(&[knob]).await?.values.pop().flatten())
    }

    fn label(&self, parameter: &ModuleParameter) -> String {
        format!("{}={} on the {}", parameter.key, parameter.value, self.host.role())
    }

    fn no_such_parameter(&self, parameter: &ModuleParameter) -> String {
        format!("{}: sysfs shows no such parameter; `cmdline` can pass one unchecked", self.label(parameter))
    }
}
