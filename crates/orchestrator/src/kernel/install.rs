//! Puts a kernel on a DUT, and takes it off again. The caller holds the DUT's lock.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

use anyhow::{Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use iommu_lab_types::MIB;
use itertools::Itertools;

use super::{Kernel, is_plain_name};
use crate::base::diagnostic::Diagnostic;
use crate::base::error::bad_input;
use crate::base::{interrupt, ui};
use crate::host::Host;
use crate::host::boot::{BootSetup, KernelRecord};
use crate::shell::{Command, Sections};

/// The archive goes beside the modules, so that they can be moved into place in one step.
const UPLOAD: &str = "/lib/modules/.iommu-lab-upload";
/// Linux takes 128 KiB in one argument, and base64 adds a third.
const PIECE_BYTES: usize = 90 << 10;
const PIECES_PER_COMMAND: usize = 8;
/// dracut takes minutes on an emulated guest.
const INSTALL_LIMIT: Duration = Duration::from_secs(30 * 60);
/// This much stays free, so that the loader's own files can still be rewritten.
const SPARE_BYTES: u64 = 8 << 20;

pub async fn install(dut: &mut Host, kernel: &Kernel) -> Result<()> {
    let release = &kernel.record.release;
    let setup = dut.inspect().boot_setup().await?;
    let parent = match &setup.loader {
        Ok(loader) => loader.folder_for_kernels(&dut.machine.kernel),
        Err(Diagnostic { problem, cure }) => bail!("the dut could not boot it just once: {problem}; {cure}"),
    };
    let command = Command::new("look for room", include_str!("survey.sh")).args([release, &parent]);
    let output = dut.run(command).await?;
    let survey = Sections::of(&output);
    refuse_duplicate(&kernel.record, &setup, &survey)?;
    check_image(kernel, survey.get("machine"))?;
    check_secure_boot(kernel, &survey)?;
    check_room(kernel, &parent, &survey)?;
    let initrd_tool = match survey.words("initrd_tools").next() {
        _ if !kernel.needs_initrd => "",
        Some(tool) => tool,
        None => bail!("the dut has no program that makes an initrd; install initramfs-tools or dracut there"),
    };

    let folder = format!("{parent}/{release}");
    dut.run(removal(release, &folder)).await?;
    let installed = async {
        upload(dut, kernel).await?;
        ui::note(if kernel.needs_initrd { "unpacking it, and making its initrd" } else { "unpacking it" });
        dut.lock().hold(INSTALL_LIMIT).await?;
        let command = Command::new("install the kernel", include_str!("install.sh"))
            .args([UPLOAD, release, &parent, initrd_tool])
            .arg(serde_json::to_string(&kernel.record)?);
        dut.run(command.limit(INSTALL_LIMIT)).await.map(drop)
    };
    let outcome = installed.await;
    if outcome.is_err() && dut.run(removal(release, &folder)).await.is_err() {
        ui::warn(
            "parts of it may be left on the dut; nothing boots them, and installing it again replaces them",
        );
    }
    outcome
}

/// Removes the kernel that has this name or release, and returns its record.
pub async fn remove(dut: &mut Host, name: &str) -> Result<KernelRecord> {
    let setup = dut.inspect().boot_setup().await?;
    let Some(kernel) = setup.installed_as(name).or(setup.installed_release(name)) else {
        let names = setup.installed.iter().flat_map(|kernel| kernel.record.names.keys()).join(", ");
        let those = if names.is_empty() { "none".into() } else { names };
        return Err(bad_input(format!(
            "`{name}` is not among the kernels that `kernel install` put on the dut ({those}); `kernel remove` takes only its own"
        )));
    };
    let release = &kernel.record.release;
    if *release == dut.machine.kernel {
        bail!("the dut is running {release}; reboot it first");
    } else if !is_plain_name(release) {
        bail!("{}/record.json is damaged; remove that folder by hand", kernel.files.folder);
    }
    dut.run(removal(release, &kernel.files.folder)).await?;
    Ok(kernel.record.clone())
}

fn removal(release: &str, folder: &str) -> Command {
    Command::new("remove the kernel", include_str!("remove.sh"))
        .args([UPLOAD, release, folder])
        .limit(INSTALL_LIMIT)
}

/// Two kernels of one release would share their modules.
fn refuse_duplicate(record: &KernelRecord, setup: &BootSetup, survey: &Sections<'_>) -> Result<()> {
    let release = &record.release;
    if let Some(there) = setup.installed_release(release) {
        bail!(
            "the dut has {release} already, as {}; there is nothing to install",
            there.record.names.keys().join(", ")
        );
    }
    if setup.can_boot(release) || !survey.get("taken").is_empty() {
        bail!(
            "the dut has a kernel {release} already, whose modules this one would replace; name that one under [kernels], or give yours another release"
        );
    }
    if let Some(there) = record.names.keys().find_map(|name| setup.installed_as(name)) {
        let KernelRecord { release: old, names, .. } = &there.record;
        bail!(
            "the dut has another build, {old}, as {}; to replace it with {release}, run `iommu-lab kernel remove {old}` first",
            names.keys().join(", ")
        );
    }
    Ok(())
}

/// An image that cannot boot would cost a reboot, and perhaps a power cycle, to find out.
fn check_image(kernel: &Kernel, machine: &str) -> Result<()> {
    let release = &kernel.record.release;
    let problem = match &kernel.x86_release {
        None if machine == "x86_64" => "its image is no Linux for x86".into(),
        Some(_) if machine != "x86_64" => format!("its image is for x86, and the dut is {machine}"),
        Some(stated) if stated != release => {
            format!("its image says that it is {stated}, and would not find its modules")
        }
        _ => return Ok(()),
    };
    Err(bad_input(format!("{release} cannot boot on the dut: {problem}; take another package")))
}

fn check_secure_boot(kernel: &Kernel, survey: &Sections<'_>) -> Result<()> {
    if survey.get("secure_boot") != "1" || survey.get("shim_is_off") == "1" {
        return Ok(());
    }
    if kernel.record.hashes.contains_key("package") {
        ui::warn(
            "the dut has Secure Boot on, so this kernel boots only if it is signed with a key that the dut trusts",
        );
        return Ok(());
    }
    bail!(
        "the dut has Secure Boot on, and would not boot an unsigned kernel; turn that off in the firmware, or run `sudo mokutil --disable-validation` and confirm at the console"
    )
}

/// The new initrd is taken to be as large as the largest that is there.
fn check_room(kernel: &Kernel, parent: &str, survey: &Sections<'_>) -> Result<()> {
    let initrds = survey.words("initrds").filter_map(|bytes| bytes.parse::<u64>().ok());
    let initrd_bytes = initrds.max().filter(|_| kernel.needs_initrd).unwrap_or(0);
    let for_boot = kernel.image_bytes.saturating_add(initrd_bytes);
    // The archive, and then the image and the initrd, lie beside the modules for a while.
    let for_modules =
        for_boot.saturating_add(kernel.modules_bytes).saturating_add(kernel.archive.metadata()?.len());
    let partition = parent.rsplit_once('/').unwrap_or_default().0;
    for (place, section, bytes) in
        [(partition, "free_for_boot", for_boot), ("/lib/modules", "free_for_modules", for_modules)]
    {
        let needed = bytes.saturating_add(SPARE_BYTES);
        let Ok(free) = survey.get(section).parse::<u64>() else {
            bail!("df does not tell how much of the dut's {place} is free")
        };
        if free < needed {
            let [free, needed] = [free, needed].map(|bytes| bytes as f64 / MIB);
            bail!(
                "the dut's {place} has {free:.0} MiB free, and this kernel needs {needed:.0}; remove an old kernel there"
            );
        }
    }
    Ok(())
}

/// Sends the archive through the shell that we have, which needs neither sftp nor another login.
async fn upload(dut: &mut Host, kernel: &Kernel) -> Result<()> {
    let mut archive = File::open(&kernel.archive)?;
    ui::note(format_args!("sending {:.0} MiB to the dut", archive.metadata()?.len() as f64 / MIB));
    loop {
        interrupt::check()?;
        let mut bytes = Vec::new();
        archive.by_ref().take((PIECE_BYTES * PIECES_PER_COMMAND) as u64).read_to_end(&mut bytes)?;
        if bytes.is_empty() {
            return Ok(());
        }
        let command =
            Command::new("receive the kernel", r#"file=$1 && shift && printf %s "$@" | base64 -d >>"$file""#)
                .arg(UPLOAD)
                .args(bytes.chunks(PIECE_BYTES).map(|piece| STANDARD.encode(piece)));
        dut.lock().renew_if_due(command.limit).await?;
        dut.run(command).await?;
    }
}
