/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A receive path for e1000e that takes its buffers from a page pool, which is
 * where the hugepage allocator sits. Each descriptor has one page.
 */
#include <linux/iommu-lab.h>
#include <net/page_pool/helpers.h>

/* This much of a frame is copied, so that the stack finds its headers in the skb. */
#define E1000_POOL_HEADER 128

static void e1000_alloc_pool_buffers(struct e1000_ring *rx_ring, int count, gfp_t gfp)
{
	struct e1000_adapter *adapter = rx_ring->adapter;
	unsigned int i = rx_ring->next_to_use;

	while (count--) {
		union e1000_rx_desc_extended *desc = E1000_RX_DESC_EXT(*rx_ring, i);
		struct page *page = page_pool_alloc_pages(rx_ring->pool, gfp);

		if (!page) {
			adapter->alloc_rx_buff_failed++;
			break;
		}
		rx_ring->buffer_info[i].page = page;
		desc->read.buffer_addr = cpu_to_le64(page_pool_get_dma_addr(page));
		i = (i + 1) % rx_ring->count;
	}
	if (i == rx_ring->next_to_use)
		return;
	rx_ring->next_to_use = i;
	/* The descriptors must be in memory before the device hears of them. */
	wmb();
	if (adapter->flags2 & FLAG2_PCIM2PCI_ARBITER_WA)
		e1000e_update_rdt_wa(rx_ring, i);
	else
		writel(i, rx_ring->tail);
}

/* Adds a page to the frame that is being received. Returns false if it cannot. */
static bool e1000_add_pool_page(struct e1000_ring *rx_ring, struct page *page,
				unsigned int length)
{
	struct e1000_adapter *adapter = rx_ring->adapter;
	struct sk_buff *skb = rx_ring->rx_skb_top;
	unsigned int copied = 0;

	if (length > PAGE_SIZE || (skb && skb_shinfo(skb)->nr_frags == MAX_SKB_FRAGS))
		return false;
	page_pool_dma_sync_for_cpu(rx_ring->pool, page, 0, length);
	if (!skb) {
		skb = napi_alloc_skb(&adapter->napi, E1000_POOL_HEADER);
		if (!skb)
			return false;
		skb_mark_for_recycle(skb);
		rx_ring->rx_skb_top = skb;
		copied = length;
		if (length > E1000_POOL_HEADER)
			copied = eth_get_headlen(adapter->netdev, page_address(page),
						 E1000_POOL_HEADER);
		skb_put_data(skb, page_address(page), copied);
	}
	if (copied == length)
		page_pool_recycle_direct(rx_ring->pool, page);
	else
		skb_add_rx_frag(skb, skb_shinfo(skb)->nr_frags, page, copied,
				length - copied, PAGE_SIZE);
	return true;
}

static void e1000_end_pool_frame(struct e1000_ring *rx_ring,
				 union e1000_rx_desc_extended *desc, u32 status)
{
	struct e1000_adapter *adapter = rx_ring->adapter;
	struct net_device *netdev = adapter->netdev;
	struct sk_buff *skb = rx_ring->rx_skb_top;
	bool is_whole = skb && skb->len >= ETH_HLEN + ETH_FCS_LEN &&
			!(adapter->flags2 & FLAG2_IS_DISCARDING);
	bool is_wanted = !(status & E1000_RXDEXT_ERR_FRAME_ERR_MASK) ||
			 (netdev->features & NETIF_F_RXALL);
	bool has_spare_crc = !(adapter->flags2 & FLAG2_CRC_STRIPPING) &&
			     !(netdev->features & NETIF_F_RXFCS);

	rx_ring->rx_skb_top = NULL;
	adapter->flags2 &= ~FLAG2_IS_DISCARDING;
	if (!is_whole || !is_wanted || skb_headlen(skb) < ETH_HLEN ||
	    (has_spare_crc && pskb_trim(skb, skb->len - ETH_FCS_LEN))) {
		kfree_skb(skb);
		return;
	}
	adapter->total_rx_bytes += skb->len;
	adapter->total_rx_packets++;
	e1000_rx_checksum(adapter, status, skb);
	e1000_rx_hash(netdev, desc->wb.lower.hi_dword.rss, skb);
	e1000_receive_skb(adapter, netdev, skb, status, desc->wb.upper.vlan);
}

static bool e1000_clean_pool_rx_irq(struct e1000_ring *rx_ring, int *work_done,
				    int work_to_do)
{
	struct e1000_adapter *adapter = rx_ring->adapter;
	int done_before = *work_done;

	while (*work_done < work_to_do && rx_ring->next_to_clean != rx_ring->next_to_use) {
		unsigned int i = rx_ring->next_to_clean;
		union e1000_rx_desc_extended *desc = E1000_RX_DESC_EXT(*rx_ring, i);
		u32 status = le32_to_cpu(desc->wb.upper.status_error);
		struct page *page = rx_ring->buffer_info[i].page;

		if (!(status & E1000_RXD_STAT_DD))
			break;
		/* The length and the data are valid only once the status says so. */
		dma_rmb();
		rx_ring->buffer_info[i].page = NULL;
		if ((adapter->flags2 & FLAG2_IS_DISCARDING) ||
		    !e1000_add_pool_page(rx_ring, page, le16_to_cpu(desc->wb.upper.length))) {
			adapter->flags2 |= FLAG2_IS_DISCARDING;
			page_pool_recycle_direct(rx_ring->pool, page);
		}
		if (status & E1000_RXD_STAT_EOP)
			e1000_end_pool_frame(rx_ring, desc, status);
		desc->wb.upper.status_error = 0;
		rx_ring->next_to_clean = (i + 1) % rx_ring->count;
		(*work_done)++;
	}
	/* Nothing may come from the pool under netpoll, which gives no budget. */
	if (work_to_do)
		e1000_alloc_pool_buffers(rx_ring, e1000_desc_unused(rx_ring), GFP_ATOMIC);
	return *work_done > done_before;
}

/* Takes over receiving, if the hugepage allocator is on and a pool can be had. */
static void e1000_start_pool(struct e1000_ring *rx_ring)
{
	struct e1000_adapter *adapter = rx_ring->adapter;
	struct page_pool_params params = {
		.flags = PP_FLAG_DMA_MAP | PP_FLAG_DMA_SYNC_DEV,
		.pool_size = rx_ring->count,
		.nid = dev_to_node(&adapter->pdev->dev),
		.dev = &adapter->pdev->dev,
		.dma_dir = DMA_FROM_DEVICE,
		.max_len = PAGE_SIZE,
	};

	if (!iommu_lab_hugepages)
		return;
	if (!rx_ring->pool) {
		struct page_pool *pool = page_pool_create(&params);

		if (IS_ERR(pool))
			return;
		rx_ring->pool = pool;
	}
	adapter->clean_rx = e1000_clean_pool_rx_irq;
	adapter->alloc_rx_buf = e1000_alloc_pool_buffers;
}

/* The device must have stopped. */
static void e1000_stop_pool(struct e1000_ring *rx_ring)
{
	unsigned int i;

	if (!rx_ring->pool)
		return;
	for (i = 0; i < rx_ring->count; i++) {
		struct e1000_buffer *buffer = &rx_ring->buffer_info[i];

		if (buffer->page)
			page_pool_put_full_page(rx_ring->pool, buffer->page, false);
		buffer->page = NULL;
	}
	page_pool_destroy(rx_ring->pool);
	rx_ring->pool = NULL;
}
