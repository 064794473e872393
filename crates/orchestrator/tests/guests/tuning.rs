//! Every factor of the host that a guest can show, and the collectors that need its kernel.

use crate::common::{assert_near, number};
use crate::pair::{Guests, cells};

/// Two sockets of one core with two threads, each a NUMA node. QEMU shows threads only on an Intel CPU.
const TWO_NODES: &str = "-cpu qemu64,vendor=GenuineIntel -smp 4,sockets=2,cores=1,threads=2 \
    -object memory-backend-ram,id=a,size=768M -numa node,cpus=0-1,memdev=a \
    -object memory-backend-ram,id=b,size=768M -numa node,cpus=2-3,memdev=b";

/// Tuning that no factor of the run names.
const BY_HAND: &str = "sysctl net.core.netdev_budget=600 vm.dirty_bytes=50000000 net.ipv4.conf.eth1.arp_ignore=1 \
        net.ipv4.conf.eth0.log_martians=1; \
    echo never >/sys/kernel/mm/transparent_hugepage/enabled; echo 2 >/sys/class/net/eth1/queues/rx-0/rps_cpus; \
    tc qdisc replace dev eth1 root fq limit 5000; ip link set eth1 txqueuelen 2000; \
    ip address add fd00::1/64 dev eth1 nodad; ip route add fd01::/64 via fd00::2; \
    ip link add link eth1 name lab5 up type vlan id 5; ip address add 10.205.0.1/24 dev lab5";
