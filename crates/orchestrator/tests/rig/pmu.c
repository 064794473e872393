// Answers perf's system calls as the kernel's IOMMU PMU drivers do. It does not multiplex.
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "device.h"

// The numbers that `build` writes to the PMUs' `type` files. The PMU of every unit that the NIC is
// not under has a type from IDLE on, and counts nothing.
enum pmu_type { DMAR = 1000, UNCORE_IIO, AMD_IOMMU, SMMU, IDLE };

enum { DESCRIPTORS = 1024, MAX_WORDS = 64, NIC_REQUESTER_ID = NIC_BUS << 8 };

// By file descriptor.
static struct counter {
    bool is_open;
    bool is_running;
    int leader;
    uint64_t read_format;
    struct selection selection;
    // Since Linux 5.13 AMD's driver adds the whole register at each read, not what is new in it.
    bool adds_whole_register;
    // From when it was last started.
    struct traffic start;
    double previous_register;
    double previous_time;
    // What perf is told.
    double count;
    double seconds;
} counters[DESCRIPTORS];

static long real_syscall(long number, long a, long b, long c, long d, long e, long f) {
    __typeof__(syscall) *real = dlsym(RTLD_NEXT, "syscall");
    return real(number, a, b, c, d, e, f);
}

static int fail(int error) {
    errno = error;
    return -1;
}

static bool is_counter(int file) {
    return file >= 0 && file < DESCRIPTORS && counters[file].is_open;
}

static struct selection dmar_selection(uint64_t config, uint64_t filters) {
    enum event event = config == 0x30000001   ? LOOKUPS
                       : config == 0x30000002 ? HITS
                       : config == 0x10000001 ? TABLE_READS
                                              : NOTHING;
    bool is_filtered = filters & 1;
    return (struct selection){event, !is_filtered || (filters >> 16 & 0xffff) == NIC_REQUESTER_ID, !is_filtered};
}

static struct selection amd_selection(uint64_t config, uint64_t masks) {
    static const enum event BY_SOURCE[256] = {
        [0x05] = LOOKUPS,        [0x06] = HITS,             [0x07] = MISSES,
        [0x08] = DIRECTORY_HITS, [0x09] = DIRECTORY_MISSES, [0x0c] = TABLE_READS,
    };
    unsigned device = config >> 8 & 0xffff;
    unsigned mask = masks & 0xffff;
    return (struct selection){BY_SOURCE[config & 0xff], (NIC_REQUESTER_ID & mask) == (device & mask), !mask};
}

static struct selection smmu_selection(uint64_t config) {
    enum event event = config == 1 ? LOOKUPS : config == 2 ? MISSES : config == 4 ? TABLE_READS : NOTHING;
    return (struct selection){event, true, true};
}

static struct selection selection_of(const struct perf_event_attr *attributes, int cpu) {
    switch (attributes->type) {
    case DMAR: return dmar_selection(attributes->config, attributes->config1);
    case AMD_IOMMU: return amd_selection(attributes->config, attributes->config1);
    case SMMU: return smmu_selection(attributes->config);
    // One uncore PMU stands for a stack on each socket, and the CPU chooses between them.
    case UNCORE_IIO: return iio_selection(cpu == NIC_SOCKET ? attributes->config : 0);
    default: return (struct selection){0};
    }
}

static void start(struct counter *counter, struct traffic traffic) {
    if (!counter->is_running) {
        counter->is_running = true;
        counter->start = traffic;
        counter->previous_register = 0;
        counter->previous_time = seconds_now();
    }
}

// What a driver does when a running event is read, and when it is stopped.
static void update(struct counter *counter, struct traffic traffic) {
    if (!counter->is_running) {
        return;
    }
    double now = seconds_now();
    double in_register = occurrences(counter->selection, traffic_between(counter->start, traffic));
    // The payload seems to shrink when a packet is shorter than TCP's headers, but no register does.
    if (in_register < counter->previous_register) {
        in_register = counter->previous_register;
    }
    counter->count += counter->adds_whole_register ? in_register : in_register - counter->previous_register;
    counter->seconds += now - counter->previous_time;
    counter->previous_register = in_register;
    counter->previous_time = now;
}

