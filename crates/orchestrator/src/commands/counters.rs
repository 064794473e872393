//! `iommu-lab counters`.

use std::fs::File;
use std::io::{self, Read};

use anyhow::{Context, Result};
use iommu_lab_counters::capture::{StackChoice, Summary, summarise};
use iommu_lab_types::{Gbps, significant};

use crate::base::error::bad_input;
use crate::base::ui;
use crate::cli::CountersArgs;

pub fn run(args: &CountersArgs) -> Result<()> {
    let name = args.file.display();
    let input: Box<dyn Read> = if args.file.as_os_str() == "-" {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(&args.file).map_err(|error| bad_input(format!("cannot read {name}: {error}")))?)
    };
    let choice = match (&args.stack, args.device) {
        (Some(stack), _) => StackChoice::Named(stack.clone()),
        (None, Some(device)) => StackChoice::Holding(device),
        (None, None) => StackChoice::Busiest,
    };
    let summary = summarise(input, &choice, args.gbps.map(Gbps)).with_context(|| name.to_string())?;
    ui::result(if args.json { serde_json::to_string_pretty(&summary)? } else { in_words(&summary) })?;
    summary.warnings.iter().for_each(ui::warn);
    Ok(())
}

fn in_words(summary: &Summary) -> String {
    let figure = |figure: Option<f64>| figure.map_or("-".into(), |figure| significant(figure, 4));
    let metrics = &summary.metrics;
    let traffic = summary
        .bytes_per_s
        .zip(summary.bytes_basis)
        .map(|(bytes, basis)| format!("{} Gbps ({basis})", significant(Gbps::from(bytes).0, 4)));
    let m_source = metrics.m_source.map(|source| format!(" ({source})")).unwrap_or_default();
    let headline = [
        ("tool", summary.tool.to_owned()),
        ("samples", summary.samples.to_string()),
        ("stack", summary.stack.clone().unwrap_or("-".into())),
        ("traffic", traffic.unwrap_or("-".into())),
        ("IOTLB misses a second", figure(metrics.iotlb_misses_per_s)),
        ("IOTLB misses per MiB", figure(metrics.iotlb_misses_per_mib)),
        ("memory reads per page, M", figure(metrics.mem_reads_per_page) + &m_source),
    ];
    let events: Vec<_> =
        summary.events_per_s.iter().map(|(event, rate)| (format!("  {event}"), figure(*rate))).collect();
    format!("{}\n\nevents a second:\n{}", ui::pairs(&headline), ui::pairs(&events))
}
