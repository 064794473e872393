//! The outputs here are written after the format strings of iproute2 and ethtool.

use proptest::prelude::*;

use super::*;
use crate::shell::testing::sections;

fn nic(answers: &[(&str, &str)]) -> State {
    State::of_nic(&sections(&[&[("devices", "ens1")], answers].concat()), "ens1")
}

fn host(files: &[(&str, &str)]) -> State {
    let listing = files.iter().map(|(path, value)| format!("{path}:{value}\n")).join("");
    State::of_host(&sections(&[("knobs", &listing)]), "")
}

fn comparison(part: Part, boot: Boot) -> Comparison {
    Comparison {
        part,
        nic: "ens1".into(),
        boot,
        may_change: true,
        is_managed: false,
        new_parameters: Vec::new(),
        trial: None,
    }
}

fn commands(state: &State) -> Vec<String> {
    state.entries.iter().filter_map(entry::Entry::command).collect()
}

/// The names of the differences that are mended, and of those that are only named.
fn verdicts(comparison: &Comparison, found: &State, now: &State) -> (Vec<String>, Vec<String>) {
    comparison.differences(found, now).into_iter().partition_map(|difference| match difference.remedy {
        Remedy::None => itertools::Either::Right(difference.name),
        _ => itertools::Either::Left(difference.name),
    })
}

const GOVERNOR: &str = "/sys/devices/system/cpu/cpufreq/policy0/scaling_governor";
const HUGE: &str = "/sys/kernel/mm/transparent_hugepage/enabled";
const BUDGET: &str = "/proc/sys/net/core/netdev_budget";

fn tuned_and_booted() -> (State, State) {
    let tuned = [(GOVERNOR, "performance"), (HUGE, "always madvise [never]"), (BUDGET, "600")];
    let booted = [(GOVERNOR, "powersave"), (HUGE, "[always] madvise never"), (BUDGET, "300")];
    (host(&tuned), host(&booted))
}

#[test]
fn tuning_is_set_again_after_a_boot_of_the_same_kernel_and_otherwise_only_named() {
    let (tuned, booted) = tuned_and_booted();
    assert_eq!(tuned.knobs[HUGE], "never");
    let all = [GOVERNOR, HUGE, BUDGET].map(String::from).to_vec();
    assert_eq!(verdicts(&comparison(Part::Host, Boot::SameKernel), &tuned, &booted), (all.clone(), vec![]));
    for boot in [Boot::Same, Boot::OtherKernel] {
        assert_eq!(verdicts(&comparison(Part::Host, boot), &tuned, &booted), (vec![], all.clone()));
    }
}

#[test]
fn what_reaches_the_ssh_interface_or_goes_one_way_is_never_set() {
    let names = [
        "net/ipv4/conf/eno1/rp_filter",
        "net/ipv4/conf/all/rp_filter",
        "net/ipv6/conf/default/disable_ipv6",
        "net/ipv4/ip_forward",
        "kernel/modules_disabled",
        "kernel/kexec_load_disabled",
        "kernel/unprivileged_bpf_disabled",
        "net/netfilter/nf_hooks_lwtunnel",
        "vm/memfd_noexec",
    ]
    .map(|name| format!("/proc/sys/{name}"));
    let [found, booted] = ["1", "0"].map(|value| host(&names.each_ref().map(|name| (name.as_str(), value))));
    assert_eq!(verdicts(&comparison(Part::Host, Boot::SameKernel), &found, &booted), (vec![], names.into()));
}

#[test]
fn a_points_kernel_parameter_is_not_undone() {
    let (tuned, booted) = tuned_and_booted();
    for (parameter, spared) in [
        ("transparent_hugepage=always", Some(HUGE)),
        ("sysctl.net.core.netdev_budget=300", Some(BUDGET)),
        ("cpufreq.default_governor=powersave", Some(GOVERNOR)),
        ("iommu.strict=1", None),
        ("net.ifnames=0", None),
    ] {
        let comparison =
            Comparison { new_parameters: vec![parameter.into()], ..comparison(Part::Host, Boot::SameKernel) };
        let others = [GOVERNOR, HUGE, BUDGET].into_iter().filter(|name| Some(*name) != spared);
        assert_eq!(verdicts(&comparison, &tuned, &booted), (others.map(String::from).collect(), vec![]));
    }
}

