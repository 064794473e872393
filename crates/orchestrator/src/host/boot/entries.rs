//! Entries of the Boot Loader Specification, which both systemd-boot and Red Hat's GRUB read.

use std::cmp::Ordering;

use itertools::Itertools;

pub(super) struct Entry<'a> {
    pub file: &'a str,
    /// Keys with their values, in order. A key can repeat.
    pub lines: Vec<(&'a str, &'a str)>,
}

/// Reads entries from lines of the form `FILE:LINE`, as `grep -H` prints them.
pub(super) fn parse(listing: &str) -> Vec<Entry<'_>> {
    let lines = listing.lines().filter_map(|line| {
        let end = line.find(".conf:")? + ".conf".len();
        let (key, value) = line[end + 1..].trim().split_once([' ', '\t'])?;
        (!key.starts_with('#')).then(|| (&line[..end], (key, value.trim())))
    });
    let files = lines.chunk_by(|(file, _)| *file);
    files
        .into_iter()
        .map(|(file, lines)| Entry { file, lines: lines.map(|(_, line)| line).collect() })
        .collect()
}

impl<'a> Entry<'a> {
    pub fn all(&self, key: &str) -> impl Iterator<Item = &'a str> {
        self.lines.iter().filter(move |(name, _)| *name == key).map(|(_, value)| *value)
    }

    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.all(key).next()
    }

    /// Returns the kernel's parameters, which may be spread over several lines.
    pub fn options(&self) -> String {
        self.all("options").join(" ")
    }

    /// Returns the file's name without `.conf`.
    pub fn stem(&self) -> &'a str {
        self.file.rsplit('/').next().unwrap_or_default().trim_end_matches(".conf")
    }

    /// Returns the kernel's release, if the entry says it.
    pub fn release(&self) -> Option<&'a str> {
        let in_path = self.get("linux")?.rsplit_once("/vmlinuz-").map(|(_, release)| release);
        in_path.filter(|release| release.starts_with(|c: char| c.is_ascii_digit())).or(self.get("version"))
    }
}

/// Orders names with versions in them, so that 5.9 comes before 5.14.
pub(super) fn by_version(a: &str, b: &str) -> Ordering {
    let parts = |name: &str| {
        let runs = name.chars().chunk_by(|c| (c.is_ascii_digit(), c.is_ascii_alphabetic()));
        let runs = runs.into_iter().filter(|(kind, _)| *kind != (false, false));
        runs.map(|(_, run)| run.collect::<String>()).map(|run| (run.parse::<u128>().ok(), run)).collect_vec()
    };
    parts(a).cmp(&parts(b))
}
