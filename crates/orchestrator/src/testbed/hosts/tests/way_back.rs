//! A reboot harms nothing that runs on the host, and the host comes back as it was found.

use super::*;

const SAVED_DEFAULT: &str = "save_env next_entry\nset default=\"${saved_entry}\"\n";
const BLS_ENTRY: &str = "/boot/loader/entries/a-6.1.0.conf:linux /vmlinuz-6.1.0\n\
    /boot/loader/entries/a-6.1.0.conf:options $kernelopts $tuned_params";
const UPGRADE: (&str, &str) = ("lock_holders", "unattended-upgr, process 812");
const FIRMWARE_UPDATE: (&str, &str) =
    ("inhibitors", r#"a(ssssuu) 1 "shutdown" "fwupd" "Updating" "block" 0 77"#);
const DESKTOP: (&str, &str) = ("inhibitors", r#"a(ssssuu) 1 "shutdown" "grace" "A session" "block" 1000 78"#);

fn lab_with(answers: &[(&'static str, &str)]) -> Lab {
    let lab = Lab::new(&[("iommu", "lazy")]);
    answers.iter().for_each(|(section, text)| lab.dut.set(section, text));
    lab
}

fn last_arguments(lab: &Lab, change: Change) -> Vec<String> {
    lab.dut.arguments_of(change).pop().unwrap()
}

#[tokio::test(start_paused = true)]
async fn every_boot_of_a_point_tells_dracut_to_reset_instead_of_waiting() {
    let lab =
        lab_with(&[("cmdline", "BOOT_IMAGE=/vmlinuz-6.1.0 ro rd.shell rd.emergency=halt rd.timeout=0")]);
    let mut hosts = lab.prepared().await;
    hosts.boot(&lab.plan.groups[0]).await.unwrap();
    let for_dracut = hosts.dut.machine.cmdline.split(' ').filter(|parameter| parameter.starts_with("rd."));
    assert_eq!(for_dracut.collect_vec(), ["rd.timeout=180", "rd.shell=0", "rd.emergency=reboot"]);
}

#[tokio::test]
async fn grub_is_refused_when_its_default_is_anything_but_this_system() {
    let entry = |id: &str, command: &str| format!("menuentry 'A' --id {id} {{\n {command}\n}}\n");
    let others = [
        entry("osprober-efi-1", "chainloader /efi/a.efi"),
        entry("by-hand", "chainloader +1"),
        entry("uefi-firmware", "fwsetup"),
        entry("memtest", "linux /memtest86+x64.bin"),
        entry("second-disk", "linux /vmlinuz-6.1.0 root=UUID=bb"),
    ]
    .concat();
    let own = entry("own", "linux /vmlinuz-6.1.0 root=UUID=aa");
    for (first, own_id, cure) in
        [("blscfg\n", "a-6.1.0", "grubby --set-default"), (&own, "own", "GRUB_DEFAULT")]
    {
        let lab = |saved: &str| {
            lab_with(&[
                ("cmdline", "BOOT_IMAGE=/vmlinuz-6.1.0 root=UUID=aa"),
                ("menu", &format!("{SAVED_DEFAULT}{first}{others}source custom.cfg")),
                ("custom_menu", &entry("in-custom", "chainloader +1")),
                ("entries", BLS_ENTRY),
                ("environment", &format!("saved_entry={saved}")),
            ])
        };
        for saved in
            ["osprober-efi-1", "1", "by-hand", "uefi-firmware", "memtest", "second-disk", "in-custom"]
        {
            lab(saved).assert_refused("its default entry is another system").await;
        }
        lab("1").assert_refused(cure).await;
        for saved in [own_id, "0", "removed"] {
            lab(saved).prepared().await;
        }
    }
}

#[tokio::test]
async fn systemd_boot_and_kexec_are_refused_when_the_default_is_another_system() {
    let entries = "/efi/loader/entries/own.conf:linux /vmlinuz-6.1.0\n/efi/loader/entries/own.conf:options root=UUID=aa\n\
        /efi/loader/entries/second.conf:linux /vmlinuz-6.1.0\n/efi/loader/entries/second.conf:options root=UUID=bb\n\
        /efi/loader/entries/shell.conf:efi /shellx64.efi";
    for choice in [BootChoice::Auto, BootChoice::Kexec] {
        let lab = |default: &str| {
            let mut lab = lab_with(&[
                ("cmdline", "root=UUID=aa"),
                ("loader_info", "systemd-boot 252"),
                ("entries", entries),
                ("selected", "own.conf"),
                ("variables", "efivarfs rw"),
                ("listing", &format!("title: A (default)\n id: {default}")),
                ("images", "/boot/vmlinuz-6.1.0"),
                ("kexec_loaded", "0"),
            ]);
            lab.config.boot = choice;
            lab
        };
        for default in ["auto-windows", "second.conf", "shell.conf"] {
            lab(default)
                .assert_refused("another system, so no reset would bring it back; run `sudo bootctl")
                .await;
        }
        lab("own.conf").prepared().await;
    }
}

#[tokio::test]
async fn a_boot_chosen_in_firmware_or_a_journal_in_memory_is_refused() {
    lab_with(&[("firmware_next", "BootNext")]).assert_refused("efibootmgr").await;
    lab_with(&[("state_file_system", "tmpfs")]).assert_refused("would lose the journal").await;
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_cannot_be_loaded_falls_back_to_this_system_and_not_to_the_first_in_the_menu() {
    let menu = format!("set default=1\nmenuentry 'Windows' --id osprober-efi {{\n}}\n{MENU}");
    let lab = lab_with(&[("menu", &menu)]);
    lab.prepared().await.boot(&lab.plan.groups[0]).await.unwrap();
    assert!(last_arguments(&lab, Change::AddBootEntry)[0].contains("set fallback=1;"));
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_or_an_inhibitor_delays_every_reboot_until_it_ends() {
    for (section, blocker) in [UPGRADE, FIRMWARE_UPDATE] {
        let mut lab = lab_with(&[]);
        lab.config.ignore_logins = true;
        let mut hosts = lab.prepared().await;
        let ends_later = async || {
            let before = lab.dut.changes();
            tokio::time::sleep(Duration::from_secs(600)).await;
            assert_eq!(lab.dut.changes(), before);
            lab.dut.set(section, "");
        };
        lab.dut.set(section, blocker);
        join!(ends_later(), hosts.boot(&lab.plan.groups[0])).1.unwrap();
        lab.dut.set(section, blocker);
        join!(ends_later(), hosts.restore()).1.unwrap();
        assert_eq!(lab.dut.changes(), [Change::AddBootEntry, Change::Reboot, Change::Reboot]);
    }
}

#[tokio::test(start_paused = true)]
async fn work_that_does_not_end_is_named_and_only_a_logins_inhibitor_can_be_overruled() {
    lab_with(&[UPGRADE]).assert_refused("is running (unattended-upgr, process 812)").await;
    let mut lab = lab_with(&[DESKTOP]);
    lab.assert_refused("grace inhibits shutdown (A session)").await;

    lab.config.ignore_logins = true;
    lab.prepared().await.boot(&lab.plan.groups[0]).await.unwrap();
    assert_eq!(last_arguments(&lab, Change::Reboot), ["firmware", "true"]);
}

#[tokio::test(start_paused = true)]
async fn a_reboot_that_logind_puts_off_is_ordered_again_and_another_refusal_is_final() {
    let inhibited = "Call to Reboot failed: Operation denied due to active block inhibitor";
    let lab = lab_with(&[]);
    let mut hosts = lab.prepared().await;
    lab.dut.state().reboot_refusals = [inhibited; 3].into();
    hosts.boot(&lab.plan.groups[0]).await.unwrap();
    lab.dut.state().reboot_refusals = [inhibited; 3].into();
    hosts.restore().await.unwrap();
    assert_eq!(hosts.dut.machine.cmdline, "BOOT_IMAGE=/vmlinuz-6.1.0 ro");

    lab.dut.state().reboot_refusals = ["Access denied"].into();
    assert!(lab.boot_failure().await.to_string().contains("refused to reboot: Access denied"));
    assert_eq!(lab.dut.state().armed, None);
}

#[tokio::test(start_paused = true)]
async fn a_host_that_ends_in_another_boot_is_not_restored_and_keeps_its_journal() {
    let found = "BOOT_IMAGE=/vmlinuz-6.1.0 ro isolcpus=3";
    let lab = lab_with(&[("cmdline", found)]);
    let mut hosts = lab.prepared().await;
    hosts.boot(&lab.plan.groups[0]).await.unwrap();
    lab.dut.state().on_reboot = OnReboot::FallsBack;
    let error = hosts.restore().await.unwrap_err().to_string();
    assert!(error.contains("not restored") && error.contains("isolcpus=3` before"), "{error}");
    assert!(lab.dut.state().journal.contains(found));

    lab.dut.state().on_reboot = OnReboot::Boots;
    assert!(lab.restore_dut().await.unwrap());
    assert_eq!(lab.dut.state().answers["cmdline"], found);
}

#[tokio::test(start_paused = true)]
async fn two_reboots_are_kept_back_unless_the_host_is_known_to_run_its_default_boot() {
    let newer_first = format!("menuentry 'New' {{\n linux /vmlinuz-6.2.0 ro\n}}\n{MENU}");
    let bls = [("menu", "save_env next_entry\nblscfg\nsource custom.cfg"), ("entries", BLS_ENTRY)];
    for (answers, expected) in [
        (&[][..], 1),
        (&[("cmdline", "BOOT_IMAGE=/vmlinuz-6.1.0 ro isolcpus=3")], 2),
        (&[("menu", &newer_first)], 2),
        (&[bls[0], bls[1], ("environment", "kernelopts=ro")], 1),
        (&[bls[0], bls[1], ("environment", "kernelopts=ro\ntuned_params=nohz=on")], 2),
    ] {
        assert_eq!(lab_with(answers).prepared().await.reboots_to_restore(), expected, "{answers:?}");
    }

    let lab = lab_with(&[]);
    let mut hosts = lab.prepared().await;
    lab.dut.set("kernel_images", "/boot/vmlinuz-6.2.0");
    hosts.boot(&lab.plan.groups[0]).await.unwrap();
    assert_eq!(hosts.reboots_to_restore(), 2);
}
