//! The fitted models on the page.

use iommu_lab_analysis::fits::{Model, text};
use iommu_lab_analysis::{Summary, words};
use iommu_lab_model::Excluded;
use itertools::Itertools;
use maud::{Markup, html};

use super::parts::{chart, definitions, folded, list, prose, table};
use crate::{Result, figures};

/// Returns the translation model of a group of points, and the CPU's if any point is CPU-bound.
pub(super) fn both(summary: &Summary, model: &Model, subject: &str) -> Result<Markup> {
    let [of_translation, of_cpu] = figures::of_model(summary, model)?;
    Ok(html! {
        h3 { "Where translation is the limit" }
        @match &model.translation {
            Ok(fit) => {
                div.charts {
                    @for drawn in of_translation { (chart(drawn, subject, None)?) }
                    div { (definitions(text::headline(fit))) (list(&fit.warnings)) }
                }
                (folded(&format!("{} fitted", words::count(fit.points_used, "point")), table(&text::measured_against_predicted(fit))))
                (left_out(&fit.excluded))
            }
            Err(refusal) => { p { "No fit: " (prose(&refusal.cause)) "." } (left_out(&refusal.excluded)) }
        }
        @if let Some(cpu) = &model.cpu {
            h3 { "Where the CPU is the limit" }
            @match cpu {
                Ok(fit) => {
                    div.charts {
                        @for drawn in of_cpu { (chart(drawn, subject, None)?) }
                        div { (definitions(text::cpu_headline(fit))) (list(&fit.warnings)) }
                    }
                    (table(&text::cpu_points(fit)))
                }
                Err(cause) => p { "No fit: " (prose(cause)) "." },
            }
        }
    })
}

fn left_out(excluded: &[Excluded]) -> Markup {
    let reasons = text::left_out(excluded).into_iter().map(|(reason, points)| format!("{reason}: {points}"));
    html! {
        @if !excluded.is_empty() { (folded(&format!("{} left out", words::count(excluded.len(), "point")), list(&reasons.collect_vec()))) }
    }
}
