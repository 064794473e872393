//! `iommu-lab report`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use iommu_lab_analysis::findings::budget::Budget;
use iommu_lab_analysis::findings::{self, Finding};
use iommu_lab_analysis::{Summary, words};
use iommu_lab_report::{Section, render};
use iommu_lab_types::Source;
use itertools::Itertools;
use serde::Serialize;

use super::results::Results;
use super::{page_file, view};
use crate::base::ui;
use crate::cli::ReportArgs;

const FILE: &str = "report.html";

/// What `--json` prints of one input.
#[derive(Serialize)]
struct Answer {
    title: String,
    machine: String,
    sources: Vec<Source>,
    description: String,
    headline: String,
    findings: Vec<Finding>,
    further_findings: Vec<Finding>,
    budget: Option<Budget>,
}

/// The first input's answer stands at the top, so that a program finds it in one place however many there are.
#[derive(Serialize)]
struct Answers<'a> {
    #[serde(flatten)]
    first: Option<&'a Answer>,
    other_inputs: &'a [Answer],
}

pub fn run(args: &ReportArgs) -> Result<()> {
    let all = Results::load(&args.inputs, &args.view.columns)?;
    let out = (!args.json || args.out.is_some()).then(|| destination(args.out.as_deref(), &all));
    if let Some(out) = &out {
        page_file::check(out, &args.inputs, page_file::Page::Report)?;
    }
    for Results { dataset, summary, folder, .. } in &all {
        // A run that was killed has not written its tables.
        if let Some(folder) = folder
            && let Err(error) = folder.write_tables(dataset, summary)
        {
            ui::warn(format_args!("{error:#}"));
        }
    }
    let sections = view::sections(all, &args.view)?.into_iter();
    let sections = sections.map(|(section, _)| Section { budget_pct: args.budget, ..section }).collect_vec();
    if let Some(out) = &out {
        page_file::write(out, &render(&sections)?)?;
    }
    if args.json {
        let answers: Vec<Answer> = sections.iter().map(Answer::of).try_collect()?;
        let answers = Answers { first: answers.first(), other_inputs: answers.get(1..).unwrap_or_default() };
        return ui::result(serde_json::to_string_pretty(&answers)?);
    }
    if let Some(pct) = args.budget {
        for Section { origin, summary, .. } in &sections {
            print_budget(&origin.title, summary, &Budget::of(summary, pct)?)?;
        }
    }
    out.map_or(Ok(()), |out| ui::result(out.display()))
}

impl Answer {
    fn of(Section { origin, summary, published, budget_pct }: &Section) -> Result<Self> {
        let answer = findings::answer(summary, published.as_ref())?;
        Ok(Self {
            title: origin.title.clone(),
            machine: origin.machine(),
            sources: summary.sweep.sources(),
            description: origin.description.clone(),
            headline: answer.headline.text,
            findings: answer.leading,
            further_findings: answer.further.into_iter().flat_map(|topic| topic.findings).collect(),
            budget: budget_pct.map(|pct| Budget::of(summary, pct)).transpose()?,
        })
    }
}

fn print_budget(title: &str, summary: &Summary, budget: &Budget) -> Result<()> {
    if budget.rows.is_empty() {
        ui::warn(budget.explanation());
        return Ok(());
    }
    let sources = summary.sweep.ok_points().map(|(_, point)| words::source(point.source)).unique().join(", ");
    let [costs, protections] = [budget.table(), budget.protections()].map(|table| ui::table(&table));
    ui::result(format_args!(
        "{title} ({sources}), budget {}%\n\n{costs}\n\n{protections}\n",
        budget.budget_pct
    ))?;
    ui::note(budget.explanation());
    Ok(())
}

fn destination(out: Option<&Path>, all: &[Results]) -> PathBuf {
    match (out, all) {
        (Some(out), _) => page_file::named_by(out, FILE),
        (None, [Results { folder: Some(folder), .. }]) => folder.path.join(FILE),
        (None, _) => PathBuf::from(FILE),
    }
}
