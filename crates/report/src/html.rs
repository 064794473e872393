//! The report: one HTML file that asks nothing of the network.

use iommu_lab_model::{Excluded, Fit, FitError};
use iommu_lab_types::Source;
use itertools::Itertools;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::chart::Chart;
use crate::figures::{self, Legend};
use crate::panels::panels;
use crate::{DisplayTable, Origin, ReportError, Summary, fit_text};

/// Past these the page is no longer read; the CSVs hold everything.
const MAX_PANELS: usize = 24;
const MAX_ROWS: usize = 2000;
const MAX_NOTES: usize = 50;

/// One run or CSV.
pub struct Section {
    pub origin: Origin,
    pub summary: Summary,
    pub fit: Result<Fit, FitError>,
}

pub fn render(sections: &[Section]) -> Result<String, ReportError> {
    let bodies: Vec<Markup> = sections.iter().map(section).try_collect()?;
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (sections.iter().map(|section| &section.origin.title).join(", ")) " · iommu-lab" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                @for body in bodies { article { (body) } }
                footer { "Made by iommu-lab " (env!("CARGO_PKG_VERSION")) }
            }
        }
    };
    Ok(page.into_string())
}

fn section(Section { origin, summary, fit }: &Section) -> Result<Markup, ReportError> {
    let constants = summary.key.iter().filter(|name| !summary.varying.contains(name)).collect_vec();
    let held =
        summary.points.iter().map(|point| point.describe(constants.iter().copied())).max_by_key(String::len);
    let problems =
        summary.problems().into_iter().map(|(point, reason)| format!("{point}: {reason}")).collect_vec();
    Ok(html! {
        h1 { (origin.title) }
        @for source in summary.points.iter().map(|point| point.source).unique() { (source_banner(source)) }
        @if !origin.description.is_empty() { p { (origin.description) } }
        @if let Some(held) = held.filter(|held| !held.is_empty()) { p { "Held constant: " code { (held) } } }
        (notes("Deviations from the experiment", &origin.deviations))
        (notes("Warnings", &summary.warnings))
        (sweeps(summary)?)
        h2 { "Points" }
        (table(&summary.display()))
        (notes("Failed and unsupported", &problems))
        h2 { "Model" }
        (model(fit)?)
        div.row {
            @for (heading, facts) in &origin.facts {
                section { h2 { (heading) } (definitions(facts)) }
            }
        }
    })
}

fn source_banner(source: Option<Source>) -> Markup {
    let (name, meaning) = match source {
        Some(Source::Measured) => ("Measured", "These figures come from real hardware."),
        Some(Source::Emulated) => (
            "Emulated",
            "The DUT's NIC is software. Throughput measures the emulator and says nothing about hardware.",
        ),
        Some(Source::Simulated) => {
            ("Simulated", "These figures are a simulator's predictions. Nothing was measured.")
        }
        Some(Source::Published) => (
            "Published",
            "These figures are taken from a paper. They were measured on its authors' machines.",
        ),
        None => (
            "Source not stated",
            "The file has no source column, so it does not say how its figures were obtained.",
        ),
    };
    html! { p.source.measured[source == Some(Source::Measured)] { strong { (name) "." } " " (meaning) } }
}

fn sweeps(summary: &Summary) -> Result<Markup, ReportError> {
    let panels = panels(summary);
    let colours = figures::legend(&panels);
    Ok(html! {
        @if !panels.is_empty() {
            h2 { "Charts" }
            p.aside { "Markers are medians; bars run from the lowest run to the highest. Throughput drop is against iommu=off, else passthrough." }
        }
        @for panel in panels.iter().take(MAX_PANELS) {
            h3 { "By " (panel.x) @if !panel.held.is_empty() { ", at " code { (panel.held) } } }
            (legend(colours.iter().filter(|(name, _)| panel.series.contains_key(*name) && !name.is_empty())))
            div.row { @for chart in figures::sweep_charts(panel, &colours) { (figure(&chart)?) } }
        }
        (omitted(panels.len(), MAX_PANELS, "groups of charts"))
    })
}

fn model(fit: &Result<Fit, FitError>) -> Result<Markup, ReportError> {
    let fit = match fit {
        Ok(fit) => fit,
        Err(refusal) => {
            return Ok(html! { p { "No fit: " (refusal.cause) "." } (left_out(&refusal.excluded)) });
        }
    };
    let (chart, colours): (Chart, Legend) = figures::fit_chart(fit);
    Ok(html! {
        div.row {
            div { (legend(colours.iter())) (figure(&chart)?) }
            (definitions(fit_text::headline(fit)))
        }
        (notes("Cautions", &fit.warnings))
        (table(&fit_text::measured_against_predicted(fit)))
        (left_out(&fit.excluded))
    })
}

fn left_out(excluded: &[Excluded]) -> Markup {
    let reasons =
        fit_text::left_out(excluded).into_iter().map(|(reason, points)| format!("{reason}: {points}"));
    html! {
        @if !excluded.is_empty() {
            details { summary { (excluded.len()) " points left out" } (list(&reasons.collect_vec())) }
        }
    }
}

fn figure(chart: &Chart) -> Result<Markup, ReportError> {
    // plotters escapes the text that it draws.
    Ok(
        html! { figure role="img" aria-label={ (chart.y_label) " by " (chart.x_label) } { (PreEscaped(chart.svg()?)) } },
    )
}

fn legend<'a>(entries: impl Iterator<Item = (&'a String, &'a plotters::style::RGBColor)>) -> Markup {
    html! {
        p.legend {
            @for (name, colour) in entries {
                span { i style=(format!("background:rgb({},{},{})", colour.0, colour.1, colour.2)) {} (name) } " "
            }
        }
    }
}

fn table(table: &DisplayTable) -> Markup {
    html! {
        div.scroll {
            table {
                thead { tr { @for heading in &table.header { th { (heading) } } } }
                tbody { @for row in table.rows.iter().take(MAX_ROWS) { tr { @for cell in row { td { (cell) } } } } }
            }
        }
        (omitted(table.rows.len(), MAX_ROWS, "rows"))
    }
}

fn definitions(pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Markup {
    html! { dl { @for (name, text) in pairs { dt { (name.as_ref()) } dd { (text.as_ref()) } } } }
}

fn notes(heading: &str, notes: &[String]) -> Markup {
    html! { @if !notes.is_empty() { h3 { (heading) } (list(notes)) } }
}

fn list(items: &[String]) -> Markup {
    html! {
        ul { @for item in items.iter().take(MAX_NOTES) { li { (item) } } }
        (omitted(items.len(), MAX_NOTES, "notes"))
    }
}

fn omitted(count: usize, shown: usize, what: &str) -> Markup {
    html! { @if count > shown { p.aside { (count - shown) " more " (what) " are not shown." } } }
}
