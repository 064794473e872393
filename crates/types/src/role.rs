//! The part that a host plays in a trial.

use serde::{Deserialize, Serialize};

use crate::Settings;

/// Before a factor's name, it sets that factor on the generator alone.
pub const GENERATOR_PREFIX: &str = "generator.";

/// The device under test (DUT), or the host that gives it load.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    Dut,
    Generator,
}

impl Role {
    /// Both hosts, the DUT first.
    pub const BOTH: [Self; 2] = [Self::Dut, Self::Generator];

    /// Returns the other host.
    pub fn peer(self) -> Self {
        if self == Self::Dut { Self::Generator } else { Self::Dut }
    }

    /// Returns the name under which an experiment sets `factor` on this host.
    pub fn key(self, factor: &str) -> String {
        match self {
            Self::Dut => factor.to_owned(),
            Self::Generator => format!("{GENERATOR_PREFIX}{factor}"),
        }
    }

    /// Returns the key of `point` that sets `factor` on this host: its own, or else the one for both hosts.
    pub fn key_in(self, point: &Settings, factor: &str) -> String {
        let own_key = self.key(factor);
        if point.contains_key(&own_key) { own_key } else { factor.to_owned() }
    }
}