#[test]
fn the_record_has_one_line_for_cpus_that_agree_and_one_each_for_those_that_do_not() {
    let files = [
        ("/policy0/governor", "a"),
        ("/policy1/governor", "a"),
        ("/policy0/max", "1"),
        ("/policy1/max", "2"),
    ];
    let lines =
        host(&files).values().into_iter().map(|(name, value)| format!("{name} {value}")).collect_vec();
    assert_eq!(lines, ["/policy*/governor a", "/policy0/max 1", "/policy1/max 2"]);
}

fn rss_table(queues: usize, table: &[usize]) -> String {
    let rows = table
        .chunks(8)
        .enumerate()
        .map(|(row, slots)| format!("{:5}: {}\n", row * 8, slots.iter().join(" ")));
    format!("RX flow hash indirection table for ens1 with {queues} RX ring(s):\n{}", rows.format(""))
}

#[test]
fn an_rss_table_becomes_the_words_that_made_it() {
    let repeated = |slots: &[usize]| slots.iter().copied().cycle().take(16).collect_vec();
    for (table, words) in [
        (repeated(&[0, 1, 2, 3]), Some("default")),
        (repeated(&[0, 1, 2]), Some("equal 3")),
        (repeated(&[2, 3]), Some("start 2 equal 2")),
        ([vec![0; 12], vec![2; 4]].concat(), Some("weight 12 0 4")),
        (repeated(&[3, 0, 0, 1]), None),
    ] {
        let state = nic(&[("rss", &rss_table(4, &table))]);
        assert_eq!(state.entries.len(), 1);
        assert_eq!(commands(&state).pop(), words.map(|words| format!("ethtool -X ens1 {words}")));
    }
}

#[test]
fn the_hash_and_the_flow_rules_become_commands_and_an_unknown_rule_does_not() {
    let rss = "RSS hash key:\n6d:5a:01\nRSS hash function:\n    toeplitz: off\n    xor: on\n\
               RSS input transformation:\n    symmetric-xor: on\n";
    let fields = "UDP over IPV4 flows use these fields for computing Hash flow key:\nIP SA\nIP DA\n\
                  L4 bytes 2 & 3 [TCP/UDP dst port]\n";
    let rules = "4 RX rings available\nTotal 2 rules\n\nFilter: 7\n\tRule Type: TCP over IPv4\n\
                 \tSrc IP addr: 0.0.0.0 mask: 255.255.255.255\n\tDest IP addr: 10.0.0.0 mask: 0.0.0.255\n\
                 \tTOS: 0x0 mask: 0xff\n\tSrc port: 0 mask: 0xffff\n\tDest port: 5201 mask: 0x0\n\
                 \tAction: Direct to queue 3\n\nFilter: 8\n\tRule Type: UDP over IPv4\n\
                 \tRSS Context ID: 1\n\tAction: Drop\n\n";
    let state = nic(&[("rss", rss), ("hash:udp4", fields), ("flow_rules", rules)]);
    let expected = [
        "ethtool -X ens1 hkey 6d:5a:01",
        "ethtool -X ens1 hfunc xor",
        "ethtool -N ens1 rx-flow-hash udp4 sdn",
        "ethtool -N ens1 flow-type tcp4 dst-ip 10.0.0.0 m 0.0.0.255 dst-port 5201 m 0x0 action 3 loc 7",
    ];
    assert_eq!(commands(&state), expected);
    let (_, named) = verdicts(&comparison(Part::Nic, Boot::SameKernel), &state, &nic(&[]));
    assert_eq!(named, ["flow rule 8 of ens1"]);
}

