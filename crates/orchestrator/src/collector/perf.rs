//! perf, on the PMU of the IOMMU above the NIC: Intel's dmar or uncore_iio, AMD's, or Arm's SMMUv3.

use std::time::Duration;

use anyhow::Result;
use iommu_lab_counters::{EVERY_LINE, IommuRates, LineWindow, perf};
use iommu_lab_types::ByteRate;
use itertools::Itertools;

use super::{Capture, Collector, PROBE_LIMIT, Probed, last_words};
use crate::host::{Host, Machine, cpu_list};
use crate::shell::{Command, Sections};
use crate::testbed::TrialOutput;

const NAME: &str = "perf";
/// Raw codes, so that nothing depends on perf's tables of names. They are those of PCM's event files.
/// A stack has four counters, and two go to its bytes, which show whether the misses are the NIC's.
const SKYLAKE: [&str; 4] = [
    "event=0x83,umask=0x01,ch_mask=0x0f,fc_mask=0x7,name=inbound_write_words",
    "event=0x83,umask=0x04,ch_mask=0x0f,fc_mask=0x7,name=inbound_read_words",
    "event=0x41,umask=0x20,ch_mask=0x1,fc_mask=0x7,name=iotlb_miss",
    "event=0x84,umask=0x04,ch_mask=0x10,fc_mask=0x7,name=iommu_mrds",
];
const ICE_LAKE: [&str; 4] = [
    "event=0x83,umask=0x01,ch_mask=0xff,fc_mask=0x7,name=inbound_write_words",
    "event=0x83,umask=0x04,ch_mask=0xff,fc_mask=0x7,name=inbound_read_words",
    "event=0x40,umask=0x20,name=iotlb_miss",
    "event=0x41,umask=0x40,name=iommu_mrds",
];
/// The first gives the misses. The rest but the last are kept raw, and bound them.
const AMD: [&str; 6] = [
    "mem_iommu_tlb_pte_mis",
    "mem_iommu_tlb_pte_hit",
    "mem_iommu_tlb_pde_mis",
    "mem_iommu_tlb_pde_hit",
    "mem_trans_total",
    "page_tbl_read_tot",
];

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
        let command =
            Command::new("try perf", r#"exec "$@""#).args([&tool, "stat", "-a", "-x;"]).args(&selection);
        let length = if is_amds(&selection) {
            &["--", "sleep", "0.2"][..]
        } else {
            &["-I", "200", "--", "sleep", "0.3"]
        };
        let output = dut.attempt(command.args(length).limit(PROBE_LIMIT)).await?;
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

/// AMD's counters must be read only once; see `repeat-perf.sh`.
fn is_amds(selection: &[String]) -> bool {
    selection.iter().any(|option| option.starts_with("amd_iommu"))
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
    // The reads are the whole unit's, and its lookups show whether other devices added to them.
    let unfiltered = if id.is_some() { &["iommu_mrds", "iotlb_lookup"][..] } else { &["iommu_mrds"] };
    Some(pair.into_iter().chain(offered(pmus, pmu, unfiltered).into_iter().flatten()).collect())
}

fn uncore_iio(pmus: &Sections<'_>, machine: &Machine) -> Option<Vec<String>> {
    let events = match machine.intel_model? {
        85 => SKYLAKE,
        106 | 108 | 134 => ICE_LAKE,
        // From Sapphire Rapids on, the driver does not say which PMU watches which bus.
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
    let mut options = offered(pmus, &pmu, &AMD)?;
    // No figure rests on the filter, which has not been tried on hardware. The NIC's share of the
    // translations only shows whether other devices added to the counts.
    let can_filter = ["mem_trans_total", "devid", "devid_mask"].iter().all(|name| offers(pmus, &pmu, name));
    if let Some(nic) = machine.pci().filter(|_| can_filter) {
        let id = nic.requester_id();
        options.extend(["-e".into(), format!("{pmu}/mem_trans_total,devid={id:#x},devid_mask=0xffff/")]);
    }
    Some(options)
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
) -> Result<perf::Unit, String> {
    let explain = |error| {
        perf::failure(stderr).map_or_else(|| last_words(NAME, stderr, error), |known| known.to_string())
    };
    let capture = perf::read(samples.as_bytes(), window).map_err(explain)?;
    // Misses that were left out because of other devices do not mean that the PMU fails.
    let unit =
        capture.units.into_iter().find(|unit| unit.rates.misses.is_some() || unit.excludes_other_devices);
    let unit =
        unit.ok_or_else(|| format!("perf gave no count of misses: {}", capture.warnings.join("; ")))?;
    warnings.extend(capture.warnings);
    Ok(unit)
}

impl Collector for Perf {
    fn name(&self) -> &'static str {
        NAME
    }

    fn command(&self, output: &str, interval: Duration, _: Duration) -> Option<Vec<String>> {
        let perf = [&self.tool, "stat", "-a", "-x;"].map(String::from);
        if is_amds(&self.selection) {
            let seconds = format!("{:.3}", interval.as_secs_f64());
            let script =
                ["sh", "-c", include_str!("repeat-perf.sh"), NAME, output, &seconds].map(String::from);
            return Some([&script[..], &perf, &self.selection].concat());
        }
        let intervals = ["-I", &interval.as_millis().to_string(), "-o", output].map(String::from);
        Some([&perf[..], &intervals, &self.selection].concat())
    }

    fn rates(&self, capture: &Capture<'_>, evidence: &mut TrialOutput) -> Result<IommuRates, String> {
        let unit =
            read(&capture.job.samples, &capture.job.stderr, capture.window.clone(), &mut evidence.warnings)?;
        if let Some((written, read)) = unit.rates.inbound_write.zip(unit.rates.inbound_read) {
            if let Some(mismatch) = capture.nic.mismatch(ByteRate(written.0 + read.0)) {
                return Err(mismatch.describe("the NIC's stack"));
            }
        } else if !unit.excludes_other_devices && !unit.rates.is_silent() {
            evidence.warnings.push(
                "this PMU cannot tell the NIC from other devices under its IOMMU, so a busy one would add to the figures".into(),
            );
        }
        Ok(unit.rates)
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
    fn dmar_takes_the_nics_own_unit_and_counts_the_lookups_of_all_its_devices_too() {
        let pmus = [("dmar3.offers", "iotlb_lookup iotlb_hit iommu_mrds filter_requester_id")];
        let filter = ",filter_requester_id_en=1,filter_requester_id=0x9800";
        let pair = format!("{{dmar3/iotlb_lookup{filter}/,dmar3/iotlb_hit{filter}/}}");
        assert_eq!(
            chosen(&pmus, "dmar3", Some(207)),
            [format!("-e {pair} -e dmar3/iommu_mrds/ -e dmar3/iotlb_lookup/")]
        );
        assert_eq!(chosen(&pmus, "dmar0", Some(207)), Vec::<String>::new());
    }

    #[test]
    fn uncore_iio_takes_the_nics_stack_on_its_socket_where_the_driver_maps_them() {
        let names = ("names", "uncore_iio_1 uncore_iio_3");
        let mapped = [
            names,
            ("uncore_iio_1.dies", "uncore_iio_1/die0:0000:16\nuncore_iio_1/die1:0000:80"),
            ("uncore_iio_3.dies", "uncore_iio_3/die0:0000:4a\nuncore_iio_3/die1:0000:97"),
            ("uncore_iio_3.cpus", "0,28"),
        ];
        for (model, misses) in [(85, "event=0x41,umask=0x20"), (106, "event=0x40,umask=0x20")] {
            let [options] = &chosen(&mapped, "dmar3", Some(model))[..] else { panic!() };
            assert!(options.starts_with("-C 28 -e uncore_iio_3/") && options.contains(misses), "{options}");
        }
        assert_eq!(chosen(&[names, ("uncore_iio_3.cpus", "0,28")], "dmar3", Some(143)), Vec::<String>::new());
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
