// Shows pcm-iio the CPUID of a Xeon with two sockets of one core each.
//
// Few machines can make `cpuid` trap. So each one in the loaded program is turned into an illegal
// instruction of the same length, and the signal handler answers. The file on disk is not changed.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "device.h"

// `cpuid` is 0f a2, and `ud2` is 0f 0b.
enum { INSTRUCTION_BYTES = 2, UD2_SECOND_BYTE = 0x0b };

struct registers {
    uint32_t eax, ebx, ecx, edx;
};

static uint32_t model;
// The CPU that this thread last asked for, whether or not the real machine lets it run there.
static __thread uint32_t current_cpu;

static uint32_t letters(const char *four) {
    uint32_t word;
    memcpy(&word, four, sizeof word);
    return word;
}

static struct registers cpuid(uint32_t leaf, uint32_t subleaf) {
    switch (leaf) {
    case 0x0: // The highest leaf, and the vendor.
        return (struct registers){0x1b, letters("Genu"), letters("ntel"), letters("ineI")};
    case 0x1: // Family 6, the model, and stepping 6.
        return (struct registers){.eax = (model >> 4) << 16 | 6 << 8 | (model & 0xf) << 4 | 6};
    case 0x4: // Three levels of unified cache, none of them shared.
        return (struct registers){.eax = subleaf < 4 ? (subleaf ? subleaf : 1) << 5 | 3 : 0};
    case 0xa: // Version 4 of the core PMU, with 4 general and 3 fixed counters of 48 bits.
        return (struct registers){.eax = 7 << 24 | 48 << 16 | 4 << 8 | 4, .edx = 48 << 5 | 3};
    case 0xb: // The thread and core levels. The APIC id's second bit is the socket.
        if (subleaf >= 2) {
            return (struct registers){.edx = current_cpu << 1};
        }
        return (struct registers){subleaf, 1, (subleaf + 1) << 8 | subleaf, current_cpu << 1};
    case 0x80000002: // The brand.
        return (struct registers){letters("Simu"), letters("late"), letters("d Xe"), letters("on  ")};
    default:
        return (struct registers){0};
    }
}

static void answer_cpuid(int, siginfo_t *, void *context) {
    greg_t *saved = ((ucontext_t *)context)->uc_mcontext.gregs;
    struct registers answer = cpuid(saved[REG_RAX], saved[REG_RCX]);
    saved[REG_RAX] = answer.eax;
    saved[REG_RBX] = answer.ebx;
    saved[REG_RCX] = answer.ecx;
    saved[REG_RDX] = answer.edx;
    saved[REG_RIP] += INSTRUCTION_BYTES;
}

// The first object that the loader lists is the program.
static int note_load_address(struct dl_phdr_info *object, size_t, void *address) {
    *(uintptr_t *)address = object->dlpi_addr;
    return 1;
}

// RIG_CPUID_OFFSETS lists where the instructions are, in hexadecimal.
__attribute__((constructor)) static void trap_cpuid(void) {
    model = setting("RIG_CPU_MODEL");
    uintptr_t program = 0, page_bytes = sysconf(_SC_PAGESIZE);
    dl_iterate_phdr(note_load_address, &program);
    char *rest = getenv("RIG_CPUID_OFFSETS");
    for (uintptr_t offset; rest && (offset = strtoul(rest, &rest, 16));) {
        uintptr_t second_byte = program + offset + 1;
        void *page = (void *)(second_byte - second_byte % page_bytes);
        if (mprotect(page, page_bytes, PROT_READ | PROT_WRITE | PROT_EXEC)) {
            perror("rig: cannot trap cpuid");
            abort();
        }
        *(uint8_t *)second_byte = UD2_SECOND_BYTE;
    }
    sigaction(SIGILL, &(struct sigaction){.sa_sigaction = answer_cpuid, .sa_flags = SA_SIGINFO}, NULL);
}

// The thread really moves where it can, since waiting for a busy CPU is part of pcm-iio's timing.
int pthread_setaffinity_np(pthread_t thread, size_t size, const cpu_set_t *cpus) {
    __typeof__(pthread_setaffinity_np) *real = dlsym(RTLD_NEXT, "pthread_setaffinity_np");
    current_cpu = !CPU_ISSET_S(0, size, cpus);
    real(thread, size, cpus);
    return 0;
}
