//! Round trips, by sockperf, netperf and ping.

use iommu_lab_types::Metrics;
use iommu_lab_types::column::{LATENCY_MEAN_US, LATENCY_PERCENTILES, REQUESTS_PER_S};
use itertools::Itertools;

use super::{metrics, number_after};

/// The output selectors for netperf's `-k`, which [`netperf`] reads.
pub const NETPERF_KEYS: &str =
    "TRANSACTION_RATE,ELAPSED_TIME,MEAN_LATENCY,P50_LATENCY,P90_LATENCY,P99_LATENCY";

/// Drops each percentile that has no sample beyond it, which would only be the maximum under another name.
pub(super) fn without_unsampled_percentiles(mut figures: Metrics, samples: f64) -> Metrics {
    for (rank, name) in LATENCY_PERCENTILES {
        if samples * (100.0 - rank) / 100.0 < 1.0 - 1e-9 {
            figures.shift_remove(name);
        }
    }
    figures
}

/// Reads `sockperf ping-pong --full-rtt`. Without that option its times are halves, and none is read.
pub fn sockperf(output: &str) -> Option<Metrics> {
    let valid = output.lines().find(|line| line.contains("[Valid Duration]"))?;
    let answered = number_after(valid, "ReceivedMessages=")?;
    let totals = [
        (REQUESTS_PER_S, Some(answered / number_after(valid, "RunTime=")?)),
        (LATENCY_MEAN_US, Some(number_after(output, "Summary: Round trip is")?)),
    ];
    let ranks = LATENCY_PERCENTILES
        .map(|(rank, name)| (name, number_after(output, &format!("percentile {rank:.3} ="))));
    Some(without_unsampled_percentiles(metrics(totals.into_iter().chain(ranks)), answered))
}

/// Reads netperf's output, which has no percentile above the 99th.
pub fn netperf(output: &str) -> Option<Metrics> {
    let rate = number_after(output, "TRANSACTION_RATE=")?;
    let totals = [(REQUESTS_PER_S, Some(rate)), (LATENCY_MEAN_US, number_after(output, "MEAN_LATENCY="))];
    let ranks =
        LATENCY_PERCENTILES.map(|(rank, name)| (name, number_after(output, &format!("P{rank}_LATENCY="))));
    Some(without_unsampled_percentiles(
        metrics(totals.into_iter().chain(ranks)),
        rate * number_after(output, "ELAPSED_TIME=")?,
    ))
}

/// Reads ping's output. A forwarder sends back the request and then the reply, so each ping goes round twice.
pub fn reflected_ping(output: &str) -> Option<Metrics> {
    let answers = output.lines().filter(|line| line.ends_with(" ms"));
    let trips = answers
        .filter_map(|line| Some(number_after(line, " time=")? * 1e3 / 2.0))
        .sorted_by(f64::total_cmp)
        .collect_vec();
    if trips.is_empty() {
        return None;
    }
    let count = trips.len() as f64;
    let at =
        |rank: f64| trips.get(((count * rank / 100.0 - 1e-9).ceil() as usize).saturating_sub(1)).copied();
    let ranks = LATENCY_PERCENTILES.map(|(rank, name)| (name, at(rank)));
    let mean = (LATENCY_MEAN_US, Some(trips.iter().sum::<f64>() / count));
    Some(without_unsampled_percentiles(metrics([mean].into_iter().chain(ranks)), count))
}
