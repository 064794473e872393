//! Chooses perf's events for a device's IOMMU: Intel's dmar or uncore_iio, AMD's, or Arm's SMMUv3.

use itertools::Itertools;

use crate::host::device::PciDevice;
use crate::host::{Machine, cpu_list};
use crate::shell::Sections;

/// These are the raw codes of PCM's event files, so that nothing depends on perf's tables of names.
/// A stack has four counters. Two go to its bytes, which show whether the misses are the device's.
const SKYLAKE_EVENTS: [&str; 4] = [
    "event=0x83,umask=0x01,ch_mask=0x0f,fc_mask=0x7,name=inbound_write_words",
    "event=0x83,umask=0x04,ch_mask=0x0f,fc_mask=0x7,name=inbound_read_words",
    "event=0x41,umask=0x20,ch_mask=0x1,fc_mask=0x7,name=iotlb_miss",
    "event=0x84,umask=0x04,ch_mask=0x10,fc_mask=0x7,name=iommu_mrds",
];
const ICE_LAKE_EVENTS: [&str; 4] = [
    "event=0x83,umask=0x01,ch_mask=0xff,fc_mask=0x7,name=inbound_write_words",
    "event=0x83,umask=0x04,ch_mask=0xff,fc_mask=0x7,name=inbound_read_words",
    "event=0x40,umask=0x20,name=iotlb_miss",
    "event=0x41,umask=0x40,name=iommu_mrds",
];
/// The same for Sapphire and Emerald Rapids. They have no names, so that perf prints the PMU of each.
const SAPPHIRE_RAPIDS_EVENTS: [&str; 4] = [
    "event=0x83,umask=0x01,ch_mask=0xff,fc_mask=0x7",
    "event=0x83,umask=0x04,ch_mask=0xff,fc_mask=0x7",
    "event=0x40,umask=0x20",
    "event=0x41,umask=0xc0",
];
/// The first event gives the misses, and the last one gives M. The others bound the misses.
const AMD_EVENTS: [&str; 6] = [
    "mem_iommu_tlb_pte_mis",
    "mem_iommu_tlb_pte_hit",
    "mem_iommu_tlb_pde_mis",
    "mem_iommu_tlb_pde_hit",
    "mem_trans_total",
    "page_tbl_read_tot",
];

/// One way to count a device's misses.
pub(super) struct EventSelection {
    /// perf's options that say what to count, and where.
    pub options: Vec<String>,
    pub method: SampleMethod,
}

#[derive(Clone, Copy)]
pub(super) enum SampleMethod {
    /// One `perf stat -I` prints every sample.
    Intervals,
    /// Each sample has its own `perf stat`, because AMD's counters must be read only once.
    OneRunEach,
}

/// The output of `list-pmus.sh`.
pub(super) struct PmuListing<'a>(pub Sections<'a>);

