//! GRUB's menu: the entries of `grub.cfg`, and the BLS entries that its `blscfg` command adds.

use itertools::Itertools;

use super::{BootEntry, Fallback, KernelFiles, cmdline, entries};

/// Commands that may lead to this system in a way that we cannot follow, as through Xen.
const INDIRECT_COMMANDS: [&str; 5] = ["multiboot", "multiboot2", "xen_hypervisor", "configfile", "source"];

pub(super) struct MenuEntry {
    /// For each submenu above it and for itself: its number, title and id, any of which selects it.
    names: Vec<Vec<String>>,
    /// What a reset would boot if this entry were the default.
    pub boots: Fallback,
    pub image: String,
    /// The kernel's parameters, in GRUB's own quoting and with its variables.
    pub options: String,
    body: Vec<String>,
}

impl MenuEntry {
    /// Returns the kernel's release, if it boots one of this system's kernels.
    pub fn kernel(&self) -> Option<&str> {
        match &self.boots {
            Fallback::Kernel(release) => Some(release),
            Fallback::OtherSystem | Fallback::Unknown => None,
        }
    }

    fn from_commands(heading: &str, names: Vec<Vec<String>>, body: Vec<String>, running: &str) -> Self {
        let loading = body.iter().find(|line| image(line).is_some());
        let path =
            loading.and_then(|line| image(line)).map_or("", |(_, path)| path.trim_matches(['"', '\'']));
        let options = loading.map(|line| line.split_whitespace().skip(2).join(" ")).unwrap_or_default();
        let release = path.rsplit_once("/vmlinuz-").or(path.rsplit_once("/vmlinux-"));
        let mut commands = body.iter().filter_map(|line| line.split_whitespace().next());
        let may_be_ours = if path.is_empty() {
            commands.any(|command| INDIRECT_COMMANDS.contains(&command))
        } else {
            !path.contains("memtest") && !cmdline::has_other_root(&options, running)
        };
        let boots = match release {
            _ if heading.contains("osprober") || !may_be_ours => Fallback::OtherSystem,
            Some((_, release)) => Fallback::Kernel(release.into()),
            None => Fallback::Unknown,
        };
        Self { names, boots, image: path.into(), options, body }
    }

    /// Turns a BLS entry into the commands that `blscfg` would make of it.
    fn from_bls(entry: &entries::Entry<'_>, names: Vec<Vec<String>>, running: &str) -> Self {
        let image = entry.get("linux").unwrap_or_default();
        let options = entry.options();
        let mut body = ["load_video", "set gfxpayload=keep", "insmod gzio"].map(String::from).to_vec();
        body.push(format!("linux {image}"));
        for command in ["initrd", "devicetree"].into_iter().filter(|key| entry.get(key).is_some()) {
            body.push(format!("{command} {}", entry.all(command).join(" ")));
        }
        let boots = if image.contains("memtest") || cmdline::has_other_root(&options, running) {
            Fallback::OtherSystem
        } else {
            entry.release().map_or(Fallback::Unknown, |release| Fallback::Kernel(release.into()))
        };
        Self { names, boots, image: image.into(), options, body }
    }
}

/// Whether a line that is no comment has all these words.
pub(super) fn has_line(config: &str, words: &[&str]) -> bool {
    config
        .lines()
        .any(|line| !line.trim_start().starts_with('#') && words.iter().all(|word| line.contains(word)))
}

pub(super) fn uses_bls(config: &str) -> bool {
    config.lines().any(adds_bls_entries)
}

fn adds_bls_entries(line: &str) -> bool {
    line.split_whitespace().next() == Some("blscfg")
}

/// Returns every entry, in GRUB's order. `running` is the present command line, which names this system's root.
pub(super) fn menu(config: &str, bls_listing: &str, running: &str) -> Vec<MenuEntry> {
    let mut menu = Vec::new();
    let mut open_submenus = Vec::new();
    // GRUB numbers the items of each level from zero.
    let mut counts = vec![0_usize];
    let mut lines = config.lines().map(str::trim);
    while let Some(line) = lines.next() {
        let mut names = |title: Option<&str>, id: Option<&str>| {
            let number = counts.last_mut().map(|count| std::mem::replace(count, *count + 1).to_string());
            number.into_iter().chain(title.into_iter().chain(id).map(String::from)).collect_vec()
        };
        if adds_bls_entries(line) {
            let mut bls_entries = entries::parse(bls_listing);
            bls_entries.retain(|entry| entry.get("linux").is_some());
            bls_entries.sort_by(|a, b| entries::by_version(b.stem(), a.stem()));
            for entry in &bls_entries {
                let names =
                    open_submenus.iter().cloned().chain([names(entry.get("title"), Some(entry.stem()))]);
                menu.push(MenuEntry::from_bls(entry, names.collect(), running));
            }
            continue;
        }
        let words = shlex::split(line).unwrap_or_default();
        let title = words.get(1).map(String::as_str);
        let id = words.iter().skip_while(|word| *word != "--id" && *word != "$menuentry_id_option").nth(1);
        let id = id.map(String::as_str).or_else(|| words.iter().find_map(|word| word.strip_prefix("--id=")));
        match line.split_whitespace().next().filter(|_| line.ends_with('{')) {
            Some("submenu") => {
                open_submenus.push(names(title, id));
                counts.push(0);
            }
            Some("menuentry") => {
                let names = open_submenus.iter().cloned().chain([names(title, id)]).collect();
                let body = lines.by_ref().take_while(|line| *line != "}").map(String::from).collect();
                menu.push(MenuEntry::from_commands(line, names, body, running));
            }
            None if line == "}" && open_submenus.pop().is_some() => _ = counts.pop(),
            _ => {}
        }
    }
    menu
}

