//! A run or a CSV in the simulator's terms.

use anyhow::Result;
use iommu_lab_analysis::Point;
use iommu_lab_counters::MSource;
use iommu_lab_sim::calibration::Observation;
use iommu_lab_sim::{CALIBRATED_TUNING, MODELLED, Scenario};
use iommu_lab_types::{Metrics, PAGE_BYTES, RxMapping, Settings, Source, Value, column};
use itertools::{Itertools, chain};

use crate::base::error::bad_input;
use crate::base::ui;
use crate::commands::results::Results;
use crate::host::cpu_list;

/// Where a run only read these from its DUT, they become the machine's defaults.
const AS_FOUND: [&str; 7] =
    [column::MTU, column::RX_RING, column::TX_RING, column::LRO, column::GRO, column::TSO, column::PAUSE];
const FIGURES: [&str; 5] = [
    column::THROUGHPUT_GBPS,
    column::REQUESTS_PER_S,
    column::MISSES_PER_MIB,
    column::CPU_BUSY_CORES,
    column::DROP_PCT,
];
/// Linux's name for each driver that is modelled, and the simulator's.
const DRIVERS: [(&str, &str); 3] = [("mlx5_core", "mlx5"), ("ice", "ice"), ("mlx4_en", "mlx4")];
const STOCK: &str = "stock";

