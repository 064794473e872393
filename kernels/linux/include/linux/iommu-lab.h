/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What Linux's own files and the NIC drivers call in drivers/iommu/lab.
 */
#ifndef _LINUX_IOMMU_LAB_H
#define _LINUX_IOMMU_LAB_H

#include <linux/dma-mapping.h>
#include <linux/iommu.h>
#include <linux/xarray.h>
#include <net/netmem.h>

struct iova_domain;
struct lab_counters;
struct open_chunks;
struct page_pool;

/* The switches. Each is a boot parameter, such as iommu_lab.contiguous=1. */
extern bool iommu_lab_withhold_hint;
extern bool iommu_lab_contiguous;
extern bool iommu_lab_hugepages;

void iommu_lab_count_invalidation(struct iommu_domain *domain, bool has_hint);

/* The contiguous IOVA allocator of one DMA domain. */
struct iova_chunks {
	struct iova_domain *iovad;
	struct lab_counters __percpu *counters;
	struct open_chunks __percpu *open;
	/* Every chunk in use, by its first IOVA divided by its size. */
	struct xarray by_number;
};

int iova_chunks_init(struct iova_chunks *chunks, struct iova_domain *iovad,
		     struct device *dev);
void iova_chunks_destroy(struct iova_chunks *chunks);
dma_addr_t iova_chunks_alloc(struct iova_chunks *chunks, struct device *dev,
			     size_t size, int prot, u64 dma_limit);
bool iova_chunks_free(struct iova_chunks *chunks, unsigned long pfn);
struct iova_chunks *iommu_dma_chunks(struct iommu_domain *domain);

#define UNMAP_BATCH_CHUNKS 4

/*
 * Unmaps that share their invalidations. The device can still reach a buffer
 * until unmap_batch_finish() has returned, so the driver must not read it,
 * free it or hand it on before that.
 */
struct unmap_batch {
	struct device *dev;
	unsigned int count;
	struct {
		struct iommu_iotlb_gather gather;
		struct iova_chunk *chunk;
		unsigned int unmaps;
	} pending[UNMAP_BATCH_CHUNKS];
};

static inline void unmap_batch_begin(struct unmap_batch *batch,
				     struct device *dev)
{
	batch->dev = dev;
	batch->count = 0;
}

void unmap_batch_add(struct unmap_batch *batch, dma_addr_t addr, size_t size,
		     enum dma_data_direction dir);
void unmap_batch_finish(struct unmap_batch *batch);

/* The hugepage allocator behind one page pool. */
typedef netmem_ref (*single_pages_fn)(struct page_pool *pool, gfp_t gfp);

struct huge_pool *huge_pool_create(struct page_pool *pool);
netmem_ref huge_pool_alloc(struct page_pool *pool, gfp_t gfp,
			   single_pages_fn fall_back);
bool huge_pool_take_back(struct page_pool *pool, netmem_ref netmem);
void huge_pool_unmap_all(struct page_pool *pool);
void huge_pool_destroy(struct page_pool *pool);

#endif
