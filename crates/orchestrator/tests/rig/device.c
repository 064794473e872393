// Turns the veth's real bytes into IOMMU events.
#include "device.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

// The truth, for each MiB of TCP payload. 512 reads for the 256 pages of a MiB make M = 2.
static const double PER_MIB[] = {
    [LOOKUPS] = 2048,
    [HITS] = 1728,
    [MISSES] = 320,
    [L1_MISSES] = 16,
    [L2_MISSES] = 48,
    [L3_MISSES] = 128,
    // A walk can miss AMD's directory cache at several levels, so these outnumber the misses.
    [DIRECTORY_HITS] = 128,
    [DIRECTORY_MISSES] = 352,
    [TABLE_READS] = 512,
};

// Ethernet, IPv4, and TCP with time stamps. veth counts a GSO packet once, with one set of headers,
// and an acknowledgement is nothing but headers. So what remains is payload at any MTU.
enum { HEADER_BYTES = 14 + 20 + 32 };
// For each packet the NIC also reads a descriptor and writes a completion.
enum { DESCRIPTOR_BYTES = 32, COMPLETION_BYTES = 64 };
// The part of the stack that holds another device, if RIG_NEIGHBOUR_PCT asks for one.
enum { NEIGHBOUR_PART = 3 };

long setting(const char *name) {
    const char *value = getenv(name);
    return value ? atol(value) : 0;
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

struct traffic traffic_so_far(void) {
    struct traffic traffic = {0};
    FILE *table = fopen("/proc/net/dev", "r");
    if (!table) {
        perror("rig: /proc/net/dev");
        abort();
    }
    char line[512];
    while (fgets(line, sizeof line, table)) {
        double rx_packets, tx_packets;
        int fields = sscanf(line, " data: %lf %lf %*f %*f %*f %*f %*f %*f %lf %lf", &traffic.rx_bytes,
                            &rx_packets, &traffic.tx_bytes, &tx_packets);
        if (fields == 4) {
            traffic.packets = rx_packets + tx_packets;
        }
    }
    fclose(table);
    return traffic;
}

struct traffic traffic_between(struct traffic earlier, struct traffic later) {
    return (struct traffic){
        .rx_bytes = later.rx_bytes - earlier.rx_bytes,
        .tx_bytes = later.tx_bytes - earlier.tx_bytes,
        .packets = later.packets - earlier.packets,
    };
}

static double caused_by_nic(enum event event, struct traffic traffic) {
    if (event == WRITTEN_WORDS) {
        return (traffic.rx_bytes + traffic.packets * COMPLETION_BYTES) / 4;
    }
    if (event == READ_WORDS) {
        return (traffic.tx_bytes + traffic.packets * DESCRIPTOR_BYTES) / 4;
    }
    // ARP's packets are shorter than these headers.
    double payload = traffic.rx_bytes + traffic.tx_bytes - traffic.packets * HEADER_BYTES;
    return payload > 0 ? PER_MIB[event] * payload / (1 << 20) : 0;
}

double occurrences(struct selection selection, struct traffic traffic) {
    if (setting("RIG_DEAD_COUNTERS")) {
        return 0;
    }
    double devices = selection.has_nic + selection.has_neighbour * setting("RIG_NEIGHBOUR_PCT") / 100.0;
    return devices * caused_by_nic(selection.event, traffic);
}

// The codes are those of Intel's event lists, as `event << 8 | umask`.
static enum event iommu_event(long model, unsigned code, unsigned parts) {
    if (model == SKYLAKE) {
        switch (code) {
        case 0x4101: return HITS;
        case 0x4104: return L1_MISSES;
        case 0x4108: return L2_MISSES;
        case 0x4110: return L3_MISSES;
        case 0x4120: return MISSES;
        // The IOMMU's own requests come in on a fifth channel.
        case 0x8404: return parts & 0x10 ? TABLE_READS : NOTHING;
        default: return NOTHING;
        }
    }
    switch (code) {
    case 0x4001:
    case 0x4002: return LOOKUPS;
    case 0x4020: return MISSES;
    case 0x4140: return model == ICE_LAKE ? TABLE_READS : NOTHING;
    case 0x41c0: return model == ICE_LAKE ? NOTHING : TABLE_READS;
    default: return NOTHING;
    }
}

struct selection iio_selection(unsigned long control) {
    long model = setting("RIG_CPU_MODEL");
    unsigned code = (control & 0xff) << 8 | (control >> 8 & 0xff);
    unsigned parts = control >> 36 & 0xff;
    if (code != 0x8301 && code != 0x8304) {
        return (struct selection){iommu_event(model, code, parts), true, true};
    }
    // Bytes are counted by part, and only for the traffic classes that the control register names.
    unsigned classes = control >> (model == SKYLAKE ? 44 : 48) & 7;
    int first_root_port = model == SKYLAKE ? 0 : model == ICE_LAKE ? 2 : 1;
    return (struct selection){
        .event = !classes ? NOTHING : code == 0x8301 ? WRITTEN_WORDS : READ_WORDS,
        .has_nic = parts >> (NIC_ROOT_PORT - first_root_port) & 1,
        .has_neighbour = parts >> NEIGHBOUR_PART & 1,
    };
}
