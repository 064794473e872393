//! Which point each one is set against, and how much throughput it loses.
//!
//! Two points are twins if they come from one source, share a testbed, and differ only in the settings that are being compared.

use std::fmt;
use std::sync::Arc;

use iommu_lab_model::Estimate;
use iommu_lab_types::{IommuMode, Status, column};
use itertools::Itertools;

use super::{Filter, Point, Spread, Sweep};
use crate::table::Join;
use crate::{Result, words};

const FLAG: &str = "--baseline";
/// A baseline that moved less data than this would make every drop infinite.
const LEAST_GBPS: f64 = 1e-9;
const OTHER_BATCH: &str =
    "its baseline is from another batch, so drift between the two can pass for an effect";

/// The setting that makes a point the baseline. It reads `IOMMU off` or `kernel=stock`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct BaselineName {
    key: String,
    value: String,
}

impl BaselineName {
    /// Reads what [`Self::to_cell`] wrote.
    pub(super) fn from_cell(cell: &str) -> Self {
        let (key, value) = cell.split_once('=').unwrap_or((column::IOMMU, cell));
        Self { key: key.to_owned(), value: value.to_owned() }
    }

    /// Returns the name as tables have it, where a mode stands alone.
    pub(super) fn to_cell(&self) -> String {
        if self.key == column::IOMMU { self.value.clone() } else { format!("{}={}", self.key, self.value) }
    }
}

impl fmt::Display for BaselineName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&words::setting(&self.key, &self.value))
    }
}

/// Sets each point against its twin without translation.
pub(super) fn use_untranslated(sweep: &mut Sweep) -> Result<()> {
    let twins = untranslated_twins(sweep, &[])?;
    set_drops(sweep, &twins, column::IOMMU);
    Ok(())
}

/// Sets each point against its twin that passes `filter`. After an error the points are as they were.
pub(super) fn use_chosen(sweep: &mut Sweep, filter: &Filter) -> Result<()> {
    let twins = chosen_twins(sweep, filter)?;
    clear(sweep);
    set_drops(sweep, &twins, &filter.key);
    Ok(())
}

/// Returns each point's twin that passes `filter`.
pub(crate) fn chosen_twins(sweep: &Sweep, filter: &Filter) -> Result<Vec<Option<usize>>> {
    let key = filter.key.as_str();
    filter.check(FLAG, sweep, sweep.points.iter())?;
    if !sweep.is_varying(key) {
        let problem = format!("`{key}` is not swept; choose among {}", sweep.varying.join(", "));
        return Err(filter.error(FLAG, &problem));
    }
    let chosen = filter.apply(sweep, &sweep.table.all_rows())?;
    if sweep.table.groups(&chosen, [key])?.len() > 1 {
        return Err(filter.error(FLAG, "give one value"));
    }
    let twins = twins_among(sweep, chosen, &with_followers(sweep, key)?)?;
    if !twins.iter().enumerate().any(|(index, twin)| twin.is_some_and(|twin| twin != index)) {
        let problem =
            "no point with a result at that value has another that differs from it in this setting alone";
        return Err(filter.error(FLAG, problem));
    }
    Ok(twins)
}

/// Returns `key`, and each setting that only changes along with it, as the generator's MTU does with the DUT's.
pub(crate) fn with_followers<'a>(sweep: &'a Sweep, key: &'a str) -> Result<Vec<&'a str>> {
    // DPDK's driver follows from the mode, although several modes can share one.
    let mut names = if key == column::IOMMU { vec![key, column::DPDK_DRIVER] } else { vec![key] };
    let values = sweep.count_combinations(&[key])?;
    for other in sweep.varying_without(&names) {
        if sweep.count_combinations(&[other])? == values && sweep.count_combinations(&[key, other])? == values
        {
            names.push(other);
        }
    }
    Ok(names)
}

/// Returns each point's twin without translation. The kernel's IOMMU code does not run there, so another kernel's will do.
pub(crate) fn untranslated_twins_of_any_kernel(sweep: &Sweep) -> Result<Vec<Option<usize>>> {
    let mut twins = untranslated_twins(sweep, &[])?;
    if sweep.is_varying(column::KERNEL) {
        for (twin, of_any_kernel) in twins.iter_mut().zip(untranslated_twins(sweep, &[column::KERNEL])?) {
            *twin = twin.or(of_any_kernel);
        }
    }
    Ok(twins)
}

