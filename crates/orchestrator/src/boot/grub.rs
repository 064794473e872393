//! GRUB as Debian and Ubuntu set it up: a copy of the kernel's own menu entry, in `custom.cfg`.

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::BootEntry;
use crate::host::Host;
use crate::shell::{Command, Sections};

/// File systems on which GRUB can rewrite `grubenv`. It calls ext3 and ext4 `ext2`.
const WRITABLE: [&str; 3] = ["ext2", "fat", "xfs"];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Grub {
    had_custom_cfg: bool,
}

/// The loader and its kernels, or why it cannot be used.
pub(super) async fn detect(host: &mut Host) -> Result<Result<(Grub, Vec<String>), String>> {
    let output = host.run(Command::new("look at the boot loader", include_str!("grub-survey.sh"))).await?;
    let found = Sections::of(&output);
    let kernels = menu(found.raw("menu")).iter().map(|entry| entry.kernel.to_owned()).unique().collect_vec();
    Ok(match obstacle(&found, &host.machine.cmdline) {
        Some(obstacle) => Err(obstacle),
        None if !kernels.contains(&host.machine.kernel) => Err(format!(
            "grub.cfg has no entry for the running kernel, {}, to return to; run update-grub, or reboot",
            host.machine.kernel
        )),
        None => Ok((Grub { had_custom_cfg: !found.get("custom").is_empty() }, kernels)),
    })
}

fn obstacle(found: &Sections<'_>, cmdline: &str) -> Option<String> {
    let menu = found.get("menu");
    let has_line = |wanted: &[&str]| {
        menu.lines()
            .any(|line| !line.trim_start().starts_with('#') && wanted.iter().all(|word| line.contains(word)))
    };
    let pending = found
        .raw("environment")
        .lines()
        .find_map(|line| line.strip_prefix("next_entry="))
        .filter(|entry| !entry.is_empty());
    let (layers, file_system) = (found.words("abstraction").join(", "), found.get("file_system"));
    let move_it = "so the entry would become permanent; put /boot on a plain ext4 partition";
    Some(if found.get("loader_info").contains("systemd-boot") {
        "it boots with systemd-boot, and only GRUB is supported".into()
    } else if has_line(&["blscfg"]) || (menu.is_empty() && !found.get("other_menu").is_empty()) {
        "it uses BLS entries or /boot/grub2, and only GRUB as on Debian and Ubuntu is supported".into()
    } else if menu.is_empty() || !cmdline.contains("BOOT_IMAGE=") {
        "it was not booted by GRUB from /boot/grub/grub.cfg".into()
    } else if let Some(tool) = found.words("missing").next() {
        format!("{tool} is missing; install it: sudo apt-get install grub2-common")
    } else if !has_line(&["source", "custom.cfg"]) || !has_line(&["save_env", "next_entry"]) {
        "grub.cfg does not read custom.cfg or does not clear next_entry; restore /etc/grub.d/00_header and 41_custom, and run update-grub".into()
    } else if !layers.is_empty() {
        format!("GRUB cannot rewrite grubenv on {layers}, {move_it}")
    } else if !WRITABLE.contains(&file_system) {
        format!(
            "GRUB cannot rewrite grubenv on {}, {move_it}",
            if file_system.is_empty() { "a file system that grub-probe does not know" } else { file_system }
        )
    } else if found.get("environment_size") != "1024" {
        "/boot/grub/grubenv is missing or damaged; run `grub-editenv /boot/grub/grubenv create`".into()
    } else if let Some(entry) = pending {
        format!(
            "someone has already chosen `{entry}` for the next boot; reboot, or run `grub-editenv /boot/grub/grubenv unset next_entry`"
        )
    } else if !found.get("kexec").is_empty() || found.get("kexec_loaded") == "1" {
        "a reboot would go through kexec and skip GRUB; set LOAD_KEXEC=false in /etc/default/kexec, and run `kexec -u`".into()
    } else {
        return None;
    })
}

