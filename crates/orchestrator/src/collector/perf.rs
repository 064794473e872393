//! perf, on the PMU of the IOMMU above the NIC: Intel's dmar or uncore_iio, AMD's, or Arm's SMMUv3.

use std::time::Duration;

use anyhow::Result;
use iommu_lab_counters::{EVERY_LINE, IommuRates, LineWindow, perf};
use itertools::Itertools;

use super::{Capture, Collector, PROBE_LIMIT, Probed, last_words};
use crate::host::{Host, Machine, cpu_list};
use crate::shell::{Command, Sections};
use crate::testbed::Evidence;

const NAME: &str = "perf";
/// Raw codes, so that nothing depends on perf's tables of names. They are those of PCM's event files.
const SKYLAKE: [&str; 3] = [
    "event=0x41,umask=0x01,ch_mask=0x1,fc_mask=0x7,name=iotlb_hit",
    "event=0x41,umask=0x20,ch_mask=0x1,fc_mask=0x7,name=iotlb_miss",
    "event=0x84,umask=0x04,ch_mask=0x10,fc_mask=0x7,name=iommu_mrds",
];
const ICE_LAKE: [&str; 3] = [
    "event=0x40,umask=0x01,name=iotlb_lookup",
    "event=0x40,umask=0x20,name=iotlb_miss",
    "event=0x41,umask=0x40,name=iommu_mrds",
];
const SAPPHIRE_RAPIDS: [&str; 3] = [ICE_LAKE[0], ICE_LAKE[1], "event=0x41,umask=0xc0,name=iommu_mrds"];

struct Perf {
    tool: String,
    /// The options that say what to count, and where.
    selection: Vec<String>,
}

