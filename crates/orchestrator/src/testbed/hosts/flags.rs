//! What else held a trial back: the traffic tool itself, or load that is not ours.

use iommu_lab_counters::processes::Usage;
use iommu_lab_types::{Gbps, Role, column};

use super::metrics::Measurement;
use super::snapshot::{CounterSnapshot, interrupt_pct};
use crate::host::FOREIGN_LOAD_PCT;
use crate::testbed::TrialOutput;

/// A thread that is never idle still loses some of its CPU to interrupts.
const BUSY_PCT: f64 = 90.0;
/// Below this, a full CPU owes too much to softirqs, where the IOMMU's own work is done, to blame the tool.
const OWN_PCT: f64 = 75.0;
const RATE_MET: f64 = 0.97;

#[derive(Clone, Copy)]
pub(super) struct Rates {
    pub asked: Option<Gbps>,
    /// Known for UDP.
    pub sent: Option<Gbps>,
    pub received: Gbps,
}

/// The share of a thread's CPU, or of all the tool's CPUs, that the traffic tool used.
#[derive(Clone, Copy)]
struct ToolTime {
    /// As the kernel charged it, which may include the interrupts and softirqs that ran meanwhile.
    charged_pct: f64,
    own_pct: f64,
}

impl ToolTime {
    /// Of the busiest thread, and of all threads over `cpus`.
    fn of(usage: &Usage, cpus: &[u32], edges: [&CounterSnapshot; 2]) -> [Self; 2] {
        let interrupts = |cpu: u32| interrupt_pct(edges, cpu).unwrap_or(0.0);
        let room_pct: f64 = cpus.iter().map(|cpu| 100.0 - interrupts(*cpu)).sum();
        let count = cpus.len() as f64;
        [
            Self { charged_pct: usage.max_own_pct(|_| 0.0), own_pct: usage.max_own_pct(interrupts) },
            Self { charged_pct: usage.total_pct / count, own_pct: usage.total_pct.min(room_pct) / count },
        ]
    }

    fn is_full(self) -> bool {
        self.charged_pct >= BUSY_PCT && self.own_pct >= OWN_PCT
    }
}

impl Rates {
    /// Whether a traffic tool that fills its CPUs sets the throughput.
    fn are_set_by_a_busy_tool(self, only_sends: bool) -> bool {
        let reaches = |rate: Gbps, aim: Gbps| rate.0 >= aim.0 * RATE_MET;
        let is_met = self.asked.is_some_and(|asked| reaches(self.received, asked));
        let sends_too_much = only_sends && self.sent.is_some_and(|sent| !reaches(self.received, sent));
        !is_met && !sends_too_much
    }
}

impl Measurement<'_> {
    pub(super) fn flag(&self, rates: Rates, evidence: &mut TrialOutput) {
        let [dut, generator] = &self.window.activity;
        let mut flag = |name: &str, is_set: bool| {
            if evidence.details.get(name).is_none_or(|earlier| earlier != "true") {
                evidence.details.insert(name.into(), is_set.to_string());
            }
        };
        for (session, [open, close], [_, peer]) in
            [(&self.pair.dut, dut, generator), (&self.pair.generator, generator, dut)]
        {
            let role = session.role();
            let column =
                |name: &str| if role == Role::Dut { name.to_owned() } else { format!("{role}_{name}") };
            // A forwarder polls, and so is always busy.
            if let Some(usage) =
                close.tool_since(open).filter(|_| !self.traffic.arrangement.bypassed.contains(&role))
            {
                let cpus = self.traffic.cpus(role).unwrap_or(&session.host.machine.online_cpus);
                let span = self.window.whole();
                let edges = if role == Role::Dut { span.dut } else { span.generator };
                let [thread, all] = ToolTime::of(&usage, cpus, edges);
                let is_limit = (thread.is_full() || all.is_full())
                    && !self.traffic.spins_on(role)
                    && rates.are_set_by_a_busy_tool(self.traffic.senders() == [role]);
                flag(column::TOOL_LIMITED, is_limit);
                evidence.metrics.insert(column("tool_thread_pct"), thread.own_pct);
                evidence.warnings.extend(is_limit.then(|| {
                    format!("tool-limited: the traffic tool filled a CPU of the {role}, so equal throughputs do not show that the IOMMU is free; use more flows or cores{}", if self.traffic.load.name == "iperf3" { ", or iperf2" } else { "" })
                }));
            }
            if let Some(foreign) = close.foreign_since(open, Some(peer)) {
                let culprit = foreign.busiest.filter(|_| foreign.total_pct >= FOREIGN_LOAD_PCT);
                flag(column::FOREIGN_LOAD, culprit.is_some());
                evidence.metrics.insert(column("foreign_cpu_pct"), foreign.total_pct);
                let warning =
                    |(_, name)| format!("foreign load: the {role} also ran `{name}` during the window");
                evidence.warnings.extend(culprit.map(warning));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cpu_that_softirqs_fill_is_not_filled_by_the_tool() {
        let is_full = |charged_pct, own_pct| ToolTime { charged_pct, own_pct }.is_full();
        assert!(is_full(95.0, 95.0) && is_full(97.0, 85.0));
        assert!(!is_full(97.0, 40.0) && !is_full(80.0, 80.0));
    }

    #[test]
    fn a_busy_tool_is_the_limit_unless_it_met_its_rate_or_sent_more_than_arrived() {
        let unlimited = Rates { asked: None, sent: None, received: Gbps(6.5) };
        assert!(unlimited.are_set_by_a_busy_tool(true));
        assert!(!Rates { asked: Some(Gbps(6.5)), ..unlimited }.are_set_by_a_busy_tool(true));
        let lossy = Rates { sent: Some(Gbps(10.0)), ..unlimited };
        assert!(!lossy.are_set_by_a_busy_tool(true) && lossy.are_set_by_a_busy_tool(false));
    }
}