impl Grub {
    pub(super) async fn arm(&self, host: &mut Host, entry: &BootEntry) -> Result<()> {
        // Read anew, since a package upgrade can rewrite it during a run.
        let config = host.run(Command::new("read the boot menu", "cat /boot/grub/grub.cfg")).await?;
        let text = entry_text(&config, entry)
            .with_context(|| format!("grub.cfg no longer has an entry for {}", entry.kernel))?;
        host.run(Command::new("add the boot entry", include_str!("grub-arm.sh")).arg(text)).await.map(drop)
    }

    pub(super) async fn disarm(&self, host: &mut Host) -> Result<()> {
        host.run(
            Command::new("remove the boot entry", include_str!("grub-disarm.sh")).arg(self.had_custom_cfg),
        )
        .await
        .map(drop)
    }
}

struct MenuEntry<'a> {
    kernel: &'a str,
    body: Vec<&'a str>,
}

/// The entries that boot a Linux kernel, without those that os-prober found on other partitions.
fn menu(config: &str) -> Vec<MenuEntry<'_>> {
    let mut entries = Vec::new();
    let mut lines = config.lines().map(str::trim);
    while let Some(title) = lines.find(|line| line.starts_with("menuentry ") && line.ends_with('{')) {
        let body = lines.by_ref().take_while(|line| *line != "}").collect_vec();
        let kernel = body
            .iter()
            .find_map(|line| image(line))
            .and_then(|(_, path)| path.rsplit_once("/vmlinuz-").or(path.rsplit_once("/vmlinux-")));
        if let Some((_, kernel)) = kernel.filter(|_| !title.contains("osprober")) {
            entries.push(MenuEntry { kernel: kernel.trim_end_matches(['"', '\'']), body });
        }
    }
    entries
}

/// The command and the path of a line that loads a kernel.
fn image(line: &str) -> Option<(&str, &str)> {
    line.split_whitespace()
        .next_tuple()
        .filter(|(command, _)| ["linux", "linuxefi", "linux16"].contains(command))
}

fn entry_text(config: &str, entry: &BootEntry) -> Option<String> {
    let original = menu(config).into_iter().find(|found| found.kernel == entry.kernel)?;
    // Within single quotes GRUB expands nothing.
    let parameters =
        entry.parameters.iter().map(|parameter| format!("'{}'", parameter.replace('\'', r"'\''"))).join(" ");
    let line = |line: &&str| match image(line) {
        Some((command, path)) => format!("{command} {path} {parameters}"),
        // One would make our entry the default; the other holds the menu after a failed boot.
        None if ["savedefault", "recordfail"].contains(line) => "true".to_owned(),
        None => (*line).to_owned(),
    };
    // An entry that cannot be loaded would otherwise wait at the menu for a key.
    Some(format!(
        "if [ \"$default\" = iommu-lab ]; then set fallback=0; fi\nmenuentry 'iommu-lab' --unrestricted --id iommu-lab {{\n  {}\n}}",
        original.body.iter().map(line).join("\n  ")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_entry_is_a_copy_with_our_parameters_that_cannot_become_the_default() {
        let config = "menuentry 'Other' $menuentry_id_option 'osprober-gnulinux' {\n linux /boot/vmlinuz-6.0.3 root=/dev/sdb\n}\n\
                      submenu 'Advanced' {\n\tmenuentry 'New' {\n\t\tlinux\t/vmlinuz-6.0.3-fands ro\n\t}\n\
                      \tmenuentry 'Old' {\n\t\tsavedefault\n\t\tsearch --set=root 1234\n\t\tlinux\t/vmlinuz-6.0.3 ro $vt_handoff\n\t\tinitrd\t/initrd.img-6.0.3\n\t}\n}\n";
        let entry =
            BootEntry { kernel: "6.0.3".into(), parameters: vec!["memmap=4G$8G".into(), "a=b c;'".into()] };
        let body = "{\n  true\n  search --set=root 1234\n  linux /vmlinuz-6.0.3 'memmap=4G$8G' 'a=b c;'\\'''\n  initrd\t/initrd.img-6.0.3\n}";
        assert!(entry_text(config, &entry).unwrap().ends_with(body), "{:?}", entry_text(config, &entry));
        assert_eq!(entry_text(config, &BootEntry { kernel: "6.0".into(), ..entry }), None);
    }
}
