// SPDX-License-Identifier: GPL-2.0-only
/*
 * The hugepage allocator, after "Overcoming the IOTLB wall for multi-100-Gbps
 * Linux-based networking" (Farshin et al., PeerJ Computer Science 2023).
 *
 * It feeds a page pool with pages that are cut from 2 MiB mappings. A page that
 * leaves the pool is parked here with its reference, since the device can still
 * write to it. Only when all pages of a hugepage are back is it unmapped, and
 * only then are they freed.
 */
#include <linux/bitmap.h>
#include <linux/netdevice.h>
#include <linux/sizes.h>
#include <linux/slab.h>

#include "lab.h"
#include "page_pool_priv.h"

#define HUGE_BYTES SZ_2M
#define HUGE_ORDER (ilog2(HUGE_BYTES) - PAGE_SHIFT)
#define HUGE_PAGES (HUGE_BYTES / PAGE_SIZE)
/* A few pages that stay away pin a whole hugepage, so a pool gets 64 MiB. */
#define MOST_HUGEPAGES 32
#define MAP_ATTRS (DMA_ATTR_SKIP_CPU_SYNC | DMA_ATTR_WEAK_ORDERING)

struct hugepage {
	struct list_head list;
	struct page *first;
	dma_addr_t dma;
	bool is_mapped;
	DECLARE_BITMAP(parked, HUGE_PAGES);
};

struct huge_pool {
	/* Pages come back on any CPU. Only the pool's one consumer adds any. */
	spinlock_t lock;
	struct list_head hugepages;
	unsigned int count;
	struct lab_counters __percpu *counters;
};

/* Returns NULL for a pool that is to stay with single pages. */
struct huge_pool *huge_pool_create(struct page_pool *pool)
{
	struct iommu_domain *domain;
	struct huge_pool *huge;

	if (!iommu_lab_hugepages || !pool->dma_map || pool->p.order || pool->mp_priv)
		return NULL;
	/* With intel_iommu=sp_off, 2 MiB would be mapped as 512 small pages. */
	domain = iommu_get_domain_for_dev(pool->p.dev);
	if (domain && iommu_is_dma_domain(domain) && !(domain->pgsize_bitmap & HUGE_BYTES))
		return NULL;

	huge = kzalloc_node(sizeof(*huge), GFP_KERNEL, pool->p.nid);
	if (!huge)
		return NULL;
	huge->counters = lab_counters_of(pool->p.dev);
	if (!huge->counters) {
		kfree(huge);
		return NULL;
	}
	spin_lock_init(&huge->lock);
	INIT_LIST_HEAD(&huge->hugepages);
	return huge;
}

static struct hugepage *new_hugepage(struct page_pool *pool, gfp_t gfp)
{
	struct hugepage *hugepage;

	gfp = (gfp & ~(__GFP_COMP | __GFP_MEMALLOC)) |
	      __GFP_NOWARN | __GFP_NORETRY | __GFP_NOMEMALLOC;
	hugepage = kmalloc(sizeof(*hugepage), GFP_ATOMIC | __GFP_NOWARN);
	if (!hugepage)
		return NULL;
	hugepage->first = alloc_pages_node(pool->p.nid, gfp, HUGE_ORDER);
	if (!hugepage->first)
		goto free_record;
	hugepage->dma = dma_map_page_attrs(pool->p.dev, hugepage->first, 0,
					   HUGE_BYTES, pool->p.dma_dir, MAP_ATTRS);
	if (dma_mapping_error(pool->p.dev, hugepage->dma))
		goto free_memory;
	split_page(hugepage->first, HUGE_ORDER);
	hugepage->is_mapped = true;
	bitmap_fill(hugepage->parked, HUGE_PAGES);
	return hugepage;

free_memory:
	__free_pages(hugepage->first, HUGE_ORDER);
free_record:
	kfree(hugepage);
	return NULL;
}

static void unmap_hugepage(struct page_pool *pool, struct hugepage *hugepage)
{
	if (hugepage->is_mapped)
		dma_unmap_page_attrs(pool->p.dev, hugepage->dma, HUGE_BYTES,
				     pool->p.dma_dir, MAP_ATTRS);
	hugepage->is_mapped = false;
}

static void free_hugepage(struct page_pool *pool, struct hugepage *hugepage)
{
	unsigned int i;

	unmap_hugepage(pool, hugepage);
	for (i = 0; i < HUGE_PAGES; i++)
		put_page(hugepage->first + i);
	list_del(&hugepage->list);
	kfree(hugepage);
	pool->huge->count--;
	lab_count(pool->huge->counters, LAB_HUGEPAGES, -1);
}

