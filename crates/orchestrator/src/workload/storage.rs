//! fio on the DUT, over NVMe/TCP to the generator's kernel.

use iommu_lab_counters::apps::requests;
use iommu_lab_types::column::{self, BLOCK_BYTES, FLOWS, QUEUE_DEPTH};
use iommu_lab_types::{Direction, Metrics, Role};

use super::{
    HostWideChanges, Load, RequestShape, Side, Tool, Workload, WorkloadContext, WorkloadPlan,
    require_requests, stdout,
};
use crate::host::{JobOutput, Knob};

/// Python's Fiona has a program of the same name.
pub const FIO: Tool = Tool::named("fio").known_by("--version", "fio-");
/// Direct requests until it is stopped, one job to a CPU, and one report for all of them each second.
pub(super) const FIO_OPTIONS: &str = "--cpus_allowed_policy=split --ioengine=libaio --direct=1 --thread --norandommap \
    --group_reporting --time_based --allow_file_create=0 --output-format=json --status-interval=1 \
    --percentile_list=50:90:99:99.9:99.99";
const SECTOR_BYTES: u32 = 512;
/// The most that NVMe/TCP's headers add to a block.
const HEADER_BYTES: u32 = 128;
/// The most queues that the kernel's target grants.
const MAX_QUEUES: usize = 128;

pub struct Fio;

fn operation(load: &Load) -> &'static str {
    if load.direction == Direction::Rx { "read" } else { "write" }
}

impl Workload for Fio {
    fn all_tools(&self) -> &'static [Tool] {
        &[FIO]
    }

    fn uses_tool(&self, _: Tool, _: &Load, role: Role) -> bool {
        role == Role::Dut
    }

    fn numeric_factors(&self) -> &'static [&'static str] {
        &[FLOWS, BLOCK_BYTES, QUEUE_DEPTH]
    }

    fn takes(&self, _: &Load, factor: &str) -> bool {
        factor == column::DIRECTION
    }

    fn listener(&self) -> Option<Role> {
        Some(Role::Generator)
    }

    fn host_wide_changes(&self) -> HostWideChanges {
        HostWideChanges::Always
    }

    fn plan(&self, context: &WorkloadContext<'_>) -> Result<WorkloadPlan, String> {
        let WorkloadContext { load, port, dut, .. } = context;
        let [flows, block, depth] = [FLOWS, BLOCK_BYTES, QUEUE_DEPTH].map(|factor| load.number(factor));
        let cpus = dut.cpus().len() as u32;
        if load.direction == Direction::Both {
            return Err("direction=both: fio reads with rx, and writes with tx".into());
        } else if !block.is_multiple_of(SECTOR_BYTES) {
            return Err(format!("{BLOCK_BYTES}={block}: a disk takes multiples of {SECTOR_BYTES}"));
        } else if flows > cpus {
            return Err(format!(
                "flows={flows}: NVMe has one queue for each CPU, and the workload has {cpus}"
            ));
        }
        // The kernel gives each CPU a queue, so a job that keeps to a CPU of its own is a flow of its own.
        let own_cpus = itertools::join(dut.cpus().iter().take(flows as usize), ",");
        let queues = dut.host.machine.online_cpus.len().min(MAX_QUEUES);
        let client = format!(
            "fio --name=remote --rw=rand{} --bs={block} --iodepth={depth} --numjobs={flows} --cpus_allowed={own_cpus} \
             --runtime={} {FIO_OPTIONS}",
            operation(load),
            context.limit.as_secs()
        );
        let client = context
            .program(Role::Dut, Side::Meter, *port, &client)
            .ready_when_it_prints("\"jobs\"")
            .stopped_by_sigint();
        let target = format!("{} {port}", context.generator.address);
        Ok(WorkloadPlan {
            programs: vec![client.wrapped_in([
                "sh",
                "-c",
                include_str!("on-our-disk.sh"),
                "fio",
                Knob::NVME_NAME,
            ])],
            ports: 1,
            // One more connection is NVMe's admin queue.
            connections: queues + 1,
            modules: vec![
                (Role::Generator, "null_blk nr_devices=0"),
                (Role::Generator, "nvmet_tcp"),
                (Role::Dut, "nvme_tcp"),
            ],
            fixtures: vec![
                (Role::Generator, Knob::NvmeTarget.at(&target)),
                (Role::Dut, Knob::NvmeHost.at(format!("{target} {queues}"))),
            ],
            ..WorkloadPlan::default()
        })
    }

    fn figures(&self, load: &Load, meters: &[JobOutput]) -> Result<Metrics, String> {
        require_requests("fio", requests::fio(stdout(meters), operation(load)).transpose()?)
    }

    fn request_shape(&self, load: &Load, _: &Metrics) -> Option<RequestShape> {
        let in_flight = load.number(FLOWS) * load.number(QUEUE_DEPTH);
        Some(RequestShape::new(load.number(BLOCK_BYTES), HEADER_BYTES, in_flight))
    }
}
