//! What the bundled kernel prints: /proc/iommu_lab, and the outcomes of its late writes.

use std::collections::HashMap;

use itertools::Itertools;

/// One reading of /proc/iommu_lab, for one IOMMU group.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LabCounters<'a> {
    /// Each as `NAME=0` or `NAME=1`.
    pub switches: Vec<&'a str>,
    counts: HashMap<&'a str, u64>,
}

impl<'a> LabCounters<'a> {
    /// Returns `None` if the text lacks the switches. A group that has no line has counted nothing.
    pub fn parse(text: &'a str, group: &str) -> Option<Self> {
        let words_after =
            |start: &str| text.lines().find_map(|line| line.strip_prefix(start)).map(str::split_whitespace);
        let count = |word: &'a str| {
            let (name, count) = word.split_once('=')?;
            Some((name, count.parse().ok()?))
        };
        Some(Self {
            switches: words_after("switches ")?.collect(),
            counts: words_after(&format!("group {group} ")).into_iter().flatten().filter_map(count).collect(),
        })
    }

    pub fn get(&self, name: &str) -> u64 {
        self.counts.get(name).copied().unwrap_or(0)
    }

    pub fn since(&self, earlier: &Self, name: &str) -> u64 {
        self.get(name).saturating_sub(earlier.get(name))
    }
}

/// A device's write to a buffer that its driver had given up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LateWrite {
    /// The buffer's place in its batch, from 0.
    pub slot: u32,
    /// The write came at least this long after the buffer was given up.
    pub delay_us: u32,
    pub has_landed: bool,
}

impl LateWrite {
    /// Reads a line such as `3 2040 landed`.
    pub fn parse(line: &str) -> Option<Self> {
        let (slot, delay_us, outcome) = line.split_whitespace().collect_tuple()?;
        let has_landed = match outcome {
            "landed" => true,
            "blocked" => false,
            _ => return None,
        };
        Some(Self { slot: slot.parse().ok()?, delay_us: delay_us.parse().ok()?, has_landed })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_groups_counts_are_read() {
        let text = "switches contiguous=1\ngroup 30 maps=9\ngroup 3 maps=4 pages=-1\n";
        let counters = LabCounters::parse(text, "3").unwrap();
        assert_eq!(
            (&counters.switches[..], counters.get("maps"), counters.get("pages")),
            (&["contiguous=1"][..], 4, 0)
        );
        assert_eq!(LabCounters::parse(text, "0").unwrap().get("maps"), 0);
        assert_eq!(LabCounters::parse("group 3 maps=4", "3"), None);
    }

    #[test]
    fn a_line_that_is_cut_short_is_no_blocked_write() {
        assert_eq!(
            LateWrite::parse("3 2040 landed"),
            Some(LateWrite { slot: 3, delay_us: 2040, has_landed: true })
        );
        assert_eq!(["3 2040", "3 2040 land", "3 -1 blocked"].map(LateWrite::parse), [None; 3]);
    }
}