impl PmuListing<'_> {
    /// Returns the ways to count this device's misses, the best first.
    pub fn selections(&self, device: &PciDevice, machine: &Machine) -> Vec<EventSelection> {
        let candidates = [
            (self.dmar(device), SampleMethod::Intervals),
            (self.uncore_iio(device, machine.intel_model), SampleMethod::Intervals),
            (self.every_iio_stack(machine.intel_model), SampleMethod::Intervals),
            (self.amd(device), SampleMethod::OneRunEach),
            (self.smmu(device, &machine.iommu_units), SampleMethod::Intervals),
        ];
        let selection =
            |(options, method)| Option::map(options, |options| EventSelection { options, method });
        candidates.into_iter().filter_map(selection).collect()
    }

    /// Whether the PMU has an event or a filter term of this name.
    fn offers(&self, pmu: &str, name: &str) -> bool {
        self.0.words(&format!("{pmu}.offers")).contains(&name)
    }

    /// Returns the options for those of `events` that the PMU has, provided that it has the first.
    fn offered_events(&self, pmu: &str, events: &[&str]) -> Option<Vec<String>> {
        if !self.offers(pmu, events.first()?) {
            return None;
        }
        let offered = events.iter().filter(|event| self.offers(pmu, event));
        Some(offered.flat_map(|event| ["-e".into(), format!("{pmu}/{event}/")]).collect())
    }

    fn dmar(&self, device: &PciDevice) -> Option<Vec<String>> {
        let pmu = device.iommu_unit.as_deref()?;
        if !self.offers(pmu, "iotlb_lookup") || !self.offers(pmu, "iotlb_hit") {
            return None;
        }
        let mut filter = String::new();
        let mut unfiltered_events = vec!["iommu_mrds"];
        if let Some(address) = device.address()
            && self.offers(pmu, "filter_requester_id")
        {
            filter = format!(",filter_requester_id_en=1,filter_requester_id={:#x}", address.requester_id());
            // The reads are the whole unit's, and its lookups show whether other devices added to them.
            unfiltered_events.push("iotlb_lookup");
        }
        // Misses are lookups less hits, so the two form a group that is counted over the same time.
        let group = format!("{{{pmu}/iotlb_lookup{filter}/,{pmu}/iotlb_hit{filter}/}}");
        let mut options = vec!["-e".into(), group];
        options.extend(self.offered_events(pmu, &unfiltered_events).unwrap_or_default());
        Some(options)
    }

    fn uncore_iio(&self, device: &PciDevice, intel_model: Option<u32>) -> Option<Vec<String>> {
        let events = match intel_model? {
            85 => SKYLAKE_EVENTS,
            106 | 108 | 134 => ICE_LAKE_EVENTS,
            _ => return None,
        };
        let root_bus = device.root_bus.as_deref()?;
        let (pmu, die) =
            self.0.words("names").find_map(|pmu| Some((pmu, self.die_with_bus(pmu, root_bus)?)))?;
        // The mask has one CPU of each die. Counting on that CPU leaves the other sockets out.
        let cpu = *cpu_list(self.0.get(&format!("{pmu}.cpus"))).get(die)?;
        let events = events.iter().flat_map(|terms| ["-e".into(), format!("{pmu}/{terms}/")]);
        Some(["-C".into(), cpu.to_string()].into_iter().chain(events).collect())
    }

    /// From Sapphire Rapids on, the driver does not say which PMU watches which bus. So all are counted, each
    /// socket apart, and the device's is found by its bytes.
    fn every_iio_stack(&self, intel_model: Option<u32>) -> Option<Vec<String>> {
        let pmus = self.0.words("names").filter(|pmu| pmu.starts_with("uncore_iio_")).collect_vec();
        if !matches!(intel_model, Some(143 | 207)) || pmus.is_empty() {
            return None;
        }
        let events = pmus.iter().cartesian_product(SAPPHIRE_RAPIDS_EVENTS);
        let events = events.flat_map(|(pmu, terms)| ["-e".into(), format!("{pmu}/{terms}/")]);
        Some(["--no-aggr".into()].into_iter().chain(events).collect())
    }

    /// Returns the die on which the PMU watches this root bus, from lines such as `uncore_iio_2/die1:0000:97`.
    fn die_with_bus(&self, pmu: &str, root_bus: &str) -> Option<usize> {
        let lines = self.0.words(&format!("{pmu}.dies"));
        let mut buses_by_die = lines.filter_map(|line| line.split_once("/die")?.1.split_once(':'));
        let (die, _) = buses_by_die.find(|(_, bus)| *bus == root_bus)?;
        die.parse().ok()
    }

    fn amd(&self, device: &PciDevice) -> Option<Vec<String>> {
        let pmu = format!("amd_iommu_{}", device.iommu_unit.as_deref()?.strip_prefix("ivhd")?);
        let mut options = self.offered_events(&pmu, &AMD_EVENTS)?;
        // No figure rests on the filter, which has not been tried on hardware. The device's share of the
        // translations only shows whether other devices added to the counts.
        let can_filter =
            ["mem_trans_total", "devid", "devid_mask"].iter().all(|name| self.offers(&pmu, name));
        if can_filter && let Some(address) = device.address() {
            let id = address.requester_id();
            options.extend(["-e".into(), format!("{pmu}/mem_trans_total,devid={id:#x},devid_mask=0xffff/")]);
        }
        Some(options)
    }

    /// sysfs does not link an SMMU to its counter groups, which follow it in the address space. Only the
    /// group that walks tables is used, since those of the small TLBs before it would count misses twice.
    fn smmu(&self, device: &PciDevice, all_units: &[String]) -> Option<Vec<String>> {
        let unit_address = |unit: &str| u64::from_str_radix(unit.strip_prefix("smmu3.0x")?, 16).ok();
        let group_address =
            |pmu: &str| u64::from_str_radix(pmu.strip_prefix("smmuv3_pmcg_")?, 16).ok()?.checked_mul(4096);
        let start = unit_address(device.iommu_unit.as_deref()?)?;
        let later_units =
            all_units.iter().filter_map(|unit| unit_address(unit)).filter(|other| *other > start);
        let end = later_units.min().unwrap_or(u64::MAX);
        let pmu = self
            .0
            .words("names")
            .filter(|pmu| group_address(pmu).is_some_and(|address| (start..end).contains(&address)))
            .filter(|pmu| self.offers(pmu, "trans_table_walk_access"))
            .min_by_key(|pmu| group_address(pmu))?;
        // `transaction` is left out: counted beside it, `tlb_miss` has read garbage on Ampere hosts.
        self.offered_events(pmu, &["tlb_miss", "trans_table_walk_access"])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shell::testing::sections;

    fn chosen(pmus: &[(&str, &str)], unit: &str, intel_model: Option<u32>) -> Vec<String> {
        let mut machine = Machine::default();
        machine.iommu_units = vec!["smmu3.0x000000002b400000".into(), "smmu3.0x000000002c400000".into()];
        machine.intel_model = intel_model;
        let mut device = PciDevice::default();
        device.iommu_unit = Some(unit.into());
        device.root_bus = Some("0000:97".into());
        device.path = vec!["0000:98:00.0".parse().unwrap()];
        let listing = sections(pmus);
        let selections = PmuListing(Sections::of(&listing)).selections(&device, &machine);
        selections.iter().map(|selection| selection.options.join(" ")).collect()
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
        let unmapped = [names, ("uncore_iio_3.cpus", "0,28")];
        let [options] = &chosen(&unmapped, "dmar3", Some(143))[..] else { panic!() };
        assert!(
            options.starts_with("--no-aggr -e uncore_iio_1/")
                && options.contains("uncore_iio_3/event=0x41,umask=0xc0/")
        );
        assert_eq!(chosen(&unmapped, "dmar3", Some(173)), Vec::<String>::new());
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
