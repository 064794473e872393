//! CPU use from two readings of `/proc/stat`.
//!
//! Without `CONFIG_IRQ_TIME_ACCOUNTING` the kernel only samples busy time at its ticks, and a CPU that
//! wakes for nothing but interrupts has none. Idle time is taken from the clock, so busy is the rest.

use std::collections::BTreeMap;

use iommu_lab_types::Seconds;

/// `USER_HZ`, which is the same on every architecture that servers have.
pub(crate) const TICKS_PER_S: f64 = 100.0;
/// A CPU that is at least this busy counts as full.
pub const FULL_PCT: f64 = 95.0;

/// Each CPU's ticks since boot.
#[derive(Debug, Clone, Default)]
pub struct CpuTimes(BTreeMap<u32, Ticks>);

#[derive(Debug, Clone, Copy)]
struct Ticks {
    idle: u64,
    /// The time in interrupts and softirqs.
    interrupts: u64,
    all: u64,
}

/// How busy some CPUs were, in percent, with interrupts and softirqs counted as busy.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct CpuUse {
    pub mean_pct: f64,
    pub max_core_pct: f64,
    pub full_cores: usize,
}

impl CpuTimes {
    pub fn parse(proc_stat: &str) -> Self {
        Self(proc_stat.lines().filter_map(parse_line).collect())
    }

    /// Returns the CPUs that were online.
    pub fn cpus(&self) -> impl Iterator<Item = u32> {
        self.0.keys().copied()
    }

    /// Returns the use of `cpus`, or of every CPU, in the `span` since `earlier`. Returns `None` if a
    /// counter is missing or went back.
    pub fn since(&self, earlier: &Self, span: Seconds, cpus: Option<&[u32]>) -> Option<CpuUse> {
        let every = self.cpus().collect::<Vec<_>>();
        let busy_pct = |cpu| {
            let before = earlier.0.get(cpu)?;
            let after = self.0.get(cpu)?;
            if after.all < before.all {
                return None;
            }
            // The iowait part of idle time is known to step back a little.
            let idle = after.idle.saturating_sub(before.idle);
            Some(100.0 - share_pct(idle, span)?)
        };
        let shares = cpus.unwrap_or(&every).iter().map(busy_pct).collect::<Option<Vec<_>>>()?;
        Some(CpuUse {
            mean_pct: shares.iter().sum::<f64>() / shares.len() as f64,
            max_core_pct: shares.iter().copied().reduce(f64::max)?,
            full_cores: shares.iter().filter(|pct| **pct >= FULL_PCT).count(),
        })
    }

    /// Returns the share of the `span` since `earlier` that one CPU spent on interrupts and softirqs.
    pub fn interrupt_pct(&self, earlier: &Self, span: Seconds, cpu: u32) -> Option<f64> {
        share_pct(self.0.get(&cpu)?.interrupts.checked_sub(earlier.0.get(&cpu)?.interrupts)?, span)
    }
}

/// Ticks are whole numbers, so they can come to a little more than the span. The share is capped for that.
fn share_pct(ticks: u64, span: Seconds) -> Option<f64> {
    (span.0 > 0.0).then(|| (100.0 * ticks as f64 / (TICKS_PER_S * span.0)).min(100.0))
}

fn parse_line(line: &str) -> Option<(u32, Ticks)> {
    let mut words = line.split_whitespace();
    let cpu = words.next()?.strip_prefix("cpu")?.parse().ok()?;
    // Guest time, which follows these, is already part of user time.
    let ticks = words.take(8).map(|word| word.parse().ok()).collect::<Option<Vec<u64>>>()?;
    let [_user, _nice, _system, idle, iowait, irq, softirq, _steal] = ticks[..] else { return None };
    let all = ticks.iter().copied().try_fold(0, u64::checked_add)?;
    Some((cpu, Ticks { idle: idle + iowait, interrupts: irq + softirq, all }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Seconds = Seconds(1.0);

    #[test]
    fn softirq_time_is_busy_and_only_the_named_cpus_count() {
        let before =
            CpuTimes::parse("cpu 9 9 9 9 9 9 9 9\ncpu0 0 0 0 0 0 0 0 0 0 0\ncpu1 5 0 0 5 0 0 0 0 0 0");
        let after = CpuTimes::parse("cpu0 16 0 0 4 0 0 80 0 10 0\ncpu1 15 0 0 85 10 0 0 0 0 0");
        let of = |cpus| after.since(&before, SECOND, cpus);
        assert_eq!(of(None), Some(CpuUse { mean_pct: 53.0, max_core_pct: 96.0, full_cores: 1 }));
        assert_eq!(of(Some(&[1])), Some(CpuUse { mean_pct: 10.0, max_core_pct: 10.0, full_cores: 0 }));
        assert_eq!(of(Some(&[2])), None);
        assert_eq!(before.since(&after, SECOND, None), None);
        assert_eq!(after.interrupt_pct(&before, SECOND, 0), Some(80.0));
    }

    #[test]
    fn a_cpu_that_only_takes_interrupts_is_as_busy_as_it_was_not_idle() {
        // Its tick was stopped, so that only 5 of its 60 busy ticks were charged to anything.
        let before = CpuTimes::parse("cpu0 0 0 0 0 0 0 0 0");
        let after = CpuTimes::parse("cpu0 0 0 0 40 0 0 5 0");
        assert_eq!(after.since(&before, SECOND, None).unwrap().mean_pct, 60.0);
    }
}
