//! Which point each one is set against, and what it loses.

use std::collections::HashMap;

use iommu_lab_model::Estimate;
use iommu_lab_types::{IommuMode, Value, column};
use itertools::Itertools;

use super::{Point, Spread, Summary};
use crate::ReportError;

impl Summary {
    /// Sets each point against the one that has `key=value` and is otherwise the same.
    pub fn set_baseline(&mut self, key: &str, value: &str) -> Result<(), ReportError> {
        self.check_setting("--baseline", key, Some(value), self.points.iter())?;
        let chosen = self.points.iter().filter(|point| point.meets(key, value));
        let refuse = |problem: &str| Err(ReportError::Input(format!("--baseline {key}={value}: {problem}")));
        if !self.varying.iter().any(|name| name == key) {
            return refuse(&format!("`{key}` is not swept; choose among {}", self.varying.join(", ")));
        } else if !chosen.map(|point| point.setting(key)).all_equal() {
            return refuse("give one value");
        }
        let driver = (key == column::IOMMU).then_some(column::DPDK_DRIVER);
        let twins =
            self.twins(&[key].into_iter().chain(driver).collect_vec(), |point| point.meets(key, value));
        if !twins.iter().enumerate().any(|(own, twin)| twin.is_some_and(|twin| twin != own)) {
            return refuse("no other point differs from a point with a result at that value in this alone");
        }
        self.clear_drops();
        self.chosen_baseline = Some((key.into(), value.into()));
        self.add_drops(&twins, key);
        Ok(())
    }

    pub fn clear_drops(&mut self) {
        for point in &mut self.points {
            point.metrics.shift_remove(column::THROUGHPUT_DROP_PCT);
            point.cells.shift_remove(column::BASELINE);
            (point.baseline, point.is_baseline) = (None, false);
        }
    }

    /// Each point's twin with `iommu=off`, else `passthrough`, but for the settings in `ignoring`.
    pub(crate) fn untranslated_twins(&self, ignoring: &[&str]) -> Vec<Option<usize>> {
        // DPDK's driver follows from the mode.
        let free = [&[column::IOMMU, column::DPDK_DRIVER], ignoring].concat();
        let [off, passthrough] = [IommuMode::Off, IommuMode::Passthrough]
            .map(|mode| self.twins(&free, |point| point.iommu() == Some(mode) && !point.uses_vfio()));
        off.into_iter().zip(passthrough).map(|(off, passthrough)| off.or(passthrough)).collect()
    }

    /// For each point, the one baseline that differs from it only in the `free` settings.
    fn twins(&self, free: &[&str], is_baseline: impl Fn(&Point) -> bool) -> Vec<Option<usize>> {
        let rests =
            self.points.iter().map(|point| (point.source, self.label_without(point, free))).collect_vec();
        let moved_data =
            |point: &Point| point.median(column::THROUGHPUT_GBPS).is_some_and(|gbps| gbps >= 1e-9);
        let baselines = self.good().filter(|(_, point)| is_baseline(point) && moved_data(point));
        let baselines: HashMap<_, Vec<usize>> = baselines.map(|(at, _)| (&rests[at], at)).into_group_map();
        rests.iter().map(|rest| baselines.get(rest)?.iter().copied().exactly_one().ok()).collect()
    }

    pub(super) fn add_drops(&mut self, twins: &[Option<usize>], key: &str) {
        for (at, twin) in twins.iter().enumerate().filter_map(|(at, twin)| Some((at, (*twin)?))) {
            let throughput = |at: usize| self.points[at].metrics.get(column::THROUGHPUT_GBPS).copied();
            let Some((own, base)) = throughput(at).zip(throughput(twin)) else { continue };
            let lost = |gbps: f64| 100.0 * (1.0 - gbps / base.median);
            let error = own.estimate().change_from(base.estimate()).and_then(|change| change.error);
            let drop = Estimate { value: lost(own.median), error: error.filter(|_| at != twin) };
            let interval = drop.interval().map(|[low, high]| [low, high.min(100.0)]);
            let drop = Spread {
                median: drop.value,
                min: lost(own.max),
                max: lost(own.min),
                error: drop.error,
                interval,
            };
            let value = self.points[twin].setting(key).map(|value| value.to_string()).unwrap_or_default();
            let name = if key == column::IOMMU { value } else { format!("{key}={value}") };
            let point = &mut self.points[at];
            point.metrics.insert(column::THROUGHPUT_DROP_PCT.into(), drop);
            point.cells.insert(column::BASELINE.into(), Value::Text(name));
            (point.baseline, point.is_baseline) = (Some(twin), at == twin);
        }
    }
}
