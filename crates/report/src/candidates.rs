//! Hands a summary's points to the model.

use iommu_lab_model::{Candidate, Fit, FitError, Request};
use iommu_lab_types::{Gbps, MIB, PAGE_BYTES, Status, Value, column, did_you_mean};
use itertools::Itertools;

use crate::{Point, ReportError, Summary};

impl Summary {
    /// Fits the points that meet every `KEY=VALUE[,VALUE...]` of `filters`. The outer error is a fault
    /// in the arguments; the inner one says that the data supports no fit.
    pub fn fit(
        &self,
        filters: &[(String, String)],
        page_bytes: Option<f64>,
        request: Request,
    ) -> Result<Result<Fit, FitError>, ReportError> {
        // Twins are found first, since a filter such as iommu=strict would hide them. Without
        // translation the kernel's IOMMU code does not run, so another kernel's twin will do.
        let twins = self.baselines(&[]).into_iter().zip(self.baselines(&[column::KERNEL]));
        let mut chosen =
            self.points.iter().zip(twins.map(|(same, any)| same.or(any).map(|(_, gbps)| gbps))).collect_vec();
        for (key, wanted) in filters {
            self.check_filter(key, wanted, chosen.iter().map(|(point, _)| *point))?;
            chosen.retain(|(point, _)| meets(point, key, wanted));
        }
        let stated =
            chosen.iter().filter_map(|(point, _)| point.number(column::PAGE_BYTES)).dedup().at_most_one();
        let stated = stated.ok().filter(|bytes| bytes.is_none_or(|bytes| bytes > 0.0)).ok_or_else(|| {
            ReportError::Input(
                "`page_bytes` must be one positive number for all points; choose with --where".into(),
            )
        })?;
        let bytes = page_bytes.or(stated).unwrap_or(PAGE_BYTES);
        let is_filtered =
            |name: &&String| filters.iter().any(|(key, wanted)| key == *name && !wanted.contains(','));
        let labels = self.varying.iter().filter(|name| !is_filtered(name)).collect_vec();
        let candidates =
            chosen.iter().map(|(point, twin)| candidate(point, &labels, *twin, bytes)).collect_vec();

        // Only iommu-lab writes `m_source`, and it counts M per 4096 bytes.
        let ours =
            chosen.iter().any(|(point, _)| point.cells.contains_key(column::M_SOURCE)).then_some(PAGE_BYTES);
        Ok(iommu_lab_model::fit(&candidates, bytes, request).map(|mut fit| {
            if let Some(counted) = stated.or(ours).filter(|counted| *counted != bytes) {
                fit.warnings.push(format!("this data counts M per {counted} bytes, not per {bytes}, so the constants are scaled by the difference"));
            }
            if fit.l0_interval_ns.is_some() && chosen.iter().all(|(point, _)| point.boots <= 1) && chosen.iter().any(|(point, _)| point.boots == 1) {
                fit.warnings.push("each point comes from one boot, so the intervals leave out how boots differ; `boots = 3` spreads the runs over several".into());
            }
            fit
        }))
    }

    fn check_filter<'a>(
        &self,
        key: &str,
        wanted: &str,
        points: impl Iterator<Item = &'a Point> + Clone,
    ) -> Result<(), ReportError> {
        let known =
            self.settings.iter().map(String::as_str).chain([column::SOURCE, column::M_SOURCE]).collect_vec();
        let problem = if !known.contains(&key) {
            let hint = did_you_mean(key, &known).map_or_else(
                || format!("the settings are {}", known.join(", ")),
                |name| format!("did you mean `{name}`?"),
            );
            format!("no setting is called `{key}`; {hint}")
        } else if !points.clone().any(|point| meets(point, key, wanted)) {
            let values = points
                .filter_map(|point| cell(point, key))
                .map(|value| value.to_string())
                .unique()
                .join(", ");
            format!(
                "no point has that value; `{key}` is {}",
                if values.is_empty() { "empty" } else { &values }
            )
        } else {
            return Ok(());
        };
        Err(ReportError::Input(format!("--where {key}={wanted}: {problem}")))
    }
}

fn cell(point: &Point, key: &str) -> Option<Value> {
    if key == column::SOURCE { point.source.map(Value::text) } else { point.cells.get(key).cloned() }
}

fn meets(point: &Point, key: &str, wanted: &str) -> bool {
    let value = cell(point, key);
    wanted.split(',').chain([wanted]).map(str::trim).any(|wanted| match &value {
        None => wanted.is_empty(),
        Some(Value::Bool(on)) => Value::parse_switch(wanted) == Some(*on),
        Some(Value::Text(text)) => text.eq_ignore_ascii_case(wanted),
        Some(number) => wanted.parse().ok() == number.as_f64(),
    })
}

fn candidate(point: &Point, labels: &[&String], twin: Option<f64>, page_bytes: f64) -> Candidate {
    let label = point.describe(labels.iter().copied());
    let misses_from_mib = || Some(point.median(column::MISSES_PER_MIB)? * page_bytes / MIB);
    let link = point.number(column::LINK_GBPS).map(Gbps);
    let mtu = [column::MTU, column::GENERATOR_MTU]
        .into_iter()
        .filter_map(|name| point.number(name))
        .reduce(f64::min);
    let apparatus = ["cpu", "nic", column::M_SOURCE, column::KERNEL]
        .into_iter()
        .filter_map(|name| Some((name.to_owned(), point.cells.get(name)?.clone())));
    Candidate {
        apparatus: apparatus.collect(),
        label: if label.is_empty() { "-".into() } else { label },
        source: point.source,
        fault: (point.status != Status::Ok)
            .then(|| format!("{}: {}", point.status, point.reason.as_deref().unwrap_or_default()))
            .or((point.number(column::BULK_FLOWS) == Some(0.0))
                .then(|| "one request at a time, so the round trip sets the throughput".into())),
        iommu: point.iommu(),
        direction: point.cells.get(column::DIRECTION).and_then(Value::as_name),
        throughput: point.median(column::THROUGHPUT_GBPS).map(Gbps),
        mem_reads_per_page: point.median(column::MEM_READS_PER_PAGE),
        iotlb_misses_per_page: point.median(column::MISSES_PER_PAGE).or_else(misses_from_mib),
        link_goodput: link.zip(mtu).map(|(link, mtu)| link.tcp_goodput(mtu)),
        offered: point
            .number(column::OFFERED_GBPS)
            .or(point.number(column::RATE_GBPS))
            .filter(|gbps| *gbps > 0.0)
            .map(Gbps),
        untranslated: twin.map(Gbps),
        bottleneck: point.bottleneck().and_then(|name| name.parse().ok()),
        is_tool_limited: point.is_flagged(column::TOOL_LIMITED),
        cpu_pct: point.median(column::CPU_PCT),
        cpu_max_core_pct: point.median(column::CPU_MAX_CORE_PCT),
    }
}
