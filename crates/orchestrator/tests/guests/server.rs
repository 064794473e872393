//! Hosts as servers are installed: systemd, dracut, a network manager and a firewall.

use std::fs;

use itertools::Itertools;

use crate::common::{Ran, expect, number, rows};
use crate::pair::{Guests, cells};

const NIC: &str = "enp0s2";

/// What belongs to the user on both hosts.
fn state(guests: &Guests) -> String {
    let script = format!(
        "cat /proc/cmdline; nmcli -g NAME,UUID,AUTOCONNECT connection | grep -v -e ^lo: -e ^{NIC}: | sort; \
        grep -rs '' /etc/NetworkManager /etc/systemd/network /run/systemd/network /etc/firewalld/zones | sort; \
        nmcli -g GENERAL.NM-MANAGED device show {NIC}; nft list tables; \
        firewall-cmd --list-all-zones | grep -vE '^ *interfaces:' | sed 's/ (.*//'; \
        sysctl net.core.rmem_max vm.swappiness; cat /sys/class/net/{NIC}/mtu; ls /sys/block /var/lib/iommu-lab || true"
    );
    guests.sh("dut", &script) + &guests.sh("generator", &script)
}

/// A folder whose user reaches the guests as `server-a` and `server-b`.
struct Desk<'a>(&'a Guests);

impl<'a> Desk<'a> {
    fn beside(guests: &'a Guests) -> Self {
        let testbed: toml::Table = guests.read("guests/testbed.toml").parse().unwrap();
        let host = |(name, role): (&str, &str)| {
            let port = testbed[role]["ssh"].as_str().unwrap().rsplit(':').next().unwrap();
            let folder = guests.path("guests");
            format!(
                "Host {name}\n HostName 127.0.0.1\n Port {port}\n IdentityFile {0}/client_key\n UserKnownHostsFile {0}/known_hosts\n",
                folder.display()
            )
        };
        fs::create_dir_all(guests.path("desk/.ssh")).unwrap();
        let config = [("server-a", "dut"), ("server-b", "generator")].map(host).concat();
        fs::write(guests.path("desk/.ssh/config"), config).unwrap();
        Self(guests)
    }

