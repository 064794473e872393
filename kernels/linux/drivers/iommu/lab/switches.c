// SPDX-License-Identifier: GPL-2.0-only
/*
 * The boot parameters. They cannot change later, since mappings that were made
 * one way must be undone the same way.
 */
#include <linux/export.h>
#include <linux/iommu-lab.h>
#include <linux/moduleparam.h>

#undef MODULE_PARAM_PREFIX
#define MODULE_PARAM_PREFIX "iommu_lab."

bool iommu_lab_withhold_hint __ro_after_init;
module_param_named(withhold_hint, iommu_lab_withhold_hint, bool, 0444);

bool iommu_lab_contiguous __ro_after_init;
module_param_named(contiguous, iommu_lab_contiguous, bool, 0444);
EXPORT_SYMBOL_GPL(iommu_lab_contiguous);

bool iommu_lab_hugepages __ro_after_init;
module_param_named(hugepages, iommu_lab_hugepages, bool, 0444);
EXPORT_SYMBOL_GPL(iommu_lab_hugepages);
