//! The kinds of guests that `--testbed vm:NAME` chooses among.

use std::fmt;

use iommu_lab_types::{Role, did_you_mean};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

/// What kind of host the DUT is. The generator runs the same system, without an IOMMU.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::EnumIter)]
#[serde(rename_all = "lowercase")]
pub enum GuestKind {
    /// A small system with VT-d, which boots fast.
    #[default]
    Plain,
    /// A system as servers are installed, with VT-d.
    Server,
    Amd,
    Arm,
    /// VT-d in caching mode, as a cloud's virtual machine sees it.
    Nested,
}

/// What is on the guests' disk. `build-image.sh` takes these names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum System {
    Small,
    Server,
    Arm,
}

impl GuestKind {
    /// Reads `vm` or `vm:NAME`. An error says what was probably meant.
    pub fn named(text: &str) -> Result<Self, String> {
        if let Some(kind) = Self::iter().find(|kind| kind.to_string() == text) {
            return Ok(kind);
        }
        let names = Self::iter().map(|kind| kind.to_string()).collect_vec();
        let in_full = if text.starts_with("vm") { text.to_owned() } else { format!("vm:{text}") };
        Err(match did_you_mean(&in_full, names.iter().map(String::as_str)) {
            Some(name) => format!("did you mean `{name}`?"),
            None => format!("the guests are {}", names.join(", ")),
        })
    }

    /// Whether a guest has an NVMe disk to test. The SMMU's trace could not tell one from the NIC.
    pub(super) fn has_disk(self, role: Role) -> bool {
        role == Role::Dut && self != Self::Arm
    }

    pub(super) fn system(self) -> System {
        match self {
            Self::Plain | Self::Amd | Self::Nested => System::Small,
            Self::Server => System::Server,
            Self::Arm => System::Arm,
        }
    }
}

impl fmt::Display for GuestKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Plain => "vm",
            Self::Server => "vm:server",
            Self::Amd => "vm:amd",
            Self::Arm => "vm:arm",
            Self::Nested => "vm:nested",
        })
    }
}

impl System {
    /// Returns the emulator that runs it, and that program's Debian package.
    pub fn emulator(self) -> (&'static str, &'static str) {
        match self {
            Self::Small | Self::Server => ("qemu-system-x86_64", "qemu-system-x86"),
            Self::Arm => ("qemu-system-aarch64", "qemu-system-arm"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_is_read_from_its_name_and_a_slip_gets_a_hint() {
        for kind in GuestKind::iter() {
            assert_eq!(GuestKind::named(&kind.to_string()), Ok(kind));
        }
        assert_eq!(GuestKind::named("vm:sever"), Err("did you mean `vm:server`?".into()));
        assert_eq!(GuestKind::named("nested"), Err("did you mean `vm:nested`?".into()));
        assert!(GuestKind::named("vm:powerpc64").unwrap_err().contains("vm:amd, vm:arm"));
    }
}
