//! GRUB's menu: the entries of `grub.cfg`, or the BLS entries that its `blscfg` command adds.

use itertools::Itertools;

use super::{BootEntry, Fallback, entries};

pub(super) struct MenuEntry {
    /// For each submenu above it and for itself: its number, title and id, any of which selects it.
    names: Vec<Vec<String>>,
    /// Empty for what os-prober found on another partition.
    pub kernel: String,
    pub image: String,
    body: Vec<String>,
}

impl MenuEntry {
    pub fn is_ours(&self) -> bool {
        !self.kernel.is_empty()
    }
}

/// Whether a line that is no comment has all these words.
pub(super) fn has_line(config: &str, words: &[&str]) -> bool {
    config
        .lines()
        .any(|line| !line.trim_start().starts_with('#') && words.iter().all(|word| line.contains(word)))
}

pub(super) fn uses_bls(config: &str) -> bool {
    config.lines().any(|line| line.split_whitespace().next() == Some("blscfg"))
}

/// The entries that boot one of this system's kernels, or another system.
pub(super) fn menu(config: &str, bls_listing: &str) -> Vec<MenuEntry> {
    if uses_bls(config) {
        return from_bls(bls_listing);
    }
    let mut entries = Vec::new();
    // The open submenus, and how many items each level has had.
    let (mut above, mut counts) = (Vec::new(), vec![0_usize]);
    let mut lines = config.lines().map(str::trim);
    while let Some(line) = lines.next() {
        let mut names = || {
            let number = counts.last_mut().map(|count| std::mem::replace(count, *count + 1).to_string());
            let words = shlex::split(line).unwrap_or_default();
            let id =
                words.iter().skip_while(|word| *word != "--id" && *word != "$menuentry_id_option").nth(1);
            number.into_iter().chain(words.get(1).cloned()).chain(id.cloned()).collect_vec()
        };
        match line.split(' ').next().filter(|_| line.ends_with('{')) {
            Some("submenu") => {
                above.push(names());
                counts.push(0);
            }
            Some("menuentry") => {
                let names = above.iter().cloned().chain([names()]).collect();
                let body = lines.by_ref().take_while(|line| *line != "}").map(String::from).collect_vec();
                let image =
                    body.iter().find_map(|line| Some(image(line)?.1.trim_matches(['"', '\'']).to_owned()));
                let image = image.unwrap_or_default();
                let release = image
                    .rsplit_once("/vmlinuz-")
                    .or(image.rsplit_once("/vmlinux-"))
                    .map(|(_, release)| release);
                if let Some(kernel) = if line.contains("osprober") { Some("") } else { release } {
                    entries.push(MenuEntry { names, kernel: kernel.into(), image, body });
                }
            }
            None if line == "}" && above.pop().is_some() => _ = counts.pop(),
            _ => {}
        }
    }
    entries
}

/// The commands that `blscfg` would make of each entry, newest first as it lists them.
fn from_bls(listing: &str) -> Vec<MenuEntry> {
    let sorted =
        entries::parse(listing).into_iter().sorted_by(|a, b| entries::by_version(b.stem(), a.stem()));
    let convert = |(number, entry): (usize, entries::Entry<'_>)| {
        let (kernel, image) = (entry.release()?, entry.get("linux")?);
        let mut body = ["load_video", "set gfxpayload=keep", "insmod gzio"].map(String::from).to_vec();
        body.push(format!("linux {image}"));
        for command in ["initrd", "devicetree"].into_iter().filter(|key| entry.get(key).is_some()) {
            body.push(format!("{command} {}", entry.all(command).join(" ")));
        }
        let names = [Some(&*number.to_string()), Some(entry.stem()), entry.get("title")]
            .into_iter()
            .flatten()
            .map(String::from)
            .collect();
        Some(MenuEntry { names: vec![names], kernel: kernel.into(), image: image.into(), body })
    };
    sorted.enumerate().filter_map(convert).collect()
}

