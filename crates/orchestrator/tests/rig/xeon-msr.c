// The model-specific registers. Most only keep what is written; those of the NIC's IIO stack count.
#include "device.h"
#include "xeon.h"

enum { ADDRESSES = 0x4000, COUNTERS = 4, HISTORY = 1024 };
enum { MSR_PLATFORM_INFO = 0xce, MSR_RAPL_POWER_UNIT = 0x606 };

// pcm-iio watches each event for a fortieth of the time, and software traffic on a few CPUs comes in
// bursts that are longer than that. So a counter runs at the mean rate of the second before it was set.
static const double SMOOTHING_SECONDS = 1.0;

static uint64_t stored[SOCKETS][ADDRESSES];

static struct counter {
    double started;
    double per_second;
} counters[COUNTERS];

// A ring of the NIC's counts, from each time that a counter was set.
static struct reading {
    double time;
    struct traffic traffic;
} history[HISTORY];
static unsigned long readings;

// The addresses of the first control register and the first counter of the NIC's stack.
struct stack {
    uint64_t controls;
    uint64_t counters;
};

// Firmware's third stack has the PMU with the number 2, 1 or 4.
static struct stack nic_stack(void) {
    switch (setting("RIG_CPU_MODEL")) {
    case SKYLAKE: return (struct stack){0xa88, 0xa81};
    case ICE_LAKE: return (struct stack){0xa78, 0xa71};
    default: return (struct stack){0x3042, 0x3048};
    }
}

// RIG_MISPLACED_STACK makes the counts show on the other socket, as if PCM's map were wrong.
static bool is_nics(int socket) {
    return socket == (setting("RIG_MISPLACED_STACK") ? 1 - NIC_SOCKET : NIC_SOCKET);
}

static double recent_rate(struct selection selection) {
    struct reading now = {seconds_now(), traffic_so_far()};
    struct reading then = now;
    for (unsigned long age = 1; age <= readings && age <= HISTORY; age++) {
        then = history[(readings - age) % HISTORY];
        if (now.time - then.time >= SMOOTHING_SECONDS) {
            break;
        }
    }
    history[readings++ % HISTORY] = now;
    double seconds = now.time - then.time;
    return seconds > 0 ? occurrences(selection, traffic_between(then.traffic, now.traffic)) / seconds : 0;
}

uint64_t read_msr(int socket, uint64_t address) {
    uint64_t index = address - nic_stack().counters;
    if (index < COUNTERS && is_nics(socket)) {
        // Like the hardware, it keeps counting while the program waits for a CPU.
        return counters[index].per_second * (seconds_now() - counters[index].started);
    }
    switch (address) {
    case MSR_PLATFORM_INFO: return 25 << 8; // 2.5 GHz.
    case MSR_RAPL_POWER_UNIT: return 0xa0e03; // The default units.
    default: return address < ADDRESSES ? stored[socket][address] : 0;
    }
}

void write_msr(int socket, uint64_t address, uint64_t value) {
    if (address < ADDRESSES) {
        stored[socket][address] = value;
    }
    uint64_t index = address - nic_stack().controls;
    if (index < COUNTERS && is_nics(socket)) {
        bool names_an_event = value & 0xff;
        counters[index].per_second = names_an_event ? recent_rate(iio_selection(value)) : 0;
        counters[index].started = seconds_now();
    }
}
