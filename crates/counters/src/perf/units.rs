//! Combines events into the rates of each IOMMU.

use std::collections::HashMap;

use indexmap::IndexMap;
use iommu_lab_types::{ByteRate, EventRate};
use itertools::Itertools;

use super::EventTotal;
use super::events::{Meaning, classify, is_filtered};
use crate::rates::{SAMPLING_SLACK, walk_reads};
use crate::{IommuRates, MSource};

/// The share of a unit's lookups that other devices may have before its counts stop being one device's.
const TOLERATED_FOREIGN_SHARE: f64 = 0.02;

/// One IOMMU.
#[derive(Debug)]
pub struct Unit {
    /// The name of its PMU, which follows that of its socket where counts are per socket.
    pub name: String,
    pub rates: IommuRates,
    /// Whether the lookups of one device were counted beside those of all, so that `rates` holds
    /// nothing to which other devices added.
    pub excludes_other_devices: bool,
}

/// Rates by meaning. An event that was asked for and gave no rate is `None`.
type Rates = HashMap<Meaning, Option<f64>>;

#[derive(Default)]
struct UnitEvents {
    of_all_devices: Rates,
    of_one_device: Rates,
}

pub(super) fn group_by_unit(events: &[EventTotal], warnings: &mut Vec<String>) -> Vec<Unit> {
    let mut units: IndexMap<String, UnitEvents> = IndexMap::new();
    for total in events {
        let event = &total.event;
        let (pmu, Some(meaning)) = classify(event) else { continue };
        if total.count.is_none() {
            warnings.push(format!("perf did not count `{event}`"));
        } else if total.is_implausible {
            warnings.push(format!("`{event}` is implausible, at more than 1e10 a second, and was left out"));
        }
        let rate = total.per_s.filter(|_| !total.is_implausible);
        let name = total.scope.iter().cloned().chain([pmu.unwrap_or_else(|| "all PMUs".into())]).join("/");
        let unit = units.entry(name).or_default();
        let rates = if is_filtered(event) { &mut unit.of_one_device } else { &mut unit.of_all_devices };
        let rate = match rates.get(&meaning) {
            None => rate,
            Some(earlier) if meaning.adds_up() => earlier.zip(rate).map(|(earlier, rate)| earlier + rate),
            Some(_) => {
                warnings
                    .push(format!("`{event}` counts what another event of its PMU does; neither is used"));
                None
            }
        };
        rates.insert(meaning, rate);
    }
    units.into_iter().map(|(name, events)| events.into_unit(name, warnings)).collect()
}

impl UnitEvents {
    fn into_unit(self, name: String, warnings: &mut Vec<String>) -> Unit {
        let mut all = combine(&self.of_all_devices);
        let one = combine(&self.of_one_device);
        // A filter that lets nothing through says no more than that it does not work.
        let foreign_share =
            one.lookups.zip(all.lookups).filter(|(one, _)| one.0 > 0.0).map(|(one, all)| 1.0 - one.0 / all.0);
        if let Some(share) = foreign_share.filter(|share| *share > TOLERATED_FOREIGN_SHARE) {
            warnings.push(format!(
                "other devices made {:.0}% of the lookups at {name}, so what was counted for the whole unit is left out; idle them, or move the NIC to another slot",
                share * 100.0
            ));
            all = IommuRates::default();
        }
        let walk_reads = one.walk_reads.or(all.walk_reads);
        let rates = if one.misses.is_some() { one } else { all };
        Unit {
            name,
            rates: IommuRates { walk_reads, ..rates },
            excludes_other_devices: foreign_share.is_some(),
        }
    }
}

fn combine(rates: &Rates) -> IommuRates {
    use Meaning::*;
    let rate = |meaning| rates.get(&meaning).copied().flatten();
    let misses = rate(Misses)
        .or_else(|| Some(capped_misses(rate(PteMisses)?, rate(Lookups))))
        .or_else(|| Some(rate(Lookups)? - rate(Hits)?));
    let hits = rate(Hits).or(rate(PteHits));
    let levels = [misses, rate(LevelMisses(1)), rate(LevelMisses(2)), rate(LevelMisses(3))];
    let unvalidated = || Some((EventRate(rate(UnvalidatedWalkReads)?), MSource::HardwareReadsUnvalidated));
    IommuRates {
        lookups: rate(Lookups).or_else(|| Some(hits? + misses?)).map(EventRate),
        misses: misses.map(EventRate),
        walk_reads: walk_reads(rate(WalkReads), levels).or_else(unvalidated),
        level_misses: [1, 2, 3].map(|level| rate(LevelMisses(level)).map(EventRate)),
        inbound_write: rate(InboundWriteWords).map(|words| ByteRate(words * 4.0)),
        inbound_read: rate(InboundReadWords).map(|words| ByteRate(words * 4.0)),
    }
}

/// Caps the misses, since a translation misses once at most. A larger excess than sampling explains is
/// kept, to be refused.
fn capped_misses(misses: f64, translations: Option<f64>) -> f64 {
    match translations {
        Some(translations) if misses <= translations * SAMPLING_SLACK => misses.min(translations),
        _ => misses,
    }
}
