//! The table of metrics. A user's own client may add others, which are known only by the ends of their names.

use super::Better::{Higher, Lower, Neither};
use super::Unit::{Count, Gbps, Ghz, Kib, Microseconds, PerSecond, Percent, Seconds};
use super::Use::{Compare, EveryTable, Fit, Interval, OutlierCheck, Precision};
use super::{Metric, MetricGroup, Plausible};

table! {
    METRICS: Metric;

    MetricGroup::Window => {
        THROUGHPUT_GBPS = "throughput_gbps":
            Metric::new(Gbps, Higher, "Goodput at the receiver. With both directions, the sum of `rx_gbps` and `tx_gbps`")
                .label("Throughput (Gbps)")
                .noun("throughput")
                .chart(10)
                .heading(10, "Gbps")
                .uses(&[EveryTable, Interval, Fit, OutlierCheck, Compare, Precision])
                .plausible(Plausible::LinkRate)
                .reserved();
        RX_GBPS = "rx_gbps":
            Metric::new(Gbps, Higher, "With both directions, the goodput that the DUT received");
        TX_GBPS = "tx_gbps":
            Metric::new(Gbps, Higher, "With both directions, the goodput that the DUT sent");
        OFFERED_GBPS = "offered_gbps":
            Metric::new(Gbps, Neither, "With UDP or testpmd, the payload that was sent")
                .plausible(Plausible::LinkRate);
        LOSS_PCT = "loss_pct":
            Metric::new(Percent, Lower, "The share of `offered_gbps` that the receiving program never read")
                .heading(70, "packets lost %")
                .plausible(Plausible::ShareOfPackets);
        MISSES_PER_MIB = "iotlb_misses_per_mib":
            Metric::new(Count("misses per MiB"), Lower, "IOTLB misses per 2^20 bytes of goodput")
                .label("IOTLB misses per MiB")
                .noun("the IOTLB miss rate")
                .chart(30)
                .heading(80, "misses/MiB")
                .uses(&[EveryTable, Interval, Fit, OutlierCheck, Compare])
                .plausible(Plausible::CountUpTo(1e6))
                .reserved();
        MISSES_PER_PAGE = "iotlb_misses_per_page":
            Metric::new(Count("misses per page"), Lower, "The same per 4096 bytes, as some papers and CSVs give it")
                .plausible(Plausible::CountUpTo(1e5))
                .reserved();
        MISSES_PER_S = "iotlb_misses_per_s":
            Metric::new(PerSecond, Lower, "IOTLB misses per second")
                .reserved();
        INVALIDATIONS_PER_MIB = "invalidations_per_mib":
            Metric::new(Count("invalidations per MiB"), Lower, "Orders to drop IOTLB entries, per 2^20 bytes of goodput. Only the guests' VT-d counts them")
                .label("IOTLB invalidations per MiB")
                .chart(45)
                .heading(95, "invalidations/MiB")
                .uses(&[Interval]);
        MEM_READS_PER_PAGE = "mem_reads_per_page":
            Metric::new(Count("memory reads per page"), Lower, "M: memory reads by page walks per 4096 bytes of goodput")
                .label("M (memory reads per page)")
                .noun("M")
                .chart(40)
                .heading(90, "M")
                .uses(&[EveryTable, Interval, Fit, Compare])
                .plausible(Plausible::CountUpTo(1e5))
                .reserved();
        L1_MISSES_PER_PAGE = "l1_misses_per_page":
            Metric::new(Count("misses per page"), Lower, "Misses of the first page-table cache per 4096 bytes, by pcm-iio's numbering. Only the Skylake family and the simulator count them");
        L2_MISSES_PER_PAGE = "l2_misses_per_page":
            Metric::new(Count("misses per page"), Lower, "The same of the second cache");
        L3_MISSES_PER_PAGE = "l3_misses_per_page":
            Metric::new(Count("misses per page"), Lower, "The same of the third cache");
        CPU_PCT = "cpu_pct":
            Metric::new(Percent, Lower, "The mean load of the DUT's CPUs, or of those that the workload and the interrupts were put on. A CPU is busy whenever it is not idle. Empty while the DUT's iperf2 spins")
                .label("Load of the cores in use (%)")
                .noun("the CPU load")
                .chart(90)
                .heading(100, "CPU %")
                .uses(&[EveryTable, Interval])
                .plausible(Plausible::CpuLoad)
                .reserved();
        CPU_MAX_CORE_PCT = "cpu_max_core_pct":
            Metric::new(Percent, Lower, "The load of the busiest of those CPUs")
                .heading(110, "top core %")
                .uses(&[EveryTable])
                .plausible(Plausible::CpuLoad)
                .reserved();
        CPU_FULL_CORES = "cpu_full_cores":
            Metric::new(Count("CPUs"), Lower, "How many of those CPUs were 95% busy or more");
        CPU_BUSY_CORES = "cpu_busy_cores":
            Metric::new(Count("CPUs"), Lower, "The busy time of all the DUT's CPUs, as a number of full CPUs. Empty while the DUT's iperf2 spins")
                .reserved();
        DROP_PCT = "drop_pct":
            Metric::new(Percent, Lower, "Received packets that the NIC dropped, by its driver's own counters; empty for an unknown driver")
                .label("Packets dropped by the NIC (%)")
                .noun("the share of packets that the NIC drops")
                .chart(110)
                .heading(120, "NIC drops %")
                .uses(&[EveryTable])
                .plausible(Plausible::ShareOfPackets)
                .reserved();
        GENERATOR_CPU_PCT = "generator_cpu_pct":
            Metric::new(Percent, Lower, "The mean load of the generator's CPUs, even while its iperf2 spins");
        GENERATOR_CPU_MAX_CORE_PCT = "generator_cpu_max_core_pct":
            Metric::new(Percent, Lower, "The generator's `cpu_max_core_pct`. A warning says when its CPUs may be the limit")
                .plausible(Plausible::CpuLoad);
        GENERATOR_CPU_FULL_CORES = "generator_cpu_full_cores":
            Metric::new(Count("CPUs"), Lower, "The generator's `cpu_full_cores`");
        TX_PACKETS_PER_PAGE = "tx_packets_per_page":
            Metric::new(Count("packets per page"), Lower, "Packets that the DUT's NIC sent, ACKs included, per 4096 bytes of goodput");
        RETRANSMITS_PER_S = "retransmits_per_s":
            Metric::new(PerSecond, Lower, "TCP segments that either host sent again, on any of its connections");
        INDUCED_LOSS_PCT = "induced_loss_pct":
            Metric::new(Percent, Neither, "The share of packets that `induced_drop_pct` did drop");
        SLOWEST_CORE_GHZ = "slowest_core_ghz":
            Metric::new(Ghz, Neither, "With `core_ghz`, the lowest frequency among the CPUs in use as the window closed");
        LINK_GBPS = "link_gbps":
            Metric::new(Gbps, Neither, "The slower end's link speed; empty for software NICs")
                .setting_elsewhere()
                .reserved();
        WINDOW_S = "window_s":
            Metric::new(Seconds, Neither, "The window's true length");
        TOOL_THREAD_PCT = "tool_thread_pct":
            Metric::new(Percent, Lower, "The busiest thread of the DUT's traffic tool, as a share of one CPU and without interrupts");
        GENERATOR_TOOL_THREAD_PCT = "generator_tool_thread_pct":
            Metric::new(Percent, Lower, "The same on the generator");
        FOREIGN_CPU_PCT = "foreign_cpu_pct":
            Metric::new(Percent, Lower, "What the DUT's other processes used between them, as a share of one CPU");
        GENERATOR_FOREIGN_CPU_PCT = "generator_foreign_cpu_pct":
            Metric::new(Percent, Lower, "The same on the generator");
    }

    MetricGroup::Workload => {
        REQUESTS_PER_S = "requests_per_s":
            Metric::new(PerSecond, Higher, "Requests that the client finished")
                .label("Requests (per second)")
                .noun("the request rate")
                .chart(50)
                .heading(30, "requests/s")
                .uses(&[Interval, Compare]);
        CPU_PER_REQUEST_US = "cpu_per_request_us":
            Metric::new(Microseconds, Lower, "The time that all the DUT's CPUs were busy, for each request. A trial has it with `disk`, and a summary with any workload of requests alone")
                .plausible(Plausible::Duration)
                .label("CPU time for each request (µs)")
                .noun("CPU time for each request")
                .chart(55)
                .heading(35, "CPU µs/request")
                .uses(&[Interval, Compare]);
        PACKETS_PER_S = "packets_per_s":
            Metric::new(PerSecond, Higher, "Frames that testpmd forwarded")
                .label("Packets (per second)")
                .noun("the packet rate")
                .chart(60)
                .heading(40, "packets/s")
                .uses(&[Interval, Compare]);
        LATENCY_MEAN_US = "latency_mean_us":
            Metric::new(Microseconds, Lower, "The mean time of a round trip")
                .plausible(Plausible::Duration)
                .label("Mean latency (µs)")
                .noun("mean latency")
                .uses(&[Interval]);
        LATENCY_P50_US = "latency_p50_us":
            Metric::new(Microseconds, Lower, "Its median")
                .plausible(Plausible::Duration)
                .label("Median latency (µs)")
                .noun("median latency")
                .chart(70)
                .heading(50, "p50 µs")
                .uses(&[Interval, OutlierCheck, Compare, Precision]);
        LATENCY_P90_US = "latency_p90_us":
            Metric::new(Microseconds, Lower, "Its 90th percentile")
                .plausible(Plausible::Duration)
                .uses(&[Interval]);
        LATENCY_P99_US = "latency_p99_us":
            Metric::new(Microseconds, Lower, "Its 99th percentile")
                .plausible(Plausible::Duration)
                .label("99th percentile of latency (µs)")
                .noun("99th percentile latency")
                .chart(80)
                .heading(60, "p99 µs")
                .uses(&[Interval, Compare]);
        LATENCY_P999_US = "latency_p999_us":
            Metric::new(Microseconds, Lower, "Its 99.9th percentile")
                .plausible(Plausible::Duration)
                .label("99.9th percentile of latency (µs)")
                .noun("99.9th percentile latency")
                .uses(&[Interval]);
        LATENCY_P9999_US = "latency_p9999_us":
            Metric::new(Microseconds, Lower, "Its 99.99th percentile")
                .plausible(Plausible::Duration)
                .uses(&[Interval]);
        GET_MISS_PCT = "get_miss_pct":
            Metric::new(Percent, Lower, "The share of memcached's GETs that found no value");
    }

    MetricGroup::Collector => {
        MAPS_PER_S = "maps_per_s":
            Metric::new(PerSecond, Lower, "The kernel's IOMMU maps, for every device of the DUT");
        UNMAPS_PER_S = "unmaps_per_s":
            Metric::new(PerSecond, Lower, "Its unmaps");
        MAPS_PER_PACKET = "maps_per_packet":
            Metric::new(Count("maps per packet"), Lower, "Maps for each packet in the load's direction");
        UNMAPS_PER_PACKET = "unmaps_per_packet":
            Metric::new(Count("unmaps per packet"), Lower, "Unmaps for each such packet");
        IOVA_REUSE_P50_REGIONS = "iova_reuse_p50_regions":
            Metric::new(Count("regions"), Lower, "The median number of other 2 MiB regions that were mapped between two maps in the same region")
                .label("Median reuse distance (2 MiB regions)")
                .noun("the median reuse distance of an IOVA")
                .uses(&[Interval]);
        IOVA_REUSE_P99_REGIONS = "iova_reuse_p99_regions":
            Metric::new(Count("regions"), Lower, "Its 99th percentile")
                .label("p99 reuse distance (2 MiB regions)")
                .noun("the 99th percentile of IOVA reuse distance")
                .uses(&[Interval]);
        IOVA_REUSE_P50_PAGES = "iova_reuse_p50_pages":
            Metric::new(Count("pages"), Lower, "The same median, for 4 KiB pages");
        IOVA_REUSE_P99_PAGES = "iova_reuse_p99_pages":
            Metric::new(Count("pages"), Lower, "Its 99th percentile");
        CYCLES_PER_PACKET = "cycles_per_packet":
            Metric::new(Count("cycles per packet"), Lower, "The CPU's whole cost of a packet")
                .label("CPU cost (cycles per packet)")
                .noun("the CPU cost")
                .chart(100)
                .uses(&[Interval]);
        IOVA_ALLOC_CYCLES_PER_PACKET = "iova_alloc_cycles_per_packet":
            Metric::new(Count("cycles per packet"), Lower, "The part of it that allocates IOVAs");
        MAP_PAGE_TABLE_CYCLES_PER_PACKET = "map_page_table_cycles_per_packet":
            Metric::new(Count("cycles per packet"), Lower, "The part that enters mappings in the page table");
        MAP_OTHER_CYCLES_PER_PACKET = "map_other_cycles_per_packet":
            Metric::new(Count("cycles per packet"), Lower, "The rest of mapping");
        IOVA_FIND_CYCLES_PER_PACKET = "iova_find_cycles_per_packet":
            Metric::new(Count("cycles per packet"), Lower, "The part that looks IOVAs up");
        IOVA_FREE_CYCLES_PER_PACKET = "iova_free_cycles_per_packet":
            Metric::new(Count("cycles per packet"), Lower, "The part that frees IOVAs");
        UNMAP_PAGE_TABLE_CYCLES_PER_PACKET = "unmap_page_table_cycles_per_packet":
            Metric::new(Count("cycles per packet"), Lower, "The part that removes mappings from the page table");
        IOTLB_INV_CYCLES_PER_PACKET = "iotlb_inv_cycles_per_packet":
            Metric::new(Count("cycles per packet"), Lower, "The part that invalidates the IOTLB");
        UNMAP_OTHER_CYCLES_PER_PACKET = "unmap_other_cycles_per_packet":
            Metric::new(Count("cycles per packet"), Lower, "The rest of unmapping");
    }

    MetricGroup::Simulator => {
        ACKS_PER_PAGE = "acks_per_page":
            Metric::new(Count("ACKs per page"), Lower, "ACKs per 4096 bytes of goodput");
        EXPOSURE_US = "exposure_us":
            Metric::new(Microseconds, Lower, "The longest time that memory stayed open to the device while it was not the device's")
                .label("Time open to the device (µs)")
                .noun("the time that memory stays open to the device")
                .heading(130, "exposed µs")
                .plausible(Plausible::Duration);
        EXPOSURE_KIB = "exposure_kib":
            Metric::new(Kib, Lower, "The most such memory at once")
                .heading(140, "exposed KiB");
    }

    MetricGroup::Summary => {
        THROUGHPUT_DROP_PCT = "throughput_drop_pct":
            Metric::new(Percent, Lower, "The throughput lost against the median of the same point with `iommu=off`, else `passthrough`")
                .label("Slowdown (%)")
                .chart(20)
                .heading(20, "slowdown %");
        CPU_CORES_PER_100_GBPS = "cpu_cores_per_100_gbps":
            Metric::new(Count("cores per 100 Gbps"), Lower, "CPU at equal work: `cpu_busy_cores`, or else `cpu_pct` of `cores`, for each 100 Gbps of a run's throughput. Empty with DPDK, which polls")
                .label("CPU (cores per 100 Gbps)")
                .noun("CPU use for the same work")
                .chart(25)
                .heading(95, "cores/100G")
                .uses(&[Interval]);
        CPU_PCT_PER_100_GBPS = "cpu_pct_per_100_gbps":
            Metric::new(Count("% per 100 Gbps"), Lower, "In its place, `cpu_pct` for each 100 Gbps, where the number of CPUs is not known")
                .label("CPU load (% per 100 Gbps)")
                .noun("CPU use for the same work")
                .chart(26)
                .uses(&[Interval]);
    }

    MetricGroup::Wall => {
        WALL_GBPS = "wall_gbps":
            Metric::new(Gbps, Higher, "The highest `rate_gbps` that was delivered")
                .label("Highest rate delivered (Gbps)");
        WALL_UPPER_GBPS = "wall_upper_gbps":
            Metric::new(Gbps, Higher, "The next rate that was tried");
        WALL_MISSES_PER_MIB = "wall_misses_per_mib":
            Metric::new(Count("misses per MiB"), Lower, "The misses at `wall_gbps`");
        WALL_UPPER_MISSES_PER_MIB = "wall_upper_misses_per_mib":
            Metric::new(Count("misses per MiB"), Lower, "The misses at `wall_upper_gbps`");
        WALL_DELIVERED_PCT = "wall_delivered_pct":
            Metric::new(Percent, Neither, "The share of a rate that must arrive for it to count as delivered");
    }
}
