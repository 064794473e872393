//! `iommu-lab compare`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use iommu_lab_analysis::{Comparison, Filter, Gate, GateVerdict, Side, Summary, Threshold, pair_kernels};
use iommu_lab_model::Movement;
use iommu_lab_types::column;
use itertools::Itertools;
use serde::Serialize;

use super::results::Results;
use super::secrets;
use crate::base::error::{RunError, bad_input};
use crate::base::ui;
use crate::cli::CompareArgs;

/// In the place of a path, it stands for the paper's points of the other side's experiment.
const PUBLISHED: &str = "published";
const MAX_LISTED: usize = 20;

#[derive(Serialize)]
struct Answer<'a> {
    a: &'a Path,
    b: &'a Path,
    #[serde(flatten)]
    comparison: &'a Comparison,
    fail_below_pct: Option<f64>,
    verdict: Option<GateVerdict>,
    conclusion: Option<String>,
    #[serde(flatten)]
    gate: &'a Gate,
}

pub fn run(args: &CompareArgs) -> Result<()> {
    let thresholds = thresholds(args)?;
    let mut inputs = load(args)?;
    choose_kernels(&mut inputs, args)?;
    prepare_metrics(&mut inputs, &thresholds)?;
    secrets::hide_in_origins(&mut inputs);
    let [a, b] =
        [&inputs[0], &inputs[1]].map(|input| Side { origin: &input.origin, summary: &input.summary });
    let filters = args.narrowing.to_filters();
    let (comparison, gate) = Comparison::with_gate(a, b, &filters, &thresholds)?;
    let is_gated = !thresholds.is_empty();
    if args.json {
        let answer = Answer {
            a: &args.a,
            b: &args.b,
            comparison: &comparison,
            fail_below_pct: args
                .fail_below
                .iter()
                .find(|(metric, _)| metric == column::THROUGHPUT_GBPS)
                .map(|(_, pct)| *pct),
            verdict: is_gated.then(|| gate.verdict()),
            conclusion: is_gated.then(|| gate.conclusion()),
            gate: &gate,
        };
        ui::result(serde_json::to_string_pretty(&answer)?)?;
    } else {
        let sides = [("A", &args.a, &comparison.a_source), ("B", &args.b, &comparison.b_source)];
        let sides =
            ui::pairs(&sides.map(|(name, path, source)| (name, format!("{} ({source})", path.display()))));
        let tables =
            comparison.tables().into_iter().map(|(title, table)| format!("{title}\n{}", ui::table(&table)));
        ui::result([sides].into_iter().chain(tables).join("\n\n"))?;
        ui::note(
            "the intervals have 95% confidence, corrected for multiple comparisons; a change under 0.5% never counts",
        );
    }
    comparison.warnings.iter().for_each(ui::warn);
    if is_gated { judge(&gate, args.json) } else { Ok(()) }
}

fn thresholds(args: &CompareArgs) -> Result<Vec<Threshold>> {
    let mut thresholds: Vec<Threshold> = Vec::new();
    for (feared, limits) in [(Movement::Fall, &args.fail_below), (Movement::Rise, &args.fail_above)] {
        let flag = flag_for(feared);
        if let Some(metric) = limits.iter().map(|(metric, _)| metric).duplicates().next() {
            return Err(bad_input(format!("{flag} has two limits for {metric}; keep one")));
        }
        if feared == Movement::Rise && limits.iter().any(|(metric, _)| metric == column::WALL_GBPS) {
            return Err(bad_input(format!(
                "{flag} {}: only a wall's fall is judged; swap A and B",
                column::WALL_GBPS
            )));
        }
        thresholds.extend(limits.iter().map(|(metric, pct)| Threshold {
            metric: metric.clone(),
            feared,
            pct: *pct,
        }));
    }
    Ok(thresholds)
}

fn flag_for(feared: Movement) -> &'static str {
    match feared {
        Movement::Fall => "--fail-below",
        Movement::Rise => "--fail-above",
    }
}