pub struct Data {
    pub title: String,
    pub source: Option<Source>,
    pub points: Vec<Observation>,
    /// The machine's values that the data gives outright, as `section.key`.
    pub stated: Vec<(&'static str, Value)>,
    pub defaults: Settings,
    pub most_cores: u32,
    pub largest_mtu: u32,
}

impl Data {
    pub fn of(results: &Results) -> Result<Self> {
        let sweep = &results.summary.sweep;
        let has_work = |point: &&Point| {
            [column::THROUGHPUT_GBPS, column::REQUESTS_PER_S]
                .iter()
                .any(|metric| point.median(metric).is_some_and(|figure| figure > 0.0))
        };
        let points = sweep.ok_points().map(|(_, point)| point).filter(has_work).collect_vec();
        if points.len() < sweep.points.len() {
            ui::warn(format_args!(
                "{} of {} points have no throughput above zero, and are left out",
                sweep.points.len() - points.len(),
                sweep.points.len()
            ));
        }
        let sources = points.iter().map(|point| point.source).unique().collect_vec();
        if sources.contains(&Some(Source::Emulated)) {
            return Err(bad_input(
                "these figures are emulated, so their throughput is the emulator's and no machine's; calibrate on hardware. sim:qemu is the guests' model",
            ));
        } else if sources.len() > 1 {
            return Err(bad_input("the points have several sources; keep one with --where source=NAME"));
        } else if points.iter().any(|point| point.iommu().is_none()) {
            return Err(bad_input(
                "some points do not state the IOMMU's mode; add a column `iommu` with off, passthrough, lazy or strict, or name yours with --column iommu=NAME",
            ));
        }
        let (points, doubtful): (Vec<&Point>, Vec<&Point>) =
            points.into_iter().partition(|point| !point.is_held_back_by_the_test());
        if !doubtful.is_empty() {
            ui::warn(format_args!(
                "{} points are left out, since the generator or the traffic tool held them back",
                doubtful.len()
            ));
        }
        let values_of = |key: &str| {
            points
                .iter()
                .map(|point| point.setting(key))
                .unique_by(|value| value.as_ref().map(Value::to_string))
                .collect_vec()
        };
        let agreed = |key: &str| values_of(key).into_iter().flatten().exactly_one().ok();
        let is_modelled = |key: &str| {
            (MODELLED.contains(&key) && !CALIBRATED_TUNING.contains(&key)) || key == column::PROTOCOL
        };
        if let Some(key) =
            sweep.varying.iter().find(|key| !is_modelled(key) && values_of(key).iter().flatten().count() > 1)
        {
            return Err(bad_input(format!(
                "the points differ in `{key}`, which one simulated machine cannot; keep one value with --where {key}=VALUE"
            )));
        }
        let kernels = values_of(column::KERNEL).into_iter().flatten().map(|name| name.to_string());
        let as_stock = kernels.filter(|name| name == STOCK || !Scenario::has_kernel(name)).collect_vec();
        match &as_stock[..] {
            [_, _, ..] => {
                return Err(bad_input(format!(
                    "the simulator cannot tell the kernels {} apart; keep one with --where kernel=NAME",
                    as_stock.join(" and ")
                )));
            }
            [name] if name != STOCK => {
                ui::note(format_args!("kernel={name} becomes this machine's kernel=stock"))
            }
            _ => {}
        }

        let is_chosen = |key: &str| sweep.key.iter().any(|name| name == key);
        let unchosen = AS_FOUND.into_iter().filter(|key| !is_chosen(key));
        let mut defaults: Settings = chain!(CALIBRATED_TUNING, unchosen)
            .filter_map(|key| Some((key.to_owned(), agreed(key)?)))
            .collect();
        let mut stated = stated_by_rows(&points);
        for (key, value) in stated_by_the_dut(results) {
            if key == "cpu.cores" {
                defaults.insert(column::CORES.into(), value.clone());
            }
            stated.push((key, value));
        }
        let largest = |key: &str| {
            points.iter().filter_map(|point| point.setting(key)?.as_u32()).max().unwrap_or_default()
        };
        let observation = |point: &&Point| {
            let keys = MODELLED.into_iter().chain([column::PROTOCOL]).filter(|key| is_modelled(key));
            let mut settings: Settings =
                keys.filter_map(|key| Some((key.to_owned(), point.setting(key)?))).collect();
            if settings.get(column::KERNEL).is_some_and(|name| as_stock.contains(&name.to_string())) {
                settings.insert(column::KERNEL.into(), Value::text(STOCK));
            }
            // Queues that only follow the cores are the simulator's default, which leaves the driver's idle rings in place.
            if settings.get(column::QUEUES) == settings.get(column::CORES)
                && !(results.folder.is_some() && is_chosen(column::QUEUES))
            {
                settings.shift_remove(column::QUEUES);
            }
            Observation { settings, figures: figures_of(point) }
        };
        Ok(Self {
            title: results.origin.title.clone(),
            source: sources.into_iter().next().flatten(),
            points: points.iter().map(observation).collect(),
            stated,
            defaults,
            most_cores: largest(column::CORES),
            largest_mtu: largest(column::MTU),
        })
    }
}

fn figures_of(point: &Point) -> Metrics {
    let is_trusted = point.text(column::M_SOURCE) != Some(&MSource::HardwareReadsUnvalidated.to_string());
    let m = point.median(column::MEM_READS_PER_PAGE).filter(|_| is_trusted);
    let m =
        m.map(|m| (column::MEM_READS_PER_PAGE, m * PAGE_BYTES / point.page_bytes().unwrap_or(PAGE_BYTES)));
    let figures = FIGURES.into_iter().filter_map(|metric| Some((metric, point.median(metric)?))).chain(m);
    figures
        .filter(|(_, figure)| figure.is_finite() && *figure >= 0.0)
        .map(|(metric, figure)| (metric.to_owned(), figure))
        .collect()
}

fn stated_by_rows(points: &[&Point]) -> Vec<(&'static str, Value)> {
    let link = points.iter().filter_map(|point| point.number(column::LINK_GBPS)).all_equal_value().ok();
    let keeps_pages = points
        .iter()
        .filter_map(|point| point.named::<RxMapping>(column::RX_MAPPING))
        .map(|mapping| mapping == RxMapping::Kept);
    let has_hint = points
        .iter()
        .filter_map(|point| point.setting(column::INVALIDATION_HINT)?.to_string().parse::<bool>().ok());
    let stated = [
        ("nic.link_gbps", link.map(Value::number)),
        ("kernel.recycles_mappings", { keeps_pages }.all_equal_value().ok().map(Value::Bool)),
        ("kernel.invalidation_hint", { has_hint }.all_equal_value().ok().map(Value::Bool)),
    ];
    stated.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

fn stated_by_the_dut(results: &Results) -> Vec<(&'static str, Value)> {
    let Some(facts) = results.folder.as_ref().and_then(|folder| folder.manifest.hosts.get("dut")) else {
        return Vec::new();
    };
    let cpus = facts.get("cpus_online").map(|list| cpu_list(list).len() as u32).filter(|count| *count > 0);
    let driver = facts.get("driver").and_then(|found| {
        let name = found.split_whitespace().next().unwrap_or_default();
        let modelled = DRIVERS.iter().find(|(linux, _)| *linux == name);
        if modelled.is_none() {
            ui::warn(format_args!(
                "the simulator has no model of the driver {name}, and lays out buffers as the base's does"
            ));
        }
        modelled.map(|(_, ours)| ("nic.driver", Value::text(ours)))
    });
    chain!(cpus.map(|count| ("cpu.cores", count.min(256).into())), driver).collect()
}
