//! The papers' remedies, each advised only where this data shows it to lower the IOMMU's cost.

use iommu_lab_model::{Difference, Estimate, Verdict};
use iommu_lab_types::{Bottleneck, Direction, IommuMode, Role, Value, column};
use itertools::Itertools;

use super::{Finding, HUGEPAGE_KERNEL, STOCK_KERNEL, gbps, is_limited_from_outside};
use crate::summary::baseline;
use crate::words::{at, figure, signed, tenths, within};
use crate::{Point, Result, Summary};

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
    /// Whether it could help this point, which does not have it yet.
    is_open_to: fn(&Point) -> bool,
    /// Whether it changes nothing but translation. The others also save work that has nothing to do with the IOMMU.
    is_of_the_iommu: bool,
}

fn uses_the_kernels_network(point: &Point) -> bool {
    !point.is_forwarding() && !point.is_of_a_disk()
}

fn moves_data(point: &Point, direction: Direction) -> bool {
    uses_the_kernels_network(point)
        && [direction, Direction::Both].contains(&point.named(column::DIRECTION).unwrap_or(Direction::Rx))
}

fn is_on(point: &Point, offload: &str) -> bool {
    point.setting(offload) == Some(Value::Bool(true))
}

const HUGEPAGE_PRICE: &str = "It weakens security: the NIC can reach a whole 2 MiB page, with other packets' data, for as long as any part of it is in use.";
const REMEDIES: [Remedy; 7] = [
    Remedy {
        name: "a larger MTU",
        factor: column::MTU,
        // Nobody runs below Ethernet's own, so a gain from there would be no advice.
        degree: |mtu| mtu.as_f64().filter(|mtu| *mtu >= 1500.0),
        price: "No loss of security, but every hop must carry that MTU.",
        experiment: Some("mtu_sweep"),
        is_open_to: |point| {
            uses_the_kernels_network(point) && point.number(column::MTU).is_none_or(|mtu| mtu < 9000.0)
        },
        is_of_the_iommu: false,
    },
    Remedy {
        name: "LRO",
        factor: column::LRO,
        degree: |on| on.as_bool().map(f64::from),
        price: "No loss of security, but merged packets cannot be forwarded or bridged.",
        experiment: Some("wall_lro"),
        is_open_to: |point| moves_data(point, Direction::Rx) && !is_on(point, column::LRO),
        is_of_the_iommu: false,
    },
    Remedy {
        name: "TSO",
        factor: column::TSO,
        degree: |on| on.as_bool().map(f64::from),
        price: "No loss of security; it helps only what the host sends.",
        experiment: Some("wall_tso"),
        is_open_to: |point| moves_data(point, Direction::Tx) && !is_on(point, column::TSO),
        is_of_the_iommu: false,
    },
    Remedy {
        name: "a smaller ring",
        factor: column::RX_RING,
        degree: |size| Some(-size.as_f64()?),
        price: "No loss of security, but it absorbs only shorter bursts.",
        experiment: Some("fands_rings"),
        is_open_to: |point| {
            moves_data(point, Direction::Rx) && point.number(column::RX_RING).is_none_or(|size| size > 256.0)
        },
        is_of_the_iommu: false,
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
        is_open_to: |point| {
            moves_data(point, Direction::Rx) && point.text(column::KERNEL) != Some(HUGEPAGE_KERNEL)
        },
        is_of_the_iommu: true,
    },
    Remedy {
        name: "mapping hugepages",
        factor: column::MAPPING_KIB,
        degree: Value::as_f64,
        price: HUGEPAGE_PRICE,
        experiment: Some("wall_dpdk"),
        is_open_to: |point| point.is_forwarding() && point.number(column::MAPPING_KIB) == Some(4.0),
        is_of_the_iommu: true,
    },
    Remedy {
        name: "lazy invalidation",
        factor: column::IOMMU,
        degree: |mode| match mode.as_name()? {
            IommuMode::Strict => Some(0.0),
            IommuMode::Lazy => Some(1.0),
            IommuMode::Off | IommuMode::Passthrough => None,
        },
        price: "It weakens security: the device can reach freed buffers until the next IOTLB flush.",
        experiment: None,
        is_open_to: |point| point.iommu() == Some(IommuMode::Strict),
        is_of_the_iommu: true,
    },
];

pub(super) struct Advice {
    /// The largest gain is first.
    pub recommended: Vec<Finding>,
    /// The remedies that were not tried, or not shown to help.
    pub open_questions: Vec<Finding>,
}

/// A point that goes further towards a remedy, against the one that goes least far and is otherwise the same.
struct Step<'a> {
    /// The index of `to` in the sweep.
    index: usize,
    from_index: usize,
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
    Helps { finding: Finding, gain_pct: f64 },
    NotShown(Finding),
    NotTried,
}

/// What the remedies are judged by.
struct Evidence<'a> {
    summary: &'a Summary,
    /// For each point, the index of its twin without translation.
    twins: Vec<Option<usize>>,
    published: Option<&'a Summary>,
}

