//! Applies the factors that are settings of a host, and reads them back.

use anyhow::Result;
use iommu_lab_types::{Settings, Value, column};
use itertools::Itertools;

use super::session::HostSession;
use crate::base::error::unsupported;
use crate::factor::kernel::ModuleParameter;
use crate::factor::tuning::{self, CONGESTION, SMT, Target};
use crate::factor::{self, Effect};
use crate::host::Setting;

/// A point's settings of one host, each with the words that name its factor.
#[derive(Default)]
pub(super) struct Tuning {
    pub settings: Vec<Setting>,
    labels: Vec<String>,
}

impl HostSession<'_> {
    /// What a point asks of this host, or why it cannot give that.
    pub fn tuning(&self, point: &Settings) -> Result<Tuning, String> {
        let (mut all, share) = (Tuning::default(), factor::settings_of(self.role(), point));
        if share.get(CONGESTION) == Some(&Value::text("dctcp"))
            && share.get("ecn") == Some(&Value::Bool(false))
        {
            return Err("ecn=false: DCTCP asks for ECN in any case".into());
        }
        for (name, value) in share {
            let Some(factor) = factor::find(&name) else { continue };
            let Effect::Host { tune, .. } = factor.effect else { continue };
            let target = Target {
                host: self.host,
                nic: &self.base.nic,
                found: &self.base.found,
                member: factor.member(&name).unwrap_or_default(),
            };
            let label = format!("{name}={value} on the {}", self.role());
            for setting in tune(&target, &value).map_err(|cause| format!("{label}: {cause}"))? {
                if let Some(place) =
                    all.settings.iter().position(|other| other.knob == setting.knob && *other != setting)
                {
                    return Err(format!("{label} contradicts {}", all.labels[place]));
                }
                all.settings.push(setting);
                all.labels.push(label.clone());
            }
        }
        Ok(all)
    }

    /// Loads what a point's factors need, without which the host would seem to lack them.
    pub async fn load_modules(&mut self, point: &Settings) -> Result<()> {
        let mut has_loaded = false;
        for (name, value) in factor::settings_of(self.role(), point) {
            for module in tuning::modules(&name, &value, self.host) {
                has_loaded |= self.host.load_module(&module).await?;
            }
        }
        if has_loaded { self.host.survey().await } else { Ok(()) }
    }

    /// SMT goes first, since it decides which CPUs there are.
    pub async fn tune_cpus(&mut self, point: &Settings) -> Result<()> {
        let Some((key, on)) = point.get_key_value(&self.role().key(SMT)) else { return Ok(()) };
        let was_on = self.host.machine.tunables.smt_control == "on";
        let tuned = self.tune(&[(key.clone(), on.clone())].into()).await;
        if Value::Bool(was_on) != *on {
            self.host.survey().await?;
            self.refresh().await?;
        }
        tuned
    }

    pub async fn tune(&mut self, point: &Settings) -> Result<()> {
        self.load_modules(point).await?;
        let Tuning { settings, labels } = self.tuning(point).map_err(unsupported)?;
        let mismatch = self.host.set_knobs(&settings).await?.mismatch(&settings);
        mismatch.map_or(Ok(()), |(place, cause)| Err(unsupported(format!("{}: {cause}", labels[place]))))
    }

    /// What is no longer as the point asks. Also returns the readings, for the raw files.
    pub async fn reread_tuning(&mut self, point: &Settings) -> Result<(Option<String>, String)> {
        let Tuning { settings, labels } = self.tuning(point).map_err(anyhow::Error::msg)?;
        let readings =
            self.host.read_knobs(&settings.iter().map(|setting| setting.knob.clone()).collect_vec()).await?;
        let lines = settings
            .iter()
            .zip(&readings.values)
            .map(|(setting, value)| format!("{}: {}\n", setting.knob, value.as_deref().unwrap_or_default()));
        Ok((
            readings.mismatch(&settings).map(|(place, cause)| format!("{}: {cause}", labels[place])),
            lines.collect::<String>() + &self.base.retuning.record(&settings),
        ))
    }

    /// A NIC can take a speed and then train at another.
    pub fn check_speed(&self, point: &Settings) -> Result<(), String> {
        let Some(asked) =
            factor::settings_of(self.role(), point).get(column::SPEED_GBPS).and_then(Value::as_f64)
        else {
            return Ok(());
        };
        match self.base.nic.speed.map(|speed| speed.0) {
            Some(found) if found == asked => Ok(()),
            found => Err(format!(
                "{}={asked}: the {}'s link came up at {}",
                column::SPEED_GBPS,
                self.role(),
                found.map_or("no known speed".into(), |gbps| gbps.to_string())
            )),
        }
    }

    /// After a boot, that its module parameters hold. Before one, only that they are there to be read.
    pub async fn check_parameters(
        &mut self,
        point: &Settings,
        is_booted: bool,
    ) -> Result<Result<(), String>> {
        for parameter in ModuleParameter::all_in(&factor::settings_of(self.role(), point)) {
            if is_booted {
                self.host.load_module(&parameter.module).await?;
            } else if !self.host.has_module(&parameter.module).await? {
                continue;
            }
            let label = format!("{}={} on the {}", parameter.key, parameter.value, self.role());
            match self.host.read_knobs(&[parameter.knob(self.host)]).await?.values.pop().flatten() {
                None => {
                    return Ok(Err(format!(
                        "{label}: sysfs shows no such parameter; `cmdline` can pass one unchecked"
                    )));
                }
                Some(shown) if is_booted && !parameter.reads_as(&shown) => {
                    return Ok(Err(format!("{label} reads back as {shown}")));
                }
                Some(_) => {}
            }
        }
        Ok(Ok(()))
    }
}
