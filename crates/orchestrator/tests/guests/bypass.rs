//! The workloads that need a kernel of their own to change: DPDK and NVMe/TCP.

use std::process::Stdio;

use crate::common::{assert_near, number};
use crate::pair::{Guests, cells};

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_testpmd_forwards_with_vfio_and_uio_and_the_nic_gets_its_driver_back() {
    let guests = Guests::up();
    let before = guests.state() + &guests.tuning();
    let options =
        "brief.toml --set workload=testpmd --set duration=5s --set rate_gbps=0.02 --set packet_bytes=1000";
    // QEMU's IOTLB has 1024 entries, which a smaller ring would fit in.
    let drivers = "--set rx_ring=4096 --set iommu=off,strict --set dpdk_driver=uio_pci_generic,vfio-pci --set mapping_kib=4,2048";
    let trials = guests.trials(0, &format!("{options} {drivers}"));
    assert_eq!(guests.state() + &guests.tuning(), before);

    let ran: Vec<_> = trials.into_iter().filter(|row| row["status"] == "ok").collect();
    assert_eq!(
        cells(&ran, &["iommu", "dpdk_driver", "mapping_kib"]),
        ["off uio_pci_generic 2048", "strict vfio-pci 4", "strict vfio-pci 2048"]
    );
    for row in &ran {
        assert_near(number(row, "offered_gbps"), 0.02, 0.15);
        assert_near(number(row, "packets_per_s"), 2500.0, 0.2);
        assert!(
            number(row, "loss_pct") < 20.0 && number(row, "latency_p50_us") > 0.0 && row["tso"].is_empty(),
            "{row:?}"
        );
    }
    let misses: Vec<f64> = ran.iter().map(|row| number(row, "iotlb_misses_per_mib")).collect();
    assert!(misses[0] == 0.0 && misses[1] > 10.0 + 10.0 * misses[2], "{misses:?}");
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_fio_reads_and_writes_over_nvme_tcp_and_leaves_no_disk_behind() {
    let guests = Guests::up();
    let before = guests.state() + &guests.tuning();
    // An emulated client starts slowly, and in a brief window its own rate would be refused as too low.
    let options = "brief.toml --set workload=fio --set block_bytes=32768 --set queue_depth=4 --set direction=rx,tx --set duration=15s";
    for row in guests.trials(0, options) {
        assert_near(number(&row, "requests_per_s") * 32_768.0 * 8e-9, number(&row, "throughput_gbps"), 0.4);
        assert!(number(&row, "latency_p50_us") > 0.0, "{row:?}");
    }
    assert_eq!(guests.state() + &guests.tuning(), before);
}

#[test]
#[ignore = "needs QEMU guests"]
fn restore_takes_the_nic_back_from_dpdk_and_removes_the_disk_of_a_killed_run() {
    let guests = Guests::up();
    guests.sh("dut", "sysctl vm.nr_hugepages=5");
    let before = guests.state() + &guests.tuning();
    for (workload, program) in [("testpmd --set rate_gbps=0.01", "dpdk-testpmd"), ("fio", "fio")] {
        let line = format!("run brief.toml --testbed vm --set duration=60s --set workload={workload}");
        let mut run = guests.command(&line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        guests
            .sh("dut", &format!("timeout 200 sh -c 'until pgrep -x {program}; do sleep 1; done; sleep 10'"));
        run.kill().and_then(|()| run.wait()).unwrap();
        guests.expect(0, "restore");
        assert_eq!(guests.state() + &guests.tuning(), before);
    }
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_provision_installs_the_programs_of_each_workload() {
    let guests = Guests::up();
    let options = "brief.toml --set workload=memcached,redis,nginx,sockperf";
    guests
        .expect(1, &format!("doctor {options}"))
        .says("install libmemcached-tools")
        .says("redis-server is not installed");
    guests.expect(0, &format!("provision {options}"));
    assert_eq!(
        guests.sh("dut", "find /etc/systemd/system -name 'redis*' -o -name 'nginx*' -o -name 'memcached*'"),
        ""
    );
    // An emulated server starts slowly. In a brief window, its client's own rate would then be refused as too low.
    let mut trials =
        guests.trials(0, "brief.toml --set workload=memcached,redis,sockperf --set duration=15s");
    // The emulated link takes seconds to send each connection a page of the default size.
    trials.extend(
        guests.trials(0, "brief.toml --fresh --set workload=nginx --set file_bytes=8192 --set duration=15s"),
    );
    for row in trials {
        assert!(number(&row, "requests_per_s") > 0.0 && number(&row, "throughput_gbps") > 0.0, "{row:?}");
    }
}