impl Evidence<'_> {
    /// Returns a point's throughput against its twin's, in percent.
    fn change_from_twin(&self, index: usize) -> Option<Estimate> {
        let points = &self.summary.sweep.points;
        points[index].change_from(&points[self.twins[index]?], column::THROUGHPUT_GBPS)
    }

    /// Whether translation is shown to slow this point down.
    fn is_slowed(&self, index: usize) -> bool {
        match self.change_from_twin(index) {
            Some(change) => {
                change.value <= -WORTHWHILE_PCT && Difference::among(change, 1).verdict == Verdict::Lower
            }
            None => self.summary.sweep.points[index].diagnosis.limit == Some(Bottleneck::Translation),
        }
    }

    /// Whether a step's gain comes from a smaller slowdown. If the IOMMU off gains as much, it does not.
    fn lowers_the_cost(&self, step: &Step<'_>) -> bool {
        let shrinks = match [step.from_index, step.index].map(|index| self.change_from_twin(index)) {
            [Some(before), Some(after)] => after.value - before.value >= WORTHWHILE_PCT,
            _ => step.from.diagnosis.limit == Some(Bottleneck::Translation),
        };
        shrinks && self.is_slowed(step.from_index)
    }

    /// Returns the paper's best gain from the same step, if it has that step and gained nothing worthwhile.
    fn contradiction(&self, remedy: &Remedy, ours: &Step<'_>) -> Option<f64> {
        let key = &self.summary.sweep.key;
        let is_same = |theirs: &Step<'_>| {
            theirs.from.agrees_with(ours.from, key) && theirs.to.agrees_with(ours.to, key)
        };
        let gains = remedy.steps(self.published?).into_iter().filter(is_same).map(|step| step.change.value);
        gains.reduce(f64::max).filter(|gain| *gain < WORTHWHILE_PCT)
    }
}

pub(super) fn for_an_emulator() -> Advice {
    let text = "Emulated throughput supports no advice; that takes a run on hardware.";
    Advice { recommended: Vec::new(), open_questions: vec![Finding::plain(column::THROUGHPUT_GBPS, text)] }
}

pub(super) fn of(summary: &Summary, published: Option<&Summary>) -> Result<Advice> {
    let evidence =
        Evidence { summary, twins: baseline::untranslated_twins_of_any_kernel(&summary.sweep)?, published };
    let mut advice = Advice { recommended: Vec::new(), open_questions: Vec::new() };
    let mut tried = Vec::new();
    let mut helpful = Vec::new();
    for remedy in &REMEDIES {
        match remedy.judge(&evidence) {
            Outcome::Helps { finding, gain_pct } => helpful.push((gain_pct, finding)),
            Outcome::NotShown(finding) => advice.open_questions.push(finding),
            Outcome::NotTried => continue,
        }
        tried.push(remedy.name);
    }
    helpful.sort_by(|a, b| b.0.total_cmp(&a.0));
    advice.recommended.extend(helpful.into_iter().map(|(_, finding)| finding));
    let slowed = summary.sweep.ok_points().filter(|(index, _)| evidence.is_slowed(*index)).collect_vec();
    let could_help = |remedy: &&Remedy| {
        !tried.contains(&remedy.name) && slowed.iter().any(|(_, point)| (remedy.is_open_to)(point))
    };
    let untried = REMEDIES.iter().filter(could_help);
    let untried =
        untried.filter_map(|remedy| Some(format!("{} (`{}`)", remedy.name, remedy.experiment?))).join(", ");
    if !untried.is_empty() {
        let text = format!(
            "These remedies were not compared here; `iommu-lab run` with the experiment beside each would tell: {untried}."
        );
        advice.open_questions.push(Finding::plain(column::THROUGHPUT_GBPS, text));
    }
    Ok(advice)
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
                    steps.push(Step {
                        index: further.index,
                        from_index: least.index,
                        from: least.point,
                        to: further.point,
                        change,
                    });
                }
            }
        }
        steps
    }

    fn judge(&self, evidence: &Evidence<'_>) -> Outcome {
        let summary = evidence.summary;
        let steps = self.steps(summary);
        let by_change = |a: &&Step<'_>, b: &&Step<'_>| a.change.value.total_cmp(&b.change.value);
        let Some(best) = steps.iter().max_by(by_change) else { return Outcome::NotTried };
        let clearly = |verdict: Verdict| {
            let worthwhile = steps.iter().filter(|step| step.change.value.abs() >= WORTHWHILE_PCT);
            let tests = steps.len();
            worthwhile.filter(move |step| Difference::among(step.change, tests).verdict == verdict)
        };
        let finding = |text, step: &Step<'_>| Finding::at(column::THROUGHPUT_GBPS, text, step.index);
        let is_the_iommus = |step: &&Step<'_>| self.is_of_the_iommu || evidence.lowers_the_cost(step);
        if let Some(gain) = clearly(Verdict::Higher).filter(is_the_iommus).max_by(by_change) {
            if let Some(published_pct) = evidence.contradiction(self, gain) {
                let text = format!(
                    "Whether {} helps is in doubt: the paper measured {}% for the same step, although here {}.",
                    self.name,
                    signed(published_pct),
                    self.describe(summary, gain)
                );
                return Outcome::NotShown(finding(text, gain));
            }
            let mut text = format!("Consider {}: {}.", self.name, self.describe(summary, gain));
            if let Some(loss) = clearly(Verdict::Lower).min_by(by_change) {
                text += &format!(" It can also hurt: {}.", self.describe(summary, loss));
            }
            return Outcome::Helps {
                finding: finding(format!("{text} {}", self.price), gain),
                gain_pct: gain.change.value,
            };
        }
        let cause = if clearly(Verdict::Higher).next().is_some() {
            format!("Nothing shows that the gain from {} is the IOMMU's:", self.name)
        } else if steps.iter().all(|step| is_limited_from_outside(step.from)) {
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