static int open_counter(const struct perf_event_attr *attributes, int process, int cpu, int leader) {
    // These PMUs count for the whole machine, and can neither sample nor leave anything out.
    bool excludes = attributes->exclude_user || attributes->exclude_kernel || attributes->exclude_hv ||
                    attributes->exclude_host || attributes->exclude_guest;
    if (process != -1 || cpu < 0 || attributes->sample_period || excludes) {
        return fail(EINVAL);
    }
    int file = eventfd(0, EFD_CLOEXEC);
    if (file < 0 || file >= DESCRIPTORS) {
        return fail(EMFILE);
    }
    counters[file] = (struct counter){
        .is_open = true,
        .leader = is_counter(leader) ? leader : file,
        .read_format = attributes->read_format,
        .selection = selection_of(attributes, cpu),
        .adds_whole_register = attributes->type == AMD_IOMMU && !setting("RIG_AMD_BEFORE_5_13"),
    };
    if (is_counter(leader) ? counters[leader].is_running : !attributes->disabled) {
        start(&counters[file], traffic_so_far());
    }
    return file;
}

long syscall(long number, ...) {
    long words[6];
    va_list arguments;
    va_start(arguments, number);
    for (int i = 0; i < 6; i++) {
        words[i] = va_arg(arguments, long);
    }
    va_end(arguments);
    if (number == SYS_perf_event_open) {
        const struct perf_event_attr *attributes = (const struct perf_event_attr *)words[0];
        if (attributes->type >= DMAR) {
            return open_counter(attributes, words[1], words[2], words[3]);
        }
        // No counter of the real machine is ever programmed.
        if (attributes->type != PERF_TYPE_SOFTWARE) {
            return fail(ENOENT);
        }
    }
    return real_syscall(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}

static bool follows(int file, int leader) {
    return is_counter(file) && (file == leader || counters[file].leader == leader);
}

int ioctl(int file, unsigned long request, ...) {
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    if (!is_counter(file)) {
        return real_syscall(SYS_ioctl, file, request, (long)argument, 0, 0, 0);
    }
    if (request == PERF_EVENT_IOC_ID) {
        *(uint64_t *)argument = file;
        return 0;
    }
    if (request != PERF_EVENT_IOC_ENABLE && request != PERF_EVENT_IOC_DISABLE) {
        return fail(ENOTTY);
    }
    struct traffic traffic = traffic_so_far();
    for (int member = 0; member < DESCRIPTORS; member++) {
        if (follows(member, file) && request == PERF_EVENT_IOC_ENABLE) {
            start(&counters[member], traffic);
        } else if (follows(member, file)) {
            update(&counters[member], traffic);
            counters[member].is_running = false;
        }
    }
    return 0;
}

// The layouts are those of perf_event_open(2), with both times, which `perf stat` always asks for.
ssize_t read(int file, void *buffer, size_t length) {
    if (!is_counter(file)) {
        return real_syscall(SYS_read, file, (long)buffer, length, 0, 0, 0);
    }
    uint64_t format = counters[file].read_format;
    bool is_group = format & PERF_FORMAT_GROUP;
    struct traffic traffic = traffic_so_far();
    uint64_t words[MAX_WORDS] = {0};
    size_t used = 3;
    for (int member = 0; member < DESCRIPTORS && used + 2 <= MAX_WORDS; member++) {
        if (is_group ? !follows(member, file) : member != file) {
            continue;
        }
        update(&counters[member], traffic);
        if (is_group) {
            words[0]++;
            words[used++] = counters[member].count;
        } else {
            words[0] = counters[member].count;
        }
        if (format & PERF_FORMAT_ID) {
            words[used++] = member;
        }
    }
    words[1] = words[2] = counters[file].seconds * 1e9;
    if (length < used * sizeof *words) {
        return fail(ENOSPC);
    }
    memcpy(buffer, words, used * sizeof *words);
    return used * sizeof *words;
}

// A fortified program calls this one where it knows the buffer's size.
ssize_t __read_chk(int file, void *buffer, size_t length, size_t) {
    return read(file, buffer, length);
}

int close(int file) {
    if (is_counter(file)) {
        counters[file].is_open = false;
    }
    return real_syscall(SYS_close, file, 0, 0, 0, 0, 0);
}
