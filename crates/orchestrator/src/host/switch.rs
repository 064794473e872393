//! Changes the IOMMU mode of the device under test through sysfs, and keeps a disk's settings across that.

use anyhow::Result;
use iommu_lab_types::IommuMode;
use itertools::Itertools;

use super::device::DiskIdentity;
use super::{Host, IommuVendor, Knob, scripts};
use crate::base::error::{fatal, unsupported};
use crate::shell::{Command, Sections};

/// The settings of a disk that a new binding of its driver, or a reboot, forgets. The scheduler decides the range of the next one.
const QUEUE_FILES: &str = "ro,access,scheduler,nr_requests,read_ahead_kb,rq_affinity,nomerges,iostats,add_random,io_timeout,wbt_lat_usec,\
    iosched/fifo_batch,iosched/front_merges,iosched/read_expire,iosched/write_expire,iosched/writes_starved,\
    iosched/read_lat_nsec,iosched/write_lat_nsec,iosched/low_latency,iosched/slice_idle_us";
/// The IOMMU's mode decides the range of this one, so it is put back only in the end.
const LARGEST_REQUEST_FILE: &str = "max_sectors_kb";

/// The IOMMU group of the device under test.
struct Group {
    functions: usize,
    disks: Vec<DiskIdentity>,
    /// Each reason why its drivers must stay bound.
    users: Vec<String>,
}

impl Group {
    async fn of(host: &mut Host) -> Result<Self> {
        let command = Command::new("look at the IOMMU group", scripts::LIST_GROUP)
            .arg(&host.machine.device().pci().folder);
        let output = host.run(command).await?;
        let listing = Sections::of(&output);
        let disk = |line: &str| {
            let (namespace, serial) = line.split_once(' ')?;
            Some(DiskIdentity { serial: serial.into(), namespace: namespace.parse().ok() })
        };
        Ok(Self {
            functions: listing.words("members").count(),
            disks: listing.get("disks").lines().filter_map(disk).collect(),
            users: listing.get("users").lines().map(String::from).unique().collect(),
        })
    }

    fn refuse_if_in_use(&self, host: &Host) -> Result<()> {
        if self.users.is_empty() {
            return Ok(());
        }
        Err(fatal(format!(
            "a live switch unbinds every device in the IOMMU group of {}, and that is in use: {}; end that use, or reboot for each mode with --set switch=boot",
            host.machine.device().name(),
            self.users.join(", ")
        )))
    }
}

/// Fails if the mode cannot be switched now, given the `present` one. Changes nothing.
pub async fn check(host: &mut Host, present: Option<IommuMode>) -> Result<()> {
    let device = host.machine.device();
    if device.pci().address().is_none() {
        return Err(fatal(format!(
            "{} is no PCI device, so it has no IOMMU mode to switch; name a physical {}, or add --unset iommu",
            device.name(),
            device.kind()
        )));
    }
    if present == Some(IommuMode::Off) {
        return Err(fatal(format!(
            "the dut runs with its IOMMU off, which only a boot can turn on; {}",
            how_to_turn_on(host)
        )));
    }
    Group::of(host).await?.refuse_if_in_use(host)
}

fn how_to_turn_on(host: &Host) -> String {
    let machine = &host.machine;
    let turning_off = machine.cmdline.split(' ').find(|word| word.contains("iommu=") && word.contains("off"));
    let change = match (turning_off, machine.iommu_vendor) {
        (Some(parameter), Some(IommuVendor::Intel)) => {
            format!("with `intel_iommu=on` in place of `{parameter}`")
        }
        (Some(parameter), _) => format!("without `{parameter}`"),
        _ if !machine.has_iommu => return "turn on VT-d, AMD-Vi or the SMMU in its firmware".into(),
        (None, Some(IommuVendor::Intel)) => "with `intel_iommu=on`".into(),
        (None, _) => "with a kernel that has the IOMMU's driver".into(),
    };
    format!("boot it {change}, or let each mode take a reboot with --set switch=boot")
}

/// Journals the group and its disks' settings. That is done before the first reboot, which forgets them.
pub async fn journal_as_found(host: &mut Host, is_live: bool) -> Result<()> {
    let mut disks = host.machine.tested_disk().map(|disk| disk.identity.clone()).into_iter().collect_vec();
    let mut knobs = Vec::new();
    if is_live && host.machine.device().pci().address().is_some() {
        disks.extend(Group::of(host).await?.disks);
        knobs.push(group_knob(host));
    }
    for disk in disks.into_iter().filter(|disk| !disk.serial.is_empty()) {
        knobs.extend([QUEUE_FILES, LARGEST_REQUEST_FILE].map(|files| Knob::Queue(files, disk.clone())));
    }
    host.knobs().save(&knobs).await
}

/// Gives the disk under test, if there is one, the settings that it was found with.
pub async fn retune_disk(host: &mut Host) -> Result<()> {
    let Some(disk) = host.machine.tested_disk() else { return Ok(()) };
    let knob = Knob::Queue(QUEUE_FILES, disk.identity.clone());
    host.knobs().set_as_found(&[knob]).await?;
    // The disk is counted only while `iostats` is on.
    if host.machine.tested_disk().is_some_and(|disk| !disk.is_counted) { host.survey().await } else { Ok(()) }
}

/// Unbinds the group's drivers, sets its type, binds them again, and surveys the host. The devices are new ones
/// afterwards, even if this fails.
pub async fn to_mode(host: &mut Host, mode: IommuMode) -> Result<()> {
    let group_type = match mode {
        IommuMode::Passthrough => "identity",
        IommuMode::Lazy => "DMA-FQ",
        IommuMode::Strict => "DMA",
        IommuMode::Off => return Err(unsupported("only a boot turns the IOMMU off")),
    };
    let knob = group_knob(host);
    let reading = host.knobs().read(std::slice::from_ref(&knob)).await?.values.pop().flatten();
    let Some((_, bindings)) = reading.as_ref().and_then(|value| value.split_once(' ')) else {
        return Err(unsupported(format!(
            "iommu={mode}: the device has no IOMMU group; {}",
            how_to_turn_on(host)
        )));
    };
    let wanted = [knob.at(format!("{group_type} {bindings}"))];
    let readings = host.knobs().set(&wanted).await?;
    host.survey().await?;
    retune_disk(host).await?;
    let Some((_, problem)) = readings.mismatch(&wanted) else { return Ok(()) };
    let group = Group::of(host).await?;
    group.refuse_if_in_use(host)?;
    let needs = match (group.functions, mode) {
        (2.., _) => "Linux 6.4, since the group has several functions",
        (_, IommuMode::Lazy) => "Linux 5.15",
        _ => "Linux 5.11, and a device that the kernel does not hold to one mode",
    };
    Err(unsupported(format!(
        "iommu={mode}: {problem}. A live switch takes {needs}; --set switch=boot reboots instead"
    )))
}

fn group_knob(host: &Host) -> Knob {
    Knob::Group(host.machine.device().pci().folder.clone())
}
