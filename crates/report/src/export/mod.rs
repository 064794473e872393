//! A report's charts and tables as files of their own, for a paper or for other programs.

mod parquet_file;
mod pictures;
mod text_tables;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::str::FromStr;

use iommu_lab_analysis::summary::{self, caveats, tables};
use iommu_lab_analysis::{Dataset, DisplayTable, Origin, Summary, findings, fits, words};
use iommu_lab_types::{Source, column};
use itertools::{Itertools, chain};

use crate::chart::Chart;
use crate::figures::{self, Galleries};
use crate::{Result, Section};
use pictures::Converter;

/// A narrower chart has no room for its plot beside type that can be read.
const WIDTHS_INCHES: RangeInclusive<f64> = 2.0..=20.0;
const UNITS_PER_INCH: [(&str, f64); 4] = [("in", 1.0), ("cm", 2.54), ("mm", 25.4), ("pt", 72.27)];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Format {
    Svg,
    Pdf,
    Png,
    Csv,
    Parquet,
    Tex,
    Md,
}

/// How wide a chart or a table is in print.
#[derive(Debug, Clone, Copy)]
pub struct Width {
    inches: f64,
}

pub struct File {
    pub name: String,
    pub content: Vec<u8>,
}

impl FromStr for Width {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let in_inches = |(unit, per_inch): (&str, f64)| {
            Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? / per_inch)
        };
        match UNITS_PER_INCH.into_iter().find_map(in_inches) {
            Some(inches) if WIDTHS_INCHES.contains(&inches) => Ok(Self { inches }),
            Some(_) => Err(format!("give a width from {}in to {}in", WIDTHS_INCHES.start(), WIDTHS_INCHES.end())),
            None => Err("expected a number with a decimal point and one of the units in, cm, mm and pt, such as 3.3in".into()),
        }
    }
}

/// Returns every chart and table of a section in each of the formats that suit it. `dataset` has the section's trials.
pub fn files(section: &Section, dataset: &Dataset, formats: &[Format], width: Width) -> Result<Vec<File>> {
    let Section { origin, summary, .. } = section;
    let mut files = Vec::new();
    let mut add = |stem: &str, format: Format, content: Vec<u8>| {
        files.push(File { name: format!("{stem}.{format}"), content })
    };
    let converter = Converter::new();
    let charts = named_charts(section)?;
    let data = [("summary", summary::data(summary)), ("trials", dataset.data())];
    let mark = |table: &DisplayTable| source_line(summary, origin, table);
    for format in formats.iter().copied().unique() {
        match format {
            Format::Svg | Format::Pdf | Format::Png => {
                for (stem, chart) in &charts {
                    let svg = chart.svg_for_print(width.inches)?;
                    let content = match format {
                        Format::Pdf => converter.pdf(&svg)?,
                        Format::Png => converter.png(&svg)?,
                        _ => svg.into_bytes(),
                    };
                    add(stem, format, content);
                }
            }
            Format::Csv | Format::Parquet => {
                for (stem, table) in &data {
                    add(
                        stem,
                        format,
                        if format == Format::Csv { table.to_csv()? } else { parquet_file::of(table)? },
                    );
                }
            }
            Format::Tex => {
                let points = tables::points_within(summary, text_tables::tex_characters(width.inches));
                for (stem, table) in for_people(summary, points) {
                    add(stem, format, text_tables::tex(&table, &mark(&table), width.inches).into_bytes());
                }
            }
            Format::Md => {
                for (stem, table) in for_people(summary, tables::points(summary)) {
                    add(stem, format, text_tables::markdown(&table, &mark(&table)).into_bytes());
                }
            }
        }
    }
    Ok(files)
}

fn for_people(summary: &Summary, points: DisplayTable) -> impl Iterator<Item = (&'static str, DisplayTable)> {
    chain!([("summary", points)], tables::walls(summary).map(|walls| ("walls", walls)))
}

/// Returns the report's charts, each with a file name of its own.
fn named_charts(Section { origin, summary, published, .. }: &Section) -> Result<Vec<(String, Chart)>> {
    let galleries = Galleries::of("", summary, published.as_ref())?;
    let mut charts = galleries
        .all
        .into_iter()
        .flat_map(|gallery| gallery.figures)
        .map(|figure| figure.chart)
        .collect_vec();
    for model in fits::for_report(summary) {
        charts.extend(figures::of_model(summary, &model)?.into_iter().flatten());
    }
    let mut uses: HashMap<String, usize> = HashMap::new();
    let named = |chart: Chart| {
        let stem = chart.file_stem();
        let count = uses.entry(stem.clone()).or_default();
        *count += 1;
        // No stem has an underscore, so a numbered one is never another chart's own.
        let stem = if *count > 1 { format!("{stem}_{count}") } else { stem };
        (stem, Chart { subject: origin.title.clone(), ..chart })
    };
    Ok(charts.into_iter().map(named).collect())
}

/// Says where a table's figures come from, since it will be read far from its report.
fn source_line(summary: &Summary, origin: &Origin, table: &DisplayTable) -> String {
    let points = &summary.sweep.points;
    let sources = points.iter().map(|point| words::source(point.source)).unique().join(", ");
    let baselines = points.iter().filter_map(|point| point.baseline_name.as_ref()).unique().join(" or ");
    let has_slowdowns = table.header.iter().any(|heading| heading.starts_with("slowdown"));
    let against = if has_slowdowns && !baselines.is_empty() {
        format!(" Slowdowns are against {baselines}.")
    } else {
        String::new()
    };
    let mut line = format!("Data: {sources}. iommu-lab, {}.{against}", origin.title);
    if summary.is_all(Source::Simulated) && !origin.machine().is_empty() {
        line += &format!(" Machine: {}.", origin.machine());
    }
    let metrics = [summary.main_metric(), column::THROUGHPUT_GBPS, column::MISSES_PER_MIB];
    let partial =
        metrics.iter().unique().filter_map(|metric| caveats::from_only_some_runs(&summary.sweep, metric));
    for caveat in partial.chain(findings::simulation_caveat(points.iter(), &metrics)) {
        line += &format!(" {}.", words::capitalised(&caveat));
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_width_takes_the_units_of_tex_and_refuses_what_is_no_length() {
        for text in ["3.3in", " 3.3 IN", "8.382cm", "83.82mm", "238.491pt"] {
            assert!((text.parse::<Width>().unwrap().inches - 3.3).abs() < 1e-6, "{text}");
        }
        for text in ["3.3", "3,3in", "in", "", "nanin", "infin", "-3in", "1in", "1e9pt", "3µm"] {
            assert!(text.parse::<Width>().is_err(), "{text}");
        }
    }
}
