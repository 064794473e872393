//! Findings about hardware that no test machine has, against a scripted host.

use super::*;
use crate::base::error::{RunError, SudoRefusal, fatal, is_disconnection};
use crate::host::HostConfig;
use crate::host::scripted::ScriptedHost;

async fn findings(answers: &[(&'static str, &str)]) -> Vec<Finding> {
    let scripted = ScriptedHost::new(1);
    scripted.set("tools", "ethtool flock ip iperf iperf3 perf ping setsid ss taskset");
    answers.iter().for_each(|(section, text)| scripted.set(section, text));
    let sections = scripted.state().all_sections();
    scripted.teach(HEALTH_SCRIPT, &sections);
    let kernels = IndexMap::from([("stock".into(), "6.1.0".into())]);
    let purpose = Purpose { experiment: None, plan: None, kernels: &kernels, is_traced: true };
    let mut findings = Vec::new();
    examine(&mut scripted.host(Role::Dut).await, &purpose, &mut findings).await.unwrap();
    assert_eq!(scripted.changes(), []);
    findings
}

#[tokio::test(start_paused = true)]
async fn each_fault_gives_one_finding_with_its_cure() {
    let sound = findings(&[]).await;
    assert!(!sound.iter().any(Finding::is_problem), "{sound:?}");
    assert!(sound.iter().any(|finding| finding.message == "a reset boots kernel 6.1.0"));
    assert!(sound.iter().any(|finding| finding.message.contains("stock (6.1.0)")), "{sound:?}");

    let by_network = findings(&[("cmdline", "ro")]).await;
    assert!(by_network.iter().all(|finding| finding.check != "fallback"), "{by_network:?}");

    let (x8, x16, speed) = ("8.0 GT/s PCIe\n8", "8.0 GT/s PCIe\n16", ("speed", "Speed: 100000Mb/s"));
    let two_kernels = "save_env next_entry\nmenuentry 'New' {\n linux /vmlinuz-6.2.0\n}\nmenuentry 'Old' {\n linux /vmlinuz-6.1.0\n}\nsource custom.cfg";
    let two_nodes = [("nodes", "0-1"), ("nodes_with_cpus", "0-1"), ("nodes_with_memory", "0")];
    for (answers, check, words) in [
        (
            &[("pcie_now", x8), ("pcie_most", x16), speed][..],
            "pcie",
            "about 56.7 Gbps, below its 100 Gbps; it can do x16",
        ),
        (&[("pcie_now", x8), ("pcie_most", x8), speed], "pcie", "--set rate_gbps=51"),
        (&[("cmdline", "ro")], "boot", "not booted by GRUB"),
        (&[("acpi_tables", "APIC")], "iommu", "turn on VT-d"),
        (&[("lockdown", "none [integrity] confidentiality")], "lockdown", "mokutil"),
        (&[("abstraction", "lvm")], "boot", "boot = \"kexec\""),
        (&[("menu", two_kernels)], "fallback", "boots kernel 6.2.0, and the host runs 6.1.0"),
        (&[&two_nodes[..], &[("numa_node", "1")]].concat(), "numa", "node 1 has no memory"),
        (&[&two_nodes[..], &[("numa_node", "-1")]].concat(), "numa", "does not say"),
        (&[("own", "ada"), ("accounts", "ada grace grace")], "logins", "(grace)"),
        (&[("lock_holders", "apt-get, process 7")], "busy", "is running (apt-get, process 7)"),
        (&[("acpi_tables", "IVRS"), ("highest_apic_id", "255")], "iommu", "iommu=passthrough"),
        (&[("journal", "journal.json")], "state", "iommu-lab restore"),
        (&[("state_disk", "/dev/sda1 ext4 900 900 0 100% /")], "state", "is full"),
        (&[("addresses", "")], "nic", "address = \"10.200.0.1/24\""),
        (
            &[("tools", "dnf ethtool flock ip iperf3 perf ping setsid ss taskset")],
            "tools",
            "sudo dnf install iperf`",
        ),
    ] {
        let faults: Vec<Finding> = findings(answers).await.into_iter().filter(Finding::is_problem).collect();
        let [fault] = &faults[..] else { panic!("{check}: {faults:?}") };
        assert!(fault.check == check && fault.to_string().contains(words), "{fault:?}");
    }
}

#[test]
fn a_failed_login_is_put_down_to_sudo_by_its_kind_and_not_by_its_words() {
    let config = HostConfig::new(Role::Dut, "lab".parse().unwrap(), "ens1".into());
    let by_sudo = anyhow::Error::new(SudoRefusal(RunError::LoginRefused("no root shell".into())));
    assert_eq!(login_failure(&config, &by_sudo).check, "sudo");
    assert!(is_disconnection(&by_sudo));
    assert_eq!(login_failure(&config, &fatal("the banner says that sudo does not work")).check, "ssh");
}
