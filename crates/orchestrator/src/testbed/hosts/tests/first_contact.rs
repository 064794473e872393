//! What differs on the servers that people have.

use tokio::time::Instant;

use super::*;

impl Lab {
    async fn foreseen(&self) -> Preflight {
        let mut found = Preflight::default();
        self.connect()
            .await
            .preflight_unchanged(&self.plan, &self.experiment, Leave::Look, &mut found)
            .await
            .unwrap();
        assert_eq!([self.dut.changes(), self.generator.changes()].concat(), []);
        found
    }
}

#[tokio::test]
async fn on_arm_only_a_driven_smmu_counts_and_passthrough_is_offered_as_the_baseline() {
    let lab = Lab::new(&[("iommu", "off,lazy,strict")]);
    lab.dut.set("acpi_tables", "APIC IORT");
    let found = lab.foreseen().await;
    assert!(
        found.reasons[1].as_ref().unwrap().contains("no IOMMU") && found.baseline_offer.is_none(),
        "{found:?}"
    );

    lab.dut.set("iommu_units", "smmu3.0x0000000009050000");
    let found = lab.foreseen().await;
    assert_eq!(found.reasons.iter().map(Option::is_some).collect_vec(), [true, false, false]);
    assert!(found.baseline_offer.unwrap().ends_with("--set iommu=passthrough,lazy,strict"));
}

#[tokio::test]
async fn a_virtual_iommu_that_forces_strict_mode_costs_no_reboot_even_while_it_is_off() {
    let lab = Lab::new(&[("iommu", "lazy,strict")]);
    lab.dut.set("iommu_group", "");
    lab.dut.set(
        "strict_log",
        "[ 0.4] DMAR: dmar0: reg_base_addr fed90000 ver 1:0 cap d2008c222f0686 ecap f00f4a",
    );
    let reasons = lab.unsupported_reasons().await;
    assert!(reasons[0].contains("caching mode") && reasons[1].is_empty(), "{reasons:?}");
}

#[tokio::test]
async fn a_module_that_rhel_ships_apart_is_named_with_its_package() {
    let lab = Lab::new(&[("workload", "testpmd")]);
    lab.dut.set("tools", "dpdk-testpmd ethtool flock ip ping setsid ss taskset");
    lab.generator.set("tools", "dnf ethtool flock ip ping setsid ss taskset");
    lab.generator.state().absent_modules = vec!["pktgen"];
    assert_eq!(
        lab.unsupported_reasons().await,
        ["the generator's kernel 6.1.0 lacks the module pktgen; install kernel-modules-internal-6.1.0"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_boot_is_waited_for_until_its_jobs_are_done_and_an_endless_one_only_once() {
    let lab = Lab::new(&[("iommu", "lazy")]);
    lab.dut.set("systemd", "yes");
    let mut hosts = lab.prepared().await;
    let mut boot_with = async |jobs: Vec<&'static str>| {
        lab.dut.state().startup_jobs = jobs.into();
        let began = Instant::now();
        hosts.boot(&lab.plan.groups[0]).await.unwrap();
        began.elapsed().as_secs()
    };
    assert_eq!(boot_with(vec!["cloud-final.service\ntuned.service", "apt-daily.service"]).await, 4);
    assert_eq!(boot_with(vec!["plymouth-quit-wait.service"; 1000]).await, 180);
    assert_eq!(
        boot_with(vec!["plymouth-quit-wait.service\ntuned.service", "plymouth-quit-wait.service"]).await,
        2
    );
}

#[tokio::test]
async fn what_else_bears_on_a_result_is_among_the_facts() {
    let lab = Lab::new(&[]);
    lab.dut.set("tracked_connections", "3");
    lab.dut.set("tuned", "throughput-performance");
    lab.dut.set("page_size", "65536");
    lab.dut.set("vulnerabilities", "itlb_multihit:KVM: Mitigation: VMX disabled\nmds:Not affected\nspectre_v2:Mitigation: IBRS\nretbleed:Vulnerable");
    let facts = lab.prepared().await.facts();
    assert_eq!(
        ["conntrack", "tuned_profile", "page_size", "mitigations"].map(|name| facts["dut"][name].as_str()),
        ["on", "throughput-performance", "65536", "on for itlb_multihit, spectre_v2; off for retbleed"]
    );
    assert_eq!(facts["generator"]["conntrack"], "off");
}
