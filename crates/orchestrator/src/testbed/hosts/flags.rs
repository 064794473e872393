//! What else held a trial back: the traffic tool itself, or load that is not ours.

use iommu_lab_counters::processes::Usage;
use iommu_lab_types::{Gbps, column};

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

impl Rates {
    /// Whether the traffic tool, with this `usage` of its host's `cpus`, set the throughput.
    fn are_limited_by(self, usage: &Usage, cpus: usize, only_sends: bool) -> bool {
        let reaches = |rate: Gbps, aim: Gbps| rate.0 >= aim.0 * RATE_MET;
        let is_busy = usage.max_own_pct >= BUSY_PCT || usage.total_pct >= BUSY_PCT * cpus as f64;
        // A tool that paces itself may spin between its writes.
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
                let cpus = self.traffic.cpus(role).unwrap_or(&bench.host.machine.online_cpus).len();
                let is_limit = rates.are_limited_by(&usage, cpus, self.traffic.senders() == [role]);
                flag(column::TOOL_LIMITED, is_limit);
                evidence.metrics.insert(column("tool_thread_pct"), usage.max_own_pct.min(100.0));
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
        let usage = |max_own_pct, total_pct| Usage { total_pct, busiest: None, max_own_pct };
        let unlimited = Rates { asked: None, sent: None, received: Gbps(6.5) };
        assert!(unlimited.are_limited_by(&usage(95.0, 95.0), 8, true));
        assert!(unlimited.are_limited_by(&usage(24.0, 190.0), 2, true));
        assert!(!unlimited.are_limited_by(&usage(24.0, 190.0), 8, true));

        let (busy, lossy) = (usage(100.0, 100.0), Rates { sent: Some(Gbps(10.0)), ..unlimited });
        assert!(!Rates { asked: Some(Gbps(6.5)), ..unlimited }.are_limited_by(&busy, 8, true));
        assert!(!lossy.are_limited_by(&busy, 8, true) && lossy.are_limited_by(&busy, 8, false));
    }
}
