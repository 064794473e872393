// Takes the place of the device files through which pcm-iio reaches MSRs, PCI space and memory.
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "xeon.h"

enum { DESCRIPTORS = 4096 };

static struct {
    bool is_msr;
    int socket;
} descriptors[DESCRIPTORS];

// Returns a file in memory that holds these bytes.
static int file_of(const void *bytes, size_t length) {
    int file = memfd_create("rig", 0);
    if (file < 0 || file >= DESCRIPTORS || syscall(SYS_pwrite64, file, bytes, length, 0) < 0) {
        perror("rig: cannot make a file in memory");
        abort();
    }
    return file;
}

static int missing(void) {
    errno = ENOENT;
    return -1;
}

static int open_msr(int cpu) {
    if (cpu < 0 || cpu >= SOCKETS) {
        return missing();
    }
    int file = file_of("", 0);
    descriptors[file].is_msr = true;
    descriptors[file].socket = cpu;
    return file;
}

// `name` is BUS/DEVICE.FUNCTION. One that begins with a domain does not exist.
static int open_pci(const char *name) {
    unsigned bus, device, function;
    uint8_t config[CONFIG_BYTES];
    bool is_in_domain_0 = sscanf(name, "%x/%x.%x", &bus, &device, &function) == 3;
    if (!is_in_domain_0 || !read_pci_config(bus, device, function, config)) {
        return missing();
    }
    return file_of(config, sizeof config);
}

// Physical memory reads as zeros.
static int open_memory(void) {
    int file = file_of("", 0);
    return ftruncate(file, 1L << 46) ? -1 : file;
}

// ACPI's table of PCI segments, with one segment of 256 buses.
static int open_mcfg(void) {
    struct __attribute__((packed)) {
        char signature[4];
        uint32_t length;
        uint8_t rest_of_header[36];
        uint64_t base_address;
        uint16_t segment;
        uint8_t first_bus, last_bus;
        uint32_t reserved;
    } table = {{'M', 'C', 'F', 'G'}, sizeof table, .base_address = 0x80000000, .last_bus = 0xff};
    return file_of(&table, sizeof table);
}

// Returns what follows `prefix` in `text`, or NULL if it begins otherwise.
static const char *after(const char *prefix, const char *text) {
    return strncmp(text, prefix, strlen(prefix)) ? NULL : text + strlen(prefix);
}

int open(const char *path, int flags, ...) {
    const char *rest;
    // PCM's container mounts the host's files under /pcm.
    if (after("/pcm/", path)) {
        return missing();
    }
    if ((rest = after("/dev/cpu/", path))) {
        return open_msr(atoi(rest));
    }
    if ((rest = after("/proc/bus/pci/", path))) {
        return open_pci(rest);
    }
    if (!strcmp(path, "/dev/mem")) {
        return open_memory();
    }
    if (after("/sys/firmware/acpi/tables/MCFG", path)) {
        return open_mcfg();
    }
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

// A fortified program calls this one where it gives no mode.
int __open_2(const char *path, int flags) {
    return open(path, flags);
}

static bool is_msr(int file) {
    return file >= 0 && file < DESCRIPTORS && descriptors[file].is_msr;
}

int close(int file) {
    if (is_msr(file)) {
        descriptors[file].is_msr = false;
    }
    return syscall(SYS_close, file);
}

ssize_t pread(int file, void *buffer, size_t length, off_t offset) {
    if (!is_msr(file)) {
        return syscall(SYS_pread64, file, buffer, length, offset);
    }
    uint64_t value = read_msr(descriptors[file].socket, offset);
    memcpy(buffer, &value, sizeof value);
    return sizeof value;
}

ssize_t pwrite(int file, const void *buffer, size_t length, off_t offset) {
    if (!is_msr(file)) {
        return syscall(SYS_pwrite64, file, buffer, length, offset);
    }
    uint64_t value;
    memcpy(&value, buffer, sizeof value);
    write_msr(descriptors[file].socket, offset, value);
    return sizeof value;
}
