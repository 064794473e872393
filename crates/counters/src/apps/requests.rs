//! Load generators that count requests: memcaslap, redis-benchmark, wrk and fio.

use iommu_lab_types::Metrics;
use iommu_lab_types::column::{GET_MISS_PCT, LATENCY_MEAN_US, LATENCY_PERCENTILES, REQUESTS_PER_S};

use super::{last_object, metrics, number_after};

/// Reads the last totals that `memcaslap -S` printed. They run from its start.
pub fn memcaslap(output: &str) -> Option<Metrics> {
    // Time, operations, TPS, MiB a second, misses, then the least, most and mean latency.
    let totals = |heading: &str| {
        output.rmatch_indices(heading).find_map(|(at, _)| {
            let row = output[at..].lines().take(4).find_map(|line| line.strip_prefix("Global"))?;
            Some(row.split_whitespace().map_while(|cell| cell.parse().ok()).collect::<Vec<f64>>())
                .filter(|cells| cells.len() > 8)
        })
    };
    let all = totals("Total Statistics")?;
    let gets = totals("Get Statistics");
    Some(metrics([
        (REQUESTS_PER_S, Some(all[2])),
        (LATENCY_MEAN_US, Some(all[7])),
        (GET_MISS_PCT, gets.map(|gets| 100.0 * gets[4] / gets[1])),
    ]))
}

/// Adds up the last progress lines of several `redis-benchmark -q`. `test` is `SET` or `GET`.
pub fn redis_benchmark<'a>(outputs: impl IntoIterator<Item = &'a str>, test: &str) -> Option<Metrics> {
    let progress = |line: &str| {
        let rest = line.strip_prefix(test)?.strip_prefix(": rps=").filter(|rest| rest.ends_with(')'))?;
        let (rate, latency) = rest.split_once("avg_msec=")?;
        Some((number_after(rate, "overall:")?, number_after(latency, "overall:")? * 1e3))
    };
    let each: Vec<(f64, f64)> = outputs
        .into_iter()
        .map(|output| output.rsplit(['\r', '\n']).find_map(progress))
        .collect::<Option<_>>()?;
    let rate: f64 = each.iter().map(|(rate, _)| rate).sum();
    let latency = each.iter().map(|(rate, latency)| rate * latency).sum::<f64>() / rate;
    Some(metrics([(REQUESTS_PER_S, Some(rate)), (LATENCY_MEAN_US, Some(latency))]))
}

/// A Lua script that makes wrk print what [`wrk`] reads, in units that do not change.
pub const WRK_SCRIPT: &str = r#"done = function(summary, latency)
  local errors = summary.errors
  io.write(string.format('{"us":%.0f,"requests":%.0f,"refused":%d,"broken":%d,"late":%d,"mean":%f', summary.duration,
    summary.requests, errors.status, errors.connect + errors.read + errors.write, errors.timeout,
    summary.requests > errors.timeout and latency.mean or 0))
  for _, rank in ipairs({50, 90, 99, 99.9, 99.99}) do
    io.write(string.format(',"%g":%.0f', rank, latency:percentile(rank)))
  end
  io.write('}\n')
end
"#;

/// Reads what that script printed. Error pages are a failure here, although wrk counts them as requests
/// and exits with 0.
pub fn wrk(output: &str) -> Option<Result<Metrics, String>> {
    let report = last_object(output)?;
    let figure = |name: &str| report[name].as_f64();
    let requests = figure("requests")?;
    let refused = figure("refused")?;
    let broken = figure("broken")?;
    if refused + broken > 0.0 {
        return Some(Err(format!(
            "of wrk's {requests} requests, {refused} got an error page and {broken} met a socket error"
        )));
    }
    let rate = (REQUESTS_PER_S, Some(requests * 1e6 / figure("us")?));
    // A request that took longer than wrk's timeout is in none of its latencies.
    if figure("late") > Some(0.0) {
        return Some(Ok(metrics([rate])));
    }
    let totals = [rate, (LATENCY_MEAN_US, figure("mean"))];
    let ranks = LATENCY_PERCENTILES.map(|(rank, name)| (name, figure(&rank.to_string())));
    Some(Ok(super::latency::without_unsampled_percentiles(
        metrics(totals.into_iter().chain(ranks)),
        requests,
    )))
}

/// Returns the bytes that fio's one reporting group has read since it started.
pub fn fio_read_bytes(output: &str) -> Option<u64> {
    last_object(output)?["jobs"][0]["read"]["io_bytes"].as_u64()
}

/// Reads fio's JSON for one reporting group. `operation` is `read` or `write`.
pub fn fio(output: &str, operation: &str) -> Option<Result<Metrics, String>> {
    let report = last_object(output)?;
    let job = &report["jobs"][0];
    let microseconds = |nanos: &serde_json::Value| Some(nanos.as_f64()? / 1e3);
    if let error @ 1.. = job["error"].as_u64()? {
        return Some(Err(format!("fio's requests failed with error {error}")));
    }
    // The whole latency has percentiles only if they were asked for. The other leaves the submission out.
    let has_whole_latency = job[operation]["lat_ns"]["percentile"].is_object();
    let latency = &job[operation][if has_whole_latency { "lat_ns" } else { "clat_ns" }];
    let totals = [
        (REQUESTS_PER_S, Some(job[operation]["iops"].as_f64()?)),
        (LATENCY_MEAN_US, microseconds(&latency["mean"])),
    ];
    let ranks = LATENCY_PERCENTILES
        .map(|(rank, name)| (name, microseconds(&latency["percentile"][format!("{rank:.6}")])));
    Some(Ok(super::latency::without_unsampled_percentiles(
        metrics(totals.into_iter().chain(ranks)),
        job[operation]["total_ios"].as_f64()?,
    )))
}