pub(super) async fn probe(dut: &mut Host) -> Result<Probed> {
    let tool = dut.config.perf.clone();
    let listing = dut
        .attempt(
            Command::new("list the PMUs", include_str!("list-pmus.sh")).args([&dut.config.sysfs_root, &tool]),
        )
        .await?;
    if listing.status == 127 {
        return Ok(Err(format!("{tool} is not installed (sudo apt-get install linux-perf)")));
    }
    let mut cause =
        "perf finds no PMU for the NIC's IOMMU (dmar, uncore_iio, amd_iommu or SMMUv3)".to_owned();
    for selection in selections(&Sections::of(&listing.stdout), &dut.machine) {
        let command = Command::new("try perf", r#"exec "$@""#)
            .args([&tool, "stat", "-a", "-x;", "-I", "200"])
            .args(&selection);
        let output = dut.attempt(command.args(["--", "sleep", "0.3"]).limit(PROBE_LIMIT)).await?;
        match read(&output.stderr, &output.stderr, EVERY_LINE, &mut Vec::new()) {
            Ok(_) => return Ok(Ok(Box::new(Perf { tool, selection }))),
            Err(failure) => cause = failure,
        }
    }
    Ok(Err(cause))
}

/// The ways to count this NIC's misses, best first.
fn selections(pmus: &Sections<'_>, machine: &Machine) -> Vec<Vec<String>> {
    let families = [dmar, uncore_iio, amd, smmu];
    families.into_iter().filter_map(|family| family(pmus, machine)).collect()
}

fn offers(pmus: &Sections<'_>, pmu: &str, name: &str) -> bool {
    pmus.words(&format!("{pmu}.offers")).contains(&name)
}

/// Those of `names` that the PMU has, provided that it has the first.
fn offered(pmus: &Sections<'_>, pmu: &str, names: &[&str]) -> Option<Vec<String>> {
    let events = names
        .iter()
        .filter(|name| offers(pmus, pmu, name))
        .flat_map(|name| ["-e".into(), format!("{pmu}/{name}/")]);
    offers(pmus, pmu, names.first()?).then(|| events.collect())
}

fn dmar(pmus: &Sections<'_>, machine: &Machine) -> Option<Vec<String>> {
    let pmu = machine
        .iommu_unit
        .as_deref()
        .filter(|pmu| ["iotlb_lookup", "iotlb_hit"].iter().all(|event| offers(pmus, pmu, event)))?;
    let id = machine.pci().filter(|_| offers(pmus, pmu, "filter_requester_id")).map(|nic| nic.requester_id());
    let filter =
        id.map(|id| format!(",filter_requester_id_en=1,filter_requester_id={id:#x}")).unwrap_or_default();
    // Misses are the difference of the two, so they are grouped to cover the same time.
    let pair = ["-e".into(), format!("{{{pmu}/iotlb_lookup{filter}/,{pmu}/iotlb_hit{filter}/}}")];
    Some(pair.into_iter().chain(offered(pmus, pmu, &["iommu_mrds"]).into_iter().flatten()).collect())
}

fn uncore_iio(pmus: &Sections<'_>, machine: &Machine) -> Option<Vec<String>> {
    let events = match machine.intel_model? {
        85 => SKYLAKE,
        106 | 108 | 134 => ICE_LAKE,
        143 | 173 | 174 | 175 | 182 | 207 => SAPPHIRE_RAPIDS,
        _ => return None,
    };
    // A line such as `uncore_iio_2/die1:0000:97` says which root bus the PMU watches on that die.
    let (pmu, die) = pmus.words("names").find_map(|pmu| {
        let mut dies =
            pmus.words(&format!("{pmu}.dies")).filter_map(|line| line.split_once("/die")?.1.split_once(':'));
        Some((pmu, dies.find(|(_, bus)| Some(*bus) == machine.root_bus.as_deref())?.0.parse::<usize>().ok()?))
    })?;
    // The mask has one CPU of each die; counting on that one leaves the other sockets out.
    let cpu = *cpu_list(pmus.get(&format!("{pmu}.cpus"))).get(die)?;
    let events = events.iter().flat_map(|terms| ["-e".into(), format!("{pmu}/{terms}/")]);
    Some(["-C".into(), cpu.to_string()].into_iter().chain(events).collect())
}

fn amd(pmus: &Sections<'_>, machine: &Machine) -> Option<Vec<String>> {
    let pmu = format!("amd_iommu_{}", machine.iommu_unit.as_deref()?.strip_prefix("ivhd")?);
    offered(pmus, &pmu, &["mem_iommu_tlb_pte_mis", "mem_iommu_tlb_pde_mis", "page_tbl_read_tot"])
}

/// sysfs does not link an SMMU to its counter groups, which lie after it in the address space. Only
/// the group that walks tables is used: those of the small TLBs before it would count misses twice.
fn smmu(pmus: &Sections<'_>, machine: &Machine) -> Option<Vec<String>> {
    let base_of = |unit: &str| u64::from_str_radix(unit.strip_prefix("smmu3.0x")?, 16).ok();
    let base = base_of(machine.iommu_unit.as_deref()?)?;
    let next = machine
        .iommu_units
        .iter()
        .filter_map(|unit| base_of(unit))
        .filter(|other| *other > base)
        .min()
        .unwrap_or(u64::MAX);
    let address =
        |pmu: &str| u64::from_str_radix(pmu.strip_prefix("smmuv3_pmcg_")?, 16).ok()?.checked_mul(4096);
    let ours =
        pmus.words("names").filter(|pmu| address(pmu).is_some_and(|address| (base..next).contains(&address)));
    let pmu =
        ours.filter(|pmu| offers(pmus, pmu, "trans_table_walk_access")).min_by_key(|pmu| address(pmu))?;
    // `transaction` is left out: counted beside it, `tlb_miss` has read garbage on Ampere hosts.
    offered(pmus, pmu, &["tlb_miss", "trans_table_walk_access"])
}

fn read(
    samples: &str,
    stderr: &str,
    window: LineWindow,
    warnings: &mut Vec<String>,
) -> Result<IommuRates, String> {
    let explain = |error| {
        perf::failure(stderr).map_or_else(|| last_words(NAME, stderr, error), |known| known.to_string())
    };
    let capture = perf::read(samples.as_bytes(), window).map_err(explain)?;
    let rates = capture.units.into_iter().map(|unit| unit.rates).find(|rates| rates.misses.is_some());
    let rates =
        rates.ok_or_else(|| format!("perf gave no count of misses: {}", capture.warnings.join("; ")))?;
    warnings.extend(capture.warnings);
    Ok(rates)
}

impl Collector for Perf {
    fn name(&self) -> &'static str {
        NAME
    }

    fn command(&self, output: &str, interval: Duration, _: Duration) -> Option<Vec<String>> {
        let options =
            [&self.tool, "stat", "-a", "-x;", "-I", &interval.as_millis().to_string(), "-o", output]
                .map(String::from);
        Some([&options[..], &self.selection].concat())
    }

    fn rates(&self, capture: &Capture<'_>, evidence: &mut Evidence) -> Result<IommuRates, String> {
        evidence.warnings.push(
            "perf counts for the NIC's whole IOMMU, so another busy device under it would add to the figures"
                .into(),
        );
        read(&capture.job.samples, &capture.job.stderr, capture.window.clone(), &mut evidence.warnings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shell::scripted::sections;

    fn chosen(pmus: &[(&str, &str)], unit: &str, intel_model: Option<u32>) -> Vec<String> {
        let mut machine = Machine::default();
        machine.iommu_unit = Some(unit.into());
        machine.iommu_units = vec!["smmu3.0x000000002b400000".into(), "smmu3.0x000000002c400000".into()];
        (machine.intel_model, machine.root_bus) = (intel_model, Some("0000:97".into()));
        machine.pci_path = vec!["0000:98:00.0".parse().unwrap()];
        selections(&Sections::of(&sections(pmus)), &machine).iter().map(|options| options.join(" ")).collect()
    }

    #[test]
    fn intel_takes_the_nics_own_dmar_unit_then_its_stack_on_its_socket() {
        let pmus = [
            ("names", "dmar3 uncore_iio_1 uncore_iio_3"),
            ("dmar3.offers", "iotlb_lookup iotlb_hit iommu_mrds filter_requester_id"),
            ("uncore_iio_1.dies", "uncore_iio_1/die0:0000:16\nuncore_iio_1/die1:0000:80"),
            ("uncore_iio_3.dies", "uncore_iio_3/die0:0000:4a\nuncore_iio_3/die1:0000:97"),
            ("uncore_iio_3.cpus", "0-1"),
        ];
        let filter = ",filter_requester_id_en=1,filter_requester_id=0x9800";
        let [dmar, uncore] = &chosen(&pmus, "dmar3", Some(143))[..] else { panic!() };
        assert_eq!(
            *dmar,
            format!("-e {{dmar3/iotlb_lookup{filter}/,dmar3/iotlb_hit{filter}/}} -e dmar3/iommu_mrds/")
        );
        assert!(
            uncore.starts_with("-C 1 -e uncore_iio_3/event=0x40,umask=0x01,name=iotlb_lookup/")
                && uncore.contains("umask=0xc0")
        );
        assert!(chosen(&pmus, "dmar0", Some(85))[0].contains("event=0x41,umask=0x20"));
        assert_eq!(chosen(&pmus, "dmar0", Some(79)), Vec::<String>::new());
    }

    #[test]
    fn amd_and_arm_take_the_unit_above_the_nic() {
        let events = "mem_iommu_tlb_pte_mis mem_iommu_tlb_pde_mis";
        let amd = chosen(&[("amd_iommu_0.offers", events), ("amd_iommu_2.offers", events)], "ivhd2", None);
        assert_eq!(amd, ["-e amd_iommu_2/mem_iommu_tlb_pte_mis/ -e amd_iommu_2/mem_iommu_tlb_pde_mis/"]);

        let walker = "transaction tlb_miss trans_table_walk_access";
        let pmus = [
            ("names", "smmuv3_pmcg_2b420 smmuv3_pmcg_2c402 smmuv3_pmcg_2c420"),
            ("smmuv3_pmcg_2b420.offers", walker),
            ("smmuv3_pmcg_2c402.offers", "tlb_miss"),
            ("smmuv3_pmcg_2c420.offers", walker),
        ];
        let arm = chosen(&pmus, "smmu3.0x000000002c400000", None);
        assert_eq!(arm, ["-e smmuv3_pmcg_2c420/tlb_miss/ -e smmuv3_pmcg_2c420/trans_table_walk_access/"]);
    }
}
