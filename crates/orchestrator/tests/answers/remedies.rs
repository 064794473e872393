//! What a report says when today's kernel already has a paper's remedy.

use super::*;

/// Returns the report of a run in which strict mode gives `strict_gbps` against 100, with these further cells.
fn report(strict_gbps: f64, columns: &str, cells: &str) -> String {
    let empty = ",".repeat(columns.matches(',').count());
    let rows = [-0.1, 0.0, 0.1]
        .map(|noise| format!("off,{},{empty}\nstrict,{},{cells}\n", 100.0 + noise, strict_gbps + noise));
    let desk = Desk::with(&[("run.csv", &format!("iommu,throughput_gbps,{columns}\n{}", rows.concat()))]);
    desk.report("run.csv").stdout
}

#[test]
fn no_effect_is_put_down_to_a_remedy_only_where_one_was_seen() {
    let (kept, hint) = ("keeps its receive pages mapped", "one of the three remedies");
    for (strict_gbps, columns, cells, expected) in [
        (99.5, "rx_mapping,invalidation_hint", "kept,true", [true, true]),
        (99.5, "rx_mapping,invalidation_hint", "once,true", [false, true]),
        (99.5, "rx_mapping,invalidation_hint", "partly,false", [false, false]),
        (70.0, "rx_mapping,invalidation_hint", "kept,true", [false, false]),
        (99.5, "maps_per_packet", "0.03", [true, false]),
        (99.5, "maps_per_packet,rx_mapping", "1.0,kept", [false, false]),
    ] {
        let page = report(strict_gbps, columns, cells);
        assert_eq!([kept, hint].map(|words| page.contains(words)), expected, "{strict_gbps} {cells}");
    }
}