#[test]
fn qdiscs_become_commands_and_those_with_classes_do_not() {
    let shown = "qdisc mq 8001: root\nqdisc fq_codel 0: parent 8001:2 limit 10240p quantum 1514\n\
                 qdisc fq 8002: parent 8001:1 limit 100p bands 3 priomap 1 2 2 weights 9 3 1 quantum 3028b pacing\n";
    let expected = [
        "tc qdisc replace dev ens1 root handle 8001: mq",
        "tc qdisc replace dev ens1 parent 8001:1 handle 8002: fq limit 100 quantum 3028 pacing",
    ];
    assert_eq!(commands(&nic(&[("qdiscs", shown)])), expected);
    let classful = nic(&[("qdiscs", "qdisc htb 1: root refcnt 2 r2q 10\nqdisc pfifo 0: parent 1:1")]);
    assert_eq!((classful.entries.len(), commands(&classful).len()), (1, 0));
}

#[test]
fn another_kernel_gets_what_was_added_and_none_of_this_ones_defaults() {
    let found = nic(&[
        ("knobs", "/proc/sys/net/ipv4/conf/ens1/arp_ignore:1"),
        ("routes4:ens1", "10.9.0.0/24 via 10.0.0.2 dev ens1 table 7 linkdown"),
        ("qdiscs", "qdisc fq_codel 0: root refcnt 2"),
    ]);
    let booted = "/proc/sys/net/ipv4/conf/ens1np0/arp_ignore:0";
    let booted =
        State::of_nic(&sections(&[("knobs", booted), ("qdiscs", "qdisc pfifo_fast 0: root")]), "ens1np0");
    let comparison = Comparison { nic: "ens1np0".into(), ..comparison(Part::Nic, Boot::OtherKernel) };
    let (mended, named) = verdicts(&comparison, &found.renamed("ens1", "ens1np0"), &booted);
    assert_eq!(mended, ["route 10.9.0.0/24 via 10.0.0.2 dev ens1np0 table 7"]);
    assert_eq!(named, ["/proc/sys/net/ipv4/conf/ens1np0/arp_ignore", "default qdisc of ens1np0"]);
}

#[test]
fn a_nic_that_carries_ssh_is_only_compared() {
    let found = nic(&[("routes4:ens1", "default via 10.0.0.2 dev ens1")]);
    let comparison = Comparison { may_change: false, ..comparison(Part::Nic, Boot::SameKernel) };
    assert_eq!(
        verdicts(&comparison, &found, &nic(&[])),
        (vec![], vec!["route default via 10.0.0.2 dev ens1".into()])
    );
}

proptest! {
    #![proptest_config(crate::base::testing::seeded())]

    #[test]
    fn any_table_that_gets_words_is_the_one_that_they_make(table in prop::collection::vec(0..3_usize, 1..6)) {
        let Some(command) = commands(&nic(&[("rss", &rss_table(9, &table))])).pop() else { return Ok(()) };
        let numbers = command.split(' ').filter_map(|word| word.parse::<usize>().ok()).collect_vec();
        let made = match numbers[..] {
            _ if command.contains("weight") => {
                numbers.iter().enumerate().flat_map(|(queue, weight)| vec![queue; *weight]).collect_vec()
            }
            [start, count] => (0..table.len()).map(|slot| start + slot % count).collect(),
            [count] => (0..table.len()).map(|slot| slot % count).collect(),
            _ => (0..table.len()).collect(),
        };
        prop_assert_eq!(made, table);
    }

    #[test]
    fn any_output_gives_a_state_that_does_not_differ_from_itself(
        words in prop::collection::vec(
            prop::sample::select(vec![
                "qdisc", "root", "parent", "fq", "0:", "1:", "Filter:", "Action:", "inet", "inet6", "peer", "proto",
                "lladdr", "vlan", "mtu", "7", "18446744073709551615", "/a:b", "[", "]", "\\", "\n", "é",
            ]),
            0..40,
        )
    ) {
        let text = words.join(" ");
        let names = ["knobs", "link:ens1", "addresses:ens1", "routes6:ens1", "neighbours:ens1", "qdiscs", "rss", "flow_rules"];
        let state = nic(&names.map(|name| (name, text.as_str())));
        let is_unique = state.entries.iter().map(entry::Entry::identity).all_unique();
        prop_assert!(!is_unique || comparison(Part::Nic, Boot::Same).differences(&state, &state).is_empty());
    }
}