    #[track_caller]
    fn expect(&self, status: i32, line: &str) -> Ran {
        let desk = self.0.path("desk");
        let ran = expect(status, self.0.command(line).current_dir(&desk).env("HOME", &desk));
        println!("$ iommu-lab {line}\n{}{}", ran.stdout, ran.stderr);
        ran
    }
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_the_first_runs_steps_lead_to_a_report_on_servers_as_they_are_installed() {
    let guests = Guests::of_kind("vm:server");
    guests.sh("dut", "sysctl net.core.rmem_max=8000000 vm.swappiness=7");
    let before = state(&guests);
    let desk = Desk::beside(&guests);

    desk.expect(0, "init --dut lab@server-a --generator lab@server-b");
    desk.expect(0, "provision");
    desk.expect(1, "doctor experiments/mtu_sweep.toml").says("firewall-cmd").says("open_firewall = true");
    let testbed = format!("open_firewall = true\n{}", guests.read("desk/testbed.toml"));
    fs::write(guests.path("desk/testbed.toml"), testbed).unwrap();
    desk.expect(0, "doctor experiments/mtu_sweep.toml").says("NetworkManager has enp0s2");

    // NetworkManager gives up on DHCP after 45 s, and then takes the NIC's addresses away.
    let long = "--set runs=1 --set warmup=2s --set duration=50s --set flows=2 --set mtu=1500,9000";
    let sweep = desk.expect(0, &format!("run experiments/mtu_sweep.toml {long} --out sweep"));
    let trials = rows(guests.path("desk/sweep/trials.csv"));
    assert_eq!(cells(&trials, &["status", "foreign_load"]), ["ok false"; 6]);
    assert!(!trials[0].contains_key("attempts"), "a trial had to be repeated");
    assert_eq!(cells(&trials, &["iommu"]).into_iter().dedup().collect_vec(), ["off", "lazy", "strict"]);
    let fio = desk.expect(0, "run ../brief.toml --set workload=fio --set duration=15s --out fio");
    assert!(number(&rows(guests.path("desk/fio/trials.csv"))[0], "requests_per_s") > 0.0);
    desk.expect(0, "report sweep");
    assert!(guests.read("desk/sweep/report.html").contains("Slowdown by"));

    assert_eq!(state(&guests), before);
    assert!([sweep, fio].iter().all(|ran| !ran.stderr.contains("differs")));
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_a_server_whose_boot_finds_no_root_disk_comes_back_by_itself() {
    let guests = Guests::of_kind("vm:server");
    // Without it, nothing but the host itself can end that boot.
    guests.configure_dut("power_cycle =", "# power_cycle =");
    let before = state(&guests);
    let trials = guests.trials(1, "brief.toml --set 'cmdline=root=/dev/vdz rd.timeout=20'");
    assert_eq!(cells(&trials, &["status"]), ["failed"]);
    assert!(guests.read("guests/dut.console").contains("/dev/vdz"));
    assert_eq!(state(&guests), before);
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_a_server_gets_back_its_profile_its_zone_its_lease_and_its_networkd() {
    let guests = Guests::of_kind("vm:server");
    let nic_state = || {
        let script = format!(
            "nmcli -g GENERAL.STATE,GENERAL.CONNECTION device show {NIC}; firewall-cmd --get-zone-of-interface {NIC}; \
            grep -s ^ADMIN_STATE /run/systemd/netif/links/$(cat /sys/class/net/{NIC}/ifindex); ip -4 -br address show {NIC}"
        );
        state(&guests) + &guests.sh("dut", &script) + &guests.sh("generator", &script)
    };
    // NetworkManager makes up a profile for a NIC only until that has one of its own.
    // The generator's networkd gives the DUT's NetworkManager its address by DHCP.
    guests.sh(
        "generator",
        &format!(
            "nmcli device set {NIC} managed no; firewall-cmd --add-service dhcp; \
            printf '[Match]\\nName={NIC}\\n[Network]\\nAddress=10.200.0.2/24\\nDHCPServer=yes\\n[DHCPServer]\\nPoolOffset=1\\nPoolSize=1\\nEmitRouter=no\\n' \
            >/etc/systemd/network/lab.network; systemctl start systemd-networkd; /usr/lib/systemd/systemd-networkd-wait-online -i {NIC}"
        ),
    );
    guests.sh(
        "dut",
        &format!(
            "nmcli connection delete 'Wired connection 2' && \
            nmcli connection add type ethernet ifname {NIC} con-name lab autoconnect no connection.zone work ipv6.method ignore && \
            nmcli connection up lab"
        ),
    );
    let before = nic_state();
    assert!(before.contains("lab\nwork\n") && before.contains("ADMIN_STATE=configured"), "{before}");
    guests.expect(0, "doctor").says("NetworkManager has enp0s2").says("systemd-networkd has enp0s2");

    let trials = guests.trials(0, "brief.toml --set mtu=1500,9000 --set direction=both");
    assert_eq!(cells(&trials, &["status"]), ["ok"; 2]);
    assert_eq!(nic_state(), before);
    let trials = guests.trials(0, "brief.toml --fresh --set iommu=strict");
    assert_eq!(cells(&trials, &["status"]), ["ok"]);
    assert_eq!(nic_state(), before);
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_a_server_with_sudo_rs_and_tuned_runs_once_its_user_has_opened_the_firewall() {
    let guests = Guests::of_kind("vm:server");
    guests.configure_dut("open_firewall = true", "");
    guests.sh(
        "dut",
        "apt-get update -qq && apt-get install -qq -y sudo-rs tuned && ln -s /usr/lib/cargo/bin/sudo /usr/local/bin/sudo && \
        systemctl start tuned && tuned-adm profile network-throughput && \
        echo lab:open-sesame | chpasswd && echo 'lab ALL=(ALL) ALL' >/etc/sudoers.d/lab",
    );
    assert!(guests.sh("dut", "sudo --version 2>&1").contains("sudo-rs"));
    fs::write(guests.path("askpass"), "#!/bin/sh\necho open-sesame\n").unwrap();
    expect(0, std::process::Command::new("chmod").arg("+x").arg(guests.path("askpass")));
    let with_password = |status, line: &str| {
        let mut command = guests.command(&format!("{line} --testbed vm:server"));
        expect(status, command.env("SUDO_ASKPASS", guests.path("askpass")))
    };

    let refusal = with_password(1, "run brief.toml --out refused").stderr;
    let command = refusal.split('`').find(|quoted| quoted.contains("firewall-cmd")).unwrap();
    guests.sh("dut", command);
    with_password(0, "run brief.toml --out run");
    assert_eq!(cells(&rows(guests.path("run/trials.csv")), &["status"]), ["ok"]);
    let facts = guests.read("run/run.json");
    assert!(
        facts.contains(r#""tuned_profile": "network-throughput""#) && facts.contains(r#""conntrack": "on""#),
        "{facts}"
    );
}
