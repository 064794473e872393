//! GRUB: a copy of the kernel's own entry in `custom.cfg`, selected for one boot.
//!
//! That holds with BLS entries too. A new file among them can sort first and so become the default,
//! whereas `custom.cfg` is read last and shifts no entry.

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::grub_menu::{self, has_line};
use super::{BootEntry, BootSetup, Fallback, Loader, USE_KEXEC, cmdline};
use crate::base::diagnostic::Diagnostic;
use crate::host::{Machine, Remote, scripts};
use crate::shell::{Command, Sections};

/// File systems on which GRUB can rewrite `grubenv`. It calls ext3 and ext4 `ext2`.
const WRITABLE: [&str; 3] = ["ext2", "fat", "xfs"];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Grub {
    had_custom_cfg: bool,
    folder: String,
    /// What its programs' names begin with: `grub` or `grub2`.
    tools: String,
    uses_bls: bool,
}

pub(super) fn setup(survey: &Sections<'_>, machine: &Machine) -> BootSetup {
    let config = survey.get("menu");
    let (tools, folder) = survey.get("grub").split_once(' ').unwrap_or(("grub", "/boot/grub"));
    let grub = Grub {
        had_custom_cfg: !survey.get("custom").is_empty(),
        uses_bls: grub_menu::uses_bls(config),
        tools: tools.into(),
        folder: folder.into(),
    };
    let menu = grub_menu::menu(config, survey.raw("entries"), &machine.cmdline);
    let kernels = menu.iter().filter_map(|entry| Some((entry.kernel()?.to_owned(), entry.image.clone())));
    // The default can be an entry of custom.cfg, which grub.cfg reads last.
    let whole_config = format!("{config}\n{}", survey.raw("custom_menu"));
    let whole_menu = grub_menu::menu(&whole_config, survey.raw("entries"), &machine.cmdline);
    let default = if has_booted(&machine.cmdline) {
        grub_menu::default(&whole_menu, config, variable(survey, "saved_entry"))
    } else {
        None
    };
    BootSetup {
        kernels: kernels.unique_by(|(release, _)| release.clone()).collect(),
        installed: Vec::new(),
        fallback: default.map_or(Fallback::Unknown, |entry| entry.boots.clone()),
        default_parameters: default.and_then(|entry| parameters(&entry.options, survey)),
        how_to_set_default: if grub.uses_bls {
            format!("run `sudo grubby --set-default /boot/vmlinuz-{}`", machine.kernel)
        } else {
            format!(
                "set GRUB_DEFAULT in /etc/default/grub to an entry of this system, and run `sudo {}-mkconfig -o {}/grub.cfg`",
                grub.tools, grub.folder
            )
        },
        loader: grub.check_one_shot(survey, &machine.cmdline).map(|()| Loader::Grub(grub)),
    }
}

/// Returns an entry's options as the kernel gets them, with variables such as `$kernelopts` filled in.
fn parameters(options: &str, survey: &Sections<'_>) -> Option<Vec<String>> {
    let value = |name: &str| {
        let mut lines = survey.raw("menu").lines().map(str::trim);
        let in_menu = lines.find_map(|line| line.strip_prefix("set ")?.strip_prefix(name)?.strip_prefix('='));
        match variable(survey, name) {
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

/// Whether GRUB made this boot. A host can have GRUB's files and boot by something else.
fn has_booted(cmdline: &str) -> bool {
    cmdline.contains("BOOT_IMAGE=")
}

/// Returns a variable of `grubenv`, or an empty string.
fn variable<'a>(survey: &Sections<'a>, name: &str) -> &'a str {
    survey
        .raw("environment")
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
        .unwrap_or_default()
}

/// Names what `grubenv` is stored on, if GRUB cannot write there.
fn unwritable_storage(survey: &Sections<'_>) -> Option<String> {
    let layers = survey.words("abstraction").join(", ");
    if !layers.is_empty() {
        return Some(layers);
    }
    match survey.get("file_system") {
        "" => Some("a file system that grub-probe does not know".into()),
        file_system if WRITABLE.contains(&file_system) => None,
        file_system => Some(file_system.into()),
    }
}

impl Grub {
    pub(super) fn name(&self) -> &'static str {
        if self.uses_bls { "grub-bls" } else { "grub" }
    }

    /// Fails if GRUB cannot boot an entry exactly once.
    fn check_one_shot(&self, survey: &Sections<'_>, cmdline: &str) -> Result<(), Diagnostic> {
        let Self { folder, tools, .. } = self;
        let config = survey.get("menu");
        if config.is_empty() || !has_booted(cmdline) {
            return Err(Diagnostic::new(
                format!("it was not booted by GRUB from {folder}/grub.cfg, nor by systemd-boot"),
                USE_KEXEC,
            ));
        }
        if let Some(tool) = survey.words("missing").next() {
            let install =
                if tools == "grub" { "apt-get install grub2-common" } else { "dnf install grub2-tools" };
            return Err(Diagnostic::new(format!("{tool} is missing"), format!("run `sudo {install}`")));
        }
        if !has_line(config, &["source", "custom.cfg"]) || !has_line(config, &["save_env", "next_entry"]) {
            return Err(Diagnostic::new(
                "grub.cfg does not read custom.cfg or does not clear next_entry",
                format!(
                    "restore /etc/grub.d/00_header and 41_custom, and run `sudo {tools}-mkconfig -o {folder}/grub.cfg`"
                ),
            ));
        }
        if let Some(storage) = unwritable_storage(survey) {
            return Err(Diagnostic::new(
                format!("GRUB cannot rewrite grubenv on {storage}, so the entry would become permanent"),
                format!("put /boot on a plain ext4 partition, or {USE_KEXEC}"),
            ));
        }
        let edit = format!("sudo {tools}-editenv {folder}/grubenv");
        if survey.get("environment_size") != "1024" {
            return Err(Diagnostic::new(
                format!("{folder}/grubenv is missing or damaged"),
                format!("run `{edit} create`"),
            ));
        }
        let pending = variable(survey, "next_entry");
        if !pending.is_empty() {
            return Err(Diagnostic::new(
                format!("someone has already chosen `{pending}` for the next boot"),
                format!("reboot, or run `{edit} unset next_entry`"),
            ));
        }
        Ok(())
    }

    pub(super) async fn arming(
        &self,
        remote: &mut Remote,
        entry: &BootEntry,
        running_cmdline: &str,
    ) -> Result<Command> {
        // The menu is read anew, since a package upgrade can rewrite it during a run.
        let output =
            remote.run(Command::new("read the boot menu", scripts::GRUB_READ_MENU).arg(&self.folder)).await?;
        let survey = Sections::of(&output);
        let menu = grub_menu::menu(survey.raw("menu"), survey.raw("entries"), running_cmdline);
        let text = grub_menu::our_entry(&menu, entry)
            .with_context(|| format!("GRUB no longer has an entry for {}", entry.kernel))?;
        Ok(super::arming(scripts::GRUB_ARM).args([&text, &self.folder, &self.tools]))
    }

    pub(super) fn disarming(&self) -> Command {
        super::disarming(scripts::GRUB_DISARM).arg(self.had_custom_cfg).args([&self.folder, &self.tools])
    }
}
