//! Refuses figures that cannot be what their column's name says.

use iommu_lab_types::{Status, column};
use itertools::izip;

use super::header::Header;
use crate::dataset::Row;

/// More than a server's NICs carry, in both directions together.
const MOST_GBPS: f64 = 4000.0;
/// Both directions, and a little for rounding.
const MOST_OF_A_LINK: f64 = 2.05;
/// Each lies far above what a miss for every descriptor and frame would give.
const MOST_COUNTS: [(&str, f64); 3] =
    [(column::MEM_READS_PER_PAGE, 1e5), (column::MISSES_PER_PAGE, 1e5), (column::MISSES_PER_MIB, 1e6)];
const LOADS: [&str; 3] = [column::CPU_PCT, column::CPU_MAX_CORE_PCT, column::GENERATOR_CPU_MAX_CORE_PCT];
const SHARES: [&str; 2] = [column::DROP_PCT, column::LOSS_PCT];
/// Tools round, and sample at slightly different moments.
const SLACK_PCT: f64 = 2.0;
/// Words of a heading that name a rate in another unit than Gbps.
const OTHER_RATES: [&str; 14] = [
    "bps", "kbps", "mbps", "kbit", "mbit", "mbits", "kb", "mb", "mib", "gib", "gibps", "pps", "kpps", "mpps",
];
/// Words of a heading that name a time in another unit than microseconds.
const OTHER_TIMES: [&str; 7] = ["ns", "nsec", "ms", "msec", "s", "sec", "seconds"];

/// Refuses a column that would be read in another unit than its own heading names.
pub(super) fn check_units(header: &Header) -> Result<(), String> {
    for (ours, theirs, heading) in izip!(&header.names, &header.written, &header.headings) {
        // What is left of the heading can name another unit, as `µs` becomes `s`.
        if heading.contains(char::REPLACEMENT_CHARACTER) {
            return Err(format!(
                "the heading `{heading:.80}` has a character that is not UTF-8; save the file as UTF-8, or write `us` for `µs`"
            ));
        }
        let (unit, others) = match ours.rsplit_once('_') {
            Some((_, "gbps")) => ("Gbit/s", &OTHER_RATES[..]),
            Some((_, "us")) => ("µs", &OTHER_TIMES[..]),
            _ => continue,
        };
        if ours.ends_with("_gbps") && names_bytes(heading) {
            return Err(format!(
                "`{heading:.80}` is in bytes by its name, and iommu-lab converts no unit; convert it to Gbit/s and call it `{ours}`"
            ));
        }
        if let Some(other) = theirs.split('_').find(|word| others.contains(word)).filter(|_| ours != theirs) {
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

/// In a table of iommu-lab's own only the throughput is checked, which shows what a spreadsheet has done
/// to it. Its other figures are as they were measured, however odd.
pub(super) fn check(row: &Row, is_ours: bool) -> Result<(), String> {
    if row.status != Status::Ok {
        return Ok(());
    }
    let refuse = |name: &str, figure: f64, cause: &str| Err(format!("`{name}` cannot be {figure}: {cause}"));
    let link = row.number(column::LINK_GBPS).filter(|gbps| *gbps > 0.0);
    for name in [column::THROUGHPUT_GBPS, column::OFFERED_GBPS] {
        let Some(gbps) = row.number(name) else { continue };
        if gbps > MOST_GBPS && !link.is_some_and(|link| is_ours && gbps <= link * MOST_OF_A_LINK) {
            let cause = match gbps {
                _ if is_ours => "a spreadsheet may have taken its decimal point for a thousands separator",
                ..1e6 => "it may be in Mbit/s; if so, divide the column by 1000",
                ..1e8 => "it may be in kbit/s or packets a second; convert the column to Gbit/s",
                _ => "it may be in bit/s or bytes a second; convert the column to Gbit/s",
            };
            return refuse(name, gbps, cause);
        }
        if let Some(link) = link.filter(|link| !is_ours && gbps > link * MOST_OF_A_LINK) {
            return refuse(name, gbps, &format!("the link has {link} Gbps, so it may be in Mbit/s"));
        }
    }
    if is_ours {
        return Ok(());
    }
    let figures = |names: &[&'static str]| -> Vec<(&str, f64)> {
        names.iter().filter_map(|name| Some((*name, row.number(name)?))).collect()
    };
    let counts = MOST_COUNTS.map(|(name, _)| name);
    let unsigned = figures(&[&[column::THROUGHPUT_GBPS][..], &counts, &LOADS].concat());
    if let Some((name, figure)) = unsigned.into_iter().find(|(_, figure)| *figure < 0.0) {
        return refuse(name, figure, "it may be a difference, or mark a failed run; leave such a cell empty");
    }
    for (name, most) in MOST_COUNTS {
        if let Some(count) = row.number(name).filter(|count| *count > most) {
            return refuse(
                name,
                count,
                "it may be a count for each second or each run; divide it by the traffic",
            );
        }
    }
    let over_100 = |names| figures(names).into_iter().find(|(_, pct)| *pct > 100.0 + SLACK_PCT);
    if let Some((name, pct)) = over_100(&LOADS) {
        return refuse(name, pct, "it may be a sum over the cores, as top prints; divide it by their number");
    }
    if let Some((name, pct)) = over_100(&SHARES) {
        return refuse(name, pct, "it may be a count of packets; give it in percent of all packets");
    }
    match (row.number(column::CPU_PCT), row.number(column::CPU_MAX_CORE_PCT)) {
        (Some(mean), Some(busiest)) if mean > busiest + SLACK_PCT => refuse(
            column::CPU_PCT,
            mean,
            &format!("the busiest core has {busiest}, so the two may be swapped"),
        ),
        _ => Ok(()),
    }
}
