/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef _IOMMU_LAB_LAB_H
#define _IOMMU_LAB_LAB_H

#include <linux/iommu-lab.h>
#include <linux/percpu.h>
#include <linux/refcount.h>

enum lab_counter {
	/* These count events. */
	LAB_INVALIDATIONS,
	LAB_HINTED_INVALIDATIONS,
	LAB_CONTIGUOUS_MAPS,
	LAB_SCATTERED_MAPS,
	LAB_BATCHED_UNMAPS,
	LAB_SINGLE_UNMAPS,
	/* These count what is in use now. */
	LAB_IOVA_CHUNKS,
	LAB_HUGEPAGES,
	LAB_PAGES_OF_HUGEPAGES,
	LAB_SINGLE_PAGES,
	LAB_COUNTERS
};

struct lab_counters {
	long of[LAB_COUNTERS];
};

#define lab_count(counters, which, n) this_cpu_add((counters)->of[which], n)

struct lab_counters __percpu *lab_counters_of(struct device *dev);

/* An aligned range of IOVAs, which one CPU fills from its start. */
struct iova_chunk {
	unsigned long first_pfn;
	unsigned int used_pages;
	/* One for each mapping that is not yet invalidated, and one while open. */
	refcount_t users;
};

struct iova_chunk *iova_chunks_find(struct iova_chunks *chunks,
				    unsigned long pfn);
void iova_chunks_put(struct iova_chunks *chunks, struct iova_chunk *chunk,
		     unsigned int users);

#endif
