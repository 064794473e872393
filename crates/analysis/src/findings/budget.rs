//! For whoever must decide: whether each mode stays within a budget, on each kind of cost.

use std::collections::HashSet;

use iommu_lab_types::catalogue::{self, Better};
use iommu_lab_types::{Source, Status, column};
use itertools::{Itertools, chain};
use serde::Serialize;

use super::contrast::{Contrast, Pair};
use super::cost::{CPU, Costs, TAIL_LATENCY, WORK, first_of};
use super::{IOMMU_COUNTS, name_of, protection, simulation};
use crate::words::{amount, count, signed, tenths};
use crate::{DisplayTable, Point, Result, Summary};

/// The best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    #[strum(to_string = "within")]
    Within,
    #[strum(to_string = "cannot tell")]
    CannotTell,
    #[strum(to_string = "over")]
    Over,
}

#[derive(Serialize)]
pub struct Budget {
    pub budget_pct: f64,
    pub rows: Vec<Row>,
    #[serde(skip)]
    is_simulated: bool,
}

/// One mode under one load.
#[derive(Serialize)]
pub struct Row {
    pub mode: String,
    pub load: String,
    pub baseline: String,
    /// The worst of throughput, CPU and tail latency, among those that were measured.
    pub verdict: Standing,
    pub throughput: Judgement,
    pub cpu: Judgement,
    pub tail_latency: Judgement,
    /// Misses cost only through the other three, so they do not enter the verdict.
    pub misses: Judgement,
    pub protection: String,
}

#[derive(Serialize)]
pub struct Judgement {
    /// It is `None` if this cost was not measured.
    pub metric: Option<&'static str>,
    pub verdict: Standing,
    pub change_pct: Option<f64>,
    pub interval_pct: Option<[f64; 2]>,
    /// The figures, or why there is no verdict.
    pub reason: String,
}

impl Budget {
    /// It has no rows if no point has a baseline.
    pub fn of(summary: &Summary, budget_pct: f64) -> Result<Self> {
        let costs = Costs::of(summary)?;
        // A budget is about the modes, unless the user names another baseline or the run has no other.
        let is_of_modes = !summary.has_chosen_baseline && !costs.modes.arms.is_empty();
        let contrast = if is_of_modes { &costs.modes } else { costs.main() };
        let metrics =
            [&WORK[..], &CPU, &TAIL_LATENCY, &IOMMU_COUNTS].map(|kind| first_of(&summary.sweep, kind));
        let mut rows = Vec::new();
        for arm in &contrast.arms {
            let mode = contrast.with_mode(&arm.name);
            rows.extend(arm.pairs.iter().map(|pair| {
                let judgements = metrics.map(|metric| Judgement::of(pair, metric, budget_pct));
                Row {
                    baseline: pair.baseline_name(),
                    ..Row::of(summary, contrast, mode.clone(), pair.point, judgements)
                }
            }));
        }
        // A point that could not be compared must not pass by its absence.
        let compared: HashSet<usize> =
            contrast.pairs().flat_map(|pair| [pair.index, pair.baseline_index]).collect();
        let names = summary
            .sweep
            .varying
            .iter()
            .filter(|name| contrast.compared.contains(&name.as_str()))
            .collect_vec();
        for (index, point) in summary.sweep.points.iter().enumerate() {
            if !compared.is_empty() && !compared.contains(&index) && !point.is_untranslated() {
                let reason =
                    if point.status == Status::Ok { "no baseline".into() } else { point.status.to_string() };
                let judgements =
                    metrics.map(|metric| Judgement::without_change(metric, Standing::CannotTell, &reason));
                rows.push(Row::of(summary, contrast, name_of(point, &names), point, judgements));
            }
        }
        Ok(Self { budget_pct, rows, is_simulated: summary.is_all(Source::Simulated) })
    }

    /// Says what the table's words mean, or why it is empty.
    pub fn explanation(&self) -> String {
        if self.rows.is_empty() {
            return "No point has a baseline, so no budget can be judged. Run it with `--set iommu=passthrough,lazy,strict`, or name one with `--baseline`.".into();
        }
        let simulated = if self.is_simulated {
            " These points are simulated, and their intervals show only how seeds differ: trust no verdict that lies within the simulator's error, which the findings give."
        } else {
            ""
        };
        format!(
            "The budget is {}% against {}. A cost is within it if its whole 95% interval lies below that, and over it if the whole interval lies above. Unlike the findings, each is judged alone, with no correction for multiple comparisons. The verdict is the worst of throughput, CPU at equal work and tail latency, among those that were measured. Misses cost only through those, and do not enter it.{simulated}",
            self.budget_pct,
            self.rows.iter().map(|row| &row.baseline).filter(|name| !name.is_empty()).unique().join(" or ")
        )
    }