/// Returns the entry that boots when nobody chooses. GRUB takes the first if its default names none.
pub(super) fn default<'a>(menu: &'a [MenuEntry], config: &str, saved: &str) -> Option<&'a MenuEntry> {
    let settings = config.lines().filter_map(|line| line.trim().strip_prefix("set default="));
    let setting =
        settings.map(|value| value.trim_matches(['"', '\''])).find(|value| !value.contains("next_entry"));
    let choice = setting.map_or("0", |value| if value.contains("saved_entry") { saved } else { value });
    // A choice that ends at a submenu leads to that one's first entry.
    let find = |choice: &str| {
        let steps = choice.split('>').map(String::from).collect_vec();
        menu.iter().find(|entry| {
            steps.len() <= entry.names.len()
                && entry.names.iter().zip(&steps).all(|(names, step)| names.contains(step))
        })
    };
    // A number that matches nothing here is an entry that we cannot read.
    let is_number = choice.starts_with(|c: char| c.is_ascii_digit()) && choice.len() < 4;
    find(choice).or_else(|| find("0").filter(|_| !is_number))
}

/// Returns the command and the path of a line that loads a kernel.
fn image(line: &str) -> Option<(&str, &str)> {
    line.split_whitespace()
        .next_tuple()
        .filter(|(command, _)| ["linux", "linuxefi", "linux16"].contains(command))
}

