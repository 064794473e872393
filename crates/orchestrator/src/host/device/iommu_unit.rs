//! What the IOMMU can do and how the kernel uses it, from its capability registers and the kernel's log.

use iommu_lab_types::PageTableStage;

use crate::host::IommuVendor;
use crate::host::boot::cmdline;
use crate::shell::Sections;

/// Bits of VT-d's capability register, and of its extended one.
const CACHING_MODE: u64 = 1 << 7;
const SCALABLE_MODE: u64 = 1 << 43;
const FIRST_STAGE: u64 = 1 << 47;
/// The bit of the features that Linux logs for an SMMUv3 with stage 1.
const SMMU_STAGE_1: u64 = 1 << 9;
/// What the drivers of Intel and AMD log when they overrule lazy mode for a virtual IOMMU.
const FORCED_STRICT_LINES: [&str; 2] =
    ["batching disallowed due to virtualization", "strict mode due to virtualization"];
/// What the kernel logs for a group whose flush queue it cannot set up.
const FALLBACK_LINE: &str = "Falling back to IOMMU_DOMAIN_DMA";

#[derive(Debug, Clone, Default)]
pub struct IommuTraits {
    /// Whether VT-d also caches entries that are not present, as a virtual one does to learn of each map.
    pub is_caching_mode: bool,
    /// The kernel's line that says why this boot has no lazy mode, without its time.
    pub strict_line: Option<String>,
    /// Whether the hardware leaves a kernel no way to offer lazy mode.
    pub lacks_lazy_mode: bool,
    /// The page tables of a translated device, if the host shows which they are.
    pub stage: Option<PageTableStage>,
}

impl IommuTraits {
    pub(in crate::host) fn parse(survey: &Sections<'_>, vendor: Option<IommuVendor>) -> Self {
        let log = survey.raw("strict_log");
        let line_with =
            |signs: &[&str]| log.lines().find(|line| signs.iter().any(|sign| line.contains(sign)));
        let forcing_line = line_with(&FORCED_STRICT_LINES);
        let strict_line = forcing_line.or(line_with(&[FALLBACK_LINE]));
        let extended = vt_d_registers(survey, "ecap");
        let has_first_stage = !extended.is_empty()
            && extended.iter().all(|register| register & SCALABLE_MODE != 0 && register & FIRST_STAGE != 0);
        let is_caching_mode =
            vt_d_registers(survey, "cap").iter().any(|register| register & CACHING_MODE != 0);
        let stage = match vendor {
            Some(IommuVendor::Intel) if has_first_stage => is_scalable_mode_on(survey).map(stage_of),
            Some(IommuVendor::Intel) => (!extended.is_empty()).then_some(PageTableStage::Second),
            Some(IommuVendor::Amd) if log.contains("V2 page table enabled") => Some(PageTableStage::First),
            // The first stage has to be asked for. If it was, a log that lacks the line may have lost it.
            Some(IommuVendor::Amd) => {
                (!survey.get("cmdline").contains("pgtbl_v2")).then_some(PageTableStage::Second)
            }
            Some(IommuVendor::Arm) => {
                let features =
                    log.lines().find_map(|line| hex(line.split_once("(features 0x")?.1.split(')').next()?));
                features.map(|features| stage_of(features & SMMU_STAGE_1 != 0))
            }
            None => None,
        };
        Self {
            is_caching_mode,
            strict_line: strict_line
                .map(|line| line.split_once("] ").map_or(line, |(_, text)| text).to_owned()),
            // With first-stage tables, which a kernel parameter can turn on, caching mode forces nothing.
            lacks_lazy_mode: !has_first_stage && (is_caching_mode || forcing_line.is_some()),
            stage,
        }
    }
}

fn stage_of(is_first: bool) -> PageTableStage {
    if is_first { PageTableStage::First } else { PageTableStage::Second }
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim(), 16).ok()
}

