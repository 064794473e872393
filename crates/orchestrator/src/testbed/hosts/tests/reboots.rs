//! Reboots, and how they go wrong.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_reboot_is_journalled_first_and_over_only_with_a_new_boot_id() {
    let lab = Lab::new(&[("iommu", "lazy")]);
    let mut hosts = lab.prepared().await;
    assert!(lab.dut.state().journal.contains("BOOT_IMAGE=/vmlinuz-6.1.0 ro") && lab.dut.changes().is_empty());

    let old = lab.dut.state().answers["boot_id"].clone();
    lab.dut.state().early_boot_ids = [vec![old.clone(); 90], vec![String::new(), old]].concat().into();
    hosts.boot(&lab.plan.groups[0]).await.unwrap();
    assert!(lab.dut.state().early_boot_ids.is_empty());
    assert!(hosts.dut.machine.cmdline.contains("iommu.strict=0 rd.timeout=180 panic=10"));

    hosts.restore().await.unwrap();
    assert_eq!(lab.dut.changes(), [Change::AddBootEntry, Change::Reboot, Change::Reboot]);
    assert_eq!(
        (hosts.dut.machine.cmdline.as_str(), lab.dut.state().journal.as_str()),
        ("BOOT_IMAGE=/vmlinuz-6.1.0 ro", "")
    );
    assert_eq!(lab.generator.changes(), []);
}

