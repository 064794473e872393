//! Load generators that count requests: memcaslap, redis-benchmark, wrk and fio.

use iommu_lab_types::Metrics;
use iommu_lab_types::column::{LATENCY_MEAN_US, LATENCY_PERCENTILES, REQUESTS_PER_S};

use super::{after, last_object, metrics};

/// With `-S`: the last totals since its start.
pub fn memcaslap(output: &str) -> Option<Metrics> {
    // Time, operations, TPS, MiB a second, misses, then the least, most and mean latency.
    let totals = |heading: &str| {
        output.rmatch_indices(heading).find_map(|(at, _)| {
            let row = output[at..].lines().take(4).find_map(|line| line.strip_prefix("Global"))?;
            Some(row.split_whitespace().map_while(|cell| cell.parse().ok()).collect::<Vec<f64>>())
                .filter(|cells| cells.len() > 8)
        })
    };
    let (all, gets) = (totals("Total Statistics")?, totals("Get Statistics"));
    Some(metrics([
        (REQUESTS_PER_S, Some(all[2])),
        (LATENCY_MEAN_US, Some(all[7])),
        ("get_miss_pct", gets.map(|gets| 100.0 * gets[4] / gets[1])),
    ]))
}

/// With `-q`, from several at once: each one's last progress line for `test`, which is `SET` or `GET`.
pub fn redis_benchmark<'a>(outputs: impl IntoIterator<Item = &'a str>, test: &str) -> Option<Metrics> {
    let progress = |line: &str| {
        let rest = line.strip_prefix(test)?.strip_prefix(": rps=").filter(|rest| rest.ends_with(')'))?;
        let (rate, latency) = rest.split_once("avg_msec=")?;
        Some((after(rate, "overall:")?, after(latency, "overall:")? * 1e3))
    };
    let each: Vec<(f64, f64)> = outputs
        .into_iter()
        .map(|output| output.rsplit(['\r', '\n']).find_map(progress))
        .collect::<Option<_>>()?;
    let rate: f64 = each.iter().map(|(rate, _)| rate).sum();
    let latency = each.iter().map(|(rate, latency)| rate * latency).sum::<f64>() / rate;
    Some(metrics([(REQUESTS_PER_S, Some(rate)), (LATENCY_MEAN_US, Some(latency))]))
}

/// Makes wrk print what `wrk` reads, in units that do not change.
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

/// wrk counts error pages as requests, and exits with 0.
pub fn wrk(output: &str) -> Option<Result<Metrics, String>> {
    let report = last_object(output)?;
    let figure = |name: &str| report[name].as_f64();
    let (requests, refused, broken) = (figure("requests")?, figure("refused")?, figure("broken")?);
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
    Some(Ok(super::latency::without_thin_tail(metrics(totals.into_iter().chain(ranks)), requests)))
}

/// With JSON output and one reporting group. `way` is `read` or `write`.
pub fn fio(output: &str, way: &str) -> Option<Result<Metrics, String>> {
    let report = last_object(output)?;
    let (job, microseconds) = (&report["jobs"][0], |nanos: &serde_json::Value| Some(nanos.as_f64()? / 1e3));
    if let error @ 1.. = job["error"].as_u64()? {
        return Some(Err(format!("fio's requests failed with error {error}")));
    }
    let latency = &job[way]["clat_ns"];
    let totals = [
        (REQUESTS_PER_S, Some(job[way]["iops"].as_f64()?)),
        (LATENCY_MEAN_US, microseconds(&latency["mean"])),
    ];
    let ranks = LATENCY_PERCENTILES
        .map(|(rank, name)| (name, microseconds(&latency["percentile"][format!("{rank:.6}")])));
    Some(Ok(super::latency::without_thin_tail(
        metrics(totals.into_iter().chain(ranks)),
        job[way]["total_ios"].as_f64()?,
    )))
}