    pub fn table(&self) -> DisplayTable {
        let cells = |row: &Row| {
            let costs = [&row.throughput, &row.cpu, &row.tail_latency, &row.misses];
            let is_partial =
                row.verdict == Standing::Within && costs[..3].iter().any(|cost| cost.metric.is_none());
            // A row is often quoted alone.
            let verdict = match (self.is_simulated, is_partial) {
                (true, _) => format!("{} in simulation", row.verdict),
                (false, true) => format!("{} where measured", row.verdict),
                (false, false) => row.verdict.to_string(),
            };
            let costs = costs.map(|cost| format!("{} ({})", cost.verdict, cost.reason));
            chain!([row.mode.clone(), row.load.clone(), verdict], costs).collect()
        };
        let header = ["mode", "load", "verdict", "throughput", "CPU", "tail latency", "misses"];
        let mut table = DisplayTable::new(header, self.rows.iter().map(cells).collect());
        if self.rows.iter().all(|row| row.load.is_empty()) {
            table.remove_column(1);
        }
        table
    }

    /// Returns the protection that each mode gives.
    pub fn protections(&self) -> DisplayTable {
        let rows = self.rows.iter().map(|row| vec![row.mode.clone(), row.protection.clone()]);
        DisplayTable::new(["mode", "protection"], rows.unique().collect())
    }
}

impl Row {
    fn of(
        summary: &Summary,
        contrast: &Contrast<'_>,
        mode: String,
        point: &Point,
        judgements: [Judgement; 4],
    ) -> Self {
        let [throughput, cpu, tail_latency, misses] = judgements;
        let measured = [&throughput, &cpu, &tail_latency].into_iter().filter(|cost| cost.metric.is_some());
        Self {
            mode,
            load: summary.sweep.label_without(point, &contrast.compared),
            baseline: String::new(),
            verdict: measured.map(|cost| cost.verdict).max().unwrap_or(Standing::CannotTell),
            throughput,
            cpu,
            tail_latency,
            misses,
            protection: protection::claim(point, &summary.context)
                .unwrap_or("Not known, since the mode is not stated")
                .to_owned()
                + ".",
        }
    }
}

impl Judgement {
    fn without_change(metric: Option<&'static str>, verdict: Standing, reason: &str) -> Self {
        Self { metric, verdict, change_pct: None, interval_pct: None, reason: reason.into() }
    }

    fn of(pair: &Pair<'_>, metric: Option<&'static str>, budget_pct: f64) -> Self {
        let without_change = |verdict, reason: &str| Self::without_change(metric, verdict, reason);
        let Some(metric) = metric else { return without_change(Standing::CannotTell, "not measured") };
        let is_count = IOMMU_COUNTS.contains(&metric);
        let Some(change) = pair.point.change_from(pair.baseline, metric) else {
            let has_none =
                pair.baseline.median(metric) == Some(0.0) || (is_count && pair.baseline.is_untranslated());
            return match pair.point.median(metric) {
                Some(0.0) if has_none => without_change(Standing::Within, "none"),
                Some(own) if has_none => {
                    without_change(Standing::Over, &format!("{}, from none", amount(metric, own)))
                }
                None if is_count && pair.point.is_untranslated() => without_change(Standing::Within, "none"),
                _ => without_change(Standing::CannotTell, "not measured here"),
            };
        };
        let is_higher_better =
            catalogue::metric(metric).is_some_and(|metric| metric.better == Better::Higher);
        let cost =
            change.interval().map(|[low, high]| if is_higher_better { [-high, -low] } else { [low, high] });
        let is_tool_limited =
            [pair.point, pair.baseline].iter().any(|point| point.is_flagged(column::TOOL_LIMITED));
        let (verdict, cause) = match cost {
            _ if !is_count && pair.point.source == Some(Source::Emulated) => {
                (Standing::CannotTell, ", emulated".into())
            }
            _ if !is_count && simulation::has_unchecked_speed(pair.point) => {
                (Standing::CannotTell, ", not checked".into())
            }
            None => (Standing::CannotTell, ", too few runs".into()),
            Some([least, _]) if least > budget_pct => (Standing::Over, String::new()),
            Some(_) if is_higher_better && is_tool_limited => {
                (Standing::CannotTell, ", the tool was the limit".into())
            }
            Some(_) if pair.point.lost_runs > 0 => {
                (Standing::CannotTell, format!(", {} failed", count(pair.point.lost_runs, "run")))
            }
            Some([_, most]) if most <= budget_pct => (Standing::Within, String::new()),
            Some([least, most]) => (Standing::CannotTell, format!(" ± {}", tenths((most - least) / 2.0))),
        };
        Self {
            metric: Some(metric),
            verdict,
            change_pct: Some(change.value),
            interval_pct: change.interval(),
            reason: format!("{}%{cause}", signed(change.value)),
        }
    }
}
