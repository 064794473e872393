//! CPU use from two readings of `/proc/stat`.

use std::collections::BTreeMap;

/// Each CPU's ticks since boot.
#[derive(Debug, Clone, Default)]
pub struct CpuTimes(BTreeMap<u32, Ticks>);

#[derive(Debug, Clone, Copy)]
struct Ticks {
    busy: u64,
    idle: u64,
}

/// In percent, with interrupts and softirqs counted as busy.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct CpuUse {
    pub mean_pct: f64,
    pub max_core_pct: f64,
}

impl CpuTimes {
    pub fn parse(proc_stat: &str) -> Self {
        Self(proc_stat.lines().filter_map(parse_line).collect())
    }

    /// Use since `earlier` on `cpus`, or on every CPU. `None` if a counter is missing or went back.
    pub fn since(&self, earlier: &Self, cpus: Option<&[u32]>) -> Option<CpuUse> {
        let every = self.0.keys().copied().collect::<Vec<_>>();
        let busy_pct = |cpu| {
            let (before, after) = (earlier.0.get(cpu)?, self.0.get(cpu)?);
            let busy = after.busy.checked_sub(before.busy)? as f64;
            // The iowait part of idle time is known to step back a little.
            let total = busy + after.idle.saturating_sub(before.idle) as f64;
            (total > 0.0).then(|| 100.0 * busy / total)
        };
        let shares = cpus.unwrap_or(&every).iter().map(busy_pct).collect::<Option<Vec<_>>>()?;
        let max_core_pct = shares.iter().copied().reduce(f64::max)?;
        Some(CpuUse { mean_pct: shares.iter().sum::<f64>() / shares.len() as f64, max_core_pct })
    }
}

fn parse_line(line: &str) -> Option<(u32, Ticks)> {
    let mut words = line.split_whitespace();
    let cpu = words.next()?.strip_prefix("cpu")?.parse().ok()?;
    // Guest time, which follows these, is already part of user time.
    let ticks = words.take(8).map(|word| word.parse().ok()).collect::<Option<Vec<u64>>>()?;
    let [user, nice, system, idle, iowait, irq, softirq, steal] = ticks[..] else { return None };
    let busy = [user, nice, system, irq, softirq, steal].into_iter().try_fold(0, u64::checked_add)?;
    Some((cpu, Ticks { busy, idle: idle.checked_add(iowait)? }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn softirq_time_is_busy_and_only_the_named_cpus_count() {
        let before =
            CpuTimes::parse("cpu 9 9 9 9 9 9 9 9\ncpu0 0 0 0 0 0 0 0 0 0 0\ncpu1 5 0 0 5 0 0 0 0 0 0");
        let after = CpuTimes::parse("cpu0 10 0 0 10 0 0 80 0 10 0\ncpu1 15 0 0 85 10 0 0 0 0 0");
        assert_eq!(after.since(&before, None), Some(CpuUse { mean_pct: 50.0, max_core_pct: 90.0 }));
        assert_eq!(after.since(&before, Some(&[1])), Some(CpuUse { mean_pct: 10.0, max_core_pct: 10.0 }));
        assert_eq!(after.since(&before, Some(&[2])), None);
        assert_eq!(before.since(&after, None), None);
    }
}
