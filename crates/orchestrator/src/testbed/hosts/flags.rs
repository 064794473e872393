//! What else held a trial back: the traffic tool itself, or load that is not ours.

use iommu_lab_types::{Gbps, column};

use super::window::Window;
use crate::factor::Role;
use crate::host::FOREIGN_LOAD_PCT;
use crate::testbed::Evidence;

/// A thread that is never idle still loses some of its CPU to interrupts.
const BUSY_THREAD_PCT: f64 = 90.0;
const RATE_MET: f64 = 0.97;

pub(super) fn record(window: &Window, goodput: Gbps, rate: Option<Gbps>, evidence: &mut Evidence) {
    // A tool that paces itself may spin between its writes.
    let is_short = rate.is_none_or(|rate| goodput.0 < rate.0 * RATE_MET);
    let is_offered = rate
        .zip(evidence.metrics.get(column::OFFERED_GBPS))
        .is_some_and(|(rate, sent)| *sent >= rate.0 * RATE_MET);
    let [dut, generator] = &window.activity;
    let mut flag = |name: &str, is_set: bool| {
        if evidence.details.get(name).is_none_or(|earlier| earlier != "true") {
            evidence.details.insert(name.into(), is_set.to_string());
        }
    };
    for (role, [open, close], [_, peer]) in [(Role::Dut, dut, generator), (Role::Generator, generator, dut)] {
        let column = |name: &str| if role == Role::Dut { name.to_owned() } else { format!("{role}_{name}") };
        if let Some(pct) = close.tool_thread_since(open) {
            let only_sends = window.senders == [role];
            let is_limit = pct >= BUSY_THREAD_PCT && is_short && !(only_sends && is_offered);
            flag(column::TOOL_LIMITED, is_limit);
            evidence.metrics.insert(column("tool_thread_pct"), pct);
            evidence.warnings.extend(is_limit.then(|| {
                format!("tool-limited: a thread of the traffic tool filled a CPU of the {role}, so equal throughputs do not show that the IOMMU is free; use more flows, or iperf2")
            }));
        }
        if let Some(foreign) = close.foreign_since(open, Some(peer)) {
            let culprit = foreign.busiest.filter(|_| foreign.total_pct >= FOREIGN_LOAD_PCT);
            flag(column::FOREIGN_LOAD, culprit.is_some());
            evidence.metrics.insert(column("foreign_cpu_pct"), foreign.total_pct);
            evidence
                .warnings
                .extend(culprit.map(|(_, name)| {
                    format!("foreign load: the {role} also ran `{name}` during the window")
                }));
        }
    }
}
