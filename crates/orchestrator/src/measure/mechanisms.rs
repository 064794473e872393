//! Checks by the bundled kernel's own counters that its mechanisms worked for the device under test.

use iommu_lab_counters::lab_kernel::LabCounters;
use iommu_lab_types::{IommuMode, KernelVariant, Role};

use super::file_names::{self, Moment};
use super::{ParsedTrial, Rejection};
use crate::shell::Sections;

/// A mechanism counts as in force if it served this share of the cases. Rings and freed tables make up the rest.
const MIN_SHARE: f64 = 0.9;
/// What completes while a driver is already cleaning is unmapped singly.
const MIN_BATCHED_SHARE: f64 = 0.5;

pub(super) fn check(trial: &ParsedTrial<'_>) -> Result<(), Rejection> {
    for role in Role::BOTH {
        let Some(host) = trial.setup.host(role) else { continue };
        let Some(variant) = host.kernel_variant else { continue };
        let read = |moment| {
            let snapshot = Sections::of(trial.files.text(&file_names::snapshots(role, moment)));
            LabCounters::parse(snapshot.raw("lab_counters"), snapshot.get("iommu_group"))
        };
        let shown = match (read(Moment::Open), read(Moment::Close)) {
            (Some(open), Some(close)) => judge(variant, host.iommu, &open, &close),
            _ => Err("it has no /proc/iommu_lab; install the kernel again".into()),
        };
        shown.map_err(|cause| {
            Rejection::Unsupported(format!("the {role}'s kernel did not work as {variant}: {cause}"))
        })?;
    }
    Ok(())
}

fn judge(
    variant: KernelVariant,
    mode: Option<IommuMode>,
    open: &LabCounters<'_>,
    close: &LabCounters<'_>,
) -> Result<(), String> {
    if close.switches != variant.switches() {
        return Err(format!("its switches are {}; take them out of `cmdline`", close.switches.join(" ")));
    }
    if mode.is_some_and(|mode| !mode.translates()) {
        return Ok(());
    }
    if variant.is_strict_only() && mode != Some(IommuMode::Strict) {
        return Err("the device is not in strict mode, which is the only one that Fast & Safe has".into());
    }
    let in_window = |name| close.since(open, name);
    let hinted = in_window("hinted_invalidations");
    if !variant.withholds_hint() {
        let without = in_window("invalidations").saturating_sub(hinted);
        require(hinted, without, MIN_SHARE, "invalidations carried the hint, which only VT-d has")?;
    } else if hinted > 0 {
        return Err(format!("{hinted} invalidations carried the hint"));
    }
    if variant.has_contiguous_iovas() {
        let what = "mappings got contiguous IOVAs";
        require(in_window("contiguous_maps"), in_window("scattered_maps"), MIN_SHARE, what)?;
        let what = "unmaps were batched, which only e1000e and mlx5 do";
        require(in_window("batched_unmaps"), in_window("single_unmaps"), MIN_BATCHED_SHARE, what)?;
    }
    if variant.has_hugepages() {
        for edge in [open, close] {
            let what = "receive pages were cut from hugepages, which takes a driver with a page pool, superpages, and free memory";
            require(edge.get("pages_of_hugepages"), edge.get("single_pages"), MIN_SHARE, what)?;
        }
    }
    Ok(())
}

/// Fails unless a mechanism served some cases, and at least this share of all.
fn require(served: u64, others: u64, share: f64, what: &str) -> Result<(), String> {
    let all = served.saturating_add(others);
    if served > 0 && served as f64 >= all as f64 * share {
        return Ok(());
    }
    Err(format!("only {served} of {all} {what}"))
}

#[cfg(test)]
mod tests {
    use IommuMode::*;
    use KernelVariant::*;

    use super::*;

    /// Judges a window that opens with the counts `open`, and closes with `close`.
    fn judged(variant: KernelVariant, mode: IommuMode, open: &str, close: &str) -> Result<(), String> {
        let texts = [open, close]
            .map(|counts| format!("switches {}\ngroup 3 {counts}", variant.switches().join(" ")));
        let [open, close] = texts.each_ref().map(|text| LabCounters::parse(text, "3").unwrap());
        judge(variant, Some(mode), &open, &close)
    }

    #[test]
    fn each_mechanism_must_show_within_the_window() {
        let whole =
            "invalidations=10 hinted_invalidations=10 contiguous_maps=99 batched_unmaps=90 single_unmaps=9";
        assert_eq!(judged(Fands, Strict, "", whole), Ok(()));
        assert_eq!(judged(Fands, Off, "", ""), Ok(()));
        let huge = "pages_of_hugepages=512";
        assert_eq!(judged(Hpa, Lazy, huge, huge), Ok(()));
        for (outcome, cause) in [
            (judged(Fands, Strict, whole, whole), "only 0 of 0 invalidations"),
            (judged(Fands, Lazy, "", whole), "not in strict mode"),
            (judged(Control, Strict, "", whole), "10 invalidations carried the hint"),
            (
                judged(FandsContiguous, Strict, "", "contiguous_maps=5 scattered_maps=5"),
                "only 5 of 10 mappings",
            ),
            (judged(FandsContiguous, Strict, "", "contiguous_maps=9 single_unmaps=9"), "only 0 of 9 unmaps"),
            (
                judged(Hpa, Strict, huge, "pages_of_hugepages=512 single_pages=512"),
                "only 512 of 1024 receive pages",
            ),
        ] {
            assert!(outcome.as_ref().unwrap_err().contains(cause), "{outcome:?}");
        }
    }

    #[test]
    fn a_switch_that_the_user_has_overruled_is_noticed_in_any_mode() {
        let counters = LabCounters::parse("switches withhold_hint=0 contiguous=0 hugepages=0", "3").unwrap();
        assert!(judge(Fands, Some(Off), &counters, &counters).unwrap_err().contains("contiguous=0"));
    }
}
