//! Reads a live host about once a second. It takes no lock, starts no job and writes no file there.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use iommu_lab_counters::host_counts::{HostCounts, cpu_time};
use iommu_lab_types::{IommuMode, Seconds};
use itertools::Itertools;
use tokio::time::{Instant, sleep_until};

use crate::base::error::bad_input;
use crate::collector::{self, CALL_CHAINS};
use crate::host::inventory::{self, DeviceKind, Inventory, Listed};
use crate::host::{CounterChoice, Host, NO_NIC};
use crate::measure::watch::{
    COUNTS_MARK, Deep, WatchSetup, WatchedDevice, is_busy, reading_section, sample_section,
};
use crate::shell::{Command, Sections, join, with_prelude};

/// The first look at which devices are busy takes this long.
const FIRST_LOOK: Duration = Duration::from_millis(300);
/// The IOMMU's counters are sampled for this long in each second. The rest is left for the tool to start.
const SAMPLE: Duration = Duration::from_millis(900);
/// How long `--deep` samples.
const DEEP_WINDOW: Duration = Duration::from_secs(3);
/// pcm-iio scans every PCI bus as it starts, and perf is slow to read a kernel's symbols.
const TOOL_LIMIT: Duration = Duration::from_secs(180);

/// What a command on the host is for, as far as its CPU time is concerned.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Work {
    /// Done once: finding out about a device.
    Preparing,
    Reading,
    Counting,
    Deep,
}

pub(super) struct Recorder {
    pub host: Host,
    pub is_root: bool,
    /// The devices whose counts are read.
    candidates: Vec<Listed>,
    /// The device that the user has named.
    pub named: Option<String>,
    pub setup: WatchSetup,
    /// The command line that samples each device's counters, by the device's name.
    sample_lines: HashMap<String, String>,
    /// The devices that were busy in the last step.
    busy: Vec<String>,
    last_reading: Option<HostCounts>,
    /// The recording, and where in it the reading before the last step begins.
    pub text: String,
    last_step_at: usize,
    next_step_at: usize,
    /// The CPU time that our shell's commands have used.
    pub cpu_time: HashMap<Work, f64>,
    /// The shell's total as the last command began, and what that command was for.
    last_command: Option<(Seconds, Work)>,
}

impl Recorder {
    /// Finds the devices that are busy, and their counters.
    pub async fn start(mut host: Host, named: Option<&str>) -> Result<Self> {
        let Inventory { devices, cpus, is_root } = Inventory::of(&mut host).await?;
        let named = named.map(|name| find_device(&devices, name)).transpose()?;
        // A host without a NIC of its own is a container or a namespace, whose software NICs are all that it has.
        let has_nic = devices.iter().any(|device| device.kind == DeviceKind::Nic && device.has_hardware);
        let is_candidate = |device: &Listed| {
            let stands_in = !has_nic && device.kind == DeviceKind::Nic && device.name != NO_NIC;
            device.has_hardware || stands_in || named.as_ref() == Some(&device.name)
        };
        let mut recorder = Self {
            host,
            is_root,
            candidates: devices.iter().filter(|device| is_candidate(device)).cloned().collect(),
            named,
            setup: WatchSetup { cpus, ..WatchSetup::default() },
            sample_lines: HashMap::new(),
            busy: Vec::new(),
            last_reading: None,
            text: String::new(),
            last_step_at: 0,
            next_step_at: 0,
            cpu_time: HashMap::new(),
            last_command: None,
        };
        recorder.read().await?;
        tokio::time::sleep(FIRST_LOOK).await;
        recorder.read().await?;
        recorder.add_devices(recorder.busy.iter().chain(&recorder.named).cloned().collect()).await?;
        recorder.cpu_time.clear();
        recorder.text = Sections::write(&reading_section(0), &recorder.read().await?);
        Ok(recorder)
    }

