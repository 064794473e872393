//! The files of kernels/, which the program carries as text. They are GPL-2.0, and are compiled only into kernels.

macro_rules! text_of {
    ($($part:literal),+) => {
        include_str!(concat!("../../../../kernels/", $($part),+))
    };
}

macro_rules! new_files {
    ($($path:literal,)+) => {
        &[$(($path, text_of!("linux/", $path))),+]
    };
}

pub const GUEST_CONFIG: &str = text_of!("guest.config");
/// The changes to Linux's own files.
pub const HOOKS: &str = text_of!("hooks.patch");
/// The files that are added to Linux's tree, each with its path there.
pub const NEW_FILES: &[(&str, &str)] = new_files![
    "drivers/iommu/lab/Kconfig",
    "drivers/iommu/lab/Makefile",
    "drivers/iommu/lab/batch.c",
    "drivers/iommu/lab/chunks.c",
    "drivers/iommu/lab/counters.c",
    "drivers/iommu/lab/hugepages.c",
    "drivers/iommu/lab/lab.h",
    "drivers/iommu/lab/probe.c",
    "drivers/iommu/lab/switches.c",
    "drivers/net/ethernet/intel/e1000e/lab_batch.h",
    "drivers/net/ethernet/intel/e1000e/lab_pool.h",
    "drivers/net/ethernet/mellanox/mlx5/core/en/lab_batch.h",
    "include/linux/iommu-lab.h",
];
