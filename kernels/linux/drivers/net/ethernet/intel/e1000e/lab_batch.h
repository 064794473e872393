/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Batched unmaps for e1000e. A pass before each cleaning loop unmaps all that
 * is complete, and zeroes those addresses. The loop still unmaps whatever has
 * an address, so no buffer is handed on while the device can reach it.
 */
#include <linux/iommu-lab.h>

static void e1000_batch_unmap(struct unmap_batch *batch, dma_addr_t *dma,
			      size_t size, enum dma_data_direction dir)
{
	if (*dma)
		unmap_batch_add(batch, *dma, size, dir);
	*dma = 0;
}

/*
 * With packet split, the cleaning loop leaves the pages of a frame in the ring
 * if it drops or copies that frame. Those must stay mapped.
 */
static void e1000_batch_unmap_pages(struct unmap_batch *batch,
				    struct e1000_ring *rx_ring, unsigned int i,
				    u32 status)
{
	union e1000_rx_desc_packet_split *desc = E1000_RX_DESC_PS(*rx_ring, i);
	unsigned int header = le16_to_cpu(desc->wb.middle.length0);
	unsigned int first = le16_to_cpu(desc->wb.upper.length[0]);
	unsigned int j;

	if ((status & E1000_RXDEXT_ERR_FRAME_ERR_MASK) || !header ||
	    header + first <= rx_ring->adapter->rx_ps_bsize0)
		return;
	for (j = 0; j < PS_PAGE_BUFFERS && desc->wb.upper.length[j]; j++)
		e1000_batch_unmap(batch, &rx_ring->buffer_info[i].ps_pages[j].dma,
				  PAGE_SIZE, DMA_FROM_DEVICE);
}

/* Returns how many descriptors the cleaning loop is to take. */
static int e1000_unmap_received(struct e1000_ring *rx_ring, int budget)
{
	struct e1000_adapter *adapter = rx_ring->adapter;
	bool is_split = adapter->clean_rx == e1000_clean_rx_irq_ps;
	bool has_fragments = adapter->flags2 & FLAG2_IS_DISCARDING;
	unsigned int i = rx_ring->next_to_clean;
	size_t size = adapter->rx_buffer_len;
	struct unmap_batch batch;
	int count;

	if (!iommu_lab_contiguous || rx_ring->pool)
		return budget;
	if (is_split)
		size = adapter->rx_ps_bsize0;
	else if (adapter->clean_rx == e1000_clean_jumbo_rx_irq)
		size = PAGE_SIZE;

	unmap_batch_begin(&batch, &adapter->pdev->dev);
	for (count = 0; count < budget && i != rx_ring->next_to_use; count++) {
		u32 status = le32_to_cpu(is_split ?
			E1000_RX_DESC_PS(*rx_ring, i)->wb.middle.status_error :
			E1000_RX_DESC_EXT(*rx_ring, i)->wb.upper.status_error);

		if (!(status & E1000_RXD_STAT_DD))
			break;
		/* The lengths are valid only once the status says so. */
		dma_rmb();
		e1000_batch_unmap(&batch, &rx_ring->buffer_info[i].dma, size,
				  DMA_FROM_DEVICE);
		has_fragments |= !(status & E1000_RXD_STAT_EOP);
		if (is_split && !has_fragments)
			e1000_batch_unmap_pages(&batch, rx_ring, i, status);
		i = (i + 1) % rx_ring->count;
	}
	unmap_batch_finish(&batch);
	return count;
}

static void e1000_unmap_sent(struct e1000_ring *tx_ring)
{
	unsigned int i = tx_ring->next_to_clean;
	struct unmap_batch batch;

	if (!iommu_lab_contiguous)
		return;
	unmap_batch_begin(&batch, &tx_ring->adapter->pdev->dev);
	/*
	 * The end is read anew for each packet. It also moves within one, after
	 * the context descriptor, so an earlier value could be stepped over.
	 */
	while (i != smp_load_acquire(&tx_ring->next_to_use)) {
		unsigned int last = tx_ring->buffer_info[i].next_to_watch;
		unsigned int next = (last + 1) % tx_ring->count;

		if (!(E1000_TX_DESC(*tx_ring, last)->upper.data &
		      cpu_to_le32(E1000_TXD_STAT_DD)))
			break;
		/* The buffers are free only once the status says so. */
		dma_rmb();
		do {
			struct e1000_buffer *buffer = &tx_ring->buffer_info[i];

			e1000_batch_unmap(&batch, &buffer->dma, buffer->length,
					  DMA_TO_DEVICE);
			i = (i + 1) % tx_ring->count;
		} while (i != next);
	}
	unmap_batch_finish(&batch);
}