/// Returns a register of each VT-d unit. sysfs has them only while the IOMMU is on, and the log also when it is off.
fn vt_d_registers(survey: &Sections<'_>, name: &str) -> Vec<u64> {
    let file = format!("/intel-iommu/{name}:");
    let in_sysfs = survey.raw("iommu_capabilities").lines().filter_map(|line| hex(line.split_once(&file)?.1));
    let lines = survey.raw("strict_log").lines().filter(|line| line.contains("reg_base_addr"));
    let in_log = lines.filter_map(|line| hex(line.split(' ').skip_while(|word| *word != name).nth(1)?));
    in_sysfs.chain(in_log).collect()
}

/// Returns `None` if neither the command line nor the kernel's configuration says.
fn is_scalable_mode_on(survey: &Sections<'_>) -> Option<bool> {
    let parameters = cmdline::split(survey.get("cmdline"));
    let lists = parameters.iter().filter_map(|parameter| parameter.strip_prefix("intel_iommu="));
    let asked = lists.flat_map(|list| list.split(',')).rfind(|item| ["sm_on", "sm_off"].contains(item));
    let by_default = survey.get("scalable_by_default");
    asked.map(|item| item == "sm_on").or((!by_default.is_empty()).then(|| by_default.ends_with("=y")))
}

#[cfg(test)]
mod tests {
    use IommuVendor::*;
    use PageTableStage::*;
    use proptest::prelude::*;

    use super::*;
    use crate::shell::testing::sections;

    fn traits(vendor: IommuVendor, answers: &[(&str, &str)]) -> IommuTraits {
        IommuTraits::parse(&Sections::of(&sections(answers)), Some(vendor))
    }

    #[test]
    fn the_stage_is_named_only_where_the_host_shows_it() {
        let scalable = ("iommu_capabilities", "/sys/class/iommu/dmar0/intel-iommu/ecap:3ee9e86f050df");
        let legacy = ("iommu_capabilities", "/sys/class/iommu/dmar0/intel-iommu/ecap:f020df");
        let on = ("scalable_by_default", "CONFIG_INTEL_IOMMU_SCALABLE_MODE_DEFAULT_ON=y");
        let off = ("scalable_by_default", "# CONFIG_INTEL_IOMMU_SCALABLE_MODE_DEFAULT_ON is not set");
        for (vendor, answers, expected) in [
            (Intel, &[legacy, on][..], Some(Second)),
            (Intel, &[scalable, on], Some(First)),
            (Intel, &[scalable, off], Some(Second)),
            (Intel, &[scalable, on, ("cmdline", "intel_iommu=on,sm_off")], Some(Second)),
            (Intel, &[scalable], None),
            (Intel, &[], None),
            (Amd, &[], Some(Second)),
            (Amd, &[("strict_log", "[ 1.0] AMD-Vi: V2 page table enabled")], Some(First)),
            (Amd, &[("cmdline", "amd_iommu=pgtbl_v2")], None),
            (
                Arm,
                &[("strict_log", "arm-smmu-v3.0.auto: ias 44-bit, oas 44-bit (features 0x00008305)")],
                Some(First),
            ),
            (Arm, &[], None),
        ] {
            assert_eq!(traits(vendor, answers).stage, expected, "{answers:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::base::testing::seeded())]

        #[test]
        fn caching_mode_rules_lazy_mode_out_unless_there_is_a_first_stage(cap: u64, ecap: u64) {
            let log = format!("[ 0.4] DMAR: dmar0: reg_base_addr fed90000 ver 1:0 cap {cap:x} ecap {ecap:x}");
            let has_first_stage = ecap >> 43 & 1 == 1 && ecap >> 47 & 1 == 1;
            let found = traits(Intel, &[("strict_log", &log)]);
            prop_assert_eq!(found.lacks_lazy_mode, cap & 0x80 != 0 && !has_first_stage);
        }
    }
}
