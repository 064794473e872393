// What the simulated IOMMU sees. Both shims count these events, so they share one truth.
#pragma once

#include <stdbool.h>

// The NIC is 98:00.0, below root port 97:02.0 on the second socket. `build` puts it there in sysfs.
enum { NIC_SOCKET = 1, NIC_ROOT_BUS = 0x97, NIC_ROOT_PORT = 2, NIC_BUS = 0x98 };

enum cpu_model { SKYLAKE = 85, ICE_LAKE = 106, SAPPHIRE_RAPIDS = 143 };

// What the NIC has moved, or moves in a second.
struct traffic {
    double rx_bytes;
    double tx_bytes;
    double packets;
};

enum event {
    NOTHING,
    LOOKUPS,
    HITS,
    MISSES,
    L1_MISSES,
    L2_MISSES,
    L3_MISSES,
    DIRECTORY_HITS,
    DIRECTORY_MISSES,
    TABLE_READS,
    WRITTEN_WORDS,
    READ_WORDS,
};

// An event, and the devices for which a counter counts it.
struct selection {
    enum event event;
    bool has_nic;
    bool has_neighbour;
};

// The value of an environment variable, or 0.
long setting(const char *name);

double seconds_now(void);

// The kernel's counts for the veth `data`, which are zero where there is none.
struct traffic traffic_so_far(void);

struct traffic traffic_between(struct traffic earlier, struct traffic later);

// How often the selected event happens during this traffic.
double occurrences(struct selection selection, struct traffic traffic);

// What a counter of the NIC's IIO stack counts, given its control register.
struct selection iio_selection(unsigned long control);