/// Narrows each side to its kernel of `--kernels`. Without that, it pairs the one kernel that only A has with B's.
fn choose_kernels(inputs: &mut [Results; 2], args: &CompareArgs) -> Result<()> {
    if let Some((old, new)) = &args.kernels {
        for ((Results { dataset, summary, .. }, kernel), side) in
            inputs.iter_mut().zip([old, new]).zip(["A", "B"])
        {
            Filter::new(column::KERNEL, kernel).narrow_for(
                &format!("--kernels, in {side}:"),
                dataset,
                summary,
            )?;
        }
    } else {
        let [a, b] = &mut *inputs;
        let is_chosen = args.narrowing.filters.iter().any(|(key, _)| key == column::KERNEL);
        let has_a_paper =
            [&a, &b].iter().any(|input| input.summary.is_all(iommu_lab_types::Source::Published));
        if is_chosen || has_a_paper {
            return Ok(());
        }
        let Some(paired) = pair_kernels(&mut a.dataset, &mut b.dataset)? else { return Ok(()) };
        ui::note(format_args!(
            "each side has one kernel that the other lacks; they are compared as {paired}"
        ));
    }
    for Results { dataset, summary, .. } in inputs {
        *summary = Summary::of(dataset)?;
    }
    Ok(())
}

/// Refuses a metric that neither side has, and gives the others their runs and intervals. Throughput has them already.
fn prepare_metrics(inputs: &mut [Results; 2], thresholds: &[Threshold]) -> Result<()> {
    let others =
        thresholds.iter().filter(|threshold| threshold.metric != column::THROUGHPUT_GBPS).collect_vec();
    for Threshold { metric, feared, .. } in &others {
        let [in_a, in_b] =
            [&inputs[0], &inputs[1]].map(|input| input.summary.check_metric(flag_for(*feared), metric));
        in_b.or(in_a)?;
    }
    for Results { dataset, summary, .. } in inputs.iter_mut().filter(|_| !others.is_empty()) {
        dataset.context.gated_metrics = others.iter().map(|threshold| threshold.metric.clone()).collect();
        *summary = Summary::of(dataset)?;
    }
    Ok(())
}

fn load(args: &CompareArgs) -> Result<[Results; 2]> {
    let is_keyword = |path: &PathBuf| path == Path::new(PUBLISHED) && !path.exists();
    let paths = [&args.a, &args.b].into_iter().filter(|path| !is_keyword(path)).cloned().collect_vec();
    let lacking = || {
        bad_input(
            "`published` needs a run of one of the papers' experiments beside it, and one whose points are known; otherwise name a CSV",
        )
    };
    if paths.is_empty() {
        return Err(lacking());
    }
    let mut inputs = Results::load(&paths, &args.columns)?;
    if let [run] = &inputs[..] {
        inputs.insert(usize::from(is_keyword(&args.b)), run.published()?.ok_or_else(lacking)?);
    }
    inputs.into_iter().collect_array().context("there are not two inputs")
}

/// Lists what failed or stayed open, and ends with a line that says what was judged.
fn judge(gate: &Gate, is_json: bool) -> Result<()> {
    let tell = |heading: &str, points: &[String]| {
        let more = points.get(MAX_LISTED..).filter(|rest| !rest.is_empty());
        let more = more.map(|rest| format!("and {} more", rest.len()));
        if !points.is_empty() {
            ui::alert(format_args!(
                "{heading}\n  {}",
                points.iter().take(MAX_LISTED).chain(&more).join("\n  ")
            ));
        }
    };
    tell("this cannot be judged:", &[&gate.unjudged[..], &gate.unclear].concat());
    if let Some(runs) = gate.runs_needed {
        ui::alert(format_args!("it would take about {runs} runs of each point, on both sides"));
    }
    let (lost, moved) = gate.regressions.split_at(gate.lost);
    tell("these moved by more than their limit, and by more than noise:", moved);
    tell("B has no result where A has one:", lost);
    if is_json {
        ui::alert(gate.conclusion());
    } else {
        ui::result(format_args!("\n{}", gate.conclusion()))?;
    }
    match gate.verdict() {
        GateVerdict::Pass => Ok(()),
        GateVerdict::Regression => Err(RunError::Answered(1).into()),
        GateVerdict::CannotTell => Err(RunError::Answered(2).into()),
    }
}
