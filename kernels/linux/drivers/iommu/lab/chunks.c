// SPDX-License-Identifier: GPL-2.0-only
/*
 * Contiguous IOVAs, after section 3 of "Fast & Safe IO Memory Protection"
 * (Rubin et al., SOSP 2024).
 *
 * Each CPU has one open chunk for buffers that the device writes, and one for
 * those that it reads. Buffers get their IOVAs in the order of their mapping,
 * which is the order in which a NIC uses them. No IOVA is given out twice
 * within a chunk: the whole chunk goes back to Linux's allocator once it is
 * closed and all its mappings are invalidated.
 */
#include <linux/iova.h>
#include <linux/pci.h>
#include <linux/sizes.h>
#include <linux/slab.h>

#include "lab.h"

#define CHUNK_BYTES SZ_256K
/* A larger buffer would leave too much of a chunk unused. */
#define LARGEST_BUFFER (CHUNK_BYTES / 2)

struct open_chunks {
	struct iova_chunk *for_writes;
	struct iova_chunk *for_reads;
};

static unsigned long chunk_pages(struct iova_chunks *chunks)
{
	return CHUNK_BYTES >> iova_shift(chunks->iovad);
}

static unsigned long chunk_number(struct iova_chunks *chunks, unsigned long pfn)
{
	return pfn >> (ilog2(CHUNK_BYTES) - iova_shift(chunks->iovad));
}

int iova_chunks_init(struct iova_chunks *chunks, struct iova_domain *iovad,
		     struct device *dev)
{
	chunks->counters = lab_counters_of(dev);
	if (!chunks->counters)
		return -ENOMEM;
	chunks->open = alloc_percpu(struct open_chunks);
	if (!chunks->open)
		return -ENOMEM;
	xa_init_flags(&chunks->by_number, XA_FLAGS_LOCK_IRQ);
	chunks->iovad = iovad;
	return 0;
}

/* The IOVAs themselves end with the domain. */
void iova_chunks_destroy(struct iova_chunks *chunks)
{
	struct iova_chunk *chunk;
	unsigned long number;

	if (!chunks->iovad)
		return;
	xa_for_each(&chunks->by_number, number, chunk) {
		lab_count(chunks->counters, LAB_IOVA_CHUNKS, -1);
		kfree(chunk);
	}
	xa_destroy(&chunks->by_number);
	free_percpu(chunks->open);
}

/* Interrupts must be off. */
static struct iova_chunk *new_chunk(struct iova_chunks *chunks,
				    unsigned long limit_pfn)
{
	struct iova_chunk *chunk = kmalloc(sizeof(*chunk), GFP_ATOMIC | __GFP_NOWARN);

	if (!chunk)
		return NULL;
	/* Linux aligns a range to its size. */
	chunk->first_pfn = alloc_iova_fast(chunks->iovad, chunk_pages(chunks),
					   limit_pfn, false);
	if (!chunk->first_pfn)
		goto free_chunk;
	chunk->used_pages = 0;
	refcount_set(&chunk->users, 1);
	if (xa_is_err(xa_store(&chunks->by_number,
			       chunk_number(chunks, chunk->first_pfn), chunk,
			       GFP_ATOMIC | __GFP_NOWARN)))
		goto free_range;
	lab_count(chunks->counters, LAB_IOVA_CHUNKS, 1);
	return chunk;

free_range:
	free_iova_fast(chunks->iovad, chunk->first_pfn, chunk_pages(chunks));
free_chunk:
	kfree(chunk);
	return NULL;
}

/* Drops users of a chunk, whose mappings must be invalidated by now. */
void iova_chunks_put(struct iova_chunks *chunks, struct iova_chunk *chunk,
		     unsigned int users)
{
	unsigned long flags;

	if (!refcount_sub_and_test(users, &chunk->users))
		return;
	/* The entry goes first, since the range can have a new owner at once. */
	xa_lock_irqsave(&chunks->by_number, flags);
	__xa_erase(&chunks->by_number, chunk_number(chunks, chunk->first_pfn));
	xa_unlock_irqrestore(&chunks->by_number, flags);
	free_iova_fast(chunks->iovad, chunk->first_pfn, chunk_pages(chunks));
	lab_count(chunks->counters, LAB_IOVA_CHUNKS, -1);
	kfree(chunk);
}

/*
 * A chunk's buffers are aligned to a page only, are unmapped without a look at
 * bounce buffers, and lie below 4 GiB, where Linux too begins. Mappings for
 * both directions are left out, since coherent memory is among them, and that
 * must be aligned to its size.
 */
static bool fits_a_chunk(struct device *dev, size_t size, int prot, u64 dma_limit)
{
	bool is_one_way = !(prot & IOMMU_READ) != !(prot & IOMMU_WRITE);

	return is_one_way && size <= LARGEST_BUFFER &&
	       dev_is_pci(dev) && !to_pci_dev(dev)->untrusted &&
	       dma_get_seg_boundary(dev) >= CHUNK_BYTES - 1 &&
	       min_not_zero(dma_limit, dev->bus_dma_limit) >= DMA_BIT_MASK(32);
}

static dma_addr_t take_from_open_chunk(struct iova_chunks *chunks, size_t size,
				       int prot)
{
	unsigned long shift = iova_shift(chunks->iovad);
	unsigned int pages = size >> shift;
	struct iova_chunk **open, *chunk;

	guard(irqsave)();
	open = prot & IOMMU_WRITE ? this_cpu_ptr(&chunks->open->for_writes) :
				    this_cpu_ptr(&chunks->open->for_reads);
	chunk = *open;
	if (!chunk || chunk->used_pages + pages > chunk_pages(chunks)) {
		chunk = new_chunk(chunks, DMA_BIT_MASK(32) >> shift);
		if (!chunk)
			return 0;
		if (*open)
			iova_chunks_put(chunks, *open, 1);
		*open = chunk;
	}
	refcount_inc(&chunk->users);
	chunk->used_pages += pages;
	return (dma_addr_t)(chunk->first_pfn + chunk->used_pages - pages) << shift;
}

/* Returns 0 if Linux's own allocator is to serve this mapping. */
dma_addr_t iova_chunks_alloc(struct iova_chunks *chunks, struct device *dev,
			     size_t size, int prot, u64 dma_limit)
{
	dma_addr_t iova = 0;

	if (!iommu_lab_contiguous || !chunks->iovad)
		return 0;
	if (fits_a_chunk(dev, size, prot, dma_limit))
		iova = take_from_open_chunk(chunks, size, prot);
	lab_count(chunks->counters, iova ? LAB_CONTIGUOUS_MAPS : LAB_SCATTERED_MAPS, 1);
	return iova;
}

/* The caller's mapping at this IOVA keeps the chunk alive. */
struct iova_chunk *iova_chunks_find(struct iova_chunks *chunks, unsigned long pfn)
{
	return xa_load(&chunks->by_number, chunk_number(chunks, pfn));
}

/* Takes an invalidated IOVA back. Returns false if it is of Linux's allocator. */
bool iova_chunks_free(struct iova_chunks *chunks, unsigned long pfn)
{
	struct iova_chunk *chunk;

	if (!iommu_lab_contiguous || !chunks->iovad)
		return false;
	lab_count(chunks->counters, LAB_SINGLE_UNMAPS, 1);
	chunk = iova_chunks_find(chunks, pfn);
	if (chunk)
		iova_chunks_put(chunks, chunk, 1);
	return chunk;
}
