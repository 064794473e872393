//! The measured window: both hosts' snapshots, and the spans between them.

use iommu_lab_types::{Role, Seconds};
use itertools::Itertools;

use super::Unreadable;
use super::delays::{Delay, STEP, Timing};
use super::file_names::{self, Moment};
use super::setup::{HostSetup, TrialSetup};
use super::snapshot::{CounterSnapshot, Interval};
use crate::base::raw_files::RawFiles;

/// A reading is compared with this many on each side of it. That keeps the cost linear in the window's length.
const NEIGHBOURS: usize = 5;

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
    /// For each of those, the delays of the answers that came late. The close can have several.
    late_answers: Vec<Vec<Delay>>,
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

    /// Whether a snapshot's reading was held up for too long to be an edge of a span of this length.
    fn is_delayed(&self, index: usize, span: Seconds) -> bool {
        self.in_window[index]
            .timing
            .reading_delay(&timings_around(&self.in_window, index), span)
            .is_too_long()
    }

    fn read(files: &RawFiles, role: Role, nic: &str) -> Result<Self, Unreadable> {
        let mut in_window = vec![read_one(files, role, Moment::Open, nic)?];
        in_window.extend(read_all(files, role, Moment::Within, nic)?);
        let (close, replaced) = read_edge(files, role, Moment::Close, nic)?;
        in_window.push(close);
        Ok(Self {
            before_traffic: read_all(files, role, Moment::Before, nic)?.pop(),
            late_answers: late_answers(&in_window, &replaced),
            in_window,
        })
    }
}

fn timings_around(in_window: &[CounterSnapshot], index: usize) -> Vec<Timing> {
    let nearby = in_window.iter().enumerate().skip(index.saturating_sub(NEIGHBOURS));
    let others = nearby.take(2 * NEIGHBOURS + 1).filter(|(other, _)| *other != index);
    others.map(|(_, snapshot)| snapshot.timing).collect()
}

/// The readings of the close that a later one replaced count as answers for the last snapshot.
fn late_answers(in_window: &[CounterSnapshot], replaced_at_close: &[CounterSnapshot]) -> Vec<Vec<Delay>> {
    let edges = in_window.first().zip(in_window.last());
    let window = edges.and_then(|(start, end)| Interval { start, end }.length()).unwrap_or(Seconds(0.0));
    let of_snapshot = |(index, snapshot): (usize, &CounterSnapshot)| {
        let others = timings_around(in_window, index);
        let replaced = replaced_at_close.iter().filter(|_| index + 1 == in_window.len());
        let delays = replaced.chain([snapshot]).map(|answer| answer.timing.answer_delay(&others, window));
        delays.filter(|delay| delay.is_too_long()).collect()
    };
    in_window.iter().enumerate().map(of_snapshot).collect()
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

/// Returns a host's last reading of an edge of the window, which is the one that counts, and those before it.
fn read_edge(
    files: &RawFiles,
    role: Role,
    moment: Moment,
    nic: &str,
) -> Result<(CounterSnapshot, Vec<CounterSnapshot>), Unreadable> {
    let mut readings = read_all(files, role, moment, nic)?;
    let last = readings.pop().ok_or_else(|| Unreadable::missing(&file_names::snapshots(role, moment)))?;
    Ok((last, readings))
}

/// Reads a host's snapshot from the opening or the close of the window.
pub(super) fn read_one(
    files: &RawFiles,
    role: Role,
    moment: Moment,
    nic: &str,
) -> Result<CounterSnapshot, Unreadable> {
    Ok(read_edge(files, role, moment, nic)?.0)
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

    /// Returns the same, but joins the two steps around a snapshot that was held up or late on either host.
    pub fn well_timed_steps(&self) -> impl Iterator<Item = Span<'_>> {
        let step = Seconds(STEP.as_secs_f64());
        let is_well_timed = move |index: &usize| {
            let mut hosts = self.generator.iter().chain([&self.dut]);
            !hosts.any(|host| host.is_delayed(*index, step) || !host.late_answers[*index].is_empty())
        };
        let within = (1..self.last_index()).filter(is_well_timed);
        let bounds = [0].into_iter().chain(within).chain([self.last_index()]);
        bounds.tuple_windows().map(|(first, last)| self.between(first, last))
    }

    /// Returns the delays of a host's late answers, for every snapshot of a span but its first.
    pub fn late_answers(&self, role: Role, span: Span<'_>) -> Vec<Delay> {
        let [first, last] = span.snapshots;
        let Some(host) = self.host(role) else { return Vec::new() };
        host.late_answers[first + 1..=last].concat()
    }

    /// Whether a host's reading at the opening or the close was held up for too long.
    pub fn has_delayed_edge(&self, role: Role) -> bool {
        let length = self.whole().on(role).and_then(Interval::length);
        let edges = [0, self.last_index()];
        self.host(role)
            .zip(length)
            .is_some_and(|(host, length)| edges.iter().any(|edge| host.is_delayed(*edge, length)))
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
        let host = self.host(role)?;
        Some(Interval { start: host.before_traffic.as_ref()?, end: host.in_window.last()? })
    }

    pub fn last_index(&self) -> usize {
        self.dut.in_window.len() - 1
    }

    fn host(&self, role: Role) -> Option<&HostSnapshots> {
        if role == Role::Dut { Some(&self.dut) } else { self.generator.as_ref() }
    }
}