pub(super) fn clear(sweep: &mut Sweep) {
    for point in &mut sweep.points {
        point.metrics.shift_remove(column::THROUGHPUT_DROP_PCT);
        point.baseline = None;
        point.baseline_name = None;
        point.is_baseline = false;
        point.cautions.retain(|caution| caution != OTHER_BATCH);
    }
}

/// Returns each point's twin with `iommu=off`, or else with `passthrough`. They may also differ in `ignored`.
fn untranslated_twins(sweep: &Sweep, ignored: &[&str]) -> Result<Vec<Option<usize>>> {
    // DPDK's driver follows from the mode.
    let free = [&[column::IOMMU, column::DPDK_DRIVER], ignored].concat();
    let twins_with = |mode| {
        let is_baseline = |point: &Point| point.iommu() == Some(mode) && !point.uses_vfio();
        twins_among(sweep, sweep.points.iter().positions(is_baseline).collect(), &free)
    };
    let off = twins_with(IommuMode::Off)?;
    let passthrough = twins_with(IommuMode::Passthrough)?;
    Ok(off.into_iter().zip(passthrough).map(|(off, passthrough)| off.or(passthrough)).collect())
}

/// Returns, for each point, the one of `baselines` that differs from it only in the `free` settings.
fn twins_among(sweep: &Sweep, mut baselines: Vec<usize>, free: &[&str]) -> Result<Vec<Option<usize>>> {
    baselines.retain(|index| {
        let point = &sweep.points[*index];
        point.status == Status::Ok
            && point.median(column::THROUGHPUT_GBPS).is_some_and(|gbps| gbps >= LEAST_GBPS)
    });
    let all = sweep.table.all_rows();
    let join = Join::of((&sweep.table, &all), (&sweep.table, &baselines), &sweep.identity_without(free))?;
    let twin = |index: usize| {
        join.only_partner(index).filter(|twin| sweep.points[index].is_comparable_with(&sweep.points[*twin]))
    };
    Ok(all.into_iter().map(twin).collect())
}

/// `key` is the setting that makes the twins baselines.
fn set_drops(sweep: &mut Sweep, twins: &[Option<usize>], key: &str) {
    let drop_name: Arc<str> = column::THROUGHPUT_DROP_PCT.into();
    for (index, twin) in twins.iter().enumerate() {
        let Some(twin) = *twin else { continue };
        let Some(drop) = drop_pct(&sweep.points[index], &sweep.points[twin], index == twin) else { continue };
        let may_have_drifted = !sweep.points[index].shares_a_batch_with(&sweep.points[twin]);
        let value = sweep.points[twin].setting(key).map(|value| value.to_string()).unwrap_or_default();
        let point = &mut sweep.points[index];
        point.baseline = Some(twin);
        point.baseline_name = Some(BaselineName { key: key.to_owned(), value });
        point.is_baseline = index == twin;
        point.metrics.insert(Arc::clone(&drop_name), drop);
        if may_have_drifted {
            point.cautions.push(OTHER_BATCH.into());
        }
    }
}

fn drop_pct(point: &Point, baseline: &Point, is_baseline: bool) -> Option<Spread> {
    let change = point.change_from(baseline, column::THROUGHPUT_GBPS)?;
    // A baseline's drop against itself is 0 by definition, and has no error.
    let drop = Estimate { value: 0.0 - change.value, error: change.error.filter(|_| !is_baseline) };
    let extremes = |[own, baseline]: [&Point; 2]| {
        let Spread { min, max, .. } = own.spread(column::THROUGHPUT_GBPS)?;
        let baseline_gbps = baseline.median(column::THROUGHPUT_GBPS)?;
        Some([min, max].map(|gbps| 100.0 * (1.0 - gbps / baseline_gbps)))
    };
    let (min, max) =
        point.comparable_parts(baseline).into_iter().filter_map(extremes).flatten().minmax().into_option()?;
    Some(Spread {
        median: drop.value,
        min,
        max,
        error: drop.error,
        interval: drop.interval().map(|[low, high]| [low, high.min(100.0)]),
    })
}
