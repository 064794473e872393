// SPDX-License-Identifier: GPL-2.0-only
/*
 * Batched invalidation, after section 3 of "Fast & Safe IO Memory Protection"
 * (Rubin et al., SOSP 2024).
 *
 * A batch clears each buffer's page-table entries at once, and then sends one
 * invalidation for each chunk that it has touched. A single range over several
 * chunks would also evict whatever lies between them, such as the rings.
 */
#include <linux/dma-mapping.h>
#include <linux/export.h>
#include <linux/iommu-dma.h>
#include <linux/iova.h>
#include <trace/events/dma.h>

#include "debug.h"
#include "lab.h"

/* Returns the chunk around a mapping, if its invalidation can be shared. */
static struct iova_chunk *chunk_of(struct device *dev, dma_addr_t addr)
{
	struct iommu_domain *domain;
	struct iova_chunks *chunks;

	if (!iommu_lab_contiguous || !use_dma_iommu(dev))
		return NULL;
	domain = iommu_get_dma_domain(dev);
	chunks = iommu_dma_chunks(domain);
	/* Lazy mode has a flush queue of its own. */
	if (!chunks || domain->type != IOMMU_DOMAIN_DMA)
		return NULL;
	return iova_chunks_find(chunks, iova_pfn(chunks->iovad, addr));
}

/* Returns the chunk's index among the pending ones, and adds it if it is new. */
static unsigned int pending_index(struct unmap_batch *batch,
				  struct iova_chunk *chunk)
{
	unsigned int i;

	for (i = 0; i < batch->count; i++)
		if (batch->pending[i].chunk == chunk)
			return i;
	if (batch->count == UNMAP_BATCH_CHUNKS)
		unmap_batch_finish(batch);
	i = batch->count++;
	batch->pending[i].chunk = chunk;
	batch->pending[i].unmaps = 0;
	iommu_iotlb_gather_init(&batch->pending[i].gather);
	return i;
}

/*
 * Takes the place of dma_unmap_single() or dma_unmap_page(). A mapping outside
 * any chunk is unmapped and invalidated as usual.
 */
void unmap_batch_add(struct unmap_batch *batch, dma_addr_t addr, size_t size,
		     enum dma_data_direction dir)
{
	struct device *dev = batch->dev;
	struct iova_chunk *chunk = chunk_of(dev, addr);
	struct iommu_iotlb_gather *gather;
	struct iommu_domain *domain;
	struct iova_domain *iovad;
	dma_addr_t start;
	size_t length;
	unsigned int i;

	if (!chunk) {
		dma_unmap_page(dev, addr, size, dir);
		return;
	}
	domain = iommu_get_dma_domain(dev);
	iovad = iommu_dma_chunks(domain)->iovad;
	start = addr - iova_offset(iovad, addr);
	length = iova_align(iovad, addr + size - start);

	i = pending_index(batch, chunk);
	batch->pending[i].unmaps++;
	gather = &batch->pending[i].gather;
	/* Otherwise VT-d would invalidate whenever the size or the place changes. */
	gather->queued = true;
	WARN_ON(iommu_unmap_fast(domain, start, length, gather) != length);
	iommu_iotlb_gather_add_range(gather, start, length);

	trace_dma_unmap_page(dev, addr, size, dir, 0);
	debug_dma_unmap_page(dev, addr, size, dir);
}
EXPORT_SYMBOL_GPL(unmap_batch_add);

/* When this returns, the device can reach none of the batch's buffers. */
void unmap_batch_finish(struct unmap_batch *batch)
{
	unsigned int i;

	for (i = 0; i < batch->count; i++) {
		struct iommu_domain *domain = iommu_get_dma_domain(batch->dev);
		struct iova_chunks *chunks = iommu_dma_chunks(domain);
		unsigned int unmaps = batch->pending[i].unmaps;

		/* VT-d leaves the hint out if the gather holds a freed table. */
		batch->pending[i].gather.queued = false;
		iommu_iotlb_sync(domain, &batch->pending[i].gather);
		lab_count(chunks->counters, LAB_BATCHED_UNMAPS, unmaps);
		iova_chunks_put(chunks, batch->pending[i].chunk, unmaps);
	}
	batch->count = 0;
}
EXPORT_SYMBOL_GPL(unmap_batch_finish);
