//! The whole cost of each mode or setting: in throughput, in CPU at equal work, in tail latency and in misses.

use iommu_lab_types::{Source, column};
use itertools::{Itertools, chain};

use super::contrast::Contrast;
use super::effect::Effect;
use super::{Finding, IOMMU_COUNTS, exposure, levels, over_time, walls};
use crate::summary::Sweep;
use crate::words::noun;
use crate::{Result, Summary};

/// For each kind of cost, the metrics that can show it. The first that the points have is taken.
pub(super) const WORK: [&str; 3] = [column::REQUESTS_PER_S, column::THROUGHPUT_GBPS, column::PACKETS_PER_S];
pub(super) const CPU: [&str; 3] =
    [column::CPU_PER_REQUEST_US, column::CPU_CORES_PER_100_GBPS, column::CPU_PCT_PER_100_GBPS];
pub(super) const TAIL_LATENCY: [&str; 2] = [column::LATENCY_P99_US, column::LATENCY_P999_US];
pub(super) const LATENCY: [&str; 4] =
    [column::LATENCY_P99_US, column::LATENCY_P999_US, column::LATENCY_P50_US, column::LATENCY_MEAN_US];

pub(super) struct Costs<'a> {
    pub summary: &'a Summary,
    /// Each mode against no translation.
    pub modes: Contrast<'a>,
    /// The points against the baseline that the experiment or the user chose.
    pub chosen: Option<Contrast<'a>>,
    /// The same for the points without translation.
    controls: Option<Contrast<'a>>,
    /// The part of `modes` at that baseline, or all of it if none is chosen.
    pub modes_at_baseline: Contrast<'a>,
}

