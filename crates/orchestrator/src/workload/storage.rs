//! fio on the DUT, over NVMe/TCP to the generator's kernel.

use iommu_lab_counters::apps::requests;
use iommu_lab_types::{Direction, Metrics, Role, column};

use super::{Load, RequestShape, Side, Workload, WorkloadContext, WorkloadPlan, counted, stdout};
use crate::factor::FLOWS;
use crate::factor::traffic::{BLOCK_BYTES, QUEUE_DEPTH};
use crate::host::{JobOutput, Knob};

const SECTOR_BYTES: u32 = 512;
/// At most, for NVMe/TCP's own headers around a block.
const HEADER_BYTES: u32 = 128;
/// The most that the kernel's target grants.
const MAX_QUEUES: usize = 128;

pub struct Fio;

fn way(load: &Load) -> &'static str {
    if load.direction == Direction::Rx { "read" } else { "write" }
}

impl Workload for Fio {
    fn defaults(&self) -> &'static [(&'static str, u32)] {
        &[(FLOWS, 1), (BLOCK_BYTES, 131_072), (QUEUE_DEPTH, 8)]
    }

    fn takes(&self, _: &Load, factor: &str) -> bool {
        factor == column::DIRECTION
    }

    fn tools(&self, _: &Load, role: Role) -> Vec<&'static str> {
        if role == Role::Dut { vec!["fio"] } else { Vec::new() }
    }

    fn arrange(&self, context: &WorkloadContext<'_>) -> Result<WorkloadPlan, String> {
        let WorkloadContext { load, port, dut, .. } = context;
        let [flows, block, depth] = [FLOWS, BLOCK_BYTES, QUEUE_DEPTH].map(|factor| load.whole(factor));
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
             --cpus_allowed_policy=split --ioengine=libaio --direct=1 --thread --norandommap --group_reporting --time_based \
             --runtime={} --allow_file_create=0 --output-format=json --status-interval=1 --percentile_list=50:90:99:99.9:99.99",
            way(load),
            context.limit.as_secs()
        );
        let client = context.program(Role::Dut, Side::Meter, *port, &client).saying("\"jobs\"").interrupted();
        let target = format!("{} {port}", context.generator.address);
        Ok(WorkloadPlan {
            programs: vec![client.behind([
                "sh",
                "-c",
                include_str!("on-our-disk.sh"),
                "fio",
                Knob::NVME_NAME,
            ])],
            ports: 1,
            // One more is for administration.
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
        counted("fio", requests::fio(stdout(meters), way(load)).transpose()?)
    }

    fn request_shape(&self, load: &Load, _: &Metrics) -> Option<RequestShape> {
        let in_flight = load.whole(FLOWS) * load.whole(QUEUE_DEPTH);
        Some(RequestShape::new(load.whole(BLOCK_BYTES), HEADER_BYTES, in_flight))
    }
}