/* Gives the pool a parked page that no one else holds. The lock must be held. */
static netmem_ref unpark(struct page_pool *pool, struct hugepage *hugepage)
{
	unsigned int i;

	for_each_set_bit(i, hugepage->parked, HUGE_PAGES) {
		struct page *page = hugepage->first + i;

		if (page_ref_count(page) != 1)
			continue;
		__clear_bit(i, hugepage->parked);
		/* The pool only adds bits to this word, which holds a stale pointer. */
		page->pp_magic = 0;
		page_pool_set_dma_addr(page, hugepage->dma + i * PAGE_SIZE);
		page_pool_set_pp_info(pool, page_to_netmem(page));
		pool->pages_state_hold_cnt++;
		lab_count(pool->huge->counters, LAB_PAGES_OF_HUGEPAGES, 1);
		return page_to_netmem(page);
	}
	return 0;
}

static netmem_ref take_parked_page(struct page_pool *pool)
{
	struct huge_pool *huge = pool->huge;
	struct hugepage *hugepage;
	netmem_ref netmem = 0;

	spin_lock_bh(&huge->lock);
	list_for_each_entry(hugepage, &huge->hugepages, list) {
		netmem = unpark(pool, hugepage);
		if (netmem)
			break;
	}
	spin_unlock_bh(&huge->lock);
	return netmem;
}

static netmem_ref take_from_new_hugepage(struct page_pool *pool, gfp_t gfp)
{
	struct huge_pool *huge = pool->huge;
	struct hugepage *hugepage;
	netmem_ref netmem;

	if (READ_ONCE(huge->count) >= MOST_HUGEPAGES)
		return 0;
	hugepage = new_hugepage(pool, gfp);
	if (!hugepage)
		return 0;
	lab_count(huge->counters, LAB_HUGEPAGES, 1);
	spin_lock_bh(&huge->lock);
	list_add_tail(&hugepage->list, &huge->hugepages);
	huge->count++;
	netmem = unpark(pool, hugepage);
	spin_unlock_bh(&huge->lock);
	return netmem;
}

/* The pool's slow path. No sync is due, since x86 is coherent and 2 MiB never bounce. */
netmem_ref huge_pool_alloc(struct page_pool *pool, gfp_t gfp,
			   single_pages_fn fall_back)
{
	netmem_ref netmem = take_parked_page(pool) ?: take_from_new_hugepage(pool, gfp);
	u32 held = pool->pages_state_hold_cnt;

	if (netmem)
		return netmem;
	netmem = fall_back(pool, gfp);
	lab_count(pool->huge->counters, LAB_SINGLE_PAGES,
		  pool->pages_state_hold_cnt - held);
	return netmem;
}

/* Parks a page that leaves the pool. Returns false if it is a single page. */
bool huge_pool_take_back(struct page_pool *pool, netmem_ref netmem)
{
	unsigned long pfn = page_to_pfn(netmem_to_page(netmem));
	struct huge_pool *huge = pool->huge;
	struct hugepage *hugepage;
	bool is_ours = false;

	spin_lock_bh(&huge->lock);
	list_for_each_entry(hugepage, &huge->hugepages, list) {
		is_ours = page_to_pfn(hugepage->first) == ALIGN_DOWN(pfn, HUGE_PAGES);
		if (!is_ours)
			continue;
		page_pool_set_dma_addr_netmem(netmem, 0);
		page_pool_clear_pp_info(netmem);
		__set_bit(pfn % HUGE_PAGES, hugepage->parked);
		if (bitmap_full(hugepage->parked, HUGE_PAGES))
			free_hugepage(pool, hugepage);
		break;
	}
	spin_unlock_bh(&huge->lock);
	lab_count(huge->counters, is_ours ? LAB_PAGES_OF_HUGEPAGES : LAB_SINGLE_PAGES, -1);
	return is_ours;
}

/* Sockets can hold pages for longer than the device exists, so this does not wait for them. */
void huge_pool_unmap_all(struct page_pool *pool)
{
	struct hugepage *hugepage;

	/* A page on its way back may be in the middle of its last sync. */
	if (dma_dev_need_sync(pool->p.dev))
		synchronize_net();
	spin_lock_bh(&pool->huge->lock);
	list_for_each_entry(hugepage, &pool->huge->hugepages, list)
		unmap_hugepage(pool, hugepage);
	spin_unlock_bh(&pool->huge->lock);
}

/* A pool ends only when all its pages are back, so no hugepage is left. */
void huge_pool_destroy(struct page_pool *pool)
{
	WARN_ON(pool->huge && pool->huge->count);
	kfree(pool->huge);
}
