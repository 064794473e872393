//! The closing reports of iperf2 and iperf3. Both can exit with 0 after a failure, so the text decides.

use std::collections::BTreeMap;

use iommu_lab_types::Seconds;
use itertools::Itertools;

use crate::CaptureError;

/// A whole run, as the side that wrote the report saw it.
#[derive(Debug, Clone, PartialEq)]
pub struct IperfReport {
    pub streams: usize,
    /// Only the CSV and JSON forms give this, since the text forms round it.
    pub bytes: Option<u64>,
    pub seconds: Seconds,
    pub bits_per_s: f64,
    /// For UDP in iperf3's JSON: the sender's rate, and the share of it that did not arrive.
    pub offered_bits_per_s: Option<f64>,
    pub loss_pct: Option<f64>,
    pub retransmits: Option<u64>,
    pub omitted_intervals: usize,
}

/// What iperf3 calls an error when its client is stopped by a signal. The byte counts still hold.
const CLIENT_STOPPED: &str = "the client has terminated";
/// Streams that end further apart than this did not run together, and their rates do not add up.
const COMMON_SPAN_S: f64 = 0.11;

/// Returns the error that either tool reported in `text`.
pub fn failure(text: &str) -> Option<CaptureError> {
    let is_error = |line: &&str| {
        let marks =
            ["connect failed", "bind failed", "listen failed", "ERROR:", "iperf3: error", "\"error\":"];
        marks.iter().any(|mark| line.contains(mark)) && !line.contains(CLIENT_STOPPED)
    };
    let line = text.lines().find(is_error)?;
    let cause = line.trim().trim_start_matches("\"error\":").trim().trim_matches('"');
    Some(CaptureError::ToolFailed { tool: "iperf", cause: cause.to_owned() })
}

/// Reads iperf2's text or CSV, or iperf3's text or JSON.
pub fn report(text: &str) -> Result<IperfReport, CaptureError> {
    if let Some(error) = failure(text) {
        return Err(error);
    }
    json(text).or_else(|| csv(text)).or_else(|| table(text)).ok_or(CaptureError::NoSamples("iperf"))
}

/// Reads iperf3's `-J`.
fn json(text: &str) -> Option<IperfReport> {
    // Read as a plain value, because releases before 3.14 repeat keys.
    let mut documents =
        serde_json::Deserializer::from_str(&text[text.find('{')?..]).into_iter::<serde_json::Value>();
    let root = documents.next()?.ok()?;
    let intervals = root["intervals"].as_array()?;
    let end = &root["end"];
    let sum = &end["sum"];
    let loss_pct = sum["lost_percent"].as_f64();
    // Older releases give UDP only a `sum`, which holds what the sender wrote.
    let (received, share) = match &end["sum_received"] {
        own if own.is_object() => (own, 1.0),
        _ => (sum, 1.0 - loss_pct.filter(|pct| (0.0..=100.0).contains(pct))? / 100.0),
    };
    Some(IperfReport {
        streams: end["streams"].as_array()?.len(),
        bytes: Some((received["bytes"].as_u64()? as f64 * share).round() as u64),
        seconds: Seconds(received["seconds"].as_f64()?),
        bits_per_s: received["bits_per_second"].as_f64()? * share,
        offered_bits_per_s: sum["bits_per_second"].as_f64().filter(|rate| *rate > 0.0),
        loss_pct,
        retransmits: end["sum_sent"]["retransmits"].as_u64(),
        omitted_intervals: intervals.iter().filter(|interval| interval["sum"]["omitted"] == true).count(),
    })
}

struct StreamRow {
    end: f64,
    bytes: u64,
    bits_per_s: f64,
}

/// Reads iperf2's `-y C`.
fn csv(text: &str) -> Option<IperfReport> {
    let whole_run = |line: &str| {
        let [_, _, local_port, _, peer_port, id, span, bytes, rate, ..] = line.split(',').collect_vec()[..]
        else {
            return None;
        };
        // Old releases add a sum row, with id -1.
        id.parse::<u32>().ok()?;
        let row = StreamRow {
            end: end_if_from_start(span)?,
            bytes: bytes.parse().ok()?,
            bits_per_s: rate.trim().parse().ok()?,
        };
        Some((format!("{local_port} {peer_port}"), row))
    };
    // A stream's first interval also starts at 0; its whole-run row comes later and replaces it.
    let streams: BTreeMap<String, StreamRow> = text.lines().filter_map(whole_run).collect();
    let (shortest, longest) = streams.values().map(|row| row.end).minmax().into_option()?;
    let bytes = streams.values().try_fold(0u64, |sum, row| sum.checked_add(row.bytes))?;
    // The span is printed to a tenth of a second, so the streams' own rates are finer where they hold.
    let bits_per_s = if longest - shortest < COMMON_SPAN_S {
        streams.values().map(|row| row.bits_per_s).sum()
    } else {
        bytes as f64 * 8.0 / longest
    };
    let seconds = Seconds(longest);
    Some(IperfReport {
        streams: streams.len(),
        bytes: Some(bytes),
        seconds,
        bits_per_s,
        offered_bits_per_s: None,
        loss_pct: None,
        retransmits: None,
        omitted_intervals: 0,
    })
}

