//! The papers' remedies, each advised only where this data shows it to help.

use iommu_lab_model::{Difference, Estimate, Verdict};
use iommu_lab_types::{Bottleneck, Value, column};
use itertools::Itertools;

use super::Finding;
use crate::words::{at, figure, signed, tenths, within};
use crate::{Point, Summary};

/// A smaller gain is not worth a change of practice.
const WORTHWHILE_PCT: f64 = 2.0;

struct Remedy {
    name: &'static str,
    factor: &'static str,
    /// How far a value goes towards the remedy.
    degree: fn(&Value) -> Option<f64>,
    price: &'static str,
    /// The bundled experiment that would tell, with its options.
    experiment: Option<&'static str>,
}

const HUGEPAGE_PRICE: &str = "It gives up safety: the NIC can reach a whole 2 MiB page, with other packets' data, for as long as any part of it is in use.";
const REMEDIES: [Remedy; 7] = [
    Remedy {
        name: "a larger MTU",
        factor: column::MTU,
        // Nobody runs below Ethernet's own, so a gain from there would be no advice.
        degree: |mtu| mtu.as_f64().filter(|mtu| *mtu >= 1500.0),
        price: "It gives up no protection, but every hop must carry that MTU.",
        experiment: Some("mtu_sweep"),
    },
    Remedy {
        name: "LRO",
        factor: "lro",
        degree: |on| on.as_bool().map(f64::from),
        price: "It gives up no protection, but merged packets cannot be forwarded or bridged.",
        experiment: Some("wall_lro"),
    },
    Remedy {
        name: "TSO",
        factor: "tso",
        degree: |on| on.as_bool().map(f64::from),
        price: "It gives up no protection, and helps only what the host sends.",
        experiment: Some("wall_tso"),
    },
    Remedy {
        name: "a smaller ring",
        factor: column::RX_RING,
        degree: |size| Some(-size.as_f64()?),
        price: "It gives up no protection, but absorbs shorter bursts.",
        experiment: Some("fands_rings"),
    },
    Remedy {
        name: "mapping hugepages",
        factor: column::KERNEL,
        degree: |kernel| {
            ["stock", "hpa"].iter().position(|name| kernel.as_str() == Some(name)).map(|at| at as f64)
        },
        price: HUGEPAGE_PRICE,
        experiment: Some("wall_hugepages"),
    },
    Remedy {
        name: "mapping hugepages",
        factor: column::MAPPING_KIB,
        degree: Value::as_f64,
        price: HUGEPAGE_PRICE,
        experiment: None,
    },
    Remedy {
        name: "lazy invalidation",
        factor: column::IOMMU,
        degree: |mode| {
            ["strict", "lazy"].iter().position(|name| mode.as_str() == Some(name)).map(|at| at as f64)
        },
        price: "It gives up safety: until the next flush, the NIC can still reach memory that the kernel has taken back.",
        experiment: None,
    },
];

/// A point that goes further towards a remedy, against the one that goes least far and is otherwise the same.
struct Step<'a> {
    place: usize,
    from: &'a Point,
    to: &'a Point,
    change: Estimate,
}

/// The advice, and what the data leaves open.
pub(super) fn findings(summary: &Summary) -> (Vec<Finding>, Vec<Finding>) {
    let (mut advice, mut open, mut tried) = (Vec::new(), Vec::new(), Vec::new());
    for remedy in &REMEDIES {
        let steps = remedy.steps(summary);
        tried.extend((!steps.is_empty()).then_some(remedy.name));
        match remedy.advice(summary, &steps) {
            Ok(finding) => advice.push(finding),
            Err(doubt) => open.extend(doubt),
        }
    }
    let untried = REMEDIES.iter().filter(|remedy| !tried.contains(&remedy.name));
    let untried =
        untried.filter_map(|remedy| Some(format!("{} (`{}`)", remedy.name, remedy.experiment?))).join(", ");
    if !untried.is_empty() {
        open.push(Finding::plain(format!("These remedies were not compared here; `iommu-lab run` with the experiment beside each would tell: {untried}.")));
    }
    (advice, open)
}