const SHOW_BY_HAND: &str = "sysctl net.core.netdev_budget vm.dirty_bytes vm.dirty_ratio net.ipv4.conf.eth1.arp_ignore; \
    cat /sys/kernel/mm/transparent_hugepage/enabled /sys/class/net/eth1/queues/rx-0/rps_cpus /sys/class/net/eth1/tx_queue_len; \
    tc qdisc show dev eth1; ip -6 route show fd01::/64; ip -br address show lab5 to 10.205.0.1";

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_tuning_holds_after_a_reboot_and_the_collectors_see_the_kernel_map() {
    let guests = Guests::up();
    // A reboot loses these, so only the journal can bring them back.
    guests.sh("dut", "sysctl net.core.rmem_max=300000 vm.nr_hugepages=3; echo 64 >/sys/class/net/eth1/queues/rx-0/rps_flow_cnt");
    guests.sh("dut", BY_HAND);
    let by_hand = guests.sh("dut", SHOW_BY_HAND);
    let before = guests.state() + &guests.tuning();
    let settings = [
        "iommu=strict",
        "module.e1000e.copybreak=0",
        "congestion=dctcp",
        "ecn=true",
        "moderation=50",
        "arfs=false",
        "induced_drop_pct=0,1",
        "hugepages=8",
        "sysctl.net.core.rmem_max=400000",
        "private_flag.s0ix-enabled=false",
        "speed_gbps=1",
        "collect=series,tracepoints,cycles",
        "flows=2",
        "gro=false",
        "duration=5s",
    ];
    let trials = guests.trials(0, &format!("brief.toml --set {}", settings.join(" --set ")));
    // Under loss a flow can sit out a collector's whole second.
    let [row, lossy] = &trials[..] else { panic!("{trials:?}") };
    assert_eq!(guests.state() + &guests.tuning(), before);
    assert_eq!(guests.sh("dut", SHOW_BY_HAND), by_hand);
    // The SSH interface is left as each boot makes it, and the trials say so.
    assert_eq!(guests.sh("dut", "sysctl -n net.ipv4.conf.eth0.log_martians"), "0\n");
    assert!(guests.raw("trial.json").contains("conf/eth0/log_martians was `1` and is `0`"));

    let shown =
        guests.raw("dut.settings.txt") + &guests.raw("dut.tuning.txt") + &guests.raw("dut.window-close.txt");
    for words in [
        "e1000e.copybreak=0",
        "rx-usecs: 50",
        "nr_hugepages: 8",
        "rmem_max: 400000",
        "rps_flow_cnt: 0",
        "negotiate 1000baseT/Full",
        " dctcp ",
        "netdev_budget: 600 (set again, from 300)",
        "net/ipv4/tcp_sack: 1\n",
        "transparent_hugepage/enabled: never (set again",
        "qdisc at root of eth1: handle 8001: fq limit 5000 ",
    ] {
        assert!(shown.contains(words), "no `{words}` in {shown}");
    }
    assert_near(number(lossy, "induced_loss_pct"), 1.0, 0.5);
    // The driver maps a buffer for every packet, and in strict mode waits for an invalidation after it.
    assert!((0.3..4.0).contains(&number(row, "maps_per_packet")), "{row:?}");
    assert_near(number(row, "unmaps_per_s"), number(row, "maps_per_s"), 0.2);
    assert!(number(row, "iova_reuse_p50_pages") > number(row, "iova_reuse_p50_regions"), "{row:?}");
    let unmapping: f64 = ["iotlb_inv", "unmap_page_table", "unmap_other"]
        .iter()
        .map(|part| number(row, &format!("{part}_cycles_per_packet")))
        .sum();
    assert!(unmapping > 0.0 && unmapping < number(row, "cycles_per_packet"), "{row:?}");
    assert!(
        guests.raw("series.csv").contains("iotlb_misses_per_mib")
            && guests.raw("reuse.csv").contains("\n2048,")
    );

    for (setting, reason) in [
        ("module.e1000e.copybraek=1", "no such parameter"),
        ("arfs=true", "fixed off"),
        ("congestion=dctcp --set ecn=false", "DCTCP asks for ECN"),
        ("private_flag.s0ix-enabled=true", "reads back as false"),
        ("core_ghz=max", "--unset core_ghz"),
    ] {
        guests.expect(1, &format!("run brief.toml --set {setting}")).says(reason);
    }
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_a_links_speed_is_what_it_came_up_at() {
    let guests = Guests::up();
    let before = guests.tuning();
    // QEMU's NIC negotiates a gigabit whatever it offers.
    let trials = guests.trials(0, "brief.toml --set speed_gbps=0.1,1,10");
    assert_eq!(cells(&trials, &["status"]), ["unsupported", "ok", "unsupported"]);
    assert!(
        trials[0]["reason"].contains("came up at 1") && trials[2]["reason"].contains("0.01, 0.1, 1"),
        "{trials:?}"
    );
    assert_eq!(guests.tuning(), before);

    for guest in ["dut", "generator"] {
        guests.sh(guest, "ethtool -s eth1 autoneg off speed 10 duplex full; until ethtool eth1 | grep 'Speed: 10Mb'; do sleep 1; done");
    }
    let before = guests.tuning();
    assert_eq!(cells(&guests.trials(0, "brief.toml --fresh --set speed_gbps=0.1"), &["status"]), ["ok"]);
    assert!(guests.raw("dut.tuning.txt").contains("force 100 full"));
    assert_eq!(guests.tuning(), before);
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_smt_numa_and_interrupts_go_where_they_are_told_while_irqbalance_waits() {
    let guests =
        Guests::start("vm", &[("IOMMU_LAB_VM_LOADER", "systemd-boot"), ("IOMMU_LAB_VM_OPTIONS", TWO_NODES)]);
    // Firmware puts QEMU's root bus on no node. The unit is the real daemon, without the start-up that it would pull in.
    guests.sh("dut", "echo 0 >/sys/class/net/eth1/device/numa_node; apt-get -qq update; apt-get -qqy install --no-install-recommends irqbalance; \
        printf '[Unit]\\nDefaultDependencies=no\\n[Service]\\nExecStart=/usr/sbin/irqbalance --foreground\\n' >/etc/systemd/system/irqbalance.service; \
        systemctl daemon-reload; systemctl start irqbalance");
    let state = || guests.tuning() + &guests.sh("dut", "systemctl is-active irqbalance");
    let before = state();
    for (options, workload, interrupts) in [
        ("smt=off --set numa=remote --set irq_affinity=local", "2", "0"),
        ("smt=on --set numa=remote", "2,3", "23"),
        ("cores=1 --set irq_affinity=spare", "0", "1"),
        ("numa=local --set irq_affinity=remote", "0,1", "23"),
    ] {
        assert_eq!(
            cells(&guests.trials(0, &format!("brief.toml --fresh --set {options}")), &["status"]),
            ["ok"]
        );
        assert!(
            guests.raw("commands.txt").replace('\'', "").contains(&format!("taskset -c {workload} iperf -s")),
            "{options}"
        );
        let settings = guests.raw("dut.settings.txt");
        let (irqs, balancer) = settings.split_once("@@ irqs").unwrap().1.split_once("@@ irqbalance").unwrap();
        let cpus: Vec<&str> = irqs.split_whitespace().skip(1).step_by(2).collect();
        assert!(
            !cpus.is_empty()
                && cpus.iter().all(|cpu| interrupts.contains(cpu))
                && balancer.trim() == "inactive",
            "{options}: {irqs} {balancer}"
        );
        assert_eq!(state(), before);
    }
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_a_busy_guest_outlives_the_switching_of_its_tracepoints() {
    // With a thread for each CPU, QEMU 7.2 locks the kernel up within the first rounds.
    let guests = Guests::up();
    let rounds = guests.sh(
        "dut",
        "cd /sys/kernel/tracing; [ -d events ] || { mount -t tracefs none . && cd ../tracing; }; \
        while :; do cat /proc/self/stat; done >/dev/null & busy=$!; \
        for round in $(seq 10); do for state in 1 0; do for events in kmem sched timer irq; do \
            echo $state >events/$events/enable; done; done; echo $round; done; kill $busy",
    );
    assert_eq!(rounds.lines().count(), 10);
    assert!(!guests.sh("dut", "dmesg").contains("lockup"));
}
