//! The pieces that the page is made of. maud escapes all text.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use iommu_lab_analysis::DisplayTable;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::Result;
use crate::chart::{Chart, Svg};

/// Nobody reads a longer table or list, and the CSVs hold everything.
const MAX_ROWS: usize = 2000;
const MAX_NOTES: usize = 50;

/// Returns a whole page.
pub(super) fn page(title: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:";
                // Without an icon of its own, the browser would request one.
                link rel="icon" href="data:,";
                title { (title) " · iommu-lab" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body { (body) footer { "Made by iommu-lab " (env!("CARGO_PKG_VERSION")) } }
        }
    };
    page.into_string()
}

/// Returns a chart, with its SVG and its CSV embedded in the links that download them.
pub(super) fn chart(mut chart: Chart, subject: &str, id: Option<&str>) -> Result<Markup> {
    chart.subject = subject.into();
    let Svg { plain, with_tips } = chart.svg()?;
    let file = chart.file_stem();
    Ok(html! {
        figure id=[id] aria-label=(chart.title) {
            // plotters escapes the text that it draws.
            (PreEscaped(with_tips))
            figcaption {
                a download={ (file) ".svg" } href={ "data:image/svg+xml;base64," (STANDARD.encode(plain)) } { "SVG" } " "
                a download={ (file) ".csv" } href={ "data:text/csv;base64," (STANDARD.encode(chart.csv()?)) } { "CSV" }
            }
        }
    })
}

pub(super) fn table(table: &DisplayTable) -> Markup {
    let is_text: Vec<bool> = (0..table.header.len()).map(|column| !table.is_numeric(column)).collect();
    html! {
        div.scroll {
            table {
                thead { tr { @for (heading, is_text) in table.header.iter().zip(&is_text) { th.t[*is_text] { (heading) } } } }
                tbody {
                    @for row in table.rows.iter().take(MAX_ROWS) {
                        tr { @for (cell, is_text) in row.iter().zip(&is_text) { @if *is_text { td.t { (cell) } } @else { td { (cell) } } } }
                    }
                }
            }
        }
        (omitted(table.rows.len(), MAX_ROWS, "rows"))
    }
}

pub(super) fn definitions(pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Markup {
    html! { dl { @for (name, text) in pairs { dt { (name.as_ref()) } dd { (text.as_ref()) } } } }
}

pub(super) fn notes(heading: &str, notes: &[String]) -> Markup {
    html! { @if !notes.is_empty() { h3 { (heading) } (list(notes)) } }
}

pub(super) fn list(items: &[String]) -> Markup {
    html! {
        @if !items.is_empty() { ul { @for item in items.iter().take(MAX_NOTES) { li { (prose(item)) } } } }
        (omitted(items.len(), MAX_NOTES, "notes"))
    }
}

/// Returns text in which the parts between backticks are set as code.
pub(super) fn prose(text: &str) -> Markup {
    let is_balanced = text.matches('`').count().is_multiple_of(2);
    html! {
        @if is_balanced {
            @for (index, part) in text.split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } }
        } @else { (text) }
    }
}

pub(super) fn folded(title: &str, content: Markup) -> Markup {
    html! { details { summary { (title) } (content) } }
}

fn omitted(count: usize, shown: usize, what: &str) -> Markup {
    html! { @if count > shown { p.aside { (count - shown) " more " (what) " are not shown." } } }
}
