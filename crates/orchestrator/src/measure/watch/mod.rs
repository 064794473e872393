//! Turns what `watch` recorded into each device's figures.
//!
//! A recording is a row of readings of the host's counts, about a second apart. Step N lies between readings
//! N - 1 and N, and has a sample of the IOMMU's counters for each device that was busy before it.

mod deep;
#[cfg(test)]
mod tests;

use iommu_lab_counters::host_counts::HostCounts;
use iommu_lab_counters::net_dev::NicCounts;
use iommu_lab_counters::{EVERY_LINE, IommuMetrics, IommuRates};
use iommu_lab_types::{ByteRate, EventRate, Facts, Gbps, IommuMode, Metrics, Seconds, Source, column};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Figures, Unreadable, series};
use crate::base::raw_files::RawFiles;
use crate::collector::{self, Capture, DeviceTraffic, Notes, WindowPart};
use crate::host::inventory::DeviceKind;
use crate::shell::Sections;

pub use deep::Deep;

/// The factor that names a trial's device.
pub const DEVICE: &str = "device";
/// Holds a [`WatchSetup`]. It is part of the run folder's format.
pub const SETUP_FILE: &str = "watch.json";
/// Has the sections that [`reading_section`], [`sample_section`] and [`Deep`] name.
pub const RECORDING_FILE: &str = "watch.txt";
/// Begins the lines of a sample that are a reading of the host's counts, and not the tool's output.
pub const COUNTS_MARK: &str = "# counts ";
/// A device is busy from this rate on. Our own SSH connection stays far below it.
const BUSY: Gbps = Gbps(0.001);
/// The share of a device's bytes that others under the same counter may add.
const TOLERATED_FOREIGN_SHARE: f64 = 0.02;
/// Misses stand for the whole watch if the steps that have them moved this share of its bytes.
const MIN_COUNTED_SHARE: f64 = 0.5;

/// What the figures depend on besides the recording.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct WatchSetup {
    pub cpus: usize,
    pub steps: usize,
    /// Every device that was busy at some time, or was named.
    pub devices: Vec<WatchedDevice>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WatchedDevice {
    pub name: String,
    pub kind: DeviceKind,
    pub counter_name: String,
    pub source: Source,
    pub is_pci: bool,
    /// Whether it is a virtio device that no IOMMU mode applies to.
    #[serde(default)]
    pub bypasses_iommu: bool,
    pub iommu: Option<IommuMode>,
    /// The IOMMU's name, or else the root bus. Devices that agree in it are under the same counters.
    pub counted_with: Option<String>,
    /// The name of the collector that counts its misses with that one's facts, or why none does.
    pub counters: Result<(String, Facts), String>,
}

/// What a device did over some steps.
#[derive(Debug, Clone)]
pub struct Observed {
    pub length: Seconds,
    /// A disk's reads count as received, and its writes as sent.
    pub moved: NicCounts,
    pub iommu: IommuMetrics,
    /// Why `iommu` is empty, and what else to know before trusting it.
    pub warnings: Vec<String>,
}

pub struct Recording<'a> {
    pub setup: &'a WatchSetup,
    sections: Sections<'a>,
    /// The number of the first of `readings`.
    first: usize,
    readings: Vec<HostCounts>,
}

pub fn reading_section(index: usize) -> String {
    format!("reading {index}")
}

pub fn sample_section(step: usize, device: &str) -> String {
    format!("sample {step} of {device}")
}

/// Whether a device that moved so much in this time counts as busy.
pub fn is_busy(moved: NicCounts, length: Seconds) -> bool {
    Gbps::from(ByteRate::over(bytes_of(moved), length)) >= BUSY
}

fn bytes_of(moved: NicCounts) -> u64 {
    moved.rx_bytes.saturating_add(moved.tx_bytes)
}

impl Observed {
    /// Returns the device's own count of both directions, headers included.
    pub fn throughput(&self) -> Gbps {
        ByteRate::over(bytes_of(self.moved), self.length).into()
    }

