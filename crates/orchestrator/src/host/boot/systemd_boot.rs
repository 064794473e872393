//! systemd-boot: a copy of the kernel's own entry, selected for one boot by an EFI variable.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::entries::{self, Entry};
use super::{BootEntry, BootSetup, Fallback, KernelFiles, Loader, USE_KEXEC, cmdline};
use crate::base::diagnostic::Diagnostic;
use crate::host::{Machine, Remote, scripts};
use crate::shell::{Command, Sections};

/// With this name and no `sort-key` our entry comes last, so that it is not the default where none is set.
const OUR_FILE: &str = "a-iommu-lab.conf";
const COPIED_KEYS: [&str; 5] = ["linux", "initrd", "devicetree", "devicetree-overlay", "architecture"];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SystemdBoot {
    /// The file of each kernel's entry, by release.
    entries: BTreeMap<String, String>,
}

pub(super) fn setup(survey: &Sections<'_>, machine: &Machine) -> BootSetup {
    let is_selected = |entry: &Entry<'_>| has_id(entry, survey.get("selected"));
    let all = entries::parse(survey.raw("entries"));
    // Some systems name no release anywhere in an entry, but the one that booted is the running kernel's.
    let known = all
        .iter()
        .filter(|entry| entry.get("linux").is_some() && !is_other_system(entry, machine))
        .sorted_by_key(|entry| !is_selected(entry));
    let known = known
        .filter_map(|entry| Some((entry.release().or(is_selected(entry).then_some(&machine.kernel))?, entry)))
        .collect_vec();
    let bootable = || known.iter().unique_by(|(release, _)| release);
    let image =
        |entry: &Entry<'_>| format!("{}/{}", partition(entry.file), entry.get("linux").unwrap_or_default());
    let listing = survey.raw("listing").lines().map(str::trim);
    let default =
        listing.skip_while(|line| !line.contains("(default)")).find_map(|line| line.strip_prefix("id: "));
    let default_entry = default.and_then(|id| all.iter().find(|entry| has_id(entry, id)));
    let own_default = default.and_then(|id| known.iter().find(|(_, entry)| has_id(entry, id)));
    let fallback = if let Some((release, _)) = own_default {
        Fallback::Kernel((*release).into())
    } else if default_entry.is_some_and(|entry| is_other_system(entry, machine) && !is_selected(entry))
        // systemd-boot adds these by itself: Windows, macOS, the EFI shell and the firmware's set-up.
        || default.is_some_and(|id| id.starts_with("auto-") && id != survey.get("selected"))
    {
        Fallback::OtherSystem
    } else {
        Fallback::Unknown
    };
    let entries = bootable().map(|(release, entry)| ((*release).into(), entry.file.into())).collect();
    BootSetup {
        kernels: bootable().map(|(release, entry)| ((*release).into(), image(entry))).collect(),
        installed: Vec::new(),
        fallback,
        default_parameters: default_entry.map(|entry| cmdline::split(&entry.options())),
        how_to_set_default: "run `sudo bootctl set-default @current`".into(),
        loader: check_one_shot(survey, known.is_empty())
            .map(|()| Loader::SystemdBoot(SystemdBoot { entries })),
    }
}

fn is_other_system(entry: &Entry<'_>, machine: &Machine) -> bool {
    // An EFI program with a name like /EFI/Linux/a.efi or /vmlinuz may be a kernel of this system.
    let is_other_program = entry.get("efi").is_some_and(|path| !path.to_lowercase().contains("linu"));
    is_other_program || cmdline::has_other_root(&entry.options(), &machine.cmdline)
}

