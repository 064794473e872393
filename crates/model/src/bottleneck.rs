//! What held a point back, and what shows it.

use iommu_lab_types::{Bottleneck, Gbps, Source, significant};

use crate::candidate::{FOREIGN_LOAD, NEAR};
use crate::cpu_load::Saturation;
use crate::{Candidate, Estimate};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Diagnosis {
    /// This is `None` where the figures do not tell.
    pub limit: Option<Bottleneck>,
    pub evidence: String,
}

impl Candidate {
    /// Returns the bottleneck that the source states, or else the first limit that the figures show to be reached.
    pub fn diagnose(&self) -> Diagnosis {
        use Bottleneck::{Cpu, Generator, Link, Offered, Translation};
        if let Some(limit) = self.bottleneck {
            let stated = if self.source == Some(Source::Simulated) {
                "the simulator's lowest limit"
            } else {
                "as stated"
            };
            return Diagnosis {
                limit: Some(limit),
                evidence: self.evidence_for(limit).unwrap_or(stated.into()),
            };
        }
        let shown = |limit| Some(Diagnosis { limit: Some(limit), evidence: self.evidence_for(limit)? });
        let found = [Offered, Link, Cpu, Generator, Translation].into_iter().find_map(shown);
        found.unwrap_or_else(|| Diagnosis { limit: None, evidence: self.why_unknown() })
    }

    /// Describes the figures that show a limit to be reached, if any do.
    pub(crate) fn evidence_for(&self, limit: Bottleneck) -> Option<String> {
        let gbps = self.throughput?;
        let reaches = |rate: Option<Gbps>, name: &str| {
            let rate = rate.filter(|rate| rate.0 > 0.0 && gbps.0 >= rate.0 * NEAR)?;
            Some(format!("{:.1}% of {name}, {} Gbps", 100.0 * gbps.0 / rate.0, significant(rate.0, 4)))
        };
        match limit {
            Bottleneck::Offered => reaches(self.requested.or(self.offered), "the offered rate"),
            Bottleneck::Link => reaches(self.link_goodput, "the link's goodput"),
            Bottleneck::Cpu => self.busy_cpu(),
            Bottleneck::Generator => self.busy_generator(gbps),
            Bottleneck::Translation => self.slow_translation(gbps),
            Bottleneck::Pcie | Bottleneck::Loss | Bottleneck::Disk | Bottleneck::Invalidation => None,
        }
    }

    fn busy_cpu(&self) -> Option<String> {
        let saturation = if self.is_polling { None } else { self.dut.saturation() };
        match saturation {
            Some(Saturation::AllCores { mean_pct }) => {
                Some(format!("the cores in use are {mean_pct:.0}% busy"))
            }
            Some(Saturation::SomeCores { busiest_pct }) => {
                Some(format!("the busiest core is {busiest_pct:.0}% busy"))
            }
            None => self.dut.is_tool_limited.then(|| "the traffic tool filled a core of the DUT".into()),
        }
    }

    fn busy_generator(&self, gbps: Gbps) -> Option<String> {
        // The generator is not the limit if it sent more than arrived, or sent more to the twin.
        let can_do_more =
            [self.sent, self.untranslated].into_iter().flatten().any(|rate| gbps.0 < rate.0 * NEAR);
        let short = self.sent.zip(self.requested).filter(|(sent, requested)| sent.0 < requested.0 * NEAR);
        let short = short.map(|(sent, requested)| {
            format!("the sender gave {} of the {} Gbps asked for", significant(sent.0, 4), requested.0)
        });
        let full = self.generator.saturation().map(|saturation| match saturation {
            Saturation::AllCores { mean_pct } => format!("the generator's cores are {mean_pct:.0}% busy"),
            Saturation::SomeCores { busiest_pct } => {
                format!("the generator's busiest core is {busiest_pct:.0}% busy")
            }
        });
        let tool = self.generator.is_tool_limited.then(|| "the traffic tool filled a core".into());
        if can_do_more { None } else { short.or(full).or(tool) }
    }

    fn slow_translation(&self, gbps: Gbps) -> Option<String> {
        let twin = self.untranslated?;
        let is_trustworthy =
            self.source != Some(Source::Emulated) && self.unusable_reason.is_none() && !self.has_foreign_load;
        let is_slower = self.translates() && gbps.0 < twin.0 * NEAR;
        if !is_trustworthy || !is_slower || self.is_noisy() {
            return None;
        }
        let counts = self.mem_reads_per_page.map(|m| format!(", at M = {}", significant(m, 3)));
        let has_counts = counts.is_some() || self.iotlb_misses_per_page.is_some();
        let busiest = if self.is_polling { None } else { self.dut.describe_busiest() };
        let cpu = match busiest {
            Some(load) => load,
            None if has_counts => "no core's load is known".into(),
            None => return None,
        };
        let lost = 100.0 * (1.0 - gbps.0 / twin.0);
        let place = if self.is_guest { " in the guest" } else { "" };
        Some(format!("{lost:.1}% below {}{place}{}; {cpu}", self.twin_name(), counts.unwrap_or_default()))
    }

    /// Whether its interval allows both no loss against its twin and one that would count.
    fn is_noisy(&self) -> bool {
        let interval = self.change_from_twin.and_then(Estimate::interval);
        interval.is_some_and(|[low, high]| high >= 0.0 && low < 100.0 * (NEAR - 1.0))
    }

    fn translates(&self) -> bool {
        self.iommu.is_some_and(|mode| mode.translates()) || self.uses_vfio
    }

    /// Says why no bottleneck can be named.
    fn why_unknown(&self) -> String {
        let gbps = self.throughput.unwrap_or_default();
        let twin = self.twin_name();
        let is_untranslated = self.iommu.is_some() && !self.translates();
        match (&self.unusable_reason, self.untranslated) {
            (Some(reason), _) => reason.clone(),
            _ if self.source == Some(Source::Emulated) => "the device is software, and no other limit is reached".into(),
            _ if self.has_foreign_load => FOREIGN_LOAD.into(),
            _ if self.is_guest && is_untranslated => {
                "no known limit is reached; the hypervisor still translates, and that may be the limit".into()
            }
            _ if is_untranslated => "nothing is translated, and no known limit is reached".into(),
            _ if self.is_noisy() => format!("no known limit is reached, and its runs spread too widely to tell it from {twin}"),
            (_, Some(rate)) if self.is_guest && gbps.0 >= rate.0 * NEAR => {
                format!("not the guest's translation: {twin} is no more than 3% faster; the hypervisor translates for both")
            }
            (_, Some(rate)) if gbps.0 >= rate.0 * NEAR => format!("not translation: {twin} is no more than 3% faster"),
            (_, Some(_)) => format!("slower than {twin}, but with neither counts nor the cores' load to say why"),
            (_, None) => "no known limit is reached; the same point with iommu=off would show whether it is translation".into(),
        }
    }
}
