//! Refuses figures that cannot be what their column's name says.

use iommu_lab_types::catalogue::{METRICS, Plausible, Unit};
use iommu_lab_types::{Status, column};
use itertools::{Itertools, izip};

use super::RowError;
use super::header::Header;
use crate::table::Table;

/// More than a server's NICs carry, in both directions together.
const MAX_GBPS: f64 = 4000.0;
/// The multiple of a link's speed that it carries in both directions, and a little for rounding.
const MAX_LINK_MULTIPLE: f64 = 2.05;
/// Tools round, and sample at slightly different moments.
const SLACK_PCT: f64 = 2.0;
/// Words of a heading that name a rate in another unit than Gbps.
const OTHER_RATES: [&str; 14] = [
    "bps", "kbps", "mbps", "kbit", "mbit", "mbits", "kb", "mb", "mib", "gib", "gibps", "pps", "kpps", "mpps",
];
/// Words of a heading that name a time in another unit than microseconds.
const OTHER_TIMES: [&str; 7] = ["ns", "nsec", "ms", "msec", "s", "sec", "seconds"];
const NEGATIVE: &str = "it may be a difference, or mark a failed run; leave such a cell empty";

/// Refuses a column that would be read in another unit than its own heading names.
pub(super) fn check_units(header: &Header) -> Result<(), String> {
    for (ours, theirs, heading) in izip!(&header.names, &header.original_names, &header.headings) {
        // What is left of the heading can name another unit, as `µs` becomes `s`.
        if heading.contains(char::REPLACEMENT_CHARACTER) {
            return Err(format!(
                "the heading `{heading:.80}` has a character that is not UTF-8; save the file as UTF-8, or write `us` for `µs`"
            ));
        }
        let (unit, other_units) = match Unit::from_ending(ours) {
            Some(Unit::Gbps) if names_bytes(heading) => {
                return Err(format!(
                    "`{heading:.80}` is in bytes by its name, and iommu-lab converts no unit; convert it to Gbit/s and call it `{ours}`"
                ));
            }
            Some(Unit::Gbps) => ("Gbit/s", &OTHER_RATES[..]),
            Some(Unit::Microseconds) => ("µs", &OTHER_TIMES[..]),
            _ => continue,
        };
        if ours != theirs
            && let Some(other) = theirs.split('_').find(|word| other_units.contains(word))
        {
            return Err(format!(
                "`{theirs}` is in {other} by its name, and --column converts no unit; convert it to {unit} and call it `{ours}`"
            ));
        }
    }
    Ok(())
}

/// A capital B is a byte, unless the whole unit is in capitals, as `GBPS` is.
fn names_bytes(heading: &str) -> bool {
    let is_bytes = |word: &str| {
        word.ends_with("Bps")
            || ["GB", "GBs"].contains(&word)
            || word.to_lowercase().trim_end_matches('s').ends_with("byte")
    };
    heading.split(|c: char| !c.is_alphabetic()).any(is_bytes)
}

/// Returns the first `ok` row with a figure beyond what the catalogue allows for its metric.
///
/// In a table of iommu-lab's own only the rates are checked, which show what a spreadsheet has done to it.
/// Its other figures are as they were measured, however odd.
pub(super) fn first_implausible(table: &Table, is_our_table: bool) -> Option<RowError> {
    let checked =
        METRICS.iter().filter_map(|metric| Some((metric.name, metric.plausible?, table.column(metric.name))));
    let checked =
        checked.filter(|(_, limits, _)| !is_our_table || *limits == Plausible::LinkRate).collect_vec();
    let [statuses, links, mean_loads, busiest_loads] =
        [column::STATUS, column::LINK_GBPS, column::CPU_PCT, column::CPU_MAX_CORE_PCT]
            .map(|name| table.column(name));
    let problem_in = |row: usize| {
        let link_gbps = links.number(row).filter(|gbps| *gbps > 0.0);
        for (name, limits, cells) in &checked {
            let Some(figure) = cells.number(row) else { continue };
            let cause = if is_our_table {
                cause_in_our_table(figure, link_gbps)
            } else {
                likely_cause(name, *limits, figure, link_gbps)
            };
            if let Some(cause) = cause {
                return Some(format!("`{name}` cannot be {figure}: {cause}"));
            }
        }
        match (mean_loads.number(row), busiest_loads.number(row)) {
            (Some(mean), Some(busiest)) if !is_our_table && mean > busiest + SLACK_PCT => Some(format!(
                "`{}` cannot be {mean}: the busiest core has {busiest}, so the two may be swapped",
                column::CPU_PCT
            )),
            _ => None,
        }
    };
    let is_ok = |row: &usize| statuses.text(*row).is_some_and(|name| name.parse() == Ok(Status::Ok));
    (0..table.height()).filter(is_ok).find_map(|row| Some((row, problem_in(row)?)))
}

/// A simulated link can be faster than any real one.
fn cause_in_our_table(gbps: f64, link_gbps: Option<f64>) -> Option<String> {
    let max_gbps = link_gbps.map_or(MAX_GBPS, |link| MAX_GBPS.max(link * MAX_LINK_MULTIPLE));
    (gbps > max_gbps)
        .then(|| "a spreadsheet may have taken its decimal point for a thousands separator".into())
}

/// Returns `None` if the figure is plausible.
fn likely_cause(name: &str, limits: Plausible, figure: f64, link_gbps: Option<f64>) -> Option<String> {
    let is_over_100_pct = figure > 100.0 + SLACK_PCT;
    let cause = match limits {
        Plausible::LinkRate if figure > MAX_GBPS => match figure {
            ..1e6 => "it may be in Mbit/s; if so, divide the column by 1000",
            ..1e8 => "it may be in kbit/s or packets a second; convert the column to Gbit/s",
            _ => "it may be in bit/s or bytes a second; convert the column to Gbit/s",
        },
        Plausible::LinkRate if figure < 0.0 && name == column::THROUGHPUT_GBPS => NEGATIVE,
        Plausible::LinkRate => {
            let link = link_gbps.filter(|link| figure > link * MAX_LINK_MULTIPLE)?;
            return Some(format!("the link has {link} Gbps, so it may be in Mbit/s"));
        }
        Plausible::CountUpTo(_) | Plausible::CpuLoad | Plausible::Duration if figure < 0.0 => NEGATIVE,
        Plausible::CountUpTo(max) if figure > max => {
            "it may be a count for each second or each run; divide it by the traffic"
        }
        Plausible::CpuLoad if is_over_100_pct => {
            "it may be a sum over the cores, as top prints; divide it by their number"
        }
        Plausible::ShareOfPackets if is_over_100_pct => {
            "it may be a count of packets; give it in percent of all packets"
        }
        _ => return None,
    };
    Some(cause.into())
}
