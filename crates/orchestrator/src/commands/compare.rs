//! `iommu-lab compare`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use iommu_lab_analysis::{Comparison, Filter, Gate, Side};
use itertools::Itertools;
use serde::Serialize;

use super::results::Results;
use super::secrets;
use crate::base::error::bad_input;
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
    #[serde(flatten)]
    gate: &'a Gate,
}

pub fn run(args: &CompareArgs) -> Result<()> {
    let mut inputs = load(args)?;
    secrets::hide_in_origins(&mut inputs);
    let [a, b] =
        [&inputs[0], &inputs[1]].map(|input| Side { origin: &input.origin, summary: &input.summary });
    let filters = args.filters.iter().map(|(key, wanted)| Filter::new(key, wanted)).collect_vec();
    let comparison = Comparison::of(a, b, &filters)?;
    let gate = args.fail_below.map(|pct| Gate::of(&comparison, pct)).unwrap_or_default();
    if args.json {
        let answer = Answer {
            a: &args.a,
            b: &args.b,
            comparison: &comparison,
            fail_below_pct: args.fail_below,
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
    args.fail_below.map_or(Ok(()), |pct| judge(&gate, pct))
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

/// Turns the gate's verdict into the exit status: an error for a regression, and bad input if it cannot tell.
fn judge(gate: &Gate, pct: f64) -> Result<()> {
    let listed = |points: &[String]| {
        let more = points.get(MAX_LISTED..).filter(|rest| !rest.is_empty());
        let more = more.map(|rest| format!("and {} more", rest.len()));
        points.iter().take(MAX_LISTED).chain(&more).join("\n  ")
    };
    let open = [&gate.unjudged[..], &gate.unclear].concat();
    let mut undecided =
        format!("cannot tell whether throughput fell by more than {pct}%\n  {}", listed(&open));
    if let Some(runs) = gate.runs_needed {
        undecided += &format!("\nit would take about {runs} runs of each point, on both sides");
    }
    if !gate.regressions.is_empty() {
        if !open.is_empty() {
            ui::warn(format_args!("at other points, {undecided}"));
        }
        let (lost, fallen) = gate.regressions.split_at(gate.lost);
        let kinds = [
            (format!("throughput fell by more than {pct}%, and by more than noise"), fallen),
            ("B has no result where A has one".into(), lost),
        ];
        let kinds = kinds.iter().filter(|(_, points)| !points.is_empty());
        let causes = kinds.map(|(cause, points)| format!("{cause}\n  {}", listed(points))).join("\nand ");
        bail!("a regression: {causes}");
    } else if !open.is_empty() {
        return Err(bad_input(format!("--fail-below cannot be judged: {undecided}")));
    }
    ui::note(format_args!("no regression: a fall of more than {pct}% is ruled out at every point of A"));
    Ok(())
}