impl Remedy {
    fn steps<'a>(&self, summary: &'a Summary) -> Vec<Step<'a>> {
        let peer = format!("generator.{}", self.factor);
        // The generator's MTU goes with the DUT's.
        let mut free = if self.factor == column::MTU { vec![self.factor, &peer] } else { vec![self.factor] };
        free.extend(summary.is_search().then_some(column::RATE_GBPS));
        let graded = summary.contenders().into_iter().filter(|(_, point)| point.translates());
        let graded =
            graded.filter_map(|(at, point)| Some((at, point, (self.degree)(point.cells.get(self.factor)?)?)));
        let lines =
            graded.into_group_map_by(|(_, point, _)| (point.source, summary.label_without(point, &free)));
        let mut steps = Vec::new();
        for line in lines.into_values().sorted_by_key(|line| line[0].0) {
            let Some((_, from, least)) = line.iter().copied().min_by(|a, b| a.2.total_cmp(&b.2)) else {
                continue;
            };
            steps.extend(line.into_iter().filter(|(.., degree)| *degree > least).filter_map(
                |(place, to, _)| {
                    let change = to
                        .estimate(column::THROUGHPUT_GBPS)?
                        .change_from(from.estimate(column::THROUGHPUT_GBPS)?)?;
                    Some(Step { place, from, to, change })
                },
            ));
        }
        steps
    }

    /// The error says why a remedy that was tried is not advised.
    fn advice(&self, summary: &Summary, steps: &[Step<'_>]) -> Result<Finding, Option<Finding>> {
        let largest = |a: &&Step<'_>, b: &&Step<'_>| a.change.value.total_cmp(&b.change.value);
        let verdict = |step: &Step<'_>| Difference::among(step.change, steps.len()).verdict;
        let is_clear =
            |step: &Step<'_>, wanted| verdict(step) == wanted && step.change.value.abs() >= WORTHWHILE_PCT;
        let finding = |text, step: &Step<'_>| Finding::shown(text, step.place, &[column::THROUGHPUT_GBPS]);
        let Some(gain) = steps.iter().filter(|step| is_clear(step, Verdict::Higher)).max_by(largest) else {
            let best = steps.iter().max_by(largest).ok_or(None)?;
            let is_capped = |step: &Step<'_>| {
                matches!(
                    step.from.diagnosis.limit,
                    Some(Bottleneck::Offered | Bottleneck::Link | Bottleneck::Generator)
                )
            };
            let why = match verdict(best) {
                _ if steps.iter().all(is_capped) => {
                    format!("The link or the sender leaves no room for {} to help:", self.name)
                }
                _ if best.change.value < WORTHWHILE_PCT => {
                    format!("Here {} does not raise throughput: at best", self.name)
                }
                _ => format!("Whether {} helps takes more runs to tell from noise:", self.name),
            };
            return Err(Some(finding(format!("{why} {}.", self.told(summary, best)), best)));
        };
        let loss = steps.iter().filter(|step| is_clear(step, Verdict::Lower)).min_by(largest);
        let but =
            loss.map(|loss| format!(" It can also hurt: {}.", self.told(summary, loss))).unwrap_or_default();
        Ok(finding(
            format!("Consider {}: {}.{but} {}", self.name, self.told(summary, gain), self.price),
            gain,
        ))
    }

    fn told(&self, summary: &Summary, Step { from, to, change, .. }: &Step<'_>) -> String {
        let [old, new] =
            [from, to].map(|point| point.cells.get(self.factor).map(Value::to_string).unwrap_or_default());
        let [before, after] =
            [from, to].map(|point| figure(point.median(column::THROUGHPUT_GBPS).unwrap_or_default()));
        format!(
            "{}={new} in place of {old} takes throughput from {before} to {after} Gbps{}, by {}%{}",
            self.factor,
            at(&summary.label_without(
                to,
                &[self.factor, if summary.is_search() { column::RATE_GBPS } else { self.factor }]
            )),
            signed(change.value),
            within(change.interval(), tenths),
        )
    }
}
