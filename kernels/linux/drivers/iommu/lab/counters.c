// SPDX-License-Identifier: GPL-2.0-only
/*
 * /proc/iommu_lab, which shows that a mechanism is at work. The counts are kept
 * for each IOMMU group, so that another device cannot vouch for the one under
 * test. A group's counts are never freed, and so outlive its domains and pools.
 */
#include <linux/proc_fs.h>
#include <linux/seq_file.h>
#include <linux/slab.h>
#include <linux/version.h>

#include "lab.h"

#define NO_GROUP -1

struct counted_group {
	struct list_head list;
	int id;
	struct lab_counters __percpu *counters;
};

static LIST_HEAD(groups);
static DEFINE_MUTEX(groups_lock);

static const char *const names[LAB_COUNTERS] = {
	[LAB_INVALIDATIONS] = "invalidations",
	[LAB_HINTED_INVALIDATIONS] = "hinted_invalidations",
	[LAB_CONTIGUOUS_MAPS] = "contiguous_maps",
	[LAB_SCATTERED_MAPS] = "scattered_maps",
	[LAB_BATCHED_UNMAPS] = "batched_unmaps",
	[LAB_SINGLE_UNMAPS] = "single_unmaps",
	[LAB_IOVA_CHUNKS] = "iova_chunks",
	[LAB_HUGEPAGES] = "hugepages",
	[LAB_PAGES_OF_HUGEPAGES] = "pages_of_hugepages",
	[LAB_SINGLE_PAGES] = "single_pages",
};

/* Returns the counters of the device's group, or NULL without memory. */
struct lab_counters __percpu *lab_counters_of(struct device *dev)
{
	int id = dev->iommu_group ? iommu_group_id(dev->iommu_group) : NO_GROUP;
	struct counted_group *group;

	guard(mutex)(&groups_lock);
	list_for_each_entry(group, &groups, list)
		if (group->id == id)
			return group->counters;

	group = kzalloc(sizeof(*group), GFP_KERNEL);
	if (!group)
		return NULL;
	group->id = id;
	group->counters = alloc_percpu(struct lab_counters);
	if (!group->counters) {
		kfree(group);
		return NULL;
	}
	list_add_tail(&group->list, &groups);
	return group->counters;
}

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 12, 63)
#error "Before 6.12.63, VT-d drops the hint after it has been counted here."
#endif

/* VT-d calls this for each invalidation of a range. */
void iommu_lab_count_invalidation(struct iommu_domain *domain, bool has_hint)
{
	struct iova_chunks *chunks = iommu_dma_chunks(domain);

	if (!chunks)
		return;
	lab_count(chunks->counters, LAB_INVALIDATIONS, 1);
	lab_count(chunks->counters, LAB_HINTED_INVALIDATIONS, has_hint ? 1 : 0);
}

static int show_counters(struct seq_file *file, void *unused)
{
	struct counted_group *group;
	int which, cpu;

	seq_printf(file, "switches withhold_hint=%d contiguous=%d hugepages=%d\n",
		   iommu_lab_withhold_hint, iommu_lab_contiguous,
		   iommu_lab_hugepages);

	guard(mutex)(&groups_lock);
	list_for_each_entry(group, &groups, list) {
		seq_printf(file, "group %d", group->id);
		for (which = 0; which < LAB_COUNTERS; which++) {
			long sum = 0;

			for_each_possible_cpu(cpu)
				sum += per_cpu_ptr(group->counters, cpu)->of[which];
			seq_printf(file, " %s=%ld", names[which], sum);
		}
		seq_putc(file, '\n');
	}
	return 0;
}

static int __init add_proc_file(void)
{
	return proc_create_single("iommu_lab", 0444, NULL, show_counters) ? 0 : -ENOMEM;
}
device_initcall(add_proc_file);
