//! Points out what else may have held a trial back: the traffic tool, other processes, or the generator.

use iommu_lab_counters::cpu::FULL_PCT;
use iommu_lab_counters::ethtool;
use iommu_lab_counters::processes::Usage;
use iommu_lab_types::{Gbps, Metrics, Role, column};
use itertools::Itertools;

use super::ParsedTrial;
use super::file_names::{self, Moment};
use super::goodput::{Delivery, receivers, total_received, total_sent};
use super::metrics::FREQUENCY_TOLERANCE;
use super::setup::HostSetup;
use super::snapshot::Interval;
use crate::collector::Notes;
use crate::host::{Activity, FOREIGN_LOAD_PCT};

/// A thread that uses this much of a CPU is never idle, since interrupts take the rest.
const BUSY_PCT: f64 = 90.0;
/// Below this, a full CPU owes too much to softirqs, where the IOMMU's own work is done, to blame the tool.
const MIN_OWN_PCT: f64 = 75.0;
/// A rate counts as met at this share of it.
const RATE_MET_SHARE: f64 = 0.97;
/// A paced sender that is this far above its rate did not keep to it.
const RATE_EXCEEDED_SHARE: f64 = 1.25;

#[derive(Clone, Copy)]
struct Rates {
    asked: Option<Gbps>,
    /// Known for UDP.
    sent: Option<Gbps>,
    received: Gbps,
}

impl Rates {
    /// Whether a traffic tool that fills its CPUs is what sets the throughput.
    fn are_set_by_a_busy_tool(self, tool_only_sends: bool) -> bool {
        let is_delivered = |rate: Gbps| self.received.0 >= rate.0 * RATE_MET_SHARE;
        let has_met_its_rate = self.asked.is_some_and(is_delivered);
        let sends_more_than_arrives = tool_only_sends && self.sent.is_some_and(|sent| !is_delivered(sent));
        !has_met_its_rate && !sends_more_than_arrives
    }
}

/// The share of one CPU, or of all its CPUs, that the traffic tool used.
#[derive(Clone, Copy)]
struct ToolTime {
    /// What the kernel charged to it, which may include the interrupts and softirqs that ran meanwhile.
    charged_pct: f64,
    /// The same without them.
    own_pct: f64,
}

impl ToolTime {
    fn of_busiest_thread(usage: &Usage, host: Interval<'_>) -> Self {
        Self {
            charged_pct: usage.max_own_pct(|_| 0.0),
            own_pct: usage.max_own_pct(|cpu| host.interrupt_pct(cpu).unwrap_or(0.0)),
        }
    }

    fn of_all_threads(usage: &Usage, host: Interval<'_>, cpus: &[u32]) -> Self {
        let available_pct: f64 = cpus.iter().map(|cpu| 100.0 - host.interrupt_pct(*cpu).unwrap_or(0.0)).sum();
        let count = cpus.len() as f64;
        Self { charged_pct: usage.total_pct / count, own_pct: usage.total_pct.min(available_pct) / count }
    }

    fn is_full(self) -> bool {
        self.charged_pct >= BUSY_PCT && self.own_pct >= MIN_OWN_PCT
    }
}

/// Adds `tool_limited` and `foreign_load`, with the figures behind them. A flag is set if it holds on
/// either host, and is absent if neither host could be judged.
pub(super) fn add_flags(
    trial: &ParsedTrial<'_>,
    deliveries: &[Delivery],
    metrics: &mut Metrics,
    notes: &mut Notes,
) {
    let rates = Rates {
        asked: trial.load.rate,
        sent: total_sent(deliveries).map(Gbps::from),
        received: total_received(deliveries).into(),
    };
    let mut is_tool_limited = Vec::new();
    let mut has_foreign_load = Vec::new();
    for (role, tool_column, foreign_column) in [
        (Role::Dut, column::TOOL_THREAD_PCT, column::FOREIGN_CPU_PCT),
        (Role::Generator, column::GENERATOR_TOOL_THREAD_PCT, column::GENERATOR_FOREIGN_CPU_PCT),
    ] {
        let (Some(host), Some(interval)) = (trial.setup.host(role), trial.window.whole().on(role)) else {
            continue;
        };
        let at_open = activity(trial, host, role, Moment::Open);
        let at_close = activity(trial, host, role, Moment::Close);
        // A forwarder polls, and so is always busy.
        if !host.is_bypassed
            && let Some(usage) = at_close.tool_since(&at_open)
        {
            let thread = ToolTime::of_busiest_thread(&usage, interval);
            metrics.insert(tool_column.into(), thread.own_pct);
            let is_limit = fills_a_cpu(&usage, interval, host) && is_tool_the_limit(trial, role, rates);
            is_tool_limited.push(is_limit);
            if is_limit {
                notes.warnings.push(tool_limited_warning(trial, role));
            }
        }
        let peer =
            trial.setup.host(role.peer()).map(|peer| activity(trial, peer, role.peer(), Moment::Close));
        if let Some(foreign) = at_close.foreign_since(&at_open, peer.as_ref()) {
            metrics.insert(foreign_column.into(), foreign.total_pct);
            let busiest = foreign.busiest.filter(|_| foreign.total_pct >= FOREIGN_LOAD_PCT);
            has_foreign_load.push(busiest.is_some());
            if let Some((_, name)) = busiest {
                notes.warnings.push(format!("foreign load: the {role} also ran `{name}` during the window"));
            }
        }
    }
    for (flag, by_host) in [(column::TOOL_LIMITED, is_tool_limited), (column::FOREIGN_LOAD, has_foreign_load)]
    {
        if !by_host.is_empty() {
            notes.details.insert(flag.into(), by_host.contains(&true).to_string());
        }
    }
}

