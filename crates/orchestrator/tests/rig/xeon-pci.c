// The PCI functions from which pcm-iio learns which root bus belongs to which IIO stack.
#include <linux/pci_regs.h>
#include <string.h>

#include "device.h"
#include "xeon.h"

enum { INTEL = 0x8086, MELLANOX = 0x15b3 };

// In the order in which firmware numbers a socket's stacks. `build` has the same table.
static const uint8_t ROOT_BUSES[SOCKETS][STACKS] = {
    {0x00, 0x16, 0x30, 0x4a, 0x64, 0x70},
    {0x80, 0x89, NIC_ROOT_BUS, 0xb0, 0xc9, 0xe2},
};

static void put(uint8_t *config, unsigned offset, uint32_t value) {
    memcpy(config + offset, &value, sizeof value);
}

static void identify(uint8_t *config, uint32_t vendor, uint32_t device) {
    put(config, PCI_VENDOR_ID, device << 16 | vendor);
}

static void describe_nic(uint8_t *config) {
    enum { CONNECTX_5 = 0x1017, CAPABILITY = 0x60 };
    identify(config, MELLANOX, CONNECTX_5);
    config[PCI_STATUS] = PCI_STATUS_CAP_LIST;
    config[PCI_CAPABILITY_LIST] = CAPABILITY;
    config[CAPABILITY] = PCI_CAP_ID_EXP;
    put(config, CAPABILITY + PCI_EXP_LNKSTA, 16 << PCI_EXP_LNKSTA_NLW_SHIFT | PCI_EXP_LNKSTA_CLS_8_0GB);
}

static void describe_root_port(uint8_t *config) {
    identify(config, INTEL, 0x347a);
    config[PCI_HEADER_TYPE] = PCI_HEADER_TYPE_BRIDGE;
    config[PCI_PRIMARY_BUS] = NIC_ROOT_BUS;
    config[PCI_SECONDARY_BUS] = NIC_BUS;
    config[PCI_SUBORDINATE_BUS] = NIC_BUS;
}

// Skylake's UBOX lists the socket's root buses.
static void describe_ubox(uint8_t *config, int socket) {
    enum { CPUBUSNO = 0xcc };
    identify(config, INTEL, 0x2014);
    memcpy(config + CPUBUSNO, ROOT_BUSES[socket], STACKS);
}

// From Ice Lake on, the first function of each root bus names its socket and stack.
static void describe_mesh_to_iio(uint8_t *config, int socket, int stack) {
    enum { SAD_CONTROL = 0x3f4 };
    identify(config, INTEL, 0x09a2);
    put(config, SAD_CONTROL, stack << 4 | socket);
}

// Sapphire Rapids lists the socket's root buses in its management module.
static void describe_management_module(uint8_t *config, int socket) {
    enum { CPUBUSNO = 0x190, CPUBUSNO_VALID = 0x1a0 };
    identify(config, INTEL, 0x09a6);
    memcpy(config + CPUBUSNO, ROOT_BUSES[socket], STACKS);
    put(config, CPUBUSNO_VALID, (1 << STACKS) - 1);
}

// PCM does not start on Sapphire Rapids unless the power control unit tells of some cache slices.
static void describe_power_control_unit(uint8_t *config) {
    enum { CAPID4 = 0x94, CAPID6 = 0x9c, LARGEST_DIE = 3 << 6 };
    identify(config, INTEL, 0x325b);
    put(config, CAPID4, LARGEST_DIE);
    put(config, CAPID6, 1);
}

bool read_pci_config(unsigned bus, unsigned device, unsigned function, uint8_t config[CONFIG_BYTES]) {
    long model = setting("RIG_CPU_MODEL");
    int socket = bus >= ROOT_BUSES[1][0];
    const uint8_t *root = memchr(ROOT_BUSES[socket], bus, STACKS);
    bool is_first_bus = root == ROOT_BUSES[socket];
    bool is_last_bus = bus % 0x80 == 0x7f;

    memset(config, 0, CONFIG_BYTES);
    if (bus == NIC_BUS && device == 0 && function == 0) {
        describe_nic(config);
    } else if (bus == NIC_ROOT_BUS && device == NIC_ROOT_PORT && function == 0) {
        describe_root_port(config);
    } else if (model == SKYLAKE && is_first_bus && device == 8 && function == 2) {
        describe_ubox(config, socket);
    } else if (model != SKYLAKE && root && device == 0 && function == 0) {
        describe_mesh_to_iio(config, socket, root - ROOT_BUSES[socket]);
    } else if (model == SAPPHIRE_RAPIDS && is_first_bus && device == 3 && function == 0) {
        describe_management_module(config, socket);
    } else if (model == SAPPHIRE_RAPIDS && is_last_bus && device == 30 && function == 3) {
        describe_power_control_unit(config);
    } else {
        return false;
    }
    return true;
}
