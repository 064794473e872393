//! One reading of a live host's clock, CPUs, NICs and disks, as `grep -H` prints it from /proc and /sys.

use std::collections::HashMap;

use iommu_lab_types::Seconds;
use itertools::Itertools;

use crate::cpu::TICKS_PER_S;
use crate::net_dev::NicCounts;

const SECTOR_BYTES: u64 = 512;

#[derive(Debug, Clone)]
pub struct HostCounts {
    pub uptime: Seconds,
    /// The idle time of all CPUs together.
    pub idle: Option<Seconds>,
    /// Each NIC's counts by its name, and each disk's by its folder in sysfs. A disk's reads count as
    /// packets received, and its writes as packets sent.
    pub devices: HashMap<String, NicCounts>,
}

impl HostCounts {
    /// Returns `None` if the text lacks the clock.
    pub fn parse(text: &str) -> Option<Self> {
        let lines_of = |file: &'static str| text.lines().filter_map(move |line| line.strip_prefix(file));
        let uptime = lines_of("/proc/uptime:").next()?.split(' ').next()?.parse::<f64>().ok()?;
        let idle = lines_of("/proc/stat:cpu ").next().and_then(|line| match numbers(line)[..] {
            [_, _, _, idle, waiting, ..] => Some(Seconds((idle as f64 + waiting as f64) / TICKS_PER_S)),
            _ => None,
        });
        let nic = |line: &str| {
            let (name, _) = line.trim_start().split_once(':')?;
            Some((name.to_owned(), NicCounts::readings(line, name).next()?))
        };
        let devices = lines_of("/proc/net/dev:").filter_map(nic).chain(text.lines().filter_map(disk));
        uptime.is_finite().then(|| Self { uptime: Seconds(uptime), idle, devices: devices.collect() })
    }

    /// Returns what a device has moved since `earlier`, or `None` if it has gone or its counts were reset.
    pub fn moved_since(&self, earlier: &Self, device: &str) -> Option<NicCounts> {
        self.devices.get(device)?.since(*earlier.devices.get(device)?)
    }
}

/// Returns the CPU time that a process and its finished children have used, given its line of /proc/PID/stat.
pub fn cpu_time(stat: &str) -> Option<Seconds> {
    let fields = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(4);
    let ticks: [u32; 4] = fields.filter_map(|field| field.parse().ok()).collect_array()?;
    Some(Seconds(ticks.into_iter().map(f64::from).sum::<f64>() / TICKS_PER_S))
}

fn disk(line: &str) -> Option<(String, NicCounts)> {
    let (folder, counts) = line.split_once("/stat:").filter(|(folder, _)| folder.starts_with("/sys/"))?;
    let [reads, _, sectors_read, _, writes, _, sectors_written, ..] = numbers(counts)[..] else {
        return None;
    };
    let counts = NicCounts {
        rx_bytes: sectors_read.checked_mul(SECTOR_BYTES)?,
        rx_packets: reads,
        tx_bytes: sectors_written.checked_mul(SECTOR_BYTES)?,
        tx_packets: writes,
    };
    Some((folder.into(), counts))
}

fn numbers(text: &str) -> Vec<u64> {
    text.split_whitespace().map_while(|word| word.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nics_and_disks_are_counted_alike() {
        let reading = |uptime: u32, bytes: u64, sectors: u64| {
            let text = format!(
                "/proc/uptime:{uptime}.50 7.0\n/proc/stat:cpu  10 0 20 300 50 0 0 0\n\
                 /proc/net/dev:  eth0: {bytes} 4 0 0 0 0 0 0 9 1 0 0 0 0 0 0\n\
                 /sys/block/nvme0c0n1/stat:   12 0 {sectors} 3 5 0 40 2 0 9 9\n"
            );
            HostCounts::parse(&text).unwrap()
        };
        let (earlier, later) = (reading(5, 100, 8), reading(6, 700, 24));
        assert_eq!((later.uptime, later.idle), (Seconds(6.5), Some(Seconds(3.5))));
        assert_eq!(later.moved_since(&earlier, "eth0").unwrap().rx_bytes, 600);
        assert_eq!(later.moved_since(&earlier, "/sys/block/nvme0c0n1").unwrap().rx_bytes, 8192);
        assert_eq!(earlier.moved_since(&later, "eth0"), None);
    }

    #[test]
    fn a_shells_time_includes_its_childrens() {
        assert_eq!(cpu_time("7 (a) b) S 1 7 7 0 -1 4194304 90 800 0 0 1 2 30 40 20 0"), Some(Seconds(0.73)));
        assert_eq!(cpu_time("7 (sh) S 1"), None);
    }
}
