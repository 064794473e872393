//! Whether B is a regression from A.

use iommu_lab_model::Verdict;
use iommu_lab_types::column;
use serde::Serialize;

use super::Comparison;

/// What fell by more than a limit.
#[derive(Debug, Default, Serialize)]
pub struct Gate {
    /// Beyond noise too; or it has no result any more.
    pub regressions: Vec<String>,
    /// Within its noise, or the search's step.
    pub unclear: Vec<String>,
    /// What keeps the data from deciding.
    pub unjudged: Vec<String>,
}

impl Comparison {
    pub fn gate(&self, limit_pct: f64) -> Gate {
        let lost = self.lost_in_b.iter().map(|point| format!("{point}: no result"));
        let mut gate = Gate { regressions: lost.collect(), ..Gate::default() };
        let mut changes =
            self.differences.iter().filter(|change| change.metric == column::THROUGHPUT_GBPS).peekable();
        gate.unjudged
            .extend(changes.peek().is_none().then(|| "no point has a throughput on both sides".into()));
        gate.unjudged.extend(self.b_is_unfinished.then(|| "B is unfinished; resume it".into()));
        for change in changes.filter(|change| change.difference.change_pct < -limit_pct) {
            let fall = format!("{}: {:+.1}%", change.point, change.difference.change_pct);
            match change.difference.verdict {
                Verdict::Lower => gate.regressions.push(fall),
                Verdict::TooFewRuns => gate
                    .unjudged
                    .push(fall + ", but one run cannot tell that from noise; give both sides `runs = 5`"),
                _ => gate.unclear.push(fall),
            }
        }
        // Two searches share few rates, and those can all be below both walls.
        for wall in &self.walls {
            let fall = format!(
                "the wall{}: from {} to {}",
                crate::words::at(&wall.text.name),
                wall.text.a,
                wall.text.b
            );
            let Some([[Some(old), _], [delivered, short]]) = wall.brackets else {
                gate.unjudged.extend(wall.brackets.is_none().then(|| fall + ", but it is not settled"));
                continue;
            };
            let least = old * (1.0 - limit_pct / 100.0);
            match short {
                Some(short) if short < least => gate.regressions.push(fall),
                Some(_) if delivered.is_none_or(|rate| rate < least) => gate.unclear.push(fall),
                _ => {}
            }
        }
        gate
    }
}