/// Returns a copy of the kernel's own entry, with our parameters. A kernel that has none borrows another's,
/// which knows how to find /boot.
pub(super) fn our_entry(menu: &[MenuEntry], entry: &BootEntry) -> Option<String> {
    let serves = |release: &str| entry.files.is_some() || release == entry.kernel;
    let original = menu.iter().find(|found| found.kernel().is_some_and(serves))?;
    // Within single quotes GRUB expands nothing.
    let parameters =
        entry.parameters.iter().map(|parameter| format!("'{}'", parameter.replace('\'', r"'\''"))).join(" ");
    let line = |line: &String| match image(line) {
        Some((command, path)) => match &entry.files {
            None => format!("{command} {path} {parameters}"),
            Some(KernelFiles { folder_for_grub: folder, has_initrd, .. }) => {
                let initrd = format!("\n  {} {folder}/initrd", command.replace("linux", "initrd"));
                format!("{command} {folder}/linux {parameters}{}", if *has_initrd { &initrd } else { "" })
            }
        },
        None if entry.files.is_some() && line.starts_with("initrd") && !line.starts_with("initrdfail") => {
            "true".to_owned()
        }
        // One would make our entry the default; the other holds the menu after a failed boot.
        None if ["savedefault", "recordfail"].contains(&line.as_str()) => "true".to_owned(),
        None => line.clone(),
    };
    // An entry that cannot be loaded would otherwise wait at the menu for a key. The menu's first entry
    // may be another system, so the first of this system's is named.
    let fallback = menu.iter().find(|found| found.kernel().is_some())?.names.first()?.first()?;
    Some(format!(
        "if [ \"$default\" = iommu-lab ]; then set fallback={fallback}; fi\nmenuentry 'iommu-lab' --unrestricted --id iommu-lab {{\n  {}\n}}",
        original.body.iter().map(line).join("\n  ")
    ))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CONFIG: &str = "function savedefault {\n true\n}\nmenuentry 'Debian' $menuentry_id_option 'simple' {\n linux /vmlinuz-6.1.0\n}\n\
        menuentry 'Other' $menuentry_id_option 'osprober-gnulinux' {\n linux /boot/vmlinuz-6.0.3 root=/dev/sdb\n}\n\
        submenu 'Advanced' $menuentry_id_option 'advanced' {\n\tmenuentry 'New' --id new {\n\t\tlinux\t/vmlinuz-6.0.3-fands ro\n\t}\n\
        \tmenuentry 'Old' {\n\t\tsavedefault\n\t\tsearch --set=root 1234\n\t\tlinux\t/vmlinuz-6.0.3 ro $vt_handoff\n\t\tinitrd\t/initrd.img-6.0.3\n\t}\n}\n\
        menuentry 'Last' {\n linux /vmlinuz-5.4.0\n}\n";
    /// In the shape that RHEL 9 writes them.
    const BLS: &str = "/e/a1-5.14.0-70.el9.conf:title RHEL 9.0\n/e/a1-5.14.0-70.el9.conf:linux /vmlinuz-5.14.0-70.el9\n\
        /e/a1-5.14.0-70.el9.conf:initrd /initramfs-5.14.0-70.el9.img $tuned_initrd\n/e/a1-5.14.0-70.el9.conf:options $kernelopts intel_iommu=on\n\
        /e/a1-5.14.0-362.el9.conf:linux /vmlinuz-5.14.0-362.el9\n/e/a1-0-rescue.conf:linux /vmlinuz-0-rescue-a1\n";

    #[test]
    fn the_entry_is_a_copy_with_our_parameters_that_cannot_become_the_default() {
        let entry = BootEntry {
            kernel: "6.0.3".into(),
            parameters: vec!["memmap=4G$8G".into(), "a=b c;'".into()],
            files: None,
        };
        let body = "{\n  true\n  search --set=root 1234\n  linux /vmlinuz-6.0.3 'memmap=4G$8G' 'a=b c;'\\'''\n  initrd\t/initrd.img-6.0.3\n}";
        let menu = menu(CONFIG, "", "");
        assert!(our_entry(&menu, &entry).unwrap().ends_with(body), "{:?}", our_entry(&menu, &entry));
        assert_eq!(our_entry(&menu, &BootEntry { kernel: "6.0".into(), ..entry }), None);
    }

    #[test]
    fn a_bls_entry_gives_its_files_and_none_of_its_old_options() {
        let entry = BootEntry {
            kernel: "5.14.0-70.el9".into(),
            parameters: vec!["intel_iommu=off".into()],
            files: None,
        };
        let text = our_entry(&menu("insmod blscfg\nblscfg", BLS, ""), &entry).unwrap();
        let end = "linux /vmlinuz-5.14.0-70.el9 'intel_iommu=off'\n  initrd /initramfs-5.14.0-70.el9.img $tuned_initrd\n}";
        assert!(text.ends_with(end), "{text}");
    }

    #[test]
    fn an_installed_kernel_borrows_an_entry_but_not_its_initrd() {
        let text = |has_initrd| {
            let files =
                KernelFiles { folder: String::new(), folder_for_grub: "/iommu-lab/6".into(), has_initrd };
            let entry = BootEntry { kernel: "6".into(), parameters: vec!["ro".into()], files: Some(files) };
            our_entry(
                &menu("menuentry a {\n search b\n linuxefi /vmlinuz-5\n initrdefi /old\n}", "", ""),
                &entry,
            )
            .unwrap()
        };
        assert!(
            text(false).ends_with("search b\n  linuxefi /iommu-lab/6/linux 'ro'\n  true\n}"),
            "{}",
            text(false)
        );
        assert!(text(true).ends_with("'ro'\n  initrdefi /iommu-lab/6/initrd\n  true\n}"), "{}", text(true));
    }

    #[test]
    fn the_default_is_found_by_number_title_or_id() {
        let kernel = |release: &str| Fallback::Kernel(release.into());
        for (config, setting, saved, expected) in [
            (CONFIG, "0", "3", kernel("6.1.0")),
            (CONFIG, "2>Old", "", kernel("6.0.3")),
            (CONFIG, "${saved_entry}", "advanced>new", kernel("6.0.3-fands")),
            (CONFIG, "${saved_entry}", "3", kernel("5.4.0")),
            (CONFIG, "${saved_entry}", "removed", kernel("6.1.0")),
            (CONFIG, "1", "", Fallback::OtherSystem),
            (CONFIG, "9", "", Fallback::Unknown),
            ("blscfg", "${saved_entry}", "", kernel("5.14.0-362.el9")),
            ("blscfg", "${saved_entry}", "a1-5.14.0-70.el9", kernel("5.14.0-70.el9")),
            ("blscfg", "RHEL 9.0", "", kernel("5.14.0-70.el9")),
        ] {
            let header = format!("set default=\"${{next_entry}}\"\n  set default=\"{setting}\"\n");
            let menu = menu(config, BLS, "");
            let boots = default(&menu, &header, saved).map_or(Fallback::Unknown, |entry| entry.boots.clone());
            assert_eq!(boots, expected, "{setting} {saved}");
        }
    }

    proptest! {
        #![proptest_config(crate::base::testing::seeded())]

        #[test]
        fn every_entry_of_any_menu_can_be_copied(
            config in "((submenu 'é \\{|menuentry a \\{|\\}|linux /vmlinuz-6|linux|blscfg|set default=1>0)\n){0,12}",
            listing in "((/é|)\\.conf:(linux /vmlinuz-6|linux|version é|initrd a|# a b)\n){0,5}",
        ) {
            let menu = menu(&config, &listing, "root=/dev/sda1");
            default(&menu, &config, "");
            for kernel in menu.iter().filter_map(MenuEntry::kernel) {
                let entry = BootEntry { kernel: kernel.into(), parameters: vec!["ours".into()], files: None };
                prop_assert!(our_entry(&menu, &entry).unwrap().contains(" 'ours'"));
            }
        }
    }
}
