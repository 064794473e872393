//! The report: one HTML file that asks nothing of the network, and needs no script.

mod models;
mod parts;
pub(crate) mod trend;

use iommu_lab_analysis::findings::budget::Budget;
use iommu_lab_analysis::findings::{self, Finding};
use iommu_lab_analysis::summary::{caveats, tables};
use iommu_lab_analysis::{Comparison, Origin, Point, RunContext, Side, Summary, fits, words};
use iommu_lab_types::{Source, column, describe};
use itertools::Itertools;
use maud::{Markup, html};

use crate::figures::{self, Galleries};
use crate::{Result, Section};
use parts::{definitions, folded, list, notes, prose, table};

const EXPOSURE_CAVEAT: &str = "exposure counts only memory that the driver has freed; pages that a pool keeps mapped are open to the NIC too, also where it is 0";

pub fn render(sections: &[Section]) -> Result<String> {
    let letters = (0..sections.len()).map(letter_of).collect_vec();
    let is_alone = sections.len() == 1;
    let bodies: Vec<Markup> = sections
        .iter()
        .zip(&letters)
        .map(|(input, letter)| section(input, letter, is_alone))
        .try_collect()?;
    let body = html! {
        @if !is_alone { article { (together(sections, &letters)?) } }
        @for (body, letter) in bodies.into_iter().zip(&letters) { article id=(letter) { (body) } }
    };
    Ok(parts::page(&sections.iter().map(|section| &section.origin.title).join(", "), body))
}

/// Names the inputs A to Z, and any further ones by their number.
fn letter_of(index: usize) -> String {
    ('A'..='Z').nth(index).map_or((index + 1).to_string(), String::from)
}

fn sources_of(summary: &Summary) -> Vec<Option<Source>> {
    summary.sweep.points.iter().map(|point| point.source).unique().collect()
}

/// Returns the top of a page with several inputs: their charts laid over each other, and each against the first.
fn together(sections: &[Section], letters: &[String]) -> Result<Markup> {
    let inputs = letters.iter().zip(sections).collect_vec();
    let sweeps = inputs.iter().map(|(letter, input)| (letter.as_str(), &input.summary.sweep)).collect_vec();
    let overlay = figures::overlay(&sweeps)?;
    let subject =
        inputs.iter().map(|(letter, input)| format!("{letter} = {}", input.origin.title)).join(", ");
    let sides =
        sections.iter().map(|input| Side { origin: &input.origin, summary: &input.summary }).collect_vec();
    Ok(html! {
        h1 { (sections.len()) " inputs, laid over each other" }
        ul {
            @for (letter, Section { origin, summary, .. }) in inputs {
                li {
                    a href={ "#" (letter) } { (letter) ": " (origin.title) }
                    " (" (sources_of(summary).into_iter().map(words::source).join(", ")) ")"
                    @if !origin.deviations.is_empty() { ": " (words::some_of(&origin.deviations, 4)) }
                }
            }
        }
        @if overlay.all.is_empty() { p { "They share no sweep, so no chart shows them together." } }
        (galleries(&overlay, &subject)?)
        @for (letter, side) in letters.iter().zip(&sides).skip(1) {
            h2 { (letter) " against A" }
            @match Comparison::of(sides[0], *side, &[]) {
                Ok(comparison) => {
                    p.aside {
                        @if letter != "B" { "In these tables, column B is input " (letter) ". " }
                        "The intervals have 95% confidence, corrected for multiple comparisons."
                    }
                    (list(&comparison.warnings))
                    @for (title, rows) in comparison.tables() { (folded(&title, table(&rows))) }
                }
                Err(error) => p { "They cannot be compared: " (error) "." },
            }
        }
    })
}

