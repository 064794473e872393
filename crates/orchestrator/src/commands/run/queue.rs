//! `--wait`: waits until no other run has the hosts.

use std::time::{Duration, SystemTime};

use anyhow::Result;

use crate::base::deadline::Deadline;
use crate::base::{interrupt, ui};
use crate::config::TestbedConfig;
use crate::host;
use crate::run::events::{Event, Format};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// Each look is a login to a host that is being measured, so a long wait makes few of them.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(super) struct Queue {
    ends: SystemTime,
    pause: Duration,
    format: Format,
    /// What was last said of who has the hosts.
    told: String,
}

impl Queue {
    /// The wait also ends with `--until`.
    pub fn new(patience: Duration, until: Option<&Deadline>, format: Format) -> Self {
        let ends = SystemTime::now() + patience;
        Self {
            ends: until.map_or(ends, |until| until.at().min(ends)),
            pause: FIRST_PAUSE,
            format,
            told: String::new(),
        }
    }

    fn time_left(&self) -> Duration {
        self.ends.duration_since(SystemTime::now()).unwrap_or_default()
    }

    pub fn has_time(&self) -> bool {
        !self.time_left().is_zero()
    }

    /// Returns when the hosts look free, or the time is up. Only taking their locks shows which it is.
    pub async fn wait_for(&mut self, config: &TestbedConfig) -> Result<()> {
        while self.has_time() {
            let Some(reason) = interrupt::abandonable(async { Ok(use_of(config).await) }).await? else {
                break;
            };
            self.pause(&reason).await?;
        }
        Ok(())
    }

    /// Each pause is partly random, so that two runs which each got one host do not meet again.
    pub async fn pause(&mut self, reason: &str) -> Result<()> {
        if self.told != reason {
            let left = Duration::from_secs_f64(self.time_left().as_secs_f64().ceil());
            ui::note(format_args!("{reason}; waiting up to {}", ui::roughly(left)));
            self.format.emit(&Event::Waiting { reason });
            self.told = reason.to_owned();
        }
        interrupt::sleep(self.pause.mul_f64(0.5 + fastrand::f64() / 2.0).min(self.time_left())).await?;
        self.pause = self.pause.mul_f64(1.5).min(LONGEST_PAUSE);
        Ok(())
    }
}

/// Says who has a host. One that does not answer is left to the run, which waits for a boot and names any other cause.
async fn use_of(config: &TestbedConfig) -> Option<String> {
    for host in config.hosts() {
        if let Ok(Some(holder)) = host::connected_holder(host).await {
            return Some(format!("the {} is in use by {holder}", host.role));
        }
    }
    None
}