/// The entry that boots when nobody chooses. GRUB takes the first if its default names none.
pub(super) fn default(menu: &[MenuEntry], config: &str, saved: &str) -> Fallback {
    let settings = config.lines().filter_map(|line| line.trim().strip_prefix("set default="));
    let setting =
        settings.map(|value| value.trim_matches(['"', '\''])).find(|value| !value.contains("next_entry"));
    let choice = setting.map_or("0", |value| if value.contains("saved_entry") { saved } else { value });
    let find = |choice: &str| {
        let steps = choice.split('>').map(String::from).collect_vec();
        menu.iter().find(|entry| {
            steps.len() == entry.names.len()
                && entry.names.iter().zip(&steps).all(|(names, step)| names.contains(step))
        })
    };
    // A number that matches nothing here is an entry that we cannot read.
    let is_number = choice.starts_with(|c: char| c.is_ascii_digit()) && choice.len() < 4;
    match find(choice).or_else(|| find("0").filter(|_| !is_number)) {
        Some(entry) if entry.is_ours() => Fallback::Kernel(entry.kernel.clone()),
        Some(_) => Fallback::OtherSystem,
        None => Fallback::Unknown,
    }
}

/// The command and the path of a line that loads a kernel.
fn image(line: &str) -> Option<(&str, &str)> {
    line.split_whitespace()
        .next_tuple()
        .filter(|(command, _)| ["linux", "linuxefi", "linux16"].contains(command))
}

/// A copy of the kernel's own entry, with our parameters.
pub(super) fn our_entry(menu: &[MenuEntry], entry: &BootEntry) -> Option<String> {
    let original = menu.iter().find(|found| found.kernel == entry.kernel)?;
    // Within single quotes GRUB expands nothing.
    let parameters =
        entry.parameters.iter().map(|parameter| format!("'{}'", parameter.replace('\'', r"'\''"))).join(" ");
    let line = |line: &String| match image(line) {
        Some((command, path)) => format!("{command} {path} {parameters}"),
        // One would make our entry the default; the other holds the menu after a failed boot.
        None if ["savedefault", "recordfail"].contains(&line.as_str()) => "true".to_owned(),
        None => line.clone(),
    };
    // An entry that cannot be loaded would otherwise wait at the menu for a key.
    Some(format!(
        "if [ \"$default\" = iommu-lab ]; then set fallback=0; fi\nmenuentry 'iommu-lab' --unrestricted --id iommu-lab {{\n  {}\n}}",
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
        let entry =
            BootEntry { kernel: "6.0.3".into(), parameters: vec!["memmap=4G$8G".into(), "a=b c;'".into()] };
        let body = "{\n  true\n  search --set=root 1234\n  linux /vmlinuz-6.0.3 'memmap=4G$8G' 'a=b c;'\\'''\n  initrd\t/initrd.img-6.0.3\n}";
        let menu = menu(CONFIG, "");
        assert!(our_entry(&menu, &entry).unwrap().ends_with(body), "{:?}", our_entry(&menu, &entry));
        assert_eq!(our_entry(&menu, &BootEntry { kernel: "6.0".into(), ..entry }), None);
    }

    #[test]
    fn a_bls_entry_gives_its_files_and_none_of_its_old_options() {
        let entry = BootEntry { kernel: "5.14.0-70.el9".into(), parameters: vec!["intel_iommu=off".into()] };
        let text = our_entry(&menu("insmod blscfg\nblscfg", BLS), &entry).unwrap();
        let end = "linux /vmlinuz-5.14.0-70.el9 'intel_iommu=off'\n  initrd /initramfs-5.14.0-70.el9.img $tuned_initrd\n}";
        assert!(text.ends_with(end), "{text}");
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
            let menu = menu(config, BLS);
            assert_eq!(default(&menu, &header, saved), expected, "{setting} {saved}");
        }
    }

    proptest! {
        #![proptest_config(crate::plan::tests::seeded())]

        #[test]
        fn every_entry_of_any_menu_can_be_copied(
            config in "((submenu 'é \\{|menuentry a \\{|\\}|linux /vmlinuz-6|linux|blscfg|set default=1>0)\n){0,12}",
            listing in "((/é|)\\.conf:(linux /vmlinuz-6|linux|version é|initrd a|# a b)\n){0,5}",
        ) {
            let menu = menu(&config, &listing);
            default(&menu, &config, "");
            for found in menu.iter().filter(|found| found.is_ours()) {
                let entry = BootEntry { kernel: found.kernel.clone(), parameters: vec!["ours".into()] };
                prop_assert!(our_entry(&menu, &entry).unwrap().contains(" 'ours'"));
            }
        }
    }
}