pub(super) fn first_of(sweep: &Sweep, metrics: &[&'static str]) -> Option<&'static str> {
    // Beside bulk flows, the requests are only a probe, and the flows are the work.
    let is_probe = |metric: &str| {
        metric == column::REQUESTS_PER_S
            && sweep
                .ok_points()
                .any(|(_, point)| point.number(column::BULK_FLOWS).is_some_and(|flows| flows > 0.0))
    };
    metrics.iter().copied().find(|metric| sweep.has_metric(metric) && !is_probe(metric))
}

impl<'a> Costs<'a> {
    pub fn of(summary: &'a Summary) -> Result<Self> {
        let modes = Contrast::of_modes(&summary.sweep)?;
        let chosen = Contrast::of_question(summary)?;
        let modes_at_baseline =
            chosen.as_ref().map_or_else(|| modes.clone(), |chosen| modes.at_baselines_of(chosen));
        Ok(Self { summary, modes, chosen, controls: Contrast::of_controls(summary)?, modes_at_baseline })
    }

    pub fn main(&self) -> &Contrast<'a> {
        self.chosen.as_ref().unwrap_or(&self.modes)
    }

    /// Returns the main metric, and then one for each other kind of cost.
    fn metrics(&self) -> Vec<&'a str> {
        let main = self.summary.main_metric();
        let other_than_main = |kind: &[&'static str]| {
            if kind.contains(&main) { None } else { first_of(&self.summary.sweep, kind) }
        };
        // One percentile can grow while the others stay, so the first that differs is taken.
        let latency =
            LATENCY.into_iter().find(|metric| *metric != main && self.clear_effect(metric).is_some());
        [Some(main), other_than_main(&WORK), other_than_main(&CPU), latency, other_than_main(&IOMMU_COUNTS)]
            .into_iter()
            .flatten()
            .collect()
    }

    /// Says that what is compared also changes the work done without translation, if it does.
    pub fn side_effect(&self) -> Option<Finding> {
        let effect = Effect::of(self.controls.as_ref()?, first_of(&self.summary.sweep, &WORK)?)?;
        let mut finding = (effect.stands_out() && effect.is_sizeable()).then(|| effect.overview())?;
        finding.text += " Nothing is translated there, so that change is not the IOMMU's.";
        Some(finding)
    }

    /// Returns the effect on a metric if it is beyond noise: of what was asked about, or else of the modes.
    pub fn clear_effect<'s>(&'s self, metric: &'s str) -> Option<Effect<'s>> {
        let mut effects = [self.main(), &self.modes_at_baseline]
            .into_iter()
            .filter_map(|contrast| Effect::of(contrast, metric));
        effects.find(Effect::stands_out)
    }

    /// Returns a finding on the main metric, and one on each other that differs beyond noise. Where `headline` has said
    /// one already, its detail takes its place.
    pub fn of_each_metric(&self, headline: &str) -> Vec<Finding> {
        let Summary { sweep, context, .. } = self.summary;
        let main = self.summary.main_metric();
        let candidates = |metric: &str| -> Vec<Finding> {
            let levels = || chain!(levels::finding(sweep, metric), levels::highest(sweep, metric));
            if context.question.is_over_time()
                && let Some(course) = over_time::finding(sweep, metric)
            {
                return chain!([course], levels()).collect();
            }
            match (Effect::of(self.main(), metric), self.clear_effect(metric)) {
                _ if metric == column::THROUGHPUT_GBPS && context.is_search => walls::shifts(self),
                // The headline names every point then, and a range would leave out those that have no end.
                _ if metric == column::EXPOSURE_US && exposure::findings(sweep).is_some() => Vec::new(),
                (Some(effect), _) if metric == main => effect.details(),
                (_, Some(effect)) => chain!([effect.overview()], effect.details()).collect(),
                _ if IOMMU_COUNTS.contains(&metric) => levels().collect(),
                // Across offered rates, the throughput only follows the rate.
                _ if metric == main && !walls::are_asked_about(self.summary) => levels().collect(),
                _ => Vec::new(),
            }
        };
        // The headline may have left out the baseline, and begun the rest with a capital.
        let headline = headline.to_lowercase();
        let is_new = |finding: &Finding| {
            let clause =
                finding.text.split_once(&noun(&finding.metric)).map_or(&*finding.text, |(_, rest)| rest);
            !headline.contains(&clause.to_lowercase())
        };
        let finding = |metric| candidates(metric).into_iter().find(is_new);
        let mut findings = self.metrics().into_iter().filter_map(finding).collect_vec();
        if self.main().arms.is_empty() && !context.question.is_over_time() && !context.is_search {
            findings.push(why_no_cost_is_known(sweep));
        }
        findings
    }

    /// Returns the findings on each mode and each chosen value, with their intervals.
    pub fn of_each_arm(&self) -> Vec<Finding> {
        let main = self.summary.main_metric();
        let mut findings = walls::shifts(self);
        // A search tries other rates for each mode, so few of its points have a twin.
        let is_compared =
            |metric: &&str| !self.summary.context.is_search || *metric != column::THROUGHPUT_GBPS;
        for metric in self.metrics().into_iter().filter(is_compared) {
            let effects =
                chain!(&self.chosen, [&self.modes]).filter_map(|contrast| Effect::of(contrast, metric));
            let is_told =
                |effect: &Effect<'_>| metric == main || WORK.contains(&metric) || effect.stands_out();
            findings.extend(effects.filter(is_told).flat_map(|effect| effect.details()));
        }
        findings
    }
}

/// Says what keeps a point without translation from being the baseline that it seems.
pub(super) fn baseline_caveats(Summary { sweep, context, .. }: &Summary) -> Vec<Finding> {
    let mut caveats = Vec::new();
    if !sweep.ok_points().any(|(_, point)| point.is_untranslated() && point.source != Some(Source::Emulated))
    {
        return caveats;
    }
    if context.hypervisor.is_some() {
        caveats.push(Finding::plain(column::THROUGHPUT_GBPS, "The hypervisor still translates the device's DMA with iommu=off or passthrough, so these figures show only what the guest's virtual IOMMU adds, and not the whole cost of translation."));
    }
    if context.has_bounce_buffers {
        caveats.push(Finding::plain(column::THROUGHPUT_GBPS, "The DUT copies DMA through bounce buffers (swiotlb). That slows the baseline too, and can hide what the IOMMU costs."));
    }
    caveats
}

fn why_no_cost_is_known(sweep: &Sweep) -> Finding {
    let has_both_kinds = sweep.ok_points().any(|(_, point)| point.is_untranslated())
        && sweep.ok_points().any(|(_, point)| point.translates());
    let cause = if has_both_kinds {
        "no point was also run with the IOMMU off or in passthrough, and otherwise the same"
    } else {
        "that takes the same points with and without translation, as `--set iommu=off,lazy,strict` gives"
    };
    Finding::plain(column::THROUGHPUT_DROP_PCT, format!("This does not show what the IOMMU costs: {cause}."))
}
