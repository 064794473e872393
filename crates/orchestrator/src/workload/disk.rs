//! fio on the DUT, reading its own disk at random.

use iommu_lab_counters::apps::requests;
use iommu_lab_types::column::{BLOCK_BYTES, FLOWS, QUEUE_DEPTH};
use iommu_lab_types::{Metrics, Role};
use itertools::Itertools;

use super::storage::{FIO, FIO_OPTIONS};
use super::{Goodput, Load, Side, Tool, Workload, WorkloadContext, WorkloadPlan, require_requests, stdout};
use crate::host::JobOutput;

/// With `--readonly`, fio opens the disk for reading alone and refuses any job that would write. Only numbers
/// from the experiment reach its command line.
const READING: &str = "--readonly --rw=randread --invalidate=0 --randrepeat=0 --lat_percentiles=1";

pub struct DiskReads;

impl Workload for DiskReads {
    fn hosts(&self) -> &'static [Role] {
        &[Role::Dut]
    }

    fn all_tools(&self) -> &'static [Tool] {
        &[FIO]
    }

    fn numeric_factors(&self) -> &'static [&'static str] {
        &[FLOWS, BLOCK_BYTES, QUEUE_DEPTH]
    }

    fn has_known_protocol(&self) -> bool {
        false
    }

    fn pins_its_threads(&self) -> bool {
        true
    }

    fn listener(&self) -> Option<Role> {
        None
    }

    fn plan(&self, context: &WorkloadContext<'_>) -> Result<WorkloadPlan, String> {
        let WorkloadContext { load, dut, .. } = context;
        let disk = dut.host.machine.tested_disk().ok_or("the testbed file names no `disk`")?;
        let [jobs, block, depth] = [FLOWS, BLOCK_BYTES, QUEUE_DEPTH].map(|factor| load.number(factor));
        if !block.is_multiple_of(disk.block_bytes) || u64::from(block) > disk.bytes {
            return Err(format!(
                "{BLOCK_BYTES}={block}: {} takes multiples of {}, and has {} bytes",
                disk.name, disk.block_bytes, disk.bytes
            ));
        } else if !disk.is_counted {
            return Err(format!(
                "the kernel does not count the requests of {}; run there `echo 1 | sudo tee {}/queue/iostats`",
                disk.name, disk.counted_at
            ));
        }
        // Each job keeps to a CPU of its own while there are enough, those next to the disk first.
        let preferred = dut.confined_to.as_ref().unwrap_or(&disk.pci.local_cpus);
        let cpus = preferred.iter().chain(dut.cpus()).unique().take(jobs as usize).join(",");
        let line = format!(
            "fio --name=local {READING} --filename={} --bs={block} --iodepth={depth} --numjobs={jobs} --cpus_allowed={cpus} \
             --runtime={} {FIO_OPTIONS}",
            disk.file(),
            context.limit.as_secs()
        );
        let fio = context.program(Role::Dut, Side::Meter, 0, &line);
        Ok(WorkloadPlan {
            programs: vec![fio.ready_when_it_prints("\"jobs\"").stopped_by_sigint()],
            goodput: Goodput::DiskReads(block),
            ..WorkloadPlan::default()
        })
    }

    fn figures(&self, _: &Load, meters: &[JobOutput]) -> Result<Metrics, String> {
        require_requests("fio", requests::fio(stdout(meters), "read").transpose()?)
    }
}
