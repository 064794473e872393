//! What else held a trial back: the traffic tool itself, or load that is not ours.

use iommu_lab_counters::processes::Usage;
use iommu_lab_types::{Gbps, column};

use super::edge::{Edge, interrupt_pct};
use super::metrics::Measurement;
use crate::factor::Role;
use crate::host::FOREIGN_LOAD_PCT;
use crate::testbed::Evidence;

/// A thread that is never idle still loses some of its CPU to interrupts.
const BUSY_PCT: f64 = 90.0;
const RATE_MET: f64 = 0.97;

#[derive(Clone, Copy)]
pub(super) struct Rates {
    pub asked: Option<Gbps>,
    /// Known for UDP.
    pub sent: Option<Gbps>,
    pub received: Gbps,
}

/// What the traffic tool's threads used on one host, in percent of one CPU, interrupts left out.
#[derive(Clone, Copy)]
struct ToolLoad {
    busiest_thread_pct: f64,
    /// The mean over the CPUs that it may use.
    mean_pct: f64,
}

impl ToolLoad {
    fn of(usage: &Usage, cpus: &[u32], edges: [&Edge; 2]) -> Self {
        let interrupts = |cpu: u32| interrupt_pct(edges, cpu).unwrap_or(0.0);
        let room_pct: f64 = cpus.iter().map(|cpu| 100.0 - interrupts(*cpu)).sum();
        Self {
            busiest_thread_pct: usage.max_own_pct(interrupts),
            mean_pct: usage.total_pct.min(room_pct) / cpus.len() as f64,
        }
    }
}

impl Rates {
    /// Whether the traffic tool, with this `load` on its host, set the throughput.
    fn are_limited_by(self, load: ToolLoad, only_sends: bool) -> bool {
        let reaches = |rate: Gbps, aim: Gbps| rate.0 >= aim.0 * RATE_MET;
        let is_busy = load.busiest_thread_pct >= BUSY_PCT || load.mean_pct >= BUSY_PCT;
        let is_met = self.asked.is_some_and(|asked| reaches(self.received, asked));
        let sends_too_much = only_sends && self.sent.is_some_and(|sent| !reaches(self.received, sent));
        is_busy && !is_met && !sends_too_much
    }
}

impl Measurement<'_> {
    pub(super) fn flag(&self, rates: Rates, evidence: &mut Evidence) {
        let [dut, generator] = &self.window.activity;
        let mut flag = |name: &str, is_set: bool| {
            if evidence.details.get(name).is_none_or(|earlier| earlier != "true") {
                evidence.details.insert(name.into(), is_set.to_string());
            }
        };
        for (bench, [open, close], [_, peer]) in
            [(&self.pair.dut, dut, generator), (&self.pair.generator, generator, dut)]
        {
            let role = bench.role();
            let column =
                |name: &str| if role == Role::Dut { name.to_owned() } else { format!("{role}_{name}") };
            // A forwarder polls, and so is always busy.
            if let Some(usage) =
                close.tool_since(open).filter(|_| !self.traffic.arrangement.bypassed.contains(&role))
            {
                let cpus = self.traffic.cpus(role).unwrap_or(&bench.host.machine.online_cpus);
                let span = self.window.whole();
                let load =
                    ToolLoad::of(&usage, cpus, if role == Role::Dut { span.dut } else { span.generator });
                let is_limit = !self.traffic.spins_on(role)
                    && rates.are_limited_by(load, self.traffic.senders() == [role]);
                flag(column::TOOL_LIMITED, is_limit);
                evidence.metrics.insert(column("tool_thread_pct"), load.busiest_thread_pct);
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
    fn a_busy_tool_is_the_limit_unless_it_met_its_rate_or_sent_more_than_arrived() {
        let load = |busiest_thread_pct, mean_pct| ToolLoad { busiest_thread_pct, mean_pct };
        let unlimited = Rates { asked: None, sent: None, received: Gbps(6.5) };
        assert!(unlimited.are_limited_by(load(95.0, 12.0), true));
        assert!(unlimited.are_limited_by(load(24.0, 95.0), true));
        assert!(!unlimited.are_limited_by(load(24.0, 24.0), true));

        let (busy, lossy) = (load(100.0, 12.0), Rates { sent: Some(Gbps(10.0)), ..unlimited });
        assert!(!Rates { asked: Some(Gbps(6.5)), ..unlimited }.are_limited_by(busy, true));
        assert!(!lossy.are_limited_by(busy, true) && lossy.are_limited_by(busy, false));
    }
}
