//! Fast & Safe is as strict as strict mode, and the checks for that can fail.

use std::fs::{self, File};
use std::process::Command;

use iommu_lab_counters::vtd_trace::VtdEvent;

use super::{boot, with_bundled_kernels};
use crate::common::{expect, in_repository, number};
use crate::pair::{Guests, cells};

fn with_kernel_that_skips_the_flush(guests: Guests) -> Guests {
    fs::copy(
        in_repository("crates/orchestrator/tests/guests/kernels/skip-flush.patch"),
        guests.path("skip.patch"),
    )
    .unwrap();
    // It is built as the half whose counters do not ask for invalidations.
    guests.expect(0, "kernel build careless --from fands-contiguous --patch skip.patch");
    guests.expect(0, "kernel install careless");
    guests
}

#[test]
#[ignore = "needs QEMU guests and Debian's source of Linux, and takes long"]
fn slow_a_late_write_lands_only_under_lazy_mode_a_pool_or_a_skipped_flush() {
    let guests = with_kernel_that_skips_the_flush(with_bundled_kernels(Guests::up()));
    let trials = guests.trials(0, "safety_window --set kernel=control,fands,hpa,careless,stock");
    let mut outcomes = cells(&trials, &["iommu", "kernel", "kernel_implementation", "late_writes_landed"]);
    // A stale translation lasts until the NIC's traffic pushes it out of the IOTLB, which may be within the longest delay.
    for outcome in outcomes.iter_mut().filter(|outcome| outcome.starts_with("strict careless")) {
        *outcome = outcome.replace("always", "briefly");
    }
    assert_eq!(
        outcomes,
        [
            "lazy control iommu-lab briefly",
            "lazy hpa iommu-lab always",
            "lazy careless  ",
            "lazy stock  ",
            "strict control iommu-lab never",
            "strict fands iommu-lab never",
            "strict hpa iommu-lab always",
            "strict careless patched briefly",
            "strict stock  "
        ],
        "{trials:?}"
    );
    expect(0, &mut guests.command("report results/run --json"))
        .says("at every delay that was tried with strict mode on kernel=hpa")
        .says("careless is patched from iommu-lab's");
    let exposure = |mode: &str, kernel: &str| {
        number(
            trials.iter().find(|row| row["iommu"] == mode && row["kernel"] == kernel).unwrap(),
            "exposure_us",
        )
    };
    assert_eq!([exposure("strict", "control"), exposure("strict", "fands")], [0.0, 0.0]);
    assert!(exposure("lazy", "control") > 3000.0, "{trials:?}");
    assert!(exposure("strict", "careless") > 3000.0 && exposure("strict", "hpa") > 40_000.0, "{trials:?}");
}

/// What QEMU's trace shows of the DUT's answers to a flood of pings.
#[derive(Debug, Default)]
struct Echoes {
    answers: usize,
    /// The answers that left while fewer requests' buffers had been invalidated. Each answer proves that a
    /// buffer was handed on.
    early_answers: usize,
    largest_batch: usize,
}

fn traced_echoes(guests: &Guests, kernel: &str) -> Echoes {
    boot(guests, &format!("--set kernel={kernel}"));
    // The DUT then sends nothing of its own accord.
    guests.sh(
        "dut",
        "ip neighbour replace 10.200.0.2 lladdr 52:54:00:00:01:02 dev eth1 nud permanent; sleep 5",
    );
    let monitor = |state| {
        let events = ["e1000e_rx_desc_buff_write", "e1000e_tx_descr"]
            .map(|event| format!("trace-event {event} {state}\n"));
        fs::write(guests.path("guests/dut.monitor.in"), events.concat()).unwrap();
    };
    let mut reader = Command::new("cat")
        .arg(guests.path("guests/trace.pipe"))
        .stdout(File::create(guests.path("trace")).unwrap())
        .spawn()
        .unwrap();
    monitor("on");
    guests.sh("generator", "sleep 1; ping -fq -l 100 -c 3000 -w 60 10.200.0.1; sleep 1");
    monitor("off");
    reader.kill().unwrap();
    reader.wait().unwrap();
    guests.expect(0, "restore");

    let mut echoes = Echoes::default();
    let mut open_pages: Vec<u64> = Vec::new();
    let mut closed = 0;
    for line in guests.read("trace").lines() {
        if line.contains("e1000e_rx_desc_buff_write") && line.contains("offset: 0,") {
            let address = line.split_once("addr: 0x").unwrap().1.split_once(',').unwrap().0;
            open_pages.push(u64::from_str_radix(address, 16).unwrap() >> 12);
        } else if line.contains("e1000e_tx_descr") {
            echoes.answers += 1;
            echoes.early_answers += usize::from(echoes.answers > closed);
        } else if let Some(VtdEvent::InvalidatePages { first, count, .. }) = VtdEvent::parse(line) {
            let batch = open_pages.extract_if(.., |page| (first..first + count).contains(page)).count();
            closed += batch;
            echoes.largest_batch = echoes.largest_batch.max(batch);
        }
    }
    println!("{kernel}: {echoes:?}");
    echoes
}

#[test]
#[ignore = "needs QEMU guests and Debian's source of Linux, and takes long"]
fn slow_qemus_trace_has_the_nics_invalidation_before_its_buffers_are_handed_on() {
    let guests = with_kernel_that_skips_the_flush(with_bundled_kernels(Guests::up()));
    let fands = traced_echoes(&guests, "fands");
    assert!(fands.answers >= 2900 && fands.early_answers == 0 && fands.largest_batch > 8, "{fands:?}");
    assert!(traced_echoes(&guests, "careless").early_answers > 2000);
}
