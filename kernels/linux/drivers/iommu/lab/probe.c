// SPDX-License-Identifier: GPL-2.0-only
/*
 * Lets QEMU's edu device write to a buffer after the driver has given it up.
 *
 * Write "SLOT DELAY_US" to the device's file late_write, and then read
 * "SLOT DELAY_US landed" or "SLOT DELAY_US blocked" from it. The delay that is
 * read is measured: the device was still waiting that long after the buffer was
 * given up. The write fails with EAGAIN if the device came too early.
 */
#include <linux/delay.h>
#include <linux/iopoll.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <net/page_pool/helpers.h>

#include "lab.h"

/* The registers and the behaviour are in docs/specs/edu.rst of QEMU. */
#define EDU_VENDOR 0x1234
#define EDU_DEVICE 0x11e8
#define EDU_SOURCE 0x80
#define EDU_DESTINATION 0x88
#define EDU_COUNT 0x90
#define EDU_COMMAND 0x98
#define EDU_RUN BIT(0)
#define EDU_TO_MEMORY BIT(1)
#define EDU_BUFFER 0x40000
/* The device waits this long before each transfer. */
#define EDU_WAIT_US 100000
#define EDU_TIMEOUT_US (50 * EDU_WAIT_US)

/* A NIC's driver cleans at most this many descriptors in one poll. */
#define SLOTS 64
/* The device's buffer holds zeros, so its write erases this. */
#define CANARY 0x5afe5afe

struct probe {
	struct device *dev;
	void __iomem *registers;
	struct mutex lock;
	/* These stay ours, so that a write that comes late harms no one. */
	struct page *pages[SLOTS];
	/* With the hugepage allocator the pages are this pool's, as a NIC's are. */
	struct page_pool *pool;
	dma_addr_t dma[SLOTS];
	/* How long giving the buffers up took the last time. */
	s64 release_us;
	char outcome[32];
};

static bool is_waiting(struct probe *probe)
{
	return readl(probe->registers + EDU_COMMAND) & EDU_RUN;
}

static int wait_for_write(struct probe *probe)
{
	u32 command;

	return readl_poll_timeout(probe->registers + EDU_COMMAND, command,
				  !(command & EDU_RUN), 1000, EDU_TIMEOUT_US);
}

static u32 *canary(struct probe *probe, unsigned int slot)
{
	return page_address(probe->pages[slot]);
}

static void order_write(struct probe *probe, unsigned int slot)
{
	WRITE_ONCE(*canary(probe, slot), CANARY);
	writeq(EDU_BUFFER, probe->registers + EDU_SOURCE);
	writeq(probe->dma[slot], probe->registers + EDU_DESTINATION);
	writeq(sizeof(u32), probe->registers + EDU_COUNT);
	writeq(EDU_RUN | EDU_TO_MEMORY, probe->registers + EDU_COMMAND);
}

/* Does what a NIC's driver does before it hands buffers on. */
static void release_buffers(struct probe *probe, unsigned int count)
{
	struct unmap_batch batch;
	unsigned int i;

	/* A pool's pages stay mapped. */
	if (probe->pool)
		return;
	unmap_batch_begin(&batch, probe->dev);
	for (i = 0; i < count; i++)
		unmap_batch_add(&batch, probe->dma[i], PAGE_SIZE, DMA_FROM_DEVICE);
	unmap_batch_finish(&batch);
}

static int map_buffers(struct probe *probe)
{
	unsigned int i;

	for (i = 0; i < SLOTS; i++) {
		if (probe->pool) {
			probe->dma[i] = page_pool_get_dma_addr(probe->pages[i]);
			continue;
		}
		probe->dma[i] = dma_map_page(probe->dev, probe->pages[i], 0,
					     PAGE_SIZE, DMA_FROM_DEVICE);
		if (dma_mapping_error(probe->dev, probe->dma[i])) {
			release_buffers(probe, i);
			return -ENOMEM;
		}
	}
	return 0;
}

/* The first write shows that the device can write at all, and fills the IOTLB. */
static int write_in_time(struct probe *probe, unsigned int slot)
{
	int error;

	order_write(probe, slot);
	error = wait_for_write(probe);
	if (error)
		return error;
	return READ_ONCE(*canary(probe, slot)) == CANARY ? -EIO : 0;
}

