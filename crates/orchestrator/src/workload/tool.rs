//! A program that a host needs: its packages, and how to know that it works.

use crate::host::Machine;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tool {
    pub program: &'static str,
    /// What other distributions call the same program.
    pub other_name: Option<&'static str>,
    /// Its package on each family of distributions.
    pub apt: &'static str,
    pub dnf: &'static str,
    /// An option with which it prints a few words and ends.
    pub trial_option: &'static str,
    /// One of those words, in lower case, that another program of the same name does not print.
    pub sign: &'static str,
}

impl Tool {
    /// Returns a tool whose packages have the program's own name, and which prints that name with `--version`.
    pub const fn named(program: &'static str) -> Self {
        Self {
            program,
            other_name: None,
            apt: program,
            dnf: program,
            trial_option: "--version",
            sign: program,
        }
    }

    pub const fn packaged_as(self, apt: &'static str, dnf: &'static str) -> Self {
        Self { apt, dnf, ..self }
    }

    pub const fn known_by(self, trial_option: &'static str, sign: &'static str) -> Self {
        Self { trial_option, sign, ..self }
    }

    pub const fn also_called(self, name: &'static str) -> Self {
        Self { other_name: Some(name), ..self }
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        [self.program].into_iter().chain(self.other_name)
    }

    /// Returns the name that it has on a machine, or `None` if it is not installed there.
    pub fn name_on(self, machine: &Machine) -> Option<&'static str> {
        self.names().find(|name| machine.tools.contains(*name))
    }

    pub fn is_on(self, machine: &Machine) -> bool {
        self.name_on(machine).is_some()
    }
}