/// A row of the text form that starts at 0, such as `[SUM] 0.00-2.00 sec 3.96 GBytes 17.0 Gbits/sec 5 sender`.
struct TableRow<'a> {
    stream: &'a str,
    end: f64,
    bits_per_s: f64,
    retransmits: Option<u64>,
}

impl<'a> TableRow<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (stream, rest) = line.trim().strip_prefix('[')?.split_once(']')?;
        let words = rest.split_whitespace().collect_vec();
        let [span, "sec", _, _, rate, unit, ref tail @ ..] = words[..] else { return None };
        let scale =
            ["bits/sec", "Kbits/sec", "Mbits/sec", "Gbits/sec"].iter().position(|known| *known == unit)?;
        let retransmits = match tail {
            [count, "sender"] => count.parse().ok(),
            _ => None,
        };
        let bits_per_s = rate.parse::<f64>().ok()? * 1000f64.powi(scale as i32);
        Some(Self { stream: stream.trim(), end: end_if_from_start(span)?, bits_per_s, retransmits })
    }
}

/// Reads either tool's text form. The last row that starts at 0 covers the whole run.
fn table(text: &str) -> Option<IperfReport> {
    let rows = text.lines().filter_map(TableRow::parse);
    let (sums, streams): (Vec<_>, Vec<_>) = rows.partition(|row| row.stream.starts_with("SUM"));
    let stream_count = streams.iter().map(|row| row.stream).unique().count();
    let totals = if stream_count == 1 { streams } else { sums };
    let whole_run = totals.last()?;
    Some(IperfReport {
        streams: stream_count,
        bytes: None,
        seconds: Seconds(whole_run.end),
        bits_per_s: whole_run.bits_per_s,
        offered_bits_per_s: None,
        loss_pct: None,
        retransmits: totals.iter().find_map(|row| row.retransmits),
        omitted_intervals: 0,
    })
}

/// Returns the end of a span such as `0.0-2.0`, if it starts at 0.
fn end_if_from_start(span: &str) -> Option<f64> {
    let (start, end) = span.split_once('-')?;
    (start.parse::<f64>().ok()? == 0.0).then_some(end.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_of_streams_that_did_not_run_together_are_not_added() {
        let rows = "19700101000000,10.0.0.1,5201,10.0.0.2,40001,1,0.0-0.0,1000000,389000000000\n\
                    19700101000000,10.0.0.1,5201,10.0.0.2,40002,2,0.0-2.0,1000000,4000000\n\
                    19700101000000,10.0.0.1,5201,10.0.0.2,0,-1,0.0-2.0,2000000,8000000\n";
        let report = report(rows).unwrap();
        assert_eq!((report.streams, report.bytes, report.bits_per_s), (2, Some(2_000_000), 8e6));
    }

    #[test]
    fn the_senders_udp_rate_is_not_taken_for_throughput() {
        let sum =
            r#""sum": {"seconds": 10, "bytes": 12500000000, "bits_per_second": 1e10, "lost_percent": 35}"#;
        let report = report(&format!(r#"{{"intervals": [], "end": {{"streams": [{{}}], {sum}}}}}"#)).unwrap();
        assert_eq!(
            (report.bits_per_s, report.offered_bits_per_s, report.loss_pct),
            (6.5e9, Some(1e10), Some(35.0))
        );
    }

    #[test]
    fn an_error_member_is_a_failure_unless_it_only_says_that_the_client_was_stopped() {
        let error = report("{\n\t\"error\":\t\"unable to connect to server\"\n}").unwrap_err();
        assert_eq!(error.to_string(), "iperf failed: unable to connect to server");
        assert!(failure("\t\"error\":\t\"the client has terminated\"").is_none());
    }
}
