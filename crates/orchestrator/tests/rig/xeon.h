// The registers of the simulated Xeon.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { SOCKETS = 2, STACKS = 6, CONFIG_BYTES = 4096 };

// Fills in a PCI function's configuration space. Returns false if there is no such function.
bool read_pci_config(unsigned bus, unsigned device, unsigned function, uint8_t config[CONFIG_BYTES]);

uint64_t read_msr(int socket, uint64_t address);

void write_msr(int socket, uint64_t address, uint64_t value);
