//! What the catalogue says of a factor. How one is applied, read back and undone is the orchestrator's part.

use super::{CellKind, Kind, Unit};
use crate::Value;

/// A setting that an experiment can vary.
#[derive(Debug, Clone, Copy)]
pub struct Factor {
    /// A family's name ends in `NAME`, as `sysctl.NAME` does.
    pub name: &'static str,
    pub group: FactorGroup,
    pub help: &'static str,
    pub kind: Kind,
    pub cell: CellKind,
    pub scope: Scope,
    pub unit: Option<Unit>,
    /// How it reads on an axis. [`super::label`] also covers those that have none.
    pub label: Option<&'static str>,
    /// Its value in a point that does not name it, unless the workload has another.
    /// A host's setting has none, since it is left as it was found.
    pub default: Option<Literal>,
    /// What a simulated host is found with, unless its machine file says otherwise.
    pub simulated_default: Option<Literal>,
    /// Whether it says what is asked of the DUT, and not how the DUT is set up.
    pub is_load: bool,
    pub family: Option<Family>,
}

/// The sections of the reference page.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FactorGroup {
    /// Every table has a column for these.
    Core,
    Tuning,
    /// Only some workloads take these.
    Traffic,
}

/// What a factor applies to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The DUT, or the generator if the key begins with `generator.`.
    Host,
    /// Both hosts, unless the generator has a key of its own.
    BothHosts,
    /// How the trial is run, which belongs to neither host.
    Trial,
    /// The simulator alone.
    Simulator,
}

/// A factor that stands for many, by what may take the place of `NAME` in its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    /// One word of letters, digits, `-` and `_`.
    Word,
    /// Two such words, joined by a dot.
    TwoWords,
    /// Two or more.
    Path,
    /// One word in lower case, as ethtool lists its features.
    LowerCaseWord,
}

/// A value that a table can hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Literal {
    Switch(bool),
    Whole(u32),
    Name(&'static str),
}

impl From<Literal> for Value {
    fn from(literal: Literal) -> Self {
        match literal {
            Literal::Switch(on) => Self::Bool(on),
            Literal::Whole(number) => number.into(),
            Literal::Name(name) => Self::text(name),
        }
    }
}

impl Family {
    /// A member becomes part of paths and commands, so only plain words pass.
    fn allows(self, member: &str) -> bool {
        let is_plain = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric())
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        if member.len() > 128 || !member.split('.').all(is_plain) {
            return false;
        }
        let words = member.split('.').count();
        match self {
            Self::Word => words == 1,
            Self::TwoWords => words == 2,
            Self::Path => words >= 2,
            Self::LowerCaseWord => {
                words == 1 && member.len() <= 64 && !member.contains(|c: char| c.is_ascii_uppercase())
            }
        }
    }
}

impl Factor {
    pub fn is_family(&self) -> bool {
        self.family.is_some()
    }

    /// Whether `generator.NAME` is a key too.
    pub fn is_per_host(&self) -> bool {
        matches!(self.scope, Scope::Host | Scope::BothHosts)
    }

    /// Returns what a family's keys begin with, such as `sysctl.`.
    pub fn prefix(&self) -> Option<&'static str> {
        self.family.and_then(|_| self.name.split_inclusive('.').next())
    }

    /// Returns what `key` has after this family's prefix, if that is a valid member. `key` names no host.
    pub fn member<'a>(&self, key: &'a str) -> Option<&'a str> {
        let member = key.strip_prefix(self.prefix()?)?;
        self.family?.allows(member).then_some(member)
    }

    pub(super) fn answers_to(&self, key: &str) -> bool {
        if self.is_family() { self.member(key).is_some() } else { self.name == key }
    }
}

/// The words that the table is written in.
impl Factor {
    pub(super) const fn new(scope: Scope, kind: Kind, help: &'static str) -> Self {
        Self {
            name: "",
            group: FactorGroup::Core,
            help,
            kind,
            cell: kind.cell(),
            scope,
            unit: None,
            label: None,
            default: None,
            simulated_default: None,
            is_load: false,
            family: None,
        }
    }

    pub(super) const fn declared_as(self, name: &'static str, group: FactorGroup) -> Self {
        Self { name, group, ..self }
    }

    pub(super) const fn unit(self, unit: Unit) -> Self {
        Self { unit: Some(unit), ..self }
    }

    pub(super) const fn label(self, label: &'static str) -> Self {
        Self { label: Some(label), ..self }
    }

    pub(super) const fn default(self, value: Literal) -> Self {
        Self { default: Some(value), ..self }
    }

    pub(super) const fn simulated_default(self, value: Literal) -> Self {
        Self { simulated_default: Some(value), ..self }
    }

    pub(super) const fn cell(self, cell: CellKind) -> Self {
        Self { cell, ..self }
    }

    pub(super) const fn load(self) -> Self {
        Self { is_load: true, ..self }
    }

    pub(super) const fn family(self, family: Family) -> Self {
        Self { family: Some(family), ..self }
    }
}
