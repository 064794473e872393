//! Whether an IOMMU group of type `DMA` is strict or lazy.
//!
//! Mainline Linux 5.15 began to call lazy groups `DMA-FQ`, which leaves `DMA` for the strict ones.
//! Earlier kernels say `DMA` for both. Vendors carry that change back to earlier releases, as RHEL 9
//! does to 5.14, so the release says nothing and only the kernel's own traces count.

use iommu_lab_types::IommuMode;

use crate::host::IommuVendor;
use crate::host::boot::cmdline;
use crate::shell::Sections;

/// This line of the kernel's log came with `DMA-FQ`. The mode that it names can be overruled later in
/// the boot, so only its presence is used.
const POLICY_LINE: &str = "DMA domain TLB invalidation policy";
/// What the drivers of Intel and AMD logged for strict mode before `DMA-FQ`.
const OLD_STRICT_LINES: [&str; 4] = [
    "Disable batched IOTLB flush",
    "IO/TLB flush on unmap enabled",
    "batching disallowed",
    "batching is disabled",
];
/// How a kernel's log begins.
const FIRST_LINES: [&str; 2] = ["Linux version", "Booting Linux on"];

/// Whether the running kernel is known to call lazy groups `DMA-FQ`.
pub(in crate::host) fn names_lazy_groups(survey: &Sections<'_>) -> bool {
    survey.raw("strict_log").contains(POLICY_LINE)
        || !survey.get("flush_queue_signs").is_empty()
        || configured_kernels(survey).contains(&survey.get("kernel").to_owned())
}

/// Returns the releases of the installed kernels whose configuration shows that they do.
pub(in crate::host) fn configured_kernels(survey: &Sections<'_>) -> Vec<String> {
    let release = |path: &str| {
        let in_boot = path.strip_prefix("/boot/config-");
        let in_modules = path.strip_prefix("/lib/modules/").and_then(|rest| rest.strip_suffix("/config"));
        in_boot.or(in_modules).map(String::from)
    };
    survey.words("flush_queue_configs").filter_map(release).collect()
}

/// Returns the mode of a `DMA` group under the running kernel, or `None` if the host does not show it.
pub(super) fn mode_of_dma_groups(survey: &Sections<'_>, vendor: Option<IommuVendor>) -> Option<IommuMode> {
    let log = survey.raw("strict_log");
    if names_lazy_groups(survey) || OLD_STRICT_LINES.iter().any(|line| log.contains(line)) {
        return Some(IommuMode::Strict);
    }
    let parameters = cmdline::split(survey.get("cmdline"));
    let asks_for_strict = cmdline::value_of(&parameters, "iommu.strict").map(|value| value != "0");
    // That a line is absent means something only in a log that still has its beginning.
    let is_log_whole = FIRST_LINES.iter().any(|line| log.contains(line));
    match (vendor, asks_for_strict) {
        (Some(IommuVendor::Arm), None | Some(true)) => Some(IommuMode::Strict),
        // Some of these x86 kernels obey the parameter in silence, and the others ignore it.
        (_, Some(true)) => None,
        _ => is_log_whole.then_some(IommuMode::Lazy),
    }
}

#[cfg(test)]
mod tests {
    use IommuMode::{Lazy, Strict};
    use IommuVendor::{Arm, Intel};

    use super::*;
    use crate::shell::testing::sections;

    #[test]
    fn without_a_sign_of_dma_fq_the_log_decides_or_nothing_does() {
        let whole = "Linux version 5.4.0";
        for (vendor, log, parameters, expected) in [
            (Intel, whole, "ro", Some(Lazy)),
            (Intel, "DMAR: Disable batched IOTLB flush", "intel_iommu=on,strict", Some(Strict)),
            (Intel, "", "ro", None),
            (Intel, whole, "iommu.strict=1", None),
            (Intel, whole, "iommu.strict=1 iommu.strict=0", Some(Lazy)),
            (Arm, "", "ro", Some(Strict)),
            (Arm, whole, "iommu.strict=0", Some(Lazy)),
            (Arm, "", "iommu.strict=0", None),
        ] {
            let survey = sections(&[("kernel", "6.1.0"), ("strict_log", log), ("cmdline", parameters)]);
            assert_eq!(
                mode_of_dma_groups(&Sections::of(&survey), Some(vendor)),
                expected,
                "{log} {parameters}"
            );
        }
    }
}