    /// Records one step, which is to end at `end`.
    pub async fn step(&mut self, end: Instant) -> Result<()> {
        let number = self.setup.steps + 1;
        let samples = self.sample_counters().await?;
        sleep_until(end).await;
        let reading = self.read().await?;
        for (device, sample) in samples {
            self.text += &Sections::write(&sample_section(number, &device), &sample);
        }
        self.last_step_at = std::mem::replace(&mut self.next_step_at, self.text.len());
        self.text += &Sections::write(&reading_section(number), &reading);
        self.setup.steps = number;
        self.add_devices(self.busy.clone()).await
    }

    /// Returns the part of the recording that has the last step.
    pub fn last_step(&self) -> &str {
        &self.text[self.last_step_at..]
    }

    /// Traces and samples the kernel for a few seconds.
    pub async fn look_deep(&mut self) -> Result<()> {
        self.run(Work::Deep, note_cpu_time()).await?;
        let command = Command::new("sample the kernel", r#"exec unshare -m sh -c "$@""#)
            .arg(with_prelude(&format!("{CALL_CHAINS}{}", include_str!("deep.sh"))))
            .args(["deep", &self.host.config.perf])
            .arg(DEEP_WINDOW.as_secs());
        let output = self.host.attempt(command.limit(TOOL_LIMIT)).await?;
        self.text += &Sections::write(Deep::OUTPUT, &output.stdout);
        self.text += &Sections::write(Deep::COUNTS, &output.stderr);
        Ok(())
    }

    /// Closes the account of CPU time, and drops each mode that has changed meanwhile. Returns those devices' names.
    pub async fn finish(&mut self) -> Result<Vec<String>> {
        self.run(Work::Preparing, note_cpu_time()).await?;
        let mut changed = Vec::new();
        for device in &mut self.setup.devices {
            let Some(listed) = self.candidates.iter().find(|listed| listed.name == device.name) else {
                continue;
            };
            if inventory::describe(&mut self.host, listed).await?.1 != device.iommu {
                device.iommu = None;
                changed.push(device.name.clone());
            }
        }
        Ok(changed)
    }

    /// Describes the devices that were never busy too.
    pub async fn add_idle_devices(&mut self) -> Result<()> {
        self.add_devices(self.candidates.iter().map(|listed| listed.name.clone()).collect()).await
    }

    fn is_shown(&self, device: &str) -> bool {
        self.named.as_ref().is_none_or(|named| named == device)
    }

    /// Runs a command that begins by printing our shell's CPU time, and charges the one before it.
    async fn run(&mut self, work: Work, command: Command) -> Result<String> {
        let output = self.host.attempt(command).await?.stdout;
        let total = cpu_time(Sections::of(&output).raw("shell"));
        if let (Some(total), Some((earlier, work))) = (total, self.last_command) {
            *self.cpu_time.entry(work).or_default() += total.0 - earlier.0;
        }
        self.last_command = total.map(|total| (total, work));
        Ok(output)
    }

    /// Reads the host's counts, and notes which devices were busy since the last time.
    async fn read(&mut self) -> Result<String> {
        let names = self.candidates.iter().map(|device| &device.counter_name);
        let command = Command::new("read the devices' counts", include_str!("read.sh")).args(names);
        let output = self.run(Work::Reading, command).await?;
        let text = Sections::of(&output).raw("counts");
        let now =
            HostCounts::parse(text).context("cannot read /proc/uptime on the host; is /proc mounted?")?;
        if let Some(earlier) = &self.last_reading {
            let length = Seconds(now.uptime.0 - earlier.uptime.0);
            let was_busy = |device: &&Listed| {
                now.moved_since(earlier, &device.counter_name).is_some_and(|moved| is_busy(moved, length))
            };
            self.busy = self.candidates.iter().filter(was_busy).map(|device| device.name.clone()).collect();
        }
        self.last_reading = Some(now);
        Ok(text.into())
    }

    /// Returns a sample for each busy device that has counters. Devices that one command serves share its sample.
    async fn sample_counters(&mut self) -> Result<Vec<(String, String)>> {
        let wanted =
            self.sample_lines.iter().filter(|(name, _)| self.busy.contains(name) || self.named.is_some());
        let wanted = wanted.map(|(name, line)| (name.clone(), line.clone())).sorted().collect_vec();
        let lines = wanted.iter().map(|(_, line)| line).unique().collect_vec();
        if lines.is_empty() {
            return Ok(Vec::new());
        }
        let names = self.candidates.iter().map(|device| device.counter_name.as_str());
        let read =
            join(["sh", "-c", &with_prelude(include_str!("read.sh")), "read"].into_iter().chain(names));
        let command = Command::new("sample the IOMMU's counters", include_str!("sample.sh"))
            .arg(format!("{read} | sed -n 's,^/,{COUNTS_MARK}/,p'"))
            .args(&lines);
        let output = self.run(Work::Counting, command.limit(TOOL_LIMIT)).await?;
        let samples = Sections::of(&output);
        // The script names each section by the number of lines that follow its own.
        let sample_of = |line: &String| {
            let following = lines.iter().rev().position(|other| *other == line).unwrap_or_default();
            samples.raw(&following.to_string()).to_owned()
        };
        Ok(wanted.iter().map(|(name, line)| (name.clone(), sample_of(line))).collect())
    }

    /// Describes those of these devices that are new, and looks for their counters.
    async fn add_devices(&mut self, names: Vec<String>) -> Result<()> {
        for listed in self.candidates.clone() {
            if !names.contains(&listed.name)
                || self.setup.devices.iter().any(|known| known.name == listed.name)
            {
                continue;
            }
            self.run(Work::Preparing, note_cpu_time()).await?;
            let (device, iommu) = inventory::describe(&mut self.host, &listed).await?;
            let pci = device.pci();
            let probed = match iommu {
                _ if pci.address().is_none() => Err("it is no PCI device".into()),
                _ if pci.bypasses_iommu => Err("it bypasses the IOMMU".into()),
                Some(IommuMode::Off) => Err("its IOMMU is off".into()),
                _ if !self.is_shown(&listed.name) => Err("it was not asked for".into()),
                _ if self.host.config.counters == CounterChoice::None => Err("--counters is none".into()),
                _ => collector::of_device(&mut self.host, pci.clone()).await?,
            };
            let line = probed.as_ref().ok().and_then(|ready| ready.sampler.one_sample(SAMPLE));
            self.sample_lines.extend(line.map(|argv| (listed.name.clone(), join(argv))));
            self.setup.devices.push(WatchedDevice {
                source: device.source(),
                is_pci: pci.address().is_some(),
                bypasses_iommu: pci.bypasses_iommu,
                iommu,
                counted_with: pci.iommu_unit.clone().or(pci.root_bus.clone()),
                counters: probed.map(|ready| (ready.name().into(), ready.sampler.facts())),
                name: listed.name,
                kind: listed.kind,
                counter_name: listed.counter_name,
            });
        }
        Ok(())
    }
}

/// Returns a command that only prints our shell's CPU time.
fn note_cpu_time() -> Command {
    Command::new("note our CPU time", include_str!("sample.sh")).arg("")
}

/// Returns the name of the device that the user means by a name, a device file or a serial number.
fn find_device(devices: &[Listed], wanted: &str) -> Result<String> {
    let name = wanted.strip_prefix("/dev/").unwrap_or(wanted);
    let found =
        devices.iter().find(|device| device.name == name || (!name.is_empty() && device.serial == name));
    found.map(|device| device.name.clone()).ok_or_else(|| {
        let has_hardware = devices.iter().any(|device| device.has_hardware);
        let offered = devices.iter().filter(|device| device.has_hardware || !has_hardware);
        let names = offered.map(|device| &device.name).join(", ");
        bad_input(format!("the host has no NIC or disk `{wanted}`; --device can be one of {names}"))
    })
}
