//! The measured window: both hosts' snapshots, and the spans between them.

use iommu_lab_types::Role;

use super::Unreadable;
use super::file_names::{self, Moment};
use super::setup::{HostSetup, TrialSetup};
use super::snapshot::{CounterSnapshot, Interval};
use crate::base::raw_files::RawFiles;

/// Both hosts have the same number of snapshots, and at least two.
pub(super) struct Window {
    dut: HostSnapshots,
    generator: Option<HostSnapshots>,
}

struct HostSnapshots {
    /// Taken only where the tool's own total of datagrams can be compared with the host's.
    before_traffic: Option<CounterSnapshot>,
    /// The snapshots taken at the window's opening, about once a second, and at its close.
    in_window: Vec<CounterSnapshot>,
}

/// The time between two snapshots of the window, on both hosts.
#[derive(Clone, Copy)]
pub(super) struct Span<'a> {
    pub dut: Interval<'a>,
    pub generator: Option<Interval<'a>>,
    /// The indices of the two snapshots.
    pub snapshots: [usize; 2],
    pub is_whole_window: bool,
}

impl<'a> Span<'a> {
    pub fn on(self, role: Role) -> Option<Interval<'a>> {
        match role {
            Role::Dut => Some(self.dut),
            Role::Generator => self.generator,
        }
    }
}

impl HostSnapshots {
    fn between(&self, first: usize, last: usize) -> Interval<'_> {
        Interval { start: &self.in_window[first], end: &self.in_window[last] }
    }

    fn read(files: &RawFiles, role: Role, nic: &str) -> Result<Self, Unreadable> {
        let mut in_window = vec![read_one(files, role, Moment::Open, nic)?];
        in_window.extend(read_all(files, role, Moment::Within, nic)?);
        in_window.push(read_one(files, role, Moment::Close, nic)?);
        Ok(Self { before_traffic: read_all(files, role, Moment::Before, nic)?.pop(), in_window })
    }
}

fn read_all(
    files: &RawFiles,
    role: Role,
    moment: Moment,
    nic: &str,
) -> Result<Vec<CounterSnapshot>, Unreadable> {
    let name = file_names::snapshots(role, moment);
    CounterSnapshot::parse_all(files.text(&name), nic).ok_or_else(|| Unreadable::damaged(&name))
}

/// Reads a host's snapshot from the opening or the close of the window.
pub(super) fn read_one(
    files: &RawFiles,
    role: Role,
    moment: Moment,
    nic: &str,
) -> Result<CounterSnapshot, Unreadable> {
    let snapshot = read_all(files, role, moment, nic)?.pop();
    snapshot.ok_or_else(|| Unreadable::missing(&file_names::snapshots(role, moment)))
}

impl Window {
    pub fn read(setup: &TrialSetup, files: &RawFiles) -> Result<Self, Unreadable> {
        let dut = HostSnapshots::read(files, Role::Dut, &setup.dut.nic)?;
        let read_generator = |host: &HostSetup| HostSnapshots::read(files, Role::Generator, &host.nic);
        let generator = setup.generator.as_ref().map(read_generator).transpose()?;
        if let Some(generator) = &generator
            && dut.in_window.len() != generator.in_window.len()
        {
            let role =
                if dut.in_window.len() < generator.in_window.len() { Role::Dut } else { Role::Generator };
            return Err(Unreadable::cut_short(&file_names::snapshots(role, Moment::Within)));
        }
        Ok(Self { dut, generator })
    }

    pub fn whole(&self) -> Span<'_> {
        self.between(0, self.last_index())
    }

    /// Returns the spans from each snapshot to the next.
    pub fn steps(&self) -> impl Iterator<Item = Span<'_>> {
        (0..self.last_index()).map(|index| self.between(index, index + 1))
    }

    /// Returns the span between two snapshots. An index past the last one stands for the last.
    pub fn between(&self, first: usize, last: usize) -> Span<'_> {
        let first = first.min(self.last_index());
        let last = last.min(self.last_index());
        Span {
            dut: self.dut.between(first, last),
            generator: self.generator.as_ref().map(|host| host.between(first, last)),
            snapshots: [first, last],
            is_whole_window: first == 0 && last == self.last_index(),
        }
    }

    /// Returns a host's interval from before the traffic started until the window closed.
    pub fn since_before_traffic(&self, role: Role) -> Option<Interval<'_>> {
        let host = if role == Role::Dut { &self.dut } else { self.generator.as_ref()? };
        Some(Interval { start: host.before_traffic.as_ref()?, end: host.in_window.last()? })
    }

    pub fn last_index(&self) -> usize {
        self.dut.in_window.len() - 1
    }
}
