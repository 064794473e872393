//! Each parser as a function of arbitrary text. None may panic, hang or fill memory.

mod hosts;
mod tools;

use std::path::Path;

use iommu_lab_analysis::fits::{self, Selection};
use iommu_lab_analysis::{
    Comparison, Origin, Side, Summary, Threshold, check_row_limit, read_csv, summary, trend,
};
use iommu_lab_counters::capture::{StackChoice, summarise};
use iommu_lab_model::{Movement, Request};
use iommu_lab_report::{Section, render};
use iommu_lab_types::Gbps;
use iommu_lab_types::column;

use crate::base::raw_files::RawFiles;
use crate::config::{Document, Overrides, SimulatedMachine, TestbedConfig, parse_experiment};
use crate::measure;
use crate::plan::Plan;
use crate::shell::read_ssh_files;

/// A target returns `None` if its parser refuses the text.
pub type Target = fn(&str) -> Option<()>;

pub const TARGETS: [(&str, Target); 10] = [
    ("experiment", experiment),
    ("testbed", |text| TestbedConfig::parse(&Document::new("", text), Path::new("")).ok().map(drop)),
    ("machine", |text| SimulatedMachine::parse(String::new(), &Document::new("", text)).ok().map(drop)),
    ("csv", csv),
    // One reader takes both, so only their seeds differ.
    ("pcm", capture),
    ("perf", capture),
    ("tools", tools::read),
    ("hosts", hosts::read),
    ("watch", watch),
    ("ssh", |text| read_ssh_files(text, &hosts::config()).map(drop)),
];

fn experiment(text: &str) -> Option<()> {
    let parsed = parse_experiment(&Document::new("", text), &Overrides::default());
    let experiment = parsed.inspect_err(|error| _ = crate::base::ui::error_text(error)).ok()?;
    // A large plan only takes the fuzzer's time.
    let size = experiment.factors.values().map(|values| values.len() as f64).product::<f64>();
    if size * f64::from(experiment.runs) < 500.0 {
        assert!(Plan::new(&experiment).trials().next().is_some());
    }
    Some(())
}

fn csv(text: &str) -> Option<()> {
    check_row_limit(text.as_bytes(), &[]).ok()?;
    let summary = Summary::of(&read_csv(text).ok()?).ok()?;
    let origin = Origin::default();
    let side = Side { origin: &origin, summary: &summary };
    _ = summary::data(&summary).to_csv();
    let thresholds = [(column::THROUGHPUT_GBPS, Movement::Fall), (column::MISSES_PER_MIB, Movement::Rise)];
    let thresholds = thresholds.map(|(metric, feared)| Threshold { metric: metric.into(), feared, pct: 5.0 });
    _ = Comparison::with_gate(side, side, &[], &thresholds);
    let runs = [(); 5].map(|()| trend::Run { name: String::new(), label: None, side });
    _ = trend::Trend::of(&runs, &[]);
    _ = fits::fit(&summary, &Selection::default(), Request::TwoPoint);
    render(&[Section { origin, summary, published: None, budget_pct: Some(5.0) }]).ok().map(drop)
}

/// The first line is `watch.json`, and the rest is the recording.
fn watch(text: &str) -> Option<()> {
    let (setup, recording) = text.split_once('\n')?;
    let mut files = RawFiles::default();
    files.insert(measure::watch::SETUP_FILE.into(), setup.into());
    files.insert(measure::watch::RECORDING_FILE.into(), recording.into());
    _ = iommu_lab_counters::host_counts::cpu_time(recording);
    measure::watch::derive("data", &files).ok().map(drop)
}

fn capture(text: &str) -> Option<()> {
    _ = summarise(text.as_bytes(), &StackChoice::Named("0/PCIe1".into()), Some(Gbps(10.0)));
    let metrics = summarise(text.as_bytes(), &StackChoice::Busiest, None).ok()?.metrics;
    let figures = [metrics.iotlb_misses_per_s, metrics.iotlb_misses_per_mib, metrics.mem_reads_per_page];
    assert!(figures.iter().flatten().all(|figure| figure.is_finite() && *figure >= 0.0));
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A target that refused its own seed would fuzz nothing but the refusal.
    #[test]
    fn each_target_takes_its_seed_and_survives_what_the_fuzzer_found() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fuzz");
        for (name, target) in TARGETS {
            let inputs = folder.join(name).read_dir().unwrap().map(|file| file.unwrap().path());
            for path in inputs {
                let outcome = target(&String::from_utf8_lossy(&std::fs::read(&path).unwrap()));
                assert!(outcome.is_some() || !path.ends_with("seed"), "{}", path.display());
            }
        }
    }
}
