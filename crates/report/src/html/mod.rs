//! The report: one HTML file that asks nothing of the network, and needs no script.

mod models;
mod parts;

use iommu_lab_types::{Source, column, describe};
use itertools::Itertools;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::figures::{self, Galleries};
use crate::findings::{self, Finding};
use crate::{Comparison, Origin, ReportError, Setup, Side, Summary, words};
use parts::{definitions, folded, list, notes, prose, table};

/// One run or CSV.
pub struct Section {
    pub origin: Origin,
    pub summary: Summary,
    /// The points of the paper that the run's experiment repeats.
    pub published: Option<Summary>,
}

pub fn render(sections: &[Section]) -> Result<String, ReportError> {
    let letter = |at: usize| {
        char::from_u32('A' as u32 + at as u32).filter(|_| at < 26).map_or((at + 1).to_string(), String::from)
    };
    let letters = (0..sections.len()).map(letter).collect_vec();
    let is_alone = sections.len() == 1;
    let bodies: Vec<Markup> =
        sections.iter().zip(&letters).map(|(it, letter)| section(it, letter, is_alone)).try_collect()?;
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:";
                // Or the browser asks for one.
                link rel="icon" href="data:,";
                title { (sections.iter().map(|section| &section.origin.title).join(", ")) " · iommu-lab" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                @if !is_alone { article { (together(sections, &letters)?) } }
                @for (body, letter) in bodies.into_iter().zip(&letters) { article id=(letter) { (body) } }
                footer { "Made by iommu-lab " (env!("CARGO_PKG_VERSION")) }
            }
        }
    };
    Ok(page.into_string())
}

fn together(sections: &[Section], letters: &[String]) -> Result<Markup, ReportError> {
    let inputs =
        letters.iter().zip(sections).map(|(letter, it)| (letter.as_str(), &it.summary)).collect_vec();
    let overlay = figures::overlay(&inputs);
    let subject =
        letters.iter().zip(sections).map(|(letter, it)| format!("{letter} = {}", it.origin.title)).join(", ");
    let sides = sections.iter().map(|it| Side { origin: &it.origin, summary: &it.summary }).collect_vec();
    Ok(html! {
        h1 { (sections.len()) " inputs, laid over each other" }
        ul {
            @for (letter, it) in letters.iter().zip(sections) {
                li {
                    a href={ "#" (letter) } { (letter) ": " (it.origin.title) }
                    " (" (it.summary.points.iter().map(|point| words::source(point.source)).unique().join(", ")) ")"
                    @if !it.origin.deviations.is_empty() { ": " (words::some_of(&it.origin.deviations, 4)) }
                }
            }
        }
        @if overlay.all.is_empty() { p { "They share no sweep, so no chart shows them together." } }
        (galleries(&overlay, &subject)?)
        @for (letter, side) in letters.iter().zip(&sides).skip(1) {
            h2 { (letter) " against A" }
            @match Comparison::of(sides[0], *side, &[]) {
                Ok(comparison) => {
                    p.aside { "In the tables, B stands for " (letter) ". The intervals hold together 95 times in 100." }
                    (list(&comparison.warnings))
                    @for (title, rows) in comparison.tables() { (folded(&title, table(&rows))) }
                }
                Err(error) => p { "They cannot be compared: " (error) "." },
            }
        }
    })
}

