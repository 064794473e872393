/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Batched unmaps for what mlx5 sends. A pass before the completion loop unmaps
 * all that is complete, and zeroes those sizes. The loop still unmaps whatever
 * has a size, so no buffer is freed while the device can reach it.
 *
 * Its receive pages stay mapped in a page pool, and have nothing to batch.
 */
#include <linux/iommu-lab.h>

/* Returns the last work request that a completion reports, and consumes none. */
static u16 mlx5e_last_completed_wqe(struct mlx5_cqwq *wq, struct mlx5_cqe64 *cqe)
{
	struct mlx5_cqwq ahead = *wq;
	int seen = 0;
	u16 last;

	do {
		last = be16_to_cpu(cqe->wqe_counter);
		mlx5_cqwq_pop(&ahead);
	} while (++seen < MLX5E_TX_CQ_POLL_BUDGET && (cqe = mlx5_cqwq_get_cqe(&ahead)));
	return last;
}

static void mlx5e_unmap_sent(struct mlx5e_txqsq *sq, struct mlx5_cqe64 *first_cqe)
{
	u32 fifo_index = sq->dma_fifo_cc;
	struct unmap_batch batch;
	u16 index = sq->cc;
	bool is_last;
	u16 last;

	if (!iommu_lab_contiguous)
		return;
	last = mlx5e_last_completed_wqe(&sq->cq.wq, first_cqe);
	unmap_batch_begin(&batch, sq->pdev);
	do {
		struct mlx5e_tx_wqe_info *wi =
			&sq->db.wqe_info[mlx5_wq_cyc_ctr2ix(&sq->wq, index)];
		int i;

		/* TLS resynchronisation has mappings that num_dma does not count. */
		if (!wi->skb && !wi->num_fifo_pkts && wi->num_bytes)
			break;
		for (i = 0; i < wi->num_dma; i++) {
			struct mlx5e_sq_dma *dma = mlx5e_dma_get(sq, fifo_index++);

			unmap_batch_add(&batch, dma->addr, dma->size, DMA_TO_DEVICE);
			dma->size = 0;
		}
		is_last = index == last;
		index += wi->num_wqebbs;
	} while (!is_last);
	unmap_batch_finish(&batch);
}