fn section(
    Section { origin, summary, published, budget_pct }: &Section,
    letter: &str,
    is_alone: bool,
) -> Result<Markup> {
    let sweep = &summary.sweep;
    let charts = Galleries::of(letter, summary, published.as_ref())?;
    let problems = caveats::missing_runs(sweep)
        .into_iter()
        .map(|(point, reason)| format!("{point}: {reason}"))
        .collect_vec();
    let cautions = caveats::cautions(sweep);
    let sources = sources_of(summary);
    let points_id = format!("{letter}-points");
    let has_results = sweep.has_results();
    let answer = findings::answer(summary, published.as_ref())?;
    let main_chart = answer.headline.example.as_ref().and_then(|example| charts.showing(example));
    let machine = origin.machine();
    Ok(html! {
        h1 { @if !is_alone { (letter) ": " } (origin.title) }
        @if !machine.is_empty() { p.machine { (machine) } }
        @if !origin.narrowed_to.is_empty() { p.machine { "Only the points with " code { (origin.narrowed_to) } } }
        @if has_results { @for source in &sources { (source_banner(*source, &summary.context)) } }
        @if !origin.description.is_empty() { p.question { (origin.description) } }
        p.headline { (prose(&answer.headline.text)) }
        div.answer {
            @if let Some((_, chart)) = main_chart { (parts::chart(chart.clone(), &origin.title, None)?) }
            div {
                @if !answer.leading.is_empty() {
                    h2 { "Findings" }
                    ul.leading { @for finding in &answer.leading { li { (finding_text(finding, &charts, &points_id)) } } }
                }
                (look_again(letter, summary, problems.len(), cautions.len()))
            }
        }
        @if let Some(pct) = budget_pct { (budget(&Budget::of(summary, *pct)?)) }
        @if !charts.all.is_empty() {
            h2 { "Charts" }
            p.aside {
                "Each marker or bar is the median of a point's runs, with its 95% interval where that is wide enough to see."
                @if charts.show_published_points() { " Hollow markers and bars, and dotted lines, are published figures from another machine: compare their shape, not their level." }
                @else if published.is_some() { " The paper's own points are not drawn, since this run's settings differ from theirs." }
            }
            (galleries(&charts, &origin.title)?)
        }
        @if has_results { h2 { "Further findings" } }
        dl.findings {
            @for topic in &answer.further {
                dt { (topic.heading) }
                dd { ul { @for finding in &topic.findings { li { (finding_text(finding, &charts, &points_id)) } } } }
            }
            (keep_in_mind(summary, letter))
        }
        @for model in fits::for_report(summary) {
            h2 { "Models" @if !model.group.is_empty() { " for " (describe(&model.group)) } }
            (models::both(summary, &model, &origin.title)?)
        }
        h2 id=(points_id) { "Points" }
        @if let Some(walls) = tables::walls(summary) { (table(&walls)) br; }
        (table(&tables::points(summary)))
        @if has_results { (folded("What shows each bottleneck", table(&tables::bottlenecks(sweep)))) }
        div id={ (letter) "-problems" } { (notes("Failed and unsupported", &problems)) }
        div id={ (letter) "-cautions" } { (notes("Outliers, drift, spread and missing figures (every run is kept)", &cautions)) }
        (how_it_ran(origin, summary))
    })
}

fn budget(budget: &Budget) -> Markup {
    html! {
        h2 { "A budget of " (budget.budget_pct) "%" }
        p.aside { (prose(&budget.explanation())) }
        @if !budget.rows.is_empty() { div.budget { (table(&budget.table())) br; (table(&budget.protections())) } }
    }
}

fn keep_in_mind(summary: &Summary, letter: &str) -> Markup {
    let mut notes = caveats::interval_notes(&summary.sweep).iter().map(ToString::to_string).collect_vec();
    notes.extend_from_slice(&summary.warnings);
    // The simulator's first revision stated no error, and left recycled pages out of the exposure.
    let is_of_first_revision = |(_, point): (usize, &Point)| {
        point.has_metric(column::EXPOSURE_KIB) && !point.has_setting(column::SIM_ERROR_THROUGHPUT)
    };
    if summary.sweep.ok_points().any(is_of_first_revision) {
        notes.push(EXPOSURE_CAVEAT.into());
    }
    html! { @if !notes.is_empty() { dt id={ (letter) "-notes" } { "Keep in mind" } dd { (list(&notes)) } } }
}

