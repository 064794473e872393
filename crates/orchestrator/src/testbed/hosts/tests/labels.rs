//! A label is recorded only on the host's own evidence.

use iommu_lab_types::Value;

use super::*;

const RHEL_9: &str = "5.14.0-427.el9.x86_64";
const TWO_NODES: &str =
    "/sys/devices/system/node/node0/cpulist:0-1 /sys/devices/system/node/node1/cpulist:2-3";

/// A DUT that runs `release`, and shows no sign of what its IOMMU code can do.
fn lab_with_kernel(release: &str, factors: &[(&str, &str)]) -> Lab {
    let lab = Lab::new(factors);
    lab.dut.set("kernel", release);
    lab.dut.set("menu", &MENU.replace("6.1.0", release));
    lab.dut.set("flush_queue_configs", "");
    lab.dut.set("iommu_group", "DMA");
    lab
}

async fn observed(lab: &Lab, factor: &str) -> Option<Value> {
    lab.prepared().await.lab().unwrap().dut.readback().observed().get(factor).cloned()
}

async fn workload_cpus(lab: &Lab) -> Vec<u32> {
    lab.prepared().await.lab().unwrap().dut.placement().workload_cpus(&lab.plan.points[0]).unwrap().unwrap()
}

fn assert_unsupported(error: &anyhow::Error, words: &str) {
    assert!(
        matches!(RunError::of(error), Some(RunError::Unsupported(reason)) if reason.contains(words)),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn strict_mode_is_known_by_any_sign_of_dma_fq_and_never_by_the_release() {
    let policy = "Linux version 5.14.0\niommu: DMA domain TLB invalidation policy: strict mode";
    for (section, sign) in [
        ("strict_log", policy),
        ("flush_queue_configs", &format!("/boot/config-{RHEL_9}")),
        ("flush_queue_configs", &format!("/lib/modules/{RHEL_9}/config")),
        ("flush_queue_signs", "/sys/kernel/iommu_groups/3/type"),
    ] {
        let lab = lab_with_kernel(RHEL_9, &[("iommu", "strict")]);
        lab.dut.set("strict_log", "Linux version 5.14.0");
        lab.dut.set(section, sign);
        let mut hosts = lab.prepared().await;
        assert_eq!(hosts.facts()["dut"]["iommu"], "strict", "{sign}");
        hosts.boot(&lab.plan.groups[0]).await.unwrap();
    }

    let lab = lab_with_kernel("6.1.0", &[]);
    lab.dut.set("flush_queue_configs", "/boot/config-6.12.0");
    assert_eq!(observed(&lab, "iommu").await, None);
}

#[tokio::test(start_paused = true)]
async fn a_kernel_that_is_yet_to_boot_gets_the_older_parameters_too_unless_its_config_shows_no_need() {
    let lab = Lab::new(&[("kernel", &format!("{RHEL_9},6.0.0-vendor")), ("iommu", "strict")]);
    let entry = |release: &str| format!("\nmenuentry 'a' {{\n linux /vmlinuz-{release} ro\n}}");
    lab.dut.set("menu", &[MENU.to_owned(), entry(RHEL_9), entry("6.0.0-vendor")].concat());
    lab.dut.set("flush_queue_configs", &format!("/boot/config-{RHEL_9}"));
    let mut hosts = lab.prepared().await;
    let dut = hosts.lab().unwrap().dut;
    assert_eq!(
        [0, 1].map(|point| dut.boot_planner().entry(&lab.plan.points[point]).unwrap().parameters.join(" ")),
        [
            "ro intel_iommu=on iommu.passthrough=0 iommu.strict=1",
            "ro intel_iommu=on,strict iommu.passthrough=0 iommu.strict=1 iommu=nopt"
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn amd_iommu_off_is_refused_before_the_reboot_where_it_would_cost_cpus() {
    for (factor, highest_id, tables, is_refused) in [
        (("iommu", "off"), "255", "IVRS", true),
        (("iommu", "off"), "383", "IVRS", true),
        (("iommu", "off"), "254", "IVRS", false),
        (("iommu", "passthrough"), "383", "IVRS", false),
        (("iommu", "off"), "383", "DMAR", false),
    ] {
        let lab = Lab::new(&[factor]);
        lab.dut.set("acpi_tables", tables);
        lab.dut.set("highest_apic_id", highest_id);
        let reason = lab.unsupported_reasons().await.remove(0);
        assert_eq!(!reason.is_empty(), is_refused, "{factor:?} {highest_id}: {reason}");
        assert!(!is_refused || reason.contains("iommu=passthrough"), "{reason}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_boot_that_loses_cpus_is_unsupported_unless_the_point_asks_for_that() {
    for (added, is_refused) in [("quiet", true), ("nr_cpus=2", false), ("mitigations=auto\\,nosmt", false)] {
        let lab = Lab::new(&[("iommu", "lazy"), ("cmdline", added)]);
        let mut hosts = lab.prepared().await;
        lab.dut.set("online", "0-1");
        let booted = hosts.boot(&lab.plan.groups[0]).await;
        if is_refused {
            assert_unsupported(&booted.unwrap_err(), "2 CPUs online, and had 4 before the run");
        } else {
            booted.unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn modes_whose_boots_have_different_cpus_are_not_both_measured() {
    let lab = Lab::new(&[("iommu", "lazy,strict")]);
    let mut hosts = lab.prepared().await;
    let mut outcomes = Vec::new();
    for (group, online) in lab.plan.groups.iter().zip(["0-3", "0-7"]) {
        lab.dut.set("iommu_group", if group.boot["iommu"] == Value::text("lazy") { "DMA-FQ" } else { "DMA" });
        lab.dut.set("online", online);
        outcomes.push(hosts.boot(group).await);
    }
    assert!(outcomes[0].is_ok());
    assert_unsupported(outcomes[1].as_ref().unwrap_err(), "8 CPUs online, and had 4 in an earlier boot");
}

#[tokio::test(start_paused = true)]
async fn a_kernel_without_the_nics_driver_does_not_change_the_runs_source() {
    let lab = Lab::new(&[("iommu", "lazy")]);
    let mut hosts = lab.prepared().await;
    ["nic", "driver", "device"].into_iter().for_each(|section| lab.dut.set(section, ""));
    assert_unsupported(&hosts.boot(&lab.plan.groups[0]).await.unwrap_err(), "no NIC called");
    assert_eq!(hosts.source(), Source::Measured);
}

#[tokio::test]
async fn a_hypervisor_and_bounce_buffers_are_facts_of_the_run() {
    let encryption = "Memory Encryption Features active: AMD";
    for (section, text, hypervisor, bounces) in [
        ("hypervisor", "none", None, false),
        ("hypervisor", "vmware", Some("vmware"), false),
        ("vendor", "VMware, Inc.", Some("VMware, Inc."), false),
        ("vendor", "QEMU", Some("QEMU"), false),
        ("cpuinfo", "flags : fpu hypervisor", Some("unknown hypervisor"), false),
        ("cmdline", "ro swiotlb=65536,force", None, true),
        ("cmdline", "ro swiotlb=noforce", None, false),
        ("strict_log", &format!("{encryption} SEV SEV-ES"), None, true),
        ("strict_log", &format!("{encryption} SME"), None, false),
        ("bounce_slots", "2048", None, true),
        ("bounce_slots", "2", None, false),
    ] {
        let lab = Lab::new(&[]);
        lab.dut.set(section, text);
        let facts = &lab.prepared().await.facts()["dut"];
        assert_eq!(facts.get("virtual_machine").map(String::as_str), hypervisor, "{text}");
        assert_eq!(facts.contains_key("swiotlb"), bounces, "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn local_is_unsupported_where_the_nics_node_is_not_known_to_have_the_cpus() {
    let without_cpus = "/sys/devices/system/node/node0/cpulist:0-3";
    for (nodes, nic_node, hypervisor, cause) in [
        (TWO_NODES, "-1", "none", "firmware does not say"),
        (without_cpus, "1", "none", "has no CPUs"),
        (without_cpus, "-1", "kvm", "the hypervisor does not say"),
        (without_cpus, "-1", "none", ""),
        (TWO_NODES, "1", "none", ""),
    ] {
        let lab = Lab::new(&[("numa", "local")]);
        lab.dut.set("node_cpus", nodes);
        lab.dut.set("numa_node", nic_node);
        lab.dut.set("hypervisor", hypervisor);
        let reason = lab.unsupported_reasons().await.remove(0);
        assert!(reason.contains(cause) && reason.is_empty() == cause.is_empty(), "{reason}");
    }
}

#[tokio::test(start_paused = true)]
async fn cores_are_cpus_that_the_workload_can_really_spread_over() {
    let isolating = |factors: &[(&str, &str)]| {
        let lab = Lab::new(factors);
        lab.dut.set("isolated", "1-2");
        lab
    };
    assert_eq!(workload_cpus(&isolating(&[("cores", "2")])).await, [0, 3]);
    assert_eq!(workload_cpus(&isolating(&[("numa", "local")])).await, [0, 3]);
    assert_eq!(workload_cpus(&isolating(&[("cores", "3"), ("workload", "testpmd")])).await, [0, 3, 1]);
    let reason = isolating(&[("cores", "3")]).unsupported_reasons().await.remove(0);
    assert!(reason.contains("`isolcpus` keeps the scheduler from using 1;"), "{reason}");

    let in_a_cpuset = Lab::new(&[("cores", "2")]);
    in_a_cpuset.dut.set("allowed", "\t2-3");
    assert_eq!(workload_cpus(&in_a_cpuset).await, [2, 3]);
}

#[tokio::test(start_paused = true)]
async fn pause_is_what_the_port_does_and_empty_where_the_driver_hides_it() {
    let virtual_function = Lab::new(&[("pause", "false")]);
    virtual_function.dut.set("driver", "driver: iavf");
    assert_eq!(observed(&virtual_function, "pause").await, None);
    assert!(
        virtual_function.unsupported_reasons().await[0].contains("does not show the port's pause frames")
    );

    let software = Lab::new(&[]);
    software.dut.set("driver", "driver: veth");
    assert_eq!(observed(&software, "pause").await, Some(Value::Bool(false)));

    let declined = Lab::new(&[]);
    declined.dut.set("pause", "Autonegotiate: on\nRX: on\nTX: on\nRX negotiated: off\nTX negotiated: off");
    assert_eq!(observed(&declined, "pause").await, Some(Value::Bool(false)));
}

#[tokio::test(start_paused = true)]
async fn smt_is_not_taken_from_a_switch_that_says_nothing_of_the_cores() {
    let offline_by_hand = Lab::new(&[]);
    offline_by_hand.dut.set("smt", "on");
    offline_by_hand.dut.set("smt_active", "0");
    assert_eq!(observed(&offline_by_hand, "smt").await, Some(Value::Bool(false)));

    let guest = Lab::new(&[("smt", "false")]);
    guest.dut.set("smt", "notsupported");
    guest.dut.set("hypervisor", "kvm");
    assert!(guest.unsupported_reasons().await[0].contains("whether its CPUs share cores"));
}

#[tokio::test]
async fn naming_lro_turns_the_nics_own_gro_off_unless_that_is_named_too() {
    for (factors, lro, hardware_gro) in [
        (&[("lro", "false")][..], false, false),
        (&[("lro", "true")], true, false),
        (&[("feature.rx-gro-hw", "true"), ("lro", "false")], false, true),
        (&[("mtu", "1500")], false, true),
    ] {
        let lab = Lab::new(factors);
        lab.dut.set("features", "large-receive-offload: off\nrx-gro-hw: on");
        let mut hosts = lab.prepared().await;
        let dut = hosts.lab().unwrap().dut;
        let wanted = dut.targets().nic_settings(&lab.plan.points[0]).unwrap().features;
        assert_eq!(
            (wanted["large-receive-offload"], wanted["rx-gro-hw"]),
            (lro, hardware_gro),
            "{factors:?}"
        );
        assert_eq!(dut.readback().observed()["feature.rx-gro-hw"], Value::Bool(true));
    }
}

#[tokio::test]
async fn lro_is_not_off_while_the_nics_own_gro_stays_on() {
    let lab = Lab::new(&[("lro", "false")]);
    lab.dut.set("features", "large-receive-offload: off [fixed]\nrx-gro-hw: on [fixed]");
    let mut hosts = lab.prepared().await;
    let error = hosts.lab().unwrap().dut.nic_setup().apply(&lab.plan.points[0]).await.unwrap_err();
    assert_unsupported(&error, "set feature.rx-gro-hw = true");
}
