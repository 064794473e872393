//! SSH as the user has it set up. `restore` logs in to both hosts and does little else.

use crate::common::expect;
use crate::lab::Lab;

#[test]
#[ignore = "needs root, for network namespaces"]
fn an_alias_an_agent_and_hashed_known_hosts_are_used() {
    let mut lab = Lab::new();
    lab.write(
        ".ssh/config",
        "Host a\n HostName 10.201.1.2\nHost b\n HostName 10.201.2.2\nHost *\n Port 2222\n User root\n",
    );
    lab.sh(
        "controller",
        "ssh-keygen -q -H -f known_hosts; { echo 'a malformed line'; cat known_hosts; } >.ssh/known_hosts",
    );
    let section =
        |role, alias| format!("[{role}]\nssh = '{alias}'\nnic = 'data'\nstate_dir = {:?}\n", lab.path(role));
    lab.write("testbed.toml", &(section("dut", "a") + &section("generator", "b")));
    expect(1, &mut lab.command("restore")).says("no key logs in as root").says("ssh-add");

    let agent = lab.agent();
    expect(0, lab.command("restore").env("SSH_AUTH_SOCK", agent)).says("nothing to restore");
    lab.write(".ssh/config", &(lab.read(".ssh/config") + " IdentityFile ~/key\n"));
    expect(0, &mut lab.command("restore"));
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn only_a_known_host_key_is_accepted_of_whichever_type() {
    let lab = Lab::new();
    let (known, right_key) = (lab.read("known_hosts"), lab.read("host_key.pub"));
    for (known_hosts, status, message) in [
        (String::new(), 1, "ssh-keyscan -p 2222"),
        (known.replace(&right_key, &lab.read("key.pub")), 1, "has changed"),
        (format!("{known}@revoked * {right_key}"), 1, "@revoked"),
        (known.replace(&right_key, &lab.read("other_host_key.pub")), 0, "nothing to restore"),
    ] {
        lab.write("known_hosts", &known_hosts);
        expect(status, &mut lab.command("restore")).says(message);
    }
}
