# SPDX-License-Identifier: GPL-2.0-only
CFLAGS_batch.o := -I$(srctree)/kernel/dma
CFLAGS_hugepages.o := -I$(srctree)/net/core

obj-y += counters.o switches.o chunks.o batch.o hugepages.o
obj-$(CONFIG_IOMMU_LAB_PROBE) += probe.o
