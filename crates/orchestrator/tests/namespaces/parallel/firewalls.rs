//! Firewalls that let pings and SSH through, and nothing else. firewalld is tested in the guests.

use crate::common::expect;
use crate::lab::{Lab, end, wait_until};

/// Each kind's rules, and the command that lists them.
const FIREWALLS: [(&str, &str); 2] = [
    (
        "nft 'table inet own { chain in { type filter hook input priority 0; policy drop; ct state established accept; meta l4proto 1 accept; tcp dport 2222 accept; }; }'",
        "nft list ruleset",
    ),
    (
        "for rule in '-p icmp' '-p tcp --dport 2222' '-m state --state ESTABLISHED'; do iptables -A INPUT $rule -j ACCEPT; done; iptables -A INPUT -j REJECT",
        "iptables -S",
    ),
];

#[test]
#[ignore = "needs root, for network namespaces"]
fn doctor_finds_a_firewall_that_passes_pings_and_its_command_opens_the_ports() {
    for (rules, list) in FIREWALLS {
        let lab = Lab::new();
        lab.connect_nics();
        lab.sh("dut", rules);
        let before = lab.state() + &lab.sh("dut", list);
        let report = expect(1, &mut lab.command("doctor test.toml --set workload=redis --json")).json();
        assert_eq!(lab.state() + &lab.sh("dut", list), before);

        let findings = report["findings"].as_array().unwrap();
        let fix =
            findings.iter().find(|finding| finding["level"] == "error").unwrap()["fix"].as_str().unwrap();
        assert!(fix.contains("open_firewall = true"), "{fix}");
        lab.sh("dut", &fix.split('`').nth(1).unwrap().replace("sudo ", ""));
        expect(0, &mut lab.command("doctor test.toml --set protocol=tcp,udp"));
    }
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn only_with_leave_does_a_run_open_the_ports_for_the_peer_on_that_nic_and_then_closes_them() {
    for (rules, list) in FIREWALLS {
        let lab = Lab::new();
        let rulesets = || ["dut", "generator"].map(|host| lab.sh(host, list));
        ["dut", "generator"].into_iter().for_each(|host| _ = lab.sh(host, rules));
        let before = rulesets();
        lab.run(1, "--set rate_gbps=0.1").says("no flow runs").says("open_firewall = true");
        assert_eq!(rulesets(), before);

        lab.write("testbed.toml", &format!("open_firewall = true\n{}", lab.read("testbed.toml")));
        let ran = lab.run(0, "--set rate_gbps=0.1 --set direction=both --set protocol=tcp,udp");
        assert_eq!((lab.cells("status"), rulesets()), (vec!["ok".to_owned(); 2], before.clone()));
        assert!(!ran.stderr.contains("differs from before"), "{}", ran.stderr);

        let run = lab.spawn("--fresh --set rate_gbps=0.1 --set duration=30s");
        wait_until(|| lab.received().is_some());
        end(run);
        let during = lab.sh("dut", list);
        let added: Vec<&str> = during.lines().filter(|rule| !before[0].contains(rule)).collect();
        assert!(
            !added.is_empty()
                && added.iter().all(|rule| rule.contains("data") && rule.contains("10.201.0.2")),
            "{added:?}"
        );
        expect(0, &mut lab.command("restore"));
        assert_eq!(rulesets(), before);
    }
}
