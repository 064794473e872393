//! The papers' remedies, each advised only where this data shows it to help.

use iommu_lab_model::{Difference, Estimate, Verdict};
use iommu_lab_types::{IommuMode, Role, Value, column};
use itertools::Itertools;

use super::{Finding, HUGEPAGE_KERNEL, STOCK_KERNEL, gbps, is_limited_from_outside};
use crate::words::{at, figure, signed, tenths, within};
use crate::{Point, Summary};

/// A smaller gain is not worth a change of practice.
const WORTHWHILE_PCT: f64 = 2.0;

struct Remedy {
    name: &'static str,
    factor: &'static str,
    /// Says how far a value goes towards the remedy, or `None` if it is not one to compare.
    degree: fn(&Value) -> Option<f64>,
    /// What following the advice costs.
    price: &'static str,
    /// The bundled experiment that tries it.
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
        factor: column::LRO,
        degree: |on| on.as_bool().map(f64::from),
        price: "It gives up no protection, but merged packets cannot be forwarded or bridged.",
        experiment: Some("wall_lro"),
    },
    Remedy {
        name: "TSO",
        factor: column::TSO,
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
        degree: |kernel| match kernel.as_str()? {
            STOCK_KERNEL => Some(0.0),
            HUGEPAGE_KERNEL => Some(1.0),
            _ => None,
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
        degree: |mode| match mode.as_name()? {
            IommuMode::Strict => Some(0.0),
            IommuMode::Lazy => Some(1.0),
            IommuMode::Off | IommuMode::Passthrough => None,
        },
        price: "It gives up safety: until the next flush, the device can still reach memory that the kernel has taken back.",
        experiment: None,
    },
];

pub(super) struct Advice {
    pub recommended: Vec<Finding>,
    /// The remedies that were not tried, or not shown to help.
    pub open_questions: Vec<Finding>,
}

/// A point that goes further towards a remedy, against the one that goes least far and is otherwise the same.
struct Step<'a> {
    /// The index of `to` in the sweep.
    index: usize,
    from: &'a Point,
    to: &'a Point,
    /// The change in throughput, in percent.
    change: Estimate,
}

/// A point, with how far it goes towards a remedy.
struct Graded<'a> {
    index: usize,
    point: &'a Point,
    degree: f64,
}

/// What the steps show of a remedy.
enum Outcome {
    Helps(Finding),
    NotShown(Finding),
    NotTried,
}

pub(super) fn of(summary: &Summary) -> Advice {
    let mut advice = Advice { recommended: Vec::new(), open_questions: Vec::new() };
    let mut tried = Vec::new();
    for remedy in &REMEDIES {
        match remedy.judge(summary) {
            Outcome::Helps(finding) => advice.recommended.push(finding),
            Outcome::NotShown(finding) => advice.open_questions.push(finding),
            Outcome::NotTried => continue,
        }
        tried.push(remedy.name);
    }
    let untried = REMEDIES.iter().filter(|remedy| !tried.contains(&remedy.name));
    let untried =
        untried.filter_map(|remedy| Some(format!("{} (`{}`)", remedy.name, remedy.experiment?))).join(", ");
    // Each of those experiments is about a NIC.
    if !untried.is_empty() && !summary.sweep.points.iter().all(Point::is_of_a_disk) {
        advice.open_questions.push(Finding::plain(format!("These remedies were not compared here; `iommu-lab run` with the experiment beside each would tell: {untried}.")));
    }
    advice
}

impl Remedy {
    /// Returns the settings that a step changes: the remedy's factor, and the rate if that is searched.
    fn changed_settings(&self, summary: &Summary) -> Vec<&'static str> {
        if summary.context.is_search { vec![self.factor, column::RATE_GBPS] } else { vec![self.factor] }
    }

    fn steps<'a>(&self, summary: &'a Summary) -> Vec<Step<'a>> {
        let generators_factor = Role::Generator.key(self.factor);
        let mut free = self.changed_settings(summary);
        if self.factor == column::MTU {
            // The generator's MTU goes with the DUT's.
            free.push(&generators_factor);
        }
        let grade = |(index, point): (usize, &'a Point)| {
            Some(Graded { index, point, degree: (self.degree)(&point.setting(self.factor)?)? })
        };
        let translated = summary.comparable_points().into_iter().filter(|(_, point)| point.translates());
        let lines = translated.filter_map(grade).into_group_map_by(|graded| {
            (graded.point.source, summary.sweep.label_without(graded.point, &free))
        });
        let mut steps = Vec::new();
        for line in lines.into_values().sorted_by_key(|line| line[0].index) {
            let Some(least) = line.iter().min_by(|a, b| a.degree.total_cmp(&b.degree)) else { continue };
            for further in line.iter().filter(|graded| graded.degree > least.degree) {
                if let Some(change) = further.point.change_from(least.point, column::THROUGHPUT_GBPS) {
                    steps.push(Step { index: further.index, from: least.point, to: further.point, change });
                }
            }
        }
        steps
    }

    fn judge(&self, summary: &Summary) -> Outcome {
        let steps = self.steps(summary);
        let by_change = |a: &&Step<'_>, b: &&Step<'_>| a.change.value.total_cmp(&b.change.value);
        let Some(best) = steps.iter().max_by(by_change) else { return Outcome::NotTried };
        let clearly = |verdict: Verdict| {
            let worthwhile = steps.iter().filter(|step| step.change.value.abs() >= WORTHWHILE_PCT);
            let tests = steps.len();
            worthwhile.filter(move |step| Difference::among(step.change, tests).verdict == verdict)
        };
        let finding =
            |text, step: &Step<'_>| Finding::with_example(text, step.index, &[column::THROUGHPUT_GBPS]);
        if let Some(gain) = clearly(Verdict::Higher).max_by(by_change) {
            let mut text = format!("Consider {}: {}.", self.name, self.describe(summary, gain));
            if let Some(loss) = clearly(Verdict::Lower).min_by(by_change) {
                text += &format!(" It can also hurt: {}.", self.describe(summary, loss));
            }
            return Outcome::Helps(finding(format!("{text} {}", self.price), gain));
        }
        let cause = if steps.iter().all(|step| is_limited_from_outside(step.from)) {
            format!("The link or the sender leaves no room for {} to help:", self.name)
        } else if best.change.value < WORTHWHILE_PCT {
            format!("Here {} does not raise throughput: at best", self.name)
        } else {
            format!("Whether {} helps takes more runs to tell from noise:", self.name)
        };
        Outcome::NotShown(finding(format!("{cause} {}.", self.describe(summary, best)), best))
    }

    fn describe(&self, summary: &Summary, Step { from, to, change, .. }: &Step<'_>) -> String {
        let [old, new] = [from, to]
            .map(|point| point.setting(self.factor).map(|value| value.to_string()).unwrap_or_default());
        format!(
            "{}={new} in place of {old} takes throughput from {} to {} Gbps{}, by {}%{}",
            self.factor,
            figure(gbps(from)),
            figure(gbps(to)),
            at(&summary.sweep.label_without(to, &self.changed_settings(summary))),
            signed(change.value),
            within(change.interval(), tenths),
        )
    }
}