/// Fails if systemd-boot cannot boot an entry exactly once, with nobody at the console.
fn check_one_shot(survey: &Sections<'_>, lacks_entries: bool) -> Result<(), Diagnostic> {
    if !survey.get("missing").is_empty() {
        return Err(Diagnostic::new("bootctl is missing", "run `sudo apt-get install systemd-boot`"));
    }
    if lacks_entries {
        return Err(Diagnostic::new(
            "systemd-boot has only unified images, whose parameters are built in, or its partition is not mounted",
            USE_KEXEC,
        ));
    }
    if survey.get("variables").is_empty() {
        return Err(Diagnostic::new(
            "its EFI variables are read-only",
            "run `sudo mount -o remount,rw /sys/firmware/efi/efivars`",
        ));
    }
    if survey.raw("loader_conf").lines().any(|line| !line.starts_with('#') && line.contains("menu-force")) {
        return Err(Diagnostic::new(
            "systemd-boot waits at its menu for a key",
            "set `timeout 3` in loader.conf, and run `sudo bootctl set-timeout ''`",
        ));
    }
    let pending = survey.get("one_shot");
    if !pending.is_empty() {
        return Err(Diagnostic::new(
            format!("someone has already chosen `{pending}` for the next boot"),
            "reboot, or run `sudo bootctl set-oneshot ''`",
        ));
    }
    Ok(())
}

/// Whether an entry has this id. An id leaves out the count of tries that its file's name may end in.
fn has_id(entry: &Entry<'_>, id: &str) -> bool {
    let id = id.trim_end_matches(".conf");
    let without_tries = entry.stem().split('+').next().unwrap_or_default();
    without_tries.eq_ignore_ascii_case(id) || entry.stem().eq_ignore_ascii_case(id)
}

/// Returns the path of our entry. It lies beside the entry that it copies, since the paths in that one
/// start at its partition.
fn our_file(original: &str) -> String {
    format!("{}/{OUR_FILE}", original.rsplit_once('/').unwrap_or_default().0)
}

/// Returns where the partition that holds an entry's file is mounted.
fn partition(file: &str) -> &str {
    file.split("/loader/entries/").next().unwrap_or_default()
}

fn arming(files: &str, entry: &BootEntry, beside: &str) -> Command {
    let text = format!("title iommu-lab\n{files}\noptions {}", cmdline::join(&entry.parameters));
    super::arming(scripts::SYSTEMD_BOOT_ARM).args([text, our_file(beside)])
}

impl SystemdBoot {
    pub(super) fn partition_of(&self, release: &str) -> Option<&str> {
        self.entries.get(release).map(|file| partition(file))
    }

    pub(super) async fn arming(&self, remote: &mut Remote, entry: &BootEntry) -> Result<Command> {
        if let Some(KernelFiles { folder, has_initrd, .. }) = &entry.files {
            let on_its_partition = |file: &'_ String| {
                let path =
                    folder.strip_prefix(partition(file)).filter(|path| path.starts_with("/iommu-lab/"))?;
                let initrd = if *has_initrd { format!("\ninitrd {path}/initrd") } else { String::new() };
                Some(arming(&format!("linux {path}/linux{initrd}"), entry, file))
            };
            let command = self.entries.values().find_map(on_its_partition);
            return command
                .with_context(|| format!("systemd-boot cannot read {folder}; install the kernel again"));
        }
        let no_entry = || format!("systemd-boot has no entry for {}", entry.kernel);
        let file = self.entries.get(&entry.kernel).with_context(no_entry)?;
        let listing = remote
            .run(Command::new("read the boot entry", scripts::SYSTEMD_BOOT_READ_ENTRY).arg(file))
            .await?;
        let original = entries::parse(&listing).pop().with_context(no_entry)?;
        let copied = original.lines.iter().filter(|(key, _)| COPIED_KEYS.contains(key));
        Ok(arming(&copied.map(|(key, value)| format!("{key} {value}")).join("\n"), entry, file))
    }

    pub(super) fn disarming(&self) -> Command {
        super::disarming(scripts::SYSTEMD_BOOT_DISARM)
            .args(self.entries.values().map(|file| our_file(file)).unique())
    }
}
