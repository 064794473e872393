//! CPU at equal work. Two modes can deliver the same rate while one takes twice the CPU, and a slower mode can
//! look cheaper only because it does less.

use iommu_lab_types::{Value, WorkloadName, column};
use itertools::Itertools;

use crate::table::Table;
use crate::{Dataset, Result};

/// Returns the dataset's table and the names of its metrics, with those that follow for each run added.
pub(super) fn added_to(dataset: &Dataset) -> Result<(Table, Vec<String>)> {
    let rows = &dataset.table;
    let [busy, load, cores, gbps, requests, bulk_flows, workload, packet_bytes] = [
        column::CPU_BUSY_CORES,
        column::CPU_PCT,
        column::CORES,
        column::THROUGHPUT_GBPS,
        column::REQUESTS_PER_S,
        column::BULK_FLOWS,
        column::WORKLOAD,
        column::PACKET_BYTES,
    ]
    .map(|name| rows.column(name));
    // The two ways to count the cores differ in the CPUs that they cover, so one table never mixes them.
    let has_busy_cores = rows.has(column::CPU_BUSY_CORES);
    let busy_cores = |row| {
        if has_busy_cores { busy.number(row) } else { Some(load.number(row)? / 100.0 * cores.number(row)?) }
    };
    let is_polling = |row| match workload.text(row) {
        Some(name) => name.parse().is_ok_and(WorkloadName::forwards_frames),
        None => packet_bytes.is_filled(row),
    };
    // Without bulk flows, a workload that waits for each reply measures latency, and its CPUs mostly wait.
    let is_working = |row| !is_polling(row) && bulk_flows.number(row) != Some(0.0);

    let mut table = rows.clone();
    let mut metrics = dataset.metrics.clone();
    let mut add = |name: &str, figure: &dyn Fn(usize) -> Option<f64>| -> Result<bool> {
        if !table.has(name) {
            let cell =
                |row| figure(row).filter(|figure| figure.is_finite() && is_working(row)).map(Value::Float);
            table.set_column(name, &(0..rows.height()).map(cell).collect_vec())?;
            if table.has(name) && !metrics.iter().any(|metric| metric == name) {
                metrics.push(name.to_owned());
            }
        }
        Ok(table.has(name))
    };
    add(column::CPU_PER_REQUEST_US, &|row| {
        if bulk_flows.is_filled(row) { None } else { Some(busy_cores(row)? * 1e6 / requests.number(row)?) }
    })?;
    let has_cores =
        add(column::CPU_CORES_PER_100_GBPS, &|row| Some(busy_cores(row)? * 100.0 / gbps.number(row)?))?;
    // A share of the CPUs says little where their number may differ between the rows.
    let may_differ = [column::SMT, column::NUMA, column::CPU]
        .into_iter()
        .any(|name| !rows.values(name).flatten().all_equal());
    if !has_cores && !may_differ {
        add(column::CPU_PCT_PER_100_GBPS, &|row| Some(load.number(row)? * 100.0 / gbps.number(row)?))?;
    }
    Ok((table, metrics))
}
