//! GRUB: a copy of the kernel's own entry in `custom.cfg`, selected for one boot.
//!
//! That holds with BLS entries too. A new file among them can sort first and so become the default,
//! whereas `custom.cfg` is read last and shifts no entry.

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::grub_menu::{self, has_line};
use super::{BootEntry, Fallback, Loader, Scheme, USE_KEXEC, cmdline};
use crate::base::diagnostic::Diagnostic;
use crate::host::{Host, Machine};
use crate::shell::{Command, Sections};

/// File systems on which GRUB can rewrite `grubenv`. It calls ext3 and ext4 `ext2`.
const WRITABLE: [&str; 3] = ["ext2", "fat", "xfs"];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Grub {
    had_custom_cfg: bool,
    folder: String,
    /// What its programs' names begin with.
    tools: String,
    uses_bls: bool,
}

pub(super) fn scheme(found: &Sections<'_>, machine: &Machine) -> Scheme {
    let config = found.get("menu");
    let (tools, folder) = found.get("grub").split_once(' ').unwrap_or(("grub", "/boot/grub"));
    let grub = Grub {
        had_custom_cfg: !found.get("custom").is_empty(),
        uses_bls: grub_menu::uses_bls(config),
        tools: tools.into(),
        folder: folder.into(),
    };
    let menu = grub_menu::menu(config, found.raw("entries"), &machine.cmdline);
    let kernels = menu.iter().filter_map(|entry| Some((entry.kernel()?.to_owned(), entry.image.clone())));
    // The default can be an entry of custom.cfg, which grub.cfg reads last.
    let whole_config = format!("{config}\n{}", found.raw("custom_menu"));
    let whole_menu = grub_menu::menu(&whole_config, found.raw("entries"), &machine.cmdline);
    let default = grub_menu::default(&whole_menu, config, variable(found, "saved_entry"))
        .filter(|_| has_booted(&machine.cmdline));
    Scheme {
        kernels: kernels.unique_by(|(release, _)| release.clone()).collect(),
        fallback: default.map_or(Fallback::Unknown, |entry| entry.boots.clone()),
        default_parameters: default.and_then(|entry| parameters(&entry.options, found)),
        how_to_set_default: if grub.uses_bls {
            format!("run `sudo grubby --set-default /boot/vmlinuz-{}`", machine.kernel)
        } else {
            format!(
                "set GRUB_DEFAULT in /etc/default/grub to an entry of this system, and run `sudo {}-mkconfig -o {}/grub.cfg`",
                grub.tools, grub.folder
            )
        },
        loader: grub.obstacle(found, &machine.cmdline).map_or(Ok(Loader::Grub(grub)), Err),
    }
}

/// An entry's options as the kernel gets them, with variables such as `$kernelopts` filled in.
fn parameters(options: &str, found: &Sections<'_>) -> Option<Vec<String>> {
    let value = |name: &str| {
        let mut lines = found.raw("menu").lines().map(str::trim);
        let in_menu = lines.find_map(|line| line.strip_prefix("set ")?.strip_prefix(name)?.strip_prefix('='));
        match variable(found, name) {
            "" => in_menu.unwrap_or_default().trim_matches(['"', '\'']),
            saved => saved,
        }
    };
    let expand = |word: String| match word.strip_prefix('$') {
        Some(name) => cmdline::split(value(name.trim_matches(['{', '}']))),
        None => vec![word],
    };
    Some(shlex::split(options)?.into_iter().flat_map(expand).collect())
}

/// A host can have GRUB's files and boot by something else.
fn has_booted(cmdline: &str) -> bool {
    cmdline.contains("BOOT_IMAGE=")
}

fn variable<'a>(found: &Sections<'a>, name: &str) -> &'a str {
    found
        .raw("environment")
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
        .unwrap_or_default()
}

impl Grub {
    pub(super) fn name(&self) -> &'static str {
        if self.uses_bls { "grub-bls" } else { "grub" }
    }

    fn obstacle(&self, found: &Sections<'_>, cmdline: &str) -> Option<Diagnostic> {
        let (Self { folder, tools, .. }, config) = (self, found.get("menu"));
        let (layers, file_system) = (found.words("abstraction").join(", "), found.get("file_system"));
        let unwritable = |place: &str| {
            Diagnostic::new(
                format!("GRUB cannot rewrite grubenv on {place}, so the entry would become permanent"),
                format!("put /boot on a plain ext4 partition, or {USE_KEXEC}"),
            )
        };
        let (pending, edit) =
            (variable(found, "next_entry"), format!("sudo {tools}-editenv {folder}/grubenv"));
        Some(if config.is_empty() || !has_booted(cmdline) {
            Diagnostic::new(
                format!("it was not booted by GRUB from {folder}/grub.cfg, nor by systemd-boot"),
                USE_KEXEC,
            )
        } else if let Some(tool) = found.words("missing").next() {
            let package =
                if tools == "grub" { "apt-get install grub2-common" } else { "dnf install grub2-tools" };
            Diagnostic::new(format!("{tool} is missing"), format!("run `sudo {package}`"))
        } else if !has_line(config, &["source", "custom.cfg"])
            || !has_line(config, &["save_env", "next_entry"])
        {
            Diagnostic::new(
                "grub.cfg does not read custom.cfg or does not clear next_entry",
                format!(
                    "restore /etc/grub.d/00_header and 41_custom, and run `sudo {tools}-mkconfig -o {folder}/grub.cfg`"
                ),
            )
        } else if !layers.is_empty() {
            unwritable(&layers)
        } else if !WRITABLE.contains(&file_system) {
            unwritable(if file_system.is_empty() {
                "a file system that grub-probe does not know"
            } else {
                file_system
            })
        } else if found.get("environment_size") != "1024" {
            Diagnostic::new(format!("{folder}/grubenv is missing or damaged"), format!("run `{edit} create`"))
        } else if !pending.is_empty() {
            Diagnostic::new(
                format!("someone has already chosen `{pending}` for the next boot"),
                format!("reboot, or run `{edit} unset next_entry`"),
            )
        } else {
            return None;
        })
    }

    pub(super) async fn arming(&self, host: &mut Host, entry: &BootEntry) -> Result<Command> {
        // Read anew, since a package upgrade can rewrite it during a run.
        let script = r#"section menu; cat "$1/grub.cfg"; section entries; grep -sH '' /boot/loader/entries/*.conf; exit 0"#;
        let output = host.run(Command::new("read the boot menu", script).arg(&self.folder)).await?;
        let found = Sections::of(&output);
        let menu = grub_menu::menu(found.raw("menu"), found.raw("entries"), &host.machine.cmdline);
        let text = grub_menu::our_entry(&menu, entry)
            .with_context(|| format!("GRUB no longer has an entry for {}", entry.kernel))?;
        Ok(super::arming(include_str!("grub-arm.sh")).args([&text, &self.folder, &self.tools]))
    }

    pub(super) fn disarming(&self) -> Command {
        super::disarming(include_str!("grub-disarm.sh"))
            .arg(self.had_custom_cfg)
            .args([&self.folder, &self.tools])
    }
}