/// Links to the lists further down, given how many points have missing runs and how many have cautions.
fn look_again(letter: &str, summary: &Summary, problems: usize, cautions: usize) -> Markup {
    let links = [
        ("notes", summary.warnings.len(), words::count(summary.warnings.len(), "warning")),
        ("problems", problems, format!("failed or unsupported runs at {}", words::count(problems, "point"))),
        (
            "cautions",
            cautions,
            format!(
                "outliers, drift, a wide spread or missing figures at {}",
                words::count(cautions, "point")
            ),
        ),
    ];
    let links = links.into_iter().filter(|(_, count, _)| *count > 0).collect_vec();
    html! {
        @if summary.context.is_unfinished { p.source { "The run is unfinished, so these are only the points that it has so far." } }
        @if !links.is_empty() {
            p {
                "Before you rely on this, see: "
                @for (position, (id, _, text)) in links.iter().enumerate() { @if position > 0 { "; " } a href={ "#" (letter) "-" (id) } { (text) } }
                "."
            }
        }
    }
}

fn how_it_ran(origin: &Origin, Summary { sweep, .. }: &Summary) -> Markup {
    let constants = sweep.key.iter().filter(|name| !sweep.is_varying(name)).collect_vec();
    // A point that failed early may lack some of them, so the fullest description is taken.
    let descriptions = sweep.points.iter().map(|point| point.describe(constants.iter().copied()));
    let held = descriptions.max_by_key(String::len).unwrap_or_default();
    html! {
        @if !held.is_empty() || !origin.facts.is_empty() { h2 { "How it ran" } }
        @if !held.is_empty() { p { "Held constant: " code { (held) } } }
        (notes("Deviations from the experiment", &origin.deviations))
        @if !origin.command.is_empty() { h3 { "To repeat the run" } pre { (origin.command) } }
        div.facts { @for (heading, facts) in &origin.facts { section { h3 { (heading) } (definitions(facts)) } } }
    }
}

fn finding_text(finding: &Finding, charts: &Galleries, points_id: &str) -> Markup {
    html! {
        (prose(&finding.text))
        @if let Some(example) = &finding.example {
            " "
            @match charts.showing(example) {
                Some((id, _)) => a href={ "#" (id) } { "Chart" },
                None => a href={ "#" (points_id) } { "Table" },
            }
        }
    }
}

fn galleries(galleries: &Galleries, subject: &str) -> Result<Markup> {
    Ok(html! {
        @for (gallery_index, gallery) in galleries.all.iter().enumerate() {
            h3 { (gallery.heading) }
            @if !gallery.note.is_empty() { p.aside { (gallery.note) } }
            div.charts {
                @for (figure_index, figure) in gallery.figures.iter().enumerate() {
                    (parts::chart(figure.chart.clone(), subject, Some(&galleries.id(gallery_index, figure_index)))?)
                }
            }
        }
    })
}

fn source_banner(source: Option<Source>, context: &RunContext) -> Markup {
    let in_a_guest = context.hypervisor.as_ref().map(|name| {
        format!("The DUT is a virtual machine ({name}). The hypervisor still translates the device's DMA, whatever the guest's mode.")
    });
    let bounced = " The DUT's DMA goes through bounce buffers (swiotlb).";
    let (name, meaning) = match source {
        Some(Source::Measured) => {
            ("Measured", in_a_guest.as_deref().unwrap_or("These figures come from real hardware."))
        }
        Some(Source::Emulated) => (
            "Emulated",
            "The device under test is software. Throughput measures the emulator and says nothing about hardware.",
        ),
        Some(Source::Simulated) => (
            "Simulated",
            "These figures are a simulator's predictions. Nothing was measured. The ranges in charts and tables show only how seeds differ; the findings give the simulator's error.",
        ),
        Some(Source::Published) => (
            "Published",
            "These figures are taken from a paper. They were measured on its authors' machines.",
        ),
        None => (
            "Source not stated",
            "The file has no source column, so it does not say how its figures were obtained.",
        ),
    };
    let is_plain_hardware = source == Some(Source::Measured) && in_a_guest.is_none();
    html! {
        p.source.measured[is_plain_hardware] {
            strong { (name) "." } " " (meaning) @if context.has_bounce_buffers { (bounced) }
        }
    }
}