fn activity(trial: &ParsedTrial<'_>, host: &HostSetup, role: Role, moment: Moment) -> Activity {
    Activity::parse(trial.files.text(&file_names::tasks(role, moment)), &host.boot_id, host.controller_pid)
}

/// A sender that spins does so at any rate, so it does not count.
fn fills_a_cpu(usage: &Usage, interval: Interval<'_>, host: &HostSetup) -> bool {
    let is_full = ToolTime::of_busiest_thread(usage, interval).is_full()
        || ToolTime::of_all_threads(usage, interval, &host.workload_cpus).is_full();
    is_full && !host.sender_spins
}

fn is_tool_the_limit(trial: &ParsedTrial<'_>, role: Role, rates: Rates) -> bool {
    rates.are_set_by_a_busy_tool(!receivers(&trial.load).contains(&role))
}

fn tool_limited_warning(trial: &ParsedTrial<'_>, role: Role) -> String {
    let alternative = trial.load.lighter_alternative().map(|name| format!(", or {name}")).unwrap_or_default();
    format!(
        "tool-limited: the traffic tool filled a CPU of the {role}, so equal throughputs do not show that the IOMMU is free; use more flows or cores{alternative}"
    )
}

/// Adds the warnings that have no flag.
pub(super) fn add_warnings(trial: &ParsedTrial<'_>, metrics: &Metrics, warnings: &mut Vec<String>) {
    let dut = &trial.setup.dut;
    let generator = trial.setup.generator.as_ref();
    let has_full_core = metrics.get(column::GENERATOR_CPU_MAX_CORE_PCT).is_some_and(|pct| *pct >= FULL_PCT);
    if has_full_core && generator.is_some_and(|generator| !generator.sender_spins) {
        warnings.push("a core of the generator was saturated, so the generator may be the limit; see generator_cpu_max_core_pct".into());
    }
    let sent_gbps = metrics.get(column::OFFERED_GBPS).or(metrics.get(column::THROUGHPUT_GBPS));
    if trial.load.rate.zip(sent_gbps).is_some_and(|(asked, sent)| *sent > asked.0 * RATE_EXCEEDED_SHARE) {
        warnings.push("the traffic ran well above `rate_gbps`, as it does while a sender catches up after a stall; raise `warmup` or `duration`".into());
    }
    let statistics = &trial.window.whole().dut.end.nic_statistics;
    let has_nic = !dut.is_bypassed && !trial.setup.traffic.goodput.is_disk();
    if has_nic && ethtool::dropped_packets(&dut.driver, statistics).is_none() {
        warnings.push(format!("{} is left empty: {}", column::DROP_PCT, ethtool::why_no_drops(&dut.driver)));
    }
    if dut.sender_spins {
        warnings.push("the DUT's CPU use is left empty, since iperf2 spins to pace itself; pacing = \"kernel\" does not, where the flows are fast enough for it".into());
    }
    if let Some(mode) = generator.and_then(|generator| generator.iommu).filter(|mode| mode.translates()) {
        warnings.push(format!("the generator's own IOMMU is {mode}, so it may be the limit; generator.iommu = \"off\" rules that out"));
    }
    // A `core_ghz` that is no number asks for the highest frequency.
    let top_ghz = dut.top_core_khz.map(|khz| f64::from(khz) / 1e6);
    let asked_ghz = trial.load.point.get(column::CORE_GHZ).and_then(|ghz| ghz.as_f64().or(top_ghz));
    if let (Some(asked), Some(slowest)) = (asked_ghz, metrics.get(column::SLOWEST_CORE_GHZ))
        && (slowest / asked - 1.0).abs() > FREQUENCY_TOLERANCE
    {
        warnings.push(format!(
            "the cores did not run at {asked} GHz, as power, heat or firmware can prevent; see {}",
            column::SLOWEST_CORE_GHZ
        ));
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