fn section(
    Section { origin, summary, published }: &Section,
    letter: &str,
    is_alone: bool,
) -> Result<Markup, ReportError> {
    let charts = Galleries::of(letter, summary, published.as_ref());
    let constants = summary.key.iter().filter(|name| !summary.varying.contains(name)).collect_vec();
    let held =
        summary.points.iter().map(|point| point.describe(constants.iter().copied())).max_by_key(String::len);
    let problems =
        summary.problems().into_iter().map(|(point, reason)| format!("{point}: {reason}")).collect_vec();
    let sources = summary.points.iter().map(|point| point.source).unique().collect_vec();
    let mut doubts = [summary.interval_notes(), summary.warnings.clone()].concat();
    if summary.has(column::EXPOSURE_KIB) {
        doubts.push("exposure counts only memory that the driver has given up; pages that a pool keeps mapped are open to the NIC too, also where it is 0".into());
    }
    let (cautions, points_id) = (summary.cautions(), format!("{letter}-points"));
    let shows_paper = charts
        .all
        .iter()
        .flat_map(|it| &it.figures)
        .flat_map(|it| &it.chart.series)
        .any(|it| it.style.is_hollow);
    let has_results = summary.good().next().is_some();
    Ok(html! {
        h1 { @if !is_alone { (letter) ": " } (origin.title) }
        @if !origin.description.is_empty() { p.question { (origin.description) } }
        @for source in sources.iter().filter(|_| has_results) { (source_banner(*source, &summary.setup)) }
        h2 { "Findings" @if has_results { " (" (sources.iter().map(|source| words::source(*source)).join(", ")) ")" } }
        dl.findings {
            @for topic in findings::topics(summary) {
                dt { (topic.heading) }
                dd { ul { @for finding in &topic.findings { li { (finding_text(finding, &charts, &points_id)) } } } }
            }
            @if !doubts.is_empty() { dt { "Keep in mind" } dd { (list(&doubts)) } }
            @if !cautions.is_empty() || !problems.is_empty() {
                dt { "Look again" }
                dd { ul { li {
                    "There are "
                    @if !problems.is_empty() { a href={ "#" (letter) "-problems" } { "failed or unsupported runs at " (words::count(problems.len(), "point")) } }
                    @if !problems.is_empty() && !cautions.is_empty() { ", and " }
                    @if !cautions.is_empty() { a href={ "#" (letter) "-cautions" } { "outliers, drift or a wide spread at " (words::count(cautions.len(), "point")) } }
                    "."
                } } }
            }
        }
        @if !charts.all.is_empty() {
            h2 { "Charts" }
            p.aside {
                "Each marker or bar is the median of a point's runs, with its 95% interval where that is wide enough to see."
                @if shows_paper { " Hollow markers and bars, and dotted lines, are published figures from another machine: compare their shape, not their level." }
                @else if published.is_some() { " The paper's own points are not drawn, since this run's settings differ from theirs." }
            }
            (galleries(&charts, &origin.title)?)
        }
        @if has_results {
            @for model in summary.default_models() {
                h2 { "Models" @if !model.group.is_empty() { " for " (describe(&model.group)) } }
                (models::both(summary, &model, &origin.title)?)
            }
        }
        h2 id=(points_id) { "Points" }
        @if let Some(walls) = summary.display_walls() { (table(&walls)) br; }
        (table(&summary.display()))
        @if has_results { (folded("What shows each bottleneck", table(&summary.display_evidence()))) }
        div id={ (letter) "-problems" } { (notes("Failed and unsupported", &problems)) }
        div id={ (letter) "-cautions" } { (notes("Outliers, drift and spread (every run is kept)", &cautions)) }
        @if held.as_ref().is_some_and(|held| !held.is_empty()) || !origin.facts.is_empty() { h2 { "How it ran" } }
        @if let Some(held) = held.filter(|held| !held.is_empty()) { p { "Held constant: " code { (held) } } }
        (notes("Deviations from the experiment", &origin.deviations))
        @if !origin.command.is_empty() { h3 { "To repeat the run" } pre { (origin.command) } }
        div.facts { @for (heading, facts) in &origin.facts { section { h3 { (heading) } (definitions(facts)) } } }
    })
}

fn finding_text(finding: &Finding, charts: &Galleries, points_id: &str) -> Markup {
    html! {
        (prose(&finding.text))
        @if let Some((point, metrics)) = finding.chart {
            " "
            @match charts.showing(metrics, point) {
                Some(id) => a href={ "#" (id) } { "Chart" },
                None => a href={ "#" (points_id) } { "Table" },
            }
        }
    }
}

fn galleries(galleries: &Galleries, subject: &str) -> Result<Markup, ReportError> {
    Ok(html! {
        @for (at, gallery) in galleries.all.iter().enumerate() {
            h3 { (gallery.heading) }
            @if !gallery.note.is_empty() { p.aside { (gallery.note) } }
            div.charts {
                @for (place, figure) in gallery.figures.iter().enumerate() {
                    (parts::chart(figure.chart.clone(), subject, Some(&galleries.id(at, place)))?)
                }
            }
        }
    })
}

fn source_banner(source: Option<Source>, setup: &Setup) -> Markup {
    let in_a_guest = setup.hypervisor.as_ref().map(|name| {
        format!("The DUT is a virtual machine ({name}). The hypervisor still translates the NIC's DMA, whatever the guest's mode.")
    });
    let bounced = " The DUT's DMA goes through bounce buffers (swiotlb).";
    let (name, meaning) = match source {
        Some(Source::Measured) => {
            ("Measured", in_a_guest.as_deref().unwrap_or("These figures come from real hardware."))
        }
        Some(Source::Emulated) => (
            "Emulated",
            "The DUT's NIC is software. Throughput measures the emulator and says nothing about hardware.",
        ),
        Some(Source::Simulated) => (
            "Simulated",
            "These figures are a simulator's predictions. Nothing was measured. Their intervals show how seeds differ, and not the simulator's error.",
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
            strong { (name) "." } " " (meaning) @if setup.has_bounce_buffers { (bounced) }
        }
    }
}