    /// Returns a NIC's packets, or a disk's requests.
    pub fn transfers(&self) -> EventRate {
        EventRate((self.moved.rx_packets as f64 + self.moved.tx_packets as f64) / self.length.0)
    }

    fn metrics(&self, kind: DeviceKind) -> Metrics {
        let gbps = |bytes| Gbps::from(ByteRate::over(bytes, self.length)).0;
        let transfers = if kind == DeviceKind::Disk { column::REQUESTS_PER_S } else { column::PACKETS_PER_S };
        let figures = [
            (column::THROUGHPUT_GBPS, Some(self.throughput().0)),
            (column::RX_GBPS, Some(gbps(self.moved.rx_bytes))),
            (column::TX_GBPS, Some(gbps(self.moved.tx_bytes))),
            (transfers, Some(self.transfers().0)),
            (column::MISSES_PER_MIB, self.iommu.iotlb_misses_per_mib),
            (column::MISSES_PER_S, self.iommu.iotlb_misses_per_s),
            (column::MEM_READS_PER_PAGE, self.iommu.mem_reads_per_page),
        ];
        figures.into_iter().filter_map(|(name, figure)| Some((name.into(), figure?))).collect()
    }
}

impl<'a> Recording<'a> {
    /// Reads the steps of `text` that follow reading `first`. Returns `None` if a reading is damaged.
    pub fn read(setup: &'a WatchSetup, text: &'a str, first: usize) -> Option<Self> {
        let sections = Sections::of(text);
        let reading = |index| HostCounts::parse(sections.raw(&reading_section(index)));
        let readings: Vec<HostCounts> = (first..=setup.steps).map(reading).collect::<Option<_>>()?;
        let is_in_order = readings.is_sorted_by(|earlier, later| earlier.uptime < later.uptime);
        (readings.len() > 1 && is_in_order).then_some(Self { setup, sections, first, readings })
    }

    pub fn length(&self) -> Seconds {
        Seconds(self.steps().map(|(_, earlier, later)| later.uptime.0 - earlier.uptime.0).sum())
    }

    /// Returns how many CPUs' worth of time was not idle.
    pub fn busy_cpus(&self) -> Option<f64> {
        busy_cpus(self.setup.cpus, self.readings.first()?, self.readings.last()?)
    }

    pub fn deep(&self) -> Option<Deep> {
        let devices = self.setup.devices.iter();
        let watched = devices
            .filter_map(|device| Some((device.counter_name.as_str(), self.observed(device)?.transfers().0)));
        Deep::read(&self.sections, self.setup.cpus, &watched.collect_vec())
    }

    /// Returns what a device did over all steps, or `None` if it has no counts.
    pub fn observed(&self, device: &WatchedDevice) -> Option<Observed> {
        let steps =
            self.steps().filter_map(|(number, earlier, later)| self.step(device, number, earlier, later));
        total(&steps.collect_vec())
    }

    fn steps(&self) -> impl Iterator<Item = (usize, &HostCounts, &HostCounts)> {
        let pairs = self.readings.iter().tuple_windows();
        (self.first + 1..).zip(pairs).map(|(number, (earlier, later))| (number, earlier, later))
    }

    fn step(
        &self,
        device: &WatchedDevice,
        number: usize,
        earlier: &HostCounts,
        later: &HostCounts,
    ) -> Option<Step> {
        let moved = later.moved_since(earlier, &device.counter_name)?;
        let length = Seconds(later.uptime.0 - earlier.uptime.0);
        let is_busy_neighbour = |other: &&WatchedDevice| {
            let bytes = later.moved_since(earlier, &other.counter_name).map_or(0, bytes_of);
            other.name != device.name
                && other.counted_with.is_some()
                && other.counted_with == device.counted_with
                && bytes as f64 > bytes_of(moved) as f64 * TOLERATED_FOREIGN_SHARE
        };
        let mut step =
            Step { length, moved, sampled: (moved, length), rates: Err(String::new()), warnings: Vec::new() };
        step.rates = match (&device.counters, self.setup.devices.iter().find(is_busy_neighbour)) {
            (Err(cause), _) => Err(cause.clone()),
            (Ok(_), Some(other)) => Err(format!("{} is busy under the same counters", other.name)),
            (Ok((name, facts)), None) => {
                let sample = self.sections.raw(&sample_section(number, &device.name));
                step.read_sample(device, name, facts, sample)
            }
        };
        Some(step)
    }
}

