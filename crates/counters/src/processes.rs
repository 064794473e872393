//! CPU time of processes or threads, from two readings of their `/proc/PID/stat` lines.

use std::collections::BTreeMap;
use std::iter::successors;

use iommu_lab_types::Seconds;

use crate::cpu::TICKS_PER_S;

/// Ends a walk to the ancestors even if a garbled reading has a loop.
const MAX_DEPTH: usize = 64;

/// The processes or threads at one moment, by id.
#[derive(Debug, Clone, Default)]
pub struct Tasks(BTreeMap<u32, Task>);

#[derive(Debug, Clone)]
pub struct Task {
    pub id: u32,
    pub name: String,
    pub session: u32,
    /// The CPU that it last ran on.
    cpu: Option<u32>,
    parent: u32,
    own_ticks: u32,
    /// The time of the children that it has waited for. Short-lived processes show only here.
    children_ticks: u32,
}

/// The CPU time that some tasks used, in percent of one CPU.
#[derive(Debug, Clone, PartialEq)]
pub struct Usage {
    pub total_pct: f64,
    /// The id and name of the task that added most, its children's time included.
    pub busiest: Option<(u32, String)>,
    /// What each task took by itself, with the CPU that it last ran on.
    own_pct: Vec<(f64, Option<u32>)>,
}

impl Usage {
    /// Returns the most that one task took by itself. Without `CONFIG_IRQ_TIME_ACCOUNTING` the kernel
    /// charges interrupts and softirqs to whichever task they interrupt, so a task's time is capped at
    /// what they left of its CPU. `interrupt_pct` gives their share of a CPU.
    pub fn max_own_pct(&self, interrupt_pct: impl Fn(u32) -> f64) -> f64 {
        let own = |(pct, cpu): &(f64, Option<u32>)| pct.min(100.0 - cpu.map_or(0.0, &interrupt_pct));
        self.own_pct.iter().map(own).fold(0.0, f64::max)
    }
}

impl Tasks {
    pub fn parse(stat_lines: &str) -> Self {
        Self(stat_lines.lines().filter_map(parse_line).map(|task| (task.id, task)).collect())
    }

    /// Returns what the tasks for which `is_counted` holds have used in the `span` since `earlier`.
    pub fn since(&self, earlier: &Self, span: Seconds, is_counted: impl Fn(&Task) -> bool) -> Usage {
        let pct = |ticks: f64| 100.0 * ticks.max(0.0) / TICKS_PER_S / span.0;
        let own = |task: &Task| f64::from(task.own_ticks);
        let with_children = |task: &Task| own(task) + f64::from(task.children_ticks);
        let counted = || self.0.values().filter(|task| is_counted(task));
        let gain =
            |task: &Task, of: &dyn Fn(&Task) -> f64| of(task) - earlier.0.get(&task.id).map_or(0.0, of);
        // A task that has ended hands its whole life's time to its parent, so its earlier time is taken off.
        let before: f64 = earlier.0.values().filter(|task| is_counted(task)).map(with_children).sum();
        let mut inherited = BTreeMap::<u32, f64>::new();
        for ended in earlier.0.values().filter(|task| !self.0.contains_key(&task.id)) {
            let ancestors = successors(Some(ended), |task| earlier.0.get(&task.parent)).take(MAX_DEPTH);
            let living_ancestor = ancestors.map(|task| task.id).find(|id| self.0.contains_key(id));
            *inherited.entry(living_ancestor.unwrap_or_default()).or_default() += with_children(ended);
        }
        let added = |task: &Task| gain(task, &with_children) - inherited.get(&task.id).unwrap_or(&0.0);
        Usage {
            total_pct: pct(counted().map(with_children).sum::<f64>() - before),
            busiest: counted()
                .max_by(|a, b| added(a).total_cmp(&added(b)))
                .map(|task| (task.id, task.name.clone())),
            own_pct: counted().map(|task| (pct(gain(task, &own)), task.cpu)).collect(),
        }
    }
}

fn parse_line(line: &str) -> Option<Task> {
    // The name is the task's own choice, and can hold spaces and brackets.
    let ((id, name), rest) =
        line.rsplit_once(") ").and_then(|(head, rest)| Some((head.split_once(" (")?, rest)))?;
    let fields: Vec<&str> = rest.split(' ').collect();
    // Index 0 is the state, which proc(5) calls field 3.
    let number = |index: usize| fields.get(index)?.parse::<u32>().ok();
    Some(Task {
        id: id.parse().ok()?,
        name: name.into(),
        session: number(3)?,
        cpu: number(36),
        parent: number(1)?,
        own_ticks: number(11)?.checked_add(number(12)?)?,
        children_ticks: number(13)?.checked_add(number(14)?)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tasks(rows: &[(u32, &str, u32, u32, u32)]) -> Tasks {
        let line = |(id, name, session, own, children): &(u32, &str, u32, u32, u32)| {
            format!("{id} ({name}) S 1 1 {session} 0 -1 0 0 0 0 0 {own} 0 0 {children}\n")
        };
        Tasks::parse(&rows.iter().map(line).collect::<String>())
    }

    #[test]
    fn short_lived_children_count_and_a_long_life_that_ends_does_not() {
        let before = tasks(&[
            (1, "init", 1, 0, 0),
            (2, "old", 2, 9000, 0),
            (3, "a) S (b", 3, 0, 0),
            (4, "iperf", 4, 0, 0),
        ]);
        let after = tasks(&[(1, "init", 1, 0, 9010), (3, "a) S (b", 3, 40, 150), (4, "iperf", 4, 190, 0)]);
        let usage = after.since(&before, Seconds(2.0), |task| task.session != 4);
        assert_eq!((usage.total_pct, usage.max_own_pct(|_| 0.0)), (100.0, 20.0));
        assert_eq!(usage.busiest, Some((3, "a) S (b".into())));
    }

    #[test]
    fn the_softirqs_of_a_threads_cpu_are_not_the_threads_own_time() {
        let on_cpu_3 = |ticks| {
            Tasks::parse(&format!("7 (iperf) R 1 1 1 0 -1 0 0 0 0 0 0 {ticks} 0 0{} 3 0", " 0".repeat(21)))
        };
        let usage = on_cpu_3(99).since(&on_cpu_3(0), Seconds(1.0), |_| true);
        assert_eq!(usage.max_own_pct(|cpu| if cpu == 3 { 70.0 } else { 0.0 }), 30.0);
        assert_eq!(usage.max_own_pct(|cpu| if cpu == 3 { 0.0 } else { 70.0 }), 99.0);
    }
}
