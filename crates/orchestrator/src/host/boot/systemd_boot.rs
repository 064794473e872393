//! systemd-boot: a copy of the kernel's own entry, selected for one boot by an EFI variable.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::entries::{self, Entry};
use super::{BootEntry, Fallback, Loader, Scheme, USE_KEXEC, cmdline};
use crate::base::diagnostic::Diagnostic;
use crate::host::{Host, Machine};
use crate::shell::{Command, Sections};

/// With this name and no `sort-key` it comes last, so that it is not the default where none is set.
const OUR_FILE: &str = "a-iommu-lab.conf";
const COPIED_KEYS: [&str; 5] = ["linux", "initrd", "devicetree", "devicetree-overlay", "architecture"];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SystemdBoot {
    /// The file of each kernel's entry, by release.
    entries: BTreeMap<String, String>,
}

pub(super) fn scheme(found: &Sections<'_>, machine: &Machine) -> Scheme {
    // An entry's id leaves out the count of tries that its file's name may end in.
    let has_id = |entry: &Entry<'_>, id: &str| {
        entry
            .stem()
            .split('+')
            .next()
            .is_some_and(|stem| stem.eq_ignore_ascii_case(id.trim_end_matches(".conf")))
            || entry.stem().eq_ignore_ascii_case(id.trim_end_matches(".conf"))
    };
    let is_selected = |entry: &Entry<'_>| has_id(entry, found.get("selected"));
    let all = entries::parse(found.raw("entries"));
    // Some systems name no release anywhere in an entry, but the one that booted is the running kernel's.
    let known = all
        .iter()
        .filter(|entry| entry.get("linux").is_some() && !is_other_system(entry, machine))
        .sorted_by_key(|entry| !is_selected(entry));
    let known = known
        .filter_map(|entry| Some((entry.release().or(is_selected(entry).then_some(&machine.kernel))?, entry)))
        .collect_vec();
    let bootable = || known.iter().unique_by(|(release, _)| release);
    let image = |entry: &Entry<'_>| {
        let root = entry.file.split("/loader/entries/").next().unwrap_or_default();
        format!("{root}/{}", entry.get("linux").unwrap_or_default())
    };
    let listing = found.raw("listing").lines().map(str::trim);
    let default =
        listing.skip_while(|line| !line.contains("(default)")).find_map(|line| line.strip_prefix("id: "));
    let default_entry = default.and_then(|id| all.iter().find(|entry| has_id(entry, id)));
    let own_default = default.and_then(|id| known.iter().find(|(_, entry)| has_id(entry, id)));
    let fallback = if let Some((release, _)) = own_default {
        Fallback::Kernel((*release).into())
    } else if default_entry.is_some_and(|entry| is_other_system(entry, machine) && !is_selected(entry))
        // systemd-boot adds these by itself: Windows, macOS, the EFI shell and the firmware's set-up.
        || default.is_some_and(|id| id.starts_with("auto-") && id != found.get("selected"))
    {
        Fallback::OtherSystem
    } else {
        Fallback::Unknown
    };
    let entries = bootable().map(|(release, entry)| ((*release).into(), entry.file.into())).collect();
    Scheme {
        kernels: bootable().map(|(release, entry)| ((*release).into(), image(entry))).collect(),
        fallback,
        default_parameters: default_entry.map(|entry| cmdline::split(&entry.options())),
        how_to_set_default: "run `sudo bootctl set-default @current`".into(),
        loader: obstacle(found, known.is_empty())
            .map_or(Ok(Loader::SystemdBoot(SystemdBoot { entries })), Err),
    }
}

fn is_other_system(entry: &Entry<'_>, machine: &Machine) -> bool {
    // An EFI program with a name like /EFI/Linux/a.efi or /vmlinuz may be a kernel of this system.
    let is_other_program = entry.get("efi").is_some_and(|path| !path.to_lowercase().contains("linu"));
    is_other_program || cmdline::has_other_root(&entry.options(), &machine.cmdline)
}

fn obstacle(found: &Sections<'_>, lacks_entries: bool) -> Option<Diagnostic> {
    let pending = found.get("one_shot");
    Some(if !found.get("missing").is_empty() {
        Diagnostic::new("bootctl is missing", "run `sudo apt-get install systemd-boot`")
    } else if lacks_entries {
        Diagnostic::new(
            "systemd-boot has only unified images, whose parameters are built in, or its partition is not mounted",
            USE_KEXEC,
        )
    } else if found.get("variables").is_empty() {
        Diagnostic::new(
            "its EFI variables are read-only",
            "run `sudo mount -o remount,rw /sys/firmware/efi/efivars`",
        )
    } else if found
        .raw("loader_conf")
        .lines()
        .any(|line| !line.starts_with('#') && line.contains("menu-force"))
    {
        Diagnostic::new(
            "systemd-boot waits at its menu for a key",
            "set `timeout 3` in loader.conf, and run `sudo bootctl set-timeout ''`",
        )
    } else if !pending.is_empty() {
        Diagnostic::new(
            format!("someone has already chosen `{pending}` for the next boot"),
            "reboot, or run `sudo bootctl set-oneshot ''`",
        )
    } else {
        return None;
    })
}

/// On the partition of the entry that it copies, where that one's paths start.
fn our_file(original: &str) -> String {
    format!("{}/{OUR_FILE}", original.rsplit_once('/').unwrap_or_default().0)
}

impl SystemdBoot {
    pub(super) async fn arming(&self, host: &mut Host, entry: &BootEntry) -> Result<Command> {
        let lost = || format!("systemd-boot has no entry for {}", entry.kernel);
        let file = self.entries.get(&entry.kernel).with_context(lost)?;
        let listing = host.run(Command::new("read the boot entry", r#"grep -H '' "$1""#).arg(file)).await?;
        let original = entries::parse(&listing).pop().with_context(lost)?;
        let copied = original.lines.iter().filter(|(key, _)| COPIED_KEYS.contains(key));
        let text = format!(
            "title iommu-lab\n{}\noptions {}",
            copied.map(|(key, value)| format!("{key} {value}")).join("\n"),
            cmdline::join(&entry.parameters)
        );
        Ok(super::arming(include_str!("systemd-boot-arm.sh")).args([text, our_file(file)]))
    }

    pub(super) fn disarming(&self) -> Command {
        super::disarming(include_str!("systemd-boot-disarm.sh"))
            .args(self.entries.values().map(|file| our_file(file)).unique())
    }
}
