//! How often the kernel maps and unmaps, and how far apart it uses the same IOVAs.

use std::collections::{BTreeMap, HashMap};

/// One entry of the last page-table cache covers 2 MiB.
pub const REGION_SHIFT: u32 = 21;
pub const PAGE_SHIFT: u32 = 12;

/// Returns the number of events that a tracing instance saw, kept or not, from its `per_cpu/*/stats`.
pub fn events(stats: &str) -> Option<u64> {
    let counted = ["entries", "overrun", "dropped events", "read events"];
    let counts = crate::ethtool::pairs(stats).filter(|(name, _)| counted.contains(name));
    counts.filter_map(|(_, count)| count.parse().ok()).reduce(u64::saturating_add)
}

/// How many maps had each reuse distance: the number of other units mapped since that unit last was.
/// Only the later half of a trace is counted. The earlier half shows what was in use before, without
/// which long distances would go unseen.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Reuse {
    pub maps_by_distance: BTreeMap<usize, u64>,
    /// Maps of a unit that the trace had not shown before, and whose distance is too long to know.
    pub first_uses: u64,
}

impl Reuse {
    /// `iovas` has one address in hex for each map, in their order. A unit is `1 << shift` bytes.
    pub fn of(iovas: &str, shift: u32) -> Self {
        let addresses = iovas
            .split_whitespace()
            .filter_map(|iova| u64::from_str_radix(iova, 16).ok())
            .collect::<Vec<_>>();
        let mut reuse = Self::default();
        let mut last_use = HashMap::new();
        // When each unit was last used, in rising order.
        let mut recency: Vec<usize> = Vec::new();
        for (now, iova) in addresses.iter().enumerate() {
            if now == addresses.len() / 2 {
                reuse = Self::default();
            }
            match last_use.insert(iova >> shift, now).and_then(|then| recency.binary_search(&then).ok()) {
                Some(index) => {
                    recency.remove(index);
                    *reuse.maps_by_distance.entry(recency.len() - index).or_default() += 1;
                }
                None => reuse.first_uses += 1,
            }
            recency.push(now);
        }
        reuse
    }

    /// Returns the distance at this percentile, or `None` if it lies among the distances that are not known.
    pub fn percentile(&self, rank: f64) -> Option<usize> {
        let total = (self.maps_by_distance.values().sum::<u64>() + self.first_uses) as f64;
        let mut seen = 0;
        let reaches = |(_, maps): &(&usize, &u64)| {
            seen += **maps;
            seen as f64 >= total * rank / 100.0
        };
        self.maps_by_distance.iter().find(reaches).map(|(distance, _)| *distance)
    }
}
