//! The figures for each request of a disk, and the check that those requests were all ours.

use iommu_lab_counters::apps::requests;
use iommu_lab_types::{Metrics, column};

use super::setup::GoodputSource;
use super::{ParsedTrial, Rejection};

/// Adds the figures of the window to fio's, if the trial is of a disk.
pub(super) fn add_figures(trial: &ParsedTrial<'_>, of_fio: &mut Metrics) -> Result<(), Rejection> {
    let GoodputSource::DiskReads { bytes, may_be_shared } = trial.setup.traffic.goodput else {
        return Ok(());
    };
    let dut = trial.window.whole().dut;
    let (Some(counts), Some(window)) = (dut.nic_counts(), dut.length()) else { return Ok(()) };
    // fio starts before the window opens and stops after it has closed, so it has read at least as much.
    let read_by_fio = trial.outputs.meters.first().and_then(|fio| requests::fio_read_bytes(&fio.stdout));
    let has_other_users = counts.tx_bytes > 0 || read_by_fio.is_some_and(|read| counts.rx_bytes > read);
    if has_other_users && !may_be_shared {
        let reason = "something else used the disk during the window; keep other programs off it";
        return Err(Rejection::Disturbed(reason.into()));
    }
    // The disk's count covers the window alone. If others add to it, fio's own is the better one.
    if !may_be_shared {
        of_fio.insert(column::REQUESTS_PER_S.into(), counts.rx_bytes as f64 / f64::from(bytes) / window.0);
    }
    if let (Some(busy_cpus), Some(&per_s)) = (dut.busy_cores(), of_fio.get(column::REQUESTS_PER_S)) {
        of_fio.insert(column::CPU_PER_REQUEST_US.into(), busy_cpus * 1e6 / per_s);
    }
    Ok(())
}