/// One device in one step.
struct Step {
    length: Seconds,
    moved: NicCounts,
    /// What the device moved while the counters were sampled, and how long that took. Unless the sample
    /// says, the whole step stands for it.
    sampled: (NicCounts, Seconds),
    rates: Result<IommuRates, String>,
    warnings: Vec<String>,
}

impl Step {
    fn read_sample(
        &mut self,
        device: &WatchedDevice,
        collector: &str,
        facts: &Facts,
        sample: &str,
    ) -> Result<IommuRates, String> {
        if sample.trim().is_empty() {
            return Err(format!("{collector} took no sample"));
        }
        self.sampled = moved_while_sampled(sample, &device.counter_name).unwrap_or(self.sampled);
        let sample = &sample
            .lines()
            .filter(|line| !line.starts_with(COUNTS_MARK))
            .map(|line| format!("{line}\n"))
            .join("");
        let (moved, length) = self.sampled;
        let bytes = ByteRate::over(bytes_of(moved), length);
        let transfers = EventRate((moved.rx_packets as f64 + moved.tx_packets as f64) / length.0);
        let traffic = DeviceTraffic { bytes, transfers, goodput: bytes };
        let capture = Capture {
            files: &RawFiles::default(),
            facts,
            nic: &device.counter_name,
            directions: &[],
            window_packets: None,
            part: WindowPart { samples: sample, lines: EVERY_LINE, traffic, ..WindowPart::default() },
        };
        let mut notes = Notes::default();
        let reader =
            collector::named(collector).ok_or(format!("this release has no collector `{collector}`"))?;
        let rates = reader.read(&capture, &mut notes)?.iommu;
        self.warnings = notes.warnings;
        match (device.iommu, rates.misses) {
            (Some(mode), _) if mode.translates() && rates.is_silent() => {
                Err(format!("{collector} counted nothing although the IOMMU is {mode}"))
            }
            (_, None) => Err(self.warnings.drain(..).join("; ")),
            _ => Ok(rates),
        }
    }
}

/// Returns what a device moved between the first and the last clock of a sample of pcm-iio, and that time.
/// pcm-iio spends most of a step on starting, which slows the traffic, so the step's rate is not the sample's.
fn moved_while_sampled(sample: &str, device: &str) -> Option<(NicCounts, Seconds)> {
    let reading = |from_clock: &str| {
        let clock_s = from_clock.split(' ').next()?.parse::<f64>().ok()?;
        let counts = from_clock.lines().filter_map(|line| line.strip_prefix(COUNTS_MARK)).join("\n");
        Some((clock_s, HostCounts::parse(&counts)?))
    };
    let mut readings = sample.split("# clock ").skip(1).map(reading);
    let ((start_s, first), (end_s, last)) = (readings.next()??, readings.last()??);
    let length = end_s - start_s;
    (length.is_finite() && length > 0.0).then_some((last.moved_since(&first, device)?, Seconds(length)))
}

