//! Tells whether the samples that a collector kept stand for the whole window.
//!
//! Their mean rate is divided by the goodput of the whole window. But what makes a sample late, such as a
//! pause of the host, often slows the traffic too. The other samples then hold more than their share of it.

use iommu_lab_counters::LineWindow;
use iommu_lab_types::ByteRate;

use super::goodput::Step;

/// Misses per MiB and M are off by about as much as the goodput between the gaps differs from the window's.
const TOLERATED_DIFFERENCE: f64 = 0.02;

/// Refuses a reading with `gaps`, unless the steps that none of them touches had the window's goodput.
/// Each step comes with the lines of the capture that were written during it.
pub(super) fn check_gaps(gaps: &[LineWindow], steps: &[(Step, LineWindow)]) -> Result<(), String> {
    if gaps.is_empty() {
        return Ok(());
    }
    let has_gap = |lines: &LineWindow| gaps.iter().any(|gap| gap.start < lines.end && lines.start < gap.end);
    let sampled = mean_goodput(steps.iter().filter(|(_, lines)| !has_gap(lines)).map(|(step, _)| step));
    let whole = mean_goodput(steps.iter().map(|(step, _)| step));
    let cause = match sampled.zip(whole).map(|(sampled, whole)| sampled.0 / whole.0 - 1.0) {
        Some(difference) if difference.abs() <= TOLERATED_DIFFERENCE => return Ok(()),
        Some(difference) => format!(
            "outside the dropped samples the goodput was {:.1}% {} than in the whole window, so the other samples do not stand for it",
            100.0 * difference.abs(),
            if difference > 0.0 { "higher" } else { "lower" }
        ),
        None => "no second of traffic shows that the samples which were kept stand for the window".into(),
    };
    Err(format!("{cause}; keep other work off the DUT, or use perf"))
}

/// Returns `None` if nothing moved in these steps.
fn mean_goodput<'a>(steps: impl Iterator<Item = &'a Step> + Clone) -> Option<ByteRate> {
    let bytes: f64 = steps.clone().map(|step| step.goodput.0 * step.length.0).sum();
    let seconds: f64 = steps.map(|step| step.length.0).sum();
    (bytes > 0.0).then(|| ByteRate(bytes / seconds))
}