#[tokio::test(start_paused = true)]
async fn a_boot_that_goes_wrong_says_how() {
    for (on_reboot, cause, kind) in [
        (OnReboot::FallsBack, "fell back", RunError::DidNotBoot as fn(String) -> RunError),
        (OnReboot::StaysUp, "never went down", RunError::Fatal),
        (OnReboot::StaysAway, "did not come back", RunError::LostInBoot),
    ] {
        let lab = Lab::new(&[("iommu", "lazy")]);
        lab.dut.state().on_reboot = on_reboot;
        let error = lab.boot_failure().await;
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(
            RunError::of(&error).map(std::mem::discriminant),
            Some(std::mem::discriminant(&kind(String::new())))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_mode_that_the_kernel_overruled_is_unsupported() {
    let error = Lab::new(&[("iommu", "strict")]).boot_failure().await;
    assert!(
        matches!(RunError::of(&error), Some(RunError::Unsupported(reason)) if reason.contains("group shows lazy")),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_host_found_in_another_boot_than_its_default_is_left_in_that_one() {
    let lab = Lab::new(&[("iommu", "lazy")]);
    lab.dut.set("cmdline", "BOOT_IMAGE=/vmlinuz-6.1.0 ro isolcpus=3");
    let mut hosts = lab.prepared().await;
    hosts.boot(&lab.plan.groups[0]).await.unwrap();
    hosts.restore().await.unwrap();
    assert_eq!(hosts.dut.machine.cmdline, "BOOT_IMAGE=/vmlinuz-6.1.0 ro isolcpus=3");
}

#[tokio::test(start_paused = true)]
async fn a_kernel_without_the_nic_is_unsupported_and_the_host_can_still_be_restored() {
    let lab = Lab::new(&[("iommu", "lazy")]);
    let mut hosts = lab.prepared().await;
    lab.dut.set("nic", "");
    let error = hosts.boot(&lab.plan.groups[0]).await.unwrap_err();
    assert!(
        matches!(RunError::of(&error), Some(RunError::Unsupported(reason)) if reason.contains("no NIC called ens1"))
    );
    assert!(lab.restore_dut().await.unwrap());
    assert_eq!(lab.dut.state().answers["cmdline"], "BOOT_IMAGE=/vmlinuz-6.1.0 ro");
}

#[tokio::test(start_paused = true)]
async fn a_host_that_stays_away_is_power_cycled_once_and_one_that_is_up_never() {
    let scratch = tempfile::tempdir().unwrap();
    let (switch, log) = (scratch.path().join("switch"), scratch.path().join("log"));
    for (on_reboot, command, words, cycles) in [
        (
            OnReboot::StaysAway,
            format!("touch {switch:?}"),
            "fell back to its default boot after a power cycle",
            1,
        ),
        (OnReboot::StaysAway, "true".into(), "a power cycle and 15 min more, the dut did not come back", 1),
        (OnReboot::StaysAway, "echo no BMC; false".into(), "failed (exit status: 1: no BMC)", 1),
        (OnReboot::StaysUp, "true".into(), "never went down", 0),
        (OnReboot::LocksUsOut, "true".into(), "is up and refuses us", 0),
        (OnReboot::LosesItsRoute, "true".into(), "cannot be reached from here", 0),
    ] {
        std::fs::write(&log, "").unwrap();
        let mut lab = Lab::new(&[("iommu", "lazy")]);
        lab.config.power_cycle = Some(format!("echo >>{log:?}; {command}"));
        lab.dut.state().on_reboot = on_reboot;
        lab.dut.state().power_switch = Some(switch.clone());
        let error = lab.boot_failure().await;
        assert!(error.to_string().contains(words), "{error}");
        assert_eq!(std::fs::read_to_string(&log).unwrap().len(), cycles);
    }
}

#[tokio::test(start_paused = true)]
async fn another_users_login_holds_every_reboot_back_unless_it_is_ignored() {
    let mut lab = Lab::new(&[("iommu", "lazy")]);
    lab.dut.set("own", "ada");
    lab.dut.set("accounts", "ada grace");
    lab.assert_refused("logged in (grace)").await;

    lab.dut.set("accounts", "ada");
    let mut hosts = lab.prepared().await;
    hosts.boot(&lab.plan.groups[0]).await.unwrap();
    lab.dut.set("accounts", "grace");
    assert!(hosts.boot(&lab.plan.groups[0]).await.unwrap_err().to_string().contains("--ignore-logins"));
    assert!(hosts.restore().await.unwrap_err().to_string().contains("iommu-lab restore"));
    assert_eq!(lab.dut.changes(), [Change::AddBootEntry, Change::Reboot]);

    lab.config.ignore_logins = true;
    assert!(lab.restore_dut().await.unwrap());
    assert_eq!(lab.dut.state().answers["cmdline"], "BOOT_IMAGE=/vmlinuz-6.1.0 ro");
}

#[tokio::test(start_paused = true)]
async fn a_rebuilt_kernel_is_a_changed_fact_and_is_not_booted_within_a_run() {
    let lab = Lab::new(&[("kernel", "6.1.0")]);
    let mut hosts = lab.prepared().await;
    assert_eq!(hosts.facts()["dut"]["kernel_image.6.1.0"], "6.1.0 1a2b");
    lab.dut.set("checksum", "3c4d");
    let error = hosts.boot(&lab.plan.groups[0]).await.unwrap_err();
    assert!(error.to_string().contains("was `6.1.0 1a2b`, is `6.1.0 3c4d`"), "{error}");
    assert_eq!(lab.dut.changes(), []);
}

#[tokio::test(start_paused = true)]
async fn a_boot_whose_parameters_were_overridden_measures_nothing() {
    let lab = Lab::new(&[("iommu", "lazy")]);
    lab.dut.state().on_reboot = OnReboot::DropsAParameter;
    let error = lab.boot_failure().await.to_string();
    let (asked, booted) = error.split_once("and booted").unwrap();
    assert!(
        asked.contains("intel_iommu=on")
            && booted.contains("iommu.strict=0")
            && !booted.contains("intel_iommu")
    );
}

#[tokio::test(start_paused = true)]
async fn a_nic_without_an_iommu_group_is_not_in_passthrough_whatever_the_parameters_say() {
    let lab = Lab::new(&[("iommu", "passthrough")]);
    lab.dut.set("iommu_group", "");
    assert!(lab.boot_failure().await.to_string().contains("group shows off"));
    assert!(lab.dut.state().answers["cmdline"].contains("intel_iommu=on iommu.passthrough=1"));
}

#[tokio::test(start_paused = true)]
async fn a_host_that_crashes_into_another_boot_ends_a_run_that_does_not_choose_its_boot() {
    let lab = Lab::new(&[("flows", "2")]);
    let mut hosts = lab.prepared().await;
    lab.dut.state().reboot();
    assert!(hosts.reconnect().await.unwrap());

    lab.generator.state().reboot();
    lab.generator.set("iommu_group", "DMA");
    let error = hosts.reconnect().await.unwrap_err().to_string();
    assert!(error.contains("(iommu=lazy), and now runs") && error.contains("(iommu=strict)"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_login_that_soon_ends_only_delays_a_reboot() {
    let lab = Lab::new(&[("iommu", "lazy")]);
    let mut hosts = lab.prepared().await;
    lab.dut.set("accounts", "backup");
    let logout = async {
        tokio::time::sleep(Duration::from_secs(20)).await;
        assert_eq!(lab.dut.changes(), []);
        lab.dut.set("accounts", "");
    };
    join!(hosts.boot(&lab.plan.groups[0]), logout).0.unwrap();
}