/// Adds steps up. Misses and M are set against the bytes of those steps alone that have them.
fn total(steps: &[Step]) -> Option<Observed> {
    let sum = |count: fn(&NicCounts) -> u64| {
        steps.iter().map(|step| count(&step.moved)).reduce(u64::saturating_add)
    };
    let moved = NicCounts {
        rx_bytes: sum(|moved| moved.rx_bytes)?,
        rx_packets: sum(|moved| moved.rx_packets)?,
        tx_bytes: sum(|moved| moved.tx_bytes)?,
        tx_packets: sum(|moved| moved.tx_packets)?,
    };
    let length = Seconds(steps.iter().map(|step| step.length.0).sum());
    let counted = steps.iter().filter_map(|step| Some((step, step.rates.as_ref().ok()?))).collect_vec();
    let counted_bytes: f64 = counted.iter().map(|(step, _)| bytes_of(step.moved) as f64).sum();
    let mut warnings = counted.iter().flat_map(|(step, _)| step.warnings.clone()).unique().collect_vec();
    if counted.is_empty() || counted_bytes < bytes_of(moved) as f64 * MIN_COUNTED_SHARE {
        let causes = steps.iter().filter_map(|step| step.rates.as_ref().err()).counts();
        let usual = causes.into_iter().max_by_key(|(cause, count)| (*count, *cause))?.0;
        let warnings = vec![format!("misses and M are left empty: {usual}")];
        return Some(Observed { length, moved, iommu: IommuMetrics::default(), warnings });
    }
    let counted_time: f64 = counted.iter().map(|(step, _)| step.sampled.1.0).sum();
    let sampled_bytes: f64 = counted.iter().map(|(step, _)| bytes_of(step.sampled.0) as f64).sum();
    let mean = |rate: fn(&IommuRates) -> Option<EventRate>| {
        let events = counted.iter().map(|(step, rates)| Some(rate(rates)?.0 * step.sampled.1.0));
        Some(EventRate(events.sum::<Option<f64>>()? / counted_time))
    };
    let reads_source = counted.first().and_then(|(_, rates)| rates.walk_reads).map(|(_, source)| source);
    let rates = IommuRates {
        lookups: mean(|rates| rates.lookups),
        misses: mean(|rates| rates.misses),
        walk_reads: mean(|rates| Some(rates.walk_reads?.0)).zip(reads_source),
        ..IommuRates::default()
    };
    let iommu = rates.metrics(Some(ByteRate(sampled_bytes / counted_time)), &mut warnings);
    Some(Observed { length, moved, iommu, warnings })
}

fn busy_cpus(cpus: usize, earlier: &HostCounts, later: &HostCounts) -> Option<f64> {
    let idle = (later.idle?.0 - earlier.idle?.0) / (later.uptime.0 - earlier.uptime.0);
    idle.is_finite().then(|| (cpus as f64 - idle).max(0.0))
}

/// Derives the figures of one device's trial from the files of a watch.
pub fn derive(device_name: &str, files: &RawFiles) -> Result<Figures, Unreadable> {
    let setup: WatchSetup =
        serde_json::from_str(files.text(SETUP_FILE)).map_err(|_| Unreadable::damaged(SETUP_FILE))?;
    let damaged = || Unreadable::damaged(RECORDING_FILE);
    let recording = Recording::read(&setup, files.text(RECORDING_FILE), 0).ok_or_else(damaged)?;
    let device = setup.devices.iter().find(|device| device.name == device_name).ok_or_else(damaged)?;
    let observed = recording.observed(device).ok_or_else(damaged)?;

    let mut metrics = observed.metrics(device.kind);
    metrics.insert(column::WINDOW_S.into(), observed.length.0);
    metrics.extend(
        recording.busy_cpus().map(|busy| (column::CPU_PCT.into(), 100.0 * busy / setup.cpus.max(1) as f64)),
    );
    metrics.extend(recording.deep().iter().filter(|deep| !deep.is_of_another_load).flat_map(Deep::metrics));
    let mut details = Facts::new();
    details.extend(device.counters.iter().map(|(name, _)| (column::COUNTERS.into(), name.clone())));
    details.extend(observed.iommu.m_source.map(|source| (column::M_SOURCE.into(), source.to_string())));
    let mut warnings = observed.warnings;
    warnings.push("this is the host's own load, which nothing held constant; throughput is the device's count, with headers".into());

    let start = recording.readings.first().ok_or_else(damaged)?.uptime;
    let steps = recording.steps().filter_map(|(number, earlier, later)| {
        let observed = total(&[recording.step(device, number, earlier, later)?])?;
        Some((Seconds(earlier.uptime.0.midpoint(later.uptime.0) - start.0), observed.metrics(device.kind)))
    });
    let files = series::file(device.source, &steps.collect_vec());
    Ok(Figures { metrics, details, warnings, files, rejection: None, are_counters_dead: false })
}