static int write_late(struct probe *probe, unsigned int slot, unsigned int delay_us)
{
	s64 pause_us = EDU_WAIT_US - (s64)delay_us - probe->release_us;
	ktime_t began, released, now;
	s64 waited_us = -1;

	order_write(probe, slot);
	if (pause_us > 0)
		usleep_range(pause_us, pause_us);
	began = ktime_get();
	release_buffers(probe, SLOTS);
	released = ktime_get();
	probe->release_us = ktime_us_delta(released, began);

	/* The clock is read before the device, so the delay is never overstated. */
	for (now = released; is_waiting(probe); now = ktime_get()) {
		waited_us = ktime_us_delta(now, released);
		if (waited_us > EDU_TIMEOUT_US)
			return -ETIMEDOUT;
		udelay(20);
		cond_resched();
	}
	if (waited_us <= 0)
		return -EAGAIN;
	snprintf(probe->outcome, sizeof(probe->outcome), "%u %lld %s\n", slot, waited_us,
		 READ_ONCE(*canary(probe, slot)) == CANARY ? "blocked" : "landed");
	return 0;
}

static ssize_t late_write_store(struct device *dev, struct device_attribute *attribute,
				const char *text, size_t length)
{
	struct probe *probe = dev_get_drvdata(dev);
	unsigned int slot, delay_us;
	int error;

	if (sscanf(text, "%u %u", &slot, &delay_us) != 2 || slot >= SLOTS ||
	    delay_us >= EDU_WAIT_US)
		return -EINVAL;

	guard(mutex)(&probe->lock);
	probe->outcome[0] = '\0';
	error = map_buffers(probe);
	if (error)
		return error;
	error = write_in_time(probe, slot);
	if (error) {
		release_buffers(probe, SLOTS);
		return error;
	}
	return write_late(probe, slot, delay_us) ?: length;
}

static ssize_t late_write_show(struct device *dev, struct device_attribute *attribute,
			       char *text)
{
	struct probe *probe = dev_get_drvdata(dev);

	guard(mutex)(&probe->lock);
	return sysfs_emit(text, "%s", probe->outcome);
}
static DEVICE_ATTR_ADMIN_RW(late_write);

static struct attribute *probe_attrs[] = { &dev_attr_late_write.attr, NULL };
ATTRIBUTE_GROUPS(probe);

static void free_pages_of(void *data)
{
	struct probe *probe = data;
	unsigned int i;

	for (i = 0; i < SLOTS && probe->pages[i]; i++) {
		if (probe->pool)
			page_pool_put_full_page(probe->pool, probe->pages[i], false);
		else
			__free_page(probe->pages[i]);
	}
	page_pool_destroy(probe->pool);
}

static int allocate_pages_of(struct probe *probe)
{
	struct page_pool_params params = {
		.flags = PP_FLAG_DMA_MAP,
		.nid = NUMA_NO_NODE,
		.dev = probe->dev,
		.dma_dir = DMA_FROM_DEVICE,
	};
	unsigned int i;

	if (iommu_lab_hugepages) {
		struct page_pool *pool = page_pool_create(&params);

		if (IS_ERR(pool))
			return PTR_ERR(pool);
		probe->pool = pool;
	}
	for (i = 0; i < SLOTS; i++) {
		probe->pages[i] = probe->pool ? page_pool_alloc_pages(probe->pool, GFP_KERNEL) :
						alloc_page(GFP_KERNEL);
		if (!probe->pages[i])
			return -ENOMEM;
	}
	return 0;
}

static int attach(struct pci_dev *pdev, const struct pci_device_id *id)
{
	struct device *dev = &pdev->dev;
	struct probe *probe = devm_kzalloc(dev, sizeof(*probe), GFP_KERNEL);
	int error;

	if (!probe)
		return -ENOMEM;
	error = pcim_enable_device(pdev) ?: dma_set_mask(dev, DMA_BIT_MASK(32));
	if (error)
		return error;
	probe->registers = pcim_iomap(pdev, 0, 0);
	if (!probe->registers)
		return -ENOMEM;
	pci_set_master(pdev);
	probe->dev = dev;
	mutex_init(&probe->lock);
	dev_set_drvdata(dev, probe);
	return devm_add_action(dev, free_pages_of, probe) ?: allocate_pages_of(probe);
}

static const struct pci_device_id ids[] = { { PCI_DEVICE(EDU_VENDOR, EDU_DEVICE) }, {} };

static struct pci_driver probe_driver = {
	.name = "iommu_lab_probe",
	.id_table = ids,
	.probe = attach,
	.dev_groups = probe_groups,
};
builtin_pci_driver(probe_driver);
